"""Stencils and dynamic programs, against the same loops in C. The sizes are those of `peers.c`."""

from functools import partial

import numpy as np

from benchmarks.compilers import compiled_peers
from benchmarks.harness import Case, example, random

_GRID, _LENGTH = 1300, 8192


def jacobi() -> Case:
    start = random("f64", _GRID + 2, _GRID + 2)
    grids = np.stack([start, start])
    peers = compiled_peers("jacobi", list(grids), grids[0, 1:-1, 1:-1], partial(np.copyto, grids, start))
    return Case(example("jacobi2d", T=100, N=_GRID), False, {"U": start}, peers, 5 * 100 * _GRID**2)


def seidel() -> Case:
    start = random("f64", _GRID + 2, _GRID + 2)
    grid = start.copy()
    peers = compiled_peers("seidel", [grid], grid[1:-1, 1:-1], partial(np.copyto, grid, start))
    return Case(example("seidel", T=20, N=_GRID), False, {"U": start}, peers, 9 * 20 * _GRID**2)


def table(stem: str, dtype: str) -> Case:
    a, b = (
        random("f32", 2, _LENGTH)
        if dtype == "f32"
        else np.random.default_rng(0).integers(0, 4, (2, _LENGTH), "i4")
    )
    distance = np.zeros(1, a.dtype)
    program = example(stem, dtype, M=_LENGTH, N=_LENGTH)
    return Case(program, False, {"A": a, "B": b}, compiled_peers(stem, [a, b, distance], distance))


CASES = {
    "Jacobi f64 1300^2 x 100 exact": jacobi,
    "Seidel f64 1300^2 x 20 exact": seidel,
    "dtw f32 8192^2 exact": partial(table, "dtw", "f32"),
    "edit distance i32 8192^2 exact": partial(table, "edit_distance", "i32"),
}
