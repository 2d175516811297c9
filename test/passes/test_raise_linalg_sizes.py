"""Dynamic sizes: an operand that is too short is an error at the call, and nothing is read in its place."""

import numpy as np
import pytest

import sure_ir
from support.linalg import assert_runs_as_upstream, one_op, raised, random_arrays, shaped, window

ANY = shaped("?")
PADDED = f"""func.func @f(%x: {ANY}, %w: {ANY}, %y: {ANY}) -> {ANY} {{
  %c = arith.constant 0.5 : f32
  %p = tensor.pad %x low[1] high[1] {{
  ^bb0(%i: index):
    tensor.yield %c : f32
  }} : {ANY} to {ANY}
  %r = linalg.conv_1d ins(%p, %w : {ANY}, {ANY}) outs(%y : {ANY}) -> {ANY}
  return %r : {ANY}
}}"""
TWICE = f"""func.func @f(%x: {ANY}, %v: {ANY}, %w: {ANY}, %y: {ANY}) -> {ANY} {{
  %s = linalg.conv_1d ins(%x, %v : {ANY}, {ANY}) outs(%y : {ANY}) -> {ANY}
  %r = linalg.conv_1d ins(%x, %w : {ANY}, {ANY}) outs(%s : {ANY}) -> {ANY}
  return %r : {ANY}
}}"""
STRIDED = f"linalg.conv_1d_ncw_fcw {window((2,), (1,))}"
WINDOWS = {
    "all dynamic": (one_op("linalg.conv_1d", ANY, ANY, ANY), [(6,), (3,), (4,)]),
    "a fixed image": (one_op("linalg.conv_1d", shaped([6]), shaped([3]), ANY), [(6,), (3,), (4,)]),
    "a stride": (
        one_op(STRIDED, shaped([1, 1, "?"]), shaped([1, 1, 3]), shaped([1, 1, "?"])),
        [(1, 1, 9), (1, 1, 3), (1, 1, 4)],
    ),
    "a pad": (PADDED, [(4,), (3,), (4,)]),
    "two windows": (TWICE, [(6,), (2,), (3,), (4,)]),
}


def with_more_results(shapes, count):
    return [*shapes[:-1], (*shapes[-1][:-1], shapes[-1][-1] + count)]


@pytest.mark.slow
@pytest.mark.parametrize("case", WINDOWS)
def test_a_window_must_stay_inside_its_operand(case):
    text, shapes = WINDOWS[case]
    assert "fill 0 " not in raised(text).replace(",", " ")
    for fitting in (shapes, with_more_results(shapes, -2)):
        arguments = random_arrays(fitting, ["f32"] * len(shapes))
        program = assert_runs_as_upstream(text, arguments, arguments[-1:], ["reference"])
    too_many = random_arrays(with_more_results(shapes, 1), ["f32"] * len(shapes))
    for backend in ("reference", "native") if case == "all dynamic" else ("reference",):
        with pytest.raises(sure_ir.SureError, match="margin"):
            program.compile(backend)(*too_many)


def test_batches_that_turn_out_equal_are_one_size():
    p, q, flat, r = (shaped(s) for s in ("?234", "?243", "?33", "?233"))
    text = f"""func.func @f(%p: {p}, %q: {q}) -> {r} {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %zero = arith.constant 0.0 : f32
      %np = tensor.dim %p, %c0 : {p}
      %nq = tensor.dim %q, %c0 : {q}
      %n = arith.maxui %np, %nq : index
      %pp = tensor.collapse_shape %p [[0, 1], [2], [3]] : {p} into tensor<?x3x4xf32>
      %qq = tensor.collapse_shape %q [[0, 1], [2], [3]] : {q} into tensor<?x4x3xf32>
      %rows = arith.muli %n, %c2 : index
      %e = tensor.empty(%rows) : {flat}
      %z = linalg.fill ins(%zero : f32) outs(%e : {flat}) -> {flat}
      %y = linalg.batch_matmul ins(%pp, %qq : tensor<?x3x4xf32>, tensor<?x4x3xf32>)
          outs(%z : {flat}) -> {flat}
      %back = arith.divui %rows, %c2 : index
      %r = tensor.expand_shape %y [[0, 1], [2], [3]] output_shape [%back, 2, 3, 3] : {flat} into {r}
      return %r : {r}
    }}"""
    *arguments, result = random_arrays([(3, 2, 3, 4), (3, 2, 4, 3), (3, 2, 3, 3)], ["f32"] * 3)
    program = assert_runs_as_upstream(text, arguments, [result], ["reference"])
    assert program.signature.sizes == ("N",)


def test_an_asserted_inequality_is_checked_at_the_call():
    text = f"""func.func @f(%x: {ANY}) -> tensor<2xf32> {{
      %c0 = arith.constant 0 : index
      %c5 = arith.constant 5 : index
      %n = tensor.dim %x, %c0 : {ANY}
      %long = arith.cmpi sgt, %n, %c5 : index
      cf.assert %long, "too short"
      %r = tensor.extract_slice %x[1] [2] [2] : {ANY} to tensor<2xf32>
      return %r : tensor<2xf32>
    }}"""
    kernel = sure_ir.parse(raised(text), format="mlir").compile("reference")
    np.testing.assert_array_equal(kernel(np.arange(6, dtype="f4"))["r"], [1, 3])
    with pytest.raises(sure_ir.SureError, match="margin"):
        kernel(np.arange(5, dtype="f4"))
