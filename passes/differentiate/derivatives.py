"""The chain rule for one arithmetic operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Container

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.terms import Term

STEPWISE = ("floor", "ceil", "round", "trunc")
"""Operations whose derivative is 0 wherever they have one."""


def _signed(g: Term, x: Term) -> Term:
    return g.like(0).unless(x("gt", 0), g).unless(x("lt", 0), -g)


# Each rule takes the adjoint g of the result y, then y, then the operands.
_RULES: dict[str, tuple[Callable[..., Term], ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)),
    "pow": (
        lambda g, y, a, b: (g * b * a("pow", b - 1)).unless(b("eq", 0), 0),
        lambda g, y, a, b: (g * y * a("log")).unless(a("eq", 0), 0),
    ),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g),
    "fmod": (lambda g, y, a, b: g, lambda g, y, a, b: -g * (a / b)("trunc")),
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
    "erfc": (lambda g, y, x: g * (-(x * x))("exp") * (-2 / math.sqrt(math.pi)),),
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


def operand_adjoints(
    node: ex.Apply, adjoint: ex.Expr, result: ex.Expr, active: Container[ex.Expr]
) -> list[tuple[ex.Expr, ex.Expr]]:
    """What each active operand gets of `adjoint`. `result` is the value of `node`, or a tap on its copy."""
    operands = node.operands
    if node.op == "convert":
        return [(operands[0], ex.convert(adjoint, ex.computed_as(operands[0].type)))]
    if node.op not in _RULES:
        raise SureError(f"'{node.op}' has no derivative")
    g, y, *values = map(Term, (adjoint, result, *operands))
    shares = [
        (x, rule(g, y, *values)) for x, rule in zip(operands, _RULES[node.op], strict=True) if x in active
    ]
    match logistic_term(node):
        case ex.Apply(op="exp", operands=(exponent,)) if exponent in active:
            # Step by step, an exponential that overflows would give 0 times inf.
            sigmoid = y if operands[0] == y.like(1).expr else y.like(1) / values[1]
            shares[-1] = exponent, g * y * (sigmoid - 1)
    return [(operand, share.expr) for operand, share in shares]


def logistic_term(node: ex.Expr) -> ex.Expr | None:
    """The `e` of `a / (1 + e)`, which is how a sigmoid and a SiLU divide."""
    match node:
        case ex.Apply(op="div", operands=(_, ex.Apply(op="add", operands=(left, right)))):
            one = ex.constant(1, node.type)
            return right if left == one else left if right == one else None
    return None


def choice_of(node: ex.Apply) -> tuple[ex.Expr, ex.Expr, ex.Expr] | None:
    """If `node` picks one of two values: a condition, the value where it holds, and the other."""
    if node.op == "select":
        condition, then, otherwise = node.operands
        return condition, then, otherwise
    if node.op in ("max", "min"):
        first, second = node.operands
        return ex.apply("gt" if node.op == "max" else "lt", second, first), second, first
    return None
