"""Picks the instruction for an operation, and fuses into it the scalar operations just before."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    call,
    real,
)
from sure_ir.targets.trainium.regions import Place, Tile, view

if TYPE_CHECKING:
    from sure_ir.targets.trainium.evaluator import Evaluator

OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
}
# The square root is undefined below this, even at 0. Adding it changes no value above 2**-92.
_SQRT_LEAST = 2.0**-116


class _Step(NamedTuple):
    """`data op scalar`, or `scalar op data` if `reverse`."""

    data: ex.Expr
    op: str
    scalar: ex.Expr
    reverse: bool


def apply(evaluator: Evaluator, node: ex.Apply, dst: Place, tile: Tile) -> None:
    builder, first = evaluator.builder, node.operands[0]
    if node.op == "select":
        evaluator.compute(node.operands[2], dst)
        chosen = view(builder, evaluator.converted(node.operands[1], dst.type.element), tile)
        builder.op(
            isa.CopyWhereOp,
            view(builder, dst, tile),
            chosen,
            view(builder, evaluator.converted(first, "ui8"), tile),
        )
    elif node.op == "reciprocal":
        builder.op(isa.ReciprocalOp, view(builder, dst, tile), evaluator.operand(first, tile))
    elif node.op == "pow" or node.type == "i32":
        operands = [evaluator.operand(operand, tile, in_sbuf=True) for operand in node.operands]
        builder.op(isa.BinaryOp, view(builder, dst, tile), *operands, op=OPERATORS.get(node.op, "power"))
    elif node.op in OPERATORS:
        _binary(evaluator, node, dst, tile)
    else:
        data = call("add", first, real(_SQRT_LEAST)) if node.op == "sqrt" else first
        _activate(evaluator, node.op, data, dst, tile)


def _as_step(evaluator: Evaluator, node: ex.Apply) -> _Step | None:
    free = evaluator.tile.using(node.names).free
    for reverse in (False, True):
        data, scalar = node.operands[::-1] if reverse else node.operands
        if isinstance(scalar, ex.Const) or (free and scalar.names.isdisjoint(free)):
            return _Step(data, OPERATORS[node.op], scalar, reverse and node.op not in IDENTITIES)
    return None


def _fusable(evaluator: Evaluator, node: ex.Expr) -> _Step | None:
    """`node` as a step, if nothing else needs its value."""
    if node in evaluator.known or node in evaluator.shared or node.type == "i32":
        return None
    return _as_step(evaluator, node) if isinstance(node, ex.Apply) and node.op in OPERATORS else None


def _activate(evaluator: Evaluator, op: str, data: ex.Expr, dst: Place, tile: Tile) -> None:
    builder, scale, bias = evaluator.builder, None, None
    if (step := _fusable(evaluator, data)) and step.op in ("add", "subtract") and not step.reverse:
        data, bias = step.data, evaluator.scalar(step.scalar if step.op == "add" else _negated(step.scalar))
    if (step := _fusable(evaluator, data)) and step.op == "multiply":
        data, scale = step.data, evaluator.scalar(step.scalar)
    operands = evaluator.operand(data, tile), scale or builder.real(1), bias
    builder.op(isa.ActivationOp, view(builder, dst, tile), *operands, op=op)


def _negated(node: ex.Expr) -> ex.Expr:
    return real(-node.value) if isinstance(node, ex.Const) else call("mul", node, real(-1))


def _binary(evaluator: Evaluator, node: ex.Apply, dst: Place, tile: Tile) -> None:
    builder, op = evaluator.builder, OPERATORS[node.op]
    left, right = node.operands
    if last := _as_step(evaluator, node):
        steps = [step, last] if (step := _fusable(evaluator, last.data)) else [last]
        operands = [evaluator.operand(steps[0].data, tile), *(evaluator.scalar(s.scalar) for s in steps)]
        ops = {f"op{n}": step.op for n, step in enumerate(steps)}
        flags = {f"reverse{n}": step.reverse for n, step in enumerate(steps)}
        builder.op(isa.ScalarOp, view(builder, dst, tile), *operands, result=None, **ops, **flags)
    elif step := _fusable(evaluator, left) or _fusable(evaluator, right):
        is_swapped = _fusable(evaluator, left) is None
        data, other = _pair(evaluator, step.data, left if is_swapped else right, tile)
        operands = [view(builder, dst, tile), data, evaluator.scalar(step.scalar), other]
        reverse = is_swapped and node.op not in IDENTITIES
        builder.op(
            isa.ScalarBinaryOp, *operands, op0=step.op, reverse0=step.reverse, op1=op, reverse1=reverse
        )
    else:
        builder.op(isa.BinaryOp, view(builder, dst, tile), *_pair(evaluator, left, right, tile), op=op)


def _pair(evaluator: Evaluator, left: ex.Expr, right: ex.Expr, tile: Tile) -> tuple[SSAValue, SSAValue]:
    """The two inputs of an instruction, of which only one may be in PSUM."""
    is_in_psum = evaluator.value(left).type.space == "psum"
    return evaluator.operand(left, tile), evaluator.operand(right, tile, in_sbuf=is_in_psum)
