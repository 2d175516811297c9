"""The ways to build one part, with their numbers as the IR shows them. A cycle here is a nanosecond."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Self

from sure_ir.analysis.stages.methods import Method, UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile.base import ELEMENT_BYTES
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import batches, vector
from sure_ir.targets.trainium.contractions import Contraction, contractions_in
from sure_ir.targets.trainium.matmul import build_interleaved, build_matmul, moments_shape
from sure_ir.targets.trainium.matmul_plan import Plan, best_plan, shapes_for
from sure_ir.targets.trainium.nodes import Fold, divided, guarded_factors, outermost_folds, scan_axes
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.phases import Phase, inner_periods, phases_of
from sure_ir.targets.trainium.regions import LANE
from sure_ir.targets.trainium.site import Site
from sure_ir.targets.trainium.transposing import (
    Pieces,
    Transposing,
    build_transposing,
    likely_pieces,
    ways_to_transpose,
)

_ALTERNATIVES = 3


def spelled(axis: str) -> str:
    """The indices that the compiler makes up have a dot, which a name in the IR cannot."""
    return axis.replace(".", "_")


def _axis(name: str, legal: Iterable[str], role: str) -> str:
    by_spelling = {spelled(axis): axis for axis in legal}
    if name not in by_spelling:
        raise UnsuitableError(f"'{name}' cannot be {role}; {', '.join(by_spelling) or 'no index'} can")
    return by_spelling[name]


def _require_sizes(sizes: Sequence[int], count: int, option: str) -> None:
    if len(sizes) != count or min(sizes, default=1) < 1:
        raise UnsuitableError(f"{option} takes {count} positive number{'s' * (count != 1)}")


def is_quick_enough(nanoseconds: float, site: Site, part: Part) -> bool:
    """Whether no other method is worth a trial, as this one is near what HBM or the tensor engine needs."""
    target, sources = site.target, {read.source for read in ex.reads(part.body)}
    memories = [site.memories[name] for name in (*sources, part.target)]
    size = sum(prod(memory.shape) * ELEMENT_BYTES[memory.element] for memory in memories)
    points = prod(map(len, part.axes.values()))
    products = points * sum(fold.volume for fold in outermost_folds(part.body))
    peak = target.partitions * target.stationary_max * target.tensor_ghz
    is_wide = any(ELEMENT_BYTES[site.memories[name].element] > 2 for name in sources)
    floor = max(size / target.dma_bytes_per_ns / target.dma_engines, products / peak * (1 + 3 * is_wide))
    return nanoseconds <= max(TUNING.worth_search_ns, TUNING.near_floor * floor)


@dataclass(frozen=True)
class PartMethod(Method[Site, Part]):
    def check(self, context: Site, work: Part) -> float:
        return context.modelled(lambda: self.emit(context, work))

    @classmethod
    def tried(cls, methods: Iterable[Self], site: Site, part: Part) -> Iterator[tuple[Self, float]]:
        """Those that are legal, until one is quick enough."""
        reason, is_found = UnsuitableError("no tile of it fits in SBUF"), False
        for method in methods:
            try:
                nanoseconds = method.check(site, part)
            except UnsuitableError as error:
                reason = error
                continue
            is_found = True
            yield method, nanoseconds
            if is_quick_enough(nanoseconds, site, part):
                return
        if not is_found:
            raise reason


@dataclass(frozen=True)
class Vector(PartMethod):
    """On the vector and scalar engines, with `tile` points of each `free` axis at a time."""

    name = "vector"

    partitions: str
    free: tuple[str, ...]
    tile: tuple[int, ...]
    points: int
    """The most that a partition holds of a value, with the axes of reductions."""

    @classmethod
    def candidates(cls, context: Site, work: Part) -> Iterable[tuple[Self, float]]:
        if (room := vector.room_for(work, context.target)) < 2:
            raise UnsuitableError("its values do not fit in SBUF")
        layouts = [vector.layout_for(work, lanes, room) for lanes in vector.lane_axes(work)[:_ALTERNATIVES]]
        # A long sum may fill a tile better than the few results that slide along it.
        longest = max((fold.volume for fold in outermost_folds(work.body)), default=0)
        if 1 < prod(layouts[0].free.values()) < min(longest, TUNING.short_fold) and not scan_axes(work.body):
            layouts.append(replace(layouts[0], free={}))
        methods = (
            cls(spelled(e.lanes), tuple(map(spelled, e.free)), tuple(e.free.values()), room) for e in layouts
        )
        return cls.tried(methods, context, work)

    def emit(self, context: Site, work: Part) -> None:
        lanes = _axis(self.partitions, vector.lane_axes(work), "along the partitions")
        usable = [axis for axis in vector.free_axes(work) if axis != lanes]
        free = [_axis(name, usable, "a free axis") for name in self.free]
        _require_sizes(self.tile, len(free), "tile")
        if free != [axis for axis in usable if axis in free] or len(free) > FREE_AXES:
            raise UnsuitableError(f"free takes up to {FREE_AXES} axes, in the order of the result")
        sizes = {axis: min(size, len(work.axes[axis])) for axis, size in zip(free, self.tile, strict=True)}
        if not prod(sizes.values()) <= self.points <= context.target.axis_stride_max:
            raise UnsuitableError(f"points must hold a tile, and be at most {context.target.axis_stride_max}")
        for axis, period in inner_periods(work).items():
            if 1 < sizes.get(axis, 1) < len(work.axes[axis]) and sizes[axis] % period:
                raise UnsuitableError(f"a tile of '{axis}' must be a multiple of {period}")
        vector.build_vector(context, work, vector.Layout(lanes, sizes, self.points))


@dataclass(frozen=True)
class Rows(PartMethod):
    """Whole rows at a time, in passes of `points` along them. What lies between the passes stays on chip."""

    name = "rows"

    partitions: str
    points: int
    kept: int
    """The bytes of a partition for rows and operands that would otherwise be loaded again."""
    batch: int | None = None
    """How many short rows of each partition one transfer moves."""

    @classmethod
    def candidates(cls, context: Site, work: Part) -> Iterable[tuple[Self, float]]:
        lanes, usable = row_lanes(work)[0], context.target.sbuf_usable_bytes
        folds = (
            node for node in ex.walk(*(root.body for root in (*work.beside, work))) if isinstance(node, Fold)
        )
        has_products = any(
            len(set(guarded_factors(fold.term)[1])) > 1 and len(fold.names) > 1 for fold in folds
        )
        points = TUNING.product_points if has_products else TUNING.tile_points
        reason = UnsuitableError()
        # The largest tiles that fit, with as much kept as fits beside them.
        for size, kept in ((1, 2), (2, 2), (2, 4), (4, 4), (8, 8)):
            method = cls(spelled(lanes), points // size, usable // kept + usable // 8 * (kept == 2))
            try:
                found = [(method, method.check(context, work))]
            except UnsuitableError as error:
                reason = error
                continue
            if not has_products and (batch := batches.likely_batch(work, lanes, context.target)) > 1:
                with suppress(UnsuitableError):
                    batched = replace(method, batch=batch)
                    found.append((batched, batched.check(context, work)))
            return found
        raise reason

    def emit(self, context: Site, work: Part) -> None:
        lanes, depth = (
            _axis(self.partitions, row_lanes(work), "along the partitions"),
            context.target.partitions,
        )
        if self.points % depth or not 0 < self.points <= context.target.psum_operand_max:
            raise UnsuitableError(
                f"points must be a multiple of {depth}, up to {context.target.psum_operand_max}"
            )
        most = batches.greatest_batch(work, lanes)
        if self.batch is not None and not 1 < self.batch <= most:
            raise UnsuitableError(
                f"batch must be from 2 to {most}" if most > 1 else "these rows take no batch"
            )
        work, free = batches.in_batches(work, lanes, self.batch) if self.batch else (work, {})
        vector.build_rows(context, work, vector.Layout(lanes, free, self.points), self.kept)


def row_lanes(part: Part) -> list[str]:
    barred = frozenset().union(*(root.stepwise for root in (*part.beside, part)))
    usable = [axis for axis in reversed([*part.rows]) if part.rows[axis] > 1 and axis not in barred]
    return sorted(usable, key=lambda axis: -min(part.rows[axis], len(part.axes[axis]))) or [LANE]


@dataclass(frozen=True)
class Tensor(PartMethod):
    """On the tensor engine. One matmul covers `bank` of the moving axes, and SBUF holds `block` of them."""

    name = "tensor"

    partitions: str
    columns: str
    bank: tuple[int, ...]
    block: tuple[int, ...]
    group: int
    """How many values of `partitions` have their stationary operand in SBUF together."""
    resident: bool
    windows: tuple[str, ...] | None = None
    stacked: tuple[str, ...] | None = None
    moments: bool | None = None

    @classmethod
    def candidates(cls, context: Site, work: Part) -> Iterable[tuple[Self, float]]:
        if not (ways := _likely_ways(work)):
            raise UnsuitableError("it has no sum of products in which each operand has an index of its own")
        plans = (best_plan(shapes_for(way, work.body, context.memories, context.target)) for way in ways)
        return cls.tried((cls._of(plan, work) for plan in plans if plan), context, work)

    @classmethod
    def _of(cls, plan: Plan, part: Part) -> Self:
        way = plan.contraction
        windows, stacked = (
            tuple(spelled(window.tap) for window in plan.windows),
            tuple(map(spelled, plan.stacked)),
        )
        sizes = tuple(plan.bank.values()), tuple(plan.block.values()), plan.group, plan.is_resident
        moments = part.moments is not None and part.moments[0] == way.lanes
        return cls(
            spelled(way.lanes),
            spelled(way.columns),
            *sizes,
            windows or None,
            stacked or None,
            moments or None,
        )

    def plan(self, site: Site, part: Part) -> Plan:
        way = _way(part, self.partitions, self.columns)
        shapes = shapes_for(way, part.body, site.memories, site.target)
        named = ((self._of(shape, part), shape) for shape in shapes)
        taps = self.windows or None, self.stacked or None
        if (
            shape := next((shape for own, shape in named if (own.windows, own.stacked) == taps), None)
        ) is None:
            raise UnsuitableError("those taps cannot be served from windows, or stacked")
        for option, sizes in (("bank", self.bank), ("block", self.block)):
            _require_sizes(sizes, len(way.moving_axes), option)
        extents = [way.extents[axis] for axis in way.moving_axes]
        block = dict(zip(way.moving_axes, map(min, self.block, extents), strict=True))
        bank = dict(zip(way.moving_axes, map(min, self.bank, block.values()), strict=True))
        if prod(bank.values()) > site.target.moving_max:
            raise UnsuitableError(f"a bank of PSUM holds {site.target.moving_max} results")
        plan = replace(
            shape,
            bank=bank,
            block=block,
            group=min(self.group, way.extents[way.lanes]),
            is_resident=self.resident,
        )
        if plan.group < plan.lane_size or not (
            plan.is_resident or (bank == block and plan.group == plan.lane_size)
        ):
            raise UnsuitableError(
                f"group is at least {plan.lane_size}, and a block that is not resident is one bank"
            )
        if not plan.fits():
            raise UnsuitableError("its operands do not fit in SBUF")
        if self.moments and (part.moments is None or part.moments[0] != way.lanes):
            raise UnsuitableError(f"no later stage wants a mean or a variance for each '{self.partitions}'")
        return plan

    def moments_shape(self, site: Site, part: Part) -> tuple[int, int]:
        plan = self.plan(site, part)
        return plan.extent(plan.contraction.lanes), prod(moments_shape(plan))

    def check(self, context: Site, work: Part) -> float:
        if self.moments and work.moments:
            context = context.with_scratch(work.moments[1], self.moments_shape(context, work))
        return super().check(context, work)

    def emit(self, context: Site, work: Part) -> None:
        build_matmul(context, work if self.moments else replace(work, moments=None), self.plan(context, work))


def _likely_ways(part: Part) -> list[Contraction]:
    """Those that fill the most of the array. Of equals, those whose result needs no transposing lead."""

    def filled(way: Contraction) -> int:
        return min(way.extents[way.lanes], 128) * min(
            prod(way.extents[axis] for axis in way.moving_axes), 128
        )

    ways = list(contractions_in(part))
    return [*ways[:1], *sorted(ways[1:], key=filled, reverse=True)][:_ALTERNATIVES]


def _way(part: Part, partitions: str, columns: str) -> Contraction:
    ways = {(spelled(way.lanes), spelled(way.columns)): way for way in contractions_in(part)}
    if (partitions, columns) not in ways:
        pairs = "; ".join(map(" and ".join, ways)) or "none"
        raise UnsuitableError(f"the pairs of partitions and columns that it can take are: {pairs}")
    return ways[partitions, columns]


@dataclass(frozen=True)
class Phases(PartMethod):
    """As `tensor`, with a sum for each phase of a divided axis. The sizes count periods."""

    name = "phases"

    partitions: str
    columns: str
    bank: tuple[int, ...]
    block: tuple[int, ...]
    group: int

    @classmethod
    def candidates(cls, context: Site, work: Part) -> Iterable[tuple[Self, float]]:
        parts, methods = [phase.part for phase in _phases(work)], []
        largest = max(parts, key=lambda part: sum(fold.volume for fold in outermost_folds(part.body)))
        share = replace(context.target, sbuf_usable_bytes=context.target.sbuf_usable_bytes // len(parts))
        for way in _likely_ways(largest):
            if plan := best_plan(islice(shapes_for(way, largest.body, context.memories, share), 1)):
                sizes = tuple(plan.bank.values()), tuple(plan.block.values()), plan.group
                methods.append(cls(spelled(way.lanes), spelled(way.columns), *sizes))
        return cls.tried(methods, context, work)

    def emit(self, context: Site, work: Part) -> None:
        phases, plans = _phases(work), []
        for phase in phases:
            windows = tuple(
                spelled(window.tap) for window in _way(phase.part, self.partitions, self.columns).windows()
            )
            own = Tensor(
                self.partitions, self.columns, self.bank, self.block, self.group, True, windows or None
            )
            plans.append(own.plan(context, phase.part))
        way = plans[0].contraction
        if (
            any(plan.loops() != plans[0].loops() or plan.chain > TUNING.matmul_chain for plan in plans)
            or way.lanes in phases[0].positions
            or len({*way.moving_axes, *phases[0].positions}) > FREE_AXES
            or divided([*work.subscripts, *work.guards])
        ):
            raise UnsuitableError("its phases cannot share a block")
        build_interleaved(context, work, list(zip(phases, plans, strict=True)))


def _phases(part: Part) -> list[Phase]:
    if not (phases := phases_of(part)):
        raise UnsuitableError("its taps are the same for every result")
    return phases


@dataclass(frozen=True)
class Transposed(PartMethod):
    """On the tensor engine, which first transposes both operands. `terms` cuts the last summed axes."""

    name = "transposed"

    terms: tuple[int, ...]
    chunks: int
    """Into how many parts a row of `terms` is cut. Those and the rows lie along the partitions."""

    @classmethod
    def candidates(cls, context: Site, work: Part) -> Iterable[tuple[Self, float]]:
        way, reason = _way_to_transpose(work), UnsuitableError()
        for longest in (TUNING.chunk_points, TUNING.chunk_points // 4, 1):
            pieces = likely_pieces(way, longest, context.target)
            try:
                return [(method := cls(pieces.sizes, pieces.chunks), method.check(context, work))]
            except UnsuitableError as error:
                reason = error
        raise reason

    def emit(self, context: Site, work: Part) -> None:
        way, pieces, side = (
            _way_to_transpose(work),
            Pieces(self.terms, self.chunks),
            context.target.partitions,
        )
        _require_sizes(self.terms, len(way.tiled), "terms")
        if self.chunks < 1 or self.terms[-1] % self.chunks or pieces.depth > side:
            raise UnsuitableError(
                f"chunks must divide the last of terms, and times the others be at most {side}"
            )
        if prod(self.terms) > context.target.axis_stride_max:
            raise UnsuitableError(f"a piece has at most {context.target.axis_stride_max} terms")
        build_transposing(context, work, way, pieces)


def _way_to_transpose(part: Part) -> Transposing:
    if not (ways := ways_to_transpose(part)):
        raise UnsuitableError(
            "it does not sum products along the rows of its operands, over several axes or with taps"
        )
    return ways[0]
