"""Sums that fix no order stay accurate at any length, by every method."""

import numpy as np
import pytest

import sure_ir
from sure_ir.ops import BatchNormMode, conv3d, einsum, einsum_program

TENTH = np.float32(0.1)
"""Equal terms round the same way again and again, which is the worst case for a chain."""
ERROR = 1e-5


def tenths(*shape):
    return np.full(shape, TENTH)


def assert_accurate(result, terms, term=TENTH):
    np.testing.assert_allclose(result, terms * float(term), ERROR)


def check_sum(subscripts, shape):
    result = einsum(subscripts, tenths(*shape))
    assert_accurate(result, np.prod(shape) / result.size)


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [("i->", (10**6,)), ("ij->", (10**5, 7)), ("ij->j", (10**5, 3)), ("ijk->j", (300, 2, 300))],
)
def test_a_sum_over_any_axes(subscripts, shape):
    check_sum(subscripts, shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [
        ("i->", (10**8,)),
        ("ij->", (10**4, 10**4)),
        ("ij->j", (10**8, 2)),
        ("ij->j", (10**5, 1000)),
        ("ij->i", (2, 10**8)),
        ("ijk->j", (10**7, 2, 10)),
        ("abcdefgh->", (10,) * 8),
    ],
)
def test_a_hundred_million_terms(subscripts, shape):
    check_sum(subscripts, shape)


@pytest.mark.parametrize("steps", [20_000, "K"])
def test_a_product_over_a_long_axis(steps):
    kernel = einsum_program("ik,kj->ij", (24, steps), (steps, 40)).compile()
    assert_accurate(kernel(tenths(24, 20_000), np.ones((20_000, 40), np.float32))["Y"], 20_000)


def test_columns_of_any_size():
    kernel = einsum_program("ij->j", ("M", "N")).compile()
    assert_accurate(kernel(tenths(30_000, 50))["Y"], 30_000)


def test_a_chain_that_fast_math_regroups():
    text = """type f32; N = 1000000;
    system ((i) | 0 <= i < N) { s(i) = s(i-1) + x(i); }
    input X[N] region ((i) | 0 <= i < N) : x(i) = X[i];
    input ((i) | i = -1) : s(i) = 0;
    output Y[1] ((i) | i = N-1) : Y[0] = s(i);"""
    program, x = sure_ir.parse(text), tenths(10**6)
    assert_accurate(program.compile(fast_math=True)(x)["Y"], 10**6)
    assert program.compile()(x)["Y"] == np.add.accumulate(x)[-1]


def test_the_bits_depend_on_neither_threads_nor_alignment():
    count = 300_001
    values, memory = (
        np.random.default_rng(0).standard_normal(count, np.float32),
        np.empty(count + 16, np.float32),
    )
    results = set()
    for offset, threads in [(0, 1), (1, 2), (5, 3), (16, 1)]:
        memory[offset : offset + count] = values
        results.add(einsum("i->", memory[offset : offset + count], threads=threads).tobytes())
    assert len(results) == 1


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 10**8), (100, 1, 100, 100, 100)])
def test_the_statistics_of_a_hundred_million_values(shape):
    x = tenths(*shape)
    x.reshape(-1)[::2] = 0.7
    one, channel = np.ones((1,) * 5, np.float32), np.ones((1, 1), np.float32)
    given = dict.fromkeys(["gamma", "beta", "running_means", "running_variances"], channel)
    _, means, variances, *_ = conv3d(x, one, batch_norm_mode=BatchNormMode.TRAINING, **given)
    low, high = map(float, x.reshape(-1)[1:3])
    assert_accurate(means, 1, (low + high) / 2)
    assert_accurate(variances, 1, ((high - low) / 2) ** 2)
