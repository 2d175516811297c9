"""Questions about a body that decide how it can use vectors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf, prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.targets.cpu.methods.ranges import USUAL_EXTENT
from sure_ir.targets.cpu.methods.transfers import stride_of

_STEPS_WORTH_LANES = 8
_MOST_COPIES = 16
_MOST_GATHERS_COPIED = 16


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
    A copy of a read that is gathered lane by lane is by far the longest.
    """
    copies = {body: 1}
    for node in reversed(list(ex.walk(body))):
        factors = [1] * len(node.children)
        if isinstance(node, ex.If) and name in node.condition.names:
            pieces = node.condition.pieces
            factors = [len(pieces), prod(_ways_out(piece, name) for piece in pieces)]
        for child, factor in zip(node.children, factors, strict=True):
            copies[child] = max(copies.get(child, 1), factor * copies[node])
    gathers = (read for read in ex.reads(body) if stride_of(read.indices, name) not in (0, 1, -1))
    return (
        max(copies.values()) <= _MOST_COPIES
        and sum(copies[read] - 1 for read in gathers) <= _MOST_GATHERS_COPIED
    )


def _ways_out(piece: Conjunction, name: str) -> int:
    cuts = sum(len(c.inequalities()) for c in piece if name in c.value.names)
    return cuts + any(name not in c.value.names for c in piece)


def is_associative(node: ex.Reduce, fast_math: bool) -> bool:
    """Minima, maxima and integer arithmetic give the same bits in any order."""
    split = node.split_step()
    return split is not None and (
        fast_math or not node.ordered or split[0] in ("min", "max") or not ex.is_float(node.type)
    )


def is_free_sum(node: ex.Reduce, fast_math: bool) -> bool:
    """Whether this adds floats, in an order that is ours to choose, and so with an accuracy that we owe."""
    own = node.accumulator

    def adds(step: ex.Expr) -> bool:
        if isinstance(step, ex.Reduce):
            return step.seed == own and own.free_name not in step.step.names and is_free_sum(step, fast_math)
        if isinstance(step, ex.If):
            return all(map(adds, step.children))
        operation, _ = replace(node, step=step).split_step() or ("", None)
        return step == own or operation in ("add", "sub")

    return ex.is_float(node.type) and (fast_math or not node.ordered) and adds(node.step)


def fused_steps(node: ex.Reduce, fast_math: bool) -> list[ex.Expr]:
    """The step as several, if it adds a sum of products: each is then one fused multiply-add."""

    def terms(op: str, value: ex.Expr) -> list[tuple[str, ex.Expr]]:
        if not isinstance(value, ex.Apply) or value.op not in ("add", "sub"):
            return [(op, value)]
        return terms(op, value.operands[0]) + terms("add" if op == value.op else "sub", value.operands[1])

    op, term = node.split_step() or ("", node.step)
    if fast_math and op in ("add", "sub") and ex.is_float(node.type):
        found = terms(op, term)
        if len(found) > 1 and all(isinstance(part, ex.Apply) and part.op == "mul" for _, part in found):
            return [ex.apply(sign, node.accumulator, part) for sign, part in found]
    return [node.step]


def folds_across(node: ex.Reduce, fast_math: bool) -> bool:
    """Whether the steps of an innermost reduction can be the lanes of a vector, and gain by it."""
    return (
        is_associative(node, fast_math)
        and (node.trip_count is None or node.trip_count >= _STEPS_WORTH_LANES)
        and node.is_innermost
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


def trips(node: ex.Reduce, values: Mapping[str, int] | None = None) -> int:
    """The number of steps, or a guess from the `values` of some names."""
    values = values or {}
    lengths = [stop - start for stop in node.stops for start in node.starts]
    known = (
        n.constant if n.is_constant else max(1, n.evaluate(values))
        for n in lengths
        if n.names <= values.keys()
    )
    return max(0, min(known, default=USUAL_EXTENT // 4))


def most_trips(node: ex.Reduce) -> float:
    """A number of steps that is never exceeded. It may be infinite."""
    lengths = (stop - start for stop in node.stops for start in node.starts)
    return max(1, min((n.constant for n in lengths if n.is_constant), default=inf))


def most_work(body: ex.Expr) -> float:
    """The same for the longest nest of reductions anywhere in `body`, or 1."""
    work: dict[ex.Expr, float] = {}
    for node in ex.walk(body):
        work[node] = max((work[child] for child in node.children), default=1)
        if isinstance(node, ex.Reduce):
            work[node] = max(work[node.seed], most_trips(node) * work[node.step])
    return work[body]


def always_evaluated(body: ex.Expr) -> Iterator[ex.Expr]:
    """The nodes that lie under nothing but arithmetic."""
    stack, seen = [body], set()
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += node.operands if isinstance(node, ex.Apply) else ()


def plain_reads(body: ex.Expr) -> list[ex.Read]:
    return [node for node in always_evaluated(body) if isinstance(node, ex.Read)]


def outermost_reductions(body: ex.Expr) -> list[ex.Reduce]:
    return [node for node in always_evaluated(body) if isinstance(node, ex.Reduce)]


def work_of(body: ex.Expr, values: Mapping[str, int] | None = None) -> int:
    """The steps of the longest nest of reductions, or 1."""
    nests = (max(1, trips(node, values)) * work_of(node.step, values) for node in outermost_reductions(body))
    return max(nests, default=1)
