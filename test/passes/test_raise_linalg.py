"""Raised ops compute what upstream's own lowering of them does, in every back end."""

import numpy as np
import pytest

import sure_ir
from support.linalg import (
    assert_runs_as_upstream,
    generalized,
    one_op,
    raised,
    random_arrays,
    shaped,
    static_arguments,
    window,
)
from support.upstream import mlir_opt
from sure_ir.analysis.schedule import find_schedule
from sure_ir.dialects import expressions as ex
from sure_ir.passes.lean import make_lean

pytestmark = pytest.mark.slow

TRANSPOSED = "[affine_map<(i,j,k) -> (k,i)>, affine_map<(i,j,k) -> (j,k)>, affine_map<(i,j,k) -> (i,j)>]"
CONTRACTIONS = {
    "matmul": ("linalg.matmul", (5, 7), (7, 6), (5, 6)),
    "transposed matmul": (f"linalg.matmul indexing_maps = {TRANSPOSED}", (7, 5), (6, 7), (5, 6)),
    "batch_matmul": ("linalg.batch_matmul", (3, 5, 7), (3, 7, 6), (3, 5, 6)),
    "conv_2d": (
        f"linalg.conv_2d_nchw_fchw {window((2, 3), (2, 1))}",
        (2, 3, 12, 11),
        (4, 3, 3, 2),
        (2, 4, 4, 4),
    ),
    "conv_3d": (
        f"linalg.conv_3d_ncdhw_fcdhw {window((1, 2, 2), (2, 1, 2))}",
        (1, 2, 6, 7, 9),
        (3, 2, 2, 3, 3),
        (1, 3, 4, 3, 3),
    ),
}
WINDOWS = {
    "one channel": ("linalg.conv_2d", (6, 7), (3, 2), (4, 6)),
    "depthwise": (f"linalg.depthwise_conv_1d_nwc_wc {window((2,), (3,))}", (1, 20, 2), (4, 2), (1, 6, 2)),
    "pooling": (f"linalg.pooling_nchw_max {window((2, 2), (1, 1))}", (1, 2, 7, 7), (3, 3), (1, 2, 3, 3)),
    "dot": ("linalg.dot", (9,), (9,), ()),
}


def assert_is_plain_contraction(system):
    (output,) = make_lean(system).definitions
    fold = output.body
    while isinstance(fold.step, ex.Reduce):
        assert fold.step.seed == fold.accumulator
        fold = fold.step
    operation, term = fold.split_step()
    assert (operation, term.op, len(ex.reads(term)), ex.taps(output.body)) == ("add", "mul", 2, [])


@pytest.mark.parametrize("case", CONTRACTIONS)
def test_contraction_on_tensors(case):
    op, *shapes = CONTRACTIONS[case]
    text = generalized(one_op(op, *map(shaped, shapes)))
    arguments = static_arguments(text)
    program = assert_runs_as_upstream(text, arguments, arguments[-1:], ["native", "nki-sim"])
    (system,) = program.function.systems
    assert_is_plain_contraction(system)
    schedule = find_schedule(system)
    assert (schedule.kind, schedule.verdict) == ("linear", "legal")
    assert "nc_matmul" in program.emit("nki")


@pytest.mark.parametrize("case", WINDOWS)
def test_operands_that_no_one_index_reuses(case):
    op, *shapes = WINDOWS[case]
    text = generalized(one_op(op, *map(shaped, shapes)))
    arguments = static_arguments(text)
    assert_runs_as_upstream(text, arguments, arguments[-1:], ["reference"])


@pytest.mark.parametrize(
    ("case", "kind"),
    [("matmul", "tensor"), ("conv_2d", "memref"), ("one channel", "tensor")],
)
def test_dynamic_extents(case, kind):
    op, *shapes = (CONTRACTIONS | WINDOWS)[case]
    text = generalized(one_op(op, *(shaped("?" * len(shape), kind=kind) for shape in shapes)))
    arguments = random_arrays(shapes, ["f32"] * 3)
    results = arguments[-1:] if kind == "tensor" else ()
    backends = ["native" if case == "matmul" else "reference"]
    (system,) = assert_runs_as_upstream(text, arguments, results, backends).function.systems
    assert_is_plain_contraction(system)
    assert find_schedule(system).verdict == "legal"


@pytest.mark.parametrize("flags", [(), ("--mlir-print-op-generic",)], ids=["custom", "generic"])
@pytest.mark.parametrize("case", ["matmul", "transposed matmul", "batch_matmul"])
def test_matmuls_need_no_generalizing(case, flags):
    op, *shapes = CONTRACTIONS[case]
    text = one_op(op, *(shaped(s, e, "memref") for s, e in zip(shapes, ("f16", "f16", "f32"), strict=True)))
    text = mlir_opt(text, *flags)
    assert_runs_as_upstream(text, random_arrays(shapes, ("f16", "f16", "f32")), backends=["reference"])


@pytest.mark.parametrize("element", ["f64", "f16", "i32"])
def test_element_types(element):
    op, *shapes = CONTRACTIONS["matmul"]
    text = one_op(op, *(shaped(shape, element, "memref") for shape in shapes))
    assert_runs_as_upstream(text, static_arguments(text))


def torch_module(batch, size, out, taps=3):
    """A padded convolution with a bias, a batch norm and a ReLU, with the weights as constants."""
    random = np.random.default_rng(1)

    def constant(*shape):
        values = random.uniform(0.5, 1.5, shape) - (len(shape) > 1)
        return f'arith.constant dense<"0x{values.astype(np.float32).tobytes().hex()}"> : {shaped(shape)}'

    x, y, channel = shaped((batch, 3, size, size)), shaped((batch, 4, out, out)), shaped((4,))
    padded = shaped((batch, 3, *["?" if size == "?" else size + 2] * 2))
    extents = "\n".join(
        f"""%c{axis} = arith.constant {axis} : index
        %d{axis} = tensor.dim %padded, %c{axis} : {padded}
        %i{axis} = arith.index_cast %d{axis} : index to i64
        %s{axis} = arith.subi %i{axis}, %one : i64
        %q{axis} = arith.floordivsi %s{axis}, %two : i64
        %o{axis} = arith.index_cast %q{axis} : i64 to index"""
        for axis in ((0, 2, 3) if size == "?" else ())
    )
    whole, per_channel = "affine_map<(n,c,h,w) -> (n,c,h,w)>", "affine_map<(n,c,h,w) -> (c)>"
    loops = 'iterator_types = ["parallel", "parallel", "parallel", "parallel"]'
    return f"""
    module attributes {{torch.debug_module_name = "Block"}} {{
      func.func @f(%x: {x}) -> {y} {{
        %false = arith.constant false
        %zero = arith.constant 0.0 : f32
        %eps = arith.constant 1.0e-5 : f64
        %one = arith.constant 1 : i64
        %two = arith.constant 2 : i64
        %weights = {constant(4, 3, taps, taps)}
        %bias = {constant(4)}
        %gamma = {constant(4)}
        %beta = arith.constant dense<0.25> : {channel}
        %mean = {constant(4)}
        %variance = {constant(4)}
        %padded = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {{
        ^bb0(%n: index, %c: index, %h: index, %w: index):
          tensor.yield %zero : f32
        }} : {x} to {padded}
        {extents}
        %empty = tensor.empty({"%d0, %o2, %o3" if extents else ""}) : {y}
        %start = linalg.broadcast ins(%bias : {channel}) outs(%empty : {y}) dimensions = [0, 2, 3]
        %conv = linalg.conv_2d_nchw_fchw {window((2, 2), (1, 1))}
            ins(%padded, %weights : {padded}, {shaped((4, 3, taps, taps))}) outs(%start : {y}) -> {y}
        %inference = arith.cmpi eq, %false, %false : i1
        cf.assert %inference, "training is not supported"
        %norm = linalg.generic {{indexing_maps = [{whole}, {", ".join([per_channel] * 4)}, {whole}], {loops}}}
            ins(%conv, %gamma, %beta, %mean, %variance : {y}, {", ".join([channel] * 4)}) outs(%conv : {y}) {{
        ^bb0(%in: f32, %g: f32, %b: f32, %m: f32, %v: f32, %out: f32):
          %0 = arith.truncf %eps : f64 to f32
          %1 = arith.addf %v, %0 : f32
          %2 = math.rsqrt %1 : f32
          %3 = arith.subf %in, %m : f32
          %4 = arith.mulf %3, %2 : f32
          %5 = arith.mulf %4, %g : f32
          %6 = arith.addf %5, %b : f32
          linalg.yield %6 : f32
        }} -> {y}
        %relu = linalg.generic {{indexing_maps = [{whole}, {whole}], {loops}}}
            ins(%norm : {y}) outs(%empty : {y}) {{
        ^bb0(%in: f32, %out: f32):
          %0 = arith.cmpf ugt, %in, %zero : f32
          %1 = arith.select %0, %in, %zero : f32
          linalg.yield %1 : f32
        }} -> {y}
        return %relu : {y}
      }}
    }}"""


@pytest.mark.parametrize("extents", [(2, 9, 5), "???"], ids=["static", "dynamic"])
def test_a_module_in_the_shape_of_torch_mlir(extents):
    text = generalized(torch_module(*extents))
    assert "tensor.pad" not in raised(text)
    x, y = random_arrays([(2, 3, 9, 9), (2, 4, 5, 5)], ["f32"] * 2)
    program = assert_runs_as_upstream(
        text, [x], [y], ["reference"] if "?" in extents else ["native", "nki-sim"]
    )
    assert_is_plain_contraction(program.function.systems[1])
    assert len(program.function.systems) == 4


def test_a_padded_window_of_two_taps_stays_a_contraction():
    program = sure_ir.parse(raised(generalized(torch_module(1, 8, 5, taps=2))), format="mlir")
    assert_is_plain_contraction(program.function.systems[1])
