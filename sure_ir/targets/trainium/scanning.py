"""Scans on the vector engine, and the loops that carry them from tile to tile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.arithmetic import OPERATORS
from sure_ir.targets.trainium.evaluation import Evaluation
from sure_ir.targets.trainium.guards import ceil_div, where
from sure_ir.targets.trainium.nodes import Scan, UnmappableError, bound_by
from sure_ir.targets.trainium.regions import Place, Span, Tile, allocate, cuts, offsets, view

_CELL = "carry.cell"


@contextmanager
def scanning(
    evaluation: Evaluation,
    tile: Tile,
    sizes: Mapping[str, int],
    roots: Sequence[ex.Expr],
    shared: str | None = None,
) -> Iterator[Evaluation]:
    """Loop over the pieces of some axes, which become free ones. The last runs the way that its scans do."""
    builder, axes = evaluation.builder, (*tile.axes, *sizes)
    *_, axis = axes
    scans = _scans_along(axis, roots, {}) if sizes and sizes[axis] < tile.spans[axis].size else {}
    if not scans:
        with cuts(builder, tile, sizes, shared) as piece:
            yield evaluation.within(piece.along(*axes), *roots)
        return
    if len(directions := {scan.is_backward for scan in scans}) > 1:
        raise UnmappableError(f"scans run both ways along '{axis}', which does not fit in one tile")
    span, size, is_backward = tile.spans[axis], sizes[axis], directions.pop()
    turns = Span.over(range(ceil_div(span.size, size)))
    with cuts(builder, tile, {name: n for name, n in sizes.items() if name != axis}, shared) as outer:
        carries = {scan: _carry(evaluation, outer, ranges) for scan, ranges in scans.items()}
        with builder.loop(f"{axis}_turn", turns.start, turns.stop, Affine.of(1)) as turn:
            start = builder.let(
                f"{axis}0", span.start + (turns.stop - 1 - turn if is_backward else turn) * size
            )
            current = Span(start, builder.least([start + size, span.stop], f"{axis}0_end"), size)
            inner = evaluation.within(outer.with_spans({axis: current}).along(*axes), *roots)
            # Turns alternate between two cells, so a scan may be computed twice in one.
            cells = {
                scan: (place.substitute({_CELL: turn % 2}), place.substitute({_CELL: (turn + 1) % 2}))
                for scan, place in carries.items()
            }
            yield replace(inner, carries={**inner.carries, **cells})


def _scans_along(axis: str, roots: Sequence[ex.Expr], around: Ranges) -> dict[Scan, Ranges]:
    """Each with the axes of the folds around it that it varies with."""
    found: dict[Scan, Ranges] = {}
    seen, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) in seen or axis not in node.names:
            continue
        seen.add(node)
        if isinstance(node, Scan) and node.axis == axis:
            found[node] = {name: values for name, values in around.items() if name in node.names}
        if (
            isinstance(node, ex.If)
            and axis in node.condition.names
            and _scans_along(axis, node.children, around)
        ):
            raise UnmappableError(f"a scan along '{axis}' is needed for only some of its tiles")
        if inner := bound_by(node):
            found |= _scans_along(axis, node.children, {**around, **inner})
        else:
            pending += node.children
    return found


def _carry(evaluation: Evaluation, tile: Tile, ranges: Ranges) -> Place:
    tile = tile.with_spans({name: Span.over(values) for name, values in {**ranges, _CELL: range(2)}.items()})
    axes = tile.axes[0], *ranges, _CELL
    shape = [tile.spans[axis].size for axis in axes]
    return Place(evaluation.builder.alloc("carry", "sbuf", shape, "f32"), offsets(tile, axes))


def compute(evaluation: Evaluation, scan: Scan, dst: Place, tile: Tile) -> None:
    is_alone = tile.free == (scan.axis,) or (not tile.free and tile.spans[scan.axis].size == 1)
    if not is_alone or not (scan in evaluation.carries or _is_whole(evaluation, scan)):
        raise UnmappableError(f"a scan along '{scan.axis}' needs that axis alone in its tile, and in order")
    if scan not in evaluation.carries:
        advance(evaluation, scan, dst, None, None)
        return
    before, after = evaluation.carries[scan]
    with evaluation.builder.when(where([-tile.lowest(scan.position)])):
        evaluation.within(tile.using(frozenset())).compute(scan.initial, before)
    advance(evaluation, scan, dst, before, after)


def _is_whole(evaluation: Evaluation, scan: Scan) -> bool:
    values = evaluation.ranges.get(scan.axis)
    return values is not None and evaluation.tile.spans[scan.axis].size >= len(values)


def advance(
    evaluation: Evaluation, scan: Scan, dst: Place, before: Place | None, after: Place | None
) -> None:
    """Scan one tile from the column `before`, or else from the start. Its last column goes to `after`."""
    builder, tile = evaluation.builder, evaluation.tile.using(scan.names)
    column, span = tile.using(frozenset()), tile.spans[scan.axis]
    operands = [evaluation.operand(scan.first, tile, in_sbuf=True), evaluation.operand(scan.second, tile)]
    values = dst
    if scan.is_backward and tile.free:
        # The instruction only runs forward.
        values, mirror = allocate(builder, tile, "scanned"), transfers.Mirror(builder, tile, scan.axis)
        for number, operand in enumerate((scan.first, scan.second)):
            if scan.axis in operand.names:
                source = evaluation.converted(operand, evaluation.element_of(operand))
                mirror.copy(turned := allocate(builder, tile, "reversed", source.type.element), source)
                operands[number] = view(builder, turned, tile)
    initial = view(builder, before, column) if before else evaluation.scalar(scan.initial)
    first, second = (OPERATORS[op] for op in scan.ops)
    builder.op(isa.ScanOp, view(builder, values, tile), *operands, initial, op0=first, op1=second)
    if after:
        transfers.copy(builder, after, values, column.with_spans({scan.axis: Span.at(span.stop - 1)}))
    if values is not dst:
        mirror.copy(dst, values)
