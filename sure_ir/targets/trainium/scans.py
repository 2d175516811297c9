"""Recognises the first-order recurrences that the vector engine runs in one instruction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.guards import fails_only_first
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Scan,
    call,
    combined,
    divided,
    forms_in,
    operands_of,
    real,
    replaced,
)
from sure_ir.targets.trainium.parts import Part

_ZERO, _ONE = real(0), real(1)
_Chain = list[tuple[str, ex.Expr]]
"""Operations that are applied in turn, each with its other operand."""


def as_scan(part: Part, lag: Sequence[Affine]) -> Part | None:
    """`part` with a `Scan` as its body, if the one element of its own that it needs is a step behind."""
    moved = [(own, step) for own, step in zip(part.subscripts, lag, strict=True) if step != Affine()]
    if len(moved) != 1 or moved[0][1] not in (Affine.of(1), Affine.of(-1)):
        return None
    axis, is_forward = moved[0][0].name, moved[0][1].constant > 0
    if axis is None or axis not in part.axes or any(axis in guard.names for guard in part.guards):
        return None
    indices = tuple(own - step for own, step in zip(part.subscripts, lag, strict=True))
    before, first = ex.Read(part.target, indices, type="f32"), part.axes[axis][0 if is_forward else -1]
    position = (Affine.of(axis) - first) * moved[0][1].constant
    step, initial = _with_initial(part.body, before, axis, part.axes[axis][:: 1 if is_forward else -1])
    scan = scan_of(step, before, position, initial, part.is_integer)
    return replace(part, body=scan) if scan else None


def _with_initial(step: ex.Expr, before: ex.Expr, axis: str, values: range) -> tuple[ex.Expr, ex.Expr]:
    """The step and what comes before the first, which a fill value states inside the step."""
    first = {axis: Affine.of(values[0])}
    initial = ex.substitute(before, first)
    if initial in ex.walk(ex.substitute(step, first)):
        return step, initial
    for node in ex.walk(step):
        if (
            isinstance(node, ex.If)
            and node.then == before
            and fails_only_first(node.condition, axis, values)
            and before not in ex.walk(replaced(step, node, _ZERO))
        ):
            return replaced(step, node, before), ex.substitute(node.otherwise, first)
    return step, _ZERO


def scan_of(
    step: ex.Expr, before: ex.Expr, position: Affine, initial: ex.Expr, is_finite: bool = False
) -> Scan | None:
    """The scan that takes `step` at each `position`, if two operations on `before` make up that step."""
    if "i32" in (step.type, before.type) or before not in ex.walk(step):
        return None
    linear = _linear(step, before, is_finite)
    chain = [("mul", linear[0]), ("add", linear[1])] if linear else _chain(step, before)
    if not chain or len(chain) > 2 or position.names & divided(forms_in(step)):
        return None
    (first_op, first), (second_op, second) = [*chain, ("add", _ZERO)][:2]
    if "i32" in (first.type, second.type):
        return None
    return Scan(
        (first_op, second_op), first, second, initial, ex.IndexValue(position, type="f32"), type="f32"
    )


def _linear(root: ex.Expr, before: ex.Expr, is_finite: bool) -> tuple[ex.Expr, ex.Expr] | None:
    """a and b, if `root` is a * before + b. A factor of 0 drops `before` only if that `is_finite`."""
    parts: dict[ex.Expr, tuple[ex.Expr, ex.Expr]] = {before: (_ONE, _ZERO)}
    for node in ex.walk(root):
        if not any(child in parts for child in node.children):
            continue
        if is_finite and (operands := operands_of("select", node)) and operands[0] not in parts:
            (a, b), (c, d) = (parts.get(branch, (_ZERO, branch)) for branch in operands[1:])
            parts[node] = call("select", operands[0], a, c), call("select", operands[0], b, d)
            continue
        if len(node.children) != 2:
            return None
        (a, b), (c, d) = (parts.get(child, (_ZERO, child)) for child in node.children)
        op = node.op if isinstance(node, ex.Apply) else None
        if isinstance(node, ex.If):
            parts[node] = node.with_children((a, c)), node.with_children((b, d))
        elif op == "add":
            parts[node] = combined("add", [a, c]), combined("add", [b, d])
        elif op == "sub":
            parts[node] = _minus(a, c), _minus(b, d)
        elif op == "mul" and _ZERO in (a, c):
            parts[node] = _times(a, d) if c == _ZERO else _times(b, c), _times(b, d)
        else:
            return None
    return parts.get(root)


def _minus(left: ex.Expr, right: ex.Expr) -> ex.Expr:
    return left if right == _ZERO else call("sub", left, right)


def _times(left: ex.Expr, right: ex.Expr) -> ex.Expr:
    return _ZERO if _ZERO in (left, right) else combined("mul", [left, right])


def _chain(node: ex.Expr, before: ex.Expr) -> _Chain | None:
    if node == before:
        return []
    if not isinstance(node, ex.Apply) or node.op not in (*IDENTITIES, "sub", "relu"):
        return None
    op, operands = ("max", (*node.operands, _ZERO)) if node.op == "relu" else (node.op, node.operands)
    if op == "sub":
        op, operands = "add", (operands[0], call("mul", real(-1), operands[1]))
    carries = [before in ex.walk(operand) for operand in operands]
    if all(carries) or (chain := _chain(operands[carries[1]], before)) is None:
        return None
    other = operands[carries[0]]
    return (
        [*chain[:-1], (op, call(op, chain[-1][1], other))]
        if chain and chain[-1][0] == op
        else [*chain, (op, other)]
    )
