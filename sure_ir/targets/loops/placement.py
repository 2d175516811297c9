"""Puts built ops in the place of systems or of a staged program, on memrefs or on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from xdsl.dialects import bufferization, builtin, func, memref
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir.analysis.sets import bounded
from sure_ir.analysis.stages.forming import polyhedra_of
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.builtin import named
from sure_ir.dialects.model import Tensor
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.targets.loops.allocations import check_size
from sure_ir.targets.loops.builder import Builder

_Builder = TypeVar("_Builder", bound=Builder)


@dataclass(frozen=True)
class Placement:
    """Where a program stands in a module."""

    ops: tuple[Operation, ...]
    """Those that it stands for. It runs where the last does, which alone may have results."""
    tensors: Mapping[str, SSAValue]
    sizes: Mapping[str, SSAValue]
    allocations: tuple[SSAValue, ...] = ()
    """The memrefs that have become the program's own buffers."""

    @property
    def runs_once(self) -> bool:
        """Whether it runs at most once in each call of its function."""
        parent = self.ops[-1].parent_op()
        return isinstance(parent, func.FuncOp) and self.ops[-1].parent is parent.body.first_block

    def replace(self, block: Block, results: Sequence[SSAValue]) -> None:
        Rewriter.inline_block(block, InsertPoint.before(self.ops[-1]))
        Rewriter.replace_op(self.ops[-1], [], results)
        for op in self.ops[:-1]:
            Rewriter.erase_op(op)
        for buffer in self.allocations:
            allocation = buffer.owner
            assert isinstance(allocation, Operation)
            extents = dict.fromkeys(size.owner for size in allocation.operands)
            for op in (*(use.operation for use in list(buffer.uses)), allocation):
                Rewriter.erase_op(op)
            for extent in extents:
                if (
                    isinstance(extent, Operation)
                    and extent.name == "affine.apply"
                    and not extent.results[0].first_use
                ):
                    Rewriter.erase_op(extent)


def check_allocations(placement: Placement, program: StagedProgram) -> None:
    """Of the buffers that are allocated whole, rather than given by the caller."""
    allocated = (t for t in program.outputs if isinstance(placement.tensors[t.name].owner, memref.AllocOp))
    writers = {d.target: d for stage in program.stages for d in stage.system.of_kind("output")}
    for tensor in (*program.buffers, *allocated):
        location = writers[tensor.name].location if tensor.name in writers else program.location
        check_size(tensor.name, tensor.element, tensor.extents, location)


@contextmanager
def replacing(
    placement: Placement,
    program: StagedProgram,
    builder_type: Callable[[Block, Mapping[str, SSAValue]], _Builder],
) -> Iterator[tuple[_Builder, dict[str, SSAValue]]]:
    """A builder whose ops take the place of the program, and a memref for each of its inputs and outputs."""
    check_allocations(placement, program)
    builder = builder_type(block := Block(), placement.sizes)
    builder.location = program.location
    buffers, results = {}, []
    for tensor in program.inputs + program.outputs:
        buffer = placement.tensors[tensor.name]
        if isinstance(buffer.type, builtin.TensorType):
            is_result = tensor in program.outputs
            buffer = _result_buffer(builder, program, tensor, buffer) if is_result else _view(builder, buffer)
            results += [buffer] if is_result else []
            named(buffer, tensor.name)
        buffers[tensor.name] = buffer
    yield builder, buffers
    builder.location = program.location
    tensors = [
        builder.value(bufferization.ToTensorOp(buffer, restrict=True, writable=True)) for buffer in results
    ]
    placement.replace(block, tensors)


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


def _result_buffer(builder: Builder, program: StagedProgram, tensor: Tensor, initial: SSAValue) -> SSAValue:
    """A new buffer, since a tensor is a value that others may still read."""
    buffer_type = _buffer_type(initial)
    pairs = zip(tensor.extents, buffer_type.get_shape(), strict=True)
    sizes = [builder.index(extent) for extent, size in pairs if size == builtin.DYNAMIC_INDEX]
    buffer = builder.value(memref.AllocOp(sizes, [], buffer_type))
    if needs_initial_value(program, tensor):
        builder.add(memref.CopyOp(_view(builder, initial), buffer))
    return buffer


def needs_initial_value(program: StagedProgram, tensor: Tensor) -> bool:
    """Whether an output may be read before all of it is written, or keeps some of what it held."""
    polyhedra = polyhedra_of(program)
    indices = [f"element {n}" for n in range(len(tensor.extents))]
    with bounded("lower", program.location):
        unwritten = polyhedra.set(indices, Domain.box(variables(indices), tensor.extents))
        for stage in program.stages:
            if tensor.name in stage.reads:
                break
            for d in (d for d in stage.system.of_kind("output") if d.target == tensor.name):
                unwritten = unwritten.subtract(polyhedra.map(d.indices, d.subscripts, d.domain).range())
        return not polyhedra.is_empty(unwritten)
