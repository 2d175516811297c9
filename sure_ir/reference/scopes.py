"""Which parts of an expression are evaluated where: a branch at some points, a reduction's step at many."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from sure_ir.dialects.expressions import Apply, Expr, If, Reduce
from sure_ir.reference.points import Array, Names


def unconditional(root: Expr) -> list[Expr]:
    """The nodes that lie under nothing but arithmetic, operands first."""
    nodes: dict[Expr, None] = {}
    stack = [root]
    while stack:
        node = stack[-1]
        missing = (
            [operand for operand in node.operands if operand not in nodes] if isinstance(node, Apply) else []
        )
        if missing:
            stack += reversed(missing)
        else:
            nodes[stack.pop()] = None
    return list(nodes)


def branches(node: If, count: int, names: Names) -> Iterator[tuple[Expr, Array, Names]]:
    """Each branch that some of the `count` points take, with those points."""
    holds = np.broadcast_to(node.condition.contains(names), count)
    for branch, taken in ((node.then, np.flatnonzero(holds)), (node.otherwise, np.flatnonzero(~holds))):
        if len(taken):
            yield branch, taken, among(names, taken)


def steps(node: Reduce, count: int, names: Names) -> Iterator[tuple[Array | slice, Names]]:
    """The first step of every point, then the second of those that have one, and so on."""
    start = np.broadcast_to(reduce(np.maximum, (bound.evaluate(names) for bound in node.starts)), count)
    lengths = reduce(np.minimum, (bound.evaluate(names) for bound in node.stops)) - start
    shortest = lengths.min()
    for offset in range(lengths.max()):
        active = slice(None) if offset < shortest else np.flatnonzero(lengths > offset)
        yield active, among(names, active) | {node.axis: start[active] + offset}


def among(names: Names, chosen: Array | slice) -> dict[str, Array]:
    return {name: values[chosen] for name, values in names.items()}
