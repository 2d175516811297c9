"""conv3d in the simulator."""

import pytest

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

CASES = AWS_CASES | EDGE_CASES | {"random": random_case(1)}
QUICK = ("padded", "gapped_stacking", "strided_2d", "four_values", "nothing_but_padding")
SMALL = Case(2, (3, 5), (1, 4, 5), (1, 2, 2), padding=(0, 0, 1, 0, 0, 1), bias=True)


def assert_agrees(arguments, element, cores=2):
    results = conv3d(**arguments, backend="nki-sim", cores=cores)
    assert largest_error(results, numpy_conv3d(**arguments)) <= TOLERANCE[element]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in CASES]
)
def test_a_shape(name):
    element, cores = [("bf16", 2), ("f32", 1), ("f32", 2)][list(CASES).index(name) % 3]
    assert_agrees(CASES[name].arguments(element), element, cores)


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "mode"), list(zip(ACTIVATIONS, MODES[1:5] + MODES[7:], strict=True)))
def test_an_activation_with_normalisation_or_a_residual(activation, mode):
    norm, residual = mode
    options = {"batch_norm_mode": norm, "residual_add_loc": residual, "activation_fn": activation}
    assert_agrees(SMALL.arguments(**options), "f32")


@pytest.mark.slow
def test_the_variance_holds_when_the_mean_is_large():
    assert_agrees(large_mean_arguments((2, 1, 64, 1031)), "f32")
