"""Orders the parts of a recurrence. Those that depend on themselves become a scan or a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.graphs import components
from sure_ir.analysis.intervals import hull, interval
from sure_ir.analysis.recurrences.axes import time_axes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.parts import Part, refusal
from sure_ir.targets.trainium.scans import as_scan

Positions = Mapping[str, int]
"""Which subscript of each variable a sweep runs along."""
_CANDIDATES = 6


@dataclass(frozen=True)
class Sweep:
    """Takes `steps` once for each of `values` in turn."""

    counter: str
    values: range
    steps: tuple[Part | Sweep, ...]
    positions: Positions
    last: int
    """The subscript that the last turn writes."""
    is_shared: bool
    """Whether two cores divide each turn. Not where distances vary, as a tile loads more than is ready."""


Step = Part | Sweep


def parts_in(steps: Sequence[Step]) -> Iterator[Part]:
    for step in steps:
        yield from parts_in(step.steps) if isinstance(step, Sweep) else [step]


def _depth(steps: Sequence[Step]) -> int:
    return max((1 + _depth(step.steps) for step in steps if isinstance(step, Sweep)), default=0)


@dataclass(frozen=True)
class Ordering:
    """Use it within `dependences.effort`."""

    flow: Dataflow
    may_scan: bool = True

    def steps(self, parts: Sequence[Part], edges: Sequence[Dependence]) -> list[Step]:
        """Each step after those whose values it needs, by the `edges` that no sweep around provides for."""
        definitions, steps = self.flow.definitions, list[Step]()
        needs: dict[tuple[bool, str], list[tuple[bool, str]]] = {
            (d.is_output, d.target): [] for d in definitions
        }
        for edge in edges:
            sink = definitions[edge.sink]
            needs[sink.is_output, sink.target].append((False, definitions[edge.source].target))
        for members in components(needs):
            own = [
                part
                for part in parts
                if (definitions[part.definition].is_output, definitions[part.definition].target) in members
            ]
            inside = {n for n, d in enumerate(definitions) if (d.is_output, d.target) in members}
            cyclic = [edge for edge in edges if {edge.source, edge.sink} <= inside]
            in_order = self._without_sweep(own, cyclic)
            steps += [self._sweep(own, cyclic)] if in_order is None else in_order
        return steps

    def _without_sweep(self, parts: Sequence[Part], edges: Sequence[Dependence]) -> list[Part] | None:
        needs: dict[int, list[int]] = {part.definition: [] for part in parts}
        for edge in edges:
            needs[edge.sink].append(edge.source)
        ordered = []
        for first, *others in components(needs):
            own = [part for part in parts if part.definition == first]
            loops = [edge.access for edge in edges if edge.source == edge.sink == first]
            if loops:
                indices = self.flow.definitions[first].indices
                lag = [Affine.of(index) - form for index, form in zip(indices, loops[0].indices, strict=True)]
                scan = as_scan(own[0], lag) if self.may_scan and len(own) == len(set(loops)) == 1 else None
                own = [scan] if scan else []
            if others or not own:
                return None
            ordered += own
        return ordered

    def _sweep(self, parts: Sequence[Part], edges: Sequence[Dependence]) -> Sweep:
        """The one with the fewest sweeps inside it."""
        best: Sweep | None = None
        for positions, sign, rest, is_uniform in islice(self._axes(parts, edges), _CANDIDATES):
            own = {part.target: positions[self.flow.definitions[part.definition].target] for part in parts}
            written = hull(interval(part.subscripts[own[part.target]], part.ranges) for part in parts)
            first = self.flow.definitions[parts[0].definition]
            counter = f"{first.indices[positions[first.target]]}.step{len(parts[0].counters) or ''}"
            values = written if sign > 0 else range(len(written))
            position = Affine.of(counter) if sign > 0 else -Affine.of(counter) + written[-1]
            pinned = [_pinned(part, own[part.target], position, {counter: values}) for part in parts]
            steps, last = tuple(self.steps(pinned, rest)), written[-1] if sign > 0 else written[0]
            if best is None or _depth(steps) < _depth(best.steps):
                is_shared = is_uniform and any(part.axes for part in pinned)
                best = Sweep(counter, values, steps, own, last, is_shared)
            if not _depth(steps):
                break
        if best is None:
            culprit = next(part for part in parts if part.definition == edges[0].sink)
            reason = "along each of its indices it needs both earlier and later values"
            raise refusal(
                culprit.target, culprit.location, reason, "skew its indices, or use the native back end"
            )
        return best

    def _axes(
        self, parts: Sequence[Part], edges: Sequence[Dependence]
    ) -> Iterator[tuple[Positions, int, list[Dependence], bool]]:
        """Each with its direction, the edges that stay within a turn, and whether its distances are fixed."""
        definitions, members = self.flow.definitions, list(dict.fromkeys(part.definition for part in parts))
        for axis in time_axes(definitions, members, edges):
            lags = axis.lags(definitions, edges)
            yield axis.positions, axis.sign, [e for e, lag in zip(edges, lags, strict=True) if not lag], True
        ranks = {definitions[n].target: len(definitions[n].indices) for n in members}
        for sign in (1, -1):
            for positions in self._one_way(ranks, edges, sign, {}):
                if any(not self._where(edge, positions, sign, ">").relation.is_empty() for edge in edges):
                    level = (self._where(edge, positions, sign, "=") for edge in edges)
                    yield positions, sign, [edge for edge in level if not edge.relation.is_empty()], False

    def _one_way(
        self, ranks: Mapping[str, int], edges: Sequence[Dependence], sign: int, chosen: Positions
    ) -> Iterator[Positions]:
        """A subscript of each variable along which no edge leads back, however far it leads."""
        if (name := next((name for name in ranks if name not in chosen), None)) is None:
            yield chosen
            return
        for position in range(ranks[name]):
            trial = {**chosen, name: position}
            ends = (
                (edge, {self.flow.definitions[n].target for n in (edge.source, edge.sink)}) for edge in edges
            )
            due = (edge for edge, names in ends if name in names and names <= trial.keys())
            if all(self._where(edge, trial, sign, "<").relation.is_empty() for edge in due):
                yield from self._one_way(ranks, edges, sign, trial)

    def _where(self, edge: Dependence, positions: Positions, sign: int, comparison: str) -> Dependence:
        """The part of an edge whose sink compares so with its source, in time."""
        source, sink = (
            self.flow.map(n, (Affine.of(d.indices[positions[d.target]]) * sign,))
            for n in (edge.source, edge.sink)
            for d in [self.flow.definitions[n]]
        )
        if comparison == "=":
            pairs = source.apply_range(sink.reverse())
        else:
            pairs = source.lex_lt_map(sink) if comparison == ">" else source.lex_gt_map(sink)
        return replace(edge, relation=edge.relation.intersect(pairs))


def _pinned(part: Part, subscript: int, position: Affine, counter: Mapping[str, range]) -> Part:
    """The points of `part` whose `subscript` is at `position`."""
    written, part = part.subscripts[subscript], replace(part, counters={**part.counters, **counter})
    part = replace(part, guards=(*part.guards, position - written, written - position))
    # An axis that an equality fixes goes, as does the other index of a diagonal.
    while fixed := next(_fixed_axes(part), None):
        axis, value = fixed
        values, axes = part.axes[axis], {name: each for name, each in part.axes.items() if name != axis}
        part = part.changed({axis: value}, axes, [value - values.start, -value + values[-1]])
    return replace(part, guards=tuple(guard for guard in part.guards if guard != Affine()))


def _fixed_axes(part: Part) -> Iterator[tuple[str, Affine]]:
    for guard in reversed(part.guards):
        axes = [axis for axis in part.axes if axis in guard.names]
        if -guard in part.guards and len(axes) == 1 and guard.is_linear and guard.coefficient(axes[0]) == -1:
            yield axes[0], guard + Affine.of(axes[0])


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
