"""The state of a running kernel: what each core owns, and what the cores have in common."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from weakref import WeakSet

from sure_ir.diagnostics import Location, Source, SureError
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.nki.simulator.costs import Tally
from sure_ir.nki.simulator.dtypes import Array
from sure_ir.nki.simulator.enums import PSUM, SBUF, Engine, MemoryRegion
from sure_ir.nki.simulator.storage import Lifetime, Storage
from sure_ir.nki.simulator.turns import Turns

_MOST_ORIGINS = 255  # a mark is one byte


@dataclass(slots=True)
class Values:
    """Elements on their way through an instruction. `poison` is non-zero where they are undefined."""

    data: Array
    poison: Array | None = None


@dataclass
class Device:
    source: Source
    target: TrainiumTarget
    core_count: int
    computes: bool  # false in the estimator, which follows only shapes
    shared: list[Storage] = field(default_factory=list)  # in order of allocation
    turns: Turns = field(default_factory=Turns)
    origins: dict[tuple[int, str], int] = field(default_factory=dict)

    def location(self, line: int) -> Location:
        lines = self.source.text.split("\n")
        text = lines[line - 1] if line <= len(lines) else ""
        return Location(self.source.name, line, len(text) - len(text.lstrip()) + 1)

    def current_line(self) -> int:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename != self.source.name:
            frame = frame.f_back
        return frame.f_lineno if frame else 1

    def poison_for(self, line: int, cause: str) -> int:
        """The mark for values that `cause` leaves undefined. When marks run out, the last is shared."""
        return self.origins.setdefault((line, cause), min(len(self.origins) + 1, _MOST_ORIGINS))

    def undefined(self, what: str, poison: int) -> SureError:
        origins = [origin for origin, mark in self.origins.items() if mark == poison]
        if len(origins) > 1:
            return SureError(f"{what} is undefined: it depends on uninitialised memory")
        line, cause = origins[0]
        return SureError(f"{what} is undefined: it depends on {cause}", self.location(line))


class Core:
    def __init__(self, device: Device, rank: int) -> None:
        self.device = device
        self.rank = rank
        self.target = device.target
        self.computes = device.computes
        self.tally = Tally(device.target)
        self.clock = 0  # instructions so far
        self.lifetimes: dict[MemoryRegion, list[Lifetime]] = {SBUF: [], PSUM: []}
        self.placed: WeakSet[Storage] = WeakSet()
        self.placed_end = {SBUF: 0, PSUM: 0}  # the highest byte that a hand-placed tile takes
        self.shared_count = 0
        self.device_trips: list[int] = []  # how often each device loop ran
        self.names: set[str] = set()
        self.accumulators: dict[Engine, Values] = {}

    def need_trn3(self, what: str) -> None:
        if self.target.generation < 4:
            raise SureError(f"{what} needs trn3, and the target is {self.target.name}")


running: ContextVar[Core] = ContextVar("running")


def issue() -> Core:
    """Begin an instruction on the running core."""
    core = running.get()
    core.clock += 1
    return core
