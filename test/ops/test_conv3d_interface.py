"""What conv3d takes and refuses, and the program behind it."""

import enum
import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import sure_ir
from support.conv3d import TOLERANCE, Case, largest_error, numpy_conv3d
from sure_ir.api import Program
from sure_ir.ops import ActFnType, BatchNormMode, ResidualAddLoc, conv3d, conv3d_program
from sure_ir.tools import opt

CASE = Case(1, (2, 3), (3, 4, 4), bias=True)
EVERYTHING = {
    "activation_fn": ActFnType.SiLU,
    "batch_norm_mode": BatchNormMode.TRAINING,
    "output_pre_norm": True,
    "residual_add_loc": ResidualAddLoc.POST_ACT,
}


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def test_the_positional_parameters_are_those_of_aws():
    parameters = inspect.signature(conv3d).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD) == (
        "x_in filters bias stride padding dilation activation_fn lnc_shard batch_norm_mode output_pre_norm "
        "batch_norm_eps gamma beta momentum running_means running_variances residual_add_loc residuals_in "
        "sbm use_auto_allocation"
    )


@pytest.mark.parametrize(
    ("argument", "value", "expected", "given"),
    [
        ("x_in", zeros(2, 3, 4, 4), "[B, C_in, D, H, W]", "(2, 3, 4, 4)"),
        ("x_in", zeros(0, 2, 3, 4, 4), "at least 1", "(0, 2, 3, 4, 4)"),
        ("x_in", zeros(1, 2, 3, 4, 4, dtype=np.float64), "bfloat16 or float16 or float32", "float64"),
        ("x_in", None, "an array", "None"),
        ("x_in", [[1], [2, 3]], "an array", "NumPy cannot read"),
        ("filters", zeros(3, 3, 3, 5, 3), "C_in = 2", "(3, 3, 3, 5, 3)"),
        ("filters", zeros(3, 3, 3, 2, 3, dtype=np.float16), "float32", "float16"),
        ("filters", zeros(3, 5, 3, 2, 3), "the 4 positions", "spans 5"),
        ("bias", zeros(3, 1), "(3,)", "(3, 1)"),
        ("bias", zeros(3, dtype=np.float16), "float32", "float16"),
        ("stride", (1, 0, 1), "at least 1", "(1, 0, 1)"),
        ("stride", 2, "3 integers", "2"),
        ("stride", (1, 1.5, 1), "3 integers", "1.5"),
        ("stride", (1, 1, 2**40), "at most 2^31", str(2**40)),
        ("padding", (1, 1, 1), "6 integers", "(1, 1, 1)"),
        ("padding", (0, 0, 0, -1, 0, 0), "at least 0", "-1"),
        ("padding", "full", "'same', 'valid' or 6 integers", "'full'"),
        ("groups", 0, "at least 1", "0"),
        ("groups", 2, "a divisor of both C_in = 2 and C_out = 3", "2"),
        ("dilation", (1, 1, 0), "at least 1", "(1, 1, 0)"),
        ("activation_fn", ActFnType.SquaredReLU, "Swish, ReLU", "ActFnType.SquaredReLU"),
        ("activation_fn", "relu", "ActFnType", "'relu'"),
        ("batch_norm_mode", ResidualAddLoc.NONE, "BatchNormMode", "ResidualAddLoc.NONE"),
        ("residual_add_loc", 1, "PRE_ACT", "1"),
        ("output_pre_norm", "yes", "True or False", "'yes'"),
        ("batch_norm_eps", -1.0, "at least 0", "-1.0"),
        ("momentum", None, "a finite number", "None"),
        ("momentum", float("nan"), "a finite number", "nan"),
        ("gamma", None, "(3, 1)", "None"),
        ("beta", zeros(3), "(3, 1)", "(3,)"),
        ("running_means", zeros(3, 1, dtype=np.float64), "float32", "float64"),
        ("running_variances", zeros(1, 3), "(3, 1)", "(1, 3)"),
        ("residuals_in", None, "(1, 3, 1, 2, 2)", "None"),
        ("residuals_in", zeros(1, 3, 3, 4, 4), "(1, 3, 1, 2, 2)", "(1, 3, 3, 4, 4)"),
        ("threads", [2], "a single value", "[2]"),
    ],
)
def test_a_refusal_names_the_argument_what_was_expected_and_what_was_given(argument, value, expected, given):
    with pytest.raises(sure_ir.SureError) as caught:
        conv3d(**CASE.arguments(**EVERYTHING) | {argument: value})
    wanted, got = caught.value.diagnostic.message.split(", but got ")
    assert wanted.startswith(f"{argument}: ")
    assert expected in wanted
    assert given in got


def test_options_that_contradict_one_another():
    with pytest.raises(
        sure_ir.SureError, match=r"output_pre_norm: expected False when .* EVAL, but got True"
    ):
        conv3d(**CASE.arguments(batch_norm_mode=BatchNormMode.EVAL, output_pre_norm=True))
    with pytest.raises(sure_ir.SureError, match="use_auto_allocation: expected True, the mode of sbm"):
        conv3d(**CASE.arguments(), sbm=SimpleNamespace(is_auto_alloc=lambda: True))
    with pytest.raises(sure_ir.SureError, match="dtype: expected one of 'f32', 'bf16', 'f16', but got 'f64'"):
        conv3d_program((1,) * 5, (1,) * 5, "f64")


def test_an_enum_of_the_same_name_from_another_library_is_taken():
    theirs = enum.Enum("ActFnType", {"ReLU": 4})
    shapes = (1, 2, 3, 4, 4), (3, 3, 3, 2, 3)
    texts = {conv3d_program(*shapes, activation_fn=f).emit("sure") for f in (theirs.ReLU, ActFnType.ReLU)}
    assert len(texts) == 1


def test_a_repeated_call_does_not_compile_again(monkeypatch):
    compiled, compile_program = [], Program.compile
    monkeypatch.setattr(Program, "compile", lambda *a, **k: compiled.append(k) or compile_program(*a, **k))
    for seed, extents in enumerate([(3, 3, 13), (3, 3, 13), (3, 3, 14), (3, 3, 13)]):
        arguments = Case(1, (2, 3), extents).arguments(seed=seed)
        assert largest_error(conv3d(**arguments), numpy_conv3d(**arguments)) <= TOLERANCE["f32"]
    assert len(compiled) == 2


def test_the_printed_program_takes_the_arguments_of_conv3d_and_gives_its_results():
    arguments = CASE.arguments(**EVERYTHING)
    program = conv3d_program((1, 2, 3, 4, 4), (3, 3, 3, 2, 3), "f32", bias=True, **EVERYTHING)
    kernel = sure_ir.parse(program.emit("sure")).compile(backend="reference")
    arrays = {name: array for name, array in arguments.items() if isinstance(array, np.ndarray)}
    assert largest_error(tuple(kernel(**arrays).values()), numpy_conv3d(**arguments)) <= TOLERANCE["f32"]


@pytest.mark.parametrize(
    "options", [{}, {"batch_norm_mode": BatchNormMode.EVAL, "activation_fn": ActFnType.GELU}, EVERYTHING]
)
def test_every_tap_is_uniform(options, tmp_path, capsys):
    steps = {"stride": (2, 3, 1), "dilation": (1, 2, 2), "padding": (1,) * 6}
    path = tmp_path / "layer.sure"
    path.write_text(conv3d_program((2, 2, 5, 9, 1033), (3, 3, 3, 2, 3), **steps, **options).emit("sure"))
    assert opt.main([str(path), "--verify-uniform=strict=true"]) == 0
    assert not capsys.readouterr().err


def test_the_ir_does_not_grow_with_taps_strides_or_dilations():
    def lines(n):
        steps = {"stride": (n,) * 3, "dilation": (n,) * 3, "padding": (n,) * 6}
        program = conv3d_program((1, 2, *(n * (n + 4),) * 3), (n, n, n, 2, 3), **steps, **EVERYTHING)
        return program.emit("mlir").count("\n")

    assert lines(2) == lines(64)
