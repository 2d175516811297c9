"""The ops that are raised, each as indexing maps over operands."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import builtin, tensor
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.utils.hints import isa

from sure_ir.dialects.builtin import name_of


@dataclass(frozen=True)
class Structured:
    inputs: tuple[SSAValue, ...]
    outputs: tuple[SSAValue, ...]
    maps: tuple[builtin.AffineMapAttr, ...]
    body: Block | None
    """None copies the one input."""


def is_candidate(op: Operation) -> bool:
    name = name_of(op)
    return name == "tensor.pad" or (
        name.startswith("linalg.") and name not in ("linalg.yield", "linalg.index")
    )


def structured(op: Operation) -> Structured | None:
    """A pad copies its own result, and its output is that result too, for want of a destination."""
    if isinstance(op, tensor.PadOp):
        return Structured((op.result,), (op.result,), (_identity(op.result),) * 2, None)
    if name_of(op) == "linalg.fill" and len(op.operands) == 2:
        value, destination = op.operands
        whole = _identity(destination)
        maps = builtin.AffineMapAttr(AffineMap(whole.data.num_dims, 0, ())), whole
        return Structured((value,), (destination,), maps, None)
    listed = op.properties.get("indexing_maps")
    if not (
        is_candidate(op) and isa(listed, builtin.ArrayAttr[builtin.AffineMapAttr]) and len(op.regions) == 1
    ):
        return None
    body = op.regions[0].first_block
    if body is None or body.last_op is None or not len(listed) == len(op.operands) == len(body.args):
        return None
    count = len(op.operands) - len(body.last_op.operands)
    return Structured(tuple(op.operands[:count]), tuple(op.operands[count:]), listed.data, body)


def destinations(op: Operation) -> tuple[SSAValue, ...]:
    view = None if isinstance(op, tensor.PadOp) else structured(op)
    return view.outputs if view else ()


def filled_with(op: Operation) -> SSAValue | None:
    """The scalar that `op` stores in the whole of its one output, if that is all it does."""
    view = None if isinstance(op, tensor.PadOp) else structured(op)
    if view is None or len(view.outputs) != 1 or view.maps[-1] != _identity(view.outputs[0]):
        return None
    value = view.inputs[0] if view.body is None else yielded(view.body)
    if view.body is not None and isinstance(value, BlockArgument) and value.block is view.body:
        value = op.operands[value.index]
    is_alone = view.body is None or view.body.first_op is view.body.last_op
    return value if is_alone and not isinstance(value.type, builtin.ShapedType) else None


def yielded(body: Block) -> SSAValue:
    assert body.last_op is not None
    return body.last_op.operands[0]


def _identity(value: SSAValue) -> builtin.AffineMapAttr:
    rank = value.type.get_num_dims() if isinstance(value.type, builtin.ShapedType) else 0
    return builtin.AffineMapAttr(AffineMap.identity(rank))
