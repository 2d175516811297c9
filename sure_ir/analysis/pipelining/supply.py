"""The choice of pipes for one tap, simplest first, and the reason when there are none."""

from __future__ import annotations

import islpy as isl

from sure_ir.analysis.geometry import Point, spell, spell_at, when
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.pipelining.inlets import enter
from sure_ir.analysis.pipelining.pipes import Feed, Pipe, lines, pipes_of
from sure_ir.analysis.pipelining.routes import Router, Style
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.dialects.model import Definition


class NoRoute(SureError):
    """No pipes serve `tap`. `point` is a reader that lies far from its target, at `sizes`."""

    def __init__(
        self, family: Family, equation: Definition, tap: ex.Access, points: isl.Set, why: tuple[str, str]
    ) -> None:
        self.tap, (self.reason, hint) = tap, why
        self.point, target, self.sizes = _far_reader(family, tap, points)
        super().__init__(
            f"cannot make the tap {tap} in '{equation.target}' uniform: {self.reason}; at "
            f"{spell_at(family.indices, self.point)} it reads {tap.source}{spell(target)}{when(self.sizes)}",
            tap.location or equation.location,
            f"{hint}; lowering takes the tap as it is",
        )


def supply(family: Family, equation: Definition, tap: ex.Access, style: Style) -> Feed:
    """A uniform read that gives the value of `tap` at every point of `equation`."""
    feeds = _feeds(family, equation, tap, style)
    if len(feeds) == 1:
        return feeds[0]
    gathered = Pipe(tap.indices, (0,) * len(family.here), feeds=feeds)
    return Feed(family.points(equation), family.here, gathered)


def _feeds(family: Family, equation: Definition, tap: ex.Access, style: Style) -> list[Feed]:
    router = Router(family, tap, style)
    points, readers_of = family.points(equation), family.function(tap.indices).reverse()
    computed = points.intersect(family.computed(tap.source).apply(readers_of))
    whole = router.route(points)
    # A pipe that runs both ways rules out a linear schedule. Input data can do without one.
    if whole and all(len(pipe.steps) < 2 for pipe in pipes_of(whole)):
        return whole
    feeds: list[Feed] = []
    if not family.is_empty(computed):
        if whole := whole or router.route(points, split=True):
            return whole
        feeds += _insist(family, router, equation, tap, computed)
    for face in family.by_target("input").get(tap.source, ()):
        part = points.intersect(face.points.apply(readers_of)).subtract(computed)
        if not family.is_empty(part):
            entered = enter(family, face, tap.indices, part, feeds)
            feeds += [entered] if entered else _insist(family, router, equation, tap, part)
    return feeds


def _insist(
    family: Family, router: Router, equation: Definition, tap: ex.Access, points: isl.Set
) -> list[Feed]:
    for detour, split in ((False, False), (False, True), (True, False), (True, True)):
        if feeds := router.route(points, split, detour):
            return feeds
    if not lines(family, points, tap.indices, range(len(family.here))):
        reason = "no line of its readers shares a value, and a pipeline carries one value along each line"
        hint = "a further index, along which the value does not change, gives it room to travel"
    elif router.has_left_domain:
        reason = "the routes from neighbour to neighbour that keep its values apart leave the domain"
        hint = "a domain with room to turn, such as one with the same bounds on these indices, may do"
    else:
        reason = "no chain of straight pipelines brings each reader its own value"
        hint = "read the value in two stages, through a variable of your own"
    raise NoRoute(family, equation, tap, points, (reason, hint))


def _far_reader(family: Family, tap: ex.Access, points: isl.Set) -> tuple[Point, Point, dict[str, int]]:
    """A reader that is more than a step from its target, if there is one."""
    offsets = [form - index for form, index in zip(tap.indices, family.here, strict=True)]
    beyond = Domain(tuple((Constraint(offset * sign - 2),) for offset in offsets for sign in (1, -1)))
    far = points.intersect(family.set(family.indices, beyond))
    reads = family.function(tap.indices).intersect_domain(points if family.is_empty(far) else far)
    return family.witness(reads)
