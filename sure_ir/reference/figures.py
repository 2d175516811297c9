"""What a schedule costs, counted value by value: steps, work, and the values that must be held."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.reference.graph import Graph
from sure_ir.reference.numbering import Block
from sure_ir.reference.points import Array


@dataclass(frozen=True)
class Figures:
    edges: int
    """Pairs of a value and a tap of its equation that lands on a computed value."""
    least_slack: int | None
    """The fewest steps between the ends of an edge, if there is one."""
    latency: int
    work: int
    peak_live: int
    peak_live_by_variable: dict[str, int]


class Timeline:
    """The step at which each computed value of `graph` fires, by its number."""

    def __init__(self, graph: Graph, times: Array) -> None:
        self.graph = graph
        self.times = times

    @staticmethod
    def free(graph: Graph) -> Timeline:
        return Timeline(graph, graph.levels[: graph.numbering.computed])

    @staticmethod
    def scheduled(graph: Graph) -> Timeline:
        """By each equation's `time`. A time of several dimensions counts the distinct earlier ones."""
        blocks = graph.numbering.of_kind("equation")
        depth = max((len(block.definition.time or ()) for block in blocks), default=0)
        times = np.zeros(graph.numbering.computed, np.int64)
        for dimension in range(depth):
            digits = np.concatenate([_time_of(block, dimension) for block in blocks])
            times = digits if depth == 1 else _ranks(times * len(times) + _ranks(digits))
        return Timeline(graph, times)

    @cached_property
    def variables(self) -> dict[str, slice]:
        """The numbers of each variable's values."""
        spans: dict[str, slice] = {}
        for block in self.graph.numbering.of_kind("equation"):
            variable = block.definition.target
            spans[variable] = slice(spans.get(variable, block.span).start, block.span.stop)
        return spans

    def points_of(self, variable: str) -> list[list[int]]:
        """The points of a variable's values, in the order of their numbers."""
        blocks = self.graph.numbering.of_kind("equation")
        return [row for block in blocks if block.definition.target == variable for row in block.points.rows()]

    @cached_property
    def steps(self) -> Array:
        """In order, the times at which something fires."""
        return self._compacted[0]

    @property
    def latency(self) -> int:
        return int(self.steps[-1]) - int(self.steps[0]) + 1 if len(self.steps) else 0

    @cached_property
    def fired(self) -> Array:
        """For each value, the position of its time in `steps`."""
        return self._compacted[1]

    @cached_property
    def last_read(self) -> Array:
        """For each value, the position in `steps` of the last equation that reads it, or -1."""
        last = np.full(self.graph.numbering.count, -1, np.int32)
        for readers, read in self.graph.edges():
            np.maximum.at(last, read, self.fired[readers])
        return last[: len(self.times)]

    def live(self, span: slice) -> Array:
        """How many of these values are live at each of `steps`."""
        last = self.last_read[span]
        births = np.bincount(self.fired[span][last >= 0], minlength=len(self.steps))
        deaths = np.bincount(last + 1, minlength=len(self.steps) + 1)[1:]
        counts: Array = np.cumsum(births - deaths) + deaths
        return counts

    def figures(self) -> Figures:
        """Liveness means something only if no value is read before it fires."""
        edges, slacks = 0, []
        for readers, read in self.graph.edges():
            is_computed = read < len(self.times)
            if count := int(np.count_nonzero(is_computed)):
                edges += count
                slacks.append(int((self.times[readers[is_computed]] - self.times[read[is_computed]]).min()))
        live = {variable: self.live(span) for variable, span in self.variables.items()}
        return Figures(
            edges=edges,
            least_slack=min(slacks, default=None),
            latency=self.latency,
            work=len(self.times),
            peak_live=int(np.max(sum(live.values()), initial=0)),
            peak_live_by_variable={variable: int(counts.max(initial=0)) for variable, counts in live.items()},
        )

    @cached_property
    def _compacted(self) -> tuple[Array, Array]:
        times = self.times
        if not len(times) or np.ptp(times) > len(times):
            steps, fired = np.unique(times, return_inverse=True)
            return steps, fired.astype(np.int32)
        # Times that lie close together need no sort.
        first = times.min()
        is_used = np.bincount(times - first) > 0
        return np.flatnonzero(is_used) + first, (np.cumsum(is_used, dtype=np.int32) - 1)[times - first]


def _time_of(block: Block, dimension: int) -> Array:
    time = block.definition.time or ()
    form = time[dimension] if dimension < len(time) else Affine.of(0)
    reach = {
        i: int(np.abs(c).max(initial=0))
        for i, c in zip(block.points.indices, block.points.columns, strict=True)
    }
    if form.peak(reach) > limits.INDEX_VALUE:
        raise SureError("the times of this schedule do not fit in 64 bits", block.definition.location)
    return block.points.values_of(form)


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
