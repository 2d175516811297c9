"""Moves scratch arrays out of the loops whose every iteration would allocate them again."""

from __future__ import annotations

from xdsl.dialects import memref, scf
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter


def hoist_allocations(root: Operation) -> None:
    """Each goes around the outermost loop that leaves its size alone. A task keeps its own arrays."""
    for allocation in [op for op in root.walk() if isinstance(op, memref.AllocOp)]:
        parent, best = allocation.parent_op(), None
        while isinstance(parent, scf.ForOp | scf.IfOp) and (moved := _slice(allocation, parent)) is not None:
            best = (parent, moved) if isinstance(parent, scf.ForOp) else best
            parent = parent.parent_op()
        if best:
            loop, moved = best
            releases = [
                use.operation for use in allocation.memref.uses if isinstance(use.operation, memref.DeallocOp)
            ]
            for op in (*moved, *releases):
                op.detach()  # type: ignore[no-untyped-call]
            Rewriter.insert_op(moved, InsertPoint.before(loop))
            Rewriter.insert_op(releases, InsertPoint.after(loop))


def _slice(op: Operation, around: Operation) -> list[Operation] | None:
    """`op` after the arithmetic inside `around` that it needs, or None if it needs anything else there."""
    needed: dict[Operation, None] = {}
    for operand in op.operands:
        source = operand.owner
        if not around.is_ancestor(source):
            continue
        if not isinstance(source, Operation) or source.dialect_name() != "arith":
            return None
        if (earlier := _slice(source, around)) is None:
            return None
        needed |= dict.fromkeys(earlier)
    return [*needed, op]
