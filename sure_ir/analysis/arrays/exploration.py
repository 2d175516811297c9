"""Comparing the fixed arrays of one system: projections, schedules and shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.analysis.arrays.fixed import ArrayDesigner, FixedArray, cell_program
from sure_ir.analysis.arrays.folding import Folding
from sure_ir.analysis.arrays.mapping import directions, place
from sure_ir.analysis.arrays.request import ArrayRequest
from sure_ir.analysis.geometry import Point
from sure_ir.analysis.vectors import dot
from sure_ir.diagnostics import SureError, UsageError, handling
from sure_ir.dialects.array.design import MOST_CELLS
from sure_ir.dialects.model import System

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
        array = self.array
        return array.design.cycles, prod(array.size), array.buffer_words, len(array.design.streams)


def best_projection(system: System, request: ArrayRequest) -> Point:
    """The one that is fastest at the size of the request. All of the system's sizes are numbers."""
    timed = (
        (designer.fold(request.size, request.interleave).rough_cycles, n, each.projection)
        for n, (each, designer) in enumerate(_designers(system, [request]))
    )
    return min(timed)[2] or ()


def explore(system: System, request: ArrayRequest, budget: int) -> list[Candidate]:
    """Fastest first. None is as good as another in cycles, cells, buffers and streams at once."""
    if not 0 < budget <= MOST_CELLS:
        raise UsageError(f"a budget lies between 1 and {MOST_CELLS:,} cells, unlike {budget:,}")
    rules = [request, replace(request, flux=False)] if request.searches(system) else [request]
    foldings: list[tuple[ArrayRequest, ArrayDesigner, Folding]] = [
        (replace(each, size=size), designer, designer.fold(size, each.interleave))
        for each, designer in _designers(system, rules)
        for size in _shapes(designer.extents, budget)
    ]
    foldings.sort(key=lambda entry: entry[2].rough_cycles)
    built = (Candidate(each, designer.build(folding)) for each, designer, folding in foldings[:_MOST_BUILT])
    kept: list[Candidate] = []
    for candidate in sorted(built, key=lambda candidate: candidate.costs):
        if not any(all(a <= b for a, b in zip(k.costs, candidate.costs, strict=True)) for k in kept):
            kept.append(candidate)
    return kept


def _designers(system: System, rules: Sequence[ArrayRequest]) -> list[tuple[ArrayRequest, ArrayDesigner]]:
    """One for each projection and each distinct schedule for it."""
    program: CellProgram = cell_program(system)
    found: dict[tuple[Point, Point], tuple[ArrayRequest, ArrayDesigner]] = {}
    for request in rules:
        for direction in [request.projection] if request.projection else dict.fromkeys(directions(system)):
            each = replace(request, projection=direction)
            with handling(lambda remark: None):
                schedule = each.schedule(system)
            if fault := schedule.fault:
                raise SureError(fault.message, fault.location, fault.hint)
            is_usable = request.projection or schedule.tau is None or dot(schedule.tau, direction)
            if is_usable and (key := (direction, schedule.tau or ())) not in found:
                placement = place(schedule.applied_to(system), direction)
                found[key] = each, ArrayDesigner("candidate", placement, request.latencies, program)
    if not found:
        raise SureError("no projection suits a tau of zeros", system.location, "leave the tau to the search")
    return list(found.values())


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
