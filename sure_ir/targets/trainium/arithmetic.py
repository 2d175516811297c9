"""Picks the instruction for an operation, and fuses into it the scalar operations just before."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium.evaluation import Evaluation, label_of
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    call,
    operands_of,
    real,
)
from sure_ir.targets.trainium.products import product_of
from sure_ir.targets.trainium.regions import Place, Tile, allocate, view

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


def apply(evaluation: Evaluation, node: ex.Apply, dst: Place, tile: Tile) -> None:
    builder, first = evaluation.builder, node.operands[0]
    if node.op == "select":
        evaluation.compute(node.operands[2], dst)
        chosen = view(builder, evaluation.converted(node.operands[1], dst.type.element), tile)
        builder.op(
            isa.CopyWhereOp,
            view(builder, dst, tile),
            chosen,
            view(builder, evaluation.converted(first, "ui8"), tile),
        )
    elif node.op == "reciprocal":
        builder.op(isa.ReciprocalOp, view(builder, dst, tile), evaluation.operand(first, tile))
    elif node.op == "pow" or node.type == "i32":
        operands = [evaluation.operand(operand, tile, in_sbuf=True) for operand in node.operands]
        builder.op(isa.BinaryOp, view(builder, dst, tile), *operands, op=OPERATORS.get(node.op, "power"))
    elif activation := _as_activation(evaluation, node):
        _activate(evaluation, *activation, dst, tile)
    else:
        _binary(evaluation, node, dst, tile)


def _as_activation(evaluation: Evaluation, node: ex.Expr) -> tuple[str, ex.Expr] | None:
    """The function and its argument, if the scalar engine is the one to compute `node`."""
    if not isinstance(node, ex.Apply) or node.type != "f32":
        return None
    first = node.operands[0]
    if node.op in isa.ACTIVATIONS:
        return node.op, call("add", first, real(_SQRT_LEAST)) if node.op == "sqrt" else first
    if node.op == "mul" and first == node.operands[1]:
        return "square", first
    # Between whole rows the vector engine is the busier, so the scalar one takes what leaves PSUM.
    step = _as_step(evaluation, node) if evaluation.kept and node.op == "mul" else None
    if step is None:
        return None
    place, product = (
        evaluation.found(step.data),
        product_of(step.data, evaluation.tile.axes[0], evaluation.kept),
    )
    return ("copy", node) if (place.type.space == "psum" if place else product) else None


def activate_and_sum(evaluation: Evaluation, term: ex.Expr, stored: ex.Expr, total: Place) -> bool:
    """Sum the terms of a tile as the scalar engine makes them, if it does. `stored` is `term` as kept."""
    tile = evaluation.tile
    activation = None if term in evaluation.known else _as_activation(evaluation, term)
    if activation is None and evaluation.kept and isinstance(term, ex.Read):
        activation = "copy", term
    if activation is None or not term.names.issuperset(tile.free):
        return False
    dst = allocate(evaluation.builder, tile, label_of(term), stored.type)
    _activate(evaluation, *activation, dst, tile, view(evaluation.builder, total, tile.using(frozenset())))
    evaluation.known.setdefault(stored, dst)
    return True


def _as_step(evaluation: Evaluation, node: ex.Apply) -> _Step | None:
    free = evaluation.tile.using(node.names).free
    for reverse in (False, True):
        data, scalar = node.operands[::-1] if reverse else node.operands
        if isinstance(scalar, ex.Const) or (free and scalar.names.isdisjoint(free)):
            return _Step(data, OPERATORS[node.op], scalar, reverse and node.op not in IDENTITIES)
    return None


def _fusable(evaluation: Evaluation, node: ex.Expr) -> _Step | None:
    """`node` as a step, if nothing else needs its value."""
    if node in evaluation.known or node in evaluation.shared or node.type == "i32":
        return None
    return _as_step(evaluation, node) if isinstance(node, ex.Apply) and node.op in OPERATORS else None


def _activate(
    evaluation: Evaluation, op: str, data: ex.Expr, dst: Place, tile: Tile, total: SSAValue | None = None
) -> None:
    builder, scale, bias = evaluation.builder, None, None
    if op == "copy":
        evaluation = replace(evaluation, shared=evaluation.shared - {data})
    if (step := _fusable(evaluation, data)) and step.op in ("add", "subtract") and not step.reverse:
        data, bias = step.data, evaluation.scalar(step.scalar if step.op == "add" else _negated(step.scalar))
    if (step := _fusable(evaluation, data)) and step.op == "multiply":
        data, scale = step.data, evaluation.scalar(step.scalar)
    operands = evaluation.operand(data, tile), total, scale or builder.real(1), bias
    builder.op(isa.ActivationSumOp if total else isa.ActivationOp, view(builder, dst, tile), *operands, op=op)


def hoist_biases(evaluation: Evaluation, root: ex.Expr) -> None:
    """An activation can only add its bias, so a column that is subtracted is negated before the loops."""
    for node in ex.walk(root):
        if isinstance(node, ex.Apply) and node.op in isa.ACTIVATIONS:
            for column in operands_of("sub", node.operands[0])[1:]:
                if column in evaluation.known and column.names.isdisjoint(evaluation.tile.free):
                    evaluation.value(_negated(column))


def _negated(node: ex.Expr) -> ex.Expr:
    return real(-node.value) if isinstance(node, ex.Const) else call("mul", node, real(-1))


def _binary(evaluation: Evaluation, node: ex.Apply, dst: Place, tile: Tile) -> None:
    builder, op = evaluation.builder, OPERATORS[node.op]
    left, right = node.operands
    if last := _as_step(evaluation, node):
        steps = [step, last] if (step := _fusable(evaluation, last.data)) else [last]
        operands = [evaluation.operand(steps[0].data, tile), *(evaluation.scalar(s.scalar) for s in steps)]
        ops = {f"op{n}": step.op for n, step in enumerate(steps)}
        flags = {f"reverse{n}": step.reverse for n, step in enumerate(steps)}
        builder.op(isa.ScalarOp, view(builder, dst, tile), *operands, result=None, **ops, **flags)
    elif step := _fusable(evaluation, left) or _fusable(evaluation, right):
        is_swapped = _fusable(evaluation, left) is None
        data, other = _pair(evaluation, step.data, left if is_swapped else right, tile)
        operands = [view(builder, dst, tile), data, evaluation.scalar(step.scalar), other]
        reverse = is_swapped and node.op not in IDENTITIES
        builder.op(
            isa.ScalarBinaryOp, *operands, op0=step.op, reverse0=step.reverse, op1=op, reverse1=reverse
        )
    else:
        builder.op(isa.BinaryOp, view(builder, dst, tile), *_pair(evaluation, left, right, tile), op=op)


def _pair(evaluation: Evaluation, left: ex.Expr, right: ex.Expr, tile: Tile) -> tuple[SSAValue, SSAValue]:
    """The two inputs of an instruction, of which only one may be in PSUM."""
    is_in_psum = evaluation.value(left).type.space == "psum"
    return evaluation.operand(left, tile), evaluation.operand(right, tile, in_sbuf=is_in_psum)
