"""Choices and fast math reach the tiles from every entry point."""

import re

import numpy as np
import pytest

import sure_ir
from support import ROOT, random_inputs
from support.tiles import assert_gives
from support.upstream import lowered
from sure_ir.passes.select_methods import SelectMethods
from sure_ir.tools import opt, run

PROGRAMS = ROOT / "benchmarks" / "trainium_programs"
HEAD = {"H": 1, "T": 256, "D": 32}


def staged(program, fast_math=False):
    return lowered(program.function, SelectMethods("trn2", fast_math))


def edited(stem, params, method):
    program = sure_ir.load(PROGRAMS / f"{stem}.sure", params, "f32")
    text, count = re.subn(r"method \w+\(.*\)", f"method {method}", staged(program))
    assert count
    return program, sure_ir.parse(text, format="mlir")


def test_fast_math_narrows_the_products_of_attention(capsys):
    path = PROGRAMS / "attention.sure"
    program = sure_ir.load(path, HEAD, "bf16")
    flags = [str(path), "--dtype", "bf16", *(f"-D{name}={size}" for name, size in HEAD.items())]
    exact, fast = (program.emit("nki", fast_math=each) for each in (False, True))
    assert fast.count("float32") < exact.count("float32")
    for option in ("--lower-to-tiles=fast-math=true", "--select-methods=target=trn2 fast-math=true"):
        opt.main([*flags, option, "-t", "nki"])
        assert capsys.readouterr().out == fast
    cycles = []
    for more in ([], ["--fast-math"]):
        run.main([*flags, "--estimate", "trn2", *more])
        cycles.append(
            int(re.search(r"tensor .* ([\d,]+) cycles", capsys.readouterr().out)[1].replace(",", ""))
        )
    assert cycles[1] < cycles[0]
    inputs = random_inputs(program.function)
    plain, rounded = (program.compile("nki-sim", fast_math=each)(inputs)["O"] for each in (False, True))
    assert (plain != rounded).any()
    from_stages = sure_ir.parse(staged(program, fast_math=True), format="mlir").compile("nki-sim")
    np.testing.assert_array_equal(from_stages(inputs)["O"], rounded)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["transposed(terms = [2, 4, 6], chunks = 3)", "transposed(terms = [1, 1, 1], chunks = 1)"]
)
def test_any_pieces_give_the_gradient_of_a_filter(method):
    program, chosen = edited("conv_grad_weight", {"B": 3, "C": 2, "F": 3, "S": 14, "K": 2}, method)
    inputs = random_inputs(program.function)
    assert_gives(chosen, inputs, program.compile("reference")(inputs), [("trn2", 2)])


def test_the_simulator_takes_a_choice_and_refuses_an_illegal_one():
    _, chosen = edited("conv_grad_weight", {}, "transposed(terms = [2, 6, 6], chunks = 4)")
    with pytest.raises(sure_ir.SureError, match=r":\d+:\d+: .*chunks must divide"):
        chosen.compile("nki-sim")


def test_stages_that_write_part_of_an_output_run():
    program = sure_ir.parse(
        """type f32; system ((i,j) | 0 <= j <= i, i < 5) { y(i,j) = 2 * x(i,j); }
        input X[5][5] region ((i,j) | 0 <= j <= i, i < 5) : x(i,j) = X[i][j];
        output Y[5][5] region ((i,j) | 0 <= j <= i, i < 5) : Y[i][j] = y(i,j);"""
    )
    inputs = random_inputs(program.function)
    kernel = sure_ir.parse(staged(program), format="mlir").compile("nki-sim")
    np.testing.assert_array_equal(kernel(inputs)["Y"], np.tril(2 * inputs["X"]))
