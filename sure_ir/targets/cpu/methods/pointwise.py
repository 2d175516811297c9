"""Loops, tiles and tasks for a definition whose points are independent.

Here a definition is an assignment to an array: it has `subscripts`, and only `Read`s of `Machine.arrays`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.interior import without_padding
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.shapes import Costs, Shape
from sure_ir.targets.cpu.methods.tasks import task_sizes, tasks
from sure_ir.targets.cpu.methods.tile import Instance, Tile
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes

_STREAMED_BYTES = 16 * 2**20
"""A result this large would only push everything else out of the cache."""
_VECTORS_WORTH_ALIGNING = 16
Values = Mapping[str, Affine]


def build_pointwise(machine: Machine, definition: Definition) -> None:
    machine.location = definition.location
    for part in Region(machine, definition.indices, definition.domain).convex_parts():
        has_points = Region(machine, definition.indices, part).shadow([])
        machine.when(has_points, partial(_build_convex, machine, replace(definition, domain=part)))


def block_of(corner: Values, sizes: Mapping[str, int]) -> Domain:
    return Domain.box(
        (Affine.of(name) - first for name, first in corner.items()), (Affine.of(sizes[n]) for n in corner)
    )


def _build_convex(machine: Machine, definition: Definition) -> None:
    region = Region(machine, definition.indices, definition.domain)
    extents = region.extents()
    costs = Costs(machine, definition, extents)
    shape = costs.best()
    tiled = [name for name in (shape.row_index, shape.lane_index) if name]
    order = [name for name in storage_order(definition) if name not in tiled] + tiled
    units = {shape.row_index or "": shape.rows, shape.lane_index or "": shape.vectors * costs.width}
    sizes = {} if machine.is_threaded else task_sizes(order, extents, units, costs.cycles(shape))
    array = machine.arrays[definition.target]
    is_long = (
        shape.lane_index is not None
        and transfers.stride_of(definition.subscripts, shape.lane_index) == 1
        and extents[shape.lane_index] >= _VECTORS_WORTH_ALIGNING * costs.width
        and not any(isinstance(node, ex.Reduce) for node in ex.walk(definition.body))
    )
    is_large = all(extent.is_constant for extent in array.extents) and (
        prod(extents.values()) * ex.ELEMENT_BYTES[array.element] >= _STREAMED_BYTES
    )
    with tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner:
        if corner:
            region = Region(machine, definition.indices, definition.domain & block_of(corner, sizes))
        ranges = region.ranges(order)
        guard = region.guard(ranges)
        shape = shape if guard.names.isdisjoint(tiled) else Shape()
        streams = is_long and is_large and array.is_result and shape.rows == 1
        TileLoops(machine, definition, shape, costs.width, is_long, streams).build(ranges, guard)


def storage_order(definition: Definition) -> list[str]:
    """The indices by the last subscript that each moves, so that the stores run through memory."""

    def position(name: str) -> tuple[int, int]:
        moved = [
            (n, -abs(form.coefficient(name)))
            for n, form in enumerate(definition.subscripts)
            if name in form.names
        ]
        return moved[0] if moved else (-1, 0)

    return sorted(definition.indices, key=position)


def cover(machine: Machine, span: Range, size: int, build: Callable[[Affine, int], None]) -> None:
    """Whole tiles, and then the rest: as one tile if its size is known, or else one by one."""
    first, stop = machine.greatest(span.starts), machine.least(span.stops)
    length = stop - first
    whole = first + length // size * size
    if not length.is_constant or length.constant >= size:
        with machine.each(span.name, [first], [whole], size) as index:
            machine.assume([Constraint(stop - index - size)])
            build(index, size)
    if not length.is_constant and size > 1:
        with machine.each(span.name, [first, whole], [stop]) as index:
            build(index, 1)
    elif length.constant > 0 and length.constant % size:
        build(whole, length.constant % size)


@dataclass(frozen=True)
class TileLoops:
    machine: Machine
    definition: Definition
    shape: Shape
    width: int
    aligns: bool = False
    """Whether each row starts with a short vector, so that the other stores are aligned."""
    streams: bool = False

    def build(self, ranges: Sequence[Range], guard: Domain, values: Values | None = None) -> None:
        """The last of `ranges` are those of the shape: its rows, then its lanes."""
        values, machine, shape = values or {}, self.machine, self.shape
        if len(ranges) > (shape.row_index is not None) + (shape.lane_index is not None):
            span = ranges[0].at(values)
            with machine.each(span.name, span.starts, span.stops) as index:
                self.build(ranges[1:], guard, {**values, span.name: index})
            return
        spans = [span.at(values) for span in ranges]
        machine.when(guard.substitute(values), lambda: self._rows(spans, values))

    def _rows(self, spans: Sequence[Range], values: Values) -> None:
        if self.shape.row_index is None:
            self._columns(spans, values, 1)
            return
        name = self.shape.row_index
        cover(
            self.machine,
            spans[0],
            self.shape.rows,
            lambda first, rows: self._columns(spans[1:], {**values, name: first}, rows),
        )

    def _columns(self, spans: Sequence[Range], values: Values, rows: int) -> None:
        if not spans:
            self.tile(values, rows, 1, None)
            return
        machine, width, (span,) = self.machine, self.width, spans
        first, stop = machine.greatest(span.starts), machine.least(span.stops)

        def masked(start: Affine, end: Affine) -> None:
            with machine.each(span.name, [start], [end], width) as index:
                self.tile({**values, span.name: index}, rows, 1, Lanes(width, stops=(end - index,)))

        if self.aligns:
            cell = Instance({**values, span.name: first}).at(self.definition.subscripts)
            ahead = transfers.elements_to_boundary(
                machine, machine.arrays[self.definition.target], cell, width
            )
            masked(first, aligned := machine.least([first + ahead, stop]))
            first = machine.greatest([first, aligned])
        count = (stop - first) // width

        def full(vector: Affine, vectors: int) -> None:
            self.tile({**values, span.name: first + vector * width}, rows, vectors, Lanes(width))

        cover(self.machine, Range(span.name, (Affine(),), (count,)), self.shape.vectors, full)
        if (rest := stop - first - count * width) == Affine():
            return
        if not count.is_constant:
            masked(machine.greatest([first, first + count * width]), stop)
        elif count.constant >= 0:
            masked(stop - rest, stop)

    def tile(self, corner: Values, rows: int, vectors: int, lanes: Lanes | None) -> None:
        machine, definition, shape = self.machine, self.definition, self.shape
        spans = {name: (first, first) for name, first in corner.items()}
        instances = [dict(corner)]
        runs = {}
        if row := shape.row_index:
            instances = [{**corner, row: corner[row] + n} for n in range(rows)]
            spans[row] = corner[row], corner[row] + rows - 1
            runs = {row: corner[row]} if rows == self.width else {}
        if lane := shape.lane_index:
            firsts = [corner[lane] + n * self.width + Affine.of(LANE) for n in range(vectors)]
            instances = [{**forms, lane: first} for forms in instances for first in firsts]
            spans[lane] = corner[lane], corner[lane] + vectors * self.width - 1

        def assign(body: ex.Expr) -> None:
            tile = Tile(machine, [Instance(forms) for forms in instances], lanes, runs, shape.across)
            array = machine.arrays[definition.target]
            for instance in tile.instances:
                value = tile.value(body, instance)
                transfers.store(
                    machine, value, array, instance.at(definition.subscripts), lanes, self.streams
                )

        is_worth = (lanes is None and shape.rows > 1) or (lanes is not None and lanes.is_full)
        interior, plain = (
            without_padding(definition.body, spans) if is_worth else (Domain(()), definition.body)
        )
        machine.when(interior, lambda: assign(plain), lambda: assign(definition.body))
