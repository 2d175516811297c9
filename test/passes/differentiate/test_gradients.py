"""Gradients, against differences of the reference evaluator, against torch, and at the corners."""

import numpy as np
import pytest

import sure_ir
from support import EXAMPLES, assert_same_bits, random_inputs
from support.differentiable import CASES
from support.gradients import assert_outputs_change_nothing, slopes
from sure_ir.dialects import expressions as ex
from sure_ir.passes.differentiate import derivatives
from sure_ir.reference import evaluate, numerics


def prepared(case):
    program = sure_ir.parse(case.text)
    inputs = random_inputs(program.function)
    if case.prepare:
        case.prepare(inputs)
    return program, inputs


def assert_slopes_agree(program, inputs, sizes=None):
    for name, (ours, differences) in slopes(
        program.function, program.gradient().function, inputs, sizes
    ).items():
        assert ours == pytest.approx(differences, 1e-6) and ours, name


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_short_form_agrees_with_differences(case):
    assert_slopes_agree(*prepared(case))


@pytest.mark.parametrize("stem", ["conv2d", "gemm", "max_pool", "seidel", "trsolve", "softmax"])
def test_systems_agree_with_differences(stem):
    program = sure_ir.load(EXAMPLES / f"{stem}.sure", dtype="f64")
    assert_slopes_agree(program, random_inputs(program.function))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_gradient_may_take_the_outputs(case):
    assert_outputs_change_nothing(*prepared(case))


def test_a_scan_that_is_given_is_not_computed_again():
    program = sure_ir.parse("input A[3]; output H[3] fill 1; H[t] = A[t] * H[t-1];")
    kernel = program.gradient(with_outputs=True).compile("reference")
    assert kernel(A=[2, 2, 2], dH=[0, 0, 1], H=[5, 7, 0])["dA"].tolist() == [4, 10, 7]


def test_one_gradient_serves_every_size():
    text = """N = 9; K = 3; input X[N] fill 0, W[K]; output Y[N];
        Y[i] = max(j | 0 <= j <= i : tanh(sum(k : W[k] * X[j-k]) / 4));"""
    program = sure_ir.parse(text, symbolic=["N", "K"])
    for sizes in ({"N": 7, "K": 1}, {"N": 5, "K": 5}, {"N": 40, "K": 20}):
        assert_slopes_agree(program, random_inputs(program.function, 0, sizes), sizes)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_native_code_agrees_with_torch(case):
    import torch

    program, inputs = prepared(case)
    tensors = {n: torch.tensor(a, requires_grad=a.dtype.kind == "f") for n, a in inputs.items()}
    result = case.in_torch(torch, **tensors)
    weights = np.random.default_rng(1).standard_normal(tuple(result.shape))
    result.backward(torch.tensor(weights))
    for fast_math in (False, True):
        ours = program.gradient().compile(fast_math=fast_math)(*inputs.values(), np.asarray(weights))
        wanted = {f"d{n}": tensor.grad.numpy() for n, tensor in tensors.items() if tensor.requires_grad}
        assert ours.keys() == wanted.keys()
        for name, values in wanted.items():
            np.testing.assert_allclose(ours[name], values, rtol=1e-9, atol=1e-12, err_msg=name)


def gradient_at(definition, x, output="Y[3]"):
    program = sure_ir.parse(f"input X[3]; output {output}; {definition};")
    weights = np.ones([extent.constant for extent in program.signature.outputs[0].extents])
    return program.gradient().compile("reference")(x, weights)["dX"].tolist()


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("max(0, X[i])", [0, 0, 1]),
        ("max(X[i], 0)", [0, 1, 1]),
        ("min(X[i], 0)", [1, 1, 0]),
        ("abs(X[i])", [-1, 0, 1]),
        ("select(X[i] > 0, sqrt(X[i]), X[i])", [1, 1, 0.25]),
        ("pow(X[i], 2)", [-2, 0, 8]),
        ("round(X[i]) + 7", [0, 0, 0]),
    ],
)
def test_ties_and_branches_that_are_not_taken(value, wanted):
    assert gradient_at(f"Y[i] = {value}", [-1, 0, 4]) == wanted


@pytest.mark.parametrize(
    ("definition", "output", "wanted"),
    [
        ("Y[i] = sigmoid(X[i])", "Y[3]", [0, 0.25, 0]),
        ("Y[i] = X[i] / (exp(-X[i]) + 1)", "Y[3]", [0, 0.5, 1]),
        ("Y[i][j] = j * sigmoid(X[i])", "Y[3][3]", [0, 0.75, 0]),
        ("Y[i][j] = j / (1 + exp(X[i]))", "Y[3][3]", [0, -0.75, 0]),
    ],
)
def test_a_saturated_sigmoid_has_a_slope_of_zero(definition, output, wanted):
    assert gradient_at(definition, [-1000, 0, 1000], output) == wanted


def test_the_first_of_equal_terms_wins():
    assert gradient_at("Y = max(i : X[i])", [1, 5, 5], "Y") == [0, 1, 0]
    assert gradient_at("Y = min(i : 2 * X[i] + 1)", [1, 1, 5], "Y") == [2, 0, 0]


def test_the_signature_and_a_second_derivative():
    program = sure_ir.parse("""input X[2], i32 N[2], W[2]; output Y[2], i32 Count[2], Z;
        Y[i] = X[i] * X[i] * X[i] * N[i]; Count[i] = N[i] + 1; Z = W[0];""")
    first = program.gradient("X")
    names = [[tensor.name for tensor in part] for part in (first.signature.inputs, first.signature.outputs)]
    assert names == [["X", "N", "W", "dY", "dZ"], ["dX"]]
    second = first.gradient(["X"]).compile("reference")
    assert second(X=[1, 2], N=[1, 10], W=[0, 0], dY=[1, 1], dZ=0, ddX=[1, 1])["dX"].tolist() == [6, 120]


@pytest.mark.parametrize("format", ["mlir", "sure"])
@pytest.mark.parametrize("name", ["max pool", "Cholesky", "product", "embedding"])
def test_a_gradient_is_printed_and_read_back(name, format):
    program, inputs = prepared(CASES[name])
    gradient = program.gradient()
    inputs = random_inputs(gradient.function) | inputs
    again = sure_ir.parse(gradient.emit(format), format=format)
    assert_same_bits(evaluate(again.function, inputs), evaluate(gradient.function, inputs))


@pytest.mark.parametrize("op", sorted(derivatives._RULES))
def test_each_rule(op):
    point = [0.4 + (op == "acosh"), -0.3, 2][: len(derivatives._RULES[op])]

    def value(node):
        if isinstance(node, ex.Const):
            return np.array([node.value])
        return numerics.operation(node)(*map(value, node.operands))

    def at(*numbers):
        return ex.apply(op, *(ex.constant(number, "f64") for number in numbers))

    node = at(*point)
    slopes = derivatives.operand_adjoints(node, ex.constant(3, "f64"), node, node.operands)
    for (_, slope), step in zip(slopes, 1e-6 * np.eye(len(point)), strict=True):
        assert value(slope) == pytest.approx(3 * (value(at(*point + step)) - value(at(*point - step))) / 2e-6)


@pytest.mark.parametrize(
    ("wrt", "message"),
    [
        (["Ids"], "'Ids' holds integers, so it has no gradient\n.*the float inputs are Table"),
        (["table"], "did you mean 'Table'"),
        (["Y"], "'Y' in wrt is not an input"),
        (["Table", "Table"], "twice"),
        ([], "no input to differentiate by"),
        (3, "wrt must list names"),
    ],
)
def test_a_bad_wrt(wrt, message):
    with pytest.raises(sure_ir.SureError, match=f"(?s){message}"):
        sure_ir.parse(CASES["embedding"].text).gradient(wrt)
