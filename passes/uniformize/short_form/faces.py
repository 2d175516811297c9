"""Sets of points as faces: on planes of the domain where they lie on one, and as regions elsewhere."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.pipelining import Family
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.constraints import upright
from sure_ir.dialects.model import Definition, System


def faces_at(
    family: Family, face: Definition, points: isl.Set, planes: list[Constraint] | None = None
) -> Iterator[Definition]:
    """`face` at `points`. An input lies a step outside the domain, and an output on its boundary."""
    if planes is None:
        planes = _boundary(family, 0 if face.is_output else 1)
    whole = [plane for plane in planes if family.is_subset(points, family.where(plane))]
    if face.is_output and not whole:
        # An output that only touches the boundary stays in one piece.
        planes = (
            planes[::-1]
            if family.is_subset(points, family.set(family.indices, Domain(tuple(zip(planes)))))
            else []
        )
    for plane in whole[-1:] or planes:
        crossing = family.where(plane)
        for part in family.convex_parts(points.intersect(crossing), crossing):
            yield replace(face, domain=part, plane=_solved(family, plane))
        points = points.subtract(crossing)
    for part in family.convex_parts(points, family.where()):
        yield replace(face, domain=part, plane=None)


def with_tidy_faces(family: Family) -> System:
    """Without the inputs that nothing taps, with planes for those that lie on one, and with full bounds."""
    tapped: dict[str, isl.Set] = {}
    for site in (site for piece in family.pieces for site in piece.sites if isinstance(site.access, ex.Tap)):
        points = site.touched.range()
        tapped[site.access.source] = points.union(tapped.get(site.access.source, points))
    inputs: dict[Definition, isl.Set] = {}
    for face in family.system.of_kind("input"):
        points = family.points(face)
        if face.target in tapped and not family.is_empty(points.intersect(tapped[face.target])):
            face = face if face.plane else replace(face, domain=Domain())
            inputs[face] = points.union(inputs.get(face, points))
    definitions = [part for f, at in inputs.items() for part in ([f] if f.plane else faces_at(family, f, at))]
    definitions += [definition for definition in family.system.definitions if definition.kind != "input"]
    domain = _with_all_bounds(family, family.system.domain or Domain(), Domain())
    return replace(family.system, domain=domain).with_definitions(
        replace(d, domain=_readable(family, d)) for d in definitions
    )


def _readable(family: Family, definition: Definition) -> Domain:
    """Its constraints, with each equality solved for its last index."""
    domain = definition.domain
    if definition.kind != "equation":
        domain = _with_all_bounds(family, domain, Domain.where(*filter(None, [definition.plane])))
    return Domain.where(*(_solved(family, constraint) for constraint in domain.constraints()))


def _solved(family: Family, constraint: Constraint) -> Constraint:
    return upright(constraint, family.indices[::-1])


def _with_all_bounds(family: Family, domain: Domain, plane: Domain) -> Domain:
    """A reader looks for a lower bound before each upper one, even where later constraints imply it."""
    constraints: list[Constraint] = []
    points = family.set(family.indices, domain & plane)
    for constraint in domain.constraints():
        index = next((name for name in reversed(family.indices) if name in constraint.value.names), None)
        is_upper = index and not constraint.is_equality and constraint.value.coefficient(index) < 0
        if index and is_upper and not any(index in c.value.names for c in constraints):
            least, _ = family.bounds(Affine.of(index), points)
            constraints += [] if least is None else [Constraint(Affine.of(index) - least)]
        constraints.append(constraint)
    return Domain.where(*constraints)


def _boundary(family: Family, distance: int) -> list[Constraint]:
    sides = (side for c in (family.system.domain or Domain()).constraints() for side in c.inequalities())
    return [
        Constraint(side + distance, is_equality=True)
        for side in sides
        if not side.names.isdisjoint(family.indices) and not any(map(side.divides, family.indices))
    ]
