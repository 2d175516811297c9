"""Restricting equations to the planes on which their values are used.

A sum that is only read at `l = 1` need not be sent back along `l`, against the flow that built it.
"""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from sure_ir.analysis.geometry import Piece
from sure_ir.analysis.pipelining.family import Family
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System


def narrowed(system: System) -> System:
    """A variable that reaches no output is kept whole, with all that it reads."""
    family = Family(system)
    hulls: dict[str, isl.Set] = {}
    _spread(family, hulls, [piece for piece in family.pieces if piece.definition.is_output])
    unused = [variable for variable in family.equations if variable not in hulls]
    hulls.update(dict.fromkeys(unused, family.where()))
    _spread(family, hulls, [piece for variable in unused for piece in family.by_target("equation")[variable]])
    definitions = []
    for piece in family.pieces:
        definition = piece.definition
        if definition.kind != "equation" or piece.points.is_subset(hulls[definition.target]):
            definitions.append(definition)
            continue
        for plane in family.convex_parts(piece.points.intersect(hulls[definition.target]), piece.points):
            definitions.append(replace(definition, domain=definition.domain & plane))
    return system.with_definitions(definitions)


def _spread(family: Family, hulls: dict[str, isl.Set], pending: list[Piece]) -> None:
    """Grow each variable's affine hull until it holds all that is read. Each growth adds a dimension."""
    equations = family.by_target("equation")
    while pending:
        piece = pending.pop()
        used = piece.points if piece.definition.is_output else hulls[piece.definition.target]
        for site in piece.sites:
            source = site.access.source
            if not isinstance(site.access, ex.Tap):
                continue
            read = used.apply(site.relation).intersect(family.computed(source))
            if read.is_empty() or (source in hulls and read.is_subset(hulls[source])):
                continue
            hulls[source] = read.union(hulls.get(source, read)).affine_hull().remove_divs().to_set()
            pending += equations[source]
