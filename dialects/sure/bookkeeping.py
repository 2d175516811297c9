"""The ops between the systems of a function that compute nothing: allocations, casts, sizes and scalars."""

from __future__ import annotations

from xdsl.dialects import builtin, func
from xdsl.ir import Operation, SSAValue

from sure_ir.dialects.integers import DIMS, producer
from sure_ir.dialects.sure.sizes import uncast
from sure_ir.dialects.sure.system_op import SystemOp

ALLOCATIONS = ("memref.alloc", "memref.alloca", "tensor.empty")
_BOOKKEEPING = (
    *ALLOCATIONS,
    *DIMS,
    "memref.dealloc",
    "memref.cast",
    "tensor.cast",
    "affine.apply",
    "cf.assert",
)


def is_bookkeeping(op: Operation) -> bool:
    is_scalar = op.dialect_name() == "arith" and not isinstance(op.results[0].type, builtin.ShapedType)
    return op.name in (*_BOOKKEEPING, "arith.constant") or is_scalar or _wraps_scalar(op)


def origin(value: SSAValue) -> SSAValue:
    """A scalar argument reaches a system as a tensor or memref of rank 0, and is an input of that rank."""
    users = [use.operation for use in value.uses]
    wrappers = [op for op in (producer(value, "tensor.from_elements"), *users) if op and _wraps_scalar(op)]
    return wrappers[0].operands[0] if wrappers else uncast(value)


def _wraps_scalar(op: Operation) -> bool:
    if op.name == "memref.store":
        buffer = op.operands[1]
        others = [use.operation for use in buffer.uses if use.operation is not op]
        is_only_read = all(
            o.name == "memref.dealloc" or (isinstance(o, SystemOp) and buffer not in o.outs) for o in others
        )
        is_wrapper = len(op.operands) == 2 and is_only_read and bool(producer(buffer, *ALLOCATIONS))
    else:
        wrapper = op.results[0].type if op.name == "tensor.from_elements" else None
        is_wrapper = isinstance(wrapper, builtin.TensorType) and not wrapper.get_shape()
    return is_wrapper and not isinstance(op.operands[0].owner, Operation)


def reaches_return(value: SSAValue) -> bool:
    """Whether the buffer of `value` is returned, perhaps after further systems have updated it."""
    users = [use.operation for use in value.uses if use.operation.name not in DIMS]
    if len(users) == 1 and isinstance(users[0], SystemOp) and value in users[0].outs:
        tensors = [out for out in users[0].outs if isinstance(out.type, builtin.TensorType)]
        return reaches_return(users[0].results[tensors.index(value)])
    return any(isinstance(user, func.ReturnOp) for user in users)
