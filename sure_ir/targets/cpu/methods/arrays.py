"""Keeping variables in arrays, so that equations become assignments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, Storage
from sure_ir.targets.cpu.methods.machine import LINE_BYTES, Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.loops.allocations import check_size

_DIAGONAL = "diagonal%"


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


@dataclass(frozen=True)
class Layout:
    """The array of a variable, before it is allocated."""

    definition: Definition
    """One of the variable's, whose indices `cell` uses."""
    cell: Forms
    extents: Forms
    wrapped: tuple[int, ...] = ()
    """The subscripts that count modulo their extent."""

    @property
    def storage(self) -> Storage:
        """The same as a plan would say it."""
        pairs = enumerate(zip(self.cell, self.extents, strict=True))
        cell = tuple(
            form % n.constant if p in self.wrapped and n.is_constant else form for p, (form, n) in pairs
        )
        return Storage(self.definition.target, self.definition.indices, cell, self.extents)

    @contextmanager
    def allocated(self, machine: Machine) -> Iterator[Storage]:
        name, element, extents = self.definition.target, self.definition.body.type, self.extents
        if len(extents) > 1:
            extents = (
                (*extents[:-1], padded(extents[-1], element))
                if len(extents) - 1 not in self.wrapped
                else extents
            )
        check_size(name, element, extents, self.definition.location)
        with machine.scratch(name, element, extents, self.wrapped) as array:
            yield Storage(name, self.definition.indices, self.cell, tensor=array)


def layout_of(
    machine: Machine,
    definitions: Sequence[Definition],
    periods: Mapping[int, Affine] | None = None,
    last: int | None = None,
) -> Layout:
    """An array around the points of a variable, with the position `last` running along memory.

    At the positions of `periods` it holds only so many values. A band is stored by its diagonals.
    """
    first, periods = definitions[0], periods or {}
    points = union_of(definitions)
    region = Region(machine, first.indices, points)
    cell: list[Affine] = []
    extents, wrapped = [], []
    whole: list[str] = []
    for position in sorted(range(len(first.indices)), key=lambda n: (n not in periods, n == last)):
        if periods.get(position) == Affine.of(1):
            continue
        name = first.indices[position]
        form, (start, stop) = Affine.of(name), enclosing(region.bounds(name))
        if position in periods:
            wrapped.append(len(cell))
        else:
            form, start, stop = _band(machine, first.indices, points, name, whole) or (form, start, stop)
            whole.append(name)
        cell.append(form - start)
        extents.append(periods.get(position, stop - start))
    line = LINE_BYTES // ex.ELEMENT_BYTES[first.body.type]
    if whole and not (extents[-1].is_constant and extents[-1].constant < 4 * line):
        # Every variable then has index 0 at the start of a cache line, so one loop is aligned for all.
        spare = -cell[-1].constant % line
        cell[-1], extents[-1] = cell[-1] + spare, extents[-1] + spare
    return Layout(first, tuple(cell), tuple(extents), tuple(wrapped))


def _band(
    machine: Machine, indices: tuple[str, ...], points: Domain, name: str, others: Sequence[str]
) -> tuple[Affine, Affine, Affine] | None:
    """A diagonal's number with its start and stop, if the index stays near one of `others`."""
    slopes = {
        Affine.of(name) + Affine.of(other) * (form.coefficient(other) // form.coefficient(name))
        for form in (constraint.value for constraint in points.constraints())
        for other in others
        if abs(form.coefficient(name)) == 1 and form.coefficient(other)
    }
    for form in sorted(slopes, key=str):
        on_it = Domain.where(Constraint(Affine.of(_DIAGONAL) - form, is_equality=True))
        region = Region(machine, (_DIAGONAL, *indices), points & on_it)
        width, length = region.span(_DIAGONAL), region.span(name)
        if width is not None and (length is None or 4 * width <= length):
            return form, *enclosing(region.bounds(_DIAGONAL))
    return None


def box_for(
    machine: Machine, definitions: Sequence[Definition], periods: Mapping[int, Affine] | None = None
) -> AbstractContextManager[Storage]:
    return layout_of(machine, definitions, periods).allocated(machine)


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
