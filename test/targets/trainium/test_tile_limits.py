"""What the chip asks of a kernel: alignment, a bounded length, and care with f32 arithmetic."""

import numpy as np
import pytest
from scipy.special import erfc

import sure_ir
from support import EXAMPLES
from support.tiles import assert_matches_reference, checked, formula

LARGE = np.array([1700000001, -1700000003, 16777217, 2**31 - 1, -(2**31), 3], np.int32)


@pytest.mark.parametrize("sizes", [(577, 40, 256), (130, 9, 300)])
def test_a_transposed_operand_lands_on_32_bytes(sizes):
    params = dict(zip("MNK", sizes, strict=True))
    program = sure_ir.load(EXAMPLES / "matmul.sure", params=params, dtype="bf16")
    assert "dma_transpose" in assert_matches_reference(program)


def test_a_padded_transpose_lands_on_32_bytes():
    checked(formula("Y[i][j] = X[j-3][i]", padded={"X": (30, 20)}, i=20, j=36))


def test_a_kernel_that_unrolls_too_far_is_refused():
    def emitted(size):
        return sure_ir.load(EXAMPLES / "matmul.sure", params=dict.fromkeys("MNK", size), dtype="bf16").emit(
            "nki"
        )

    assert "nc_matmul" in emitted(16384)
    with pytest.raises(sure_ir.SureError, match=r"matmul.sure:\d+.*unrolls to about .* at most 5,000,000"):
        emitted(40960)


def integers(text, element="i32", **options):
    source = formula(text, **options).replace("output ", f"output {element} ")
    for name in "AB":
        source = source.replace(f"input {name}", f"input {element} {name}")
    return sure_ir.parse(source, dtype="i32")


def assert_exact(program, **inputs):
    wanted = program.compile(backend="reference")(inputs)
    for name, values in program.compile(backend="nki-sim", cores=2)(inputs).items():
        np.testing.assert_array_equal(values, wanted[name], strict=True)


@pytest.mark.parametrize(
    "value",
    [
        "A[j][i] + 0 * B[i]",
        "max(A[j][i], B[i]) - min(A[j][i], 16777219)",
        "select(gt(A[j][i], B[i]), A[j][i] * 3, -B[i])",
        "abs(A[j][i] - B[i]) + 20000001 * i + j",
    ],
)
def test_large_integers_stay_exact(value):
    a = np.resize(LARGE, (11, 13))
    assert_exact(integers(f"Y[i][j] = {value}", i=13, j=11), A=a, B=a[1] - 1)


@pytest.mark.parametrize("op", ["+", "max"])
def test_a_reduction_of_large_integers(op):
    text = formula("Y[i] = A[i][k-1]", "k", op, padded={"A": (5, 6)}, fill="16777217", i=5, k=8)
    assert_exact(sure_ir.parse(text.replace("-inf", "0"), dtype="i32"), A=np.resize(LARGE // 9, (5, 6)))


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("Y[i][j] = A[k][i] * A[k][j]", {"i": 2, "j": 2, "k": 300_001}),
        ("Y[j] = A[k div 2][j]", {"j": 2, "k": 4000}),
    ],
)
def test_a_long_sum_is_taken_in_blocks(text, sizes):
    program = sure_ir.parse(formula(text, "k", **sizes), dtype="f32")
    (tensor,) = program.signature.inputs
    a = np.full([extent.constant for extent in tensor.extents], 0.1, np.float32)
    wanted = sizes["k"] * np.float64(a[0, 0]) ** text.count("A")
    np.testing.assert_allclose(program.compile("nki-sim")({"A": a})["Y"], wanted, rtol=5e-6)


def test_erfc_keeps_its_tail():
    x = np.array([-np.inf, np.inf, np.nan, *np.linspace(-4, 8, 97)], np.float32)
    program = sure_ir.parse("input X[100]; output Y[100]; Y[i] = erfc(X[i]);", dtype="f32")
    np.testing.assert_allclose(program.compile("nki-sim")({"X": x})["Y"], erfc(x.astype(float)), rtol=1e-5)


def test_a_function_without_a_mapping_is_named():
    program = sure_ir.parse("input X[4]; output Y[4]; Y[i] = fmod(X[i], 3);", dtype="f32")
    with pytest.raises(sure_ir.SureError, match=r":1:26: .* it calls fmod, and no engine has it"):
        program.emit("nki")
