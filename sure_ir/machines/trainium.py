"""Trainium cores, as data."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.diagnostics import UsageError


@dataclass(frozen=True)
class Tuning:
    """What the compiler takes to be worth doing. The chip itself limits none of these."""

    exposed: float = 0.05  # the part of every engine's time that is taken not to overlap with the others
    exposed_unbuffered: float = 0.2  # the same where SBUF has no room to load the next block meanwhile
    hbm_weight: float = 0.25  # DMA counts this much more, as the cores of a chip share the bandwidth of HBM
    spare_bytes: int = 1024  # of a partition, left to AWS's compiler
    tile_points: int = 4096  # longer tiles gain nothing: DMA is at full speed, and set-up no longer counts
    shared_points: int = 256  # a lone tile this long is halved for two cores
    staggered_points: int = 512  # tiles of few lanes that are this long take turns among the partitions
    free_axis_points: int = 4  # a fold takes a free axis if there is room for so many of its steps
    dense_stride: int = 4  # up to this stride it is quicker to load the gaps too
    transposed_side: int = 8  # the shortest side for which DMA transposes
    mirrored_points: int = 256  # an axis with shorter slices is reversed on chip, and not by a transfer each
    stacked_axes: int = 3  # the most axes of taps that lie side by side on the partitions
    matvec_channels: int = 8  # the shortest sum for which a vector times a matrix goes to the tensor engine
    block_channels: int = 32  # the same for a sum over one block of a longer row
    shared_chain: int = 256  # two cores each take half the terms of a lone tile with so many matmuls
    long_axis: int = 1024  # from this length on, a lone axis is spread over the partitions
    short_fold: int = 128  # unless each point has a fold longer than this
    phases: int = 16  # the longest period for which a divided axis is taken in phases
    twins: int = 3  # the most further sums that one epilogue takes straight from PSUM
    window: int = 16  # a summed index that guards keep to so few values is counted from the first of them
    short_run_bytes: int = 512  # shorter rows are loaded together, and moved apart on chip
    broadcast_points: int = 256  # from this length on, the tensor engine spreads a row over the partitions
    chunk_points: int = 64  # the longest chunk of a row, where the chunks of a sum lie along the partitions
    shared_stride: int = 2  # up to this stride the taps along a row share their transposes
    staged_taps: int = 128  # the most taps of a filter that are loaded together, and moved apart on chip
    product_points: int = 1024  # of a tile that holds matrix products, which leaves PSUM room to alternate
    least_batch: int = 8  # rows are moved in batches if a tile has room for so many
    recomputed_depth: int = 256  # a product over no more than this is computed again rather than kept
    fused_stages: int = 16  # the longest group
    fused_nodes: int = 400  # the largest expression that fusion may make
    near_floor: float = 1.5  # no other method is tried for one that is within this factor of the least time
    worth_search_ns: float = 5000.0  # nor for one that takes less than this
    phase_ns: float = 1000.0  # what one more trip through HBM is taken to add
    vector_chain: int = 128  # the most additions into one accumulator, for accuracy
    matmul_chain: int = 512  # the same in PSUM


TUNING = Tuning()


@dataclass(frozen=True)
class TrainiumTarget:
    """The limits and rates of one physical NeuronCore. Sizes of SBUF and PSUM are per partition."""

    name: str
    generation: int
    sbuf_total_bytes: int
    sbuf_usable_bytes: int
    vector_ghz: float
    dma_bytes_per_ns: float  # of one DMA engine
    matmul_banks: int  # PSUM banks that one matmul may write

    partitions: int = 128
    quadrant: int = 32  # compute operands start at multiples of this many partitions
    alignment_bytes: int = 4
    transpose_alignment_bytes: int = 32  # of the destination of a transposing DMA
    psum_banks: int = 8
    psum_bank_bytes: int = 2048
    stationary_max: int = 128
    moving_max: int = 512  # one bank of fp32, which every generation accepts
    bn_stats_max: int = 512
    sbuf_operand_max: int = 65536
    psum_operand_max: int = 4096
    axis_count_max: int = 65535
    axis_stride_max: int = 32767
    instructions_max: int = 5_000_000  # after unrolling, for each core

    tensor_ghz: float = 2.4
    scalar_ghz: float = 1.2
    gpsimd_ghz: float = 1.2
    min_interval_cycles: int = 64
    gpsimd_start_cycles: int = 150
    fp32_matmul_slowdown: int = 4
    dma_engines: int = 16
    dma_overhead_bytes: int = 256  # a contiguous run of r bytes moves at r / (r + this) of the full rate
    dma_descriptor_ns: float = 300.0
    startup_ns: float = 1300.0

    def start_partitions(self, count: int) -> range:
        """Where a compute operand of `count` partitions may begin."""
        spacing = self.quadrant
        while spacing < count:
            spacing *= 2
        return range(0, self.partitions, spacing)


TRN2 = TrainiumTarget(
    name="trn2",
    generation=3,
    sbuf_total_bytes=229_376,
    sbuf_usable_bytes=212_984,
    vector_ghz=0.96,
    dma_bytes_per_ns=23.0,
    matmul_banks=1,
)
TRN3 = TrainiumTarget(
    name="trn3",
    generation=4,
    sbuf_total_bytes=262_144,
    sbuf_usable_bytes=245_752,
    vector_ghz=1.2,
    dma_bytes_per_ns=33.0,
    matmul_banks=8,
)
TRAINIUM_TARGETS = (TRN2, TRN3)


def trainium_target(name: str) -> TrainiumTarget:
    for target in TRAINIUM_TARGETS:
        if target.name == name:
            return target
    known = " or ".join(target.name for target in TRAINIUM_TARGETS)
    raise UsageError(f"unknown Trainium target '{name}'", hint=f"use {known}")


def check_cores(cores: object) -> None:
    if type(cores) is not int or cores not in (1, 2):
        raise UsageError(f"a kernel runs on 1 or 2 cores, not {cores!r}")
