"""Native code for imagined small processors, on which small programs take the paths of large ones."""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from unittest import mock

import numpy as np

from sure_ir.cpu.host import host_cpu

_LIBC = ctypes.CDLL(None)
_GENERATOR = "sure_ir.codegen.cpu"
_LOWERED = {
    "blocks._BLOCK_VECTORS": (1, 2),
    "contraction._LEAST_WORK": (1,),
    "contraction._LEAST_REUSE": (2,),
    "contraction._TALLEST_TILE": (2, 3, 5),
    "contraction._TALLEST_STRIP": (6, 16),
    "contraction._CACHED_BYTES": (1,),
    "contraction._UNPACKED_PENALTY": (1000,),
    "independent._STEPS_OF_A_PART": (2, 5),
    "pointwise._STREAMED_BYTES": (1, 2**20),
    "pointwise._VECTORS_WORTH_ALIGNING": (1, 16),
    "shapes._LEAST_CYCLES": (0,),
    "shapes._LARGEST_TILE": (60, 150),
    "sweeps._SLAB_ROWS": (4,),
    "sweeps._FIRST_LEVEL_BYTES": (16,),
    "sweeps._TILE_POINTS": (1, 200),
    "tasks.TASK_CYCLES": (5, 100, 20_000),
    "wavefronts._SHORTEST_DIAGONAL": (2,),
}
_METHODS = {
    "stages.build_sweeps": "sweeps",
    "sweeps._Tiling": "sweeps tiled in time",
    "stages.build_in_blocks": "blocks",
    "stages.build_planned": "a general plan",
    "independent.build_contraction": "a contraction",
    "pointwise.Lanes": "vectors",
    "machine.Machine.threads": "threads",
}


@contextmanager
def small_processor(random):
    target = replace(
        host_cpu(),
        vector_bytes=random.choice([16, 16, 32, 64]),
        vector_registers=random.choice([16, 32]),
        l2_bytes=random.choice([128, 512, 4096]),
    )
    with ExitStack() as patches:
        patches.enter_context(mock.patch("sure_ir.passes.lower_for_cpu.cpu_target", lambda name: target))
        for name, values in _LOWERED.items():
            patches.enter_context(mock.patch(f"{_GENERATOR}.{name}", random.choice(values)))
        yield


@contextmanager
def methods_used():
    """Gives a set that fills with the methods which the native generator takes."""
    used = set()

    def noting(original, method):
        def call(*arguments, **options):
            used.add(method)
            return original(*arguments, **options)

        return call

    with ExitStack() as patches:
        for name, method in _METHODS.items():
            path = f"{_GENERATOR}.{name}"
            patches.enter_context(mock.patch(path, noting(resolve_name(path), method)))
        yield used


def fenced(array, at_end):
    """A copy that touches a page which may not be read, so that stepping over that edge is a crash."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
