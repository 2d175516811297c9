"""Tile sizes, and the conditions that clip tiles. An inequality is a form that must be at least 0."""

from __future__ import annotations

from collections.abc import Iterable
from math import lcm

from sure_ir.analysis.intervals import Ranges, interval
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.machines.trainium import TUNING


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)


def even_size(extent: int, limit: int) -> int:
    """The size that cuts `extent` into the fewest parts of at most `limit`, as alike as possible."""
    return ceil_div(extent, ceil_div(extent, limit))


def inequalities(constraints: Conjunction) -> list[Affine]:
    return [form for constraint in constraints for form in constraint.inequalities()]


def where(forms: Iterable[Affine]) -> Domain:
    return Domain.where(*map(Constraint, dict.fromkeys(forms)))


def within(ranges: Ranges) -> Domain:
    ends = ((Affine.of(name), values) for name, values in ranges.items())
    return where(
        side for index, values in ends for side in (index - values.start, -index + (values.stop - 1))
    )


def undecided(domain: Domain, ranges: Ranges) -> Domain:
    """`domain` without the constraints and pieces that `ranges` decide."""

    def holds(constraint: Constraint) -> bool:
        return all(interval(form, ranges).start >= 0 for form in constraint.inequalities())

    possible = (p for p in domain.pieces if all(interval(f, ranges).stop > 0 for f in inequalities(p)))
    pieces = tuple(dict.fromkeys(tuple(c for c in piece if not holds(c)) for piece in possible))
    return Domain() if () in pieces else Domain(pieces)


def fails_only_first(condition: Domain, name: str, values: range) -> bool:
    """Whether `condition` is about `name` alone, and holds for all its `values` but the first."""
    if condition.names != {name} or len(values) < 2 or condition.contains({name: values[0]}):
        return False
    least, greatest = sorted((values[1], values[-1]))
    return undecided(condition, {name: range(least, greatest + 1)}).is_universe


def solved_for(form: Affine, name: str) -> tuple[bool, Affine]:
    """Whether the inequality bounds `name` from below, and its start if so, or else its stop."""
    factor = form.coefficient(name)
    rest = form - Affine.of(name) * factor
    return (True, (-rest + (factor - 1)) // factor) if factor > 0 else (False, rest // -factor + 1)


def period_of(axis: str, forms: Iterable[Affine]) -> int:
    """After how many steps of `axis` all the divisions that it takes part in repeat."""
    return lcm(*(d.divisor for form in forms for d in form.divisions if axis in d.numerator.names))


def narrow_windows(guards: Iterable[Affine]) -> list[tuple[Affine, int]]:
    """The inequalities that another one keeps to a few values, each with how many."""
    tight = [Constraint(guard).tightened().value for guard in guards]
    widths = ((guard, guard + other) for guard in tight for other in tight)
    return [
        (guard, w.constant + 1) for guard, w in widths if w.is_constant and 0 <= w.constant < TUNING.window
    ]
