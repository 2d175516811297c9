"""The C loops of `peers.c`, as each installed compiler builds them."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Peer

# Contraction is off so that the peers, like our exact mode, round every product.
_FLAGS = ["-O3", "-march=native", "-mprefer-vector-width=512", "-ffp-contract=off", "-shared", "-fPIC"]
_BUILDS = {
    "gcc": ["gcc", "-fopenmp"],
    "clang": ["clang-22", "-fopenmp=libomp"],
    "Polly": ["clang-22", "-mllvm", "-polly", "-mllvm", "-polly-parallel", "-lgomp"],
}


@cache
def _libraries() -> dict[str, ctypes.CDLL]:
    libraries = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (compiler, *flags) in _BUILDS.items():
            if shutil.which(compiler) is None:
                print(f"{compiler} is not installed, so {name} is left out")
                continue
            library = Path(folder, f"{name}.so")
            source = Path(__file__).with_name("peers.c")
            subprocess.run([compiler, *_FLAGS, source, *flags, "-o", library], check=True)
            libraries[name] = ctypes.CDLL(str(library))
    return libraries


def compiled_peers(
    function: str, arrays: list[np.ndarray], result: np.ndarray, reset: Callable[[], object] = lambda: None
) -> list[Peer]:
    def run(entry: Callable[..., None]) -> np.ndarray:
        entry(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return result

    return [Peer(name, partial(run, library[function]), reset) for name, library in _libraries().items()]
