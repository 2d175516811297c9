"""Linear algebra, against OpenBLAS and LAPACK."""

import math
from functools import cache, partial

import numpy as np
import torch
from scipy.linalg import blas, lapack

from benchmarks.compilers import compiled_peers
from benchmarks.harness import Case, Peer, current_threads, example, random
from sure_ir.ops import einsum_program

_TOLERANCE = {"f32": 1e-5, "f64": 1e-13}
_STREAM = 16 * 2**20


def matmul(dtype: str, m: int, n: int, k: int, fast_math: bool) -> Case:
    a, b = random(dtype, m, k), random(dtype, k, n)[::-1].copy()
    peer = Peer("OpenBLAS", partial(np.matmul, a, b, out=np.empty((m, n), a.dtype)))
    program = example("matmul", dtype, M=m, N=n, K=k)
    return Case(program, fast_math, {"A": a, "B": b}, [peer], 2 * m * n * k, _TOLERANCE[dtype])


def gemm(dtype: str, m: int, n: int, k: int, fast_math: bool) -> Case:
    a, b, c = random(dtype, m, k), random(dtype, k, n)[::-1].copy(), random(dtype, m, n)
    work, routine = c.copy(), blas.get_blas_funcs("gemm", [a])
    # On the transposes, which are in Fortran's order, so that SciPy copies nothing.
    peer = Peer(
        "OpenBLAS",
        lambda: routine(2.0, b.T, a.T, 0.5, work.T, overwrite_c=True).T,
        partial(np.copyto, work, c),
    )
    program = example("gemm", dtype, M=m, N=n, K=k)
    return Case(program, fast_math, {"A": a, "B": b, "C": c}, [peer], 2 * m * n * k, _TOLERANCE[dtype])


def symbolic_matmul() -> Case:
    fixed = matmul("f32", 1024, 1024, 1024, fast_math=True)
    out = {"C": np.empty((1024, 1024), np.float32)}
    kernel = cache(lambda threads: fixed.program.compile(fast_math=True, threads=threads))

    def run_fixed() -> np.ndarray:
        return kernel(current_threads())(**fixed.inputs, out=out)["C"]

    program = example("matmul", "f32", symbolic=["M", "N", "K"])
    return Case(
        program, True, fixed.inputs, [Peer("ours, fixed sizes", run_fixed)], fixed.flops, _TOLERANCE["f32"]
    )


def maxplus() -> Case:
    a, b, c = random("f32", 1024, 1024), random("f32", 1024, 1024)[::-1].copy(), random("f32", 1024, 1024)
    program = example("maxplus", "f32", M=1024, N=1024, K=1024)
    return Case(program, False, {"A": a, "B": b}, compiled_peers("maxplus", [a, b, c], c), 2 * 1024**3)


def copy(dtype: str) -> Case:
    x, y = random(dtype, _STREAM), random(dtype, _STREAM)
    peers = [
        Peer("NumPy", lambda: np.copyto(y, x) or y),
        Peer("OpenBLAS", partial(blas.get_blas_funcs("copy", [x]), x, y)),
    ]
    return Case(example("copy", dtype, N=_STREAM), True, {"X": x}, peers)


def axpy() -> Case:
    x, y = random("f64", _STREAM), random("f64", _STREAM)[::-1].copy()
    work = y.copy()
    peer = Peer("OpenBLAS", partial(blas.daxpy, x, work, a=1.5), partial(np.copyto, work, y))
    inputs = {"Alpha": np.array([1.5]), "X": x, "Y": y}
    return Case(example("axpy", N=_STREAM), True, inputs, [peer], tolerance=_TOLERANCE["f64"])


def dot() -> Case:
    x, y = random("f64", _STREAM), random("f64", _STREAM)[::-1].copy()
    return Case(
        example("dot", N=_STREAM),
        True,
        {"X": x, "Y": y},
        [Peer("OpenBLAS", partial(np.dot, x, y))],
        tolerance=1e-10,
    )


def gemv() -> Case:
    a, x, y = random("f64", 4096, 4096), random("f64", 4096), random("f64", 4096)[::-1].copy()
    peer = Peer("OpenBLAS", partial(blas.dgemv, 2.0, a.T, x, 0.5, y, trans=1))
    return Case(
        example("gemv", M=4096, N=4096), True, {"A": a, "X": x, "Y": y}, [peer], tolerance=_TOLERANCE["f64"]
    )


def cholesky() -> Case:
    root = random("f64", 1024, 1024)
    a = root @ root.T + 1024 * np.eye(1024)
    # Given one triangle, in either order, LAPACK needs to zero nothing. Ours writes the whole matrix.
    half = np.tril(a)
    columns, rows = np.asfortranarray(half), half.copy()
    factor = partial(lapack.dpotrf, clean=False, overwrite_a=True)
    peers = [
        Peer("dpotrf", lambda: factor(columns, lower=True)[0], partial(np.copyto, columns, half)),
        Peer("dpotrf", lambda: factor(rows.T, lower=False)[0].T, partial(np.copyto, rows, half)),
    ]
    return Case(example("cholesky", N=1024), True, {"A": a}, peers, 1024**3 / 3, _TOLERANCE["f64"])


def product(left: str, right: str, dtype: str = "f32", **extents: int) -> Case:
    """Operands with the given subscripts, of which `k` is summed and `h` is a batch."""
    a, b = (random(dtype, *(extents[letter] for letter in letters)) for letters in (left, right))
    result = "hij" if "h" in left else "ij"
    out = np.empty([extents[letter] for letter in result], a.dtype)
    operands = (
        a if left.endswith("k") else a.swapaxes(-1, -2),
        b if right.endswith("j") else b.swapaxes(-1, -2),
    )
    tensors = [torch.from_numpy(array) for array in (*operands, out)]
    peers = [
        Peer("OpenBLAS", partial(np.matmul, *operands, out=out)),
        Peer("torch", partial(torch.matmul, *tensors[:2], out=tensors[2])),
    ]
    program = einsum_program(f"{left},{right}->{result}", a.shape, b.shape, dtype=dtype)
    return Case(program, True, {"A": a, "B": b}, peers, 2 * math.prod(extents.values()), _TOLERANCE[dtype])


def total(subscripts: str, *shape: int) -> Case:
    x = np.abs(random("f32", *shape))
    letters, kept = subscripts.split("->")
    axes = tuple(n for n, letter in enumerate(letters) if letter not in kept)
    peer = Peer("torch", partial(torch.from_numpy(x).sum, axes))
    return Case(einsum_program(subscripts, shape), False, {"A": x}, [peer], tolerance=_TOLERANCE["f32"])


CASES = {
    f"matmul {dtype} {m}x{n}x{k} fast": partial(matmul, dtype, m, n, k, True)
    for dtype in ("f32", "f64")
    for m, n, k in ((1024, 1024, 1024), (1000, 1100, 1200))
} | {
    "matmul f32 1024x1024x1024 exact": partial(matmul, "f32", 1024, 1024, 1024, False),
    "gemm f64 1000x1023x517 fast": partial(gemm, "f64", 1000, 1023, 517, True),
    "gemm f64 1000x1023x517 exact": partial(gemm, "f64", 1000, 1023, 517, False),
    "matmul f32 128x3072x768 fast": partial(product, "ik", "kj", i=128, j=3072, k=768),
    "matmul f32 16x2304x768 fast": partial(product, "ik", "kj", i=16, j=2304, k=768),
    "matmul f32 32x50257x768, B transposed, fast": partial(product, "ik", "jk", i=32, j=50257, k=768),
    "4096 matmuls f32 16x16x16 fast": partial(product, "hik", "hkj", h=4096, i=16, j=16, k=16),
    "sum f32 4096^2 exact": partial(total, "ij->", 4096, 4096),
    "column sums f32 4096^2 exact": partial(total, "ij->j", 4096, 4096),
    "symbolic matmul f32 1024^3 fast": symbolic_matmul,
    "(max,+) f32 1024^3 exact": maxplus,
    "copy f64 16M fast": partial(copy, "f64"),
    "axpy f64 16M fast": axpy,
    "dot f64 16M fast": dot,
    "gemv f64 4096^2 fast": gemv,
    "Cholesky f64 1024 fast": cholesky,
}
