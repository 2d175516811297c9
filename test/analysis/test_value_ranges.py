"""Proved bounds on integers: they hold, and they are tight enough to be of use."""

import pytest

from support import parse_function
from sure_ir.analysis.value_ranges import ValueRanges
from sure_ir.passes.lean import make_lean

EVERYTHING = (-(2**31), 2**31 - 1)


def range_of(step, symbolic=()):
    text = f"""type i32; N = 100; input u8 B[N], i32 X[N]; local h[N] fill 0; output Y[N];
    h[i] = {step}; Y[i] = h[i] + h[N-1-i];"""
    (system,) = parse_function(text, symbolic=symbolic).systems
    return ValueRanges(make_lean(system.specialized())).variables["h"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("h[i-1] + B[i]", (0, 25500)),
        ("h[i+1] - B[i]", (-25500, 0)),
        ("max(0, h[i-2] + select(X[i] > 0, 6, -1))", (0, 303)),
        ("max(h[i-1], B[i] - 3)", (0, 252)),
        ("max(h[i-1], i * B[i])", (0, 99 * 255)),
        ("max(h[i-1], (B[i] + 1) div 4)", (0, 64)),
        ("min(h[i-1], -B[i] div 4)", (-64, 0)),
        ("(h[i-1] + X[i]) mod (B[i] + 1)", (0, 255)),
    ],
)
def test_bounds_follow_the_growth(step, expected):
    assert range_of(step) == expected


@pytest.mark.parametrize(
    "step",
    [
        "2 * h[i-1] + B[i]",
        "h[i-1] + h[i-2] + B[i]",
        "h[i-1] + X[i]",
        "h[i-1] + B[i] * 100000",
        "(h[i-1] + X[i]) mod B[i]",
    ],
)
def test_what_may_wrap_round_has_the_range_of_its_type(step):
    assert range_of(step) == EVERYTHING


def test_only_what_does_not_grow_is_bounded_at_every_size():
    assert range_of("max(h[i-1], B[i])", ["N"]) == (0, 255)
    assert range_of("h[i-1] + B[i]", ["N"]) == EVERYTHING
