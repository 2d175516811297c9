"""Both loop lowerings, run through upstream MLIR."""

import re

import numpy as np
import pytest

import support
from support import assert_same_bits, load_example, load_function, parse_function, random_inputs
from support.upstream import BothLowerings, Upstream, lowered, mlir_opt, run_upstream
from sure_ir.diagnostics import Source
from sure_ir.dialects.sure import read_function
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.passes.assign_schedule import AssignSchedule
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.passes.pipeline import run_passes
from sure_ir.passes.plan_loops import PlanLoops
from sure_ir.reference import evaluate

both = pytest.mark.parametrize("lowering", [LowerToAffine, LowerToScf], ids=["affine", "scf"])


def example(stem, symbolic=(), **params):
    return load_example(stem, params, symbolic=symbolic)


def inputs_for(function, sizes=None):
    inputs = random_inputs(function, sizes=sizes)
    return {"A": inputs["A"] @ inputs["A"].T} if function.name == "cholesky" else inputs


def parsed(text):
    return parse_mlir(Source("test.mlir", text), new_context())


def lowered_text(text, *passes):
    module, context = parsed(text), new_context()
    run_passes(passes, context, module)
    return print_mlir(module, context)


@pytest.mark.slow
@pytest.mark.parametrize("path", support.corpus_files())
def test_the_corpus_gives_its_recorded_outputs(path):
    function = load_function(path)
    outputs = BothLowerings(function).run(support.data_inputs(function))
    wanted = support.expected(path)["outputs"]
    assert outputs.keys() == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_allclose(outputs[name].ravel(), np.ravel(values), rtol=1e-12, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stem", "params", "tile", "lowering"),
    [
        ("matmul", {"M": 7, "N": 10, "K": 9}, (2, 3, 4), LowerToAffine),
        ("matmul", {"M": 1, "N": 1, "K": 1}, (2, 3, 4), LowerToScf),
        ("conv2d", {"N": 7}, (4, 3, 3, 2), LowerToScf),
        ("cholesky", {"N": 9}, (4, 3, 2), LowerToAffine),
        ("trsolve", {"N": 9}, (2, 3), LowerToScf),
        ("dtw", {"M": 11, "N": 8}, (3, 5), LowerToAffine),
        ("jacobi2d", {"T": 3, "N": 9}, (1, 4, 5), LowerToAffine),
        ("seidel", {"T": 3, "N": 7}, (2, 3, 100), LowerToAffine),
        ("softmax", {"M": 5, "N": 7}, (2, 3), LowerToScf),
        ("smith_waterman", {"M": 7, "N": 6}, (4, 3), LowerToScf),
    ],
)
def test_tiles_keep_every_bit(stem, params, tile, lowering):
    function = example(stem, **params)
    inputs = inputs_for(function)
    assert_same_bits(run_upstream(function, inputs, lowering(tile)), evaluate(function, inputs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stem", "symbols", "lowering"),
    [
        ("matmul", "MNK", LowerToAffine((2, 3, 4))),
        ("conv2d_channels", "NCF", LowerToAffine()),
        ("cholesky", "N", LowerToScf()),
        ("jacobi2d", "TN", LowerToAffine()),
        ("jacobi2d", "TN", LowerToScf((2, 3, 4))),
        ("dtw", "MN", LowerToScf()),
    ],
)
def test_one_lowering_serves_every_symbolic_size(stem, symbols, lowering):
    function = example(stem, symbolic=list(symbols))
    compiled = Upstream(lowered(function, lowering))
    random = np.random.default_rng(0)
    for values in [[1] * len(symbols), *random.integers(1, 10, (9, len(symbols))).tolist()]:
        sizes = dict(zip(symbols, values, strict=True))
        inputs = inputs_for(function, sizes)
        assert_same_bits(compiled.run(function, inputs, sizes), evaluate(function, inputs, sizes))


@pytest.mark.parametrize(
    ("stem", "schedule", "tile"),
    [
        ("matmul", AssignSchedule(), ()),
        ("matmul", AssignSchedule(), (2, 2, 2)),
        ("conv2d", AssignSchedule(timing="cell"), ()),
        ("dtw", AssignSchedule(timing="cell"), ()),
        ("cholesky", AssignSchedule(), ()),
    ],
)
def test_loops_that_follow_a_schedule(stem, schedule, tile):
    function = example(stem)
    inputs = inputs_for(function)
    outputs = run_upstream(function, inputs, schedule, LowerToAffine(tile))
    assert_same_bits(outputs, evaluate(function, inputs))


@pytest.mark.parametrize("tile", [(), (2, 3)])
def test_a_recurrence_that_no_single_index_can_run(tile):
    function = parse_function("""
        N = 6;
        system ((i,j) | 0 <= i,j < N) { x(i,j) = x(i-1,j+1) - 0.5 * x(i+1,j-2); }
        input X[N+2][N+3] region ((i,j) | -1 <= i <= N, -2 <= j <= N) : x(i,j) = X[i+1][j+2];
        output Y[N][N] region ((i,j) | 0 <= i,j < N) : Y[i][j] = x(i,j);
    """)
    BothLowerings(function, tile).assert_agree_with_reference()


@both
def test_the_output_parses_back_and_upstream_accepts_it(lowering):
    custom = lowered(example("seidel", symbolic=["T", "N"]), lowering())
    generic = print_mlir(parsed(custom), new_context(), generic=True)
    assert print_mlir(parsed(generic), new_context()) == custom
    assert mlir_opt(generic) == mlir_opt(custom)


@pytest.mark.parametrize("stem", ["conv2d", "cholesky", "jacobi2d"])
def test_the_output_differs_between_sizes_only_in_its_numbers(stem):
    small, large = (re.sub(r"\d+", "", lowered(example(stem, N=n), LowerToAffine())) for n in (4, 100_000))
    assert small == large


def test_a_printed_plan_is_lowered_as_it_stands():
    function = example("dtw", M=9, N=9)
    planned = lowered(function, PlanLoops((2, 4)))
    assert lowered_text(planned, LowerToScf()) == lowered(function, LowerToScf((2, 4)))


def test_names_that_mean_something_elsewhere():
    function = parse_function(
        """
        floor = 5;
        system ((c0,p0) | 0 <= c0,p0 < floor) { S0(c0,p0) = S0(c0-1,p0) + S0(c0,p0-1) + c0; }
        input index[floor+1] region ((c0,p0) | -1 <= c0,p0 < floor) : S0(c0,p0) = index[p0+1];
        output S0_[floor] ((c0,p0) | c0 = floor-1, 0 <= p0 < floor) : S0_[p0] = S0(c0,p0);
        """,
        symbolic=["floor"],
    )
    BothLowerings(function, (2, 3)).assert_agree_with_reference(sizes={"floor": 5})


def updating(*definitions):
    """A function that rewrites the 4 x 4 output O, whose initial value the definitions may read."""
    text = f"""
        func.func @update(%O: memref<4x4xf64>) {{
          sure.system (i, j) lean ins() outs(%O : memref<4x4xf64> as O[4, 4]) {{ {" ".join(definitions)} }}
          func.return
        }}"""
    return read_function(parsed(text).body.block.first_op)


def moved(element, points="0 <= i < 4, 0 <= j < 4"):
    return f"""sure.output O[i, j] from (i, j) where ({points}) {{
        %old = sure.read O[{element}] : f64
        %new = arith.addf %old, %old : f64
        sure.yield %new : f64 }}"""


@pytest.mark.parametrize(
    ("definition", "needs_copy"),
    [
        (moved("i, j"), False),
        (moved("i - 1, j", "1 <= i < 4, 0 <= j < 4"), False),
        (moved("j, i"), True),
        (moved("i, 3 - j"), True),
    ],
    ids=["same", "shifted", "transposed", "mirrored"],
)
def test_an_initial_value_is_read_before_it_is_overwritten(definition, needs_copy):
    function = updating(definition)
    loops = BothLowerings(function)
    assert ("memref.alloc(" in loops.text) == needs_copy
    loops.assert_agree_with_reference({"O": np.arange(16.0).reshape(4, 4)})


ON_TENSORS = """
    func.func @running(%x: tensor<?xf64>, %y: tensor<?xf64>, %n: index) -> tensor<?xf64> {
      %result = sure.system (i) [N = %n] lean
          ins(%x : tensor<?xf64> as X[N]) outs(%y : tensor<?xf64> as Y[N]) {
        sure.output Y[i] from (i) where (START <= i < N) {
          %zero = arith.constant 0.0 : f64
          %sum = sure.reduce k from (0) to (i + 1) with %acc = %zero : f64 {
            %term = sure.read X[k] : f64
            %next = arith.addf %acc, %term : f64
            sure.yield %next : f64
          }
          sure.yield %sum : f64
        }
      }
      func.return %result : tensor<?xf64>
    }"""


@both
@pytest.mark.parametrize("start", [0, 2])
def test_a_system_on_tensors_keeps_its_signature_and_its_operands(lowering, start):
    text = lowered_text(ON_TENSORS.replace("START", str(start)), lowering())
    assert "(%x: tensor<?xf64>, %y: tensor<?xf64>, %n: index) -> tensor<?xf64>" in text
    assert ("memref.copy" in text) == (start > 0)
    x, y, result = np.arange(1.0, 6.0), np.full(5, -1.0), np.zeros(5)
    Upstream(text).call("running", x, y, 5, result)
    assert result.tolist() == [-1] * start + [1, 3, 6, 10, 15][start:]
    assert y.tolist() == [-1] * 5
