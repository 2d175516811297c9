"""Turns a read around: for each point that is read, the sum over all that read it.

The forward program scatters adjoints to what it reads. A recurrence must gather them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import DIM, IN, OUT, PARAM
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name
from sure_ir.passes.lifting import bounds_of

_SHORT_LOOP = 16
_USUAL_SIZE = 1024


@dataclass(frozen=True)
class Use:
    """At each point of `place`, `access` is owed `adjoint`."""

    access: ex.Access
    place: Place
    adjoint: ex.Expr


def gathered(use: Use, target: Place, typical: Mapping[str, int]) -> tuple[isl.Set, ex.Expr] | None:
    """The points of `target` that `use` reads, and what each is owed. None if there is none."""
    polyhedra, rank = target.polyhedra, len(target.indices)
    readers = use.place.map(use.access.indices).reverse().intersect_domain(target.points)
    readers = readers.intersect_params(polyhedra.context)
    if readers.is_empty():
        return None
    lengths = _lengths(readers.range(), polyhedra.symbols, typical)
    looped = _loops(readers, lengths)
    axes: list[str] = []
    for position in looped:
        axes.append(fresh_name(use.place.indices[position], [*target.indices, *axes, *polyhedra.symbols]))
    indices = (*target.indices, *axes)

    solved = _given(readers, looped)
    reached = solved.domain()
    widest = max(_lengths(readers.domain(), polyhedra.symbols, typical), default=0)
    place, loops = target.within(readers.domain()), []
    for depth, position in enumerate(looped):
        # A window runs whole, with a guard, which suits vectors better than bounds that vary.
        is_window = lengths[position] <= max(_SHORT_LOOP, widest // 4)
        upto = rank + depth + 1
        prefix = Place(polyhedra, indices[:upto], reached.project_out(DIM, upto, len(indices) - upto))
        loops.append(_loop(prefix, is_window, use.adjoint.type))
        _, place = place.steps(loops[-1])

    cases = [
        (points, ex.substitute(use.adjoint, dict(zip(use.place.indices, reader, strict=True))))
        for points, reader in polyhedra.pieces(solved, indices)
    ]
    value = guarded(place, cases, use.adjoint.type)
    if loops:
        value = ex.apply("add", loops[-1].accumulator, value)
        seeds = [ex.constant(0, value.type), *(loop.accumulator for loop in loops)]
        for loop, seed in reversed(list(zip(loops, seeds, strict=False))):
            value = loop.with_children((seed, value))
    return readers.domain(), value


def guarded(place: Place, cases: Sequence[tuple[isl.Set, ex.Expr]], element: str) -> ex.Expr:
    """The value of each of the disjoint cases, and 0 at the other points of `place`."""
    value: ex.Expr = ex.constant(0, element)
    for points, then in cases:
        value = ex.choose(place.polyhedra.domain(points, place.indices, given=place.points), then, value)
    return value


def _lengths(points: isl.Set, symbols: Sequence[str], typical: Mapping[str, int]) -> list[int]:
    """The extent of each dimension, at typical sizes."""
    for position, symbol in enumerate(symbols):
        points = points.fix_val(PARAM, position, isl.Val(typical.get(symbol, _USUAL_SIZE)))
    spans = (maximum(points, n).sub(minimum(points, n)) for n in range(points.dim(DIM)))
    return [span.to_python() + 1 if span.is_int() else 0 for span in spans]


def _given(readers: isl.Map, looped: Sequence[int]) -> isl.Map:
    """From a point that is read and those indices of a reader, to the whole reader."""
    rank = readers.dim(IN)
    readers = readers.add_dims(IN, len(looped))
    for place, position in enumerate(looped):
        readers = readers.equate(IN, rank + place, OUT, position)
    return readers


def _loops(readers: isl.Map, lengths: Sequence[int]) -> list[int]:
    """The indices of a reader to sum over, the shortest that will do. They determine the others."""
    looped: list[int] = []
    for position in sorted(range(len(lengths)), key=lambda n: (lengths[n], -n)):
        alone = _given(readers, looped).project_out(OUT, position + 1, len(lengths) - position - 1)
        if not alone.project_out(OUT, 0, position).is_single_valued():
            looped.append(position)
    return sorted(looped)


def _loop(place: Place, is_window: bool, element: str) -> ex.Reduce:
    """An empty sum over the last index of `place`, which covers its points."""
    axis, outer = place.indices[-1], len(place.indices) - 1
    starts, stops = bounds_of(replace(place, points=place.points.eliminate(DIM, 0, outer)), axis)
    if not is_window:
        tight_starts, tight_stops = bounds_of(place, axis)
        starts, stops = starts + tight_starts, stops + tight_stops
    zero = ex.constant(0, element)
    return ex.Reduce(axis, tuple(starts), tuple(stops), zero, zero, ordered=False, type=element)
