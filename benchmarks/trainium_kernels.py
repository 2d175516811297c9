"""The fused kernels of docs/trainium.md, each with the figure that it is held to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sure_ir
from sure_ir.machines.trainium import TRN2
from sure_ir.ops import ActFnType, BatchNormMode, conv3d_program

PROGRAMS = Path(__file__).with_name("trainium_programs")


@dataclass(frozen=True)
class Kernel:
    name: str
    program: Callable[[], sure_ir.Program]
    fast_math: bool = False
    microseconds: float | None = None
    """The most that it may take."""
    relative: tuple[float, str] | None = None
    """Or else the most as a multiple of the time of another kernel."""
    traffic: float | None = None
    """The most HBM traffic, as a multiple of its inputs and outputs."""


def load(stem: str, sizes: Mapping[str, int], dtype: str = "bf16", wrt: str = "") -> sure_ir.Program:
    program = sure_ir.load(PROGRAMS / f"{stem}.sure", params=sizes, dtype=dtype)
    return program.gradient(wrt=[wrt]) if wrt else program


def peak_microseconds(products: int) -> float:
    """Of the tensor engine, for so many multiplications in 16 bits."""
    return products / (TRN2.partitions * TRN2.stationary_max) / TRN2.tensor_ghz * 1e-3


def _file(stem: str, dtype: str = "bf16", wrt: str = "", **sizes: int) -> Callable[[], sure_ir.Program]:
    return partial(load, stem, sizes, dtype, wrt)


_training = partial(conv3d_program, dtype="bf16", batch_norm_mode=BatchNormMode.TRAINING)
_HEAD, _ATTENTION = {"H": 1, "T": 2048, "D": 128}, "Attention 2048 x 128"
_UP, _THREE_FLOORS_UP = {"C": 256, "F": 128, "S": 32}, 3 * peak_microseconds(256 * 128 * 64**2 * 4)
_BACK, _THREE_FLOORS_BACK = (
    {"B": 8, "C": 128, "F": 128, "S": 28},
    3 * peak_microseconds(8 * 128**2 * 28**2 * 9),
)
_SMALL, _READ_OUT = {"C": 128, "F": 128, "S": 28}, {"E": 512, "N": 16, "L": 512}

KERNELS = (
    Kernel("RMS norm 2048 x 4096", _file("rms_norm", M=2048, N=4096), microseconds=260, traffic=1.1),
    Kernel("Layer norm 4096 x 4096", _file("layer_norm", M=4096, N=4096), traffic=1.1),
    Kernel("Softmax 2048 x 4096", _file("softmax", M=2048, N=4096), traffic=1.1),
    Kernel(_ATTENTION, _file("attention", **_HEAD), True, microseconds=53, traffic=1.5),
    Kernel("Causal attention", _file("causal_attention", **_HEAD), True, relative=(0.65, _ATTENTION)),
    Kernel(
        "Causal attention, 8 heads",
        _file("causal_attention", **_HEAD | {"H": 8}),
        True,
        relative=(8 * 0.65, _ATTENTION),
    ),
    Kernel(
        "The same, in rescaled blocks of 512",
        _file("flash_blocked", **_HEAD | {"H": 8, "W": 512}),
        True,
        relative=(1.5, "Causal attention, 8 heads"),
    ),
    Kernel(
        "Mamba 256 x 16 x 2048, f32", _file("mamba", "f32", E=256, N=16, L=2048), microseconds=2490, traffic=2
    ),
    Kernel("Gated MLP 2048 x 4096 x 14336", _file("gated_mlp", M=2048, D=4096, F=14336), True),
    # AWS's algorithm takes 921 and 3,143 us even with its phases overlapped, so these goals are strict.
    Kernel(
        "conv3d TRAINING, ConvFuser, B = 64",
        partial(
            _training,
            (64, 128, 1, 64, 64),
            (1, 3, 3, 128, 64),
            padding=(0, 0, 1, 1, 1, 1),
            activation_fn=ActFnType.ReLU,
        ),
        microseconds=1.25 * 921,
    ),
    Kernel(
        "conv3d TRAINING, Wan2.2 VAE input",
        partial(_training, (1, 3, 4, 240, 416), (3, 3, 3, 3, 160), padding=(2, 0, 1, 1, 1, 1)),
        microseconds=1.25 * 3143,
    ),
    Kernel(
        "Transposed convolution, by parity", _file("conv_transposed", **_UP), microseconds=_THREE_FLOORS_UP
    ),
    Kernel(
        "The same, over its inputs", _file("conv_transposed_scatter", **_UP), microseconds=_THREE_FLOORS_UP
    ),
    Kernel(
        "The same, with zeros between", _file("conv_transposed_zeros", **_UP), microseconds=_THREE_FLOORS_UP
    ),
    Kernel("Gradient by the filter", _file("conv_grad_weight", **_BACK), microseconds=_THREE_FLOORS_BACK),
    Kernel(
        "Gradient by the filter, derived", _file("conv", wrt="W", **_BACK), microseconds=_THREE_FLOORS_BACK
    ),
    Kernel("Gradient by the input", _file("conv_grad_input", **_BACK), microseconds=_THREE_FLOORS_BACK),
    Kernel(
        "Gradient by the input, derived", _file("conv", wrt="X", **_BACK), microseconds=_THREE_FLOORS_BACK
    ),
    Kernel("Convolution, 3 x 3 taps", _file("conv_taps_first", **_SMALL, K=3)),
    Kernel(
        "Convolution, 2 x 2 taps",
        _file("conv_taps_first", **_SMALL, K=2),
        relative=(1.5, "Convolution, 3 x 3 taps"),
    ),
    Kernel("Batched matvec, clamped terms", _file("batched_matvec_clamped", **_READ_OUT)),
    Kernel(
        "Batched matvec",
        _file("batched_matvec", **_READ_OUT),
        relative=(1.5, "Batched matvec, clamped terms"),
    ),
)
