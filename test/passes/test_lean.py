"""The lean passes keep every bit, by the reference evaluator, and give the forms that back ends rely on."""

from dataclasses import replace

import numpy as np
import pytest

from support import (
    DTYPES,
    EXAMPLES,
    assert_same_bits,
    corpus_files,
    load_example,
    load_function,
    parse_function,
    random_inputs,
    shape_of,
)
from sure_ir.analysis.checks import check_system
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.sure import build_module, read_function
from sure_ir.passes.forward_flows import forward_flows
from sure_ir.passes.lean import make_lean
from sure_ir.passes.prune_slack import prune_slack
from sure_ir.reference import evaluate


def transformed(function, transform, sizes=None):
    """Apply `transform`, and check that the result is well formed, survives as IR and computes the same."""
    lean = replace(function, systems=tuple(map(transform, function.systems)))
    for system in lean.systems:
        check_system(system)
    inputs = random_inputs(function, sizes=sizes)
    outputs = (function.tensors[name] for name in function.outputs)
    stale = {t.name: np.full(shape_of(t, sizes), 77, DTYPES[t.element]) for t in outputs}
    stored = read_function(build_module(lean).body.block.first_op)
    assert_same_bits(evaluate(stored, inputs | stale, sizes), evaluate(function, inputs, sizes))
    return lean.systems[0]


def reductions(system):
    return [node for d in system.definitions for node in ex.walk(d.body) if isinstance(node, ex.Reduce)]


@pytest.mark.slow
@pytest.mark.parametrize("transform", [forward_flows, prune_slack, make_lean])
@pytest.mark.parametrize("path", corpus_files())
def test_the_corpus_keeps_its_bits(path, transform):
    assert transformed(load_function(path), transform).is_lean


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.sure")), ids=lambda path: path.stem)
def test_the_examples_keep_their_bits_and_settle(path):
    lean = transformed(load_function(path), make_lean)
    assert len(make_lean(lean).definitions) == len(lean.definitions)


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("stem", ["matmul", "conv2d", "conv2d_channels"])
def test_a_contraction_becomes_one_output_with_no_test(stem, size):
    function = load_example(stem, symbolic=["N"])
    (output,) = transformed(function, make_lean, {"N": size}).definitions
    assert not any(isinstance(node, ex.If | ex.Tap) for node in ex.walk(output.body))


def test_a_flow_that_turns_a_corner_is_forwarded():
    text = """N = 5;
    system ((i,j) | 0 <= i,j < N) {
        x(i,j | j <= i) = x(i,j-1);
        x(i,j | j > i) = x(i+1,j);
    }
    input X[N] ((i,j) | 0 <= i < N, j = -1) : x(i,j) = X[i];
    output Y[N] ((i,j) | 0 <= j < N, i = 0) : Y[j] = x(i,j);"""
    (output,) = transformed(parse_function(text), forward_flows).definitions
    assert isinstance(output.body, ex.Read)


def test_a_flow_through_two_variables_with_a_long_step_is_forwarded():
    text = """N = 9;
    system ((i,j) | 0 <= j <= i, i < N) { x(i,j) = y(i,j-1); y(i,j) = x(i,j-1); }
    input X[N] ((i,j) | 0 <= i < N, j = -1) : x(i,j) = X[i];
    input Z[N] ((i,j) | 0 <= i < N, j = -1) : y(i,j) = Z[i];
    output Y[N] ((i,j) | 0 <= i < N, j = i) : Y[i] = x(i,j);"""
    assert not transformed(parse_function(text), forward_flows).variables


def test_a_flow_with_no_affine_source_stays_right():
    text = """N = 40;
    system ((i,j) | 1 <= i < N, 0 <= j < 1) { x(i,j | 2*i < N) = x(2*i,j); x(i,j | 2*i >= N) = x(i,j-1); }
    input X[N] ((i,j) | 1 <= i < N, j = -1) : x(i,j) = X[i];
    output Y[N] ((i,j) | 1 <= i < N, j = 0) : Y[i] = x(i,j);"""
    assert transformed(parse_function(text, symbolic=["N"]), make_lean, {"N": 40}).variables


@pytest.mark.parametrize("step", ["i-1,j+1", "i+1,j-1", "i-2,j+2", "i-2,j+3"])
def test_a_slanted_chain_keeps_its_order(step):
    forward = step.startswith("i-")
    text = f"""N = 7;
    system ((i,j) | 0 <= i,j < N) {{ s(i,j) = s({step}) * 0.5 + a(i,j); a(i,j) = a(i,j-1) + 1; }}
    input X[N] ((i,j) | 0 <= i < N, j = -1) : a(i,j) = X[i];
    input region ((i,j) | -3 <= i,j < N+3) : s(i,j) = 1;
    output Y[N] ((i,j) | 0 <= j < N, i = {"N-1" if forward else "0"}) : Y[j] = s(i,j);"""
    assert transformed(parse_function(text), make_lean).is_lean


@pytest.mark.parametrize("stem", ["scan", "dtw", "jacobi2d"])
def test_a_recurrence_whose_every_value_is_read_stays(stem):
    assert not reductions(transformed(load_example(stem), make_lean))


def test_a_stencil_gets_no_test_in_its_body():
    text = """T = 3; N = 6;
    system ((t,i) | 0 <= t < T, 0 <= i < N) {
        u(t,i | i = 0) = u(t-1,i);
        u(t,i | i = N-1) = u(t-1,i);
        u(t,i | 0 < i < N-1) = u(t-1,i-1) + u(t-1,i+1);
    }
    input U[N] ((t,i) | 0 <= i < N, t = -1) : u(t,i) = U[i];
    output V[N] ((t,i) | 0 <= i < N, t = T-1) : V[i] = u(t,i);"""
    lean = transformed(parse_function(text), make_lean)
    assert not any(isinstance(node, ex.If) for d in lean.variables["u"] for node in ex.walk(d.body))


def test_the_last_point_wins_and_the_rest_is_zeroed():
    text = """N = 4;
    system ((i,j) | 0 <= i < N, 0 <= j < N) { x(i,j) = x(i,j-1) + 1; }
    input X[N] ((i,j) | 0 <= i < N, j = -1) : x(i,j) = X[i];
    output Y[3*N] region ((i,j) | 0 <= i,j < N) : Y[2*i] = x(i,j);"""
    assert len(transformed(parse_function(text), make_lean).of_kind("output")) == 2


@pytest.mark.parametrize("element", ["f32", "bf16", "f16", "f64", "i32"])
@pytest.mark.parametrize("program", ["f32", "f64"])
def test_a_fill_is_rounded_as_its_tensor_would_hold_it(element, program):
    fill = 7 if element == "i32" else 0.1
    text = f"""type {program}; N = 4;
    system ((i,j) | -2 <= i < N+2, 0 <= j < 1) {{ x(i,j) = x(i,j-1); }}
    input {element} X[N] fill {fill} ((i,j) | -2 <= i < N+2, j = -1) : x(i,j) = X[i];
    output Y[N+4] ((i,j) | -2 <= i < N+2, j = 0) : Y[i+2] = x(i,j);"""
    assert transformed(parse_function(text), make_lean).inputs[0].fill is None


@pytest.mark.parametrize("first", ["x(i,k)", "7"])
def test_a_chain_whose_first_step_needs_no_seed_gets_none(first):
    text = f"""M = 4; N = 6;
    system ((i,k) | 0 <= i < M, 0 <= k < N) {{
        e(i,k | k = 0) = {first};
        e(i,k | k > 0) = s(i,k-1) + x(i,k);
        s(i,k) = 2 * e(i,k);
    }}
    input X[M][N] region ((i,k) | 0 <= i < M, 0 <= k < N) : x(i,k) = X[i][k];
    output Y[M] ((i,k) | 0 <= i < M, k = N-1) : Y[i] = s(i,k);"""
    assert transformed(parse_function(text), make_lean).is_lean
