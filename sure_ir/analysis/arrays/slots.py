"""The points of a system, seen as the slots of the cells of a folding."""

from __future__ import annotations

from collections.abc import Sequence

import islpy as isl

from sure_ir.analysis.arrays.coordinates import Route
from sure_ir.analysis.arrays.folding import Folding
from sure_ir.analysis.sets import DIM, Forms, Polyhedra
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.array.design import Cell, Design


class Slots:
    """Sets here are over the axes of `outline`, and then its counters."""

    def __init__(self, name: str, folding: Folding, indices: Sequence[str], point: Forms) -> None:
        """`point` is over the coordinates of the folding's axes, the last along the projection."""
        self._folding, self._polyhedra = folding, Polyhedra()
        axes = folding.axes
        labels = [_label(axis.row, indices, n) for n, axis in enumerate(axes)]
        cells = {f"cell_{label}": a.cells for label, a in zip(labels, axes, strict=True)}
        tiles = {f"tile_{label}": a.tiles for label, a in zip(labels, axes, strict=True)}
        inners = {f"inner_{label}": a.block for label, a in zip(labels, axes, strict=True)}
        self._tile, self._cell, self._inner = (
            [Affine.of(digit if extent > 1 else 0) for digit, extent in digits.items()]
            for digits in (tiles, cells, inners)
        )
        step = Affine.of("step") + folding.first_step
        step -= sum(
            (inner * slant for inner, slant in zip(self._inner, folding.slants, strict=True)), Affine()
        )
        digits = zip(axes, self._tile, self._cell, self._inner, strict=True)
        coordinates = [(tile * a.cells + cell) * a.block + inner for a, tile, cell, inner in digits]
        values = {f"axis {n}": form for n, form in enumerate([*coordinates, step // folding.stride])}
        counters = [*(list(tiles.items())[n] for n in folding.order), ("step", folding.steps)]
        self.outline = Design(
            name,
            {axis: extent for axis, extent in cells.items() if extent > 1},
            self._physical(folding.skew),
            dict(counters) | {inner: extent for inner, extent in inners.items() if extent > 1},
            folding.period,
            tuple(form.substitute(values) for form in point),
        )
        extents = {**self.outline.axes, **self.outline.counters}
        self.names = tuple(extents)
        self.box = self.set(Domain.box(variables(extents), map(Affine.of, extents.values())))
        self.used = self.box.intersect(self.set(Domain.where(Constraint(step % folding.stride, True))))
        """The slots that stand for a point, in the domain or outside it."""
        self._points = self.map(self.outline.point).intersect_domain(self.used)

    def set(self, domain: Domain) -> isl.Set:
        return self._polyhedra.set(self.names, domain)

    def map(self, forms: Sequence[Affine]) -> isl.Map:
        return self._polyhedra.map(self.names, forms)

    def of(self, points: isl.Set) -> isl.Set:
        return self._points.intersect_range(points).domain().coalesce()

    def domain(self, slots: isl.Set) -> Domain:
        return self._polyhedra.domain(slots, self.names, self.box)

    def cells(self, slots: isl.Set) -> Domain:
        """The cells that have one of these slots."""
        return self._polyhedra.domain(
            self._cells(slots), self.names[: len(self.outline.axes)], self._cells(self.box)
        )

    def _cells(self, slots: isl.Set) -> isl.Set:
        return slots.project_out(DIM, len(self.outline.axes), len(self.outline.counters))

    def condition(self, wanted: isl.Set, slots: isl.Set) -> Domain:
        """One that agrees with `wanted` on `slots`, and is constant in each cell where it can be."""
        axes, concerned = tuple(self.outline.axes), self._cells(slots)
        sometimes = self._cells(slots.intersect(wanted))
        always = sometimes.subtract(self._cells(slots.subtract(wanted)))
        mixed = sometimes.subtract(always)
        pieces = self._polyhedra.domain(always, axes, concerned).pieces
        if not mixed.is_empty():
            there = slots.intersect(mixed.add_dims(DIM, len(self.outline.counters)))
            where = self._polyhedra.domain(mixed, axes, concerned.subtract(always))
            pieces += (where & self._polyhedra.domain(wanted, self.names, there)).pieces
        return Domain(pieces)

    def reached_by(self, route: Route) -> isl.Set:
        """The slots that read along `route`: those whose digits allow its carries."""
        before, extents = [], []
        for axis, step, cell, inner in zip(self._folding.axes, route, self._cell, self._inner, strict=True):
            before += [cell - step.cell, inner - step.inner]
            extents += [Affine.of(axis.cells), Affine.of(axis.block)]
        return self.set(Domain.box(before, extents))

    def direction(self, route: Route) -> Cell:
        return self._physical([step.cell for step in route])

    def _physical(self, entries: Sequence[int]) -> Cell:
        return tuple(entry for entry, axis in zip(entries, self._folding.axes, strict=True) if axis.cells > 1)


def _label(row: Sequence[int], indices: Sequence[str], position: int) -> str:
    used = [index for index, entry in zip(indices, row, strict=True) if entry]
    return used[0] if len(used) == 1 else str(position)
