"""Builds isl's sets and forms from their coefficients, which is five times as quick as isl's parser."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, reduce
from math import gcd

import islpy as isl

from sure_ir import limits
from sure_ir.dialects.affine import Affine, Conjunction, Division, Domain

_KIND = isl.dim_type
_COLUMNS = _KIND.cst, _KIND.param, _KIND.set, _KIND.div
_QUICK_BITS = 20


class Frame:
    """A space whose parameters stand for `symbols` and whose dimensions stand for `indices`."""

    def __init__(self, symbols: Sequence[str], indices: Sequence[str]) -> None:
        self._symbol_count = len(symbols)
        self._width = 1 + len(symbols) + len(indices)
        self._column = {name: n for n, name in enumerate((*symbols, *indices), 1)}
        self._space = _space(len(symbols), len(indices))

    def set(self, domain: Domain) -> isl.Set:
        pieces = [isl.Set.from_basic_set(self._convex(piece)) for piece in domain.pieces]
        return reduce(isl.Set.union, pieces) if pieces else isl.Set.empty(self._space)

    def map(self, forms: Iterable[Affine]) -> isl.Map:
        values = isl.AffList.alloc(isl.DEFAULT_CONTEXT, 0)
        for form in forms:
            values = values.add(self._aff(form))
        return isl.Map.from_basic_map(isl.BasicMap.from_aff_list(self._space, values))

    def _convex(self, piece: Conjunction) -> isl.BasicSet:
        linear = [constraint for constraint in piece if constraint.value.is_linear]
        equalities = self._matrix([c.value for c in linear if c.is_equality])
        inequalities = self._matrix([c.value for c in linear if not c.is_equality])
        points = isl.BasicSet.from_constraint_matrices(self._space, equalities, inequalities, *_COLUMNS)
        for constraint in piece:
            if not constraint.value.is_linear:
                compare = isl.Aff.eq_basic_set if constraint.is_equality else isl.Aff.ge_basic_set
                points = points.intersect(compare(self._aff(constraint.value), self._aff(Affine())))
        return points

    def _matrix(self, forms: Sequence[Affine]) -> isl.Mat:
        matrix = isl.Mat.alloc(isl.DEFAULT_CONTEXT, 0, self._width).add_zero_rows(len(forms))
        for row, form in enumerate(forms):
            matrix = matrix.set_element_val(row, 0, _value(form.constant))
            for name, coefficient in form.terms:
                matrix = matrix.set_element_val(row, self._column[str(name)], _value(coefficient))
        return matrix

    def _aff(self, form: Affine) -> isl.Aff:
        total = isl.Aff.val_on_domain(isl.LocalSpace.from_space(self._space), _value(form.constant))
        for atom, coefficient in form.terms:
            if isinstance(atom, str):
                position = self._column[atom] - 1
                is_symbol = position < self._symbol_count
                place = (_KIND.param, position) if is_symbol else (_KIND.in_, position - self._symbol_count)
                total = total.add_coefficient_val(*place, _value(coefficient))
            else:
                _ration_operations(atom)
                numerator, divisor = self._aff(atom.numerator), _value(atom.divisor)
                part = numerator.mod_val(divisor) if atom.remainder else numerator.scale_down_val(divisor)
                total = total.add(part.floor().scale_val(_value(coefficient)))
        return total


@cache
def _space(symbols: int, indices: int) -> isl.Space:
    space = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, symbols, indices)
    for n in range(symbols):
        space = space.set_dim_name(_KIND.param, n, f"p{n}")
    return space


def _ration_operations(division: Division) -> None:
    """isl's budget counts operations, but those on the numbers that scrambled divisions breed are slow."""
    context = isl.DEFAULT_CONTEXT
    if _scrambled_bits(division) > max(_QUICK_BITS, division.divisor.bit_length()):
        context.set_max_operations(min(context.get_max_operations(), limits.SLOW_SOLVER_OPERATIONS))


def _scrambled_bits(division: Division) -> int:
    """The bits of the divisors in a nest such as `(5 * (i mod 7) + j) mod 11`, where no factor cancels."""
    inner = (
        _scrambled_bits(atom)
        for atom, factor in division.numerator.terms
        if not isinstance(atom, str) and abs(factor) > 1 and gcd(factor, division.divisor) == 1
    )
    return division.divisor.bit_length() + max(inner, default=0)


@lru_cache(maxsize=1024)
def _value(number: int) -> isl.Val:
    """islpy is slow to convert a Python integer, and takes one only if it fits a C long."""
    return isl.Val.int_from_si(isl.DEFAULT_CONTEXT, number) if abs(number) < 2**31 else isl.Val(str(number))
