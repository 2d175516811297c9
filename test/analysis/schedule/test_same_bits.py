"""Loops that follow a schedule compute what the equations say."""

import pytest

from support import assert_same_bits, corpus_file, load_example, load_function, random_inputs
from support.upstream import run_upstream
from sure_ir.passes.assign_schedule import AssignSchedule
from sure_ir.passes.detect_reductions import DetectReductions
from sure_ir.passes.forward_flows import ForwardFlows
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.reference import evaluate

SEARCH = AssignSchedule(search=True)


def assert_agrees(function, *passes, sizes=None):
    inputs = random_inputs(function, sizes=sizes)
    assert_same_bits(run_upstream(function, inputs, *passes, sizes=sizes), evaluate(function, inputs, sizes))


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["cg", "conv2d", "eig_qr", "gauss_seidel", "lu", "qr", "stationary", "trmm"])
def test_found_schedules(stem):
    assert_agrees(load_function(corpus_file(stem)), SEARCH, LowerToAffine())


@pytest.mark.parametrize(
    ("stem", "schedule"),
    [
        ("matmul", AssignSchedule(tau=(3, 1, 2), timing="cell")),
        ("scan", AssignSchedule(tau=(-2, 1))),
        ("jacobi2d", AssignSchedule(tau=(3, -1, 2), flux=False)),
        ("smith_waterman", AssignSchedule(tau=(1, 1), timing="cell")),
        ("conv1d", AssignSchedule(search=True, timing="cell", flux=False)),
    ],
)
def test_given_schedules(stem, schedule):
    assert_agrees(load_example(stem), schedule, LowerToScf())


@pytest.mark.parametrize("stem", ["softmax", "cholesky"])
@pytest.mark.parametrize("size", [1, 6])
def test_symbolic_schedules(stem, size):
    function = load_example(stem, symbolic=["N"])
    assert_agrees(function, SEARCH, LowerToScf(), sizes={"N": size})


@pytest.mark.parametrize("stem", ["softmax", "trsolve"])
def test_a_schedule_for_the_lean_form(stem):
    assert_agrees(load_example(stem), ForwardFlows(), DetectReductions(), SEARCH, LowerToAffine())
