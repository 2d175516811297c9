"""Folds, ordered reductions and scans of one tile, on the vector engine."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.arithmetic import OPERATORS
from sure_ir.targets.trainium.guards import ceil_div, even_size
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Fold,
    Held,
    Scan,
    call,
    divided,
    forms_in,
    shared_nodes,
    slides,
    streams,
)
from sure_ir.targets.trainium.regions import Place, Span, Tile, allocate, cuts, view
from sure_ir.targets.trainium.scans import scan_of

if TYPE_CHECKING:
    from sure_ir.targets.trainium.evaluator import Evaluator


def fold(evaluator: Evaluator, node: Fold, dst: Place, tile: Tile) -> None:
    sizes = _fold_sizes(node, tile, evaluator.room // tile.free_size)
    whole = tile.with_spans({axis: Span.over(range(extent)) for axis, extent in node.axes})
    _fold_over(evaluator, node, dst, whole, sizes)


def _shorter_chains(tile: Tile, sizes: dict[str, int]) -> dict[str, int] | None:
    """Blocks of a sum whose totals are taken apart, if it has too many steps to stay accurate."""
    steps = prod(ceil_div(tile.spans[axis].size, size) for axis, size in sizes.items())
    if steps <= TUNING.vector_chain:
        return None
    blocks, room = {}, max(TUNING.vector_chain, steps // TUNING.vector_chain)
    for axis, size in reversed(sizes.items()):
        taken = min(ceil_div(tile.spans[axis].size, size), room)
        blocks[axis], room = taken * size, room // taken
    return {axis: blocks[axis] for axis in sizes}


def _fold_over(evaluator: Evaluator, node: Fold, dst: Place, tile: Tile, sizes: dict[str, int]) -> None:
    builder, op = evaluator.builder, OPERATORS[node.op]
    transfers.fill(builder, dst, tile, IDENTITIES[node.op])
    if node.op == "add" and (blocks := _shorter_chains(tile, sizes)):
        with cuts(builder, tile, blocks) as block:
            subtotal, total = allocate(builder, tile, "subtotal"), view(builder, dst, tile)
            _fold_over(evaluator, node, subtotal, block, sizes)
            builder.op(isa.BinaryOp, total, total, view(builder, subtotal, tile), op=op)
        return
    with cuts(builder, tile, sizes) as piece:
        inner = evaluator.within(piece.along(*tile.axes, *sizes))
        if inner.tile.axes == tile.axes:
            so_far = Held("so far", variables(tile.axes), type="f32")
            inner.known[so_far] = dst
            inner.compute(call(node.op, node.term, so_far), dst)
            return
        terms, part = inner.operand(node.term, inner.tile), allocate(builder, tile, "part")
        axes = range(len(tile.axes), len(inner.tile.axes))
        builder.op(isa.ReduceOp, view(builder, part, tile), terms, op=op, axis=axes)
        total = view(builder, dst, tile)
        builder.op(isa.BinaryOp, total, total, view(builder, part, tile), op=op)


def _fold_sizes(node: Fold, tile: Tile, room: int) -> dict[str, int]:
    """How much of each axis of a fold is taken at once, outermost first."""
    stepwise = divided(forms_in(node.term))
    axes = sorted(node.extents, key=lambda axis: streams(node.term, axis))
    sizes, spare = dict.fromkeys(axes, 1), FREE_AXES - len(tile.free)
    for axis in reversed(axes):
        fits = spare and room >= min(TUNING.free_axis_points, node.extents[axis])
        if fits and axis not in stepwise and not slides(node.term, axis, tile.free):
            sizes[axis] = even_size(node.extents[axis], room)
            room, spare = room // sizes[axis], spare - 1
    return sizes


def in_order(evaluator: Evaluator, node: ex.Reduce, dst: Place, tile: Tile) -> None:
    """As the end of a scan if it is one, or else step by step. `with_folds` has made the bounds constant."""
    builder, values = evaluator.builder, range(node.starts[0].constant, node.stops[0].constant)
    so_far = Held(node.axis, variables(tile.axes), type=node.type)
    step = node.step_at(Affine.of(node.axis), so_far)
    size = 1 if tile.free else even_size(len(values), evaluator.room)
    scan = scan_of(step, so_far, node.axis, node.seed) if size > 1 else None
    evaluator.compute(node.seed, dst)
    with cuts(
        builder, tile.with_spans({node.axis: Span.over(values)}), {node.axis: size if scan else 1}
    ) as piece:
        inner = evaluator.within(piece.along(*tile.axes, node.axis))
        inner.shared |= shared_nodes(step)
        if scan:
            advance(inner, scan, dst)
        else:
            inner.known[so_far] = dst
            transfers.copy(builder, dst, inner.value(step), tile)


def advance(evaluator: Evaluator, scan: Scan, carry: Place) -> None:
    """Scan one tile, and leave its last column in `carry` for the next."""
    builder, tile = evaluator.builder, evaluator.tile
    operands = evaluator.operand(scan.first, tile), evaluator.operand(scan.second, tile)
    values, column = allocate(builder, tile, "scanned"), tile.using(frozenset())
    first, second = (OPERATORS[op] for op in scan.ops)
    builder.op(
        isa.ScanOp,
        view(builder, values, tile),
        *operands,
        view(builder, carry, column),
        op0=first,
        op1=second,
    )
    transfers.copy(
        builder, carry, values, column.with_spans({scan.axis: Span.at(tile.spans[scan.axis].stop - 1)})
    )
    evaluator.known[scan] = values
