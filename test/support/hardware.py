"""Running the Verilog of a program's arrays, and linting it."""

import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support import EXAMPLES, ROOT, assert_same_bits, random_inputs
from sure_ir.driver.assessment import assess_array
from sure_ir.driver.hardware import array_request
from sure_ir.passes.uniformize import uniform_function
from sure_ir.reference import evaluate
from sure_ir.targets.hardware.simulators import Simulation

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
    assert not (done.returncode or done.stderr), done.stderr


def check_design(function, inputs, stalls=(0, 40), **options):
    """One build gives the reference's bits with and without stalls, takes the predicted cycles, and lints."""
    (system,), wanted = uniform_function(function).systems, evaluate(function, inputs)
    design = assess_array(system, array_request(options, "a test"), {}, is_fixed=True).array.design
    simulation = Simulation(design, {name: x.shape for name, x in (inputs | wanted).items()}, "icarus")
    for stall in stalls:
        results = {name: np.zeros_like(values) for name, values in wanted.items()}
        cycles = simulation.run(inputs, results, stall)
        assert_same_bits(results, wanted)
        assert cycles >= design.cycles if stall else cycles == design.cycles
    assert_lints_clean(simulation.verilog)
    return simulation.verilog
