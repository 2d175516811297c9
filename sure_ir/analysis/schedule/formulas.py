"""Work and latency as polynomials in the symbolic sizes. They are derived, not fitted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import product

import islpy as isl

from sure_ir.analysis.geometry import Geometry
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.schedule.polynomial import Polynomial
from sure_ir.analysis.schedule.result import Schedule
from sure_ir.analysis.sets import DIM, PARAM, EffortError, Polyhedra, bounded
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import System

Term = tuple[isl.Set, Polynomial]
"""A polynomial that counts at some sizes only. A quantity is a sum of these."""

_EXCEPTIONAL_SIZES = 8
"""A formula may leave out sizes below this, and then says so."""


class _NotPolynomialError(Exception):
    pass


def work_formula(system: System) -> str | None:
    """How many values the equations define, such as `3*M*N*K`; None where that is no one polynomial."""

    def terms(geometry: Geometry) -> Iterator[Term]:
        # Most variables share one domain. Equal sets need not hash alike, so they go by their text.
        domains = Counter(str(cover.points) for cover in geometry.equations.values())
        for text, variables in domains.items():
            yield from _count(geometry.polyhedra, isl.Set(text), variables)

    return _formula(system, terms)


def latency_formula(system: System, schedule: Schedule) -> str | None:
    """Last time minus first time plus 1; if times have several dimensions, how many there are."""

    def terms(geometry: Geometry) -> Iterator[Term]:
        timed = [(piece, time) for piece, time in zip(geometry.pieces, schedule.times, strict=True) if time]
        images = [piece.points.apply(geometry.map(piece.definition.indices, time)) for piece, time in timed]
        if not images:
            return
        times = reduce(lambda left, right: left.union(right).coalesce(), images)
        if times.dim(DIM) > 1:
            yield from _count(geometry.polyhedra, times)
            return
        for end, sign, extra in ((times.dim_max(0), 1, 1), (times.dim_min(0), -1, 0)):
            for sizes, time in end.coalesce().get_pieces():
                form = _linear(geometry.polyhedra.affine(time, ()))
                yield sizes.params(), Polynomial.of(form * sign + extra)

    return _formula(system, terms)


def count_formula(system: System, points: isl.Set) -> str | None:
    """How many `points` there are. Without symbolic sizes it is a number, found in constant time."""
    return _formula(system, lambda geometry: _count(geometry.polyhedra, points))


def _formula(system: System, terms: Callable[[Geometry], Iterable[Term]]) -> str | None:
    geometry = Geometry(system)
    polyhedra = geometry.polyhedra
    try:
        with bounded("count"):
            cells = _cells(polyhedra, terms(geometry))
            for least in range(1, _EXCEPTIONAL_SIZES + 1):
                if (polynomial := _common(polyhedra, cells, dict.fromkeys(polyhedra.symbols, least))) is None:
                    continue
                floors = dict.fromkeys(polyhedra.symbols, least)
                for name in floors:
                    while floors[name] > 1 and _common(polyhedra, cells, floors | {name: floors[name] - 1}):
                        floors[name] -= 1
                conditions = ", ".join(f"{name} >= {floor}" for name, floor in floors.items() if floor > 1)
                return polynomial.format(polyhedra.symbols) + (f" for {conditions}" if conditions else "")
    except (_NotPolynomialError, EffortError):
        pass
    return None


def _count(polyhedra: Polyhedra, points: isl.Set, weight: int = 1) -> Iterator[Term]:
    indices = tuple(f"#{position}" for position in range(points.dim(DIM)))
    for piece in points.compute_divs().make_disjoint().get_basic_sets():
        yield from _sum(polyhedra, indices, piece.to_set(), Polynomial.of(weight))


def _sum(
    polyhedra: Polyhedra, indices: tuple[str, ...], points: isl.Set, summand: Polynomial
) -> Iterator[Term]:
    """Sum over one index at a time, with a case for each pair of bounds that may be the tightest."""
    if polyhedra.is_empty(points):
        return
    if not indices:
        yield points.params(), summand
        return
    (piece,) = polyhedra.domain(points, indices).pieces
    sides = [_linear(side) for constraint in piece for side in constraint.inequalities()]
    name = next((n for n in indices[::-1] if all(abs(side.coefficient(n)) <= 1 for side in sides)), None)
    if name is None:
        raise _NotPolynomialError
    index, rest = Affine.of(name), tuple(other for other in indices if other != name)
    firsts = [index - side for side in sides if side.coefficient(name) > 0]
    lasts = [index + side for side in sides if side.coefficient(name) < 0]
    others = [Constraint(side) for side in sides if name not in side.names]
    for first, last in product(firsts, lasts):
        case = (
            *_greatest(first, firsts),
            *_greatest(-last, [-bound for bound in lasts]),
            Constraint(last - first),
        )
        outer = polyhedra.set(rest, Domain.where(*others, *case))
        yield from _sum(polyhedra, rest, outer, summand.summed(name, first, last))


def _greatest(chosen: Affine, forms: list[Affine]) -> Conjunction:
    """Where `chosen` is the first of the greatest."""
    position = forms.index(chosen)
    return tuple(Constraint(chosen - form - (n < position)) for n, form in enumerate(forms) if n != position)


def _linear(form: Affine) -> Affine:
    if not form.is_linear:
        raise _NotPolynomialError
    return form


def _cells(polyhedra: Polyhedra, terms: Iterable[Term]) -> list[Term]:
    """The same sum, as disjoint sets of sizes that together are all."""
    cells = [(polyhedra.context, Polynomial())]
    for sizes, polynomial in terms:
        inside = [(cell.intersect(sizes), total + polynomial) for cell, total in cells]
        outside = [(cell.subtract(sizes), total) for cell, total in cells]
        cells = [(cell.coalesce(), total) for cell, total in inside + outside if not cell.is_empty()]
    return cells


def _common(polyhedra: Polyhedra, cells: list[Term], floors: dict[str, int]) -> Polynomial | None:
    """A polynomial that is right at all sizes from `floors` up, if there are such sizes."""
    allowed = polyhedra.set(
        (), Domain.where(*(Constraint(Affine.of(n) - floor) for n, floor in floors.items()))
    )
    cells = [
        (part, total) for cell, total in cells if not (part := cell.intersect(allowed.params())).is_empty()
    ]
    for _, candidate in cells:
        if all(_vanishes(polyhedra, total - candidate, cell) for cell, total in cells):
            return candidate
    return None


def _vanishes(polyhedra: Polyhedra, polynomial: Polynomial, sizes: isl.Set) -> bool:
    """Whether it is provably 0 there, by equalities among the sizes and by cases on those with few values."""
    if polynomial == Polynomial() or sizes.is_empty():
        return True
    pieces = sizes.get_basic_sets()
    if len(pieces) > 1:
        return all(_vanishes(polyhedra, polynomial, piece.to_set()) for piece in pieces)
    for constraint in sizes.remove_divs().affine_hull().from_params().get_constraints():
        zero = polyhedra.affine(constraint.get_aff(), ())
        if name := next((n for n in polyhedra.symbols[::-1] if abs(zero.coefficient(n)) == 1), None):
            polynomial = polynomial.substitute(name, Affine.of(name) - zero * zero.coefficient(name))
    if polynomial == Polynomial():
        return True
    flat = sizes.from_params().move_dims(DIM, 0, PARAM, 0, len(polyhedra.symbols))
    for position in range(len(polyhedra.symbols)):
        low, high = minimum(flat, position), maximum(flat, position)
        if high.is_int() and 0 < high.to_python() - low.to_python() < _EXCEPTIONAL_SIZES:
            values = range(low.to_python(), high.to_python() + 1)
            cases = (sizes.fix_val(PARAM, position, isl.Val(str(value))) for value in values)
            return all(_vanishes(polyhedra, polynomial, case) for case in cases)
    return False
