"""Ten kernels, each reworded, laid out otherwise and resized by one. An operation should cost much the same.

Every version computes with fast math on one thread, and is checked against NumPy.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

import sure_ir
from benchmarks.harness import Peer, best_times, random
from sure_ir.passes.uniformize import uniform_function

_TOLERANCE = 2e-4


@dataclass(frozen=True)
class Version:
    """`text` is in the short form, and has one output. `expected` computes it from the inputs."""

    text: str
    sizes: Mapping[str, int]
    expected: Callable[..., np.ndarray]
    as_system: bool = False
    """Whether it is first rewritten as the uniform system, with its flows and chains."""

    def reworded(self, old: str, new: str) -> "Version":
        assert old in self.text, old
        return replace(self, text=self.text.replace(old, new))

    def transposed(self, **orders: Sequence[int]) -> "Version":
        """With the dimensions of some tensors in another order."""
        text, names = self.text, re.findall(r"(\w+)\[", self.text.split("output")[0])
        output = re.findall(r"output (\w+)", text)[0]
        for name, order in orders.items():

            def permuted(match: re.Match[str], name: str = name, order: Sequence[int] = order) -> str:
                subscripts = re.findall(r"\[[^]]*]", match[0])
                return name + "".join(subscripts[n] for n in order)

            text = re.sub(rf"\b{name}(\[[^]]*])+", permuted, text)

        def expected(*inputs: np.ndarray) -> np.ndarray:
            pairs = zip(names, inputs, strict=True)
            plain = (x.transpose(np.argsort(orders[name])) if name in orders else x for name, x in pairs)
            return (
                self.expected(*plain).transpose(orders.get(output))
                if output in orders
                else self.expected(*plain)
            )

        return replace(self, text=text, expected=expected)


Versions = Iterator[tuple[str, Version]]
_SWAPPED = (1, 0)


def _usual(version: Version, fixed: str = "") -> Versions:
    """The sizes in `fixed` are not changed."""
    yield "short form", version
    yield "as a system", replace(version, as_system=True)
    for change in (-1, 1):
        sizes = {name: size + change * (name not in fixed) for name, size in version.sizes.items()}
        yield f"sizes {change:+}", replace(version, sizes=sizes)


def matmul() -> Versions:
    text = "type f32; input A[M][K], B[K][N]; output C[M][N]; C[i][j] = sum(k : A[i][k] * B[k][j]);"
    yield from _usual(plain := Version(text, {"M": 512, "N": 512, "K": 512}, np.matmul))
    for name in "ABC":
        yield f"{name} transposed", plain.transposed(**{name: _SWAPPED})
    yield (
        "summed backwards",
        plain.reworded("k : A[i][k] * B[k][j]", "k | 0 <= k < K : B[K-1-k][j] * A[i][K-1-k]"),
    )


def batched_matmul() -> Versions:
    text = """type f32; input A[H][M][K], B[H][K][N]; output C[H][M][N];
        C[h][i][j] = sum(k : A[h][i][k] * B[h][k][j]);"""
    yield from _usual(plain := Version(text, {"H": 48, "M": 64, "N": 64, "K": 64}, np.matmul))
    yield "B transposed", plain.transposed(B=(0, 2, 1))
    yield "batch in the middle", plain.transposed(A=(1, 0, 2), B=(1, 0, 2), C=(1, 0, 2))


def matvec() -> Versions:
    text = "type f64; input A[M][N], X[N]; output Y[M]; Y[i] = sum(j : A[i][j] * X[j]);"
    yield from _usual(plain := Version(text, {"M": 1024, "N": 1024}, np.matmul))
    yield "A transposed", plain.transposed(A=_SWAPPED)
    yield "factors swapped", plain.reworded("A[i][j] * X[j]", "X[j] * A[i][j]")


def gram_matrix() -> Versions:
    text = """type f64; input A[N][K]; output C[N][N];
        C[i][j] = sum(k : A[i][k] * A[j][k]) where j <= i; C[i][j] = 0 otherwise;"""
    yield from _usual(plain := Version(text, {"N": 512, "K": 512}, lambda a: np.tril(a @ a.T)))
    yield "A transposed", plain.transposed(A=_SWAPPED)
    yield "upper triangle", plain.transposed(C=_SWAPPED)


def triangular_product() -> Versions:
    text = """type f64; input L[M][M], B[M][N]; output C[M][N];
        C[i][j] = sum(k | k <= i : L[i][k] * B[k][j]);"""
    yield from _usual(plain := Version(text, {"M": 512, "N": 512}, lambda a, b: np.tril(a) @ b))
    yield "L transposed", plain.transposed(L=_SWAPPED)
    yield "from the right", plain.transposed(L=_SWAPPED, B=_SWAPPED, C=_SWAPPED)


def convolution() -> Versions:
    def expected(x: np.ndarray, w: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
        return np.einsum("cijpq,fcpq->fij", windows, w, optimize=True)

    text = """type f32; input X[C][S][S] fill 0, W[F][C][3][3]; output Y[F][S][S];
        Y[f][i][j] = sum(c, p, q : X[c][i+p-1][j+q-1] * W[f][c][p][q]);"""
    yield from _usual(plain := Version(text, {"C": 64, "F": 64, "S": 32}, expected))
    yield "channels last", plain.transposed(X=(1, 2, 0), W=(2, 3, 1, 0), Y=(1, 2, 0))
    yield "channels summed last", plain.reworded("c, p, q :", "p, q, c :")


def row_norms() -> Versions:
    text = "type f32; input X[M][N]; output Y[M]; Y[i] = sqrt(sum(j : X[i][j] * X[i][j]));"
    yield from _usual(plain := Version(text, {"M": 1024, "N": 1024}, partial(np.linalg.norm, axis=1)))
    yield "X transposed", plain.transposed(X=_SWAPPED)
    yield (
        "summed backwards",
        plain.reworded("j : X[i][j] * X[i][j]", "j | 0 <= j < N : X[i][N-1-j] * X[i][N-1-j]"),
    )


def softmax() -> Versions:
    text = """type f32; input X[M][N]; output Y[M][N]; local Top[M], E[M][N], Total[M];
        Top[i] = max(j : X[i][j]); E[i][j] = exp(X[i][j] - Top[i]);
        Total[i] = sum(j : E[i][j]); Y[i][j] = E[i][j] / Total[i];"""
    plain = Version(text, {"M": 1024, "N": 1024}, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))
    yield from _usual(plain)
    yield "by a reciprocal", plain.reworded("E[i][j] / Total[i]", "(1 / Total[i]) * E[i][j]")
    yield "down columns", plain.transposed(X=_SWAPPED, E=_SWAPPED, Y=_SWAPPED)


def blur() -> Versions:
    terms = "X[i-1][j] + X[i][j-1] + X[i][j] + X[i][j+1] + X[i+1][j]"
    text = f"type f32; input X[M][N] fill 0; output Y[M][N]; Y[i][j] = 0.2 * ({terms});"
    cross = np.array([[0, 0.2, 0], [0.2, 0.2, 0.2], [0, 0.2, 0]])
    yield from _usual(
        plain := Version(text, {"M": 1024, "N": 1024}, lambda x: signal.convolve2d(x, cross, "same"))
    )
    yield "transposed", plain.transposed(X=_SWAPPED, Y=_SWAPPED)
    sums = "sum(p | -1 <= p <= 1 : X[i+p][j]) + X[i][j-1] + X[i][j+1]"
    yield "with a sum", plain.reworded(terms, sums)


def moving_average() -> Versions:
    text = """type f32; input X[M][T]; output Y[M][T] fill 0; Y[i][t] = 0.9 * Y[i][t-1] + X[i][t];"""
    plain = Version(text, {"M": 1024, "T": 1024}, partial(signal.lfilter, [1], [1, -0.9]))
    yield from _usual(plain)
    yield "time outermost", plain.transposed(X=_SWAPPED, Y=_SWAPPED)
    backwards = plain.reworded("t-1", "t+1")
    yield "backwards", replace(backwards, expected=lambda x: plain.expected(x[:, ::-1])[:, ::-1])


KERNELS: dict[str, Callable[[], Versions]] = {
    make.__name__.replace("_", " "): make
    for make in (
        *(matmul, batched_matmul, matvec, gram_matrix, triangular_product),
        *(convolution, row_norms, softmax, blur, moving_average),
    )
}
_REPEATED = {"gram matrix": "N", "triangular product": "M", "convolution": "S"}
"""The size that two indices run over, and so counts twice in the operations."""


def measure(kernel: str, versions: Versions, rounds: int) -> dict[str, float]:
    """The seconds for each operation, up to a factor that all versions share."""
    runs, operations = [], []
    for name, version in versions:
        runs.append(Peer(name, _checked_run(f"{kernel}, {name}", version)))
        operations.append(prod(version.sizes.values()) * version.sizes.get(_REPEATED.get(kernel, ""), 1))
    costs = best_times(runs, rounds, turn_seconds=0.02) / operations
    print(
        *(f"  {run.name}: {cost / min(costs):.2f}" for run, cost in zip(runs, costs, strict=True)),
        sep="\n",
        file=sys.stderr,
    )
    return {run.name: cost for run, cost in zip(runs, costs, strict=True)}


def _checked_run(title: str, version: Version) -> Callable[[], object]:
    program = sure_ir.parse(
        "".join(f"{name} = {size}; " for name, size in version.sizes.items()) + version.text
    )
    if version.as_system:
        program = sure_ir.Program(uniform_function(program.function))
    inputs = [
        random(tensor.element, *(extent.constant for extent in tensor.extents))
        for tensor in program.signature.inputs
    ]
    kernel = program.compile(fast_math=True, threads=1)
    outputs = kernel(*inputs)
    (ours,), expected = outputs.values(), version.expected(*inputs)
    if not np.abs(ours - expected).max() <= _TOLERANCE * np.abs(expected).max():
        raise SystemExit(f"{title}: our result differs from NumPy's")
    return partial(kernel, *inputs, out=outputs)
