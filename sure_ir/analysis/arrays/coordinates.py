"""The box of coordinates that a projection gives to the points of a system, and their digits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.geometry import Point, linear_form
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.vectors import dot


@dataclass(frozen=True)
class Step:
    """How the digits of a coordinate change from a value to its reader."""

    tile: int
    cell: int
    inner: int


Route = tuple[Step, ...]


@dataclass(frozen=True)
class Axis:
    """The coordinate `row.p - origin` is `(tile * cells + cell) * block + inner`."""

    row: Point
    origin: int
    extent: int
    size: int
    block: int = 1

    @property
    def cells(self) -> int:
        return min(self.size, -(-self.extent // self.block))

    @property
    def tiles(self) -> int:
        return -(-self.extent // (self.block * self.cells))

    def steps(self, vector: Point) -> Iterator[Step]:
        for inner, rest in _digits(dot(self.row, vector), self.block):
            yield from (Step(t, cell, inner) for cell, t in _digits(rest, self.cells) if abs(t) < self.tiles)


def _digits(distance: int, radix: int) -> list[tuple[int, int]]:
    """The changes of the last digit and of the rest, without and with a carry."""
    rest, digit = divmod(distance, radix)
    return [(digit, rest), (digit - radix, rest + 1)] if digit else [(0, rest)]


class Coordinates:
    """`axes` say which processor has a point, and `along` counts the points of one."""

    def __init__(self, program: CellProgram, placement: Placement) -> None:
        self._program = program
        self.axes = [self._axis(self._forward(row)) for row in placement.rows]
        self.along = self._shortest(self._axis(placement.along))

    @property
    def extents(self) -> list[int]:
        return [axis.extent for axis in self.axes]

    def least_cycles(self, sizes: Sequence[int]) -> int:
        """Under any schedule, with so many cells along each axis."""
        turns = (-(-extent // cells) for extent, cells in zip(self.extents, sizes, strict=True))
        return prod(turns) * self.along.extent

    def flows_back(self, row: Point) -> bool:
        return any(dot(row, vector) < 0 for vector in self._program.vectors.values())

    def _forward(self, row: Point) -> Point:
        opposite = tuple(-entry for entry in row)
        return opposite if self.flows_back(row) and not self.flows_back(opposite) else row

    def _axis(self, row: Point) -> Axis:
        points = self._program.points
        form = linear_form(points.get_space(), row)
        least, greatest = minimum(points, form).to_python(), maximum(points, form).to_python()
        return Axis(row, least, greatest - least + 1, 1)

    def _shortest(self, along: Axis) -> Axis:
        """Let each processor count from near its own first point, as in a band."""
        sheared = (
            self._axis(tuple(a + sign * b for a, b in zip(along.row, axis.row, strict=True)))
            for axis, sign in product(self.axes, (1, -1))
        )
        shorter = next((axis for axis in sheared if axis.extent < along.extent), None)
        return along if shorter is None else self._shortest(shorter)
