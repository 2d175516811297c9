"""linalg as torch-mlir and mlir-opt write it, with no edits."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

import sure_ir
from support import DTYPES
from support.linalg import after, assert_runs_as_upstream, raised, static_arguments, upstream_results
from support.upstream import mlir_opt
from sure_ir.dialects.text import new_context
from sure_ir.passes.raise_linalg import RaiseLinalg

SAMPLES = {
    "avgpool_divisor": lambda: [1.5, 2, 2.5],
    "matmul_cast_signed": lambda a: a @ a,
    "matmul_i8": lambda: [[-20000]],
    "softmax_named": lambda a: softmax(a, axis=1),
    "softmax_unused_argmax": lambda: [[0.5, 0.5, 1]],
    "strided_argument": lambda a: 2 * a,
    "weights_in_global": lambda a: a,
}


def run(text, *arguments, backend="reference"):
    return list(sure_ir.parse(text, format="mlir").compile(backend)(*arguments).values())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample(name):
    text = (Path(__file__).parent / "Inputs" / f"{name}.mlir").read_text()
    arguments = [np.array([[1, -2], [0.5, 3]], np.float32)] * SAMPLES[name].__code__.co_argcount
    for form in (text, mlir_opt(text, "--linalg-generalize-named-ops", "--mlir-print-op-generic")):
        (result,) = run(after(form, RaiseLinalg()), *arguments)
        np.testing.assert_allclose(result, SAMPLES[name](*arguments), rtol=1e-6)


def rows_of(steps, element, count):
    """A function of %a and %b in which row n of the result is the value of the nth step."""
    vector, matrix = f"tensor<{count}x{element}>", f"tensor<{len(steps)}x{count}x{element}>"
    lines = ["%row = linalg.index 0 : index", f"%s0 = arith.select %true, %a, %a : {element}"]
    for n, step in enumerate(steps):
        lines += [step.replace("$", f"%v{n}"), f"%n{n} = arith.constant {n} : index"]
        lines += [f"%is{n} = arith.cmpi eq, %row, %n{n} : index"]
        lines += [f"%s{n + 1} = arith.select %is{n}, %v{n}, %s{n} : {element}"]
    maps = ", ".join(f"affine_map<(r, c) -> ({subscripts})>" for subscripts in ("c", "c", "r, c"))
    body = "\n".join(lines)
    return f"""func.func @f(%x: {vector}, %y: {vector}) -> {matrix} {{
      %true = arith.constant true
      %e = tensor.empty() : {matrix}
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel"]}}
          ins(%x, %y : {vector}, {vector}) outs(%e : {matrix}) {{
      ^bb0(%a: {element}, %b: {element}, %o: {element}):
        {body}
        linalg.yield %s{len(steps)} : {element}
      }} -> {matrix}
      return %r : {matrix}
    }}"""


@pytest.mark.slow
@pytest.mark.parametrize("element", ["i8", "i64"])
def test_integer_arithmetic_and_casts(element):
    binary = "addi subi muli divsi divui remsi remui maxsi maxui minsi minui andi ori xori"
    steps = [f"$ = arith.{op} %a, %b : T" for op in binary.split()]
    steps += [f"$ = math.{op} %a : T" for op in ("absi", "ctpop", "ctlz", "cttz")]
    steps += [
        f"$m = arith.constant 7 : T\n$c = arith.andi %b, $m : T\n$ = arith.{op} %a, $c : T"
        for op in ("shli", "shrsi", "shrui")
    ]
    steps += [
        f"$p = arith.cmpi {test}, %a, %b : T\n$ = arith.{extension} $p : i1 to T"
        for test, extension in (("ult", "extui"), ("uge", "extsi"), ("sle", "extui"))
    ]
    steps += [
        f"$f = arith.{sign}itofp %a : T to f64\n$h = arith.constant 0.25 : f64\n"
        f"$g = arith.mulf $f, $h : f64\n$ = arith.fpto{sign}i $g : f64 to T"
        for sign in "su"
    ]
    limits = np.iinfo(DTYPES[element])
    x = np.array([0, 7, -7, 100, limits.min, limits.max, -1, -100], limits.dtype)
    y = np.array([3, -2, 2, 100, 5, limits.min, limits.max, -3], limits.dtype)
    text = rows_of([step.replace("T", element) for step in steps], element, len(x))
    assert_runs_as_upstream(text, [x, y], [np.zeros((len(steps), len(x)), x.dtype)])


def test_all_of_math():
    unary = """absf acos asin atan atanh asinh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log log10
        log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""
    steps = [f"$ = math.{op} %a : f32" for op in unary.split()]
    steps += [f"$ = {op} %a, %b : f32" for op in ("math.atan2", "math.copysign", "math.powf", "arith.remf")]
    steps += ["$ = math.acosh %b : f32", "$ = math.fma %a, %b, %a : f32"]
    x, y = np.array([[0.5, -0.5, 2.5, 0, np.inf, np.nan], [2, -3, 1.5, 4, 1, 2]], np.float32)
    text = rows_of(steps, "f32", len(x))
    (wanted,) = upstream_results(text, [x, y], [np.zeros((len(steps), len(x)), np.float32)])
    np.testing.assert_allclose(run(raised(text), x, y, backend="native")[0], wanted, rtol=1e-6)


def test_whole_powers():
    steps = [f"$n = arith.constant {n} : i32\n$ = math.fpowi %a, $n : f32, i32" for n in (3, -2)]
    steps += ["$n = arith.fptosi %b : f32 to i32\n$ = math.fpowi %a, $n : f32, i32"]
    x, y = np.array([[0.5, -0.5, -2, 3], [2, -3, 5, 0]], np.float32)
    np.testing.assert_allclose(run(raised(rows_of(steps, "f32", 4)), x, y)[0], [x**3, x**-2, x**y], rtol=1e-6)


MOVES = """func.func @f(%x: tensor<4x6xf32>, %unused: tensor<2xi1>, %y: tensor<2x2xf32>) -> tensor<3x7xf32> {
  %none = tensor.extract_slice %x[0, 0] [0, 6] [1, 1] : tensor<4x6xf32> to tensor<0x6xf32>
  %holed = tensor.insert_slice %y into %x[1, 0] [2, 2] [2, 3] : tensor<2x2xf32> into tensor<4x6xf32>
  %joined = tensor.concat dim(0) %holed, %none, %x
      : (tensor<4x6xf32>, tensor<0x6xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %flat = tensor.collapse_shape %joined [[0, 1]] : tensor<8x6xf32> into tensor<48xf32>
  %some = tensor.extract_slice %flat[3] [21] [2] : tensor<48xf32> to tensor<21xf32>
  %r = tensor.expand_shape %some [[0, 1]] output_shape [3, 7] : tensor<21xf32> into tensor<3x7xf32>
  return %r : tensor<3x7xf32>
}"""


@pytest.mark.parametrize("fuse", [False, True])
def test_slices_concatenations_and_an_unused_argument(fuse):
    x, unused, y = static_arguments(MOVES)
    holed = x.copy()
    holed[1::2, ::3] = y
    (result,) = run(after(MOVES, RaiseLinalg(fuse=fuse)), x, unused, y)
    np.testing.assert_array_equal(result.ravel(), np.concatenate([holed, x]).ravel()[3:45:2])


SCALAR_EXPANSION = """func.func @f(%x: tensor<f32>) -> tensor<1x1xf32> {
  %r = tensor.expand_shape %x [] output_shape [1, 1] : tensor<f32> into tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}"""


def test_a_scalar_is_expanded_though_xdsl_alone_refuses():
    assert run(after(SCALAR_EXPANSION, RaiseLinalg()), np.array(3, "f4"))[0].tolist() == [[3]]
    with pytest.raises(VerifyException):
        Parser(new_context(), SCALAR_EXPANSION).parse_module().verify()


GATHER = """func.func @f(%table: tensor<5xf32>, %keys: tensor<3xi64>) -> tensor<3xf32> {
  %e = tensor.empty() : tensor<3xf32>
  %r = linalg.map ins(%keys : tensor<3xi64>) outs(%e : tensor<3xf32>) (%key: i64, %o: f32) {
    %at = arith.index_cast %key : i64 to index
    %value = tensor.extract %table[%at] : tensor<5xf32>
    linalg.yield %value : f32
  }
  return %r : tensor<3xf32>
}"""


def test_a_gather_checks_its_keys():
    text, table = after(GATHER, RaiseLinalg()), np.arange(10, 15, dtype="f4")
    assert run(text, table, np.array([4, 0, 4]))[0].tolist() == [14, 10, 14]
    with pytest.raises(sure_ir.SureError, match="out of range"):
        run(text, table, np.array([4, 5, 0]), backend="native")
