"""The same kinds of program, with their indices in other roles."""

import numpy as np
import pytest

import sure_ir
from support import random_inputs
from support.tiles import assert_matches_reference, checked, formula

SIZES = {"i": 33, "j": 70, "k": 40}
CONTRACTIONS = {
    "both_transposed": formula("C[j][i] = A[k][i] * B[j][k]", "k", k=131, j=70, i=130),
    "batch_first": formula("C[b][i][j] = A[b][i][k] * B[b][k][j]", "k", b=3, **SIZES),
    "batch_last": formula("C[i][j][b] = A[i][k][b] * B[k][j]", "k", b=3, **SIZES),
    "reversed": formula("C[32-i][j] = A[32-i][39-k] * B[39-k][j]", "k", **SIZES),
    "half_reversed": formula("C[i][69-j] = A[i][k] * B[39-k][j]", "k", **SIZES),
    "two_summed_axes": formula("C[i][j] = A[i][k][l] * B[l][k][j]", "k l", i=33, j=70, k=5, l=7),
    "two_products": formula(
        "C[i][j] = A[i][k]*B[j][k] + B[i][k]*A[j][k]", "k", where="j <= i", i=140, j=140, k=9
    ),
    "computed_operands": formula(
        "C[i][j] = abs(X[i][k][l]) * B[k][j] * D[l][j]", "k l", i=9, j=50, k=12, l=70
    ),
    "epilogue": formula(
        "C[i][j] = A[i][k]*B[k][j]", "k", then="tanh(total + U[j]) * total + V[i]", i=130, j=600, k=3
    ),
    "sum_used_twice": formula(
        "C[i][j] = A[i][k]*B[k][j]", "k", then="total*total + pow(2, total/9)", **SIZES
    ),
    "vector_first": formula("C[j] = X[i] * A[i][j]", "i", i=300, j=153),
    "too_deep_for_sbuf": formula("C[i][j] = A[i][k] * B[k][j]", "k", i=2, j=512, k=13001),
    "flipped_filter": formula(
        "Y[f][i] = X[c][i-k+1] * W[f][c][k]", "c k", padded={"X": (70, 50)}, f=9, i=50, c=70, k=3
    ),
    "channels_last": formula(
        "Y[w][f] = X[w+q-1][c] * W[q][c][f]", "q c", padded={"X": (20, 12)}, w=20, f=9, q=3, c=12
    ),
    "groups": formula("Y[g][f][w] = X[g][c][2*w+3*q] * W[g][f][c][q]", "c q", g=3, f=5, w=40, c=6, q=3),
    "one_filter": formula("Y[h][w] = X[c][h+p][w] * W[c][p]", "c p", h=29, w=140, c=16, p=3),
    "padding_of_ones": formula(
        "Y[f][w] = X[c][w+q-1] * W[f][c][q]", "c q", padded={"X": (4, 20)}, fill="1", f=5, w=20, c=4, q=3
    ),
}
FUNCTIONS = (
    "log(abs(A[i][j]) + 1) + rsqrt(abs(B[j]) + 1) + erf(A[i][j]) + sigmoid(B[j]) + sqrt(max(A[i][j], 0))"
    " + 2 / (3 + abs(A[i][j])) + le(A[i][j], B[j]) + select(gt(A[i][j], 1), 1 - B[j], i - 2*j)"
)
OTHERS = {
    "functions": formula(f"Y[i][j] = {FUNCTIONS}", i=130, j=50),
    "distances": formula("C[i][j] = abs(A[i][k] - B[k][j])", "k", **SIZES),
    "min_plus": formula("C[i][j] = A[i][k] + B[j][k]", "k", "min", **SIZES),
    "row_products": formula("C[i] = 1 + A[i][k] / 50", "k", "*", i=29, k=153),
    "column_maxima": formula("C[b][j] = A[b][i][j]", "i", "max", b=3, i=30, j=153),
    "norm": formula("C[0] = A[i][j] * A[i][j]", "i j", then="sqrt(total)", i=300, j=15),
    "long_rows": formula("C[i] = A[i][k] * X[i][k]", "k", i=3, k=9001),
    "transpose": formula("C[j][i] = A[i][j]", i=300, j=153),
    "rotate_axes": formula("C[k][i][j] = A[i][j][k]", i=30, j=15, k=9),
    "mirror": formula("C[i][j] = A[29-i][40-j]", i=30, j=41),
    "upsample": formula("C[i][j] = A[i div 2][j div 3]", i=30, j=41),
    "scatter": formula("C[2*i][3*j+1] = A[i][j]", i=30, j=41),
    "band": formula("C[i][i+j] = A[i][j]", i=140, j=9),
    "toeplitz": formula("Y[i][j] = X[i-j]", padded={"X": (100,)}, i=135, j=50),
    "long_filter": formula("Y[i] = X[i-k] * W[k]", "k", padded={"X": (2000,)}, i=2004, k=5),
    "depthwise": formula("Y[c][w] = X[c][w+q-1] * W[c][q]", "q", padded={"X": (12, 20)}, c=12, w=20, q=3),
    "average_pool": formula("Y[h][w] = X[3*h+p][3*w+q]", "p q", then="total / 9", h=135, w=11, p=3, q=3),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_contraction_goes_to_the_tensor_engine(name):
    assert "nc_matmul" in checked(CONTRACTIONS[name])


@pytest.mark.parametrize("name", OTHERS)
def test_the_rest_goes_to_the_other_engines(name):
    assert "nc_matmul" not in checked(OTHERS[name])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("name", ["computed_operands", "half_reversed", "one_filter"])
def test_16_bit_operands(name, dtype):
    checked(CONTRACTIONS[name], dtype)


def test_what_lies_outside_a_triangle_is_never_used():
    program = sure_ir.parse(
        """system ((i,j,k) | 0 <= k <= i, i < 130, 0 <= j < 9) {
            c(i,j,k) = c(i,j,k-1) + t(i,j,k) * b(i,j,k);
        }
        input T[130][130] region ((i,j,k) | 0 <= k <= i, i < 130, 0 <= j < 9) : t(i,j,k) = T[i][k];
        input B[130][9] region ((i,j,k) | 0 <= k <= i, i < 130, 0 <= j < 9) : b(i,j,k) = B[k][j];
        input ((i,j,k) | 0 <= i < 130, 0 <= j < 9, k = -1) : c(i,j,k) = 0;
        output C[130][9] ((i,j,k) | 0 <= i < 130, 0 <= j < 9, k = i) : C[i][j] = c(i,j,k);""",
        dtype="f32",
    )
    inputs = random_inputs(program.function)
    inputs["T"][np.triu_indices(130, 1)] = np.nan
    assert "affine_select" in assert_matches_reference(program, inputs=inputs)


def test_an_integer_input_is_read_as_real():
    checked(formula("Y[i][j] = X[j][i] * 0.5", i=20, j=30).replace("input X", "input i32 X"))
