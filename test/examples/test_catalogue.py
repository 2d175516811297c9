"""Each example of the catalogue against NumPy or SciPy, at several sizes."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import sure_ir
from support import EXAMPLES, data_inputs, load_example, load_function, random_inputs
from support.conv3d import numpy_conv3d
from sure_ir.analysis.uniformity import uniformity
from sure_ir.ops import ActFnType


def conv3d(X, Filters, Bias, STRIDE=1, PAD=1, DILATION=1):
    steps = {"stride": (STRIDE,) * 3, "padding": (PAD,) * 6, "dilation": (DILATION,) * 3}
    return numpy_conv3d(x_in=X, filters=Filters, bias=Bias, activation_fn=ActFnType.ReLU, **steps)


def max_pool(X, K=2, STRIDE=2, PAD=0):
    padded = np.pad(X, [(0, 0), (PAD, PAD), (PAD, PAD)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (K, K), axis=(1, 2))
    return windows[:, ::STRIDE, ::STRIDE].max(axis=(3, 4))


def scan(A, B):
    """Each row solves a bidiagonal system."""
    return [np.linalg.solve(np.eye(len(a)) - np.diag(a[1:], -1), b) for a, b in zip(A, B, strict=True)]


def edit_distance(A, B):
    @cache
    def distance(a, b):
        if not a or not b:
            return len(a) + len(b)
        if a[0] == b[0]:
            return distance(a[1:], b[1:])
        return 1 + min(distance(a[1:], b), distance(a, b[1:]), distance(a[1:], b[1:]))

    return [distance(tuple(A), tuple(B))]


def smith_waterman(A, B, MATCH=3, MISMATCH=-3, GAP=2):
    """A row at a time: a run of gaps within the row is a running maximum."""
    rows, gaps = [np.zeros(len(B) + 1, int)], GAP * np.arange(len(B) + 1)
    for scores in np.where(A[:, None] == B, MATCH, MISMATCH):
        entering = np.r_[0, np.maximum(rows[-1][:-1] + scores, rows[-1][1:] - GAP).clip(0)]
        rows.append(np.maximum.accumulate(entering + gaps) - gaps)
    return rows, [np.max(rows)]


def seidel(U, T=2):
    grid = U.copy()
    for _, i, j in np.ndindex(T, len(U) - 2, len(U) - 2):
        grid[i + 1, j + 1] = grid[i : i + 3, j : j + 3].mean()
    return grid[1:-1, 1:-1]


def sizes(names, *rows):
    return [dict(zip(names.split(), np.atleast_1d(row).tolist(), strict=True)) for row in rows]


def example(wanted, tried, **prepare):
    """`wanted` takes the inputs and those parameters that it names. `prepare` makes a random input valid."""
    return SimpleNamespace(wanted=wanted, tried=tried, prepare=prepare)


def positive_definite(a):
    return a @ a.T + len(a) * np.eye(len(a))


LENGTHS, SQUARES = sizes("N", 1, 131), sizes("N", 1, 2, 37)
TABLES, PRODUCTS = sizes("M N", (1, 1), (1, 9), (23, 37)), sizes("M N K", (1, 1, 1), (19, 35, 21))
CATALOGUE = {
    "swap": example(lambda X, Y: (Y, X), LENGTHS),
    "axpy": example(lambda Alpha, X, Y: Alpha * X + Y, LENGTHS),
    "dot": example(lambda X, Y: [X @ Y], LENGTHS),
    "gemv": example(lambda A, X, Y: 2 * A @ X + Y / 2, TABLES),
    "gemm": example(
        lambda A, B, C, ALPHA=2, BETA=0.5: ALPHA * A @ B + BETA * C, [*PRODUCTS, {"ALPHA": -0.25, "BETA": 3}]
    ),
    "trsolve": example(
        lambda L, B: scipy.linalg.solve_triangular(L, B, lower=True), SQUARES, L=positive_definite
    ),
    "cholesky": example(lambda A: np.linalg.cholesky(A), SQUARES, A=positive_definite),
    "conv1d": example(lambda X, W: np.correlate(X, W), sizes("N K", (1, 1), (7, 7), (9, 1), (101, 6))),
    "conv3d": example(
        conv3d,
        sizes(
            "B C F D H W KD KH KW STRIDE PAD DILATION",
            [1] * 10 + [0, 1],
            (2, 3, 5, 4, 7, 9, 2, 3, 1, 2, 3, 2),
        ),
    ),
    "max_pool": example(max_pool, sizes("C H W K STRIDE PAD", (1, 1, 1, 1, 1, 0), (3, 11, 38, 3, 2, 1))),
    "softmax": example(lambda X: scipy.special.softmax(X, axis=1), TABLES),
    "scan": example(scan, sizes("M T", (1, 1), (19, 33))),
    "edit_distance": example(edit_distance, TABLES),
    "smith_waterman": example(smith_waterman, [*TABLES, {"M": 30, "MATCH": 5, "MISMATCH": -1, "GAP": 1}]),
    "seidel": example(seidel, sizes("T N", (1, 1), (5, 19))),
    "maxplus": example(lambda A, B: (A[:, :, None] + B).max(axis=1), PRODUCTS),
}
CASES = [(name, None, "reference") for name in CATALOGUE] + [
    (name, params, backend)
    for name, entry in CATALOGUE.items()
    for params in entry.tried
    for backend in ("reference", "native")
]
"""Without parameters, an example runs on its own data."""


@pytest.mark.parametrize(("name", "params", "backend"), CASES, ids=str)
def test_an_example_agrees_with_its_definition(name, params, backend):
    path, entry = EXAMPLES / f"{name}.sure", CATALOGUE[name]
    function = load_function(path, params)
    inputs = data_inputs(function) if params is None else random_inputs(function)
    inputs |= {tensor: prepare(inputs[tensor]) for tensor, prepare in entry.prepare.items() if params}
    taken = entry.wanted.__code__.co_varnames[: entry.wanted.__code__.co_argcount]
    wanted = entry.wanted(**inputs, **{key: value for key, value in (params or {}).items() if key in taken})

    outputs = sure_ir.load(path, params=params).compile(backend=backend)(**inputs)
    for got, want in zip(outputs.values(), wanted if isinstance(wanted, tuple) else (wanted,), strict=True):
        assert got.shape == np.shape(want)
        tolerance = 1e-5 if got.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("name", CATALOGUE)
def test_an_example_is_uniform(name):
    (system,) = load_example(name).systems
    assert uniformity(system) == ("hand-off" if name == "softmax" else "uniform")
