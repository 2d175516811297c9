"""conv3d in the simulator, and the layers of real networks in the estimator."""

import runpy

import pytest

from support import ROOT
from support.conv3d import (
    ACTIVATIONS,
    AWS_CASES,
    EDGE_CASES,
    MODES,
    TOLERANCE,
    Case,
    large_mean_arguments,
    largest_error,
    numpy_conv3d,
    random_case,
)
from sure_ir.ops import conv3d

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "trainium.py"))
CASES = AWS_CASES | EDGE_CASES | {"random": random_case(1)}
SMALL = Case(2, (3, 5), (1, 4, 5), (1, 2, 2), padding=(0, 0, 1, 0, 0, 1), bias=True)


def assert_agrees(arguments, element, cores=2):
    results = conv3d(**arguments, backend="nki-sim", cores=cores)
    assert largest_error(results, numpy_conv3d(**arguments)) <= TOLERANCE[element]


@pytest.mark.parametrize("name", CASES)
def test_a_shape(name):
    element, cores = [("bf16", 2), ("f32", 1), ("f32", 2)][list(CASES).index(name) % 3]
    assert_agrees(CASES[name].arguments(element), element, cores)


@pytest.mark.parametrize(("activation", "mode"), list(zip(ACTIVATIONS, MODES[1:5] + MODES[7:], strict=True)))
def test_an_activation_with_normalisation_or_a_residual(activation, mode):
    norm, residual = mode
    options = {"batch_norm_mode": norm, "residual_add_loc": residual, "activation_fn": activation}
    assert_agrees(SMALL.arguments(**options), "f32")


def test_the_variance_holds_when_the_mean_is_large():
    assert_agrees(large_mean_arguments((2, 1, 64, 1031)), "f32")


def assert_documented(name, estimate):
    rows = (ROOT / "docs" / "trainium.md").read_text(encoding="utf-8").splitlines()
    (row,) = (line for line in rows if line.startswith(f"| {name} |"))
    assert row.split(" | ")[2] == f"{estimate.seconds * 1e6:,.0f}"


@pytest.mark.parametrize("layer", BENCHMARK["LAYERS"], ids=lambda layer: layer.name)
def test_a_layer_comes_close_to_the_baseline(layer):
    estimate, has_few_channels = BENCHMARK["estimated"](layer.program()), layer.x_shape[1] == 3
    baseline = layer.baseline_seconds
    assert estimate.seconds < (baseline if has_few_channels else 1.25 * baseline + 20e-6)
    assert_documented(layer.name, estimate)


def test_a_large_matmul_keeps_the_tensor_engines_busy():
    program, at_peak = BENCHMARK["matmul"](4096)
    one, two = (BENCHMARK["estimated"](program, cores) for cores in (1, 2))
    assert at_peak / one.seconds >= 0.9
    assert at_peak / 2 / two.seconds >= 0.9
    assert_documented("Matmul 4096^3", one)
