"""Folded arrays, simulated as Verilog, give the reference's bits in the predicted cycles."""

import numpy as np
import pytest

import sure_ir
from support import assert_same_bits
from support.hardware import RTL, assert_lints_clean, check_design, program_path, wide_inputs

pytestmark = RTL
RAGGED = {"M": 5, "N": 7, "K": 4}
OUTPUT_STATIONARY = {"projection": (0, 0, 1), "size": (2, 3)}
WEIGHT_STATIONARY = {"projection": (1, 0, 0), "size": (2, 3)}
LINE = {"size": (3,)}


@pytest.mark.parametrize(
    ("stem", "params", "options"),
    [
        ("matmul", RAGGED, OUTPUT_STATIONARY),
        ("matmul", RAGGED, WEIGHT_STATIONARY),
        ("matmul", RAGGED, {"projection": (1, 1, 1), "size": (2, 3)}),
        ("matmul", RAGGED, OUTPUT_STATIONARY | {"input_buffers": 0}),
        ("short/matmul", RAGGED, OUTPUT_STATIONARY),
        ("short/matmul", RAGGED, WEIGHT_STATIONARY),
        ("filter", {}, {"projection": (1, 0), "size": (3,)}),
        ("filter", {}, {"projection": (0, 1), "size": (3,), "timing": "broadcast", "flux": False}),
        ("short_filter", {}, LINE),
        ("short_filter", {}, {"projection": (1, 0), "size": (2,), "input_buffers": 0}),
        ("band", {"N": 11}, {"projection": (1, 1), "size": (3,)}),
        ("short_band", {}, LINE),
        ("short_band_product", {}, {"projection": (1, 1, 1), "size": (2, 3)}),
        ("conv2d", {"N": 5}, {"projection": (1, 0, 0, 0), "size": (1, 3, 3)}),
        ("short_convolution", {}, {"projection": (0, 1, 0, 0), "size": (1, 3, 3)}),
        ("short_quantised_layer", {}, OUTPUT_STATIONARY),
        ("short_heat", {}, LINE),
        ("short_feedback", {}, LINE),
        ("sort", {}, LINE),
        ("floyd", {"N": 5}, {"projection": (1, 0, 0), "size": (2, 3)}),
        ("parenthesisation", {}, {"projection": (0, 0, 1), "size": (2, 3)}),
    ],
)
def test_a_design(stem, params, options):
    program = sure_ir.load(program_path(stem), params, dtype="i32")
    check_design(program.function, wide_inputs(program.function), **options)


@pytest.mark.parametrize(
    ("stem", "params", "options"),
    [
        ("edit_distance", {"M": 7, "N": 8}, LINE),
        ("short_edit_distance", {}, LINE),
        ("gotoh", {"M": 70, "N": 9}, {"projection": (0, 1), "size": (64,), "timing": "cell"}),
        ("short_gotoh", {"M": 70, "N": 9}, {"projection": (0, 1), "size": (64,), "timing": "cell"}),
    ],
)
def test_an_alignment(stem, params, options):
    """With few letters, so that many match."""
    program, random = sure_ir.load(program_path(stem), params), np.random.default_rng(2)
    inputs = wide_inputs(program.function)
    letters = {n: random.integers(0, 4, x.shape, x.dtype) for n, x in inputs.items() if x.ndim == 1}
    check_design(program.function, inputs | letters, **options)


@pytest.mark.parametrize(("dtype", "options"), [("f32", OUTPUT_STATIONARY), ("bf16", WEIGHT_STATIONARY)])
def test_chains_of_float_sums_keep_their_order(dtype, options):
    program = sure_ir.load(program_path("matmul"), RAGGED, dtype=dtype)
    check_design(program.function, wide_inputs(program.function), **options)


@pytest.mark.parametrize("value", [-128, 127])
def test_the_widest_sums_fit_their_signals(value):
    program = sure_ir.parse("""
        type i32;
        input i8 A[3][8], i8 B[8][3];
        output C[3][3];
        C[i][j] = sum(k : A[i][k] * B[k][j]);""")
    kernel = program.compile("rtl", simulator="icarus", **OUTPUT_STATIONARY)
    product = kernel(np.full((3, 8), -128, np.int8), np.full((8, 3), value, np.int8))["C"]
    np.testing.assert_array_equal(product, np.full((3, 3), -128 * 8 * value))


def test_a_long_buffer_between_tiles_is_a_memory():
    program = sure_ir.load(program_path("edit_distance"), {"M": 5, "N": 50})
    options = {"projection": (0, 1), "size": (2,)}
    assert "_buffer[" in check_design(program.function, wide_inputs(program.function), **options)


def test_names_that_verilog_reserves():
    program = sure_ir.parse(
        """
        type i32;
        system ((int,bit) | 0 <= int < 3, 0 <= bit < 4) {
            wire(int,bit) = wire(int-1,bit);
            clock(int,bit) = clock(int,bit-1) + wire(int,bit) * int;
        }
        input reg[4] ((int,bit) | int = -1, 0 <= bit < 4) : wire(int,bit) = reg[bit];
        input ((int,bit) | 0 <= int < 3, bit = -1) : clock(int,bit) = 0;
        output always[3] ((int,bit) | 0 <= int < 3, bit = 3) : always[int] = clock(int,bit);""",
        name="module",
    )
    verilog = check_design(program.function, wide_inputs(program.function), projection=(0, 1), size=(2,))
    assert all(name in verilog for name in ("wire_in", "clock_value", "reg_in0_data", "always_out0_data"))


def test_each_system_of_a_program_has_an_array():
    program = sure_ir.load(program_path("short_two_layers"))
    kernel, inputs = program.compile("rtl", **OUTPUT_STATIONARY), wide_inputs(program.function)
    assert_same_bits(kernel(inputs), program.compile("reference")(inputs))
    assert kernel.cycles == [report["cycles"] for report in program.array(**OUTPUT_STATIONARY)["systems"]]
    assert_lints_clean(program.emit("verilog", **OUTPUT_STATIONARY))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("output Y[6][6]; Y[j][i] = A[i][j];", LINE),
        ("output Y[6][6]; Y[i][j] = 0;", LINE),
        ("output Y[6]; Y[i] = X[i] - sum(k | k > i : A[i][k] * Y[k]);", LINE),
        ("output Y[6] fill 0; Y[n] = max(k | 0 <= k <= n : X[k] + Y[n-k-1]);", LINE),
        (
            "output Y[4]; Y[l] = sum(n | 0 <= n < 6-l : X[n] * X[n+l]);",
            {"projection": (1, 0), "size": (2,), "timing": "cell"},
        ),
    ],
    ids=["faces alone", "zeros alone", "back substitution", "rod cutting", "ports that differ in a suffix"],
)
def test_a_line_of_mathematics(text, options):
    program = sure_ir.parse(f"type i32; input i8 A[6][6], i8 X[6]; {text}")
    check_design(program.function, wide_inputs(program.function), **options)


def test_each_system_takes_what_it_can_of_the_size_and_the_projection():
    program = sure_ir.parse("""
        type i32;
        input i8 A[4][3], i8 B[3][5];
        local C[4][5], Rows[4], Later[4] fill 0;
        output Best;
        C[i][j] = sum(k : A[i][k] * B[k][j]);
        Rows[i] = max(j : C[3-i][j]);
        Later[i] = Later[i+1] + Rows[3-i];
        Best = max(i : Later[i]);""")
    kernel, inputs = program.compile("rtl", **OUTPUT_STATIONARY), wide_inputs(program.function)
    assert_same_bits(kernel(inputs), program.compile("reference")(inputs))
    reports = program.array(**OUTPUT_STATIONARY)["systems"]
    assert [report["processors"] for report in reports] == [6, 6, 1, 1]
    assert kernel.cycles == [report["cycles"] for report in reports]
