"""Each mistake in a short-form file gets its place, which `$` marks, and a way out that works."""

import pytest

import sure_ir

HEAD = "N = 4; M = 3; input X[N], A[M][N], i32 K[N]; output Y[N];\n"
# The mistake, part of the message, part of the hint, and the program once the hint is followed.
MISTAKES = [
    (
        "$Y[i] = X[i] where i > 0;",
        "no definition gives Y[0]",
        "Y[i] = 0 otherwise;",
        "Y[i] = X[i] where i > 0; Y[i] = 0 otherwise;",
    ),
    ("output $Z; Y[i] = 1;", "no definition gives Z", "Z = 0;", "output Z; Y[i] = 1; Z = 0;"),
    (
        "local U[N] fill 0; U[i] = 1 where i > 0; Y[i] = $U[i-1];",
        "at i = 1, U[i - 1] is U[0], which no definition gives",
        "U[i] = 0 otherwise;",
        "local U[N] fill 0; U[i] = 1 where i > 0; Y[i] = U[i-1]; U[i] = 0 otherwise;",
    ),
    ("Y[i] = X[i]; $Y[0] = 1;", "both define Y[0]", "with 'otherwise'", "Y[i] = X[i] otherwise; Y[0] = 1;"),
    (
        "Y[i] = 0 where i < 3; $Y[i] = 1 where i > 1;",
        "both define Y[2]",
        "narrow",
        "Y[i] = 0 where i < 3; Y[i] = 1 where i > 2;",
    ),
    (
        "Y[i] = 1 otherwise; $Y[i] = 2 otherwise;",
        "two definitions with 'otherwise'",
        "'where'",
        "Y[i] = 1 otherwise; Y[i] = 2 where i = 0;",
    ),
    (
        "Y[i] = sum(k : $Y[k]);",
        "Y[0] depends on itself",
        "only earlier elements",
        "Y[i] = sum(k | k < i : Y[k]);",
    ),
    (
        "local U[N]; U[i] = $Y[N-1-i]; Y[i] = U[i];",
        "U[0] -> Y[3] -> U[3] -> Y[0] -> U[0]",
        "a definition of their own",
        "local U[N]; U[0] = 0; U[i] = Y[i-1] otherwise; Y[i] = U[i];",
    ),
    (
        "local U[N]; U[i] = 1; Y[i] = $U[i+1];",
        "at i = 3, U[i + 1] is U[4]",
        "U[N] fill 0",
        "local U[N] fill 0; U[i] = 1; Y[i] = U[i+1];",
    ),
    (
        "Y[i] = sum(k | abs(k-i) <= 1 : $X[k]);",
        "at (i,k) = (0,-1), X[k] is X[-1]",
        "narrow the points",
        "Y[i] = sum(k | abs(k-i) <= 1, 0 <= k < N : X[k]);",
    ),
    ("$Y[N] = 1; Y[i] = 0 otherwise;", "this defines Y[4]", "start at 0", "Y[N-1] = 1; Y[i] = 0 otherwise;"),
    (
        "Y[i] = sum($k : X[k+1]);",
        "cannot infer the lower bound of 'k'",
        "sum(k | 0 <= k < 3 :",
        "Y[i] = sum(k | 0 <= k < 3 : X[k+1]);",
    ),
    (
        "Y[i] = sum($k : A[k][i] * X[k]);",
        "M = 3 in 'A', but over N = 4 in 'X'",
        "sum(k | 0 <= k < M :",
        "Y[i] = sum(k | 0 <= k < M : A[k][i] * X[k]);",
    ),
    (
        "Y[i] = sum($k | k < i : X[i-k]);",
        "cannot infer the lower bound",
        "k >= 0",
        "Y[i] = sum(k | k < i, k >= 0 : X[i-k]);",
    ),
    (
        "Y[i] = sum(p, q | 1 <= $p, q <= i : A[p][q]);",
        "has two readings",
        "'p >= 1, q <= i'",
        "Y[i] = sum(p, q | p >= 1, q <= i : A[p][q]);",
    ),
    ("Y[i] = A[0][$k] * X[k];", "'k' is not an index", "sum(k : ...)", "Y[i] = sum(k : A[0][k] * X[k]);"),
    ("Y[i] = sum($i : X[i]);", "'i' is declared twice", "a new name", "Y[i] = sum(j : X[j]);"),
    (
        "Y[i] = sum($0 <= k < i : X[k]);",
        "names its indices first",
        "sum(k | k < i :",
        "Y[i] = sum(k | k < i : X[k]);",
    ),
    ("Y[i] = $mean(k : X[k]);", "no reduction 'mean'", "sum, prod", "Y[i] = sum(k : X[k]) / N;"),
    (
        "Y[i] = argmax(p, $q : A[p][q]);",
        "takes one index",
        "argmax(i : max(j",
        "Y[i] = argmax(p : max(q : A[p][q]));",
    ),
    (
        "Y[i] = sum(k | $X[k] > 0 : X[k]);",
        "cannot depend on data",
        "select(X[k] > 0, X[k], 0)",
        "Y[i] = sum(k : select(X[k] > 0, X[k], 0));",
    ),
    ("Y[i] = sum(k | k $!= i : X[k]);", "found '!='", "select", "Y[i] = sum(k : select(k != i, X[k], 0));"),
    (
        "Y[i] = 1 where i = 0 $or i = 3;",
        "found 'or'",
        "each alternative",
        "Y[0] = 1; Y[3] = 1; Y[i] = 0 otherwise;",
    ),
    ("Y[i] = $if i > 0 then 1 else 0;", "found 'if'", "select(", "Y[i] = select(i > 0, 1, 0);"),
    (
        "Y[$K[i]] = X[i];",
        "a new index or a constant",
        "sum(n : select(K[n] == i, X[n], 0))",
        "Y[i] = sum(n : select(K[n] == i, X[n], 0));",
    ),
    ("Y[i] = $X[X[i]];", "must be an integer", "i32(", "Y[i] = X[i32(X[i])];"),
    ("Y[i] = X[i$*i];", "not affine", "X[i32(i * j)]", "Y[i] = X[i32(i*i)];"),
    (
        "local U[N]; U[i] = i; Y[i] = U[$K[i]];",
        "only an input",
        "sum(n : select(n ==",
        "local U[N]; U[i] = i; Y[i] = sum(n : select(n == K[i], U[n], 0));",
    ),
    ("$S = sum(k : X[k]); Y[i] = S;", "no tensor 'S'", "local S;", "local S; S = sum(k : X[k]); Y[i] = S;"),
    ("input L; local U[$L]; Y[i] = 1;", "'L' is a tensor", "L = 4;", "L = 4; local U[L]; Y[i] = 1;"),
    ("$Y[i] = 1; system ((i) | 0 <= i < 2) { x(i) = 1; }", "not both", "a file of its own", "Y[i] = 1;"),
]


@pytest.mark.parametrize(("marked", "message", "hint", "mended"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake(marked, message, hint, mended):
    with pytest.raises(sure_ir.SureError) as caught:
        sure_ir.parse(HEAD + marked.replace("$", ""))
    found = caught.value.diagnostic
    assert message in found.message
    assert hint in found.hint
    assert (found.location.line, found.location.column) == (2, marked.index("$") + 1)
    sure_ir.parse(HEAD + mended)


def test_with_a_symbolic_size_the_error_gives_the_least_that_fails():
    text = "N = 4; input X[N]; output Y[N]; Y[0] = 0; Y[i] = X[i] where 0 < i < 4;"
    with pytest.raises(sure_ir.SureError, match=r"no definition gives Y\[4\], when N = 5"):
        sure_ir.parse(text, symbolic=["N"])
