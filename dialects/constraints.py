"""Constraints spelt as people write them, for both the dialect's syntax and the language."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sure_ir.dialects.affine import Affine, Conjunction, Constraint

Comparison = list[Affine | str]
"""Expressions with an operator between each two: `[0, "<=", i, "<", N]`."""


def compare(left: Affine, operator: str, right: Affine) -> Constraint:
    if operator in ("=", "=="):
        return Constraint(left - right, is_equality=True)
    difference = right - left if operator.startswith("<") else left - right
    return Constraint(difference if operator.endswith("=") else difference - 1)


def upright(constraint: Constraint, indices: Sequence[str]) -> Constraint:
    """An equality reads best with a positive factor on its first index."""
    leading = next(filter(None, map(constraint.value.coefficient, indices)), 0)
    return Constraint(-constraint.value, True) if constraint.is_equality and leading < 0 else constraint


def comparisons(constraints: Conjunction, indices: Sequence[str]) -> list[Comparison]:
    """The constraints in order, with a lower bound and the upper bound after it joined in a chain."""
    result: list[Comparison] = []
    position = 0
    while position < len(constraints):
        chain = _chain(*constraints[position : position + 2], indices=indices)
        result.append(chain or _single(constraints[position], indices))
        position += 2 if chain else 1
    return result


def spell(comparison: Comparison, form: Callable[[Affine], str], equals: str) -> str:
    words = (form(p) if isinstance(p, Affine) else equals if p == "=" else p for p in comparison)
    return " ".join(words)


def _upper_bound(bound: Affine) -> Comparison:
    """The rest of `... <= bound`, strict where that reads better."""
    return ["<", bound + 1] if bound.constant < 0 and not bound.is_constant else ["<=", bound]


def _chain(
    lower: Constraint, upper: Constraint | None = None, *, indices: Sequence[str]
) -> Comparison | None:
    if upper is None or lower.is_equality or upper.is_equality:
        return None
    for name in reversed(indices):
        index = Affine.of(name)
        start, last = index - lower.value, upper.value + index
        if name not in start.names | last.names:
            return [start, "<=", index, *(["<", last + 1] if last.is_constant else _upper_bound(last))]
    return None


def _single(constraint: Constraint, indices: Sequence[str]) -> Comparison:
    value = constraint.value
    moving = Affine(tuple((a, c) for a, c in value.terms if not isinstance(a, str) or a in indices))
    used = [name for name in indices if value.coefficient(name)]
    if constraint.is_equality and len(used) > 1 and value.coefficient(used[-1]) == 1:
        return [Affine.of(used[-1]), "=", Affine.of(used[-1]) - value]
    if constraint.is_equality:
        left = value - value.constant if moving.is_constant else moving
        return [left, "=", left - value]
    if moving.is_constant:
        moving = value - value.constant
    subtracted = Affine(tuple((atom, -c) for atom, c in moving.terms if c < 0))
    if not subtracted.is_constant:
        return [subtracted, *_upper_bound(value + subtracted)]
    return [moving, ">=", moving - value]
