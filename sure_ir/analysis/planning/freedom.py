"""The directions in which the points of a definition still vary, inside the loops chosen so far."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import islpy as isl

from sure_ir.analysis.sets import DIM
from sure_ir.analysis.vectors import primitive
from sure_ir.dialects.affine import Affine


@dataclass(frozen=True)
class Freedom:
    indices: tuple[str, ...]
    directions: tuple[tuple[int, ...], ...]
    """A basis of the differences between points."""

    @staticmethod
    def of(indices: tuple[str, ...], points: isl.Set) -> Freedom:
        axes = range(len(indices))
        if points.is_empty():
            return Freedom(indices, ())
        freedom = Freedom(indices, tuple(tuple(int(m == n) for m in axes) for n in axes))
        for equality in points.affine_hull().remove_divs().get_constraints():
            freedom = freedom._orthogonal([equality.get_coefficient_val(DIM, n).to_python() for n in axes])
        return freedom

    @property
    def rank(self) -> int:
        return len(self.directions)

    def moves(self, form: Affine) -> bool:
        """Whether `form` may differ between the points."""
        divided = (atom.numerator for atom, _ in form.terms if not isinstance(atom, str))
        return any(self._slopes(self._normal(form))) or any(map(self.moves, divided))

    def fixing(self, forms: Iterable[Affine]) -> Freedom:
        """What is left among points that agree on `forms`."""
        freedom = self
        for form in forms:
            if not any(map(form.divides, self.indices)):
                freedom = freedom._orthogonal(self._normal(form))
        return freedom

    def _normal(self, form: Affine) -> list[int]:
        return [form.coefficient(name) for name in self.indices]

    def _slopes(self, normal: Sequence[int]) -> list[int]:
        return [sum(a * b for a, b in zip(normal, direction, strict=True)) for direction in self.directions]

    def _orthogonal(self, normal: Sequence[int]) -> Freedom:
        slopes = self._slopes(normal)
        pivot = next((n for n, slope in enumerate(slopes) if slope), None)
        if pivot is None:
            return self
        directions = []
        for n, direction in enumerate(self.directions):
            if n != pivot:
                pairs = zip(direction, self.directions[pivot], strict=True)
                combined = [a * slopes[pivot] - b * slopes[n] for a, b in pairs]
                directions.append(primitive(combined))
        return Freedom(self.indices, tuple(directions))
