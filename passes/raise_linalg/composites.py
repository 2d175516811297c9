"""The `arith` and `math` ops that expressions lack, in terms of those that they have.

Operands come in the type that they are computed in. `width` is the number of bits that they had before.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.expressions import Expr

_NEGATIONS = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt"}
_UNSIGNED = ("ult", "ule", "ugt", "uge")


def _do(op: str, *operands: Expr | float) -> Expr:
    """Plain numbers take the type of the last operand that is not one."""
    element = next(each.type for each in reversed(operands) if isinstance(each, Expr))
    return ex.apply(
        op, *(each if isinstance(each, Expr) else ex.constant(each, element) for each in operands)
    )


def negation(condition: Expr) -> Expr:
    return _do("xor", condition, 1)


def compare_floats(name: str, a: Expr, b: Expr) -> Expr:
    if name in ("true", "false"):
        return ex.constant(name == "true", "i1")
    if name in _NEGATIONS:
        return negation(compare_floats(_NEGATIONS[name], a, b))
    if name == "one":
        return _do("or", _do("lt", a, b), _do("gt", a, b))
    if name in ("ord", "uno"):
        return _do("and", _do("eq", a, a), _do("eq", b, b)) if name == "ord" else _either_nan(a, b)
    return _do(name[1:], a, b)


def compare_integers(name: str, a: Expr, b: Expr) -> Expr:
    """Extending the sign keeps the unsigned order too."""
    if name in _UNSIGNED:
        least, _ = ex.integer_range(a.type)
        a, b = _do("xor", a, least), _do("xor", b, least)
    return _do(name[-2:], a, b)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if (
        isinstance(condition, ex.Apply)
        and condition.op == "xor"
        and condition.operands[1] == ex.constant(1, "i1")
    ):
        return select(condition.operands[0], otherwise, then)
    return ex.apply("select", condition, then, otherwise)


def _either_nan(a: Expr, b: Expr) -> Expr:
    return _do("or", _do("ne", a, a), _do("ne", b, b))


def _ignoring_nan(name: str, a: Expr, b: Expr) -> Expr:
    return select(_do("ne", a, a), b, select(_do("ne", b, b), a, _do(name, a, b)))


def _round_half_away(x: Expr) -> Expr:
    whole = _do("trunc", x)
    is_far = _do("ge", _do("abs", _do("sub", x, whole)), 0.5)
    return select(is_far, _do("add", whole, _do("copysign", 1, x)), whole)


def _power(base: Expr, exponent: int) -> Expr:
    """By squaring, as LLVM does it."""
    factors = []
    for bit in range(abs(exponent).bit_length()):
        factors += [base] if abs(exponent) >> bit & 1 else []
        base = _do("mul", base, base)
    product = reduce(lambda a, b: _do("mul", a, b), factors) if factors else ex.constant(1, base.type)
    return _do("div", 1, product) if exponent < 0 else product


def _float_power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, ex.Const):
        return _power(base, int(exponent.value))
    return ex.convert(_do("pow", ex.convert(base, "f64"), ex.convert(exponent, "f64")), base.type)


def _integer_power(base: Expr, exponent: Expr, width: int) -> Expr:
    if isinstance(exponent, ex.Const) and exponent.value >= 0:
        return _power(base, int(exponent.value))
    product: Expr = ex.constant(1, base.type)
    square = base
    for bit in range(width - 1):
        is_set = _do("ne", _do("and", exponent, 1 << bit), 0)
        product, square = select(is_set, _do("mul", product, square), product), _do("mul", square, square)
    is_fraction = _do("and", _do("lt", exponent, 0), _do("ne", _do("abs", base), 1))
    return _do("select", is_fraction, 0, product)


def unsigned(value: Expr, width: int) -> Expr:
    """As an i64, which is negative only for a `width` of 64."""
    wide = ex.convert(value, "i64")
    return wide if width == 64 else _do("and", wide, 2**width - 1)


def _unsigned_quotient(a: Expr, b: Expr, width: int) -> Expr:
    a, b = unsigned(a, width), unsigned(b, width)
    if width < 64:
        return _do("quot", a, b)
    estimate = _do("select", _do("lt", b, 0), 0, _do("shl", _do("quot", _do("shru", a, 1), b), 1))
    falls_short = compare_integers("uge", _do("sub", a, _do("mul", estimate, b)), b)
    return select(falls_short, _do("add", estimate, 1), estimate)


def _unsigned_remainder(a: Expr, b: Expr, width: int) -> Expr:
    return _do("sub", unsigned(a, width), _do("mul", _unsigned_quotient(a, b, width), unsigned(b, width)))


def _rounded_up(quotient: Expr, is_inexact: Expr) -> Expr:
    return select(is_inexact, _do("add", quotient, 1), quotient)


def unsigned_to_float(value: Expr, element: str) -> Expr:
    """From 64 bits. Halving keeps the last bit, so that the one rounding is right."""
    half = ex.convert(_do("or", _do("shru", value, 1), _do("and", value, 1)), element)
    return select(_do("lt", value, 0), _do("add", half, half), ex.convert(value, element))


def float_to_unsigned(value: Expr) -> Expr:
    high = _do("xor", ex.convert(_do("sub", value, 2.0**63), "i64"), -(2**63))
    return select(_do("ge", value, 2.0**63), high, ex.convert(value, "i64"))


def _count_ones(bits: Expr) -> Expr:
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = _do("add", _do("and", bits, mask), _do("and", _do("shru", bits, shift), mask))
    return _do("shru", _do("mul", bits, 0x0101010101010101), 56)


def _leading_zeros(value: Expr, width: int) -> Expr:
    bits = unsigned(value, width)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = _do("or", bits, _do("shru", bits, shift))
    return _do("sub", width, _count_ones(bits))


def _trailing_zeros(value: Expr, width: int) -> Expr:
    return _count_ones(unsigned(_do("and", _do("xor", value, -1), _do("sub", value, 1)), width))


COMPOSITES: dict[str, Callable[..., Expr]] = {
    "arith.maxnumf": lambda a, b, width: _ignoring_nan("max", a, b),
    "arith.minnumf": lambda a, b, width: _ignoring_nan("min", a, b),
    "arith.maxui": lambda a, b, width: select(compare_integers("ugt", a, b), a, b),
    "arith.minui": lambda a, b, width: select(compare_integers("ult", a, b), a, b),
    "arith.divui": _unsigned_quotient,
    "arith.remui": _unsigned_remainder,
    "arith.ceildivsi": lambda a, b, width: _rounded_up(_do("floordiv", a, b), _do("ne", _do("rem", a, b), 0)),
    "arith.ceildivui": lambda a, b, width: _rounded_up(
        _unsigned_quotient(a, b, width), _do("ne", _unsigned_remainder(a, b, width), 0)
    ),
    "arith.shrui": lambda a, b, width: _do("shru", unsigned(a, width), ex.convert(b, "i64")),
    "math.round": lambda x, width: _round_half_away(x),
    "math.fpowi": lambda x, n, width: _float_power(x, n),
    "math.ipowi": _integer_power,
    "math.ctpop": lambda x, width: _count_ones(unsigned(x, width)),
    "math.ctlz": _leading_zeros,
    "math.cttz": _trailing_zeros,
    "math.isnan": lambda x, width: _do("ne", x, x),
    "math.isinf": lambda x, width: _do("eq", _do("abs", x), float("inf")),
    "math.isfinite": lambda x, width: _do("lt", _do("abs", x), float("inf")),
}
