"""Keeping variables in arrays, so that equations become assignments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Definition, Storage
from sure_ir.targets.cpu.methods.machine import LINE_BYTES, Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.loops.allocations import check_size


@dataclass(frozen=True)
class Homes:
    """The storage of some variables. Here each names its array as `tensor`."""

    storage: Mapping[str, Storage]

    def reading(self, body: ex.Expr) -> ex.Expr:
        def read(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap) or (home := self.storage.get(node.source)) is None:
                return node
            return ex.Read(home.tensor or "", home.cell_at(node.indices), node.location, type=node.type)

        return ex.rewrite(body, read)

    def assignment(self, definition: Definition) -> Definition:
        definition = replace(definition, body=self.reading(definition.body))
        if definition.is_output:
            return definition
        home = self.storage[definition.target]
        cell = home.cell_at(variables(definition.indices))
        return replace(definition, kind="output", target=home.tensor or "", subscripts=cell)


def union_of(definitions: Sequence[Definition]) -> Domain:
    """The points of all, under the indices of the first."""
    own = variables(definitions[0].indices)
    return Domain(tuple(piece for d in definitions for piece in d.domain.substitute(d.at(own)).pieces))


@contextmanager
def box_for(
    machine: Machine, definitions: Sequence[Definition], periods: Mapping[int, Affine] | None = None
) -> Iterator[Storage]:
    """An array around the points of a variable. At the positions of `periods` it holds only so many."""
    first, periods = definitions[0], periods or {}
    region = Region(machine, first.indices, union_of(definitions))
    cell: list[Affine] = []
    extents, wrapped = [], []
    for position, name in enumerate(first.indices):
        if periods.get(position) == Affine.of(1):
            continue
        start, stop = enclosing(region.bounds(name))
        wrapped += [len(cell)] if position in periods else []
        cell.append(Affine.of(name) - start)
        extents.append(periods.get(position, stop - start))
    if len(extents) > 1:
        extents[-1] = padded(extents[-1], first.body.type)
    check_size(first.target, first.body.type, extents, first.location)
    with machine.scratch(first.target, first.body.type, tuple(extents), tuple(wrapped)) as array:
        yield Storage(first.target, first.indices, tuple(cell), tensor=array)


def enclosing(span: Range) -> tuple[Affine, Affine]:
    """One start and one stop around a range: constants if it has them, though any would do."""
    starts, stops = (
        [form.constant for form in forms if form.is_constant] for forms in (span.starts, span.stops)
    )
    return Affine.of(max(starts)) if starts else span.starts[0], Affine.of(
        min(stops)
    ) if stops else span.stops[0]


def padded(length: Affine, element: str) -> Affine:
    """An odd number of cache lines, so that rows start aligned and neighbours use different sets."""
    line = LINE_BYTES // ex.ELEMENT_BYTES[element]
    if length.is_constant and length.constant < 4 * line:
        return length
    return (length + line - 1) // (2 * line) * (2 * line) + line
