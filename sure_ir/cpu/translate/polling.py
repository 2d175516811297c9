"""Chooses the loops that check for an interrupt: enough to stop promptly, and none that is hot."""

from __future__ import annotations

from math import inf, prod

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Operation, SSAValue

Loop = scf.ForOp | scf.ParallelOp

_ITERATIONS_BETWEEN_POLLS = 2**20
_USUAL_SWEEP = 2**12
"""The length assumed for an innermost loop whose bounds are not constant."""
_ACCESSES = (
    "memref.load",
    "memref.store",
    "vector.load",
    "vector.store",
    "vector.maskedload",
    "vector.maskedstore",
)


def needs_poll(loop: Loop) -> bool:
    return _iterations(loop) > _ITERATIONS_BETWEEN_POLLS and not _is_sweep(loop)


def _iterations(loop: Loop) -> float:
    """How many innermost iterations might pass without a poll, if this loop had none."""
    return _trip_count(loop) * max(1, _unpolled_inside(loop))


def _unpolled_inside(op: Operation) -> float:
    total: float = 0
    for inner in (inner for region in op.regions for inner in region.ops if inner.regions):
        if not isinstance(inner, Loop):
            total += _unpolled_inside(inner)
        elif _is_sweep(inner):
            total += _USUAL_SWEEP if _trip_count(inner) == inf else _trip_count(inner)
        else:
            iterations = _iterations(inner)
            total += 1 if iterations > _ITERATIONS_BETWEEN_POLLS else iterations
    return total


def _trip_count(loop: Loop) -> float:
    if isinstance(loop, scf.ForOp):
        return _axis_length(loop.lb, loop.ub, loop.step)
    return prod(map(_axis_length, loop.lowerBound, loop.upperBound, loop.step))


def _axis_length(*bounds: SSAValue) -> float:
    owners = [bound.owner for bound in bounds]
    known = [
        o.value.value.data
        for o in owners
        if isinstance(o, arith.ConstantOp) and isinstance(o.value, IntegerAttr)
    ]
    return max(1, len(range(*known))) if len(known) == len(bounds) and known[-1] else inf


def _is_sweep(loop: Loop) -> bool:
    """Whether this is an innermost loop that walks along an array, and so ends as soon as the array does."""
    if any(isinstance(op, Loop) for op in loop.body.walk()):
        return False
    moving: set[SSAValue] = {loop.body.block.args[0]}
    for op in loop.body.walk():
        if any(operand in moving and operand.type == IndexType() for operand in op.operands):
            if op.name in _ACCESSES:
                return True
            if isinstance(op, arith.AddiOp | arith.SubiOp | arith.MuliOp):
                moving.add(op.result)
    return False
