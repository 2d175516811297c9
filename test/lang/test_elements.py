"""The narrow and wide integers, bool, comparisons and the functions, on every back end."""

import math

import numpy as np
import pytest

from support import DTYPES, assert_same_bits, data_inputs, parse_function
from support.roads import ROADS
from support.upstream import lowered
from sure_ir import parse
from sure_ir.lang.printer import print_function
from sure_ir.reference import evaluate

INTEGERS = ("i8", "u8", "i16", "i32", "i64")
REALS = np.resize([0.5, -1.5, 2.5, 127.9, 255.5, -129, 4e4, -3e9, 1e19, np.inf, -np.inf, np.nan, -0.0], 35)


def definitions(program, inputs, outputs):
    """A system whose outputs, given as a declaration and a value each, read the inputs directly."""
    faces = (
        f"output {name}[35] region ((i) | 0 <= i < 35) : {name.split()[-1]}[i] = {value};"
        for name, value in outputs.items()
    )
    declared = "".join(f"input {name}[35];" for name in inputs)
    return parse_function(f"type {program}; system ((i) | 0 <= i < 35) {{ }} {declared} {' '.join(faces)}")


def saturated(number, element):
    limits = np.iinfo(DTYPES[element])
    return 0 if math.isnan(number) else int(min(max(number, limits.min), limits.max))


@pytest.mark.parametrize("road", ROADS)
def test_every_element_is_read_and_written(road):
    wide = np.random.default_rng(0).integers(-(2**63), 2**63, 35)
    inputs = {f"X{e}": wide.astype(DTYPES[e]) for e in INTEGERS} | {"R": REALS, "B": wide > 0}
    outputs = {f"{e} Wrapped{e}": "Xi64[i] + B[i]" for e in INTEGERS}
    outputs |= {f"{e} Clipped{e}": "R[i]" for e in INTEGERS}
    outputs |= {f"f64 Real{e}": f"X{e}[i]" for e in INTEGERS}
    outputs |= {
        "i64 Product": "Xu8[i] * Xi8[i] * Xi16[i] * Xi16[i]",
        "bool Any": "R[i]",
        "bool Not": "B[i] == 0",
    }
    function = definitions("i32", [*(f"{e} X{e}" for e in INTEGERS), "f64 R", "bool B"], outputs)
    wanted = {f"Wrapped{e}": (wide + (wide > 0)).astype(DTYPES[e]) for e in INTEGERS}
    wanted |= {
        f"Clipped{e}": np.array([saturated(r, e) for r in REALS.tolist()], DTYPES[e]) for e in INTEGERS
    }
    wanted |= {f"Real{e}": inputs[f"X{e}"].astype(float) for e in INTEGERS}
    product = inputs["Xu8"].astype(np.int32) * inputs["Xi8"] * inputs["Xi16"] * inputs["Xi16"]
    wanted |= {"Product": product.astype(np.int64), "Any": REALS != 0, "Not": wide <= 0}
    assert_same_bits(ROADS[road](function, inputs), wanted)


@pytest.mark.parametrize("road", ["reference", "printed", "custom IR", "scf", "native"])
def test_comparisons_roundings_and_integer_division(road):
    a, b = np.resize([7, -7, -(2**31), 0, 2**31 - 1], 35), np.resize([2, -2, 0, -1, 1, 7, -7], 35)
    operators = {"Lt": "<", "Le": "<=", "Gt": ">", "Ge": ">=", "Eq": "==", "Ne": "!="}
    outputs = {f"bool {name}": f"R[i] {symbol} 2.5" for name, symbol in operators.items()}
    outputs |= {f"f64 {name.title()}": f"{name}(R[i])" for name in ("floor", "ceil", "round")}
    function = definitions(
        "i32", ["f64 R", "A", "B"], outputs | {"Div": "A[i] div B[i]", "Mod": "A[i] mod B[i]"}
    )
    wanted = {name: getattr(REALS, f"__{name.lower()}__")(2.5) for name in operators}
    wanted |= {"Floor": np.floor(REALS), "Ceil": np.ceil(REALS), "Round": np.round(REALS)}
    pairs = [divmod(x, y) if y else (0, x) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    wanted["Div"], wanted["Mod"] = np.array(pairs).T.astype(np.int32)
    assert_same_bits(ROADS[road](function, {"R": REALS, "A": a.astype("i4"), "B": b.astype("i4")}), wanted)


@pytest.mark.parametrize("program", ["f32", "f64"])
def test_functions_are_those_of_numpy_and_the_same_natively(program):
    names = ("sin", "cos", "tan", "log1p", "expm1", "log2", "sinh")
    function = definitions(program, ["X"], {name.title(): f"{name}(X[i])" for name in names})
    x = np.geomspace(1e-12, 3, 35).astype(DTYPES[program])
    outputs = evaluate(function, {"X": x})
    assert_same_bits(ROADS["native"](function, {"X": x}), outputs)
    for name in names:
        np.testing.assert_allclose(outputs[name.title()], getattr(np, name)(x), 4 * np.finfo(x.dtype).eps)


def test_a_parameter_may_call_any_function():
    function = parse_function("""
        D = 64; SCALE = rsqrt(D); LEVELS = ceil(log2(100)); PI = 4 * atan(1); WIDE = D > 8;
        output Y[LEVELS];
        Y[i] = SCALE * cos(PI) + WIDE + sigmoid(0) * abs(-2);""")
    assert evaluate(function, {})["Y"].tolist() == [1.875] * 7


def test_the_data_and_the_fill_of_an_i64_are_exact():
    function = parse_function(
        f"input i64 X[1] fill {2**63 - 1}; output i64 Y[2]; Y[i] = X[i]; data X = {2**53 + 1};"
    )
    for copy in (
        function,
        parse(lowered(function), format="mlir").function,
        parse_function(print_function(function)),
    ):
        assert evaluate(copy, data_inputs(copy))["Y"].tolist() == [2**53 + 1, 2**63 - 1]


@pytest.mark.parametrize("road", ["reference", "printed", "custom IR", "native"])
def test_the_functions_that_xdsl_lacks(road):
    x = np.linspace(-9, 9, 35)
    outputs = ROADS[road](definitions("f64", ["X"], {"Y": "erfc(X[i])", "Z": "fmod(X[i], 2.5)"}), {"X": x})
    assert_same_bits(outputs, {"Y": np.array(list(map(math.erfc, x))), "Z": np.fmod(x, 2.5)})


def test_a_value_is_narrowed_as_a_tensor_would():
    function = parse_function("""A = u8(300); B = bf16(257); input X[2]; output Y[2], Z[2], Both;
        Y[i] = u8(X[i]); Z[i] = bf16(X[i]) + i8(200 * i); Both = A + B;""")
    for road in ("reference", "printed", "native"):
        outputs = ROADS[road](function, {"X": np.array([-1.0, 257.0])})
        assert [output.tolist() for output in outputs.values()] == [[0, 255], [-1, 256 - 56], 44 + 256]
