"""A model of how long an NKI kernel takes. The formulas are in docs/nki-simulator.md."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.machines.trainium import TrainiumTarget, trainium_target
from sure_ir.nki.simulator.launch import launch

_NANOSECOND = 1e-9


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
    def bottleneck(self) -> str:
        """The key of `busy_seconds` that decides the time."""
        busy = self.busy_seconds
        return max(busy, key=busy.__getitem__)

    @property
    def seconds(self) -> float:
        return max(self.busy_seconds.values()) + self._machine.startup_ns * _NANOSECOND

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
        return "\n".join([title, *(f"  {name:<13} {text}" for name, text in rows.items())])


def estimate(source: str, name: str, *arrays: object, target: str = "trn2", cores: int = 1) -> Estimate:
    """Model the kernel `name` of the module text `source`, called as `simulate` would call it.

    Anything with `.shape` and `.dtype` stands for a tensor. Every rule that needs no values is checked
    on the way, so a kernel that does not fit SBUF or PSUM is an error.
    """
    outcome = launch(source, name, arrays, target, cores, computes=False)
    machine = trainium_target(target)
    tallies = [core.tally for core in outcome.cores]
    return Estimate(
        kernel=name,
        target=target,
        cores=cores,
        tensor_cycles=round(max(tally.tensor_cycles for tally in tallies)),
        vector_cycles=round(max(tally.vector_cycles for tally in tallies)),
        scalar_cycles=round(max(tally.scalar_cycles for tally in tallies)),
        gpsimd_cycles=round(max(tally.gpsimd_cycles for tally in tallies)),
        dma_seconds=max(max(tally.dma_engine_ns()) for tally in tallies) * _NANOSECOND,
        queue_seconds=max(tally.transfers for tally in tallies) * machine.dma_descriptor_ns * _NANOSECOND,
        transfers=sum(tally.transfers for tally in tallies),
        hbm_bytes=sum(tally.hbm_bytes for tally in tallies),
        sbuf_peak_bytes=outcome.sbuf_peak_bytes,
        psum_peak_banks=-(-outcome.psum_peak_bytes // machine.psum_bank_bytes),
        instructions=sum(core.clock for core in outcome.cores),
    )
