"""The ops in the body of an equation or a face, beside those of `arith` and `math`."""

from __future__ import annotations

from abc import ABC
from typing import ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, ArrayAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure

from sure_ir.dialects.builtin import Scope
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.scopes import InSystem, ScopedOp, scope_around


class AccessOp(IRDLOperation, ABC):
    BRACKETS: ClassVar[str] = "()"

    source = opt_prop_def(StringAttr)
    map = prop_def(AffineMapAttr)
    result = result_def()

    traits = traits_def(Pure(), InSystem())

    def print(self, printer: Printer) -> None:
        forms = syntax.format_forms(scope_around(self).from_map(self.map), self.BRACKETS)
        printer.print_string(f" {self.source.data if self.source else ''}{forms}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        source = parser.parse_optional_identifier()
        properties: dict[str, Attribute] = {"source": StringAttr(source)} if source else {}
        properties["map"] = scope.to_map(syntax.parse_forms(parser, scope, cls.BRACKETS))
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(properties=properties, attributes=attributes, result_types=[parser.parse_type()])


@irdl_op_definition
class TapOp(AccessOp):
    """The value of a variable at a point: from the equation that covers it, else from an input face.

    %0 = sure.tap x(i - 1, j, k + 1) : f64
    """

    name = "sure.tap"


@irdl_op_definition
class ReadOp(AccessOp):
    """An element of a tensor; of an `outs` tensor, the value it had before the system ran.

    Outside the lean form only faces and lookups may read tensors.

        %0 = sure.read A[i, k] : f64
    """

    name = "sure.read"
    BRACKETS: ClassVar[str] = "[]"


@irdl_op_definition
class IndexOp(AccessOp):
    """An expression of indices and parameters, converted to a value.

    %0 = sure.index (i + 1) : f64
    """

    name = "sure.index"


@irdl_op_definition
class IfOp(IRDLOperation):
    """Evaluates one of two regions, according to where the point lies.

    %0 = sure.if (j <= i) -> f64 {
      %1 = sure.read A[i, j] : f64
      sure.yield %1 : f64
    } else {
      %2 = sure.read A[j, i] : f64
      sure.yield %2 : f64
    }
    """

    name = "sure.if"

    condition = prop_def(ArrayAttr[AffineSetAttr])
    then = region_def("single_block")
    otherwise = region_def("single_block")
    result = result_def()

    traits = traits_def(InSystem())

    def print(self, printer: Printer) -> None:
        scope = scope_around(self)
        printer.print_string(f" {syntax.format_domain(scope.from_sets(self.condition), scope)} -> ")
        printer.print_attribute(self.result.type)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        for separator, region in ((" ", self.then), (" else ", self.otherwise)):
            printer.print_string(separator)
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        condition = scope.to_sets(syntax.parse_domain(parser, scope))
        parser.parse_punctuation("->")
        result_type, attributes, then = (
            parser.parse_type(),
            syntax.parse_attributes(parser),
            parser.parse_region(),
        )
        parser.parse_keyword("else")
        return cls.create(
            properties={"condition": condition},
            attributes=attributes,
            regions=[then, parser.parse_region()],
            result_types=[result_type],
        )


@irdl_op_definition
class ReduceOp(ScopedOp):
    """Lean form only. Starts from a seed and steps along an axis, in ascending order.

    The axis runs from the greatest start up to the least stop, which is excluded. With no step to
    take, the result is the seed. With `unordered` after the stops, the terms of a sum or a product
    may be combined in any order and grouping.

        %1 = sure.reduce k from (0) to (K) with %sum = %0 : f64 {
          %2 = sure.read A[i, k] : f64
          %3 = arith.addf %sum, %2 : f64
          sure.yield %3 : f64
        }
    """

    name = "sure.reduce"

    axis = prop_def(StringAttr)
    starts = prop_def(AffineMapAttr)
    stops = prop_def(AffineMapAttr)
    unordered = opt_prop_def(UnitAttr)
    seed = operand_def()
    step = region_def("single_block")
    result = result_def()

    traits = traits_def(InSystem())

    @property
    def scope(self) -> Scope:
        outer = scope_around(self)
        return outer.with_dims((*outer.dims, self.axis.data))

    def print(self, printer: Printer) -> None:
        starts, stops = (
            syntax.format_forms(scope_around(self).from_map(m)) for m in (self.starts, self.stops)
        )
        order = "" if self.unordered is None else " unordered"
        printer.print_string(f" {self.axis.data} from {starts} to {stops}{order} with ")
        printer.print_ssa_value(self.step.block.args[0])
        printer.print_string(" = ")
        printer.print_ssa_value(self.seed)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.step, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        axis = parser.parse_identifier()
        properties: dict[str, Attribute] = {"axis": StringAttr(axis)}
        for keyword, name in (("from", "starts"), ("to", "stops")):
            parser.parse_keyword(keyword)
            properties[name] = scope.to_map(syntax.parse_forms(parser, scope))
        if parser.parse_optional_keyword("unordered"):
            properties["unordered"] = UnitAttr()
        parser.parse_keyword("with")
        accumulator = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        seed = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        result_type, attributes = parser.parse_type(), syntax.parse_attributes(parser)
        with syntax.names_in_reach(scope.with_dims((*scope.dims, axis))):
            step = parser.parse_region([accumulator.resolve(result_type)])
        return cls.create(
            operands=[parser.resolve_operand(seed, result_type)],
            properties=properties,
            attributes=attributes,
            regions=[step],
            result_types=[result_type],
        )


@irdl_op_definition
class LookupOp(ScopedOp):
    """Evaluates its region with an axis standing for the value of a key, an i32 or an i64.

    If the key is negative or not below the extent, the result is the value after `else`. Without one, the
    call fails. The region may read inputs, in an equation too.

        %2 = sure.lookup v = %0 : i32 below (V) else %1 -> f32 {
          %3 = sure.read Table[v, j] : f32
          sure.yield %3 : f32
        }
    """

    name = "sure.lookup"

    axis = prop_def(StringAttr)
    extent = prop_def(AffineMapAttr)
    key = operand_def()
    fill = opt_operand_def()
    body = region_def("single_block")
    result = result_def()

    traits = traits_def(InSystem())

    @property
    def scope(self) -> Scope:
        outer = scope_around(self)
        return outer.with_dims((*outer.dims, self.axis.data))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.axis.data} = ")
        printer.print_ssa_value(self.key)
        printer.print_string(" : ")
        printer.print_attribute(self.key.type)
        printer.print_string(f" below {syntax.format_forms(scope_around(self).from_map(self.extent))}")
        if self.fill is not None:
            printer.print_string(" else ")
            printer.print_ssa_value(self.fill)
        printer.print_string(" -> ")
        printer.print_attribute(self.result.type)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        axis = parser.parse_identifier()
        parser.parse_punctuation("=")
        key = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        operands = [parser.resolve_operand(key, parser.parse_type())]
        parser.parse_keyword("below")
        extent = scope.to_map(syntax.parse_forms(parser, scope))
        fill = parser.parse_unresolved_operand() if parser.parse_optional_keyword("else") else None
        parser.parse_punctuation("->")
        result_type, attributes = parser.parse_type(), syntax.parse_attributes(parser)
        operands += [parser.resolve_operand(fill, result_type)] if fill else []
        with syntax.names_in_reach(scope.with_dims((*scope.dims, axis))):
            body = parser.parse_region()
        return cls.create(
            operands=operands,
            properties={"axis": StringAttr(axis), "extent": extent},
            attributes=attributes,
            regions=[body],
            result_types=[result_type],
        )


@irdl_op_definition
class YieldOp(IRDLOperation):
    """Ends a body with its value.

    sure.yield %0 : f64
    """

    name = "sure.yield"

    value = operand_def()

    traits = traits_def(IsTerminator(), InSystem())
    assembly_format = "$value attr-dict `:` type($value)"
