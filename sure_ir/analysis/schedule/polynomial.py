"""Polynomials with rational coefficients, and their sums over ranges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import comb, lcm

from sure_ir.dialects.affine import Affine

Monomial = tuple[str, ...]
"""Sorted names, each as often as its power."""


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Monomial, Fraction]] = frozenset()

    @staticmethod
    def of(form: Affine | int) -> Polynomial:
        """`form` must have no divisions."""
        linear = Affine.of(form)
        terms = [((name,), Fraction(linear.coefficient(name))) for name in linear.names]
        return _collected([*terms, ((), Fraction(linear.constant))])

    def __add__(self, other: Polynomial) -> Polynomial:
        return _collected([*self.terms, *other.terms])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other.scaled(Fraction(-1))

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _collected((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in other.terms)

    def scaled(self, factor: Fraction) -> Polynomial:
        return _collected((monomial, coefficient * factor) for monomial, coefficient in self.terms)

    def substitute(self, name: str, value: Affine) -> Polynomial:
        total = Polynomial()
        for power, factor in self._by_power(name):
            for _ in range(power):
                factor *= Polynomial.of(value)
            total += factor
        return total

    def summed(self, name: str, first: Affine, last: Affine) -> Polynomial:
        """The sum over `first <= name <= last`, which must not be empty."""
        total = Polynomial()
        for power, factor in self._by_power(name):
            partial = _power_sum(power)
            total += factor * (partial.substitute(_END, last) - partial.substitute(_END, first - 1))
        return total

    def format(self, names: Sequence[str]) -> str:
        """Highest degree first, over a common denominator: `(N^3 - N)/6`."""
        denominator = lcm(*(coefficient.denominator for _, coefficient in self.terms))
        text = ""
        for monomial, coefficient in sorted(
            self.terms, key=lambda t: (-len(t[0]), sorted(map(names.index, t[0])))
        ):
            powers = Counter(sorted(monomial, key=names.index))
            factors = [name if power == 1 else f"{name}^{power}" for name, power in powers.items()]
            if (size := abs(coefficient * denominator)) != 1 or not factors:
                factors.insert(0, str(size))
            text += (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += "*".join(factors)
        return f"({text})/{denominator}" if denominator > 1 else text or "0"

    def _by_power(self, name: str) -> Iterable[tuple[int, Polynomial]]:
        for monomial, coefficient in self.terms:
            yield monomial.count(name), _collected([(tuple(n for n in monomial if n != name), coefficient)])


_END = "#"


def _collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    merged: dict[Monomial, Fraction] = {}
    for monomial, coefficient in terms:
        merged[monomial] = merged.get(monomial, 0) + coefficient
    return Polynomial(frozenset(term for term in merged.items() if term[1]))


@cache
def _power_sum(power: int) -> Polynomial:
    """`0^power + ... + end^power`, from the telescoping sum of `(x + 1)^(power + 1) - x^(power + 1)`."""
    total = Polynomial.of(1)
    for _ in range(power + 1):
        total *= Polynomial.of(Affine.of(_END) + 1)
    for lower in range(power):
        total -= _power_sum(lower).scaled(Fraction(comb(power + 1, lower)))
    return total.scaled(Fraction(1, power + 1))
