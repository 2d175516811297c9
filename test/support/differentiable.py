"""Programs to differentiate, each with the same function in torch. `t` is the torch module."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    text: str
    in_torch: object
    prepare: object = None
    """Mends the random inputs, where not any will do."""


def _dominant(inputs):
    a = inputs["A"]
    inputs["A"] = a @ a.T + len(a) * np.eye(len(a))


def _gated_scan(t, X, G):
    state, states = t.zeros(len(X), dtype=X.dtype), []
    for x, gate in zip(X.T, t.sigmoid(G).T, strict=True):
        states.append(state := gate * state + (1 - gate) * t.tanh(x))
    return t.stack(states, 1)


def _soft_dtw(t, A, B):
    table, far = {(-1, -1): A.new_zeros(())}, A.new_tensor(np.inf)
    for i, j in np.ndindex(len(A), len(B)):
        before = t.stack([table.get(at, far) for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1))])
        table[i, j] = (A[i] - B[j]) ** 2 - t.logsumexp(-before, 0)
    return table[len(A) - 1, len(B) - 1]


def _cholesky(t, A):
    return t.linalg.cholesky(A.tril() + A.tril(-1).T)


def _functions(t, X, W):
    return (t.exp(X) + t.log(W) + t.sqrt(W) + t.rsqrt(W) + t.tanh(X) + t.erf(X) + W**X + X.abs() + X / W) * (
        t.sin(X) + t.cos(X) + t.log1p(W) + t.expm1(X) + X.floor()
    )


CASES = {
    "matmul": Case(
        "input A[3][4], B[4][5]; output C[3][5]; C[i][j] = sum(k : A[i][k] * B[k][j]);",
        lambda t, A, B: A @ B,
    ),
    "strided convolution": Case(
        """input X[2][7][8] fill 0, W[3][2][3][3], Bias[3]; output Y[3][4][3];
        Y[f][i][j] = max(0, Bias[f] + sum(c, p, q : X[c][2*i+p-1][2*j+2*q-1] * W[f][c][p][q]));""",
        lambda t, X, W, Bias: t.nn.functional.conv2d(X, W, Bias, 2, 1, (1, 2)).relu(),
    ),
    "max pool": Case(
        """input X[2][7][7]; output Y[2][3][3];
        Y[c][i][j] = max(p, q | 0 <= p < 3, 0 <= q < 3 : X[c][2*i+p][2*j+q]);""",
        lambda t, X: t.nn.functional.max_pool2d(X, 3, 2),
    ),
    "attention": Case(
        """input Q[5][3], K[5][3], V[5][4]; local S[5][5], M[5], E[5][5]; output O[5][4];
        S[i][j] = sum(d : Q[i][d] * K[j][d]) where j <= i;
        M[i] = max(j | j <= i : S[i][j]);
        E[i][j] = exp(S[i][j] - M[i]) where j <= i;
        O[i][d] = sum(j | j <= i : E[i][j] * V[j][d]) / sum(j | j <= i : E[i][j]);""",
        lambda t, Q, K, V: t.nn.functional.scaled_dot_product_attention(Q, K, V, is_causal=True, scale=1),
    ),
    "embedding": Case(
        "input Table[5][3], u8 Ids[7]; output Y[7][3]; Y[n][d] = tanh(Table[Ids[n]][d]);",
        lambda t, Table, Ids: Table[Ids.long()].tanh(),
        lambda inputs: inputs.update(Ids=np.array([4, 0, 4, 2, 2, 4, 1], np.uint8)),
    ),
    "reshape": Case(
        "input X[3][4]; output Y[14]; Y[e] = X[(e mod 12) div 4][e mod 4] * X[0][0];",
        lambda t, X: X.flatten().repeat(2)[:14] * X[0, 0],
    ),
    "gated scan": Case(
        """input X[3][6], G[3][6]; local F[3][6]; output H[3][6] fill 0;
        F[d][t] = 1 / (1 + exp(-G[d][t]));
        H[d][t] = F[d][t] * H[d][t-1] + (1 - F[d][t]) * tanh(X[d][t]);""",
        _gated_scan,
    ),
    "product": Case(
        "input X[3][5]; output Y[3]; Y[i] = prod(k | k <= i + 1 : X[i][k]);",
        lambda t, X: X.cumprod(1).diagonal(1),
        lambda inputs: inputs["X"].put(6, 0),
    ),
    "soft DTW": Case(
        """input A[4], B[5]; local R[5][6]; output D;
        R[0][0] = 0;
        R[i][j] = pow(A[i-1] - B[j-1], 2) - log(exp(-R[i-1][j-1]) + exp(-R[i-1][j]) + exp(-R[i][j-1]))
            where i > 0, j > 0;
        R[i][j] = inf otherwise;
        D = R[4][5];""",
        _soft_dtw,
    ),
    "solve": Case(
        """input A[5][5], B[5]; output X[5];
        X[i] = (B[i] - sum(k | k < i : A[i][k] * X[k])) / A[i][i];""",
        lambda t, A, B: t.linalg.solve_triangular(A, B[:, None], upper=False)[:, 0],
        _dominant,
    ),
    "Cholesky": Case(
        """input A[5][5]; output L[5][5];
        L[i][j] = sqrt(A[i][j] - sum(k | k < j : L[i][k] * L[j][k])) where j = i;
        L[i][j] = (A[i][j] - sum(k | k < j : L[i][k] * L[j][k])) / L[j][j] where j < i;
        L[i][j] = 0 otherwise;""",
        _cholesky,
        _dominant,
    ),
    "functions": Case(
        """input X[9], W[9]; output Y[9];
        Y[i] = (exp(X[i]) + log(W[i]) + sqrt(W[i]) + rsqrt(W[i]) + tanh(X[i]) + erf(X[i]) + pow(W[i], X[i])
            + abs(X[i]) + X[i] / W[i])
            * (sin(X[i]) + cos(X[i]) + log1p(W[i]) + expm1(X[i]) + floor(X[i]));""",
        _functions,
        lambda inputs: inputs.update(W=np.abs(inputs["W"]) + 0.5),
    ),
}
