"""Layers of a transformer, against torch."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

import sure_ir
from benchmarks.harness import Case, Peer, random

_TOLERANCE = 2e-5


def _tensors(inputs: dict[str, np.ndarray]) -> list[torch.Tensor]:
    return [torch.from_numpy(array) for array in inputs.values()]


def attention(heads: int, tokens: int, width: int) -> Case:
    program = sure_ir.parse(f"""type f32; H = {heads}; T = {tokens}; D = {width};
        input Q[H][T][D], K[H][T][D], V[H][T][D]; output O[H][T][D];
        local S[H][T][T], Top[H][T], E[H][T][T], Total[H][T];
        S[h][i][j] = sum(d : Q[h][i][d] * K[h][j][d]) * rsqrt(D) where j <= i;
        Top[h][i] = max(j | j <= i : S[h][i][j]);
        E[h][i][j] = exp(S[h][i][j] - Top[h][i]) where j <= i;
        Total[h][i] = sum(j | j <= i : E[h][i][j]);
        O[h][i][d] = sum(j | j <= i : E[h][i][j] * V[h][j][d]) / Total[h][i];""")
    inputs = dict(zip("QKV", random("f32", 3, heads, tokens, width), strict=True))
    batched = (tensor[None] for tensor in _tensors(inputs))
    peer = Peer("torch", partial(functional.scaled_dot_product_attention, *batched, is_causal=True))
    return Case(program, True, inputs, [peer], 2 * heads * tokens * (tokens + 1) * width, _TOLERANCE)


def layer_norm(rows: int, width: int) -> Case:
    program = sure_ir.parse(f"""type f32; M = {rows}; N = {width};
        input X[M][N], G[N], B[N]; output Y[M][N]; local Mean[M], Scale[M];
        Mean[i] = sum(j : X[i][j]) / N;
        Scale[i] = rsqrt(sum(j : (X[i][j] - Mean[i]) * (X[i][j] - Mean[i])) / N + 1e-5);
        Y[i][j] = (X[i][j] - Mean[i]) * Scale[i] * G[j] + B[j];""")
    inputs = dict(zip("XGB", (random("f32", rows, width), *random("f32", 2, width)), strict=True))
    x, gain, bias = _tensors(inputs)
    peer = Peer("torch", partial(functional.layer_norm, x, (width,), gain, bias))
    return Case(program, True, inputs, [peer], tolerance=_TOLERANCE)


def swiglu(rows: int, width: int, hidden: int) -> Case:
    program = sure_ir.parse(f"""type f32; M = {rows}; D = {width}; F = {hidden};
        input X[M][D], G[D], Wg[D][F], Wu[D][F], Wd[F][D]; output Y[M][D];
        local Scale[M], N[M][D], Gate[M][F], H[M][F];
        Scale[i] = rsqrt(sum(j : X[i][j] * X[i][j]) / D + 1e-6);
        N[i][j] = X[i][j] * Scale[i] * G[j];
        Gate[i][f] = sum(k : N[i][k] * Wg[k][f]);
        H[i][f] = Gate[i][f] * sigmoid(Gate[i][f]) * sum(k : N[i][k] * Wu[k][f]);
        Y[i][j] = X[i][j] + sum(f : H[i][f] * Wd[f][j]);""")
    weights = (*random("f32", 2, width, hidden) / width**0.5, random("f32", hidden, width) / hidden**0.5)
    arrays = (random("f32", rows, width), random("f32", width), *weights)
    inputs = dict(zip(("X", "G", "Wg", "Wu", "Wd"), arrays, strict=True))
    x, gain, gate, up, down = _tensors(inputs)

    def run() -> torch.Tensor:
        n = functional.rms_norm(x, (width,), gain, 1e-6)
        return torch.addmm(x, functional.silu(n @ gate, inplace=True).mul_(n @ up), down)

    return Case(program, True, inputs, [Peer("torch", run)], 6 * rows * width * hidden, _TOLERANCE)


CASES = {
    "causal attention f32 8 x 1024 x 64 fast": partial(attention, 8, 1024, 64),
    "layer norm f32 2048 x 1024 fast": partial(layer_norm, 2048, 1024),
    "SwiGLU block f32 256 x 768 x 2048 fast": partial(swiglu, 256, 768, 2048),
}
