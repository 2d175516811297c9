"""The examples in the short form beside their systems, and simplified reductions beside NumPy."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import sure_ir
from benchmarks.harness import Case, Peer, current_threads, example, random
from sure_ir.passes.uniformize import uniform_function

_TOLERANCE = {"f32": 1e-5, "f64": 1e-13, "i32": 0}
_LENGTH, _SIDE = 2_000_000, 1500


def beside_its_system(
    stem: str, dtype: str, make_inputs: Callable[[], dict[str, np.ndarray]], **params: int
) -> Case:
    """The catalogue has no system for attention, so that is the one that --uniformize derives."""
    short, inputs = example(f"short/{stem}", dtype, **params), make_inputs()
    is_derived = stem == "attention"
    system = (
        sure_ir.Program(uniform_function(short.function)) if is_derived else example(stem, dtype, **params)
    )
    kernel = cache(lambda threads: system.compile(threads=threads))
    outputs = kernel(1)(inputs)

    def run() -> np.ndarray:
        return next(iter(kernel(current_threads())(inputs, out=outputs).values()))

    return Case(short, False, inputs, [Peer("ours, as a system", run)], tolerance=_TOLERANCE[dtype])


def _matrices() -> dict[str, np.ndarray]:
    return {"A": random("f32", 768, 768), "B": random("f32", 768, 768)[::-1].copy()}


def _image() -> dict[str, np.ndarray]:
    return {"Ipad": random("f32", 64, 58, 58), "W": random("f32", 64, 64, 3, 3)}


def _positive_definite() -> dict[str, np.ndarray]:
    factor = random("f64", 1000, 1000)
    return {"A": factor @ factor.T + 1000 * np.eye(1000)}


def _heads() -> dict[str, np.ndarray]:
    return dict(zip("QKV", random("f32", 3, 4, 512, 64), strict=True))


def _sequences() -> dict[str, np.ndarray]:
    return dict(zip("AB", np.random.default_rng(0).integers(0, 4, (2, 2000), "i4"), strict=True))


def prefix(reduction: str, dtype: str, operation: np.ufunc) -> Case:
    text = f"N = {_LENGTH}; input X[N]; output Y[N]; Y[i] = {reduction}(k | k <= i : X[k]);"
    x = random(dtype, _LENGTH)
    peer = Peer("NumPy", partial(operation.accumulate, x, out=np.empty_like(x)))
    # NumPy keeps a running f32 sum in f32, and so drifts from ours.
    return Case(sure_ir.parse(text, dtype=dtype), False, {"X": x}, [peer], tolerance=100 * _TOLERANCE[dtype])


def summed_area() -> Case:
    text = f"N = {_SIDE}; input X[N][N]; output S[N][N]; S[i][j] = sum(p, q | p <= i, q <= j : X[p][q]);"
    x, table = random("f64", _SIDE, _SIDE), np.empty((_SIDE, _SIDE))
    peer = Peer("NumPy", lambda: np.cumsum(np.cumsum(x, axis=1, out=table), axis=0, out=table))
    return Case(sure_ir.parse(text), False, {"X": x}, [peer], tolerance=_TOLERANCE["f64"])


CASES = {
    "short matmul f32 768^3": partial(beside_its_system, "matmul", "f32", _matrices, M=768, N=768, K=768),
    "short conv2d_channels f32 64x56^2": partial(
        beside_its_system, "conv2d_channels", "f32", _image, N=56, C=64, F=64
    ),
    "short Cholesky f64 1000": partial(beside_its_system, "cholesky", "f64", _positive_definite, N=1000),
    "short attention f32 4x512x64": partial(
        beside_its_system, "attention", "f32", _heads, H=4, M=512, N=512, D=64
    ),
    "short Smith-Waterman i32 2000^2": partial(
        beside_its_system, "smith_waterman", "i32", _sequences, M=2000, N=2000
    ),
    "short prefix sum f32 2M": partial(prefix, "sum", "f32", np.add),
    "short prefix sum f64 2M": partial(prefix, "sum", "f64", np.add),
    "short prefix max f64 2M": partial(prefix, "max", "f64", np.maximum),
    "short summed-area table f64 1500^2": summed_area,
}
