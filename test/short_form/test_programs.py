"""Programs in the short form give NumPy's numbers by every route."""

import re

import pytest

import sure_ir
from support import assert_same_bits, parse_function
from support.roads import ROADS
from support.short_programs import PROGRAMS
from support.upstream import BothLowerings, run_upstream
from sure_ir.analysis.uniformity import uniformity
from sure_ir.lang.printer import print_function
from sure_ir.passes.lower_to_linalg import LowerToLinalg
from sure_ir.passes.uniformize import uniform_function

QUICK = ("matmul", "padded_convolution", "forward_substitution", "substitution_matrix", "heat", "scans")
EVERY = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in PROGRAMS]


def assert_agrees(name, run):
    program = PROGRAMS[name]
    inputs = program.inputs()
    program.assert_gives(run(parse_function(program.text), inputs), inputs)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_reference(name):
    assert_agrees(name, ROADS["reference"])


@pytest.mark.parametrize("name", EVERY)
def test_native_code(name):
    assert_agrees(name, ROADS["native"])


@pytest.mark.parametrize("name", EVERY)
def test_the_printed_uniform_system(name):
    def run(function, inputs):
        uniform = sure_ir.parse(print_function(uniform_function(function)))
        assert {uniformity(system) for system in uniform.function.systems} == {"uniform"}
        return uniform.compile("reference")(inputs)

    assert_agrees(name, run)


@pytest.mark.parametrize("name", EVERY)
def test_round_trips(name):
    function, inputs = parse_function(PROGRAMS[name].text), PROGRAMS[name].inputs()
    for road in ("printed", "custom IR", "generic IR"):
        assert_same_bits(ROADS[road](function, inputs), ROADS["reference"](function, inputs))
    assert parse_function(print_function(function)).systems[0].is_short


@pytest.mark.parametrize("name", ["padded_convolution", "lu", "viterbi", "scans"])
def test_affine_and_scf_loops(name):
    assert_agrees(name, lambda function, inputs: BothLowerings(function).run(inputs))


@pytest.mark.parametrize("name", ["attention", "nearest_centre"])
def test_linalg(name):
    assert_agrees(name, lambda function, inputs: run_upstream(function, inputs, LowerToLinalg()))


@pytest.mark.parametrize("name", ["padded_convolution", "gated_scan", "attention", "layer_norm"])
def test_trainium(name):
    assert_agrees(name, lambda function, inputs: sure_ir.Program(function).compile("nki-sim")(inputs))


@pytest.mark.parametrize("name", ["fir_filter", "forward_substitution", "periodic_steps"])
def test_one_kernel_serves_every_size(name):
    program = PROGRAMS[name]
    symbolic = sure_ir.parse(program.text, symbolic=["N"])
    kernel = symbolic.compile()
    for size in (1, 2, 19):
        inputs = program.inputs(params={"N": size})
        program.assert_gives(kernel(inputs), inputs)
    assert re.search(r"\bN = \d+", program.text)[0] in symbolic.emit("sure")
