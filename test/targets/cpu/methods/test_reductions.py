"""Reductions that are no contraction: a point in each lane, a step in each lane, or a part in each task."""

import pytest

from support.cpu import awkward_inputs, example, lowered


def rows(step, seed=0, cut="", read="X[i][k]", M=21, N=150):
    """Reduce each row of X. In `step`, `$` is the value so far."""
    source = "X[N][M]" if read == "X[k][i]" else "X[M][N]"
    return f"""type f32; M = {M}; N = {N};
    system ((i,k) | 0 <= i < M, 0 <= k < N) {{ s(i,k {cut}) = {step.replace("$", "s(i,k-1)")}; }}
    input {source} region ((i,k) | 0 <= i < M, 0 <= k < N) : x(i,k) = {read};
    input region ((i,k) | 0 <= i < M, -1 <= k < N) : s(i,k) = {seed};
    output Y[M] ((i,k) | 0 <= i < M, k = N-1) : Y[i] = s(i,k);"""


def test_a_float_sum_keeps_its_order():
    kernel = lowered(rows("$ + x(i,k)")).by("transposed")
    assert "across" not in kernel.methods
    kernel.check()


@pytest.mark.parametrize("read", ["X[i][k]", "X[k][i]"])
def test_a_step_that_is_not_associative(read):
    lowered(rows("x(i,k) - 0.5 * $", read=read), fast_math=True).by("vectors").check(tolerance=1e-6)


@pytest.mark.parametrize(
    ("step", "seed", "options"),
    [
        ("$ - x(i,k) * k", 3, {"dtype": "i32"}),
        ("$ - x(i,k)", 3, {"fast_math": True}),
        ("$ * (1 + x(i,k) / 64)", 2, {"fast_math": True, "dtype": "f64"}),
    ],
)
def test_associative_steps_are_lanes(step, seed, options):
    kernel = lowered(rows(step, seed, M=3), "N", **options).by("across")
    for length in (1, 15, 64, 150):
        kernel.check(N=length)


@pytest.mark.parametrize(("step", "read"), [("min(x(i,k), $)", "X[i][k]"), ("max($, x(i,k))", "X[k][i]")])
def test_extremes_keep_nan_and_the_sign_of_zero(step, read):
    kernel = lowered(rows(step, "-0.0", read=read, M=130 if read == "X[k][i]" else 9, N=70))
    kernel.by("across" if read == "X[i][k]" else "vectors").check(awkward_inputs(kernel.function, 0.02))
    kernel.check(awkward_inputs(kernel.function, 1, [0.0] + [-0.0] * 99))


def test_each_lane_has_its_own_range():
    lowered(rows("$ + x(i,k)", 1, "| k >= 3*i - 7", "X[k][i]", M=70)).by("vectors").check()


def test_long_rows_are_summed_a_few_at_a_time():
    kernel = lowered(rows("$ - x(i,k)", "i", read="X[k][i]"), "M N", l2_bytes=2**12).by("stream", "threads")
    for columns, steps in [(1, 1), (17, 8), (2100, 19)]:
        kernel.check(M=columns, N=steps)


@pytest.mark.parametrize(
    ("step", "options"),
    [("max($, x(i,k))", {}), ("$ - x(i,k)", {"fast_math": True}), ("$ + k", {"dtype": "i32"})],
)
def test_one_long_reduction_is_shared_in_parts(step, options):
    kernel = lowered(rows(step, -9, M=1), "N", part_steps=100, **options).by("parts")
    for length in (1, 100, 101, 3333):
        kernel.check(N=length)


@pytest.mark.parametrize("fast_math", [False, True])
def test_softmax_keeps_its_stages_apart(fast_math):
    example("softmax", {"M": 7, "N": 83}, dtype="f32", fast_math=fast_math).by("across").check()


def test_a_padded_window():
    params = {"C": 2, "H": 9, "W": 75, "K": 3, "PAD": 1, "STRIDE": 1}
    example("max_pool", params, dtype="f32").by("vectors", "masks").check()


@pytest.mark.parametrize("fast_math", [False, True])
def test_nested_sums_over_a_window(fast_math):
    example("conv2d", {"N": 37}, dtype="f32", fast_math=fast_math).by("vectors").check()
