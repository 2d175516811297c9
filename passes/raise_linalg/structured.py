"""The ops that are raised. Those of linalg are seen as indexing maps over operands."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import builtin
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from sure_ir.dialects.builtin import name_of
from sure_ir.dialects.named_linalg import indexing_maps

SLICES = ("tensor.extract_slice", "memref.subview")
COLLAPSES = ("tensor.collapse_shape", "memref.collapse_shape")
EXPANSIONS = ("tensor.expand_shape", "memref.expand_shape")
CASTS = ("tensor.cast", "memref.cast")
VIEWS = (*SLICES, *COLLAPSES, *EXPANSIONS, *CASTS, "tensor.reshape")
"""Each element of the result is one of the operand."""
ASSEMBLIES = ("tensor.pad", "tensor.concat", "tensor.insert_slice", "tensor.splat", "tensor.generate")
_COPIES = ("linalg.fill", "linalg.transpose", "linalg.broadcast", "memref.copy")
_IN_BODIES = ("linalg.yield", "linalg.index", "tm_tensor.yield")


@dataclass(frozen=True)
class Structured:
    inputs: tuple[SSAValue, ...]
    outputs: tuple[SSAValue, ...]
    maps: tuple[builtin.AffineMapAttr, ...]
    body: Block | None
    """None copies the one input."""


def is_computation(op: Operation) -> bool:
    name = name_of(op)
    return name.startswith(("linalg.", "tm_tensor.", "tensor.pad")) and name not in _IN_BODIES


def is_movement(op: Operation) -> bool:
    """Whether `op` only rearranges elements. Such an op is raised if a system or a `return` needs it."""
    return name_of(op) in (*VIEWS, *ASSEMBLIES)


def structured(op: Operation) -> Structured | None:
    name = name_of(op)
    if name == "memref.copy":
        maps: tuple[builtin.AffineMapAttr, ...] | None = (_identity(op.operands[1]),) * 2
    else:
        maps = indexing_maps(op) if name.startswith("linalg.") else None
    if maps is None or len(maps) != len(op.operands):
        return None
    if name in _COPIES and len(maps) == 2:
        return Structured((op.operands[0],), (op.operands[1],), maps, None)
    body = op.regions[0].first_block if len(op.regions) == 1 else None
    if body is None or body.last_op is None or len(body.args) != len(maps):
        return None
    count = len(op.operands) - len(body.last_op.operands)
    return Structured(tuple(op.operands[:count]), tuple(op.operands[count:]), maps, body)


def destinations(op: Operation) -> tuple[SSAValue, ...]:
    """For each result, the operand that gives it its shape and its initial values."""
    if name_of(op) in ("tensor.insert_slice", "tm_tensor.scan"):
        return tuple(op.operands[1 : 1 + len(op.results)])
    view = structured(op)
    return view.outputs if view else ()


def filled_with(op: Operation) -> SSAValue | None:
    """The scalar that `op` stores in the whole of its one output, if that is all it does."""
    view = structured(op)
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


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return value.type.get_shape() if isinstance(value.type, builtin.ShapedType) else ()


def groups_of(reshape: Operation) -> list[list[int]]:
    groups = reshape.properties["reassociation"]
    assert isinstance(groups, builtin.ArrayAttr)
    return [[axis.value.data for axis in group] for group in groups]


def _identity(value: SSAValue) -> builtin.AffineMapAttr:
    return builtin.AffineMapAttr(AffineMap.identity(len(shape_of(value))))
