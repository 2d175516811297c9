"""Times of several dimensions, for systems that no `tau` orders. isl runs Feautrier's algorithm."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import islpy as isl

from sure_ir.analysis.geometry import Geometry, Piece
from sure_ir.analysis.schedule.result import Times
from sure_ir.analysis.sets import IN, OUT, EffortError, Forms, Polyhedra, bounded, schedule_under
from sure_ir.dialects.affine import Affine, Constraint

_FEAUTRIER = 1


def affine_times(geometry: Geometry) -> Times | None:
    """Raises `EffortError` if isl could not tell whether there are any."""
    system = geometry.system
    # Times that suit every value of the parameters have small factors, and isl finds them sooner.
    sizes = (
        Affine.of(name) - min(1, 1 if value is None else value) for name, value in system.parameters.items()
    )
    general = Geometry(system, Polyhedra(tuple(system.parameters), map(Constraint, sizes)))
    is_split = len(geometry.equations) < len(system.of_kind("equation"))
    attempts = [
        (sizes, by_equation)
        for sizes in ([general, geometry] if geometry.values else [geometry])
        for by_equation in ([False, True] if is_split else [False])
    ]
    for attempt in attempts:
        try:
            with bounded("find an affine schedule", system.location):
                if times := _Statements(*attempt).times():
                    return tuple(
                        time and tuple(t.substitute(geometry.values) for t in time) for time in times
                    )
        except EffortError:
            if attempt is attempts[-1]:
                raise
    return None


class _Statements:
    """The variables, or else the single equations, as isl's scheduler wants them."""

    def __init__(self, geometry: Geometry, by_equation: bool) -> None:
        self._geometry = geometry
        self._labels: dict[int, str] = {}
        self._points: dict[str, dict[str, isl.Set]] = {}
        for number, (variable, pieces) in enumerate(geometry.by_target("equation").items()):
            labels = [f"S{number}_{n if by_equation else 0}" for n in range(len(pieces))]
            self._labels |= {id(piece.definition): label for piece, label in zip(pieces, labels, strict=True)}
            sets = (
                [piece.points for piece in pieces] if by_equation else [geometry.equations[variable].points]
            )
            self._points[variable] = dict(zip(labels, sets, strict=False))
        self._space = geometry.polyhedra.context.get_space()

    def times(self) -> Times | None:
        domain, validity = isl.UnionSet.empty(self._space), isl.UnionMap.empty(self._space)
        for statements in self._points.values():
            for label, points in statements.items():
                domain = domain.union(isl.UnionSet.from_set(points.set_tuple_name(label)))
        for dependence in self._geometry.dependences:
            reads = dependence.relation.set_tuple_name(IN, self._labels[id(dependence.equation)])
            for label, points in self._points[dependence.source].items():
                edge = reads.intersect_range(points).set_tuple_name(OUT, label).reverse()
                validity = validity.union(isl.UnionMap.from_map(edge))
        with _feautrier():
            schedule = schedule_under(isl.ScheduleConstraints.on_domain(domain).set_validity(validity))
        if schedule is None:
            return None
        functions = {function.get_tuple_name(IN): function for function in _maps(schedule.get_map())}
        needed = _carrying(validity.apply_domain(schedule.get_map()).apply_range(schedule.get_map()))
        if needed is None:
            return None
        times: list[Forms | None] = []
        for piece in self._geometry.pieces:
            if piece.definition.kind != "equation":
                times.append(None)
            elif forms := self._forms(piece, functions.get(self._labels[id(piece.definition)]), needed):
                times.append(forms)
            else:
                return None
        return tuple(times)

    def _forms(self, equation: Piece, function: isl.Map | None, needed: list[int]) -> Forms | None:
        if function is None or equation.points.is_empty():
            return (Affine(),) * len(needed)
        function = function.reset_tuple_id(IN).gist_domain(equation.points)
        pieces = self._geometry.polyhedra.pieces(function, equation.definition.indices)
        return next(
            (tuple(f[n] for n in needed) for points, f in pieces if equation.points.is_subset(points)), None
        )


def _carrying(pairs: isl.UnionMap) -> list[int] | None:
    """The dimensions of time that put some pair in order; None if some pair is never put in order."""
    needed = []
    for level in _maps(pairs):
        for position in range(level.dim(IN)):
            if not level.order_gt(IN, position, OUT, position).is_empty():
                return None
            if not level.order_lt(IN, position, OUT, position).is_empty():
                needed.append(position)
            level = level.equate(IN, position, OUT, position)
        if not level.is_empty():
            return None
    return needed


def _maps(union: isl.UnionMap) -> list[isl.Map]:
    maps: list[isl.Map] = []
    union.foreach_map(maps.append)
    return maps


@contextmanager
def _feautrier() -> Iterator[None]:
    context = isl.DEFAULT_CONTEXT
    usual = context.get_schedule_algorithm()
    context.set_schedule_algorithm(_FEAUTRIER)
    try:
        yield
    finally:
        context.set_schedule_algorithm(usual)
