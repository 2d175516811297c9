"""Each op, as scalars and as vectors, against NumPy or the C library."""

import math
import platform
from dataclasses import replace

import numpy as np
import pytest
import scipy.special

from support import assert_same_bits
from support.native import function_of, kernel_of, tensor
from sure_ir.arguments import numpy_dtype
from sure_ir.targets.cpu.host import cpu_target, has_feature

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

HOST = cpu_target("host")
TARGETS = {"host": HOST}
if platform.machine() == "x86_64":
    TARGETS["sse2"] = replace(HOST, cpu="x86-64", features="", vector_bytes=16)
if has_feature(HOST, "avx2"):
    TARGETS["avx2"] = replace(cpu_target("avx2"), triple=HOST.triple)
on_each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.5, -7.0, np.inf, -np.inf, np.nan, 1e-40, -1e-310, 3e38]


def apply(code, source, result, *arrays, lanes=16, target=None):
    """Run `code`, which makes %r (of type $R) from %x and %y (of type $T), over the arrays."""
    types = [element if lanes is None else f"vector<{lanes}x{element}>" for element in (source, result)]
    dialect, loaded, stored = ("memref", "", "") if lanes is None else ("vector", *(f", {t}" for t in types))
    names = "XY"[: len(arrays)]
    loads = "".join(f"%{n.lower()} = {dialect}.load %{n}[%i] : ${n}{loaded}\n" for n in names)
    body = f"""
        %step = arith.constant {lanes or 1} : index
        scf.for %i = %c0 to %N step %step {{
          {loads}{code.replace("$T", types[0]).replace("$R", types[1])}
          {dialect}.store %r, %Z[%i] : $Z{stored}
        }}"""
    function = function_of(body, [tensor(n, source, "N") for n in names], [tensor("Z", result, "N")], ["N"])
    count = len(arrays[0])
    padded = {n: np.resize(a, count + -count % (lanes or 1)) for n, a in zip(names, arrays, strict=True)}
    return kernel_of(*function, target)(**padded)["Z"][:count]


def assert_same(actual, wanted):
    assert_same_bits({"Z": actual}, {"Z": wanted})


def pairs(values, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


@on_each_target
@pytest.mark.parametrize("element, lanes", [("f32", None), ("f32", 5), ("f32", 16), ("f64", 2), ("f64", 8)])
@pytest.mark.parametrize("flags", ["none", "nnan"])
def test_extrema_propagate_nan_and_order_zeros(target, element, lanes, flags):
    x, y = pairs([v for v in SPECIAL if flags == "none" or v == v], numpy_dtype(element))
    for name, reference, negative in (
        ("minimumf", np.minimum, np.logical_or),
        ("maximumf", np.maximum, np.logical_and),
    ):
        wanted = reference(x, y)
        zeros = (x == 0) & (y == 0)
        wanted[zeros] = np.where(negative(np.signbit(x), np.signbit(y)), -0.0, 0.0)[zeros]
        code = f"%r = arith.{name} %x, %y fastmath<{flags}> : $T"
        assert_same(apply(code, element, element, x, y, lanes=lanes, target=target), wanted)


@pytest.mark.parametrize(
    "name, reference",
    [
        ("addi", np.add),
        ("muli", np.multiply),
        ("minsi", np.minimum),
        ("xori", np.bitwise_xor),
        ("floordivsi", np.floor_divide),
        ("ceildivsi", lambda x, y: -(-x // y)),
        ("remsi", np.fmod),
    ],
)
def test_integers_wrap_and_round_as_named(name, reference):
    x, y = pairs([1, -1, 2, -2, 3, -7, 8, -8, 2**31 - 1, 1 - 2**31], np.int32)
    assert_same(apply(f"%r = arith.{name} %x, %y : $T", "i32", "i32", x, y, lanes=4), reference(x, y))


@pytest.mark.parametrize("divisor", [1, 3, 8])
def test_floor_division_by_a_constant_across_zero(divisor):
    x = np.arange(-20, 20, dtype=np.int32)
    code = f"%d = arith.constant {divisor} : i32\n%r = arith.floordivsi %x, %d : i32"
    assert_same(apply(code, "i32", "i32", x, lanes=None), x // divisor)


@pytest.mark.parametrize("element", ["f32", "f64", "bf16", "f16"])
def test_arithmetic_rounds_after_each_operation(element):
    x, y = np.random.default_rng(0).uniform(0.1, 4, (2, 500)).astype(numpy_dtype(element))
    code = """%a = arith.mulf %x, %y : $T
        %b = arith.subf %a, %y : $T
        %c = arith.negf %b : $T
        %k = arith.constant dense<0.75> : $T
        %less = "arith.cmpf"(%x, %y) <{predicate = 4 : i64}> : ($T, $T) -> vector<16xi1>
        %d = "arith.select"(%less, %k, %y) : (vector<16xi1>, $T, $T) -> $T
        %r = arith.divf %c, %d : $T"""
    assert_same(apply(code, element, element, x, y), -(x * y - y) / np.where(x < y, np.full_like(y, 0.75), y))


def test_rsqrt_is_a_division_by_the_rounded_root():
    x = np.array([*SPECIAL, *np.linspace(0.1, 9, 99)], np.float32)
    assert_same(apply("%r = math.rsqrt %x : $T", "f32", "f32", x), 1 / np.sqrt(x))


@pytest.mark.skipif(not has_feature(HOST, "fma") and platform.machine() == "x86_64", reason="needs FMA")
@pytest.mark.parametrize("flags, wanted", [("none", 0.0), ("contract", 2.0**-24)])
def test_only_the_contract_flag_fuses(flags, wanted):
    code = f"%p = arith.mulf %x, %x fastmath<{flags}> : $T\n%r = arith.subf %p, %y fastmath<{flags}> : $T"
    assert apply(code, "f32", "f32", np.float32([1 + 2**-12]), np.float32([1 + 2**-11]))[0] == wanted


@on_each_target
def test_conversion_to_integers_saturates(target):
    x = np.array([np.nan, np.inf, -np.inf, 2**31, -3e9, 2.9, -2.9, -0.0], np.float32)
    result = apply('%r = "arith.fptosi"(%x) : ($T) -> $R', "f32", "i32", x, target=target)
    assert result.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 2, -2, 0]


@on_each_target
@pytest.mark.parametrize("element", ["bf16", "f16"])
def test_every_16_bit_float_and_every_tie(target, element):
    every = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(element))
    wide = every.astype(np.float32)
    assert_same(apply('%r = "arith.extf"(%x) : ($T) -> $R', element, "f32", every, target=target), wide)
    ties = wide[:-1] + (wide[1:] - wide[:-1]) / 2
    anything = np.random.default_rng(0).integers(2**32, size=50_000, dtype=np.uint32).view(np.float32)
    edges = np.float32([65519.996, 65520, 3.4e38])
    x = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), anything, edges])
    narrowed = apply('%r = "arith.truncf"(%x) : ($T) -> $R', "f32", element, x, target=target)
    assert_same(narrowed, x.astype(every.dtype))


def test_f64_narrows_by_way_of_f32():
    x = np.array([1 + 2.0**-11 + 2.0**-40])
    assert apply('%r = "arith.truncf"(%x) : ($T) -> $R', "f64", "f16", x, lanes=None)[0] == 1


@pytest.mark.parametrize("element, lanes", [("f32", 3), ("f64", None)])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "powf"])
def test_exact_transcendentals_are_the_c_librarys(name, element, lanes):
    arrays = (
        np.random.default_rng(1)
        .uniform(0.01, 5, (2 if name == "powf" else 1, 300))
        .astype(numpy_dtype(element))
    )
    reference = getattr(math, name.replace("powf", "pow"))
    wanted = np.array([reference(*point) for point in arrays.T.tolist()]).astype(arrays.dtype)
    code = f"%r = math.{name} {', '.join(['%x', '%y'][: len(arrays)])} : $T"
    assert_same(apply(code, element, element, *arrays, lanes=lanes), wanted)


@on_each_target
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_polynomials_are_within_a_few_ulp_everywhere(target, name, element):
    dtype, random = numpy_dtype(element), np.random.default_rng(2)
    limits = np.finfo(dtype)
    reach = -math.log(limits.smallest_subnormal)
    spread = np.exp(random.uniform(-reach, math.log(limits.max), 4000)) * random.choice([-1, 1], 4000)
    x = np.concatenate(
        [SPECIAL, random.normal(0, 2, 20_000), random.uniform(-reach, reach, 4000), spread]
    ).astype(dtype)
    wanted = getattr(scipy.special if name == "erf" else np, name)(x.astype(np.float64)).astype(dtype)
    result = apply(f"%r = math.{name} %x fastmath<afn> : $T", element, element, x, target=target)
    ordinary = np.isfinite(wanted) & (x != 0)
    assert_same(result[~ordinary], wanted[~ordinary])
    np.testing.assert_array_max_ulp(result[ordinary], wanted[ordinary], maxulp=4)
