"""The operands of a contraction that a register tile loads as vectors, laid out in the order of its loads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.operands import Operand
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.transfers import stride_of
from sure_ir.targets.cpu.methods.vectors import settled

PANEL, COLUMN = "panel%", "column%"


@dataclass(frozen=True)
class Panels:
    """The values of the index `column` from `first` up to `stop`, cut into panels of `size`."""

    column: str
    first: Affine
    stop: Affine
    size: int

    @property
    def whole(self) -> Affine:
        return (self.stop - self.first) // self.size

    @property
    def count(self) -> Affine:
        return (self.stop - self.first + self.size - 1) // self.size

    @property
    def position(self) -> Affine:
        return self.first + Affine.of(PANEL) * self.size + Affine.of(COLUMN)


@contextmanager
def packed(
    machine: Machine,
    definition: Definition,
    operand: Operand,
    panels: Panels,
    boxes: Mapping[str, tuple[Affine, Affine]],
) -> Iterator[ex.Read]:
    """Gives the `Read` of the panels. `boxes` has a start and a stop for `PANEL`, and may for an axis."""
    column, size, element = panels.column, Affine.of(panels.size), operand.value.type
    names = [name for name in operand.indices(definition) if name != column]
    cut = Domain.box(
        (Affine.of(n) - low for n, (low, _) in boxes.items()), (b - a for a, b in boxes.values())
    )
    region = operand.region(machine, definition)
    ends = [boxes.get(name) or enclosing(region.bounds(name)) for name in (PANEL, *names)]
    cell = (
        *(Affine.of(n) - low for n, (low, _) in zip((PANEL, *names), ends, strict=True)),
        Affine.of(COLUMN),
    )
    extents = (*(high - low for low, high in ends), size)
    inside = Domain.where(*(c for c in cut.constraints() if c.value.names & {PANEL, *names}))
    inside &= Domain.box(variables([COLUMN]), [size])
    is_contiguous = all(stride_of(read.indices, column) is not None for read in ex.reads(operand.value))
    order = (*names, PANEL, COLUMN) if is_contiguous else (PANEL, *names, COLUMN)
    with machine.scratch("packed", element, extents, is_packed=True) as array:
        copy = replace(definition, target=array, indices=order, subscripts=cell, body=operand.value)
        copy = replace(copy, domain=region.shadow([*names, column])).substitute({column: panels.position})
        copy = replace(copy, domain=copy.domain & inside)
        # Apart from the last, the panels have a constant width.
        is_whole = Domain.where(Constraint(panels.whole - 1 - Affine.of(PANEL)))
        build_pointwise(machine, replace(copy, domain=copy.domain & is_whole), order)
        if panels.whole != panels.count:
            last = replace(copy, indices=(*names, COLUMN))
            # Stale values in the spare lanes could be subnormal, which some processors multiply very slowly.
            blank = replace(last, domain=Domain.box(cell, extents), body=ex.constant(0, element))
            is_ragged = settled([Constraint(panels.count - panels.whole - 1)])
            for part in (blank, last):
                build_pointwise(
                    machine, replace(part, domain=part.domain & is_ragged).substitute({PANEL: panels.whole})
                )
        yield ex.Read(array, cell, type=element)
