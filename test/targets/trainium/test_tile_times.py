"""The tables of docs/trainium.md: each figure meets its goal, and is the one that the page gives."""

import sys
from functools import cache
from unittest.mock import patch

import pytest

from support import ROOT

with patch.object(sys, "path", [str(ROOT), *sys.path]):
    from benchmarks.trainium import KERNELS, LAYERS, Figures, estimated, layer_row, matmul

pytestmark = pytest.mark.slow
ROWS = (ROOT / "docs" / "trainium.md").read_text(encoding="utf-8").splitlines()


@cache
def figures(name):
    return Figures.of(next(kernel for kernel in KERNELS if kernel.name == name))


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_meets_its_goals(kernel):
    others = {name: figures(name) for name in (kernel.relative or ())[1:]}
    assert figures(kernel.name).meets_goals(others)
    assert figures(kernel.name).row(others) in ROWS


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_a_layer_comes_close_to_the_baseline(layer):
    (one, two), baseline = estimated(layer.program()), layer.baseline_seconds
    has_few_channels = layer.x_shape[1] == 3
    assert one.seconds < (baseline if has_few_channels else 1.25 * baseline + 20e-6)
    assert layer_row(layer.name, baseline, one, two) in ROWS


def test_a_large_matmul_keeps_the_tensor_engines_busy():
    program, at_peak = matmul(4096)
    one, two = estimated(program)
    assert at_peak / one.seconds >= 0.9
    assert at_peak / 2 / two.seconds >= 0.9
    assert layer_row("Matmul 4096^3", at_peak, one, two) in ROWS
