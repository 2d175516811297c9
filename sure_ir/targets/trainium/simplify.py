"""Restates arithmetic in the operations that the engines have."""

from __future__ import annotations

import math
import operator
from dataclasses import replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.targets.trainium.functions import in_primitives
from sure_ir.targets.trainium.nodes import call, combined, flattened, operands_of, real

_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_SWISH = 1.702
_GELU_CUBIC = 0.044715


def simplified(root: ex.Expr) -> ex.Expr:
    """Every value becomes f32, except for tests, wide integers and explicit roundings to 16 bits."""
    return ex.rewrite(ex.rewrite(ex.rewrite(root, _primitive), _mask), _activation)


def _primitive(node: ex.Expr) -> ex.Expr:
    if node.type == "i32":
        return _integer(node)
    if isinstance(node, ex.Const):
        return real(node.value)
    if not isinstance(node, ex.Apply):
        return node if node.type == "f32" else replace(node, type="f32")
    if node.op not in ex.COMPARISONS:
        node = replace(node, operands=tuple(map(_as_number, node.operands)))
    first, last = node.operands[0], node.operands[-1]
    if node.op == "convert":
        is_exact = node.type == "f32" or (isinstance(first, ex.Const) and _fits_16_bits(first))
        return first if is_exact and first.type != "i32" else node
    if (expanded := in_primitives(node)) is not node:
        return expanded
    if node.op == "neg":
        return _primitive(call("mul", real(-1), first))
    if node.op == "div":
        inverse = (
            real(1 / last.value) if isinstance(last, ex.Const) and last.value else call("reciprocal", last)
        )
        return _primitive(combined("mul", [first, inverse]))
    if node.op in ("sqrt", "rsqrt") and isinstance(first, ex.Const) and first.value > 0:
        return real(first.value ** (0.5 if node.op == "sqrt" else -0.5))
    if node.op == "pow" and last == real(2):
        return call("mul", first, first)
    if node.op in _FOLDED and isinstance(first, ex.Const) and isinstance(last, ex.Const):
        return real(_FOLDED[node.op](first.value, last.value))
    if node.op in ("add", "mul"):
        return combined(node.op, node.operands)
    return _selection(node) if node.op == "select" else node


def _as_number(node: ex.Expr) -> ex.Expr:
    """A size that is used as a value, as in `rsqrt(D)`."""
    if isinstance(node, ex.IndexValue) and node.index.is_constant and node.type == "f32":
        return real(node.index.constant)
    return node


def _integer(node: ex.Expr) -> ex.Expr:
    if not isinstance(node, ex.Apply) or node.op not in ("neg", "abs"):
        return node
    negated = ex.apply("sub", ex.constant(0, "i32"), *node.operands)
    return negated if node.op == "neg" else ex.apply("max", negated, *node.operands)


def _fits_16_bits(constant: ex.Const) -> bool:
    return math.isinf(constant.value) or constant.value in range(-256, 257)


def _selection(node: ex.Apply) -> ex.Expr:
    test, chosen, other = node.operands
    if not isinstance(test, ex.Apply) or test.op not in ex.COMPARISONS:
        return node
    if (condition := _condition(test)) is not None:
        return ex.choose(condition, chosen, other)
    if (chosen, other) == (real(1), real(0)):
        return call(test.op, *test.operands)
    if test.op not in ("eq", "ne") and test.operands in ((chosen, other), (other, chosen)):
        takes_greater = (test.operands[0] == chosen) == (test.op in ("gt", "ge"))
        return call("max" if takes_greater else "min", chosen, other)
    return node


def _condition(test: ex.Apply) -> Domain | None:
    """The points at which a comparison of two indices holds."""
    left, right = test.operands
    if not isinstance(left, ex.IndexValue) or not isinstance(right, ex.IndexValue) or test.op == "ne":
        return None
    excess = left.index - right.index if test.op[0] == "g" else right.index - left.index
    return Domain.where(Constraint(excess - (test.op[1] == "t"), is_equality=test.op == "eq"))


def _is_mask(constant: ex.Const, other: ex.Expr) -> bool:
    """One instruction puts a constant outside a condition, where any other choice takes several."""
    return constant.value == -math.inf or not isinstance(other, ex.Const)


def _mask(node: ex.Expr) -> ex.Expr:
    """Moves a mask of -inf outward, past the steps of a softmax, to where it is a guard that skips tiles."""
    if isinstance(node, ex.If) and isinstance(node.then, ex.Const) and _is_mask(node.then, node.otherwise):
        outside = node.condition.complement()
        return ex.choose(outside, node.otherwise, node.then) if len(outside.pieces) == 1 else node
    if not isinstance(node, ex.Apply) or node.type == "i32":
        return node
    for position, mask in enumerate(node.operands):
        if not isinstance(mask, ex.If) or not isinstance(mask.otherwise, ex.Const):
            continue
        rest, others = mask.otherwise.value, (*node.operands[:position], *node.operands[position + 1 :])
        is_scaled = node.op == "mul" and isinstance(others[0], ex.Const) and 0 < others[0].value < math.inf
        is_shifted = node.op == "add" or (node.op == "sub" and position == 0)
        if node.op == "convert" and node.type != "f32" and rest in (0, -math.inf):
            outcome = rest
        elif rest == -math.inf and (is_scaled or is_shifted or node.op == "exp"):
            outcome = 0 if node.op == "exp" else rest
        else:
            continue
        inside = node.with_children((*others[:position], mask.then, *others[position:]))
        return ex.If(mask.condition, _primitive(inside), real(outcome), type="f32")
    return node


def _activation(node: ex.Expr) -> ex.Expr:
    """The scalar engine computes these in one instruction."""
    if node.type == "i32":
        return node
    if real(0) in (operands := operands_of("max", node)):
        return call("relu", operands[operands[0] == real(0)])
    if operands := operands_of("reciprocal", node):
        power = _one_plus("exp", operands[0])
        return node if power is None else call("sigmoid", _times(-1, power))
    scale, factors = _scaled(node)
    for position, factor in enumerate(factors):
        rest = factors[:position] + factors[position + 1 :]
        if rest and (gated := _gated(factor, combined("mul", rest))):
            return combined("mul", [real(scale * gated[0]), gated[1]])
    return node


def _gated(gate: ex.Expr, value: ex.Expr) -> tuple[float, ex.Expr] | None:
    """`value * gate` as a multiple of an activation of `value`."""
    if operands := operands_of("sigmoid", gate):
        for op, slope in (("silu", 1.0), ("gelu_apprx_sigmoid", _SWISH)):
            if _is_multiple(operands[0], slope, [value]):
                return 1, call(op, value)
    if (argument := _one_plus("erf", gate)) and _is_multiple(argument, math.sqrt(0.5), [value]):
        return 2, call("gelu", value)
    if argument := _one_plus("tanh", gate):
        scale, factors = _scaled(argument)
        terms = operands_of("add", factors[0]) if len(factors) == 1 else ()
        cubic = value in terms and _is_multiple(terms[terms[0] == value], _GELU_CUBIC, [value] * 3)
        if cubic and _is_close(scale, math.sqrt(2 / math.pi)):
            return 2, call("gelu_apprx_tanh", value)
    return None


def _one_plus(op: str, node: ex.Expr) -> ex.Expr | None:
    """x, if `node` is 1 + op(x)."""
    terms = operands_of("add", node)
    found = operands_of(op, terms[terms[0] == real(1)]) if real(1) in terms else ()
    return found[0] if found else None


def _scaled(node: ex.Expr) -> tuple[float, list[ex.Expr]]:
    factors = flattened("mul", node)
    scale = math.prod(factor.value for factor in factors if isinstance(factor, ex.Const))
    return scale, [factor for factor in factors if not isinstance(factor, ex.Const)]


def _times(factor: float, node: ex.Expr) -> ex.Expr:
    scale, factors = _scaled(node)
    return combined("mul", [real(factor * scale), *factors])


def _is_multiple(node: ex.Expr, wanted: float, values: list[ex.Expr]) -> bool:
    scale, factors = _scaled(node)
    return _is_close(scale, wanted) and factors == [f for value in values for f in flattened("mul", value)]


def _is_close(value: float, wanted: float) -> bool:
    return math.isclose(value, wanted, rel_tol=2**-22)
