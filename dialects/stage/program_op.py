"""`stage.program`, and the dialect that it heads."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DictionaryAttr,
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

from sure_ir.dialects.builtin import Scope, location_of, strings
from sure_ir.dialects.stage import spelling
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.ops import STAGE_OPS, BufferOp, GroupOp
from sure_ir.dialects.stage.reader import operand_tensor, read_steps
from sure_ir.dialects.sure import syntax
from sure_ir.dialects.sure.reader import blaming, require, require_names


@irdl_op_definition
class ProgramOp(IRDLOperation):
    """Stages that run in order, with the buffers between them.

    Operands are as for `sure.system`. Stages may read `outs` too, and elements that none writes keep their
    value. `typical` is the value at which a symbolic size is costed. After `--select-methods`, `for` names
    the machine, and `fast_math` says that the methods may change last bits.

        stage.program [N = %n typical 512] for avx2 fast_math
            ins(%x : memref<?xf32> as X[N])
            outs(%y : memref<?xf32> as Y[N]) {
          ...
        }
    """

    name = "stage.program"

    ins = var_operand_def()
    outs = var_operand_def()
    sizes = var_operand_def(IndexType)
    tensor_results = var_result_def(TensorType)

    parameters = prop_def(ArrayAttr[StringAttr])
    typical = prop_def(DictionaryAttr)
    tensors = prop_def(ArrayAttr[StringAttr])
    extents = prop_def(ArrayAttr[AffineMapAttr])
    target = opt_prop_def(StringAttr)
    fast_math = opt_prop_def(UnitAttr)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(NoTerminator())

    @property
    def scope(self) -> Scope:
        return Scope((), [name.data for name in self.parameters])

    @property
    def tensor_operands(self) -> dict[str, SSAValue]:
        return {name.data: value for name, value in zip(self.tensors, (*self.ins, *self.outs), strict=True)}

    @property
    def size_operands(self) -> dict[str, SSAValue]:
        return dict(zip(self.scope.symbols, self.sizes, strict=True))

    def verify_(self) -> None:
        self.read()

    def read(self) -> StagedProgram:
        """Whatever cannot be read is malformed, so this is also the verifier."""
        with blaming(self):
            symbols, names = tuple(self.scope.symbols), [name.data for name in self.tensors]
            require_names(symbols, "sizes")
            require(len(symbols) == len(self.sizes), "each size needs one operand")
            count = len(self.ins) + len(self.outs)
            require(len(names) == len(self.extents) == count, "each operand needs a name and extents")
            require_names(names, "tensors")
            results = [out.type for out in self.outs if isinstance(out.type, TensorType)]
            require(list(self.result_types) == results, "each tensor among outs needs a result of its type")
            written = [out for out in self.outs if not isinstance(out.type, TensorType)]
            is_apart = len(set(written)) == len(written) and set(written).isdisjoint(self.ins)
            require(is_apart, "a memref among outs cannot be another operand too")
            typical = {n: v.value.data for n, v in self.typical.data.items() if isinstance(v, IntegerAttr)}
            require(min(typical.values(), default=1) >= 1, "a typical size is at least 1")
            tensors = [
                operand_tensor(name, value.type, self.scope.from_map(extents))
                for (name, value), extents in zip(self.tensor_operands.items(), self.extents, strict=True)
            ]
            header = StagedProgram(
                symbols,
                inputs=tuple(tensors[: len(self.ins)]),
                outputs=tuple(tensors[len(self.ins) :]),
                buffers=(),
                steps=(),
                typical=typical,
                target=self.target.data if self.target else None,
                fast_math=self.fast_math is not None,
                location=location_of(self),
            )
            return read_steps(self.body.block, header)

    def print(self, printer: Printer) -> None:
        if self.sizes:
            printer.print_string(" ")
            with printer.in_square_brackets():
                printer.print_list(self.scope.symbols, lambda name: self._print_size(printer, name))
        printer.print_string(f" for {self.target.data}" if self.target else "")
        printer.print_string("" if self.fast_math is None else " fast_math")
        positions, split = range(len(self.tensors)), len(self.ins)
        with printer.indented(2):
            for keyword, chosen in (("ins", positions[:split]), ("outs", positions[split:])):
                printer.print_string(f"\n{keyword}")
                with printer.in_parens():
                    printer.print_list(chosen, lambda position: self._print_tensor(printer, position))
        spelling.print_body(printer, self)

    def _print_size(self, printer: Printer, name: str) -> None:
        printer.print_string(f"{name} = ")
        printer.print_ssa_value(self.size_operands[name])
        if isinstance(value := self.typical.data.get(name), IntegerAttr):
            printer.print_string(f" typical {value.value.data}")

    def _print_tensor(self, printer: Printer, position: int) -> None:
        printer.print_ssa_value(operand := self.operands[position])
        printer.print_string(" : ")
        printer.print_attribute(operand.type)
        extents = syntax.format_forms(self.scope.from_map(self.extents.data[position]), "[]")
        printer.print_string(f" as {self.tensors.data[position].data}{extents}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        typical: dict[str, Attribute] = {}

        def size() -> tuple[str, SSAValue]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            value = parser.resolve_operand(parser.parse_unresolved_operand(), IndexType())
            if parser.parse_optional_keyword("typical"):
                typical[name] = IntegerAttr(syntax.parse_integer(parser), i64)
            return name, value

        def tensor() -> tuple[SSAValue, str, AffineMapAttr]:
            unresolved = parser.parse_unresolved_operand()
            parser.parse_punctuation(":")
            value = parser.resolve_operand(unresolved, parser.parse_type())
            parser.parse_keyword("as")
            return value, parser.parse_identifier(), scope.to_map(syntax.parse_forms(parser, scope, "[]"))

        sizes = parser.parse_optional_comma_separated_list(Parser.Delimiter.SQUARE, size) or []
        scope = Scope((), [name for name, _ in sizes])
        target = StringAttr(parser.parse_identifier()) if parser.parse_optional_keyword("for") else None
        fast_math = UnitAttr() if parser.parse_optional_keyword("fast_math") else None
        parser.parse_keyword("ins")
        ins = syntax.parse_list(parser, tensor)
        parser.parse_keyword("outs")
        outs = syntax.parse_list(parser, tensor)
        attributes = syntax.parse_attributes(parser)
        with syntax.names_in_reach(scope):
            body = spelling.parse_body(parser)
        return cls.build(
            operands=[[t[0] for t in ins], [t[0] for t in outs], [value for _, value in sizes]],
            result_types=[[out.type for out, _, _ in outs if isinstance(out.type, TensorType)]],
            properties={
                "parameters": strings(scope.symbols),
                "typical": DictionaryAttr(typical),
                "tensors": strings(name for _, name, _ in ins + outs),
                "extents": ArrayAttr([extents for _, _, extents in ins + outs]),
                "target": target,
                "fast_math": fast_math,
            },
            attributes=attributes,
            regions=[body],
        )


StageDialect = Dialect("stage", [ProgramOp, BufferOp, GroupOp, *STAGE_OPS.values()])
