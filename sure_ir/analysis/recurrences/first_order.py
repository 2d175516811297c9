"""Steps that use nothing of their own past but the value just before, in a way that can be regrouped."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.dialects import expressions as ex


@dataclass(frozen=True)
class FirstOrder:
    """The step `(factor * before) op term`. Only a sum has a factor other than 1."""

    op: str
    term: ex.Expr
    factor: float = 1

    @property
    def is_exact(self) -> bool:
        """Whether any grouping of the steps gives the same bits."""
        return self.op in ("min", "max") or not ex.is_float(self.term.type)


def first_order(step: ex.Expr, before: ex.Expr) -> FirstOrder | None:
    """Only forms in which no partial result can overflow for another reason than a regrouped sum does."""
    if not isinstance(step, ex.Apply) or step.op not in ("add", "sub", "mul", "min", "max"):
        return None
    carries = [before in ex.walk(operand) for operand in step.operands]
    if sum(carries) != 1:
        return None
    past, term = step.operands if carries[0] else step.operands[::-1]
    op, factor = step.op, 1.0
    if op == "sub":
        op, term, factor = ("add", _negated(term), 1.0) if carries[0] else ("add", term, -1.0)
    if op == "mul" and ex.is_float(step.type):
        return None
    if (scale := _scale(past, before)) is not None:
        factor *= scale
    elif (inner := first_order(past, before)) and inner.op == op and factor == 1:
        term, factor = ex.apply(op, inner.term, term), inner.factor
    else:
        return None
    is_stable = factor == 1 or (op == "add" and ex.is_float(step.type) and abs(factor) <= 1)
    return FirstOrder(op, term, factor) if is_stable else None


def _negated(node: ex.Expr) -> ex.Expr:
    return (
        ex.apply("neg", node) if ex.is_float(node.type) else ex.apply("sub", ex.constant(0, node.type), node)
    )


def _scale(node: ex.Expr, before: ex.Expr) -> float | None:
    if node == before:
        return 1
    if isinstance(node, ex.Apply) and node.op == "mul" and before in node.operands:
        return next((operand.value for operand in node.operands if isinstance(operand, ex.Const)), None)
    return None


@dataclass(frozen=True)
class Selection:
    """A step that gives the value before, unchanged, wherever `test` is `keeps`."""

    test: ex.Expr
    keeps: bool


def selection(step: ex.Expr, before: ex.Expr) -> Selection | None:
    """Running extremes and their positions are such, and on most data they seldom change."""
    if not isinstance(step, ex.Apply):
        return None
    if step.op == "select" and before in step.operands[1:]:
        return Selection(step.operands[0], keeps=step.operands[1] == before)
    if step.op not in ("min", "max") or before not in step.operands:
        return None
    other = step.operands[step.operands[0] == before]
    # Floats that compare equal may be zeros of different signs.
    comparison = ("l" if step.op == "max" else "g") + ("t" if ex.is_float(step.type) else "e")
    return Selection(ex.apply(comparison, other, before), keeps=True)
