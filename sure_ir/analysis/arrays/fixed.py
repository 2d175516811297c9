"""An array with a given number of cells, for a problem of any size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod

import islpy as isl

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.arrays.construction import Construction
from sure_ir.analysis.arrays.folding import Folder, Folding
from sure_ir.analysis.arrays.latencies import operator_latencies
from sure_ir.analysis.arrays.mapping import place
from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.arrays.request import ArrayRequest
from sure_ir.analysis.arrays.slots import Slots
from sure_ir.analysis.geometry import Geometry
from sure_ir.analysis.sets import bounded
from sure_ir.diagnostics import Location, SureError, UsageError
from sure_ir.dialects.array.design import MOST_CELLS, Cell, Design, Link, bits_of, source_of
from sure_ir.dialects.model import System

_MOST_UNASKED = 1024


@dataclass(frozen=True)
class FixedArray:
    placement: Placement
    folding: Folding
    design: Design
    busy: int
    """The points that have an equation."""

    @property
    def size(self) -> tuple[int, ...]:
        """The cells along each axis of the allocation."""
        return tuple(axis.size for axis in self.folding.axes)

    @property
    def buffer_words(self) -> int:
        return sum(far for cells in self.storage.values() for _, far in cells.values())

    @property
    def buffer_bits(self) -> int:
        widths = {name: bits_of(variable.value.type) for name, variable in self.design.variables.items()}
        return sum(far * widths[name] for name, cells in self.storage.items() for _, far in cells.values())

    @property
    def utilisation(self) -> float:
        return self.busy / (prod(self.size) * self.design.cycles)

    @cached_property
    def storage(self) -> dict[str, dict[Cell, tuple[int, int]]]:
        """For each variable and cell, the words on its links: within a tile, and further for later tiles."""
        design = self.design
        storage: dict[str, dict[Cell, tuple[int, int]]] = {name: {} for name in design.variables}
        for cell, contents in design.contents.items():
            for link in (node for node in contents if isinstance(node, Link)):
                cells, source, depth = storage[link.variable], source_of(link, cell), design.depth(link)
                near, far = cells.get(source, (0, 0))
                cells[source] = near if link.crosses_tiles else max(near, depth), max(far, depth)
        return {
            name: {c: (near, far - near) for c, (near, far) in cells.items()}
            for name, cells in storage.items()
        }


def cell_program(system: System) -> CellProgram:
    if system.symbols:
        raise UsageError(
            f"a fixed array is built for one problem size, so '{system.symbols[0]}' cannot be symbolic",
            system.location,
            f"give it a value, as in -D {system.symbols[0]}=64",
        )
    with bounded("map to an array", system.location):
        program = CellProgram(Geometry(system))
    if not program.roots:
        raise SureError("this system writes no output, so an array has nothing to do", system.location)
    return program


def fixed_array(name: str, system: System, request: ArrayRequest) -> FixedArray:
    """`system` has its times."""
    system = system.specialized()
    program = cell_program(system)
    designer = ArrayDesigner(name, place(system, request.projection), request, program)
    return designer.build(designer.fold(request.size))


class ArrayDesigner:
    """Fixed arrays of any size for one projection and schedule."""

    def __init__(self, name: str, placement: Placement, request: ArrayRequest, program: CellProgram) -> None:
        self._name, self._placement, self._program = name, placement, program
        self._latencies = request.latencies
        with bounded("fold onto an array", program.system.location):
            self._folder = Folder(program, placement, request)
        self.coordinates = self._folder.coordinates

    def fold(self, size: Sequence[int] | None) -> Folding:
        """Without a `size`, the two longest axes get a cell for each processor."""
        coordinates, location = self.coordinates, self._program.system.location
        first, *others = sorted(
            arrangements(size, coordinates.extents, location), key=coordinates.least_cycles
        )
        with bounded("fold onto an array", location):
            best = self._folder.fold(first)
            for sizes in others:
                if coordinates.least_cycles(sizes) < best.rough_cycles:
                    best = min(best, self._folder.fold(sizes), key=lambda f: f.rough_cycles)
        return best

    def build(self, folding: Folding) -> FixedArray:
        program = self._program
        with bounded("fold onto an array", program.system.location):
            if folding.reread:
                program = CellProgram(program.geometry, folding.reread, folding.tile(program.indices))
            latencies = operator_latencies(program, self._latencies)
            slots = Slots(self._name, folding, program.indices, self._folder.point())
            design = Construction(program, folding, slots, latencies, self._count).design()
            return FixedArray(self._placement, folding, design, self._busy)

    @cached_property
    def _busy(self) -> int:
        points = self._program.points.subtract(self._program.points)
        for root in self._program.variables.values():
            points = points.union(root.points).coalesce()
        return self._count(points)

    def _count(self, points: isl.Set) -> int:
        return int(self._placement.count(points) or 0)


def arrangements(
    size: Sequence[int] | None, extents: Sequence[int], location: Location | None
) -> Iterator[list[int]]:
    """With fewer sizes than axes, each way to place them in order. The other axes have one cell."""
    if size is None:
        longest = sorted(range(len(extents)), key=lambda axis: -extents[axis])[:2]
        size = [extent if axis in longest else 1 for axis, extent in enumerate(extents)]
        if prod(size) > _MOST_UNASKED:
            message = f"without a size this array would have {prod(size):,} cells, one for each processor"
            raise UsageError(message, location, "give one, as in size=16,16 or --size 16,16")
    example = f"as in {','.join(['4'] * min(2, len(extents))) or 1}"
    if any(cells < 1 for cells in size):
        raise UsageError("an array has at least one cell along each axis", location, f"give a size {example}")
    given = [cells for cells in size if cells > 1]
    if len(given) > min(2, len(extents)):
        message = (
            "a system with one index has an array of a single cell",
            f"an array for a system with two indices has one dimension, not {len(given)}",
            f"an array has one or two dimensions, not {len(given)}",
        )[min(2, len(extents))]
        raise UsageError(message, location, f"give a size {example}")
    if prod(size) > MOST_CELLS:
        message = f"an array may have {MOST_CELLS:,} cells, not {prod(size):,}"
        raise UsageError(message, location, f"give a smaller size, {example}")
    if len(size) == len(extents):
        yield list(size)
        return
    for chosen in combinations(range(len(extents)), len(given)):
        yield [dict(zip(chosen, given, strict=True)).get(axis, 1) for axis in range(len(extents))]
