"""load, parse, Program and Kernel."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import sure_ir
from support import EXAMPLES, assert_same_bits, random_inputs
from sure_ir import SureError, SureWarning
from sure_ir.passes.lean import make_lean

MATMUL = EXAMPLES / "matmul.sure"
LAST_WINS = """system ((i,j) | 0 <= i,j < 2) { x(i,j) = x(i,j-1); }
input out[2] ((i,j) | 0 <= i < 2, j = -1) : x(i,j) = out[i];
output Y[1] ((i,j) | 0 <= i < 2, j = 1) : Y[0] = x(i,j);
"""


@pytest.fixture(scope="module")
def matmul():
    return sure_ir.load(MATMUL, params={"M": np.int64(5)}, dtype="f32")


@pytest.fixture(scope="module")
def operands():
    return np.arange(20, dtype="f4").reshape(5, 4), np.arange(12, dtype="f4").reshape(4, 3)


@pytest.mark.parametrize("backend", ["native", "reference", "nki-sim"])
def test_every_backend_takes_the_same_calls(matmul, operands, backend):
    a, b = operands
    kernel, buffer = matmul.compile(backend), np.empty((5, 3), "f4")
    for result in (kernel(A=a, B=b), kernel(a, b), kernel(a, B=b), kernel({"B": b, "A": a})):
        assert_same_bits(result, {"C": a @ b})
    assert kernel(a, b, out={"C": buffer})["C"] is buffer
    np.testing.assert_array_equal(buffer, a @ b)


@pytest.mark.parametrize("backend", ["native", "reference", "nki-sim"])
def test_every_backend_takes_symbolic_sizes(backend):
    kernel = sure_ir.load(MATMUL, dtype="f32", symbolic=["M", "K"]).compile(backend)
    for rows, depth in (1, 2), (7, 5):
        a, b = np.ones((rows, depth), "f4"), np.ones((depth, 3), "f4")
        assert_same_bits(kernel(a, b), {"C": a @ b})


def test_emitted_text_loads_again(matmul, operands, tmp_path):
    (tmp_path / "again.mlir").write_text(matmul.emit("mlir", name="layer3"))
    from_mlir = sure_ir.load(tmp_path / "again.mlir")
    assert repr(from_mlir) == "<Program layer3(A: f32[5, 4], B: f32[4, 3]) -> (C: f32[5, 3])>"
    for program in from_mlir, sure_ir.parse(matmul.emit("sure")):
        assert_same_bits(program.compile("reference")(*operands), {"C": operands[0] @ operands[1]})


@pytest.mark.parametrize(
    ("format", "options", "mark"),
    [
        ("affine", {}, "affine.for"),
        ("scf", {"tile": [2, 2, 2]}, "scf.for"),
        ("linalg", {}, "linalg."),
        ("llvm", {"fast_math": True}, "layer3"),
        ("c-header", {}, "layer3("),
        ("nki", {"target": "trn3"}, "def layer3(A, B)"),
    ],
)
def test_emit_lowers_as_far_as_the_format_needs(matmul, format, options, mark):
    text = matmul.emit(format, name="layer3", **options)
    assert mark in text
    assert "sure.system" not in text


def test_a_program_can_be_made_of_transformed_data(matmul):
    lean = replace(matmul.function, systems=tuple(map(make_lean, matmul.function.systems)))
    inputs = random_inputs(lean)
    assert_same_bits(sure_ir.Program(lean).compile()(inputs), matmul.compile("reference")(inputs))


def test_an_error_quotes_its_line_every_time():
    for _ in range(2):
        with pytest.raises(SureError, match=r"(?s)<text>:1:42: error: .*\n  system \(\(i,j\)"):
            sure_ir.parse(LAST_WINS.replace("j-1", "j-2"))


def test_a_warning_is_given_again_when_the_checks_are_remembered():
    for _ in range(2):
        with pytest.warns(SureWarning, match=r"(?s)<text>:3:1: warning: .*last point wins\n  output Y"):
            program = sure_ir.parse(LAST_WINS)
    # A mapping lets an input have a name that the call keeps for itself.
    assert program.compile()({"out": np.array([3.0, 4.0])})["Y"] == 4


def test_the_cache_tells_programs_apart():
    def scaled(text_factor, **options):
        text = f"""F = 1; system ((i) | 0 <= i < 1) {{ x(i) = F * {text_factor}; }}
        output Y[1] ((i) | i = 0) : Y[0] = x(i);"""
        return sure_ir.parse(text, **options).compile()()["Y"]

    results = [scaled(2), scaled(3), scaled(3, params={"F": 0.1}), scaled(3, params={"F": 0.1}, dtype="f32")]
    assert [y[0] for y in results] == [2, 3, 0.1 * 3, np.float32(0.1) * np.float32(3)]


def test_a_cached_kernel_needs_neither_xdsl_nor_isl():
    sure_ir.load(MATMUL).compile()
    script = f"""
import sys, numpy, sure_ir
c = sure_ir.load({str(MATMUL)!r}).compile()(numpy.ones((2, 4)), numpy.ones((4, 3)))["C"]
print(c.sum(), sorted({{"xdsl", "islpy"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "24.0 []\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: sure_ir.load(3), "expected the path of a file"),
        (lambda p: sure_ir.load("missing.sure"), "cannot read 'missing.sure'"),
        (lambda p: sure_ir.load(LAST_WINS), "use sure_ir.parse"),
        (lambda p: sure_ir.parse(b"N = 1;"), "as a str, not bytes"),
        (lambda p: sure_ir.load(MATMUL, params=[4]), "params must map names to numbers"),
        (lambda p: sure_ir.load(MATMUL, params={"M": "4"}), "'M' must be a number"),
        (lambda p: sure_ir.load(MATMUL, params={"M": 10**5000}), "'M' is too large"),
        (lambda p: sure_ir.load(MATMUL, params={"m": 4}), "did you mean 'M'"),
        (lambda p: sure_ir.load(MATMUL, dtype=np.float32), "dtype must be a name"),
        (lambda p: sure_ir.load(MATMUL, symbolic=3), "symbolic must list names"),
        (lambda p: sure_ir.load(MATMUL, name=""), "the name of a function"),
        (lambda p: sure_ir.load(MATMUL, format="c"), "unknown format"),
        (lambda p: sure_ir.parse("", format="mlir"), "there is no program here"),
        (lambda p: sure_ir.Program("matmul.sure"), "use sure_ir.load"),
        (lambda p: p.compile("nativ"), "did you mean 'native'"),
        (lambda p: p.compile(["native"]), "unknown backend"),
        (lambda p: p.compile(threads=0), "threads must be an integer of at least 1"),
        (lambda p: p.compile(threads=1.5), "threads must be an integer"),
        (lambda p: p.compile(fast_math="no"), "True or False"),
        (lambda p: p.compile(target="trn2"), "for nki-sim"),
        (lambda p: p.compile("nki-sim", target="trn9"), "trn2 or trn3"),
        (lambda p: p.compile("nki-sim", cores=3), "1 or 2 cores"),
        (lambda p: p.emit("ptx"), "unknown format 'ptx'"),
        (lambda p: p.emit("sure", tile=(2,)), "has no option 'tile'"),
        (lambda p: p.emit("scf", tile="big"), "takes an integer"),
        (lambda p: p.compile()(1, 2, 3), "takes 2 arrays, not 3"),
        (lambda p: p.compile()(1, A=2), "'A' is given twice"),
    ],
)
def test_a_bad_call_is_a_sure_error(matmul, call, message):
    with pytest.raises(SureError, match=message):
        call(matmul)


def test_a_pickled_kernel_gives_the_same_bits(matmul):
    kernel, inputs = matmul.compile(threads=1), random_inputs(matmul.function)
    assert_same_bits(pickle.loads(pickle.dumps(kernel))(inputs), kernel(inputs))


@pytest.mark.parametrize("tile", [np.arange(2, 5), range(2, 5), [np.int32(2), 3, 4]])
def test_options_may_be_numpy_values(matmul, tile):
    assert matmul.emit("scf", tile=tile) == matmul.emit("scf", tile=(2, 3, 4))


def test_a_path_in_place_of_text_is_recognised():
    with pytest.raises(SureError, match=r"use sure_ir\.load"):
        sure_ir.parse(str(MATMUL))
