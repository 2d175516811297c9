"""The two parts of a factorisation's reductions: over the blocks before, and within a block.

The first is a product of a few rows with a matrix that only grows. So that matrix is packed once, a block
at a time as it is made, where a contraction on its own would pack it again for every block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from sure_ir.analysis.sets import Forms
from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing, layout_of, padded
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.operands import Product, with_reads
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.shapes import Shape
from sure_ir.targets.cpu.methods.structure import branches_little, is_free_sum, plain_reads, steers_linearly
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.cpu.methods.tile_loops import TileLoops
from sure_ir.targets.cpu.methods.transfers import prefetch, stride_of
from sure_ir.targets.cpu.methods.transposing import build_copy
from sure_ir.targets.cpu.methods.vectors import Lanes

FIRST = "first%"
"""The time at which a block starts."""
_PANEL, _COLUMN, _TILE, _ROW = "panel%", "column%", "tile%", "row%"
_STEP_VECTORS = 4
_UNROLL = 4
_STEPS_AHEAD = 16


@dataclass(frozen=True)
class Early:
    """The steps of a reduction that read nothing of the block from `FIRST`, for the points of that block."""

    whole: Definition
    """At all its points, with the reduction as its body."""
    part: Definition
    time: Affine
    latest: Affine
    """The time of what a step reads."""
    size: int
    is_shared: bool
    """Whether a block has enough work for the threads."""
    operands: Sequence[ex.Read]
    """The inputs that the definition reads at each point, outside its reductions."""


class AnyEarly:
    """Computes an `Early` into `result` as any other assignment: for one column, or for a band."""

    def __init__(self, machine: Machine, early: Early, arrays: ExitStack) -> None:
        self._machine, self._early, part = machine, early, early.part
        cell, extents = [early.time - Affine.of(FIRST)], [Affine.of(early.size)]
        for name in (name for name in part.indices if name not in early.time.names):
            layout = layout_of(machine, [replace(early.whole, indices=(*early.time.names, name))])
            cell.append(layout.cell[-1])
            extents.append(padded(layout.extents[-1], part.body.type))
        array = arrays.enter_context(machine.scratch("early", part.body.type, tuple(extents)))
        self.result = ex.Read(array, tuple(cell), type=part.body.type)
        self.copies: dict[ex.Read, ex.Read] = {}

    def build(self, first: Affine) -> None:
        part = replace(self._early.part, target=self.result.source, subscripts=self.result.indices)
        build_independent(self._machine, part.substitute({FIRST: first}))


class GrowingProduct:
    """Computes an `Early` into `result`, block after block."""

    def __init__(self, machine: Machine, early: Early, product: Product, arrays: ExitStack) -> None:
        self._machine, self._early, self._product = machine, early, product
        node, column, target = product.reduction, product.column, machine.target
        self._width, rows = machine.lanes_for(node.step), target.vector_registers // 4
        # Registers are left for the operands, and for a product that is not fused.
        vectors = (target.vector_registers - 2 + machine.fast_math) // (rows + len(product.columns))
        self._shape = Shape(_COLUMN, max(1, vectors), _ROW, rows)
        self._size, self._tiles = self._shape.vectors * self._width, -(-early.size // rows)
        self._chunk = max(1, target.l1_bytes // 2 // (self._shape.vectors * target.vector_bytes))
        self._steps = early.whole.domain & _range(early.whole)
        region = Region(machine, (*early.whole.indices, node.axis), self._steps)
        self._start, stop = enclosing(region.bounds(node.axis))
        # A point that takes no step still keeps its seed in the result.
        low, high = enclosing(Region(machine, early.whole.indices, early.whole.domain).bounds(column))
        self._left = low // self._size * self._size
        panels, step = (high - self._left + self._size - 1) // self._size, Affine.of(node.axis) - self._start

        def array(name: str, element: str, cell: Forms, *extents: Affine | int) -> ex.Read:
            made = machine.scratch(name, element, tuple(map(Affine.of, extents)))
            return ex.Read(arrays.enter_context(made), cell, type=element)

        panel, lane, tile, row = variables([_PANEL, _COLUMN, _TILE, _ROW])
        self._columns = [
            array("packed", o.value.type, (panel, step, lane), panels, stop - self._start, self._size)
            for o in product.columns
        ]
        self._rows = [
            array("rows", o.value.type, (tile, step, row), self._tiles, stop - self._start, rows)
            for o in product.rows
        ]
        cell = early.time - Affine.of(FIRST), Affine.of(column) - self._left

        def block(name: str, element: str) -> ex.Read:
            return array(name, element, cell, self._tiles * rows, padded(panels * self._size, element))

        self.result = block("early", node.type)
        self.copies = {
            read: block("turned", read.type)
            for read in early.operands
            if stride_of(read.indices, column) is None and stride_of(read.indices, product.row) == 1
        }
        """A step would gather these operands from a cache line each, so a block of each is transposed."""
        sign = early.time.coefficient(product.row)
        self._point = {
            column: self._left + panel * self._size + lane,
            product.row: (Affine.of(FIRST) + tile * rows + row) * sign,
        }

    def build(self, first: Affine) -> None:
        machine, product, here = self._machine, self._product, {FIRST: first}
        part = self._early.part.substitute(here)
        region, node = Region(machine, part.indices, part.domain), product.reduction
        seedings = [
            replace(part, target=place.source, subscripts=place.substitute(here).indices, body=value)
            for value, place in ((node.seed, self.result), *self.copies.items())
        ]
        # A definition may start late, so its panels grow in blocks where it has no points too.
        self._grow(first)

        def build() -> None:
            steps = Region(machine, (*part.indices, node.axis), part.domain & node.range.substitute(here))
            domain = steps.shadow([product.row, node.axis]) & Domain.box(
                variables([_ROW]), [Affine.of(self._shape.rows)]
            )
            for operand, place in zip(product.rows, self._rows, strict=True):
                self._pack_rows(
                    self._copy(operand.value, place, (node.axis, _TILE, _ROW), domain).substitute(here)
                )
            with self._panels(region.bounds(product.column), self._early.is_shared) as panel, machine.alone():
                own = Domain.box(
                    [Affine.of(product.column) - self._left - panel * self._size], [Affine.of(self._size)]
                )
                for seeding in seedings:
                    build_copy(machine, replace(seeding, domain=seeding.domain & own))
                self._fetch_seeds(first, panel + 1)
                self._multiply(first, panel)

        machine.when(region.shadow([]), build)

    def _fetch_seeds(self, first: Affine, panel: Affine) -> None:
        """They are a few cache lines from each of many rows, which no hardware prefetcher foresees."""
        machine, product = self._machine, self._product
        for read in (*plain_reads(product.reduction.seed), *self.copies):
            line = machine.target.line_bytes // ex.ELEMENT_BYTES[read.type]
            row_step, column_step = (
                line if stride_of(read.indices, name) in (1, -1) else 1
                for name in (product.row, product.column)
            )
            with (
                machine.each(
                    "column", [Affine()], [Affine.of(self._size + column_step - 1)], column_step
                ) as column,
                machine.each(
                    "row", [Affine()], [Affine.of(self._early.size + row_step - 1)], row_step
                ) as row,
            ):
                place = {FIRST: first, _PANEL: panel, _TILE: Affine(), _ROW: row, _COLUMN: column}
                cell = tuple(form.substitute(self._point).substitute(place) for form in read.indices)
                prefetch(machine, machine.arrays[read.source], cell)

    def _pack_rows(self, copy: Definition) -> None:
        machine, (axis, _, _) = self._machine, copy.indices
        if _runs_along(copy, _ROW):
            # Each step is a short run in another page.
            later = {axis: Affine.of(axis) + _STEPS_AHEAD}
            ahead = [read.substitute(later) for read in plain_reads(copy.body)]
            _build_lines(
                machine,
                TileLoops(machine, copy, Shape(_ROW, 1), self._shape.rows, prefetched_each_tile=ahead),
            )
            return
        with machine.each("tile", [Affine()], [Affine.of(self._tiles)]) as tile, machine.alone():
            build_copy(machine, replace(copy, indices=(axis, _ROW)).substitute({_TILE: tile}))

    def _grow(self, first: Affine) -> None:
        """Pack what the block before this one made, as far as any later one reads it."""
        machine, early, product = self._machine, self._early, self._product
        axis = product.reduction.axis
        needed = self._steps & Domain.where(Constraint(early.time - first))
        needed &= Domain.box([early.latest - first + early.size], [Affine.of(early.size)])
        region = Region(machine, (axis, product.column, product.row), needed)

        def build() -> None:
            with self._panels(region.bounds(product.column), is_shared=False) as panel, machine.alone():
                cut = region.shadow([axis]) & Domain.box(variables([_COLUMN]), [Affine.of(self._size)])
                wanted = region.shadow([axis, product.column])
                for operand, place in zip(product.columns, self._columns, strict=True):
                    # Stale values in the spare lanes could be subnormal, and slow.
                    value = ex.choose(wanted, operand.value, ex.constant(0, place.type))
                    copy = self._copy(value, place, (axis, _COLUMN), cut).substitute(
                        {FIRST: first, _PANEL: panel}
                    )
                    build_pointwise(machine, copy, copy.indices)

        machine.when(region.shadow([]), build)

    @contextmanager
    def _panels(self, columns: Range, is_shared: bool) -> Iterator[Affine]:
        machine = self._machine
        start = (machine.greatest(columns.starts) - self._left) // self._size
        stop = (machine.least(columns.stops) - self._left + self._size - 1) // self._size
        if is_shared:
            with tasks(machine, [(Range(_PANEL, (start,), (stop,)), 1)]) as corner:
                # Under a name of its own, its divisions stay out of the domains, which vectors need linear.
                yield machine.named_index("panel", machine.index(corner[_PANEL]), [corner[_PANEL]])
        else:
            with machine.each("panel", [start], [stop]) as panel:
                yield panel

    def _copy(self, value: ex.Expr, place: ex.Read, indices: tuple[str, ...], domain: Domain) -> Definition:
        copy = replace(
            self._early.part,
            target=place.source,
            indices=indices,
            domain=domain,
            body=value,
            subscripts=place.indices,
        )
        return copy.substitute(self._point)

    def _multiply(self, first: Affine, panel: Affine) -> None:
        """A chunk of the panel stays in the first cache while the rows go by."""
        machine, product, shape = self._machine, self._product, self._shape
        here = {FIRST: first, _PANEL: panel}
        node, so_far = product.reduction, self.result.substitute(self._point)
        starts, stops = ([form.substitute(here) for form in forms] for forms in (node.starts, node.stops))
        step = with_reads(node.step, [*product.columns, *product.rows], [*self._columns, *self._rows])
        with (
            machine.each("chunk", starts, stops, self._chunk) as start,
            machine.each("tile", [Affine()], [Affine.of(self._tiles)]) as tile,
        ):
            chunk = replace(node, starts=(start,), stops=(*stops, start + self._chunk), step=step)
            body: ex.Expr = replace(chunk, seed=so_far)
            if is_free_sum(node, machine.fast_math):
                # Chunks that start from zero keep a long sum accurate.
                body = ex.apply("add", so_far, replace(chunk, seed=ex.Const(-0.0, type=node.type)))
            kernel = replace(
                product.definition,
                target=so_far.source,
                indices=(_ROW, _COLUMN),
                subscripts=so_far.indices,
                body=body,
            )
            # Between them the tiles fetch the next panel, for which the first would otherwise wait.
            following = {_PANEL: panel + 1, _COLUMN: tile * (_UNROLL * self._size // self._tiles)}
            ahead = [place.substitute(following) for place in self._columns]
            kernel = kernel.substitute({**here, _TILE: tile})
            loops = TileLoops(
                machine,
                kernel,
                shape,
                self._width,
                unrolls=False,
                prefetched_each_step=ahead,
                steps_at_once=_UNROLL,
            )
            loops.tile({_ROW: Affine(), _COLUMN: Affine()}, shape.rows, shape.vectors, Lanes(self._width))


def growing_product(machine: Machine, early: Early, dawn: Affine, arrays: ExitStack) -> GrowingProduct | None:
    """None unless the terms are a product of rows and many columns. The first block starts at `dawn`."""
    whole, part, node = early.whole, early.part, early.part.body
    if len(part.indices) != 2 or not isinstance(node, ex.Reduce) or not _is_plain(whole.domain):
        return None
    (row,), (column,) = early.time.names, set(part.indices) - early.time.names
    is_short = (Region(machine, part.indices, part.domain).span(column) or 2**30) < 2 * machine.lanes_for(
        node
    )
    if (
        is_short
        or node.bound_names & {row, column}
        or any(isinstance(n, ex.Reduce | ex.Lookup) for n in ex.walk(node.step))
    ):
        return None
    too_old = Domain.where(Constraint(dawn - early.size - 1 - early.latest))
    if not Region(machine, (*whole.indices, node.axis), whole.domain & _range(whole) & too_old).is_empty:
        return None
    try:
        product = Product.of(part, column, row, machine.fast_math)
    except UnsuitableError:
        return None
    operands = [*product.columns, *product.rows]
    rest = with_reads(
        product.reduction.step, operands, [ex.Read("", (), type=o.value.type) for o in operands]
    )
    return None if row in rest.names else GrowingProduct(machine, early, product, arrays)


def _range(definition: Definition) -> Domain:
    assert isinstance(definition.body, ex.Reduce)
    return definition.body.range


def _is_plain(domain: Domain) -> bool:
    """Whether it is convex, and has no plane or gaps."""
    forms = [constraint.value for constraint in domain.constraints() if not constraint.is_equality]
    return (
        len(domain.pieces) == 1
        and len(forms) == len(domain.pieces[0])
        and all(form.is_linear for form in forms)
    )


def _runs_along(assignment: Definition, index: str) -> bool:
    """Whether it is plain vector code along `index`, with every operand in order."""
    cells = [assignment.subscripts, *(read.indices for read in ex.reads(assignment.body))]
    return (
        _is_plain(assignment.domain)
        and all(stride_of(cell, index) in (0, 1, -1) for cell in cells)
        and steers_linearly(assignment.body, index)
        and branches_little(assignment.body, index)
    )


def build_late(machine: Machine, step: Definition) -> None:
    """The points of one definition in one step, with what is left of its reductions."""
    width, column = machine.lanes_for(step.body), "".join(step.indices)
    region = Region(machine, step.indices, step.domain)
    length = (region.span(column) or machine.target.usual_extent) if len(step.indices) == 1 else 0
    if length < width or not _runs_along(step, column) or stride_of(step.subscripts, column) != 1:
        build_independent(machine, step)
        return
    reduces = any(isinstance(node, ex.Reduce) for node in ex.walk(step.body))
    is_long = length >= 2 * _STEP_VECTORS * width
    shape = Shape(column, _STEP_VECTORS if reduces and is_long else 1)
    _build_lines(machine, TileLoops(machine, step, shape, width, aligns=is_long))


def _build_lines(machine: Machine, loops: TileLoops) -> None:
    """With lanes along the last index, whose bounds are exact in a plain domain."""
    own = loops.definition
    ranges = (region := Region(machine, own.indices, own.domain)).ranges(own.indices)
    machine.location = own.location
    if not region.is_empty:
        loops.build(ranges, ranges[-1].condition)
