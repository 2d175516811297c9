"""Processors, as data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The thresholds and sizes by which the methods are chosen and shaped. Any values give right code."""

    # Sizes
    usual_extent: int = 1024
    """What an extent is taken to be when the program does not say."""
    trivial_work: int = 2**15
    """So few steps take no time, whatever the method."""
    short_extent: int = 256
    """A shorter dimension is merged with the one before it, where all accesses allow."""

    # Threads
    task_cycles: int = 20_000
    """The least work that repays handing a task to another thread."""
    enough_tasks: int = 64

    # Register tiles
    least_vector_cycles: int = 100
    """Below this the points run one by one, which compiles fastest."""
    largest_tile: int = 700
    """Expression nodes in all the instances of a tile, which is what compiling it costs."""
    unrolled_steps: int = 5
    """An innermost reduction this short is written out."""
    unchecked_extreme_steps: int = 16
    """A minimum or maximum this long is taken without tests for NaN, and redone if there was one."""
    vectors_worth_aligning: int = 16
    streamed_bytes: int = 16 * 2**20
    """A result this large bypasses the cache, from which it would only push everything else."""
    huge_bytes: int = 2**26
    """An array this large is prefetched."""
    prefetch_bytes: int = 2048

    # Reductions
    longest_chain: int = 384
    """The most terms of an unordered sum that one accumulator takes. In f32 they err by less than 6e-6."""
    most_narrow_blocks: int = 32
    """The sums of more blocks than this are added in f64."""
    part_steps: int = 2**16
    """The steps of a long reduction that make one task, whatever the number of threads."""
    streamed_row_bytes: int = 2**13
    streamed_rows: int = 8
    """The steps that a reduction down columns takes in one pass along the rows."""

    # Contractions
    strip_rows: int = 256
    """The most rows that are reduced before any is finished, when the result must be transposed."""
    unrolled_vectors: int = 14
    """Beside the multiply-adds of a larger tile, the counting of its loop costs little."""
    prefetching_steps: int = 32
    """A tile with fewer steps is over before a prefetch has arrived."""
    task_rows: tuple[int, ...] = (64, 256, 1152)
    """The numbers of rows, for one block of columns, that are tried as a task."""
    block_steps: tuple[int, ...] = (256, 512)
    """The same for the steps that a register tile takes at once."""

    # Groups
    group_bytes: int = 2**22
    """The most that the own buffers of one tile hold."""
    group_vectors: int = 2
    """A reduction takes as long for fewer rows than this many vectors."""
    run_bytes: int = 1024
    """Starting another contiguous run of a large buffer costs as much as this many bytes."""
    repacking_cycles: float = 0.25
    """For each element that a contraction takes again in another tile."""
    stage_cycles: int = 200
    """Starting a stage in a tile."""
    enough_tiles: int = 8
    """With fewer, the stages of a group use the threads themselves."""

    # Recurrences
    block_vectors: int = 4
    """The steps in a block of a factorisation, in vectors."""
    parallel_strip: int = 256
    """The iterations of a parallel loop that go through the loops inside it together."""
    slab_rows: int = 8
    sweep_tile_points: int = 2**19
    shortest_diagonal: int = 32
    unrolled_nodes: int = 48
    """A line of a small stencil is unrolled up to so many expression nodes, to hide its counting."""
    scan_chunk: int = 64
    """The steps of a scan for which its rows are transposed at once."""


@dataclass(frozen=True, kw_only=True)
class CpuTarget(Tuning):
    """What code generation needs to know of a processor. Rates are for one core and whole vectors."""

    triple: str
    cpu: str
    features: str

    vector_bytes: int
    vector_registers: int
    fma_ports: float = 2
    """Multiplications or fused multiply-adds in a cycle."""
    arithmetic_ports: float = 2
    """Operations of all kinds in a cycle. More than `fma_ports` where additions have ports of their own."""
    load_ports: float = 2
    store_ports: float = 1
    shuffle_ports: float = 1
    issue_width: float = 4
    fma_latency: int = 4
    masked_store_cycles: float = 1
    loop_exit_cycles: int = 20
    """Leaving a long loop is a mispredicted branch."""
    cycles_per_second: float = 3e9

    line_bytes: int = 64
    page_bytes: int = 4096
    l1_bytes: int = 2**15
    l1_ways: int = 8
    l2_bytes: int
    l3_bytes: int = 2**23
    """The part that one core can count on."""
    l2_bytes_per_cycle: float = 32
    l3_bytes_per_cycle: float = 12
    memory_bytes_per_cycle: float = 5
    memory_streams: int = 24
    """The prefetchers follow so many rows at once. With more, memory delivers at half its rate."""
    kept_scratch_bytes: int = 2**26
    """The runtime maps a larger temporary array afresh in each call."""
    fresh_bytes_per_cycle: float = 1

    @property
    def l1_set_bytes(self) -> int:
        """Addresses a multiple of this apart compete for one set of the first cache."""
        return self.l1_bytes // self.l1_ways

    def bytes_per_cycle(self, footprint: float) -> float:
        """The rate of streaming through so many bytes again and again."""
        if footprint <= self.l1_bytes:
            return self.load_ports * self.vector_bytes
        if footprint <= self.l2_bytes:
            return self.l2_bytes_per_cycle
        return self.l3_bytes_per_cycle if footprint <= self.l3_bytes else self.memory_bytes_per_cycle


_X86 = "x86_64-unknown-linux-gnu"
_AVX2_FEATURES = "+avx2,+fma,+f16c"

# Each stands for a family, and has the smaller caches and the slower instructions of its common members.
CPUS = {
    "avx512": CpuTarget(
        triple=_X86,
        cpu="x86-64-v4",
        features=f"{_AVX2_FEATURES},+avx512f,+avx512dq,+avx512vl",
        vector_bytes=64,
        vector_registers=32,
        l2_bytes=2**20,
    ),
    "avx2": CpuTarget(
        triple=_X86,
        cpu="x86-64-v3",
        features=_AVX2_FEATURES,
        vector_bytes=32,
        vector_registers=16,
        arithmetic_ports=3,
        masked_store_cycles=12,
        l2_bytes=2**19,
    ),
    "neon": CpuTarget(
        triple="aarch64-unknown-linux-gnu",
        cpu="generic",
        features="+neon",
        vector_bytes=16,
        vector_registers=32,
        shuffle_ports=2,
        masked_store_cycles=6,
        l1_bytes=2**16,
        l1_ways=4,
        l2_bytes=2**20,
    ),
}

_ZEN: dict[str, float] = {"arithmetic_ports": 4, "shuffle_ports": 2, "issue_width": 6}
CORES: dict[tuple[str, int], dict[str, float]] = {
    ("znver2", 32): _ZEN,
    ("znver3", 32): _ZEN,
    # It takes a 512-bit operation as two halves.
    ("znver4", 64): {"fma_ports": 1, "load_ports": 1, "store_ports": 0.5, "issue_width": 6},
    ("znver5", 64): _ZEN
    | {"issue_width": 8, "l2_bytes_per_cycle": 64, "streamed_row_bytes": 3 * 2**13, "streamed_rows": 4},
}
"""Where a core, by LLVM's name and its vector bytes, differs from its family."""
