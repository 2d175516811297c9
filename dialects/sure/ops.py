"""The ops inside a `sure.system`: definitions, storage, and what their bodies hold."""

from __future__ import annotations

from abc import ABC
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, AffineMapAttr, AffineSetAttr, ArrayAttr, DenseArrayBase, StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, OpTrait, Pure
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.affine import Domain
from sure_ir.dialects.builtin import Scope, integers, strings
from sure_ir.dialects.model import Kind
from sure_ir.dialects.sure import syntax


def scope_around(op: Operation) -> Scope:
    """The indices, reduction axes and parameters that the maps of `op` may use."""
    parent = op.parent_op()
    if parent is None:
        return Scope()
    if isinstance(parent, ReduceOp):
        outer = scope_around(parent)
        return outer.with_dims((*outer.dims, parent.axis.data))
    if isinstance(parent, DefinitionOp):
        return parent.scope
    names = parent.properties.get("parameters") if parent.name == "sure.system" else None
    return Scope((), [name.data for name in names]) if isinstance(names, ArrayAttr) else scope_around(parent)


class InSystem(OpTrait):
    """The op stands somewhere inside a `sure.system`, which checks all else about it."""

    def verify(self, op: Operation) -> None:
        parent = op.parent_op()
        while parent is not None and parent.name != "sure.system":
            parent = parent.parent_op()
        if parent is None:
            raise VerifyException("this op belongs inside a sure.system")


def _parse_attributes(parser: Parser) -> dict[str, Attribute]:
    attributes = parser.parse_optional_attr_dict_with_keyword()
    return dict(attributes.data) if attributes else {}


class IndexedOp(IRDLOperation, ABC):
    """A child of a system, with names of its own for the indices."""

    indices = prop_def(ArrayAttr[StringAttr])

    traits = traits_def(InSystem())

    @property
    def scope(self) -> Scope:
        return scope_around(self).with_dims(name.data for name in self.indices)


class DefinitionOp(IndexedOp, ABC):
    """What equations and faces share: a body that gives `target` at each point of a domain."""

    KIND: ClassVar[Kind]

    target = prop_def(StringAttr)
    domain = prop_def(ArrayAttr[AffineSetAttr])
    plane = opt_prop_def(AffineSetAttr)
    subscripts = opt_prop_def(AffineMapAttr)
    time = opt_prop_def(AffineMapAttr)
    order = opt_prop_def(AffineMapAttr)
    parallel = opt_prop_def(DenseArrayBase[I64])
    body = region_def("single_block")

    def print(self, printer: Printer) -> None:
        scope = self.scope
        text = f" {self.target.data}"
        if self.subscripts is not None:
            text += syntax.format_forms(scope.from_map(self.subscripts), "[]") + " from "
        text += f"({', '.join(scope.dims)})"
        if self.plane is not None:
            text += " on " + syntax.format_conjunction(scope.from_set(self.plane), scope)
        if (domain := scope.from_sets(self.domain)) != Domain():
            text += " where " + syntax.format_domain(domain, scope)
        for keyword, forms in (("time", self.time), ("order", self.order)):
            if forms is not None:
                text += f" {keyword} {syntax.format_forms(scope.from_map(forms))}"
        if self.parallel is not None:
            text += f" parallel {list(self.parallel.get_values())}"
        printer.print_string(text)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"target": StringAttr(parser.parse_identifier())}
        subscripts_start = parser.pos
        if cls.KIND == "output":
            # The subscripts use indices that are only declared after them.
            while not parser.parse_optional_punctuation("]"):
                if parser.pos >= len(parser.lexer.input.content):
                    parser.raise_error("expected subscripts in square brackets", subscripts_start)
                parser._consume_token()
            parser.parse_keyword("from")
        scope = syntax.current_scope(parser).with_dims(syntax.parse_names(parser))
        properties["indices"] = strings(scope.dims)
        if cls.KIND == "output":
            rest = parser.pos
            parser._resume_from(subscripts_start)
            properties["subscripts"] = scope.to_map(syntax.parse_forms(parser, scope, "[]"))
            parser._resume_from(rest)
        if parser.parse_optional_keyword("on"):
            properties["plane"] = scope.to_set(syntax.parse_conjunction(parser, scope))
        restricted = parser.parse_optional_keyword("where")
        properties["domain"] = scope.to_sets(syntax.parse_domain(parser, scope) if restricted else Domain())
        for keyword in ("time", "order"):
            if parser.parse_optional_keyword(keyword):
                properties[keyword] = scope.to_map(syntax.parse_forms(parser, scope))
        if parser.parse_optional_keyword("parallel"):
            properties["parallel"] = integers(
                syntax.parse_list(parser, lambda: syntax.parse_integer(parser), "[]")
            )
        attributes = _parse_attributes(parser)
        with syntax.names_in_reach(scope):
            return cls.create(properties=properties, attributes=attributes, regions=[parser.parse_region()])


@irdl_op_definition
class EquationOp(DefinitionOp):
    """Defines a variable at the points of the system's domain that satisfy `where`.

    `time` is the schedule from `--assign-schedule`. `order` and `parallel` come from `--plan-loops`:
    all points run in the lexicographic order of `order`, except that the positions listed in
    `parallel` are unordered. In the lean form `where` is the whole domain, and may list sets with `or`.

        sure.equation s(i, j) where (j <= i) {
          %0 = sure.tap s(i, j - 1) : f64
          %1 = arith.addf %0, %0 : f64
          sure.yield %1 : f64
        }
    """

    name = "sure.equation"
    KIND: ClassVar[Kind] = "equation"


@irdl_op_definition
class InputOp(DefinitionOp):
    """A face where data enters: it gives a variable wherever no equation does.

    `on` holds the face's one equality. Without it the input is a region, which has no normal.

        sure.input x(i, j) on (j == -1) where (0 <= i < N) {
          %0 = sure.read X[i] : f64
          sure.yield %0 : f64
        }
    """

    name = "sure.input"
    KIND: ClassVar[Kind] = "input"


@irdl_op_definition
class OutputOp(DefinitionOp):
    """A face where data leaves. Of several points that write one element, the lexicographically last wins.

    sure.output Y[i] from (i, j) on (j == 1) where (0 <= i < N) {
      %0 = sure.tap x(i, j) : f64
      sure.yield %0 : f64
    }
    """

    name = "sure.output"
    KIND: ClassVar[Kind] = "output"


@irdl_op_definition
class StorageOp(IndexedOp):
    """Where `--plan-loops` keeps a variable: in an output tensor, or in a buffer of its own.

    sure.storage c(i, j, k) in C[i, j]
    sure.storage u(t, i) in [t mod 2, i] of [2, 100]
    """

    name = "sure.storage"

    variable = prop_def(StringAttr)
    cell = prop_def(AffineMapAttr)
    tensor = opt_prop_def(StringAttr)
    extents = opt_prop_def(AffineMapAttr)

    def print(self, printer: Printer) -> None:
        scope = self.scope
        printer.print_string(f" {self.variable.data}({', '.join(scope.dims)}) in ")
        printer.print_string(self.tensor.data if self.tensor else "")
        printer.print_string(syntax.format_forms(scope.from_map(self.cell), "[]"))
        if self.extents is not None:
            printer.print_string(
                " of " + syntax.format_forms(scope_around(self).from_map(self.extents), "[]")
            )
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"variable": StringAttr(parser.parse_identifier())}
        sizes = syntax.current_scope(parser).with_dims(())
        scope = sizes.with_dims(syntax.parse_names(parser))
        parser.parse_keyword("in")
        if tensor := parser.parse_optional_identifier():
            properties["tensor"] = StringAttr(tensor)
        properties["indices"] = strings(scope.dims)
        properties["cell"] = scope.to_map(syntax.parse_forms(parser, scope, "[]"))
        if parser.parse_optional_keyword("of"):
            properties["extents"] = sizes.to_map(syntax.parse_forms(parser, sizes, "[]"))
        return cls.create(properties=properties, attributes=parser.parse_optional_attr_dict())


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

    Outside the lean form only faces may read tensors.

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
    """Lean form only. Evaluates one of two regions, according to where the point lies.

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
        result_type, attributes, then = parser.parse_type(), _parse_attributes(parser), parser.parse_region()
        parser.parse_keyword("else")
        return cls.create(
            properties={"condition": condition},
            attributes=attributes,
            regions=[then, parser.parse_region()],
            result_types=[result_type],
        )


@irdl_op_definition
class ReduceOp(IRDLOperation):
    """Lean form only. Starts from a seed and steps along an axis, in ascending order.

    The axis runs from the greatest start up to the least stop, which is excluded. With no step to
    take, the result is the seed.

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
    seed = operand_def()
    step = region_def("single_block")
    result = result_def()

    traits = traits_def(InSystem())

    def print(self, printer: Printer) -> None:
        starts, stops = (
            syntax.format_forms(scope_around(self).from_map(m)) for m in (self.starts, self.stops)
        )
        printer.print_string(f" {self.axis.data} from {starts} to {stops} with ")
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
        parser.parse_keyword("with")
        accumulator = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        seed = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        result_type, attributes = parser.parse_type(), _parse_attributes(parser)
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
class YieldOp(IRDLOperation):
    """Ends a body with its value.

    sure.yield %0 : f64
    """

    name = "sure.yield"

    value = operand_def()

    traits = traits_def(IsTerminator(), InSystem())
    assembly_format = "$value attr-dict `:` type($value)"
