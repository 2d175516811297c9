"""Pipelines as sets of points, and the directions in which they can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import islpy as isl

from sure_ir.analysis.geometry import Point
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.sets import Forms
from sure_ir.analysis.vectors import level_step
from sure_ir.dialects.affine import Affine, Constraint
from sure_ir.dialects.model import Definition

_DIAGONAL_AXES = 3


@dataclass(frozen=True)
class Feed:
    """At `points`, take the value of `pipe` at `target`; without a pipe, that of the tapped variable."""

    points: isl.Set
    target: Forms
    """The point itself, plus a constant."""
    pipe: Pipe | None = None


@dataclass(frozen=True)
class Inlet:
    """A new input face of a pipe, or a region if it has no plane. It gives the data of `origin`."""

    origin: Definition
    points: isl.Set
    plane: Constraint | None


@dataclass(frozen=True)
class Pipe:
    """A variable that holds, at each of its points, the value of the tapped variable at `carried`."""

    carried: Forms
    direction: Point
    """It copies along this line, either way. Zero if it only gathers several feeds."""
    steps: Sequence[Feed] = ()
    """Where it copies its own neighbour."""
    feeds: Sequence[Feed] = ()
    inlets: Sequence[Inlet] = ()
    start: Affine | None = None
    """The feeds lie on the plane where this is 0."""


def pipes_of(feeds: Sequence[Feed]) -> Iterator[Pipe]:
    for feed in feeds:
        if feed.pipe:
            yield feed.pipe
            yield from pipes_of(feed.pipe.feeds)


def lines(family: Family, points: isl.Set, carried: Forms, axes: Sequence[int]) -> list[tuple[Point, Forms]]:
    """The directions within `axes` in which a line meets only one of the values that `points` want.

    With each comes a form of `carried` that is the same on `points`, and constant along such a line.
    """
    planes = family.equalities(points)
    found = []
    for direction in dict.fromkeys(_directions(family.indices, carried, axes)):
        # A line that crosses a plane of `points` meets one point at most, so it carries that point's value.
        crossed = [(plane, slope(family.indices, plane, direction)) for plane in planes]
        returns = [family.moved(direction, plane * -rise) for plane, rise in crossed if abs(rise) == 1]
        if family.composed(carried, family.moved(direction)) == carried:
            found.append((direction, carried))
        elif returns:
            found.append((direction, family.composed(carried, returns[0])))
    return found


def slope(indices: Sequence[str], form: Affine, direction: Point) -> int:
    return sum(form.coefficient(index) * entry for index, entry in zip(indices, direction, strict=True))


def _directions(indices: Sequence[str], carried: Forms, axes: Sequence[int]) -> Iterator[Point]:
    """Axes, then diagonals, then the longer steps along which a strided subscript such as `2*i+k` stays."""

    def vector(support: Sequence[int], entries: Sequence[int]) -> Point:
        given = dict(zip(support, entries, strict=True))
        return tuple(given.get(axis, 0) for axis in range(len(indices)))

    for count in range(1, _DIAGONAL_AXES + 1):
        for support, signs in product(combinations(axes, count), product((1, -1), repeat=count - 1)):
            yield vector(support, (1, *signs))
    for form, support in product(carried, combinations(axes, 2)):
        first, second = (form.coefficient(indices[axis]) for axis in support)
        if first and second:
            yield vector(support, level_step(first, second))
