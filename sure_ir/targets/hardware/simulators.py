"""Building and running a test bench in Icarus Verilog or Verilator."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.array.design import Design
from sure_ir.targets.cpu import cache
from sure_ir.targets.hardware.assembly import Assembly
from sure_ir.targets.hardware.core_dialects import hw_modules
from sure_ir.targets.hardware.streams import as_bits, traffic
from sure_ir.targets.hardware.testbench import file_bench, testbench
from sure_ir.targets.hardware.verilog import export_verilog

SIMULATORS = {"icarus": "iverilog", "verilator": "verilator"}
"""Each with its program, which is also its package in Debian and conda-forge."""
_ICARUS_WORK = 10_000_000
"""The signals times cycles that Icarus runs in about the time that Verilator takes to build."""


def choose_simulator(design: Design, wanted: str | None) -> str:
    is_long = sum(map(len, design.contents.values())) * design.cycles > _ICARUS_WORK
    ranked = [wanted] if wanted else sorted(SIMULATORS, reverse=is_long)
    for simulator in ranked:
        if shutil.which(SIMULATORS[simulator]):
            return simulator
    programs = [SIMULATORS[simulator] for simulator in ranked]
    raise UsageError(
        f"the rtl back end needs {' or '.join(programs)} on the PATH",
        hint=f"apt install {' '.join(programs)}, or take the same from conda-forge",
    )


class Simulation:
    """One design, built once."""

    def __init__(self, design: Design, shapes: Mapping[str, tuple[int, ...]], simulator: str | None) -> None:
        self.design, self._simulator = design, choose_simulator(design, simulator)
        self.verilog = export_verilog(hw_modules(Assembly(design).circuits))
        self._streams = traffic(design, shapes)
        source = self.verilog + testbench([(design, file_bench(design, self._streams))])
        tool = os.stat(str(shutil.which(SIMULATORS[self._simulator])))
        key = f"simulation {self._simulator} {tool.st_size} {tool.st_mtime_ns} {source}"
        self._program = cache.read(key) or b""
        if not self._program:
            self._program = _build(self._simulator, source)
            cache.write(key, self._program)

    def run(
        self, tensors: Mapping[str, NDArray[Any]], results: Mapping[str, NDArray[Any]], stall: int
    ) -> int:
        """Stream `tensors` in and `results` out, with `stall` percent of pauses. Gives the cycles."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for n, stream in enumerate(self._streams):
                if stream.is_input:
                    words = as_bits(tensors[stream.tensor])[stream.positions].tolist()
                    (folder / f"{n}.hex").write_text("".join(f"{word:x}\n" for word in words), "ascii")
            (program := folder / "simulation").write_bytes(self._program)
            program.chmod(0o700)
            command = ["vvp", "-n"] * (self._simulator == "icarus") + [str(program), f"+stall={stall}"]
            report = re.search(r"DONE \w+: (\d+) cycles, \d+ predicted, fault (\d)", _call(command, folder))
            assert report
            if int(report[2]):
                raise SureError("a subscript that comes from data is out of range", self.design.location)
            for n, stream in enumerate(self._streams):
                if not stream.is_input:
                    lines = (folder / f"{n}.hex").read_text("ascii").splitlines()
                    bits = as_bits(results[stream.tensor])
                    bits[stream.positions] = np.array(
                        [int(line, 16) for line in lines if line[:2] != "//"], bits.dtype
                    )
        return int(report[1])


def _build(simulator: str, source: str) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tb.sv").write_text(source, "ascii")
        if simulator == "icarus":
            _call(["iverilog", "-g2012", "-s", "tb", "-o", "simulation", "tb.sv"], folder)
        else:
            options = ["--binary", "-j", "0", "--top-module", "tb", "--Mdir", "."]
            _call(["verilator", *options, "-o", "simulation", "tb.sv"], folder)
        return (folder / "simulation").read_bytes()


def _call(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SureError(f"{Path(command[0]).name} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout
