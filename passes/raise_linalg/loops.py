"""Changes to the loops of a nest, and the way from a nest straight to the lean form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from sure_ir.analysis.uniform_nests import LoopNest, Update, widened
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Division, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.raise_linalg.indexing import Extents, reduced, simplified

_ONE = Affine.of(1)


def simplified_nest(nest: LoopNest) -> LoopNest:
    return nest.with_roots(lambda root: simplified(root, nest.extents))


def with_reductions(nest: LoopNest) -> LoopNest | None:
    """The same with `Reduce` for the loops that update one element, unless the updates read each other."""
    parallel = {
        name: extent for name, extent in nest.extents.items() if name in nest.updates[0].element.names
    }
    updates = []
    for update in nest.updates:
        others = {other.tensor.name for other in nest.updates if other is not update}
        is_coupled = any(read.source in others for read in ex.reads(update.value))
        if is_coupled or update.element.names & nest.extents.keys() != parallel.keys():
            return None
        axes = {name: extent for name, extent in nest.extents.items() if name not in parallel}
        value = _reduction(update, axes, update.initial)
        updates.append(
            replace(update, value=ex.convert(value, update.tensor.element), initial=update.element)
        )
    return replace(nest, extents=parallel, updates=tuple(updates))


def _reduction(update: Update, axes: Mapping[str, Affine], so_far: ex.Expr) -> ex.Expr:
    element = update.tensor.element
    if not axes:
        current = ex.convert(so_far, element)

        def rule(node: ex.Expr) -> ex.Expr:
            # An accumulator holds a narrow element already widened.
            is_widening = isinstance(node, ex.Apply) and node.op == "convert" and node.operands == (current,)
            return (
                current
                if node == update.element
                else so_far
                if is_widening and node.type == so_far.type
                else node
            )

        return ex.rewrite(update.value, rule)
    (axis, extent), *inner = axes.items()
    if extent == Affine():
        return so_far
    if extent == _ONE:
        return ex.substitute(_reduction(update, dict(inner), so_far), {axis: Affine()})
    seed = widened(so_far)
    step = widened(_reduction(update, dict(inner), ex.Accumulator(axis, type=seed.type)))
    return ex.Reduce(axis, (Affine(),), (extent,), seed, step, type=seed.type)


def without_divisions(nest: LoopNest) -> LoopNest:
    """Drop the loops of one step, and split each loop that a reshape divides. All must be parallel."""
    nest = _substituted(nest, {name: Affine() for name, extent in nest.extents.items() if extent == _ONE}, {})
    for name, factor in _splits(nest.roots, nest.extents):
        outer = fresh_name(name, {*nest.extents, *_bound_names(nest.roots)})
        parts = {name: {outer: nest.extents[name] // factor, name: Affine.of(factor)}}
        split = _substituted(nest, {name: Affine.of(outer) * factor + Affine.of(name)}, parts)
        if len(_divisions(split.roots)) < len(_divisions(nest.roots)):
            return without_divisions(split)
    return nest.with_roots(lambda root: _with_split_axes(root, nest.extents))


def _substituted(nest: LoopNest, values: Mapping[str, Affine], loops: Mapping[str, Extents]) -> LoopNest:
    """`loops` take the place of the indices that have `values`."""
    extents: dict[str, Affine] = {}
    for name, extent in nest.extents.items():
        extents |= loops.get(name, {}) if name in values else {name: extent}
    updates = (
        replace(u, subscripts=tuple(reduced(form.substitute(values), extents) for form in u.subscripts))
        for u in nest.updates
    )
    moved = replace(nest, extents=extents, updates=tuple(updates))
    return simplified_nest(moved.with_roots(lambda root: ex.substitute(root, values)))


def _with_split_axes(root: ex.Expr, extents: Extents) -> ex.Expr:
    """The same for the axes of reductions. The order of their steps stays."""
    if not _divisions([root]):
        return root
    if not isinstance(root, ex.Reduce):
        is_above = any(isinstance(node, ex.Reduce) for node in ex.walk(root))
        return (
            root.with_children(tuple(_with_split_axes(c, extents) for c in root.children))
            if is_above
            else root
        )
    (extent,) = root.stops
    for _, factor in _splits([root.step], {root.axis: extent}):
        outer = ex.Accumulator(fresh_name(root.axis, {*extents, *_bound_names([root])}), type=root.type)
        step = ex.substitute(root.step, {root.axis: Affine.of(outer.axis) * factor + Affine.of(root.axis)})
        inner = replace(root, stops=(Affine.of(factor),), seed=outer, step=step)
        split = simplified(replace(root, axis=outer.axis, stops=(extent // factor,), step=inner), extents)
        if len(_divisions([split])) < len(_divisions([root])):
            return _with_split_axes(split, extents)
    return replace(root, step=_with_split_axes(root.step, {**extents, root.axis: extent}))


def _splits(roots: Iterable[ex.Expr], extents: Extents) -> list[tuple[str, int]]:
    """Indices, each with a factor of its extent that may take it out of a division."""
    found = {
        (name, division.divisor // abs(step))
        for division in _divisions(roots)
        for name, step in division.numerator.terms
        if isinstance(name, str) and name in extents and division.divisor % step == 0
    }
    is_proper = (n for n in sorted(found) if n[1] > 1 and extents[n[0]] != Affine.of(n[1]))
    return [(name, factor) for name, factor in is_proper if extents[name] % factor == Affine()]


def _divisions(roots: Iterable[ex.Expr]) -> set[Division]:
    forms = [index for read in ex.reads(*roots) for index in read.indices]
    return {division for form in forms for division in form.divisions}


def _bound_names(roots: Iterable[ex.Expr]) -> set[str]:
    return {node.axis for node in ex.walk(*roots) if isinstance(node, ex.Reduce | ex.Lookup)}


def lean_system(nest: LoopNest) -> System:
    """For a nest that is all parallel."""
    indices = tuple(nest.extents)
    box = Domain.box(variables(indices), nest.extents.values())
    definitions = (
        Definition("output", u.tensor.name, indices, box, u.value, u.subscripts, location=nest.location)
        for u in nest.updates
    )
    outputs = tuple(replace(update.tensor, zeroed=False) for update in nest.updates)
    symbols: dict[str, int | None] = dict.fromkeys(nest.symbols)
    return System(indices, symbols, None, nest.inputs, outputs, tuple(definitions), location=nest.location)
