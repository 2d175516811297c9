import math
from dataclasses import replace

import numpy as np
import pytest

from support import (
    DTYPES,
    assert_same_bits,
    corpus_files,
    data_inputs,
    expected,
    load_example,
    load_function,
    parse_function,
    random_inputs,
)
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.reference import evaluate

NAN, INF = math.nan, math.inf
i, k = variables("ik")


@pytest.mark.parametrize("path", corpus_files())
def test_corpus(path):
    function = load_function(path)
    wanted = {name: np.array(values) for name, values in expected(path)["outputs"].items()}
    assert_same_bits(evaluate(function, data_inputs(function)), wanted)


@pytest.mark.parametrize("dtype", ["f64", "f32", "i32"])
def test_matmul_sums_in_order_across_several_batches(dtype):
    function = load_example("matmul", {"M": 41, "N": 43, "K": 47}, dtype)
    inputs = random_inputs(function)
    wanted = np.zeros((41, 43), DTYPES[dtype])
    for column, row in zip(inputs["A"].T, inputs["B"], strict=True):
        wanted += np.outer(column, row)
    assert_same_bits(evaluate(function, inputs), {"C": wanted})


def test_a_thin_chain_with_a_symbolic_size():
    text = """N = 1;
        system ((i) | 0 <= i < N) { s(i) = s(i-1) * 0.5 + x(i) + i; }
        input X[N] region ((i) | 0 <= i < N) : x(i) = X[i];
        input ((i) | i = -1) : s(i) = 0;
        output S[1] ((i) | i = N-1) : S[0] = s(i);"""
    function, x, wanted = parse_function(text, symbolic=["N"]), np.linspace(0, 1, 3000), 0.0
    for position, value in enumerate(x):
        wanted = wanted * 0.5 + value + position
    assert evaluate(function, {"X": x}, {"N": 3000})["S"] == [wanted]
    with pytest.raises(SureError, match="symbolic size 'N' needs a value"):
        evaluate(function, {"X": x})


@pytest.mark.parametrize("copies", [1, 8], ids=["scalars", "arrays"])
@pytest.mark.parametrize(
    ("value", "dtype", "result", "a", "b", "wanted"),
    [
        ("min(a(i), b(i))", "f64", "f64", [0.0, -0.0, NAN], [-0.0, 0.0, 1], [-0.0, -0.0, NAN]),
        ("max(a(i), b(i))", "f32", "f32", [0.0, -0.0, 1], [-0.0, 0.0, NAN], [0.0, 0.0, NAN]),
        ("a(i) + b(i)", "f64", "i32", [-2.9, 1e10, NAN], [0, 0, 0], [-2, 2**31 - 1, 0]),
        ("a(i) * b(i)", "f32", "i32", [2.9, -INF, 2**31], [1, 1, 1], [2, -(2**31), 2**31 - 1]),
        ("abs(a(i) * b(i))", "i32", "i32", [2**16, 2**30, -3], [2**16, 2, 2], [0, -(2**31), 6]),
        ("a(i) / b(i)", "f64", "f64", [1, 0, -1], [0, 0, INF], [INF, NAN, -0.0]),
        ("log(a(i)) + exp(b(i))", "f64", "f64", [0, -1, 1], [0, 0, 1000], [-INF, NAN, INF]),
        ("pow(a(i), b(i))", "f32", "f32", [-8, 0, 2], [0.5, -1, 0.5], [NAN, INF, math.sqrt(2)]),
        ("erf(a(i)) * sinh(b(i))", "f64", "f64", [0.3], [0.7], [math.erf(0.3) * math.sinh(0.7)]),
        ("rsqrt(a(i))", "f32", "f32", [3, 0], [0, 0], [np.float32(1) / np.sqrt(np.float32(3)), INF]),
        ("select(a(i), 1, 2) + ne(b(i), b(i))", "f64", "f64", [NAN, -0.0], [0, NAN], [1, 3]),
        # Rounded once from f64, these would go up. By way of f32 they are ties, and go to even.
        ("a(i) + b(i)", "f64", "f16", [1 + 2**-11], [2**-40], [1]),
        ("a(i) + b(i)", "f64", "bf16", [1 + 2**-8], [2**-40], [1]),
        ("a(i) + b(i) - a(i)", "bf16", "bf16", [256], [1], [1]),
    ],
)
def test_arithmetic(value, dtype, result, a, b, wanted, copies):
    text = f"""N = {len(a) * copies};
        system ((i) | 0 <= i < N) {{ y(i) = {value}; }}
        input A[N] region ((i) | 0 <= i < N) : a(i) = A[i];
        input B[N] region ((i) | 0 <= i < N) : b(i) = B[i];
        output {result} Y[N] region ((i) | 0 <= i < N) : Y[i] = y(i);"""
    inputs = {"A": np.array(a * copies, DTYPES[dtype]), "B": np.array(b * copies, DTYPES[dtype])}
    outputs = evaluate(parse_function(text, dtype=dtype), inputs)
    assert_same_bits(outputs, {"Y": np.array(wanted * copies, DTYPES[result])})


def test_systems_chain_through_an_internal_tensor_that_rounds():
    text = """
        system first ((i) | 0 <= i < 3) { y(i) = x(i-1) + x(i+1); }
        input X[3] fill 256 region ((i) | -1 <= i <= 3) : x(i) = X[i];
        output internal bf16 T[3] region ((i) | 0 <= i < 3) : T[i] = y(i);
        system second ((i) | 0 <= i < 3) { z(i) = -t(i); }
        input region ((i) | 0 <= i < 3) : t(i) = T[i];
        output Y[4] region ((i) | 0 <= i < 3) : Y[i+1] = z(i);"""
    outputs = evaluate(parse_function(text), {"X": np.array([2.0, 1.0, 3.0])})
    assert_same_bits(outputs, {"Y": np.array([0.0, -256, -5, -256])})


def test_the_lexicographically_last_point_wins_across_faces():
    text = """system ((i,j) | 0 <= i,j < 3) { x(i,j) = 10*i + j; }
        output Y[3] ((i,j) | 0 <= j < 3, i = 1) : Y[j] = x(i,j);
        output ((i,j) | 0 <= i < 3, i + j = 2) : Y[j] = x(i,j) + 100;
        output Z[1] ((i,j) | 0 <= i < 3, i + j = 2) : Z[0] = x(i,j);"""
    outputs = evaluate(parse_function(text), {})
    assert (outputs["Y"].tolist(), outputs["Z"].tolist()) == ([120, 111, 12], [20])


def test_an_empty_domain_leaves_the_outputs_to_the_input_faces():
    function = load_example("jacobi2d", {"T": 0})
    inputs = random_inputs(function)
    assert_same_bits(evaluate(function, inputs), {"V": inputs["U"][1:-1, 1:-1]})


def test_a_system_with_no_affine_schedule():
    text = """system ((i) | 0 <= i < 8) { x(i) = x(3*i-7) + 1; }
        input region ((i) | -7 <= i < 15) : x(i) = 100*i;
        output Y[8] region ((i) | 0 <= i < 8) : Y[i] = x(i);"""

    def x(i):
        return x(3 * i - 7) + 1 if 0 <= i < 8 else 100 * i

    assert evaluate(parse_function(text), {})["Y"].tolist() == [x(i) for i in range(8)]


def test_a_narrow_band_costs_its_points_and_not_its_box():
    text = """N = 100000; system ((i,j) | 0 <= i < N, i <= j <= i + 1) { x(i,j) = x(i,j-1) + j; }
        input ((i,j) | 0 <= i < N, j = i - 1) : x(i,j) = 0;
        output Y[N] ((i,j) | 0 <= i < N, j = i + 1) : Y[i] = x(i,j);"""
    np.testing.assert_array_equal(evaluate(parse_function(text), {})["Y"], 2 * np.arange(100000) + 1)


def lean_function(*definitions):
    x, y = (Tensor(name, "f64", (Affine.of(5),)) for name in "XY")
    return Function("lean", (System(("i",), {}, None, (x,), (y,), definitions),), ("X",), ("Y",))


@pytest.mark.parametrize(("ordered", "total"), [(True, 1), (False, 1 + 2.0**-51)])
def test_nested_sums_that_fix_no_order_are_rounded_once(ordered, total):
    zero, one, five = map(Affine.of, (0, 1, 5))
    step = ex.apply("add", ex.Accumulator("k", type="f64"), ex.Read("X", (k,), type="f64"))
    j = Affine.of("j")
    inner = ex.Reduce("k", (j,), (j + 1,), ex.Accumulator("j", type="f64"), step, ordered, type="f64")
    outer = ex.Reduce("j", (zero,), (five,), ex.constant(0, "f64"), inner, ordered, type="f64")
    function = lean_function(Definition("output", "Y", ("i",), Domain.box([i], [one]), outer, (i,)))
    assert evaluate(function, {"X": np.array([1] + [2.0**-53] * 4)})["Y"][0] == total


def test_lean_form_with_a_recursive_ragged_reduction_and_a_kept_output():
    """v(i) = X[i] - v(0) - ... - v(i-1), and the odd elements of Y gain v(i), or v(i+2) if there is one."""
    five = Domain.box([i], [Affine.of(5)])
    step = ex.apply("sub", ex.Accumulator("k", type="f64"), ex.Tap("v", (k,), type="f64"))
    total = ex.Reduce("k", (Affine.of(0),), (i,), ex.Read("X", (i,), type="f64"), step, type="f64")
    near, far = (ex.Tap("v", (index,), type="f64") for index in (i, i + 2))
    gain = ex.choose(Domain.where(Constraint(-i + 2)), far, near)
    odd = five & Domain.where(Constraint(i % 2 - 1, is_equality=True))
    function = lean_function(
        Definition("equation", "v", ("i",), five, total),
        Definition("output", "Y", ("i",), odd, ex.apply("add", ex.Read("Y", (i,), type="f64"), gain), (i,)),
    )
    inputs = {"X": np.array([1.0, 4, 9, 16, 25]), "Y": np.full(5, 100.0)}
    assert evaluate(function, inputs)["Y"].tolist() == [100, 107, 100, 107, 100]
    assert inputs["Y"].tolist() == [100] * 5
    (system,) = function.systems
    zeroed = replace(system, outputs=(replace(system.outputs[0], zeroed=True),))
    assert evaluate(replace(function, systems=(zeroed,)), inputs)["Y"].tolist() == [0, 107, 0, 107, 0]


@pytest.mark.parametrize(
    ("equations", "faces", "message"),
    [
        ("x(i) = x(3-i);", "", r"x\(0\) depends on itself: x\(0\) reads x\(3\) reads x\(0\)"),
        ("x(i) = x(i-1);", "", r"reads x\(-1\), which no equation or input defines"),
        ("x(i) = x(i-1);", "input ((i) | i = -1) : x(i) = 0;" * 2, r"x\(-1\), which two inputs define"),
        ("x(i | i < 3) = 1; x(i | i > 1) = 2;", "", r"two equations define x\(2\)"),
        ("x(i) = 1;", "output ((i) | i = 3) : Y[i-4] = x(i);", r"Y\[-1\] is outside Y\[1\]"),
    ],
)
def test_a_faulty_system_is_refused_with_a_point(equations, faces, message):
    text = f"system ((i) | 0 <= i < 4) {{ {equations} }} output Y[1] ((i) | i = 3) : Y[0] = x(i); {faces}"
    with pytest.raises(SureError, match=f"kernel.sure:1:.*{message}"):
        evaluate(parse_function(text), {})


def test_an_absurd_size_is_refused_before_it_is_allocated():
    function = load_example("matmul", {"M": 10**5, "N": 10**5, "K": 10**5})
    with pytest.raises(SureError, match="too large for the reference evaluator"):
        evaluate(function, {"A": None, "B": None})
