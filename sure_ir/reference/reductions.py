"""The six reductions of the short form, at many points at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.reference.numerics import DTYPES, WIDER
from sure_ir.reference.points import BATCH, Array, Names, loop_bounds
from sure_ir.reference.scopes import among

Term = Callable[[Array, Names], Any]
_Bounds = Sequence[tuple[str, list[Affine]]]


class Terms:
    """Lists the values of a reduction's indices."""

    def __init__(self, reduction: ex.Reduction) -> None:
        self._range = reduction.range
        outer = tuple(sorted(reduction.range.names - set(reduction.axes)))
        pieces = (loop_bounds(outer + reduction.axes, p, reduction.location) for p in reduction.range.pieces)
        bounds = next(pieces, None)
        self._bounds = None if bounds is None else [(axis, bounds[axis]) for axis in reduction.axes]

    def at(self, count: int, names: Names) -> Iterator[tuple[Array, Names]]:
        """Batches of terms in ascending order: which of `count` points each is for, and its indices."""
        if self._bounds is not None:
            for owners, inner in _expanded(self._bounds, np.arange(count), names):
                inside = np.broadcast_to(self._range.contains(inner), len(owners))
                if inside.all():
                    yield owners, inner
                elif inside.any():
                    yield owners[inside], among(inner, inside)


def _expanded(bounds: _Bounds, owners: Array, names: Names) -> Iterator[tuple[Array, Names]]:
    if not bounds:
        yield owners, names
        return
    axis, sides = bounds[0]
    lows: list[Any] = []
    highs: list[Any] = []
    for side in sides:
        factor = side.coefficient(axis)
        rest = (side - Affine.of(axis) * factor).evaluate(names)
        (lows if factor > 0 else highs).append(-(rest // factor) if factor > 0 else rest // -factor)
    low = np.broadcast_to(reduce(np.maximum, lows), len(owners))
    counts = np.maximum(reduce(np.minimum, highs) - low + 1, 0)
    ends = np.cumsum(counts)
    for start in range(0, int(ends[-1]), BATCH):
        steps = np.arange(start, min(start + BATCH, int(ends[-1])))
        rows = np.searchsorted(ends, steps, side="right")
        values = (low + counts - ends)[rows] + steps
        yield from _expanded(bounds[1:], owners[rows], among(names, rows) | {axis: values})


def reducer(reduction: ex.Reduction, term: Term) -> Term:
    terms, element = Terms(reduction), reduction.term.type
    operator = reduction.operator.removeprefix("arg")
    dtype = WIDER.get(element, DTYPES[element]) if operator in ("sum", "prod") else DTYPES[element]
    least, greatest = (-np.inf, np.inf) if ex.is_float(element) else ex.integer_range(element)
    empty = {"sum": 0, "prod": 1, "max": least, "min": greatest}[operator]

    def evaluate(positions: Array, names: Names) -> Array:
        totals, firsts = np.full(len(positions), empty, dtype), np.full(len(positions), -1)
        seen = np.zeros(len(positions), np.bool_)
        for owners, inner in terms.at(len(positions), names):
            values = np.broadcast_to(term(positions[owners], inner), len(owners)).astype(dtype)
            is_start = np.diff(owners, prepend=-1) != 0
            starts, points = np.flatnonzero(is_start), owners[is_start]
            before, batch = totals[points], _combined(operator, values, starts)
            totals[points] = _combined(
                operator, np.stack([before, batch], 1).ravel(), 2 * np.arange(len(points))
            )
            if operator != reduction.operator:
                is_best = _same(values, batch[np.cumsum(is_start) - 1])
                first = np.minimum.reduceat(np.where(is_best, inner[reduction.axes[0]], 2**62), starts)
                is_new = ~seen[points] | ~_same(before, totals[points])
                firsts[points], seen[points] = np.where(is_new, first, firsts[points]), True
        return (totals if operator == reduction.operator else firsts).astype(DTYPES[reduction.type])

    return evaluate


def _combined(operator: str, values: Array, starts: Array) -> Array:
    """One result for each run of `values`. NaN spreads, and -0 is below +0."""
    function = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}[operator]
    results: Array = function.reduceat(values, starts, dtype=values.dtype)
    if operator in ("max", "min") and values.dtype.kind == "f":
        is_negative = (np.logical_and if operator == "max" else np.logical_or).reduceat(
            np.signbit(values), starts
        )
        results = np.where(is_negative, -np.abs(results), np.abs(results))
    return results


def _same(one: Array, other: Array) -> Array:
    same: Array = (one == other) | ((one != one) & (other != other))
    return same
