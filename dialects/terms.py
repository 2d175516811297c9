"""Expressions with operators, for formulas that the compiler writes itself."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.dialects import expressions as ex


@dataclass(frozen=True)
class Term:
    """An expression with Python's operators, so that the rules read as they do in a table."""

    expr: ex.Expr

    def __call__(self, op: str, *others: Term | float) -> Term:
        return Term(ex.apply(op, self.expr, *(self.like(other).expr for other in others)))

    def like(self, value: Term | float) -> Term:
        return value if isinstance(value, Term) else Term(ex.constant(value, self.expr.type))

    def unless(self, condition: Term, other: Term | float) -> Term:
        return condition("select", self.like(other), self)

    def __add__(self, other: Term | float) -> Term:
        return self("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self("div", other)

    def __neg__(self) -> Term:
        return self("neg")
