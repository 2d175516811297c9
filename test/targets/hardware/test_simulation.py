"""The test bench, the rtl back end, and what they say when something is wrong."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import sure_ir
from support.hardware import RTL, program_path, run_on
from support.run import sure_run
from sure_ir.targets.hardware import simulators

pytestmark = RTL
ICARUS = "iverilog -g2012 -s tb -o simulation design.sv"
OPTIONS = {"projection": (0, 0, 1), "size": (2, 2)}
LOOKUP = """
    type i32;
    input u8 Key[N], i16 Table[3];
    output Y[N];
    Y[n] = Table[Key[n]] + 1;"""


@pytest.fixture(scope="module")
def matmul():
    return sure_ir.load(program_path("matmul"), dtype="i32")


@pytest.fixture(scope="module")
def texts(matmul):
    return [matmul.emit(format, **OPTIONS) for format in ("verilog", "testbench")]


@pytest.mark.parametrize("arguments", ["", "+stall=80 +seed=3"])
def test_the_bench_passes_its_design(texts, arguments):
    done = run_on("".join(texts), ICARUS, f"vvp -n simulation {arguments}")
    simulated, predicted = map(
        int, re.search(r"PASS \w+: (\d+) cycles, (\d+) predicted", done.stdout).groups()
    )
    assert (done.returncode, simulated > predicted) == (0, bool(arguments))


def test_the_bench_fails_a_design_that_is_wrong(texts):
    design, bench = texts
    done = run_on(design.replace(" * ", " + ") + bench, ICARUS, "vvp -n simulation")
    assert done.returncode and "C_out0: word 0 is" in done.stdout and "FAIL" in done.stdout


def test_verilator_agrees_with_numpy(matmul):
    a, b = np.arange(8, dtype="i4").reshape(2, 4) - 5, np.arange(12, dtype="i4").reshape(4, 3)
    kernel = matmul.compile("rtl", simulator="verilator", **OPTIONS)
    np.testing.assert_array_equal(kernel(a, b)["C"], a @ b)
    assert kernel.cycles == [matmul.array(**OPTIONS)["cycles"]]


def test_the_tool_reports_the_simulated_cycles():
    flags = "--projection", "1,0,0", "--size", "2,2", "--dtype", "f32", "--check", "--json"
    run = sure_run(program_path("short/matmul"), *flags, backend="rtl")
    assert run.status == 0
    assert run.json["array"]["simulatedCycles"] == run.json["array"]["cycles"]


def test_a_design_is_built_once(matmul, monkeypatch):
    matmul.compile("rtl", **OPTIONS)
    monkeypatch.setattr(simulators, "_build", lambda *_: pytest.fail("it was built again"))
    assert matmul.compile("rtl", **OPTIONS)(np.ones((2, 4), "i4"), np.ones((4, 3), "i4"))["C"].min() == 4


def test_verilog_is_written_in_a_forked_child_too():
    script = f"""if True:
        import sure_ir, sure_ir.driver.isolation as isolation
        program = sure_ir.load({str(program_path("matmul"))!r}, dtype="i32")
        first = program.emit("verilog", size=(2, 2))
        isolation.TASKS_IN_PROCESS = 0
        assert program.emit("verilog", size=(2, 2)) == first"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_symbolic_sizes_and_a_key_that_is_out_of_range():
    kernel = sure_ir.parse(f"N = 2;{LOOKUP}", symbolic=["N"]).compile("rtl")
    table = np.array([10, -20, 30], "i2")
    assert kernel(np.array([2, 0, 1], "u1"), table)["Y"].tolist() == [31, 11, -19]
    with pytest.raises(sure_ir.SureError, match="out of range"):
        kernel(np.array([0, 3], "u1"), table)


def test_a_missing_simulator_says_how_to_install_it(matmul, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: None)
    with pytest.raises(sure_ir.SureError, match="apt install iverilog verilator"):
        matmul.compile("rtl", **OPTIONS)


def test_a_missing_extra_says_how_to_install_it(matmul, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycde", None)
    with pytest.raises(sure_ir.SureError, match=re.escape("pip install 'sure-ir[hardware]'")):
        matmul.emit("verilog", **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"simulator": "icaros"}, "did you mean 'icarus'"), ({"stall": 100}, "0 to 90"), ({"sise": 2}, "sise")],
)
def test_bad_options(matmul, options, message):
    with pytest.raises(sure_ir.SureError, match=message):
        matmul.compile("rtl", **options)
