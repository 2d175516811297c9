"""The corners of the short form's meaning, on which all routes must give the very same values."""

import numpy as np
import pytest
from numpy import inf, nan

import sure_ir
from support import DTYPES, parse_function
from support.roads import ROADS
from sure_ir.passes.uniformize import uniform_function

ROUTES = {
    **{road: ROADS[road] for road in ("reference", "printed", "native")},
    "uniformized": lambda function, inputs: ROADS["printed"](uniform_function(function), inputs),
}
OVER_NOTHING = "input X[2]; output S[2], P[2], Most[2], Least[2], i32 At[2];" + "".join(
    f"{name}[i] = {operator}(k | k < i : X[k]);"
    for name, operator in {"S": "sum", "P": "prod", "Most": "max", "Least": "min", "At": "argmin"}.items()
)
CASES = {
    "empty reductions": (OVER_NOTHING, [[3, 4]], [[0, 3], [1, 3], [-inf, 3], [inf, 3], [-1, 0]]),
    "empty reductions of integers": (
        "type i32;" + OVER_NOTHING,
        [[3, 4]],
        [[0, 3], [1, 3], [-(2**31), 3], [2**31 - 1, 3], [-1, 0]],
    ),
    "empty extrema of narrow elements": (
        """type i8; input X[2]; output Most[2], Least[2], bool Any[2];
        Most[i] = max(k | k < i : X[k]); Least[i] = min(k | k < i : X[k]);
        Any[i] = max(k | k < i : X[k] > 0);""",
        [[3, 4]],
        [[-128, 3], [127, 3], [False, True]],
    ),
    "the first of ties, and the first NaN": (
        "input X[4][4]; output i64 A[4], i32 B[4]; A[i] = argmax(k : X[i][k]); B[i] = argmin(k : X[i][k]);",
        [[[1, 5, 5, 1], [1, nan, 9, nan], [-inf] * 4, [0.0, -0.0, 0.0, -0.0]]],
        [[1, 1, 0, 0], [0, 1, 0, 0]],
    ),
    "a local is not rounded unless it has an element": (
        """type bf16; input X[2]; local U[2], bf16 V[2]; output Y[2], Z[2];
        U[i] = X[i] + 1000; V[i] = X[i] + 1000; Y[i] = U[i] - 1000; Z[i] = V[i] - 1000;""",
        [[1, 3]],
        [[1, 3], [0, 4]],
    ),
    "an output is read as it is stored": (
        """type bf16; input X[3]; output Y[3] fill 256, i16 Z[3] fill 250;
        Y[i] = Y[i-1] + X[i]; Z[i] = Z[i-1] + 1.5 * X[i];""",
        [[1, 1, 1]],
        [[256] * 3, [251, 252, 253]],
    ),
    "a local takes the widest type that it is given": (
        "type i32; input X[2]; local U[2]; output f32 Y[2]; U[i] = X[i] * 0.5; Y[i] = U[i];",
        [[1, 2]],
        [[0.5, 1]],
    ),
    "a key is not cut to 32 bits": (
        "input i64 K[3], T[4] fill -1; output Y[3]; Y[i] = T[K[i] + 1];",
        [[2**32, -2, 1], [1, 2, 3, 4]],
        [[-1, -1, 3]],
    ),
    "a lookup by a position": (
        "input X[4], T[4]; local At; output Y; At = argmax(k : X[k]); Y = T[At];",
        [[0, 4, 1, 2], [5, 6, 7, 8]],
        [6],
    ),
    "a lookup by a product of indices": (
        "N = 3; input T[N]; output Y[N][N]; Y[i][k] = T[i32(i * k) mod N];",
        [[5, 6, 7]],
        [[[5, 5, 5], [5, 6, 7], [5, 7, 6]]],
    ),
    "constant subscripts": (
        "type i64; output F[7]; F[n] = F[n-1] + F[n-2] otherwise; F[0] = 0; F[1] = 1;",
        [],
        [[0, 1, 1, 2, 3, 5, 8]],
    ),
    "a constraint between indices leaves their bounds to the extents": (
        """input A[2][3]; output Y[5], Upper;
        Y[n] = sum(p, q | 2*p + q = n : A[p][q]); Upper = sum(p, q | p <= q : A[p][q]);""",
        [[[1, 2, 3], [10, 20, 30]]],
        [[1, 2, 13, 20, 30], 56],
    ),
    "lists of indices": (
        """input A[2][2] fill 0; output Y[2], Z;
        Y[i] = sum(p, q | -1 <= p, q <= 0 : A[i+p][i+q]); Z = sum(p, q | 1 <= p,q < 2 : A[p][q]);""",
        [[[1, 2], [3, 4]]],
        [[1, 10], 4],
    ),
    "keywords as names": (
        """sum = 2; where = 3; input local[where], otherwise; output fill[where], max;
        fill[input] = sum * local[input] + otherwise where input < where;
        max = sum(prod : local[prod]) + max(sum, 1);""",
        [[1, 2, 3], 10],
        [[12, 14, 16], 8],
    ),
    "scalars named like indices": (
        "input n; output Y[2], i; Y[0] = n; Y[1] = 2 * n; i = n + 1;",
        [3],
        [[3, 6], 4],
    ),
    "no elements": ("input X[0]; output S, At; S = sum(k : X[k]); At = argmax(k : X[k]);", [[]], [0, -1]),
}


@pytest.mark.parametrize("case", CASES)
def test_the_values(case):
    text, given, wanted = CASES[case]
    function = parse_function(text)
    elements = (DTYPES[function.tensors[name].element] for name in function.inputs)
    inputs = dict(zip(function.inputs, map(np.array, given, elements), strict=True))
    for route, run in ROUTES.items():
        assert [output.tolist() for output in run(function, inputs).values()] == wanted, route


def test_tensors_come_in_the_order_declared():
    signature = sure_ir.parse("Z = B; Y = A; output Y; input B; output Z; input A;").signature
    assert [tensor.name for tensor in (*signature.inputs, *signature.outputs)] == ["B", "A", "Y", "Z"]


@pytest.mark.parametrize(
    "result", ["output Y; Y = sum(k : X[k]);", "output Y[N]; Y[i] = sum(k | k <= i : X[k]);"]
)
def test_a_long_sum_is_accurate_and_the_same_on_any_number_of_threads(result):
    x = np.random.default_rng(0).random(3_000_000, np.float32)
    program = sure_ir.parse(f"type f32; N = {len(x)}; input X[N]; {result}")
    one, three = (program.compile(threads=threads)(x)["Y"] for threads in (1, 3))
    assert one.tobytes() == three.tobytes()
    assert one.flat[-1] == pytest.approx(x.sum(dtype="f8"), rel=1e-6)
