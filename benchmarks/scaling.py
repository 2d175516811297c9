"""Measures in CPU time what ten times the equations, and ten times the data, cost."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import sure_ir
from sure_ir.tools import opt, run

EXAMPLES = Path(__file__).parents[1] / "examples"
Job = Callable[[], object]


def _program(equations: list[str], seeded: list[str], leaving: list[str], columns: int = 64) -> str:
    """`u` is the input. The variables in `seeded` start from 0, and those in `leaving` are outputs."""
    everywhere = f"((i,j) | 0 <= i < 64, 0 <= j < {columns})"
    lines = [f"system {everywhere} {{", *equations, "}"]
    lines.append(f"input U[64][{columns}] region {everywhere} : u(i,j) = U[i][j];")
    lines += [f"input ((i,j) | 0 <= i < 64, j = -1) : {name}(i,j) = 0;" for name in seeded]
    lines += [
        f"output {x.upper()}[64][{columns}] region {everywhere} : {x.upper()}[i][j] = {x}(i,j);"
        for x in leaving
    ]
    return "\n".join(lines)


def chain(count: int) -> str:
    """Each variable is a running sum of the one before."""
    names = [f"x{n}" for n in range(count)]
    pairs = zip(names, ["u", *names], strict=False)
    return _program(
        [f"{x}(i,j) = 0.5 * {x}(i,j-1) + {before}(i,j);" for x, before in pairs], names, names[-1:]
    )


def fan(count: int) -> str:
    """Each variable sums the input in its own way, into its own output."""
    names = [f"x{n}" for n in range(count)]
    return _program([f"{x}(i,j) = {x}(i,j-1) + {n} * u(i,j);" for n, x in enumerate(names, 2)], names, names)


def ring(count: int) -> str:
    """Each variable reads the one before, a step back, and the first reads the last."""
    names = [f"x{n}" for n in range(count)]
    equations = [f"{x}(i,j) = 0.5 * {names[n - 1]}(i,j-1) + u(i,j);" for n, x in enumerate(names)]
    return _program(equations, names, names[-1:], 4 * count)


def piecewise(count: int) -> str:
    """One variable, with an equation for each four columns."""
    equations = [
        f"x(i,j | {4 * n} <= j < {4 * n + 4}) = 0.5 * x(i,j-1) + {n + 2} * u(i,j);" for n in range(count)
    ]
    return _program(equations, ["x"], ["x"], 4 * count)


SHAPES = (chain, fan, ring, piecewise)
ROADS = {"affine": ["--lower-to-affine"], "native": ["-t", "object"]}
DATA = {
    "scan": [{"M": 1000, "T": 10_000}, {"M": 1000, "T": 100_000}],
    "dtw": [{"M": 10_000, "N": 10_000}, {"M": 100_000, "N": 10_000}],
    "matmul": [{"M": 500, "N": 1000, "K": 1000}, {"M": 5000, "N": 1000, "K": 1000}],
}
"""Examples, each with sizes that differ by ten in the number of points."""
LISTED = [{"M": 100, "T": 1000}, {"M": 1000, "T": 1000}]
"""Sizes of the scan, for the tools that list every value."""


def _tool(main: Callable[[list[str]], int], *arguments: str) -> Job:
    def job() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            if status := main(list(arguments)):
                raise SystemExit(status)

    return job


def _flags(sizes: dict[str, int]) -> list[str]:
    return [f"-D{name}={size}" for name, size in sizes.items()]


def _compiling(text: str, flags: list[str], folder: Path) -> Job:
    path = folder / f"generated{len(list(folder.iterdir()))}.sure"
    path.write_text(text)
    return _tool(opt.main, str(path), *flags, "-o", os.devnull)


def _running(name: str, sizes: dict[str, int]) -> Job:
    kernel = sure_ir.load(EXAMPLES / f"{name}.sure", sizes).compile(threads=1)
    shapes = [[extent.constant for extent in tensor.extents] for tensor in kernel.signature.inputs]
    inputs = list(map(np.random.default_rng(0).random, shapes))
    outputs = kernel(*inputs)
    return lambda: kernel(*inputs, out=outputs)


def _rows(equations: int, folder: Path) -> Iterator[tuple[str, Iterator[Job]]]:
    """Titles, each with its small job and its large one. A job is prepared only when it is reached."""
    for shape in SHAPES:
        for road, flags in ROADS.items():
            jobs = (_compiling(shape(count), flags, folder) for count in (equations, 10 * equations))
            yield f"Equations: {shape.__name__}, to {road}", jobs
    for name, sizes in DATA.items():
        yield f"Data: {name}, native run", (_running(name, each) for each in sizes)
    listing = [str(EXAMPLES / "scan.sure"), "--random", "0", "--backend", "reference"]
    yield "Data: scan, reference and figures", (_tool(run.main, *listing, *_flags(each)) for each in LISTED)
    lowering = [str(EXAMPLES / "matmul.sure"), "--lower-to-affine", "-o", os.devnull]
    yield "Data: matmul, to affine", (_tool(opt.main, *lowering, *_flags(each)) for each in DATA["matmul"])


def _seconds(job: Job) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="measure the rows whose title this finds")
    parser.add_argument("--equations", type=int, default=20, help="how many the smaller programs have")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        os.environ["SURE_IR_CACHE"] = cache
        # Imports are paid for here, not by the first row.
        for flags in ROADS.values():
            _compiling(chain(1), flags, Path(folder))()
        _tool(run.main, str(EXAMPLES / "scan.sure"), "--backend", "reference")()
        print("| Ten times the | Before (s) | After (s) | Ratio |\n|---|---|---|---|")
        for title, jobs in _rows(arguments.equations, Path(folder)):
            if re.search(arguments.pattern, title):
                small, large = map(_seconds, jobs)
                print(f"| {title} | {small:.3f} | {large:.3f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
