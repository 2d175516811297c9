"""Independent points in register tiles, with every operand read where it lies.

Here a definition is an assignment to an array: it has `subscripts`, and only `Read`s of `Machine.arrays`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Self

from sure_ir import limits
from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.merging import with_merged_indices
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.shapes import Costs, Shape, shifted
from sure_ir.targets.cpu.methods.sizes import estimate
from sure_ir.targets.cpu.methods.structure import branches_little, steers_linearly
from sure_ir.targets.cpu.methods.tasks import block_numbers, block_sizes, imbalance, number_along, tasks
from sure_ir.targets.cpu.methods.tile_loops import TileLoops, Values, spare_rows
from sure_ir.targets.cpu.methods.traffic import Loop, Traffic, overlapped
from sure_ir.targets.cpu.methods.transfers import stride_of

MOST_ACCUMULATORS = 256
"""A hand-written tile may spill, but one beyond this would take minutes to compile."""
_STENCIL_ROWS = 4
_CODE_PRICE = 1 / 400
"""Of each vector in a tile, as a share of the time: a larger tile must earn its code."""


@dataclass(frozen=True)
class Pointwise(Method[Machine, Definition]):
    """A register tile of `vectors` vectors along `lane`, for each of `rows` values of `row`."""

    name = "pointwise"

    lane: str | None
    vectors: int
    row: str | None
    rows: int
    across: bool
    """Whether the lanes are the steps of the innermost reductions instead."""
    block: tuple[int, ...]
    """How many values of each index a task takes, or 0 for all."""
    aligned: bool
    """Whether each row starts with a short vector, so that the other stores are aligned."""
    nontemporal: bool

    @classmethod
    def candidates(cls, context: Machine, work: Definition) -> list[tuple[Self, float]]:
        model = _Model(context, work)
        return [(cls(*model.numbers(shape, cycles)), cycles) for shape, cycles in model.ranked()]

    def check(self, context: Machine, work: Definition) -> float:
        check_tile(work, self.lane, self.vectors, self.row, self.rows)
        model = _Model(context, work)
        if self.lane and self.lane not in model.lane_indices:
            raise UnsuitableError(f"the conditions on '{self.lane}' are too tangled for lanes")
        if self.row and self.row not in model.row_indices(self.lane):
            raise UnsuitableError(f"the rows along '{self.row}' do not all have the same lanes")
        if self.across and (self.lane or not model.folds):
            raise UnsuitableError("'across' needs no lane, and a reduction whose order is free")
        if (self.aligned or self.nontemporal) and not (self.aligned and model.stores_along(self.lane)):
            raise UnsuitableError("aligned stores need lanes along the last subscript, and others need them")
        if self.nontemporal and self.rows > 1:
            raise UnsuitableError("nontemporal stores need a tile of one row")
        check_block(work, self.block, least=0)
        return model.cycles(self._shape)

    def emit(self, context: Machine, work: Definition, order: Sequence[str] = ()) -> None:
        machine, definition, shape = context, work, self._shape
        machine.location = definition.location
        region, order = Region(machine, work.indices, work.domain), _loop_order(work, shape, order)
        sizes = self._sizes(work, order)
        is_even = self.row in sizes and self.rows > 1 and sizes[self.row] % self.rows == 0
        rest = spare_rows(work, region.bounds(self.row), self.rows) if self.row and is_even else None
        with tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner:
            if corner:
                region = Region(machine, work.indices, work.domain & block_of(corner, sizes))
            ranges = region.ranges(order)
            guard = region.guard(ranges)
            # Bounds that isl leaves inexact need a test at each point.
            shape = shape if guard.names.isdisjoint((self.lane, self.row)) else Shape()
            width = machine.lanes_for(definition.body)
            loops = TileLoops(
                machine, definition, shape, width, self.aligned, self.nontemporal, spare_rows=rest
            )
            loops.build(ranges, guard)

    def traversal(self, context: Machine, work: Definition) -> Traversal:
        region, order = Region(context, work.indices, work.domain), _loop_order(work, self._shape)
        blocks = block_numbers(region, self._sizes(work, order))
        tiled = {self.row: self.rows, self.lane: self.vectors * context.lanes_for(work.body)}
        loops = [number_along(region.bounds(name), tiled.get(name, 1)) for name in order]
        forms = (*blocks, *loops, *variables(name for name in order if name in tiled))
        inside = range(len(blocks) + len(loops), len(forms))
        return Traversal([Visit(0, forms, (*range(len(blocks)), *inside))])

    @property
    def _shape(self) -> Shape:
        return Shape(self.lane, self.vectors, self.row, self.rows, self.across)

    def _sizes(self, work: Definition, order: Sequence[str]) -> dict[str, int]:
        return {name: size for name in order if (size := self.block[work.indices.index(name)])}


def build_pointwise(machine: Machine, definition: Definition, order: Sequence[str] = ()) -> None:
    """The best tiles for each convex part. Other loops follow `order`, or else the stores."""

    def build(part: Definition) -> None:
        part = with_merged_indices(machine, part)
        kept = [name for name in order if name in part.indices]
        model = _Model(machine, part, kept)
        Pointwise(*model.numbers(*model.ranked()[0])).emit(machine, part, kept)

    machine.location = definition.location
    for part in Region(machine, definition.indices, definition.domain).convex_parts():
        has_points = Region(machine, definition.indices, part).shadow([])
        machine.when(has_points, partial(build, replace(definition, domain=part)))


def check_tile(work: Definition, lane: str | None, vectors: int, row: str | None, rows: int) -> None:
    for name, count, noun in ((lane, vectors, "vectors"), (row, rows, "rows")):
        if name is not None and name not in work.indices:
            raise UnsuitableError(f"'{name}' is none of its indices ({', '.join(work.indices)})")
        if count < 1:
            raise UnsuitableError(f"'{noun}' must be at least 1")
        if count > 1 and name is None:
            raise UnsuitableError(f"{count} {noun} need an index to run along")
    if lane and lane == row:
        raise UnsuitableError(f"'{lane}' cannot give both the lanes and the rows")
    if vectors * rows > MOST_ACCUMULATORS:
        raise UnsuitableError(f"a tile has at most {MOST_ACCUMULATORS} vectors, not {vectors * rows}")


def check_block(work: Definition, block: Sequence[int], least: int) -> None:
    if len(block) != len(work.indices) or not all(least <= size <= limits.MAGNITUDE for size in block):
        raise UnsuitableError(f"'block' needs a size from {least} up for each of ({', '.join(work.indices)})")


def check_steps(steps: int, least: int, option: str = "steps") -> None:
    if not least <= steps <= limits.MAGNITUDE:
        raise UnsuitableError(f"'{option}' must be from {least} to {limits.MAGNITUDE}")


def block_of(corner: Values, sizes: Mapping[str, int]) -> Domain:
    return Domain.box(
        (Affine.of(name) - first for name, first in corner.items()), (Affine.of(sizes[n]) for n in corner)
    )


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


def _loop_order(definition: Definition, shape: Shape, wanted: Sequence[str] = ()) -> list[str]:
    tiled = [name for name in (shape.row_index, shape.lane_index) if name]
    return [name for name in wanted or storage_order(definition) if name not in tiled] + tiled


class _Model:
    def __init__(self, machine: Machine, definition: Definition, order: Sequence[str] = ()) -> None:
        self._machine, self._definition, self._order = machine, definition, order
        self._estimate = estimate(machine, definition)
        self._costs = Costs(machine, definition, self._estimate.extents, self._estimate.values)
        self._array = machine.arrays[definition.target]
        written = ex.Read(definition.target, definition.subscripts, type=self._array.element)
        self._traffic = Traffic(machine, [*ex.reads(definition.body), written])
        self._forms = [constraint.value for constraint in definition.domain.constraints()]
        self._linear = [
            name
            for name in definition.indices
            if steers_linearly(definition.body, name)
            and all(form.is_linear for form in self._forms if name in form.names)
        ]
        self.lane_indices = [name for name in self._linear if branches_little(definition.body, name)]
        self.folds = bool(self._costs.folded)

    def row_indices(self, lane: str | None) -> list[str]:
        tied = {name for form in self._forms if lane in form.names for name in form.names}
        return [name for name in self._linear if name not in tied and name != lane]

    def stores_along(self, lane: str | None) -> bool:
        return lane is not None and stride_of(self._definition.subscripts, lane) == 1

    def ranked(self) -> list[tuple[Shape, float]]:
        costs = self._costs
        if (scalar := costs.cycles(Shape())) < self._machine.target.least_vector_cycles:
            return [(Shape(), scalar)]

        def price(shape: Shape) -> float:
            return 1 + shape.rows * shape.vectors * _CODE_PRICE

        few = (
            sorted(kind, key=lambda shape: costs.cycles(shape) * price(shape))[:2] for kind in self._kinds()
        )
        priced = [(shape, self.cycles(shape) * price(shape)) for shapes in few for shape in shapes]
        return sorted(priced, key=lambda pair: pair[1])

    def cycles(self, shape: Shape) -> float:
        extents, units = self._estimate.extents, self._units(shape)
        order = _loop_order(self._definition, shape, self._order)
        loops = [Loop(name, extents[name], min(extents[name], units.get(name, 1))) for name in order]
        for node in {node.axis: node for node in self._costs.reductions}.values():
            steps = max(1, self._estimate.trips(node))
            is_wide = self._costs.turns(node, shape.lane_index) or (
                shape.across and node in self._costs.folded
            )
            loops.append(Loop(node.axis, steps, min(steps, self._costs.width) if is_wide else 1))
        waiting = self._traffic.cycles(loops)
        cycles = overlapped(self._costs.cycles(shape), waiting)
        return cycles * imbalance(self._machine, extents, self._blocks(shape, cycles), cycles)

    def numbers(
        self, shape: Shape, cycles: float
    ) -> tuple[str | None, int, str | None, int, bool, tuple[int, ...], bool, bool]:
        """The fields of `Pointwise`."""
        target, array, lane = self._machine.target, self._array, shape.lane_index
        sizes = self._blocks(shape, cycles)
        aligned = (
            self.stores_along(lane)
            and self._estimate.extents[lane or ""] >= target.vectors_worth_aligning * self._costs.width
            and not self._costs.reductions
        )
        is_large = array.known_bytes >= target.streamed_bytes
        block = tuple(sizes.get(name, 0) for name in self._definition.indices)
        nontemporal = aligned and is_large and array.is_result and shape.rows == 1
        return lane, shape.vectors, shape.row_index, shape.rows, shape.across, block, aligned, nontemporal

    def _units(self, shape: Shape) -> dict[str, int]:
        return {shape.row_index or "": shape.rows, shape.lane_index or "": shape.vectors * self._costs.width}

    def _blocks(self, shape: Shape, cycles: float) -> dict[str, int]:
        order = _loop_order(self._definition, shape, self._order)
        return block_sizes(self._machine, order, self._estimate.extents, self._units(shape), cycles)

    def _kinds(self) -> Iterator[list[Shape]]:
        """The tiles worth a look, in lists of those that differ only in size."""
        costs, extents = self._costs, self._estimate.extents

        def long(names: Sequence[str]) -> list[str]:
            return [name for name in names if extents[name] > 1]

        yield [Shape()]
        for across in (False, True) if self.folds else (False,) if costs.reductions else ():
            yield [Shape(across=True)] if across else []
            for row in long(self.row_indices(None)):
                yield self._fitting([Shape(None, 1, row, rows, across) for rows in (2, 4, 8)])
        for lane in long(self.lane_indices):
            # Each lane of a transposed load is a stream of its own, and prefetchers follow only so many.
            turns = any(costs.turns(node, lane) for node in costs.reductions)
            counts = (1,) if not costs.reductions else (1, 2) if turns else (1, 2, 4, 8)
            yield self._fitting([Shape(lane, vectors) for vectors in counts])
            # Rows that meet the padding each in their own way would all branch apart.
            for row in (name for name in long(self.row_indices(lane)) if name not in costs.tested_in_steps):
                yield self._fitting([Shape(lane, v, row, rows) for v, rows in self._sizes(lane, row)])

    def _sizes(self, lane: str, row: str) -> Iterator[tuple[int, int]]:
        """Rows pay by sharing the loop of a reduction, a transposition, or the loads of a stencil."""
        width, extents = self._costs.width, self._estimate.extents
        if self._costs.reductions:
            heights = {min(rows, extents[row]) for rows in (2, 3, 4, 6, 8, 12)}
            yield from product(range(1, min(4, -(-extents[lane] // width)) + 1), sorted(heights))
            return
        reads = ex.reads(self._definition.body)
        if any(stride_of(r.indices, lane) is None and stride_of(r.indices, row) == 1 for r in reads):
            yield from [(1, width)] if extents[row] >= width else []
        loaded = {(read.source, read.indices) for read in reads if {lane, row} <= read.names}
        shared = {source for source, indices in loaded if (source, shifted(indices, row, 1)) in loaded}
        if shared and not any(map(self._machine.rows_collide, shared)):
            yield 1, _STENCIL_ROWS

    def _fitting(self, shapes: Sequence[Shape]) -> list[Shape]:
        target, costs = self._machine.target, self._costs
        return [
            shape
            for shape in shapes
            if (size := shape.vectors * shape.rows) == 1
            or (
                costs.registers(shape) <= target.vector_registers
                and size * costs.node_count <= target.largest_tile
            )
        ]
