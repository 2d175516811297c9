"""Pipes for a tap that reads an input face: the data can enter wherever the pipe meets the boundary."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from sure_ir.analysis.geometry import Piece, Point
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.pipelining.pipes import Feed, Inlet, Pipe, lines, pipes_of, slope
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.constraints import upright

_LONGEST_STEP = 16
"""A pipe needs a face for each plane that one step skips."""


def enter(family: Family, face: Piece, carried: Forms, points: isl.Set, beside: list[Feed]) -> Feed | None:
    """A feed for `points`, which want the value of `face` at `carried`. The tap's others are `beside`."""
    taps = ex.taps(*(equation.body for equation in family.system.of_kind("equation")))
    targets = [tap.indices for tap in taps] + [
        step.target for pipe in pipes_of(beside) for step in pipe.steps
    ]
    for line, steady in lines(family, points, carried, range(len(carried))):
        ways = [tuple(-entry for entry in line), line]
        for back in sorted(ways, key=lambda way: not one_tau_serves(family, [*targets, family.moved(way)])):
            if pipe := _pipe(family, face, steady, points, back):
                return Feed(points, family.here, pipe)
    if face.definition.plane is not None:
        return None
    region = Inlet(face.definition, points, None)
    return Feed(points, family.here, Pipe(carried, (0,) * len(carried), inlets=[region]))


def one_tau_serves(family: Family, targets: list[Forms]) -> bool:
    """Whether some direction of time puts each uniform one of `targets` before its reader."""
    vectors = ([index - form for index, form in zip(family.here, t, strict=True)] for t in targets)
    slacks = [
        Affine.sum(zip(family.indices, (form.constant for form in vector), strict=True))
        for vector in vectors
        if all(form.is_constant for form in vector)
    ]
    return not family.where(*(Constraint(slack - 1) for slack in slacks if slack.terms)).is_empty()


def _pipe(family: Family, face: Piece, carried: Forms, points: isl.Set, back: Point) -> Pipe | None:
    inside = family.swept(points, back).intersect(family.domain)
    outside = inside.apply(family.function(family.moved(back))).subtract(inside)
    if not family.is_subset(outside.apply(family.function(carried)), face.points):
        return None
    inlets = []
    for plane in planes_beyond(family, back):
        crossing = family.where(plane)
        if not family.is_empty(part := outside.intersect(crossing)):
            inlets.append(Inlet(face.definition, part, plane))
            outside = outside.subtract(crossing)
    if not family.is_empty(outside):
        return None
    return Pipe(carried, back, [Feed(inside, family.moved(back))], inlets=inlets)


def planes_beyond(family: Family, step: Point) -> Iterator[Constraint]:
    """The planes outside the domain on which a step from inside can end."""
    for constraint in (family.system.domain or Domain()).constraints():
        for side in constraint.inequalities():
            depth = -slope(family.indices, side, step)
            if depth <= _LONGEST_STEP and not any(map(side.divides, family.indices)):
                yield from (upright(Constraint(side + n, True), family.indices) for n in range(1, depth + 1))
