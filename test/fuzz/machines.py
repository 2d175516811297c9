"""Imagined small processors, on which small programs take the native paths of large ones."""

from support.cpu import Lowered

_FIELDS = {
    "vector_bytes": (16, 16, 32, 64),
    "vector_registers": (8, 16, 32),
    "line_bytes": (16, 64),
    "l1_bytes": (64,),
    "l2_bytes": (128, 512, 4096),
    "l3_bytes": (4096, 2**23),
    "l2_bytes_per_cycle": (0.1, 32),
    "l3_bytes_per_cycle": (0.01, 16),
    "loop_exit_cycles": (0,),
    "trivial_work": (1,),
    "task_cycles": (5, 100, 20_000),
    "least_vector_cycles": (0,),
    "largest_tile": (60, 150),
    "unchecked_extreme_steps": (2,),
    "vectors_worth_aligning": (1, 16),
    "streamed_bytes": (1, 2**20),
    "longest_chain": (2, 5, 384),
    "most_narrow_blocks": (1, 32),
    "part_steps": (2, 5),
    "streamed_rows": (1, 2, 3),
    "streamed_row_bytes": (64, 128),
    "strip_rows": (6, 16),
    "task_rows": ((3,), (8,), (64,)),
    "block_steps": ((2,), (5,)),
    "block_vectors": (1, 2),
    "parallel_strip": (4, 16),
    "slab_rows": (4,),
    "sweep_tile_points": (1, 200),
    "shortest_diagonal": (2,),
    "group_vectors": (1,),
    "stage_cycles": (0,),
    "run_bytes": (0,),
    "repacking_cycles": (0,),
    "enough_tiles": (2, 8),
    "short_extent": (1, 256),
    "scan_chunk": (1, 8),
}


def small_processor(random):
    return {name: random.choice(values) for name, values in _FIELDS.items()}


def lowered_for_a_small_processor(function, random, fast_math=False, edit=None):
    return Lowered(function, fast_math, edit=edit, **small_processor(random))
