"""The loops of a part whose sum runs on the tensor engine. The rest of it is applied as PSUM drains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.contractions import NO_CHANNEL, Contraction
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.matmul_plan import Operand, Plan, plan_for
from sure_ir.targets.trainium.nodes import divided, guarded, shared_nodes
from sure_ir.targets.trainium.parts import Part, refusal
from sure_ir.targets.trainium.regions import (
    COLUMN,
    LANE,
    Place,
    Span,
    Tile,
    allocate,
    best_shared,
    bounds_on,
    cut,
    cuts,
    offsets,
    view,
)
from sure_ir.targets.trainium.transfers import Memory

_TAP, _DEPTH = "stacked.tap", "stacked.channel"


def build_matmul_stage(
    builder: Builder, memories: Mapping[str, Memory], part: Part, contraction: Contraction, around: Tile
) -> None:
    plan = plan_for(contraction, part.body, memories, builder.target)
    if plan is None:
        raise refusal(
            part.target, part.location, "no tile of it fits in SBUF", "split it into several systems"
        )
    _Matmul(builder, memories, part, contraction, plan).build(around)


@dataclass(frozen=True)
class _Resident:
    """An operand in SBUF, as (partitions, slots, free axes...), and the points that it was loaded for."""

    operand: Operand
    buffer: SSAValue
    tile: Tile

    def place(self, partition: Affine, slot: Affine) -> Place:
        return Place(self.buffer, (partition, slot, *offsets(self.tile, self.operand.free)))


@dataclass(frozen=True)
class _Matmul:
    builder: Builder
    memories: Mapping[str, Memory]
    part: Part
    contraction: Contraction
    plan: Plan

    def build(self, around: Tile) -> None:
        builder, contraction, plan = self.builder, self.contraction, self.plan
        summed = {axis: range(extent) for axis, extent in contraction.fold.axes} | {
            _TAP: range(plan.stack_total)
        }
        ranges = {**self.part.axes, **summed, **dict.fromkeys((LANE, COLUMN, NO_CHANNEL), range(1))}
        whole = around.with_spans({axis: Span.over(values) for axis, values in ranges.items()})
        steps, shared = [(axis, step) for axis, _, step in plan.loops()], best_shared(plan.loops())
        split = len(contraction.batch) + 1
        with cuts(builder, whole, dict(steps[:split]), shared) as group:
            stationary = self._resident(plan.stationary, group, "stationary")
            with cuts(builder, group, dict(steps[split:]), shared) as block:
                block = block.with_spans({tap: self._live(block, tap, 1) for tap in plan.looped})
                moving = self._resident(plan.moving, self._with_windows(block), "moving")
                with cut(
                    builder,
                    contraction.lanes,
                    block.spans[contraction.lanes],
                    plan.lane_size,
                    f"{contraction.lanes}1",
                ) as lanes:
                    self._block(block.with_spans({contraction.lanes: lanes}), stationary, moving)

    def _evaluator(self, tile: Tile, root: ex.Expr) -> Evaluator:
        return Evaluator(self.builder, self.memories, tile, tile.free_size, shared_nodes(root))

    def _live(self, tile: Tile, axis: str, step: int) -> Span:
        """The steps along a summed axis whose products are not all 0. One is always left, to clear PSUM."""
        builder, span = self.builder, tile.spans[axis]
        guards = [guard for guard in self.contraction.guards if not divided([guard])]
        starts, stops = bounds_on(tile, axis, transfers.open_guards(builder, tile, guards))
        first = builder.least([builder.greatest(starts), span.stop - 1], f"{axis}_first")
        first = first // step * step
        end = builder.greatest([builder.least(stops), first + 1], f"{axis}_end")
        return Span(first, end, span.size)

    def _with_windows(self, block: Tile) -> Tile:
        spans = {}
        for window in self.plan.windows:
            start, stop = block.lowest(window.position), block.highest(window.position) + 1
            spans[window.name] = Span(start, stop, self.plan.window_size(window.axis))
        return block.with_spans(spans)

    @contextmanager
    def _slots(self, tile: Tile, channels: Span | None = None) -> Iterator[tuple[Tile, Affine]]:
        """Loop over the slots, or over those that hold `channels`."""
        builder, plan, axis = self.builder, self.plan, self.contraction.channels
        with ExitStack() as loops:
            spans, slot, every = {axis: tile.spans[axis]}, Affine(), tile.spans[axis]
            if every.size > plan.channel_size:
                size, wanted = plan.channel_size, channels or every
                starts = range(0, every.size, size)
                start = loops.enter_context(
                    builder.loop(
                        f"{axis}0", wanted.start, wanted.stop, Affine.of(size), range(starts[-1] + 1)
                    )
                )
                spans[axis], slot = (
                    Span(start, builder.least([start + size, every.stop], f"{axis}0_end"), size),
                    start // size,
                )
            for tap, size in {**dict.fromkeys(plan.looped, 1), _TAP: plan.stack_size}.items():
                count = len(range(0, tile.spans[tap].size, size))
                spans[tap] = (
                    loops.enter_context(cut(builder, tap, tile.spans[tap], size))
                    if count > 1
                    else tile.spans[tap]
                )
                slot = slot * count + spans[tap].start // size
            yield tile.with_spans(spans), slot if plan.is_resident else Affine()

    def _resident(self, operand: Operand, tile: Tile, role: str) -> _Resident:
        plan, reads = self.plan, ex.reads(operand.value)
        shape = [plan.channel_size * plan.stack_size, plan.slots if plan.is_resident else 1]
        shape += [tile.spans[axis].size for axis in operand.free]
        shape[-1] = plan.row_length(operand, shape[-1])
        label = f"{reads[0].source}_{role}" if reads else role
        resident = _Resident(operand, self.builder.alloc(label, "sbuf", shape, plan.element), tile)
        if plan.is_resident:
            with self._slots(tile) as (piece, slot):
                self._load(resident, piece, slot)
        return resident

    def _load(self, resident: _Resident, piece: Tile, slot: Affine) -> None:
        builder, operand, channels = self.builder, resident.operand, self.contraction.channels
        tile = piece.with_spans({axis: resident.tile.spans[axis] for axis in operand.free}).along(
            channels, *operand.free
        )
        (channel,), taps = offsets(tile, [channels]), tile.spans[_TAP]
        if not self.plan.stacked:
            self._evaluator(tile, operand.value).compute(operand.value, resident.place(channel, slot))
            return
        # Engines cannot start at just any partition, but DMA can, so the taps lie without gaps.
        guards, read = guarded(operand.value)
        if operand.is_direct and isinstance(read, ex.Read):
            guards += self.memories[read.source].limits(read.indices)
            with builder.unless(tile.inside(where(guards)) if not divided(guards) else Domain(())):
                transfers.fill(
                    builder, resident.place(Affine.of(_DEPTH), slot), self._deep(tile, *operand.free), 0
                )
        with cut(builder, _TAP, taps, 1, "tap") as tap:
            one = tile.with_spans(self._stacked_at(tap.start))
            place = resident.place(channel + (tap.start - taps.start) * self.plan.channel_size, slot)
            if operand.is_direct and isinstance(read, ex.Read):
                transfers.transfer(
                    builder, place, self.memories[read.source].place(read.indices), one, guards
                )
            else:
                value = self._evaluator(one, operand.value).result(
                    operand.value, "tap_tile", self.plan.element
                )
                transfers.transfer(builder, place, value, one, ())

    def _stacked_at(self, position: Affine) -> dict[str, Span]:
        spans, below = {}, self.plan.stack_total
        for tap in self.plan.stacked:
            extent, is_first = self.plan.extent(tap), below == self.plan.stack_total
            below //= extent
            spans[tap] = Span.at(
                self.builder.let(tap, position // below if is_first else position // below % extent)
            )
        return spans

    def _deep(self, piece: Tile, *free: str) -> Tile:
        """A tile whose first axis counts all the partitions that a slot fills."""
        plan, channels = self.plan, piece.spans[self.contraction.channels]
        depth = piece.spans[_TAP].count * plan.channel_size if plan.stacked else channels.count
        return piece.with_spans({_DEPTH: Span(Affine(), depth, plan.channel_size * plan.stack_size)}).along(
            _DEPTH, *free
        )

    def _block(self, block: Tile, stationary: _Resident, moving: _Resident) -> None:
        builder, contraction, plan, part = self.builder, self.contraction, self.plan, self.part
        memory, axes = self.memories[part.target], (contraction.lanes, *contraction.moving_axes)
        varying = {*contraction.moving_axes, *contraction.fold.extents}
        fixed = Tile({name: span for name, span in block.spans.items() if name not in varying})
        columns = self._evaluator(fixed.along(contraction.lanes), part.body)
        columns.hoist(part.body, skipped=contraction.fold)
        result = allocate(builder, block.along(*axes), f"{part.target}_block", memory.element)
        steps = {**plan.bank, plan.band_axis: plan.bank[plan.band_axis] * plan.bands}
        with self._pieces(block, steps, "1") as bank:
            shape = [plan.band_width * (plan.bands - 1) + plan.lane_size, *plan.bank.values()]
            psum = builder.alloc(f"{part.target}_sum", "psum", shape, "f32")
            with builder.when(bank.touches(self._needed())):
                self._accumulate(bank, psum, stationary, moving)
            with self._bands(bank, psum) as (band, sums, _):
                self._drain(columns.within(band.along(*axes)), sums, result)
        transfers.transfer(builder, memory.place(part.subscripts), result, block.along(*axes), part.guards)

    def _needed(self) -> Domain:
        """The points that use the sum."""
        body = self.part.body
        return (
            body.condition
            if isinstance(body, ex.If) and self.contraction.fold not in ex.walk(body.otherwise)
            else Domain()
        )

    @contextmanager
    def _pieces(self, tile: Tile, sizes: Mapping[str, int], suffix: str) -> Iterator[Tile]:
        with ExitStack() as loops:
            several = {axis: size for axis, size in sizes.items() if size < tile.spans[axis].size}
            yield tile.with_spans(
                {
                    a: loops.enter_context(cut(self.builder, a, tile.spans[a], n, a + suffix))
                    for a, n in several.items()
                }
            )

    @contextmanager
    def _bands(self, bank: Tile, psum: SSAValue) -> Iterator[tuple[Tile, Place, Affine]]:
        """Loop over the bands: the points of each, its part of PSUM, and its first column in the array."""
        plan, axis = self.plan, self.plan.band_axis
        with self._pieces(bank, {axis: plan.bank[axis]}, "2") as band:
            column = (band.spans[axis].start - bank.spans[axis].start) // plan.bank[axis] * plan.band_width
            column = self.builder.let("band", column)
            lane, *free = offsets(band, (self.contraction.lanes, *plan.bank))
            yield band, Place(psum, (lane + column, *free)), column

    def _accumulate(self, bank: Tile, psum: SSAValue, stationary: _Resident, moving: _Resident) -> None:
        builder, contraction, plan = self.builder, self.contraction, self.plan
        channels = self._live(bank, contraction.channels, plan.channel_size)
        with self._slots(bank, channels) as (piece, slot):
            if not plan.is_resident:
                self._load(stationary, piece, slot)
                self._load(moving, piece, slot)
            with cuts(builder, piece, {window.tap: 1 for window in plan.windows}) as step:
                firsts = {
                    axis: bank.spans[axis].start
                    for axis in (*plan.looped, _TAP, *(w.tap for w in plan.windows))
                }
                if plan.extent(contraction.channels) > plan.channel_size:
                    firsts[contraction.channels] = channels.start
                is_later = Domain(
                    tuple((Constraint(step.spans[a].start - first - 1),) for a, first in firsts.items())
                )
                positions = {window.name: window.position for window in plan.windows}
                left, right = (operand.place(Affine.of(_DEPTH), slot) for operand in (stationary, moving))
                right = right.substitute(positions)
                with self._bands(step, psum) as (band, sums, column):
                    builder.op(
                        isa.MatmulOp,
                        view(builder, sums, band.along(contraction.lanes, *contraction.moving_axes)),
                        view(builder, left, self._deep(band, contraction.lanes)),
                        view(builder, right, self._deep(band, *contraction.moving_axes)),
                        builder.truth(is_later),
                        builder.index(column) if plan.bands > 1 else None,
                        band=plan.band_width if plan.bands > 1 else None,
                    )

    def _drain(self, evaluator: Evaluator, sums: Place, result: Place) -> None:
        fold, tile = self.contraction.fold, evaluator.tile
        if self.plan.bands > 1:
            # Only a plain copy may move values from the partitions of a band to those of the result.
            moved = result if self.part.body == fold else allocate(self.builder, tile, "sums")
            transfers.copy(self.builder, moved, sums, tile)
            sums = moved
        if sums is not result:
            evaluator.known[fold] = sums
            evaluator.compute(self.part.body, result)
