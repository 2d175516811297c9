"""Boxes, whose bounds may use the symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.optima import maximum
from sure_ir.analysis.sets import DIM, PARAM, Forms, Polyhedra
from sure_ir.analysis.stages.bounds import Box
from sure_ir.dialects.affine import Affine, Constraint, Domain


def box_of(polyhedra: Polyhedra, points: isl.Set, indices: Sequence[str]) -> Box | None:
    """The box that has just these points at all sizes, if there is one."""
    allowed, sides, box = points.intersect_params(polyhedra.context), [], []
    for position, index in enumerate(indices):
        least, greatest = (
            _one_form(polyhedra, allowed.dim_min(position)),
            _one_form(polyhedra, allowed.dim_max(position)),
        )
        if least is None or greatest is None:
            return None
        box.append((least, greatest + 1))
        sides += [Constraint(Affine.of(index) - least), Constraint(greatest - Affine.of(index))]
    return tuple(box) if polyhedra.is_subset(polyhedra.set(indices, Domain.where(*sides)), points) else None


def _one_form(polyhedra: Polyhedra, bound: isl.PwAff) -> Affine | None:
    """isl may give a bound in pieces of which one would do for all."""
    for _, piece in bound.get_pieces():
        everywhere = isl.PwAff.from_aff(piece).intersect_domain(bound.domain())
        if everywhere.is_equal(bound):
            return polyhedra.affine(piece, ())
    return None


def is_never_negative(polyhedra: Polyhedra, form: Affine) -> bool:
    return polyhedra.is_empty(polyhedra.set((), Domain.where(Constraint(-form - 1))))


def overhang(place: Place, subscripts: Forms, extents: Forms) -> tuple[tuple[int, int], ...] | None:
    """How far the subscripts reach before and after each axis, if that is bounded whatever the sizes."""
    beyond = [side for s, extent in zip(subscripts, extents, strict=True) for side in (-s, s + 1 - extent)]
    values = place.map(beyond).range().intersect_params(place.polyhedra.context)
    values = values.project_out(PARAM, 0, values.dim(PARAM))
    reaches = [maximum(values, position) for position in range(values.dim(DIM))]
    if not all(reach.is_int() for reach in reaches):
        return None
    amounts = [max(0, reach.to_python()) for reach in reaches]
    return tuple(zip(amounts[::2], amounts[1::2], strict=True))
