"""A reduction in which each operand serves many points: a matrix product, a convolution, a (max,+) product.

One index gives the columns of a register tile and another its rows. What varies with the columns is packed
into panels, a block of which stays in the second cache while the rows go by. Tiles reduce into an array of
sums, from which the rest of the body is computed, in whichever direction the result is laid out.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from math import lcm, prod
from typing import Self

from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import padded
from sure_ir.targets.cpu.methods.contraction_costs import Blocking, ContractionCosts
from sure_ir.targets.cpu.methods.instances import Instance
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.operands import Product, heaviest_reduction, with_reads
from sure_ir.targets.cpu.methods.packing import COLUMN, PANEL, Panels, packed
from sure_ir.targets.cpu.methods.partial_sums import PartialSums, StepBlock, step_blocks, steps_of
from sure_ir.targets.cpu.methods.pointwise import (
    MOST_ACCUMULATORS,
    block_of,
    build_pointwise,
    check_block,
    check_steps,
    check_tile,
    storage_order,
)
from sure_ir.targets.cpu.methods.prefetching import lines_ahead, operands_ahead
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.regrouping import Sum, replaced, skipping_zeros
from sure_ir.targets.cpu.methods.shapes import Shape, tiles_of
from sure_ir.targets.cpu.methods.sizes import Estimate, estimate
from sure_ir.targets.cpu.methods.structure import plain_reads
from sure_ir.targets.cpu.methods.tasks import block_numbers, number_along, tasks
from sure_ir.targets.cpu.methods.tile_loops import TileLoops, Values, cover, spare_rows
from sure_ir.targets.cpu.methods.transfers import prefetch, stride_of
from sure_ir.targets.cpu.methods.vectors import Lanes, settled

_LISTED = 4
"""Candidates for each pair of a column and a row."""
_LEAST_SHARING = 4
_MOST_SCRATCH_BYTES = 2**30


@dataclass(frozen=True)
class Packed(Method[Machine, Definition]):
    """A register tile of `vectors` vectors along `column`, for each of `rows` values of `row`."""

    name = "packed"

    column: str
    vectors: int
    row: str
    rows: int
    block: tuple[int, ...]
    """How many values of each index a task takes. That of the column is rounded up to whole panels."""
    steps: int
    """How many steps of the outermost reduction a tile takes at once, or 0 for all."""
    unroll: int
    """The steps in one iteration of the innermost loop, if that is long."""
    packs_ahead: bool
    """Whether all the panels are packed first, or else each task packs its own."""
    copies_rows: bool
    """Whether the operands on the side of the rows are first copied, computed or padded."""
    prefetches: bool
    """Whether each tile prefetches the operands and the results of the next rows."""

    @classmethod
    def candidates(cls, context: Machine, work: Definition) -> list[tuple[Self, float]]:
        written, found = heaviest_reduction(work), []
        likely = estimate(context, work)
        if likely.points * likely.work(written) < context.target.trivial_work:
            raise UnsuitableError("it is too small to repay packing")
        reason = UnsuitableError("it has no two indices to make a tile of")
        for column, row in permutations(
            [n for n in reversed(storage_order(work)) if likely.extents[n] > 1], 2
        ):
            try:
                product = Product.of(work, column, row, context.fast_math)
                if prod(likely.extents[name] for name in product.sharing) < _LEAST_SHARING:
                    raise UnsuitableError("too few points share an operand to repay packing")
                costs = _costs(context, product.with_convex_rows(context), likely)
            except UnsuitableError as own:
                reason = own
                continue
            priced = {cls._of(product, blocking): blocking for blocking in costs.blockings()}
            ranked = sorted(
                ((method, costs.cycles(b)) for method, b in priced.items()), key=lambda pair: pair[1]
            )
            found += ranked[:_LISTED]
        if not found:
            raise reason
        return found

    @classmethod
    def _of(cls, product: Product, b: Blocking) -> Self:
        block = tuple(b.block[name] for name in product.definition.indices)
        return cls(
            product.column,
            b.vectors,
            product.row,
            b.rows,
            block,
            b.steps,
            b.unroll,
            b.packs_ahead,
            b.copies_rows,
            b.prefetches,
        )

    def check(self, context: Machine, work: Definition) -> float:
        check_tile(work, self.column, self.vectors, self.row, self.rows)
        check_block(work, self.block, least=1)
        check_steps(self.steps, least=0)
        if not 1 <= self.unroll <= MOST_ACCUMULATORS // (self.vectors * self.rows):
            raise UnsuitableError(
                f"'unroll' must be from 1 to {MOST_ACCUMULATORS // (self.vectors * self.rows)}"
            )
        product = self._product(context, work)
        costs, sizes = _costs(context, product, estimate(context, work)), self._sizes(context, product)
        if self.copies_rows and not costs.copies:
            raise UnsuitableError(f"nothing that varies with '{self.row}' can be copied")
        held = max(self.steps, prod(sizes[name] for name in product.sharing) if self.steps else 1)
        if held * sizes[self.column] * ex.ELEMENT_BYTES[product.reduction.type] > _MOST_SCRATCH_BYTES:
            raise UnsuitableError("one block would take more than a GiB")
        switches = self.packs_ahead, self.copies_rows, self.prefetches
        return costs.cycles(Blocking(self.vectors, self.rows, sizes, self.steps, self.unroll, *switches))

    def emit(self, context: Machine, work: Definition) -> None:
        context.location = work.location
        product = self._product(context, work)
        step, sizes = product.reduction.step, self._sizes(context, product)
        copies = _costs(context, product, estimate(context, work)).copies if self.copies_rows else []
        with ExitStack() as arrays:
            reads = [arrays.enter_context(copy.made(context, product.definition)) for copy in copies]
            kernel = replace(
                product.reduction, step=with_reads(step, [copy.operand for copy in copies], reads)
            )
            _Loops(context, self, product, kernel, sizes, self._strip_rows(context, product)).build()

    def traversal(self, context: Machine, work: Definition) -> Traversal:
        product = self._product(context, work)
        region, node = Region(context, work.indices, work.domain), product.written
        blocks = block_numbers(region, self._sizes(context, product))
        rows, axis, zero = region.bounds(self.row), steps_of(context, work, node).bounds(node.axis), Affine()
        size = self.vectors * context.lanes_for(product.reduction.step)
        # Where the levels of a free sum have been sorted, its steps run at the point itself.
        is_split = bool(self.steps) and node.axis == product.reduction.axis
        passes = number_along(axis, self.steps) if is_split else zero
        strip = (*variables(product.sharing[:-1]), number_along(rows, self._strip_rows(context, product)))
        tile = (number_along(rows, self.rows), number_along(region.bounds(self.column), size))
        outer, point = (*blocks, *variables(product.batch)), variables((self.row, self.column))
        summing = (*outer, passes, *strip, zero, *tile, Affine.of(node.axis), *point)
        last = passes.substitute({node.axis: axis.stops[0]})
        finishing = (*outer, last, *strip, zero + 1, zero, zero, zero, *point)
        parallel = (*range(len(blocks)), len(summing) - 2, len(summing) - 1)
        return Traversal([Visit(0, summing, parallel, reduction=node), Visit(0, finishing, parallel)])

    def _product(self, machine: Machine, work: Definition) -> Product:
        return Product.of(work, self.column, self.row, machine.fast_math).with_convex_rows(machine)

    def _sizes(self, machine: Machine, product: Product) -> dict[str, int]:
        """The block by name, in the order of the tasks."""
        sizes = dict(zip(product.definition.indices, self.block, strict=True))
        sizes[self.column] += -sizes[self.column] % (self.vectors * machine.lanes_for(product.reduction.step))
        return {name: sizes[name] for name in (*product.batch, self.column, *product.sharing)}

    def _strip_rows(self, machine: Machine, product: Product) -> int:
        """The rows that are reduced before any is finished: one tile, unless the stores run along them."""
        if stride_of(product.definition.subscripts, self.column) == 1:
            return self.rows
        block, most = self._sizes(machine, product)[self.row], machine.target.strip_rows
        unit = lcm(self.rows, machine.lanes_for(product.reduction.step))
        return block + -block % self.rows if block <= most else max(1, most // unit) * unit


def _costs(machine: Machine, product: Product, likely: Estimate) -> ContractionCosts:
    node = product.reduction
    is_known = node.trip_count is not None
    most_steps = node.trip_count if is_known else steps_of(machine, product.definition, node).span(node.axis)
    return ContractionCosts(machine, product, likely, most_steps)


class _Loops:
    """From the outside in: tasks, the batch, blocks of steps, strips of rows, tiles of rows, panels."""

    def __init__(
        self,
        machine: Machine,
        method: Packed,
        product: Product,
        kernel: ex.Reduce,
        sizes: Mapping[str, int],
        height: int,
    ) -> None:
        self._machine, self._method, self._product, self._kernel = machine, method, product, kernel
        self._sizes, self._height, self._width = sizes, height, machine.lanes_for(product.reduction.step)
        definition = product.definition
        self._region = Region(machine, definition.indices, definition.domain)
        span = self._region.bounds(method.column)
        first, stop = machine.greatest(span.starts), machine.least(span.stops)
        self._panels = Panels(method.column, first, stop, method.vectors * self._width)
        is_even = sizes[method.row] % method.rows == 0 or sizes[method.row] >= (
            self._region.span(method.row) or 2**62
        )
        self._spare_rows = (
            spare_rows(definition, self._region.bounds(method.row), method.rows) if is_even else None
        )
        most_steps = steps_of(machine, definition, kernel).span(kernel.axis)
        self._sums = PartialSums.of(machine, kernel, method.steps, most_steps)
        self._ahead: Sequence[ex.Read] = ()

    def build(self) -> None:
        machine, product, panels = self._machine, self._product, self._panels
        spans = {name: self._region.bounds(name) for name in self._sizes}
        spans[panels.column] = Range(panels.column, (panels.first,), (panels.stop,))
        held = [self._sizes[name] for name in product.sharing] if self._method.steps else [self._height]
        shape = (*map(Affine.of, held), padded(Affine.of(self._sizes[panels.column]), self._sums.element))
        with ExitStack() as stack:
            if self._method.packs_ahead:
                self._ahead = self._pack(stack, product.definition, {PANEL: (Affine(), panels.count)})
            self._corner = stack.enter_context(
                tasks(machine, [(spans[n], size) for n, size in self._sizes.items()])
            )
            self._array = stack.enter_context(machine.scratch("sums", self._sums.element, shape))
            stack.enter_context(machine.alone())
            if self._sums.needs_seeding:
                # The cells beyond the domain are summed too, and must not hold subnormals.
                names = tuple(f"cell{n}%" for n in range(len(shape)))
                blank = Definition(
                    "output",
                    self._array,
                    names,
                    Domain.box(variables(names), shape),
                    ex.constant(0, self._sums.element),
                    variables(names),
                )
                build_pointwise(machine, replace(blank, location=machine.location))
            task = replace(
                product.definition, domain=product.definition.domain & block_of(self._corner, self._sizes)
            )
            ranges = Region(machine, task.indices, task.domain).ranges(
                [*product.batch, *product.sharing, panels.column]
            )
            count = len(product.batch)
            self._nest(ranges[:count], {}, partial(self._batch, task, ranges[count:]))

    def _nest(self, ranges: Sequence[Range], values: Values, inside: Callable[[Values], None]) -> None:
        if not ranges:
            inside(values)
            return
        span = ranges[0].at(values)
        with self._machine.each(span.name, span.starts, span.stops) as index:
            self._nest(ranges[1:], {**values, span.name: index}, inside)

    def _pack(
        self,
        stack: ExitStack,
        definition: Definition,
        boxes: Mapping[str, tuple[Affine, Affine]],
        batch: Values | None = None,
    ) -> list[ex.Read]:
        batch, machine = batch or {}, self._machine
        definition = replace(
            definition.substitute(batch), indices=tuple(n for n in definition.indices if n not in batch)
        )
        operands = (operand.substitute(batch) for operand in self._product.columns)
        return [stack.enter_context(packed(machine, definition, o, self._panels, boxes)) for o in operands]

    def _batch(self, task: Definition, ranges: Sequence[Range], batch: Values) -> None:
        machine, product, kernel, steps = self._machine, self._product, self._kernel, self._method.steps
        axis = steps_of(machine, task, kernel).bounds(kernel.axis) if steps else None
        with step_blocks(machine, axis, steps) as block, ExitStack() as arrays:
            boxes = {PANEL: self._own_panels, **({kernel.axis: block.steps} if block.steps else {})}
            reads = self._ahead or self._pack(arrays, product.definition, boxes, batch)
            reduction = replace(kernel, step=with_reads(kernel.step, product.columns, reads))
            if machine.fast_math and (nest := Sum.of(product.reduction, machine.fast_math)):
                tiled = product.row, product.column
                reduction = skipping_zeros(reduction, nest, tiled, machine.target.unrolled_steps)
            *others, rows, columns = ranges

            def strips(values: Values) -> None:
                span = rows.at(values)
                with machine.each(span.name, span.starts, span.stops, self._height) as top:
                    strip = Range(span.name, (top,), (*span.stops, top + self._height))
                    self._strip(task, replace(self._sums, node=reduction), block, strip, columns, values)

            # A task may lie wholly outside a triangle, and tiles read without a guard.
            self._nest(
                others, batch, lambda values: machine.when(rows.at(values).condition, partial(strips, values))
            )

    @property
    def _own_panels(self) -> tuple[Affine, Affine]:
        panels = self._panels
        first = (self._corner[panels.column] - panels.first) // panels.size
        return first, first + self._sizes[panels.column] // panels.size

    def _strip(
        self,
        task: Definition,
        sums: PartialSums,
        block: StepBlock,
        rows: Range,
        columns: Range,
        values: Values,
    ) -> None:
        machine, product, column, row = self._machine, self._product, columns.name, rows.name
        corner = self._corner if block.steps else {row: rows.starts[0], column: self._corner[column]}
        cell = tuple(Affine.of(name) - corner[name] for name in (*product.sharing, column) if name in corner)
        so_far = ex.Read(self._array, cell, type=sums.element)
        strip = replace(task, indices=(row, column), domain=task.domain & Domain.where(*rows.constraints))
        summing = replace(strip, target=self._array, subscripts=cell)
        if sums.needs_seeding:
            seeding = replace(summing, body=sums.node.seed).substitute(values)
            machine.when(block.is_first, partial(build_pointwise, machine, seeding))
        kernel = replace(summing, indices=(row, COLUMN), body=sums.advanced(block, so_far))
        kernel = kernel.substitute({**values, column: self._panels.position})
        finishing = replace(strip, body=replaced(task.body, product.written, sums.result(so_far)))
        written = ex.Read(task.target, task.subscripts, type=task.body.type)
        touched = [
            (block.is_first, plain_reads(sums.node.seed) if sums.needs_seeding else []),
            (block.is_last, [written, *(read for read in plain_reads(finishing.body) if read != so_far)]),
            (Domain(), [so_far] if block.steps else []),
        ]

        def fetch_next(top: Affine, panel: Affine) -> None:
            corner = {**values, row: top, column: self._panels.first + panel * self._panels.size}
            for when, reads in touched:
                if lines := list(
                    lines_ahead(machine, reads, row, self._method.rows, column, self._panels.size)
                ):
                    machine.when(when, partial(self._prefetch, lines, corner))

        self._cover(rows, partial(self._tiles, kernel, columns.at(values), fetch_next))
        machine.when(block.is_last, partial(build_pointwise, machine, finishing.substitute(values)))

    def _prefetch(self, reads: Sequence[ex.Read], corner: Values) -> None:
        for read in reads:
            prefetch(self._machine, self._machine.arrays[read.source], Instance(corner).at(read.indices))

    def _cover(self, rows: Range, build: Callable[[Affine, int], None]) -> None:
        machine, size = self._machine, self._method.rows
        lengths = [stop - rows.starts[0] for stop in rows.stops]
        if not all(length.is_constant for length in lengths):
            cover(machine, rows, size, build, self._spare_rows)
            return
        first = rows.starts[0]
        for count, height in tiles_of(max(0, min(n.constant for n in lengths)), size, evens=True):
            cover(machine, Range(rows.name, (first,), (first + count * height,)), height, build)
            first += count * height

    def _tiles(
        self,
        kernel: Definition,
        columns: Range,
        fetch_next: Callable[[Affine, Affine], None],
        top: Affine,
        rows: int,
    ) -> None:
        """Some rows, times each panel of the block in which they have a point."""
        machine, method, panels, width = self._machine, self._method, self._panels, self._width
        shape = Shape(COLUMN, method.vectors, method.row, method.rows)
        ends = [{method.row: top}, {method.row: top + rows - 1}]
        start = machine.greatest(
            [machine.least([form.substitute(end) for end in ends]) for form in columns.starts]
        )
        stop = machine.least(
            [machine.greatest([form.substitute(end) for end in ends]) for form in columns.stops]
        )
        own_first, own_stop = self._own_panels

        def tile(panel: Affine, vectors: int, lane: Affine) -> None:
            is_whole, own = (
                (rows, vectors) == (method.rows, method.vectors),
                kernel.substitute({PANEL: panel}),
            )
            steps, ahead = method.unroll if is_whole else 1, list[ex.Read]()
            if is_whole and method.prefetches:
                fetch_next(top, panel)
                count = self._sizes[panels.column] // panels.size
                ahead += operands_ahead(
                    machine, heaviest_reduction(own), method.row, rows, panel, count, steps
                )
            loops = TileLoops(
                machine, own, shape, width, unrolls=False, steps_at_once=steps, prefetched_each_step=ahead
            )
            loops.tile({method.row: top, COLUMN: lane}, rows, vectors, Lanes(width))

        # The last panel is taken whole if it needs all its vectors.
        length = panels.stop - panels.first
        wide = (length + width - 1) // panels.size
        starts = [own_first, (start - panels.first) // panels.size]
        stops = [own_stop, wide, (stop - panels.first + panels.size - 1) // panels.size]
        if not (wide.is_constant and wide.constant <= 0):
            with machine.each("panel", starts, stops) as panel:
                tile(panel, method.vectors, Affine())
        left = length - wide * panels.size
        if method.vectors == 1 or (left.is_constant and left.constant <= 0):
            return

        def narrow() -> None:
            if left.is_constant:
                tile(wide, -(-left.constant // width), Affine())
                return
            with machine.each(COLUMN, [Affine()], [left], width) as lane:
                tile(wide, 1, lane)

        sides = (wide - own_first, own_stop - 1 - wide, stop - 1 - panels.first - wide * panels.size)
        machine.when(settled(map(Constraint, sides)), narrow)
