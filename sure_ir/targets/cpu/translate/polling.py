"""Chooses the loops that check for an interrupt: enough to stop promptly, and none that is hot."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, prod

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Operation, SSAValue

from sure_ir.targets.cpu.translate.types import children

Loop = scf.ForOp | scf.ParallelOp

_ITERATIONS_BETWEEN_POLLS = 2**20
_USUAL_SWEEP = 2**12
"""The length assumed for a sweep whose bounds are not constant."""
_LITTLE_WORK = 32
"""Inner loops this short are likely to be unrolled, which makes the loop around them the hot one."""
_ACCESSES = (
    "memref.load",
    "memref.store",
    "vector.load",
    "vector.store",
    "vector.maskedload",
    "vector.maskedstore",
)


def needs_poll(loop: Loop) -> bool:
    return not _is_sweep(loop) and _trip_count(loop) * _unpolled_inside(loop) > _ITERATIONS_BETWEEN_POLLS


def holds_long_loops(loop: Loop) -> bool:
    return _work_inside(loop) > _LITTLE_WORK


def _inner_loops(op: Operation) -> Iterator[Loop]:
    """The outermost loops inside `op`."""
    for child in children(op):
        if isinstance(child, Loop):
            yield child
        elif child.regions:
            yield from _inner_loops(child)


def _unpolled_inside(loop: Loop) -> float:
    """How many innermost iterations might pass without a poll, in one iteration of `loop`."""
    return max(1, sum(map(_unpolled, _inner_loops(loop))))


def _unpolled(loop: Loop) -> float:
    count, inside = _trip_count(loop), _unpolled_inside(loop)
    if _is_sweep(loop):
        return inside * (_USUAL_SWEEP if count == inf else count)
    return 1 if count * inside > _ITERATIONS_BETWEEN_POLLS else count * inside


def _work_inside(loop: Loop) -> float:
    return max(1, sum(_trip_count(inner) * _work_inside(inner) for inner in _inner_loops(loop)))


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
    """Whether the loop walks along an array, doing little at each element, and so cannot last long."""
    if holds_long_loops(loop):
        return False
    moving: set[SSAValue] = {loop.body.block.args[0]}
    for op in loop.body.walk():
        if any(operand in moving and operand.type == IndexType() for operand in op.operands):
            if op.name in _ACCESSES:
                return True
            if isinstance(op, arith.AddiOp | arith.SubiOp | arith.MuliOp):
                moving.add(op.result)
    return False
