"""Where and when each point is computed, for one direction of projection."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import islpy as isl

from sure_ir.analysis.arrays.result import Link, Span
from sure_ir.analysis.geometry import Geometry, Point
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.schedule.formulas import count_formula
from sure_ir.analysis.sets import Forms
from sure_ir.analysis.vectors import dot
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables


@dataclass(frozen=True)
class Placement:
    geometry: Geometry
    tau: Point
    offsets: Mapping[str, int]
    projection: Point
    """Its entries have no common factor."""

    @cached_property
    def here(self) -> Forms:
        return variables(self.geometry.system.indices)

    @cached_property
    def rows(self) -> list[Point]:
        return _basis(self.projection)[0]

    @cached_property
    def along(self) -> Point:
        """A row that grows by 1 from each point of a processor to its next."""
        row = _basis(self.projection)[1]
        is_forward = dot(row, self.projection) * dot(self.tau, self.projection) > 0
        return row if is_forward else tuple(-entry for entry in row)

    @property
    def period(self) -> int:
        return abs(dot(self.tau, self.projection))

    def processor(self, point: Sequence[Affine]) -> Forms:
        return tuple(_combine(row, point) for row in self.rows)

    def cycle(self, variable: str, point: Sequence[Affine]) -> Affine:
        return _combine(self.tau, point) + self.offsets.get(variable, 0)

    def target(self, tap: ex.Access) -> Forms:
        return tuple(form.substitute(self.geometry.values) for form in tap.indices)

    def vector(self, tap: ex.Access) -> Point:
        return tuple((index - form).constant for index, form in zip(self.here, self.target(tap), strict=True))

    def link(self, reader: str, tap: ex.Access) -> Link:
        delay = self.cycle(reader, self.here) - self.cycle(tap.source, self.target(tap))
        return Link(tap.source, tuple(dot(row, self.vector(tap)) for row in self.rows), delay.constant)

    def links(self) -> tuple[Link, ...]:
        """A read that takes no time and stays within its cell needs none."""
        links = (self.link(dependence.reader, dependence.tap) for dependence in self.geometry.dependences)
        order = list(self.geometry.equations)
        timed = dict.fromkeys(link for link in links if link.delay or any(link.direction))
        return tuple(sorted(timed, key=lambda link: order.index(link.variable)))

    def senders(self) -> dict[Link, int]:
        """For each link, the processors that send on it, or on a longer one of its variable and direction."""
        sent: dict[Link, list[isl.Set]] = {link: [] for link in self.links()}
        for dependence in self.geometry.dependences:
            used = self.link(dependence.reader, dependence.tap)
            for link in sent:
                if (link.variable, link.direction) == (
                    used.variable,
                    used.direction,
                ) and link.delay <= used.delay:
                    sent[link].append(dependence.relation.range())
        return {link: int(self._processors_of(self._union(sets)) or 0) for link, sets in sent.items()}

    def processors(self) -> int | str | None:
        return self._processors_of(self._union(cover.points for cover in self.geometry.equations.values()))

    def _processors_of(self, points: isl.Set) -> int | str | None:
        if points.n_basic_set() == 1 and not points.get_basic_sets()[0].dim(isl.dim_type.div):
            # Each line meets a convex set in one run. The first points have no strides, as the image may.
            return self.count(points.subtract(self._shifted(points, 1)))
        return self.count(points.apply(self._function(self.processor(self.here))))

    def busy(self) -> int:
        """An offset of one period puts a value in the cycle of the next point along the projection."""
        phases: dict[int, list[isl.Set]] = {}
        for variable, cover in self.geometry.equations.items():
            steps, phase = divmod(self.offsets.get(variable, 0), dot(self.tau, self.projection))
            phases.setdefault(phase, []).append(self._shifted(cover.points, steps))
        return sum(int(self.count(self._union(sets)) or 0) for sets in phases.values())

    def span(self, cycle: Affine, points: isl.Set) -> Span | None:
        if self.geometry.polyhedra.symbols or points.is_empty():
            return None
        cycles = points.apply(self._function([cycle]))
        return minimum(cycles).to_python(), maximum(cycles).to_python()

    def _function(self, forms: Iterable[Affine]) -> isl.Map:
        return self.geometry.map(self.geometry.system.indices, forms)

    def _shifted(self, points: isl.Set, steps: int) -> isl.Set:
        ahead = (index + steps * entry for index, entry in zip(self.here, self.projection, strict=True))
        return points.apply(self._function(ahead))

    def _union(self, sets: Iterable[isl.Set]) -> isl.Set:
        nothing = self.geometry.set(self.geometry.system.indices, Domain(()))
        return reduce(lambda left, right: left.union(right).coalesce(), sets, nothing)

    def count(self, points: isl.Set) -> int | str | None:
        formula = count_formula(self.geometry.system, points)
        if self.geometry.polyhedra.symbols:
            return formula
        return points.count_val().to_python() if formula is None else int(formula)


def _combine(factors: Point, point: Sequence[Affine]) -> Affine:
    return sum((form * factor for form, factor in zip(point, factors, strict=True)), Affine())


def _basis(projection: Point) -> tuple[list[Point], Point]:
    """Rows that send just the multiples of `projection` to 0, and one more that makes them a basis.

    Euclid's algorithm takes `projection` to an axis. The same steps on the identity give the rows.
    """
    axes = range(len(projection))
    rows = [tuple(int(row == column) for column in axes) for row in axes]
    rest = list(projection)
    while True:
        pivot, *others = sorted((axis for axis in axes if rest[axis]), key=lambda a: (abs(rest[a]), -a))
        if not others:
            return rows[:pivot] + rows[pivot + 1 :], rows[pivot]
        for axis in others:
            times, rest[axis] = divmod(rest[axis], rest[pivot])
            rows[axis] = tuple(a - times * b for a, b in zip(rows[axis], rows[pivot], strict=True))
