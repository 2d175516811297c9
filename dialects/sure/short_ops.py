"""The ops of the short form: locals, definitions and reductions."""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    base,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain
from sure_ir.dialects.builtin import (
    TYPES,
    Scope,
    element_of,
    location_attr,
    location_of,
    number_attr,
    strings,
)
from sure_ir.dialects.model import Kind, Tensor
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.definition_ops import DefinitionOp
from sure_ir.dialects.sure.scopes import InSystem, ScopedOp, scope_around


class InShortForm(InSystem):
    """The op stands somewhere inside a `sure.system` that is in the short form."""

    def verify(self, op: Operation) -> None:
        if "short" not in self.system_of(op).properties:
            raise VerifyException("only the short form has this op")


@irdl_op_definition
class LocalOp(IRDLOperation):
    """Short form only. A tensor that no caller sees. It has no storage until a lowering gives it some.

    sure.local H[M, N] : i32 fill 0
    """

    name = "sure.local"

    tensor = prop_def(StringAttr)
    extents = prop_def(AffineMapAttr)
    element = prop_def()
    fill = opt_prop_def(base(FloatAttr) | base(IntegerAttr))

    traits = traits_def(InShortForm())

    @staticmethod
    def of(tensor: Tensor, scope: Scope) -> LocalOp:
        op = LocalOp.build(
            properties={
                "tensor": StringAttr(tensor.name),
                "extents": scope.to_map(tensor.extents),
                "element": TYPES[tensor.element],
                "fill": None if tensor.fill is None else number_attr(tensor.fill),
            }
        )
        op.location = location_attr(tensor.location)
        return op

    def read(self) -> Tensor:
        extents, element = scope_around(self).from_map(self.extents), element_of(self.element)
        fill = None if self.fill is None else self.fill.value.data
        return Tensor(self.tensor.data, element, extents, fill, location=location_of(self))

    def verify_(self) -> None:
        tensor = self.read()
        if not (tensor.name.isascii() and tensor.name.isidentifier()):
            raise VerifyException(f"{tensor.name!r} is not a valid name")
        if not (
            tensor.fill is None
            or ex.is_float(tensor.element)
            or ex.holds_integer(tensor.element, tensor.fill)
        ):
            raise VerifyException(f"the fill of '{tensor.name}' must be an integer")

    def print(self, printer: Printer) -> None:
        tensor = self.read()
        printer.print_string(f" {tensor.name}{syntax.format_forms(tensor.extents, '[]')} : ")
        printer.print_attribute(self.element)
        if tensor.fill is not None:
            printer.print_string(f" fill {syntax.format_number(tensor.fill)}")
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = syntax.current_scope(parser)
        properties: dict[str, Attribute] = {"tensor": StringAttr(parser.parse_identifier())}
        properties["extents"] = scope.to_map(syntax.parse_forms(parser, scope, "[]"))
        parser.parse_punctuation(":")
        properties["element"] = parser.parse_type()
        if parser.parse_optional_keyword("fill"):
            properties["fill"] = number_attr(syntax.parse_number(parser))
        return cls.create(properties=properties, attributes=parser.parse_optional_attr_dict())


@irdl_op_definition
class DefineOp(DefinitionOp):
    """Short form only. Gives elements of an output or a local, which any body may `sure.read`.

    Each subscript is the next index, which runs over that extent, or a constant. `where` narrows the
    elements, and `otherwise` takes those that the tensor's other definitions leave.

        sure.define U[0, i] for (i) where (i > 0) {
          %0 = sure.read U[0, i - 1] : f64
          sure.yield %0 : f64
        }
    """

    name = "sure.define"
    KIND: ClassVar[Kind] = "output"
    BEFORE_INDICES: ClassVar[str] = "for"

    traits = traits_def(InShortForm())

    def verify_(self) -> None:
        scope = self.scope
        subscripts = scope.from_map(self.subscripts) if self.subscripts else ()
        if [form.name for form in subscripts if not form.names.isdisjoint(scope.dims)] != list(scope.dims):
            raise VerifyException("each subscript must be the next of the indices, or a constant")
        if self.plane or self.time or self.order or self.parallel or len(self.domain) > 1:
            raise VerifyException("a definition has no plane, time or order, and at most one set after where")
        if self.otherwise and scope.from_sets(self.domain) != Domain():
            raise VerifyException("a definition has where or otherwise, not both")


@irdl_op_definition
class ReductionOp(ScopedOp):
    """Short form only. Combines what its body yields at the values of its indices that satisfy `where`.

    The operator is `sum`, `prod`, `max`, `min`, `argmax` or `argmin`. Over no values these give 0, 1, the
    least value, the greatest value, and -1 for the last two. Those take one index and give an integer: the
    first NaN, or else the first among ties. A sum or a product fixes no order.

        %1 = sure.reduction sum (k) where (0 <= k < K) -> f64 {
          %0 = sure.read A[i, k] : f64
          sure.yield %0 : f64
        }
    """

    name = "sure.reduction"

    operator = prop_def(StringAttr)
    indices = prop_def(ArrayAttr[StringAttr])
    range = prop_def(AffineSetAttr)
    term = region_def("single_block")
    result = result_def()

    traits = traits_def(InShortForm())

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(name.data for name in self.indices)

    @property
    def scope(self) -> Scope:
        outer = scope_around(self)
        return outer.with_dims((*outer.dims, *self.axes))

    def read(self, term: ex.Expr) -> ex.Reduction:
        operator, element = self.operator.data, element_of(self.result.type)
        if operator not in ex.REDUCTIONS:
            raise VerifyException(f"a reduction is one of {', '.join(ex.REDUCTIONS)}, not {operator!r}")
        if not self.axes or self.term.block.args:
            raise VerifyException("a reduction needs an index, and its body takes no arguments")
        if term.type != ex.computed_as(term.type) or term.type == "i1":
            raise VerifyException(f"a reduction cannot work on {term.type}; extend its terms")
        if operator.startswith("arg") and (len(self.axes) > 1 or element not in ("i32", "i64")):
            raise VerifyException(f"{operator} takes one index, and gives i32 or i64")
        if not operator.startswith("arg") and term.type != element:
            raise VerifyException(f"the body must yield {element}")
        constraints = Domain((self.scope.from_set(self.range),))
        return ex.Reduction(operator, self.axes, constraints, term, location_of(self), type=element)

    def print(self, printer: Printer) -> None:
        constraints = syntax.format_conjunction(self.scope.from_set(self.range), self.scope)
        printer.print_string(f" {self.operator.data} ({', '.join(self.axes)}) where {constraints} -> ")
        printer.print_attribute(self.result.type)
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.term)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operator, axes = parser.parse_identifier(), syntax.parse_names(parser)
        outer = syntax.current_scope(parser)
        scope = outer.with_dims((*outer.dims, *axes))
        parser.parse_keyword("where")
        constraints = scope.to_set(syntax.parse_conjunction(parser, scope))
        parser.parse_punctuation("->")
        result_type, attributes = parser.parse_type(), syntax.parse_attributes(parser)
        with syntax.names_in_reach(scope):
            return cls.create(
                properties={"operator": StringAttr(operator), "indices": strings(axes), "range": constraints},
                attributes=attributes,
                regions=[parser.parse_region()],
                result_types=[result_type],
            )
