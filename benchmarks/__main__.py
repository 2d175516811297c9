"""Times our kernels beside their peers in one run, checks the results, and prints the ratios."""

import argparse
import os
import re
import sys
import tempfile


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the cases whose title this expression finds"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=6, help="how often the contenders take turns")
    arguments = parser.parse_args()
    # OpenBLAS reads these as it loads, and they would hold it to an older processor.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SURE_IR_CACHE"] = cache
        from benchmarks import compilers, convolutions, dense, harness, recurrences

        meter, peak, rows = compilers.peak_meter(), 0.0, []
        for title, make in (dense.CASES | convolutions.CASES | recurrences.CASES).items():
            if re.search(arguments.pattern, title):
                print(title, file=sys.stderr)
                rows += harness.measure(title, make(), arguments.threads, arguments.rounds)
                peak = max(peak, meter())
        print(f"One core's peak is {peak / 1e9:.0f} GFLOP/s in f32, and half that in f64.\n")
        print(harness.HEADER, *(row.spelt(peak) for row in rows), sep="\n")


main()
