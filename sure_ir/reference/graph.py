"""Which value reads which, and the earliest step at which each can be computed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects.expressions import Expr, If, Lookup, Reduce, Tap, taps
from sure_ir.dialects.model import System
from sure_ir.reference.numbering import Block, Numbering
from sure_ir.reference.points import Array, Names, TooLarge, ranges
from sure_ir.reference.scopes import branches, steps, unconditional

_THIN = 40
"""A wavefront of fewer values than this is faster in a plain loop than in NumPy."""
_CYCLE_SHOWN = 6


class Graph:
    """The values of a system whose parameters are all put in. Raises TooLarge past `limit` of them."""

    def __init__(self, system: System, limit: int) -> None:
        self.numbering = Numbering(system, limit, limits.REFERENCE_VALUES)
        self.sources: dict[Block, dict[Tap, Array]] = {}
        """For each tap that an equation evaluates at all its points, the number read at each."""
        self._guarded: list[tuple[Array, Array]] = []
        self._room = limits.REFERENCE_READS
        for block in self.numbering.of_kind("equation"):
            self._connect(block)

    def edges(self) -> Iterator[tuple[Array, Array]]:
        """Arrays of readers, each with the values that they read."""
        for block, sources in self.sources.items():
            readers = np.arange(block.span.start, block.span.stop, dtype=np.int32)
            yield from ((readers, read) for read in sources.values())
        yield from self._guarded

    @cached_property
    def levels(self) -> Array:
        """The free schedule: 0 for a value that reads none, else one more than the latest that it reads."""
        waiting = np.zeros(self.numbering.count, np.int32)
        for block, sources in self.sources.items():
            waiting[block.span] = len(sources)
        for guarded, _ in self._guarded:
            waiting[guarded] += 1
        levels = free_schedule(waiting, list(self.edges()))
        if waiting.any():
            raise self._cycle(levels < 0)
        return levels

    def _connect(self, block: Block) -> None:
        nodes = unconditional(block.definition.body)
        plain = [node for node in nodes if isinstance(node, Tap)]
        nested = [node for node in nodes if isinstance(node, If | Reduce | Lookup) and taps(node)]
        self._reserve(len(plain) * block.points.count)
        self.sources[block] = {tap: np.empty(block.points.count, np.int32) for tap in plain}
        for span, names in block.points.batches():
            for tap, read in self.sources[block].items():
                read[span] = self.numbering.read_by(tap, span.stop - span.start, names)
            for node in nested:
                self._connect_guarded(
                    node, np.arange(span.start, span.stop, dtype=np.int32) + block.first, names
                )

    def _connect_guarded(self, root: Expr, readers: Array, names: Names) -> None:
        for node in unconditional(root):
            if isinstance(node, Tap):
                self._reserve(len(readers))
                self._guarded.append((readers, self.numbering.read_by(node, len(readers), names)))
            elif isinstance(node, If):
                for branch, taken, inner in branches(node, len(readers), names):
                    self._connect_guarded(branch, readers[taken], inner)
            elif isinstance(node, Reduce):
                self._connect_guarded(node.seed, readers, names)
                for active, inner in steps(node, len(readers), names) if taps(node.step) else ():
                    self._connect_guarded(node.step, readers[active], inner)
            elif isinstance(node, Lookup):
                for part in node.unconditional:
                    self._connect_guarded(part, readers, names)
                # The key is not known yet, so all that it could name comes first.
                for key in range(node.extent.constant) if taps(node.body) else ():
                    self._connect_guarded(
                        node.body, readers, {**names, node.axis: np.full(len(readers), key)}
                    )

    def _reserve(self, edges: int) -> None:
        self._room -= edges
        if self._room < 0:
            raise TooLarge("too many reads to list")

    def _cycle(self, stuck: Array) -> SureError:
        """Each stuck value reads another, so following them comes round."""
        awaited = np.empty(len(stuck), np.int32)
        for readers, read in self.edges():
            awaited[readers[stuck[read]]] = read[stuck[read]]
        visited: dict[int, int] = {}
        number = int(np.argmax(stuck))
        while number not in visited:
            visited[number] = len(visited)
            number = int(awaited[number])
        cycle = list(visited)[visited[number] :]
        chain = [self.numbering.describe(member) for member in cycle[:_CYCLE_SHOWN]]
        chain += ["..."] * (len(cycle) > _CYCLE_SHOWN) + chain[:1]
        location = self.numbering.blocks[self.numbering.owners(number)].definition.location
        return SureError(f"{chain[0]} depends on itself: {' reads '.join(chain)}", location)


def free_schedule(waiting: Array, edges: list[tuple[Array, Array]]) -> Array:
    """The level of each value, or -1 if a cycle holds it up. `waiting` counts its reads, and is used up."""
    count = len(waiting)
    starts, readers = _readers_by_source(count, edges)
    levels = np.full(count, -1, np.int32)
    front, level = np.flatnonzero(waiting == 0), 0
    while len(front):
        if len(front) < _THIN:
            front, level = _advance_thin(front, level, levels, waiting, starts, readers)
            continue
        levels[front] = level
        reached = readers[ranges(starts[front], starts[front + 1] - starts[front])].astype(np.intp)
        np.subtract.at(waiting, reached, np.int32(1))
        ready = np.sort(reached[waiting[reached] == 0])
        front, level = ready[np.diff(ready, prepend=-1) != 0], level + 1
    return levels


def _readers_by_source(count: int, edges: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The readers of value n are `readers[starts[n]:starts[n + 1]]`."""
    pairs = np.empty(sum(len(read) for _, read in edges), np.int64)
    starts = np.zeros(count + 1, np.int32)
    filled = 0
    for readers, read in edges:
        # One sort of packed pairs is several times faster than an argsort.
        packed = pairs[filled : filled + len(read)]
        np.left_shift(read, 32, out=packed, dtype=np.int64)
        packed |= readers
        np.add.at(starts[1:], read, np.int32(1))
        filled += len(read)
    pairs.sort()
    return np.cumsum(starts, out=starts), pairs.astype(np.int32)


def _advance_thin(front: Array, level: int, *arrays: Array) -> tuple[Array, int]:
    """Go on from `front`, value by value, until the wavefront ends or grows wide."""
    levels, waiting, starts, readers = (array.data for array in arrays)
    current: list[int] = front.tolist()
    while 0 < len(current) < _THIN:
        ready = []
        for number in current:
            levels[number] = level
            for reader in readers[starts[number] : starts[number + 1]]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready.append(reader)
        current, level = ready, level + 1
    return np.array(current, np.intp), level
