"""Recognises the first-order recurrences that the vector engine runs in one instruction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sure_ir.analysis.intervals import interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Fold,
    Scan,
    call,
    combined,
    contains,
    divided,
    forms_in,
    real,
    replaced,
)
from sure_ir.targets.trainium.parts import Part

_ZERO, _ONE = real(0), real(1)
_Chain = list[tuple[str, ex.Expr]]
"""Operations that are applied in turn, each with its other operand."""


def as_scan(part: Part, before: ex.Read) -> Part | None:
    """`part` with a `Scan` as its body, if it needs its own target only at `before`, one step back."""
    steps = [
        (own, own - read) for own, read in zip(part.subscripts, before.indices, strict=True) if own != read
    ]
    if len(steps) != 1 or steps[0][1] not in (Affine.of(1), Affine.of(-1)):
        return None
    axis = steps[0][0].name
    if axis is None or axis not in part.axes or any(axis in guard.names for guard in part.guards):
        return None
    values = part.axes[axis]
    earlier: ex.Expr = before
    if steps[0][1].constant < 0:
        backward = {axis: -Affine.of(axis) + (values.start + values[-1])}
        part, earlier = part.changed(backward, part.axes), ex.substitute(before, backward)
    scan = scan_of(part.body, earlier, axis, ex.substitute(earlier, {axis: Affine.of(values.start)}))
    return replace(part, body=scan) if scan else None


def scan_of(step: ex.Expr, before: ex.Expr, axis: str, initial: ex.Expr) -> Scan | None:
    """The scan that takes `step` along `axis`, if two operations on `before` make up that step."""
    if "i32" in (step.type, before.type):
        return None
    linear = _linear(step, before)
    chain = [("mul", linear[0]), ("add", linear[1])] if linear else _chain(step, before)
    if not chain or len(chain) > 2 or axis in divided(forms_in(step)):
        return None
    (first_op, first), (second_op, second) = [*chain, ("add", _ZERO)][:2]
    return Scan(axis, (first_op, second_op), first, second, initial, type="f32")


def _linear(root: ex.Expr, before: ex.Expr) -> tuple[ex.Expr, ex.Expr] | None:
    """a and b, if `root` is a * before + b."""
    parts: dict[ex.Expr, tuple[ex.Expr, ex.Expr]] = {before: (_ONE, _ZERO)}
    for node in ex.walk(root):
        if not any(child in parts for child in node.children):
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


def fused_into_reader(scan: Part, parts: Sequence[Part]) -> tuple[Part, Part] | None:
    """The one part that reads a scanned variable, and the same with the scan inside it.

    That needs one other part to give just the initial values, and the reader to take each value once.
    """
    others = [part for part in parts if part is not scan]
    seeds = [part for part in others if part.target == scan.target]
    readers = [(part, read) for part in others for read in ex.reads(part.body) if read.source == scan.target]
    if not isinstance(scan.body, Scan) or len(seeds) != 1 or len(readers) != 1:
        return None
    (seed,), ((reader, read),), initial = seeds, readers, scan.body.initial
    if (
        any(part.guards or part.counters for part in (scan, seed, reader))
        or contains(reader.body, Fold, Scan, ex.Reduce)
        or not isinstance(initial, ex.Read)
        or initial.indices != seed.subscripts
        or any(seed.axes[name] != scan.axes[name] for name in seed.axes)
    ):
        return None
    renaming: dict[str, Affine] = {}
    for own, index in zip(scan.subscripts, read.indices, strict=True):
        if own.name and (index - index.constant).name and interval(index, reader.axes) == scan.axes[own.name]:
            renaming[own.name] = index
        elif own != index or not own.is_constant:
            return None
    if sorted(name for form in renaming.values() for name in form.names) != sorted(reader.axes):
        return None
    (axis,) = renaming[scan.body.axis].names
    parts = (ex.substitute(part, renaming) for part in (scan.body.first, scan.body.second, seed.body))
    moved = Scan(axis, scan.body.ops, *parts, type="f32")
    if axis in divided([*forms_in(reader.body), *reader.subscripts]):
        return None
    return reader, replace(reader, body=replaced(reader.body, read, moved))
