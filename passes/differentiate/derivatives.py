"""The chain rule for one arithmetic operation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex

STEPWISE = ("floor", "ceil", "round", "trunc")
"""Operations whose derivative is 0 wherever they have one."""


@dataclass(frozen=True)
class _Term:
    """An expression with Python's operators, so that the rules read as they do in a table."""

    expr: ex.Expr

    def __call__(self, op: str, *others: _Term | float) -> _Term:
        return _Term(ex.apply(op, self.expr, *(self.like(other).expr for other in others)))

    def like(self, value: _Term | float) -> _Term:
        return value if isinstance(value, _Term) else _Term(ex.constant(value, self.expr.type))

    def unless(self, condition: _Term, other: _Term | float) -> _Term:
        return condition("select", self.like(other), self)

    def __add__(self, other: _Term | float) -> _Term:
        return self("add", other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self("sub", other)

    def __rsub__(self, other: float) -> _Term:
        return self.like(other) - self

    def __mul__(self, other: _Term | float) -> _Term:
        return self("mul", other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return self("div", other)

    def __neg__(self) -> _Term:
        return self("neg")


def _signed(g: _Term, x: _Term) -> _Term:
    return g.like(0).unless(x("gt", 0), g).unless(x("lt", 0), -g)


# Each rule takes the adjoint g of the result y, then y, then the operands.
_RULES: dict[str, tuple[Callable[..., _Term], ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)),
    "pow": (
        lambda g, y, a, b: (g * b * a("pow", b - 1)).unless(b("eq", 0), 0),
        lambda g, y, a, b: (g * y * a("log")).unless(a("eq", 0), 0),
    ),
    "atan2": (lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b)),
    "copysign": (lambda g, y, a, b: _signed(g, a) * g.like(1)("copysign", b), lambda g, y, a, b: g.like(0)),
    "neg": (lambda g, y, x: -g,),
    "abs": (lambda g, y, x: _signed(g, x),),
    "sqrt": (lambda g, y, x: g / (y + y),),
    "rsqrt": (lambda g, y, x: g * -0.5 * y * y * y,),
    "cbrt": (lambda g, y, x: g / (y * y * 3),),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * math.log(2),),
    "expm1": (lambda g, y, x: g * x("exp"),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * math.log(2)),),
    "log10": (lambda g, y, x: g / (x * math.log(10)),),
    "log1p": (lambda g, y, x: g / (x + 1),),
    "erf": (lambda g, y, x: g * (-(x * x))("exp") * (2 / math.sqrt(math.pi)),),
    "sin": (lambda g, y, x: g * x("cos"),),
    "cos": (lambda g, y, x: -g * x("sin"),),
    "tan": (lambda g, y, x: g * (y * y + 1),),
    "asin": (lambda g, y, x: g / ((1 - x) * (x + 1))("sqrt"),),
    "acos": (lambda g, y, x: -g / ((1 - x) * (x + 1))("sqrt"),),
    "atan": (lambda g, y, x: g / (x * x + 1),),
    "sinh": (lambda g, y, x: g * x("cosh"),),
    "cosh": (lambda g, y, x: g * x("sinh"),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "asinh": (lambda g, y, x: g / (x * x + 1)("sqrt"),),
    "acosh": (lambda g, y, x: g / ((x - 1) * (x + 1))("sqrt"),),
    "atanh": (lambda g, y, x: g / ((1 - x) * (x + 1)),),
}


def operand_adjoint(node: ex.Apply, position: int, adjoint: ex.Expr, result: ex.Expr) -> ex.Expr:
    """What an operand gets of `adjoint`. `result` is the value of `node`, or a tap on where it is kept."""
    if node.op == "convert":
        return ex.convert(adjoint, ex.computed_as(node.operands[0].type))
    if node.op not in _RULES:
        raise SureError(f"'{node.op}' has no derivative")
    return _RULES[node.op][position](*map(_Term, (adjoint, result, *node.operands))).expr


def choice_of(node: ex.Apply) -> tuple[ex.Expr, ex.Expr, ex.Expr] | None:
    """If `node` picks one of two values: a condition, the value where it holds, and the other."""
    if node.op == "select":
        condition, then, otherwise = node.operands
        return condition, then, otherwise
    if node.op in ("max", "min"):
        first, second = node.operands
        return ex.apply("gt" if node.op == "max" else "lt", second, first), second, first
    return None
