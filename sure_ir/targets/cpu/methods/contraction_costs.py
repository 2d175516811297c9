"""The cycles of a packed contraction, and the tiles and blocks that are worth comparing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product as combinations
from math import lcm, log2, prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import variables
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.operands import Operand, Product, with_reads
from sure_ir.targets.cpu.methods.pointwise import storage_order
from sure_ir.targets.cpu.methods.row_copies import RowCopy
from sure_ir.targets.cpu.methods.shapes import Costs, Shape, accumulators_of
from sure_ir.targets.cpu.methods.sizes import Estimate
from sure_ir.targets.cpu.methods.tasks import imbalance
from sure_ir.targets.cpu.methods.traffic import run_penalty
from sure_ir.targets.cpu.methods.transfers import stride_of

_MOST_VECTORS = 4
_TALLEST_TILE = 14
_EXPOSED = 0.4
"""The share of the wait for rows and results that the multiplications do not hide."""
_PREFETCHED = 0.4
"""What software prefetches leave of that."""
_SUMS_PENALTY = 2
"""A tile waits out the whole latency of its sums so far."""
_STREAM_EXPOSED = 0.125
"""The same for the panels, which the prefetchers follow well."""
_BRANCH_CYCLES = 1
_COLLIDING = 1.1


@dataclass(frozen=True)
class Blocking:
    """The numbers of `Packed`, with its block by name."""

    vectors: int
    rows: int
    block: Mapping[str, int]
    steps: int
    unroll: int
    packs_ahead: bool
    copies_rows: bool
    prefetches: bool


class ContractionCosts:
    def __init__(self, machine: Machine, product: Product, likely: Estimate, most_steps: int | None) -> None:
        """`most_steps` is the span of the outermost axis, if the sizes do not decide it."""
        self._machine, self._target, self._product = machine, machine.target, product
        self._likely, self._extents, self._most_steps = likely, likely.extents, most_steps
        self.width = machine.lanes_for(product.reduction.step)
        self._terms = likely.work(product.reduction)
        self._inner_terms = likely.work(product.reduction.step)
        self._depth = most_steps or max(1, likely.trips(product.reduction))
        self._column_bytes = sum(ex.ELEMENT_BYTES[operand.value.type] for operand in product.columns)
        self._sum_bytes = ex.ELEMENT_BYTES[product.reduction.type]
        self._is_turned = stride_of(product.definition.subscripts, product.column) != 1
        sources = sum(self._source_bytes(operand) for operand in (*product.columns, *product.rows))
        footprint = sources + likely.points * self._sum_bytes
        self._far_rate, self._is_large = (
            self._target.bytes_per_cycle(footprint),
            footprint > self._target.l2_bytes,
        )
        self._tiles: dict[bool, Costs] = {}

    @cached_property
    def copies(self) -> list[RowCopy]:
        """Those that `copies_rows` makes."""
        definition, row = self._product.definition, self._product.row
        found = (RowCopy.of(self._machine, operand, definition, row) for operand in self._product.rows)
        return [copy for copy in found if copy and (copy.solved or self._repeats_little(copy.operand))]

    @cached_property
    def _rows_collide(self) -> bool:
        reads = ex.reads(*(operand.value for operand in self._product.rows))
        apart = (read for read in reads if stride_of(read.indices, self._product.row) is None)
        return any(self._machine.rows_collide(read.source) for read in apart)

    def blockings(self) -> Iterator[Blocking]:
        can_pack_ahead = all(map(self._repeats_little, self._product.columns))
        is_plain = all(
            isinstance(c.value, ex.Read) and self._runs_with_steps(c.value, c.operand) for c in self.copies
        )
        prefetches = self._terms >= self._target.prefetching_steps and self._is_large
        may_copy = bool(self.copies) and (self._rows_collide or not is_plain)
        for copies_rows in (False, True) if may_copy else (False,):
            for vectors, rows in self._best_tiles(copies_rows):
                # LLVM moves the loads of a later step ahead, and then spills a large tile.
                unroll = 4 if vectors * rows <= self._target.unrolled_vectors else 1
                for steps, task_rows in combinations(self._step_counts(), self._target.task_rows):
                    for block in self._blocks(vectors, rows, steps, task_rows):
                        for packs_ahead in (False, True) if can_pack_ahead else (False,):
                            switches = packs_ahead, copies_rows, prefetches
                            yield Blocking(vectors, rows, block, steps, unroll, *switches)

    def cycles(self, blocking: Blocking) -> float:
        extents = self._extents
        sizes = {name: min(size, extents[name]) for name, size in blocking.block.items()}
        counts = {name: -(-extents[name] // size) for name, size in sizes.items()}
        passes = prod(counts[name] for name in self._product.sharing)
        cycles = (
            self._multiplying(blocking, sizes)
            + self._packing(blocking, sizes, passes)
            + self._fetching_rows(blocking, counts[self._product.column])
            + self._finishing(blocking, sizes)
        )
        return cycles * imbalance(self._machine, extents, sizes, cycles)

    def _tile_costs(self, copies_rows: bool) -> Costs:
        if copies_rows not in self._tiles:
            product, cell = self._product, variables([self._product.column])
            definition, copied = product.definition, [copy.operand for copy in self.copies if copies_rows]
            reads = [
                ex.Read(
                    str(n),
                    variables([*(i for i in o.indices(definition) if i != last), last]),
                    type=o.value.type,
                )
                for n, (o, last) in enumerate(
                    [*((o, product.column) for o in product.columns), *((o, product.row) for o in copied)]
                )
            ]
            step = with_reads(product.reduction.step, [*product.columns, *copied], reads)
            kernel = replace(product.reduction, seed=ex.constant(0, step.type), step=step)
            # Panels are padded to whole vectors.
            columns = -(-self._extents[product.column] // self.width) * self.width
            extents = {**self._extents, product.column: columns}
            evens = self._is_turned and extents[product.row] <= self._target.strip_rows
            tile = replace(definition, body=kernel, subscripts=cell)
            self._tiles[copies_rows] = Costs(self._machine, tile, extents, self._likely.values, evens)
        return self._tiles[copies_rows]

    def _best_tiles(self, copies_rows: bool) -> list[tuple[int, int]]:
        product, costs, target = self._product, self._tile_costs(copies_rows), self._target
        reads = [read for operand in product.rows for read in ex.reads(operand.value)]
        # Rows that are far apart each need an address register, and may all fall in one set of the cache.
        are_near = all(stride_of(read.indices, product.row) is not None for read in reads)
        tallest = min(_TALLEST_TILE if are_near else max(target.l1_ways, 8), self._extents[product.row])
        widest = min(_MOST_VECTORS, -(-self._extents[product.column] // self.width))
        shapes = [
            shape
            for vectors, rows in combinations(range(1, widest + 1), range(1, tallest + 1))
            if costs.registers(shape := Shape(product.column, vectors, product.row, rows))
            <= target.vector_registers
        ]
        most = max((shape.vectors * shape.rows for shape in shapes), default=0)
        least = most / (1 + accumulators_of(product.reduction))
        large = (shape for shape in shapes if shape.vectors * shape.rows >= least)

        def cycles(shape: Shape) -> float:
            streaming = (
                self._tile_count(shape.vectors, shape.rows) * self._terms * self._panel_bytes(shape.vectors)
            )
            return costs.cycles(shape) + streaming / target.l2_bytes_per_cycle * _STREAM_EXPOSED

        ranked = sorted(large, key=cycles)
        if self._rows_collide and not copies_rows:
            ranked[1:] = [shape for shape in ranked[1:] if 2 * shape.rows <= target.l1_ways] or ranked[1:]
        return [(shape.vectors, shape.rows) for shape in ranked[:2]] or [(1, 1)]

    def _step_counts(self) -> list[int]:
        counts = [max(1, terms // self._inner_terms) for terms in self._target.block_steps]
        if self._most_steps is None:
            return list(dict.fromkeys(counts))
        return [0, *dict.fromkeys(_evenly(self._depth, count, 1) for count in counts if count < self._depth)]

    def _blocks(self, vectors: int, rows: int, steps: int, task_rows: int) -> Iterator[dict[str, int]]:
        product, size = self._product, vectors * self.width

        def cut(name: str, most: int, unit: int = 1) -> int:
            is_open = name in self._likely.open_ended
            return max(1, most // unit) * unit if is_open else _evenly(self._extents[name], most, unit)

        unit = lcm(rows, self.width) if self._is_turned and self._extents[product.row] > task_rows else rows
        block = {product.row: cut(product.row, task_rows, unit)}
        for name in reversed(product.sharing[:-1]):
            block[name] = cut(name, task_rows // prod(block.values()))
        column_bytes = (steps or self._depth) * self._inner_terms * self._column_bytes
        for columns in {
            cut(product.column, self._target.l2_bytes // n // column_bytes, size) for n in (2, 4)
        }:
            sizes = {**block, product.column: columns}
            for name in reversed(product.batch):
                cycles = prod(sizes.values()) * self._terms / self.width / self._target.fma_ports
                sizes[name] = cut(name, int(4 * self._target.task_cycles / cycles))
            yield sizes

    def _multiplying(self, blocking: Blocking, sizes: Mapping[str, int]) -> float:
        product, target = self._product, self._target
        shape = Shape(product.column, blocking.vectors, product.row, blocking.rows)
        computing = self._tile_costs(blocking.copies_rows).cycles(shape)
        tiles = self._tile_count(blocking.vectors, blocking.rows)
        resident = (
            (blocking.steps or self._depth) * self._inner_terms * self._column_bytes * sizes[product.column]
        )
        step_cycles = self._panel_bytes(blocking.vectors) / target.bytes_per_cycle(resident * 1.9)
        if not blocking.copies_rows:
            # A tile's rows and those that it prefetches then push each other out.
            if self._rows_collide and blocking.rows * (1 + blocking.prefetches) > target.l1_ways:
                computing *= _COLLIDING
            for operand in product.rows:
                strided = sum(not self._runs_with_steps(read, operand) for read in ex.reads(operand.value))
                step_cycles += strided * target.line_bytes / target.l2_bytes_per_cycle
                tests = sum(isinstance(node, ex.If) for node in ex.walk(operand.value))
                computing += tiles * self._terms * tests * blocking.rows * _BRANCH_CYCLES
        streaming = tiles * self._terms * step_cycles
        visits = tiles * self._step_blocks(blocking)
        leaving = (
            min(target.loop_exit_cycles, self._terms / 4)
            + blocking.vectors * blocking.rows / target.store_ports
        )
        return max(computing, streaming) + min(computing, streaming) * _STREAM_EXPOSED + visits * leaving

    def _packing(self, blocking: Blocking, sizes: Mapping[str, int], passes: int) -> float:
        target, column, total = self._target, self._product.column, 0.0
        for operand in self._product.columns:
            element_bytes = ex.ELEMENT_BYTES[operand.value.type]
            count, reads = self._count(operand), ex.reads(operand.value)
            is_contiguous = all(stride_of(read.indices, column) is not None for read in reads)
            run = sizes[column] if is_contiguous else (blocking.steps or self._depth) * self._inner_terms
            whole = self._extents[column] if is_contiguous else self._depth * self._inner_terms
            penalty = 1 if blocking.packs_ahead or run >= whole else run_penalty(target, run * element_bytes)
            once = count * self._copy_cycles(operand.value, column, operand.axes)
            once += self._source_bytes(operand) * penalty / self._far_rate
            if not blocking.packs_ahead:
                total += once * passes
                continue
            total += once + self._temporary(count * element_bytes)
            if count * element_bytes > target.l2_bytes // 2:
                total += (
                    passes
                    * count
                    * element_bytes
                    / target.bytes_per_cycle(4 * count * element_bytes)
                    * _EXPOSED
                )
        return total

    def _fetching_rows(self, blocking: Blocking, passes: int) -> float:
        target, total = self._target, 0.0
        copied = {copy.operand: copy for copy in self.copies if blocking.copies_rows}
        for operand in self._product.rows:
            size, reads = self._source_bytes(operand), ex.reads(operand.value)
            run = (blocking.steps or self._depth) * self._inner_terms * ex.ELEMENT_BYTES[operand.value.type]
            penalty = (
                _PREFETCHED if blocking.prefetches else run_penalty(target, run) if blocking.steps else 1
            )
            if copy := copied.get(operand):
                *others, last = copy.cell
                count = size / sum(ex.ELEMENT_BYTES[read.type] for read in reads)
                total += count * self._copy_cycles(copy.value, last, others) + size / self._far_rate
                total += self._temporary(count * ex.ELEMENT_BYTES[copy.value.type])
            elif not all(self._runs_with_steps(read, operand) for read in reads):
                penalty = 2 * run_penalty(target, 0)
            total += (
                passes * size * penalty / min(target.bytes_per_cycle(2 * size), 4 * self._far_rate) * _EXPOSED
            )
        return total

    def _finishing(self, blocking: Blocking, sizes: Mapping[str, int]) -> float:
        product, target, points = self._product, self._target, self._likely.points
        subscripts, result_bytes = product.definition.subscripts, points * self._sum_bytes
        along = next(
            (name for name in (product.column, product.row) if stride_of(subscripts, name) == 1), None
        )
        if along is None:
            storing = 1.5 * points
        else:
            vectors = points / sizes[along] * -(-sizes[along] // self.width)
            storing = vectors * (1 + 1 / target.store_ports + (log2(self.width) if self._is_turned else 0))
            storing += (
                points / sizes[along] * (2 + bool(sizes[along] % self.width) * target.masked_store_cycles)
            )
        run = self._stored_run(sizes) * self._sum_bytes if along else 0
        storing += result_bytes * run_penalty(target, run) / self._far_rate * _EXPOSED
        if not blocking.steps:
            return storing
        held = prod(sizes[name] for name in (*product.sharing, product.column)) * self._sum_bytes
        rate = target.bytes_per_cycle(held + target.l2_bytes * 0.6)
        penalty = _EXPOSED if blocking.prefetches else _SUMS_PENALTY
        return storing + self._step_blocks(blocking) * 2 * result_bytes / rate * penalty

    def _stored_run(self, sizes: Mapping[str, int]) -> int:
        """The consecutive elements of the result that a task stores."""
        run = 1
        for name in reversed(storage_order(self._product.definition)):
            run *= sizes[name]
            if sizes[name] < self._extents[name]:
                break
        return run

    def _copy_cycles(self, value: ex.Expr, lane: str, others: Sequence[str]) -> float:
        """For each element, when the stores run along `lane`."""
        cycles = (
            1 / self._target.store_ports + sum(not isinstance(node, ex.Read) for node in ex.walk(value)) / 2
        )
        for read in ex.reads(value):
            if stride_of(read.indices, lane) in (0, 1, -1, 2):
                cycles += 1
            elif any(stride_of(read.indices, name) == 1 for name in others):
                cycles += 1 + log2(self.width)
            else:
                cycles += 1.5 * self.width
        return cycles / self.width

    def _temporary(self, size: float) -> float:
        """Writing an array of so many bytes."""
        target = self._target
        is_fresh = size > target.kept_scratch_bytes
        return size / (target.fresh_bytes_per_cycle if is_fresh else target.bytes_per_cycle(2 * size))

    def _step_blocks(self, blocking: Blocking) -> int:
        return -(-self._depth // blocking.steps) if blocking.steps else 1

    def _tile_count(self, vectors: int, rows: int) -> float:
        column, row = (self._extents[name] for name in (self._product.column, self._product.row))
        return self._likely.points / (column * row) * -(-row // rows) * -(-column // self.width) / vectors

    def _panel_bytes(self, vectors: int) -> int:
        return vectors * self.width * self._column_bytes

    def _count(self, operand: Operand) -> int:
        sizes = {**self._extents, **{level.axis: self._likely.trips(level) for level in operand.around}}
        return prod(max(1, sizes[name]) for name in operand.indices(self._product.definition))

    def _held(self, read: ex.Read) -> int:
        """The elements of the array that is read."""
        values, usual = self._likely.values, self._target.usual_extent
        extents = self._machine.arrays[read.source].extents
        return prod(max(1, n.evaluate(values)) if n.names <= values.keys() else usual for n in extents)

    def _source_bytes(self, operand: Operand) -> int:
        reads = {read.source: read for read in ex.reads(operand.value)}.values()
        return sum(
            min(self._count(operand), self._held(read)) * ex.ELEMENT_BYTES[read.type] for read in reads
        )

    def _repeats_little(self, operand: Operand) -> bool:
        """Whether a whole copy is no larger than its source. A window is written once for each tap."""
        own = set(operand.indices(self._product.definition))
        return any(
            own <= read.names and all(len(form.names & own) <= 1 for form in read.indices)
            for read in ex.reads(operand.value)
        )

    @staticmethod
    def _runs_with_steps(read: ex.Read, operand: Operand) -> bool:
        return all(axis not in read.names for axis in operand.axes) or any(
            stride_of(read.indices, axis) for axis in operand.axes
        )


def _evenly(extent: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts the extent into pieces of like size, and at most about `most`."""
    pieces = -(-extent // (max(1, most // unit) * unit))
    return -(-extent // (pieces * unit)) * unit
