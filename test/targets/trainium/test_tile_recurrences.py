"""Scans, sweeps, and the recurrences that are neither."""

import pytest

import sure_ir
from support import EXAMPLES
from support.tiles import assert_matches_reference, checked


def recurrence(equations, rows=5, length=9, seed="t = -1", written="", result="H[i][t] = h(i,t)"):
    box = f"0 <= i < {rows}, 0 <= t < {length}"
    seed += f", 0 <= t < {length}" if seed.startswith("i") else f", 0 <= i < {rows}"
    return f"""system ((i,t) | {box}) {{ {equations} }}
    input A[{rows}][{length}] region ((i,t) | {box}) : a(i,t) = A[i][t] / 2;
    input B[{rows}][{length}] region ((i,t) | {box}) : b(i,t) = B[i][t];
    input region ((i,t) | {seed}) : h(i,t) = i - t;
    output H[{rows}][{length}] region ((i,t) | {box}{written}) : {result};"""


LINEAR = "h(i,t) = a(i,t) * h(i,t-1) + b(i,t);"
SCANS = {
    "several_tiles": recurrence(LINEAR, rows=2, length=5001),
    "one_row": recurrence("h(i,t) = h(i,t-1) - b(i,t);", rows=1),
    "moving_average": recurrence("h(i,t) = h(i,t-1) + 0.1 * (b(i,t) - h(i,t-1));"),
    "best_run": recurrence("h(i,t) = max(0, b(i,t) + h(i,t-1));"),
    "backward": recurrence("h(i,t) = a(i,t) * h(i,t+1) + b(i,t);", seed="t = 9"),
    "down_columns": recurrence("h(i,t) = a(i,t) * h(i-1,t) + b(i,t);", 20, 130, seed="i = -1"),
    "only_the_end": recurrence(LINEAR, length=5001, written=", t = 5000", result="H[i][0] = h(i,t)"),
    "read_twice": recurrence(LINEAR, result="H[i][t] = h(i,t) / (9 + h(i,8))"),
    "in_pieces": recurrence("h(i,t | t < 5) = h(i,t-1) + b(i,t); h(i,t | t >= 5) = h(i,t-1) * a(i,t);"),
}
SWEEPS = {
    "nonlinear": recurrence("h(i,t) = tanh(a(i,t) * h(i,t-1) + b(i,t));", rows=130),
    "nonlinear_backward": recurrence("h(i,t) = tanh(h(i,t+1) + b(i,t));", seed="t = 9"),
    "nonlinear_end": recurrence("h(i,t) = tanh(h(i,t-1) + b(i,t));", written=", t = 8"),
    "second_order": recurrence(
        "h(i,t) = a(i,t) * h(i,t-1) + h(i,t-2) / 2;", seed="-2 <= t < 0", written=", t >= 7"
    ),
    "triangular": recurrence("h(i,t | t <= i) = h(i,t-1) + b(i,t);", 9, written=", t <= i"),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_first_order_recurrence_is_one_instruction(name):
    assert "tensor_tensor_scan" in checked(SCANS[name])


@pytest.mark.parametrize("name", SWEEPS)
def test_another_recurrence_is_taken_a_step_at_a_time(name):
    assert "tensor_tensor_scan" not in checked(SWEEPS[name])


@pytest.mark.parametrize("stem", ["dtw", "seidel"])
def test_a_scan_inside_a_sweep(stem):
    program = sure_ir.load(EXAMPLES / f"{stem}.sure", dtype="f32")
    assert "tensor_tensor_scan" in assert_matches_reference(program)


def test_a_sweep_keeps_only_the_turns_that_it_needs():
    source = sure_ir.load(EXAMPLES / "jacobi2d.sure", params={"T": 1000, "N": 8}, dtype="f32").emit("nki")
    assert "u = nl.ndarray((2, 10, 10)," in source


def test_a_scan_that_is_only_copied_out_needs_no_buffer():
    assert sure_ir.parse(recurrence(LINEAR), dtype="f32").emit("nki").count("shared_hbm") == 1
