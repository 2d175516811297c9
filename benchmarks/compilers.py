"""The C loops of `peers.c`, as each installed compiler builds them."""

import ctypes
import os
import shutil
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from time import thread_time

import numpy as np

from benchmarks.harness import Peer

_IS_HELD = os.environ.get("SURE_IR_CPU") == "avx2"
_INSTRUCTIONS = ["-march=x86-64-v3"] if _IS_HELD else ["-march=native", "-mprefer-vector-width=512"]
# Contraction is off so that the peers, like our exact mode, round every product.
_FLAGS = ["-O3", *_INSTRUCTIONS, "-ffp-contract=off", "-shared", "-fPIC"]
_BUILDS = {
    "gcc": ["gcc", "-fopenmp"],
    "clang": ["clang-22", "-fopenmp=libomp"],
    "Polly": ["clang-22", "-mllvm", "-polly", "-mllvm", "-polly-parallel", "-lgomp"],
}


def _build(command: list[str], source: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        subprocess.run(
            [command[0], Path(__file__).with_name(source), *_FLAGS, *command[1:], "-o", library], check=True
        )
        return ctypes.CDLL(str(library))


@cache
def _libraries() -> dict[str, ctypes.CDLL]:
    for name in (name for name, command in _BUILDS.items() if shutil.which(command[0]) is None):
        print(f"{name} is not installed, and is left out")
    return {name: _build(command, "peers.c") for name, command in _BUILDS.items() if shutil.which(command[0])}


def peak_meter() -> Callable[[], float]:
    """Measures what one core can do just now, in f32 operations a second."""
    multiply_adds = _build(["gcc", "-ffp-contract=fast"], "peak.c").multiply_adds
    multiply_adds.restype = ctypes.c_long
    return lambda: multiply_adds() / min(timeit.repeat(multiply_adds, timer=thread_time, number=1, repeat=5))


def compiled_peers(
    function: str, arrays: list[np.ndarray], result: np.ndarray, reset: Callable[[], object] = lambda: None
) -> list[Peer]:
    def run(entry: Callable[..., None]) -> np.ndarray:
        entry(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return result

    return [Peer(name, partial(run, library[function]), reset) for name, library in _libraries().items()]
