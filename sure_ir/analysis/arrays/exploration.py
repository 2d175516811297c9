"""Comparing the fixed arrays of one system: projections, schedules and shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.arrays.coordinates import Coordinates
from sure_ir.analysis.arrays.fixed import ArrayDesigner, FixedArray, arrangements, cell_program
from sure_ir.analysis.arrays.folding import Folding
from sure_ir.analysis.arrays.mapping import directions, place
from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.arrays.request import ArrayRequest
from sure_ir.analysis.geometry import Point
from sure_ir.analysis.schedule import Schedule
from sure_ir.analysis.sets import bounded
from sure_ir.analysis.vectors import dot, primitive
from sure_ir.diagnostics import SureError, UsageError, handling
from sure_ir.dialects.array.design import MOST_CELLS, bits_of
from sure_ir.dialects.model import System

_MOST_PROJECTIONS = 13
"""So many are scheduled: for three indices, every axis and diagonal."""
_SHAPES_EACH = 4
"""For each projection and schedule, so many shapes are timed."""
_MOST_BUILT = 24
"""So many of the fastest are designed in full, to count their streams and buffers."""


@dataclass(frozen=True)
class Candidate:
    request: ArrayRequest
    """It gives this array again."""
    array: FixedArray

    @property
    def costs(self) -> tuple[int, ...]:
        array, design = self.array, self.array.design
        traffic = sum(end.transfer.words * -(-bits_of(end.type) // 8) for end in design.ends)
        return design.cycles, prod(array.size), array.buffer_bits, len(design.streams), traffic


def best_projection(system: System, request: ArrayRequest) -> Point:
    """The one that is fastest at the size of the request. All of the system's sizes are numbers."""
    program, order = cell_program(system), list(directions(system))
    timed: list[tuple[int, int, Point]] = []
    bounds = _promising(
        program, request, lambda extents: arrangements(request.size, extents, system.location)
    )
    for direction, least in bounds.items():
        if timed and least > min(timed)[0]:
            break
        for _, designer in _designers(program, [replace(request, projection=direction)]):
            cycles = designer.fold(request.size).rough_cycles
            timed.append((cycles, order.index(direction), direction))
    return min(timed)[2]


def explore(system: System, request: ArrayRequest, budget: int) -> list[Candidate]:
    """Fastest first. None is as good as another in cycles, cells, buffers, streams and traffic at once."""
    if not 0 < budget <= MOST_CELLS:
        raise UsageError(f"a budget lies between 1 and {MOST_CELLS:,} cells, unlike {budget:,}")
    rules = [request, replace(request, flux=False)] if request.searches(system) else [request]
    program = cell_program(system)
    foldings: list[tuple[ArrayRequest, ArrayDesigner, Folding]] = [
        (replace(each, size=size), designer, designer.fold(size))
        for direction in _promising(program, request, lambda extents: _shapes(extents, budget))
        for each, designer in _designers(program, [replace(rule, projection=direction) for rule in rules])
        for size in _shapes(designer.coordinates.extents, budget)
    ]
    foldings.sort(key=lambda entry: entry[2].rough_cycles)
    built = (Candidate(each, designer.build(folding)) for each, designer, folding in foldings[:_MOST_BUILT])
    kept: list[Candidate] = []
    for candidate in sorted(built, key=lambda candidate: candidate.costs):
        if not any(all(a <= b for a, b in zip(k.costs, candidate.costs, strict=True)) for k in kept):
            kept.append(candidate)
    return kept


def _promising(
    program: CellProgram, request: ArrayRequest, shapes: Callable[[list[int]], Iterable[Sequence[int]]]
) -> dict[Point, int]:
    """Projections, each with the cycles that none of its `shapes` can beat, lowest first."""
    system = program.system
    usable = [request.projection] if request.projection else list(dict.fromkeys(directions(system)))
    if not (request.projection or request.searches(system)):
        tau = _schedule(system, request).tau
        if not (usable := [direction for direction in usable if tau is None or dot(tau, direction)]):
            hint = "leave the tau to the search"
            raise SureError("no projection suits a tau of zeros", system.location, hint)

    def least_cycles(direction: Point) -> int:
        direction = primitive(direction)
        with bounded("fold onto an array", system.location):
            coordinates = Coordinates(program, Placement(program.geometry, direction, {}, direction))
        return min(map(coordinates.least_cycles, shapes(coordinates.extents)))

    bounds = sorted(zip(usable, map(least_cycles, usable), strict=True), key=lambda pair: pair[1])
    return dict(bounds[:_MOST_PROJECTIONS])


def _schedule(system: System, request: ArrayRequest) -> Schedule:
    """The remarks wait for the array that is chosen."""
    with handling(lambda remark: None):
        schedule = request.schedule(system)
    if fault := schedule.fault:
        raise SureError(fault.message, fault.location, fault.hint)
    return schedule


def _designers(
    program: CellProgram, requests: Sequence[ArrayRequest]
) -> Iterable[tuple[ArrayRequest, ArrayDesigner]]:
    """One for each distinct schedule that these requests, for one projection, give."""
    found: dict[Point | None, tuple[ArrayRequest, ArrayDesigner]] = {}
    for request in requests:
        if (schedule := _schedule(program.system, request)).tau not in found:
            placement = place(schedule.applied_to(program.system), request.projection)
            found[schedule.tau] = request, ArrayDesigner("candidate", placement, request, program)
    return found.values()


def _shapes(extents: Sequence[int], budget: int) -> list[tuple[int, ...]]:
    """Those with the fewest tiles, and among them the squarest."""

    def cost(shape: tuple[int, ...]) -> tuple[int, int]:
        return prod(-(-extent // cells) for extent, cells in zip(extents, shape, strict=True)), sum(shape)

    return sorted(dict.fromkeys(_all_shapes(extents, budget)), key=cost)[:_SHAPES_EACH]


def _all_shapes(extents: Sequence[int], budget: int) -> Iterator[tuple[int, ...]]:
    def fitted(extent: int, most: int) -> int:
        """The fewest cells that need no more tiles."""
        return -(-extent // -(-extent // most))

    if len(extents) < 2:
        yield tuple(fitted(extent, budget) for extent in extents)
    for first, second in combinations(range(len(extents)), 2):
        for most in range(1, min(budget, extents[first]) + 1):
            cells = {first: fitted(extents[first], most)}
            cells[second] = fitted(extents[second], budget // cells[first])
            yield tuple(cells.get(axis, 1) for axis in range(len(extents)))
