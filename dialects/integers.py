"""Integer arithmetic in ops, as affine forms."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import Scope

DIMS = ("memref.dim", "tensor.dim")
_WIDE = (builtin.IndexType(), builtin.i64)
"""The types in which no size or subscript wraps."""
_BINARY = ("arith.addi", "arith.subi", "arith.muli", "arith.floordivsi", "arith.ceildivsi")


def producer(value: SSAValue, *names: str) -> Operation | None:
    """The op that gives `value`, if it has one of these names."""
    return value.owner if isinstance(value.owner, Operation) and value.owner.name in names else None


def integer_of(value: SSAValue) -> int | None:
    op = producer(value, "arith.constant")
    attribute = op.properties.get("value") if op else None
    return attribute.value.data if isinstance(attribute, builtin.IntegerAttr) else None


def dimension_of(value: SSAValue) -> tuple[SSAValue, int] | None:
    """The tensor or memref and the axis, if `value` is the extent of one."""
    op = producer(value, *DIMS)
    if op is None or not isinstance(shaped := op.operands[0].type, builtin.ShapedType):
        return None
    axis = integer_of(op.operands[1])
    return (op.operands[0], axis) if axis is not None and 0 <= axis < shaped.get_num_dims() else None


def affine_of(value: SSAValue, leaf: Callable[[SSAValue], Affine | None]) -> Affine | None:
    """An `index` or `i64` in terms of what `leaf` makes of the values that are not arithmetic."""
    known: dict[SSAValue, Affine | None] = {}

    def visit(value: SSAValue) -> Affine | None:
        if value not in known:
            known[value] = build(value) if value.type in _WIDE else None
        return known[value]

    def build(value: SSAValue) -> Affine | None:
        if (constant := integer_of(value)) is not None:
            return Affine.of(constant)
        if (op := producer(value, "arith.index_cast", "affine.apply", *_BINARY)) is None:
            return leaf(value)
        operands = [form for form in map(visit, op.operands) if form is not None]
        if len(operands) < len(op.operands):
            return None
        if op.name in _BINARY:
            return _binary(op.name, *operands)
        return _applied(op, operands) if op.name == "affine.apply" else operands[0]

    return visit(value)


def _binary(name: str, left: Affine, right: Affine) -> Affine | None:
    if name in ("arith.addi", "arith.subi"):
        return left + right if name == "arith.addi" else left - right
    if name == "arith.muli" and (left.is_constant or right.is_constant):
        return right * left.constant if left.is_constant else left * right.constant
    if name == "arith.muli" or not right.is_constant or right.constant < 1:
        return None
    return (left + (right.constant - 1 if name == "arith.ceildivsi" else 0)) // right.constant


def _applied(op: Operation, operands: list[Affine]) -> Affine | None:
    applied = op.properties["map"]
    assert isinstance(applied, builtin.AffineMapAttr)
    names, dims = [f"%{n}" for n in range(len(operands))], applied.data.num_dims
    try:
        (form,) = Scope(names[:dims], names[dims:]).from_map(applied)
    except VerifyException:
        return None
    return form.substitute(dict(zip(names, operands, strict=True)))
