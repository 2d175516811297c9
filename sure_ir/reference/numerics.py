"""The operations of the language on NumPy arrays and scalars, exact to the bit."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from sure_ir.dialects.expressions import TRANSCENDENTALS, Apply, computed_as

DTYPES: dict[str, np.dtype[Any]] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "i32": np.dtype(np.int32),
    "i1": np.dtype(np.bool_),
}
WIDER: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float64), "f64": np.dtype(np.longdouble)}
"""What a reduction that fixes no order accumulates in."""


def converted(value: Any, element: str) -> Any:
    """A float becomes an i32 toward zero, saturating, with 0 for NaN. An integer wraps."""
    array = np.asarray(value)
    if element == "i32" and array.dtype.kind not in "iu":
        array = np.clip(np.nan_to_num(array.astype(np.float64)), -(2**31), 2**31 - 1)
    return array.astype(DTYPES[computed_as(element)]).astype(DTYPES[element], copy=False)[()]


def operation(node: Apply) -> Callable[..., Any]:
    if node.op == "convert":
        return partial(converted, element=node.type)
    if node.op in TRANSCENDENTALS:
        function = _from_libm(node.op, len(node.operands))
        return lambda *operands: converted(np.asarray(function(*operands), np.float64), node.type)
    return _OPERATIONS[node.op]


@cache
def _from_libm(name: str, arity: int) -> Callable[..., Any]:
    """NumPy's own versions differ from libm's in the last bit, and Python's raise where libm gives inf."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * arity)
    return np.frompyfunc(prototype((name, ctypes.CDLL(None))), arity, 1)


def _select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def _minimum(a: Any, b: Any) -> Any:
    return _select((a < b) | (a != a) | ((a == b) & np.signbit(a)), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return _select((a > b) | (a != a) | ((a == b) & np.signbit(b)), a, b)


# Operators, not ufuncs: they are ten times as fast on the scalars of a long thin chain.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "min": _minimum,
    "max": _maximum,
    "select": _select,
    "sqrt": np.sqrt,
    "rsqrt": lambda value: 1 / np.sqrt(value),
}
