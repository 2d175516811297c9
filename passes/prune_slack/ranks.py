"""Dropping the indices that a variable or an output does not need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations

from sure_ir.analysis.bodies import Place, variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import DIM, Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Definition, System

_Parts = dict[Definition, list[Definition]]
"""What each definition of the original system has become."""


def least_ranks(system: System) -> System:
    polyhedra = Polyhedra.of(system)
    dropped: dict[str, list[int]] = defaultdict(list)

    def with_narrow_taps(definition: Definition, sources: Iterable[str]) -> Definition:
        body = definition.body
        for source in sources:
            for position in dropped[source]:
                body = _taps_without(body, source, position)
        return replace(definition, body=body)

    # Sources go first, since a tap that loses an index may free its reader of that index too.
    needs = variable_sources(system)
    parts = {d: [d] for d in system.definitions}
    for group in components(needs):
        for name in group:
            own = system.variables[name]
            parts |= {d: [with_narrow_taps(d, needs[name] - set(group))] for d in own}
            with bounded("prune", own[0].location):
                for position in reversed(range(len(own[0].indices))):
                    if narrower := _variable_without(polyhedra, {d: parts[d] for d in own}, position):
                        parts |= narrower
                        dropped[name].append(position)
        for name in group:
            peers = (needs[name] & set(group)) - {name}
            parts |= {d: [with_narrow_taps(part, peers) for part in parts[d]] for d in system.variables[name]}
    for output in system.of_kind("output"):
        with bounded("prune", output.location):
            sources = {tap.source for tap in ex.taps(output.body)}
            parts[output] = [_narrow_output(polyhedra, with_narrow_taps(output, sources))]
    return system.with_definitions(part for d in system.definitions for part in parts[d])


def _narrow_output(polyhedra: Polyhedra, output: Definition) -> Definition:
    """The indices that name the element go last, so that the loops run over the tensor."""
    named = {subscript.name for subscript in output.subscripts}
    for _, name in sorted(enumerate(output.indices), key=lambda pair: (pair[1] in named, -pair[0])):
        if (value := _determined(output.domain, name)) is not None:
            output = _without(polyhedra, output, name, value)
    return output


def _variable_without(polyhedra: Polyhedra, parts: _Parts, position: int) -> _Parts | None:
    """Each definition must fix the index or ignore it, and no two may meet once it is gone."""
    narrower: _Parts = {}
    for original, definitions in parts.items():
        narrower[original] = []
        for definition in definitions:
            name = definition.indices[position]
            definition = replace(definition, body=_taps_without(definition.body, definition.target, position))
            is_unused = name not in definition.body.names
            is_whole = is_unused or _determined(definition.domain, name) is not None
            for part in [definition] if is_whole else _split(polyhedra, definition):
                if (value := _determined(part.domain, name)) is None and not is_unused:
                    return None
                narrower[original].append(_without(polyhedra, part, name, value))
    shadows = [Place.of(polyhedra, part).points for definitions in narrower.values() for part in definitions]
    return narrower if all(polyhedra.is_empty(a.intersect(b)) for a, b in combinations(shadows, 2)) else None


def _split(polyhedra: Polyhedra, definition: Definition) -> list[Definition]:
    if len(definition.domain.pieces) == 1:
        return [definition]
    pieces = Place.of(polyhedra, definition).points.make_disjoint().get_basic_sets()
    domains = (polyhedra.domain(piece.to_set(), definition.indices) for piece in pieces)
    return [replace(definition, domain=domain) for domain in domains if domain.pieces]


def _determined(domain: Domain, name: str) -> Affine | None:
    """The value of the index `name` in terms of the others, if every piece gives the same."""

    def solutions(piece: Domain) -> list[Affine]:
        equalities = (c.value for c in piece.constraints() if c.is_equality and not c.value.divides(name))
        return [
            Affine.of(name) - e * e.coefficient(name) for e in equalities if abs(e.coefficient(name)) == 1
        ]

    first, *rest = [solutions(Domain((piece,))) for piece in domain.pieces] or [[]]
    return next((value for value in first if all(value in other for other in rest)), None)


def _without(polyhedra: Polyhedra, definition: Definition, name: str, value: Affine | None) -> Definition:
    position = definition.indices.index(name)
    indices = definition.indices[:position] + definition.indices[position + 1 :]
    shadow = Place.of(polyhedra, definition).points.project_out(DIM, position, 1)
    if value is not None:
        definition = definition.substitute({name: value})
    return replace(definition, indices=indices, domain=polyhedra.domain(shadow, indices))


def _taps_without(body: ex.Expr, source: str, position: int) -> ex.Expr:
    def narrow(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Tap) and node.source == source:
            return replace(node, indices=node.indices[:position] + node.indices[position + 1 :])
        return node

    return ex.rewrite(body, narrow)
