"""The values of constant tensors, whether they stand in the op, in a global or among the resources."""

from __future__ import annotations

import math
from typing import Any

from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolTable

from sure_ir.diagnostics import SureError
from sure_ir.dialects.builtin import TYPES, element_of, location_of

CONSTANTS = ("arith.constant", "memref.get_global")
_ALIGNMENT_BYTES = 4
"""What a resource begins with."""


def constant_bytes(op: Operation) -> bytes:
    """The elements that one of `CONSTANTS` gives, row-major, as a kernel takes them."""
    value = _attribute(op)
    if not isinstance(value, builtin.DenseIntOrFPElementsAttr | builtin.DenseResourceAttr):
        problem = "a constant tensor must be dense<...> or dense_resource<...>"
        raise SureError(
            problem if op.name == "arith.constant" else "a global must be constant", location_of(op)
        )
    assert isinstance(value.type, builtin.ContainerType)
    element = element_of(value.type.get_element_type())
    packed = value.data.data if isinstance(value, builtin.DenseIntOrFPElementsAttr) else _resource(value)
    if len(packed) != math.prod(value.type.get_shape()) * TYPES[element].compile_time_size:
        raise SureError(
            "the file does not hold the values of this constant",
            location_of(op),
            "print the module with its resources, or pass the tensor as an argument",
        )
    return packed.translate(b"\0" + b"\1" * 255) if element == "i1" else packed


def splat_value(op: Operation) -> Any:
    """The one number of a `dense<...>` constant, or None if `op` is not one or has several."""
    dense = _attribute(op) if op.name in CONSTANTS else None
    if not isinstance(dense, builtin.DenseIntOrFPElementsAttr) or not len(dense):
        return None
    element, data = dense.get_element_type(), dense.data.data
    first = data[: element.compile_time_size]
    return element.unpack(first, 1)[0] if data.count(first) == len(dense) else None


def resources() -> OpAsmDialectInterface:
    """Where xDSL keeps the text of each `dense_resource`."""
    interface = builtin.Builtin.get_interface(OpAsmDialectInterface)
    assert interface is not None
    return interface


def _attribute(op: Operation) -> Attribute | None:
    if not isinstance(name := op.properties.get("name"), builtin.SymbolRefAttr):
        return op.properties.get("value")
    declared = SymbolTable.lookup_symbol(op, name)
    return (
        declared.properties.get("initial_value") if declared and "constant" in declared.properties else None
    )


def _resource(value: builtin.DenseResourceAttr) -> bytes:
    try:
        return bytes.fromhex(
            (resources().lookup(value.resource_handle.data) or "")[2 + 2 * _ALIGNMENT_BYTES :]
        )
    except ValueError:
        return b""
