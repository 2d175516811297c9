"""Tokens to the syntax of the short form. Every keyword is contextual."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from sure_ir import limits
from sure_ir.diagnostics import SureError, suggest
from sure_ir.dialects.expressions import REDUCTIONS
from sure_ir.lang import syntax
from sure_ir.lang.lexer import ELEMENTS, Token
from sure_ir.lang.statement_parser import StatementParser

_ROLES = ("input", "output", "local")
_STATEMENTS = (*_ROLES, "data", "type")
_AFTER_A_VALUE = ("where", "otherwise", "div", "mod")


def is_short(tokens: list[Token]) -> bool:
    """Whether the file has no system, and some statement that only the short form has."""
    system = short = None
    for start in _statement_starts(tokens):
        first, second = tokens[start], tokens[start + 1]
        if first.text == "system" and (second.text == "(" or second.kind == "name"):
            system = system or first
        elif first.kind == "name" and second.text == "[":
            short = first if not short or short.text in ("input", "output") else short
        elif first.text in _ROLES and second.kind == "name":
            rest = (tokens[position].text for position in range(start, len(tokens)))
            is_face = not {"|", ":"}.isdisjoint(takewhile(lambda text: text not in (";", "="), rest))
            short = short or (None if is_face else first)
    if system and short and short.text not in ("input", "output"):
        raise SureError(
            f"a file holds systems or definitions, not both: line {system.location.line} has a system",
            short.location,
            "move one of them to a file of its own",
        )
    return short is not None and system is None


def _statement_starts(tokens: list[Token]) -> Iterator[int]:
    """The positions at which a statement outside all braces begins."""
    depth, previous = 0, ";"
    for position, token in enumerate(tokens[:-1]):
        if depth == 0 and previous in (";", "}"):
            yield position
        depth += (token.text == "{") - (token.text == "}")
        previous = token.text


class ShortParser(StatementParser):
    def __init__(self, tokens: list[Token]) -> None:
        super().__init__(tokens)
        self._block = syntax.ShortBlock()

    def file(self) -> syntax.File:
        # Declarations go first, since they tell a tensor of rank 0 from a parameter.
        ends: dict[int, int] = {}
        for start in _statement_starts(self._tokens):
            self._position = start
            if self._peek().text in _ROLES and self._peek(1).kind == "name":
                self._declaration()
                ends[start] = self._position
        file, self._position = syntax.File(short=self._block), 0
        while self._peek().kind != "end":
            if self._position in ends:
                self._position = ends[self._position]
            elif not self._accept(";"):
                self._statement(file)
        return file

    def _statement(self, file: syntax.File) -> None:
        first, second = self._peek(), self._peek(1)
        if (first.text, second.text, self._peek(2).text) == ("tau", "=", "["):
            self._block.taus.append(self._tau())
        elif first.kind == "name" and (second.text == "[" or (second.text == "=" and self._defines())):
            self._definition()
        elif first.kind == "name" and second.text == "=":
            self._parameter(file)
        elif first.text == "data":
            self._data(file)
        elif first.text == "type":
            self._element_type(file)
        else:
            is_equation = first.kind == "name" and second.text == "("
            self._fail(
                "a parameter, input, output, local, definition or data",
                "a definition has its subscripts in square brackets: Y[i][j] = ..."
                if is_equation
                else suggest(first.text, _STATEMENTS),
            )

    def _defines(self) -> bool:
        """Whether `NAME = ...` is meant to define a tensor. A parameter reads none, and has no reduction."""
        if self._ranks.get(self._peek().text) == 0:
            return True
        start = self._position
        self._position += 2
        parts = list(syntax.walk(self._value()))
        self._position = start
        return any(isinstance(part, syntax.Subscripted | syntax.Reduction) for part in parts)

    def _declaration(self) -> None:
        role = self._next().text
        headers = self._separated(lambda: self._tensor(is_local=role == "local"))
        if self._peek().text in ("(", "region"):
            self._fail("';'", "a face belongs to a system, and this file has none")
        self._semicolon(f"the {role}")
        (self._block.inputs if role == "input" else self._block.outputs).extend(headers)

    def _tensor(self, is_local: bool) -> syntax.TensorHeader:
        first, second = self._peek(), self._peek(1)
        has_fill = second.text == "fill" and self._peek(2).text not in ("[", ",", ";", "fill")
        element = None
        if first.kind == second.kind == "name" and not has_fill:
            if first.text in ELEMENTS:
                element = self._next().text
            elif first.location.line == second.location.line:
                hint = suggest(first.text, ELEMENTS) or "separate tensors with ','"
                self._fail("one of " + ", ".join(ELEMENTS), hint)
        name = self._name("the name of a tensor")
        if name.text in self._ranks:
            raise SureError(f"the tensor '{name.text}' is declared twice", name.location)
        extents = self._subscripts()
        fill = self._unary() if self._accept("fill") else None
        self._ranks[name.text] = len(extents)
        return syntax.TensorHeader(name.location, name.text, extents, element, fill, is_local)

    def _definition(self) -> None:
        name = self._next()
        if len(self._block.definitions) == limits.DEFINITIONS:
            raise SureError(f"a file may hold at most {limits.DEFINITIONS} definitions", name.location)
        subscripts = self._subscripts()
        if self._peek().text in ("+", "*") and self._peek(1).text == "=":
            self._fail("'='", "each element is defined once: write sum(k : ...) or prod(k : ...)")
        self._expect("=")
        value = self._value()
        indices = tuple(subscript for subscript in subscripts if isinstance(subscript, syntax.Name))
        where = self._constraints(indices) if self._accept("where") else ()
        otherwise = not where and self._accept("otherwise") is not None
        if self._peek().text == "or":
            self._fail("';'", "write a definition for each alternative")
        if self._peek().text in ("if", "for", "else", "and", "where", "otherwise"):
            self._fail("';'", "end a definition with 'where' and constraints between commas, or 'otherwise'")
        self._semicolon(f"the definition of '{name.text}'")
        self._block.definitions.append(
            syntax.Definition(name.location, name.text, subscripts, value, where, otherwise)
        )

    def _primary(self) -> syntax.Node:
        first, second = self._peek(), self._peek(1)
        if first.text in REDUCTIONS and self._opens_reduction():
            return self._reduction()
        if first.kind == "name" and second.text == "(" and self._holds_colon():
            if first.text in REDUCTIONS:
                hint = f"write {first.text}(k : A[k]), or {first.text}(k | k < i : A[k])"
                raise SureError("a reduction names its indices first", self._peek(2).location, hint)
            hint = "the reductions are " + ", ".join(REDUCTIONS)
            raise SureError(f"there is no reduction '{first.text}'", first.location, hint)
        if first.text == "if" and second.kind != "symbol" and second.text not in _AFTER_A_VALUE:
            self._fail("a value", "write select(condition, x, y), or one definition for each case")
        return super()._primary()

    def _opens_reduction(self) -> bool:
        """In `max(i, j : ...)` the names are indices, and in `max(i, j)` values."""
        ahead = 1
        while self._peek(ahead).text == ("(" if ahead == 1 else ",") and self._peek(ahead + 1).kind == "name":
            ahead += 2
        return ahead > 1 and self._peek(ahead).text in ("|", ":")

    def _holds_colon(self) -> bool:
        """Whether the parentheses after the next name do, outside any others."""
        ahead, depth = 2, 1
        while depth and (token := self._peek(ahead)).kind != "end" and token.text != ";":
            if (token.text, depth) == (":", 1):
                return True
            ahead, depth = ahead + 1, depth + (token.text == "(") - (token.text == ")")
        return False

    def _reduction(self) -> syntax.Reduction:
        operator, _ = self._next(), self._next()
        indices = tuple(syntax.Name(token.location, token.text) for token in self._separated(self._next))
        constraints = self._constraints(indices) if self._accept("|") else ()
        self._expect(":", "before the term")
        term = self._value()
        self._expect(")", f"to close '{operator.text}('")
        self._depth += 1
        return syntax.Reduction(operator.location, operator.text, indices, constraints, term)
