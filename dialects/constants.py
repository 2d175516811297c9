"""The values of constant tensors, whether they stand in the op or among the module's resources."""

from __future__ import annotations

import math

from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import builtin
from xdsl.ir import Operation

from sure_ir.diagnostics import SureError
from sure_ir.dialects.builtin import TYPES, element_of, location_of

_ALIGNMENT_BYTES = 4
"""What a resource begins with."""


def constant_values(op: Operation) -> tuple[float, ...]:
    """The elements that an `arith.constant` gives, row-major; just one, if all have the same bits."""
    value = op.properties.get("value")
    if not isinstance(value, builtin.DenseIntOrFPElementsAttr | builtin.DenseResourceAttr):
        raise SureError("a constant tensor must be dense<...> or dense_resource<...>", location_of(op))
    assert isinstance(value.type, builtin.ContainerType)
    element = TYPES[element_of(value.type.get_element_type())]
    packed = value.data.data if isinstance(value, builtin.DenseIntOrFPElementsAttr) else _resource(value)
    count, first = math.prod(value.type.get_shape()), packed[: element.compile_time_size]
    if len(packed) != count * element.compile_time_size:
        raise SureError(
            "the file does not hold the values of this constant",
            location_of(op),
            "print the module with its resources, or pass the tensor as an argument",
        )
    return tuple(map(float, element.iter_unpack(first if packed == first * count else packed)))


def resources() -> OpAsmDialectInterface:
    """Where xDSL keeps the text of each `dense_resource`."""
    interface = builtin.Builtin.get_interface(OpAsmDialectInterface)
    assert interface is not None
    return interface


def _resource(value: builtin.DenseResourceAttr) -> bytes:
    try:
        return bytes.fromhex((resources().lookup(value.resource_handle.data) or "")[2:])[_ALIGNMENT_BYTES:]
    except ValueError:
        return b""
