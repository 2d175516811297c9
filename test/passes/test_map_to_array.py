"""Mapped arrays, stepped cycle by cycle, give the outputs of the equations."""

import json
from dataclasses import replace
from itertools import product

import pytest

from support import EXAMPLES, ROOT, assert_same_bits, corpus_file, load_function
from support.run import sure_run
from support.systolic import Machine, dominant_inputs
from sure_ir.analysis.arrays import Link, map_to_array, schedule_for_array
from sure_ir.analysis.schedule import check_tau
from sure_ir.passes.uniformize import uniformize
from sure_ir.reference import evaluate

INPUTS = ROOT / "test" / "passes" / "uniformize" / "Inputs"
MATMUL = EXAMPLES / "matmul.sure"


def scheduled(function, projection, tau=None, **rules):
    system = uniformize(function.systems[0])
    schedule = check_tau(system, tau, **rules) if tau else schedule_for_array(system, projection, **rules)
    assert schedule.verdict == "legal"
    return schedule.applied_to(system).specialized()


def stepped(path, projection, tau=None, params=None, **rules):
    """The array, once its outputs and its figures have been confirmed by running it."""
    function = load_function(path, params)
    system, inputs = scheduled(function, projection, tau, **rules), dominant_inputs(function)
    array = map_to_array(system, projection)
    machine = Machine(system, array, inputs)
    assert (array.processors, array.busy) == (len(machine.processors), machine.busy)
    assert array.span == (min(machine.program), max(machine.program))
    for wires in machine.registers.values():
        common = {(link.variable, link.direction) for link in array.links if array.is_common(link)}
        assert sum(len(wires[wire]) for wire in common) == sum(array.registers.values())
    assert_same_bits(machine.run(), evaluate(function, inputs))
    return array


@pytest.mark.parametrize(
    ("projection", "stationary", "processors", "period"),
    [
        pytest.param((0, 0, 1), ["c"], 16, 1, id="output-stationary"),
        pytest.param((1, 0, 0), ["b"], 16, 1, id="weight-stationary"),
        pytest.param((0, 1, 0), ["a"], 16, 1, id="input-stationary"),
        pytest.param((1, 1, 1), [], 3 * 16 - 3 * 4 + 1, 3, id="hexagonal"),
    ],
)
def test_the_textbook_arrays_for_matmul(projection, stationary, processors, period):
    array = stepped(MATMUL, projection, (1, 1, 1), dict.fromkeys("MNK", 4))
    assert (array.stationary, array.processors, array.period) == (stationary, processors, period)
    assert (array.cycles, array.registers) == (10, {"a": 1, "b": 1, "c": 1})
    assert array.utilisation == 64 / (processors * 10)


@pytest.mark.parametrize("projection", [(1, -1, 1), (0, 0, -3), (2, 3, 5), (1, -2, 0), (1, -1, 0)])
def test_any_direction_and_sign(projection):
    stepped(MATMUL, projection, (1, 2, 3))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 3, 1), (3, 1, 2)])
def test_thin_domains(sizes):
    stepped(MATMUL, (1, 1, 1), (1, 1, 1), dict(zip("MNK", sizes, strict=True)))


@pytest.mark.parametrize(("projection", "stationary"), [((1, 0), ["w"]), ((0, 1), ["sum"]), ((1, -1), ["x"])])
def test_the_three_filter_arrays(projection, stationary):
    array = stepped(EXAMPLES / "conv1d.sure", projection, (2, 1), timing="cell", flux=False)
    assert array.stationary == stationary


def test_smith_waterman_takes_one_cycle_for_each_antidiagonal():
    array = stepped(EXAMPLES / "smith_waterman.sure", (0, 1), timing="cell")
    assert (array.processors, array.cycles, array.stationary) == (4, 4 + 5 - 1, ["a", "row"])
    assert {link for link in array.links if link.variable == "h"} == {
        Link("h", (0,), 1),
        Link("h", (1,), 1),
        Link("h", (1,), 2),
    }


@pytest.mark.parametrize("name", ["conv1d", "smith_waterman", "trsolve", "conv2d", "dot", "scan", "jacobi2d"])
def test_schedules_with_offsets(name):
    path = EXAMPLES / f"{name}.sure"
    rank = len(load_function(path).systems[0].indices)
    for projection in (None, (1,) * rank, (-1, *[0] * (rank - 1))):
        stepped(path, projection)


def test_a_triangular_array_under_cell_timing():
    array = stepped(EXAMPLES / "cholesky.sure", (0, 0, 1), params={"N": 4}, timing="cell")
    assert (array.processors, array.stationary) == (10, ["a"])


@pytest.mark.parametrize("name", ["elimination", "substitution", "filter", "autoregression", "toeplitz"])
def test_uniformized_systems(name):
    stepped(INPUTS / f"{name}.sure", None)


@pytest.mark.parametrize("name", ["lu", "cholesky", "trsolve", "conv2d", "qr_givens"])
def test_uniformized_corpus_files(name):
    stepped(corpus_file(name), None)


def test_the_machine_needs_each_link_and_port():
    function = load_function(MATMUL)
    system, inputs = scheduled(function, None, (1, 1, 1)), dominant_inputs(function)
    array = map_to_array(system, (1, 1, 1))
    slow = replace(array.links[0], delay=2)
    late = replace(array.inputs[0], cycle=array.inputs[0].cycle + 1)
    for broken in (
        replace(array, links=array.links[1:]),
        replace(array, links=(slow, *array.links[1:])),
        replace(array, inputs=(late, *array.inputs[1:])),
    ):
        with pytest.raises(AssertionError):
            Machine(system, broken, inputs).run()


@pytest.mark.parametrize("sizes", [(5, 2, 3), (2, 5, 3), (2, 3, 5)])
def test_no_small_direction_beats_the_best(sizes):
    system = scheduled(load_function(MATMUL, dict(zip("MNK", sizes, strict=True))), None, (1, 1, 1))
    directions = [u for u in product(range(-1, 3), repeat=3) if sum(u) > 0]
    assert map_to_array(system).processors == min(map_to_array(system, u).processors for u in directions) == 6


def test_figures_come_from_sets_and_not_from_points():
    size = 10**6
    system = scheduled(load_function(MATMUL, dict.fromkeys("MNK", size)), None, (1, 1, 1))
    array = map_to_array(system, (1, 1, 1))
    assert (array.processors, array.busy, array.cycles) == (3 * size**2 - 3 * size + 1, size**3, 3 * size - 2)
    assert map_to_array(system, (2, 3, 5)).processors == size**3 - (size - 2) * (size - 3) * (size - 5)


def test_one_index_and_no_dependences_take_one_processor(tmp_path):
    path = tmp_path / "double.sure"
    path.write_text(
        "system ((i) | 0 <= i < 4) { y(i) = 2 * x(i); }"
        "input X[4] region ((i) | 0 <= i < 4) : x(i) = X[i];"
        "output Y[4] region ((i) | 0 <= i < 4) : Y[i] = y(i);"
    )
    array = stepped(path, None)
    assert (array.processors, array.cycles, array.links) == (1, 4, ())


def test_the_report_as_json():
    status, out, _ = sure_run(MATMUL, "--projection", "-1,0,0", "--symbolic", "M", "--json")
    array = json.loads(out)["array"]
    assert (status, array["processors"], array["stationary"], array["moving"]) == (0, 12, ["b"], ["a", "c"])
    assert array["utilisation"] == 24 / (12 * 7)
    assert {"variable": "c", "direction": [0, 1], "delay": 1} in array["links"]
    assert [(p["processor"], p["cycle"], p["span"]) for p in array["outputs"]] == [
        (["j", "3"], "i + j + 3", [3, 6])
    ]


def test_the_search_suits_the_projection():
    status, out, _ = sure_run(MATMUL, "--schedule", "auto", "--projection", "1,-1,0", "--json")
    report = json.loads(out)
    assert (status, report["schedule"]["tau"], report["array"]["period"]) == (0, [2, 1, 1], 1)


def test_an_illegal_tau_has_no_array():
    status, out, _ = sure_run(MATMUL, "--tau", "1,1,-1", "--projection", "auto")
    assert (status, "ILLEGAL" in out, "Array" in out) == (1, True, False)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("matmul", "1,-1,0", "tau.u = 0"),
        ("matmul", "1,0", "needs 3 entries"),
        ("matmul", "0,0,0", "cannot be all zeros"),
        ("cholesky", "auto", "--timing cell"),
        ("conv2d", "auto", "--uniformize"),
    ],
)
def test_what_the_report_refuses(name, flags, message):
    status, out, err = sure_run(EXAMPLES / f"{name}.sure", "--projection", *flags.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("flags", "message"), [("up", "expected integers"), ("0,0,1 --schedule free", "needs a linear schedule")]
)
def test_bad_flags(flags, message):
    status, _, err = sure_run(MATMUL, "--projection", *flags.split())
    assert status == 2
    assert message in err
