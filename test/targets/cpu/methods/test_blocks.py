"""Factorisations and solves, in blocks of steps."""

import numpy as np
import pytest

from support import random_inputs
from support.cpu import example, lowered
from sure_ir.dialects.stage.model import Choice

pytestmark = pytest.mark.slow

LU = """N = 45;
system ((i,j,k) | 0 <= i,j < N, 0 <= k <= i, j >= k) {
    a(i,j,k | k < i, j > k) = a(i,j,k-1) - l(i,k,k) * u(k,j,k);
    u(i,j,k | k = i) = a(i,j,k-1);
    l(i,j,k | k = j, i > k) = a(i,j,k-1) / u(k,k,k);
}
input A[N][N] ((i,j,k) | 0 <= i,j < N, k = -1) : a(i,j,k) = A[i][j];
output L[N][N] region ((i,j,k) | 0 <= i < N, 0 <= j < i, k = j) : L[i][j] = l(i,j,k);
output U[N][N] region ((i,j,k) | 0 <= j < N, 0 <= i <= j, k = i) : U[i][j] = u(i,j,k);"""

BACKWARDS = """N = 43; M = 19;
system ((i,j,k) | 0 <= i < N, 0 <= j < M, i <= k < N) {
    s(i,j,k | k > i) = s(i,j,k+1) - a(i,j,k) * x(k,j,k);
    x(i,j,k | k = i) = s(i,j,k+1) / a(i,j,k);
}
input A[N][N] region ((i,j,k) | 0 <= i < N, 0 <= j < M, i <= k < N) : a(i,j,k) = A[i][k];
input B[N][M] ((i,j,k) | 0 <= i < N, 0 <= j < M, k = N) : s(i,j,k) = B[i][j];
output X[N][M] region ((i,j,k) | 0 <= i < N, 0 <= j < M, k = i) : X[i][j] = x(i,j,k);"""

DOOLITTLE = """N = 53; input A[N][N]; output F[N][N];
F[i][j] = A[i][j] - sum(k | k < i : F[i][k] * F[k][j]) where j >= i;
F[i][j] = (A[i][j] - sum(k | k < j : F[i][k] * F[k][j])) / F[j][j] otherwise;"""

LDL = """N = 53; input A[N][N]; output L[N][N], D[N];
D[j] = A[j][j] - sum(k | k < j : L[j][k] * L[j][k] * D[k]);
L[i][j] = (A[i][j] - sum(k | k < j : L[i][k] * L[j][k] * D[k])) / D[j] where j < i;
L[i][j] = 0 otherwise;"""

RIGHT_SIDE = """N = 50; M = 29; input U[N][N], B[M][N]; output X[M][N];
X[r][j] = (B[r][j] - sum(k | k > j : X[r][k] * U[j][k])) / U[j][j];"""

INVERSE = """N = 51; input L[N][N]; output X[N][N];
X[i][j] = 1 / L[i][i] where j = i;
X[i][j] = -sum(k | j <= k < i : L[i][k] * X[k][j]) / L[i][i] where j < i;
X[i][j] = 0 otherwise;"""


def check_well_posed(kernel, **sizes):
    inputs = random_inputs(kernel.function, sizes=sizes)
    matrix = inputs[kernel.function.inputs[0]]
    matrix += 3 * len(matrix) * np.eye(len(matrix))
    kernel.check(inputs, tolerance=1e-12, **sizes)


def test_cholesky_at_any_size():
    kernel = example("cholesky", symbolic="N").by("blocks", "contraction")
    for size in (1, 2, 32, 33, 71):
        check_well_posed(kernel, N=size)


def test_lu_takes_a_row_and_a_column_in_each_step():
    check_well_posed(lowered(LU).by("blocks"))


def test_a_backward_solve_with_fast_math():
    check_well_posed(lowered(BACKWARDS, fast_math=True).by("blocks"))


def test_a_solve_for_one_vector():
    kernel = example("trsolve", symbolic="N").by("blocks")
    for size in (1, 32, 75):
        check_well_posed(kernel, N=size)


def test_a_sum_that_starts_from_another_waits_for_it():
    text = """N = 40;
    system ((i,k) | 1 <= i < N, 0 <= k < i) {
        first(i,k) = first(i,k-1) + 0.01 * x(k,0);
        entry(i,k | k = 0) = first(i,i-1);
        entry(i,k | k > 0) = second(i,k-1);
        second(i,k) = entry(i,k) - 0.02 * x(k,0);
        x(i,k | k = 0) = 0.5 * second(i,i-1);
    }
    input B[N] region ((i,k) | 0 <= i < N, k = -1) : first(i,k) = B[i];
    input region ((i,k) | i = 0, k = 0) : x(i,k) = 1;
    output X[N] region ((i,k) | 1 <= i < N, k = 0) : X[i] = x(i,k);"""
    lowered(text).check()


def test_two_fronts_that_move_apart_keep_their_own_values():
    text = """N = 40;
    system ((i,k) | -N <= i <= N, 0 <= k < N) {
        s(i,k | k < i) = s(i,k-1) + 0.01 * x(k,0);
        q(i,k | k < -i) = q(i,k-1) - 0.02 * x(-k,0);
        r(i,k | k = 0, i > 0) = 3 * s(i,i-1);
        r(i,k | k = 0, i < 0) = 2 * q(i,-i-1);
        x(i,k | k = 0, i > 0) = r(i,0) - r(-i,0);
        x(i,k | k = 0, i < 0) = r(i,0) * r(-i,0);
        x(i,k | k = 0, i = 0) = 1;
    }
    input B[2*N+1] ((i,k) | -N <= i <= N, k = -1) : s(i,k) = 0.1 * B[i+N];
    input ((i,k) | -N <= i <= N, k = -1) : q(i,k) = 0.2 * B[i+N];
    output X[2*N+1] region ((i,k) | -N <= i <= N, k = 0) : X[i+N] = x(i,k);"""
    lowered(text).by("blocks").check()


@pytest.mark.parametrize(
    ("text", "steps", "vector_bytes"),
    [(DOOLITTLE, 16, 32), (LDL, 12, 64), (RIGHT_SIDE, 7, 32), (INVERSE, 16, 64)],
    ids=["doolittle", "ldl", "right side", "inverse"],
)
def test_other_wordings_in_ragged_blocks(text, steps, vector_bytes):
    small = {
        "vector_bytes": vector_bytes,
        "vector_registers": vector_bytes // 2,
        "l1_bytes": 2048,
        "task_cycles": 10,
    }
    check_well_posed(lowered(text, fast_math=True, choice=Choice("blocks", {"steps": steps}), **small))


def test_a_column_that_takes_no_step_keeps_its_seed():
    # The last column starts a panel of its own, and has only the first pivot.
    text = """N = 25;
    system ((i,j,k) | 0 <= k <= i, 0 <= j, i + j < N) {
        s(i,j,k | k < i) = s(i,j,k-1) - u(k,j,k) * u(k,N-1-i,k);
        u(i,j,k | k = i) = s(i,j,k-1) / 99;
    }
    input A[N][N] ((i,j,k) | 0 <= i, 0 <= j, i + j < N, k = -1) : s(i,j,k) = A[i][j];
    output U[N][N] ((i,j,k) | 0 <= i, 0 <= j, i + j < N, k = i) : U[i][j] = u(i,j,k);"""
    avx2 = {"vector_bytes": 32, "vector_registers": 16}
    check_well_posed(lowered(text, fast_math=True, choice=Choice("blocks", {"steps": 8}), **avx2))
