"""Tokens to the syntax of an expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn, TypeVar

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.lang import syntax
from sure_ir.lang.lexer import Token

T = TypeVar("T")

COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class ExpressionParser:
    """A place in the tokens. The parser of statements builds on it."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._position = 0
        self._nesting = 0
        self._depth = 0
        """How deep the expression that was parsed last is."""

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def _next(self) -> Token:
        token = self._peek()
        self._position += 1
        return token

    def _accept(self, *texts: str) -> Token | None:
        return self._next() if self._peek().text in texts else None

    def _fail(self, expected: str, hint: str | None = None) -> NoReturn:
        if self._peek().text == "!=":
            hint = "a constraint cannot use '!='; write one definition for '<' and one for '>', or a select"
        raise SureError(f"expected {expected}, but found {self._peek()}", self._peek().location, hint)

    def _expect(self, text: str, purpose: str = "") -> Token:
        return self._accept(text) or self._fail(f"'{text}' {purpose}".strip())

    def _name(self, what: str) -> Token:
        return self._next() if self._peek().kind == "name" else self._fail(what)

    def _separated(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self._accept(","):
            items.append(item())
        return tuple(items)

    def _subscripts(self) -> tuple[syntax.Node, ...]:
        subscripts, depth = [], 0
        while self._accept("["):
            subscripts.append(self._value())
            depth = max(depth, self._depth)
            if self._peek().text == ",":
                self._fail("']'", "give each subscript its own brackets: A[i][j]")
            self._expect("]")
        self._depth = depth
        return tuple(subscripts)

    def _value(self) -> syntax.Node:
        """An expression, or a comparison of two."""
        value, depth = self._expression(), self._depth
        if operator := self._accept(*COMPARISONS):
            value = syntax.Binary(operator.location, operator.text, value, self._expression())
            self._depth = _deeper(max(depth, self._depth), operator)
            if (following := self._peek()).text in COMPARISONS:
                raise SureError(
                    "comparisons of values do not chain",
                    following.location,
                    "write (a < x) * (x < b) for both",
                )
        return value

    def _expression(self) -> syntax.Node:
        return self._operations(("+", "-"), lambda: self._operations(("*", "/", "div", "mod"), self._unary))

    def _operations(self, operators: tuple[str, ...], operand: Callable[[], syntax.Node]) -> syntax.Node:
        left, depth = operand(), self._depth
        while operator := self._accept(*operators):
            left = syntax.Binary(operator.location, operator.text, left, operand())
            depth = _deeper(max(depth, self._depth), operator)
        self._depth = depth
        return left

    def _unary(self) -> syntax.Node:
        self._nesting += 1
        if self._nesting > limits.NESTING:
            raise SureError(
                f"this expression is nested more than {limits.NESTING} deep", self._peek().location
            )
        if sign := self._accept("-", "+"):
            operand = self._unary()
            node = syntax.Negation(sign.location, operand) if sign.text == "-" else operand
        else:
            node = self._primary()
        self._nesting -= 1
        return node

    def _primary(self) -> syntax.Node:
        token, self._depth = self._peek(), 0
        if self._accept("("):
            inner = self._value()
            self._expect(")")
            return inner
        if token.kind == "number":
            return self._number()
        self._name("a value")
        if self._accept("("):
            arguments = self._separated(lambda: (self._value(), self._depth))
            self._expect(")", f"to close '{token.text}('")
            # A min or max of many is a chain of them.
            first, *others = (depth for _, depth in arguments)
            for depth in others or [0]:
                first = _deeper(max(first, depth), token)
            self._depth = first
            return syntax.Call(token.location, token.text, tuple(argument for argument, _ in arguments))
        if subscripts := self._subscripts():
            return syntax.Subscripted(token.location, token.text, subscripts)
        return syntax.Name(token.location, token.text)

    def _number(self) -> syntax.Number:
        token = self._next()
        if math.isinf(float(token.text)):
            raise SureError(
                "this number is too large for any element type", token.location, "write inf for infinity"
            )
        following = self._peek()
        if following.kind == "name" and following.location == token.end:
            self._fail("an operator", f"for a product, write {token.text}*{following.text}")
        return syntax.Number(
            token.location, int(token.text.lstrip("0") or "0") if token.text.isdigit() else float(token.text)
        )


def _deeper(depth: int, operator: Token) -> int:
    if depth >= limits.EXPRESSION_DEPTH:
        raise SureError(
            f"this expression is more than {limits.EXPRESSION_DEPTH} operations deep",
            operator.location,
            "split it over several variables, or write the sum as a recurrence",
        )
    return depth + 1
