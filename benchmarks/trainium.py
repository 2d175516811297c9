"""Prints the estimator's tables in docs/trainium.md: `python -m benchmarks.trainium`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from types import SimpleNamespace

import sure_ir
from benchmarks.trainium_kernels import KERNELS, Kernel, peak_microseconds
from sure_ir.arguments.arrays import numpy_dtype
from sure_ir.dialects.model import Tensor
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


def _stand_in(tensor: Tensor) -> SimpleNamespace:
    return SimpleNamespace(shape=tuple(e.constant for e in tensor.extents), dtype=numpy_dtype(tensor.element))


def estimated(program: sure_ir.Program, fast_math: bool = False) -> tuple[Estimate, Estimate]:
    """On one core of trn2, and on two."""
    source = str(program.emit("nki", name="kernel", fast_math=fast_math))
    inputs = [_stand_in(tensor) for tensor in program.signature.inputs]
    return estimate(source, "kernel", *inputs), estimate(source, "kernel", *inputs, cores=2)


def matmul(size: int) -> tuple[sure_ir.Program, float]:
    """A square product, and the seconds that it takes at the peak rate of the tensor engine."""
    program = sure_ir.load(_MATMUL, params=dict.fromkeys("MNK", size), dtype="bf16")
    return program, peak_microseconds(size**3) * 1e-6


@dataclass(frozen=True)
class Figures:
    kernel: Kernel
    one: Estimate
    two: Estimate
    traffic: float
    """As a multiple of the bytes of the inputs and outputs."""

    @staticmethod
    def of(kernel: Kernel) -> Figures:
        program = kernel.program()
        one, two = estimated(program, kernel.fast_math)
        arrays = map(_stand_in, program.signature.tensors)
        return Figures(
            kernel, one, two, one.hbm_bytes / sum(prod(a.shape) * a.dtype.itemsize for a in arrays)
        )

    def limit(self, others: Mapping[str, Figures]) -> float | None:
        """In microseconds."""
        if not self.kernel.relative:
            return self.kernel.microseconds
        factor, name = self.kernel.relative
        return factor * others[name].one.seconds * 1e6

    def meets_goals(self, others: Mapping[str, Figures]) -> bool:
        pairs = (self.one.seconds * 1e6, self.limit(others)), (self.traffic, self.kernel.traffic)
        return all(limit is None or value <= limit for value, limit in pairs)

    def row(self, others: Mapping[str, Figures]) -> str:
        kernel, limit = self.kernel, self.limit(others)
        cells = (
            kernel.name + "*" * kernel.fast_math,
            f"{self.one.seconds * 1e6:,.1f}",
            f"{limit:,.1f}" if limit else "",
            f"{self.traffic:.2f}",
            f"{kernel.traffic:.1f}" if kernel.traffic else "",
            self.one.bottleneck,
            f"{self.two.seconds * 1e6:,.1f}",
        )
        return f"| {' | '.join(cells)} |"


def print_kernels() -> list[str]:
    """Gives the names of those that miss a goal."""
    print("| Kernel | One core, us | Goal, us | HBM over the least | Goal | Bottleneck | Two cores, us |")
    print("|---|--:|--:|--:|--:|---|--:|")
    done: dict[str, Figures] = {}
    for kernel in KERNELS:
        done[kernel.name] = Figures.of(kernel)
        print(done[kernel.name].row(done), flush=True)
    return [name for name, figures in done.items() if not figures.meets_goals(done)]


def layer_row(name: str, baseline: float, one: Estimate, two: Estimate) -> str:
    return (
        f"| {name} | {baseline * 1e6:,.0f} | {one.seconds * 1e6:,.0f} | {one.seconds / baseline:.2f} "
        f"| {one.bottleneck} | {one.sbuf_peak_bytes / 1024:.0f} | {two.seconds * 1e6:,.0f} |"
    )


def print_layers() -> None:
    print("| Kernel | Baseline, us | One core, us | Ratio | Bottleneck | SBUF, KiB | Two cores, us |")
    print("|---|--:|--:|--:|---|--:|--:|")
    rows = [(layer.name, layer.program(), layer.baseline_seconds) for layer in LAYERS]
    for name, program, baseline in [("Matmul 4096^3", *matmul(4096)), *rows]:
        print(layer_row(name, baseline, *estimated(program)), flush=True)


def main() -> str | None:
    missed = print_kernels()
    print()
    print_layers()
    return f"goals missed: {'; '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
