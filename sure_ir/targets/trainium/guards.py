"""Tile sizes, and the conditions that clip tiles. An inequality is a form that must be at least 0."""

from __future__ import annotations

from collections.abc import Iterable

from sure_ir.analysis.intervals import Ranges, interval
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)


def even_size(extent: int, limit: int) -> int:
    """The size that cuts `extent` into the fewest parts of at most `limit`, as alike as possible."""
    return ceil_div(extent, ceil_div(extent, limit))


def inequalities(constraints: Conjunction) -> list[Affine]:
    return [form for constraint in constraints for form in constraint.inequalities()]


def where(forms: Iterable[Affine]) -> Domain:
    return Domain.where(*map(Constraint, dict.fromkeys(forms)))


def undecided(domain: Domain, ranges: Ranges) -> Domain:
    """`domain` without the constraints and pieces that `ranges` decide."""

    def holds(constraint: Constraint) -> bool:
        return all(interval(form, ranges).start >= 0 for form in constraint.inequalities())

    possible = (p for p in domain.pieces if all(interval(f, ranges).stop > 0 for f in inequalities(p)))
    pieces = tuple(dict.fromkeys(tuple(c for c in piece if not holds(c)) for piece in possible))
    return Domain() if () in pieces else Domain(pieces)


def solved_for(form: Affine, name: str) -> tuple[bool, Affine]:
    """Whether the inequality bounds `name` from below, and its start if so, or else its stop."""
    factor = form.coefficient(name)
    rest = form - Affine.of(name) * factor
    return (True, (-rest + (factor - 1)) // factor) if factor > 0 else (False, rest // -factor + 1)
