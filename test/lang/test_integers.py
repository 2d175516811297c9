"""Integers in programs whose type is a float: exact where a float would round, and never newly wrapped."""

import math

import numpy as np
import pytest

from support import parse_function
from support.roads import ROADS
from sure_ir.api import Program
from sure_ir.reference import evaluate

IDS = [1700000001, 1700000003, -(2**31), 1700000002, 2**31 - 1]


def pointwise(value, output="i32", element="i32"):
    return parse_function(f"""
        type f32;
        system ((i) | 0 <= i < 5) {{ y(i) = {value}; }}
        input {element} X[5] fill 0 region ((i) | -1 <= i < 5) : x(i) = X[i];
        output {output} Y[5] region ((i) | 0 <= i < 5) : Y[i] = y(i);""")


def chain(step, seed, output, steps=5, program="f32"):
    return parse_function(f"""
        type {program};
        system ((i) | 0 <= i < {steps}) {{ s(i) = {step}; }}
        input i32 X[5] fill 1 region ((i) | 0 <= i < {steps}) : x(i) = X[i];
        input ((i) | i = -1) : s(i) = {seed};
        output {output} Y[1] ((i) | i = {steps - 1}) : Y[0] = s(i);""")


def results(function, x=IDS, run=evaluate):
    return run(function, {"X": np.array(x, np.int32)})["Y"].tolist()


@pytest.mark.parametrize("road", ROADS)
def test_an_integer_keeps_its_low_bits_on_every_back_end(road):
    function = pointwise("select(gt(x(i), x(i-1)), max(x(i), 16777217) - i, x(i-1) * 1)")
    wanted = [
        max(x, 16777217) - i if x > y else y for i, (x, y) in enumerate(zip(IDS, [0, *IDS], strict=False))
    ]
    assert results(function, run=ROADS[road]) == wanted


def test_an_argmax_past_two_to_the_24_names_its_element():
    function = parse_function("""
        type f32; FIRST = 16777200; N = 16777230;
        system ((i) | FIRST <= i < N) {
            best(i) = max(best(i-1), x(i));
            at(i) = select(gt(x(i), best(i-1)), i, at(i-1));
        }
        input X[N-FIRST] region ((i) | FIRST <= i < N) : x(i) = X[i-FIRST];
        input ((i) | i = FIRST-1) : best(i) = -inf;
        input ((i) | i = FIRST-1) : at(i) = -1;
        output i32 At[1] ((i) | i = N-1) : At[0] = at(i);""")
    x = np.eye(30, dtype=np.float32)[17]
    assert Program(function).compile()(X=x)["At"] == evaluate(function, {"X": x})["At"] == 16777217


@pytest.mark.parametrize(
    ("value", "output", "exact"),
    [
        ("x(i) - x(i-1)", "f32", lambda x, before: x - before),
        ("x(i) * x(i-1)", "f32", lambda x, before: x * before),
        ("x(i) * x(i-1)", "i64", lambda x, before: x * before),
        ("abs(x(i))", "i64", lambda x, before: abs(x)),
        ("-x(i)", "f32", lambda x, before: -x),
        ("min(x(i) + x(i-1), 7)", "i32", lambda x, before: min(x + before, 7)),
        ("x(i) > x(i-1)", "f32", lambda x, before: x > before),
        ("x(i) == 1700000001", "i32", lambda x, before: x == 1700000001),
        ("x(i) mod 10 + x(i) div 7", "i32", lambda x, before: x % 10 + x // 7),
    ],
)
def test_arithmetic_is_exact_and_does_not_wrap(value, output, exact):
    function = pointwise(value, output)
    wanted = [exact(x, before) for x, before in zip(IDS, [0, *IDS], strict=False)]
    assert results(function) == (np.array(wanted).astype("f4").tolist() if output == "f32" else wanted)
    assert results(function, run=ROADS["printed"]) == results(function)


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (chain("s(i-1) * (i + 1)", 1, "f64", 25, "f64"), math.factorial(25)),
        (chain("s(i-1) + s(i-1) + i", 1, "f64", 100, "f64"), 2.0**101),
        (chain("s(i-1) + x(i) * x(i) * x(i)", 0, "f32"), sum(x**3 for x in IDS)),
        (chain("s(i-1) + (i + 5000000000) * (i + 5000000000)", 0, "f32"), 5 * 25e18),
        (chain("s(i-1) / 2 + x(i)", 0, "f64", program="f64"), sum(x / 2**n for n, x in enumerate(IDS[::-1]))),
    ],
)
def test_what_outgrows_64_bits_or_meets_a_fraction_stays_a_float(function, wanted):
    assert results(function) == [pytest.approx(wanted, rel=1e-6)]


@pytest.mark.parametrize(
    ("step", "seed", "steps", "wanted"),
    [
        ("s(i-1) + 1", 16777215, 4, 16777219),
        ("min(s(i-1), abs(x(i)))", "inf", 5, 1700000001),
        ("min(s(i-1), x(i) * x(i) * x(i))", 99, 2, 99),
        ("(31 * s(i-1) + x(i)) mod 1000000007", 0, 2, (31 * IDS[0] + IDS[1]) % 1000000007),
        ("s(i-1) + x(i) * 2.0", 0, 1, 2**31 - 1),
    ],
)
def test_a_chain_that_ends_in_an_integer(step, seed, steps, wanted):
    function = chain(step, seed, "i32", steps)
    assert results(function) == results(function, run=ROADS["printed"]) == [wanted]


def test_an_i64_input_computes_in_i64():
    times = np.array([2**62 + n * n for n in range(5)])
    assert evaluate(pointwise("x(i) - x(i-1)", "f32", "i64"), {"X": times})["Y"][1:].tolist() == [1, 3, 5, 7]


def test_the_short_form_keeps_integers_in_its_locals_and_reductions():
    function = parse_function("""
        type f32;
        input i32 X[5];
        local Most[5] fill 0;
        output i32 Y[5], i32 At, Spread;
        Most[i] = max(Most[i-1], X[i]);
        Y[i] = Most[i] - i;
        At = argmax(i | i < 4 : X[i]);
        Spread = sum(i | i < 2 : X[i]) - 2 * X[0];""")
    for road in ("reference", "printed", "native"):
        outputs = ROADS[road](function, {"X": np.array(IDS, np.int32)})
        assert outputs["Y"].tolist() == (np.maximum.accumulate(IDS) - np.arange(5)).tolist()
        assert (outputs["At"], outputs["Spread"]) == (1, 2)


def test_a_remainder_is_as_large_as_its_divisor_allows():
    assert results(chain("(s(i-1) - 2) mod 1000000000000", 1, "i64", 2)) == [10**12 - 3]
    assert results(chain("(3 * s(i-1) + i) div 2", 2, "i64", 80))[0] > 1.5**80


def test_an_empty_maximum_of_integers_is_the_least_i32():
    function = parse_function("input i32 X[5]; output i32 Y[2]; Y[i] = max(k | k < i : X[k] - 1);")
    assert results(function) == [-(2**31), IDS[0] - 1]


@pytest.mark.parametrize("program", ["f32", "f64"])
def test_a_product_of_whole_numbers_keeps_the_sign_of_its_zero(program):
    text = f"type {program}; output Y[3]; Y[i] = 1 / (i * (i - 1) * (i - 2));"
    assert evaluate(parse_function(text), {})["Y"].tolist() == [math.inf, -math.inf, math.inf]


def test_an_integer_reaches_an_f64_output_whole():
    assert results(pointwise("x(i) - i", "f64")) == [x - i for i, x in enumerate(IDS)]
