"""From the expressions in isl's syntax trees to affine forms and domains."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from itertools import product
from math import prod

import islpy as isl

from sure_ir import limits
from sure_ir.analysis.sets import EffortError, Polyhedra
from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.constraints import compare

Cases = list[tuple[Domain, Affine]]
"""A value that is one form or another, on disjoint domains."""

_COMPARISONS = {"eq": "=", "le": "<=", "lt": "<", "ge": ">=", "gt": ">"}
# isl asks for C's division only where it equals the floor, and for C's remainder only where it equals
# ours or is compared with 0.
_ARITHMETIC: dict[str, Callable[[Affine, Affine], Affine]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: b * a.constant if a.is_constant else a * b.constant,
    **dict.fromkeys(("div", "fdiv_q", "pdiv_q"), lambda a, b: a // b.constant),
    **dict.fromkeys(("pdiv_r", "zdiv_r"), lambda a, b: a % b.constant),
}


def operands(expression: isl.AstExpr) -> list[isl.AstExpr]:
    return [expression.get_op_arg(n) for n in range(expression.get_op_n_arg())]


def _operator(expression: isl.AstExpr) -> str:
    """isl's name for the operator, or "int" or "id" for a leaf."""
    kind = isl.ast_expr_type(expression.get_type()).name
    return isl.ast_expr_op_type(expression.get_op_type()).name if kind == "op" else kind


def jointly(first: Domain, second: Domain) -> Domain:
    """Without the pieces that have no point. isl repeats its tests, so in a product most have none."""
    both = first & second
    if first.is_universe or second.is_universe:
        return both
    names, polyhedra = sorted(both.names), Polyhedra()
    return Domain(tuple(p for p in both.pieces if not polyhedra.set(names, Domain((p,))).is_empty()))


def _possible(cases: Iterable[tuple[Domain, Affine]]) -> Cases:
    return [(condition, form) for condition, form in cases if condition.pieces]


class Expressions:
    def __init__(self, names: Mapping[str, Affine], location: Location | None = None) -> None:
        self._names = names
        self._location = location

    def bounds(self, loop: isl.AstNode) -> tuple[list[Cases], list[Cases]]:
        """The starts of a loop, of which the greatest counts, and its stops, of which the least does."""
        test = loop.for_get_cond()
        beyond = {"lt": 0, "le": 1}[_operator(test)]
        lasts = self._spread(test.get_op_arg(1), "min")
        stops = [[(condition, form + beyond) for condition, form in cases] for cases in lasts]
        return self._spread(loop.for_get_init(), "max"), stops

    def _spread(self, expression: isl.AstExpr, operator: str) -> list[Cases]:
        if _operator(expression) != operator:
            return [self.cases(expression)]
        return [cases for operand in operands(expression) for cases in self._spread(operand, operator)]

    def cases(self, expression: isl.AstExpr) -> Cases:
        operator = _operator(expression)
        if operator == "int":
            return [(Domain(), Affine.of(expression.get_val().to_python()))]
        if operator == "id":
            return [(Domain(), self._names[expression.get_id().get_name()])]
        arguments = operands(expression)
        if operator in ("cond", "select"):
            test = self.condition(arguments[0])
            sides = zip((test, self._outside(test)), arguments[1:], strict=True)
            return _possible(
                (self._both(side, where), form) for side, value in sides for where, form in self.cases(value)
            )
        values = [self.cases(argument) for argument in arguments]
        if operator == "minus":
            return [(where, -form) for where, form in values[0]]
        if operator in ("min", "max"):
            return reduce(lambda a, b: _extreme(a, b, "<=" if operator == "min" else ">="), values)
        pairs = product(*values)
        return _possible((self._both(p, q), _ARITHMETIC[operator](a, b)) for (p, a), (q, b) in pairs)

    def condition(self, expression: isl.AstExpr) -> Domain:
        operator = _operator(expression)
        if operator == "int":
            return Domain() if expression.get_val().to_python() else Domain(())
        left, right = operands(expression)
        if operator in ("and_", "and_then"):
            return self._both(self.condition(left), self.condition(right))
        if operator in ("or_", "or_else"):
            return Domain(self.condition(left).pieces + self.condition(right).pieces)
        pairs = product(self.cases(left), self.cases(right))
        parts = (p & q & Domain.where(compare(a, _COMPARISONS[operator], b)) for (p, a), (q, b) in pairs)
        return Domain(tuple(piece for part in parts for piece in part.pieces))

    def _both(self, first: Domain, second: Domain) -> Domain:
        self._allow(len(first.pieces) * len(second.pieces))
        return jointly(first, second)

    def _outside(self, domain: Domain) -> Domain:
        self._allow(prod(sum(len(c.inequalities()) for c in piece) for piece in domain.pieces))
        return domain.complement()

    def _allow(self, cases: int) -> None:
        if cases > limits.GUARD_CASES:
            raise EffortError(
                "this system is too complex to generate loops for: "
                f"a condition has more than {limits.GUARD_CASES} cases",
                self._location,
                "try a schedule, other tile sizes, or indices in which the domain is less sheared",
            )


def _extreme(first: Cases, second: Cases, wins: str) -> Cases:
    cases = []
    for (p, a), (q, b) in product(first, second):
        test = Domain.where(compare(a, wins, b))
        cases += [(p & q & test, a), (p & q & test.complement(), b)]
    return cases
