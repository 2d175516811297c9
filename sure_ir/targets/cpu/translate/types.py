"""Reads MLIR's ops, types and flags in LLVM's terms. A 16-bit float is held as its bits, in an i16."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import builtin
from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.ir import Attribute, Operation, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects.builtin import location_of
from sure_ir.targets.cpu.llvm.writer import POINTER, Type

_ELEMENTS: dict[type[Attribute], str] = {
    builtin.IndexType: "i64",
    builtin.Float64Type: "double",
    builtin.Float32Type: "float",
    builtin.Float16Type: "i16",
    builtin.BFloat16Type: "i16",
}


def unsupported(op: Operation | None, what: str) -> SureError:
    return SureError(
        f"native code cannot be built for {what}",
        location_of(op) if op else None,
        hint="give the systems before any lowering but --lower-for-cpu, or compile this with upstream MLIR",
    )


def _user(value: SSAValue) -> Operation | None:
    return value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()


def element_type(value: SSAValue) -> Attribute:
    type_ = value.type
    return type_.element_type if isinstance(type_, builtin.VectorType | builtin.MemRefType) else type_


def llvm_element(value: SSAValue) -> Type:
    """The type of a scalar, or of the elements of a vector or memref."""
    element = element_type(value)
    if isinstance(element, builtin.IntegerType):
        return Type(f"i{element.width.data}")
    if type(element) not in _ELEMENTS:
        raise unsupported(_user(value), f"the type {value.type}")
    return Type(_ELEMENTS[type(element)])


def llvm_type(value: SSAValue) -> Type:
    type_ = value.type
    if isinstance(type_, builtin.MemRefType):
        return POINTER
    if not isinstance(type_, builtin.VectorType):
        return llvm_element(value)
    if type_.get_num_dims() != 1 or type_.get_num_scalable_dims():
        raise unsupported(_user(value), f"{type_}: vectors must have one fixed dimension")
    return Type(llvm_element(value).element, type_.get_shape()[0])


def memref_type(value: SSAValue) -> builtin.MemRefType:
    type_ = value.type
    if not isinstance(type_, builtin.MemRefType) or not isinstance(type_.layout, builtin.NoneAttr):
        raise unsupported(_user(value), f"{type_} in place of a row-major memref")
    return type_


def children(op: Operation) -> Iterator[Operation]:
    return (child for region in op.regions for block in region.blocks for child in block.ops)


def fastmath_flags(op: Operation) -> list[str]:
    flags = op.get_attr_or_prop("fastmath")
    return sorted(flag.value for flag in flags.data) if isinstance(flags, FastMathFlagsAttr) else []


def integer_attribute(op: Operation, name: str) -> int:
    """The value of an integer or boolean attribute or property, or 0 without it."""
    attribute = op.get_attr_or_prop(name)
    return attribute.value.data if isinstance(attribute, builtin.IntegerAttr) else 0
