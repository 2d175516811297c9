"""Boxes around sets of points, whose sides may use the symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence

import islpy as isl

from sure_ir.analysis.optima import minimum
from sure_ir.analysis.sets import DIM, PARAM, Polyhedra
from sure_ir.dialects.affine import Affine

Box = tuple[tuple[Affine, Affine], ...]
"""The start of each index, and its stop, which is excluded."""


def convex_parts(polyhedra: Polyhedra, points: isl.Set) -> list[isl.Set]:
    """Disjoint, and none of them empty."""
    parts = points.intersect_params(polyhedra.context).coalesce().compute_divs().make_disjoint()
    return [part.to_set() for part in parts.get_basic_sets() if not part.is_empty()]


def bounding_box(polyhedra: Polyhedra, points: isl.Set) -> Box:
    """For points that are not empty and have a bound at every size. No side has a negative length."""
    allowed, rank = points.intersect_params(polyhedra.context), points.dim(DIM)
    box = []
    for position in range(rank):
        line = allowed.project_out(DIM, position + 1, rank - position - 1).project_out(DIM, 0, position)
        start, stop = _lower_bound(polyhedra, line), -_lower_bound(polyhedra, line.neg()) + 1
        box.append((start, start + _never_negative(polyhedra, stop - start)))
    return tuple(box)


def _lower_bound(polyhedra: Polyhedra, line: isl.Set) -> Affine:
    """A constant if there is one, or else a form of the sizes that holds at all of them."""
    least = minimum(line.project_out(PARAM, 0, line.dim(PARAM)))
    if least.is_int():
        return Affine.of(least.to_python())
    forms = [polyhedra.affine(piece, ()) for _, piece in line.dim_min(0).get_pieces()]
    for form in forms:
        if (slack := _least(polyhedra, line, Affine.of("value%") - form, ["value%"])) is not None:
            return form + slack
    # Each piece holds at some sizes, and the sum of their falling parts lies below them all.
    return sum((-_growing(-form) for form in forms), Affine())


def _never_negative(polyhedra: Polyhedra, form: Affine) -> Affine:
    if form.is_constant:
        return form
    least = _least(polyhedra, isl.Set.from_params(polyhedra.context), form, ())
    return _growing(form) if least is None else form + max(0, -least)


def _growing(form: Affine) -> Affine:
    """A form that is at least 0 and at least `form`, wherever no size is negative."""
    total = Affine.of(max(0, form.constant))
    for atom, factor in form.terms:
        if isinstance(atom, str):
            total += Affine.of(atom) * max(0, factor)
        elif atom.remainder:
            total += max(0, factor) * atom.divisor
        else:
            total += _growing(atom.numerator * (1 if factor > 0 else -1)) * abs(factor)
    return total


def _least(polyhedra: Polyhedra, points: isl.Set, form: Affine, indices: Sequence[str]) -> int | None:
    values = points.apply(polyhedra.map(indices, [form]))
    least = minimum(values.project_out(PARAM, 0, values.dim(PARAM)))
    return int(least.to_python()) if least.is_int() else None
