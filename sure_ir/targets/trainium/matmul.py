"""The loops of a part whose sum runs on the tensor engine. The rest of it is applied as PSUM drains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from math import prod

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium import transfers, transposes
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.contractions import NO_CHANNEL, Contraction
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.guards import ceil_div, where
from sure_ir.targets.trainium.matmul_plan import Operand, Plan
from sure_ir.targets.trainium.nodes import Fold, contains, divided, guarded, is_arithmetic, real, shared_nodes
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.phases import Phase
from sure_ir.targets.trainium.regions import (
    COLUMN,
    LANE,
    Place,
    Span,
    Tile,
    allocate,
    best_shared,
    cut,
    cuts,
    live_span,
    offsets,
    staggered,
    view,
)
from sure_ir.targets.trainium.site import Site
from sure_ir.targets.trainium.transfers import Memory

_TAP, _DEPTH, _MOMENT = "stacked.tap", "stacked.channel", "moment.number"


def build_matmul(site: Site, part: Part, plan: Plan) -> None:
    builder, memory, own = site.builder, site.memories[part.target], _Matmul.of(site, part, plan)
    with _blocks(site, [own]) as (block,):
        tile = block.along(plan.contraction.lanes, *plan.contraction.moving_axes)
        result = allocate(builder, tile, f"{part.target}_block", memory.element)
        own.compute(block, result)
        transfers.transfer(builder, memory.place(part.subscripts), result, tile, part.guards)
        if part.moments:
            own.store_moments(block, result, site.memories[part.moments[1]])


def build_interleaved(site: Site, part: Part, phases: Sequence[tuple[Phase, Plan]]) -> None:
    """Each phase fills its elements of one block of the result, which is then stored in whole rows."""
    builder, memory, (first, plan) = site.builder, site.memories[part.target], phases[0]
    members = [_Matmul.of(site, phase.part, own) for phase, own in phases]
    free = [axis for axis in part.axes if axis in (*plan.contraction.moving_axes, *first.positions)]
    with _blocks(site, members) as blocks:
        spans = {}
        for axis, position in first.positions.items():
            period, start = position.coefficient(axis), blocks[0].first(position)
            stop = builder.least(
                [start + blocks[0].spans[axis].count * period, Affine.of(part.axes[axis].stop)]
            )
            spans[axis] = Span(start, stop, blocks[0].spans[axis].size * period)
        tile = blocks[0].with_spans(spans).along(plan.contraction.lanes, *free)
        result = allocate(builder, tile, f"{part.target}_block", memory.element)
        for (phase, _), member, block in zip(phases, members, blocks, strict=True):
            member.compute(block, result.substitute(phase.positions))
        transfers.transfer(builder, memory.place(part.subscripts), result, tile, part.guards)


@contextmanager
def _blocks(site: Site, members: Sequence[_Matmul]) -> Iterator[list[Tile]]:
    """Loop over the blocks of products that are tiled alike, with the operands of each in SBUF."""
    builder, plan, lanes = site.builder, members[0].plan, members[0].contraction.lanes
    ranges = {**members[0].part.axes, **dict.fromkeys((LANE, COLUMN, NO_CHANNEL), range(1))}
    whole = site.around.with_spans({axis: Span.over(values) for axis, values in ranges.items()})
    steps, shared = [(axis, step) for axis, _, step in plan.loops()], site.shared(best_shared(plan.loops()))
    split = len(plan.contraction.batch) + 1
    with cuts(builder, whole, dict(steps[:split]), shared) as group:
        for member in members:
            member.load_stationary(group)
        with cuts(builder, group, dict(steps[split:]), shared) as block:
            if all(member.may_stagger for member in members):
                block = staggered(builder, block, lanes, dict(steps), shared)
            blocks = [member.load_moving(block) for member in members]
            with cut(builder, lanes, block.spans[lanes], plan.lane_size, f"{lanes}1") as span:
                yield [each.with_spans({lanes: span}) for each in blocks]


def moments_shape(plan: Plan) -> tuple[int, int]:
    """How many blocks a lane has, and how many numbers each leaves: six for each of its PSUM tiles."""
    blocks = prod(
        ceil_div(extent, step) for axis, extent, step in plan.loops() if axis != plan.contraction.lanes
    )
    return blocks, 6 * prod(ceil_div(plan.block[axis], size) for axis, size in plan.bank.items())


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
    residents: dict[Operand, _Resident] = field(default_factory=dict)

    @staticmethod
    def of(site: Site, part: Part, plan: Plan) -> _Matmul:
        return _Matmul(site.builder, site.memories, part, plan.contraction, plan)

    @property
    def folds(self) -> list[Fold]:
        return [each.fold for each in (self.contraction, *self.contraction.twins)]

    @property
    def may_stagger(self) -> bool:
        """Sums leave their bands by a copy, which may as well go to any partitions."""
        epilogue = ex.rewrite(self.part.body, lambda node: real(1) if node in self.folds else node)
        return self.plan.bands > 1 and is_arithmetic(epilogue)

    def with_sums(self, tile: Tile) -> Tile:
        extents = {**self.contraction.fold.extents, _TAP: self.plan.stack_total}
        return tile.with_spans({axis: Span.over(range(extent)) for axis, extent in extents.items()})

    def load_stationary(self, group: Tile) -> None:
        group = self.with_sums(group)
        self.residents.update(
            {each: self._resident(each, group, "stationary") for each in self.plan.stationaries}
        )

    def load_moving(self, block: Tile) -> Tile:
        """Gives the block with the summed axes that count in it."""
        block = self.with_sums(block)
        block = block.with_spans({tap: self._live(block, tap, 1) for tap in self.plan.looped})
        windows = self._with_windows(block)
        self.residents.update({each: self._resident(each, windows, "moving") for each in self.plan.movings})
        return block

    def _evaluator(self, tile: Tile, root: ex.Expr) -> Evaluator:
        return Evaluator(self.builder, self.memories, tile, tile.free_size, shared=shared_nodes(root))

    def _live(self, tile: Tile, axis: str, step: int) -> Span:
        """The steps along a summed axis whose products are not all 0. One is always left, to clear PSUM."""
        guards = [guard for guard in self.contraction.guards if not divided([guard])]
        return live_span(self.builder, tile, axis, transfers.open_guards(self.builder, tile, guards), step)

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
            if operand.staged:
                self._load_filter(resident)
            else:
                with self._slots(tile) as (piece, slot):
                    self._load(resident, piece, slot)
        return resident

    def _load_filter(self, resident: _Resident) -> None:
        """Load all the taps of a filter as they lie in HBM, and move each to its slot on chip."""
        builder, plan, read = self.builder, self.plan, resident.operand.value
        assert isinstance(read, ex.Read) and resident.operand.staged
        channels, lanes, memory = (
            self.contraction.channels,
            self.contraction.lanes,
            self.memories[read.source],
        )
        axes = (lanes, channels) if resident.operand.staged[1] else (channels, lanes)
        first = 1 + [index.name for index in read.indices].index(axes[1])
        taps = {f"filter.{n}": Span.over(range(extent)) for n, extent in enumerate(memory.shape[first:])}
        with self._pieces(resident.tile, {channels: plan.channel_size, lanes: plan.lane_size}, "1") as piece:
            box = piece.with_spans(taps)
            shape = [box.spans[axis].size for axis in (*axes, *taps)]
            filters = Place(
                builder.alloc(f"{read.source}_taps", "sbuf", shape, plan.element),
                offsets(box, (*axes, *taps)),
            )
            whole = memory.place((*read.indices[:first], *variables(taps)))
            builder.op(
                isa.DmaOp, *(view(builder, each, box.along(*axes, *taps)) for each in (filters, whole))
            )
            filters = filters.substitute(dict(zip(taps, read.indices[first:], strict=True)))
            own = resident.tile.with_spans({lanes: piece.spans[lanes]})
            steps = {window.tap: 1 for window in plan.windows}
            with self._slots(own, piece.spans[channels]) as (each, slot), cuts(builder, each, steps) as step:
                stack = step.spans[_TAP]
                with cut(builder, _TAP, stack, 1, "tap") as tap:
                    # The slot's own span of channels is the piece's.
                    one = step.with_spans({**self._stacked_at(tap.start), channels: piece.spans[channels]})
                    (channel,), tile = offsets(one, [channels]), replace(one, axes=(channels, lanes))
                    place = resident.place(channel + (tap.start - stack.start) * plan.channel_size, slot)
                    landing = allocate(builder, tile, "tap_tile", plan.element) if plan.stacked else place
                    if axes[0] == lanes:
                        transposes.by_matmul(builder, landing, filters, replace(one, axes=axes))
                    else:
                        transfers.copy(builder, landing, filters, tile)
                    if plan.stacked:
                        transfers.transfer(builder, place, landing, tile, ())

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

    def compute(self, block: Tile, result: Place) -> None:
        builder, contraction, plan, part = self.builder, self.contraction, self.plan, self.part
        folds, residents, axes = self.folds, self.residents, (contraction.lanes, *contraction.moving_axes)
        varying = {*contraction.moving_axes, *contraction.fold.extents}
        fixed = replace(
            block, spans={name: span for name, span in block.spans.items() if name not in varying}
        )
        columns = self._evaluator(fixed.along(contraction.lanes), part.body)
        columns.hoist(part.body, skipped=folds)
        steps = {**plan.bank, plan.band_axis: plan.bank[plan.band_axis] * plan.bands}
        shape = [plan.band_width * (plan.bands - 1) + plan.lane_size, *plan.bank.values()]
        with self._pieces(block, steps, "1") as bank:
            banks = [builder.alloc(f"{part.target}_sum", "psum", shape, "f32") for _ in folds]
            with builder.when(bank.touches(self._needed())):
                for psum, (stationary, moving) in zip(banks, plan.pairs, strict=True):
                    self._accumulate(bank, psum, residents[stationary], residents[moving])
            with self._bands(bank, banks[0]) as (band, sums, _):
                places = {fold: replace(sums, buffer=psum) for fold, psum in zip(folds, banks, strict=True)}
                self._drain(columns.within(band.along(*axes)), places, result)

    def store_moments(self, block: Tile, result: Place, memory: Memory) -> None:
        builder, plan, lanes = self.builder, self.plan, self.contraction.lanes
        number, (_, width) = Affine(), moments_shape(plan)
        for axis, extent, step in plan.loops():
            if axis != lanes:
                number = (
                    number * ceil_div(extent, step)
                    + (block.spans[axis].start - self.part.axes.get(axis, range(1)).start) // step
                )
        row = block.with_spans({_MOMENT: Span.over(range(width))}).along(lanes, _MOMENT)
        moments = allocate(builder, row, "moments")
        if any(plan.extent(axis) % size for axis, size in plan.block.items()):
            transfers.fill(builder, moments, row, 0)
        with self._pieces(block, plan.bank, "1") as piece:
            first = Affine()
            for axis, size in plan.bank.items():
                first = (
                    first * ceil_div(plan.block[axis], size)
                    + (piece.spans[axis].start - block.spans[axis].start) // size
                )
            six = row.with_spans({_MOMENT: Span(first * 6, first * 6 + 6, 6)})
            builder.op(
                isa.MomentsOp,
                view(builder, moments, six),
                view(builder, result, piece.along(lanes, *plan.bank)),
            )
        transfers.transfer(
            builder, memory.place([Affine.of(lanes), number * width + Affine.of(_MOMENT)]), moments, row, ()
        )

    def _needed(self) -> Domain:
        """The points that use the sum."""
        body = self.part.body
        return body.condition if isinstance(body, ex.If) and not contains(body.otherwise, Fold) else Domain()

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

    def _drain(self, evaluator: Evaluator, sums: Mapping[Fold, Place], result: Place) -> None:
        builder, tile, body = self.builder, evaluator.tile, self.part.body
        evaluator.known.update(sums.items())
        # Only a plain copy may move values from the partitions of a band to those of the result.
        for fold, place in sums.items() if self.plan.bands > 1 else ():
            moved = evaluator.known[fold] = result if body == fold else allocate(builder, tile, "sums")
            engine = "scalar" if body == fold else None
            builder.op(isa.CopyOp, view(builder, moved, tile), view(builder, place, tile), engine=engine)
        if evaluator.known.get(body) is not result:
            evaluator.compute(body, result)
