"""Reading what a pipe copies, in place of the pipe: a plain `tau` allows no read at the same point."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from sure_ir.analysis.pipelining import Family
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System

_PIECES = 32
"""An equation splits for each of its pipes. Past this many pieces, a schedule with offsets serves better."""


def bypassed(system: System, pipes: Collection[str]) -> System | None:
    family = Family(system)
    copies = {
        pipe: [piece.definition for piece in pieces]
        for pipe, pieces in family.by_target("equation").items()
        if pipe in pipes
    }
    definitions: list[Definition] = []
    for definition in system.definitions:
        pending = [definition]
        done: list[Definition] = []
        while pending:
            if len(pending) + len(done) > _PIECES:
                return None
            piece = pending.pop(0)
            own = (tap for tap in ex.taps(piece.body) if tap.source in copies and tap.indices == family.here)
            if tap := next(own, None):
                pending += [
                    part for copy in copies[tap.source] for part in _through(family, piece, tap, copy)
                ]
            else:
                done.append(piece)
        definitions += done
    read = {tap.source for d in definitions for tap in ex.taps(d.body)}
    return system.with_definitions(d for d in definitions if d.target in read or d.target not in pipes)


def _through(family: Family, reader: Definition, tap: ex.Tap, copy: Definition) -> list[Definition]:
    """`reader` at the points of `copy`, reading what that reads."""
    body = ex.rewrite(reader.body, lambda node: copy.body if node == tap else node)
    points = family.points(reader).intersect(family.points(copy))
    return [replace(reader, domain=part, body=body) for part in family.convex_parts(points, family.domain)]
