"""The children of a `sure.system`: equations, faces and storage."""

from __future__ import annotations

from abc import ABC
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseArrayBase,
    StringAttr,
    UnitAttr,
)
from xdsl.ir import Attribute
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from sure_ir.dialects.affine import Domain
from sure_ir.dialects.builtin import Scope, integers, strings
from sure_ir.dialects.model import Kind
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.scopes import InSystem, ScopedOp, scope_around


class IndexedOp(ScopedOp, ABC):
    """A child of a system, with names of its own for the indices."""

    indices = prop_def(ArrayAttr[StringAttr])

    traits = traits_def(InSystem())

    @property
    def scope(self) -> Scope:
        return scope_around(self).with_dims(name.data for name in self.indices)


class DefinitionOp(IndexedOp, ABC):
    """What equations and faces share: a body that gives `target` at each point of a domain."""

    KIND: ClassVar[Kind]
    BEFORE_INDICES: ClassVar[str] = "from"

    target = prop_def(StringAttr)
    domain = prop_def(ArrayAttr[AffineSetAttr])
    plane = opt_prop_def(AffineSetAttr)
    otherwise = opt_prop_def(UnitAttr)
    subscripts = opt_prop_def(AffineMapAttr)
    time = opt_prop_def(AffineMapAttr)
    order = opt_prop_def(AffineMapAttr)
    parallel = opt_prop_def(DenseArrayBase[I64])
    body = region_def("single_block")

    def print(self, printer: Printer) -> None:
        scope = self.scope
        text = f" {self.target.data}"
        if self.subscripts is not None:
            text += syntax.format_forms(scope.from_map(self.subscripts), "[]") + f" {self.BEFORE_INDICES} "
        text += f"({', '.join(scope.dims)})"
        if self.plane is not None:
            text += " on " + syntax.format_conjunction(scope.from_set(self.plane), scope)
        if (domain := scope.from_sets(self.domain)) != Domain():
            text += " where " + syntax.format_domain(domain, scope)
        if self.otherwise is not None:
            text += " otherwise"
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
            parser.parse_keyword(cls.BEFORE_INDICES)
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
        if parser.parse_optional_keyword("otherwise"):
            properties["otherwise"] = UnitAttr()
        for keyword in ("time", "order"):
            if parser.parse_optional_keyword(keyword):
                properties[keyword] = scope.to_map(syntax.parse_forms(parser, scope))
        if parser.parse_optional_keyword("parallel"):
            properties["parallel"] = integers(
                syntax.parse_list(parser, lambda: syntax.parse_integer(parser), "[]")
            )
        attributes = syntax.parse_attributes(parser)
        with syntax.names_in_reach(scope):
            return cls.create(properties=properties, attributes=attributes, regions=[parser.parse_region()])


@irdl_op_definition
class EquationOp(DefinitionOp):
    """Defines a variable at the points of the system's domain that satisfy `where`.

    `time` is the schedule from `--assign-schedule`. `order` comes from `--plan-loops`: all points run
    in its lexicographic order, except that any positions listed in `parallel` are unordered.
    In the lean form `where` is the whole domain, and may list sets with `or`.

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
