"""Faults that the long run has found, each cut down to a small program."""

import re
from dataclasses import replace
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from xdsl.ir import Block

import sure_ir
from fuzz.machines import lowered_for_a_small_processor
from support import EXAMPLES, assert_same_bits, load_example, parse_function, random_inputs
from support.cpu import Lowered
from support.guarded import GuardedKernel
from support.upstream import BothLowerings
from sure_ir import limits
from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.planning import fallback
from sure_ir.analysis.planning.ordering import order_loops
from sure_ir.analysis.schedule import check_tau
from sure_ir.analysis.sets import bounded
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.signature_attribute import signature_of
from sure_ir.dialects.stage.model import Choice
from sure_ir.passes.lean import make_lean
from sure_ir.passes.plan_loops import plan
from sure_ir.reference import evaluate
from sure_ir.targets.cpu.host import host_cpu
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.loops import nest
from sure_ir.targets.loops.coverage import coverage_faults
from sure_ir.targets.loops.nest import Guard, loop_nest

pytestmark = pytest.mark.slow


def test_a_remainder_as_a_loop_bound_survives_upstream_folding():
    points = "((i,j) | 1 <= i < 8, i mod 2 <= j < 3)"
    text = f"system {points} {{ x(i,j) = i + 10*j; }} output Y[8][3] region {points} : Y[i][j] = x(i,j);"
    BothLowerings(parse_function(text)).assert_agree_with_reference()


def test_a_tile_loop_may_be_both_reversed_and_skewed():
    function = parse_function("""
        system ((i,j) | 0 <= i,j < 6) { x(i,j) = x(i-1,j-4) - x(i,j+1) + x(i-1,j+1); }
        input region ((i,j) | -5 <= i,j < 11) : x(i,j) = i + j / 3;
        output Y[6][6] region ((i,j) | 0 <= i,j < 6) : Y[i][j] = x(i,j);
    """)
    BothLowerings(function, (2, 2)).assert_agree_with_reference()


def test_a_tile_loop_may_slant_along_an_index_that_is_not_tiled():
    function = parse_function("""
        system ((i,j,k) | 0 <= 2*k - i, 2*k - i < 19, 0 <= j < 19, 0 <= k < 2) {
            x(i,j,k | j > k) = x(i+4,j-2,k+1) + 1;
            x(i,j,k | k >= j) = x(i+3,j-1,k+1) + x(i-2,j,k-1) - x(i+2,j,k);
        }
        input region ((i,j,k) | -22 <= i,j < 22, -1 <= k <= 2) : x(i,j,k) = i + j / 3 + k / 7;
        output Y[19][19] ((i,j,k) | -16 <= i <= 2, 0 <= j < 19, k = 1) : Y[j][i+16] = x(i,j,k) * x(i+2,j,k+1);
    """)
    BothLowerings(function, (2, 2, 4)).assert_agree_with_reference()


@pytest.mark.parametrize("size", [17, 33])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_a_last_lane_of_bf16_is_stored_alone(size, vector_bytes):
    """The result ends at a guard page, so a store that is too wide is a fault."""
    points = f"((i,j) | 0 <= i < 9, 0 <= j < {size})"
    function = parse_function(f"""type bf16;
        system {points} {{ y(i,j) = x(i,j) * x(i,j) + 1; }}
        input X[9][{size}] region {points} : x(i,j) = X[i][j];
        output Y[9][{size}] region {points} : Y[i][j] = y(i,j);
    """)
    Lowered(function, vector_bytes=vector_bytes).by("masks").check()


def test_nested_guards_do_not_exhaust_the_proof_of_coverage():
    points = "((i) | 0 <= i < 100)"
    text = f"system {points} {{ x(i) = i; }} output Y[100] region {points} : Y[i] = x(i);"
    system = plan(parse_function(text).systems[0]).specialized()
    (loop,) = loop_nest(system)
    index, body = Affine.of(loop.name), loop.body
    for cut in range(1, 30):
        either_side = Domain(((Constraint(index - cut),), (Constraint(-index + cut + 60),)))
        body = (Guard(either_side, body),)
    with bounded("verify", operations=30_000):
        assert not list(coverage_faults(system, (replace(loop, body=body),)))


def test_with_fast_math_the_same_arrays_give_the_same_bits_on_any_number_of_threads():
    points = "((i) | 0 <= i < 300001)"
    program = sure_ir.parse(f"""system {points} {{ z(i) = -x(i) * x(0) + x(i); }}
        input X[300001] region {points} : x(i) = X[i];
        output Z[300001] region {points} : Z[i] = z(i);""")
    values, out = np.random.default_rng(0).standard_normal(300001), {"Z": np.empty(300001)}
    one, three = (program.compile(threads=n, fast_math=True)(values, out=out)["Z"].copy() for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, -values * values[0] + values, atol=1e-14)


@pytest.mark.parametrize("sizes", [{"N": 3, "M": 9}, {"N": 9, "M": 3}])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_loop_reaches_as_far_as_the_larger_of_two_sizes(sizes, is_symmetric):
    machine, (i, *ends) = Machine(Block(), {}, host_cpu(), fast_math=False), variables("iNM")
    machine.assume(Constraint(end - 1) for end in ends)
    pieces = tuple((Constraint(i + end * is_symmetric), Constraint(end - i)) for end in ends)
    span = Region(machine, ["i"], Domain(pieces)).bounds("i")
    assert max(start.evaluate(sizes) for start in span.starts) <= -9 * is_symmetric
    assert min(stop.evaluate(sizes) for stop in span.stops) > 9


def test_a_masked_load_wider_than_a_register_stays_inside_its_array():
    sizes = {"C": 6, "H": 15, "W": 14, "K": 12, "STRIDE": 1, "PAD": 1}
    text = (EXAMPLES / "max_pool.sure").read_text().replace("row(c,i,j,p,q) = -inf", "row(c,i,j,p,q) = 1")
    function = parse_function(text, sizes, "f32")
    code, inputs = Lowered(function, vector_bytes=64, vector_registers=16), random_inputs(function)
    for outputs in GuardedKernel(code.op, signature_of(code.op), code.target).runs(inputs):
        assert_same_bits(outputs, evaluate(function, inputs))


def test_llvm_does_not_unroll_a_nest_into_one_long_block():
    points = "((i,j) | 0 <= i < 23, 0 <= j < 55)"
    text = f"system {points} {{ x(i,j) = 1; }} output Y[23][110] region {points} : Y[i][2*j] = x(i,j);"
    blocks = sure_ir.parse(text).emit("llvm", cpu="avx2").split("\n\n")
    assert 0 < max(block.count("store") for block in blocks) <= 110


def test_tiles_over_symbolic_sizes_leave_a_remainder_to_a_guard():
    points = "((i,j) | 0 <= i < N, 0 <= j < M)"
    text = f"""N = 1; M = 1;
        system {points} {{
            x(i,j | (M - j) mod 3 = 0) = x(i-1,j+1) + i;
            x(i,j | (M - j) mod 3 >= 1) = x(i-1,j-1) - j;
        }}
        input region ((i,j) | -1 <= i <= N, -1 <= j <= M) : x(i,j) = 7*i + j;
        output Y[N][M] region {points} : Y[i][j] = x(i,j);"""
    lowerings = BothLowerings(parse_function(text, symbolic=("N", "M")), (2, 4))
    for sizes in ({"N": 1, "M": 1}, {"N": 5, "M": 9}, {"N": 6, "M": 11}):
        lowerings.assert_agree_with_reference(sizes=sizes)


def test_a_thin_skewed_domain_gets_a_schedule():
    function = parse_function("""
        system ((i,j) | 0 <= i - 2*j < 2, -3 <= j < 32) { r(i,j) = max(r(i+1,j+1), r(i-2,j-1)) * 0.3 + j; }
        input region ((i,j) | -2 <= i - 2*j < 4, -4 <= j < 33) : r(i,j) = i + j / 3;
        output Y[2][35] region ((i,j) | 0 <= i - 2*j < 2, -3 <= j < 32) : Y[i - 2*j][j + 3] = r(i,j);
    """)
    BothLowerings(function).assert_agree_with_reference()


def test_a_time_tile_on_a_skewed_domain_runs_each_diagonal_once():
    points = "((i,j,k) | 0 <= i - 4*j < 4, 0 <= j < 2, 0 <= k - j < 30)"
    halo, cell = "((i,j,k) | -2 <= i - 4*j < 6, -2 <= j < 4, -2 <= k - j < 32)", "[i-4*j+2][j+2][k-j+2]"
    text = f"""system {points} {{
            x(i,j,k) = 0.4*y(i-2,j,k) - 0.4*x(i+7,j+2,k+1) - 0.4*x(i-4,j-1,k) + i;
            y(i,j,k) = 0.4*y(i-4,j-1,k) - 0.4*y(i+3,j+1,k+1) + i;
        }}
        input X[8][6][34] region {halo} : x(i,j,k) = X{cell};
        input Y[8][6][34] region {halo} : y(i,j,k) = Y{cell};
        output Z[4][2][30] region {points} : Z[i-4*j][j][k-j] = x(i,j,k);"""
    choice = Choice("sweep", {"steps": 2, "slab": (4,), "slabs": 1})
    Lowered(parse_function(text), choice=choice, shortest_diagonal=2).by("time tiles").check()


def test_a_product_reads_nothing_outside_a_triangle_of_batches():
    batch = "0 <= a < 4, 0 <= b <= a, 0 <= i < 24, 0 <= j < 64"
    points = f"((a,b,i,j,k) | {batch}, 0 <= k < 32)"
    function = parse_function(f"""type f32;
        system {points} {{ c(a,b,i,j,k) = c(a,b,i,j,k-1) + x(a,b,i,j,k) * y(a,b,i,j,k); }}
        input A[4][24][32] region {points} : x(a,b,i,j,k) = A[a-b][i][k];
        input B[64][32] region {points} : y(a,b,i,j,k) = B[j][k];
        input ((a,b,i,j,k) | {batch}, k = -1) : c(a,b,i,j,k) = 0;
        output C[4][4][24][64] ((a,b,i,j,k) | {batch}, k = 31) : C[a][b][i][j] = c(a,b,i,j,k);
    """)
    Lowered(function, task_cycles=5, l1_bytes=64, l2_bytes=2**13).by("contraction", "threads").check()


@pytest.mark.parametrize(("stem", "sizes"), [("cholesky", {"N": 7}), ("seidel", {"T": 5, "N": 9})])
def test_symbolic_tiles_that_are_too_dear_to_bound_exactly_scan_boxes(stem, sizes):
    function = load_example(stem, symbolic=tuple(sizes))
    with (
        patch.object(nest, "_EXACT_TILE_OPERATIONS", 1),
        patch.object(nest, "boxes_around", side_effect=nest.boxes_around) as boxes,
    ):
        lowerings = BothLowerings(function, (2, 3, 4))
    assert boxes.called
    lowerings.assert_agree_with_reference(sizes=sizes)


def test_a_folded_buffer_on_the_stack_is_read_under_a_guard_in_a_loop_from_below_zero():
    points = "((i,j,k) | 0 <= i < 9, 0 <= j < 4, 0 <= k - 3*i < 2)"
    halo = "((i,j,k) | -2 <= i < 11, -2 <= j < 6, -2 <= k - 3*i < 4)"
    function = parse_function(f"""type f64;
        system {points} {{ x(i,j,k) = 0.3 * (x(i-2,j+2,k-4) - x(i-1,j-1,k-3)) + i; }}
        input X[13][8][6] region {halo} : x(i,j,k) = X[i+2][j+2][k-3*i+2];
        output Z[9][4][2] region {points} : Z[i][j][k-3*i] = x(i,j,k);
    """)
    inputs = random_inputs(function)
    assert_same_bits(sure_ir.Program(function).compile()(inputs), evaluate(function, inputs))


THIN_PAIR = """type f64;
    system ((i,j) | 0 <= i - 3*j < 4, 0 <= j < 4) {
        x(i,j) = 0.3 * (y(i-7,j-2) - y(i+4,j+2) - x(i-4,j-1)) + i;
        y(i,j) = 0.3 * (x(i+1,j+1) - y(i+2,j+1)) + i;
    }
    input X[8][8] region ((i,j) | -2 <= i - 3*j < 6, -2 <= j < 6) : x(i,j) = X[i-3*j+2][j+2];
    input Y[8][8] region ((i,j) | -2 <= i - 3*j < 6, -2 <= j < 6) : y(i,j) = Y[i-3*j+2][j+2];
    output Z[4][4] region ((i,j) | 0 <= i - 3*j < 4, 0 <= j < 4) : Z[i-3*j][j] = x(i,j);"""


def test_uniform_variables_on_a_thin_domain_share_one_slope():
    function = parse_function(THIN_PAIR)
    assert len({definition.order[0].terms for definition in plan(function.systems[0]).definitions}) == 1
    BothLowerings(function).assert_agree_with_reference()
    Lowered(function).check()


def test_loops_whose_conditions_multiply_out_too_far_are_refused():
    with patch.object(fallback, "uniform_rows", return_value=None):
        steep = plan(parse_function(THIN_PAIR).systems[0])
    with pytest.raises(sure_ir.SureError, match=f":2:5: .* more than {limits.GUARD_CASES} cases"):
        loop_nest(steep)


def test_tiles_on_a_thin_domain_have_small_factors():
    points = "((i,j,k) | 0 <= 7*i + 2*k - 4*j < 9, 0 <= j < 30, 0 <= k - 2*j + 3*i < 4)"
    halo = "((i,j,k) | -2 <= 7*i + 2*k - 4*j < 11, -2 <= j < 32, -2 <= k - 2*j + 3*i < 6)"
    (system,) = parse_function(f"""system {points} {{
            x(i,j,k) = y(i-3,j+2,k+14) - x(i-6,j,k+20) - y(i,j-2,k-5);
            y(i,j,k) = x(i+1,j+1,k-2) - x(i-4,j-2,k+10) - y(i+2,j,k-8);
        }}
        input region {halo} : x(i,j,k) = i;
        input region {halo} : y(i,j,k) = j;
        output Z[9][30][4] region {points} : Z[7*i+2*k-4*j][j][k-2*j+3*i] = x(i,j,k);""").systems
    ordered = order_loops(Dataflow(make_lean(system)), {"i": 7, "j": 7, "k": 1})
    origin = dict.fromkeys("ijk", 0)
    rows = ordered.definitions[-1].order
    assert max(abs(row.evaluate(origin | {name: 1})) for row in rows for name in origin) < 20


def test_an_empty_sum_on_trainium_is_zero_whatever_its_factor():
    text = "type f32; input X[4], W[3]; output Y[4]; Y[i] = sum(k | k < i : W[k] * X[i]);"
    kernel = sure_ir.parse(text).compile(backend="nki-sim")
    outputs = kernel(X=np.array([np.inf, 1, 2, 3], "f4"), W=np.ones(3, "f4"))
    assert outputs["Y"].tolist() == [0, 1, 4, 9]


def test_gathers_under_many_conditions_on_lanes_are_not_copied_for_each():
    text = """type i32; N = 7; M = 1; input A[N+1][M][M] fill 0, i32 Keys[N]; output W[N];
        W[i] = A[Keys[min(i, N-1)]][Keys[min(i, N-1)]][min(i+1, M-1)]
            + argmax(k | 0 <= k < 2 : A[i+k][k+k][(i+1) mod M]);"""
    for seed in range(3):
        code = lowered_for_a_small_processor(parse_function(text, symbolic=["M"]), Random(seed))
        assert len(list(code.op.walk())) < 2000


def test_a_narrowed_last_lane_leaves_its_neighbour_alone():
    program = sure_ir.parse("""type i32;
        system ((i,j,k,l) | 0 <= i < 2, 0 <= j < 3, 7-j <= k < 8, 0 <= l < 9) {
            s(i,j,k,l) = s(i,j,k-1,l) + T[x(i,j,k,l) mod 2];
        }
        input i64 T[2];
        input X[8] region ((i,j,k,l) | 0 <= i < 2, 0 <= j < 3, 5 <= k < 8, l = 8) : x(i,j,k,l) = X[k];
        input region ((i,j,k,l) | 0 <= i < 2, 0 <= j < 3, 5 <= k < 8, 0 <= l < 8) : x(i,j,k,l) = 1;
        input S[2][16] region ((i,j,k,l) | 0 <= i < 2, 0 <= j < 3, 4 <= k < 7, 0 <= l < 9) :
            s(i,j,k,l) = S[i][15-k-l];
        output Y[2][3][9] ((i,j,k,l) | 0 <= i < 2, 0 <= j < 3, k = 7, 0 <= l < 9) :
            Y[i][j][8-l] = s(i,j,k,l);""")
    inputs = random_inputs(program.function)
    assert_same_bits(program.compile()(inputs), evaluate(program.function, inputs))
    # Only AVX-512 has the fault, and only under a mask that LLVM knows.
    stores = re.findall(r"call void @llvm.masked.store.*", program.emit("llvm", cpu="avx512"))
    assert stores
    assert not any("i1 true" in store for store in stores)


def test_the_cases_of_a_point_that_cannot_hold_together_get_no_code():
    points = "((i,j,k) | 0 <= i < 2, 0 <= j-i < 3, 0 <= k+j-i < 2)"
    function = parse_function(f"""type f32; system {points} {{ x(i,j,k) = 0.3 * x(i,j,k-2) + i; }}
        input X[2][3][4] region ((i,j,k) | 0 <= i < 2, 0 <= j-i < 3, -2 <= k+j-i < 2) :
            x(i,j,k) = X[i][j-i][k+j-i+2];
        output Z[2][3][2] region {points} : Z[i][j-i][k+j-i] = x(i,j,k);""")
    (system,) = function.systems
    scheduled = check_tau(system, (-1, -1, 3), "step", flux=False).applied_to(system)
    assert len(list(nest.statements(loop_nest(plan(scheduled))))) < 30
    Lowered(replace(function, systems=(scheduled,))).check()
