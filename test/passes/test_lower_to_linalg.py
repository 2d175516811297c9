"""Upstream MLIR accepts, transforms and runs what `--lower-to-linalg` gives."""

import numpy as np
import pytest
from xdsl.dialects import builtin, func
from xdsl.ir import Block, Region

import sure_ir
from support import DTYPES, load_example, parse_function, random_inputs, shape_of
from support.linalg import after, generalized, one_op, shaped, static_arguments, upstream_results, window
from support.upstream import Upstream, lowered, mlir_opt
from sure_ir.dialects.builtin import memref_type
from sure_ir.dialects.sure import build_system
from sure_ir.dialects.text import new_context, print_mlir
from sure_ir.passes.lower_to_linalg import LowerToLinalg
from sure_ir.passes.raise_linalg import RaiseLinalg
from sure_ir.reference import evaluate

pytestmark = pytest.mark.slow

BOX = "((i,j) | 0 <= i < M, 0 <= j < N)"


def pointwise(value, written="Y[i][j]", output="Y[M][N]", header="X[M][N]"):
    return f"""M = 3; N = 4; system {BOX} {{ y(i,j) = 2 * x(i,j); }}
        input {header} region {BOX} : x(i,j) = {value};
        output {output} region {BOX} : {written} = y(i,j);"""


PROGRAMS = {
    "transposed and reversed": pointwise("X[M-1-i][j]", "Y[N-1-j][i]", "Y[N][M]"),
    "a strided slice with a border of zeros": pointwise("X[i][j]", "Y[i+1][2*j]", "Y[M+2][2*N]"),
    "indices as values, and a gather": pointwise("X[i div 2][j mod 2] + i - 3*j"),
    "padding that is not zero": pointwise("X[i-1][j+2] + X[i+1][j]", header="X[M][N] fill 0.5"),
    "a saturating conversion": pointwise("X[i][j] * 3e9", output="i32 Y[M][N]"),
    "an interior": """N = 5; system ((i) | 1 <= i < N-1) { y(i) = x(i-1) - x(i+1); }
        input X[N] region ((i) | 0 <= i < N) : x(i) = X[i];
        output Y[N] region ((i) | 1 <= i < N-1) : Y[i] = y(i);""",
    "Horner's rule, backwards": """N = 5; system ((k) | 0 <= k < N) { p(k) = p(k+1) * 0.5 + c(k); }
        input C[N] region ((k) | 0 <= k < N) : c(k) = C[k];
        input ((k) | k = N) : p(k) = 1;
        output Y[1] ((k) | k = 0) : Y[0] = p(k);""",
}
TILE_AND_VECTORIZE = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %ops = transform.structured.match ops{["linalg.generic"]} in %root
        : (!transform.any_op) -> !transform.any_op
    %tiled, %loops:3 = transform.structured.tile_using_for %ops tile_sizes [TILE]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    %vectors = transform.structured.vectorize_children_and_apply_patterns %f
        : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""


def program(case, **reading):
    if case in PROGRAMS:
        return parse_function(PROGRAMS[case], **reading)
    return load_example(case, **reading)


def assert_close(actual, wanted, tolerance=1e-5):
    assert actual.keys() == wanted.keys()
    for name in wanted:
        got, want = (arrays[name].astype(np.float64) for arrays in (actual, wanted))
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=name)


def on_tensors(function):
    """The one system of `function` as @f, which takes all its tensors and sizes, and returns its outputs."""
    (system,) = function.systems
    types = [memref_type(tensor.element, tensor.extents) for tensor in function.tensors.values()]
    types = [builtin.TensorType(t.element_type, t.shape) for t in types]
    block = Block(arg_types=types + [builtin.IndexType()] * len(function.symbols))
    values = dict(zip((*function.tensors, *function.symbols), block.args, strict=True))
    block.add_op(op := build_system(system, values, values))
    block.add_op(func.ReturnOp(*op.results))
    module = builtin.ModuleOp([func.FuncOp("f", (block.arg_types, op.result_types), Region(block))])
    return print_mlir(module, new_context())


def assert_agrees_in_both_forms(function, all_sizes=(None,)):
    text = lowered(function, LowerToLinalg())
    assert "sure." not in text
    memrefs, tensors = Upstream(text), Upstream(after(on_tensors(function), LowerToLinalg()))
    for sizes in all_sizes:
        inputs = random_inputs(function, sizes=sizes)
        wanted = evaluate(function, inputs, sizes)
        assert_close(memrefs.run(function, inputs, sizes), wanted)
        arrays = {n: np.full(shape_of(t, sizes), 7, DTYPES[t.element]) for n, t in function.tensors.items()}
        results = {name: arrays[name].copy() for name in function.outputs}
        given = (sizes[name] for name in function.symbols)
        tensors.call("f", *(arrays | inputs).values(), *given, *results.values())
        assert_close(results, wanted)
    return text


@pytest.mark.parametrize("case", [*PROGRAMS, "gemm", "dot", "swap", "softmax", "max_pool", "conv2d_channels"])
def test_the_ops_compute_the_equations(case):
    assert_agrees_in_both_forms(program(case))


def test_a_padded_convolution_is_one_contraction_without_tests():
    sizes = {"B": 2, "D": 5, "H": 6, "W": 7, "STRIDE": 2, "DILATION": 2, "PAD": 2}
    text = assert_agrees_in_both_forms(program("conv3d", params=sizes))
    assert (text.count("linalg.generic"), text.count('"reduction"'), "scf." in text) == (2, 4, False)


@pytest.mark.parametrize(
    ("case", "symbols"),
    [
        ("matmul", "MNK"),
        ("conv3d", "BCH"),
        ("an interior", "N"),
        ("a strided slice with a border of zeros", "MN"),
    ],
)
def test_symbolic_sizes(case, symbols):
    all_sizes = [dict(zip(symbols, values, strict=False)) for values in ((1, 1, 1), (2, 3, 1), (5, 2, 4))]
    assert_agrees_in_both_forms(program(case, symbolic=tuple(symbols)), all_sizes)


@pytest.mark.parametrize(("case", "symbols"), [("gemm", ""), ("softmax", ""), ("matmul", "MNK")])
def test_a_function_on_tensors_takes_its_inputs_and_returns_its_outputs(case, symbols):
    whole = sure_ir.Program(function := program(case, symbolic=tuple(symbols)))
    text, sizes = whole.emit("linalg", tensors=True, name="f"), dict(zip(symbols, (2, 3, 5), strict=False))
    assert "memref" not in text
    inputs = random_inputs(function, sizes=sizes)
    wanted = evaluate(function, inputs, sizes)
    results = {name: np.full_like(array, 7) for name, array in wanted.items()}
    given = (inputs[name] for name in (*function.inputs, *whole.signature.updated))
    Upstream(text).call("f", *given, *results.values())
    assert_close(results, wanted)


def test_several_systems_in_16_bits():
    mode = sure_ir.ops.BatchNormMode.TRAINING
    layer = sure_ir.ops.conv3d_program(
        (1, 2, 3, 3, 3), (2, 2, 2, 2, 3), "f16", batch_norm_mode=mode, padding=(1,) * 6
    )
    text, inputs = layer.emit("linalg"), random_inputs(layer.function)
    assert "sure." not in text
    assert_close(Upstream(text).run(layer.function, inputs), evaluate(layer.function, inputs, None), 2e-3)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_a_raised_op_comes_back_as_one_op(kind):
    op = f"linalg.conv_2d_nchw_fchw {window((2, 1), (1, 2))}"
    text = generalized(
        one_op(op, *(shaped(s, kind=kind) for s in ((1, 3, 8, 9), (4, 3, 3, 2), (1, 4, 3, 7))))
    )
    again, arguments = after(text, RaiseLinalg(), LowerToLinalg()), static_arguments(text)
    results = arguments[-1:] if kind == "tensor" else ()
    assert again.count("linalg.generic") == 1
    np.testing.assert_array_equal(*(upstream_results(t, arguments, results) for t in (again, text)))


def transformed(text, tile):
    script = TILE_AND_VECTORIZE.replace("TILE", tile)
    body = text.removeprefix("builtin.module {").rstrip().removesuffix("}")
    module = script.replace("{transform.with_named_sequence} {", "{transform.with_named_sequence} {" + body)
    return mlir_opt(module, "--transform-interpreter", "--symbol-dce", "--canonicalize")


def runnable(text):
    without_script = text[: text.index("transform.named_sequence")] + "}"
    lowering = (
        "--lower-vector-multi-reduction",
        "--convert-vector-to-scf=full-unroll",
        "--expand-strided-metadata",
    )
    return mlir_opt(without_script, *lowering, "--convert-vector-to-llvm")


def test_upstream_tiles_and_vectorizes_a_matmul():
    function = program("matmul", params={"M": 8, "N": 16, "K": 12}, dtype="f32")
    text, inputs = transformed(lowered(function, LowerToLinalg()), "4, 8, 4"), random_inputs(function)
    assert (text.count("scf.for"), "vector.contract" in text, "linalg.yield" in text) == (3, True, False)
    assert_close(Upstream(runnable(text)).run(function, inputs), evaluate(function, inputs, None))


def test_upstream_tiles_a_strided_convolution():
    function = program("conv3d", params={"B": 2, "F": 3, "D": 7, "STRIDE": 2})
    text, inputs = transformed(lowered(function, LowerToLinalg()), "1, 2, 3"), random_inputs(function)
    assert "scf.for" in text
    assert_close(Upstream(runnable(text)).run(function, inputs), evaluate(function, inputs, None))
