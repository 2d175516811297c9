"""Scans and filters, with lanes across rows, along the steps and within a step."""

import numpy as np
import pytest
from xdsl.dialects import memref

from support import random_inputs
from support.cpu import awkward_inputs, lowered
from sure_ir.diagnostics import SureError
from sure_ir.dialects.stage.model import Choice

pytestmark = pytest.mark.slow

FILTER = """type f32; M = 21; N = 75;
input X[M][N] fill 0, G[M];
output Y[M][N] fill 0;
Y[i][t] = G[i] * X[i][t] + 0.25 * X[i][t-2] + 0.5 * Y[i][t-1] - 0.25 * Y[i][t-2];"""

TRIDIAGONAL = """M = 11; N = 19;
input A[M][N], D[M][N];
local P[M][N] fill 0, Q[M][N] fill 0;
output X[M][N] fill 0;
P[m][i] = A[m][i] / (9 - A[m][i] * P[m][i-1]);
Q[m][i] = (D[m][i] - A[m][i] * Q[m][i-1]) / (9 - A[m][i] * P[m][i-1]);
X[m][i] = Q[m][i] - P[m][i] * X[m][i+1];"""

ARGMAX = """type f32; M = 3; N = 150;
input X[M][N];
local Peak[M][N] fill -inf, At[M][N] fill 0;
output Y[M];
Peak[i][j] = max(Peak[i][j-1], X[i][j]);
At[i][j] = select(X[i][j] > Peak[i][j-1], j, At[i][j-1]);
Y[i] = At[i][N-1] + 1 / Peak[i][N-1];"""


def scan(lanes, strip, **others):
    return Choice("scan", {"lanes": tuple(lanes), "strip": strip, **others})


def line(step, element="f32"):
    return f"type {element}; N = 77; input X[N]; output S[N] fill 1; S[i] = {step};"


def allocated_cells(kernel):
    return sum(op.memref.type.element_count() for op in kernel.op.walk() if isinstance(op, memref.AllocOp))


def test_a_filter_across_rows_at_any_size():
    kernel = lowered(FILTER, "M N", choice=scan("i", (16,), chunk=16, tasks=(2,))).by("transposed")
    for rows, steps in [(1, 1), (1, 40), (17, 2), (16, 32), (37, 51)]:
        kernel.check(M=rows, N=steps)


def test_a_filter_down_columns_needs_no_transposition():
    text = FILTER.replace("[M][N]", "[N][M]")
    for step in ("t", "t-1", "t-2"):
        text = text.replace(f"[i][{step}]", f"[{step}][i]")
    kernel = lowered(text).by("scan", "vectors")
    assert "transposed" not in kernel.methods
    kernel.check()


@pytest.mark.parametrize("choice", [scan("m", (4,)), scan("i", (8,)), scan("i", (1,))])
def test_a_scan_forward_and_one_back(choice):
    lowered(TRIDIAGONAL, choice=choice).check()


@pytest.mark.parametrize(
    ("step", "element"),
    [
        ("S[i-1] + X[i]", "f64"),
        ("S[i+1] - X[i]", "i32"),
        ("min(X[i], S[i+1])", "f32"),
        ("X[i] - S[i-3] / 2", "f32"),
    ],
)
def test_one_row_keeps_its_bits(step, element):
    kernel = lowered(line(step, element), "N", choice=scan("i", (8,))).by("vectors")
    for size in (1, 8, 9, 43):
        kernel.check(N=size)


@pytest.mark.parametrize("step", ["S[i-1] + X[i]", "X[i] - 0.75 * S[i+1]"])
def test_fast_math_regroups_a_prefix(step):
    lowered(line(step), fast_math=True, choice=scan("i", (16,))).check(tolerance=1e-6)


def test_fast_math_forms_no_product_that_the_equations_do_not():
    kernel = lowered(
        line("1e20 * S[i-1] + X[i]").replace("fill 1", "fill 0"), fast_math=True, choice=scan("i", (16,))
    )
    kernel.check({"X": np.zeros(77, np.float32)})


def test_steps_that_change_no_extreme_are_skipped():
    kernel = lowered(ARGMAX, choice=scan("j", (16,)))
    assert any(op.name == "vector.bitcast" for op in kernel.op.walk())
    kernel.check()
    kernel.check(awkward_inputs(kernel.function, 0.01))
    kernel.check({"X": np.tile(np.arange(150, dtype=np.float32), (3, 1))})
    kernel.check({"X": np.where(np.arange(450).reshape(3, 150) % 150 == 90, 0.0, -0.0).astype(np.float32)})


@pytest.mark.parametrize(
    "text",
    [
        "N = 5000000; input X[N]; output S[N] fill 0; S[i] = S[i-1] + X[i];",
        "N = 900000; input X[N]; local H[N] fill 0; output B; H[i] = max(0, H[i-1]+X[i]); B = max(i : H[i]);",
        FILTER.replace("M = 21; N = 75", "M = 64; N = 100000"),
    ],
)
def test_no_state_as_long_as_the_scan_is_kept(text):
    assert allocated_cells(lowered(text).by("scan")) < 20_000


def test_a_summed_area_table_goes_row_by_row():
    text = """M = 9; N = 37; input X[M][N]; local R[M][N] fill 0; output S[M][N] fill 0;
    R[i][j] = R[i][j-1] + X[i][j];
    S[i][j] = S[i-1][j] + R[i][j];"""
    large = lowered(text.replace("M = 9; N = 37", "M = 4000; N = 4000")).by("scan")
    assert allocated_cells(large) < 2 * 4000
    lowered(text, choice=large.choices[0]).check()


def test_a_gated_scan_with_a_state_for_each_channel():
    text = """type f32; E = 19; N = 5; L = 21;
    input U[E][L], A[E][N], B[N][L];
    local H[E][N][L] fill 0;
    output Y[E][L];
    H[e][n][t] = exp(-abs(U[e][t] * A[e][n])) * H[e][n][t-1] + U[e][t] * B[n][t];
    Y[e][t] = max(n : B[n][t] * H[e][n][t]);"""
    lowered(text, choice=scan("e", (16,))).by("transposed").check()


def test_scans_that_alternate_directions_in_time():
    text = """T = 3; M = 10; N = 13; input X[M][N];
    local U[T][M][N] fill 1, V[T][M][N] fill 0;
    output Y[M][N];
    V[t][i][j] = 0.5 * V[t][i+1][j] + U[t-1][i][j-1] - X[i][j];
    U[t][i][j] = 0.5 * U[t][i][j-1] + V[t][i-1][j] * U[t-1][i][j];
    Y[i][j] = U[T-1][i][j];"""
    lowered(text, choice=scan("tji", (1, 8, 8))).by("transposed").check()


def test_gram_schmidt_takes_its_dot_products_side_by_side():
    text = """M = 23; N = 19;
    system ((k,j,i) | 0 <= k <= j < N, 0 <= i < M) {
        dot(k,j,i | j = k) = dot(k,j,i-1) + a(k-1,j,i) * a(k-1,j,i);
        dot(k,j,i | j > k) = dot(k,j,i-1) + q(k,k,i) * a(k-1,j,i);
        q(k,j,i | j = k) = a(k-1,j,i) / sqrt(dot(k,j,M-1));
        a(k,j,i | j > k) = a(k-1,j,i) - q(k,k,i) * dot(k,j,M-1);
    }
    input A[M][N] ((k,j,i) | 0 <= j < N, 0 <= i < M, k = -1) : a(k,j,i) = A[i][j];
    input ((k,j,i) | 0 <= k <= j < N, i = -1) : dot(k,j,i) = 0;
    output Q[M][N] region ((k,j,i) | 0 <= k < N, j = k, 0 <= i < M) : Q[i][k] = q(k,j,i);"""
    kernel = lowered(text).by("scan")
    assert kernel.choices[0].options["lanes"] == ("j",)
    kernel.check(random_inputs(kernel.function))


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        (scan("x", (8,)), "must be one of m, i"),
        (scan("m", (12,)), "power of 2"),
        (scan("i", (64,)), "a vector holds 8 steps"),
        (scan("mm", (8, 8)), "each need 1 entries"),
        (scan("m", (8,), chunk=0), "a chunk has from 1"),
        (Choice("blocks"), "do not each reduce"),
    ],
)
def test_an_illegal_choice_is_refused(choice, reason):
    with pytest.raises(SureError, match=reason):
        lowered(TRIDIAGONAL, choice=choice)
