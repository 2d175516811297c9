"""Each unit, on a stream of awkward operands, against the reference evaluator."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

from support import DTYPES, parse_function
from support.hardware import RTL, check_design

pytestmark = [*RTL, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
EITHER = ["{a} + {b}", "{a} - {b}", "{a} * {b}", "min({a}, {b})", "max({a}, {b})", "-abs({a})"]
EITHER += ["select({a}, {b}, 1)", *(f"{{a}} {op} {{b}}" for op in ("<", "<=", ">", ">=", "==", "!="))]


def check(arithmetic, element, results, a, b, **options):
    """`results` has the element type and the value of each output."""
    extent, points = f"[{len(a)}]", f"((n) | 0 <= n < {len(a)})"
    lines = [f"type {arithmetic};", f"system {points} {{ a(n) = x(n); b(n) = y(n); }}"]
    lines += [f"input {element} {x.upper()}{extent} region {points} : {x}(n) = {x.upper()}[n];" for x in "xy"]
    for n, (kind, value) in enumerate(results):
        value = value.format(a="a(n)", b="b(n)")
        lines.append(f"output {kind} Z{n}{extent} region {points} : Z{n}[n] = {value};")
    check_design(parse_function("\n".join(lines)), {"X": a, "Y": b}, stalls=[10], **options)


def float_operands(element, count=150):
    """All pairs of special values, random bits, and neighbours whose difference cancels."""
    dtype, random = DTYPES[element], np.random.default_rng(0)
    info, bits = ml_dtypes.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    edges = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1 + float(info.eps), info.max, np.inf]
    edges = np.array([*edges, *(-float(edge) for edge in edges), np.nan], np.float64).astype(dtype)
    noise = random.integers(0, np.iinfo(bits).max, (2, count), bits)
    near = noise[0], noise[0] ^ (noise[1] >> random.integers(4, info.bits, count).astype(bits))
    tiny = noise[0] >> info.nexp, (4 * random.standard_normal(count)).astype(dtype).view(bits)
    pairs = np.array(list(product(edges, repeat=2)), dtype).T
    return np.concatenate([pairs.view(bits), noise, near, tiny], axis=1).view(dtype).copy()


@pytest.mark.parametrize("element", ["f32", "bf16", "f16", "f64"])
def test_floats(element):
    check(element, element, [(element, value) for value in EITHER], *float_operands(element))


@pytest.mark.parametrize("cycles", [0, 2, 6])
def test_floats_at_any_latency(cycles):
    results = [("f32", "{a} * {b} + {a}")]
    check("f32", "f32", results, *float_operands("f32", 20), latency=f"add:{cycles},mul:{cycles}")


def test_floats_become_other_types():
    results = [(kind, "{a}") for kind in ("bf16", "f16", "f64", "i8", "u8", "i32", "i64")]
    check("f32", "f32", results, *float_operands("f32"))


@pytest.mark.parametrize("element", ["i8", "u8", "i16", "i32", "i64"])
def test_integers(element):
    info = np.iinfo(dtype := DTYPES[element])
    edges = [value for value in (info.min, -7, -1, 0, 1, 3, info.max) if value >= info.min]
    noise = np.random.default_rng(0).integers(info.min, info.max, (2, 30), dtype)
    a, b = np.concatenate([np.array(list(product(edges, repeat=2)), dtype).T, noise], axis=1).copy()
    values = [*EITHER, "{a} div {b}", "{a} mod {b}", "{a} div 8", "{a} mod 8", "{a} * -3"]
    results = [("i64", value) for value in values] + [(kind, "{a} + {b}") for kind in ("i8", "f32", "bool")]
    check("i32", element, results, a, b)
