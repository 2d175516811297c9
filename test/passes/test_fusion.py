"""What `--fuse-stages` makes of layers and filters, and that no bit changes."""

from dataclasses import replace

import numpy as np
import pytest

from support import assert_same_bits, load_example, parse_function, random_inputs
from support.cpu import Lowered
from support.upstream import run_upstream
from sure_ir.analysis.stages.tiles import shared_storage
from sure_ir.dialects.sure import build_module
from sure_ir.passes.form_stages import FormStages
from sure_ir.passes.fuse_stages import FuseStages
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.machines import for_machine
from sure_ir.passes.staging import staged_programs

ATTENTION = """
type f32; H = 2; T = 37; D = 8;
input  Q[H][T][D], K[H][T][D], V[H][T][D];
local  S[H][T][T], Peak[H][T], E[H][T][T], Total[H][T];
output O[H][T][D];
S[h][i][j] = sum(d : Q[h][i][d] * K[h][j][d]) where j <= i;
Peak[h][i] = max(j | j <= i : S[h][i][j]);
E[h][i][j] = exp(S[h][i][j] - Peak[h][i]) where j <= i;
Total[h][i] = sum(j | j <= i : E[h][i][j]);
O[h][i][d] = sum(j | j <= i : E[h][i][j] * V[h][j][d]) / Total[h][i];
"""
NORM = """
type f32; M = 37; N = 40;
input  X[M][N];
local  Mean[M], Variance[M];
output Y[M][N];
Mean[i] = sum(j : X[i][j]) / N;
Variance[i] = sum(j : (X[i][j] - Mean[i]) * (X[i][j] - Mean[i])) / N;
Y[i][j] = (X[i][j] - Mean[i]) * rsqrt(Variance[i] + 0.001);
"""
FILTER = """
type f32; M = 45; N = 40;
input  X[M][N];
local  Blur[M-2][N-2], Edge[M-4][N-4];
output Y[M-6][N-6];
Blur[i][j] = (X[i][j+1] + X[i+1][j] + X[i+1][j+1] + X[i+1][j+2] + X[i+2][j+1]) / 5;
Edge[i][j] = abs(Blur[i][j+1] - Blur[i+2][j+1]) + abs(Blur[i+1][j] - Blur[i+1][j+2]);
Y[i][j] = max(Edge[i][j], Edge[i+1][j+1], Edge[i+2][j+2], Edge[i][j+2], Edge[i+2][j]);
"""


def fused(function, fast_math=False, machine="avx2"):
    (staged,) = staged_programs(build_module(function))
    return for_machine(staged, machine, fast_math)


def tile_bytes(group):
    return sum(4 * np.prod([extent.constant for extent in own[0].extents]) for own in shared_storage(group))


def in_tiles_of(size):
    def edit(program):
        (group,) = program.steps
        axes = tuple(replace(axis, size=size) for axis in group.axes)
        return replace(program, steps=(replace(group, axes=axes, parallel=True, task=2),))

    return edit


@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize(
    ("function", "most_bytes"),
    [
        (lambda: parse_function(ATTENTION), 2**16),
        (lambda: parse_function(ATTENTION, {"T": 8192, "D": 64}), 2**22),
        (lambda: parse_function(ATTENTION, {"H": 1, "T": 8192, "D": 128}), 2**23),
        (lambda: parse_function(NORM, {"M": 4096, "N": 1024}), 2**10),
        (lambda: load_example("softmax", {"M": 4096, "N": 1024}, "f32"), 2**18),
        (lambda: parse_function(FILTER, {"M": 3000, "N": 4000}), 2**20),
    ],
)
def test_a_layer_is_one_group_over_rows_that_keeps_only_a_tile(function, most_bytes, fast_math):
    program = fused(function(), fast_math, "avx512" if fast_math else "avx2")
    (group,) = program.steps
    assert "i" in [axis.name for axis in group.axes]
    assert not program.buffers
    assert tile_bytes(group) <= most_bytes


@pytest.mark.parametrize("symbolic", [(), ("M",)])
def test_a_filter_with_halos_keeps_its_bits(symbolic):
    function = parse_function(FILTER, symbolic=symbolic)
    kernel = Lowered(function, edit=in_tiles_of(4))
    assert kernel.program.steps[0].slices["Blur"][0].overlap == 4
    for sizes in [{"M": 6}, {"M": 7}, {"M": 30}] if symbolic else [{}]:
        kernel.check(**sizes)


def test_attention_in_tiles_agrees_with_the_reference():
    Lowered(parse_function(ATTENTION), fast_math=True, edit=in_tiles_of(5)).by("groups", "threads").check()


def test_scalar_loops_follow_a_group():
    function = parse_function(FILTER, {"M": 600, "N": 400})
    inputs = random_inputs(function)
    assert fused(function).steps[0].axes[0].size < 594
    wanted = run_upstream(function, inputs, FormStages(), LowerToAffine())
    assert_same_bits(run_upstream(function, inputs, FuseStages("avx2"), LowerToAffine()), wanted)


def outline(body, declarations, **options):
    program = fused(parse_function(f"type f32; N = 512; {declarations} {body}", **options))
    return [f"{stage.structure.kind} {stage.writes[0]}" for stage in program.stages]


MATRICES = "input A[N][N], B[N][N]; local T[N][N]; output Y[N][N];"


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("T[i][j] = sum(k : A[i][k] * B[k][j]); Y[i][j] = max(0, T[i][j]);", ["contraction Y"]),
        ("T[i][j] = sum(k : A[i][k] * B[k][j]); Y[i][j] = T[i][j] + T[j][i];", ["contraction T", "map Y"]),
        (
            "T[i][j] = sum(k : A[i][k] * B[k][j]); Y[i][j] = T[i][j] * sum(k : B[i][k] * A[k][j]);",
            ["contraction Y_part", "contraction Y"],
        ),
        ("T[i][j] = exp(A[i][j]); Y[i][j] = sum(k : T[i][k] * B[k][j]);", ["map T", "contraction Y"]),
        ("T[i][j] = exp(A[i][j]); Y[i][j] = T[i][j] * T[j][i] + B[i][j];", ["map T", "map Y"]),
    ],
)
def test_a_producer_is_inlined_only_where_that_repeats_little(body, wanted):
    assert outline(body, MATRICES) == wanted


def test_a_product_is_taken_out_of_a_recurrence_unless_it_would_outgrow_the_tensors():
    layer = "Y[i][j] = 0.5 * Y[i-1][j] + sum(k : A[i][k] * B[k][j]);"
    assert outline(layer, "input A[N][N], B[N][N]; output Y[N][N] fill 0;") == [
        "contraction y_part",
        "scan Y",
    ]
    table = "T[i][j] = max(T[i-1][j], T[i][j-1]) + sum(k : A[i][k] * B[j][k]); Y = T[N-1][N-1];"
    assert outline(table, "input A[N][8], B[N][8]; local T[N][N] fill 0; output Y;") == ["sweep Y"]


def test_a_reduction_down_the_columns_keeps_the_rows_from_being_tiled():
    text = """type f32; input X[3000][3000]; local E[3000][3000], Total[3000]; output Y[3000][3000];
    E[i][j] = exp(X[i][j]); Total[j] = sum(i : E[i][j]); Y[i][j] = E[i][j] / Total[j];"""
    (group,) = fused(parse_function(text)).steps
    assert [axis.name for axis in group.axes] == ["j"]


def test_a_symbolic_size_is_costed_at_its_declared_value():
    small, large = (fused(load_example("softmax", {"M": 4096, "N": n}, symbolic=["N"])) for n in (16, 2**16))
    assert (small.typical, large.typical) == ({"N": 16}, {"N": 2**16})
    assert small.steps[0].axes[0].size > large.steps[0].axes[0].size


def test_a_buffer_is_freed_after_its_last_reader():
    layers = "".join(f"T{n + 1}[i][j] = sum(k : T{n}[k][i] * T{n}[j][k]);" for n in range(4))
    text = f"type f32; input T0[8][8]; local T1[8][8], T2[8][8], T3[8][8]; output T4[8][8]; {layers}"
    kernel = Lowered(parse_function(text))
    buffers = [
        (op.name, (op.results or op.operands)[0].name_hint) for op in kernel.op.body.ops if "alloc" in op.name
    ]
    assert buffers.index(("memref.dealloc", "T1")) < buffers.index(("memref.alloc", "T3"))


ROWS_THEN_COLUMNS = "T[i] = sum(j : A[i][j] * X[j]); Y[j] = X[j] - sum(i : A[i][j] * T[i]);"
COLUMNS_THEN_ROWS = "Y[j] = max(i : A[i][j]); T[i] = sum(j : A[i][j] * X[j]);"
SMALL_CACHE = {"l1_bytes": 64, "l2_bytes": 2048, "l3_bytes": 2048, "stage_cycles": 0, "group_vectors": 1}


@pytest.mark.parametrize("symbolic", [(), ("M",)])
@pytest.mark.parametrize("body", [ROWS_THEN_COLUMNS, COLUMNS_THEN_ROWS])
def test_passes_along_the_rows_and_down_the_columns_share_blocks_of_rows(body, symbolic):
    text = f"type f32; M = 203; N = 19; input A[M][N], X[N]; output T[M], Y[N]; {body}"
    kernel = Lowered(parse_function(text, symbolic=symbolic), **SMALL_CACHE)
    group, total = kernel.program.steps
    assert ([stage.writes[0] for stage in group.stages], total.writes) == (["T", "Y_blocks"], ("Y",))
    assert group.blocks == (16,)
    for sizes in [{"M": 1}, {"M": 16}, {"M": 49}] if symbolic else [{}]:
        # Sums of whole numbers have the same bits in any order.
        inputs = {n: (3 * x).round() + 0 for n, x in random_inputs(kernel.function, sizes=sizes).items()}
        kernel.check(inputs, **sizes)


def test_a_chain_down_the_columns_is_split_only_with_fast_math():
    function = parse_function("""N = 2000;
    system ((i,j) | 0 <= i < N, 0 <= j < N) { r(i,j) = r(i,j-1) + a(i,j); c(i,j) = c(i-1,j) + a(i,j); }
    input A[N][N] region ((i,j) | 0 <= i < N, 0 <= j < N) : a(i,j) = A[i][j];
    input ((i,j) | 0 <= i < N, j = -1) : r(i,j) = 0;
    input ((i,j) | 0 <= j < N, i = -1) : c(i,j) = 0;
    output R[N] ((i,j) | 0 <= i < N, j = N-1) : R[i] = r(i,j);
    output C[N] ((i,j) | 0 <= j < N, i = N-1) : C[j] = c(i,j);""")
    assert "C_blocks" not in fused(function).tensors
    assert "C_blocks" in fused(function, fast_math=True).tensors


@pytest.mark.parametrize(("where", "buffers"), [("", []), (", 0 < i", ["T"])])
def test_a_buffer_is_computed_in_the_output_that_copies_all_of_it(where, buffers):
    function = parse_function(f"""N = 9;
    system first ((i) | 0 <= i < N) {{ t(i) = exp(x(i)); }}
    input X[N] region ((i) | 0 <= i < N) : x(i) = X[i];
    output internal T[N] region ((i) | 0 <= i < N) : T[i] = t(i);
    system second ((i) | 0 <= i < N) {{ z(i) = t(i) + t(N-1-i); }}
    input region ((i) | 0 <= i < N) : t(i) = T[i];
    output Y[N] region ((i) | 0 <= i < N{where}) : Y[i] = t(i);
    output Z[N] region ((i) | 0 <= i < N) : Z[i] = z(i);""")
    kernel = Lowered(function)
    assert sorted(kernel.program.tensors.keys() & {"T"}) == buffers
    kernel.check()
