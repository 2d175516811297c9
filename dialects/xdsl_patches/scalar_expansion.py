"""A tensor of rank 0 may be expanded to any number of extents of 1, which xDSL 0.75 refuses."""

from __future__ import annotations

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation


def is_scalar_expansion(op: Operation) -> bool:
    if op.name != "tensor.expand_shape" or (len(op.operands), len(op.results)) != (1, 1):
        return False
    source, result = op.operands[0].type, op.results[0].type
    return (
        isinstance(source, TensorType)
        and isinstance(result, TensorType)
        and source.element_type == result.element_type
        and (source.get_shape(), set(result.get_shape())) == ((), {1})
        and str(op.properties.get("reassociation")) == "[]"
    )
