"""The values of conv3d, against plain NumPy."""

import numpy as np
import pytest

from support import DTYPES, assert_same_bits
from support.conv3d import (
    ACTIVATIONS,
    AWS_CASES,
    EDGE_CASES,
    MODES,
    TOLERANCE,
    TWO_MILLION,
    Case,
    large_mean_arguments,
    largest_error,
    numpy_conv3d,
    random_case,
)
from sure_ir.ops import ActFnType, BatchNormMode, ResidualAddLoc, conv3d

pytestmark = pytest.mark.slow

SMALL = Case(2, (3, 5), (3, 4, 6), (2, 3, 2), (1, 1, 2), (1, 0, 1, 1, 0, 2), (1, 1, 2), bias=True)
TRAINING = {"batch_norm_mode": BatchNormMode.TRAINING}


def assert_agrees(arguments, element="f32", **how):
    assert largest_error(conv3d(**arguments, **how), numpy_conv3d(**arguments)) <= TOLERANCE[element]


@pytest.mark.parametrize("name", AWS_CASES)
def test_the_shapes_that_aws_tests(name):
    element = "f32" if name in ("basic", "padded", "four_values") else "bf16"
    assert_agrees(AWS_CASES[name].arguments(element), element)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_extreme_shapes(name):
    assert_agrees(EDGE_CASES[name].arguments())


@pytest.mark.parametrize(("norm", "residual"), MODES)
def test_each_norm_with_each_residual(norm, residual):
    options = {"batch_norm_mode": norm, "residual_add_loc": residual, "activation_fn": ActFnType.ReLU}
    assert_agrees(SMALL.arguments(**options), backend="reference")


@pytest.mark.parametrize(
    ("groups", "norm", "backend"),
    [(2, "EVAL", "native"), (6, "NONE", "native"), (3, "TRAINING", "reference"), (2, "NONE", "nki-sim")],
)
def test_groups_are_filters_with_zeros_outside_their_group(groups, norm, backend):
    options = {"batch_norm_mode": BatchNormMode[norm], "residual_add_loc": ResidualAddLoc.PRE_ACT}
    arguments = Case(2, (6, 12), (2, 4, 5), (1, 3, 2), padding=(0, 0, 1, 1, 1, 0), bias=True).arguments(
        **options
    )
    own = arguments["filters"][..., : 6 // groups, :]
    whole = np.tile(own, (groups, 1)) * np.kron(np.eye(groups), np.ones((6 // groups, 12 // groups)))
    results = conv3d(**arguments | {"filters": own}, groups=groups, backend=backend)
    assert largest_error(results, numpy_conv3d(**arguments | {"filters": whole})) <= TOLERANCE["f32"]


@pytest.mark.parametrize(
    ("name", "stride", "amounts"),
    [
        ("same", (1, 1, 1), (0, 1, 2, 2, 1, 2)),
        ("same", (3, 2, 2), (0, 0, 2, 2, 1, 1)),
        ("valid", (1, 1, 1), (0,) * 6),
    ],
)
def test_padding_by_name(name, stride, amounts):
    arguments = Case(1, (2, 3), (3, 5, 6), (2, 3, 4), stride, amounts, (1, 2, 1)).arguments()
    result = conv3d(**arguments | {"padding": name}, backend="reference")
    assert largest_error(result, numpy_conv3d(**arguments)) <= TOLERANCE["f32"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    arguments = SMALL.arguments(activation_fn=activation)
    # Small weights keep the values where the activations differ from one another.
    assert_agrees(arguments | {"filters": arguments["filters"] / 8}, backend="reference")


@pytest.mark.parametrize("seed", range(3))
def test_random_layers(seed):
    element = ("f32", "bf16", "f16")[seed]
    assert_agrees(random_case(seed).arguments(element, seed), element, fast_math=seed == 0)


def test_training_returns_each_result_in_its_type_and_the_same_bits_on_any_number_of_threads():
    arguments = SMALL.arguments("bf16", output_pre_norm=True, **TRAINING)
    before = {name: array.copy() for name, array in arguments.items() if isinstance(array, np.ndarray)}
    results = conv3d(**arguments, threads=2)
    assert [result.dtype for result in results] == [DTYPES["bf16"]] * 2 + [np.float32] * 4
    assert largest_error(results, numpy_conv3d(**arguments)) <= TOLERANCE["bf16"]
    assert_same_bits(dict(enumerate(results)), dict(enumerate(conv3d(**arguments, threads=1))))
    assert_same_bits({name: arguments[name] for name in before}, before)


@pytest.mark.parametrize("shape", TWO_MILLION[:2])
def test_the_variance_of_two_million_values_far_from_zero(shape):
    assert_agrees(large_mean_arguments(shape))


def test_training_along_a_long_axis_on_two_simulated_cores():
    assert_agrees(large_mean_arguments((1, 1, 2, 1031)), backend="nki-sim", target="trn3", cores=2)


@pytest.mark.parametrize("extents", [(1, 1, 1), (3, 7, 101)])
def test_a_constant_channel_is_normalised_to_beta(extents):
    arguments = Case(1, (1, 4), extents, (1, 1, 1), bias=True).arguments(**TRAINING)
    arguments["x_in"][:] = 30.1
    y, _, variances, _, updated = conv3d(**arguments, backend="reference")
    assert (y == arguments["beta"].reshape(-1, 1, 1, 1)).all()
    assert not variances.any()
    np.testing.assert_allclose(updated, 0.9 * arguments["running_variances"], rtol=1e-6)


def test_options_without_effect_change_no_value():
    arguments = SMALL.arguments() | {"backend": "reference"}
    unused = SMALL.arguments(residual_add_loc=ResidualAddLoc.PRE_ACT, **TRAINING)
    idle = {name: unused[name] for name in ("gamma", "running_means", "residuals_in")}
    idle |= {"lnc_shard": True, "sbm": object(), "use_auto_allocation": True, "output_pre_norm": True}
    np.testing.assert_array_equal(conv3d(**arguments, **idle), conv3d(**arguments), strict=True)


def test_arrays_may_be_views_and_the_norm_tensors_may_have_the_type_of_the_input():
    arguments = SMALL.arguments("f16", batch_norm_mode=BatchNormMode.EVAL)
    arguments["x_in"] = np.asfortranarray(arguments["x_in"])[..., ::-1]
    arguments["gamma"] = arguments["gamma"].astype(np.float16)
    assert_agrees(arguments | {"stride": list(np.array(SMALL.stride, np.int8))}, "f16")
