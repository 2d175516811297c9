"""Tokens to syntax, by recursive descent. Every keyword is contextual."""

from __future__ import annotations

from sure_ir import limits
from sure_ir.diagnostics import Source, SureError, suggest
from sure_ir.lang import syntax
from sure_ir.lang.lexer import ELEMENTS, tokenize
from sure_ir.lang.short.parser import ShortParser, is_short
from sure_ir.lang.statement_parser import StatementParser

_STATEMENTS = ("system", "input", "output", "data", "tau", "type")


def parse_file(source: Source) -> syntax.File:
    tokens = tokenize(source)
    return ShortParser(tokens).file() if is_short(tokens) else _SystemParser(tokens).file()


class _SystemParser(StatementParser):
    def file(self) -> syntax.File:
        file = syntax.File()
        early: list[syntax.Member] = []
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

    def _face(self) -> syntax.Face | syntax.TensorHeader:
        keyword = self._next()
        bare = self._peek().text == "(" or (self._peek().text, self._peek(1).text) == ("region", "(")
        header = None if bare else self._header(is_input=keyword.text == "input")
        if header and keyword.text == "input" and self._accept(";"):
            return header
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
        allowed = [*ELEMENTS, *(() if is_input else ("internal",))]
        while self._peek().kind == self._peek(1).kind == "name" and not self._ends_header(1):
            modifier = self._accept(*allowed) or self._fail(
                "one of " + ", ".join(allowed), suggest(self._peek().text, allowed)
            )
            modifiers.append(modifier.text)
            allowed = [word for word in allowed if (word == "internal") != (modifier.text == "internal")]
        name = self._name("a tensor with its extents, or the points of the face")
        extents = self._subscripts()
        self._ranks[name.text] = len(extents)
        fill = None
        if self._accept("fill"):
            # Not a whole expression: the parenthesis after a name here opens the points, not a call.
            sign = self._accept("-")
            token = self._peek()
            fill = syntax.Name(token.location, self._next().text) if token.kind == "name" else self._primary()
            fill = syntax.Negation(sign.location, fill) if sign else fill
        element = next((word for word in modifiers if word != "internal"), None)
        return syntax.TensorHeader(name.location, name.text, extents, element, fill, "internal" in modifiers)

    def _ends_header(self, ahead: int) -> bool:
        """Whether the word there follows the name of a tensor of rank 0, and is no name itself."""
        word, following = self._peek(ahead).text, self._peek(ahead + 1).text
        return (word, following) == ("region", "(") or (word == "fill" and following not in ("[", "(", ";"))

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
