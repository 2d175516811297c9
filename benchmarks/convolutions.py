"""Convolutions, against torch and SciPy."""

import math
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

import sure_ir
from benchmarks.harness import Case, Peer, example, random
from sure_ir.ops import ActFnType, BatchNormMode, ResidualAddLoc, conv3d_program


def conv2d_channels(fast_math: bool) -> Case:
    image = np.pad(random("f32", 64, 56, 56), ((0, 0), (1, 1), (1, 1)))
    weights = random("f32", 64, 64, 3, 3)
    peer = Peer("torch", partial(functional.conv2d, torch.from_numpy(image)[None], torch.from_numpy(weights)))
    program = example("conv2d_channels", "f32", N=56, C=64, F=64)
    return Case(program, fast_math, {"Ipad": image, "W": weights}, [peer], 2 * 9 * 64**2 * 56**2, 1e-5)


def conv3d(fast_math: bool, fused: bool) -> Case:
    x, filters = random("f32", 1, 64, 16, 28, 28), random("f32", 3, 3, 3, 64, 64) / 40
    tensor, weights = torch.from_numpy(x), torch.from_numpy(filters).permute(4, 3, 0, 1, 2).contiguous()
    inputs, options = {"x_in": x, "filters": filters}, {}
    run = partial(functional.conv3d, tensor, weights, padding=1)
    if fused:
        bias, gamma, beta, means, variances = np.abs(random("f32", 5, 64)) + 0.5
        channel = {"gamma": gamma, "beta": beta, "running_means": means, "running_variances": variances}
        inputs |= {"bias": bias, **channel, "residuals_in": x[..., ::-1].copy()}
        options = {
            "bias": True,
            "activation_fn": ActFnType.SiLU,
            "batch_norm_mode": BatchNormMode.EVAL,
            "residual_add_loc": ResidualAddLoc.PRE_ACT,
        }
        given = {name: torch.from_numpy(array) for name, array in inputs.items()}

        def run() -> torch.Tensor:
            y = functional.conv3d(tensor, weights, given["bias"], padding=1)
            y = functional.batch_norm(
                y, given["running_means"], given["running_variances"], given["gamma"], given["beta"]
            )
            return functional.silu(y.add_(given["residuals_in"]), inplace=True)

    program = conv3d_program(x.shape, filters.shape, "f32", padding=(1,) * 6, **options)
    shapes = {
        tensor.name: [extent.constant for extent in tensor.extents] for tensor in program.signature.inputs
    }
    inputs = {name: inputs[name].reshape(shape) for name, shape in shapes.items()}
    products = 64 * 64 * math.prod(3 * extent - 2 for extent in x.shape[2:])  # none with padding
    return Case(program, fast_math, inputs, [Peer("torch", run)], 2 * products, 1e-5)


def conv2d() -> Case:
    image, weights = random("f64", 2048, 2048), random("f64", 3, 3)
    out = np.empty_like(image)
    peer = Peer("scipy.ndimage", partial(ndimage.correlate, image, weights, out, mode="constant"))
    return Case(
        example("conv2d", N=2048), False, {"Ipad": np.pad(image, 1), "W": weights}, [peer], tolerance=1e-13
    )


def layer(channels: int, filters: int, side: int, taps: int, stride: int = 1) -> Case:
    """As in ResNet-50: one image, channels first, and padding that keeps the size."""
    x, w, pad = random("f32", channels, side, side), random("f32", filters, channels, taps, taps), taps // 2
    out = (side - 1) // stride + 1
    program = sure_ir.parse(f"""type f32;
        input X[{channels}][{side}][{side}] fill 0, W[{filters}][{channels}][{taps}][{taps}];
        output Y[{filters}][{out}][{out}];
        Y[f][i][j] = sum(c, p, q : X[c][{stride}*i+p-{pad}][{stride}*j+q-{pad}] * W[f][c][p][q]);""")
    run = partial(functional.conv2d, torch.from_numpy(x)[None], torch.from_numpy(w), None, stride, pad)
    return Case(program, True, {"X": x, "W": w}, [Peer("torch", run)], 2 * w.size * out**2, 1e-5)


def depthwise() -> Case:
    x, w = random("f32", 128, 56, 56), random("f32", 128, 3, 3)
    program = sure_ir.parse("""type f32; C = 128; S = 56;
        input X[C][S][S] fill 0, W[C][3][3]; output Y[C][S][S];
        Y[c][i][j] = sum(p, q : X[c][i+p-1][j+q-1] * W[c][p][q]);""")
    tensors = torch.from_numpy(x)[None], torch.from_numpy(w)[:, None]
    peer = Peer("torch", partial(functional.conv2d, *tensors, padding=1, groups=128))
    return Case(program, True, {"X": x, "W": w}, [peer], 2 * 9 * x.size, 1e-5)


def transposed() -> Case:
    x, w = random("f32", 128, 28, 28), random("f32", 128, 64, 4, 4)
    program = sure_ir.parse("""type f32; C = 128; F = 64; S = 28;
        input X[C][S][S] fill 0, W[C][F][4][4]; output Y[F][2*S][2*S];
        Y[f][i][j] = sum(c, p, q | 0 <= p < 2, 0 <= q < 2 :
            X[c][(i+1) div 2 - p][(j+1) div 2 - q] * W[c][f][(i+1) mod 2 + 2*p][(j+1) mod 2 + 2*q]);""")
    run = partial(functional.conv_transpose2d, torch.from_numpy(x)[None], torch.from_numpy(w), None, 2, 1)
    return Case(program, True, {"X": x, "W": w}, [Peer("torch", run)], 2 * w.size * 28**2, 1e-5)


def weight_gradient() -> Case:
    x, dy = random("f32", 8, 64, 28, 28), random("f32", 8, 64, 28, 28)[::-1].copy()
    program = sure_ir.parse("""type f32; B = 8; C = 64; F = 64; S = 28;
        input X[B][C][S][S] fill 0, dY[B][F][S][S]; output dW[F][C][3][3];
        dW[f][c][p][q] = sum(n, i, j : X[n][c][i+p-1][j+q-1] * dY[n][f][i][j]);""")
    run = partial(
        torch.nn.grad.conv2d_weight, torch.from_numpy(x), (64, 64, 3, 3), torch.from_numpy(dy), 1, 1
    )
    return Case(program, True, {"X": x, "dY": dy}, [Peer("torch", run)], 2 * 9 * 64 * x.size, 1e-5)


CASES = {
    "conv2d_channels f32 fast": partial(conv2d_channels, True),
    "conv2d_channels f32 exact": partial(conv2d_channels, False),
    "7x7 stride 2, 3 to 64, 224^2 f32 fast": partial(layer, 3, 64, 224, 7, 2),
    "1x1, 64 to 256, 56^2 f32 fast": partial(layer, 64, 256, 56, 1),
    "3x3, 128 to 128, 28^2 f32 fast": partial(layer, 128, 128, 28, 3),
    "1x1, 1024 to 256, 14^2 f32 fast": partial(layer, 1024, 256, 14, 1),
    "3x3, 512 to 512, 7^2 f32 fast": partial(layer, 512, 512, 7, 3),
    "depthwise 3x3, 128 x 56^2 f32 fast": depthwise,
    "transposed 4x4 stride 2, 128 to 64, 28^2 f32 fast": transposed,
    "weight gradient 3x3, 8 x 64 x 28^2 f32 fast": weight_gradient,
    "conv3d f32 fast": partial(conv3d, True, fused=False),
    "conv3d f32 exact": partial(conv3d, False, fused=False),
    "conv3d + bias, norm, residual, SiLU f32 fast": partial(conv3d, True, fused=True),
    "conv2d f64 2048^2 exact": conv2d,
}
