"""`--verify-lowering` proves the kernel of each method, and fails when its tile IR is spoilt."""

import pytest
from xdsl.dialects import arith, builtin, func, scf
from xdsl.rewriter import InsertPoint, Rewriter

import sure_ir
from support import ROOT, load_example, parse_function
from support.tiles import assert_matches_reference
from sure_ir.diagnostics import SureError
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile import memory
from sure_ir.dialects.tile.base import ref
from sure_ir.passes.lower_to_tiles import kernel_for
from sure_ir.targets.trainium.proofs import prove_kernel

TWO_PRODUCTS = """type f32; input A[1024][384], B[384][1024];
local P[1024][1024]; output C[1024][1024];
P[i][j] = sum(k : A[i][k] * B[k][j]);
C[i][j] = sum(k : P[k][i] * P[j][k]);"""


def layer(stem, **sizes):
    return sure_ir.load(ROOT / "benchmarks" / "trainium_programs" / f"{stem}.sure", sizes, "f32").function


PROGRAMS = {
    "vector": lambda: parse_function(
        "type f32; input X[300][900]; output Y[300][900]; Y[i][j] = 2 * X[i][j];"
    ),
    "rows": lambda: layer("softmax", M=300, N=200),
    "tensor": lambda: parse_function(TWO_PRODUCTS),
    "phases": lambda: layer("conv_transposed", C=32, F=32, S=12),
    "transposed": lambda: layer("conv_grad_weight", B=3, C=2, F=3, S=14, K=2),
}


def built(function):
    (source,) = (op for op in build_module(function).walk() if isinstance(op, func.FuncOp))
    return kernel_for(source, "trn2", fast_math=False)


def ops(kernel, kind):
    return [op for op in kernel.function.walk() if isinstance(op, kind)]


def replace_operand(op, position, value, element=None):
    constant = arith.ConstantOp(builtin.IntegerAttr(value, element or builtin.IndexType()))
    Rewriter.insert_op(constant, InsertPoint.before(op))
    op.operands[position] = constant.result


def transfers(kernel, end):
    """Those whose destination (0) or source (1) is in HBM."""
    moves = ops(kernel, isa.DmaOp | isa.DmaTransposeOp)
    return [op for op in moves if ref(op.operands[end]).space == "hbm"]


def drop_stores(kernel):
    for op in transfers(kernel, 0):
        Rewriter.erase_op(op)


def drop_loads(kernel):
    for op in transfers(kernel, 1):
        Rewriter.erase_op(op)


def repeat_stores(kernel):
    for op in transfers(kernel, 0):
        Rewriter.insert_op(op.clone(), InsertPoint.after(op))


def store_before_computing(kernel):
    for op in transfers(kernel, 0):
        source = op.operands[1].owner
        allocation = source if isinstance(source, memory.AllocOp) else source.buffer.owner
        fresh = allocation.clone()
        Rewriter.insert_op(fresh, InsertPoint.before(allocation))
        if source is allocation:
            op.operands[1] = fresh.results[0]
        else:
            source.operands[0] = fresh.results[0]


@pytest.mark.parametrize("method", PROGRAMS)
def test_each_method_is_proved(method):
    kernel = built(PROGRAMS[method]())
    assert method in {task.decision.method.name for task in kernel.tasks.values()}
    prove_kernel(kernel)


@pytest.mark.parametrize("method", PROGRAMS)
@pytest.mark.parametrize(
    ("mutate", "fault"),
    [
        (drop_stores, "never stores"),
        (drop_loads, "never loads"),
        (repeat_stores, r"stores \S+ twice"),
        (store_before_computing, "which nothing has written"),
    ],
)
def test_spoilt_transfers_fail(method, mutate, fault):
    kernel = built(PROGRAMS[method]())
    mutate(kernel)
    with pytest.raises(SureError, match=rf":\d+:\d+: .*the method '\w+' is wrong here: .*{fault}"):
        prove_kernel(kernel)


def always_accumulate(kernel):
    replace_operand(ops(kernel, isa.MatmulOp)[0], 3, 1, builtin.i1)


def never_accumulate(kernel):
    replace_operand(ops(kernel, isa.MatmulOp)[0], 3, 0, builtin.i1)


def stop_early(kernel):
    replace_operand(ops(kernel, scf.ForOp)[1], 1, 256)


def stop_late(kernel):
    replace_operand(ops(kernel, scf.ForOp)[1], 1, 512)


def both_cores_do_all(kernel):
    shared = ops(kernel, scf.ForOp)[0]
    replace_operand(shared.lb.owner, 0, 0)
    replace_operand(shared.step.owner, 0, 1)


def drop_barriers(kernel):
    for op in ops(kernel, memory.BarrierOp):
        Rewriter.erase_op(op)


def last_stage_first(kernel):
    first, *_, last = ops(kernel, memory.StageOp)
    last.detach()
    Rewriter.insert_op(last, InsertPoint.before(first))


@pytest.mark.parametrize(
    ("mutate", "fault"),
    [
        (always_accumulate, r"tile.matmul reads P_sum\[.*nothing has written"),
        (never_accumulate, "starts again and loses terms"),
        (stop_early, r"never loads A\[\d+\]\[(2[5-9]|3\d)\d\]"),
        (stop_late, "outside its"),
        (both_cores_do_all, r"on two cores: it stores P\S+ twice"),
        (drop_barriers, "on two cores: core 0 stores P.* no barrier between"),
        (last_stage_first, r"loads P\S+ before that is stored"),
    ],
)
def test_spoilt_loops_sums_and_orders_fail(mutate, fault):
    kernel = built(PROGRAMS["tensor"]())
    mutate(kernel)
    with pytest.raises(SureError, match=fault):
        prove_kernel(kernel)


def test_a_sweep_is_proved_and_fails_without_its_last_turn():
    kernel = built(load_example("jacobi2d", {"T": 6, "N": 40}, "f32"))
    prove_kernel(kernel)
    (sweep,) = (op for op in kernel.function.body.block.ops if isinstance(op, scf.ForOp))
    replace_operand(sweep, 1, memory.known_integer(sweep.ub) - 1)
    with pytest.raises(SureError, match="never stores"):
        prove_kernel(kernel)


def test_a_part_that_loads_between_its_own_stores_has_no_race():
    program = sure_ir.parse("""type f32; input A[5][5]; output W[5][5];
        W[i][j] = 2 * W[i][j-1] where j mod 2 = 1;
        W[i][j] = sum(k | k < j : A[i][k]) otherwise;""")
    prove_kernel(built(program.function))
    assert_matches_reference(program)
