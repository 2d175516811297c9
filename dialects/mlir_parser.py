"""xDSL's parser, made to give every op a location, to locate every failure, and to read what MLIR prints."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind

from sure_ir import limits
from sure_ir.diagnostics import Location, Source, SureError, suggest
from sure_ir.dialects import DIALECTS
from sure_ir.dialects.builtin import location_attr, location_of

_LOCATION_ALIAS = re.compile(r"^(#[\w$.-]+) *= *(?=loc\()", re.MULTILINE)
_GENERIC_FORM = "print the input with mlir-opt --mlir-print-op-generic"
_GENERALIZE = "put the input through mlir-opt --linalg-generalize-named-ops"
_NOT_MLIR = "this is being read as MLIR; to read it as a .sure program, give -f sure"


def first_line(error: BaseException) -> str:
    """xDSL's messages may go on to print whole modules."""
    message = error.msg if isinstance(error, ParseError) else str(error)
    return " ".join(message.strip().split("\n\n")[0].split("\n")[:2])[:400]


class MlirParser(Parser):
    @dataclass
    class _TensorLiteralElement(Parser._TensorLiteralElement):
        def to_type(self, parser: AttrParser, type: Any) -> Any:
            """xDSL would take the bits of -inf in `dense<0xFF800000>` for a large number."""
            if isinstance(type, builtin.AnyFloat) and self.span.text.startswith("0x"):
                return _float_from_bits(self.span.text, type)
            return super().to_type(parser, type)

    def __init__(self, context: Context, source: Source) -> None:
        self._source = source
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        self._alias_starts = {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(source.text)}
        self._depth = 0
        self._array_element: Attribute | None = None
        try:
            super().__init__(context, source.text, source.name)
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
            raise SureError(f"cannot read this: {message}", self._location(self.pos)) from error
        if location_of(module) is None:
            module.location = location_attr(self._location(0))
        return module

    def _location(self, position: int) -> Location:
        position = min(position, len(self._source.text.rstrip()))
        line = bisect_right(self._line_starts, position)
        return Location(self._source.name, line, position - self._line_starts[line - 1] + 1)

    def _located(self, error: ParseError) -> SureError:
        position = error.span.start
        if error.msg.startswith("values used but not defined"):
            name = next(iter(self.forward_ssa_references))
            use = re.search(
                rf"^(?:(?!//).)*?(%{re.escape(name)})(?![\w$.-])", self._source.text, re.MULTILINE
            )
            return SureError(f"'%{name}' is not defined", self._location(use.start(1) if use else position))
        if error.msg == "Could not parse entire input!":
            return SureError("expected an operation", self._location(position))
        message, hint = first_line(error), _GENERIC_FORM if "custom format" in error.msg else None
        return SureError(message[:1].lower() + message[1:], self._location(position), hint)

    def parse_operation(self) -> Operation:
        start = self._location(self.pos)
        self._depth += 1
        if self._depth > limits.NESTING:
            raise SureError(f"ops may be nested at most {limits.NESTING} deep", start)
        op = super().parse_operation()
        self._depth -= 1
        if not isinstance(op.location, builtin.FileLineColLoc):
            op.location = location_attr(_place_in(op.location) or start)
        return op

    def _parse_op_result_list(self) -> list[tuple[Span[str], int]]:
        results = super()._parse_op_result_list()
        self._name_token = self._current_token
        return results

    def _get_op_by_name(self, name: str) -> type[Operation]:
        """An op that xDSL does not know can pass through, but only in the generic form."""
        op_type = super()._get_op_by_name(name)
        if not issubclass(op_type, builtin.UnregisteredOp):
            return op_type
        place = self._location(self._name_token.span.start)
        dialect = name.partition(".")[0]
        if dialect in DIALECTS:
            known = [op.name for op in DIALECTS[dialect]().operations]
            raise SureError(f"the {dialect} dialect has no op '{name}'", place, suggest(name, known))
        if self._name_token.kind == MLIRTokenKind.STRING_LIT:
            return op_type
        if "." not in name:
            raise SureError(f"expected an operation, not '{name}'", place, _NOT_MLIR)
        cure = _GENERALIZE if dialect == "linalg" else _GENERIC_FORM
        raise SureError(f"xDSL does not know the syntax of '{name}'", place, cure)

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
