"""Vector values and masks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

from xdsl.dialects import arith, builtin, vector
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.arithmetic import arithmetic_ops
from sure_ir.dialects.builtin import TYPES, integers, vector_type
from sure_ir.dialects.xdsl_patches.vector_arith import on_vectors
from sure_ir.targets.cpu.methods.machine import Machine

LANE = "lane%"
"""In an affine form, the position within a vector."""


@dataclass(frozen=True)
class Lanes:
    """The lanes that matter: from max(starts) up to min(stops). No other lane may touch memory."""

    width: int
    starts: tuple[Affine, ...] = ()
    stops: tuple[Affine, ...] = ()

    @property
    def is_full(self) -> bool:
        return not self.starts and not self.stops

    @property
    def any_active(self) -> Domain:
        starts, stops = (Affine(), *self.starts), (Affine.of(self.width), *self.stops)
        return settled(Constraint(stop - 1 - start) for start in starts for stop in stops)

    def mirrored(self) -> Lanes:
        def each(forms: tuple[Affine, ...]) -> tuple[Affine, ...]:
            return tuple(-form + self.width for form in forms)

        return Lanes(self.width, each(self.stops), each(self.starts))

    def nearest(self, machine: Machine, lane: int) -> Affine:
        """`lane` if it is active, or else the nearest one that is."""

        def clamp() -> SSAValue:
            forms = [machine.least([Affine.of(lane), *(stop - 1 for stop in self.stops)]), *self.starts]
            return machine.maximum(forms)

        if all(form.is_constant for form in self.starts + self.stops):
            last = min([lane, *(stop.constant - 1 for stop in self.stops)])
            return Affine.of(max([last, *(start.constant for start in self.starts)]))
        return machine.named_index("lane", machine.once((self, lane), clamp), [Affine.of(self.width)])

    def mask(self, machine: Machine) -> SSAValue:
        def build() -> SSAValue:
            ones = below(machine, Affine.of(self.width), self.width)
            masks = [below(machine, stop, self.width) for stop in self.stops]
            masks += [machine.value(arith.XOrIOp(below(machine, s, self.width), ones)) for s in self.starts]
            return reduce(lambda a, b: machine.value(arith.AndIOp(a, b)), masks or [ones])

        return machine.once(self, build)


def settled(constraints: Iterable[Constraint]) -> Domain:
    """The conjunction, without its constant constraints."""
    listed = list(dict.fromkeys(constraints))
    if not all(c.holds({}) for c in listed if c.value.is_constant):
        return Domain(())
    return Domain.where(*(c for c in listed if not c.value.is_constant))


def below(machine: Machine, count: Affine, width: int) -> SSAValue:
    mask_type = vector_type(builtin.i1, width)
    return machine.once(
        ("below", count, width), lambda: machine.value(vector.CreateMaskOp([machine.index(count)], mask_type))
    )


def width_of(value: SSAValue) -> int:
    """0 for a scalar."""
    return value.type.get_shape()[0] if isinstance(value.type, VectorType) else 0


def element_type(value: SSAValue) -> Attribute:
    return cast("VectorType[Attribute]", value.type).element_type


def spread(machine: Machine, value: SSAValue, width: int) -> SSAValue:
    """`value` as a vector, unless `width` is 0."""
    if width_of(value) or not width:
        return value
    return machine.once(
        ("spread", value, width),
        lambda: machine.value(vector.BroadcastOp(value, vector_type(value.type, width))),
    )


def filled(machine: Machine, number: float, element: str, width: int) -> SSAValue:
    return spread(machine, machine.constant(ex.constant(number, element)), width)


def counting(machine: Machine, step: int, element: str, width: int) -> SSAValue:
    """0, step, 2 step and so on."""
    return constant_lanes(machine, [lane * step for lane in range(width)], element)


def constant_lanes(machine: Machine, numbers: Sequence[float], element: str) -> SSAValue:
    values = [ex.constant(number, element).value for number in numbers]
    shape: builtin.VectorType[Any] = vector_type(TYPES[element], len(values))
    return machine.value(arith.ConstantOp(builtin.DenseIntOrFPElementsAttr.from_list(shape, values)))


def operate(machine: Machine, name: str, operands: Sequence[SSAValue], source: str, result: str) -> SSAValue:
    """One operation on scalars, vectors or a mixture, with elements of type `source`."""
    width = max(map(width_of, operands))
    ops = arithmetic_ops(
        name, [spread(machine, value, width) for value in operands], source, result, machine.flags
    )
    for op in ops:
        value = machine.value(on_vectors(op) if width else op)
        op.results[0].replace_all_uses_with(value)
    return value


def shuffle(machine: Machine, first: SSAValue, second: SSAValue, picks: Sequence[int]) -> SSAValue:
    result_type = vector_type(element_type(first), len(picks))
    return machine.value(vector.ShuffleOp(first, second, integers(picks), result_type=result_type))


def lane_of(machine: Machine, value: SSAValue, lane: int) -> SSAValue:
    return machine.value(vector.ExtractOp(value, [lane], element_type(value)))


def assembled(machine: Machine, elements: Sequence[SSAValue]) -> SSAValue:
    result = spread(machine, elements[0], len(elements))
    for lane in range(1, len(elements)):
        result = machine.value(vector.InsertOp(elements[lane], result, [lane]))
    return result


def transposed(machine: Machine, rows: Sequence[SSAValue]) -> list[SSAValue]:
    """A square block of vectors, by swapping ever larger blocks across the diagonal."""
    rows, width, size = list(rows), len(rows), 1
    while size < width:
        upper = [lane + width - size if lane & size else lane for lane in range(width)]
        lower = [lane + width if lane & size else lane + size for lane in range(width)]
        for n in (n for n in range(width) if not n & size):
            pair = rows[n], rows[n + size]
            rows[n], rows[n + size] = shuffle(machine, *pair, upper), shuffle(machine, *pair, lower)
        size *= 2
    return rows


def folded(machine: Machine, name: str, value: SSAValue, element: str) -> SSAValue:
    """All the lanes combined by an associative operation."""
    while (half := width_of(value) // 2) >= 1:
        halves = [shuffle(machine, value, value, range(start, start + half)) for start in (0, half)]
        value = operate(machine, name, halves, element, element)
    return lane_of(machine, value, 0)
