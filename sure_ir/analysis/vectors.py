"""Arithmetic on vectors of integers."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))


def primitive(vector: Sequence[int]) -> tuple[int, ...]:
    """The shortest vector in the same direction."""
    return tuple(entry // gcd(*vector) for entry in vector)


def level_step(a: int, b: int) -> tuple[int, ...]:
    """The shortest step `(x, y)`, with `x` not negative, that leaves `a*x + b*y` as it is."""
    return primitive((abs(b), -a if b > 0 else a))
