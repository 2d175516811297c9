"""`sure.system`, and the dialect that it heads."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.builtin import Scope, element_of, integers, number_attr, numbers_attr, strings
from sure_ir.dialects.model import ShortForm
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.body_ops import IfOp, IndexOp, LookupOp, ReadOp, ReduceOp, TapOp, YieldOp
from sure_ir.dialects.sure.definition_ops import DefinitionOp, EquationOp, InputOp, OutputOp, StorageOp
from sure_ir.dialects.sure.short_ops import DefineOp, LocalOp, ReductionOp


@irdl_op_definition
class SystemOp(IRDLOperation):
    """A system of recurrence equations, with the faces through which its tensors enter and leave.

    Operands are memrefs, or tensors, in which case there is one result for each of `outs`. A parameter has
    a value, or an `index` operand that is at least 1; `typical 512` after one gives the size at which to
    weigh costs. `fill` is what a read outside an input gives. `zeroed` makes 0 of the elements of an output
    that no face writes; otherwise they keep their value. A system in the lean form says `lean` in place of
    a domain. With `unordered` after that, a chain that adds up terms becomes an unordered `sure.reduce`.
    One in the short form has no indices, says `short` and the program's element type in place of a domain,
    and holds `sure.local` and `sure.define` ops.

        sure.system (i, j) [N = 4, M = %m] where (0 <= i < N, 0 <= j < M) tau [1, 1]
            ins(%x : memref<4xf64> as X[N])
            outs(%y : memref<4xf64> as Y[N] zeroed) {
          ...
        }
    """

    name = "sure.system"

    ins = var_operand_def()
    outs = var_operand_def()
    sizes = var_operand_def(IndexType)
    tensor_results = var_result_def(TensorType)

    label = opt_prop_def(StringAttr)
    indices = prop_def(ArrayAttr[StringAttr])
    parameters = prop_def(ArrayAttr[StringAttr])
    values = prop_def(DictionaryAttr)
    typical = opt_prop_def(DictionaryAttr)
    domain = opt_prop_def(AffineSetAttr)
    short = opt_prop_def()
    unordered = opt_prop_def(UnitAttr)
    tau = opt_prop_def(DenseArrayBase[I64])
    tensors = prop_def(ArrayAttr[StringAttr])
    extents = prop_def(ArrayAttr[AffineMapAttr])
    fills = opt_prop_def(DictionaryAttr)
    zeroed = opt_prop_def(ArrayAttr[StringAttr])
    data = opt_prop_def(DictionaryAttr)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(NoTerminator())

    @property
    def scope(self) -> Scope:
        return Scope([name.data for name in self.indices], [name.data for name in self.parameters])

    @property
    def definitions(self) -> list[DefinitionOp]:
        return [op for op in self.body.ops if isinstance(op, DefinitionOp)]

    @property
    def tensor_operands(self) -> dict[str, SSAValue]:
        return {name.data: value for name, value in zip(self.tensors, (*self.ins, *self.outs), strict=True)}

    @property
    def size_operands(self) -> dict[str, SSAValue]:
        symbolic = (name for name in self.scope.symbols if name not in self.values.data)
        return dict(zip(symbolic, self.sizes, strict=True))

    @property
    def typical_sizes(self) -> dict[str, int]:
        given = self.typical.data if self.typical else {}
        sizes = {name: size.value.data for name, size in given.items() if isinstance(size, IntegerAttr)}
        return {name: size for name, size in sizes.items() if name in self.size_operands}

    def short_form(self) -> ShortForm | None:
        """Raises VerifyException if the system mixes the short form with another."""
        if self.short is None:
            if any(definition.otherwise is not None for definition in self.definitions):
                raise VerifyException("only the short form has otherwise")
            return None
        if (
            self.domain
            or len(self.indices)
            or not all(isinstance(c, DefineOp | LocalOp) for c in self.body.ops)
        ):
            raise VerifyException(
                "the short form has no indices and no domain, and holds only sure.local and sure.define"
            )
        tensors = tuple(child.read() for child in self.body.ops if isinstance(child, LocalOp))
        if len({*self.tensor_operands, *(t.name for t in tensors)}) < len(self.tensors) + len(tensors):
            raise VerifyException("the tensors and locals must have distinct names")
        return ShortForm(element_of(self.short), tensors)

    def print(self, printer: Printer) -> None:
        scope = self.scope
        printer.print_string(f" {self.label.data + ' ' if self.label else ''}({', '.join(scope.dims)})")
        if scope.symbols:
            printer.print_string(" ")
            with printer.in_square_brackets():
                printer.print_list(scope.symbols, lambda name: self._print_parameter(printer, name))
        domain = self.domain and syntax.format_conjunction(scope.from_set(self.domain), scope)
        printer.print_string(
            f" where {domain}" if domain else f" short {self.short}" if self.short else " lean"
        )
        if self.unordered is not None:
            printer.print_string(" unordered")
        if self.tau is not None:
            printer.print_string(f" tau {list(self.tau.get_values())}")
        positions = range(len(self.tensors))
        with printer.indented(2):
            for keyword, chosen in (
                ("ins", positions[: len(self.ins)]),
                ("outs", positions[len(self.ins) :]),
            ):
                printer.print_string(f"\n{keyword}")
                with printer.in_parens():
                    printer.print_list(chosen, lambda position: self._print_tensor(printer, position))
            if self.data is not None:
                printer.print_string(f"\ndata({', '.join(map(_format_data, self.data.data.items()))})")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)

    def _print_parameter(self, printer: Printer, name: str) -> None:
        printer.print_string(f"{name} = ")
        if isinstance(value := self.values.data.get(name), IntegerAttr):
            printer.print_int(value.value.data)
        else:
            printer.print_ssa_value(self.size_operands[name])
            if name in self.typical_sizes:
                printer.print_string(f" typical {self.typical_sizes[name]}")

    def _print_tensor(self, printer: Printer, position: int) -> None:
        name, operand = self.tensors.data[position], self.operands[position]
        printer.print_ssa_value(operand)
        printer.print_string(" : ")
        printer.print_attribute(operand.type)
        extents = self.scope.with_dims(()).from_map(self.extents.data[position])
        printer.print_string(f" as {name.data}{syntax.format_forms(extents, '[]')}")
        if self.fills is not None and isinstance(
            fill := self.fills.data.get(name.data), FloatAttr | IntegerAttr
        ):
            printer.print_string(f" fill {syntax.format_number(fill.value.data)}")
        if self.zeroed is not None and name in self.zeroed.data:
            printer.print_string(" zeroed")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        header = _HeaderParser(parser)
        ins, outs = header.operands("ins"), header.operands("outs")
        properties = header.properties()
        if parser.parse_optional_keyword("data"):
            properties["data"] = DictionaryAttr(dict(syntax.parse_list(parser, lambda: _parse_data(parser))))
        attributes = parser.parse_optional_attr_dict_with_keyword()
        with syntax.names_in_reach(header.scope):
            body = parser.parse_region([])
        return cls.build(
            operands=[ins, outs, header.sizes],
            result_types=[[out.type for out in outs if isinstance(out.type, TensorType)]],
            properties=properties,
            attributes=attributes.data if attributes else None,
            regions=[body],
        )


def _format_data(entry: tuple[str, Attribute]) -> str:
    name, values = entry
    assert isinstance(values, DenseArrayBase)
    return f"{name} = [{', '.join(map(syntax.format_number, values.get_values()))}]"


def _parse_data(parser: Parser) -> tuple[str, Attribute]:
    name = parser.parse_identifier()
    parser.parse_punctuation("=")
    return name, numbers_attr(syntax.parse_list(parser, lambda: syntax.parse_number(parser), "[]"))


class _HeaderParser:
    """Reads what stands before the body of a system."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self.sizes: list[SSAValue] = []
        self._values: dict[str, Attribute] = {}
        self._typical: dict[str, Attribute] = {}
        self._names: list[str] = []
        self._extents: list[AffineMapAttr] = []
        self._fills: dict[str, Attribute] = {}
        self._zeroed: list[str] = []
        self._properties: dict[str, Attribute] = {}
        if label := parser.parse_optional_identifier():
            self._properties["label"] = StringAttr(label)
        indices = syntax.parse_names(parser)
        parameters = parser.parse_optional_comma_separated_list(Parser.Delimiter.SQUARE, self._parameter)
        self.scope = Scope(indices, parameters or ())
        form = parser.parse_keyword_in(("where", "lean", "short"))
        if form == "short":
            self._properties["short"] = parser.parse_type()
        elif form == "where":
            self._properties["domain"] = self.scope.to_set(syntax.parse_conjunction(parser, self.scope))
        if parser.parse_optional_keyword("unordered"):
            self._properties["unordered"] = UnitAttr()
        if parser.parse_optional_keyword("tau"):
            self._properties["tau"] = integers(
                syntax.parse_list(parser, lambda: syntax.parse_integer(parser), "[]")
            )

    def _parameter(self) -> str:
        name = self._parser.parse_identifier()
        self._parser.parse_punctuation("=")
        if size := self._parser.parse_optional_unresolved_operand():
            self.sizes.append(self._parser.resolve_operand(size, IndexType()))
            if self._parser.parse_optional_keyword("typical"):
                self._typical[name] = IntegerAttr(syntax.parse_integer(self._parser), i64)
        else:
            self._values[name] = IntegerAttr(syntax.parse_integer(self._parser), i64)
        return name

    def operands(self, keyword: str) -> list[SSAValue]:
        self._parser.parse_keyword(keyword)
        return list(syntax.parse_list(self._parser, self._tensor))

    def _tensor(self) -> SSAValue:
        parser, sizes = self._parser, self.scope.with_dims(())
        unresolved = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        operand = parser.resolve_operand(unresolved, parser.parse_type())
        parser.parse_keyword("as")
        self._names.append(name := parser.parse_identifier())
        self._extents.append(sizes.to_map(syntax.parse_forms(parser, sizes, "[]")))
        if parser.parse_optional_keyword("fill"):
            self._fills[name] = number_attr(syntax.parse_number(parser))
        if parser.parse_optional_keyword("zeroed"):
            self._zeroed.append(name)
        return operand

    def properties(self) -> dict[str, Attribute | None]:
        return {
            **self._properties,
            "indices": strings(self.scope.dims),
            "parameters": strings(self.scope.symbols),
            "values": DictionaryAttr(self._values),
            "typical": DictionaryAttr(self._typical) if self._typical else None,
            "tensors": strings(self._names),
            "extents": ArrayAttr(self._extents),
            "fills": DictionaryAttr(self._fills) if self._fills else None,
            "zeroed": strings(self._zeroed) if self._zeroed else None,
        }


Sure = Dialect(
    "sure",
    [
        SystemOp,
        EquationOp,
        InputOp,
        OutputOp,
        StorageOp,
        LocalOp,
        DefineOp,
        ReductionOp,
        TapOp,
        ReadOp,
        IndexOp,
        IfOp,
        ReduceOp,
        LookupOp,
        YieldOp,
    ],
)
