"""The outward normals of faces."""

from __future__ import annotations

import islpy as isl

from sure_ir.analysis.geometry import Geometry, Point
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.model import Definition, System


def face_normals(system: System) -> list[tuple[Definition, Point | None]]:
    """Each input and output of a checked system, in order, with its outward normal.

    A region has none (its `plane` is None). Nor has a face whose side no values of the parameters decide.
    """
    geometry = Geometry(system)
    faces = [definition for definition in system.definitions if definition.kind != "equation"]
    normals: dict[Constraint | None, Point | None] = {}
    for plane in dict.fromkeys(face.plane for face in faces):
        with bounded("find its normals", system.location):
            normals[plane] = _normal(geometry, plane) if plane else None
    return [(face, normals[face.plane]) for face in faces]


def describe_face(face: Definition) -> str:
    """Such as `the input face of 'x'`."""
    return f"the {face.kind} {'face' if face.plane else 'region'} of '{face.target}'"


def sides(geometry: Geometry, plane: Constraint) -> tuple[isl.Set, isl.Set]:
    """The points of the domain at which the plane's expression is negative, and at which it is positive."""
    indices, domain = geometry.system.indices, geometry.system.domain or Domain()
    below, above = (Domain.where(Constraint(side - 1)) for side in (-plane.value, plane.value))
    return geometry.set(indices, domain & below), geometry.set(indices, domain & above)


def _normal(geometry: Geometry, plane: Constraint) -> Point | None:
    system = geometry.system

    def sign(sizes: Geometry) -> int:
        below, above = sides(sizes, plane)
        return above.is_empty() - below.is_empty()

    outward = sign(geometry) or sign(_grown(system, alike=False)) or sign(_grown(system, alike=True))
    return tuple(outward * plane.value.coefficient(index) for index in system.indices) if outward else None


def _grown(system: System, alike: bool) -> Geometry:
    """The system at all larger values of its parameters, or at those that are larger by the same amount."""
    step = fresh_name("growth", (*system.parameters, *system.indices))
    growths = [Affine.of(name) - (1 if value is None else value) for name, value in system.parameters.items()]
    assumptions = [Constraint(growth) for growth in growths]
    if alike:
        assumptions += [Constraint(growth - Affine.of(step), is_equality=True) for growth in growths]
    return Geometry(system, Polyhedra((*system.parameters, step), assumptions))
