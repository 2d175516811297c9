"""Pipes for a tap that reads an input face: the data can enter again, wherever the pipe meets the boundary."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from sure_ir.analysis.geometry import Piece, Point
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.pipelining.pipes import Feed, Inlet, Pipe, lines, slope
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain

_LONGEST_STEP = 16
"""A pipe needs a face for each plane that one step skips."""


def enter(family: Family, face: Piece, carried: Forms, points: isl.Set) -> Feed | None:
    """A feed for `points`, all of which want the value of `face` at `carried`."""
    for line, steady in lines(family, points, carried, range(len(carried))):
        for back in _ways_back(family, line):
            if pipe := _pipe(family, face, steady, points, back):
                return Feed(points, family.here, pipe)
    if face.definition.plane is not None:
        return None
    region = Inlet(points, None, _body(face, carried))
    return Feed(points, family.here, Pipe(carried, (0,) * len(carried), inlets=[region]))


def _body(face: Piece, carried: Forms) -> ex.Expr:
    return ex.substitute(face.definition.body, face.definition.at(carried))


def _ways_back(family: Family, line: Point) -> list[Point]:
    """Both ways along `line`. First the one in which the system's own taps look, so that one tau serves."""
    taps = ex.taps(*(equation.body for equation in family.system.of_kind("equation")))
    offsets = ([form - index for form, index in zip(tap.indices, family.here, strict=True)] for tap in taps)
    agreement = sum(
        form.constant * entry
        for offset in offsets
        if all(form.is_constant for form in offset)
        for form, entry in zip(offset, line, strict=True)
    )
    opposite = tuple(-entry for entry in line)
    return [line, opposite] if agreement > 0 else [opposite, line]


def _pipe(family: Family, face: Piece, carried: Forms, points: isl.Set, back: Point) -> Pipe | None:
    inside = family.swept(points, back).intersect(family.domain)
    outside = inside.apply(family.function(family.moved(back))).subtract(inside)
    if not family.is_subset(outside.apply(family.function(carried)), face.points):
        return None
    inlets = []
    for plane in _planes_beyond(family, back):
        crossing = family.where(Constraint(plane, is_equality=True))
        if not family.is_empty(part := outside.intersect(crossing)):
            inlets.append(Inlet(part, Constraint(plane, is_equality=True), _body(face, carried)))
            outside = outside.subtract(crossing)
    if not family.is_empty(outside):
        return None
    return Pipe(carried, back, [Feed(inside, family.moved(back))], inlets=inlets)


def _planes_beyond(family: Family, step: Point) -> Iterator[Affine]:
    """The planes outside the domain on which a step from inside can end."""
    for constraint in (family.system.domain or Domain()).constraints():
        for side in constraint.inequalities():
            depth = -slope(family.indices, side, step)
            if depth <= _LONGEST_STEP and not any(map(side.divides, family.indices)):
                yield from (side + beyond for beyond in range(1, depth + 1))
