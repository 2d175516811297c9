"""Tokens to syntax, by recursive descent. Every keyword is contextual."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn, TypeVar

from sure_ir import limits
from sure_ir.diagnostics import Source, SureError, suggest, warn
from sure_ir.dialects.expressions import ELEMENT_BYTES
from sure_ir.lang import syntax
from sure_ir.lang.lexer import Token, tokenize

T = TypeVar("T")

_ORDERINGS = ("<", "<=", ">", ">=")
_COMPARISONS = (*_ORDERINGS, "=", "==")
_STATEMENTS = ("system", "input", "output", "data", "tau", "type")


def parse_file(source: Source) -> syntax.File:
    return _Parser(tokenize(source)).file()


class _Parser:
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
        raise SureError(f"expected {expected}, but found {self._peek()}", self._peek().location, hint)

    def _expect(self, text: str, purpose: str = "") -> Token:
        return self._accept(text) or self._fail(f"'{text}' {purpose}".strip())

    def _semicolon(self, after: str) -> None:
        if not self._accept(";"):
            last, found = self._tokens[self._position - 1], self._peek()
            raise SureError(f"expected ';' after {after}, but found {found}", last.end)

    def _name(self, what: str) -> Token:
        return self._next() if self._peek().kind == "name" else self._fail(what)

    def _separated(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self._accept(","):
            items.append(item())
        return tuple(items)

    def file(self) -> syntax.File:
        file = syntax.File()
        early: list[syntax.Face | syntax.Tau] = []
        while (token := self._peek()).kind != "end":
            members = file.systems[-1].members if file.systems else early
            assigns = self._peek(1).text == "="
            if token.text == "tau" and assigns and self._peek(2).text == "[":
                members.append(self._tau())
            elif token.kind == "name" and assigns:
                self._parameter(file)
            elif token.text in ("input", "output"):
                members.append(self._face())
            elif token.text == "system":
                file.systems.append(self._system())
            elif token.text == "data":
                self._data(file)
            elif token.text == "type":
                self._element_type(file)
            elif not self._accept(";"):
                is_equation = token.kind == "name" and self._peek(1).text == "("
                hint = "equations go between the braces of a system" if is_equation else None
                self._fail(
                    "a parameter, system, input, output, tau or data",
                    suggest(token.text, _STATEMENTS) or hint,
                )
        if not file.systems:
            raise SureError(
                "the file has no system", token.location, "write system ((i) | 0 <= i < 4) { ... }"
            )
        file.systems[0].members[:0] = early
        return file

    def _parameter(self, file: syntax.File) -> None:
        name, _ = self._next(), self._next()
        if name.text in file.parameters:
            raise SureError(f"the parameter '{name.text}' is declared twice", name.location)
        file.parameters[name.text] = self._expression()
        self._semicolon(f"the value of '{name.text}'")

    def _element_type(self, file: syntax.File) -> None:
        keyword = self._next()
        if file.element is not None:
            raise SureError("the element type is declared twice", keyword.location)
        file.element = (self._accept(*ELEMENT_BYTES) or self._fail("one of " + ", ".join(ELEMENT_BYTES))).text
        self._semicolon("the element type")

    def _tau(self) -> syntax.Tau:
        keyword = self._next()
        self._position += 2
        entries = self._separated(self._expression)
        self._expect("]", "to close tau")
        self._semicolon("tau")
        return syntax.Tau(keyword.location, entries)

    def _data(self, file: syntax.File) -> None:
        self._next()
        name = self._name("the name of an input")
        if name.text in file.data:
            raise SureError(f"the data for '{name.text}' is declared twice", name.location)
        self._expect("=")
        is_list = self._accept("{") is not None
        values = [] if is_list else [self._expression()]
        while is_list and not self._accept("}"):
            values.append(self._expression())
            if not self._accept(",") and self._peek().text != "}":
                self._fail("',' or '}' in the data")
        self._semicolon(f"the data for '{name.text}'")
        file.data[name.text] = syntax.Data(name.location, tuple(values), is_list)

    def _system(self) -> syntax.SystemBlock:
        keyword = self._next()
        name = self._next().text if self._peek().kind == "name" else None
        points = self._points()
        self._expect("{", "before the equations")
        equations = []
        while not self._accept("}"):
            equations.append(self._equation(points.indices))
        return syntax.SystemBlock(keyword.location, name, points, tuple(equations))

    def _equation(self, system_indices: tuple[syntax.Name, ...]) -> syntax.Equation:
        if self._peek().text in _STATEMENTS and self._peek(1).text != "(":
            self._fail("'}' to close the system")
        variable = self._name("an equation or '}'")
        self._expect("(", f"and the indices of '{variable.text}'")
        indices = self._separated(self._expression)
        restriction = self._constraints(system_indices) if self._accept("|") else ()
        self._expect(")", "to close the left side")
        self._expect("=")
        value = self._expression()
        self._semicolon("the equation")
        return syntax.Equation(variable.location, variable.text, indices, restriction, value)

    def _face(self) -> syntax.Face:
        keyword = self._next()
        bare = self._peek().text == "(" or (self._peek().text, self._peek(1).text) == ("region", "(")
        header = None if bare else self._header(is_input=keyword.text == "input")
        is_region = self._accept("region") is not None
        points = self._points()
        self._expect(":", "after the points of the face")
        target = self._primary()
        self._expect("=")
        value = self._expression()
        self._semicolon(f"the {keyword.text}")
        return syntax.Face(
            keyword.location, keyword.text == "input", header, is_region, points, target, value
        )

    def _header(self, is_input: bool) -> syntax.TensorHeader:
        modifiers = []
        allowed = [*ELEMENT_BYTES, *(() if is_input else ("internal",))]
        while self._peek().kind == self._peek(1).kind == "name" and self._peek(2).text != "(":
            modifier = self._accept(*allowed) or self._fail(
                "one of " + ", ".join(allowed), suggest(self._peek().text, allowed)
            )
            modifiers.append(modifier.text)
            allowed = [word for word in allowed if (word == "internal") != (modifier.text == "internal")]
        name = self._name("a tensor with its extents, or the points of the face")
        extents = self._subscripts() or self._fail(f"the extents of '{name.text}' in square brackets")
        fill = None
        if self._accept("fill"):
            # Not a whole expression: the parenthesis after a name here opens the points, not a call.
            sign = self._accept("-")
            token = self._peek()
            fill = syntax.Name(token.location, self._next().text) if token.kind == "name" else self._primary()
            fill = syntax.Negation(sign.location, fill) if sign else fill
        element = next((word for word in modifiers if word != "internal"), None)
        return syntax.TensorHeader(name.location, name.text, extents, element, fill, "internal" in modifiers)

    def _points(self) -> syntax.Points:
        start = self._expect("(", "to open the points, as in ((i,j) | ...)")
        self._expect("(", "to open the index list, as in ((i,j) | ...)")
        indices = tuple(
            syntax.Name(t.location, t.text) for t in self._separated(lambda: self._name("an index"))
        )
        self._expect(")", "to close the index list")
        self._expect("|", "before the constraints")
        constraints = self._constraints(indices)
        self._expect(")", "to close the constraints")
        return syntax.Points(start.location, indices, constraints)

    def _constraints(self, indices: tuple[syntax.Name, ...]) -> tuple[syntax.Comparison, ...]:
        names = {index.text for index in indices}
        return tuple(c for chain in self._separated(lambda: self._chain(names)) for c in chain)

    def _chain(self, indices: set[str]) -> list[syntax.Comparison]:
        comparisons: list[syntax.Comparison] = []
        lefts: tuple[syntax.Node, ...] = (self._expression(),)
        while operator := self._accept(*_COMPARISONS):
            middle = None if comparisons else self._index_list(lefts[0], operator.text, indices)
            rights = middle or (self._expression(),)
            comparisons += [
                syntax.Comparison(operator.location, operator.text, a, b) for a in lefts for b in rights
            ]
            lefts = rights
        return comparisons or self._fail(
            "a comparison", "to bound several indices at once, write 0 <= i,j < N"
        )

    def _index_list(
        self, left: syntax.Node, operator: str, indices: set[str]
    ) -> tuple[syntax.Node, ...] | None:
        """The `i,j` of `0 <= i,j < N`. The comma in `j <= i, k = 0` or `j <= i, k <= j` ends a constraint."""
        start, listed = self._position, []
        while self._peek().text in indices:
            listed.append(self._next())
            if not self._accept(","):
                break
        names = {token.text for token in listed}
        closing = self._peek().text
        if (
            len(listed) > 1
            and self._tokens[self._position - 1] is listed[-1]
            and closing in _ORDERINGS
            and closing[0] == operator[0]
        ):
            after_list = self._position
            self._next()
            ends = syntax.names_in(left) | syntax.names_in(self._expression())
            if len(names) == len(listed) and names.isdisjoint(ends) and self._peek().text not in _COMPARISONS:
                if ends & indices:
                    warn(
                        f"both bounds apply to each of {', '.join(token.text for token in listed)}",
                        listed[0].location,
                        "if these are separate constraints, turn one round (i >= j); else bound each index alone",
                    )
                self._position = after_list
                return tuple(syntax.Name(token.location, token.text) for token in listed)
        self._position = start
        return None

    def _subscripts(self) -> tuple[syntax.Node, ...]:
        subscripts, depth = [], 0
        while self._accept("["):
            subscripts.append(self._expression())
            depth = max(depth, self._depth)
            if self._peek().text == ",":
                self._fail("']'", "give each subscript its own brackets: A[i][j]")
            self._expect("]")
        self._depth = depth
        return tuple(subscripts)

    def _expression(self) -> syntax.Node:
        return self._operations(("+", "-"), lambda: self._operations(("*", "/", "div", "mod"), self._unary))

    def _operations(self, operators: tuple[str, ...], operand: Callable[[], syntax.Node]) -> syntax.Node:
        left, depth = operand(), self._depth
        while operator := self._accept(*operators):
            left = syntax.Binary(operator.location, operator.text, left, operand())
            depth = max(depth, self._depth) + 1
            if depth > limits.EXPRESSION_DEPTH:
                raise SureError(
                    f"this expression is more than {limits.EXPRESSION_DEPTH} operations deep",
                    operator.location,
                    "split it over several variables, or write the sum as a recurrence",
                )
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
            inner = self._expression()
            self._expect(")")
            return inner
        if token.kind == "number":
            return self._number()
        self._name("a value")
        if self._accept("("):
            arguments = self._separated(lambda: (self._expression(), self._depth))
            self._expect(")", f"to close '{token.text}('")
            self._depth = 1 + max(depth for _, depth in arguments)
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
