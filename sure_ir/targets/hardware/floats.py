"""IEEE 754 units of any format, which round to nearest even and keep subnormals.

A NaN operand comes out quiet, the first if there are two, and an invalid operation gives a negative one.
Those are the bits of x86, where the standard leaves a choice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sure_ir.dialects.array.design import bits_of, is_integer
from sure_ir.dialects.expressions import COMPARISONS
from sure_ir.targets.hardware.integers import Number
from sure_ir.targets.hardware.netlist import Wire, concatenate

_EXPONENT_BITS = {"f64": 11, "f32": 8, "bf16": 8, "f16": 5}
_CUTS = {"add": (3, 1, 2, 0), "mul": (3, 1, 2, 0), "convert": (3, 2)}
"""Where a unit takes its registers as its latency grows. See `Pipeline.cut`."""


@dataclass(frozen=True)
class Format:
    exponent: int
    fraction: int

    @staticmethod
    def of(scalar: str) -> Format:
        return Format(_EXPONENT_BITS[scalar], bits_of(scalar) - 1 - _EXPONENT_BITS[scalar])

    @property
    def bias(self) -> int:
        return int(2 ** (self.exponent - 1) - 1)

    @property
    def infinity(self) -> int:
        return int(2**self.exponent - 1) << self.fraction

    @property
    def quiet(self) -> int:
        return 1 << self.fraction - 1

    @property
    def invalid(self) -> int:
        return 1 << self.exponent + self.fraction | self.infinity | self.quiet


class Float:
    """The fields of a number. It is `significand * 2^(exponent - bias - fraction)`."""

    def __init__(self, bits: Wire, format: Format) -> None:
        self.bits, self.sign, self.magnitude = bits, bits[-1], bits[:-1]
        field = bits[format.fraction : -1]
        self.exponent = field.any().choose(field, 1)
        self.significand = concatenate(field.any(), bits[: format.fraction])
        self.is_zero = ~self.magnitude.any()
        self.is_infinite = self.magnitude.equals(format.infinity)
        self.is_nan = self.magnitude.compare("ugt", format.infinity)


class Pipeline:
    def __init__(self, op: str, latency: int, delay: Callable[[Wire, int], Wire]) -> None:
        self._cuts = _CUTS.get(op, (3,))[:latency]
        self._spare, self._delay = latency - len(self._cuts), delay

    def cut(self, place: int, *wires: Wire) -> list[Wire]:
        """0 is after unpacking, 1 after the exact operation, 2 after normalising and 3 at the end."""
        return [self._delay(wire, (place in self._cuts) + self._spare * (place == 3)) for wire in wires]


def float_operator(
    op: str, operands: Sequence[Number], result: str, latency: int, delay: Callable[[Wire, int], Wire]
) -> Wire:
    pipeline = Pipeline("add" if op == "sub" else op, latency, delay)
    if is_integer(operands[0].type):
        return pipeline.cut(3, _from_integer(operands[0], Format.of(result), pipeline))[0]
    format = Format.of(operands[0].type)
    a, b = Float(operands[0].wire, format), Float(operands[-1].wire, format)
    if op in ("add", "sub"):
        value = _add(a, b, b.sign ^ (op == "sub"), format, pipeline)
    elif op == "mul":
        value = _multiply(a, b, format, pipeline)
    elif op == "convert" and is_integer(result):
        value = pipeline.cut(2, _to_integer(a, format, result))[0]
    elif op == "convert":
        value = _reformat(a, format, result, pipeline)
    elif op in (*COMPARISONS, "min", "max"):
        value = _order(op, a, b)
    else:
        value = concatenate({"neg": ~a.sign, "abs": a.sign.like(0), "copysign": b.sign}[op], a.magnitude)
    return pipeline.cut(3, value)[0]


def _order(op: str, a: Float, b: Float) -> Wire:
    """`min` and `max` spread NaN, and put -0 below +0."""
    left, right = (concatenate(~x.sign, x.sign.choose(~x.magnitude, x.magnitude)) for x in (a, b))
    ordered, zeros = ~(a.is_nan | b.is_nan), a.is_zero & b.is_zero
    if op in ("min", "max"):
        is_first = left.compare("ult" if op == "min" else "ugt", right)
        return (a.is_nan | (ordered & is_first)).choose(a.bits, b.bits)
    equal = ordered & (zeros | left.equals(right))
    if op in ("eq", "ne"):
        return equal ^ (op == "ne")
    strictly = ordered & ~zeros & left.compare(f"u{op[0]}t", right)
    return strictly if op[1] == "t" else strictly | equal


def _special(a: Float, b: Float, is_invalid: Wire, sign: Wire, format: Format) -> tuple[Wire, Wire]:
    """Whether an operand is NaN or infinite, and the result if so."""
    infinite = is_invalid.choose(format.invalid, concatenate(sign, a.magnitude.like(format.infinity)))
    value = (a.is_nan | b.is_nan).choose(a.is_nan.choose(a.bits, b.bits) | format.quiet, infinite)
    return a.is_nan | b.is_nan | a.is_infinite | b.is_infinite, value


def _add(a: Float, b: Float, b_sign: Wire, format: Format, pipeline: Pipeline) -> Wire:
    swaps, subtracts = a.magnitude.compare("ult", b.magnitude), a.sign ^ b_sign
    sign = swaps.choose(b_sign, a.sign)
    special = _special(a, b, a.is_infinite & b.is_infinite & subtracts, sign, format)
    large, small = (Float(swaps.choose(x.bits, y.bits), format) for x, y in ((b, a), (a, b)))
    first = (
        large.significand,
        small.significand,
        large.exponent,
        large.exponent - small.exponent,
        sign,
        subtracts,
    )
    more, less, exponent, gap, sign, subtracts, *rest = pipeline.cut(0, *first, *special)
    # A carry above, and guard, round and sticky bits below.
    more, less = (concatenate(sign.like(0), x, x.circuit.constant(0, 3)) for x in (more, less))
    less = _shifted_right(less, gap)
    total = subtracts.choose(more - less, more + less)
    total, exponent, sign, subtracts, *rest = pipeline.cut(1, total, exponent, sign, subtracts, *rest)
    sign &= total.any() | ~subtracts
    return _rounded(sign, exponent.resized(format.exponent + 2) + 1, total, rest, format, pipeline)


def _multiply(a: Float, b: Float, format: Format, pipeline: Pipeline) -> Wire:
    sign, wide = a.sign ^ b.sign, format.exponent + 3
    special = _special(a, b, a.is_zero | b.is_zero, sign, format)
    exponent = a.exponent.resized(wide) + b.exponent.resized(wide) + (1 - format.bias)
    left, right, *rest = pipeline.cut(0, a.significand, b.significand, exponent, sign, *special)
    product = left.resized(2 * left.width) * right.resized(2 * left.width)
    product, exponent, sign, *rest = pipeline.cut(1, product, *rest)
    return _rounded(sign, exponent, product, rest, format, pipeline)


def _from_integer(number: Number, format: Format, pipeline: Pipeline) -> Wire:
    value = number.at(number.signed_width)
    exponent = value.circuit.constant(format.bias + value.width - 1, format.exponent + 4)
    return _rounded(value[-1], exponent, value[-1].choose(-value, value), (), format, pipeline)


def _to_integer(a: Float, format: Format, scalar: str) -> Wire:
    """Toward zero, saturating, and 0 for NaN."""
    width, is_signed = bits_of(scalar), scalar.startswith("s")
    limit = format.bias + width - is_signed
    wide = concatenate(a.significand, a.sign.circuit.constant(0, width))
    gap = a.exponent.like(format.bias + format.fraction + width).resized(wide.width) - a.exponent.resized(
        wide.width
    )
    magnitude = wide.binary("shru", gap)[:width]
    least, greatest = (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if is_signed else (0, 2**width - 1)
    bound = a.sign.choose(magnitude.like(least), greatest)
    exact = a.sign.choose(-magnitude if is_signed else 0, magnitude)
    return a.is_nan.choose(0, a.exponent.compare("uge", limit).choose(bound, exact))


def _reformat(a: Float, source: Format, scalar: str, pipeline: Pipeline) -> Wire:
    target, circuit = Format.of(scalar), a.bits.circuit
    extra = target.fraction - source.fraction
    if target.exponent == source.exponent and extra > 0:
        return pipeline.cut(2, concatenate(a.bits, circuit.constant(0, extra)))[0]
    fraction = a.bits[: source.fraction]
    payload = concatenate(fraction, circuit.constant(0, extra)) if extra > 0 else fraction[-extra:]
    if scalar == "bf16":
        payload = payload.like(target.quiet)
    elif 5 in (source.exponent, target.exponent):
        # NumPy moves the payload of an f16 as it is, but never lets it vanish.
        payload = payload.any().choose(payload, 1)
    else:
        payload |= target.quiet
    special = concatenate(a.sign, circuit.constant(-1, target.exponent), a.is_nan.choose(payload, 0))
    exponent = a.exponent.resized(max(source.exponent, target.exponent) + 3) + (target.bias - source.bias)
    return _rounded(a.sign, exponent, a.significand, (a.is_nan | a.is_infinite, special), target, pipeline)


def _shifted_right(value: Wire, count: Wire) -> Wire:
    """The lowest bit also says whether any was lost."""
    short = min(count.width, value.width.bit_length())
    if count.width > short:
        count = count[short:].any().choose(-1, count[:short])
    count = count.resized(value.width)
    lost = (value & ~value.like(-1).binary("shl", count)).any()
    return value.binary("shru", count) | lost.resized(value.width)


def _rounded(
    sign: Wire, exponent: Wire, digits: Wire, special: Sequence[Wire], format: Format, pipeline: Pipeline
) -> Wire:
    """`exponent` is that of the top digit, biased and signed. `special` is a condition and its result."""
    circuit, kept = sign.circuit, format.fraction + 1
    if digits.width < kept + 2:
        digits = concatenate(digits, circuit.constant(0, kept + 2 - digits.width))
    is_zero, moves = ~digits.any(), []
    for distance in (2**power for power in reversed(range((digits.width - 1).bit_length()))):
        moves.append(~digits[-distance:].any())
        digits = moves[-1].choose(concatenate(digits[:-distance], circuit.constant(0, distance)), digits)
    exponent -= concatenate(*moves).resized(exponent.width)
    digits = concatenate(digits[-kept - 1 :], digits[: -kept - 1].any())
    sign, exponent, digits, is_zero, *special = pipeline.cut(2, sign, exponent, digits, is_zero, *special)
    is_subnormal = exponent.compare("slt", 1)
    digits = is_subnormal.choose(_shifted_right(digits, exponent.like(1) - exponent), digits)
    magnitude = concatenate(is_subnormal.choose(0, exponent[: format.exponent]), digits[2:-1])
    # A carry out of the fraction raises the exponent, up to infinity.
    magnitude += (digits[1] & (digits[0] | digits[2])).resized(magnitude.width)
    magnitude = exponent.compare("sge", 2**format.exponent - 1).choose(format.infinity, magnitude)
    value = concatenate(sign, is_zero.choose(0, magnitude))
    return special[0].choose(special[1], value) if special else value
