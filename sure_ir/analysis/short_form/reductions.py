"""A `Reduction` of the short form, as the nest of `Reduce` nodes that the lean form has."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from sure_ir.analysis.sets import DIM, Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import System

STEPS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
"""The operation with which each reduction takes in a term."""


@dataclass(frozen=True)
class Loop:
    """`axis` runs from the greatest of `starts` up to the least of `stops`, which is excluded."""

    axis: str
    starts: tuple[Affine, ...]
    stops: tuple[Affine, ...]

    @property
    def range(self) -> Domain:
        axis = Affine.of(self.axis)
        sides = [axis - start for start in self.starts] + [stop - 1 - axis for stop in self.stops]
        return Domain.where(*map(Constraint, sides))


def with_reduce_nodes(system: System) -> System:
    """`argmax` and `argmin` must have been taken out."""

    def rule(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Reduction):
            return node
        with bounded("find the bounds of this reduction", node.location):
            return _nest(node)

    return system.with_definitions(replace(d, body=ex.rewrite(d.body, rule)) for d in system.definitions)


def identity(operator: str, element: str) -> ex.Const:
    """What a reduction gives over no terms."""
    least, greatest = (-math.inf, math.inf) if ex.is_float(element) else ex.integer_range(element)
    return ex.constant({"sum": 0, "prod": 1, "max": least, "min": greatest}[operator], element)


def loops_over(axes: tuple[str, ...], points: Domain) -> tuple[list[Loop], Domain]:
    """Loops, outermost first, that visit all of `points`, and the constraints that they leave to a test."""
    remaining = (
        [c for piece in points.pieces for c in piece] if points.pieces else [Constraint(Affine.of(-1))]
    )
    loops = []
    for depth, axis in enumerate(axes):
        inner = axes[depth + 1 :]
        own = [c for c in remaining if c.value.names.isdisjoint(inner) and _is_bound(c, axis)]
        remaining = [constraint for constraint in remaining if constraint not in own]
        loop = _loop(axis, own)
        if not (loop.starts and loop.stops):
            loop = _loop(axis, own + _shadow(axes[depth:], points))
        loops.append(loop)
    return loops, Domain.where(*remaining)


def bounding_loop(index: str, indices: tuple[str, ...], points: Domain) -> Loop:
    """A loop over `index` that covers all `points`, whatever their other `indices` are."""
    return _loop(index, _shadow((index, *(other for other in indices if other != index)), points))


def _is_bound(constraint: Constraint, axis: str) -> bool:
    return constraint.value.coefficient(axis) != 0 and not constraint.value.divides(axis)


def _loop(axis: str, constraints: list[Constraint]) -> Loop:
    starts, stops = [], []
    for side in (side for constraint in constraints for side in constraint.inequalities()):
        factor = side.coefficient(axis)
        rest = side - Affine.of(axis) * factor
        if factor > 0:
            starts.append((-rest + (factor - 1)) // factor)
        else:
            stops.append(rest // -factor + 1)
    return Loop(axis, tuple(dict.fromkeys(starts)), tuple(dict.fromkeys(stops)))


def _shadow(axes: tuple[str, ...], points: Domain) -> list[Constraint]:
    """Bounds on the first of `axes` that hold at all `points`, whatever the others are."""
    polyhedra = Polyhedra(sorted(points.names - set(axes)))
    shadow = polyhedra.set(axes, points).project_out(DIM, 1, len(axes) - 1).remove_divs()
    if shadow.is_empty():
        return [Constraint(Affine.of(axes[0])), Constraint(-Affine.of(axes[0]) - 1)]
    (hull,) = polyhedra.domain(shadow.polyhedral_hull().to_set(), axes[:1]).pieces
    return [constraint for constraint in hull if _is_bound(constraint, axes[0])]


def _nest(reduction: ex.Reduction) -> ex.Expr:
    """Each inner loop carries on the accumulator of the one around it."""
    element, seed = reduction.type, identity(reduction.operator, reduction.type)
    loops, test = loops_over(reduction.axes, reduction.range)
    so_far: list[ex.Expr] = [seed, *(ex.Accumulator(loop.axis, type=element) for loop in loops)]
    value: ex.Expr = ex.apply(STEPS[reduction.operator], so_far[-1], ex.choose(test, reduction.term, seed))
    ordered = reduction.operator not in ("sum", "prod") or not ex.is_float(element)
    for loop, start in reversed(list(zip(loops, so_far, strict=False))):
        value = ex.Reduce(loop.axis, loop.starts, loop.stops, start, value, ordered, type=element)
    return value


def extreme_of(reduction: ex.Reduction) -> ex.Reduction:
    """The greatest or the least term of an `argmax` or an `argmin`."""
    return replace(reduction, operator=reduction.operator.removeprefix("arg"), type=reduction.term.type)
