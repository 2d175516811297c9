"""Sets of points as faces: on planes of the domain where they lie on one, and as regions elsewhere."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.pipelining import Family
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.dialects.constraints import upright
from sure_ir.dialects.model import Definition


def faces_at(
    family: Family, face: Definition, points: isl.Set, planes: list[Constraint] | None = None
) -> Iterator[Definition]:
    """`face` at `points`. An input lies a step outside the domain, and an output on its boundary."""
    if planes is None:
        planes = _boundary(family, 0 if face.is_output else 1)
    whole = [plane for plane in planes if family.is_subset(points, family.where(plane))]
    # An output that only touches the boundary stays in one piece.
    for plane in whole[-1:] or ([] if face.is_output else planes):
        crossing = family.where(plane)
        for part in family.convex_parts(points.intersect(crossing), crossing):
            yield replace(face, domain=part, plane=plane)
        points = points.subtract(crossing)
    for part in family.convex_parts(points, family.where()):
        yield replace(face, domain=part, plane=None)


def _boundary(family: Family, distance: int) -> list[Constraint]:
    sides = (side for c in (family.system.domain or Domain()).constraints() for side in c.inequalities())
    return [
        upright(Constraint(side + distance, is_equality=True), family.indices)
        for side in sides
        if not side.names.isdisjoint(family.indices) and not any(map(side.divides, family.indices))
    ]
