"""Orders parts. Those that depend on themselves become a scan, or a sweep along one index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sure_ir.analysis.graphs import components
from sure_ir.analysis.intervals import hull, interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.parts import Part, refusal
from sure_ir.targets.trainium.scans import as_scan

Positions = Mapping[str, int]
"""Which subscript of each variable a sweep runs along."""


@dataclass(frozen=True)
class Sweep:
    """Takes `steps` once for each of `values` in turn."""

    counter: str
    values: range
    steps: tuple[Part | Sweep, ...]
    positions: Positions
    last: int
    """The subscript that the last turn writes."""


Step = Part | Sweep


def parts_in(steps: Sequence[Step]) -> Iterator[Part]:
    for step in steps:
        yield from parts_in(step.steps) if isinstance(step, Sweep) else [step]


def ordered(parts: Sequence[Part], sweeps: tuple[Positions, ...] = ()) -> list[Step]:
    """Each step after those whose values it needs, given that `sweeps` are around them all."""
    needs: dict[str, list[str]] = {part.target: [] for part in parts}
    for part in parts:
        needs[part.target] += [read.source for read in _pending(part, set(needs), sweeps)]
    steps: list[Step] = []
    for members in components(needs):
        group = [part for part in parts if part.target in members]
        loops = [(part, reads) for part in group if (reads := _pending(part, set(members), sweeps))]
        if not loops:
            steps += group
        elif len(loops) == len(loops[0][1]) == 1 and (scan := as_scan(loops[0][0], loops[0][1][0])):
            steps += [*(part for part in group if part is not loops[0][0]), scan]
        else:
            steps.append(_sweep(group, loops, sweeps))
    return steps


def _pending(part: Part, sources: set[str], sweeps: tuple[Positions, ...]) -> list[ex.Read]:
    """The reads of `sources` that no earlier turn of a sweep has provided for."""
    reads = (read for read in ex.reads(part.body) if read.source in sources)
    return [read for read in reads if all(_distance(part, read, sweep) == Affine() for sweep in sweeps)]


def _distance(part: Part, read: ex.Read, positions: Positions) -> Affine:
    return part.subscripts[positions[part.target]] - read.indices[positions[read.source]]


def _sweep(
    group: list[Part], loops: list[tuple[Part, list[ex.Read]]], sweeps: tuple[Positions, ...]
) -> Sweep:
    culprit = loops[0][0]
    for name in culprit.index_names:
        if not all(name in part.index_names for part in group):
            continue
        positions = {part.target: part.index_names.index(name) for part in group}
        distances = [_distance(part, read, positions) for part, reads in loops for read in reads]
        signs = {distance.constant > 0 for distance in distances if distance.constant}
        if len(signs) != 1 or not all(distance.is_constant for distance in distances):
            continue
        written = hull(interval(part.subscripts[positions[part.target]], part.ranges) for part in group)
        counter, forward = f"{name}.step", signs.pop()
        values = written if forward else range(len(written))
        position = Affine.of(counter) if forward else -Affine.of(counter) + written[-1]
        pinned = [_pinned(part, positions[part.target], position, {counter: values}) for part in group]
        if any(part.axes for part in pinned):
            steps = tuple(ordered(pinned, (*sweeps, positions)))
            return Sweep(counter, values, steps, positions, written[-1] if forward else written[0])
        reason = f"each value along '{name}' needs the one before, with no other index to work on meanwhile"
        break
    else:
        reason = "no index leads from all the values it needs to the one it defines, by a fixed distance"
    hint = "Trainium takes first-order scans and sweeps over whole rows; try the native back end"
    raise refusal(culprit.target, culprit.location, reason, hint)


def _pinned(part: Part, subscript: int, position: Affine, counter: Mapping[str, range]) -> Part:
    """The part of `part` whose `subscript` is at `position`."""
    written, part = part.subscripts[subscript], replace(part, counters={**part.counters, **counter})
    if written.name is None:
        return replace(part, guards=(*part.guards, position - written, written - position))
    values = part.axes[written.name]
    axes = {name: others for name, others in part.axes.items() if name != written.name}
    return part.changed({written.name: position}, axes, [position - values.start, -position + values[-1]])


def kept_turns(sweep: Sweep, variable: str, parts: Sequence[Part]) -> int | None:
    """For how many turns of an outermost sweep a value of `variable` is still needed, if that is known."""
    turns = 1
    for part in parts:
        for read in ex.reads(part.body):
            if read.source == variable:
                is_inside = part.target in sweep.positions
                now = part.subscripts[sweep.positions[part.target]] if is_inside else Affine.of(sweep.last)
                age = now - read.indices[sweep.positions[variable]]
                if not age.is_constant:
                    return None
                turns = max(turns, abs(age.constant) + 1)
    return turns
