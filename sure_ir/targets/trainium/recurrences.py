"""Orders stages. Those that depend on themselves become a scan, or a sweep along one index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sure_ir.analysis.graphs import components
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.intervals import hull, interval
from sure_ir.targets.trainium.scans import as_scan
from sure_ir.targets.trainium.stages import Stage, refusal

Positions = Mapping[str, int]
"""Which subscript of each variable a sweep runs along."""


@dataclass(frozen=True)
class Sweep:
    """Takes `steps` once for each of `values` in turn."""

    counter: str
    values: range
    steps: tuple[Stage | Sweep, ...]
    positions: Positions
    last: int
    """The subscript that the last turn writes."""


Step = Stage | Sweep


def stages_in(steps: Sequence[Step]) -> Iterator[Stage]:
    for step in steps:
        yield from stages_in(step.steps) if isinstance(step, Sweep) else [step]


def ordered(stages: Sequence[Stage], sweeps: tuple[Positions, ...] = ()) -> list[Step]:
    """Each step after those whose values it needs, given that `sweeps` are around them all."""
    needs: dict[str, list[str]] = {stage.target: [] for stage in stages}
    for stage in stages:
        needs[stage.target] += [read.source for read in _pending(stage, set(needs), sweeps)]
    steps: list[Step] = []
    for members in components(needs):
        group = [stage for stage in stages if stage.target in members]
        loops = [(stage, reads) for stage in group if (reads := _pending(stage, set(members), sweeps))]
        if not loops:
            steps += group
        elif len(loops) == len(loops[0][1]) == 1 and (scan := as_scan(loops[0][0], loops[0][1][0])):
            steps += [*(stage for stage in group if stage is not loops[0][0]), scan]
        else:
            steps.append(_sweep(group, loops, sweeps))
    return steps


def _pending(stage: Stage, sources: set[str], sweeps: tuple[Positions, ...]) -> list[ex.Read]:
    """The reads of `sources` that no earlier turn of a sweep has provided for."""
    reads = (read for read in ex.reads(stage.body) if read.source in sources)
    return [read for read in reads if all(_distance(stage, read, sweep) == Affine() for sweep in sweeps)]


def _distance(stage: Stage, read: ex.Read, positions: Positions) -> Affine:
    return stage.subscripts[positions[stage.target]] - read.indices[positions[read.source]]


def _sweep(
    group: list[Stage], loops: list[tuple[Stage, list[ex.Read]]], sweeps: tuple[Positions, ...]
) -> Sweep:
    culprit = loops[0][0]
    for name in culprit.index_names:
        if not all(name in stage.index_names for stage in group):
            continue
        positions = {stage.target: stage.index_names.index(name) for stage in group}
        distances = [_distance(stage, read, positions) for stage, reads in loops for read in reads]
        signs = {distance.constant > 0 for distance in distances if distance.constant}
        if len(signs) != 1 or not all(distance.is_constant for distance in distances):
            continue
        written = hull(interval(stage.subscripts[positions[stage.target]], stage.ranges) for stage in group)
        counter, forward = f"{name}.step", signs.pop()
        values = written if forward else range(len(written))
        position = Affine.of(counter) if forward else -Affine.of(counter) + written[-1]
        pinned = [_pinned(stage, positions[stage.target], position, {counter: values}) for stage in group]
        if any(stage.axes for stage in pinned):
            steps = tuple(ordered(pinned, (*sweeps, positions)))
            return Sweep(counter, values, steps, positions, written[-1] if forward else written[0])
        reason = f"each value along '{name}' needs the one before, with no other index to work on meanwhile"
        break
    else:
        reason = "no index leads from all the values it needs to the one it defines, by a fixed distance"
    hint = "Trainium takes first-order scans and sweeps over whole rows; try the native back end"
    raise refusal(culprit.target, culprit.location, reason, hint)


def _pinned(stage: Stage, subscript: int, position: Affine, counter: Mapping[str, range]) -> Stage:
    """The part of `stage` whose `subscript` is at `position`."""
    written, stage = stage.subscripts[subscript], replace(stage, counters={**stage.counters, **counter})
    if written.name is None:
        return replace(stage, guards=(*stage.guards, position - written, written - position))
    values = stage.axes[written.name]
    axes = {name: others for name, others in stage.axes.items() if name != written.name}
    return stage.changed({written.name: position}, axes, [position - values.start, -position + values[-1]])


def kept_turns(sweep: Sweep, variable: str, stages: Sequence[Stage]) -> int | None:
    """For how many turns of an outermost sweep a value of `variable` is still needed, if that is known."""
    turns = 1
    for stage in stages:
        for read in ex.reads(stage.body):
            if read.source == variable:
                is_inside = stage.target in sweep.positions
                now = stage.subscripts[sweep.positions[stage.target]] if is_inside else Affine.of(sweep.last)
                age = now - read.indices[sweep.positions[variable]]
                if not age.is_constant:
                    return None
                turns = max(turns, abs(age.constant) + 1)
    return turns
