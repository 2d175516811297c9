"""Programs that are hard for isl end in an answer or a refusal, and never in numbers that mean nothing."""

import os
import random
import threading
from contextlib import nullcontext
from dataclasses import replace

import islpy as isl
import numpy as np
import pytest

import sure_ir
from support import assert_same_bits, parse_function
from sure_ir.analysis.atlas import Atlas
from sure_ir.analysis.sets import bounded
from sure_ir.passes.forward_flows import forward_flows
from sure_ir.passes.plan_loops import plan
from sure_ir.passes.verify_lowering import verify_plan
from sure_ir.reference import evaluate

pytestmark = pytest.mark.slow


def test_slow_operations_are_stopped_and_isl_works_afterwards():
    scrambled = "i"
    for prime in (1009, 503, 251, 127, 61, 31, 13, 7):
        scrambled = f"(({scrambled}) * {prime // 2 + 1} + j) mod {prime}"
    text = """system ((i,j) | 0 <= i,j < 2000) {{ x(i,j) = x({},j-1) + 1; }}
        input ((i,j) | 0 <= i < 2000, j = -1) : x(i,j) = i;
        output Y[2000] ((i,j) | 0 <= i < 2000, j = 1999) : Y[i] = x(i,j);"""
    with pytest.raises(sure_ir.SureError, match=r"<text>:1:\d+: error: this system is too complex"):
        sure_ir.parse(text.format(scrambled))
    assert sure_ir.parse(text.format("i")).function.outputs == ("Y",)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_inherit_another_threads_hold_on_isl():
    inside, leave = threading.Event(), threading.Event()

    def hold():
        with bounded("wait"):
            inside.set()
            leave.wait(0.2)

    (thread := threading.Thread(target=hold)).start()
    inside.wait()
    if not (child := os.fork()):
        threading.Timer(20, os._exit, [1]).start()
        with bounded("start"):
            os._exit(0)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("read", ["x", "y"], ids=["needed", "unread"])
def test_no_back_end_takes_a_cycle_that_has_no_witness(read):
    program = sure_ir.parse(f"""type f32;
        system ((i) | 1 <= i < 10007) {{ x(i) = x((5 * i) mod 10007); y(i) = 1; }}
        output Y[1] ((i) | i = 1) : Y[0] = {read}(i);""")
    for format in ("affine", "llvm", "nki"):
        with pytest.raises(sure_ir.SureError, match="no affine schedule for 'x'"):
            program.emit(format)
    assert "sure.system" in program.emit("linalg")
    with pytest.raises(sure_ir.SureError, match="depends on itself"):
        program.compile("reference")()


def test_copies_that_are_not_shifts_are_followed_without_a_closure(monkeypatch):
    monkeypatch.delattr(isl.UnionMap, "transitive_closure")
    function = parse_function("""system ((i,j) | 0 <= i,j < 9) { x(i,j) = x((2 * i) div 3, j-1); }
        input ((i,j) | 0 <= i < 9, j = -1) : x(i,j) = i;
        output Y[9] ((i,j) | 0 <= i < 9, j = 8) : Y[i] = x(i,j);""")
    assert forward_flows(function.systems[0]).is_lean
    assert_same_bits(sure_ir.api.Program(function).compile()(), evaluate(function, {}))


def test_an_atlas_finds_every_set_that_is_met_and_few_others():
    choose = random.Random(0).randrange
    boxes = [(choose(200), choose(200), choose(1, 4)) for _ in range(40)]
    sets = [
        isl.Set(f"{{ [i,j] : {i} <= i < {i + 20} and {j} <= j < {j + 20} and i mod {m} = 0 }}")
        for i, j, m in boxes
    ]
    atlas = Atlas(sets)
    for points in sets:
        assert atlas.near(points) == [n for n, other in enumerate(sets) if not other.is_disjoint(points)]


@pytest.mark.parametrize("tap", ["x(i,j-1)", "x(i,j-5)", "x(i-1,j)"])
def test_many_pieces_are_folded_as_if_all_were_compared(tap, monkeypatch):
    equations = (f"x(i,j | {2 * n} <= j < {2 * n + 2}) = {tap} * 0.5 + {n};" for n in range(12))
    function = parse_function(f"""system ((i,j) | 0 <= i < 4, 0 <= j < 24) {{ {"".join(equations)} }}
        input region ((i,j) | 0 <= i < 4, -5 <= j < 0) : x(i,j) = i + j;
        input ((i,j) | 0 <= j < 24, i = -1) : x(i,j) = j;
        output f32 Y[4][24] region ((i,j) | 0 <= i < 4, 0 <= j < 24) : Y[i][j] = x(i,j);""")
    planned = plan(function.systems[0])
    assert np.prod([extent.constant for extent in planned.storage[0].extents]) < 4 * 24
    cramped = replace(planned, storage=(replace(planned.storage[0], cell=(), extents=()),))
    with nullcontext() if tap == "x(i,j-1)" else pytest.raises(sure_ir.SureError, match="may overwrite"):
        verify_plan(cramped)
    monkeypatch.setattr(Atlas, "near", lambda self, points: range(len(self._sets)))
    verify_plan(planned)
