"""The custom syntax of upstream ops that xDSL lacks, or reads only in part."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser

from sure_ir.dialects.xdsl_patches import linalg_syntax

Syntax = Callable[[Parser, str], Operation]
"""Reads what follows the name of an op."""

_TESTS = ("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")


def _scalar(parser: Parser, name: str) -> Operation:
    """As in `arith.remf %x, %y : f32` and `arith.index_castui %x : i8 to index`."""
    names = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_unresolved_operand)
    parser.parse_punctuation(":")
    source = parser.parse_type()
    result = parser.parse_type() if parser.parse_optional_keyword("to") else source
    return parser.ctx.get_op(name).create(
        operands=[parser.resolve_operand(operand, source) for operand in names],
        result_types=[builtin.i1 if name in _TESTS else result],
    )


def _global(parser: Parser, name: str) -> Operation:
    properties: dict[str, Attribute] = {}
    if (visibility := parser.parse_optional_str_literal()) is not None:
        properties["sym_visibility"] = builtin.StringAttr(visibility)
    if parser.parse_optional_keyword("constant"):
        properties["constant"] = builtin.UnitAttr()
    properties["sym_name"] = parser.parse_symbol_name()
    parser.parse_punctuation(":")
    properties["type"] = declared = parser.parse_type()
    if not isinstance(declared, builtin.MemRefType):
        parser.raise_error("expected a memref")
    if parser.parse_optional_punctuation("="):
        values = builtin.TensorType(declared.element_type, declared.get_shape())
        kind = parser.parse_keyword_in(("uninitialized", "dense", "dense_resource"))
        if kind == "dense_resource":
            properties["initial_value"] = parser.parse_resource_of(values)  # type: ignore[attr-defined]
        elif kind == "dense":
            properties["initial_value"] = parser.parse_dense_int_or_fp_elements_attr(values)
        else:
            properties["initial_value"] = builtin.UnitAttr()
    attributes = parser.parse_optional_attr_dict()
    if "alignment" in attributes:
        properties["alignment"] = attributes.pop("alignment")
    return parser.ctx.get_op(name).create(properties=properties, attributes=attributes)


def _copy(parser: Parser, name: str) -> Operation:
    names = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_unresolved_operand)
    attributes = parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    source = parser.parse_type()
    parser.parse_keyword("to")
    operands = parser.resolve_operands(names, [source, parser.parse_type()], parser.pos)
    return parser.ctx.get_op(name).create(operands=operands, attributes=attributes)


def _generate(parser: Parser, name: str) -> Operation:
    names = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    extents = [parser.resolve_operand(each, builtin.IndexType()) for each in names or ()]
    body = parser.parse_region()
    parser.parse_punctuation(":")
    return parser.ctx.get_op(name).create(
        operands=extents, result_types=[parser.parse_type()], regions=[body]
    )


_SYNTAX: dict[str, Syntax] = {
    **dict.fromkeys((*_TESTS, "math.erfc", "arith.remf", "arith.index_castui"), _scalar),
    **dict.fromkeys(("linalg.map", "linalg.reduce"), linalg_syntax.parse_with_payload),
    "linalg.softmax": linalg_syntax.parse_with_clauses,
    "tm_tensor.yield": linalg_syntax.parse_yield,
    "memref.global": _global,
    "memref.copy": _copy,
    "tensor.generate": _generate,
}


def syntax_of(name: str) -> Syntax | None:
    if name in _SYNTAX:
        return _SYNTAX[name]
    if name.startswith("tm_tensor."):
        return linalg_syntax.parse_with_clauses
    return linalg_syntax.parse_named if linalg_syntax.is_named(name) else None
