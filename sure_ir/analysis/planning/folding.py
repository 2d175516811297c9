"""Folds a variable into a small buffer, by a modulus along each index (Lefebvre and Feautrier)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import islpy as isl

from sure_ir.analysis.atlas import FEW
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.planning.rows import span
from sure_ir.analysis.planning.timeline import Timeline
from sure_ir.analysis.sets import DIM, PARAM, EffortError, Polyhedra
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Storage

_TYPICAL_SIZE = 1000
"""Stands for every symbolic size when two buffers are compared."""


class _Dimension(NamedTuple):
    cell: Affine
    extent: Affine


def cell_count(extents: Iterable[Affine]) -> int:
    return math.prod(
        max(1, extent.evaluate(dict.fromkeys(extent.names, _TYPICAL_SIZE))) for extent in extents
    )


def folded(timeline: Timeline, variable: str) -> Storage:
    """A buffer in which no value is overwritten while it is still to be read.

    If isl gives up, it has room for every value.
    """
    flow = timeline.flow
    writers = flow.equations[variable]
    main = max(writers, key=lambda writer: (len(flow.uses[writer]), writer))
    indices, order = flow.definitions[main].indices, timeline.system.definitions[main].order or ()
    points = reduce(isl.Set.union, (flow.points[writer] for writer in writers))

    def first_loop(position: int) -> int:
        """Rows with divisions step over tiles, which says little about the layout."""
        rows = (n for n, row in enumerate(order) if row.is_linear and indices[position] in row.names)
        return next(rows, len(order))

    layout = sorted(range(len(indices)), key=first_loop)
    whole = {position: _whole(flow.polyhedra, points, indices, position) for position in layout}
    # An index that is folded late need only separate the values that agree on all earlier ones.
    rotations = [layout[n:] + layout[:n] for n in range(len(layout))]
    best = whole
    with suppress(EffortError), effort("fold", flow.system):
        conflicts = _conflicts(timeline, writers, points)
        foldings = (_fold(conflicts, rotation, indices, whole) for rotation in rotations)
        best = min(
            foldings, key=lambda folding: cell_count(kept.extent for kept in folding.values()), default={}
        )
    dimensions = [best[position] for position in layout if position in best]
    return Storage(variable, indices, tuple(d.cell for d in dimensions), tuple(d.extent for d in dimensions))


def _conflicts(timeline: Timeline, writers: Sequence[int], points: isl.Set) -> isl.Set:
    """The differences, at any size, between a value and those written while it is still to be read."""
    if len(writers) > FEW:
        found = [pairs.deltas() for pairs in timeline.written_while_needed(writers)]
    else:
        found = list(_differences(timeline, writers))
    differences = reduce(isl.Set.union, found, isl.Set.empty(points.get_space()))
    return differences.project_out(PARAM, 0, differences.dim(PARAM))


def _differences(timeline: Timeline, writers: Sequence[int]) -> Iterator[isl.Set]:
    for writer in writers:
        for other in timeline.rivals(writer, writers):
            if (later := timeline.written_later(writer, other)).is_empty():
                continue
            for use in timeline.flow.uses[writer]:
                yield timeline.while_needed(use, other, later).range_factor_range().deltas()


def _fold(
    conflicts: isl.Set, positions: Sequence[int], indices: Sequence[str], whole: dict[int, _Dimension]
) -> dict[int, _Dimension]:
    """The dimensions that remain, by the position of their index."""
    kept = {}
    for position in positions:
        if conflicts.is_empty():
            break
        extent = whole[position].extent
        # A modulus that saves less than a fifth is not worth its divisions.
        useless = max(2, 0.8 * extent.constant) if extent.is_constant else math.inf
        if (modulus := _modulus(conflicts, position, useless)) >= useless:
            kept[position] = whole[position]
        elif modulus > 1:
            kept[position] = _Dimension(Affine.of(indices[position]) % int(modulus), Affine.of(int(modulus)))
        conflicts = conflicts.fix_val(DIM, position, isl.Val.zero(conflicts.get_ctx()))
    return kept


def _modulus(conflicts: isl.Set, position: int, enough: float) -> float:
    """One more than the greatest difference along an index. The search stops at `enough`."""
    reach: float = 0
    for piece in conflicts.get_basic_sets():
        # Most pieces reach no farther, which isl finds out far sooner than how far they do reach.
        bound = isl.Val(str(reach + 1))
        whole = piece.to_set()
        farther = whole.lower_bound_val(DIM, position, bound) | whole.upper_bound_val(
            DIM, position, bound.neg()
        )
        if not farther.is_empty():
            reach = max(map(abs, span(farther, position)))
        if reach + 1 >= enough:
            break
    return reach + 1


def _whole(polyhedra: Polyhedra, points: isl.Set, indices: Sequence[str], position: int) -> _Dimension:
    """A dimension with room for every value of an index."""
    index = Affine.of(indices[position])
    cell = index + _upper_bound(polyhedra, points, indices, -index)
    extent = _upper_bound(polyhedra, points, indices, cell) + 1
    # At sizes where the variable has no points, the extent must still not be negative.
    if not polyhedra.is_empty(polyhedra.set((), Domain.where(Constraint(-extent - 1)))):
        extent = _generous([extent])
    return _Dimension(cell, extent)


def _upper_bound(polyhedra: Polyhedra, points: isl.Set, indices: Sequence[str], form: Affine) -> Affine:
    """A form of the sizes that `form` never exceeds at `points`."""
    values = polyhedra.map(indices, [form]).intersect_domain(points).range()
    if (greatest := span(values)[1]) != math.inf:
        return Affine.of(int(greatest))
    bounds = [bound for _, (bound,) in polyhedra.pieces(isl.Map.from_range(values.lexmax()), ())]
    for bound in bounds:
        if polyhedra.is_subset(points, polyhedra.set(indices, Domain.where(Constraint(bound - form)))):
            return bound
    return _generous(bounds)


def _generous(forms: Sequence[Affine]) -> Affine:
    """A form that is at least 0, and at least each of `forms`, at all sizes of 1 or more."""
    factors: dict[str, int] = {}
    constant = 0
    for form in forms:
        linear = Affine.of(form.constant)
        for atom, factor in form.terms:
            if isinstance(atom, str):
                linear += Affine.of(atom) * max(factor, 0)
            elif atom.remainder:
                linear += abs(factor) * atom.divisor
            else:
                linear += _generous([atom.numerator, -atom.numerator]) * abs(factor)
        constant = max(constant, linear.constant)
        factors |= {
            name: max(factors.get(name, 0), linear.coefficient(name)) for name in sorted(linear.names)
        }
    return Affine.sum(factors.items(), constant)
