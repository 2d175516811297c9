"""Each op, as scalars and as vectors, against NumPy or the C library."""

import math
import platform
from dataclasses import replace

import numpy as np
import pytest
import scipy.special

import sure_ir
from support import assert_same_bits
from support.emulated import run_on_neon
from support.native import function_of, kernel_of, tensor
from sure_ir.arguments import numpy_dtype
from sure_ir.dialects import expressions as ex
from sure_ir.reference.numerics import operation
from sure_ir.targets.cpu.host import cpu_target, has_feature

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

HOST = cpu_target("host")
TARGETS = {"host": HOST}
if platform.machine() == "x86_64":
    TARGETS["sse2"] = replace(HOST, cpu="x86-64", features="", vector_bytes=16)
if has_feature(HOST, "avx2"):
    TARGETS["avx2"] = replace(cpu_target("avx2"), triple=HOST.triple)
on_each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
on_the_host_and_slowly_on_each_target = pytest.mark.parametrize(
    "target",
    [pytest.param(t, id=name, marks=[pytest.mark.slow] * (t != HOST)) for name, t in TARGETS.items()],
)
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
@pytest.mark.parametrize("element, lanes", [("f32", None), ("f32", 5), ("f32", 16), ("f64", 2), ("f64", 16)])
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


def everywhere(dtype, count=4000, seed=2):
    """Special values, and numbers of every magnitude."""
    limits, random = np.finfo(dtype), np.random.default_rng(seed)
    reach = -math.log(limits.smallest_subnormal)
    spread = np.exp(random.uniform(-reach, math.log(limits.max), count)) * random.choice([-1, 1], count)
    edges = [limits.max, -limits.max, limits.tiny, limits.smallest_subnormal]
    parts = SPECIAL, edges, random.normal(0, 2, 5 * count), random.uniform(-reach, reach, count), spread
    return np.concatenate(parts).astype(dtype)


def by_reference(name, element, *arrays):
    call = ex.apply(
        name.removesuffix("f") if name == "powf" else name, *(ex.constant(0, element) for _ in arrays)
    )
    return operation(call)(*arrays)


@on_the_host_and_slowly_on_each_target
@pytest.mark.parametrize(
    "element, lanes, name",
    [("f32", 16, name) for name in ("exp", "log", "tanh", "erf", "expm1", "log1p", "sin", "cos", "powf")]
    + [("f64", 8, name) for name in ("exp", "log", "tanh", "erf")]
    + [("f64", None, "tanh"), ("f32", None, "exp"), ("f32", 3, "log")],
)
def test_exact_transcendentals_have_the_bits_of_the_reference(target, element, lanes, name):
    # In order, so that a lane that is left to the C library does not take ordinary numbers with it.
    arrays = [np.sort(everywhere(numpy_dtype(element), 1000))]
    arrays += [np.resize(np.repeat([3, -2, 0.5, 1.7, 0, np.inf], 16), len(arrays[0])).astype("f4")] * (
        name == "powf"
    )
    code = f"%r = math.{name} {', '.join(['%x', '%y'][: len(arrays)])} : $T"
    result = apply(code, element, element, *arrays, lanes=lanes, target=target)
    assert_same(result, by_reference(name, element, *arrays))


@pytest.mark.parametrize("name, ulp", [("exp", 1), ("log", 1), ("tanh", 1.5)])
def test_the_definitions_for_f64_are_accurate(name, ulp):
    x = everywhere(np.float64, 20_000)
    wanted, result = getattr(np, name)(x.astype(np.longdouble)), by_reference(name, "f64", x)
    ordinary = np.isfinite(wanted.astype(float)) & (x != 0)
    assert_same(result[~ordinary], wanted[~ordinary].astype(float))
    assert np.max(abs(result - wanted)[ordinary] / np.spacing(abs(result[ordinary]))) < ulp


@on_each_target
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize(
    "code, reference",
    [
        ("%r = math.rsqrt %x $F", lambda x, y: 1 / np.sqrt(x)),
        ("%s = math.sqrt %x $F\n %r = arith.divf %y, %s $F", lambda x, y: y / np.sqrt(x)),
        ("%r = math.sqrt %x $F", lambda x, y: np.sqrt(x)),
        ("%r = arith.divf %y, %x $F", lambda x, y: y / x),
        ("%r = math.powf %x, %y $F", np.power),
    ],
)
def test_fast_math_changes_only_last_bits(target, element, code, reference):
    x, y = pairs(everywhere(numpy_dtype(element), 8), numpy_dtype(element))
    code = code.replace("$F", "fastmath<contract,arcp,afn> : $T")
    assert_close_and_as_finite(apply(code, element, element, x, y, target=target), reference(x, y))


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_a_fast_quotient_by_an_invariant_or_a_constant_changes_only_last_bits(element):
    x = everywhere(numpy_dtype(element), 20)
    x = np.concatenate([x, np.finfo(x.dtype).max * x[abs(x) < 1][:40]])
    text = f"""N = {len(x)}; input X[N]; output Y[N][N], Third[N], Cube[N];
        Y[i][j] = X[j] / X[i]; Third[i] = X[i] / 3; Cube[i] = pow(X[i], 3);"""
    outputs = sure_ir.parse(text, dtype=element).compile(fast_math=True)(X=x)
    for name, wanted in {"Y": x / x[:, None], "Third": x / 3, "Cube": x**3}.items():
        assert_close_and_as_finite(outputs[name], wanted)


def assert_close_and_as_finite(result, wanted, ulp=2):
    ordinary = np.isfinite(wanted)
    assert_same(result[~ordinary], wanted[~ordinary])
    assert np.isfinite(result[ordinary]).all()
    np.testing.assert_array_max_ulp(result[ordinary], wanted[ordinary], maxulp=ulp)


@on_each_target
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_polynomials_are_within_a_few_ulp_everywhere(target, name, element):
    x = everywhere(dtype := numpy_dtype(element))
    wanted = getattr(scipy.special if name == "erf" else np, name)(x.astype(np.float64)).astype(dtype)
    result = apply(f"%r = math.{name} %x fastmath<afn> : $T", element, element, x, target=target)
    ordinary = np.isfinite(wanted) & (x != 0)
    assert_same(result[~ordinary], wanted[~ordinary])
    np.testing.assert_array_max_ulp(result[ordinary], wanted[ordinary], maxulp=4)


@pytest.mark.slow
@pytest.mark.parametrize("element", ["f32", "f64"])
def test_neon_has_the_bits_of_the_reference_and_fast_math_stays_finite(element, tmp_path):
    x = everywhere(numpy_dtype(element), 300)
    values = [
        "exp(X[i])",
        "log(X[i])",
        "tanh(X[i])",
        "rsqrt(X[i])",
        "1 / sqrt(X[i])",
        "1 / X[i]",
        "X[i] / X[10]",
    ]
    values += ["erf(X[i])", "pow(X[i], 3)"] * (element == "f32") + ["T[K[i]] div K[i] + (X[i] < 1)"]
    definitions = "".join(f"output Y{n}[N]; Y{n}[i] = {value};" for n, value in enumerate(values))
    program = sure_ir.parse(
        f"N = {len(x)}; input X[N], i8 K[N], u8 T[3] fill 9; {definitions}", dtype=element
    )
    inputs = {
        "X": x,
        "K": np.resize(np.arange(-1, 5, dtype="i1"), len(x)),
        "T": np.array([200, 7, 255], "u1"),
    }
    wanted = program.compile("reference")(inputs)
    assert_same_bits(run_on_neon(program, inputs, tmp_path), wanted)
    for name, result in run_on_neon(program, inputs, tmp_path, fast_math=True).items():
        assert_close_and_as_finite(result, wanted[name], ulp=4)
