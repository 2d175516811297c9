"""The loops of a part that runs on the vector and scalar engines."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.footprint import bytes_per_point
from sure_ir.targets.trainium.guards import ceil_div, even_size, where
from sure_ir.targets.trainium.nodes import Scan, shared_nodes, slides, streams
from sure_ir.targets.trainium.parts import Part, refusal
from sure_ir.targets.trainium.reductions import advance
from sure_ir.targets.trainium.regions import LANE, Span, Tile, allocate, best_shared, cuts
from sure_ir.targets.trainium.splitting import outermost_folds, stepwise_axes
from sure_ir.targets.trainium.transfers import Memory


def build_vector_stage(builder: Builder, memories: Mapping[str, Memory], part: Part, around: Tile) -> None:
    # Half of SBUF, so that the next tile can load while this one is computed.
    room = min(TUNING.tile_points, builder.target.sbuf_usable_bytes // 2 // (bytes_per_point(part.body) + 4))
    if room < 2:
        raise refusal(
            part.target, part.location, "its values do not fit in SBUF", "split it into several systems"
        )
    scan = next((node for node in ex.walk(part.body) if isinstance(node, Scan)), None)
    lanes, free = _layout(part, scan, room)
    spans = {axis: Span.over(values) for axis, values in {**part.axes, LANE: range(1)}.items()}
    outer = {axis: 1 for axis in part.axes if axis != lanes and axis not in free}
    outer[lanes] = min(spans[lanes].size, builder.target.partitions)
    shared = _share(outer, {} if scan else free, spans)
    with cuts(builder, around.with_spans({axis: spans[axis] for axis in outer}), outer, shared) as rows:
        columns = Evaluator(builder, memories, rows.along(lanes), room, shared_nodes(part.body))
        columns.hoist(part.body)
        carry = allocate(builder, columns.tile, "carry")
        if scan:
            columns.compute(scan.initial, carry)
        with cuts(builder, rows.with_spans({axis: spans[axis] for axis in free}), free, shared) as piece:
            evaluator = columns.within(piece.along(lanes, *free))
            with builder.when(piece.touches(where(part.guards))):
                if scan:
                    advance(evaluator, scan, carry)
                memory = memories[part.target]
                result = evaluator.result(part.body, f"{part.target}_tile", memory.element)
                transfers.transfer(
                    builder, memory.place(part.subscripts), result, evaluator.tile, part.guards
                )


def _layout(part: Part, scan: Scan | None, room: int) -> tuple[str, dict[str, int]]:
    """The axis along the partitions, and how much of each free axis a tile takes, outermost first."""
    usable = [axis for axis in part.axes if axis not in stepwise_axes(part)]
    extents = {axis: len(values) for axis, values in part.axes.items()}

    def widest(axes: list[str]) -> str:
        return max(reversed(axes), key=lambda axis: min(extents[axis], 128), default=LANE)

    if scan:
        return widest([a for a in usable if a != scan.axis]), {scan.axis: even_size(extents[scan.axis], room)}
    # A fold along the rows of its operands gets the free axes, as far as it can fill them.
    along_rows = [
        fold
        for fold in outermost_folds(part.body)
        if any(streams(fold, axis) and not slides(fold, axis, usable) for axis in fold.extents)
        and not any(streams(fold, axis) for axis in usable)
    ]
    lanes = widest(usable if along_rows or len(usable) == 1 else usable[:-1])
    room //= max((fold.volume for fold in along_rows), default=1)
    spare = FREE_AXES - max((len(fold.axes) for fold in along_rows), default=0)
    free: dict[str, int] = {}
    for axis in reversed(usable):
        if axis != lanes and room > 1 and len(free) < spare:
            free = {axis: even_size(extents[axis], room), **free}
            room //= free[axis]
    return lanes, free


def _share(outer: dict[str, int], free: dict[str, int], spans: Mapping[str, Span]) -> str:
    """The loop that two cores divide. If one large tile would take everything, this halves it."""
    is_single = all(size == spans[axis].size for axis, size in (outer | free).items())
    if is_single and prod(free.values()) >= TUNING.shared_points:
        first = next(iter(free))
        free[first] = ceil_div(free[first], 2)
    return best_shared([(axis, spans[axis].size, size) for axis, size in (outer | free).items()])
