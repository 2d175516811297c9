"""What tuning gains on the cost model's choices, with `fast_math`: `python -m benchmarks.tuning [names]`."""

import argparse
import os
import statistics
import tempfile
from functools import partial

import numpy as np

from benchmarks.harness import Peer, best_times, example
from sure_ir.arguments import numpy_dtype

_SIZES = {
    "matmul": {"M": 1000, "N": 1100, "K": 900},
    "gemv": {"M": 3000, "N": 2000},
    "maxplus": {"M": 500, "N": 500, "K": 500},
    "softmax": {"M": 4096, "N": 1000},
    "short/attention": {"H": 4, "M": 1024, "N": 1024, "D": 64},
    "scan": {"M": 1024, "T": 4096},
    "jacobi2d": {"T": 40, "N": 1000},
    "dtw": {"M": 4000, "N": 4000},
}


def gain(stem: str, seconds: float) -> float:
    """The untuned time over the tuned one, on one thread."""
    program, random = example(stem, "f32", **_SIZES[stem]), np.random.default_rng(0)
    inputs = {
        tensor.name: random.random([e.constant for e in tensor.extents]).astype(numpy_dtype(tensor.element))
        for tensor in program.signature.inputs
    }
    kernels = [program.compile(threads=1, fast_math=True, tune=budget) for budget in (0, seconds)]
    contenders = [Peer("", partial(kernel, **inputs, out=kernel(**inputs))) for kernel in kernels]
    untuned, tuned = best_times(contenders, rounds=5)
    return untuned / tuned


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(_SIZES), help=f"some of {', '.join(_SIZES)}")
    parser.add_argument("--seconds", type=float, default=20, help="the budget for each")
    arguments, gains = parser.parse_args(), []
    print("| Example | Untuned time over tuned |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SURE_IR_CACHE"] = cache
        for stem in arguments.names:
            gains.append(gain(stem, arguments.seconds))
            print(f"| {stem} | {gains[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | {statistics.geometric_mean(gains):.2f} |")


if __name__ == "__main__":
    main()
