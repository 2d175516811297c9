"""Turns ordered reductions into folds, which may be taken in any order, and merges nested ones."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from itertools import permutations

from sure_ir.analysis.intervals import Ranges, interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Division, Domain, fresh_name
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.guards import narrow_windows, period_of, solved_for, undecided, where
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Fold,
    Scan,
    bound_by,
    call,
    combined,
    contains,
    divided,
    flattened,
    forms_in,
    guarded_factors,
    operands_of,
    real,
    scan_axes,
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


def refolded(root: ex.Expr, ranges: Ranges) -> ex.Expr:
    """With what substitution has made possible: fewer conditions, shorter folds, factors moved out."""

    @cache
    def visit(node: ex.Expr) -> ex.Expr:
        if isinstance(node, Fold):
            axes = bound_by(node)
            fold = replace(node, term=refolded(node.term, {**ranges, **axes}))
            return _fold(node.op, axes, where(fold.guards), fold.bare_term, ranges)
        if isinstance(node, ex.Reduce):
            return node.with_children((visit(node.seed), refolded(node.step, {**ranges, **bound_by(node)})))
        if isinstance(node, ex.If):
            return ex.choose(undecided(node.condition, ranges), *map(visit, node.children))
        return node.with_children(tuple(map(visit, node.children)))

    return visit(root)


def _fold(op: str, axes: dict[str, range], taken: Domain, term: ex.Expr, ranges: Ranges) -> ex.Expr:
    identity = real(IDENTITIES[op])
    if term == identity or (op == "add" and identity in flattened("mul", term)):
        return identity
    outside, rest = _without_constant_factors(op, axes, term)
    # Where no step is taken a factor may be undefined or infinite, and times 0 would not give 0.
    if all(isinstance(factor, ex.Const) for factor in outside) or _takes_a_step(axes, taken, ranges):
        term = rest
    else:
        outside = []
    inner = term.then if isinstance(term, ex.If) and term.otherwise == identity else term
    if isinstance(inner, Fold) and inner.op == op and inner.extents.keys().isdisjoint(axes):
        axes = axes | bound_by(inner)
        term = inner.term if inner is term else term.with_children((inner.term, identity))
    term = ex.choose(taken, term, identity)
    if term == identity:
        return identity
    guards = Fold(op, (), term, type="f32").guards
    if not contains(term, Scan) and (
        restated := _in_phases(op, axes, term, ranges)
        or _along_window(op, axes, guards, term, ranges)
        or _without_blocks(op, axes, term, ranges)
    ):
        return combined("mul", [*outside, restated])
    axes = dict(axes)
    scanned = scan_axes(term)
    for name in [name for name in axes if name not in scanned]:
        axes[name] = _narrowed(name, guards, {**ranges, **axes})
        if not axes[name]:
            return identity
    term = ex.substitute(term, {name: _from_zero(name, axes[name], term) for name in axes.keys() - scanned})
    kept = {name: range(len(values)) for name, values in axes.items() if len(values) > 1}
    if not contains(term, Fold, ex.Reduce):
        term = with_folds(term, {**ranges, **kept})
    extents = tuple((name, len(values)) for name, values in kept.items())
    return combined("mul", [*outside, Fold(op, extents, term, type="f32") if kept else term])


def _takes_a_step(axes: Ranges, taken: Domain, ranges: Ranges) -> bool:
    """Whether every point takes the first step, or every point the last."""
    ends = ({name: Affine.of(values[end]) for name, values in axes.items()} for end in (0, -1))
    return all(axes.values()) and any(undecided(taken.substitute(end), ranges).is_universe for end in ends)


def _without_constant_factors(op: str, axes: Ranges, term: ex.Expr) -> tuple[list[ex.Expr], ex.Expr]:
    """The factors that may be applied to the result instead, and the term without them."""
    factors, outside = flattened("mul", term), list[ex.Expr]()
    if op == "add":
        for position, factor in enumerate(factors):
            # bf16 has the exponents of f32, so rounding before a factor is as good as rounding after it.
            if factor.type == "bf16" and len(factors) > 1 and (rounded := operands_of("convert", factor)):
                inner, rest = _without_constant_factors(op, axes, rounded[0])
                if inner and not rest.names.isdisjoint(axes):
                    outside, factors[position] = outside + inner, factor.with_children((rest,))
        moves = [factor.names.isdisjoint(axes) for factor in factors]
    else:
        moves = [op != "mul" and isinstance(f, ex.Const) and 0 < f.value < math.inf for f in factors]
    if not outside and not any(moves):
        return [], term
    outside += [factor for factor, does in zip(factors, moves, strict=True) if does]
    return outside, combined("mul", [factor for factor, does in zip(factors, moves, strict=True) if not does])


def _in_phases(op: str, axes: dict[str, range], term: ex.Expr, ranges: Ranges) -> ex.Expr | None:
    """A fold for each phase of an axis that a condition divides, as when every other tap meets a zero."""
    conditions = [c.value for n in ex.walk(term) if isinstance(n, ex.If) for c in n.condition.constraints()]
    for name, values in axes.items():
        period = period_of(name, conditions)
        if not 1 < period <= TUNING.phases:
            continue
        terms = [ex.substitute(term, {name: Affine.of(name) * period + start}) for start in values[:period]]
        rest = divided(forms_in(*terms))
        if name not in rest and rest <= axes.keys():
            own = (axes | {name: range(len(values[n::period]))} for n in range(period))
            return combined(op, (_fold(op, a, Domain(), t, ranges) for a, t in zip(own, terms, strict=False)))
    return None


def _along_window(
    op: str, axes: dict[str, range], guards: list[Affine], term: ex.Expr, ranges: Ranges
) -> ex.Expr | None:
    """With an axis that the guards keep near some other index counted from there."""
    for name in sorted(axes, key=lambda name: -len(axes[name])):
        for guard, width in narrow_windows(guards):
            if (
                guard.coefficient(name) == 1
                and guard.is_linear
                and len(guard.terms) > 1
                and width < len(axes[name])
            ):
                position = Affine.of(name) * 2 - guard
                inner = axes | {name: range(width)}
                inside = undecided(
                    where([position - axes[name].start, -position + axes[name][-1]]), {**ranges, **inner}
                )
                return _fold(op, inner, inside, ex.substitute(term, {name: position}), ranges)
    return None


def _without_blocks(op: str, axes: dict[str, range], term: ex.Expr, ranges: Ranges) -> ex.Expr | None:
    """With one axis for a block's number and the place in it, if they only occur as `size * b + j`."""
    fold, every = Fold(op, (), term, type="f32"), {**ranges, **axes}
    for block, place in permutations((name for name in axes if axes[name].start == 0), 2):
        size = len(axes[place])
        moved = {place: Affine.of(place) - Affine.of(block) * size}
        if min(size, len(axes[block])) < 2 or _uses(fold.bare_term, block, moved):
            continue
        guards = list(map(_undivided, fold.guards))
        kept = [guard for guard in guards if block not in guard.substitute(moved).names]
        if all(any(interval(guard - own, every).start >= 0 for own in (Affine(), *kept)) for guard in guards):
            merged = {name: values for name, values in axes.items() if name != block}
            merged[place] = range(size * len(axes[block]))
            taken = where(guard.substitute(moved) for guard in kept)
            return _fold(op, merged, taken, ex.substitute(fold.bare_term, {block: Affine()}), ranges)
    return None


def _uses(term: ex.Expr, name: str, values: Mapping[str, Affine]) -> bool:
    """Whether `name` is left in `term` once `values` are put in."""
    return any(name in form.substitute(values).names for form in forms_in(term))


def _undivided(guard: Affine) -> Affine:
    """The same inequality without a division, if it only adds one."""
    for atom, factor in guard.terms:
        if isinstance(atom, Division) and not atom.remainder and factor == 1:
            return (guard - Affine(((atom, 1),))) * atom.divisor + atom.numerator
    return guard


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


def with_16_bit_products(root: ex.Expr, elements: Mapping[str, str], given: Collection[str]) -> ex.Expr:
    """Rounds the computed operands of matrix products to bf16. Those `given` as inputs keep their type."""

    def narrowed(side: ex.Expr) -> ex.Expr | None:
        if side.type == "bf16" or (isinstance(side, ex.Read) and elements[side.source] == "bf16"):
            return side
        is_given = isinstance(side, ex.Read) and side.source in given
        return None if is_given else ex.Apply("convert", (side,), type="bf16")

    def rounded(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, Fold) or node.op != "add":
            return node
        guards, factors = guarded_factors(node.term)
        for position in reversed(range(len(factors))):
            one, other = combined("mul", factors[:position] + factors[position + 1 :]), factors[position]
            is_product = (one.names - other.names) & node.names and (other.names - one.names) & node.names
            if is_product and (left := narrowed(one)) and (right := narrowed(other)):
                return replace(node, term=ex.choose(where(guards), call("mul", left, right), real(0)))
        return node

    return ex.rewrite(root, rounded)
