"""`linalg.matmul` and `linalg.batch_matmul` as MLIR prints them.

xDSL knows only the first, and neither its `indexing_maps` nor operands of different types.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects import arith, builtin
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser

from sure_ir.dialects.affine import variables
from sure_ir.dialects.builtin import Scope


class _MatmulSyntax(Operation):
    """Stands for an op only while that is being parsed."""

    name = "linalg.matmul"
    BATCH: ClassVar[str] = ""

    @classmethod
    def parse(cls, parser: Parser) -> Operation:  # type: ignore[override]
        scope = Scope(cls.BATCH + "ijk")
        usual = [scope.to_map(variables(cls.BATCH + subscripts)) for subscripts in ("ik", "kj", "ij")]
        maps: Attribute = builtin.ArrayAttr(usual)
        if parser.parse_optional_keyword("indexing_maps"):
            parser.parse_punctuation("=")
            maps = parser.parse_attribute()
        attributes = parser.parse_optional_attr_dict()
        if "cast" in attributes:
            parser.raise_error("cannot read the 'cast' of this op")
        operands = [*_parse_operands(parser, "ins", 2), *_parse_operands(parser, "outs", 1)]
        op_type = builtin.UnregisteredOp.with_name(cls.name) if cls.BATCH else linalg.MatmulOp
        return op_type.create(
            operands=operands,
            result_types=[parser.parse_type()] if parser.parse_optional_punctuation("->") else [],
            properties={
                "indexing_maps": maps,
                "operandSegmentSizes": builtin.DenseArrayBase.from_list(builtin.i32, [2, 1]),
            },
            attributes=attributes,
            regions=[_multiply_and_add(parser, operands)],
        )


class _BatchMatmulSyntax(_MatmulSyntax):
    name = "linalg.batch_matmul"
    BATCH = "b"


MATMUL_SYNTAX: dict[str, type[Operation]] = {op.name: op for op in (_MatmulSyntax, _BatchMatmulSyntax)}


def _parse_operands(parser: Parser, keyword: str, count: int) -> list[SSAValue]:
    parser.parse_keyword(keyword)
    with parser.in_parens():
        names = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(Parser.Delimiter.NONE, parser.parse_type)
        if not len(names) == len(types) == count:
            parser.raise_error(f"'{keyword}' must have {count} operands here, each with its type")
    return [parser.resolve_operand(name, type_) for name, type_ in zip(names, types, strict=True)]


def _multiply_and_add(parser: Parser, operands: list[SSAValue]) -> Region:
    types = [operand.type for operand in operands]
    block = Block(
        arg_types=[t.get_element_type() if isinstance(t, builtin.ContainerType) else t for t in types]
    )
    *factors, total = block.args

    def add(op_type: type[Operation], *values: SSAValue) -> SSAValue:
        block.add_op(op := op_type.create(operands=values, result_types=[total.type]))
        return op.results[0]

    def cast(value: SSAValue) -> SSAValue:
        if value.type == total.type:
            return value
        conversion = _conversion(value.type, total.type)
        return add(conversion or parser.raise_error(f"cannot convert {value.type} to {total.type}"), value)

    is_float = isinstance(total.type, builtin.AnyFloat)
    product = add(arith.MulfOp if is_float else arith.MuliOp, *map(cast, factors))
    block.add_op(linalg.YieldOp(add(arith.AddfOp if is_float else arith.AddiOp, total, product)))
    return Region(block)


def _conversion(source: Attribute, target: Attribute) -> type[Operation] | None:
    numbers = builtin.AnyFloat | builtin.IntegerType
    if not (isinstance(source, numbers) and isinstance(target, numbers)):
        return None
    if isinstance(source, builtin.IntegerType) != isinstance(target, builtin.IntegerType):
        return arith.SIToFPOp if isinstance(source, builtin.IntegerType) else arith.FPToSIOp
    if source.bitwidth == target.bitwidth:
        return None
    if isinstance(source, builtin.IntegerType):
        return arith.ExtSIOp if source.bitwidth < target.bitwidth else arith.TruncIOp
    return arith.ExtFOp if source.bitwidth < target.bitwidth else arith.TruncFOp
