"""Sums that a key from data selects: each term goes to its own element."""

import numpy as np
import pytest

import sure_ir
from support import random_inputs
from support.cpu import Lowered, lowered
from sure_ir.passes.verify_lowering import VerifyLowering

HISTOGRAMS = {
    "counts": "input i32 X[N]; output i32 H[B]; H[b] = sum(i : X[i] == b);",
    "weights": """input i32 X[N], W[N][21]; output H[B][21];
        H[b][d] = sum(i : select(b == X[i], W[i][d] * b, 0));""",
    "each row": """input i32 X[3][N]; output H[B][3];
        H[b][r] = sum(i | r <= i < N : select(X[r][i] == b, i, 0.0));""",
    "pairs": """input i32 X[N], i32 Y[N]; output i32 H[B][B];
        H[a][b] = sum(i : select(X[i] == a, select(Y[i] == b, 1, 0), 0));""",
    "means": """input i32 X[N][5], W[N][5]; output H[B];
        H[b] = sum(i, j : select(X[i][j] == b, W[i][j], 0)) / (1 + sum(i, j : X[i][j] == b));""",
}


@pytest.mark.parametrize("text", HISTOGRAMS.values(), ids=HISTOGRAMS)
def test_keys_out_of_range_count_for_nothing(text):
    """The random keys run from -9 to 9."""
    kernel = lowered(f"type f32; N = 5000; B = 900; {text}", "N B", fast_math=True).by("scatter")
    kernel.check(N=70, B=6)
    kernel.check(N=3, B=40)


def test_the_gradient_of_an_embedding():
    text = """type f32; input Table[900][20], i32 Ids[4][30]; output Y[4][30][20];
        Y[b][t][d] = Table[Ids[b][t]][d];"""
    gradient = sure_ir.parse(text).gradient()
    inputs = random_inputs(gradient.function) | {"Ids": np.arange(120, dtype="i4").reshape(4, 30) % 7 * 149}
    wanted = np.zeros((900, 20), "f4")
    np.add.at(wanted, inputs["Ids"], inputs["dY"])
    Lowered(gradient.function, passes=[VerifyLowering()]).by("scatter")
    np.testing.assert_allclose(gradient.compile()(**inputs)["dTable"], wanted, atol=1e-5)


def test_a_full_bin_keeps_its_accuracy():
    text = "type f32; input u8 X[17000000]; output H[256]; H[b] = sum(i : select(X[i] == b, 1.0, 0));"
    program = sure_ir.parse(text)
    assert "scatter" in program.explain()
    assert program.compile()(np.full(17_000_000, 200, "u1"))["H"][200] == 17_000_000
