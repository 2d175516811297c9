"""Prints the estimator's table in docs/trainium.md: `python -m benchmarks.trainium`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes

import sure_ir
from sure_ir.machines.trainium import TRN2
from sure_ir.nki import Estimate, estimate
from sure_ir.ops import ActFnType, conv3d_program

_MATMUL = Path(__file__).parents[1] / "examples" / "matmul.sure"
_PLANE, _CAUSAL = (0, 0, 1, 1, 1, 1), (2, 0, 1, 1, 1, 1)
_ROW, _CUBE = (0, 0, 0, 0, 1, 1), (3, 3, 3)


@dataclass(frozen=True)
class Layer:
    name: str
    baseline_cycles: int
    """What the algorithm of AWS's conv3d needs of the tensor engine at best."""
    x_shape: tuple[int, ...]
    out_channels: int
    taps: tuple[int, int, int]
    padding: tuple[int, ...]
    stride: tuple[int, int, int] = (1, 1, 1)
    bias: bool = True
    activation: ActFnType | None = None

    @property
    def baseline_seconds(self) -> float:
        return self.baseline_cycles / TRN2.tensor_ghz * 1e-9

    def program(self) -> sure_ir.Program:
        return conv3d_program(
            self.x_shape,
            (*self.taps, self.x_shape[1], self.out_channels),
            "bf16",
            bias=self.bias,
            stride=self.stride,
            padding=self.padding,
            activation_fn=self.activation,
        )


_GELU = ActFnType.GELU
LAYERS = (
    Layer(
        "ConvFuser", 18_050, (1, 128, 1, 64, 64), 64, (1, 3, 3), _PLANE, bias=False, activation=ActFnType.ReLU
    ),
    Layer("Whisper conv1", 26_988, (2, 80, 1, 1, 1500), 384, (1, 1, 3), _ROW, activation=_GELU),
    Layer(
        "Whisper conv2", 224_900, (1, 1280, 1, 1, 1500), 1280, (1, 1, 3), _ROW, (1, 1, 2), activation=_GELU
    ),
    Layer("Wan2.2 VAE input", 2_742_475, (1, 3, 4, 240, 416), 160, _CUBE, _CAUSAL, bias=False),
    Layer("Wan2.2 time downsample", 234_000, (2, 640, 3, 30, 52), 640, (3, 1, 1), (0,) * 6, (2, 1, 1)),
    Layer("Wan2.2 middle block", 1_734_656, (2, 1024, 1, 30, 52), 1024, _CUBE, _CAUSAL),
    Layer("Wan2.2 480p decoder", 2_979_720, (1, 384, 3, 60, 104), 384, _CUBE, _CAUSAL),
    Layer("Wan2.2 widest", 4_792_320, (2, 1024, 2, 60, 104), 2048, (3, 1, 1), (2, 0, 0, 0, 0, 0)),
    Layer("Wan2.2 VAE output", 4_025_826, (1, 256, 4, 240, 416), 3, _CUBE, _CAUSAL, bias=False),
    Layer("Wan2.2 720p decoder", 49_694_424, (1, 96, 3, 720, 1280), 96, _CUBE, _CAUSAL),
)


def estimated(program: sure_ir.Program, cores: int = 1) -> Estimate:
    """For a program whose inputs are all bf16, on trn2."""
    inputs = (
        SimpleNamespace(shape=tuple(extent.constant for extent in tensor.extents), dtype=ml_dtypes.bfloat16)
        for tensor in program.signature.inputs
    )
    return estimate(str(program.emit("nki", name="kernel")), "kernel", *inputs, cores=cores)


def matmul(size: int) -> tuple[sure_ir.Program, float]:
    """A square product, and the seconds that it takes at the peak rate of the tensor engine."""
    program = sure_ir.load(_MATMUL, params=dict.fromkeys("MNK", size), dtype="bf16")
    return program, size**3 / (TRN2.partitions * TRN2.stationary_max) / TRN2.tensor_ghz * 1e-9


def main() -> None:
    print("| Kernel | Baseline, us | One core, us | Ratio | Bottleneck | SBUF, KiB | Two cores, us |")
    print("|---|--:|--:|--:|---|--:|--:|")
    rows = [(layer.name, layer.program(), layer.baseline_seconds) for layer in LAYERS]
    for name, program, baseline in [("Matmul 4096^3", *matmul(4096)), *rows]:
        one, two = estimated(program), estimated(program, cores=2)
        print(
            f"| {name} | {baseline * 1e6:,.0f} | {one.seconds * 1e6:,.0f} | {one.seconds / baseline:.2f} "
            f"| {one.bottleneck} | {one.sbuf_peak_bytes / 1024:.0f} | {two.seconds * 1e6:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
