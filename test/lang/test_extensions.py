"""Each extension of the language, by every road from the text to numbers, against NumPy."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import erf, expit

from support import DTYPES, assert_same_bits, random_inputs
from support.roads import ROADS
from sure_ir import parse

ALL = "((i) | 0 <= i < N)"
f16, f32, i32 = (DTYPES[element] for element in ("f16", "f32", "i32"))


@dataclass
class Use:
    text: str
    wanted: object
    """From the inputs, by name, to the outputs, by name."""
    inputs: dict | None = None
    dtype: str | None = None
    tolerance: float = 0


def elementwise(element, size, *values):
    """Row n of Y is value n of `a` and `b`."""
    rows = (
        f"output {'' if n else f'Y[{len(values)}][N]'} region {ALL} : Y[{n}][i] = {value};"
        for n, value in enumerate(values)
    )
    return f"""type {element}; N = {size};
        system {ALL} {{ b(i) = c(i); }}
        input A[N] region {ALL} : a(i) = A[i];
        input B[N] region {ALL} : c(i) = B[i];
        {" ".join(rows)}"""


def pairs(values, dtype):
    a, b = np.meshgrid(np.array(values, dtype), np.array(values, dtype))
    return {"A": a.ravel(), "B": b.ravel()}


def ordered(A, B):
    """The smaller and the larger, where -0 is below +0 and NaN spreads."""
    swapped = (B < A) | ((A == B) & np.signbit(B))
    return np.where(np.isnan(A) | np.isnan(B), np.nan, np.where(swapped, [B, A], [A, B]))


def real_functions(A, B):
    a, b = A.astype(float), B.astype(float)
    return {"Y": np.array([np.log(a), np.tanh(b), erf(b), a**-0.5, expit(b), a**b], A.dtype)}


def rounded_twice(X):
    sums = np.cumsum(X.astype(f32), dtype=f32)
    return {"Exact": sums, "Y": sums.astype(X.dtype).astype(f32) * 3}


SPECIAL = pairs([np.nan, -np.inf, -1.5, -0.0, 0.0, 2, np.inf], float)
REAL_FUNCTIONS = ["log(a(i))", "tanh(b(i))", "erf(b(i))", "rsqrt(a(i))", "sigmoid(b(i))", "pow(a(i), b(i))"]
RUNNING_SUM = f"""type bf16; N = 40;
    system add {ALL} {{ s(i) = s(i-1) + x(i); }}
    input X[N] region {ALL} : x(i) = X[i];
    input ((i) | i = -1) : s(i) = 0;
    output internal Sums[N] region {ALL} : Sums[i] = s(i);
    output f32 Exact[N] region {ALL} : Exact[i] = s(i);
    system triple ((k) | 0 <= k < N) {{ y(k) = 3 * x(k); }}
    input region ((k) | 0 <= k < N) : x(k) = Sums[k];
    output f32 Y[N] region ((k) | 0 <= k < N) : Y[k] = y(k);"""
USES = {
    "parameter expressions and real constants": Use(
        f"""N = max(min((M - K) div S + 1, 99), 1); M = 2*K + 7; K = 4; S = 3;
        BACK = -7 div 2; REST = -7 mod 3; EPS = 1e-5; SCALE = 2.5E+1 / K;
        system {ALL} {{ y(i) = SCALE * x(i) + EPS; }}
        input X[M] region {ALL} : x(i) = X[S*i + K + BACK + REST];
        output Y[N] region {ALL} : Y[i] = y(i);""",
        lambda X: {"Y": 6.25 * X[2:12:3] + 1e-5},
    ),
    "systems of different ranks, chained": Use(
        """N = 3;
        system rows ((r,c) | 0 <= r < N, 0 <= c < 2) { s(r,c) = s(r,c-1) + a(r,c); }
        input A[N][2] region ((r,c) | 0 <= r < N, 0 <= c < 2) : a(r,c) = A[r][c];
        input ((r,c) | 0 <= r < N, c = -1) : s(r,c) = 0;
        output internal S[N+1] fill 7 ((r,c) | 0 <= r < N, c = 1) : S[r] = s(r,c);
        output First[1] region ((r,c) | r = 0, c = 1) : First[0] = s(r,c);
        system shift ((i) | 0 <= i < N+2) { s(i) = a(i) * 2; }
        input region ((i) | 0 <= i < N+2) : a(i) = S[i] - First[0] + A[2][1];
        output Y[N+2] region ((i) | 0 <= i < N+2) : Y[i] = s(i);""",
        lambda A: {"First": A.sum(1)[:1], "Y": (np.r_[A.sum(1), 0, 7] - A[0].sum() + A[2, 1]) * 2},
    ),
    "fill": Use(
        """system ((i,j) | 0 <= i,j < 6) { y(i,j) = x(i,j); }
        input X[2][7] fill -inf region ((i,j) | 0 <= i,j < 6) : x(i,j) = X[i-3][2*j-1];
        output Y[6][6] region ((i,j) | 0 <= i,j < 6) : Y[i][j] = y(i,j);""",
        lambda X: {"Y": np.pad(X, [(3, 1), (1, 3)], constant_values=-np.inf)[:, ::2]},
    ),
    "bf16 rounds only on writing a tensor": Use(RUNNING_SUM, rounded_twice),
    "dtype leaves single tensors their types": Use(RUNNING_SUM, rounded_twice, dtype="f16"),
    "i32 wraps": Use(
        elementwise("i32", 25, "a(i) + b(i)", "a(i) * b(i) - 1", "-a(i)", "abs(a(i))", "max(a(i), b(i), -2)"),
        lambda A, B: {"Y": np.array([A + B, A * B - 1, -A, abs(A), np.maximum(A, B).clip(-2)])},
        pairs([-(2**31), -3, 0, 46341, 2**31 - 1], i32),
    ),
    "i32 beside a float": Use(
        f"""type i32; N = 7;
        system {ALL} {{
            n(i) = n(i-1) + 16777217; half(i) = whole(i) / 2; whole(i) = 1.0 * n(i); y(i) = x(i) + i; }}
        input ((i) | i = -1) : n(i) = 0;
        input f64 X[N] region {ALL} : x(i) = X[i];
        output f64 Half[N] region {ALL} : Half[i] = half(i);
        output Y[N] region {ALL} : Y[i] = y(i);""",
        lambda X: {
            "Half": np.arange(1, 8) * 16777217 / 2,
            "Y": np.array([-2, 2, 0, 2**31 - 1, -(2**31), 2**31 - 1, 0], i32),
        },
        {"X": np.array([-2.9, 1.9, np.nan, 1e10, -1e10, np.inf, -6.5])},
    ),
    "tensors of other types in a float program": Use(
        f"""type f32; N = 9;
        system {ALL} {{ y(i) = k(i) * x(i); }}
        input i32 K[N] fill -9 region {ALL} : k(i) = K[i+1];
        input f64 X[N] region {ALL} : x(i) = X[i];
        output f16 Y[N] region {ALL} : Y[i] = y(i);""",
        lambda K, X: {"Y": (np.r_[K[1:], -9].astype(f32) * X.astype(f32)).astype(f16)},
    ),
    "min and max": Use(
        elementwise("f64", 49, "min(a(i), b(i))", "max(a(i), b(i))"),
        lambda A, B: {"Y": ordered(A, B)},
        SPECIAL,
    ),
    "comparisons": Use(
        elementwise("f64", 49, *(f"{name}(a(i), b(i))" for name in ("gt", "ge", "lt", "le", "eq", "ne"))),
        lambda A, B: {"Y": np.array([A > B, A >= B, A < B, A <= B, A == B, A != B], float)},
        SPECIAL,
    ),
    **{
        f"real functions in {element}": Use(
            elementwise(element, 21, *REAL_FUNCTIONS),
            real_functions,
            {
                "A": np.linspace(0.1, 9, 21, dtype=DTYPES[element]),
                "B": np.linspace(-8, 8, 21, dtype=DTYPES[element]),
            },
            tolerance=4 * np.finfo(DTYPES[element]).eps,
        )
        for element in ("f64", "f32")
    },
    "an index as a value": Use(
        f"""N = 11;
        system {ALL} {{ top(i) = max(top(i-1), x(i)); at(i) = select(gt(x(i), top(i-1)), i, at(i-1)); }}
        input X[N] region {ALL} : x(i) = X[i];
        input ((i) | i = -1) : top(i) = -inf;
        input ((i) | i = -1) : at(i) = i;
        output i32 At[1] ((i) | i = N-1) : At[0] = at(i);
        output Floors[N] region {ALL} : Floors[i] = (i-5) div 3 + (i-N) mod 4 * 10 + i / 2;""",
        lambda X: {
            "At": np.array([X.argmax()], i32),
            "Floors": np.array([(i - 5) // 3 + (i - 11) % 4 * 10 + i / 2 for i in range(11)]),
        },
    ),
    "several faces of one output, on a triangle": Use(
        """N = 4;
        system ((i,j) | i < N, 0 <= j <= i) { p(i,j) = p(i,j-1) * 2; }
        input X[N] ((i,j) | 0 <= i < N, j = -1) : p(i,j) = X[i];
        output Y[N][N] ((i,j) | 0 <= i < N, j = i) : Y[i][j] = p(i,j);
        output ((i,j) | 0 <= j < N-1, i = N-1) : Y[j][i] = -p(i,j);""",
        lambda X: {"Y": np.diag(X * [2, 4, 8, 16]) + np.pad(-X[3] * np.c_[[2, 4, 8]], [(0, 1), (3, 0)])},
    ),
    "a halo three points thick, and every second point": Use(
        f"""N = 9;
        system {ALL} {{ x(i | i mod 2 = 0) = x(i-3) + 1; x(i | i mod 2 = 1) = x(i-3) * 2; }}
        input X[3] region ((i) | -3 <= i < 0) : x(i) = X[i+3];
        output Y[5] region ((i) | 0 <= i < N, i mod 2 = 0) : Y[i div 2] = x(i);""",
        lambda X: {"Y": np.array([X[0], X[2], X[1] * 2, (X[0] + 1) * 2, (X[2] + 1) * 2]) + 1},
    ),
}


@pytest.mark.parametrize("road", ROADS)
@pytest.mark.parametrize("name", USES)
def test_an_extension(name, road):
    use = USES[name]
    function = parse(use.text, dtype=use.dtype).function
    inputs = use.inputs or random_inputs(function)
    outputs, wanted = ROADS[road](function, inputs), use.wanted(**inputs)
    if use.tolerance:
        np.testing.assert_allclose(outputs["Y"], wanted["Y"], rtol=use.tolerance, strict=True)
    else:
        assert_same_bits(outputs, wanted)
