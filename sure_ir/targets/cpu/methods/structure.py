"""Questions about a body that decide how it can use vectors."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.targets.cpu.methods.ranges import USUAL_EXTENT
from sure_ir.targets.cpu.methods.transfers import stride_of

UNROLLED_STEPS = 5
"""An innermost reduction this short is written out."""
_STEPS_WORTH_LANES = 8
_MOST_COPIES = 16


def steers_linearly(body: ex.Expr, name: str) -> bool:
    """Whether no condition, bound or index value divides `name`, so that each cuts the lanes at one place."""
    return not any(form.divides(name) for node in ex.walk(body) for form in _steering_forms(node))


def _steering_forms(node: ex.Expr) -> Iterator[Affine]:
    if isinstance(node, ex.If):
        yield from (constraint.value for constraint in node.condition.constraints())
    elif isinstance(node, ex.Reduce):
        yield from node.starts + node.stops
    elif isinstance(node, ex.IndexValue):
        yield node.index


def branches_little(body: ex.Expr, name: str) -> bool:
    """Whether the code stays small with lanes along `name`.

    Each cut through the lanes builds the other arm again, which in a chain of conditions multiplies.
    """
    copies: dict[ex.Expr, int] = {}
    for node in ex.walk(body):
        copies[node] = max((copies[child] for child in node.children), default=1)
        if isinstance(node, ex.If) and name in node.condition.names:
            cuts = prod(_ways_out(piece, name) for piece in node.condition.pieces)
            copies[node] = max(len(node.condition.pieces) * copies[node.then], cuts * copies[node.otherwise])
    return copies[body] <= _MOST_COPIES


def _ways_out(piece: Conjunction, name: str) -> int:
    cuts = sum(len(c.inequalities()) for c in piece if name in c.value.names)
    return cuts + any(name not in c.value.names for c in piece)


def is_associative(node: ex.Reduce, fast_math: bool) -> bool:
    """Minima, maxima and integer arithmetic give the same bits in any order."""
    split = node.split_step()
    return split is not None and (fast_math or split[0] in ("min", "max") or not ex.is_float(node.type))


def folds_across(node: ex.Reduce, fast_math: bool) -> bool:
    """Whether the steps of an innermost reduction can be the lanes of a vector, and gain by it."""
    return (
        is_associative(node, fast_math)
        and (node.trip_count is None or node.trip_count >= _STEPS_WORTH_LANES)
        and not any(isinstance(part, ex.Reduce) for part in ex.walk(node.step))
        and steers_linearly(node.step, node.axis)
        and branches_little(node.step, node.axis)
    )


def transposes_along(node: ex.Reduce, index: str, width: int) -> bool:
    """Whether, with lanes along `index`, the step reads rows that run along the axis."""
    parts = list(ex.walk(node.step))
    return (
        (node.trip_count is None or node.trip_count >= width)
        and not any(isinstance(part, ex.Reduce | ex.If) for part in parts)
        and any(
            stride_of(read.indices, index) is None and stride_of(read.indices, node.axis) == 1
            for read in parts
            if isinstance(read, ex.Read)
        )
    )


def neutral(op: str, element: str) -> float:
    if ex.is_float(element):
        return {"add": -0.0, "mul": 1, "min": float("inf"), "max": float("-inf")}[op]
    least, greatest = ex.integer_range(element)
    return {"add": 0, "mul": 1, "min": greatest, "max": least}[op]


def trips(node: ex.Reduce) -> int:
    """The number of steps, or a guess."""
    lengths = (stop - start for stop in node.stops for start in node.starts)
    return max(0, min((n.constant for n in lengths if n.is_constant), default=USUAL_EXTENT // 4))


def always_evaluated(body: ex.Expr) -> Iterator[ex.Expr]:
    """The nodes that lie under nothing but arithmetic."""
    stack, seen = [body], set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += node.operands if isinstance(node, ex.Apply) else ()


def outermost_reductions(body: ex.Expr) -> list[ex.Reduce]:
    return [node for node in always_evaluated(body) if isinstance(node, ex.Reduce)]


def work_of(body: ex.Expr) -> int:
    """The steps of the longest nest of reductions, or 1."""
    return max((max(1, trips(node)) * work_of(node.step) for node in outermost_reductions(body)), default=1)
