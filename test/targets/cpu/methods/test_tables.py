"""Tables: alignments in strips of registers, narrow integers, and interval recurrences in tiles."""

import numpy as np
import pytest

from support.cpu import example, lowered
from sure_ir.diagnostics import SureError
from sure_ir.dialects.stage.model import Choice

pytestmark = pytest.mark.slow

GOTOH = """type i32; M = 70; N = 45; MATCH = 2;
input A[M], B[N];
local H[M][N] fill 0, E[M][N] fill 0, F[M][N] fill 0;
output Best;
E[i][j] = max(E[i][j-1] - 1, H[i][j-1] - 3);
F[i][j] = max(F[i-1][j] - 1, H[i-1][j] - 3);
H[i][j] = max(0, H[i-1][j-1] + select(A[i] == B[j], MATCH, -1), E[i][j], F[i][j]);
Best = max(i, j : H[i][j]);"""

CHAIN = """type f32; N = 21; input D[N+1]; output C[N][N];
C[i][j] = 0 where j <= i;
C[i][j] = min(k | i <= k < j : C[i][k] + C[k+1][j] + D[i] * D[k+1] * D[j+1]) otherwise;"""

INSIDE = """N = 19;
system ((i,j,k) | 0 <= i < j < N, i <= k <= j) {
    s(i,j,k | k < j) = s(i,j,k-1) + 0.5 * t(i,k,k) * t(k+1,j,j);
    t(i,j,k | k = j) = s(i,j,k-1);
}
input W[N] region ((i,j,k) | 0 <= i < N, j = i, k = i) : t(i,j,k) = W[i];
input region ((i,j,k) | 0 <= i < j < N, k = i - 1) : s(i,j,k) = 0;
output T[N][N] region ((i,j,k) | 0 <= i < j < N, k = j) : T[i][j] = t(i,j,k);"""


def strips(size, **others):
    return Choice("strips", {"strip": size, "strips": 2, "steps": 24, **others})


def test_strips_at_any_size():
    kernel = example("dtw", symbolic="M N", choice=strips(8)).by("threads")
    for rows, columns in [(1, 1), (1, 40), (40, 1), (7, 8), (45, 170)]:
        kernel.check(M=rows, N=columns)


def test_a_whole_table_is_transposed_in_and_out():
    text = """type f32; M = 37; N = 90; input X[M][N]; output S[M][N] fill 0;
    S[i][j] = 0.5 * (S[i+1][j] + S[i][j-1]) - 0.25 * S[i+2][j-1] + X[i][j];"""
    lowered(text, choice=strips(8, steps=21, chunk=8)).by("transposed").check()


@pytest.mark.parametrize("choice", [strips(32), Choice("sweep")])
def test_scores_that_fit_take_16_bits(choice):
    kernel = lowered(GOTOH.replace("MATCH = 2", "MATCH = 200"), choice=choice)
    assert kernel.choices[0].options["narrow"]
    kernel.check({"A": np.full(70, 2**20, np.int32), "B": np.full(45, 2**20, np.int32)})
    kernel.check({"A": np.arange(70, dtype=np.int32) % 3 << 16, "B": np.arange(45, dtype=np.int32) % 4 << 16})


def test_scores_that_may_not_fit_keep_32_bits():
    text = GOTOH.replace("MATCH = 2", "MATCH = 800")
    lowered(text, choice=strips(16)).check({"A": np.ones(70, np.int32), "B": np.ones(45, np.int32)})
    with pytest.raises(SureError, match="not all proved to be integers that fit 16 bits"):
        lowered(text, choice=strips(16, narrow=True))


def test_a_large_alignment_runs_in_narrow_lanes():
    (choice,) = lowered(GOTOH.replace("M = 70; N = 45", "M = 8000; N = 8000")).choices
    assert choice.options["narrow"]


def test_a_matrix_chain_at_any_size():
    kernel = lowered(CHAIN, "N", choice=Choice("table", {"size": 4, "parallel": True})).by("threads")
    for size in (1, 2, 4, 5, 23):
        kernel.check(N=size)


def test_a_sum_over_splits_keeps_its_order():
    lowered(INSIDE, choice=Choice("table", {"size": 8, "parallel": False})).check()


def test_diagonals_the_wrong_way_are_refused():
    with pytest.raises(SureError, match="read before it is computed"):
        lowered(GOTOH, choice=strips(16, signs=(1, -1)))
