"""The functions that no engine has, in terms of those that one does."""

from __future__ import annotations

import math
from collections.abc import Callable

from sure_ir.dialects import expressions as ex
from sure_ir.targets.trainium.nodes import UnmappableError, call, real

_WITHOUT_MAPPING = {
    **dict.fromkeys(("sin", "cos", "tan"), "the chip defines the sine only from -pi to pi"),
    **dict.fromkeys(
        ("asin", "acos", "atan", "atan2"), "the chip defines the arctangent only within pi/2 of 0"
    ),
    **dict.fromkeys(("asinh", "acosh", "atanh", "cbrt", "copysign", "fmod"), "no engine has it"),
}
_SERIES_BELOW = 2.0**-5
"""Below this, four terms of a series are exact in f32, where the plain formula would cancel."""
_ERFC = (
    -1.2652608,
    0.99421686,
    0.430009076,
    -0.198752963,
    0.762574271,
    -1.6496412,
    1.35821261,
    -0.498240949,
    0.0668828834,
)
"""A least-squares fit of log(erfc(x) exp(x^2) / t), as a polynomial in t = 2 / (2 + x) from 0.15 to 1."""


def in_primitives(node: ex.Apply) -> ex.Expr:
    if node.op in _WITHOUT_MAPPING:
        raise UnmappableError(f"it calls {node.op}, and {_WITHOUT_MAPPING[node.op]}")
    return _FORMULAS[node.op](*node.operands) if node.op in _FORMULAS else node


def _times(value: ex.Expr, factor: float) -> ex.Expr:
    return call("mul", value, real(factor))


def _if_small(x: ex.Expr, limit: float, small: ex.Expr, other: ex.Expr) -> ex.Expr:
    return call("select", ex.apply("lt", call("abs", x), real(limit)), small, other)


def _round(x: ex.Expr) -> ex.Expr:
    """A copy to an integer tile rounds to even. From 2^23 on every f32 is whole."""
    return _if_small(x, 2.0**23, call("convert", ex.Apply("convert", (x,), type="i32")), x)


def _floor(x: ex.Expr) -> ex.Expr:
    return call("sub", _round(x), call("gt", _round(x), x))


def _ceil(x: ex.Expr) -> ex.Expr:
    return call("add", _round(x), call("lt", _round(x), x))


def _series(x: ex.Expr, coefficients: tuple[float, ...]) -> ex.Expr:
    """`coefficients` are those of x, x^2 and so on."""
    series = _times(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        series = call("mul", call("add", series, real(coefficient)), x)
    return series


def _near_zero(x: ex.Expr, coefficients: tuple[float, ...], formula: ex.Expr) -> ex.Expr:
    return _if_small(x, _SERIES_BELOW, _series(x, coefficients), formula)


def _erfc(x: ex.Expr) -> ex.Expr:
    """Not as 1 - erf, which leaves nothing of the tail."""
    t = call("reciprocal", call("add", _times(call("abs", x), 0.5), real(1)))
    power = call("add", call("sub", _series(t, _ERFC[1:]), call("mul", x, x)), real(_ERFC[0]))
    tail = call("mul", t, call("exp", power))
    return call("select", ex.apply("lt", x, real(0)), call("sub", real(2), tail), tail)


def _half_exponentials(op: str, x: ex.Expr) -> ex.Expr:
    return call(op, *(call("exp", call("add", side, real(-math.log(2)))) for side in (x, _times(x, -1))))


_FORMULAS: dict[str, Callable[..., ex.Expr]] = {
    "erfc": _erfc,
    "fma": lambda x, y, z: call("add", call("mul", x, y), z),
    "round": _round,
    "floor": _floor,
    "ceil": _ceil,
    "trunc": lambda x: call("select", ex.apply("lt", x, real(0)), _ceil(x), _floor(x)),
    "exp2": lambda x: call("exp", _times(x, math.log(2))),
    "log2": lambda x: _times(call("log", x), 1 / math.log(2)),
    "log10": lambda x: _times(call("log", x), 1 / math.log(10)),
    "expm1": lambda x: _near_zero(x, (1, 1 / 2, 1 / 6, 1 / 24), call("add", call("exp", x), real(-1))),
    "log1p": lambda x: _near_zero(x, (1, -1 / 2, 1 / 3, -1 / 4), call("log", call("add", x, real(1)))),
    "sinh": lambda x: _near_zero(x, (1, 0, 1 / 6), _half_exponentials("sub", x)),
    "cosh": lambda x: _half_exponentials("add", x),
}
