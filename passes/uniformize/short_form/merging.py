"""Fewer pipes: variables that hold their values at different points can be one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.pipelining import Family
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain
from sure_ir.dialects.model import Definition, System


def with_merged_pipes(family: Family, pipes: Collection[str]) -> System:
    """A pipe joins the variable from which it starts, or another pipe that runs the same way."""
    while merged := next(filter(None, (_merged(family, *pair) for pair in _pairs(family, pipes))), None):
        family = Family(merged, family.polyhedra)
    return _coalesced(family)


def without_junctions(family: Family, pipes: Collection[str]) -> System:
    """A pipe that starts as a copy at the same point starts a step later, if no one reads it before that."""
    for junction in family.system.of_kind("equation"):
        source = junction.body
        if junction.target not in pipes or not isinstance(source, ex.Tap) or source.indices != family.here:
            continue
        readers = [
            (piece, site, points)
            for piece in family.pieces
            for site in piece.sites
            if isinstance(site.access, ex.Tap) and site.access.source == junction.target
            if not family.is_empty(points := site.touched.intersect_range(family.points(junction)).domain())
        ]
        if any(
            piece.definition.body != site.access or piece.definition.is_output for piece, site, _ in readers
        ):
            continue
        replaced = [junction, *(piece.definition for piece, _, _ in readers)]
        definitions = [definition for definition in family.system.definitions if definition not in replaced]
        for piece, site, points in readers:
            direct = replace(piece.definition, body=replace(source, indices=site.access.indices))
            for copy, at in ((direct, points), (piece.definition, piece.points.subtract(points))):
                definitions += [replace(copy, domain=part) for part in family.convex_parts(at, family.domain)]
        family = Family(family.system.with_definitions(definitions), family.polyhedra)
    return _coalesced(family)


def _coalesced(family: Family) -> System:
    """With the equations of each variable together, and as few of them as can be."""
    groups: dict[Definition, isl.Set] = {}
    for equation in family.system.of_kind("equation"):
        points, key = family.points(equation), replace(equation, domain=Domain())
        groups[key] = points.union(groups.get(key, points))
    order = list(dict.fromkeys(equation.target for equation in groups))
    equations = [
        replace(equation, domain=part)
        for equation in sorted(groups, key=lambda equation: order.index(equation.target))
        for part in family.convex_parts(groups[equation], family.domain)
    ]
    return family.system.with_definitions(
        [*family.system.of_kind("input"), *equations, *family.system.of_kind("output")]
    )


def _pairs(family: Family, pipes: Collection[str]) -> list[tuple[str, str]]:
    """Each pipe, with a variable that it might join."""
    copies = [
        (equation.target, equation.body)
        for equation in family.system.of_kind("equation")
        if equation.target in pipes and isinstance(equation.body, ex.Tap)
    ]
    steps = [(pipe, tap) for pipe, tap in copies if tap.source == pipe]
    alike = [
        (pipe, other)
        for n, (pipe, tap) in enumerate(steps)
        for other, step in steps[:n]
        if (step.indices, step.type) == (tap.indices, tap.type)
    ]
    starts = [(pipe, tap.source) for pipe, tap in copies if tap.indices == family.here]
    return [(pipe, other) for pipe, other in dict.fromkeys(starts + alike) if pipe != other]


def _merged(family: Family, pipe: str, other: str) -> System | None:
    """The system with `pipe` renamed to `other`, unless they differ at some point that both have."""

    def renamed(node: ex.Expr) -> ex.Expr:
        return replace(node, source=other) if isinstance(node, ex.Tap) and node.source == pipe else node

    def is_junction(definition: Definition) -> bool:
        body = definition.body
        return (
            isinstance(body, ex.Tap)
            and {definition.target, body.source} == {pipe, other}
            and body.indices == family.here
        )

    kept = [d for d in family.system.definitions if d.is_output or not is_junction(d)]
    ours, theirs = (
        [family.points(d) for d in kept if d.target == name and not d.is_output] for name in (pipe, other)
    )
    if not all(family.is_empty(one.intersect(two)) for one in ours for two in theirs):
        return None
    return family.system.with_definitions(
        replace(
            d,
            target=other if d.target == pipe and not d.is_output else d.target,
            body=ex.rewrite(d.body, renamed),
        )
        for d in kept
    )
