"""The least and the greatest value of a form, or of the coordinate at a position, over a set's points.

Each may be infinite, and is NaN if there is no point. isl is asked about one piece at a time: when the
first piece of a union turns out to be empty, its `min_val` and `max_val` count that as a value, often 0.
"""

from __future__ import annotations

from functools import reduce

import islpy as isl


def minimum(points: isl.Set, objective: isl.Aff | int = 0) -> isl.Val:
    return maximum(points, _form(points, objective).neg()).neg()


def maximum(points: isl.Set, objective: isl.Aff | int = 0) -> isl.Val:
    form = _form(points, objective)
    values = (piece.to_set().max_val(form) for piece in points.get_basic_sets())
    found = [value for value in values if not value.is_nan()]
    return reduce(isl.Val.max, found) if found else isl.Val.nan(points.get_ctx())


def _form(points: isl.Set, objective: isl.Aff | int) -> isl.Aff:
    if isinstance(objective, int):
        return isl.Aff.var_on_domain(
            isl.LocalSpace.from_space(points.get_space()), isl.dim_type.set, objective
        )
    return objective
