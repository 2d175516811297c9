"""Turns ordered reductions into folds, which may be taken in any order, and merges nested ones."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from sure_ir.analysis.intervals import Ranges, interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.targets.trainium.guards import solved_for, undecided
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Fold,
    call,
    combined,
    contains,
    flattened,
    guarded,
    guarded_factors,
    real,
)


def with_folds(root: ex.Expr, ranges: Ranges) -> ex.Expr:
    """Also drops the conditions that `ranges` decide. A reduction whose order matters stays as it is."""

    @cache
    def visit(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Reduce):
            return _reduction(node, visit(node.seed), ranges)
        if isinstance(node, ex.If):
            return ex.choose(undecided(node.condition, ranges), *map(visit, node.children))
        return node.with_children(tuple(map(visit, node.children)))

    return visit(root)


def _reduction(node: ex.Reduce, seed: ex.Expr, ranges: Ranges) -> ex.Expr:
    if node.axis in ranges:
        node = node.renamed(fresh_name(node.axis, ranges))
    axis = Affine.of(node.axis)
    if node.trip_count is not None:
        # A window of fixed length is counted from its own start.
        start = max(node.starts, key=lambda bound: bound.constant)
        step = node.step_at(axis + start, node.accumulator)
        node = replace(node, starts=(Affine(),), stops=(Affine.of(node.trip_count),), step=step)
    values = range(
        max(interval(start, ranges).start for start in node.starts),
        min(interval(stop, ranges).stop - 1 for stop in node.stops),
    )
    if not values:
        return seed
    inner = {**ranges, node.axis: values}
    taken = undecided(node.range, inner)
    split = _split(node.step, node.accumulator) if node.type == "f32" else None
    if split is None:
        step = ex.choose(taken, with_folds(node.step, inner), node.accumulator)
        return replace(
            node, starts=(Affine.of(values.start),), stops=(Affine.of(values.stop),), seed=seed, step=step
        )
    op, term = split
    return combined(op, [seed, _fold(op, {node.axis: values}, taken, with_folds(term, inner), ranges)])


def _split(step: ex.Expr, so_far: ex.Accumulator) -> tuple[str, ex.Expr] | None:
    """The operation and the term, if `step` is `so_far op term` after regrouping."""
    carriers = [child for child in step.children if so_far.free_name in child.names]
    if isinstance(step, ex.If):
        splits = [_split(branch, so_far) for branch in step.children if branch != so_far]
        ops = {split and split[0] for split in splits}
        if len(ops) > 1 or (op := ops.pop()) is None:
            return None
        terms = iter(split[1] for split in splits if split)
        branches = [real(IDENTITIES[op]) if branch == so_far else next(terms) for branch in step.children]
        return op, ex.choose(step.condition, *branches)
    if len(carriers) != 1:
        return None
    if (
        isinstance(step, ex.Reduce)
        and step.seed == carriers[0]
        and (own := _split(step.step, step.accumulator))
    ):
        op, added = own[0], step.with_children((real(IDENTITIES[own[0]]), step.step))
    elif isinstance(step, ex.Apply) and step.op in IDENTITIES:
        op, added = step.op, step.operands[step.operands[0] == carriers[0]]
    elif isinstance(step, ex.Apply) and step.op == "sub" and step.operands[0] == carriers[0]:
        op, added = "add", call("mul", real(-1), step.operands[1])
    else:
        return None
    earlier = (op, real(IDENTITIES[op])) if carriers[0] == so_far else _split(carriers[0], so_far)
    return (op, combined(op, [earlier[1], added])) if earlier and earlier[0] == op else None


def _fold(op: str, axes: dict[str, range], taken: Domain, term: ex.Expr, ranges: Ranges) -> ex.Expr:
    identity = real(IDENTITIES[op])
    outside: list[ex.Expr] = []
    if op == "add":
        factors = flattened("mul", term)
        outside = [factor for factor in factors if factor.names.isdisjoint(axes)]
        term = combined("mul", [factor for factor in factors if factor not in outside])
    inner = term.then if isinstance(term, ex.If) and term.otherwise == identity else term
    if isinstance(inner, Fold) and inner.op == op:
        axes |= {name: range(extent) for name, extent in inner.axes}
        term = inner.term if inner is term else term.with_children((inner.term, identity))
    term = ex.choose(taken, term, identity)
    guards = guarded_factors(term)[0] if op == "add" else guarded(term, identity.value)[0]
    for name in axes:
        axes[name] = _narrowed(name, guards, {**ranges, **axes})
        if not axes[name]:
            return identity
    term = ex.substitute(term, {name: _from_zero(name, values, term) for name, values in axes.items()})
    kept = {name: range(len(values)) for name, values in axes.items() if len(values) > 1}
    if not contains(term, Fold, ex.Reduce):
        term = with_folds(term, {**ranges, **kept})
    extents = tuple((name, len(values)) for name, values in kept.items())
    return combined("mul", [*outside, Fold(op, extents, term, type="f32") if kept else term])


def _narrowed(name: str, guards: list[Affine], ranges: Ranges) -> range:
    """Without the values at which the term is always the identity, such as taps that see only padding."""
    start, stop = ranges[name].start, ranges[name].stop
    for guard in guards:
        if guard.coefficient(name) and not guard.divides(name):
            is_start, bound = solved_for(guard, name)
            values = interval(bound, ranges)
            start, stop = (
                (max(start, values.start), stop) if is_start else (start, min(stop, values.stop - 1))
            )
    return range(start, stop)


def _from_zero(name: str, values: range, term: ex.Expr) -> Affine:
    """The axis in terms of one that starts at 0, and runs the way that most reads do: DMA goes forward."""
    if len(values) == 1:
        return Affine.of(values.start)
    steps = [index.coefficient(name) for read in ex.reads(term) for index in read.indices]
    backward = sum(step < 0 for step in steps) > sum(step > 0 for step in steps)
    return -Affine.of(name) + values[-1] if backward else Affine.of(name) + values.start
