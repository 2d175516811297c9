"""`exp`, `log` and `tanh` of an f64, defined by plain arithmetic so that every target gets the same bits.

The C library's differ from one system to the next, and no vector code could match them. These have no
branch, table or fused operation. The error is below 1 ulp for `exp` and `log`, and 1.5 ulp for `tanh`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from sure_ir.dialects import expressions as ex

_FRACTION_BITS, _BIAS = 52, 1023
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
"""Short enough that its product with any exponent is exact."""
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_ROUNDER = 1.5 * 2**_FRACTION_BITS
"""Adding this rounds to a whole number, which is left in the low bits."""


@dataclass(frozen=True)
class _Number:
    """An f64 or an i64 with operators. A Python number beside it is a constant of its type."""

    node: ex.Expr

    def like(self, other: _Number | float) -> _Number:
        return other if isinstance(other, _Number) else _Number(ex.constant(other, self.node.type))

    def apply(self, op: str, *others: _Number | float) -> _Number:
        return _Number(ex.apply(op, self.node, *(self.like(other).node for other in others)))

    def __add__(self, other: _Number | float) -> _Number:
        return self.apply("add", other)

    def __sub__(self, other: _Number | float) -> _Number:
        return self.apply("sub", other)

    def __mul__(self, other: _Number | float) -> _Number:
        return self.apply("mul", other)

    def unless(self, condition: _Number, other: _Number | float) -> _Number:
        return condition.apply("select", self.like(other), self)

    def reinterpreted(self) -> _Number:
        """The same bits as the other of the two types."""
        return _Number(ex.Apply("bitcast", (self.node,), type="i64" if self.node.type == "f64" else "f64"))


def _polynomial(x: _Number, coefficients: Sequence[_Number | float]) -> _Number:
    """From the constant term up. Pairs of terms are independent, so the chain of operations is short."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = zip_longest(coefficients[::2], coefficients[1::2])
    return _polynomial(x * x, [low if high is None else x * high + low for low, high in pairs])


def _reduced(x: _Number) -> tuple[_Number, _Number]:
    """An integer n and a small p with exp(x) = 2^n (1 + p)."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    whole = shifted - _ROUNDER
    high, low = x - whole * _LN2_HIGH, whole * _LN2_LOW
    rest = high - low
    tail = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 14)])
    return shifted.reinterpreted() - x.like(_ROUNDER).reinterpreted(), high + (rest * rest * tail - low)


def _power_of_two(biased: _Number) -> _Number:
    return biased.apply("shl", _FRACTION_BITS).reinterpreted()


def _exp(x: _Number) -> _Number:
    x = x.unless(x.apply("gt", 750), 750)
    exponent, small = _reduced(x.unless(x.apply("lt", -750), -750))
    # Scaling in two steps lets the result overflow, or become subnormal, by itself.
    both = exponent + 2 * _BIAS
    half = both.apply("shru", 1)
    return (small + 1) * _power_of_two(half) * _power_of_two(both - half)


def _log(x: _Number) -> _Number:
    """With x = 2^n m and m near 1, log m = 2 atanh(s), where s = (m - 1) / (m + 1)."""
    is_subnormal = x.apply("lt", 2.0 ** (1 - _BIAS))
    bits = x.unless(is_subnormal, x * 2.0**_FRACTION_BITS).reinterpreted()
    root, one = (x.like(number).reinterpreted() for number in (math.sqrt(0.5), 1))
    biased = (bits + (one - root)).apply("shru", _FRACTION_BITS)
    excess = (bits + one - biased.apply("shl", _FRACTION_BITS)).reinterpreted() - 1
    offset = x.like(_ROUNDER + _BIAS).unless(is_subnormal, _ROUNDER + _BIAS + _FRACTION_BITS)
    whole = (biased + x.like(_ROUNDER).reinterpreted()).reinterpreted() - offset

    ratio = excess.apply("div", excess + 2)
    square, half_square = ratio * ratio, excess * excess * 0.5
    series = square * _polynomial(square, [2 / (2 * k + 3) for k in range(10)])
    # 2 s = excess - half_square + s half_square, so the largest terms are exact.
    shortfall = half_square - (ratio * (half_square + series) + whole * _LN2_LOW)
    result = whole * _LN2_HIGH - (shortfall - excess)

    result = result.unless(x.apply("le", 0), x.like(math.nan).unless(x.apply("eq", 0), -math.inf))
    return x.unless(x.apply("lt", math.inf), result)


def _lambert(depth: int) -> tuple[list[int], list[int]]:
    """N and D with tanh x = x - x z N(z) / D(z), where z = x^2, from x / (1 + z / (3 + z / (5 + ...)))."""
    above, below = [2 * depth + 1], [1]
    for odd in range(2 * depth - 1, 0, -2):
        above, below = [odd * a + b for a, b in zip_longest(above, [0, *below], fillvalue=0)], above
    return [a - b for a, b in zip_longest(above, below, fillvalue=0)][1:], above


def _tanh(x: _Number) -> _Number:
    """A continued fraction near 0, and beyond that 1 - 2 / (exp(2x) + 1). They share one division."""
    magnitude = x.apply("abs")
    magnitude = magnitude.unless(magnitude.apply("gt", 20), 20)
    is_near, square = magnitude.apply("lt", 0.625), magnitude * magnitude
    above, below = (_polynomial(square, coefficients) for coefficients in _lambert(8))
    exponent, small = _reduced(magnitude + magnitude)
    scale = _power_of_two(exponent + _BIAS)
    numerator = x.like(2).unless(is_near, magnitude * square * above)
    denominator = (small * scale + (scale + 1)).unless(is_near, below)
    return (x.like(1).unless(is_near, magnitude) - numerator.apply("div", denominator)).apply("copysign", x)


_DEFINITIONS: dict[str, Callable[[_Number], _Number]] = {"exp": _exp, "log": _log, "tanh": _tanh}


def is_elementary(op: str, element: str) -> bool:
    return element == "f64" and op in _DEFINITIONS


def written_out(op: str, operand: ex.Expr) -> ex.Expr:
    """The definition of `op`. Beside the usual operations it has `bitcast`."""
    return _DEFINITIONS[op](_Number(operand)).node
