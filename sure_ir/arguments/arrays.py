"""Views of the caller's arrays, from NumPy or through DLPack, and new arrays for results."""

from __future__ import annotations

import ctypes
from functools import cache
from math import prod
from typing import Any

import numpy as np

from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.signature import TensorSpec

Array = np.ndarray[Any, np.dtype[Any]]

_NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "i1": "bool",
}
_CACHE_LINE_BYTES = 64
_WORTH_ALIGNING_BYTES = 4096
_OBJECT_HEADER_BYTES = object.__basicsize__
_size_at = ctypes.c_size_t.from_address


@cache
def numpy_dtype(element: str) -> np.dtype[Any]:
    if element == "bf16":
        import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
    return np.dtype(_NUMPY_NAMES[element])


def new_array(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Uninitialised. All but the smallest start on a cache line, so that vectors do not straddle two."""
    byte_count = prod(shape) * dtype.itemsize
    try:
        if byte_count < _WORTH_ALIGNING_BYTES:
            return np.empty(shape, dtype)
        memory = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    except (MemoryError, ValueError):
        raise SureError(
            f"there is not enough memory for '{name}': its shape {shape} takes {byte_count:,} bytes",
            hint="use smaller sizes",
        ) from None
    return np.ndarray(shape, dtype, memory, -address_of(memory) % _CACHE_LINE_BYTES)


def address_of(array: Array) -> int:
    # NumPy's C interface fixes the data pointer as the first field. `array.ctypes.data` is five times slower.
    return _size_at(id(array) + _OBJECT_HEADER_BYTES).value


def view_of(tensor: TensorSpec, given: object, to_write: bool = False) -> Array:
    """The caller's own memory, with the tensor's element type in either byte order."""
    if type(given) is np.ndarray:
        array = given
    elif isinstance(given, np.ndarray | np.generic | memoryview):
        if np.ma.is_masked(given):
            raise UsageError(f"'{tensor.name}' has masked elements", hint="choose their value with .filled()")
        array = np.asarray(given)
    elif hasattr(given, "__dlpack__"):
        array = (_shared_by_dlpack if to_write else _from_dlpack)(tensor.name, given)
    else:
        raise UsageError(f"'{tensor.name}' must be an array, but it is of type {type(given).__name__}")
    wanted = numpy_dtype(tensor.element)
    if array.dtype != wanted and (array.dtype.isnative or array.dtype.newbyteorder() != wanted):
        raise UsageError(
            f"'{tensor.name}' must have dtype {wanted}, but it has dtype {array.dtype}",
            hint=f"convert it to {wanted}, or load the program with another dtype",
        )
    return array


def input_array(tensor: TensorSpec, given: object) -> Array:
    """Like `view_of`, but Python's own numbers and lists of them, which have no dtype, are converted."""
    if type(given) not in (list, tuple, bool, int, float):
        return view_of(tensor, given)
    wanted = numpy_dtype(tensor.element)
    try:
        numbers = np.array(given)
    except (ValueError, TypeError, RuntimeError):
        numbers = None
    if numbers is None or numbers.dtype.kind not in "biuf":
        raise UsageError(f"'{tensor.name}' must be an array, or lists of numbers that form one")
    with np.errstate(all="ignore"):
        array = numbers.astype(wanted)
    if wanted.kind in "biu" and not np.array_equal(array, numbers):
        raise UsageError(f"'{tensor.name}' must hold whole numbers that fit in {wanted}")
    return array


def _shared_by_dlpack(name: str, given: Any) -> Array:
    """A result that is written to a copy is lost. Two exports show a library that copies regardless."""
    array, again = (_from_dlpack(name, given, copy=False) for _ in range(2))
    if array.size and address_of(array) != address_of(again):
        raise UsageError(
            f"the buffer for '{name}' gives only copies of its memory", hint="pass a NumPy array"
        )
    return array


def _from_dlpack(name: str, given: Any, copy: bool | None = None) -> Array:
    try:
        # PyTorch exports a lazily negated tensor without its sign.
        if hasattr(given, "is_neg") and given.is_neg():
            raise BufferError("it is a negated view; call .resolve_neg()")
        export = _Export(given)
        array = np.from_dlpack(export, copy=copy)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        how = " without a copy" * (copy is False)
        raise UsageError(f"cannot use '{name}' as an array in main memory{how}: {error}") from None
    return array.view(numpy_dtype("bf16")) if export.is_bf16 else array


class _Export:
    """A DLPack exporter that relabels bf16, which NumPy refuses, as 16-bit integers."""

    _UNSIGNED, _BFLOAT = 1, 4
    _TYPE_CODE_OFFSETS = ((b"dltensor_versioned", 52), (b"dltensor", 20))
    _is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    _contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def __init__(self, source: Any) -> None:
        self._source = source
        self.is_bf16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        for label, offset in self._TYPE_CODE_OFFSETS:
            if self._is_named(capsule, label):
                code = ctypes.c_uint8.from_address(self._contents(capsule, label) + offset)
                if code.value == self._BFLOAT:
                    code.value, self.is_bf16 = self._UNSIGNED, True
                break
        return capsule


def is_dense(array: Array, to_write: bool = False) -> bool:
    """Whether native code can use the array's memory directly."""
    return array.flags.c_contiguous and array.dtype.isnative and (array.flags.aligned or not to_write)


def overlaps_itself(array: Array) -> bool:
    """Whether two elements might lie at one address, as they do after a broadcast."""
    span = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < span:
            return array.size > 0
        span += stride * (extent - 1)
    return False
