"""exp, log, tanh and erf without branches or calls, so that they work on whole vectors.

Each is good to a few ulp over the whole range of f32 and f64, and keeps NaN, infinities and signed zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.polynomial import chebyshev

from sure_ir.targets.cpu.llvm.writer import Function, Value, constant


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    exp_degree: int
    log_terms: int
    erf_terms: int
    erfc_degree: int
    erf_is_one: float  # from here on


_FORMATS = {
    "float": _Format(23, 127, exp_degree=7, log_terms=4, erf_terms=10, erfc_degree=10, erf_is_one=4.0),
    "double": _Format(52, 1023, exp_degree=13, log_terms=10, erf_terms=18, erfc_degree=28, erf_is_one=6.0),
}


def _split_ln2(form: _Format) -> tuple[float, float]:
    """ln 2 as a sum, the first part short enough that its product with any exponent is exact."""
    scale = 2 ** (form.fraction_bits - form.bias.bit_length() - 1)
    high = round(math.log(2) * scale) / scale
    return high, float(Decimal(2).ln() - Decimal(high))


def _multiply_add(function: Function, a: Value, b: Value | float, c: Value | float) -> Value:
    return function.intrinsic("fmuladd", a, b, c)


def _polynomial(function: Function, x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients start with the constant term."""
    result = constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(function, result, x, coefficient)
    return result


def _limit(function: Function, beyond: str, x: Value, bound: float) -> Value:
    """`bound` where x compares `beyond` it. NaN stays."""
    return function.select(function.compare(beyond, x, bound), constant(x.type, bound), x)


def _reduce(function: Function, x: Value) -> tuple[Value, Value]:
    """An integer n and a small p with exp(x) = 2^n (1 + p)."""
    form = _FORMATS[x.type.element]
    # Adding this rounds to a whole number, which is left in the low bits.
    rounder = constant(x.type, 1.5 * 2**form.fraction_bits)
    shifted = _multiply_add(function, x, 1 / math.log(2), rounder)
    whole = function.binary("fsub", shifted, rounder)
    rest = x
    for part in _split_ln2(form):
        rest = _multiply_add(function, whole, -part, rest)
    tail = _polynomial(function, rest, [1 / math.factorial(k) for k in range(2, form.exp_degree + 1)])
    small = _multiply_add(function, function.binary("fmul", rest, rest), tail, rest)
    return function.binary("sub", function.bits(shifted), function.bits(rounder)), small


def _power_of_two(function: Function, exponent: Value, element: str) -> Value:
    form = _FORMATS[element]
    field = function.binary("shl", function.binary("add", exponent, form.bias), form.fraction_bits)
    return function.cast("bitcast", field, element)


def _exp(function: Function, x: Value) -> Value:
    form = _FORMATS[x.type.element]
    reach = (form.bias + form.fraction_bits + 2) * math.log(2)
    exponent, small = _reduce(function, _limit(function, "olt", _limit(function, "ogt", x, reach), -reach))
    # Scaling in two steps lets the result overflow, or become subnormal, by itself.
    half = function.binary("ashr", exponent, 1)
    first, second = (
        _power_of_two(function, n, x.type.element) for n in (half, function.binary("sub", exponent, half))
    )
    return function.binary("fmul", _multiply_add(function, small, first, first), second)


def _tanh(function: Function, x: Value) -> Value:
    """e / (e + 2), where e = exp(2|x|) - 1 is found without cancellation."""
    magnitude = _limit(function, "ogt", function.intrinsic("fabs", x), 20.0)
    exponent, small = _reduce(function, function.binary("fadd", magnitude, magnitude))
    scale = _power_of_two(function, exponent, x.type.element)
    grown = _multiply_add(function, small, scale, function.binary("fsub", scale, 1.0))
    return function.intrinsic(
        "copysign", function.binary("fdiv", grown, function.binary("fadd", grown, 2.0)), x
    )


def _log(function: Function, x: Value) -> Value:
    """With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
    element, form = x.type.element, _FORMATS[x.type.element]
    subnormal = function.compare("olt", x, 2.0 ** (1 - form.bias))
    bits = function.bits(function.select(subnormal, function.binary("fmul", x, 2.0**form.fraction_bits), x))
    above_root = function.binary("sub", bits, function.bits(constant(x.type, math.sqrt(0.5))))
    exponent = function.binary("ashr", above_root, form.fraction_bits)
    mantissa = function.binary("sub", bits, function.binary("shl", exponent, form.fraction_bits))
    whole = function.cast("sitofp", function.cast("trunc", exponent, "i32"), element)
    whole = function.select(subnormal, function.binary("fsub", whole, form.fraction_bits), whole)

    excess = function.binary("fsub", function.cast("bitcast", mantissa, element), 1.0)
    ratio = function.binary("fdiv", excess, function.binary("fadd", excess, 2.0))
    square = function.binary("fmul", ratio, ratio)
    series = _polynomial(function, square, [-2 / (2 * k + 3) for k in range(form.log_terms)])
    # 2 ratio = excess - ratio * excess, so the leading term is exact.
    shortfall = function.binary("fmul", ratio, _multiply_add(function, square, series, excess))
    result = function.binary("fsub", excess, shortfall)
    for part in reversed(_split_ln2(form)):
        result = _multiply_add(function, whole, part, result)

    result = function.select(function.compare("ogt", x, 0.0), result, -math.inf)
    result = function.select(function.compare("uge", x, 0.0), result, math.nan)
    return function.select(function.compare("olt", x, math.inf), result, x)


def _erf(function: Function, x: Value) -> Value:
    """Taylor's series below 1. From there on, 1 - exp(-x^2) times a polynomial."""
    form = _FORMATS[x.type.element]
    magnitude = _limit(function, "ogt", function.intrinsic("fabs", x), form.erf_is_one)
    square = function.binary("fmul", magnitude, magnitude)
    series = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(form.erf_terms)
    ]
    series[0] -= 1
    near = _multiply_add(function, magnitude, _polynomial(function, square, series), magnitude)

    middle, radius = (form.erf_is_one + 1) / 2, (form.erf_is_one - 1) / 2
    position = _multiply_add(function, magnitude, 1 / radius, -middle / radius)
    factor = _polynomial(function, position, _fit_erfc(middle, radius, form.erfc_degree))
    exponent, small = _reduce(function, function.binary("fmul", square, -1.0))
    scale = _power_of_two(function, exponent, x.type.element)
    far = _multiply_add(function, _multiply_add(function, small, scale, scale), factor, 1.0)
    return function.intrinsic(
        "copysign", function.select(function.compare("oge", magnitude, 1.0), far, near), x
    )


def _fit_erfc(middle: float, radius: float, degree: int) -> list[float]:
    """The polynomial in u, on [-1, 1], that best fits -erfc(x) exp(x^2) at x = middle + radius u."""
    nodes = chebyshev.chebpts1(16 * degree)
    points = middle + radius * nodes
    values = np.array([-math.erfc(point) * math.exp(point * point) for point in points])
    fit = chebyshev.chebfit(nodes, values, degree)
    fit += chebyshev.chebfit(nodes, values - chebyshev.chebval(nodes, fit), degree)  # removes rounding errors
    return [float(coefficient) for coefficient in chebyshev.cheb2poly(fit)]


APPROXIMATIONS: dict[str, Callable[[Function, Value], Value]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "erf": _erf,
}
