"""The loops that cover a convex domain with register tiles, and the masked tiles at its edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.instances import Instance
from sure_ir.targets.cpu.methods.interior import without_padding
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range
from sure_ir.targets.cpu.methods.shapes import Shape
from sure_ir.targets.cpu.methods.tile import Tile
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes

Values = Mapping[str, Affine]


def spare_rows(definition: Definition, span: Range, rows: int) -> int | None:
    """What whole tiles leave of the range of an index, if that is the same everywhere."""
    forms = (constraint.value for constraint in definition.domain.constraints())
    if any(span.name in form.names and (len(form.names) > 1 or not form.is_linear) for form in forms):
        return None
    return (min(stop.constant for stop in span.stops) - max(start.constant for start in span.starts)) % rows


def cover(
    machine: Machine, span: Range, size: int, build: Callable[[Affine, int], None], rest: int | None = None
) -> None:
    """Whole tiles, and then the rest: as one tile if its size is known, or else one by one.

    `rest` says that size for a span of varying length, which ends in so many or in none.
    """
    first, stop = machine.greatest(span.starts), machine.least(span.stops)
    length = stop - first
    whole = first + length // size * size
    if not length.is_constant or length.constant >= size:
        with machine.each(span.name, [first], [whole], size) as index:
            machine.assume([Constraint(stop - index - size)])
            build(index, size)
    if not length.is_constant and rest is not None:
        is_left = Domain.where(Constraint(stop - whole - 1), Constraint(length)) if rest else Domain(())
        machine.when(is_left, lambda: build(stop - rest, rest))
    elif not length.is_constant and size > 1:
        with machine.each(span.name, [first, whole], [stop]) as index:
            build(index, 1)
    elif length.is_constant and length.constant > 0 and length.constant % size:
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
    unrolls: bool = True
    steps_at_once: int = 1
    spare_rows: int | None = None
    """The `rest` of the rows, as `cover` takes it."""
    prefetched_each_step: Sequence[ex.Read] = ()
    """The steps are those of the innermost reduction that they name."""
    prefetched_each_tile: Sequence[ex.Read] = ()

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
            self.spare_rows,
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
        for read in self.prefetched_each_tile:
            transfers.prefetch(machine, machine.arrays[read.source], Instance(corner).at(read.indices))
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
            tile = Tile(
                machine,
                [Instance(forms) for forms in instances],
                lanes,
                runs,
                shape.across,
                self.unrolls,
                self.steps_at_once,
                self.prefetched_each_step,
            )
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
