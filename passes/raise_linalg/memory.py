"""What can be told about memrefs without running the program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from sure_ir.analysis.uniform_nests import LoopNest
from sure_ir.diagnostics import SureError
from sure_ir.dialects.integers import DIMS, producer
from sure_ir.passes.raise_linalg.operands import Operands
from sure_ir.passes.raise_linalg.scalars import Scalars, converted
from sure_ir.passes.raise_linalg.structured import filled_with, structured

_ALLOCATIONS = ("memref.alloc", "memref.alloca")


def check_apart(inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> None:
    """The loops of the op would see their own stores, where a system sees only initial values."""
    for position, output in enumerate(outputs):
        others = (*inputs, *outputs[:position])
        if isinstance(output.type, builtin.MemRefType) and any(_may_overlap(output, o) for o in others):
            raise SureError("one of its outputs may share memory with another operand")


def with_preceding_fills(
    op: Operation, nest: LoopNest, operands: Operands
) -> tuple[LoopNest, list[Operation]]:
    """The nest, starting from the numbers that its memrefs were just filled with, and those fills."""
    updates, fills = [], []
    for update in nest.updates:
        buffer = operands.values[update.tensor.name]
        is_overwritten = update.tensor.zeroed and isinstance(buffer.type, builtin.MemRefType)
        if is_overwritten and (fill := _preceding_fill(op, buffer)) and (scalar := filled_with(fill)):
            number = Scalars(None, {}, (), operands).value(scalar)
            update = replace(update, initial=converted(number, update.tensor.element))
            fills.append(fill)
        updates.append(update)
    return replace(nest, updates=tuple(updates)), fills


def _preceding_fill(op: Operation, buffer: SSAValue) -> Operation | None:
    """The fill of `buffer` before `op`, if nothing between them can see or change what it stored."""
    earlier = op.prev_op
    while earlier is not None:
        if filled_with(earlier) and earlier.operands[-1] is buffer:
            return earlier
        if structured(earlier):
            touched = (operand for inner in earlier.walk() for operand in inner.operands)
            if any(_may_overlap(buffer, operand) for operand in touched):
                return None
        elif earlier.dialect_name() not in ("arith", "math") and earlier.name not in (*DIMS, *_ALLOCATIONS):
            return None
        earlier = earlier.prev_op
    return None


def _may_overlap(one: SSAValue, other: SSAValue) -> bool:
    """Arguments of the function are taken to be apart, as in a kernel."""
    if not isinstance(other.type, builtin.MemRefType):
        return False
    first, second = _storage(one), _storage(other)
    return first is None or second is None or first == second


def _storage(buffer: SSAValue) -> object:
    """What `buffer` is a view of, if that is known."""
    op = buffer.owner
    if not isinstance(op, Operation):
        parent = op.parent_op()
        is_entry = parent is not None and parent.name == "func.func" and op.prev_block is None
        return buffer if is_entry else None
    if producer(buffer, *_ALLOCATIONS):
        return buffer
    if op.name == "memref.get_global":
        return op.properties["name"]
    is_view = op.dialect_name() == "memref" and op.name != "memref.load" and bool(op.operands)
    return _storage(op.operands[0]) if is_view else None
