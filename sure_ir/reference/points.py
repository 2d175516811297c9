"""The integer points of a domain, listed between bounds found by Fourier-Motzkin elimination."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sure_ir import limits
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Division, Domain

Array = NDArray[Any]
Names = Mapping[str, Any]
"""The value of each index at one point, or its values at many."""

BATCH = 2**16
"""Points handled at once: few enough that the temporaries stay in cache."""
_MOST_INEQUALITIES = 20_000


class TooLarge(SureError):
    """There are more points than the caller is prepared to list."""


@dataclass(frozen=True)
class Points:
    indices: tuple[str, ...]
    columns: tuple[Array, ...]
    """One for each index, in the narrowest type that holds it."""
    count: int

    def at(self, positions: Any) -> dict[str, Any]:
        pairs = zip(self.indices, self.columns, strict=True)
        return {index: column[positions].astype(np.int64) for index, column in pairs}

    def point(self, position: int) -> tuple[int, ...]:
        return tuple(int(column[position]) for column in self.columns)

    def rows(self) -> list[list[int]]:
        rows: list[list[int]] = np.array(self.columns).reshape(len(self.columns), self.count).T.tolist()
        return rows

    def batches(self) -> Iterator[tuple[slice, dict[str, Any]]]:
        for start in range(0, self.count, BATCH):
            span = slice(start, min(start + BATCH, self.count))
            yield span, self.at(span)

    def values_of(self, form: Affine) -> Array:
        values = np.empty(self.count, np.int64)
        for span, names in self.batches():
            values[span] = form.evaluate(names)
        return values


def list_points(
    indices: tuple[str, ...], domain: Domain, limit: int, location: Location | None = None
) -> Points:
    """Each point of `domain` once. Raises TooLarge before it holds more than `limit`."""
    parts: list[list[Array]] = []
    total = 0
    for number, piece in enumerate(domain.pieces):
        columns, count = _list_piece(indices, piece, limit - total, location)
        if number and count:
            names = Points(indices, tuple(columns), count).at(slice(None))
            is_new = ~np.broadcast_to(Domain(domain.pieces[:number]).contains(names), count)
            columns, count = [column[is_new] for column in columns], int(is_new.sum())
        if count:
            parts.append(columns)
            total += count
    if not parts:
        parts = [[np.empty(0, np.int8) for _ in indices]]
    return Points(indices, tuple(np.concatenate(column) for column in zip(*parts, strict=True)), total)


def loop_bounds(
    indices: tuple[str, ...], piece: Conjunction, location: Location | None
) -> dict[str, list[Affine]] | None:
    """For each index, linear inequalities in it and earlier ones that `piece` implies. None if empty."""
    quotients, inequalities = _without_divisions(piece)
    return _bounds(indices + quotients, inequalities, location)


def ranges(starts: Array, counts: Array) -> Array:
    """`counts[n]` consecutive integers from `starts[n]`, for each n in turn."""
    ends = np.cumsum(counts, dtype=np.int64)
    values = np.repeat(starts - (ends - counts), counts)
    values += np.arange(len(values))
    return values


def _list_piece(
    indices: tuple[str, ...], piece: Conjunction, limit: int, location: Location | None
) -> tuple[list[Array], int]:
    quotients, inequalities = _without_divisions(piece)
    unknowns = indices + quotients
    bounds = _bounds(unknowns, inequalities, location)
    if bounds is None:
        return [], 0
    columns: dict[str, Array] = {}
    reach: dict[str, int] = {}
    count = 1
    for name in unknowns:
        lows, highs = [], []
        for bound in bounds[name]:
            factor = bound.coefficient(name)
            rest = bound - Affine.of(name) * factor
            # Elimination multiplies factors together, and Python's integers hold what 64 bits cannot.
            wide = np.int64 if bound.peak(reach | {name: 1}) <= limits.INDEX_VALUE else object
            value = rest.evaluate({other: columns[other].astype(wide) for other in rest.names})
            value = np.asarray(value, wide).reshape(-1)
            if factor > 0:
                lows.append(-(value // factor))
            else:
                highs.append(value // -factor)
        if not lows or not highs:
            raise SureError(f"nothing bounds '{name}' from {'above' if lows else 'below'} here", location)
        low, high = reduce(np.maximum, lows), reduce(np.minimum, highs)
        counts = np.broadcast_to(np.maximum(high - low + 1, 0), count)
        if counts.sum(dtype=np.float64) > limit:
            raise TooLarge("too many points to list", location)
        low, counts = np.where(counts > 0, low, 0).astype(np.int64), counts.astype(np.int64)
        count = int(counts.sum())
        if not count:
            return [], 0
        columns = {other: np.repeat(column, counts) for other, column in columns.items()}
        reach[name] = max(-int(low.min()), int((low + counts).max()))
        columns[name] = ranges(low, counts).astype(np.min_scalar_type(-reach[name] - 1))
    return [columns[index] for index in indices], count


def _without_divisions(piece: Conjunction) -> tuple[tuple[str, ...], list[Affine]]:
    """Linear inequalities, with an unknown for each quotient. The indices fix those, so no point repeats."""
    quotients: dict[tuple[Affine, int], str] = {}
    inequalities: list[Affine] = []

    def linear(form: Affine) -> Affine:
        terms = (
            (divided(atom) if isinstance(atom, Division) else Affine.of(atom)) * c for atom, c in form.terms
        )
        return sum(terms, Affine.of(form.constant))

    def divided(division: Division) -> Affine:
        numerator, divisor = linear(division.numerator), division.divisor
        quotient = Affine.of(quotients.setdefault((numerator, divisor), f"/{len(quotients)}"))
        remainder = numerator - quotient * divisor
        inequalities.extend((remainder, -remainder + (divisor - 1)))
        return remainder if division.remainder else quotient

    for constraint in piece:
        for side in constraint.inequalities():
            inequalities.append(linear(side))
    return tuple(quotients.values()), inequalities


def _bounds(
    unknowns: Sequence[str], inequalities: Iterable[Affine], location: Location | None
) -> dict[str, list[Affine]] | None:
    """For each unknown, the inequalities in it and earlier ones alone. None if they contradict each other."""
    bounds: dict[str, list[Affine]] = {}
    remaining = _strongest(inequalities)
    for name in reversed(unknowns):
        lower = [form for form in remaining if form.coefficient(name) > 0]
        upper = [form for form in remaining if form.coefficient(name) < 0]
        if len(lower) * len(upper) > _MOST_INEQUALITIES:
            raise SureError("this domain has too many constraints for the reference evaluator", location)
        bounds[name] = lower + upper
        shadow = [a * -b.coefficient(name) + b * a.coefficient(name) for a in lower for b in upper]
        remaining = _strongest([form for form in remaining if name not in form.names] + shadow)
    return bounds if all(form.evaluate({}) >= 0 for form in remaining) else None


def _strongest(inequalities: Iterable[Affine]) -> list[Affine]:
    """Without those that a parallel one implies, or that the bounds on single unknowns do."""
    constants: dict[Affine, int] = {}
    for inequality in inequalities:
        form = Constraint(inequality).tightened().value
        direction = Affine(form.terms)
        constants[direction] = min(form.constant, constants.get(direction, form.constant))

    def is_implied(direction: Affine, least: int) -> bool:
        for atom, coefficient in direction.terms:
            side = Affine(((atom, 1 if coefficient > 0 else -1),))
            if side not in constants:
                return False
            least -= abs(coefficient) * constants[side]
        return least >= 0

    return [d + c for d, c in constants.items() if len(d.terms) < 2 or not is_implied(d, c)]
