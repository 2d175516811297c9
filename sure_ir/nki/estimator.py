"""A model of how long an NKI kernel takes. The formulas are in docs/nki-simulator.md."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sure_ir.machines.trainium import TrainiumTarget, trainium_target
from sure_ir.nki.simulator.costs import Segment
from sure_ir.nki.simulator.launch import launch

Key = TypeVar("Key", bound=Hashable)
RESOURCES = ("tensor", "vector", "scalar", "gpsimd", "dma", "dma queue")
_NANOSECOND = 1e-9


@dataclass(frozen=True)
class StageEstimate:
    """The work under one `# Stage 1: ...` comment. Stages that share a phase overlap in the whole kernel."""

    title: str
    seconds: float
    bottleneck: str
    busy_seconds: dict[str, float]
    hbm_bytes: int


@dataclass(frozen=True)
class Estimate:
    """Cycles, times and peaks are those of the busier core; bytes moved and counts are totals."""

    kernel: str
    target: str
    cores: int
    tensor_cycles: int
    vector_cycles: int
    scalar_cycles: int
    gpsimd_cycles: int
    dma_seconds: float  # of the busiest DMA engine
    queue_seconds: float  # of the descriptor queue
    transfers: int
    hbm_bytes: int
    sbuf_peak_bytes: int  # of one partition
    psum_peak_banks: int
    instructions: int
    seconds: float
    bottleneck: str  # the key of `busy_seconds` that decides most of the time
    phases: int
    stages: tuple[StageEstimate, ...]

    @property
    def cycles(self) -> dict[str, int]:
        """The cycles of each compute engine, in its own clock."""
        return {
            "tensor": self.tensor_cycles,
            "vector": self.vector_cycles,
            "scalar": self.scalar_cycles,
            "gpsimd": self.gpsimd_cycles,
        }

    @property
    def busy_seconds(self) -> dict[str, float]:
        """How long each of the resources that work in parallel is busy."""
        machine = self._machine
        clocks = (machine.tensor_ghz, machine.vector_ghz, machine.scalar_ghz, machine.gpsimd_ghz)
        engines = zip(self.cycles.items(), clocks, strict=True)
        busy = {engine: cycles / ghz * _NANOSECOND for (engine, cycles), ghz in engines}
        return {**busy, "dma": self.dma_seconds, "dma queue": self.queue_seconds}

    @property
    def _machine(self) -> TrainiumTarget:
        return trainium_target(self.target)

    def __str__(self) -> str:
        work = {engine: f", {cycles:,} cycles" for engine, cycles in self.cycles.items()}
        work["dma"] = " on the busiest of its engines"
        work["dma queue"] = f", {self.transfers:,} transfer{'s' * (self.transfers != 1)}"
        machine = self._machine
        rows = {
            "time": f"{self.seconds * 1e6:,.2f} us",
            "bottleneck": self.bottleneck,
            "phases": f"{self.phases:,}",
            **{
                name: f"{seconds * 1e6:,.2f} us ({seconds / self.seconds:.0%}){work[name]}"
                for name, seconds in self.busy_seconds.items()
            },
            "HBM traffic": f"{self.hbm_bytes:,} bytes",
            "SBUF peak": f"{self.sbuf_peak_bytes:,} of {machine.sbuf_usable_bytes:,} bytes a partition",
            "PSUM peak": f"{self.psum_peak_banks} of {machine.psum_banks} banks",
            "instructions": f"{self.instructions:,}, unrolled",
        }
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        title = f"Estimate for {self.kernel} on {self.target}, {cores} (a model, not a measurement)"
        return "\n".join([title, *(f"  {name:<13} {text}" for name, text in rows.items()), *self._table()])

    def _table(self) -> list[str]:
        """A row for each stage, with its times in microseconds."""
        if not self.stages:
            return []
        rows = [["us", *RESOURCES, "HBM bytes", "bound by"]]
        for stage in self.stages:
            times = (f"{seconds * 1e6:,.2f}" for seconds in (stage.seconds, *stage.busy_seconds.values()))
            rows.append([*times, f"{stage.hbm_bytes:,}", stage.bottleneck])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        titles = ["", *(stage.title for stage in self.stages)]
        return [
            f"  {'  '.join(map(str.rjust, row, widths))}  {title}".rstrip()
            for row, title in zip(rows, titles, strict=True)
        ]


def estimate(source: str, name: str, *arrays: object, target: str = "trn2", cores: int = 1) -> Estimate:
    """Model the kernel `name` of the module text `source`, called as `simulate` would call it.

    Anything with `.shape` and `.dtype` stands for a tensor. Every rule that needs no values is checked
    on the way, so a kernel that does not fit SBUF or PSUM is an error.
    """
    outcome = launch(source, name, arrays, target, cores, computes=False)
    machine = trainium_target(target)
    work = [core.tally.segments for core in outcome.cores]
    tensor, vector, scalar, gpsimd = (
        round(max(sum(segment.cycles[engine] for segment in own) for own in work)) for engine in range(4)
    )
    bounds, busy = _bounds(work, machine), _busiest(work, machine)
    by_stage = [_grouped(own, lambda segment: segment.stage) for own in work]
    titles = dict.fromkeys(title for own in by_stage for title in own if title)
    return Estimate(
        kernel=name,
        target=target,
        cores=cores,
        tensor_cycles=tensor,
        vector_cycles=vector,
        scalar_cycles=scalar,
        gpsimd_cycles=gpsimd,
        dma_seconds=busy["dma"],
        queue_seconds=busy["dma queue"],
        transfers=sum(segment.transfers for own in work for segment in own),
        hbm_bytes=sum(segment.hbm_bytes for own in work for segment in own),
        sbuf_peak_bytes=outcome.sbuf_peak_bytes,
        psum_peak_banks=-(-outcome.psum_peak_bytes // machine.psum_bank_bytes),
        instructions=sum(core.clock for core in outcome.cores),
        seconds=sum(bounds.values()) + machine.startup_ns * _NANOSECOND,
        bottleneck=max(bounds, key=bounds.__getitem__),
        phases=max(len({segment.phase for segment in own}) for own in work),
        stages=tuple(_stage(title, [own[title] for own in by_stage], machine) for title in titles),
    )


def _stage(title: str, work: Sequence[Sequence[Segment]], machine: TrainiumTarget) -> StageEstimate:
    bounds, moved = _bounds(work, machine), sum(segment.hbm_bytes for own in work for segment in own)
    bottleneck = max(bounds, key=bounds.__getitem__)
    return StageEstimate(title, sum(bounds.values()), bottleneck, _busiest(work, machine), moved)


def _grouped(segments: Iterable[Segment], key: Callable[[Segment], Key]) -> defaultdict[Key, list[Segment]]:
    groups: defaultdict[Key, list[Segment]] = defaultdict(list)
    for segment in segments:
        groups[key(segment)].append(segment)
    return groups


def _busy(segments: Sequence[Segment], machine: TrainiumTarget) -> dict[str, float]:
    """The seconds for which some work of one core keeps each resource busy."""
    clocks = machine.tensor_ghz, machine.vector_ghz, machine.scalar_ghz, machine.gpsimd_ghz
    engines = [sum(segment.cycles[engine] for segment in segments) / ghz for engine, ghz in enumerate(clocks)]
    dma = max(map(sum, zip(*(segment.dma_ns for segment in segments), strict=True)), default=0.0)
    queue = sum(segment.transfers for segment in segments) * machine.dma_descriptor_ns
    return {name: ns * _NANOSECOND for name, ns in zip(RESOURCES, (*engines, dma, queue), strict=True)}


def _busiest(work: Sequence[Sequence[Segment]], machine: TrainiumTarget) -> dict[str, float]:
    each = [_busy(own, machine) for own in work]
    return {name: max(busy[name] for busy in each) for name in RESOURCES}


def _bounds(work: Sequence[Sequence[Segment]], machine: TrainiumTarget) -> dict[str, float]:
    """The cores' time, by the resource that bounds each phase. A barrier waits for the slower core."""

    def of_one_core(segments: Sequence[Segment]) -> list[tuple[str, float]]:
        phases = _grouped(segments, lambda segment: segment.phase).values()
        return [max(_busy(phase, machine).items(), key=lambda item: item[1]) for phase in phases]

    bounds = dict.fromkeys(RESOURCES, 0.0)
    stretches = [_grouped(own, lambda segment: segment.barriers) for own in work]
    for barriers in sorted({key for own in stretches for key in own}):
        each = (of_one_core(own[barriers]) for own in stretches)
        for name, seconds in max(each, key=lambda phases: sum(seconds for _, seconds in phases)):
            bounds[name] += seconds
    return bounds
