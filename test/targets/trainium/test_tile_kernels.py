"""The kernels of the benchmark in the simulator, against NumPy in f64, on both chips and both launches."""

import re
from itertools import product

import numpy as np
import pytest
from scipy import special

import sure_ir
from support import ROOT, random_inputs
from support.conv3d import TOLERANCE, Case, largest_error, numpy_conv3d
from support.tiles import EVERY_LAUNCH, assert_gives
from sure_ir.ops import ActFnType, BatchNormMode, conv3d


def rms_norm(X, G):
    return X / np.sqrt((X * X).mean(1, keepdims=True) + 1e-6) * G


def layer_norm(X, G, B):
    return (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5) * G + B


def attention(Q, K, V, hidden=False):
    scores = Q @ K.transpose(0, 2, 1) / np.sqrt(Q.shape[2])
    return special.softmax(np.where(hidden, -np.inf, scores), 2) @ V


def causal_attention(Q, K, V):
    return attention(Q, K, V, np.tri(Q.shape[1]) == 0)


def mamba(U, Dt, A, B, C, Skip, Z):
    steps, state, Y = np.logaddexp(0, Dt), 0, np.empty_like(U)
    for t in range(U.shape[1]):
        state = np.exp(steps[:, t, None] * A) * state + np.outer(steps[:, t] * U[:, t], B[:, t])
        Y[:, t] = state @ C[:, t]
    return (Y + Skip[:, None] * U) * Z * special.expit(Z)


def gated_mlp(X, G, Gate, Up, Down):
    gates, ups = rms_norm(X, G) @ Gate, rms_norm(X, G) @ Up
    return X + (gates * special.expit(gates) * ups) @ Down


def windows(X, taps):
    """With the axes (..., i, j, p, q), of images that have a padding of 1 before them."""
    padded = np.pad(X, [(0, 0)] * (X.ndim - 2) + [(1, taps)] * 2)
    return np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (-2, -1))[
        ..., : X.shape[-2], : X.shape[-1], :, :
    ]


def scattered(X, W, stride):
    """Each element of X adds a copy of the filter, and the padding of 1 is cut off."""
    side, taps = stride * X.shape[-1], W.shape[-1]
    Y = np.zeros((*X.shape[:-3], W.shape[1], side + taps, side + taps))
    for p, q in product(range(taps), repeat=2):
        terms = np.einsum("...cij,cf->...fij", X, W[:, :, p, q], optimize=True)
        Y[..., p : p + side : stride, q : q + side : stride] += terms
    return Y[..., 1 : side + 1, 1 : side + 1]


def by_filter(X, dY, W=None):
    return np.einsum("ncijpq,nfij->fcpq", windows(X, 3), dY, optimize=True)


def by_input(W, dY, X=None):
    return scattered(dY, W, 1)


def upsampled(X, W):
    return scattered(X, W, 2)


def taps_first(X, W):
    return np.einsum("cijpq,pqcf->fij", windows(X, len(W)), W, optimize=True)


def read_out(H, C):
    return (H * C).sum(1)


_HEAD, _UP, _BACK = "H=1 T=2048 D=128", "C=256 F=128 S=32", "B=8 C=128 F=128 S=28"
# The definition, ragged sizes, those of the benchmark, and the methods that must serve.
KERNELS = {
    "rms_norm": (rms_norm, "M=259 N=4500", "M=2048 N=4096", ["rows"]),
    "layer_norm": (layer_norm, "M=130 N=4133", "M=4096 N=4096", ["rows"]),
    "softmax": (lambda X: special.softmax(X, 1), "M=257 N=700", "M=2048 N=4096", ["rows"]),
    "attention": (attention, "H=1 T=1100 D=40", _HEAD, ["rows"]),
    "causal_attention": (causal_attention, "H=2 T=300 D=130", _HEAD, ["rows"]),
    "flash_blocked": (causal_attention, "H=1 T=300 D=24 W=100", f"{_HEAD} W=512", ["rows"]),
    "mamba": (mamba, "E=130 N=3 L=4200", "E=256 N=16 L=2048", ["rows"]),
    "gated_mlp": (gated_mlp, "M=259 D=70 F=300", "M=512 D=1024 F=3584", None),
    "conv_transposed": (upsampled, "C=130 F=33 S=13", _UP, ["phases"]),
    "conv_transposed_scatter": (upsampled, "C=20 F=131 S=7", _UP, ["phases"]),
    "conv_transposed_zeros": (upsampled, "C=70 F=9 S=19", _UP, ["phases"]),
    "conv_grad_weight": (by_filter, "B=3 C=130 F=33 S=13", _BACK, ["transposed"]),
    "conv_grad_input": (by_input, "B=3 C=130 F=33 S=13", _BACK, ["tensor"]),
    "conv by W": (by_filter, "B=7 C=20 F=131 S=19", _BACK, ["transposed"]),
    "conv by X": (by_input, "B=2 C=20 F=131 S=9", _BACK, ["tensor"]),
    "conv_taps_first": (taps_first, "C=130 F=33 S=13", "C=128 F=128 S=28", ["tensor"]),
    "batched_matvec": (read_out, "E=130 N=7 L=515", "E=512 N=16 L=512", None),
}


def assert_right(name, sizes, dtype, fast_math, launches=EVERY_LAUNCH):
    (stem, *wrt), (definition, *_, methods) = name.split(" by "), KERNELS[name]
    params = {key: int(value) for key, value in (pair.split("=") for pair in sizes.split())}
    program = sure_ir.load(ROOT / "benchmarks" / "trainium_programs" / f"{stem}.sure", params, dtype)
    program = program.gradient(wrt=wrt) if wrt else program
    inputs = random_inputs(program.function)
    if stem == "mamba":
        inputs["A"] = -abs(inputs["A"])
    wanted = definition(**{key: array.astype(np.float64) for key, array in inputs.items()})
    outputs = dict.fromkeys(program.function.outputs, wanted)
    # Most of a softmax is far below 1, where the usual tolerance would pass anything.
    source = assert_gives(program, inputs, outputs, launches, floor=0, fast_math=fast_math)
    assert methods in (None, re.findall(r"by the\s+(?:# )?method\s+(?:# )?'(\w+)'", source))


@pytest.mark.parametrize("name", ["softmax", "causal_attention", "conv_transposed", "conv_grad_weight"])
def test_one_launch(name):
    assert_right(name, KERNELS[name][1], "f32", False, [("trn2", 2)])


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_ragged_sizes(name):
    assert_right(name, KERNELS[name][1], "f32", fast_math=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_ragged_sizes_in_bf16(name):
    assert_right(name, KERNELS[name][1], "bf16", fast_math=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_the_sizes_of_the_benchmark(name):
    assert_right(name, KERNELS[name][2], "f32" if name == "mamba" else "bf16", fast_math=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case(
            3,
            (128, 64),
            (1, 37, 64),
            (1, 3, 3),
            padding=(0, 0, 1, 1, 1, 1),
            options={"activation_fn": ActFnType.ReLU},
        ),
        Case(1, (3, 160), (4, 11, 416), padding=(2, 0, 1, 1, 1, 1)),
    ],
    ids=["ConvFuser", "Wan2.2 VAE input"],
)
def test_a_convolution_gathers_the_statistics_of_its_batch(case):
    arguments = case.arguments("bf16", batch_norm_mode=BatchNormMode.TRAINING)
    wanted = numpy_conv3d(**arguments)
    for target, cores in EVERY_LAUNCH:
        results = conv3d(**arguments, backend="nki-sim", target=target, cores=cores)
        assert largest_error(results, wanted) <= TOLERANCE["bf16"]


@pytest.mark.slow
def test_the_gradient_of_a_gated_scan():
    program = sure_ir.parse(
        """type f32; input X[130][4200], G[130][4200]; local F[130][4200]; output H[130][4200] fill 0;
        F[d][t] = sigmoid(G[d][t]);
        H[d][t] = F[d][t] * H[d][t-1] + (1 - F[d][t]) * tanh(X[d][t]);"""
    ).gradient()
    inputs = random_inputs(program.function)
    gate, given = special.expit(inputs["G"].astype(np.float64)), np.tanh(inputs["X"].astype(np.float64))
    before, slope = np.zeros_like(gate), inputs["dH"].astype(np.float64)
    for t in range(1, 4200):
        before[:, t] = gate[:, t - 1] * before[:, t - 1] + (1 - gate[:, t - 1]) * given[:, t - 1]
        slope[:, -t - 1] += gate[:, -t] * slope[:, -t]
    wanted = {"dX": slope * (1 - gate) * (1 - given**2), "dG": slope * (before - given) * gate * (1 - gate)}
    assert "tensor_tensor_scan" in assert_gives(program, inputs, wanted, EVERY_LAUNCH)
