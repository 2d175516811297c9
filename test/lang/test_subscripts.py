"""Subscripts that are not plainly affine: clamped, mirrored, periodic, and from data."""

import numpy as np
import pytest

from support import assert_same_bits, parse_function
from support.cpu import Lowered
from support.roads import ROADS
from support.upstream import run_upstream
from sure_ir import SureError
from sure_ir.api import Program
from sure_ir.lang.printer import print_function
from sure_ir.passes.lower_to_linalg import LowerToLinalg
from sure_ir.reference import evaluate

EVERY_WAY = ROADS | {"linalg": lambda function, inputs: run_upstream(function, inputs, LowerToLinalg())}
RANDOM = np.random.default_rng(0)


def stencil(value, **options):
    text = f"""N = 37;
        system ((i) | 0 <= i < N) {{ y(i) = {value}; }}
        input X[N] region ((i) | 0 <= i < N) : x(i) = X[i];
        output Y[N] region ((i) | 0 <= i < N) : Y[i] = y(i);"""
    return parse_function(text, **options)


@pytest.mark.parametrize("way", EVERY_WAY)
def test_clamped_and_mirrored_borders(way):
    function = stencil("x(max(i-1,0)) + 2 * x(min(i+1,N-1)) + 4 * x(abs(i-2)) + select(i >= 3, x(i-3), 0)")
    x, i = RANDOM.integers(0, 99, 37).astype(float), np.arange(37)
    wanted = x[np.maximum(i - 1, 0)] + 2 * x[np.minimum(i + 1, 36)] + 4 * x[abs(i - 2)] + x[i - 3] * (i >= 3)
    assert_same_bits(EVERY_WAY[way](function, {"X": x}), {"Y": wanted})


@pytest.mark.parametrize(("left", "right"), [(1, 2), (100, 41)])
def test_a_remainder_of_a_symbolic_size(left, right):
    function = stencil(f"x((i - {left}) mod N) - x((i + {right}) mod N) + (i + 1) mod N", symbolic=["N"])
    kernel, printed = Program(function).compile(), parse_function(print_function(function), symbolic=["N"])
    for size in (1, 2, 3, 50):
        x = RANDOM.standard_normal(size)
        wanted = {"Y": np.roll(x, left) - np.roll(x, -right) + np.roll(np.arange(size), -1)}
        assert_same_bits(kernel(X=x), wanted)
        assert_same_bits(evaluate(printed, {"X": x}, {"N": size}), wanted)


SCORES = """type i32; M = 5; N = 35;
    system ((i,j) | 0 <= i < M, 0 <= j < N) {{ s(i,j) = Score[a(i,j)][b(i,j) - 1]; }}
    input u8 A[M] region ((i,j) | 0 <= i < M, 0 <= j < N) : a(i,j) = A[i];
    input i64 B[N] region ((i,j) | 0 <= i < M, 0 <= j < N) : b(i,j) = B[j];
    input i8 Score[200][3] {fill};
    output S[M][N] region ((i,j) | 0 <= i < M, 0 <= j < N) : S[i][j] = s(i,j);"""


def score_inputs():
    return {
        "A": np.array([0, 199, 130, 7, 7], np.uint8),
        "B": RANDOM.integers(1, 4, 35),
        "Score": RANDOM.integers(-128, 128, (200, 3)).astype(np.int8),
    }


@pytest.mark.parametrize("way", EVERY_WAY)
def test_a_lookup_out_of_range_gives_the_fill(way):
    inputs = score_inputs()
    wanted = inputs["Score"][inputs["A"]][:, inputs["B"] - 1].astype(np.int32)
    inputs["A"][3], inputs["B"][[0, 20, 34]] = 200, (0, 2**32 + 1, -(2**62))
    wanted[3], wanted[:, [0, 20, 34]] = -9, -9
    assert_same_bits(EVERY_WAY[way](parse_function(SCORES.format(fill="fill -9")), inputs), {"S": wanted})


def test_without_a_fill_the_call_fails_but_not_for_an_idle_lane():
    function, inputs = parse_function(SCORES.format(fill="")), score_inputs()
    Lowered(function).check(inputs)
    inputs["B"][34] = 4
    with pytest.raises(SureError, match="'Score' that comes from data is out of range: it is 3"):
        evaluate(function, inputs)
    with pytest.raises(SureError, match="comes from data is out of range"):
        Program(function).compile()(inputs)


@pytest.mark.parametrize("words", [0, 6])
def test_an_embedding_reads_nothing_outside_its_table(words):
    text = """type f32; V = 6; input i64 Ids[9], Table[V][21] fill 0; output Y[9][21];
        Y[t][d] = Table[Ids[t]][d];"""
    inputs = {"Ids": np.arange(-1, 8), "Table": RANDOM.standard_normal((words, 21)).astype(np.float32)}
    Lowered(parse_function(text, {"V": words})).check(inputs)
    assert (evaluate(parse_function(text, {"V": words}), inputs)["Y"][1 : 1 + words] == inputs["Table"]).all()


@pytest.mark.parametrize("way", ["reference", "printed", "scf", "native"])
def test_an_automaton_looks_up_by_its_own_state(way):
    function = parse_function("""T = 40;
        system ((t) | 0 <= t < T) { state(t) = Next[state(t-1)][x(t)]; }
        input bool X[T] region ((t) | 0 <= t < T) : x(t) = X[t];
        input u8 Next[3][2] ((t) | t = -1) : state(t) = 0;
        output Y[T] region ((t) | 0 <= t < T) : Y[t] = state(t);""")
    bits = RANDOM.random(40) < 0.5
    remainders = np.array([[0, 1], [2, 0], [1, 2]], np.uint8)
    wanted = [int("".join(map(str, bits[: t + 1] * 1)), 2) % 3 for t in range(40)]
    assert ROADS[way](function, {"X": bits, "Next": remainders})["Y"].tolist() == wanted


def test_a_lookup_by_several_keys_with_a_fill_is_printed():
    function = parse_function("type i32; input A[3][3] fill 7, K[3]; output Y[3]; Y[i] = A[K[i]][K[0]];")
    inputs = {"A": np.arange(9, dtype="i4").reshape(3, 3), "K": np.array([1, 2, 3], "i4")}
    assert ROADS["printed"](function, inputs)["Y"].tolist() == [4, 7, 7]
