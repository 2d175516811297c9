"""Faults that loop compilers are known for. Each program runs through both lowerings and upstream MLIR."""

import itertools
import re

import numpy as np
import pytest

from support import parse_function
from support.upstream import BothLowerings
from sure_ir.diagnostics import UsageError
from sure_ir.passes.plan_loops import plan


def stencil(taps, rows="0 <= i < 9", last=8):
    """x(i,j) from `taps`, for j from -4 to 5, inside a thick border. The last row leaves."""
    return parse_function(f"""
        system ((i,j) | {rows}, -4 <= j < 6) {{ x(i,j) = {taps}; }}
        input X[40][16] region ((i,j) | -20 <= i < 20, -7 <= j < 9) : x(i,j) = X[i+20][j+7];
        output Y[10] ((i,j) | i = {last}, -4 <= j < 6) : Y[j+4] = x(i,j);
    """)


@pytest.mark.parametrize("distance", [2, 3])
def test_a_modulus_of_negative_indices(distance):
    function = stencil(f"x(i-1,j) + x(i-{distance},j-1) * x(i-{distance},j+1)", "-11 <= i < 3", last=2)
    (storage,) = plan(function.systems[0]).storage
    assert str(storage.cell[0]) == f"i mod {distance + 1}"
    BothLowerings(function).assert_agree_with_reference()


@pytest.mark.parametrize("tile", [(), (3, 4)])
def test_bounds_that_divide_across_zero(tile):
    function = parse_function("""
        system ((i,j) | -8 <= i <= 8, i - 5 <= 3*j, 2*j <= i + 3) { x(i,j) = 10*i + j; }
        output Y[17][12] region ((i,j) | -8 <= i <= 8, i - 5 <= 3*j, 2*j <= i + 3) : Y[i+8][j+5] = x(i,j);
    """)
    BothLowerings(function, tile).assert_agree_with_reference()


@pytest.mark.parametrize("taps", ["x(i-1,j+1) + i", "x(i-1,j+1) - x(i,j-1)", "x(i-1,j+3) - x(i-1,j-1)"])
def test_tiles_across_a_dependence_that_leans_back(taps):
    BothLowerings(stencil(taps), (4, 3)).assert_agree_with_reference()


@pytest.mark.parametrize("tile", [(), (2, 3)])
def test_folding_with_a_near_tap_and_a_far_one(tile):
    BothLowerings(stencil("x(i-1,j) - 0.5 * x(i-3,j+1)"), tile).assert_agree_with_reference()


@pytest.mark.parametrize("tile", [(), (2, 2)])
def test_an_empty_reduction_writes_its_seed(tile):
    function = parse_function("""
        system ((i,k) | 0 <= i < 5, 0 <= k < i) { s(i,k) = s(i,k-1) + k; }
        input X[5] ((i,k) | 0 <= i < 5, k = -1) : s(i,k) = X[i];
        output Y[5] ((i,k) | 0 <= i < 5, k - i = -1) : Y[i] = s(i,k);
    """)
    outputs = BothLowerings(function, tile).run({"X": np.full(5, 7.0)})
    assert outputs["Y"].tolist() == [7, 7, 8, 10, 13]


@pytest.mark.parametrize(
    ("tile", "words"),
    [
        ((4, 0), "size for 'j' must be from 1 to .*, not 0"),
        ((-1, 4), "size for 'i' must be from 1 to .*, not -1"),
        ((4,), r"needs 2 sizes, one for each of \(i, j\), but has 1"),
        ((4, 4, 4), "but has 3"),
    ],
)
def test_tile_sizes_that_make_no_sense(tile, words):
    with pytest.raises(UsageError, match=words):
        plan(stencil("x(i-1,j) + 1").systems[0], tile)


def test_offsets_past_two_to_the_31(tmp_path):
    function = parse_function("""
        type f32;
        N = 50000;
        system ((i,j) | N-3 <= i < N, N-3 <= j < N) { s(i,j) = s(i,j-1) + x(i,j); }
        input X[N][N] region ((i,j) | N-3 <= i,j < N) : x(i,j) = X[i][j];
        input ((i,j) | N-3 <= i < N, j = N-4) : s(i,j) = 0;
        output Y[3] ((i,j) | N-3 <= i < N, j = N-1) : Y[i-N+3] = s(i,j);
    """)
    compiled = BothLowerings(function, (2, 2)).compiled
    # A sparse file: only the pages of the corner are ever touched.
    x = np.memmap(tmp_path / "x", np.float32, "w+", shape=(50000, 50000))
    x[-3:, -3:] = np.arange(9).reshape(3, 3)
    for name in ("as_affine", "as_scf"):
        compiled.call(name, x, y := np.zeros(3, np.float32))
        assert y.tolist() == [3, 12, 21]
    (tmp_path / "x").unlink()


def test_each_tile_size_goes_to_its_own_index():
    function = parse_function("""
        system ((k,j,i) | 0 <= k < 11, 0 <= j < 13, 0 <= i < 17) { s(k,j,i) = s(k-1,j,i) + i*j - k; }
        input ((k,j,i) | k = -1, 0 <= j < 13, 0 <= i < 17) : s(k,j,i) = 0;
        output Y[17][13] ((k,j,i) | k = 10, 0 <= j < 13, 0 <= i < 17) : Y[i][j] = s(k,j,i);
    """)
    both = BothLowerings(function, (3, 5, 7))
    steps = re.findall(r"for %(\w)_tile.* step (?:%c)?(\d+)", both.text)
    assert set(steps) == {("k", "3"), ("j", "5"), ("i", "7")}
    both.assert_agree_with_reference()


def elementwise(count, values, types=""):
    faces = "".join(
        f"output {types} Y{n}[N] region ((i) | 0 <= i < N) : Y{n}[i] = {value};"
        for n, value in enumerate(values)
    )
    return f"""
        N = {count};
        system ((i) | 0 <= i < N) {{ a(i) = x(i); b(i) = y(i); }}
        input A[N] region ((i) | 0 <= i < N) : x(i) = A[i];
        input B[N] region ((i) | 0 <= i < N) : y(i) = B[i];
        {faces}"""


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_special_values_through_select_min_and_max(dtype):
    a, b = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5], repeat=2))).T
    values = [
        "min(a(i), b(i))",
        "max(a(i), b(i))",
        "select(a(i), b(i), -b(i))",
        "gt(a(i), b(i))",
        "-a(i) + 0",
    ]
    function = parse_function(elementwise(len(a), values), dtype=dtype)
    inputs = {"A": a.astype(f"float{dtype[1:]}"), "B": b.astype(f"float{dtype[1:]}")}
    BothLowerings(function).assert_agree_with_reference(inputs)


@pytest.mark.parametrize("dtype", ["f64", "f32"])
def test_a_conversion_to_i32_saturates(dtype):
    a = np.array([np.nan, np.inf, -np.inf, 2.0**31, -(2.0**31) - 256, 2.9, -2.9], f"float{dtype[1:]}")
    function = parse_function(elementwise(len(a), ["a(i) + b(i)"], "i32"), dtype=dtype)
    outputs = BothLowerings(function).run({"A": a, "B": np.zeros_like(a)})
    assert outputs["Y0"].tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 2, -2]


def test_single_precision_functions_round_once():
    values = [
        "exp(a(i))",
        "tanh(a(i))",
        "erf(a(i))",
        "log(abs(a(i)))",
        "pow(abs(a(i)), b(i))",
        "rsqrt(abs(b(i)))",
    ]
    BothLowerings(parse_function(elementwise(500, values), dtype="f32")).assert_agree_with_reference()
