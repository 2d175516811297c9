"""Tokens to syntax, by recursive descent. Every keyword is contextual."""

from __future__ import annotations

from sure_ir import limits
from sure_ir.diagnostics import Source, SureError, suggest, warn
from sure_ir.dialects.expressions import ELEMENT_BYTES
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import ExpressionParser
from sure_ir.lang.lexer import Token, tokenize

_ORDERINGS = ("<", "<=", ">", ">=")
_COMPARISONS = (*_ORDERINGS, "=", "==")
_STATEMENTS = ("system", "input", "output", "data", "tau", "type")


def parse_file(source: Source) -> syntax.File:
    return _Parser(tokenize(source)).file()


class _Parser(ExpressionParser):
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

    def _semicolon(self, after: str) -> None:
        if not self._accept(";"):
            last, found = self._tokens[self._position - 1], self._peek()
            raise SureError(f"expected ';' after {after}, but found {found}", last.end)

    def _parameter(self, file: syntax.File) -> None:
        name, _ = self._next(), self._next()
        if name.text in file.parameters:
            raise SureError(f"the parameter '{name.text}' is declared twice", name.location)
        if name.text == "tau" and sum(token.text == "tau" for token in self._tokens) == 1:
            warn("this declares a parameter that nothing uses", name.location, "a schedule is tau = [...];")
        if len(file.parameters) == limits.PARAMETERS:
            raise SureError(f"a file may have at most {limits.PARAMETERS} parameters", name.location)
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
        if self._peek().text == "[":
            self._fail("a value", "list the values in one pair of braces, row by row: { 1, 2, 3, 4 }")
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
        # A variable may have a keyword's name, but then its own indices follow.
        if self._peek().text in _STATEMENTS and (self._peek(1).text != "(" or self._peek(2).text == "("):
            self._fail("'}' to close the system")
        variable = self._name("an equation or '}'")
        self._expect("(", f"and the indices of '{variable.text}'")
        indices = self._separated(self._expression)
        restriction = self._constraints(system_indices) if self._accept("|") else ()
        self._expect(")", "to close the left side")
        self._expect("=")
        value = self._value()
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
        value = self._value()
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
        if len(indices) > limits.RANK:
            raise SureError(f"a system may have at most {limits.RANK} indices", indices[limits.RANK].location)
        self._expect(")", "to close the index list")
        self._expect("|", "before the constraints")
        constraints = self._constraints(indices)
        if not self._accept(")"):
            self._fail("')' to close the constraints", "separate constraints with ','")
        return syntax.Points(start.location, indices, constraints)

    def _constraints(self, indices: tuple[syntax.Name, ...]) -> tuple[syntax.Comparison, ...]:
        names = {index.text for index in indices}
        constraints = tuple(c for chain in self._separated(lambda: self._chain(names)) for c in chain)
        if len(constraints) > limits.CONSTRAINTS:
            excess = constraints[limits.CONSTRAINTS]
            raise SureError(
                f"a set of points may have at most {limits.CONSTRAINTS} constraints", excess.location
            )
        return constraints

    def _chain(self, indices: set[str]) -> list[syntax.Comparison]:
        comparisons: list[syntax.Comparison] = []
        lefts: tuple[syntax.Node, ...] = (self._expression(),)
        while operator := self._accept(*_COMPARISONS):
            middle = None if comparisons else self._index_list(lefts[0], operator.text, indices)
            rights = middle or (self._expression(),)
            links = [syntax.Comparison(operator.location, operator.text, a, b) for a in lefts for b in rights]
            if len(comparisons) == len(lefts) == len(links):
                # The two bounds of each index stay together, so that they print as a chain.
                comparisons = [link for pair in zip(comparisons, links, strict=True) for link in pair]
            else:
                comparisons += links
            lefts = rights
        return comparisons or self._fail(
            "a comparison", "to bound several indices at once, write 0 <= i,j < N"
        )

    def _index_list(
        self, left: syntax.Node, operator: str, indices: set[str]
    ) -> tuple[syntax.Node, ...] | None:
        """The `i,j` of `0 <= i,j < N`. In `j <= i, k = 0` or `0 <= i, j < i` the comma ends a constraint."""
        start = self._position
        listed: dict[str, Token] = {}
        while self._peek().text in indices and self._peek().text not in listed:
            token = self._next()
            listed[token.text] = token
            if self._accept(","):
                continue
            after_list, closing = self._position, self._next().text
            if len(listed) == 1 or closing not in _ORDERINGS or closing[0] != operator[0]:
                break
            ends = syntax.names_in(left) | syntax.names_in(self._expression())
            if not ends.isdisjoint(listed) or self._peek().text in _COMPARISONS:
                break
            if ends & indices:
                warn(
                    f"both bounds apply to each of {', '.join(listed)}",
                    self._tokens[start].location,
                    "if these are separate constraints, turn one round (i >= j); else bound each index alone",
                )
            self._position = after_list
            return tuple(syntax.Name(token.location, name) for name, token in listed.items())
        self._position = start
        return None
