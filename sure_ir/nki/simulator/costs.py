"""What each instruction costs in the performance model, and the totals of one core."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.nki.simulator.dtypes import BFLOAT16, FLOAT32, HALF_FLOATS
from sure_ir.nki.simulator.enums import GPSIMD, PSUM, SCALAR, VECTOR, Engine
from sure_ir.nki.simulator.phases import Written
from sure_ir.nki.simulator.tensor import Tensor, partitions_of

WHOLE_ARRAY = -1  # the systolic array as a bit set of its 32 x 32 cells
_GPSIMD_PROCESSORS = 8


@dataclass(frozen=True)
class Segment:
    """The work of one core within one stage and one phase."""

    stage: str
    barriers: int
    """How many came before it."""
    phase: int
    cycles: tuple[float, ...]
    """Of the tensor, vector, scalar and GpSimd engines, each in its own clock."""
    dma_ns: tuple[float, ...]
    """Of each DMA engine."""
    transfers: int
    hbm_bytes: int


class Tally:
    """The work given to each engine of one core. Compute engines count cycles of their own clock."""

    def __init__(self, target: TrainiumTarget) -> None:
        self.target = target
        self.segments: list[Segment] = []
        self._stage = ""
        self._barriers = self._phase = 0
        self._written = Written()
        self._open_segment()

    def _open_segment(self) -> None:
        self.tensor_cycles = self.vector_cycles = self.scalar_cycles = self.gpsimd_cycles = 0.0
        self.transfers = 0
        self.hbm_bytes = 0
        self._partition_ns: defaultdict[range, float] = defaultdict(float)  # for each partition of the range
        self._busy_cells = WHOLE_ARRAY
        self._longest_overlapped = 0.0

    def close_segment(self) -> None:
        cycles = self.tensor_cycles, self.vector_cycles, self.scalar_cycles, self.gpsimd_cycles
        if self.transfers or any(cycles):
            work = cycles, self._dma_engine_ns(), self.transfers, self.hbm_bytes
            self.segments.append(Segment(self._stage, self._barriers, self._phase, *work))
            self._open_segment()

    def begin_stage(self, title: str) -> None:
        self.close_segment()
        self._stage = title

    def end_phase(self, at_barrier: bool = False) -> None:
        self.close_segment()
        self._phase += 1
        self._barriers += at_barrier
        self._written = Written()

    def charge(self, engine: Engine, cycles: float) -> None:
        """An instruction that takes `cycles`, or the minimum interval if that is longer."""
        self.charge_exactly(engine, max(cycles, self.target.min_interval_cycles))

    def charge_exactly(self, engine: Engine, cycles: float) -> None:
        if engine is VECTOR:
            self.vector_cycles += cycles
        elif engine is SCALAR:
            self.scalar_cycles += cycles
        else:
            self.gpsimd_cycles += cycles

    def charge_gpsimd(self, elements: float) -> None:
        self.charge_exactly(GPSIMD, self.target.gpsimd_start_cycles + elements)

    def charge_across_partitions(self, data: Tensor) -> None:
        self.charge_gpsimd(data.layout.size / _GPSIMD_PROCESSORS)

    def charge_array(self, cycles: float, cells: int = WHOLE_ARRAY) -> None:
        """Consecutive instructions on disjoint cells of the systolic array cost the longest of them."""
        if cells & self._busy_cells:
            self._busy_cells, self._longest_overlapped = 0, 0.0
        self._busy_cells |= cells
        if cycles > self._longest_overlapped:
            self.tensor_cycles += cycles - self._longest_overlapped
            self._longest_overlapped = cycles

    def charge_matmul(self, stationary: Tensor, rows: int, columns: int, onezero: bool, cells: int) -> None:
        cycles = max(min(self.target.min_interval_cycles, rows), columns)
        if stationary.dtype is FLOAT32:
            cycles *= 2 if onezero else 4
        self.charge_array(cycles, cells)

    def charge_one_input(self, engine: Engine, dst: Tensor, src: Tensor) -> None:
        """A copy or a tensor-scalar instruction."""
        speedup = 1
        if dst.dtype in HALF_FLOATS and src.dtype in HALF_FLOATS:
            if engine is VECTOR:
                slow = [_in_psum(dst), _in_psum(src), _is_strided(dst) or _is_strided(src)]
                speedup = (4, 2, 1, 1)[sum(slow)]
            elif engine is SCALAR and self.target.generation >= 4:
                speedup = 2
        self.charge(engine, src.layout.width / speedup)

    def charge_two_inputs(self, engine: Engine, dst: Tensor, first: Tensor, second: Tensor) -> None:
        halves = dst.dtype in HALF_FLOATS and first.dtype in HALF_FLOATS and second.dtype in HALF_FLOATS
        is_fast = engine is VECTOR and (halves or _in_psum(first) or _in_psum(second))
        self.charge(engine, dst.layout.width * (1 if is_fast else 2))

    def charge_activation(self, dst: Tensor, reads_out: bool) -> None:
        self.charge(SCALAR, dst.layout.width)
        if reads_out:
            self.charge_exactly(SCALAR, self.target.min_interval_cycles)

    def charge_reduction(self, dst: Tensor, data: Tensor, op: str) -> None:
        is_fast = dst.dtype is BFLOAT16 and data.dtype is BFLOAT16 and op in ("add", "maximum")
        self.charge_exactly(VECTOR, data.layout.width / (2 if is_fast else 1))

    def charge_transfer(self, dst: Tensor, src: Tensor) -> None:
        if not src.storage.on_chip and self._written.overlaps(src):
            self.end_phase()
        target, size = self.target, src.layout.size
        itemsize = (src if dst.storage.on_chip else dst).dtype.itemsize
        run = min(_run(dst), _run(src)) * itemsize
        nanoseconds = size * itemsize * (run + target.dma_overhead_bytes) / run / target.dma_bytes_per_ns
        tile = dst if dst.storage.on_chip else src
        partitions = partitions_of(tile) if tile.storage.on_chip else range(target.partitions)
        self._partition_ns[partitions] += nanoseconds / len(partitions)
        self.transfers += 1
        if not src.storage.on_chip:
            self.hbm_bytes += size * src.dtype.itemsize
        if not dst.storage.on_chip:
            self.hbm_bytes += size * dst.dtype.itemsize
            self._written.add(dst)

    def _dma_engine_ns(self) -> tuple[float, ...]:
        totals = [0.0] * self.target.dma_engines
        served = self.target.partitions // self.target.dma_engines
        for partitions, nanoseconds in self._partition_ns.items():
            for partition in partitions:
                totals[partition // served] += nanoseconds
        return tuple(totals)


def _in_psum(tile: Tensor) -> bool:
    return tile.storage.region is PSUM


def _is_strided(tile: Tensor) -> bool:
    return tile.layout.free_run == 1 < tile.layout.width


def _run(view: Tensor) -> int:
    """Contiguous elements; on chip a run ends with its partition."""
    return view.layout.free_run if view.storage.on_chip else view.layout.run
