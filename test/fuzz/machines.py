"""Imagined small processors, on which small programs take the native paths of large ones."""

from contextlib import ExitStack
from unittest.mock import patch

from support.cpu import Lowered

_LOWERED = {
    "contraction._LEAST_WORK": (1,),
    "contraction._LEAST_REUSE": (2,),
    "contraction._TALLEST_TILE": (2, 3, 5),
    "contraction._TALLEST_WINDOW": (3, 5),
    "contraction._TALLEST_STRIP": (6, 16),
    "contraction._CACHED_BYTES": (1,),
    "contraction._UNPACKED_PENALTY": (1000,),
    "independent._STEPS_OF_A_PART": (2, 5),
    "packing._USES_WORTH_WIDENING": (1, 4),
    "pointwise._STREAMED_BYTES": (1, 2**20),
    "pointwise._VECTORS_WORTH_ALIGNING": (1, 16),
    "shapes._LEAST_CYCLES": (0,),
    "shapes._LARGEST_TILE": (60, 150),
    "streaming._ROWS_AT_ONCE": (2, 3),
    "streaming._SHORTEST_ROW_BYTES": (16, 2**11),
    "streaming._STRIP_BYTES": (64, 128),
    "tasks.TASK_CYCLES": (5, 100, 20_000),
    "tile._WATCHED_STEPS": (2,),
}


def lowered_for_a_small_processor(function, random, fast_math=False):
    with ExitStack() as patches:
        for name, values in _LOWERED.items():
            patches.enter_context(patch(f"sure_ir.targets.cpu.methods.{name}", random.choice(values)))
        return Lowered(
            function,
            fast_math,
            vector_bytes=random.choice([16, 16, 32, 64]),
            vector_registers=random.choice([16, 32]),
            block_vectors=random.choice([1, 2]),
            parallel_strip=random.choice([4, 16]),
            slab_rows=4,
            sweep_tile_points=random.choice([1, 200]),
            shortest_diagonal=2,
            scan_chunk=random.choice([1, 8]),
            l1_bytes=64,
            l2_bytes=random.choice([128, 512, 4096]),
        )
