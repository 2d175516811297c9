"""Integer programs in which a constraint must hold at every point of a set.

Such a constraint is linear in the unknowns at each point, and by Farkas' lemma it is enough that it
holds at the vertices and along the rays of the set's integer hull. A box of rank 9 has 512 vertices, of
which a handful matter, so they are added as cutting planes: solve, find the vertex that is violated
most, solve again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import islpy as isl

from sure_ir.analysis.geometry import Point, least_point, linear_form
from sure_ir.analysis.graphs import find_cycle
from sure_ir.analysis.optima import minimum
from sure_ir.analysis.sets import EffortError, Polyhedra
from sure_ir.dialects.affine import Affine, Constraint, Domain

Solution = dict[str, int]

_ROUNDS = 2000


@dataclass(frozen=True)
class ForAll:
    """`factors . x + constant >= 0` at each `x` of `points`, which has a lexicographic minimum."""

    points: isl.Set
    factors: Sequence[Affine]
    constant: Affine

    def along(self, vector: Point) -> Affine:
        return total(factor * entry for factor, entry in zip(self.factors, vector, strict=True))

    def cut(self, solution: Mapping[str, int]) -> Affine | None:
        """A form in the unknowns that must be at least 0, and is not at `solution`."""
        factors = [factor.evaluate(solution) for factor in self.factors]
        form = linear_form(self.points.get_space(), factors)
        least = minimum(self.points, form)
        if least.is_neginfty():
            return self.along(least_point(rays(self.points).intersect(form.neg_basic_set().to_set())))
        if least.to_python() + self.constant.evaluate(solution) >= 0:
            return None
        lowest = form.add_constant_val(least.neg()).zero_basic_set().to_set()
        return self.along(least_point(self.points.intersect(lowest))) + self.constant


@dataclass(frozen=True)
class _Gap:
    """`later - earlier + margin >= 0`, for two potentials and a form in the other unknowns."""

    later: str
    earlier: str
    margin: Affine


class Program:
    """Minimises `unknowns` lexicographically, and then gives the potentials their least values.

    A potential is any other name. Potentials occur only as the difference of two, so they are found as
    longest paths, and isl sees only the cycles that make those endless (Benders' decomposition).
    """

    def __init__(
        self,
        unknowns: Sequence[str],
        grounded: Iterable[str],
        bounds: Iterable[Affine],
        demands: Iterable[ForAll],
    ) -> None:
        """Each of `bounds`, and each of the `grounded` potentials, must be at least 0.

        List the demands from the earliest potential to the latest, which makes for few and strong cuts.
        """
        self._unknowns = unknowns
        self._grounded = tuple(grounded)
        self._demands = [demand for demand in demands if not demand.points.is_empty()]
        self._feasible = self._where(bounds)
        self._gaps: list[list[_Gap]] = [[] for _ in self._demands]
        self._rounds = 0
        self._add([demand.along(least_point(demand.points)) + demand.constant for demand in self._demands])

    def solve(self, bounds: Sequence[Affine] = ()) -> Solution | None:
        """The least solution within these further bounds. Cuts hold for good, so they serve later calls."""
        within = self._where(bounds)
        while (solution := self._minimum(self._feasible.intersect(within))) is not None:
            if (cycle := self._settle(solution)) is not None:
                self._feasible = self._feasible.intersect(self._where([cycle]))
                continue
            cuts = [demand.cut(solution) for demand in self._demands]
            if all(cut is None for cut in cuts):
                return solution
            self._add(cuts)
        return None

    def _add(self, cuts: Sequence[Affine | None]) -> None:
        """Add a cut for each demand that has one."""
        plain = []
        for gaps, cut in zip(self._gaps, cuts, strict=True):
            if cut is not None and (potentials := cut.names.difference(self._unknowns)):
                earlier, later = sorted(potentials, key=cut.coefficient)
                gaps.append(_Gap(later, earlier, cut - Affine.of(later) + Affine.of(earlier)))
            elif cut is not None:
                plain.append(cut)
        self._feasible = self._feasible.intersect(self._where(dict.fromkeys(plain)))

    def _minimum(self, candidates: isl.Set) -> Solution | None:
        self._rounds += 1
        if self._rounds > _ROUNDS:
            raise EffortError("this system is too complex to search for a schedule")
        if candidates.is_empty():
            return None
        return dict(zip(self._unknowns, least_point(candidates), strict=True))

    def _settle(self, solution: Solution) -> Affine | None:
        """Add the potentials to `solution` (Bellman-Ford), or return the margin of a cycle that has none."""
        margins = [(gap, gap.margin.evaluate(solution)) for gaps in self._gaps for gap in gaps]
        solution.update(dict.fromkeys(self._grounded, 0))
        cause: dict[str, _Gap] = {}
        changed = True
        while changed:
            changed = False
            for gap, margin in margins:
                if gap.earlier in solution and solution.get(gap.later, -inf) < solution[gap.earlier] - margin:
                    solution[gap.later] = solution[gap.earlier] - margin
                    cause[gap.later], changed = gap, True
            if cycle := find_cycle([(gap.later, gap.earlier) for gap in cause.values()]):
                return total(cause[potential].margin for potential in cycle)
        return None

    def _where(self, bounds: Iterable[Affine]) -> isl.Set:
        return Polyhedra().set(self._unknowns, Domain.where(*map(Constraint, bounds)))


def total(forms: Iterable[Affine]) -> Affine:
    listed = list(forms)
    return Affine.sum((term for form in listed for term in form.terms), sum(form.constant for form in listed))


def rays(points: isl.Set) -> isl.Set:
    """The directions in which some piece of `points` has no end."""
    rays = isl.Set.empty(points.get_space())
    for piece in points.get_basic_sets():
        if not piece.is_empty():
            cone = isl.BasicSet.universe(points.get_space())
            for constraint in piece.remove_divs().get_constraints():
                cone = cone.add_constraint(constraint.set_constant_val(isl.Val(0)))
            rays = rays.union(cone.to_set())
    return rays
