"""A uniformized system, printed and read back at other sizes, gives the bits of the original."""

import re
from dataclasses import replace
from itertools import product

import pytest

import sure_ir
from support import (
    EXAMPLES,
    ROOT,
    assert_same_bits,
    corpus_file,
    corpus_files,
    load_example,
    load_function,
    parse_function,
    random_inputs,
)
from support.systolic import dominant_inputs
from sure_ir.analysis.checks import check_function
from sure_ir.analysis.schedule import check_tau, find_schedule
from sure_ir.analysis.uniformity import classify_taps, uniformity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.lang.printer import print_function
from sure_ir.passes.uniformize import uniform_function, uniformize
from sure_ir.reference import evaluate

INPUTS = ROOT / "test" / "passes" / "uniformize" / "Inputs"
OURS = [
    pytest.param(path, id=path.stem) for path in sorted([*INPUTS.glob("*.sure"), *EXAMPLES.glob("*.sure")])
]
EXTENSIONS = re.compile(r"\b(region|div|mod|min|max|fill|type|internal)\b")


def uniform(function):
    return replace(function, systems=tuple(map(uniformize, function.systems)))


def vectors(function):
    return {each.vector for system in function.systems for each in classify_taps(system)}


def assert_same_at_all_sizes(original, text, sizes=(0, 1, 2, 5)):
    names = list(parse_function(original).systems[0].parameters)
    assert list(parse_function(text).systems[0].parameters) == names
    choices = list(product(sizes, repeat=len(names)))
    compared = 0
    for values in choices[:: 7 if len(choices) > 16 else 1]:
        params = dict(zip(names, values, strict=True))
        try:
            check_function(before := parse_function(original, params))
        except sure_ir.SureError:
            continue
        check_function(after := parse_function(text, params))
        assert uniformity(after.systems[0]) == "uniform"
        inputs = dominant_inputs(before)
        assert_same_bits(evaluate(after, inputs), evaluate(before, inputs))
        compared += 1
    assert compared >= 2


@pytest.mark.slow
@pytest.mark.parametrize("path", [*OURS, *corpus_files()])
def test_the_same_bits_at_any_size(path):
    function = load_function(path)
    result = uniform(function)
    if None not in vectors(function):
        assert all(new is old for new, old in zip(result.systems, function.systems, strict=True))
        return
    text = print_function(result)
    assert set(EXTENSIONS.findall(text)) <= set(EXTENSIONS.findall(print_function(function)))
    assert_same_at_all_sizes(path.read_text(), text)
    # Two are written with a stride and with an offset of 2. In QR a sum wraps round the 3 rows.
    assert max(abs(entry) for v in vectors(result) for entry in v) == 1 + (
        path.stem in ("filter", "toeplitz", "qr")
    )


def assert_runs_natively(path):
    function = load_function(path)
    result, inputs = uniform(function), dominant_inputs(function)
    (system,) = result.systems
    timed = replace(result, systems=(find_schedule(system).applied_to(system),))
    for each in (result, timed):
        assert_same_bits(sure_ir.Program(each).compile()(inputs), evaluate(function, inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["elimination", "shortest_paths", "bracketing", "filter", "toeplitz", "middle_column"]
)
def test_the_result_can_be_scheduled_and_compiled(name):
    assert_runs_natively(INPUTS / f"{name}.sure")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conv2d", "lu", "cholesky", "trsolve", "qr"])
def test_corpus_results_can_be_scheduled_and_compiled(name):
    assert_runs_natively(corpus_file(name))


@pytest.mark.parametrize("name", ["lu", "cholesky"])
def test_a_factorisation_keeps_its_tau(name):
    (system,) = uniform(load_function(corpus_file(name))).systems
    assert system.tau == (1, 1, 2)
    assert check_tau(system, system.tau).verdict == "legal"


def test_a_tau_kept_at_a_small_size_holds_at_a_larger():
    text = print_function(uniform(load_function(INPUTS / "elimination.sure", {"M": 1, "N": 1})))
    (system,) = parse_function(text, {"M": 5, "N": 6}).systems
    assert check_tau(system, system.tau).verdict == "legal"


@pytest.mark.parametrize("name", ["conv2d", "conv2d_channels"])
def test_a_convolution_keeps_a_linear_schedule(name):
    assert find_schedule(uniform(load_example(name)).systems[0]).kind == "linear"


def test_symbolic_sizes():
    function = load_function(INPUTS / "elimination.sure", symbolic=["M", "N"])
    check_function(result := uniform(function))
    for sizes in ({"M": 1, "N": 3}, {"M": 6, "N": 4}):
        inputs = random_inputs(function, sizes=sizes)
        assert_same_bits(evaluate(result, inputs, sizes), evaluate(function, inputs, sizes))


def disguised(function, order):
    """With the indices in another order, the first of them reversed, and the names that pipes would take."""
    (system,) = function.systems
    names = dict(zip(system.indices, ("k", "i", "j"), strict=True))
    signs = [-1 if axis == order[0] else 1 for axis in range(3)]
    values = {old: Affine.of(new) * sign for (old, new), sign in zip(names.items(), signs, strict=True)}
    indices = tuple(list(names.values())[axis] for axis in order)
    variables = dict(zip(system.variables, ("v", "v_i", "v_j", "v_k"), strict=False))

    def rule(node):
        if not isinstance(node, ex.Tap):
            return node
        return replace(
            node, source=variables[node.source], indices=tuple(node.indices[a] * signs[a] for a in order)
        )

    definitions = [
        replace(d, indices=indices, target=variables.get(d.target, d.target), body=ex.rewrite(d.body, rule))
        for d in system.substitute(values).definitions
    ]
    domain = system.domain.substitute(values)
    system = replace(system, indices=indices, domain=domain, definitions=tuple(definitions), tau=None)
    return print_function(replace(function, systems=(system,)))


@pytest.mark.slow
@pytest.mark.parametrize("order", [(1, 2, 0), (2, 1, 0), (0, 2, 1)])
@pytest.mark.parametrize("name", ["lu", "cholesky", "trsolve", "qr"])
def test_renamed_permuted_and_reversed_indices(name, order):
    original = disguised(load_function(corpus_file(name)), order)
    result = uniform(parse_function(original))
    assert_same_at_all_sizes(original, print_function(result), sizes=(1, 4))
    assert find_schedule(result.systems[0]).kind == "linear"


def test_a_mirror_image_leaves_the_recurrence_that_does_not_read_it():
    function = parse_function("""
        type i32;
        input X[4][4];
        output S[4][4] fill 0;
        S[i][j] = S[i-1][j] + X[i][j] where j < i;
        S[i][j] = X[i][j] where i = j;
        S[i][j] = S[j][i] otherwise;""")
    uniform, inputs = uniform_function(function), random_inputs(function)
    assert {uniformity(system) for system in uniform.systems} == {"uniform"}
    assert_same_bits(evaluate(uniform, inputs), evaluate(function, inputs))
