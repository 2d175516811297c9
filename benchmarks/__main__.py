"""Times our kernels beside their peers, checks the results, and prints the tables of docs/performance.md.

Libraries choose their instructions as they load, so each instruction set is measured in a process of its own.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.measuring import measure_all
from benchmarks.tables import Measured, cliff_table, kernel_table
from sure_ir.targets.cpu.host import has_feature, host_cpu

_TABLES = {
    "dense": "Linear algebra",
    "convolutions": "Convolutions",
    "layers": "Layers",
    "recurrences": "Recurrences",
    "short_form": "The short form",
}
"""Each module with `CASES`, and the heading of its table."""
_HELD_TO_AVX2 = {
    "SURE_IR_CPU": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose title this finds")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="AVX2 takes only the first")
    parser.add_argument("--rounds", type=int, default=3, help="how often the contenders take turns")
    parser.add_argument("--cpu", choices=["host", "avx2"], nargs="+", help="both, unless they are the same")
    arguments = parser.parse_args()
    is_held = os.environ.get("SURE_IR_CPU") == "avx2"
    # Left over from elsewhere, any of these would hold a peer back.
    for name in (*_HELD_TO_AVX2, "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)
    is_wider = has_feature(host_cpu(), "avx512f")
    runs: dict[str, Measured] = {}
    for cpu in arguments.cpu or (["avx2"] if is_held else ["host", "avx2"] if is_wider else ["host"]):
        environment, threads = (
            ({}, arguments.threads) if cpu == "host" else (_HELD_TO_AVX2, arguments.threads[:1])
        )
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            runs[cpu] = child.submit(
                measure_all, environment, list(_TABLES), arguments.pattern, threads, arguments.rounds
            ).result()
    for cpu, run in runs.items():
        print(f"{cpu}: {run.processor}. One core's peak is {run.peak / 1e9:.0f} GFLOP/s in f32.")
    for module, heading in _TABLES.items():
        if lines := kernel_table(module, runs):
            print(f"\n### {heading}\n", *lines, sep="\n")
    if lines := cliff_table(runs):
        print("\n### No cliffs\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
