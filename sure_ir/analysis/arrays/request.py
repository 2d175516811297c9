"""What a user asks of an array, and the schedule that goes with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from sure_ir.analysis.arrays.mapping import schedule_for_array, times_of
from sure_ir.analysis.geometry import Point
from sure_ir.analysis.schedule import Schedule, Timing, check_tau
from sure_ir.dialects.model import System

INPUT_BUFFERS = 16_384


@dataclass(frozen=True)
class ArrayRequest:
    projection: Point | None = None
    size: tuple[int, ...] | None = None
    tau: Point | None = None
    search: bool = False
    """Whether to pass over the system's own schedule."""
    timing: Timing = "step"
    flux: bool = True
    latencies: Mapping[str, int] = field(default_factory=dict)
    interleave: bool = True
    input_buffers: int = INPUT_BUFFERS
    """The words of inputs that may wait for later tiles. The rest are read again."""

    def for_each(self, systems: Sequence[System]) -> list[ArrayRequest]:
        """What suits only some systems of a program holds for those. The others get what they can take."""
        ranks = [len(system.indices) for system in systems]

        def suited(vector: Point | None, rank: int) -> Point | None:
            return None if vector and len(vector) != rank and len(vector) in ranks else vector

        def fitted(size: tuple[int, ...] | None, rank: int) -> tuple[int, ...] | None:
            if size is None or min(size) < 1 or not rank <= sum(cells > 1 for cells in size) < max(ranks):
                return size
            return (prod(size) if rank > 1 else 1,)

        return [
            replace(
                self,
                projection=suited(self.projection, n),
                tau=suited(self.tau, n),
                size=fitted(self.size, n),
            )
            for n in ranks
        ]

    def keeps_times(self, system: System) -> bool:
        return system.is_scheduled and self.tau is None and not self.search

    def searches(self, system: System) -> bool:
        return self.search or not (self.tau or system.tau or system.is_scheduled)

    def schedule(self, system: System) -> Schedule:
        """An illegal `tau` comes back with its fault."""
        if self.searches(system):
            return schedule_for_array(system, self.projection, self.timing, self.flux)
        if self.keeps_times(system):
            return times_of(system)
        tau = self.tau or system.tau or ()
        schedule = check_tau(system, tau, self.timing, self.flux)
        if schedule.verdict == "dependence" and self.timing == "cell":
            # In an array, a copy that takes no time is a wire.
            wired = check_tau(system, tau, "broadcast", self.flux)
            return schedule if wired.fault else wired
        return schedule
