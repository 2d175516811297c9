"""The statements and constraints that both forms of the language have."""

from __future__ import annotations

from sure_ir import limits
from sure_ir.diagnostics import SureError, warn
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import ExpressionParser
from sure_ir.lang.lexer import ELEMENTS, Token

_ORDERINGS = ("<", "<=", ">", ">=")
_COMPARISONS = (*_ORDERINGS, "=", "==")


class StatementParser(ExpressionParser):
    def __init__(self, tokens: list[Token]) -> None:
        super().__init__(tokens)
        self._ranks: dict[str, int] = {}
        """Those of the tensors declared so far."""

    def _primary(self) -> syntax.Node:
        node = super()._primary()
        if isinstance(node, syntax.Name) and self._ranks.get(node.text) == 0:
            return syntax.Subscripted(node.location, node.text, ())
        return node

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
        file.parameters[name.text] = self._value()
        self._semicolon(f"the value of '{name.text}'")

    def _element_type(self, file: syntax.File) -> None:
        keyword = self._next()
        if file.element is not None:
            raise SureError("the element type is declared twice", keyword.location)
        file.element = (self._accept(*ELEMENTS) or self._fail("one of " + ", ".join(ELEMENTS))).text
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
            self._position = after_list
            return tuple(syntax.Name(token.location, name) for name, token in listed.items())
        self._position = start
        return None
