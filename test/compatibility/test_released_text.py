"""Text that the first release wrote, at each of its levels, still opens and means the same."""

from pathlib import Path

import numpy as np
import pytest

import sure_ir
from sure_ir.diagnostics import Source
from sure_ir.dialects.text import new_context, parse_mlir
from sure_ir.driver.emitting import emit_module
from sure_ir.nki import simulate

INPUTS = Path(__file__).parent / "Inputs"
RANDOM = np.random.default_rng(0)


def matmul():
    a, b = RANDOM.random((2, 4)), RANDOM.random((4, 3))
    return [a, b], a @ b


def softmax():
    x = RANDOM.random((2, 3))
    return [x], np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def scan():
    a, b = RANDOM.random((2, 2, 4))
    h = b.copy()
    for t in range(1, 4):
        h[:, t] += a[:, t] * h[:, t - 1]
    return [a, b], h


def case(name):
    return {"matmul": matmul, "softmax": softmax, "scan": scan}[name.split(".")[0]]()


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(
    "name",
    [
        "softmax.sure",
        "matmul.sure.mlir",
        "matmul.lean.mlir",
        "softmax.lean.mlir",
        "scan.planned.mlir",
        "scan.scheduled.mlir",
        "matmul.array.mlir",
    ],
)
def test_systems(name, backend):
    inputs, wanted = case(name)
    (result,) = sure_ir.load(INPUTS / name).compile(backend)(*inputs).values()
    np.testing.assert_allclose(result, wanted, rtol=1e-14)


@pytest.mark.parametrize("name", ["matmul.tile.mlir", "softmax.tile.mlir"])
def test_tiles(name):
    inputs, wanted = case(name)
    module = parse_mlir(Source(name, (INPUTS / name).read_text()), context := new_context())
    source = emit_module(module, context, [], "nki")
    result = simulate(source, name.split(".")[0], *(array.astype(np.float32) for array in inputs))
    np.testing.assert_allclose(result, wanted, rtol=1e-5)
