"""From a kernel's text to its results: imports, the Python subset, arguments, and the API's surface."""

import inspect
import json
import sys
from enum import Enum
from types import ModuleType

import numpy as np
import pytest

from support import CORPUS
from support.kernels import IMPORTS, assert_refused, kernel_text, run_kernel
from sure_ir.diagnostics import SureError, SureWarning, UsageError
from sure_ir.machines.trainium import TRN3
from sure_ir.nki import simulate
from sure_ir.nki.simulator.modules import NOT_SIMULATED, stand_ins

X = np.arange(12, dtype=np.float32).reshape(3, 4)
COPY = kernel_text("return output(nl.load(x))")


def test_an_installed_nki_is_neither_used_nor_shadowed(monkeypatch):
    installed = ModuleType("nki")
    monkeypatch.setitem(sys.modules, "nki", installed)
    before = {name for name in sys.modules if name.startswith("nki")}
    probe = "import sys\nassert sys.modules['nki'] != nki\n"
    np.testing.assert_array_equal(simulate(COPY + probe, "kernel", X), X)
    assert sys.modules["nki"] is installed
    assert {name for name in sys.modules if name.startswith("nki")} == before


def test_a_module_may_hold_helpers_classes_and_host_code():
    source = """
import math
from dataclasses import dataclass
import numpy as np
from nki import jit, language as nl
from nki.isa import dma_copy

@dataclass
class Plan(nl.NKIObject):
    rows: int

def reference(x):
    return np.array([row for row in x if row is not None])

@jit(mode="trace")
def kernel(x: not_a_name, scale, sizes=(1, 1)):
    plan = Plan(math.ceil(sizes[0] / 2))
    out = nl.ndarray((plan.rows, sizes[1]), x.dtype, nl.shared_hbm)
    dma_copy(out, nl.multiply(nl.load(x[: plan.rows, : sizes[1]]), scale))
    return out, x[0]

if __name__ == "__main__":
    raise SystemExit
"""
    scaled, row = run_kernel(source, "kernel", X, np.float32(2), (3, 2))
    np.testing.assert_array_equal(scaled, 2 * X[:2, :2])
    np.testing.assert_array_equal(row, X[0])
    assert not np.shares_memory(row, X)


def test_inputs_may_be_strided_and_read_only():
    x = np.broadcast_to(X.T[::-1], (4, 3))
    np.testing.assert_array_equal(simulate(COPY, "kernel", x), x)


@pytest.mark.parametrize(("target", "generation", "sbuf"), [("trn2", 3, 212984), ("trn3", 4, 245752)])
def test_the_kernel_sees_its_target(target, generation, sbuf):
    body = """
        is_new = nisa.get_nc_version() >= nisa.nc_version.gen4
        return output(nl.full((1, 3 + is_new), nl.tile_size.sbuf_fmax_bytes, nl.int32))"""
    assert simulate(kernel_text(body), "kernel", X, target=target).tolist() == [[sbuf] * generation]


def test_an_error_quotes_the_innermost_line_of_the_kernel():
    helper = "def load(x):\n    nisa.dma_copy(x, x[0])\n"
    with pytest.raises(SureError) as caught:
        simulate(f"{IMPORTS}{helper}@nki.jit\ndef layer(x):\n    load(x)\n", "layer", X)
    assert str(caught.value).split("\n") == [
        "<layer>:6:5: error: dma_copy: dst (3, 4) has 12 elements, but src (4,) has 4",
        "      nisa.dma_copy(x, x[0])",
        "      ^",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (COPY + "import neuronxcc.nki", "the old API"),
        (COPY + "import nki.collectives", "not simulated"),
        (COPY + "from .utils import helper", "no package around it"),
        (COPY + "nki.simulate_kernel", "gone from NKI"),
        (COPY + "nki.jit(platform_target='trn2')", "no platform_target"),
        (COPY + "raise SystemExit(3)", "raised SystemExit"),
        (COPY + "x = (", "never closed"),
        ("def kernel(x): return x", "lacks @nki.jit"),
        (IMPORTS + "@nki.jit\ndef kernel(x, *, n=1): return x", "a bare `*`"),
        (kernel_text("return tuple(range(3))"), "tuple(range"),
        (kernel_text("global count"), "arguments alone"),
        (kernel_text("{1: 2}"), "keys are not strings"),
        (kernel_text("{1, 2}"), "a set"),
        (kernel_text("4294967296"), "more than 32 bits"),
        (kernel_text("Plan()") + "class Plan: pass", "derives from nl.NKIObject"),
    ],
)
def test_python_that_is_refused(source, message):
    assert_refused(source, message, X)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x is None", "`is`"),
        ("[k for k in range(2)]", "a comprehension"),
        ("lambda: 0", "`lambda`"),
        ("for j, k in ((1, 2),): pass", "a tuple as the target"),
        ("if False: raise ValueError", "`raise`"),
        ("def helper(**options): pass", "kwargs"),
        ("import numpy as np; np.sqrt(2)", "NumPy"),
        ("@nki.jit\ndef inner(): pass", "@nki.jit on a function that the kernel calls"),
    ],
)
def test_doubtful_python_runs_with_a_warning(line, message):
    with pytest.warns(SureWarning, match=message):
        np.testing.assert_array_equal(simulate(kernel_text(line + "\nreturn x"), "kernel", X), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(COPY, "kernal", X), "did you mean 'kernel'"),
        (lambda: simulate(COPY, "kernel"), r"the kernel takes \(x\)"),
        (lambda: simulate(COPY, "kernel", X.astype(float)), "argument 'x': a NeuronCore has no type float64"),
        (lambda: simulate(COPY, "kernel", X[:0]), "is empty"),
        (lambda: simulate(COPY, "kernel", [1, 2]), "cannot take a list"),
        (lambda: simulate(COPY, "kernel", 2**31), "32 bits"),
        (lambda: simulate(COPY, "kernel", X, cores=3), "1 or 2 cores"),
        (lambda: simulate(COPY, "kernel", X, target="trn1"), "trn2 or trn3"),
        (lambda: simulate(None, "kernel", X), "the text of the kernel"),
        (lambda: simulate(COPY, ["kernel"], X), "name must be text"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def described(function):
    """Each parameter's name and default, spelled as in the published signatures."""

    def spelled(default):
        if default is inspect.Parameter.empty:
            return None
        if isinstance(default, Enum):
            return str(default).removeprefix("MemoryRegion.")
        return "..." if default is ... else repr(default).removeprefix("nl.")

    return [(p.name, spelled(p.default)) for p in inspect.signature(function).parameters.values()]


def test_the_stand_ins_have_the_published_signatures():
    path = CORPUS.parent / "nki-signatures.json"
    if not path.exists():
        pytest.skip("the corpus is not beside the checkout")
    published = json.loads(path.read_text())
    modules = stand_ins(TRN3)
    for name, absent in NOT_SIMULATED.items():
        module, api = modules[name], published[name]
        pairs = [(getattr(module, f), ps) for f, ps in api["functions"].items() if f not in absent.split()]
        for method, parameters in api["classes"].get("NkiTensor", {}).get("methods", {}).items():
            if method != "__init__":
                pairs.append((getattr(module.NkiTensor, method), parameters))
        for function, parameters in pairs:
            assert described(function) == [(p["name"], p.get("default")) for p in parameters], function
        for enum, members in api["enums"].items():
            assert {member.name: member.value for member in getattr(module, enum)} == members
        assert {each for group in api["constants"].values() for each in group} <= set(vars(module))


def test_the_fields_of_an_object_need_no_annotation():
    source = kernel_text("return output(nl.full((1, 1), Options(gain=3.0).gain, nl.float32))", "")
    source += "from dataclasses import dataclass\n@dataclass\nclass Options(nl.NKIObject):\n    gain = None\n"
    assert run_kernel(source, "kernel").item() == 3


def test_a_placed_tile_is_aligned_to_its_element():
    body = "t = nl.ndarray((1, 1), nl.bfloat16, address=(0, 2)); nisa.memset(t, 5.0); return output(t)"
    assert run_kernel(kernel_text(body, ""), "kernel").item() == 5
