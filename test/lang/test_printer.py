"""`-t sure` prints a file that parses back."""

from dataclasses import replace

import pytest

import sure_ir
from support import (
    EXAMPLES,
    assert_same_bits,
    corpus_files,
    data_inputs,
    load_example,
    load_function,
    parse_function,
    random_inputs,
)
from sure_ir.dialects.sure import build_module, read_function
from sure_ir.lang.printer import print_function
from sure_ir.passes.lean import make_lean
from sure_ir.passes.to_short_form import to_short_form
from sure_ir.reference import evaluate
from sure_ir.tools import opt

ALL_EXAMPLES = [pytest.param(path, id=f"example-{path.stem}") for path in sorted(EXAMPLES.glob("*.sure"))]


@pytest.mark.parametrize("path", corpus_files() + ALL_EXAMPLES)
def test_a_file_printed_from_the_ir_means_the_same(path):
    function = load_function(path)
    text = print_function(read_function(build_module(function).body.block.first_op))
    again = parse_function(text, name=path.stem)
    assert print_function(again) == text
    assert (again.inputs, again.outputs, again.data) == (function.inputs, function.outputs, function.data)
    assert [(s.tau, s.parameters) for s in again.systems] == [(s.tau, s.parameters) for s in function.systems]
    inputs = data_inputs(function) if function.data else random_inputs(function)
    assert_same_bits(evaluate(again, inputs), evaluate(function, inputs))


@pytest.mark.parametrize(
    ("name", "params"),
    [("gemm", {"M": 3, "K": 5}), ("conv1d", {"N": 9, "K": 4}), ("max_pool", {"H": 7, "PAD": 1})],
)
def test_the_printed_file_still_follows_its_parameters(name, params):
    path = EXAMPLES / f"{name}.sure"
    resized, wanted = parse_function(print_function(load_function(path)), params), load_function(path, params)
    inputs = random_inputs(wanted)
    assert_same_bits(evaluate(resized, inputs), evaluate(wanted, inputs))


def test_two_bounds_are_not_printed_so_that_they_read_as_one_chain():
    function = parse_function("system ((i,j,k) | i >= j, 5 > k, 0 <= j < 3, k >= 0, i < 4) { x(i,j,k) = 1; }")
    assert parse_function(print_function(function)) == function


def test_infinity_is_printed_even_where_a_name_hides_the_word():
    function = parse_function("""inf = 2; system ((i) | 0 <= i < inf) { x(i) = x(i-1); }
        input X[inf] fill (-1/0) ((i) | i = -1) : x(i) = X[i]; data X = { 1/0, inf };""")
    assert parse_function(print_function(function)) == function


def test_the_lean_form_is_refused():
    function = load_example("dot")
    with pytest.raises(sure_ir.SureError, match=r"lean form .* cannot be printed"):
        print_function(replace(function, systems=(make_lean(function.systems[0]),)))


def test_casts_are_printed_where_a_program_of_floats_would_widen():
    function = parse_function("""type f32;
        system ((i) | 0 <= i < 2) { s(i) = T[i32(x(i) * x(i))] + s(i-1); }
        input i8 T[6] fill 3;
        input i32 X[2] region ((i) | 0 <= i < 2) : x(i) = X[i];
        input ((i) | i = -1) : s(i) = 0.5;
        output bool Y ((i) | i = 1) : Y = s(i) > 9;""")
    assert parse_function(print_function(function)) == function


@pytest.mark.parametrize("name", ["dot", "conv2d"])
def test_the_lean_form_of_an_ordered_sum_is_printed_as_a_recurrence(name, capsys):
    opt.main([str(EXAMPLES / f"{name}.sure"), "--forward-flows", "--detect-reductions", "-t", "sure"])
    function, again = load_example(name), parse_function(capsys.readouterr().out)
    inputs = random_inputs(function)
    assert_same_bits(evaluate(again, inputs), evaluate(function, inputs))


def test_a_lookup_is_not_printed_with_another_fill_than_its_own():
    text = "type f32; input T[4] fill 7, i32 K[3]; output Y[3]; Y[i] = T[K[i]];"
    edited = sure_ir.parse(sure_ir.parse(text).emit("mlir").replace("fill 7", "fill 8"), format="mlir")
    with pytest.raises(sure_ir.SureError, match="the fill of its tensor"):
        edited.emit("sure")


def test_the_lean_form_of_a_padded_periodic_read_is_printed():
    text = "N = 4; input V[3][3] fill 2; output Y[99]; Y[k] = 1 + V[k-1][(k+1) mod (N+1)];"
    function, sizes = parse_function(text, symbolic=["N"]), {"N": 4}
    short = replace(function, systems=(to_short_form(make_lean(function.systems[0])),))
    again, inputs = (
        parse_function(print_function(short), symbolic=["N"]),
        random_inputs(function, sizes=sizes),
    )
    assert_same_bits(evaluate(again, inputs, sizes), evaluate(function, inputs, sizes))
