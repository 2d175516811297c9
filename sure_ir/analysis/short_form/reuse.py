"""Where the results of a reduction at neighbouring points have terms in common.

This follows Gautam and Rajopadhye, "Simplifying reductions" (POPL 2006). If a step leaves the term as it
is, then the result at a point is the one a step back, with some slabs of terms added and some taken off.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.optima import maximum
from sure_ir.analysis.sets import PARAM, Polyhedra
from sure_ir.analysis.short_form.extraction import terms_of
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain

_LEAST_SAVING = 4
_LEAST_SAVING_BY_INVERSE = 16
"""Results that share fewer slabs than this are faster side by side in vectors than one after another."""
_LONGEST_SHIFT = 64


@dataclass(frozen=True)
class Reuse:
    step: Mapping[str, int]
    """From the point whose result is reused to the point that reuses it."""
    added: tuple[ex.Reduction, ...]
    removed: tuple[ex.Reduction, ...]

    def back(self, indices: tuple[str, ...]) -> tuple[Affine, ...]:
        return tuple(Affine.of(index) - self.step.get(index, 0) for index in indices)


def find_reuse(reduction: ex.Reduction, place: Place, may_remove: bool) -> Reuse | None:
    """The step that takes off no terms, if there is one; then that with the fewest slabs."""
    found = []
    for step in _steps(place.indices):
        shift = _with_axes(reduction, step)
        reuse = _slabs(reduction, place, step, shift) if shift else None
        if reuse and (may_remove or not reuse.removed):
            found.append(reuse)
    return min(found, key=lambda r: (len(r.removed), len(r.step), len(r.added)), default=None)


def _steps(indices: tuple[str, ...]) -> Iterator[dict[str, int]]:
    for sign in (1, -1):
        yield from ({index: sign} for index in indices)
        yield from ({a: sign, b: other} for a, b in combinations(indices, 2) for other in (1, -1))


def _with_axes(reduction: ex.Reduction, step: dict[str, int]) -> dict[str, Affine] | None:
    """The substitution that takes `step`, with a move along the axes that leaves the term as it is."""
    changes = [
        Affine.sum(
            ((axis, form.coefficient(axis)) for axis in reduction.axes),
            sum(form.coefficient(index) * entry for index, entry in step.items()),
        )
        for form in _forms(reduction.term)
    ]
    if any(change.is_constant and change.constant for change in changes):
        return None
    polyhedra, axes = Polyhedra(), [Affine.of(axis) for axis in reduction.axes]
    near = (Constraint(axis * sign + _LONGEST_SHIFT) for axis in axes for sign in (1, -1))
    moves = polyhedra.set(reduction.axes, Domain.where(*near, *(Constraint(c, True) for c in changes)))
    if moves.is_empty():
        return None
    for axis in axes:
        still = moves.intersect(polyhedra.set(reduction.axes, Domain.where(Constraint(axis, True))))
        moves = moves if still.is_empty() else still
    whole = step | dict(zip(reduction.axes, polyhedra.sample(moves)[0], strict=True))
    shift = {name: Affine.of(name) + entry for name, entry in whole.items() if entry}
    return shift if ex.substitute(reduction.term, shift) == reduction.term else None


def _forms(term: ex.Expr) -> Iterator[Affine]:
    """The index expressions on which a term depends, and the numerators inside them."""
    for node in ex.walk(term):
        forms: tuple[Affine, ...] = ()
        if isinstance(node, ex.Access):
            forms = node.indices
        elif isinstance(node, ex.IndexValue):
            forms = (node.index,)
        elif isinstance(node, ex.If | ex.Reduction):
            forms = tuple(
                c.value for c in (node.condition if isinstance(node, ex.If) else node.range).constraints()
            )
        for form in forms:
            yield from (form, *(division.numerator for division in form.divisions))


def _slabs(
    reduction: ex.Reduction, place: Place, step: dict[str, int], shift: dict[str, Affine]
) -> Reuse | None:
    sides = [side for constraint in reduction.range.constraints() for side in constraint.inequalities()]
    changes = [side.substitute(shift) - side for side in sides]
    if not all(change.is_constant for change in changes):
        return None
    slopes = [change.constant for change in changes]
    before = [side - slope for side, slope in zip(sides, slopes, strict=True)]
    reuse = Reuse(step, (), ())
    followers = place.within(place.points.apply(place.map(reuse.back(place.indices)).reverse()))

    def beyond(inside: list[Affine], other: list[Affine]) -> Iterator[ex.Reduction]:
        """Disjoint slabs that together hold the terms of the one set that the other lacks."""
        kept = [Constraint(side) for side in inside]
        for side, bound in zip(inside, other, strict=True):
            if (thickness := (side - bound).constant) > 0:
                crossing = Constraint(side, True) if thickness == 1 else Constraint(-bound - 1)
                slab = replace(reduction, range=Domain.where(*kept, crossing))
                if not terms_of(slab, followers).is_empty:
                    yield slab
                kept.append(Constraint(bound))

    reuse = Reuse(step, tuple(beyond(sides, before)), tuple(beyond(before, sides)))
    terms = terms_of(reduction, followers)
    least = _LEAST_SAVING_BY_INVERSE if reuse.removed else _LEAST_SAVING
    moving = [(side, abs(slope)) for side, slope in zip(sides, slopes, strict=True) if slope]
    if terms.is_empty or not (reuse.added or reuse.removed):
        return None
    return reuse if all(_reaches(terms, side, (least - 1) * slope) for side, slope in moving) else None


def _reaches(terms: Place, form: Affine, value: int) -> bool:
    """Whether `form` is at least `value` somewhere, at some sizes."""
    values = terms.map([form]).range().intersect_params(terms.polyhedra.context)
    greatest = maximum(values.project_out(PARAM, 0, values.dim(PARAM)))
    return not greatest.is_int() or greatest.to_python() >= value
