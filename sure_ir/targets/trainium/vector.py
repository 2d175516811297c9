"""The loops of a part that runs a tile at a time on the vector and scalar engines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.evaluation import Evaluation, Kept
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.footprint import bytes_per_point
from sure_ir.targets.trainium.guards import ceil_div, even_size, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    is_arithmetic,
    outermost_folds,
    scan_axes,
    shared_nodes,
    slides,
    streams,
)
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.phases import inner_periods, specialised
from sure_ir.targets.trainium.regions import (
    LANE,
    Place,
    Span,
    Tile,
    allocate,
    best_shared,
    cut,
    cuts,
    staggered,
)
from sure_ir.targets.trainium.rows import Rows
from sure_ir.targets.trainium.scanning import scanning
from sure_ir.targets.trainium.site import Site


@dataclass(frozen=True)
class Layout:
    lanes: str
    free: Mapping[str, int]
    """How much of each free axis a tile takes, outermost first."""
    room: int


def room_for(part: Part, target: TrainiumTarget) -> int:
    """In half of SBUF, so that the next tile can load while this one is computed."""
    return min(TUNING.tile_points, target.sbuf_usable_bytes // 2 // (bytes_per_point(part.body) + 4))


def lane_axes(part: Part) -> list[str]:
    """Those that may lie along the partitions, the likeliest first."""
    barred = part.stepwise | scan_axes(part.body)
    usable = [axis for axis in part.axes if axis not in barred]
    has_own_rows = barred & part.axes.keys() - (part.stepwise - inner_periods(part).keys()) or _along_rows(
        part
    )
    last = usable[-1:] if len(usable) > 1 and not has_own_rows else []
    widest = sorted(usable, key=lambda a: (a in last, -min(len(part.axes[a]), 128), -usable.index(a)))
    return widest if len(widest) > 1 else [*widest, LANE]


def free_axes(part: Part) -> list[str]:
    """Those that may be free axes of a tile."""
    if scanned := scan_axes(part.body):
        return [axis for axis in part.axes if axis in scanned and axis not in part.stepwise]
    return [axis for axis in part.axes if axis not in part.stepwise or axis in inner_periods(part)]


def _along_rows(part: Part) -> list[Fold]:
    """The folds along the rows of their operands. They get the free axes, as far as they can fill them."""
    usable = [axis for axis in part.axes if axis not in part.stepwise]
    return [
        fold
        for fold in outermost_folds(part.body)
        if any(streams(fold, axis) and not slides(fold, axis, usable) for axis in fold.extents)
        and not any(streams(fold, axis) for axis in usable)
    ]


def layout_for(part: Part, lanes: str, room: int) -> Layout:
    folds, periods = _along_rows(part), inner_periods(part)
    left = room // max((fold.volume for fold in folds), default=1)
    spare = FREE_AXES - max((len(fold.axes) for fold in folds), default=0)
    free: dict[str, int] = {}
    for axis in reversed(free_axes(part)):
        if axis != lanes and left > 1 and len(free) < spare:
            period = periods.get(axis, 1)
            size = even_size(ceil_div(len(part.axes[axis]), period), max(1, left // period)) * period
            free, left = {axis: min(size, len(part.axes[axis])), **free}, left // size
    is_single = all(
        len(values) <= free.get(axis, 128 if axis == lanes else 1) for axis, values in part.axes.items()
    )
    if is_single and prod(free.values()) >= TUNING.shared_points and not scan_axes(part.body):
        # Two cores each get a half.
        first = next(iter(free))
        free[first] = ceil_div(free[first], 2 * periods.get(first, 1)) * periods.get(first, 1)
    return Layout(lanes, free, room)


def build_vector(site: Site, part: Part, layout: Layout) -> None:
    builder, lanes, free = site.builder, layout.lanes, layout.free
    spans = {axis: Span.over(values) for axis, values in {**part.axes, LANE: range(1)}.items()}
    outer = {axis: 1 for axis in part.axes if axis != lanes and axis not in free}
    outer[lanes] = min(spans[lanes].size, builder.target.partitions)
    loops = outer if scan_axes(part.body) else {**outer, **free}
    shared = site.shared(best_shared([(axis, spans[axis].size, size) for axis, size in loops.items()]))
    with cuts(builder, site.around.with_spans({axis: spans[axis] for axis in outer}), outer, shared) as rows:
        if prod(free.values()) >= TUNING.staggered_points and is_arithmetic(part.body):
            rows = staggered(builder, rows, lanes, outer, shared)
        columns = Evaluator(
            builder, site.memories, rows.along(lanes), layout.room, part.axes, shared=shared_nodes(part.body)
        )
        _write(columns, part, free, shared)


def build_rows(site: Site, part: Part, layout: Layout, budget: int) -> None:
    """Whole rows at a time, with what they share loaded once. `part.rows` are the loops around a row.

    A free axis of `layout` is one of those, along which several rows share their transfers.
    """
    builder, lanes, roots = site.builder, layout.lanes, (*part.beside, part)
    sizes = {axis: layout.free.get(axis, 1) for axis in part.rows if axis != lanes}
    sizes[lanes] = min(
        part.rows.get(lanes, 1), builder.target.partitions, len(part.axes.get(lanes, range(1)))
    )
    spans = {axis: Span.over(part.axes.get(axis, range(1))) for axis in sizes}
    shared = site.shared(best_shared([(axis, spans[axis].size, size) for axis, size in sizes.items()]))
    kept = Kept(frozenset([*sizes, *part.counters]))
    rows, tile, batch = Rows(roots, lanes, kept, budget), site.around, dict[str, Span]()
    rows.reserve_rows(Evaluator(builder, site.memories, tile, layout.room, kept=kept))
    bodies = shared_nodes(*(root.body for root in roots))
    with ExitStack() as loops:
        for axis, size in sizes.items():
            rows.keep_common(Evaluator(builder, site.memories, tile, layout.room, kept=kept), sizes[lanes])
            span = loops.enter_context(cut(builder, axis, spans[axis], size, shared=axis == shared))
            if axis in layout.free:
                batch[axis] = span
            else:
                tile = tile.with_spans({axis: span})
        tile, results = tile.with_spans(batch).along(lanes, *batch), list[Place | None]([None] * len(roots))
        if batch:
            rows.keep_batch(Evaluator(builder, site.memories, tile, layout.room))
            results = [loops.enter_context(_stored_whole(site, root, tile)) for root in roots]
        tile = loops.enter_context(cuts(builder, tile, dict.fromkeys(batch, 1)))
        columns = Evaluator(builder, site.memories, tile.along(lanes), layout.room, kept=kept, shared=bodies)
        rows.take_passes(columns)
        for root, result in zip(roots, results, strict=True):
            _write(
                replace(columns, ranges=root.axes), root, _row_pieces(root, part, layout.room), None, result
            )


@contextmanager
def _stored_whole(site: Site, root: Part, rows: Tile) -> Iterator[Place]:
    """Room for the results of some rows, which are stored afterwards."""
    inner = {axis: Span.over(values) for axis, values in root.axes.items() if axis not in rows.spans}
    tile, memory = rows.with_spans(inner).along(*rows.axes, *inner), site.memories[root.target]
    yield (result := allocate(site.builder, tile, f"{root.target}_batch", memory.element))
    transfers.transfer(site.builder, memory.place(root.subscripts), result, tile, root.guards)


def _row_pieces(root: Part, part: Part, room: int) -> dict[str, int]:
    """How the rest of a row is cut. Scans and products take one axis alone."""
    inner = [axis for axis in root.axes if axis not in part.rows]
    usable = [axis for axis in free_axes(root) if axis in inner and axis not in root.stepwise]
    has_wide_fold = any(fold.names.intersection(inner) for fold in outermost_folds(root.body))
    sizes: dict[str, int] = {}
    for axis in reversed(usable[-1 if has_wide_fold else -FREE_AXES :]):
        sizes = {axis: min(len(root.axes[axis]), room), **sizes}
        room //= sizes[axis]
    return {axis: 1 for axis in inner if axis not in sizes} | sizes


def _write(
    columns: Evaluation, part: Part, free: Mapping[str, int], shared: str | None, batch: Place | None = None
) -> None:
    """To HBM, or else to the place of its `batch`."""
    builder, memory = columns.builder, columns.memories[part.target]
    columns.hoist(part.body)
    whole = columns.tile.with_spans({axis: Span.over(part.axes[axis]) for axis in free})
    # A scan needs every tile, even one that stores nothing.
    needed = where(() if scan_axes(part.body) else part.guards)
    with (
        scanning(columns, whole, free, [part.body], shared) as piece,
        builder.when(piece.tile.touches(needed)),
    ):
        periods = {axis: period for axis, period in inner_periods(part).items() if axis in piece.tile.free}
        if batch:
            piece.compute(part.body, batch)
            return
        if periods:
            result = allocate(builder, piece.tile, f"{part.target}_tile", memory.element)
            for tile, values in specialised(builder, piece.tile, periods, part.axes):
                body = ex.substitute(part.body, values)
                piece.binding({axis: part.axes[axis] for axis in periods}).within(tile, body).compute(
                    body, result.substitute(values)
                )
        else:
            result = piece.result(part.body, f"{part.target}_tile", memory.element)
        transfers.transfer(builder, memory.place(part.subscripts), result, piece.tile, part.guards)
