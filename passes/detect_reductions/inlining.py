"""Computing a value where it is read, when that adds no work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.bodies import Place, simplified
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System

_LARGEST_BODY = 150
"""Nodes. Past this a body stays apart, so that a long file costs time in proportion to its length."""
_MOST_PIECES = 4


def inline_single_uses(system: System) -> System:
    polyhedra = Polyhedra.of(system)
    definitions = dict(enumerate(system.definitions))
    members: dict[str, list[int]] = defaultdict(list)
    readers: dict[str, set[int]] = defaultdict(set)
    for n, definition in definitions.items():
        if not definition.is_output:
            members[definition.target].append(n)
        for tap in ex.taps(definition.body):
            readers[tap.source].add(n)
    for name, own in members.items():
        if len(readers[name]) != 1 or not readers[name].isdisjoint(own) or len(own) > _MOST_PIECES:
            continue
        (reader,) = readers[name]
        with bounded("find its reductions", definitions[reader].location):
            inlined = _inlined(polyhedra, definitions[reader], [definitions[n] for n in own])
        if inlined is None:
            continue
        for n in (reader, *own):
            for tap in ex.taps(definitions.pop(n).body):
                readers[tap.source].discard(n)
        definitions[reader] = inlined
        for tap in ex.taps(inlined.body):
            readers[tap.source].add(reader)
    return system.with_definitions(definitions[n] for n in sorted(definitions))


def _inlined(polyhedra: Polyhedra, reader: Definition, pieces: list[Definition]) -> Definition | None:
    name = pieces[0].target
    if sum(1 for _ in ex.walk(reader.body, *(piece.body for piece in pieces))) > _LARGEST_BODY:
        return None
    uses = [s for s in sites(polyhedra, reader) if isinstance(s.access, ex.Tap) and s.access.source == name]
    if len(uses) != 1 or not uses[0].touched.intersect_params(polyhedra.context).is_injective():
        return None

    def expand(node: ex.Expr, place: Place) -> ex.Expr:
        if isinstance(node, ex.Tap) and node.source == name:
            return place.choice(place.expand(node, place.cases_of(node, pieces)))
        return node

    return simplified(
        polyhedra, replace(reader, body=Place.of(polyhedra, reader).rewrite(reader.body, expand))
    )
