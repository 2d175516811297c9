"""Uniform recurrences: stencils in time tiles, and tables and in-place sweeps by diagonals."""

import pytest

from support.cpu import example, lowered
from sure_ir.dialects.stage.model import Choice

pytestmark = pytest.mark.slow

SWEEP = Choice("sweep")
SMALL_CACHE = {"choice": SWEEP, "l1_bytes": 2**10, "l2_bytes": 2**12, "sweep_tile_points": 1}


def recurrence(extents, equations, halo=3):
    """Each variable has a random halo. The result is the last variable, at the last `t` if there is one."""
    point = ",".join(extents)
    box = ", ".join(f"0 <= {index} < {index.upper()}" for index in extents)
    around = ", ".join(f"-{halo} <= {index} < {index.upper()} + {halo}" for index in extents)
    space = [index for index in extents if index != "t"]

    def each(pattern):
        return "".join(pattern.format(index=index, size=index.upper()) for index in space)

    lines = ["type f32;", *(f"{index.upper()} = {size};" for index, size in extents.items())]
    lines += [f"system (({point}) | {box}) {{", *(f"{v}({point}) = {e};" for v, e in equations.items()), "}"]
    for name in equations:
        header, cell = each(f"[{{size}} + {2 * halo}]"), each(f"[{{index}} + {halo}]")
        lines += [f"input H{name}{header} region (({point}) | {around}) : {name}({point}) = H{name}{cell};"]
    points = f"(({point}) | {box}{', t = T-1' * ('t' in extents)})"
    lines += [f"output Y{each('[{size}]')} region {points} : Y{each('[{index}]')} = {name}({point});"]
    return "\n".join(lines)


STENCILS = {
    "line": ({"t": 70, "i": 601}, {"u": "(u(t-1,i-1) + u(t-1,i) + u(t-1,i+1)) / 3"}),
    "long taps": ({"t": 45, "i": 555}, {"u": "0.5 * u(t-1,i+3) - 0.25 * u(t-3,i-2) + 0.5 * u(t-2,i)"}),
    "staggered": (
        {"t": 7, "i": 37, "j": 70},
        {
            "e": "e(t-1,i,j) - 0.3 * (h(t-1,i,j) - h(t-1,i-1,j))",
            "f": "f(t-1,i,j) - 0.3 * (h(t-1,i,j) - h(t-1,i,j-1))",
            "h": "h(t-1,i,j) - 0.3 * (e(t,i+1,j) - e(t,i,j) + f(t,i,j+1) - f(t,i,j))",
        },
    ),
    "solid": (
        {"t": 5, "i": 19, "j": 5, "k": 18},
        {"u": "0.3 * (u(t-1,i-1,j,k) + u(t-1,i+2,j,k) + u(t-1,i,j+1,k-1)) - 0.1 * u(t-2,i,j-1,k+1)"},
    ),
    "batched": ({"b": 3, "t": 40, "i": 300}, {"u": "0.5 * (u(b,t-1,i-1) + u(b,t-1,i+1))"}),
}


@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_in_time_tiles(name):
    lowered(recurrence(*STENCILS[name]), **SMALL_CACHE).by("time tiles", "vectors", "threads").check()


def test_a_stencil_that_fits_the_cache_needs_no_tiles():
    kernel = example("jacobi2d", {"T": 4, "N": 21}, fast_math=True, choice=SWEEP).by("sweeps", "vectors")
    assert "time tiles" not in kernel.methods
    kernel.check(tolerance=1e-12)


def test_a_stencil_at_any_size():
    kernel = example("jacobi2d", symbolic="T N", **SMALL_CACHE).by("time tiles", "threads")
    for steps, size in [(1, 1), (1, 9), (7, 1), (2, 2), (9, 35)]:
        kernel.check(T=steps, N=size)


@pytest.mark.parametrize("stem", ["dtw", "smith_waterman"])
def test_a_table_by_diagonals_at_any_size(stem):
    kernel = example(stem, symbolic="M N", **SMALL_CACHE).by("time tiles", "vectors")
    for rows, columns in [(1, 1), (1, 40), (40, 1), (33, 18), (290, 70)]:
        kernel.check(M=rows, N=columns)


@pytest.mark.parametrize(
    "body", ["0.5 * (u(i-1,j+2) + u(i,j-1) + u(i-1,j-2))", "0.4 * (u(i+1,j) + u(i,j-2)) + 0.1 * u(i+1,j-1)"]
)
def test_a_table_with_steep_or_mirrored_diagonals(body):
    lowered(recurrence({"i": 35, "j": 41}, {"u": body}), choice=SWEEP).by("sweeps").check()


def test_a_table_whose_last_column_is_reduced():
    text = """M = 40; N = 37;
    system ((i,j) | 0 <= i < M, 0 <= j < N) {
        d(i,j) = c(i,j) + min(d(i-1,j), d(i,j-1));
        best(i,j) = min(best(i-1,j), d(i,j));
    }
    input C[M][N] region ((i,j) | 0 <= i < M, 0 <= j < N) : c(i,j) = C[i][j];
    input region ((i,j) | -1 <= i < M, -1 <= j < N) : d(i,j) = 0;
    input ((i,j) | i = -1, 0 <= j < N) : best(i,j) = inf;
    output D[1] ((i,j) | i = M-1, N-1 <= j < N) : D[0] = best(i,j);"""
    lowered(text, choice=SWEEP).by("sweeps").check()


@pytest.mark.parametrize("cache", [{"choice": SWEEP}, SMALL_CACHE])
def test_a_sweep_in_place(cache):
    kernel = example("seidel", {"T": 5, "N": 35}, **cache).by("sweeps", "vectors")
    assert ("time tiles" in kernel.methods) == (cache == SMALL_CACHE)
    kernel.check()


def test_an_index_may_take_the_name_of_an_axis():
    text = """type f32; T = 4; N = 70;
    system ((t,i,k) | 0 <= t < T, 0 <= i,k < N) {
        p(t,i,k | k <= i) = p(t,i,k-1) + w(t,i,k);
        u(t,i,k | k = 0) = 0.5 * u(t-1,i-1,0) + p(t,i,i) + v(t-1,0,i);
        v(t,i,k | i = 0) = 0.5 * v(t-1,0,k) + u(t,k,0) + u(t-1,k,0);
    }
    input W[T][N] region ((t,i,k) | 0 <= t < T, 0 <= i,k < N) : w(t,i,k) = W[t][k];
    input region ((t,i,k) | 0 <= t < T, 0 <= i < N, k = -1) : p(t,i,k) = W[t][i];
    input region ((t,i,k) | -1 <= t < T, -1 <= i < N, k = 0) : u(t,i,k) = 1;
    input region ((t,i,k) | t = -1, i = 0, 0 <= k < N) : v(t,i,k) = 2;
    output Y[N] region ((t,i,k) | t = T-1, i = 0, 0 <= k < N) : Y[k] = v(t,i,k);"""
    lowered(text, choice=SWEEP).by("sweeps", "vectors").check()
