"""The operations of the language on NumPy arrays and scalars, exact to the bit."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from sure_ir.dialects.elementary import is_elementary, written_out
from sure_ir.dialects.expressions import (
    TRANSCENDENTALS,
    Accumulator,
    Apply,
    Const,
    computed_as,
    integer_range,
    is_float,
    walk,
)

DTYPES: dict[str, np.dtype[Any]] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "i64": np.dtype(np.int64),
    "i32": np.dtype(np.int32),
    "i16": np.dtype(np.int16),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i1": np.dtype(np.bool_),
}
WIDER: dict[str, np.dtype[Any]] = {"f32": np.dtype(np.float64), "f64": np.dtype(np.longdouble)}
"""What a reduction that fixes no order accumulates in."""


def converted(value: Any, element: str) -> Any:
    """A float becomes an integer toward zero, saturating, with 0 for NaN. An integer wraps."""
    array = np.asarray(value)
    if element == "i1":
        return (array != 0)[()]
    if not is_float(element) and array.dtype.kind not in "biu":
        (least, greatest), real = integer_range(element), np.nan_to_num(array.astype(np.float64))
        is_beyond = real >= greatest + 1
        array = np.where(
            is_beyond, greatest, np.where(is_beyond, 0, np.maximum(real, least)).astype(np.int64)
        )
    return array.astype(DTYPES[computed_as(element)]).astype(DTYPES[element], copy=False)[()]


def operation(node: Apply) -> Callable[..., Any]:
    if node.op == "convert":
        return partial(converted, element=node.type)
    if node.op == "bitcast":
        return lambda value: value.view(DTYPES[node.type])
    if is_elementary(node.op, node.type):
        return _as_defined(node.op)
    if node.op in (*TRANSCENDENTALS, "fma"):
        name = "fmaf" if (node.op, node.type) == ("fma", "f32") else node.op
        function = _from_libm(name, len(node.operands))
        return lambda *operands: converted(np.asarray(function(*operands), np.float64), node.type)
    return _OPERATIONS[node.op]


@cache
def _as_defined(name: str) -> Callable[[Any], Any]:
    argument = Accumulator("x", type="f64")
    nodes = list(walk(argument, written_out(name, argument)))
    slots = {node: slot for slot, node in enumerate(nodes)}
    constants = [converted(node.value, node.type) if isinstance(node, Const) else None for node in nodes]
    steps = [(slots[n], operation(n), [slots[o] for o in n.operands]) for n in nodes if isinstance(n, Apply)]

    def evaluate(value: Any) -> Any:
        results = [value, *constants[1:]]
        for slot, function, operands in steps:
            results[slot] = function(*[results[operand] for operand in operands])
        return results[-1]

    return evaluate


@cache
def _from_libm(name: str, arity: int) -> Callable[..., Any]:
    """NumPy's own versions differ from libm's in the last bit, and Python's raise where libm gives inf."""
    real = ctypes.c_float if name == "fmaf" else ctypes.c_double
    prototype = ctypes.PYFUNCTYPE(real, *[real] * arity)
    return np.frompyfunc(prototype((name, ctypes.CDLL(None))), arity, 1)


def _select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def _minimum(a: Any, b: Any) -> Any:
    return _select((a < b) | (a != a) | ((a == b) & np.signbit(a)), a, b)


def _maximum(a: Any, b: Any) -> Any:
    return _select((a > b) | (a != a) | ((a == b) & np.signbit(b)), a, b)


def _quotient(a: Any, b: Any) -> Any:
    return _select(b == 0, b, (a - np.fmod(a, b)) // b)


def _shift(shift: Callable[[Any, Any], Any], value: Any, count: Any) -> Any:
    return shift(value, count & (8 * value.itemsize - 1))


def _shift_unsigned(value: Any, count: Any) -> Any:
    unsigned = f"u{value.itemsize}"
    return (value.astype(unsigned) >> count.astype(unsigned)).astype(value.dtype)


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
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "quot": _quotient,
    "rem": lambda a, b: a - _quotient(a, b) * b,
    "floordiv": operator.floordiv,
    "mod": lambda a, b: a - a // b * b,
    "shl": partial(_shift, operator.lshift),
    "shr": partial(_shift, operator.rshift),
    "shru": partial(_shift, _shift_unsigned),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
    "copysign": np.copysign,
    "sqrt": np.sqrt,
    "rsqrt": lambda value: 1 / np.sqrt(value),
}
