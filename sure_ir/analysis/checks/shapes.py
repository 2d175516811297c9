"""The domain and the faces are finite, and each face lies to one side of the domain."""

from __future__ import annotations

import islpy as isl

from sure_ir.analysis.geometry import Geometry, spell_at, when
from sure_ir.analysis.normals import describe_face, sides
from sure_ir.analysis.sets import DIM, Polyhedra, bounded
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import constraints
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import System


def check_inhabited(system: System) -> None:
    if system.domain is None:
        return
    anything = _at_any_values(system)
    with bounded("check", system.location):
        if not anything.set(system.indices, system.domain).is_empty():
            return
        conflict = [constraint for piece in system.domain.pieces[:1] for constraint in piece]
        for constraint in list(conflict):
            others = [other for other in conflict if other is not constraint]
            if anything.set(system.indices, Domain.where(*others)).is_empty():
                conflict = others
    impossible = _spell_constraints(tuple(conflict), system.indices)
    raise SureError(
        f"the domain is empty for every value of the parameters: no integer point satisfies {impossible}",
        system.location,
        "correct or remove one of these constraints",
    )


def check_bounded(geometry: Geometry) -> None:
    """At any values of the parameters: a missing bound is a mistake even where the set is empty."""
    system = geometry.system
    anything = _at_any_values(system)

    def check(what: str, indices: tuple[str, ...], domain: Domain, location: Location | None) -> None:
        with bounded("check", location):
            points = anything.set(indices, domain)
            if points.is_bounded() or points.is_empty():
                return
            here = geometry.set(indices, domain)
            shown = anything if here.is_bounded() else geometry
            point, sizes = shown.polyhedra.sample(shown.set(indices, domain))
            position, side = _open_side(points)
        index = indices[position]
        raise SureError(
            f"{what} is unbounded: '{index}' has no {side} bound, "
            f"so the points go on for ever from {spell_at(indices, point)}{when(sizes)}",
            location,
            f"bound it on both sides, as in 0 <= {index} < N",
        )

    if system.domain is not None:
        check("the domain", system.indices, system.domain, system.location)
    for definition in system.definitions:
        if system.is_lean or definition.kind != "equation":
            what = f"the domain of '{definition.target}'" if system.is_lean else describe_face(definition)
            check(what, definition.indices, system.domain_of(definition), definition.location)


def check_faces(geometry: Geometry) -> None:
    indices = geometry.system.indices
    for face in geometry.system.definitions:
        if face.plane is None:
            continue
        plane = _spell_constraints((face.plane,), indices)
        if face.plane.value.names.isdisjoint(indices):
            raise SureError(
                f"the equality of a face must be a plane, but {plane} has no index", face.location
            )
        with bounded("check", face.location):
            pairs = isl.Map.from_domain_and_range(*sides(geometry, face.plane))
            if pairs.is_empty():
                continue
            one, other, sizes = geometry.sample_pair(pairs)
        raise SureError(
            f"{describe_face(face)} cuts the domain: {spell_at(indices, min(one, other))} "
            f"and {spell_at(indices, max(one, other))} lie on opposite sides of {plane}{when(sizes)}",
            face.location,
            "move it to the boundary of the domain, or write 'region' before its points",
        )


def _at_any_values(system: System) -> Geometry:
    sizes = [Constraint(Affine.of(name) - 1) for name in system.symbols]
    return Geometry(system, Polyhedra(tuple(system.parameters), sizes))


def _open_side(points: isl.Set) -> tuple[int, str]:
    """The first dimension of an unbounded set that has no end, and the bound that it lacks."""
    rank = points.dim(DIM)
    shadows = (points.project_out(DIM, n + 1, rank - n - 1).project_out(DIM, 0, n) for n in range(rank))
    position, shadow = next((n, shadow) for n, shadow in enumerate(shadows) if not shadow.is_bounded())
    return position, "upper" if shadow.upper_bound_val(DIM, 0, isl.Val(0)).is_bounded() else "lower"


def _spell_constraints(conjunction: Conjunction, indices: tuple[str, ...]) -> str:
    written = constraints.comparisons(conjunction, indices)
    return (
        " and ".join(constraints.spell(comparison, str, "=") for comparison in written) or "its constraints"
    )
