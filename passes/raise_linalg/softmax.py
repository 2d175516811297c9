"""`linalg.softmax` as the generic ops that it stands for."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.dialects import arith, builtin, memref, tensor
from xdsl.dialects import math as math_ops
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import FillOp, GenericOp, YieldOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.named_linalg import integers_of
from sure_ir.passes.raise_linalg.structured import shape_of
from sure_ir.targets.loops.builder import Builder


def expand_softmax(op: Operation) -> None:
    """An op that is not built as it must be stays."""
    if len(op.operands) != 2 or not isinstance(
        shaped := op.operands[0].type, builtin.TensorType | builtin.MemRefType
    ):
        return
    (source, destination), element, shape = op.operands, shaped.element_type, shaped.get_shape()
    kept = [axis for axis in range(len(shape)) if [axis] != integers_of(op, "dimension")]
    if len(kept) == len(shape) or not isinstance(element, builtin.AnyFloat):
        return
    builder = Builder(block := Block(), {})
    builder.location = location_of(op)
    whole = AffineMap.identity(len(shape))
    row = AffineMap(len(shape), 0, tuple(whole.results[axis] for axis in kept))
    on_tensors, buffers = bool(op.results), []

    def new(axes: list[int], value: float | None = None) -> SSAValue:
        dim, extents = tensor.DimOp if on_tensors else memref.DimOp, [shape[axis] for axis in axes]
        sizes = [builder.value(dim(source, builder.constant(n))) for n in axes if shape[n] < 0]
        if on_tensors:
            made = builder.value(tensor.EmptyOp(sizes, builtin.TensorType(element, extents)))
        else:
            buffers.append(
                made := builder.value(memref.AllocOp(sizes, [], builtin.MemRefType(element, extents)))
            )
        if value is None:
            return made
        number = builder.value(arith.ConstantOp(builtin.FloatAttr(value, element)))
        return next(iter(builder.add(FillOp([number], [made], [made.type] * on_tensors)).results), made)

    def generic(inputs: list[SSAValue], output: SSAValue, step: Callable[..., list[Operation]]) -> SSAValue:
        body = Block(arg_types=[element] * (len(inputs) + 1))
        body.add_ops(ops := step(*body.args))
        body.add_op(YieldOp(*ops[-1].results))
        maps = [whole if len(shape_of(value)) == len(shape) else row for value in (*inputs, output)]
        is_reduced = [maps[-1] is row and axis not in kept for axis in range(len(shape))]
        kinds = [IteratorTypeAttr.reduction() if each else IteratorTypeAttr.parallel() for each in is_reduced]
        attributes = list(map(builtin.AffineMapAttr, maps))
        added = builder.add(
            GenericOp(inputs, [output], Region(body), attributes, kinds, [output.type] * on_tensors)
        )
        return next(iter(added.results), output)

    def exponential(x: SSAValue, top: SSAValue, _: SSAValue) -> list[Operation]:
        return [difference := arith.SubfOp(x, top), math_ops.ExpOp(difference)]

    top = generic([source], new(kept, -math.inf), lambda x, best: [arith.MaximumfOp(x, best)])
    powers = generic([source, top], new(list(range(len(shape)))), exponential)
    total = generic([powers], new(kept, 0.0), lambda x, so_far: [arith.AddfOp(x, so_far)])
    result = generic([powers, total], destination, lambda x, divisor, _: [arith.DivfOp(x, divisor)])
    for buffer in buffers:
        builder.add(memref.DeallocOp.get(buffer))
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], [result] * on_tensors)
