"""Reductions on packed panels and register tiles."""

from functools import partial

import pytest

from support import cpu
from support.cpu import awkward_inputs
from sure_ir.targets.cpu.methods.pointwise import Pointwise

pytestmark = pytest.mark.slow

USUAL = {
    "a": "A[M][K]",
    "b": "B[K][N]",
    "read_a": "A[i][k]",
    "read_b": "B[k][j]",
    "step": "c(h,i,j,k-1) + a(h,i,j,k) * b(h,i,j,k)",
    "seed": "0",
    "c": "C[H][M][N]",
    "write": "C[h][i][j] = c(h,i,j,k)",
    "results": "",
    "steps": "",
    "batch": 1,
}
TEXT = """type f32; H = {batch}; M = 37; N = 53; K = 21;
system ((h,i,j,k) | {all}, 0 <= k < K) {{ c(h,i,j,k {steps}) = {step}; }}
input {a} region ((h,i,j,k) | {all}, 0 <= k < K) : a(h,i,j,k) = {read_a};
input {b} region ((h,i,j,k) | {all}, 0 <= k < K) : b(h,i,j,k) = {read_b};
input D[M][N] region ((h,i,j,k) | {all}, -1 <= k < K) : c(h,i,j,k) = {seed};
output {c} region ((h,i,j,k) | {all}, k = K-1) : {write};"""


def product(**changes):
    parts = USUAL | changes
    return TEXT.format(all=f"0 <= h < H, 0 <= i < M, 0 <= j < N {parts['results']}", **parts)


SMALL = {
    "trivial_work": 2**10,
    "task_cycles": 500,
    "task_rows": (16,),
    "l1_bytes": 64,
    "l2_bytes": 2**12,
    "l3_bytes_per_cycle": 1,
}
example, lowered = partial(cpu.example, **SMALL), partial(cpu.lowered, **SMALL)


@pytest.fixture(autouse=True)
def packing_wins(monkeypatch):
    listed = Pointwise.candidates
    monkeypatch.setattr(Pointwise, "candidates", lambda *place: [(m, 100 * c) for m, c in listed(*place)])


VARIANTS = {
    "permuted": {"a": "A[K][M]", "read_a": "A[k][i]", "b": "B[N][K]", "read_b": "B[j][k]"},
    "reversed": {"read_a": "A[M-1-i][k]", "read_b": "B[K-1-k][N-1-j]"},
    "strided": {"a": "A[2*M-1][K]", "read_a": "A[2*i][k]", "b": "B[K][3*N-2]", "read_b": "B[k][3*j]"},
    "padded": {
        "a": "A[M][K] fill 0",
        "read_a": "A[i-1][k+2]",
        "b": "B[K][N] fill 3",
        "read_b": "B[k-1][j+2]",
    },
    "batched": {"batch": 3, "b": "B[H][K][N]", "read_b": "B[h][k][j]"},
    "triangular result": {"results": ", i >= j - 9"},
    "triangular operand": {"steps": "| k >= i - 9"},
    "seed and epilogue": {"seed": "D[i][j]", "c": "C[N][M]", "write": "C[j][i] = max(c(h,i,j,k), 0) + j"},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_product_keeps_its_bits(name):
    kernel = lowered(product(**VARIANTS[name])).by("contraction")
    kernel.check()
    kernel.check(awkward_inputs(kernel.function, 0.01))


@pytest.mark.parametrize("name", ["triangular operand", "seed and epilogue"])
def test_a_long_sum_is_taken_in_blocks(name):
    kernel = lowered(product(**VARIANTS[name]), "K", block_steps=(8,)).by("contraction")
    (panels,) = (
        op.memref for op in kernel.op.walk() if op.name == "memref.alloc" and op.memref.name_hint == "packed"
    )
    assert panels.type.get_shape()[-2] <= 8
    kernel.check(K=21)


@pytest.mark.parametrize(
    "changes", [VARIANTS["padded"], {"step": "c(h,i,j,k-1) - 2 * a(h,i,j,k) / (9 + b(h,i,j,k)) * i"}]
)
def test_fast_math_regroups_and_skips_padding(changes):
    lowered(product(**changes), fast_math=True).by("contraction").check(tolerance=1e-5)


def test_narrow_operands():
    lowered(product(a="bf16 A[M][K]", b="f16 B[K][N]")).by("contraction").check()


def test_maxima_of_sums_watch_for_nan():
    text = product(step="max(c(h,i,j,k-1), a(h,i,j,k) + b(h,i,j,k))", seed="-inf")
    kernel = lowered(text).by("contraction", "watched")
    kernel.check()
    kernel.check(awkward_inputs(kernel.function, 0.002))
    kernel.check({name: -abs(x) for name, x in awkward_inputs(kernel.function, 0.2, [0.0]).items()})
    kernel.check(awkward_inputs(kernel.function, 1, [0.0, -0.0, -0.0, -0.0, -1]))


def test_any_sizes():
    kernel = example("matmul", symbolic="M N K", l2_bytes=2**12).by("contraction", "threads")
    for m, n, k in [(1, 1, 1), (1, 33, 2), (9, 1, 40), (8, 32, 8), (270, 17, 9), (15, 71, 35)]:
        kernel.check(M=m, N=n, K=k)


@pytest.mark.parametrize("fast_math", [False, True])
def test_a_convolution_over_channels(fast_math):
    params = {"N": 5, "C": 5, "F": 31}
    example("conv2d_channels", params, dtype="f32", fast_math=fast_math).by("contraction").check()


def test_a_product_that_some_sizes_leave_out_reads_nothing_there():
    text = "P = 1;" + product(a="A[P][M][K]", read_a="A[P-3][i][k]", results=", P >= 3")
    kernel = lowered(text, "P").by("contraction")
    kernel.check(P=1)
    kernel.check(P=3)


def test_rows_that_take_no_step_read_nothing_beyond_the_panel():
    text = """type f32; N = 64;
    system ((i,j,k) | 0 <= i,j < N, 0 <= k < 200) {
        c(i,j,k | 3*i <= k < i + 50) = c(i,j,k-1) + a(i,j,k) * b(i,j,k);
    }
    input A[N][200] region ((i,j,k) | 0 <= i,j < N, 0 <= k < 200) : a(i,j,k) = A[i][k];
    input B[N][200] region ((i,j,k) | 0 <= i,j < N, 0 <= k < 200) : b(i,j,k) = B[j][k];
    input region ((i,j,k) | 0 <= i,j < N, -1 <= k < 200) : c(i,j,k) = 0;
    output C[N][N] region ((i,j,k) | 0 <= i,j < N, k = i + 49) : C[i][j] = c(i,j,k);"""
    lowered(text).by("contraction").check()
