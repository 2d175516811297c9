"""What stands in and around the body of a raised op, against upstream's lowering."""

import numpy as np
import pytest

import sure_ir
from support.linalg import assert_runs_as_upstream, generalized, raised, random_arrays, static_arguments

V, M, R = "tensor<8xf32>", "tensor<3x4xf32>", "tensor<3xf32>"
ALL, ROWS = "affine_map<(i,j) -> (i,j)>", "affine_map<(i,j) -> (i)>"
ALONG_ROWS = 'iterator_types = ["parallel", "reduction"]'
PREDICATES = [
    "false",
    "ord",
    "uno",
    *(o + c for o in "ou" for c in ("eq", "gt", "ge", "lt", "le", "ne")),
    "true",
]


def binary(body):
    return f"""func.func @f(%x: {V}, %y: {V}) -> {V} {{
      %e = tensor.empty() : {V}
      %r = linalg.map ins(%x, %y : {V}, {V}) outs(%e : {V}) (%a: f32, %b: f32, %unused: f32) {{
        {body}
        linalg.yield %z : f32
      }}
      return %r : {V}
    }}"""


def all_predicates():
    """Each comparison gives one bit of the result."""
    lines = ["%two = arith.constant 2.0 : f32", "%s0 = arith.constant 0.0 : f32"]
    for n, name in enumerate(PREDICATES):
        total = "%z" if name == PREDICATES[-1] else f"%s{n + 1}"
        lines += [f"%c{n} = arith.cmpf {name}, %a, %b : f32", f"%bit{n} = arith.uitofp %c{n} : i1 to f32"]
        lines += [f"%d{n} = arith.mulf %s{n}, %two : f32", f"{total} = arith.addf %d{n}, %bit{n} : f32"]
    return "\n".join(lines)


BODIES = {
    "predicates": all_predicates(),
    "maxnumf": "%z = arith.maxnumf %a, %b : f32",
    "logic": """%p = arith.cmpf olt, %a, %b : f32
        %i = linalg.index 0 : index
        %c = arith.constant 3 : index
        %q = arith.cmpi sgt, %i, %c : index
        %n = arith.cmpf uno, %a, %b : f32
        %x1 = arith.xori %p, %q : i1
        %x2 = arith.ori %x1, %n : i1
        %x3 = arith.andi %x2, %q : i1
        %z = arith.select %x3, %a, %b : f32""",
    "an index as a value and as a subscript": """%i = linalg.index 0 : index
        %j = affine.apply affine_map<(i) -> (7 - i)>(%i)
        %mirrored = tensor.extract %y[%j] : tensor<8xf32>
        %wide = arith.index_cast %j : index to i64
        %real = arith.sitofp %wide : i64 to f32
        %z = arith.addf %real, %mirrored : f32""",
}


@pytest.mark.parametrize("case", BODIES)
def test_bodies(case):
    x = np.array([1, 2, 3, np.nan, 1, np.nan, np.inf, -2], np.float32)
    y = np.array([2, 2, 1, 1, np.nan, np.nan, np.inf, 5], np.float32)
    assert_runs_as_upstream(generalized(binary(BODIES[case])), [x, y], [x], ["reference"])


MODULES = {
    "two results that read each other": f"""func.func @f(%x: {M}) -> ({R}, tensor<3xi32>) {{
      %least = arith.constant dense<0xFF800000> : {R}
      %none = arith.constant -1 : i32
      %e = tensor.empty() : tensor<3xi32>
      %first = linalg.fill ins(%none : i32) outs(%e : tensor<3xi32>) -> tensor<3xi32>
      %r:2 = linalg.generic {{indexing_maps = [{ALL}, {ROWS}, {ROWS}], {ALONG_ROWS}}}
          ins(%x : {M}) outs(%least, %first : {R}, tensor<3xi32>) {{
      ^bb0(%a: f32, %best: f32, %at: i32):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i32
        %wins = arith.cmpf ogt, %a, %best : f32
        %value = arith.maximumf %a, %best : f32
        %place = arith.select %wins, %here, %at : i32
        linalg.yield %value, %place : f32, i32
      }} -> ({R}, tensor<3xi32>)
      return %r#0, %r#1 : {R}, tensor<3xi32>
    }}""",
    "a pad and a fill that are returned": f"""func.func @f(%x: tensor<1x2xf32>) -> ({M}, {R}) {{
      %c = arith.constant 1.5 : f32
      %p = tensor.pad %x low[2, 1] high[0, 1] {{
      ^bb0(%i: index, %j: index):
        tensor.yield %c : f32
      }} : tensor<1x2xf32> to {M}
      %e = tensor.empty() : {R}
      %f = linalg.fill ins(%c : f32) outs(%e : {R}) -> {R}
      return %p, %f : {M}, {R}
    }}""",
    "reshapes around a linear layer": f"""
    func.func @f(%x: tensor<3x2x2xf32>, %w: tensor<4x4xf32>) -> tensor<3x2x2xf32> {{
      %flat = tensor.collapse_shape %x [[0], [1, 2]] : tensor<3x2x2xf32> into {M}
      %zeros = arith.constant dense<0.0> : {M}
      %p = linalg.matmul ins(%flat, %w : {M}, tensor<4x4xf32>) outs(%zeros : {M}) -> {M}
      %r = tensor.expand_shape %p [[0], [1, 2]] output_shape [3, 2, 2] : {M} into tensor<3x2x2xf32>
      return %r : tensor<3x2x2xf32>
    }}""",
}
RESULTS = {
    "two results that read each other": ([(3,), (3,)], ["f32", "i32"]),
    "a pad and a fill that are returned": ([(3, 4), (3,)], ["f32", "f32"]),
    "reshapes around a linear layer": ([(3, 2, 2)], ["f32"]),
}


@pytest.mark.parametrize("case", MODULES)
def test_modules(case):
    text = generalized(MODULES[case])
    backends = ["reference"] + ["nki-sim"] * ("i32" not in text)
    assert_runs_as_upstream(text, static_arguments(text), random_arrays(*RESULTS[case]), backends)


def test_a_diagonal_is_written_and_the_rest_kept():
    text = """func.func @f(%x: memref<3xf32>, %y: memref<3x3xf32>) {
      %one = arith.constant 1.0 : f32
      linalg.fill ins(%one : f32) outs(%y : memref<3x3xf32>)
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
          iterator_types = ["parallel"]}
          ins(%x : memref<3xf32>) outs(%y : memref<3x3xf32>) {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      }
      return
    }"""
    arguments = static_arguments(text)
    assert_runs_as_upstream(text, arguments, given=arguments[:1])


def test_a_memref_is_updated_in_place():
    square = "memref<3x4xf32>"
    text = generalized(f"""func.func @f(%x: {square}, %y: {square}) {{
      linalg.add ins(%y, %x : {square}, {square}) outs(%y : {square})
      linalg.mul ins(%y, %y : {square}, {square}) outs(%y : {square})
      return
    }}""")
    assert_runs_as_upstream(text, static_arguments(text))


@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_scalar_arguments(kind):
    matrix, vector = f"{kind}<3x4xf32>", f"{kind}<3xf32>"
    named, gives = ("%{} = ", f"-> {vector}") if kind == "tensor" else ("", "")
    text = f"""func.func @f(%x: {matrix}, %scale: f32, %start: f32, %y: {vector}) {gives} {{
      %square = arith.mulf %start, %start : f32
      {named.format("s")}linalg.fill ins(%start : f32) outs(%y : {vector}) {gives}
      {named.format("r")}linalg.generic {{indexing_maps = [{ALL}, affine_map<(i,j) -> ()>, {ROWS}],
          {ALONG_ROWS}}}
          ins(%x, %scale : {matrix}, f32) outs({"%s" if gives else "%y"} : {vector}) {{
      ^bb0(%a: f32, %factor: f32, %sum: f32):
        %0 = arith.mulf %a, %factor : f32
        %1 = arith.addf %0, %square : f32
        %2 = arith.addf %sum, %1 : f32
        linalg.yield %2 : f32
      }} {gives}
      return {f"%r : {vector}" if gives else ""}
    }}"""
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    kernel = sure_ir.parse(raised(text), format="mlir").compile()
    np.testing.assert_array_equal(
        kernel(x, np.float32(2), np.float32(3))["y" if not gives else "r"], 3 + (2 * x + 9).sum(1)
    )


def test_extents_that_turn_out_equal_are_one_size():
    t = "tensor<?xf32>"
    text = generalized(f"""func.func @f(%x: {t}, %y: {t}) -> {t} {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : {t}
      %m = tensor.dim %y, %c0 : {t}
      %same = arith.cmpi eq, %n, %m : index
      cf.assert %same, "mismatched size"
      %e = tensor.empty(%n) : {t}
      %f = tensor.empty(%m) : {t}
      %a = linalg.abs ins(%x : {t}) outs(%e : {t}) -> {t}
      %b = linalg.negf ins(%y : {t}) outs(%f : {t}) -> {t}
      %r = linalg.add ins(%a, %b : {t}, {t}) outs(%e : {t}) -> {t}
      return %r : {t}
    }}""")
    x, y = random_arrays([(5,), (5,)], ["f32"] * 2)
    program = assert_runs_as_upstream(text, [x, y], [x], ["reference"])
    assert len(program.function.symbols) == 1
    with pytest.raises(sure_ir.SureError, match="arg1"):
        program.compile("reference")(x, y[:4])
    with pytest.raises(sure_ir.SureError, match="assert' cannot be checked"):
        sure_ir.parse(raised(text.replace("cmpi eq", "cmpi slt")), format="mlir")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 5), (2, 5), (4, 2)])
def test_a_reduction_that_is_empty_at_some_sizes(shape):
    t, total = "tensor<?x?xf32>", "tensor<f32>"
    text = generalized(f"""func.func @f(%x: {t}, %w: tensor<3x3xf32>) -> {total} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %one = arith.constant 1.0 : f32
      %h = tensor.dim %x, %c0 : {t}
      %v = tensor.dim %x, %c1 : {t}
      %m = arith.subi %h, %c2 : index
      %n = arith.subi %v, %c2 : index
      %e = tensor.empty(%m, %n) : {t}
      %ones = linalg.fill ins(%one : f32) outs(%e : {t}) -> {t}
      %conv = linalg.conv_2d ins(%x, %w : {t}, tensor<3x3xf32>) outs(%ones : {t}) -> {t}
      %start = arith.constant dense<0.5> : {total}
      %r = linalg.reduce {{ arith.addf }} ins(%conv : {t}) outs(%start : {total}) dimensions = [0, 1]
      return %r : {total}
    }}""")
    *arguments, result = random_arrays([shape, (3, 3), ()], ["f32"] * 3)
    assert_runs_as_upstream(text, arguments, [result], ["reference"])
