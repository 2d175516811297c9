"""A hint that names a pass leads somewhere: the command works once it is followed."""

import re

import pytest

from support import ROOT
from support.linalg import one_op, shaped
from sure_ir.tools import opt

MATMUL = "type f32;\n" + (ROOT / "examples" / "matmul.sure").read_text()
SHORT = "N = 4; input A[N][N], X[N]; output Y[N];\nY[i] = sum(j : A[i][j] * X[j]);"
SOFTMAX = (ROOT / "test" / "passes" / "Inputs" / "softmax_named.mlir").read_text()
NIBBLES = one_op("linalg.matmul", *[shaped([2, 2], "i4")] * 3)


@pytest.fixture
def hint_of(tmp_path, capsys):
    """The hint of a command that fails, or None if it works."""

    def run(text, *flags):
        path = tmp_path / ("input.mlir" if "func.func" in text else "input.sure")
        path.write_text(text)
        status = opt.main([str(path), *flags])
        return capsys.readouterr().err.rpartition("hint: ")[2] if status else None

    return run


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (SOFTMAX, ["-t", "llvm"]),
        (SOFTMAX, ["-t", "sure"]),
        (SHORT, ["--verify-uniform"]),
    ],
    ids=["softmax to llvm", "softmax to sure", "short form"],
)
def test_a_pass_that_is_to_go_first(hint_of, text, flags):
    named = re.match(r"(?:apply|run) (--[a-z-]+) first", hint_of(text, *flags))[1]
    assert hint_of(text, named, *flags) is None


@pytest.mark.parametrize("flag", ["--derive-normals", "--verify-uniform", "--uniformize"])
def test_a_pass_that_came_too_late(hint_of, flag):
    assert hint_of(MATMUL, "--forward-flows", flag).startswith(f"run {flag} before")
    assert hint_of(MATMUL, flag, "--forward-flows") is None


@pytest.mark.parametrize("before", [[], ["--raise-linalg"]])
def test_an_op_that_cannot_be_raised_is_not_sent_to_that_pass(hint_of, before):
    (named,) = re.findall(r"--[a-z-]+", hint_of(NIBBLES, *before, "-t", "llvm"))
    assert named == "--lower-to-scf"
    assert hint_of(NIBBLES, *before, named) is None


def test_stages_for_another_machine(hint_of):
    selection = "--select-methods=target=trn2"
    named = re.match(r"use (--[a-z-]+)", hint_of(MATMUL, selection, "--lower-for-cpu"))[1]
    assert hint_of(MATMUL, selection, named) is None
