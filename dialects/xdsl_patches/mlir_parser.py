"""xDSL's parser, made to give every op a location, to locate every failure, and to read what MLIR prints."""

from __future__ import annotations

import math
import re
import weakref
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import builtin
from xdsl.ir import Attribute, AttributeInvT, Operation, SSAValue
from xdsl.irdl import IRDLOperation, OptionalDef
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from sure_ir import limits
from sure_ir.diagnostics import Location, Source, SureError, suggest
from sure_ir.dialects import DIALECTS
from sure_ir.dialects.builtin import location_attr, location_of
from sure_ir.dialects.constants import resources
from sure_ir.dialects.xdsl_patches.dense_constants import from_bits, from_hexadecimal, is_number
from sure_ir.dialects.xdsl_patches.vector_arith import on_vectors

_LOCATION_ALIAS = re.compile(r"^(#[\w$.-]+) *= *(?=loc\()", re.MULTILINE)
_GENERIC_FORM = "if mlir-opt reads this, have it print the generic form, with --mlir-print-op-generic"
_Item = TypeVar("_Item")
_PATCHED = ("linalg", "tm_tensor", "tensor", "memref", "math", "arith")
_NOT_MLIR = "this is being read as MLIR; to read it as a .sure program, give -f sure"


def first_line(error: BaseException) -> str:
    """xDSL's messages may go on to print whole modules."""
    message = error.msg if isinstance(error, ParseError) else str(error)
    return " ".join(message.strip().split("\n\n")[0].split("\n")[:2])[:400]


class _Utf8Lexer(MLIRLexer):
    """MLIR escapes what is not ASCII, as in the name of a file. xDSL would take such a string for bytes."""

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        token = super()._lex_string_literal(start_pos)
        if token.kind == MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                StringLiteral.from_span(token.span).bytes_contents.decode()
                return MLIRToken(MLIRTokenKind.STRING_LIT, token.span)
        return token


class MlirParser(Parser):
    def __init__(self, context: Context, source: Source) -> None:
        self._source = source
        self._end = len(source.text.rstrip())
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        self._alias_starts = {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(source.text)}
        self._open_ops: list[MLIRToken] = []
        """The names, as written, of the ops that are being read: the innermost last."""
        self._early_uses: dict[str, int] = {}
        self._resource_keys: dict[tuple[str, str], str] = {}
        self._array_element: Attribute | None = None
        try:
            super().__init__(context, source.text, source.name)
            self._parser_state = ParserState(_Utf8Lexer(self.lexer.input))
        except ParseError as error:
            raise self._located(error) from None

    def parse(self) -> builtin.ModuleOp:
        if self._current_token.kind == MLIRTokenKind.EOF:
            return builtin.ModuleOp([])
        try:
            module = self.parse_module()
        except ParseError as error:
            raise self._located(error) from None
        except RecursionError:
            raise SureError("this is nested too deeply", self._location(self.pos)) from None
        except SureError as error:
            fault = error.diagnostic
            raise SureError(fault.message, fault.location or self._location(self.pos), fault.hint) from None
        except Exception as error:
            # xDSL's parsers also assert, and build attributes that then fail to verify.
            message = first_line(error) or "xDSL does not support this syntax"
            raise SureError(
                f"cannot read this: {message}", self._location(self.pos), self._way_out()
            ) from error
        if location_of(module) is None:
            module.location = location_attr(self._location(0))
        if keys := [key for (dialect, _), key in self._resource_keys.items() if dialect == "builtin"]:
            weakref.finalize(module, _forget_resources, keys)
        return module

    def _location(self, position: int) -> Location:
        position = min(position, self._end)
        line = bisect_right(self._line_starts, position)
        return Location(self._source.name, line, position - self._line_starts[line - 1] + 1)

    def _located(self, error: ParseError) -> SureError:
        if error.msg.startswith("values used but not defined"):
            name = next(iter(self.forward_ssa_references))
            return SureError(f"'%{name}' is not defined", self._location(self._early_uses[name]))
        message = (
            "expected an operation" if error.msg == "Could not parse entire input!" else first_line(error)
        )
        return SureError(message[:1].lower() + message[1:], self._location(error.span.start), self._way_out())

    def _way_out(self) -> str | None:
        """xDSL knows only part of the custom syntax of MLIR's dialects."""
        name = self._open_ops[-1] if self._open_ops else None
        if name is None or name.kind != MLIRTokenKind.BARE_IDENT:
            return None
        dialect = name.text.partition(".")[0]
        if dialect in (*DIALECTS, "builtin", "module", "func", "return"):
            return None
        return _GENERIC_FORM

    def resolve_operand(self, operand: UnresolvedOperand, type: AttributeInvT) -> SSAValue[AttributeInvT]:
        if operand.operand_name not in self.forward_ssa_references:
            self._early_uses[operand.operand_name] = operand.span.start
        return super().resolve_operand(operand, type)

    def parse_operation(self) -> Operation:
        start = self._location(self.pos)
        if len(self._open_ops) > limits.NESTING:
            raise SureError(f"ops may be nested at most {limits.NESTING} deep", start)
        op = super().parse_operation()
        self._open_ops.pop()
        if not isinstance(op.location, builtin.FileLineColLoc):
            op.location = location_attr(_place_in(op.location) or start)
        return op

    def _parse_op_result_list(self) -> list[tuple[Span[str], int]]:
        results = super()._parse_op_result_list()
        self._open_ops.append(self._current_token)
        return results

    def _get_op_by_name(self, name: str) -> type[Operation]:
        """An op that xDSL does not know can pass through, but only in the generic form."""
        is_custom = self._open_ops[-1].kind == MLIRTokenKind.BARE_IDENT
        if is_custom and name.partition(".")[0] in _PATCHED and (stand_in := _with_missing_syntax(name)):
            return stand_in
        op_type = super()._get_op_by_name(name)
        if not issubclass(op_type, builtin.UnregisteredOp):
            return op_type
        place = self._location(self._open_ops[-1].span.start)
        dialect = name.partition(".")[0]
        if dialect in DIALECTS:
            known = [op.name for op in DIALECTS[dialect]().operations]
            raise SureError(f"the {dialect} dialect has no op '{name}'", place, suggest(name, known))
        if self._open_ops[-1].kind == MLIRTokenKind.STRING_LIT:
            return op_type
        if "." not in name:
            raise SureError(f"expected an operation, not '{name}'", place, _NOT_MLIR)
        raise SureError(f"xDSL does not know the syntax of '{name}'", place, self._way_out())

    def parse_comma_separated_list(
        self, delimiter: Parser.Delimiter, parse: Callable[[], _Item], context_msg: str = ""
    ) -> list[_Item]:
        """xDSL prints the parentheses around several results of a `linalg.generic`, but cannot read them."""
        is_results = delimiter is self.Delimiter.NONE and parse == self.parse_attribute
        if is_results and self._current_token.text == "(" and self._open_ops[-1].text == "linalg.generic":
            delimiter = self.Delimiter.PAREN
        return super().parse_comma_separated_list(delimiter, parse, context_msg)

    def _parse_generic_operation(self, op_type: type[Operation]) -> Operation:
        """An op with other properties than xDSL expects passes through as an unknown one."""
        op = on_vectors(super()._parse_generic_operation(op_type))
        is_ours = not DIALECTS.keys().isdisjoint(self._parser_state.dialect_stack)
        return op if is_ours or _has_known_properties(op) else _as_unregistered(op)

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> builtin.DenseIntOrFPElementsAttr:
        start = self.pos
        with self.in_angle_brackets():
            digits = self.parse_optional_str_literal()
            is_listed = digits is None and self._current_token.kind != MLIRTokenKind.GREATER
            literals, shape = self._parse_tensor_literal() if is_listed else ([], [])
        shaped = type or (self.parse_punctuation(":") and self._parse_dense_literal_type())
        element, count = shaped.element_type, math.prod(shaped.get_shape())
        if not is_number(element) or not (is_listed or digits) or shape not in ([], list(shaped.get_shape())):
            self._resume_from(start)
            return super().parse_dense_int_or_fp_elements_attr(type)
        if digits is None:
            data = b"".join(self._packed(literal, element) for literal in literals) * (1 if shape else count)
        else:
            try:
                data = from_hexadecimal(bytes.fromhex(digits.removeprefix("0x")), element, count)
            except ValueError:
                self.raise_error(f"this is not the hexadecimal form of a {shaped}", start)
        return builtin.DenseIntOrFPElementsAttr(shaped, builtin.BytesAttr(data))

    def _packed(self, literal: Parser._TensorLiteralElement, element: Any) -> bytes:
        if isinstance(element, builtin.AnyFloat) and literal.span.text.startswith("0x"):
            return from_bits(literal.to_int(self), element)
        value = literal.to_type(self, element)
        if literal.value is True and isinstance(element, builtin.IntegerType):
            return from_bits(1, element)
        is_integer = isinstance(element, builtin.IntegerType)
        return bytes(element.pack([element.get_normalized_value(value) if is_integer else value]))

    def parse_resource_of(self, shaped: builtin.TensorType) -> builtin.DenseResourceAttr:
        """The `<name>` of a `dense_resource` whose type is not written after it."""
        with self.in_angle_brackets():
            handle = self._parse_dialect_resource_handle("builtin", resources())
        return builtin.DenseResourceAttr.from_params(handle, shaped)

    def _parse_builtin_densearray_attr(self) -> builtin.DenseArrayBase | None:
        start = self.pos
        self.parse_punctuation("<")
        self._array_element = self.parse_attribute()
        self._resume_from(start)
        return super()._parse_builtin_densearray_attr()

    def parse_float(self, *, allow_negative: bool = True) -> float:
        """Some floats of an `array<...>` are printed as their bits, which xDSL cannot read."""
        if isinstance(self._array_element, builtin.AnyFloat) and self._current_token.text.startswith("0x"):
            return _float_from_bits(self._consume_token().text, self._array_element)
        return super().parse_float(allow_negative=allow_negative)

    def _parse_dialect_resource_handle(self, dialect_name: str, interface: OpAsmDialectInterface) -> str:
        """xDSL renames a resource that an earlier module had too, but forgets the new name."""
        written = dialect_name, self.parse_identifier(context_msg=" for a resource")
        if written not in self._resource_keys:
            self._resource_keys[written] = interface.declare_resource(written[1])
        return self._resource_keys[written]

    def _parse_location(self) -> builtin.LocationAttr:
        """MLIR defines the aliases of locations at the end of the file, after their uses."""
        alias = self._current_token.text
        if alias in self._alias_starts and alias not in self.attribute_aliases:
            use = self.pos
            self._resume_from(self._alias_starts.pop(alias))
            self.attribute_aliases[alias] = self.parse_attribute()
            self._resume_from(use)
        if self.parse_optional_keyword("fused"):
            if self.parse_optional_punctuation("<"):
                self.parse_attribute()
                self.parse_punctuation(">")
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return builtin.FusedLoc(builtin.ArrayAttr(parts), builtin.NoneAttr())
        location = super()._parse_location()
        if self.parse_optional_keyword("to"):
            self.parse_optional_integer()
            self.parse_punctuation(":")
            self.parse_integer()
        return location

    def _parse_alias_def(self) -> None:
        alias = self._current_token.text
        if isinstance(self.attribute_aliases.get(alias), builtin.LocationAttr):
            del self.attribute_aliases[alias]
        super()._parse_alias_def()  # type: ignore[no-untyped-call]


@cache
def _with_missing_syntax(op_name: str) -> type[Operation] | None:
    """A class that stands for the op only while it is being parsed."""
    from sure_ir.dialects.xdsl_patches.missing_syntax import syntax_of

    if (syntax := syntax_of(op_name)) is None:
        return None

    class StandIn(Operation):
        name = op_name

        @classmethod
        def parse(cls, parser: Parser) -> Operation:  # type: ignore[override]
            assert syntax is not None
            op = syntax(parser, op_name)
            return op if _has_known_properties(op) else _as_unregistered(op)

    return StandIn


def _forget_resources(keys: list[str]) -> None:
    """xDSL keeps the resources of every module that it has read, in one table for the whole process."""
    for key in keys:
        del resources()._blob_storage[key]


def _place_in(location: object) -> Location | None:
    if isinstance(location, builtin.FileLineColLoc):
        return Location(location.filename.data, location.line.data, location.column.data)
    if isinstance(location, builtin.NameLoc):
        return _place_in(location.location)
    if isinstance(location, builtin.CallSiteLoc):
        return _place_in(location.callee)
    if isinstance(location, builtin.FusedLoc) and isinstance(location.locations, builtin.ArrayAttr):
        return next(filter(None, map(_place_in, location.locations)), None)
    return None


def _float_from_bits(digits: str, float_type: builtin.AnyFloat) -> float:
    return next(float_type.iter_unpack(int(digits, 16).to_bytes(float_type.compile_time_size, "little")))


def _has_known_properties(op: Operation) -> bool:
    if not isinstance(op, IRDLOperation) or op.dialect_name() in ("builtin", "func"):
        return True
    if op.name == "linalg.reduce" and len(op.operands) != 2:
        return False
    known = op.get_irdl_definition().properties
    return op.properties.keys() <= known.keys() and all(
        definition.constr.verifies(op.properties[name])
        if name in op.properties
        else isinstance(definition, OptionalDef)
        for name, definition in known.items()
    )


def _as_unregistered(op: Operation) -> Operation:
    opaque = builtin.UnregisteredOp.with_name(op.name).create(
        operands=op.operands,
        result_types=op.result_types,
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        successors=list(op.successors),
        regions=[op.detach_region(region) for region in op.regions],
    )
    op.erase()
    return opaque
