"""`exp`, `log` and `tanh` of an f64, defined by plain arithmetic so that every target gets the same bits.

The C library's differ from one system to the next, and no vector code could match them. These have no
branch, table or fused operation. The error is below 1 ulp for `exp` and `log`, and 1.5 ulp for `tanh`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.terms import Term

_FRACTION_BITS, _BIAS = 52, 1023
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
"""Short enough that its product with any exponent is exact."""
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_ROUNDER = 1.5 * 2**_FRACTION_BITS
"""Adding this rounds to a whole number, which is left in the low bits."""


def _cast(x: Term) -> Term:
    """The bits of an f64 as an i64, or the other way round."""
    return Term(ex.Apply("bitcast", (x.expr,), type="i64" if x.expr.type == "f64" else "f64"))


def _polynomial(x: Term, coefficients: Sequence[Term | float]) -> Term:
    """From the constant term up. Pairs of terms are independent, so the chain of operations is short."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = zip_longest(coefficients[::2], coefficients[1::2])
    return _polynomial(x * x, [low if high is None else x * high + low for low, high in pairs])


def _reduced(x: Term) -> tuple[Term, Term]:
    """An integer n and a small p with exp(x) = 2^n (1 + p)."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    whole = shifted - _ROUNDER
    high, low = x - whole * _LN2_HIGH, whole * _LN2_LOW
    rest = high - low
    tail = _polynomial(rest, [1 / math.factorial(k) for k in range(2, 14)])
    return _cast(shifted) - _cast(x.like(_ROUNDER)), high + (rest * rest * tail - low)


def _power_of_two(biased: Term) -> Term:
    return _cast(biased("shl", _FRACTION_BITS))


def _exp(x: Term) -> Term:
    x = x.unless(x("gt", 750), 750)
    exponent, small = _reduced(x.unless(x("lt", -750), -750))
    # Scaling in two steps lets the result overflow, or become subnormal, by itself.
    both = exponent + 2 * _BIAS
    half = both("shru", 1)
    return (small + 1) * _power_of_two(half) * _power_of_two(both - half)


def _log(x: Term) -> Term:
    """With x = 2^n m and m near 1, log m = 2 atanh(s), where s = (m - 1) / (m + 1)."""
    is_subnormal = x("lt", 2.0 ** (1 - _BIAS))
    bits = _cast(x.unless(is_subnormal, x * 2.0**_FRACTION_BITS))
    root, one = (_cast(x.like(number)) for number in (math.sqrt(0.5), 1))
    biased = (bits + (one - root))("shru", _FRACTION_BITS)
    excess = _cast(bits + one - biased("shl", _FRACTION_BITS)) - 1
    offset = x.like(_ROUNDER + _BIAS).unless(is_subnormal, _ROUNDER + _BIAS + _FRACTION_BITS)
    whole = _cast(biased + _cast(x.like(_ROUNDER))) - offset

    ratio = excess / (excess + 2)
    square, half_square = ratio * ratio, excess * excess * 0.5
    series = square * _polynomial(square, [2 / (2 * k + 3) for k in range(10)])
    # 2 s = excess - half_square + s half_square, so the largest terms are exact.
    shortfall = half_square - (ratio * (half_square + series) + whole * _LN2_LOW)
    result = whole * _LN2_HIGH - (shortfall - excess)

    result = result.unless(x("le", 0), x.like(math.nan).unless(x("eq", 0), -math.inf))
    return x.unless(x("lt", math.inf), result)


def _lambert(depth: int) -> tuple[list[int], list[int]]:
    """N and D with tanh x = x - x z N(z) / D(z), where z = x^2, from x / (1 + z / (3 + z / (5 + ...)))."""
    above, below = [2 * depth + 1], [1]
    for odd in range(2 * depth - 1, 0, -2):
        above, below = [odd * a + b for a, b in zip_longest(above, [0, *below], fillvalue=0)], above
    return [a - b for a, b in zip_longest(above, below, fillvalue=0)][1:], above


def _tanh(x: Term) -> Term:
    """A continued fraction near 0, and beyond that 1 - 2 / (exp(2x) + 1). They share one division."""
    magnitude = x("abs")
    magnitude = magnitude.unless(magnitude("gt", 20), 20)
    is_near, square = magnitude("lt", 0.625), magnitude * magnitude
    above, below = (_polynomial(square, coefficients) for coefficients in _lambert(8))
    exponent, small = _reduced(magnitude + magnitude)
    scale = _power_of_two(exponent + _BIAS)
    numerator = x.like(2).unless(is_near, magnitude * square * above)
    denominator = (small * scale + (scale + 1)).unless(is_near, below)
    return (x.like(1).unless(is_near, magnitude) - numerator / denominator)("copysign", x)


_DEFINITIONS: dict[str, Callable[[Term], Term]] = {"exp": _exp, "log": _log, "tanh": _tanh}


def is_elementary(op: str, element: str) -> bool:
    return element == "f64" and op in _DEFINITIONS


def written_out(op: str, operand: ex.Expr) -> ex.Expr:
    """The definition of `op`. Beside the usual operations it has `bitcast`."""
    return _DEFINITIONS[op](Term(operand)).expr
