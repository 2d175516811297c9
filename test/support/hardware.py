"""Running the Verilog of a program's arrays, and linting it."""

import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support import EXAMPLES, ROOT, random_inputs

INPUTS = ROOT / "test" / "targets" / "hardware" / "Inputs"
_IS_INSTALLED = find_spec("pycde") and shutil.which("iverilog") and shutil.which("verilator")
RTL = [
    pytest.mark.slow,
    pytest.mark.skipif(not _IS_INSTALLED, reason="needs the hardware extra, iverilog and verilator"),
    pytest.mark.filterwarnings("ignore::sure_ir.diagnostics.SureWarning"),
]


def program_path(stem):
    own = INPUTS / f"{stem}.sure"
    return own if own.exists() else EXAMPLES / f"{stem}.sure"


def wide_inputs(function):
    """Narrow integers take their whole range, so that a signal with too few bits shows."""
    inputs, random = random_inputs(function), np.random.default_rng(1)
    for name, values in inputs.items():
        if values.dtype.kind in "iu" and values.itemsize < 4:
            info = np.iinfo(values.dtype)
            inputs[name] = random.integers(info.min, info.max, values.shape, values.dtype, endpoint=True)
    return inputs


def run_on(verilog, *commands):
    """The last of some commands, in a folder where `verilog` is `design.sv`. The others must succeed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "design.sv").write_text(verilog, "ascii")
        for command in commands:
            done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=False)
            assert command is commands[-1] or not done.returncode, done.stderr
        return done


def assert_lints_clean(verilog):
    done = run_on(verilog, "verilator --lint-only design.sv")
    assert (done.returncode, done.stderr) == (0, "")
