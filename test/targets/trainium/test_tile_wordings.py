"""Near misses of the fast kernels: they are right, and they take the same methods."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import sure_ir
from support import DTYPES, random_inputs
from support.tiles import assert_gives, assert_matches_reference
from sure_ir.nki import estimate

ATTENTION = """T = 130; input Q[T][80], K[T][80], V[T][80]; local S[2][T][T], E[2][T][T]; output O[2][T][40];
    S[h][i][j] = {};
    E[h][i][j] = exp(S[h][i][j] - max(n : S[h][i][n]));
    O[h][i][d] = sum(j : E[h][i][j] * V[j][40*h+d]) / sum(j : E[h][i][j]);"""
PACKED = "sum(d | 0 <= d < 40 : Q[i][40*h+d] * K[j][40*h+d]) / 6"
WORDINGS = {
    "heads_side_by_side": (ATTENTION.format(PACKED), ["rows"]),
    "finite_mask": (ATTENTION.format(f"select(j > i, -1e9, {PACKED})"), ["rows"]),
    "scores_of_packed_heads": (
        f"input Q[70][80], K[50][80]; output S[2][70][50]; S[h][i][j] = {PACKED};",
        ["tensor"],
    ),
    "upsampling_without_overlap": (
        """input X[20][9][9], W[20][33][2][2]; output Y[33][17][18];
        Y[f][i][j] = sum(c : X[c][i div 2][j div 2] * W[c][f][i mod 2][j mod 2]);""",
        ["phases"],
    ),
    "products_with_guards_on_their_columns": (
        """input A[24][2][2], B[24][35], C[35][24]; local T[35][2][2]; output Y[2][2][24];
        T[j][b][i] = sum(k | 0 <= k < 24, k < j : A[k][i][b] * B[k][j]);
        Y[b][i][k] = sum(j | 0 <= j < 35, j <= k : T[j][b][i] * C[j][k]);""",
        None,
    ),
    "scores_with_a_bias": ("input B[130];" + ATTENTION.format(f"{PACKED} + B[j]"), ["rows"]),
    "gradient_of_a_filter_in_three_dimensions": (
        """input X[9][3][4][9] fill 0, Y[20][3][4][9]; output W[20][9][2][3][3];
        W[f][c][o][p][q] = sum(d, i, j : X[c][d+o-1][i+p-1][j+q-1] * Y[f][d][i][j]);""",
        ["transposed"],
    ),
    "gradient_of_a_filter_of_one_signal": (
        """input X[9][701] fill 0, Y[5][350]; output W[5][9][4];
        W[f][c][q] = sum(i : X[c][2*i+1-q] * Y[f][i]);""",
        ["transposed"],
    ),
    "gradient_of_a_depthwise_filter": (
        """input X[2][9][8][13] fill 0, Y[2][9][8][13]; output W[9][3][3];
        W[c][p][q] = sum(n, i, j : X[n][c][i+p-1][j+q-1] * Y[n][c][i][j]);""",
        ["vector"],
    ),
    "scan_read_beside_a_divided_index": (
        """input X[7][9], W[5]; local H[7][9] fill 1; output Y[7][9];
        H[i][t] = H[i][t-1] / 2 + X[i][t];
        Y[i][t] = H[i][t] * W[t div 2] + select(t mod 3 == 0, 1, 0);""",
        None,
    ),
    "results_of_two_widths": (
        """input X[300][7], W[7][16], V[7][3]; local S[300]; output Y[300][7], Z[300][16], U[300][3];
        S[i] = sum(k : X[i][k] * X[i][k]);
        Y[i][j] = tanh(X[i][j]) * S[i];
        Z[i][j] = sum(k : Y[i][k] * W[k][j]);
        U[i][j] = sum(k : Y[i][k] * V[k][j]);""",
        ["rows"],
    ),
    "long_sum_in_blocks": (
        "input A[3][70001], B[70001][2]; output C[3][2]; C[i][j] = sum(k : A[i][k] * B[k][j]);",
        ["tensor", "vector"],
    ),
}


def methods_in(source):
    return re.findall(r"method\s+(?:# )?'(\w+)'", source)


def estimated(text, cores=1):
    program = sure_ir.parse(text, dtype="bf16")
    shapes = ([extent.constant for extent in tensor.extents] for tensor in program.signature.inputs)
    inputs = (SimpleNamespace(shape=tuple(shape), dtype=DTYPES["bf16"]) for shape in shapes)
    return estimate(program.emit("nki", name="kernel"), "kernel", *inputs, cores=cores)


@pytest.mark.parametrize("name", WORDINGS)
def test_a_wording(name):
    text, methods = WORDINGS[name]
    program = sure_ir.parse(text, dtype="f32")
    inputs = random_inputs(program.function)
    source = assert_gives(program, inputs, program.compile(backend="reference")(inputs))
    assert methods in (None, methods_in(source))


def test_a_factorisation_multiplies_nothing_that_is_still_unwritten():
    program = sure_ir.parse(
        """type f32; N = 6; input A[N][N]; output L[N][N];
        L[i][j] = (A[i][j] - sum(k | k < j : L[i][k] * L[j][k])) / L[j][j]  where j < i;
        L[i][j] = sqrt(A[i][j] - sum(k | k < j : L[i][k] * L[i][k]))        where j = i;
        L[i][j] = 0                                                         otherwise;"""
    )
    a = random_inputs(program.function)["A"]
    a = a @ a.T + np.eye(6, dtype=np.float32)
    assert "nc_matmul" in assert_gives(program, {"A": a}, {"L": np.linalg.cholesky(a)})


def test_an_argmax_takes_whole_rows_at_once():
    text = "input X[130][4200]; output i32 Y[130]; Y[i] = argmax(k : X[i][k]);"
    program = sure_ir.parse(text, dtype="f32")
    x = random_inputs(program.function)["X"].round()
    x[3, [70, 4100]] = np.nan
    assert_gives(program, {"X": x}, {"Y": x.argmax(1)})
    assert estimated(text).instructions < 200


def test_a_minimum_of_nothing_is_the_greatest_integer():
    text = """input X[5][9]; output i32 Y[5];
        Y[i] = min(k | 0 <= k < 3*i - 3 : select(X[i][k] > 1, k, 1073741824));"""
    assert_matches_reference(sure_ir.parse(text, dtype="f32"))


def test_two_cores_share_the_terms_of_a_lone_tile():
    text = "input A[64][65536], B[65536][64]; output C[64][64]; C[i][j] = sum(k : A[i][k] * B[k][j]);"
    assert estimated(text, cores=2).seconds < 0.55 * estimated(text).seconds


def test_rows_of_a_vocabulary_are_read_once():
    text = "input X[129][50257]; output Y[129][50257]; Y[i][j] = X[i][j] - max(k : X[i][k]);"
    program = sure_ir.parse(text, dtype="bf16")
    x = random_inputs(program.function)["X"]
    assert_gives(program, {"X": x}, {"Y": x - x.max(1, keepdims=True)}, [("trn2", 2)])
    assert estimated(text).hbm_bytes == 2 * x.nbytes


@pytest.mark.parametrize("read", ["X[b][999-i][j]", "X[2-b][999-i][11-j]"])
def test_many_short_rows_are_reversed_on_chip(read):
    text = f"input X[3][1000][12]; output Y[3][1000][12]; Y[b][i][j] = {read};"
    assert_matches_reference(sure_ir.parse(text, dtype="f32"))
    assert estimated(text).transfers < 200


def test_a_long_vector_is_reversed_on_chip():
    text = "input X[77777]; output Y[77777]; Y[i] = X[77776-i];"
    program = sure_ir.parse(text, dtype="bf16")
    x = random_inputs(program.function)["X"]
    np.testing.assert_array_equal(program.compile("nki-sim", cores=2)({"X": x})["Y"], x[::-1])
    assert estimated(text).transfers < 40


@pytest.mark.parametrize("shape", [(3001, 48), (130, 11, 20), (37, 150, 200), (2, 1100, 9)])
def test_short_rows_move_in_batches(shape):
    extents, row = "".join(f"[{n}]" for n in shape), "".join(f"[{name}]" for name in "hi"[3 - len(shape) :])
    text = f"""input X{extents}, G[{shape[-1]}], S[{shape[-2]}];
        output Y{extents}, Top{extents.rsplit("[", 1)[0]};
        Top{row} = max(k : X{row}[k]) + i;
        Y{row}[j] = (X{row}[j] - Top{row}) * G[j] + S[i];"""
    program = sure_ir.parse(text, dtype="f32")
    inputs = random_inputs(program.function)
    top = inputs["X"].max(-1) + np.arange(shape[-2])
    wanted = {"Top": top, "Y": (inputs["X"] - top[..., None]) * inputs["G"] + inputs["S"][:, None]}
    assert "X_batch" in assert_gives(program, inputs, wanted)
