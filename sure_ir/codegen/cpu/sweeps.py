"""A uniform recurrence, time step by time step, keeping only the steps that are still read.

A tile carries a thin slab through many steps while it is in the cache. Each step lags the one before by
as far as its taps reach, so a slab needs only those before it; tiles on one wave are independent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod

from sure_ir.codegen.cpu.arrays import Homes, box_for, union_of
from sure_ir.codegen.cpu.independent import build_independent
from sure_ir.codegen.cpu.machine import Machine
from sure_ir.codegen.cpu.pointwise import block_of
from sure_ir.codegen.cpu.ranges import Range, Region
from sure_ir.codegen.cpu.tasks import task_sizes, tasks
from sure_ir.codegen.cpu.wavefronts import Wavefronts
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Definition

_WAVE, _BAND, _SLAB, _LAG = "wave%", "band%", "slab%", "lag%"
_SLAB_ROWS = 8
_FIRST_LEVEL_BYTES = 2**14
_LAST_LEVEL_SHARE = 8
"""A core's part of the last cache, in units of its own."""
_TILE_POINTS = 2**19


@dataclass(frozen=True)
class _Tiling:
    steps: int
    rows: int
    slabs: int
    """A task takes `steps` steps on each of so many slabs of `rows` rows."""


def build_sweeps(machine: Machine, plan: Wavefronts) -> None:
    region = Region(machine, plan.indices, union_of(plan.definitions))
    free, extents = plan.indices[: plan.free], region.extents()
    sizes = {} if machine.is_threaded else task_sizes(free, extents, {}, prod(extents.values()))
    with (
        tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner,
        ExitStack() as stack,
    ):
        periods = {n: Affine.of(1) for n in range(plan.free)}
        periods |= {plan.free + 1: plan.diagonals} if plan.diagonals else {}
        storage, point_bytes = {}, 0
        for name in dict.fromkeys(d.target for d in plan.definitions if not d.is_output):
            own = [d for d in plan.definitions if d.target == name and not d.is_output]
            reach = max(
                -link.offset[plan.free] for link in plan.links if plan.definitions[link.source] in own
            )
            storage[name] = stack.enter_context(
                box_for(machine, own, periods | {plan.free: Affine.of(reach + 1)})
            )
            point_bytes += (reach + 1) * ex.ELEMENT_BYTES[own[0].body.type]
        values: dict[str, Affine] = {}
        for span in Region(
            machine, plan.indices, union_of(plan.definitions) & block_of(corner, sizes)
        ).ranges(free):
            span = span.at(values)
            values[span.name] = stack.enter_context(machine.each(span.name, span.starts, span.stops))
        homes, indices = Homes(storage), plan.indices[plan.free :]
        assignments = [
            replace(homes.assignment(d).substitute(values), indices=indices) for d in plan.definitions
        ]
        _Sweeps(machine, plan, assignments).build(_tiling(machine, plan, extents, point_bytes))


def _lags(plan: Wavefronts) -> tuple[list[int], int]:
    """How many rows each definition stays behind within a step, and each step behind the one before."""
    time, row = plan.free, plan.free + 1
    lags = [0] * len(plan.definitions)
    for link in sorted(plan.links, key=lambda link: link.reader):
        if not link.offset[time] and link.source < link.reader:
            lags[link.reader] = max(lags[link.reader], lags[link.source] + link.offset[row])
    return lags, max(lags) + max(abs(link.offset[row]) for link in plan.links)


def _tiling(
    machine: Machine, plan: Wavefronts, extents: Mapping[str, int], point_bytes: int
) -> _Tiling | None:
    """None if everything stays in the cache as it is."""
    _, row, *inner = plan.indices[plan.free :]
    row_points, lag = prod(extents[name] for name in inner), max(1, _lags(plan)[1])
    budget = machine.target.l2_bytes // 2
    if extents[row] * row_points * point_bytes <= (budget if inner else _FIRST_LEVEL_BYTES):
        return None
    if inner:
        window = budget // (row_points * point_bytes)
        window *= _LAST_LEVEL_SHARE if window < _SLAB_ROWS + 4 * lag else 1
        rows = max(_SLAB_ROWS, window // 4 // _SLAB_ROWS * _SLAB_ROWS)
        steps = max(2, (window - rows) // lag)
    else:
        rows = max(256, _FIRST_LEVEL_BYTES // point_bytes // 256 * 256)
        steps = max(2, rows // 4 // lag)
    return _Tiling(steps, rows, max(1, _TILE_POINTS // (steps * rows * row_points)))


class _Sweeps:
    def __init__(self, machine: Machine, plan: Wavefronts, assignments: Sequence[Definition]) -> None:
        self._machine, self._timed, self._assignments = machine, plan.timed, assignments
        self._indices = assignments[0].indices
        self._lags, self._step_lag = _lags(plan)
        self._points = Region(machine, self._indices, union_of(assignments))

    def build(self, tiling: _Tiling | None) -> None:
        machine, (time, row, *_) = self._machine, self._indices
        times, rows = self._points.ranges([time, row])
        if tiling is None:
            with machine.each(time, times.starts, times.stops) as now:
                self._step(now, rows, [Domain()] * len(self._lags))
            return
        wave, band, slab, lag, t, i = variables([_WAVE, _BAND, _SLAB, _LAG, time, row])
        places = (
            t - band * tiling.steps,
            i + t * self._step_lag + lag - slab * tiling.rows,
            slab - (wave - band) * tiling.slabs,
            lag,
        )
        sizes = map(Affine.of, (tiling.steps, tiling.rows, tiling.slabs, max(self._lags) + 1))
        domain = Domain.box(places, sizes) & Domain.where(*times.constraints, *rows.constraints)
        order = (_WAVE, _BAND, _SLAB, time)
        waves, bands, slabs, steps = Region(machine, (*order, row, _LAG), domain).ranges(order)
        with machine.each(waves.name, waves.starts, waves.stops) as number, ExitStack() as loops:
            values = {_WAVE: number}
            if machine.is_threaded:
                inner = [bands, slabs, steps]
            else:
                values |= loops.enter_context(tasks(machine, [(bands.at(values), 1)]))
                inner = [slabs, steps]
            for span in inner:
                span = span.at(values)
                values[span.name] = loops.enter_context(machine.each(span.name, span.starts, span.stops))
            first = values[_SLAB] * tiling.rows - values[time] * self._step_lag
            self._step(
                values[time], rows, [block_of({row: first - lag}, {row: tiling.rows}) for lag in self._lags]
            )

    def _step(self, now: Affine, rows: Range, slabs: Sequence[Domain]) -> None:
        machine, (time, row, *_) = self._machine, self._indices
        values = {time: now}
        with ExitStack() as loops:
            if self._timed == 2:
                within = Domain.where(*rows.at(values).constraints) & slabs[0]
                span = Region(machine, [row], within).bounds(row)
                values[row] = loops.enter_context(machine.each(row, span.starts, span.stops))
                slabs = [Domain()] * len(slabs)
            for assignment, slab in zip(self._assignments, slabs, strict=True):
                part = replace(
                    assignment, indices=self._indices[self._timed :], domain=assignment.domain & slab
                )
                build_independent(machine, part.substitute(values))
