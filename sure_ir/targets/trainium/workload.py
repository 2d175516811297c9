"""What built tile ops will cost once their loops are unrolled, without unrolling them one by one.

All the turns of a loop are followed at once, as arrays. Beyond a limit an even sample stands for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import affine, arith, scf
from xdsl.ir import Block, Operation, SSAValue

from sure_ir.dialects.expressions import HALVES
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile import memory
from sure_ir.dialects.tile.base import ELEMENT_BYTES, ref
from sure_ir.dialects.tile.operands import InstructionOp
from sure_ir.machines.trainium import TUNING, TrainiumTarget

Numbers = Any
"""One number, or an array with one for each turn."""
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_BINARY: dict[type[Operation], np.ufunc] = {
    arith.MinSIOp: np.minimum,
    arith.MaxSIOp: np.maximum,
    arith.AndIOp: np.logical_and,
    arith.OrIOp: np.logical_or,
}
_DMA = "dma from partition "
_GOLDEN = (5**0.5 - 1) / 2


@dataclass
class Workload:
    """That of a launch on one core."""

    instructions: float = 0.0
    busy: Counter[str] = field(default_factory=Counter)
    """Nanoseconds of each engine, of the DMA engine that begins each quadrant and of the descriptor queue."""


class _Turns:
    """Some executions of a block, each of which stands for `weights` of them."""

    def __init__(self, weights: Numbers, outer: _Turns | None = None, origins: Numbers = None) -> None:
        self.weights, self._outer, self._origins = weights, outer, origins
        self.values: dict[SSAValue, Numbers] = {}

    def __getitem__(self, value: SSAValue) -> Numbers:
        if value not in self.values:
            # What a block takes from outside is the number of its core, or how many there are.
            found = (
                int(isinstance(value.owner, memory.CoresOp)) if self._outer is None else self._outer[value]
            )
            self.values[value] = np.asarray(found)[self._origins] if np.ndim(found) else found
        return self.values[value]

    def each(self, value: SSAValue) -> Numbers:
        return np.broadcast_to(self[value], self.weights.shape)


def workloads(block: Block, target: TrainiumTarget, sample: int = 512) -> dict[Operation, Workload]:
    """For each op of `block`. It is exact if no block inside runs more than `sample` times."""
    walker, turns, found = _Walker(target, sample), _Turns(np.ones(1)), {}
    for op in block.ops:
        found[op] = walker.total = Workload()
        walker.run(op, turns)
    return found


def nanoseconds(parts: Iterable[Workload]) -> float:
    total = sum((part.busy for part in parts), Counter[str]())
    dma = max((time for name, time in total.items() if name.startswith(_DMA)), default=0)
    busy = [dma, *(time for name, time in total.items() if not name.startswith(_DMA))]
    return max(busy) + TUNING.exposed * sum(busy) + TUNING.hbm_weight * dma


def peak_bytes(block: Block, space: str, granule: int) -> int:
    """The most that the buffers in scope take of a partition."""
    held = peak = 0
    for op in block.ops:
        if isinstance(op, memory.AllocOp) and ref(op.result).space == space:
            held += -(-ref(op.result).free_bytes // granule) * granule
        inner = (peak_bytes(each, space, granule) for region in op.regions for each in region.blocks)
        peak = max(peak, held + max(inner, default=0))
    return peak


@dataclass
class _Walker:
    target: TrainiumTarget
    sample: int
    total: Workload = field(default_factory=Workload)

    def run(self, op: Operation, turns: _Turns) -> None:
        if isinstance(op, InstructionOp):
            self.total.instructions += turns.weights.sum()
            for resource, time in self._times(op, turns):
                self.total.busy[resource] += (turns.weights * time).sum()
        elif isinstance(op, scf.ForOp):
            self._loop(op, turns)
        elif isinstance(op, scf.IfOp):
            for region, outcome in zip(op.regions, (True, False), strict=True):
                (taken,) = np.nonzero(turns.each(op.cond).astype(bool) == outcome)
                self._enter(region.blocks, _Turns(turns.weights[taken], turns, taken))
        elif op.regions:
            self._enter(op.regions[0].blocks, turns)
        elif (value := self._integer(op, turns)) is not None:
            turns.values[op.results[0]] = value

    def _enter(self, blocks: Iterable[Block], turns: _Turns) -> None:
        for block in blocks if turns.weights.size else ():
            for op in block.ops:
                self.run(op, turns)

    def _integer(self, op: Operation, turns: _Turns) -> Numbers:
        if isinstance(op, arith.ConstantOp):
            return memory.known_integer(op.result)
        if isinstance(op, affine.ApplyOp):
            values, dims = [turns[operand] for operand in op.operands], op.map.data.num_dims
            return op.map.data.results[0].eval(values[:dims], values[dims:])
        if isinstance(op, arith.CmpiOp) and op.predicate.value.data < len(_COMPARISONS):
            return _COMPARISONS[op.predicate.value.data](turns[op.lhs], turns[op.rhs])
        if type(op) in _BINARY:
            return _BINARY[type(op)](*(turns[operand] for operand in op.operands))
        return 1 if isinstance(op, memory.CoresOp) else None

    def _loop(self, op: scf.ForOp, turns: _Turns) -> None:
        start, stop, step = turns.each(op.lb), turns.each(op.ub), np.maximum(turns.each(op.step), 1)
        trips = np.maximum(-((start - stop) // step), 0)
        ends = np.cumsum(trips)
        count = int(ends[-1])
        positions = np.arange(min(count, self.sample))
        if count > self.sample:
            # One turn from each equal stretch, at places that follow no period of the loops.
            positions = ((positions + positions * _GOLDEN % 1) * (count / self.sample)).astype(np.int64)
        origins = np.searchsorted(ends, positions, side="right")
        inner = _Turns(turns.weights[origins] * max(count / self.sample, 1), turns, origins)
        inner.values[op.body.block.args[0]] = (
            start[origins] + (positions - (ends - trips)[origins]) * step[origins]
        )
        self._enter(op.body.blocks, inner)

    def _times(self, op: InstructionOp, turns: _Turns) -> list[tuple[str, Numbers]]:
        target = self.target
        if isinstance(op, isa.DmaOp | isa.DmaTransposeOp):
            return [*self._transfer(op.dst, op.src, turns), ("dma queue", target.dma_descriptor_ns)]
        partitions, *free = _axes(
            op.data if isinstance(op, isa.ReduceOp | isa.MomentsOp) else op.operands[0], turns
        )
        width, least = prod(count for _, count in free), target.min_interval_cycles
        tiles = [ref(operand) for operand in op.operands if operand.type.name == "tile.ref"]
        tiles = [tile for tile in tiles if tile.free_size > 1]
        is_16_bit = all(tile.element in HALVES for tile in tiles)
        in_psum = any(tile.space == "psum" for tile in tiles)
        if isinstance(op, isa.MatmulOp | isa.TransposeOp):
            cycles = np.maximum(width, np.minimum(least, partitions[1]))
            if isinstance(op, isa.MatmulOp):
                cycles = cycles * (target.fp32_matmul_slowdown if ref(op.moving).element == "f32" else 1)
                cycles = cycles * (op.band.value.data / target.stationary_max if op.band else 1)
            return [("tensor", cycles / target.tensor_ghz)]
        if isinstance(op, isa.IotaOp | isa.MaskOp | isa.GatherOp):
            return [("gpsimd", (width + target.gpsimd_start_cycles) / target.gpsimd_ghz)]
        if op.properties.get("engine") or isinstance(op, isa.ActivationOp | isa.ActivationSumOp):
            cycles = np.maximum(width, least) + least * isinstance(op, isa.ActivationSumOp)
            return [("scalar", cycles / target.scalar_ghz)]
        rate = 1.0
        if isinstance(op, isa.CopyOp | isa.ScalarOp | isa.FillOp) and is_16_bit:
            rate = 0.5 if in_psum or isinstance(op, isa.FillOp) else 0.25
        elif isinstance(op, isa.BinaryOp | isa.ScalarBinaryOp | isa.CopyWhereOp):
            rate = 1 if is_16_bit or in_psum else 2
        elif isinstance(op, isa.ScanOp | isa.ReciprocalOp):
            rate = 2 if isinstance(op, isa.ScanOp) else 8
        return [("vector", np.maximum(width * rate, least) / target.vector_ghz)]

    def _transfer(self, dst: SSAValue, src: SSAValue, turns: _Turns) -> Iterator[tuple[str, Numbers]]:
        target, is_store = self.target, ref(dst).space == "hbm"
        size = ELEMENT_BYTES[ref(dst if is_store else src).element]
        (_, partitions), *free = _axes(src if is_store else dst, turns)
        runs = (_run(_axes(side, turns)[ref(side).space != "hbm" :]) for side in (dst, src))
        first = _first_partition(src if is_store else dst, turns)
        each = size + target.dma_overhead_bytes / reduce(np.minimum, runs)
        time = prod(count for _, count in free) * each / target.dma_bytes_per_ns
        for start in range(0, target.partitions, target.quadrant):
            stop = start + target.partitions // target.dma_engines
            served = np.minimum(first + partitions, stop) - np.maximum(first, start)
            yield f"{_DMA}{start}", np.maximum(served, 0) * time


def _first_partition(view: SSAValue, turns: _Turns) -> Numbers:
    op = view.owner
    if isinstance(op, memory.PatternOp):
        return turns[op.offset] // ref(op.buffer).free_size
    return turns[op.bounds[0]] if isinstance(op, memory.SliceOp) else 0


def _axes(view: SSAValue, turns: _Turns) -> list[tuple[int, Numbers]]:
    """The stride and the count of each axis."""
    op = view.owner
    if isinstance(op, memory.PatternOp):
        return list(zip(op.strides.get_values(), (turns[count] for count in op.counts), strict=True))
    shape = ref(op.buffer if isinstance(op, memory.SliceOp) else view).shape
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if isinstance(op, memory.SliceOp):
        pairs = zip(strides, op.axes(), strict=True)
        return [(stride * step, turns[count]) for stride, (_, count, step) in pairs if count]
    return list(zip(strides, shape, strict=True))


def _run(axes: Sequence[tuple[int, Numbers]]) -> Numbers:
    """How many elements in a row are neighbours in memory."""
    run: Numbers = 1
    is_whole: Any = True
    for stride, count in reversed(axes):
        is_whole = is_whole & ((run == stride) | (count == 1))
        run = np.where(is_whole, run * np.maximum(count, 1), run)
    return run
