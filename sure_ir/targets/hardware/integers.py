"""Integer operators on wires that are only as wide as their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sure_ir.dialects.affine import Affine, Division
from sure_ir.dialects.array.design import bits_of, interval_of, scalar_for
from sure_ir.dialects.expressions import COMPARISONS, INTEGER_DIVISIONS
from sure_ir.targets.hardware.netlist import Circuit, Wire

_SHIFTS = {"shl": "shl", "shr": "shrs", "shru": "shru"}


@dataclass(frozen=True)
class Number:
    """A wire with its scalar type."""

    wire: Wire
    type: str

    @property
    def signed_width(self) -> int:
        return self.wire.width + self.type.startswith("u")

    def at(self, width: int) -> Wire:
        """The same value, modulo 2^width."""
        return self.wire.resized(width, self.type.startswith("s"))


def integer_operator(op: str, operands: Sequence[Number], width: int) -> Wire:
    """The result modulo 2^width. A shift has the width of its element type."""
    first, last = operands[0], operands[-1]
    if op in COMPARISONS:
        return _compare(op, first, last)
    if op in ("min", "max"):
        return _compare("lt" if op == "min" else "gt", first, last).choose(first.at(width), last.at(width))
    if op in INTEGER_DIVISIONS:
        return _divide(op, first, last).resized(width, is_signed=True)
    if op in _SHIFTS:
        return first.at(width).binary(_SHIFTS[op], last.at(width) & (width - 1))
    if op == "abs":
        return first.at(first.signed_width)[-1].choose(-first.at(width), first.at(width))
    if op in ("neg", "convert"):
        return -first.at(width) if op == "neg" else first.at(width)
    return first.at(width).binary(op, last.at(width))


def _compare(op: str, left: Number, right: Number) -> Wire:
    width = max(left.signed_width, right.signed_width)
    return left.at(width).compare(op if op in ("eq", "ne") else f"s{op}", right.at(width))


def _divide(op: str, left: Number, right: Number) -> Wire:
    scale = right.wire.value if right.type.startswith("u") else None
    if op in ("floordiv", "mod") and scale and scale.bit_count() == 1:
        # Scaling by a power of two only picks bits.
        places = scale.bit_length() - 1
        bits = left.at(max(left.signed_width, places + 1))
        return bits[places:] if op == "floordiv" else (bits & (scale - 1))
    # One bit more, so that the least value over -1 does not overflow before it wraps.
    width = max(left.signed_width, right.signed_width) + 1
    dividend, divisor = left.at(width), right.at(width)
    is_zero = divisor.equals(0)
    safe = is_zero.choose(1, divisor)
    quotient, remainder = dividend.binary("divs", safe), dividend.binary("mods", safe)
    if op in ("floordiv", "mod"):
        is_above = remainder.any() & (remainder[-1] ^ safe[-1])
        quotient, remainder = (
            is_above.choose(quotient - 1, quotient),
            is_above.choose(remainder + safe, remainder),
        )
    return is_zero.choose(0, quotient) if op in ("quot", "floordiv") else is_zero.choose(dividend, remainder)


def form_value(
    circuit: Circuit, form: Affine, wires: Mapping[str, Wire], extents: Mapping[str, int]
) -> Number:
    """An index expression of counters, each of which runs from 0 up to its extent."""
    scalar = scalar_for(*interval_of(form, extents))
    width = bits_of(scalar)
    total = circuit.constant(form.constant, width)
    for atom, factor in form.terms:
        if isinstance(atom, str):
            term = wires[atom].resized(width)
        else:
            term = _division(circuit, atom, wires, extents, width)
        total = total + term * factor if factor > 0 else total - term * -factor
    return Number(total, scalar)


def _division(
    circuit: Circuit, division: Division, wires: Mapping[str, Wire], extents: Mapping[str, int], width: int
) -> Wire:
    # Whole multiples of the divisor make the numerator positive, where all ways of rounding agree.
    whole = interval_of(division.numerator, extents)[0] // division.divisor
    numerator = form_value(circuit, division.numerator - whole * division.divisor, wires, extents)
    wide = numerator.at(max(numerator.wire.width, division.divisor.bit_length()))
    result = wide.binary("modu" if division.remainder else "divu", division.divisor).resized(width)
    return result if division.remainder else result + whole
