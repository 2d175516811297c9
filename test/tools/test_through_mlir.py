"""The generic form survives upstream mlir-opt, and what comes back still lowers and runs."""

import numpy as np
import pytest

import sure_ir
from support import EXAMPLES, assert_same_bits, corpus_files, data_inputs, expected, random_inputs
from support.upstream import Upstream, mlir_opt
from sure_ir.tools.opt import main

pytestmark = pytest.mark.filterwarnings("ignore::sure_ir.SureWarning")

EVERY_OPERATION = """N = 6;
system first ((i) | 0 <= i < N) {
    a(i) = min(x(i-1), inf) + max(-x(i-1), -0.0) * 0.1 / sqrt(abs(x(i-1))) - exp(tanh(erf(x(i-1))));
    x(i) = select(le(a(i), i), pow(sigmoid(a(i)), 1e-300), log(2 + rsqrt(1 + abs(a(i))))) + ne(a(i), 1);
}
input bf16 X[N] fill -inf ((i) | i = -1) : x(i) = X[0];
output internal f16 T[N+1] region ((i) | 0 <= i < N) : T[i] = max(x(i), X[i div 2 - 1]);
system second ((i) | 0 <= i < N) { y(i) = y(i-1) + 1; }
input ((i) | i = -1) : y(i) = T[N-1];
output i32 Y[N] region ((i) | 0 <= i < N) : Y[i] = 100 * y(i) * T[(i+1) mod 2];
data X = { 1e-310, inf, -0.0, 0.1, 1e300, 3 };
"""


@pytest.fixture
def round_trip(tmp_path):
    def run(path, *flags):
        ours, theirs, again = (tmp_path / f"{stage}.mlir" for stage in ("ours", "theirs", "again"))
        assert main([str(path), *flags, "--print-op-generic", "-o", str(ours)]) == 0
        theirs.write_text(mlir_opt(ours.read_text(), "--allow-unregistered-dialect"))
        assert main([str(theirs), "-o", str(again)]) == 0
        return sure_ir.load(again)

    return run


@pytest.mark.parametrize("path", corpus_files())
def test_a_corpus_file_gives_its_outputs(round_trip, path):
    program = round_trip(path)
    outputs = Upstream(program.emit("affine")).run(program.function, data_inputs(program.function))
    assert outputs.keys() == expected(path)["outputs"].keys()
    for name, wanted in expected(path)["outputs"].items():
        np.testing.assert_allclose(outputs[name].ravel(), np.ravel(wanted), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "flags", [[], ["--symbolic=N"], ["--dtype=f32", "--detect-reductions"], ["--plan-loops"]], ids=str
)
def test_every_operation_and_type_comes_back(round_trip, tmp_path, flags):
    path = tmp_path / "all.sure"
    path.write_text(EVERY_OPERATION)
    original = sure_ir.load(path, dtype="f32" if "--dtype=f32" in flags else None)
    returned, inputs = round_trip(path, *flags), random_inputs(original.function)
    assert repr(returned.function.data) == repr(original.function.data)
    assert_same_bits(returned.compile("reference")(inputs), original.compile("reference")(inputs))


@pytest.mark.parametrize("stem", ["conv2d_channels", "edit_distance", "softmax"])
def test_the_lean_form_comes_back(round_trip, stem):
    path = EXAMPLES / f"{stem}.sure"
    original = sure_ir.load(path)
    inputs = random_inputs(original.function)
    returned = round_trip(path, "--plan-loops")
    assert_same_bits(returned.compile()(inputs), original.compile("reference")(inputs))
