"""Stencils and dynamic programs, against parasail and the same loops in C, at the sizes of `peers.c`."""

from functools import partial

import numpy as np
import parasail

import sure_ir
from benchmarks.compilers import compiled_peers
from benchmarks.harness import Case, Peer, example, random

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


def local_alignment(length: int) -> Case:
    """The best score with affine gaps. The second sequence is unrelated to the first, as in a search."""
    program = sure_ir.parse(f"""type i32; N = {length}; SAME = 2; OTHER = -1; OPEN = 3; EXTEND = 1;
        input u8 A[N], u8 B[N]; output Best;
        local H[N][N] fill 0, Across[N][N] fill 0, Down[N][N] fill 0;
        Across[i][j] = max(Across[i][j-1] - EXTEND, H[i][j-1] - OPEN);
        Down[i][j] = max(Down[i-1][j] - EXTEND, H[i-1][j] - OPEN);
        H[i][j] = max(0, H[i-1][j-1] + select(A[i] == B[j], SAME, OTHER), Across[i][j], Down[i][j]);
        Best = max(i, j : H[i][j]);""")
    a, b = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", "u1"), (2, length))
    query = parasail.profile_create_16(a.tobytes(), parasail.matrix_create("ACGT", 2, -1))
    peer = Peer("parasail", lambda: parasail.sw_striped_profile_16(query, b.tobytes(), 3, 1).score)
    return Case(program, False, {"A": a, "B": b}, [peer])


CASES = {
    "Jacobi f64 1300^2 x 100 exact": jacobi,
    "Seidel f64 1300^2 x 20 exact": seidel,
    "dtw f32 8192^2 exact": partial(table, "dtw", "f32"),
    "edit distance i32 8192^2 exact": partial(table, "edit_distance", "i32"),
    "Smith-Waterman-Gotoh i32 8000^2 exact": partial(local_alignment, 8000),
}
