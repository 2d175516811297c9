"""Approximations without branches or calls, so that they work on whole vectors.

exp, log, tanh and erf cover the whole range of their type, and keep NaN, infinities and signed zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from sure_ir.targets.cpu.llvm.writer import Function, Value, constant
from sure_ir.targets.cpu.translate.avx512 import has_avx512_form, masked_call


@dataclass(frozen=True)
class Precision:
    fraction_bits: int
    bias: int
    exp_degree: int
    log_terms: int
    erf_is_one: float
    """From here on."""
    erf_terms: int = 0
    erfc_degree: int = 0
    exp_reach: float = math.inf
    """If finite, no result beyond exp(±reach) matters, and those within are normal numbers."""

    @property
    def ln2(self) -> tuple[float, float]:
        """As a sum, the first part short enough that its product with any exponent is exact."""
        scale = 2 ** (self.fraction_bits - self.bias.bit_length() - 1)
        high = round(math.log(2) * scale) / scale
        return high, float(Decimal(2).ln() - Decimal(high))


FAST = {
    "float": Precision(23, 127, exp_degree=7, log_terms=4, erf_is_one=4.0),
    "double": Precision(52, 1023, exp_degree=13, log_terms=10, erf_is_one=6.0, erf_terms=18, erfc_degree=28),
}
"""Each good to a few ulp."""
THROUGH_F64 = replace(
    FAST["double"], exp_degree=10, log_terms=7, erf_is_one=4.0, erf_terms=14, erfc_degree=17, exp_reach=110
)
"""For an f32 that is computed in f64."""
THROUGH_F64_ERROR = 2.0**-37
"""A bound on the relative error of those, and of the C library's, with room to spare."""
_ERF_EXPONENT_DEGREE = 9
_SINE_TERMS = 9
_SINE_REACH = 2.0**17
_PI = (float.fromhex("0x1.921fb544p1"), float.fromhex("0x1.0b4611a626331p-33"))
"""As a sum, the first part short enough that its product with any count of half turns is exact."""


@dataclass(frozen=True)
class Polynomials:
    function: Function
    precision: Precision

    def evaluate(self, name: str, *operands: Value) -> Value:
        method: Callable[..., Value] = getattr(self, f"_{name}")
        return method(*operands)

    def _multiply_add(self, a: Value, b: Value | float, c: Value | float) -> Value:
        return self.function.intrinsic("fmuladd", a, b, c)

    def _polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """The coefficients start with the constant term."""
        result = constant(x.type, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self._multiply_add(result, x, coefficient)
        return result

    def _limit(self, beyond: str, x: Value, bound: float) -> Value:
        """`bound` where x compares `beyond` it. NaN stays."""
        return self.function.select(self.function.compare(beyond, x, bound), constant(x.type, bound), x)

    def _nearest(self, x: Value, factor: float, offset: float = 0) -> tuple[Value, Value]:
        """The whole number nearest to `x factor + offset`, as a float and as an integer."""
        function = self.function
        # Adding this rounds to a whole number, which is left in the low bits.
        rounder = constant(x.type, 1.5 * 2**self.precision.fraction_bits)
        if offset:
            x, factor = self._multiply_add(x, factor, offset), 1
        shifted = self._multiply_add(x, factor, rounder)
        integer = function.binary("sub", function.bits(shifted), function.bits(rounder))
        return function.binary("fsub", shifted, rounder), integer

    def _reduce(self, x: Value) -> tuple[Value, Value, Value]:
        """n, as a float and as an integer, and a small p with exp(x) = 2^n (1 + p)."""
        whole, exponent = self._nearest(x, 1 / math.log(2))
        for part in self.precision.ln2:
            x = self._multiply_add(whole, -part, x)
        tail = self._polynomial(x, [1 / math.factorial(k) for k in range(2, self.precision.exp_degree + 1)])
        return whole, exponent, self._multiply_add(self.function.binary("fmul", x, x), tail, x)

    def _power_of_two(self, exponent: Value, element: str) -> Value:
        biased = self.function.binary("add", exponent, self.precision.bias)
        return self.function.cast(
            "bitcast", self.function.binary("shl", biased, self.precision.fraction_bits), element
        )

    def _exp(self, x: Value) -> Value:
        function, precision, element = self.function, self.precision, x.type.element
        reach = min(precision.exp_reach, (precision.bias + precision.fraction_bits + 2) * math.log(2))
        whole, exponent, small = self._reduce(self._limit("olt", self._limit("ogt", x, reach), -reach))
        if has_avx512_form(function, x.type):
            return masked_call(function, "scalef", function.binary("fadd", small, 1.0), whole, whole)
        if reach == precision.exp_reach:
            scale = self._power_of_two(exponent, element)
            return self._multiply_add(small, scale, scale)
        # Scaling in two steps lets the result overflow, or become subnormal, by itself.
        half = function.binary("ashr", exponent, 1)
        first, second = (
            self._power_of_two(n, element) for n in (half, function.binary("sub", exponent, half))
        )
        return function.binary("fmul", self._multiply_add(small, first, first), second)

    def _moderate_expm1(self, x: Value) -> Value:
        """exp(x) - 1 without cancellation, where exp(x) is a normal number."""
        _, exponent, small = self._reduce(x)
        scale = self._power_of_two(exponent, x.type.element)
        return self._multiply_add(small, scale, self.function.binary("fsub", scale, 1.0))

    def _expm1(self, x: Value) -> Value:
        reach = self.precision.exp_reach
        result = self._moderate_expm1(self._limit("olt", self._limit("ogt", x, reach), -reach))
        return self.function.intrinsic("copysign", result, x)

    def _tanh(self, x: Value) -> Value:
        """e / (e + 2), where e = exp(2|x|) - 1."""
        function = self.function
        magnitude = self._limit("ogt", function.intrinsic("fabs", x), 20.0)
        grown = self._moderate_expm1(function.binary("fadd", magnitude, magnitude))
        return function.intrinsic(
            "copysign", function.binary("fdiv", grown, function.binary("fadd", grown, 2.0)), x
        )

    def _log(self, x: Value) -> Value:
        """With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1))."""
        function, element, fraction_bits = self.function, x.type.element, self.precision.fraction_bits
        subnormal = function.compare("olt", x, 2.0 ** (1 - self.precision.bias))
        bits = function.bits(function.select(subnormal, function.binary("fmul", x, 2.0**fraction_bits), x))
        above_root = function.binary("sub", bits, function.bits(constant(x.type, math.sqrt(0.5))))
        exponent = function.binary("ashr", above_root, fraction_bits)
        mantissa = function.binary("sub", bits, function.binary("shl", exponent, fraction_bits))
        whole = function.cast("sitofp", function.cast("trunc", exponent, "i32"), element)
        whole = function.select(subnormal, function.binary("fsub", whole, fraction_bits), whole)

        excess = function.binary("fsub", function.cast("bitcast", mantissa, element), 1.0)
        ratio = function.binary("fdiv", excess, function.binary("fadd", excess, 2.0))
        square = function.binary("fmul", ratio, ratio)
        series = self._polynomial(square, [-2 / (2 * k + 3) for k in range(self.precision.log_terms)])
        # 2 ratio = excess - ratio * excess, so the leading term is exact.
        shortfall = function.binary("fmul", ratio, self._multiply_add(square, series, excess))
        result = function.binary("fsub", excess, shortfall)
        for part in reversed(self.precision.ln2):
            result = self._multiply_add(whole, part, result)

        result = function.select(function.compare("ogt", x, 0.0), result, -math.inf)
        result = function.select(function.compare("uge", x, 0.0), result, math.nan)
        return function.select(function.compare("olt", x, math.inf), result, x)

    def _log1p(self, x: Value) -> Value:
        """For an f32 held in an f64, 1 + x is exact unless x is tiny, or too large for that to matter."""
        function = self.function
        is_tiny = function.compare("olt", function.intrinsic("fabs", x), 2.0**-26)
        series = function.binary("fmul", x, self._multiply_add(x, -0.5, 1.0))
        return function.select(is_tiny, series, self._log(function.binary("fadd", x, 1.0)))

    def _pow(self, base: Value, exponent: Value) -> Value:
        """NaN for such as 0^0 and 1^inf, and for a negative base unless the exponent is whole and modest."""
        function = self.function
        result = self._exp(function.binary("fmul", exponent, self._log(function.intrinsic("fabs", base))))
        whole, integer = self._nearest(self._limit("ogt", function.intrinsic("fabs", exponent), 2.0**30), 1)
        is_whole = function.compare("oeq", whole, function.intrinsic("fabs", exponent))
        negative = function.select(is_whole, self._negated_if_odd(result, integer), math.nan)
        return function.select(function.compare("sge", function.bits(base), 0), result, negative)

    def _negated_if_odd(self, x: Value, count: Value) -> Value:
        sign = self.function.binary("shl", count, count.type.element_bits - 1)
        return self.function.cast(
            "bitcast", self.function.binary("xor", self.function.bits(x), sign), x.type.element
        )

    def _sin(self, x: Value, offset: float = 0) -> Value:
        """sin(x + offset pi), or NaN for a large x."""
        function = self.function
        turns, count = self._nearest(x, 1 / math.pi, offset)
        turns, rest = function.binary("fsub", turns, offset), x
        for part in _PI:
            rest = self._multiply_add(turns, -part, rest)
        series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(_SINE_TERMS)]
        sine = function.binary("fmul", rest, self._polynomial(function.binary("fmul", rest, rest), series))
        is_covered = function.compare("olt", function.intrinsic("fabs", x), _SINE_REACH)
        return function.select(is_covered, self._negated_if_odd(sine, count), math.nan)

    def _cos(self, x: Value) -> Value:
        return self._sin(x, 0.5)

    def _erf(self, x: Value) -> Value:
        magnitude = self._limit("ogt", self.function.intrinsic("fabs", x), self.precision.erf_is_one)
        method = self._erf_in_two_parts if self.precision.erf_terms else self._erf_by_exponent
        return self.function.intrinsic("copysign", method(magnitude), x)

    def _erf_by_exponent(self, x: Value) -> Value:
        """-erf(x) = exp(-x - x P(x)) - 1, which is enough for an f32."""
        factor = self._polynomial(x, _fit_erf_exponent(self.precision.erf_is_one))
        return self._moderate_expm1(self._multiply_add(x, factor, self.function.binary("fmul", x, -1.0)))

    def _erf_in_two_parts(self, x: Value) -> Value:
        """Taylor's series below 1. From there on, 1 - exp(-x^2) times a polynomial."""
        function, precision = self.function, self.precision
        square = function.binary("fmul", x, x)
        terms = range(precision.erf_terms)
        series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in terms]
        series[0] -= 1
        near = self._multiply_add(x, self._polynomial(square, series), x)

        middle, radius = (precision.erf_is_one + 1) / 2, (precision.erf_is_one - 1) / 2
        position = self._multiply_add(x, 1 / radius, -middle / radius)
        factor = self._polynomial(position, _fit_erfc(middle, radius, precision.erfc_degree))
        _, exponent, small = self._reduce(function.binary("fmul", square, -1.0))
        scale = self._power_of_two(exponent, x.type.element)
        far = self._multiply_add(self._multiply_add(small, scale, scale), factor, 1.0)
        return function.select(function.compare("oge", x, 1.0), far, near)


@cache
def _fit_erf_exponent(reach: float) -> list[float]:
    """The polynomial for log(erfc(x)) / x + 1 that gives erf the least relative error up to `reach`."""
    points = (chebyshev.chebpts1(256) + 1) * reach / 2
    erfc = np.array([math.erfc(point) for point in points])
    weights = erfc * points / (1 - erfc)
    fit = polynomial.polyfit(points, np.log(erfc) / points + 1, _ERF_EXPONENT_DEGREE, w=weights)
    return [float(coefficient) for coefficient in fit]


@cache
def _fit_erfc(middle: float, radius: float, degree: int) -> list[float]:
    """The polynomial in u, on [-1, 1], that best fits -erfc(x) exp(x^2) at x = middle + radius u."""
    nodes = chebyshev.chebpts1(16 * degree)
    points = middle + radius * nodes
    values = np.array([-math.erfc(point) * math.exp(point * point) for point in points])
    fit = chebyshev.chebfit(nodes, values, degree)
    fit += chebyshev.chebfit(nodes, values - chebyshev.chebval(nodes, fit), degree)  # removes rounding errors
    return [float(coefficient) for coefficient in chebyshev.cheb2poly(fit)]
