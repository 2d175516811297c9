"""Chooses the loops that check for an interrupt: enough to stop promptly, and none that is hot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class LoopWork:
    inside: float
    """The innermost iterations in one of its own."""
    unpolled: float
    """How many of them might pass without a poll, in the whole loop."""
    needs_poll: bool

    @property
    def holds_long_loops(self) -> bool:
        return self.inside > _LITTLE_WORK


def survey_loops(root: Operation) -> dict[Operation, LoopWork]:
    found: dict[Operation, LoopWork] = {}

    def survey(loop: Loop) -> LoopWork:
        inner = [(_trip_count(each), survey(each)) for each in _inner_loops(loop)]
        count, inside = _trip_count(loop), max(1, sum(trips * work.inside for trips, work in inner))
        unpolled = max(1, sum(work.unpolled for _, work in inner))
        if inside <= _LITTLE_WORK and _is_sweep(loop):
            found[loop] = LoopWork(inside, unpolled * (_USUAL_SWEEP if count == inf else count), False)
        else:
            polls = count * unpolled > _ITERATIONS_BETWEEN_POLLS
            found[loop] = LoopWork(inside, 1 if polls else count * unpolled, polls)
        return found[loop]

    for loop in _inner_loops(root):
        survey(loop)
    return found


def _inner_loops(op: Operation) -> Iterator[Loop]:
    """The outermost loops inside `op`."""
    for child in children(op):
        if isinstance(child, Loop):
            yield child
        elif child.regions:
            yield from _inner_loops(child)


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
    """Whether the loop walks along an array. If it does little at each element, it cannot last long."""
    moving: set[SSAValue] = {loop.body.block.args[0]}
    for op in loop.body.walk():
        if any(operand in moving and operand.type == IndexType() for operand in op.operands):
            if op.name in _ACCESSES:
                return True
            if isinstance(op, arith.AddiOp | arith.SubiOp | arith.MuliOp):
                moving.add(op.result)
    return False
