"""Chooses how a contraction is tiled: the quickest by a cost model, of the ways that fit SBUF."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile.base import ELEMENT_BYTES
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium.contractions import Contraction, Window
from sure_ir.targets.trainium.footprint import bytes_per_point, narrowest
from sure_ir.targets.trainium.guards import ceil_div, even_size
from sure_ir.targets.trainium.nodes import Held, guarded, replaced
from sure_ir.targets.trainium.regions import busier_share
from sure_ir.targets.trainium.transfers import Memory
from sure_ir.targets.trainium.transposes import padded


@dataclass(frozen=True)
class Operand:
    """What the cost model needs to know of how one operand reaches SBUF."""

    value: ex.Expr
    free: tuple[str, ...]
    is_direct: bool
    """Whether DMA alone can put it in place."""
    is_padded: bool
    scratch_bytes: int
    """For each point, while it is computed."""
    strides: tuple[tuple[int, int], ...]
    """Of each tensor that it reads: along the channels, and along the last free axis."""
    staged: tuple[int, bool] | None = None
    """For a filter whose taps come last: how many there are, and whether its lanes precede its channels."""

    @property
    def is_transposed(self) -> bool:
        return any(across == 1 and along > 1 for across, along in self.strides)

    @staticmethod
    def of(value: ex.Expr, axes: tuple[str, ...], element: str, memories: Mapping[str, Memory]) -> Operand:
        guards, inner = guarded(value)
        strides = []
        for read in ex.reads(value):
            place = memories[read.source].place(read.indices)
            strides.append((place.stride(axes[0]), place.stride(axes[-1])))
        is_direct = (
            isinstance(inner, ex.Read)
            and narrowest(inner, memories) == element
            and all(len(guard.names.intersection(axes)) < 2 for guard in guards)
        )
        scratch = bytes_per_point(value) + 4
        if is_direct:
            along = strides[0][1]
            scratch = (
                abs(along) * ELEMENT_BYTES[element] if along != 1 and abs(along) <= TUNING.dense_stride else 0
            )
        if any(across == 1 and along > 1 for across, along in strides):
            scratch = max(scratch, ELEMENT_BYTES[element] * bool(guards))
        return Operand(value, axes[1:], is_direct, bool(guards), scratch, tuple(strides))


@dataclass(frozen=True)
class Plan:
    """A block of the result is computed from operands that are in SBUF, one PSUM tile at a time.

    An operand has a slot for each matmul that differs in more than the taps of `windows`.
    """

    contraction: Contraction
    target: TrainiumTarget
    element: str
    pairs: tuple[tuple[Operand, Operand], ...]
    """The stationary and the moving operand of the sum, and of each of its twins."""
    windows: tuple[Window, ...]
    stacked: tuple[str, ...]
    """The taps that lie side by side on the partitions, when channels are few."""
    epilogue_bytes: int
    bank: Mapping[str, int]
    """How much of each moving axis one matmul covers."""
    block: Mapping[str, int]
    group: int
    """How many lanes have their stationary operand in SBUF together."""
    is_resident: bool = True
    """Whether all slots are in SBUF at once. If not, each is loaded when its turn comes."""

    @cached_property
    def stationaries(self) -> list[Operand]:
        return list(dict.fromkeys(left for left, _ in self.pairs))

    @cached_property
    def movings(self) -> list[Operand]:
        return list(dict.fromkeys(right for _, right in self.pairs))

    def extent(self, axis: str) -> int:
        return self.contraction.extents[axis]

    @property
    def looped(self) -> list[str]:
        """The taps that have slots of their own."""
        taken = {*self.stacked, *(window.tap for window in self.windows)}
        return [tap for tap in self.contraction.taps if tap not in taken]

    @property
    def stack_total(self) -> int:
        return prod(map(self.extent, self.stacked))

    @property
    def channel_size(self) -> int:
        return min(self.extent(self.contraction.channels), self.target.partitions)

    @property
    def stack_size(self) -> int:
        return even_size(self.stack_total, self.target.partitions // self.channel_size)

    @cached_property
    def slots(self) -> int:
        channel_tiles = ceil_div(self.extent(self.contraction.channels), self.channel_size)
        return (
            channel_tiles * prod(map(self.extent, self.looped)) * ceil_div(self.stack_total, self.stack_size)
        )

    @property
    def lane_size(self) -> int:
        return min(self.extent(self.contraction.lanes), self.target.stationary_max)

    @property
    def band_axis(self) -> str:
        """With few lanes the array works on several pieces of this axis at once, in bands of its columns."""
        return self.contraction.moving_axes[0]

    @property
    def band_width(self) -> int:
        return self.target.start_partitions(self.lane_size).step

    @property
    def bands(self) -> int:
        pieces = ceil_div(self.block[self.band_axis], self.bank[self.band_axis])
        return min(self.target.stationary_max // self.band_width, pieces)

    def window_size(self, axis: str) -> int:
        for window in self.windows:
            if window.axis == axis:
                return (
                    (self.block[axis] - 1) * window.stride
                    + (self.extent(window.tap) - 1) * abs(window.dilation)
                    + 1
                )
        return self.block[axis]

    @property
    def _window_taps(self) -> int:
        return prod(self.extent(window.tap) for window in self.windows)

    @property
    def chain(self) -> int:
        """How many matmuls add into one tile of PSUM."""
        return self.slots * self._window_taps

    @cached_property
    def _points(self) -> tuple[int, int]:
        """In one slot of the stationary operand, and in one of the moving operand."""
        *rows, columns = map(self.window_size, self.contraction.moving_axes)
        stationary, moving = (
            self.row_length(self.pairs[0][0], self.group),
            self.row_length(self.pairs[0][1], columns),
        )
        return self._window_taps * stationary, prod(rows) * moving

    def row_length(self, operand: Operand, points: int) -> int:
        """Rows that a transposing DMA writes are padded, so that each starts where the chip needs it to."""
        return padded(self.target, points, self.element) if operand.is_transposed else points

    def sbuf_bytes(self, copies: int) -> int:
        """With that many copies of what changes from block to block."""
        slot_bytes = ELEMENT_BYTES[self.element] * (self.slots if self.is_resident else 1)
        stationary, moving = self._points
        scratch = sum(stationary * operand.scratch_bytes for operand in self.stationaries)
        scratch += sum(moving * operand.scratch_bytes for operand in self.movings)
        staged = (operand.staged[0] for operand in self.stationaries if operand.staged and self.is_resident)
        scratch += sum(staged) * self.target.partitions * ELEMENT_BYTES[self.element]
        scratch += moving * ELEMENT_BYTES[self.element] * self._has_short_rows * len(self.movings)
        stationary, moving = stationary * len(self.stationaries), moving * len(self.movings)
        changing = moving * slot_bytes + prod(self.block.values()) * ELEMENT_BYTES[self.element]
        # The result may be wider than the operands.
        results = prod(self.block.values()) * (4 - ELEMENT_BYTES[self.element])
        return (
            stationary * slot_bytes
            + copies * changing
            + results
            + scratch
            + self.epilogue_bytes * prod(self.bank.values())
        )

    @property
    def _has_whole_rows(self) -> bool:
        return self.block[self.contraction.columns] == self.extent(self.contraction.columns)

    @property
    def _has_short_rows(self) -> bool:
        """Whether the rows of the moving operand are loaded together, and padded on chip."""
        moving, length = self.pairs[0][1], self.window_size(self.contraction.columns)
        is_short = length * ELEMENT_BYTES[self.element] < TUNING.short_run_bytes
        is_plain = moving.is_direct and moving.strides[0][1] == 1 and len(moving.free) > 1
        return is_short and is_plain and self._has_whole_rows and not self.stacked

    def fits(self, copies: int = 1) -> bool:
        room = self.target.sbuf_usable_bytes - TUNING.spare_bytes
        return self.sbuf_bytes(copies) <= room and max(self._points) <= self.target.axis_stride_max

    def loops(self) -> list[tuple[str, int, int]]:
        """The axis, extent and step of each loop around a block, outermost first."""
        contraction = self.contraction
        steps = dict.fromkeys(contraction.batch, 1) | {contraction.lanes: self.group}
        steps |= dict.fromkeys(contraction.outer, 1) | dict(self.block)
        return [(axis, self.extent(axis), step) for axis, step in steps.items()]

    def nanoseconds(self) -> float:
        """The busiest of the tensor engine, the vector engine, a DMA engine and the descriptor queue."""
        contraction, target, size = self.contraction, self.target, ELEMENT_BYTES[self.element]
        trips = {axis: ceil_div(extent, step) for axis, extent, step in self.loops()}
        blocks = prod(trips.values())
        groups = (
            prod(trips[axis] for axis in (*contraction.batch, contraction.lanes))
            if self.is_resident
            else blocks
        )
        stores = blocks // trips[contraction.lanes] * ceil_div(self.extent(contraction.lanes), self.lane_size)
        banks = stores * prod(ceil_div(self.block[axis], step) for axis, step in self.bank.items())
        points = prod(self.extent(axis) for axis, _, _ in self.loops()) / self.extent(contraction.lanes)
        points *= ceil_div(self.extent(contraction.lanes), self.lane_size)
        cycles = max(points, banks * min(self.lane_size, target.min_interval_cycles)) / self.bands
        tensor = cycles * self.chain * (target.fp32_matmul_slowdown if size == 4 else 1) / target.tensor_ghz

        def moved(count: float, partitions: int, run: int) -> float:
            busiest = min(partitions, target.partitions // target.dma_engines)
            return (
                count
                * busiest
                * size
                * (1 + target.dma_overhead_bytes / (run * size))
                / target.dma_bytes_per_ns
            )

        dma = moved(
            points,
            self.lane_size,
            prod(self.block.values()) if self._has_whole_rows else self.block[contraction.columns],
        )
        transfers, vector = stores * 2.0, 0.0
        row_run = self._points[1] if self._has_short_rows else self.window_size(contraction.columns)
        for operand, loads, count, row in (
            *((each, groups * self.slots, self._points[0], self.group) for each in self.stationaries),
            *((each, blocks * self.slots, self._points[1], row_run) for each in self.movings),
        ):
            if operand.staged and self.is_resident:
                tiles = (
                    groups
                    * ceil_div(self.group, self.lane_size)
                    * ceil_div(self.extent(contraction.channels), self.channel_size)
                )
                dma += moved(
                    tiles * operand.staged[0] * self.lane_size,
                    self.channel_size,
                    operand.staged[0] * self.lane_size,
                )
                transfers += tiles + bool(self.stacked) * loads * self.stack_size
                vector += loads * count * self.stack_size / target.vector_ghz
                continue
            for across, along in operand.strides:
                run = row if 0 < along <= TUNING.dense_stride else self.channel_size if across == 1 else 1
                dma += moved(loads * count, self.channel_size * self.stack_size, run)
                transfers += loads * self.stack_size
            passes = (
                operand.is_padded * size / 4
                if operand.is_direct
                else operand.scratch_bytes / 8 * self.stack_size
            )
            vector += loads * count * passes / target.vector_ghz
        times = tensor * len(self.pairs), dma, vector, transfers * target.dma_descriptor_ns
        # The engines never overlap perfectly, and least of all without room for a second block.
        return max(times) + sum(times) * (
            TUNING.exposed if self.fits(copies=2) else TUNING.exposed_unbuffered
        )

    def cost(self) -> float:
        """One text serves both launches, so two cores that cannot share the work count against it."""
        share = min(busier_share(extent, step) for _, extent, step in self.loops())
        return self.nanoseconds() * (1 + share)


def shapes_for(
    contraction: Contraction, epilogue: ex.Expr, memories: Mapping[str, Memory], target: TrainiumTarget
) -> Iterator[Plan]:
    """A plan for each way to serve the taps, still without its sizes."""
    sums = (contraction, *contraction.twins)
    elements = {narrowest(operand, memories) for each in sums for operand in (each.stationary, each.moving)}
    element = elements.pop() if len(elements) == 1 else "f32"
    for number, each in enumerate(sums):
        epilogue = replaced(epilogue, each.fold, Held("sum", (Affine.of(number),), type="f32"))
    for windows, stacked in _roles(contraction, target):
        renamed = {window.axis: window.name for window in windows}
        stationary_axes = (contraction.channels, *(window.tap for window in windows), contraction.lanes)
        moving_axes = (contraction.channels, *(renamed.get(axis, axis) for axis in contraction.moving_axes))
        pairs = []
        for each in sums:
            moving = reduce(lambda value, window: window.restated(value), windows, each.moving)
            stationary = Operand.of(each.stationary, stationary_axes, element, memories)
            stationary = replace(stationary, staged=_staging(stationary, contraction, memories))
            pairs.append((stationary, Operand.of(moving, moving_axes, element, memories)))
        yield Plan(
            contraction, target, element, tuple(pairs), windows, stacked, bytes_per_point(epilogue), {}, {}, 0
        )


def _staging(
    operand: Operand, contraction: Contraction, memories: Mapping[str, Memory]
) -> tuple[int, bool] | None:
    if not operand.is_direct or not isinstance(read := operand.value, ex.Read):
        return None
    names, memory = [index.name for index in read.indices], memories[read.source]
    if contraction.channels not in names or contraction.lanes not in names:
        return None
    channels, lanes = names.index(contraction.channels), names.index(contraction.lanes)
    last, taps = max(channels, lanes), contraction.fold.extents.keys() - {contraction.channels}
    count = prod(memory.shape[last + 1 :])
    others = [index for n, index in enumerate(read.indices[:last]) if n not in (channels, lanes)]
    is_apart = all(index.names <= taps for index in read.indices[last + 1 :]) and not any(
        index.names & contraction.fold.extents.keys() or contraction.lanes in index.names for index in others
    )
    is_whole = memory.ranges == tuple(map(range, memory.shape))
    return (count, lanes < channels) if is_apart and is_whole and 1 < count <= TUNING.staged_taps else None


def best_plan(shapes: Iterable[Plan]) -> Plan | None:
    """Of those whose chains of matmuls are short enough to stay accurate, if any is."""
    plans = (plan for shape in shapes for plan in _sizes(shape))
    return min(plans, key=lambda plan: (plan.chain > TUNING.matmul_chain, plan.cost()), default=None)


def _roles(
    contraction: Contraction, target: TrainiumTarget
) -> Iterator[tuple[tuple[Window, ...], tuple[str, ...]]]:
    """Which taps to serve from a window, and which to stack."""
    possible = contraction.windows()
    may_stack = 2 * contraction.extents[contraction.channels] <= target.partitions
    for chosen in product((True, False), repeat=len(possible)):
        windows = tuple(window for window, is_chosen in zip(possible, chosen, strict=True) if is_chosen)
        rest = tuple(tap for tap in contraction.taps if all(tap != window.tap for window in windows))
        for count in range(min(len(rest), TUNING.stacked_axes) + 1 if may_stack else 1):
            yield windows, rest[len(rest) - count :]


def _sizes(plan: Plan) -> Iterator[Plan]:
    """The plans that fit, with the largest PSUM tile for which any does."""
    contraction, limit = plan.contraction, plan.target.moving_max
    while limit:
        bank = {contraction.columns: even_size(plan.extent(contraction.columns), limit)}
        if contraction.rows:
            bank = {
                contraction.rows: even_size(
                    plan.extent(contraction.rows), limit // bank[contraction.columns]
                ),
                **bank,
            }
        fitting = [replace(plan, bank=bank, block=bank, group=plan.lane_size, is_resident=False)]
        for *block, group in product(
            *(
                _multiples(plan.extent(a), size)
                for a, size in {**bank, contraction.lanes: plan.lane_size}.items()
            )
        ):
            fitting.append(replace(plan, bank=bank, block=dict(zip(bank, block, strict=True)), group=group))
        if fitting := [candidate for candidate in fitting if candidate.fits()]:
            yield from fitting
            return
        limit //= 2


def _multiples(extent: int, unit: int) -> list[int]:
    """Some multiples of `unit`, each of which cuts `extent` into nearly equal parts."""
    units = ceil_div(extent, unit)
    counts = {even_size(units, limit) for limit in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, ceil_div(units, 2))}
    return [min(extent, count * unit) for count in sorted(counts) if count <= 32]
