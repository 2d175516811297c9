"""One run of the benchmarks, in a new process that has loaded no library yet."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module

from benchmarks.tables import Measured


def measure_all(
    environment: Mapping[str, str], modules: Sequence[str], pattern: str, threads: Sequence[int], rounds: int
) -> Measured:
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(environment, SURE_IR_CACHE=cache)
        from benchmarks import cliffs, compilers, harness
        from sure_ir.targets.cpu.host import host_cpu

        def is_wanted(title: str) -> bool:
            if found := re.search(pattern, title):
                print(title, file=sys.stderr)
            return bool(found)

        run, meter = (
            Measured(f"{host_cpu().cpu}, {8 * host_cpu().vector_bytes}-bit vectors"),
            compilers.peak_meter(),
        )
        for module in modules:
            run.rows[module] = []
            for title, make in import_module(f"benchmarks.{module}").CASES.items():
                if is_wanted(title):
                    run.rows[module] += harness.measure(title, make(), threads, rounds)
            run.peak = max(run.peak, meter())
        for kernel, versions in cliffs.KERNELS.items():
            if is_wanted(f"cliffs: {kernel}"):
                run.cliffs[kernel] = cliffs.measure(kernel, versions(), rounds)
        return run
