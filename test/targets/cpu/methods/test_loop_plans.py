"""Systems that go by a general loop plan: their own, a schedule's, or one that the user asked for."""

import pytest

from support.cpu import example, lowered
from sure_ir.dialects.stage.model import Choice
from sure_ir.passes.assign_schedule import AssignSchedule
from sure_ir.passes.plan_loops import PlanLoops

LAYERS = """type f32; T = 3; M = 21; N = 35;
system ((t,i,j,k) | 0 <= t < T, 0 <= i < M, 0 <= j,k < N) {
    s(t,i,j,k) = s(t,i,j,k-1) + h(t-1,i,k,0) * w(t,i,j,k);
    h(t,i,j,k | k = 0) = max(s(t,i,j,N-1), h(t-1,i,j,0));
}
input W[T][N][N] region ((t,i,j,k) | 0 <= t < T, 0 <= i < M, 0 <= j,k < N) : w(t,i,j,k) = W[t][k][j];
input X[M][N] region ((t,i,j,k) | t = -1, 0 <= i < M, 0 <= j < N, k = 0) : h(t,i,j,k) = X[i][j];
input ((t,i,j,k) | 0 <= t < T, 0 <= i < M, 0 <= j < N, k = -1) : s(t,i,j,k) = 0;
output Y[M][N] region ((t,i,j,k) | t = T-1, 0 <= i < M, 0 <= j < N, k = 0) : Y[i][j] = h(t,i,j,k);"""

MIRRORED = """T = 6; N = 45;
system ((t,i) | 0 <= t < T, 0 <= i < N) { u(t,i) = u(t-1,N-1-i) - 0.5 * u(t-1,i div 2); }
input U[N] ((t,i) | 0 <= i < N, t = -1) : u(t,i) = U[i];
output V[N] ((t,i) | 0 <= i < N, t = T-1) : V[i] = u(t,i);"""


def test_a_product_inside_a_recurrence():
    lowered(LAYERS, choice=Choice("plan"), task_cycles=20).by("nest").check()


def test_affine_taps_at_any_size():
    kernel = lowered(MIRRORED, "T N", choice=Choice("plan"), task_cycles=20).by("nest")
    for steps, size in [(1, 1), (2, 1), (1, 17), (6, 45)]:
        kernel.check(T=steps, N=size)


def test_a_scan_at_any_size():
    kernel = example("scan", symbolic="M T", choice=Choice("plan"), task_cycles=20)
    for rows, steps in [(1, 1), (1, 50), (17, 1), (300, 19)]:
        kernel.check(M=rows, T=steps)


@pytest.mark.parametrize(
    ("stem", "params"),
    [("matmul", {"M": 9, "N": 21, "K": 18}), ("dtw", {"M": 33, "N": 41}), ("cholesky", {"N": 9})],
)
def test_a_schedule_is_followed(stem, params):
    kernel = example(stem, params, task_cycles=20, passes=[AssignSchedule()]).by("nest")
    assert kernel.methods.isdisjoint({"sweeps", "blocks"})
    kernel.check()


@pytest.mark.parametrize(
    ("stem", "params"), [("matmul", {"M": 9, "N": 37, "K": 18}), ("dtw", {"M": 9, "N": 37})]
)
def test_a_tiled_plan_is_followed(stem, params):
    kernel = example(stem, params, task_cycles=20, passes=[PlanLoops(tile=(4, 16, 8)[: len(params)])]).by(
        "nest"
    )
    assert "sweeps" not in kernel.methods
    kernel.check()
