"""linalg's named ops, and torch-mlir's `tm_tensor` ops, as MLIR prints them.

xDSL knows a third of the named ops, and those only with all their optional attributes and one element type.
Each function here gives the op in its generic form, so with the body that the custom syntax leaves out.
"""

from __future__ import annotations

from xdsl.dialects import builtin
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser

from sure_ir.dialects.named_linalg import CONTRACTIONS, ELEMENTWISE, WINDOWED, contraction_maps
from sure_ir.dialects.xdsl_patches.linalg_bodies import element_types, implied_body

_WITH_OWN_MAPS = ("matmul", "batch_matmul", "batch_reduce_matmul")
_INHERENT = ("strides", "dilations", "cast", "indexing_maps")


def is_named(name: str) -> bool:
    """Whether `parse_named` reads the op."""
    dialect, _, short = name.partition(".")
    is_listed = short in (*CONTRACTIONS, *ELEMENTWISE, "contract", "elementwise")
    return dialect == "linalg" and (is_listed or bool(WINDOWED.fullmatch(short)))


def parse_named(parser: Parser, name: str) -> Operation:
    short = name.removeprefix("linalg.")
    properties: dict[str, Attribute] = {}
    if short in _WITH_OWN_MAPS:
        properties["indexing_maps"] = builtin.ArrayAttr(contraction_maps(short))
    while key := parser.parse_optional_keyword("kind") or parser.parse_optional_keyword("indexing_maps"):
        parser.parse_punctuation("=")
        properties[key] = parser.parse_attribute()
    attributes = parser.parse_optional_attr_dict()
    inputs, outputs = _operands(parser, "ins"), _operands(parser, "outs")
    attributes |= parser.parse_optional_attr_dict()
    properties |= {key: attributes.pop(key) for key in _INHERENT if key in attributes}
    sizes = [len(inputs), len(outputs)]
    properties["operandSegmentSizes"] = builtin.DenseArrayBase.from_list(builtin.i32, sizes)
    try:
        body = implied_body(short, properties, element_types([*inputs, *outputs]))
    except ValueError:
        parser.raise_error(f"'{name}' cannot have these operands")
    return _op(parser, name, [*inputs, *outputs], _results(parser), properties, attributes, [body])


def parse_with_payload(parser: Parser, name: str) -> Operation:
    """`linalg.map` and `linalg.reduce`, whose body is a region or the name of its one op."""
    payload, flags = None, {}
    if parser.parse_optional_punctuation("{"):
        payload = parser.ctx.get_op(parser.parse_identifier())
        flags = parser.parse_optional_attr_dict()
        parser.parse_punctuation("}")
    inputs, outputs = _operands(parser, "ins"), _operands(parser, "outs")
    properties: dict[str, Attribute] = {}
    if name == "linalg.reduce":
        parser.parse_keyword("dimensions")
        parser.parse_punctuation("=")
        axes = parser.parse_comma_separated_list(Parser.Delimiter.SQUARE, parser.parse_integer)
        properties["dimensions"] = builtin.DenseArrayBase.from_list(builtin.i64, axes)
    attributes = parser.parse_optional_attr_dict()
    if payload is None:
        body = parser.parse_region(
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        )
    else:
        block = Block(arg_types=element_types([*inputs, *outputs]))
        *given, so_far = block.args
        operands = [so_far, *given] if name == "linalg.reduce" else given
        block.add_op(step := payload.create(operands=operands, result_types=[so_far.type], properties=flags))
        block.add_op(YieldOp(*step.results))
        body = Region(block)
    results: list[Attribute] = [each.type for each in outputs if isinstance(each.type, builtin.TensorType)]
    return _op(parser, name, [*inputs, *outputs], results, properties, attributes, [body])


def parse_with_clauses(parser: Parser, name: str) -> Operation:
    """`linalg.softmax` and the `tm_tensor` ops, as in `dimension(1) ins(...) outs(...) {...} -> ...`."""
    attributes = parser.parse_optional_attr_dict()
    properties: dict[str, Attribute] = {}
    groups: dict[str, list[SSAValue]] = {"ins": [], "outs": []}
    while not groups["outs"]:
        if (key := parser.parse_identifier()) in groups:
            groups[key] = _typed_operands(parser)
        else:
            with parser.in_parens():
                properties[key] = parser.parse_attribute()
    regions = [region] if (region := parser.parse_optional_region()) else []
    if name != "linalg.softmax":
        sizes = [len(group) for group in groups.values()]
        properties["operandSegmentSizes"] = builtin.DenseArrayBase.from_list(builtin.i32, sizes)
    operands = groups["ins"] + groups["outs"]
    return _op(parser, name, operands, _results(parser), properties, attributes, regions)


def parse_yield(parser: Parser, name: str) -> Operation:
    return _op(parser, name, _operand_list(parser), [], {}, {}, [])


def _op(
    parser: Parser,
    name: str,
    operands: list[SSAValue],
    results: list[Attribute],
    properties: dict[str, Attribute],
    attributes: dict[str, Attribute],
    regions: list[Region],
) -> Operation:
    return parser.ctx.get_op(name).create(
        operands=operands, result_types=results, properties=properties, attributes=attributes, regions=regions
    )


def _results(parser: Parser) -> list[Attribute]:
    if not parser.parse_optional_punctuation("->"):
        return []
    enclosed = parser.parse_optional_comma_separated_list(Parser.Delimiter.PAREN, parser.parse_type)
    return [*(enclosed or parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_type))]


def _operands(parser: Parser, keyword: str) -> list[SSAValue]:
    return _typed_operands(parser) if parser.parse_optional_keyword(keyword) else []


def _typed_operands(parser: Parser) -> list[SSAValue]:
    with parser.in_parens():
        return _operand_list(parser)


def _operand_list(parser: Parser) -> list[SSAValue]:
    names = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_unresolved_operand)
    parser.parse_punctuation(":")
    types = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_type)
    if len(names) != len(types):
        parser.raise_error("each operand must have its type")
    return [parser.resolve_operand(name, type_) for name, type_ in zip(names, types, strict=True)]
