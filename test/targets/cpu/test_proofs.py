"""`--verify-lowering` proves each method, and fails when what a method says of its loops is spoilt."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from support import load_example, parse_function
from support.upstream import lowered
from sure_ir.analysis.stages.methods import Traversal
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.stage.model import Choice
from sure_ir.dialects.sure import build_module
from sure_ir.machines.cpu import CPUS
from sure_ir.passes.lower_for_cpu import LowerForCpu
from sure_ir.passes.staging import staged_programs
from sure_ir.passes.verify_lowering import VerifyLowering
from sure_ir.targets.cpu.lowering import decide
from sure_ir.targets.cpu.methods import independent, recurrent
from sure_ir.targets.cpu.proofs import prove_methods

AVX2 = CPUS["avx2"]
COLUMNS = """N = 900; system ((i,j) | 0 <= i < N, 0 <= j < N) { s(i,j) = s(i-1,j) + x(i,j); }
input X[N][N] region ((i,j) | 0 <= i < N, 0 <= j < N) : x(i,j) = X[i][j];
input ((i,j) | i = -1, 0 <= j < N) : s(i,j) = 0;
output Y[N] ((i,j) | i = N-1, 0 <= j < N) : Y[j] = s(i,j);"""
INTERVALS = """N = 200; input D[N]; output C[N][N];
C[i][j] = D[i] where j <= i;
C[i][j] = min(k | i <= k < j : C[i][k] + C[k+1][j]) otherwise;"""
LARGE = {"M": 300, "N": 300}
PROGRAMS = {
    "pointwise": lambda: parse_function(COLUMNS),
    "packed": lambda: load_example("matmul", LARGE | {"K": 2000}),
    "streamed": lambda: parse_function(COLUMNS),
    "parts": lambda: parse_function("input X[1000000]; output Y; Y = sum(i : X[i]);"),
    "scatter": lambda: parse_function("type i32; input X[900]; output H[50]; H[b] = sum(i : X[i] == b);"),
    "sweep": lambda: load_example("jacobi2d", {"T": 20, "N": 300}),
    "strips": lambda: load_example("dtw", LARGE),
    "scan": lambda: load_example("scan", {"M": 64, "T": 300}),
    "blocks": lambda: load_example("cholesky", {"N": 300}),
    "table": lambda: parse_function(INTERVALS),
    "plan": lambda: load_example("dtw", LARGE),
}


@cache
def chosen(name):
    """A program whose heaviest stage takes that method, its decisions, and the position of that stage."""
    (staged,) = staged_programs(build_module(PROGRAMS[name]()))
    stages = list(staged.program.stages)
    heaviest = next(n for n, stage in enumerate(stages) if stage.structure.kind != "map")
    stages[heaviest] = replace(stages[heaviest], choice=Choice(name))
    program = replace(staged.program, steps=tuple(stages))
    return program, decide(program, AVX2), heaviest


def prove(name, mutate):
    program, decisions, position = chosen(name)
    method = decisions[position].method
    mutant = SimpleNamespace(name=name, traversal=lambda *place: mutate(method.traversal(*place)))
    decisions = [replace(d, method=mutant) if n == position else d for n, d in enumerate(decisions)]
    prove_methods(program, AVX2, decisions)


def with_each(traversal, change):
    """A traversal has visits and a planned system has definitions, and both have an order."""
    if isinstance(traversal, Traversal):
        return replace(traversal, visits=[change(visit) for visit in traversal.visits])
    return replace(traversal, definitions=tuple(map(change, traversal.definitions)))


def backwards(traversal):
    return with_each(traversal, lambda own: replace(own, order=tuple(-form for form in own.order)))


def all_at_once(traversal):
    return with_each(traversal, lambda own: replace(own, parallel=tuple(range(len(own.order)))))


def skipping(traversal):
    """Without the points at which some loop is odd."""

    def thinned(own):
        even = Domain.where(*(Constraint(form % 2, True) for form in own.order if not form.is_constant))
        if isinstance(traversal, Traversal):
            return replace(own, where=own.where & even)
        return replace(own, domain=own.domain & even)

    return with_each(traversal, thinned)


def without_results(traversal):
    return replace(traversal, definitions=tuple(own for own in traversal.definitions if not own.is_output))


def repeating(traversal):
    return replace(traversal, visits=[*traversal.visits, traversal.visits[-1]])


def in_one_cell(traversal):
    storage = (replace(own, cell=(Affine(),) * len(own.cell)) for own in traversal.storage)
    return replace(traversal, storage=tuple(storage))


def test_every_method_has_a_program_here():
    assert PROGRAMS.keys() == {method.name for method in (*independent.METHODS, *recurrent.METHODS)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_method_is_proved(name):
    prove(name, lambda traversal: traversal)


ORDERED = [name for name in PROGRAMS if name != "pointwise"]


@pytest.mark.parametrize(
    ("name", "mutate", "fault"),
    [
        *((name, skipping, "never computes|which no equation covers") for name in PROGRAMS),
        *((name, backwards, "may run it first") for name in ORDERED),
        *((name, all_at_once, "may run it first") for name in ORDERED),
        *(
            (name, repeating, "twice")
            for name in ("pointwise", "packed", "streamed", "parts", "scatter", "blocks")
        ),
        *((name, without_results, "never computes") for name in ("sweep", "strips", "scan", "table", "plan")),
        *(
            (name, in_one_cell, "may overwrite")
            for name in ("sweep", "strips", "scan", "blocks", "table", "plan")
        ),
    ],
)
def test_a_spoilt_method_is_refused_with_a_point(name, mutate, fault):
    with pytest.raises(SureError, match=f"the method '{name}' is wrong here: .*({fault})") as refusal:
        prove(name, mutate)
    assert refusal.value.diagnostic.location


@pytest.mark.parametrize("stem", ["matmul", "softmax", "dtw"])
def test_the_proof_changes_no_code(stem):
    function, lowering = load_example(stem, LARGE), LowerForCpu(cpu="avx2")
    assert lowered(function, VerifyLowering(), lowering) == lowered(function, lowering)
