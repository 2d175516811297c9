"""A uniform recurrence, time step by time step, keeping only the steps that are still read.

A tile carries a thin slab through many steps while it is in the cache. Each step lags the one before by
as far as its taps reach, so a slab needs only those before it; tiles on one wave are independent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from sure_ir.analysis.recurrences.wavefronts import Wavefronts
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import Homes, Layout, layout_of, union_of
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import block_of
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.shared_loops import build_step
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.cpu.methods.wavefront_method import enter, shared_problems

_WAVE, _BAND = "wave%", "band%"
_SLABS, _LAGS = ("slab%", "strip%"), ("lag%", "strip lag%")


@dataclass(frozen=True)
class Tiling:
    """A task takes `steps` steps on so many `slabs` of the first index of space, and on all of the next."""

    steps: int
    sizes: tuple[int, ...]
    """Of a slab, along the first one or two indices of space."""
    slabs: int


def depths_of(plan: Wavefronts) -> dict[str, int]:
    """How many steps of each variable are kept. A point overwrites the oldest if it alone reads that."""
    depths = {definition.target: 1 for definition in plan.definitions if not definition.is_output}
    for link in plan.links:
        name, reader = plan.definitions[link.source].target, plan.definitions[link.reader]
        is_own = reader.target == name and not reader.is_output and not any(link.offset[plan.free + 1 :])
        # A reduction may keep its partial results in the cell that it computes.
        in_place = is_own and not any(isinstance(node, ex.Reduce) for node in ex.walk(reader.body))
        depths[name] = max(depths[name], (not in_place) - link.offset[plan.free])
    return depths


def layouts_of(machine: Machine, plan: Wavefronts, periods: Mapping[int, Affine]) -> list[Layout]:
    """Time is folded, and so are the positions of `periods`."""
    return [
        layout_of(machine, own, {**periods, plan.free: Affine.of(depth)})
        for name, depth in depths_of(plan).items()
        for own in [[d for d in plan.definitions if d.target == name and not d.is_output]]
    ]


def lags_along(plan: Wavefronts, axis: int) -> tuple[list[int], int]:
    """How far each definition stays behind within a step, and each step behind the one before."""
    time, place = plan.free, plan.free + 1 + axis
    lags = [0] * len(plan.definitions)
    for link in sorted(plan.links, key=lambda link: link.reader):
        if not link.offset[time] and link.source < link.reader:
            lags[link.reader] = max(lags[link.reader], lags[link.source] + link.offset[place])
    return lags, max(lags) + max(abs(link.offset[place]) for link in plan.links)


def ordered(plan: Wavefronts, tiling: Tiling | None) -> list[Definition]:
    """The definitions, each with the order in which `build_sweeps` runs it."""
    point, timed, result = variables(plan.indices), plan.basis.timed, []
    free, (time, *space) = point[: plan.free], point[plan.free :]
    for number, definition in enumerate(plan.definitions):
        tiles: list[Affine] = []
        if tiling:
            lags = [lags_along(plan, axis) for axis in range(len(tiling.sizes))]
            slabs = [
                (index + time * step_lag + (own[number] if timed == 1 else 0)) // size
                for index, size, (own, step_lag) in zip(space, tiling.sizes, lags, strict=False)
            ]
            band = time // tiling.steps
            tiles = [slabs[0] // tiling.slabs + band, band, *reversed(slabs)]
        outer = (*free, *tiles, time, *space[: timed - 1], Affine.of(number))
        order = (*outer, *space[timed - 1 :])
        parallel = (*range(plan.free), *([plan.free + 1] if tiling else []), *range(len(outer), len(order)))
        result.append(replace(definition, order=order, parallel=parallel))
    return result


def build_sweeps(
    machine: Machine, plan: Wavefronts, periods: Mapping[int, Affine], tiling: Tiling | None, task_count: int
) -> None:
    """The free indices are cut into `task_count` parts."""
    with ExitStack() as stack:
        problems = stack.enter_context(shared_problems(machine, plan, task_count))
        layouts = layouts_of(machine, plan, {**periods, **dict.fromkeys(range(plan.free), Affine.of(1))})
        homes = Homes(
            {layout.definition.target: stack.enter_context(layout.allocated(machine)) for layout in layouts}
        )
        values = enter(machine, stack, problems, {})
        indices, depths = plan.indices[plan.free :], depths_of(plan)
        needed = (_while_unwritten(d, indices[0], depths) for d in plan.definitions)
        assignments = [replace(homes.assignment(d).substitute(values), indices=indices) for d in needed]
        _Sweeps(machine, plan, assignments).build(tiling)


def _while_unwritten(definition: Definition, time: str, depths: Mapping[str, int]) -> Definition:
    """A border that stays the same needs no more writing once its cells come round again."""
    if definition.is_output or time in definition.body.names or len(definition.domain.pieces) != 1:
        return definition
    sides = (side for constraint in definition.domain.constraints() for side in constraint.inequalities())
    starts = [side for side in sides if side.coefficient(time) > 0 or side.divides(time)]
    if len(starts) != 1 or not starts[0].is_linear:
        return definition
    earlier = starts[0].substitute({time: Affine.of(time) - depths[definition.target]})
    return replace(definition, domain=definition.domain & Domain.where(Constraint(-earlier - 1)))


class _Sweeps:
    def __init__(self, machine: Machine, plan: Wavefronts, assignments: Sequence[Definition]) -> None:
        self._machine, self._plan, self._assignments = machine, plan, assignments
        self._indices = assignments[0].indices
        self._ranges = Region(machine, self._indices, union_of(assignments)).ranges(self._indices[:3])

    def build(self, tiling: Tiling | None) -> None:
        machine, (time, *space), (times, *_) = self._machine, self._indices, self._ranges
        if tiling is None:
            with machine.each(time, times.starts, times.stops) as now:
                self._step(now, self._assignments)
            return
        count = len(tiling.sizes)
        lags = [lags_along(self._plan, axis) for axis in range(count)]
        wave, band, t = variables([_WAVE, _BAND, time])
        places = [
            (t - band * tiling.steps, tiling.steps),
            (Affine.of(_SLABS[0]) - (wave - band) * tiling.slabs, tiling.slabs),
        ]
        for axis, (own, step_lag) in enumerate(lags):
            index, slab, lag = variables([space[axis], _SLABS[axis], _LAGS[axis]])
            places += [
                (index + t * step_lag + lag - slab * tiling.sizes[axis], tiling.sizes[axis]),
                (lag, max(own) + 1),
            ]
        domain = Domain.box((place for place, _ in places), (Affine.of(size) for _, size in places))
        domain &= Domain.where(*(c for span in self._ranges[: count + 1] for c in span.constraints))
        order = (_WAVE, _BAND, *reversed(_SLABS[:count]), time)
        waves, bands, *inner = Region(machine, (*order, *space[:count], *_LAGS[:count]), domain).ranges(order)
        # A step that ran twice would read cells that later steps have taken.
        inner[-2] = inner[-2].within((wave - band) * tiling.slabs, tiling.slabs)
        inner[-1] = inner[-1].within(band * tiling.steps, tiling.steps)
        with ExitStack() as loops:
            values = enter(machine, loops, [waves, bands] if machine.is_threaded else [waves], {})
            if _BAND not in values:
                values |= loops.enter_context(tasks(machine, [(bands.at(values), 1)]))
            values = enter(machine, loops, inner[:-1], values)
            start = values[_BAND] * tiling.steps

            def slab_of(position: int) -> Domain:
                firsts = (
                    values[slab] * size - t * step_lag - own[position]
                    for slab, size, (own, step_lag) in zip(_SLABS, tiling.sizes, lags, strict=False)
                )
                corner = {time: start, **dict(zip(space, firsts, strict=False))}
                return block_of(corner, dict(zip(corner, (tiling.steps, *tiling.sizes), strict=True)))

            assignments, tiles = self._assignments, [slab_of(n) for n in range(len(self._assignments))]
            now = enter(machine, loops, inner[-1:], values)[time]
            if self._plan.basis.timed == 2:
                first = values[_SLABS[0]] * tiling.sizes[0] - now * lags[0][1]
                self._step(now, assignments, (first, tiling.sizes[0]))
            else:
                self._step(
                    now,
                    [replace(a, domain=a.domain & tile) for a, tile in zip(assignments, tiles, strict=True)],
                )

    def _step(
        self, now: Affine, assignments: Sequence[Definition], slab: tuple[Affine, int] | None = None
    ) -> None:
        """Where diagonals run in order, `slab` is the first of them and their number."""
        machine, time, timed = self._machine, self._indices[0], self._plan.basis.timed
        values = {time: now}
        with ExitStack() as loops:
            if timed == 2:
                rows = self._ranges[1].within(*slab) if slab else self._ranges[1]
                values = enter(machine, loops, [rows], values)
            build_step(
                machine, [replace(a, indices=self._indices[timed:]).substitute(values) for a in assignments]
            )
