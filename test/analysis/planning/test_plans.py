"""The orders and the storage that the planner chooses."""

from dataclasses import replace

import pytest

from support import corpus_file, load_example, load_function, parse_function
from sure_ir import limits
from sure_ir.analysis.planning import folding
from sure_ir.analysis.planning.storage import fold_storage
from sure_ir.analysis.schedule import find_schedule
from sure_ir.analysis.sets import EffortError
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.passes.plan_loops import plan
from sure_ir.passes.verify_lowering import verify_plan
from sure_ir.targets.loops.nest import Guard, Loop, loop_nest, statements


def example(stem, symbolic=(), **params):
    return load_example(stem, params, symbolic=symbolic).systems[0]


def proved(system, tile=()):
    planned = plan(system, tile)
    verify_plan(planned)
    return planned


def buffers(planned):
    """The extents of each buffer that is more than a scalar."""
    return {s.variable: " x ".join(map(str, s.extents)) for s in planned.storage if s.extents}


def deepest(nest):
    """The names of the deepest chain of loops."""
    chains = [[]]
    for node in nest:
        if isinstance(node, Loop):
            chains.append([node.name, *deepest(node.body)])
        elif isinstance(node, Guard):
            chains.append(deepest(node.then + node.otherwise))
    return max(chains, key=len)


@pytest.mark.parametrize(
    ("stem", "symbolic", "wanted"),
    [
        ("matmul", "MNK", {}),
        ("scan", "MT", {}),
        ("trsolve", "N", {}),
        ("cholesky", "N", {}),
        ("softmax", "MN", {}),
        ("smith_waterman", "MN", {}),
        ("dtw", "MN", {"d": "2 x N + 1"}),
        ("jacobi2d", "TN", {"u": "2 x N + 2 x N + 2"}),
        ("seidel", "TN", {"u": "N + 2 x N + 2"}),
    ],
)
def test_memory_follows_the_live_set(stem, symbolic, wanted):
    assert buffers(proved(example(stem, list(symbolic)))) == wanted


@pytest.mark.parametrize("stem", ["cholesky", "lu"])
def test_a_factorisation_works_in_its_output(stem):
    planned = proved(load_function(corpus_file(stem), {"N": 500}).systems[0])
    assert [storage.tensor is not None for storage in planned.storage] == [True]


@pytest.mark.parametrize(
    ("stem", "params", "tile", "wanted"),
    [
        ("matmul", {"M": 99, "N": 99, "K": 99}, (8, 8, 8), {}),
        ("dtw", {"M": 999, "N": 99}, (8, 8), {"d": "9 x 100"}),
        ("jacobi2d", {"T": 999, "N": 98}, (8, 8, 8), {"u": "2 x 100 x 100"}),
    ],
)
def test_tiles_keep_the_memory_small(stem, params, tile, wanted):
    assert buffers(proved(example(stem, **params), tile)) == wanted


def iteration(indices, taps, output):
    return parse_function(
        f"""
        T = 9; N = 9;
        system (({indices}) | 0 <= t < T, 0 <= i < N) {{ {taps} }}
        input X[N] region (({indices}) | -1 <= t <= T, -1 <= i <= N) : x({indices}) = X[0] + i;
        {output}""",
        symbolic=["T", "N"],
    ).systems[0]


def test_the_users_index_order_is_kept_where_it_is_legal():
    last = "output Y[N] ((i,t) | t = T-1, 0 <= i < N) : Y[i] = x(i,t);"
    kept = proved(iteration("i,t", "x(i,t) = x(i,t-1) * x(i-1,t);", last))
    assert deepest(loop_nest(kept)) == ["i", "t"]
    backward = proved(iteration("i,t", "x(i,t) = x(i,t-1) * x(i+1,t);", last))
    assert deepest(loop_nest(backward)) == ["i_back", "t"]
    exchanged = proved(iteration("i,t", "x(i,t) = x(i-1,t-1) * x(i+1,t-1);", last))
    assert deepest(loop_nest(exchanged)) == ["t", "i"]
    assert buffers(exchanged) == {"x": "2 x N + 2"}


def test_a_sum_over_time_does_not_keep_the_history():
    planned = proved(
        iteration(
            "t,i",
            "x(t,i) = x(t-1,i-1) * x(t-1,i+1); s(t,i) = s(t-1,i) + x(t,i);",
            """input ((t,i) | t = -1, 0 <= i < N) : s(t,i) = 0;
            output Y[N] ((t,i) | t = T-1, 0 <= i < N) : Y[i] = s(t,i);""",
        )
    )
    assert buffers(planned) == {"x": "2 x N + 2"}


def test_an_order_that_would_keep_every_value_is_passed_over():
    planned = proved(
        iteration(
            "i,t",
            "x(i,t) = x(i,t-1) * x(i,t-1); y(i,t) = x(i,t) - x(N-1-i,t);",
            "output Y[T] ((i,t) | i = 0, 0 <= t < T) : Y[t] = y(i,t);"
            "output Z[N][T] region ((i,t) | 0 <= i < N, 0 <= t < T) : Z[i][t] = y(i,t);",
        )
    )
    assert buffers(planned) == {"x": "N"}


def test_time_is_outermost_after_a_schedule():
    system = example("matmul", M=5, N=6, K=7)
    scheduled = find_schedule(system).applied_to(system)
    assert deepest(loop_nest(proved(scheduled))) == ["time", "i", "j"]


def as_wavefront(planned, parallel):
    i, j = Affine.of("i"), Affine.of("j")
    orders = ((Affine.of(1),) if d.is_output else (Affine(), i + j, i) for d in planned.definitions)
    pairs = zip(planned.definitions, orders, strict=True)
    definitions = (replace(d, order=o, parallel=() if d.is_output else parallel) for d, o in pairs)
    return replace(planned, definitions=tuple(definitions))


def test_storage_for_a_given_order_allows_for_its_parallel_positions():
    planned = plan(example("dtw", ["M", "N"]))
    reversed_rows = [
        replace(d, order=(*d.order[:2], -d.order[2])) if not d.is_output else d
        for d in as_wavefront(planned, ()).definitions
    ]
    serial = fold_storage(replace(planned, definitions=tuple(reversed_rows)))
    parallel = fold_storage(as_wavefront(planned, (2,)))
    verify_plan(serial)
    verify_plan(parallel)
    assert (buffers(serial), buffers(parallel)) == ({"d": "M + 1 x 2"}, {"d": "M + 1 x 3"})
    (wave,) = (node for node in loop_nest(parallel) if isinstance(node, Loop) and node.name == "wave")
    assert not wave.parallel
    assert all(node.parallel for node in wave.body if isinstance(node, Loop))
    with pytest.raises(SureError, match="may overwrite"):
        verify_plan(replace(parallel, storage=serial.storage))


def test_a_variable_is_kept_whole_when_isl_gives_up(monkeypatch):
    def give_up(*_):
        raise EffortError("too complex")

    monkeypatch.setattr(folding, "_conflicts", give_up)
    assert buffers(proved(example("dtw", ["M", "N"]))) == {"d": "M + 1 x N + 1"}


def test_a_copy_of_a_cell_onto_itself_needs_no_code():
    planned = proved(example("trsolve"))
    assert [statement.definition.target for statement in statements(loop_nest(planned))] == ["x"]


def test_a_buffer_that_no_machine_holds_is_refused():
    with pytest.raises(SureError, match=f"'u' needs a buffer of 2 x .* {limits.BUFFER_BYTES // 2**30} GiB"):
        plan(example("jacobi2d", N=10**6))
