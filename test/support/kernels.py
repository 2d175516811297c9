"""Running NKI kernels in tests: in our simulator, and in AWS's own where `nki` is installed."""

import importlib.util
import os
import tempfile
import textwrap
import warnings
from pathlib import Path
from unittest import mock

import pytest

from sure_ir.diagnostics import SureError, SureWarning
from sure_ir.nki import simulate

IMPORTS = "import nki\nimport nki.isa as nisa\nimport nki.language as nl\n\n"
FAULT = "# <-"


def run_kernel(source, name, *arrays, target="trn2", cores=1):
    """Our simulator, failing also on Python that the compiler may not accept."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", SureWarning)
        return simulate(source, name, *arrays, target=target, cores=cores)


def run_in_real_nki(source, name, *arrays, target="trn2", cores=1):
    import nki

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, NEURON_PLATFORM_TARGET_OVERRIDE=target),
    ):
        path = Path(folder, "kernel.py")  # nki reads a kernel's text from its file
        path.write_text(source, encoding="utf-8")
        spec = importlib.util.spec_from_file_location("kernel", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        kernel = getattr(module, name)
        return nki.simulate(kernel if cores == 1 else kernel[cores])(*arrays)


# The folder test/nki is found under this name too, as a namespace package, which has no origin.
_HAS_NKI = getattr(importlib.util.find_spec("nki"), "origin", None) is not None
_NEEDS_NKI = pytest.mark.skipif(not _HAS_NKI, reason="the real nki is not installed")
SIMULATORS = [
    pytest.param(run_kernel, id="sure-ir"),
    pytest.param(run_in_real_nki, id="nki", marks=_NEEDS_NKI),
]
# Gives a test the argument `run`, which is called as `sure_ir.nki.simulate` is.
in_each_simulator = pytest.mark.parametrize("run", SIMULATORS)

_HELPERS = """
def sbuf(*shape):
    return nl.zeros(shape, nl.float32)

def psum(*shape):
    return nl.ndarray(shape, nl.float32, nl.psum)

def output(tile):
    out = nl.ndarray(tile.shape, tile.dtype, nl.shared_hbm)
    nisa.dma_copy(out, nl.copy(tile) if tile.buffer == nl.psum else tile)
    return out

"""


def kernel_text(body, parameters="x"):
    """A module whose `kernel` has this body. It may call `sbuf` (zeros), `psum` (unwritten) and `output`."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"{IMPORTS}{_HELPERS}@nki.jit\ndef kernel({parameters}):\n{body}\n"


def assert_refused(source, message, *arrays, **options):
    """The kernel fails with this message: at the line marked `# <-`, or else at its last line."""
    with pytest.raises(SureError) as caught:
        simulate(source, "kernel", *arrays, **options)
    diagnostic = caught.value.diagnostic
    lines = source.rstrip().split("\n")
    faulty = next((line for line in lines if FAULT in line), lines[-1])
    assert message in diagnostic.message
    assert diagnostic.source_line == faulty
