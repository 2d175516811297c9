"""Convolutions, against torch and SciPy."""

import math
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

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


CASES = {
    "conv2d_channels f32 fast": partial(conv2d_channels, True),
    "conv2d_channels f32 exact": partial(conv2d_channels, False),
    "conv3d f32 fast": partial(conv3d, True, fused=False),
    "conv3d f32 exact": partial(conv3d, False, fused=False),
    "conv3d + bias, norm, residual, SiLU f32 fast": partial(conv3d, True, fused=True),
    "conv2d f64 2048^2 exact": conv2d,
}
