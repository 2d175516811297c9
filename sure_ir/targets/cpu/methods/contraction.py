"""A reduction in which each operand serves many points: a matrix product, a convolution, a (max,+) product.

One index gives the columns of a register tile and another its rows. What varies with the columns is packed
into panels. Tiles reduce into a small array, from which the rest of the body is computed, in whichever
direction the result is laid out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.interior import without_padding
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.packing import (
    COLUMN,
    PANEL,
    Operand,
    operands_of,
    packed,
    repeats_little,
    widened,
    with_reads,
)
from sure_ir.targets.cpu.methods.pointwise import TileLoops, block_of, build_pointwise, cover, storage_order
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.regrouping import Sum, grouped, replaced
from sure_ir.targets.cpu.methods.shapes import Costs, Shape
from sure_ir.targets.cpu.methods.structure import (
    UNROLLED_STEPS,
    outermost_reductions,
    steers_linearly,
    trips,
    work_of,
)
from sure_ir.targets.cpu.methods.tasks import task_sizes, tasks
from sure_ir.targets.cpu.methods.transfers import stride_of
from sure_ir.targets.cpu.methods.vectors import Lanes, settled

_LEAST_WORK = 2**15
_LEAST_REUSE = 12
"""Rows for each packed value. With fewer, packing costs more than it saves."""
_TALLEST_TILE = 8
"""Rows a power of two apart share a set of the first cache, which has this many ways."""
_TALLEST_WINDOW = 14
_TALLEST_STRIP = 256
_SHORT_NEST = 16
_CACHED_BYTES = 2**15
_UNPACKED_PENALTY = 1.5
"""For a large operand that is read in place, with strides that the count of cycles does not see."""


@dataclass(frozen=True)
class Contraction:
    definition: Definition
    written: ex.Reduce
    """As it stands in the body."""
    reduction: ex.Reduce
    """The same, with its factors grouped."""
    operands: Sequence[Operand]
    column: str
    row: str
    vectors: int
    rows: int
    width: int
    extents: Mapping[str, int]
    cycles: float


def find_contraction(machine: Machine, definition: Definition) -> Contraction | None:
    """The best way to run a convex definition as a contraction, if that beats reading operands in place."""
    reductions = outermost_reductions(definition.body)
    if not reductions or len(definition.indices) < 2:
        return None
    region = Region(machine, definition.indices, definition.domain)
    extents, heaviest = region.extents(), max(reductions, key=work_of)
    if prod(extents.values()) * work_of(heaviest) < _LEAST_WORK or not all(
        c.value.is_linear for c in definition.domain.constraints()
    ):
        return None
    pairs = permutations([name for name in storage_order(definition) if extents[name] > 1][::-1], 2)
    options = [option for pair in pairs for option in _options(machine, definition, heaviest, *pair, extents)]
    if not options:
        return None
    best = min(options, key=lambda option: option.cycles)
    direct = Costs(machine, definition, extents)
    is_large = extents[best.column] * work_of(heaviest) * ex.ELEMENT_BYTES[heaviest.type] > _CACHED_BYTES
    if best.cycles > direct.cycles(direct.best()) * (_UNPACKED_PENALTY if is_large else 1):
        return None
    rows = region.shadow([name for name in definition.indices if name != best.column])
    if len(rows.pieces) != 1 or not all(c.value.is_linear for c in rows.constraints()):
        return None
    # Every row that a tile takes must be one of the definition's, or its reads could lie outside.
    return replace(best, definition=replace(definition, domain=definition.domain & rows))


def _options(
    machine: Machine,
    definition: Definition,
    written: ex.Reduce,
    column: str,
    row: str,
    extents: Mapping[str, int],
) -> Iterator[Contraction]:
    reduction = _regrouped(written, definition, column, row, machine.fast_math)
    operands = operands_of(reduction, column, row)
    if operands is None or not steers_linearly(reduction, row) or row not in reduction.step.names:
        return
    varying = {name for operand in operands for name in operand.value.names}
    if prod(extent for name, extent in extents.items() if name not in varying) < _LEAST_REUSE:
        return
    width, packing = machine.lanes_for(reduction.step), 0.0
    for operand in operands:
        sizes = {**extents, **{level.axis: trips(level) for level in operand.around}}
        count = prod(size for name, size in sizes.items() if name in operand.value.names)
        if not repeats_little(machine, operand, count):
            return
        is_contiguous = all(stride_of(read.indices, column) is not None for read in ex.reads(operand.value))
        packing += count * (8 / width if is_contiguous else 1)
    results = prod(extents.values()) / width
    along = [stride_of(definition.subscripts, name) == 1 for name in (column, row)]
    draining = results * (3 if along[0] else 8 if along[1] else 4 * width)
    cell = variables([column])
    reads = [
        ex.Read(str(n), variables(o.indices(definition, column)) + cell, type=o.value.type)
        for n, o in enumerate(operands)
    ]
    kernel = replace(
        reduction, seed=ex.Const(0, type=reduction.type), step=with_reads(reduction.step, operands, reads)
    )
    plain = without_padding(kernel, {})[1] if machine.fast_math else kernel
    costs = Costs(machine, replace(definition, body=plain, subscripts=cell), extents)
    window = _window(reduction, row)
    for vectors in range(1, 5):
        spare = machine.target.vector_registers - vectors * len(operands) - max(2, window - 1)
        fitting = max(0, spare) // (vectors * _live_levels(reduction) + bool(window))
        if rows := min(_TALLEST_WINDOW if window else _TALLEST_TILE, extents[row], fitting):
            # A panel that the first cache cannot hold is fetched again for each tile. A window saves loads.
            is_far = vectors * machine.target.vector_bytes * work_of(reduction) > _CACHED_BYTES
            each_step = is_far * -(-extents[row] // rows) / extents[row] - bool(window) / (12 * vectors)
            cycles = costs.cycles(Shape(column, vectors, row, rows)) + packing + draining
            cycles += results * work_of(reduction) * each_step
            yield Contraction(
                definition, written, reduction, operands, column, row, vectors, rows, width, extents, cycles
            )


def _regrouped(node: ex.Reduce, definition: Definition, column: str, row: str, fast_math: bool) -> ex.Reduce:
    """One accumulator, and a term that is a row's factor times a column's."""
    nest = Sum.of(node, fast_math)
    if nest is None or not fast_math:
        return node
    packed_with = {
        name
        for read in ex.reads(nest.term)
        if column in read.names and row not in read.names
        for name in read.names
    }
    term = grouped(nest.term, (set(definition.indices) - packed_with) | {row})
    rows = [read.indices for read in ex.reads(term) if row in read.names]
    nest = replace(nest, term=term).ordered(
        lambda axis: max(
            (n - len(forms) for forms in rows for n, form in enumerate(forms) if axis in form.names),
            default=-99,
        )
    )
    return nest.built()


def _window(node: ex.Reduce, row: str) -> int:
    """The taps of an unrolled window that slides along the rows, or 0. Its elements stay in registers."""
    innermost = next(part for part in ex.walk(node) if isinstance(part, ex.Reduce))
    slides = any(
        {row, innermost.axis} <= form.names for read in ex.reads(innermost.step) for form in read.indices
    )
    return trips(innermost) if slides and trips(innermost) <= UNROLLED_STEPS else 0


def _live_levels(node: ex.Reduce) -> int:
    """How many accumulators each point needs in registers. Those around a long loop can wait in memory."""
    inner = outermost_reductions(node.step)
    if not inner:
        return 1
    deepest = max(map(_live_levels, inner))
    is_shared = isinstance(node.step, ex.Reduce) and node.step.seed == node.accumulator
    return deepest + (not is_shared and max(map(work_of, inner)) <= _SHORT_NEST)


def build_contraction(machine: Machine, contraction: Contraction) -> None:
    definition, column = contraction.definition, contraction.column
    machine.location = definition.location
    size = contraction.vectors * contraction.width
    span = Region(machine, definition.indices, definition.domain).bounds(column)
    columns = machine.greatest(span.starts), machine.least(span.stops)
    with ExitStack() as arrays:
        reads = [
            arrays.enter_context(packed(machine, definition, o, column, columns, size))
            for o in contraction.operands
        ]
        step = with_reads(contraction.reduction.step, contraction.operands, reads)
        work = prod(contraction.extents.values()) * work_of(contraction.reduction) // size
        reduction = replace(contraction.reduction, step=arrays.enter_context(widened(machine, step, work)))
        if machine.fast_math and (nest := Sum.of(reduction, machine.fast_math)):
            reduction = nest.skipping_zeros(varying=[contraction.row])
        _Strips(machine, contraction, reduction, *columns).build()


class _Strips:
    """A strip is some rows of one panel: as many as are reduced before any is finished."""

    def __init__(
        self, machine: Machine, contraction: Contraction, reduction: ex.Reduce, first: Affine, stop: Affine
    ) -> None:
        self._machine, self._contraction, self._reduction = machine, contraction, reduction
        self._size = contraction.vectors * contraction.width
        self._first = first + Affine.of(PANEL) * self._size
        self._columns = stop - first
        step_bytes = self._size * ex.ELEMENT_BYTES[reduction.type] * work_of(reduction.step)
        self._block: int | None = max(1, machine.target.l2_bytes // 2 // step_bytes)
        """The steps whose part of a panel stays in the cache."""
        definition = contraction.definition
        steps = Region(machine, (*definition.indices, reduction.axis), definition.domain & reduction.range)
        if (most := steps.span(reduction.axis)) is not None and most <= self._block:
            self._block = None
        self._axis = steps.bounds(reduction.axis)
        is_turned = stride_of(definition.subscripts, contraction.column) != 1
        tall = _TALLEST_STRIP // contraction.rows * contraction.rows
        extent = contraction.extents[contraction.row]
        self._height = (
            contraction.rows
            if not (self._block or is_turned)
            else extent
            if extent <= _TALLEST_STRIP
            else tall
        )

    def build(self) -> None:
        machine, contraction = self._machine, self._contraction
        definition, column, row = contraction.definition, contraction.column, contraction.row
        others = [name for name in storage_order(definition) if name not in (column, row)]
        batch = [
            name for name in others if any(name in operand.value.names for operand in contraction.operands)
        ]
        order = [*batch, PANEL, *(name for name in others if name not in batch), row]
        domain = definition.domain & block_of({column: self._first}, {column: self._size})
        region = Region(machine, (*order, column), domain)
        extents = {**contraction.extents, PANEL: -(-contraction.extents[column] // self._size)}
        sizes = (
            {} if machine.is_threaded else task_sizes(order, extents, {row: self._height}, contraction.cycles)
        )
        shape = (Affine.of(self._height), Affine.of(self._size))
        with (
            tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner,
            machine.scratch("tile", self._reduction.type, shape) as array,
            machine.alone(),
        ):
            if not isinstance(self._reduction.seed, ex.Const):
                cell = variables([row, COLUMN])
                zero = ex.Const(0, type=self._reduction.type)
                build_pointwise(
                    machine, Definition("output", array, (row, COLUMN), Domain.box(cell, shape), zero, cell)
                )
            self._loops(
                Region(machine, (*order, column), domain & block_of(corner, sizes)).ranges(order), {}, array
            )

    def _loops(self, ranges: Sequence[Range], values: dict[str, Affine], array: str) -> None:
        span = ranges[0].at(values)
        if len(ranges) > 1:
            with self._machine.each(span.name, span.starts, span.stops) as index:
                self._loops(ranges[1:], {**values, span.name: index}, array)
            return

        def strips() -> None:
            with self._machine.each(span.name, span.starts, span.stops, self._height) as top:
                stops = (*span.stops, top + self._height)
                self._strip(Range(span.name, (top,), stops), values, array)

        # A task may lie wholly outside a triangle, and tiles read without a guard.
        self._machine.when(span.condition, strips)

    def _strip(self, rows: Range, values: Mapping[str, Affine], array: str) -> None:
        machine, contraction, reduction = self._machine, self._contraction, self._reduction
        definition, column, row = contraction.definition, contraction.column, contraction.row
        height = Affine.of(row) - rows.starts[0]
        domain = (
            definition.domain
            & block_of({column: self._first}, {column: self._size})
            & Domain.where(*rows.constraints)
        )
        strip = replace(definition, indices=(row, column), domain=domain)
        result = ex.Read(array, (height, Affine.of(column) - self._first), type=reduction.type)
        so_far = replace(result, indices=(height, Affine.of(COLUMN)))
        if self._block or not isinstance(reduction.seed, ex.Const):
            seeding = replace(strip, target=array, subscripts=result.indices, body=reduction.seed)
            build_pointwise(machine, seeding.substitute(values))
            reduction = replace(reduction, seed=so_far)
        kernel = replace(
            strip, target=array, indices=(row, COLUMN), subscripts=so_far.indices, body=reduction
        )
        if self._block:
            with machine.each(reduction.axis, self._axis.starts, self._axis.stops, self._block) as first:
                part = replace(
                    reduction,
                    starts=(*reduction.starts, first),
                    stops=(*reduction.stops, first + self._block),
                )
                self._tiles(replace(kernel, body=part), rows, values)
        else:
            self._tiles(kernel, rows, values)
        build_pointwise(
            machine,
            replace(strip, body=replaced(definition.body, contraction.written, result)).substitute(values),
        )

    def _tiles(self, kernel: Definition, rows: Range, values: Mapping[str, Affine]) -> None:
        machine, contraction, width = self._machine, self._contraction, self._contraction.width
        shape = Shape(COLUMN, contraction.vectors, contraction.row, contraction.rows)
        loops = TileLoops(machine, kernel.substitute(values), shape, width)
        left = self._columns - values[PANEL] * self._size

        def across(vectors: int, start: Affine | None = None) -> None:
            def tile(top: Affine, count: int) -> None:
                loops.tile({contraction.row: top, COLUMN: start or Affine()}, count, vectors, Lanes(width))

            cover(machine, rows, contraction.rows, tile)

        def one_by_one() -> None:
            with machine.each(COLUMN, [Affine()], [left], width) as start:
                across(1, start)

        last = -(-(self._columns.constant % self._size) // width) if self._columns.is_constant else None
        if last in (0, contraction.vectors) or contraction.vectors == 1:
            across(contraction.vectors)
        else:
            is_wide = settled([Constraint(left - (self._size - width + 1))])
            machine.when(
                is_wide,
                partial(across, contraction.vectors),
                one_by_one if last is None else partial(across, last),
            )
