"""Routes from the readers of a tap to its target, inside the domain.

A route is a chain of straight legs. Each leg runs to the plane on which one more index is within a step of
the target's, so that at the end of the last a uniform tap reaches it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import islpy as isl

from sure_ir.analysis.geometry import Point
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.pipelining.pipes import Feed, Pipe, lines
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain

_LEGS_TRIED = 100
"""In one search. Those that succeed take a few, and seldom a few dozen."""


@dataclass(frozen=True)
class Style:
    """Which routes to prefer."""

    wraps: bool = False
    """A value that would travel against a flow jumps to where that starts, and travels with it."""
    starts_beside: bool = True
    """A pipe starts a step from its source, as a plain `tau` needs, rather than on it."""


@dataclass(frozen=True)
class _Leg:
    carried: Forms
    direction: Point
    distance: Affine
    """How many steps along `direction` a point lies beyond the plane."""
    is_detour: bool = False


class Router:
    def __init__(self, family: Family, tap: ex.Access, style: Style) -> None:
        self._style = style
        self._family = family
        self._tap = tap
        self._defined = family.defined(tap.source)
        self._legs_left = 0
        self._may_split = False
        self.has_left_domain = False
        """Whether some leg was given up for that reason."""

    def route(self, points: isl.Set, split: bool = False, detour: bool = False) -> list[Feed] | None:
        """Feeds that divide `points` among them.

        With `split`, parts of `points` may take different routes. With `detour`, one leg may run to a
        diagonal such as `j = i`, from which a value can move along `i` without meeting another.
        """
        self._legs_left, self._may_split = _LEGS_TRIED, split
        return self._route(points, self._tap.indices, detour)

    def _route(self, points: isl.Set, carried: Forms, detour: bool) -> list[Feed] | None:
        family = self._family
        near = [self._near(points, carried, axis) for axis in range(len(carried))]
        far = [axis for axis, form in enumerate(near) if form is None]
        if not far:
            target = tuple(form for form in near if form is not None)
            is_defined = family.is_subset(points.apply(family.function(target)), self._defined)
            return [Feed(points, target)] if is_defined else None
        legs = [*self._legs(points, carried, far), *(self._detours(points, carried, far) if detour else ())]
        for leg in legs:
            if feed := self._follow(leg, points, detour):
                return [feed]
        feeds = []
        for leg in legs if self._may_split else ():
            part = points.intersect(family.domain.apply(self._landing(leg).reverse()))
            if not family.is_empty(part) and (feed := self._follow(leg, part, detour)):
                feeds.append(feed)
                if family.is_empty(points := points.subtract(part)):
                    return feeds
        return None

    def _near(self, points: isl.Set, carried: Forms, axis: int) -> Affine | None:
        """The target's index as the reader's plus a constant: one that the user wrote, or at most 1."""
        index, written = self._family.here[axis], self._tap.indices[axis]
        if (written - index).names.isdisjoint(self._family.indices):
            return written
        least, greatest = self._family.bounds(carried[axis] - index, points)
        if least is not None and least == greatest and abs(least) <= 1:
            return index + least
        family = self._family
        start = self._upstream_end(axis, carried)
        if start is not None and family.is_subset(points, family.where(Constraint(index - start, True))):
            return index + (carried[axis] - start)
        return None

    def _upstream_end(self, axis: int, carried: Forms) -> Affine | None:
        """The end of the domain to which a route may wrap round: where the flows along `axis` start."""
        family, index = self._family, self._family.here[axis]
        taps = ex.taps(*(equation.body for equation in family.system.of_kind("equation")))
        offsets = (tap.indices[axis] - index for tap in taps)
        signs = {offset.constant < 0 for offset in offsets if offset.is_constant and offset.constant}
        if not self._style.wraps or len(signs) != 1:
            return None
        sides = (side for c in (family.system.domain or Domain()).constraints() for side in c.inequalities())
        ends = (index - side if True in signs else index + side for side in sides)
        fixed = {name for name, value in family.system.parameters.items() if value is not None}
        return next((end for end in ends if end.names | carried[axis].names <= fixed), None)

    def _legs(self, points: isl.Set, carried: Forms, far: list[int]) -> Iterator[_Leg]:
        for (direction, steady), axis in product(lines(self._family, points, carried, far), far):
            if abs(direction[axis]) == 1:
                distance = (self._family.here[axis] - steady[axis]) * direction[axis]
                least, greatest = self._family.bounds(distance, points)
                if sum(map(abs, direction)) == 1 and (start := self._upstream_end(axis, steady)) is not None:
                    yield _Leg(steady, direction, self._family.here[axis] - start)
                # If all the readers lie to one side, the pipe starts beside the target and not on it.
                side = (least is not None and least > 0) - (greatest is not None and greatest < 0)
                for shift in dict.fromkeys((side if self._style.starts_beside else 0, 0, 1, -1)):
                    yield _Leg(steady, direction, distance - shift)

    def _detours(self, points: isl.Set, carried: Forms, far: list[int]) -> Iterator[_Leg]:
        here = self._family.here
        for axis, other in product(range(len(here)), far):
            for direction, steady in lines(self._family, points, carried, [axis]) if axis != other else ():
                for shift in (0, 1, -1):
                    yield _Leg(steady, direction, here[axis] - here[other] - shift, is_detour=True)

    def _landing(self, leg: _Leg) -> isl.Map:
        return self._family.function(self._family.moved(leg.direction, -leg.distance))

    def _follow(self, leg: _Leg, points: isl.Set, detour: bool) -> Feed | None:
        family = self._family
        if self._legs_left == 0:
            return None
        self._legs_left -= 1
        steps, reached = [], points
        for sign in (1, -1):
            back = tuple(-sign * entry for entry in leg.direction)
            side = family.swept(points, back).intersect(family.where(Constraint(leg.distance * sign - 1)))
            if not family.is_empty(side):
                steps.append(Feed(side, family.moved(back)))
                reached = reached.union(side.union(side.apply(family.function(family.moved(back)))))
        start = reached.intersect(family.where(Constraint(leg.distance, is_equality=True))).coalesce()
        if not family.is_subset(reached, family.domain):
            self.has_left_domain = True
            return None
        feeds = self._route(start, leg.carried, detour and not leg.is_detour)
        if feeds is None:
            return None
        return Feed(points, family.here, Pipe(leg.carried, leg.direction, steps, feeds, start=leg.distance))
