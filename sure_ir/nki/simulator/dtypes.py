"""The element types of a NeuronCore, and rounding to them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from sure_ir.diagnostics import SureError

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    host: np.dtype[Any]  # holds the same bits in NumPy
    kind: Literal["float", "integer", "packed"]
    itemsize: int

    def __repr__(self) -> str:
        return self.name

    def widen(self, values: Array) -> Array:
        """The fp32 values that an engine computes with."""
        self._check_unpacked()
        return values.astype(np.float32, copy=False)

    def round(self, values: Array) -> Array:
        """Round fp32 values to this type: to nearest even, saturating for integers."""
        self._check_unpacked()
        if self is TFLOAT32:
            return _round_to_tfloat32(values)
        if self.host.kind in "iu":
            limits = np.iinfo(self.host)
            values = np.clip(np.rint(np.nan_to_num(values.astype(np.float64))), limits.min, limits.max)
        return values.astype(self.host, copy=False)

    def _check_unpacked(self) -> None:
        if self.kind == "packed":
            raise SureError(f"{self} is a packed type: it can be copied, but not converted or computed with")


def _round_to_tfloat32(values: Array) -> Array:
    dropped = 13  # of the 23 mantissa bits
    bits = np.array(values, np.float32).view(np.uint32)
    rounded = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
    return np.where(np.isnan(values), values, rounded.view(np.float32))


def _dtype(name: str, host: Any, kind: Literal["float", "integer", "packed"]) -> DType:
    return DType(name, np.dtype(host), kind, np.dtype(host).itemsize)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        _dtype("bool_", np.bool_, "integer"),
        *(_dtype(n, n, "integer") for n in ("int8", "int16", "int32", "uint8", "uint16", "uint32")),
        *(_dtype(n, n, "float") for n in ("float16", "float32")),
        _dtype("tfloat32", np.float32, "float"),
        *(
            _dtype(n, getattr(ml_dtypes, n), "float")
            for n in ("bfloat16", "float8_e4m3", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
        ),
        _dtype("float8_e5m2_x4", np.uint32, "packed"),
        _dtype("float8_e4m3fn_x4", np.uint32, "packed"),
        _dtype("float4_e2m1fn_x4", np.uint16, "packed"),
    )
}


def named(*names: str) -> tuple[DType, ...]:
    return tuple(DTYPES[name] for name in names)


FLOAT32, TFLOAT32, BFLOAT16, UINT8 = named("float32", "tfloat32", "bfloat16", "uint8")
HALF_FLOATS = named("bfloat16", "float16")
BYTE_FLOATS = named("float8_e4m3", "float8_e4m3fn", "float8_e5m2")
WIDE_INTEGERS = named("int32", "uint32")


def dtype_of(value: object) -> DType:
    """The type that `value` names: one of ours, or a dtype of NumPy or a framework."""
    if isinstance(value, DType):
        return value
    name = getattr(value, "__name__", None) or str(value).rpartition(".")[2]
    found = DTYPES.get("bool_" if name == "bool" else name)
    if found is None:
        raise SureError(
            f"a NeuronCore has no type {name}",
            hint="nothing there is 64 bits wide; use float32, bfloat16, float16 or int32",
        )
    return found
