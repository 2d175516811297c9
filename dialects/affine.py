"""Quasi-affine expressions and integer sets over named indices and parameters.

These are plain, hashable values. The ops store them as builtin affine maps and sets, and the
analyses turn them into isl objects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any, Final


@dataclass(frozen=True)
class Division:
    """The floor of `numerator / divisor`, or the remainder that goes with it, which is never negative."""

    numerator: Affine
    divisor: int
    remainder: bool = False


Atom = str | Division


class Affine:
    """An integer combination of names and divisions, plus a constant. Terms keep the order written."""

    # A compilation makes these by the million, and a frozen dataclass takes three times as long to build.
    __slots__ = ("_hash", "_names", "constant", "terms")

    def __init__(self, terms: tuple[tuple[Atom, int], ...] = (), constant: int = 0) -> None:
        self.terms: Final = terms
        self.constant: Final = constant
        self._hash: int | None = None
        self._names: frozenset[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A hash holds only in the process that made it."""
        return Affine, (self.terms, self.constant)

    @staticmethod
    def of(value: Affine | int | str) -> Affine:
        if isinstance(value, Affine):
            return value
        return Affine(((value, 1),)) if isinstance(value, str) else Affine((), value)

    @staticmethod
    def sum(terms: Iterable[tuple[Atom, int]], constant: int = 0) -> Affine:
        merged: dict[Atom, int] = {}
        for atom, coefficient in terms:
            merged[atom] = merged.get(atom, 0) + coefficient
        return Affine(tuple([term for term in merged.items() if term[1]]), constant)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Affine)
            and self.constant == other.constant
            and (self.terms == other.terms or set(self.terms) == set(other.terms))
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms), self.constant))
        return self._hash

    def __index__(self) -> int:
        """So that the extents of a signature can serve as a shape."""
        if self.terms:
            raise TypeError(f"{self} is not a fixed number: it depends on {', '.join(sorted(self.names))}")
        return self.constant

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        return Affine.sum(self.terms + other.terms, self.constant + other.constant)

    __radd__ = __add__

    def __mul__(self, factor: int) -> Affine:
        return Affine(tuple([(a, c * factor) for a, c in self.terms if factor]), self.constant * factor)

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    def __floordiv__(self, divisor: int) -> Affine:
        whole = Affine.sum(((a, c // divisor) for a, c in self.terms if c % divisor == 0))
        rest = Affine(tuple((a, c) for a, c in self.terms if c % divisor), self.constant)
        if rest.is_constant:
            return whole + rest.constant // divisor
        return whole + Affine(((Division(rest, divisor), 1),))

    def __mod__(self, divisor: int) -> Affine:
        terms: list[tuple[Atom, int]] = [(a, c) for a, c in self.terms if c % divisor]
        rest = Affine(tuple(terms), self.constant % divisor)
        return rest if rest.is_constant else Affine(((Division(rest, divisor, remainder=True), 1),))

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def is_linear(self) -> bool:
        return Division not in [type(atom) for atom, _ in self.terms]

    @property
    def names(self) -> frozenset[str]:
        if self._names is None:
            parts = [(a,) if isinstance(a, str) else a.numerator.names for a, _ in self.terms]
            self._names = frozenset().union(*parts)
        return self._names

    @property
    def divisions(self) -> frozenset[Division]:
        """Those inside others too."""
        outer = [atom for atom, _ in self.terms if isinstance(atom, Division)]
        return frozenset(outer).union(*[division.numerator.divisions for division in outer])

    def coefficient(self, name: str) -> int:
        """The factor of `name` outside any division."""
        for atom, coefficient in self.terms:
            if atom == name:
                return coefficient
        return 0

    def divides(self, name: str) -> bool:
        """Whether `name` occurs inside a division."""
        return any(not isinstance(a, str) and name in a.numerator.names for a, _ in self.terms)

    def substitute(self, values: Mapping[str, Affine]) -> Affine:
        if self.names.isdisjoint(values):
            return self
        terms: list[tuple[Atom, int]] = []
        constant = self.constant
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                value = values[atom] if atom in values else Affine.of(atom)
            else:
                numerator = atom.numerator.substitute(values)
                value = numerator % atom.divisor if atom.remainder else numerator // atom.divisor
            terms += [(a, c * coefficient) for a, c in value.terms]
            constant += value.constant * coefficient
        return Affine.sum(terms, constant)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The value at integers, or elementwise at NumPy arrays of them."""
        total: Any = self.constant
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                value = values[atom]
            else:
                numerator = atom.numerator.evaluate(values)
                value = numerator % atom.divisor if atom.remainder else numerator // atom.divisor
            total = total + coefficient * value
        return total

    def reach(self, reaches: Mapping[str, int]) -> int:
        """A bound on the magnitude of any sum of its terms, given one on each name."""
        total = abs(self.constant)
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                most = reaches[atom]
            else:
                most = atom.divisor if atom.remainder else atom.numerator.reach(reaches) // atom.divisor + 1
            total += abs(coefficient) * max(most, 1)
        return total

    def peak(self, reaches: Mapping[str, int]) -> int:
        """The same for every number on the way to its value, numerators and divisors included."""
        inner = (max(division.numerator.reach(reaches), division.divisor) for division in self.divisions)
        return max([self.reach(reaches), *inner])

    def format(self, spell: Callable[[str], str] = str, div: str = "div", times: str = "*") -> str:
        text = ""
        for atom, coefficient in self.terms:
            if isinstance(atom, str):
                factor = spell(atom)
            else:
                numerator = atom.numerator.format(spell, div, times)
                if atom.numerator.name is None:
                    numerator = f"({numerator})"
                factor = f"{numerator} {'mod' if atom.remainder else div} {atom.divisor}"
                if coefficient != 1 or len(self.terms) > 1 or self.constant:
                    factor = f"({factor})"
            if abs(coefficient) != 1:
                factor = f"{abs(coefficient)}{times}{factor}"
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + factor
        if text and self.constant:
            return f"{text} {'-' if self.constant < 0 else '+'} {abs(self.constant)}"
        return text or str(self.constant)

    @property
    def name(self) -> str | None:
        """The name, if this is nothing but one."""
        if len(self.terms) != 1 or self.constant:
            return None
        atom, coefficient = self.terms[0]
        return atom if isinstance(atom, str) and coefficient == 1 else None

    def __str__(self) -> str:
        return self.format()

    def __repr__(self) -> str:
        return f"Affine({self})"


def variables(names: Iterable[str]) -> tuple[Affine, ...]:
    return tuple(Affine.of(name) for name in names)


@dataclass(frozen=True)
class Constraint:
    """`value >= 0`, or `value == 0`."""

    value: Affine
    is_equality: bool = False

    def substitute(self, values: Mapping[str, Affine]) -> Constraint:
        return Constraint(self.value.substitute(values), self.is_equality)

    def holds(self, values: Mapping[str, Any]) -> Any:
        value = self.value.evaluate(values)
        return value == 0 if self.is_equality else value >= 0

    def inequalities(self) -> tuple[Affine, ...]:
        """Expressions that are all at least 0 just where the constraint holds."""
        return (self.value, -self.value) if self.is_equality else (self.value,)

    def tightened(self) -> Constraint:
        """The same integer points, with the common factor of the coefficients divided out."""
        factor = gcd(*(c for _, c in self.value.terms))
        if factor <= 1 or (self.is_equality and self.value.constant % factor):
            return self
        return Constraint(self.value // factor, self.is_equality)


Conjunction = tuple[Constraint, ...]


@dataclass(frozen=True)
class Domain:
    """The integer points that satisfy every constraint of at least one piece."""

    pieces: tuple[Conjunction, ...] = ((),)

    @staticmethod
    def where(*constraints: Constraint) -> Domain:
        return Domain((constraints,))

    @staticmethod
    def box(indices: Iterable[Affine], extents: Iterable[Affine]) -> Domain:
        """`0 <= index < extent` for each pair."""
        pairs = zip(indices, extents, strict=True)
        return Domain.where(*(Constraint(side) for i, n in pairs for side in (i, n - 1 - i)))

    @property
    def is_universe(self) -> bool:
        return () in self.pieces

    def constraints(self) -> Iterator[Constraint]:
        return (constraint for piece in self.pieces for constraint in piece)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(c.value.names for c in self.constraints()))

    def __and__(self, other: Domain) -> Domain:
        return Domain(tuple(tuple(dict.fromkeys(a + b)) for a in self.pieces for b in other.pieces))

    def complement(self) -> Domain:
        """The points outside. Its pieces may overlap."""
        outside = Domain()
        for piece in self.pieces:
            outside &= Domain(tuple((Constraint(-side - 1),) for c in piece for side in c.inequalities()))
        return outside

    def substitute(self, values: Mapping[str, Affine]) -> Domain:
        """Substitute, and settle the constraints that become constant."""
        if self.names.isdisjoint(values):
            return self
        pieces = [tuple(c.substitute(values) for c in piece) for piece in self.pieces]
        possible = (p for p in pieces if all(c.holds({}) for c in p if c.value.is_constant))
        return Domain(tuple(tuple(c for c in p if not c.value.is_constant) for p in possible))

    def contains(self, values: Mapping[str, Any]) -> Any:
        """Whether the point is inside; elementwise for NumPy arrays."""
        inside: Any = False
        for piece in self.pieces:
            in_piece: Any = True
            for constraint in piece:
                in_piece = in_piece & constraint.holds(values)
            inside = inside | in_piece
        return inside


def fresh_name(wanted: str, taken: Iterable[str]) -> str:
    used = set(taken)
    name, count = wanted, 0
    while name in used:
        count += 1
        name = f"{wanted}_{count}"
    return name
