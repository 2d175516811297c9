"""Puts built ops in the place of a `sure.system`, whether it works on memrefs or on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import TypeVar

import islpy as isl
from xdsl.dialects import bufferization, builtin, func, memref
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir.analysis.dependences import Dataflow, effort
from sure_ir.analysis.planning.memory import Buffer
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.builtin import named
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.sure import SystemOp
from sure_ir.targets.loops.allocations import check_internal_tensors
from sure_ir.targets.loops.builder import Builder

_Builder = TypeVar("_Builder", bound=Builder)


def stands_in_function(op: SystemOp) -> bool:
    """Whether `op` runs at most once in each call of its function."""
    parent = op.parent_op()
    return isinstance(parent, func.FuncOp) and op.parent is parent.body.first_block


@contextmanager
def replacing(
    op: SystemOp, system: System, builder_type: Callable[[Block, Mapping[str, SSAValue]], _Builder]
) -> Iterator[tuple[_Builder, dict[Buffer, SSAValue]]]:
    """A builder whose ops take the place of `op`, and a memref for each tensor of its lean `system`."""
    check_internal_tensors(op, system)
    builder = builder_type(block := Block(), op.size_operands)
    builder.location = system.location
    operands, buffers, results = op.tensor_operands, {}, []
    for name, tensor in system.tensors.items():
        buffer = operands[name]
        if isinstance(buffer.type, builtin.TensorType):
            is_result = tensor in system.outputs
            buffer = _result_buffer(builder, system, tensor, buffer) if is_result else _view(builder, buffer)
            results += [buffer] if is_result else []
            named(buffer, name)
        buffers[Buffer(name, is_tensor=True)] = buffer
    yield builder, buffers
    builder.location = system.location
    tensors = [
        builder.value(bufferization.ToTensorOp(buffer, restrict=True, writable=True)) for buffer in results
    ]
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], tensors)


def _buffer_type(tensor: SSAValue) -> builtin.MemRefType:
    assert isinstance(tensor.type, builtin.TensorType)
    return builtin.MemRefType(tensor.type.element_type, tensor.type.get_shape())


def _view(builder: Builder, tensor: SSAValue) -> SSAValue:
    return builder.value(
        bufferization.ToBufferOp.build(
            operands=[tensor],
            result_types=[_buffer_type(tensor)],
            properties={"read_only": builtin.UnitAttr()},
        )
    )


def _result_buffer(builder: Builder, system: System, tensor: Tensor, initial: SSAValue) -> SSAValue:
    """A new buffer, since a tensor is a value that others may still read."""
    buffer_type = _buffer_type(initial)
    pairs = zip(tensor.extents, buffer_type.get_shape(), strict=True)
    sizes = [builder.index(extent) for extent, size in pairs if size == builtin.DYNAMIC_INDEX]
    buffer = builder.value(memref.AllocOp(sizes, [], buffer_type))
    if _needs_initial_value(system, tensor):
        builder.add(memref.CopyOp(_view(builder, initial), buffer))
    return buffer


def _needs_initial_value(system: System, tensor: Tensor) -> bool:
    with effort("lower", system):
        flow = Dataflow(system)
        indices = [f"element {n}" for n in range(len(tensor.extents))]
        elements = flow.polyhedra.set(indices, Domain.box(variables(indices), tensor.extents))
        written = (flow.written(position).range() for position in flow.outputs[tensor.name])
        is_read = any(site.access.source == tensor.name for _, site in flow.initial_reads)
        return is_read or not flow.polyhedra.is_empty(reduce(isl.Set.subtract, written, elements))
