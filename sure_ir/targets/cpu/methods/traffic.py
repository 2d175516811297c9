"""The time that a nest of loops spends waiting for the caches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.methods.machine import Machine

_STREAMS = 16
"""How many runs of consecutive addresses the prefetchers follow."""
_WARM_UP_LINES = 6
"""What a run costs before a prefetcher has caught up with it."""


def run_penalty(target: CpuTarget, run_bytes: float) -> float:
    """How much slower than one long stream it is to fetch runs of this length."""
    return min(3, 1 + _WARM_UP_LINES * target.line_bytes / max(run_bytes, 1))


def overlapped(computing: float, waiting: float) -> float:
    """Prefetchers hide most of the shorter behind the longer."""
    return max(computing, waiting) + min(computing, waiting) / 4


@dataclass(frozen=True)
class Loop:
    name: str
    extent: int
    step: int = 1


@dataclass(frozen=True)
class _Access:
    element_bytes: int
    moves: tuple[Mapping[str, float], ...]
    """For each subscript, how far each name moves it."""
    extents: tuple[int | None, ...]

    def runs(self, sizes: Mapping[str, int]) -> tuple[float, float, int | None]:
        """What a box of points touches: how many runs, the bytes of each, and the bytes between them."""
        count, length, pitch, is_whole = 1.0, float(self.element_bytes), self.element_bytes, True
        gap: int | None = None
        for moves, extent in zip(reversed(self.moves), reversed(self.extents), strict=True):
            reach = 1 + sum(step * (sizes.get(name, 1) - 1) for name, step in moves.items())
            if is_whole:
                length *= reach
                is_whole = reach >= (extent or reach + 1)
            elif reach > 1:
                count *= min(reach, prod(sizes.get(name, 1) for name in moves))
                gap = gap or pitch
            pitch *= extent or 1
        return count, length, gap


class Traffic:
    def __init__(self, machine: Machine, reads: Sequence[ex.Read]) -> None:
        self._target = machine.target
        # Reads that differ only by constants share their lines.
        distinct = {(read.source, tuple(Affine(form.terms) for form in read.indices)): read for read in reads}
        self._accesses = [
            _Access(
                ex.ELEMENT_BYTES[read.type],
                tuple({name: _movement(form, name) for name in form.names} for form in read.indices),
                tuple(n.constant if n.is_constant else None for n in machine.arrays[read.source].extents),
            )
            for read in distinct.values()
        ]

    def cycles(self, loops: Sequence[Loop]) -> float:
        """`loops` stand outermost first. A cache serves all of a loop whose one iteration fits in it."""
        target = self._target
        sizes = {loop.name: loop.step for loop in loops}
        boxes = [dict(sizes)]
        for loop in reversed(loops):
            sizes[loop.name] = loop.extent
            boxes.append(dict(sizes))
        touched = [[access.runs(box) for access in self._accesses] for box in boxes]
        counts = [-(-loop.extent // loop.step) for loop in loops]
        # The data is as near as the smallest cache that holds all of it.
        total = sum(count * max(length, target.line_bytes) for count, length, _ in touched[-1])
        levels = (
            (target.l1_bytes, target.l2_bytes_per_cycle),
            (target.l2_bytes, target.l3_bytes_per_cycle),
            (target.l3_bytes, target.memory_bytes_per_cycle),
        )
        slowest = 0.0
        for capacity, rate in (level for level in levels if total > level[0]):
            depth = 0
            while depth < len(loops) and _occupied(target, touched[depth], capacity) <= capacity * 0.75:
                depth += 1
            moved = sum(
                runs[0] * self._bytes_of_run(runs[1], [each[n] for each in touched])
                for n, runs in enumerate(touched[depth])
            )
            slowest = max(slowest, moved * prod(counts[: len(loops) - depth]) / rate)
        return slowest

    def _bytes_of_run(self, length: float, nested: Sequence[tuple[float, float, int | None]]) -> float:
        """With the price of lines that no prefetcher foresees. `nested` is the touch of ever more loops."""
        line = self._target.line_bytes
        # A run is broken off where the loops turn to more runs than can be followed at once.
        piece = next((own for count, own, _ in nested if count > _STREAMS), nested[-1][1])
        return max(length, line) * run_penalty(self._target, piece)


def _occupied(target: CpuTarget, touched: Sequence[tuple[float, float, int | None]], capacity: int) -> float:
    """Runs a power of two apart fall in few sets, and so take more of a cache than their bytes."""
    way = min(capacity // target.l1_ways, target.page_bytes)
    return sum(
        count * max(length, target.line_bytes, min(gap & -gap, way) if gap and count > target.l1_ways else 0)
        for count, length, gap in touched
    )


def _movement(form: Affine, name: str) -> float:
    return sum(
        abs(factor)
        * ((atom == name) if isinstance(atom, str) else _movement(atom.numerator, name) / atom.divisor)
        for atom, factor in form.terms
    )
