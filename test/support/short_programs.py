"""Programs in the short form, each with the same mathematics in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from support import EXAMPLES, parse_function, random_inputs


@dataclass(frozen=True)
class ShortProgram:
    text: str
    oracle: Callable
    """From the inputs, in order, to the output or a tuple of them."""
    prepare: dict
    """For some inputs, what makes a random array fit."""

    def inputs(self, **options):
        drawn = random_inputs(parse_function(self.text, **options))
        return {n: np.asarray(self.prepare.get(n, np.copy)(x), x.dtype) for n, x in drawn.items()}

    def assert_gives(self, outputs, inputs):
        wanted = self.oracle(*(x.astype("i8" if x.dtype.kind in "iub" else "f8") for x in inputs.values()))
        for (name, got), want in zip(
            outputs.items(), wanted if type(wanted) is tuple else [wanted], strict=True
        ):
            tolerance = {"float64": 1e-11, "float32": 2e-5, "bfloat16": 1e-2}.get(got.dtype.name, 0)
            assert got.shape == np.shape(want), name
            np.testing.assert_allclose(got.astype("f8"), want, tolerance, tolerance, err_msg=name)


PROGRAMS = {}


def program(text, **prepare):
    def register(oracle):
        PROGRAMS[oracle.__name__] = ShortProgram(text, oracle, prepare)

    return register


def example(stem, **prepare):
    return program((EXAMPLES / "short" / f"{stem}.sure").read_text(encoding="utf-8"), **prepare)


def dominant(matrix):
    return matrix + 2 * len(matrix) * np.eye(len(matrix))


def positive_definite(matrix):
    return dominant(matrix @ matrix.T)


def softmax_of(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@example("matmul")
def matmul(a, b):
    return a @ b


@program("""type f32;
    C = 2; F = 3; S = 8;
    input  X[C][S][S] fill 0, W[F][C][3][3], Bias[F];
    output Y[F][S][S];
    Y[f][i][j] = max(0, Bias[f] + sum(c, p, q : X[c][i+p-1][j+q-1] * W[f][c][p][q]));""")
def padded_convolution(x, w, bias):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    return np.maximum(0, bias[:, None, None] + np.einsum("cijpq,fcpq->fij", windows, w))


@program("""N = 7; input X[2*N+1][2*N+1], W[3][3]; output Y[N][N];
    Y[i][j] = sum(p, q : X[2*i+p][2*j+q] * W[p][q]);""")
def strided_convolution(x, w):
    return np.einsum("ijpq,pq->ij", sliding_window_view(x, (3, 3))[::2, ::2], w)


@program("""N = 9; K = 3; D = 2; input X[N + D*(K-1)], W[K]; output Y[N];
    Y[i] = sum(k : X[i + D*k] * W[k]);""")
def dilated_convolution(x, w):
    return sliding_window_view(x, 5)[:, ::2] @ w


@program("N = 9; K = 4; input X[N] fill 0, H[K]; output Y[N]; Y[n] = sum(k : H[k] * X[n-k]);")
def fir_filter(x, h):
    return np.convolve(x, h)[: len(x)]


@program("""N = 9; P = 3; Q = 2; input X[N] fill 0, B[P], A[Q]; output Y[N] fill 0;
    Y[n] = sum(k : B[k] * X[n-k]) - sum(k : A[k] * Y[n-1-k]);""")
def iir_filter(x, b, a):
    feedback = np.eye(len(x)) + sum(weight * np.eye(len(x), k=-1 - k) for k, weight in enumerate(a))
    return np.linalg.solve(feedback, np.convolve(x, b)[: len(x)])


@program(
    """N = 4; input L[N][N], B[N]; output X[N];
    X[i] = (B[i] - sum(k | k < i : L[i][k] * X[k])) / L[i][i];""",
    L=dominant,
)
def forward_substitution(matrix, b):
    return np.linalg.solve(np.tril(matrix), b)


@program(
    """N = 5; R = 2; input U[N][N], B[N][R]; output X[N][R];
    X[i][r] = (B[i][r] - sum(k | k > i : U[i][k] * X[k][r])) / U[i][i];""",
    U=dominant,
)
def back_substitution(matrix, b):
    return np.linalg.solve(np.triu(matrix), b)


@example("cholesky", A=positive_definite)
def cholesky(a):
    return np.linalg.cholesky(a)


@program(
    """N = 5; input A[N][N]; output L[N][N], U[N][N];
    U[i][j] = A[i][j] - sum(k | k < i : L[i][k] * U[k][j])             where i <= j;
    U[i][j] = 0                                                        otherwise;
    L[i][j] = (A[i][j] - sum(k | k < j : L[i][k] * U[k][j])) / U[j][j] where i > j;
    L[i][j] = (i == j)                                                 otherwise;""",
    A=dominant,
)
def lu(a):
    lower = np.eye(len(a))
    for k in range(len(a)):
        lower[k + 1 :, k] = a[k + 1 :, k] / a[k, k]
        a[k + 1 :] -= np.outer(lower[k + 1 :, k], a[k])
    return lower, np.triu(a)


@program("""M = 5; N = 3; input A[M][N]; local V[N][M][N]; output Q[M][N], R[N][N];
    V[0][i][j] = A[i][j];
    V[k][i][j] = V[k-1][i][j] - Q[i][k-1] * R[k-1][j] where 0 < k <= j;
    R[k][j] = sqrt(sum(i : V[k][i][j] * V[k][i][j]))  where j = k;
    R[k][j] = sum(i : Q[i][k] * V[k][i][j])           where j > k;
    R[k][j] = 0                                       otherwise;
    Q[i][k] = V[k][i][k] / R[k][k];""")
def gram_schmidt(a):
    q, r = np.linalg.qr(a)
    return q * np.sign(r.diagonal()), r * np.sign(r.diagonal())[:, None]


@program("""type f32; T = 6; D = 3; input G[T][D], X[T][D]; output H[T][D] fill 0;
    H[t][d] = sigmoid(G[t][d]) * H[t-1][d] + (1 - sigmoid(G[t][d])) * X[t][d];""")
def gated_scan(g, x):
    states = [0]
    for gate, row in zip(1 / (1 + np.exp(-g)), x, strict=True):
        states.append(gate * states[-1] + (1 - gate) * row)
    return np.array(states[1:])


def local_alignments(scores, gap):
    table = np.zeros(np.add(scores.shape, 1), int)
    for (i, j), score in np.ndenumerate(scores):
        table[i + 1, j + 1] = max(0, table[i, j] + score, table[i, j + 1] - gap, table[i + 1, j] - gap)
    return table


@program(
    """type i32;
    M = 4; N = 5; GAP = 2;
    input  u8 A[M], u8 B[N], i8 Score[24][24];
    local  H[M][N] fill 0;
    output Best;
    H[i][j] = max(0, H[i-1][j-1] + Score[A[i]][B[j]], H[i-1][j] - GAP, H[i][j-1] - GAP);
    Best = max(i, j : H[i][j]);""",
    A=lambda a: a % 24,
    B=lambda b: b % 24,
)
def substitution_matrix(a, b, score):
    return local_alignments(score[np.ix_(a, b)], 2).max()


@example("smith_waterman", A=np.sign, B=np.sign)
def smith_waterman(a, b):
    table = local_alignments(np.where(a[:, None] == b, 3, -3), 2)
    return table, table.max()


@program("""T = 3; N = 8;
    input  Start[N];
    local  U[T+1][N];
    output End[N];
    U[0][i] = Start[i];
    U[t][i] = (U[t-1][i-1] + U[t-1][i] + U[t-1][i+1]) / 3  where t > 0, 0 < i < N-1;
    U[t][i] = U[t-1][i]                                    otherwise;
    End[i] = U[T][i];""")
def heat(u):
    for _ in range(3):
        u[1:-1] = (u[:-2] + u[1:-1] + u[2:]) / 3
    return u


@example("attention")
def attention(q, k, v):
    return softmax_of(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])) @ v


@example("conv2d_channels")
def conv2d_channels(image, w):
    return np.einsum("cijpq,fcpq->fij", sliding_window_view(image, (3, 3), (1, 2)), w)


@program("""type f32; M = 3; N = 5; EPS = 1e-5; input X[M][N], G[N], B[N];
    local Mean[M], Var[M]; output Y[M][N];
    Y[i][j] = (X[i][j] - Mean[i]) * rsqrt(Var[i] + EPS) * G[j] + B[j];
    Var[i]  = sum(j : pow(X[i][j] - Mean[i], 2)) / N;
    Mean[i] = sum(j : X[i][j]) / N;""")
def layer_norm(x, g, b):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * g + b


@program("""type f32; N = 5; D = 3; input Q[N][D], K[N][D], V[N][D]; local S[N][N], P[N][N]; output O[N][D];
    S[i][j] = sum(d : Q[i][d] * K[j][d])                  where j <= i;
    P[i][j] = exp(S[i][j] - max(n | n <= i : S[i][n]))    where j <= i;
    O[i][d] = sum(j | j <= i : P[i][j] * V[j][d]) / sum(j | j <= i : P[i][j]);""")
def causal_attention(q, k, v):
    return softmax_of(np.where(np.tri(len(q)), q @ k.T, -np.inf)) @ v


@program("""type f32; N = 7; K = 3; D = 2; input X[N][D], C[K][D]; output i32 Label[N], Count[K];
    Label[i] = argmin(k : sum(d : (X[i][d] - C[k][d]) * (X[i][d] - C[k][d])));
    Count[k] = sum(i : Label[i] == k);""")
def nearest_centre(x, centres):
    labels = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
    return labels, np.bincount(labels, minlength=len(centres))


@program(
    """T = 5; S = 3; V = 4; input i32 Seen[T], Move[S][S], Emit[S][V]; local Best[T][S];
    output i32 From[T][S], Score;
    Best[0][s] = Emit[s][Seen[0]];
    Best[t][s] = max(r : Best[t-1][r] + Move[r][s]) + Emit[s][Seen[t]] otherwise;
    From[t][s] = argmax(r : Best[t-1][r] + Move[r][s]) where t > 0;
    From[0][s] = -1;
    Score = max(s : Best[T-1][s]);""",
    Seen=lambda seen: seen % 4,
)
def viterbi(seen, move, emit):
    best, origins = emit[:, seen[0]], [np.full(len(move), -1)]
    for symbol in seen[1:]:
        origins.append((best[:, None] + move).argmax(0))
        best = (best[:, None] + move).max(0) + emit[:, symbol]
    return np.array(origins), best.max()


@program("""type f32; V = 4; D = 3; N = 6; input i64 Word[N], Table[V][D] fill 0; output Mean[D];
    Mean[d] = sum(n : Table[Word[n]][d]) / N;""")
def embedding_bag(words, table):
    return table[words[(words >= 0) & (words < len(table))]].sum(0) / len(words)


@program("""type i32; M = 4; N = 6; input u8 A[M], u8 B[N]; local D[M+1][N+1]; output Distance;
    D[0][j] = j;
    D[i][0] = i where i > 0;
    D[i][j] = min(D[i-1][j] + 1, D[i][j-1] + 1, D[i-1][j-1] + (A[i-1] != B[j-1])) otherwise;
    Distance = D[M][N];""")
def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, letter in enumerate(a):
        above, row = row, [i + 1]
        for j, other in enumerate(b):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (letter != other)))
    return row[-1]


@program(
    """type i64; N = 5; input P[N+1]; local C[N][N]; output Cost;
    C[i][j] = 0 where j = i;
    C[i][j] = min(k | i <= k < j : C[i][k] + C[k+1][j] + P[i] * P[k+1] * P[j+1]) where i < j;
    Cost = C[0][N-1];""",
    P=lambda p: abs(p) * 5000 + 1,
)
def matrix_chain(p):
    def cost(i, j):
        return min((cost(i, k) + cost(k, j) + p[i] * p[k] * p[j] for k in range(i + 1, j)), default=0)

    return cost(0, len(p) - 1)


@program(
    """N = 4; input W[N][N]; local D[N+1][N][N]; output Shortest[N][N];
    D[0][i][j] = W[i][j];
    D[k][i][j] = min(D[k-1][i][j], D[k-1][i][k-1] + D[k-1][k-1][j]) otherwise;
    Shortest[i][j] = D[N][i][j];""",
    W=abs,
)
def shortest_paths(d):
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[k])
    return d


@program("""T = 2; N = 6; input Start[N]; local U[T+1][N]; output End[N];
    U[0][i] = Start[i];
    U[t][i] = U[t-1][(i-1) mod N] - U[t-1][(i+1) mod N] otherwise;
    End[i] = U[T][i];""")
def periodic_steps(u):
    for _ in range(2):
        u = np.roll(u, 1) - np.roll(u, -1)
    return u


@program("""N = 6; input X[N+1], W[3]; output Clamped[N], Mirrored[N];
    Clamped[i]  = sum(k : W[k] * X[min(max(i+k-1, 0), N-1)]);
    Mirrored[i] = X[abs(i-1)];""")
def borders(x, w):
    return sliding_window_view(np.pad(x[:-1], 1, "edge"), 3) @ w, np.pad(x, 1, "reflect")[:-3]


@program("""type f32; N = 3; input X[2*N][2*N] fill -inf; output Y[N][N];
    Y[i][j] = max(p, q | -1 <= p,q <= 1 : X[2*i+p][2*j+q]);""")
def max_pool(x):
    return sliding_window_view(np.pad(x, 1, constant_values=-np.inf), (3, 3))[::2, ::2].max((2, 3))


@program("""type i32; M = 3; N = 4; K = 70; input u8 A[M][K], i8 B[K][N];
    output i8 C[M][N], bool Positive[M][N];
    local Acc[M][N];
    Acc[i][j] = sum(k : (A[i][k] - 128) * B[k][j]);
    C[i][j] = max(-128, min(127, Acc[i][j] div 16));
    Positive[i][j] = Acc[i][j] > 0;""")
def quantised_matmul(a, b):
    return np.clip((a - 128) @ b // 16, -128, 127), (a - 128) @ b > 0


@program("""N = 8; PI = acos(-1); input X[N]; output Re[N], Im[N];
    Re[k] =  sum(n : X[n] * cos(2 * PI * k * n / 8));
    Im[k] = -sum(n : X[n] * sin(2 * PI * k * n / 8));""")
def fourier(x):
    spectrum = np.exp(-2j * np.pi * np.outer(range(len(x)), range(len(x))) / 8) @ x
    return spectrum.real, spectrum.imag


@program("""N = 9; input X[N]; output Sums[N], Peaks[N], Products[N];
    Sums[i]     = sum(k | k <= i : X[k]);
    Peaks[i]    = max(k | k >= i : X[k]);
    Products[i] = prod(k | k < i : X[k]);""")
def scans(x):
    return x.cumsum(), np.maximum.accumulate(x[::-1])[::-1], np.append(1, x[:-1]).cumprod()


@program("M = 6; N = 7; input X[M][N]; output S[M][N]; S[i][j] = sum(p, q | p <= i, q <= j : X[p][q]);")
def summed_area(x):
    return x.cumsum(0).cumsum(1)


@program("type i32; N = 50; input X[N+19]; output Y[N]; Y[i] = sum(k | 0 <= k < 20 : X[i+k]);")
def window_sum(x):
    return sliding_window_view(x, 20).sum(1)


@program("N = 8; input X[N]; output Best; Best = max(i, j | 0 <= i <= j < N : sum(k | i <= k <= j : X[k]));")
def maximum_segment(x):
    return max(x[i:j].sum() for j in range(len(x) + 1) for i in range(j))


@program("""type i32; N = 9; input X[N]; local L[N]; output Longest;
    L[i] = 1 + max(0, max(j | j < i : select(X[j] < X[i], L[j], 0)));
    Longest = max(i : L[i]);""")
def increasing_subsequence(x):
    lengths = []
    for value in x:
        lengths.append(1 + max([0, *(n for n, other in zip(lengths, x, strict=False) if other < value)]))
    return max(lengths)


@program("""type bf16; M = 3; N = 4; K = 5; input A[M][K], B[K][N], Alpha; local Z[M][N]; output Y[N][M];
    Z[i][j] = Alpha * sum(k : A[i][k] * B[k][j]);
    Y[j][i] = Z[i][j] * sigmoid(Z[i][j]);""")
def transposed_layer(a, b, alpha):
    z = alpha * a @ b
    return (z / (1 + np.exp(-z))).T


@program("""type f32; T = 4; H = 3; input X[T][H], W[H][H]; output S[T][H] fill 0;
    S[t][i] = tanh(X[t][i] + sum(j : W[i][j] * S[t-1][j]));""")
def recurrent_layer(x, w):
    states = [np.zeros(len(w))]
    for row in x:
        states.append(np.tanh(row + w @ states[-1]))
    return np.array(states[1:])


@program("""M = 4; N = 5; input A[M], B[N]; local D[M][N] fill inf; output Cost;
    D[0][0] = abs(A[0] - B[0]);
    D[i][j] = abs(A[i] - B[j]) + min(D[i-1][j], D[i][j-1], D[i-1][j-1]) otherwise;
    Cost = D[M-1][N-1];""")
def time_warping(a, b):
    table = np.full((len(a) + 1, len(b) + 1), np.inf)
    table[0, 0] = 0
    for (i, j), cost in np.ndenumerate(abs(a[:, None] - b)):
        table[i + 1, j + 1] = cost + min(table[i, j], table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


@program("""N = 3; K = 4; input A[N][K]; output S[N][N];
    S[i][j] = sum(k : A[i][k] * A[j][k]) where j <= i;
    S[i][j] = S[j][i]                    otherwise;""")
def mirrored_product(a):
    return a @ a.T


@program("""N = 4; K = 3; input X[N], W[K]; output Y[2*N+K-2];
    Y[o] = sum(i, k | 2*i + k = o : X[i] * W[k]);""")
def transposed_convolution(x, w):
    return np.convolve(np.kron(x, [1, 0])[:-1], w)
