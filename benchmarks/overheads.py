"""What a user waits for and pays in memory beside the kernel's own work, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TOOLS = Path(sys.executable).parent
_REPEATS = 7
_PRELUDE = f"""
import os, resource, time, timeit, numpy as np
os.chdir({str(EXAMPLES)!r})
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
"""
_SECOND_LOAD = """
start = time.perf_counter()
import sure_ir
sure_ir.load("matmul.sure", params=dict(M=1024, N=1024, K=1024), dtype="f32").compile(fast_math=True)
print(1e3 * (time.perf_counter() - start))
"""
_CALL = """
import sure_ir
kernel, x = sure_ir.load("copy.sure").compile(), np.ones(4)
print(1e6 * min(timeit.repeat(lambda: kernel(X=x), number=1000, repeat=20)) / 1000)
"""
_DTW = """
import sure_ir
series = np.random.default_rng(0).random((2, 65536), "f4")
sure_ir.load("dtw.sure", params=dict(M=65536, N=65536), dtype="f32").compile()(*series)
print(peak())
"""
_GROWTH = """
import sure_ir
kernel = sure_ir.load("{stem}.sure", params=dict({params}), dtype="f{bits}").compile(fast_math=True)
def arrays(tensors):
    return {{t.name: np.ones([n.constant for n in t.extents], "float{bits}") for t in tensors}}
inputs, outputs = arrays(kernel.signature.inputs), arrays(kernel.signature.outputs)
before = peak()
kernel(**inputs, out=outputs)
print(peak() - before)
"""
_DROPPED = """
import sure_ir
for size in range(2100):
    sure_ir.load("copy.sure", params=dict(N=5 + size)).compile()
    before = peak() if size < 100 else before
print(peak() - before)
"""


def printed(script: str, repeats: int = 2) -> float:
    """The least that the script prints. Of several runs, the first only fills the cache."""
    command = [sys.executable, "-c", _PRELUDE + script]
    return min([float(subprocess.check_output(command)) for _ in range(repeats)][repeats > 1 :])


def seconds(tool: str, example: str, flags: str) -> float:
    def once() -> float:
        with tempfile.TemporaryDirectory() as empty:
            start = perf_counter()
            command = [TOOLS / tool, EXAMPLES / example, *flags.split()]
            subprocess.run(
                command, check=True, capture_output=True, env=os.environ | {"SURE_IR_CACHE": empty}
            )
            return perf_counter() - start

    return min(once() for _ in range(_REPEATS))


def main() -> None:
    print("| What | Measured |\n|---|--:|")
    for size in (4, 100000):
        lowering = seconds("sure-opt", "conv2d.sure", f"-D N={size} --verify-uniform --lower-to-affine")
        print(f"| `sure-opt` of conv2d to affine, N = {size} | {lowering:.2f} s |")
    report = seconds("sure-run", "matmul.sure", "-D M=128 -D N=128 -D K=128 --random 0 --quiet")
    print(f"| `sure-run` of matmul 128^3 with its report, nothing cached | {report:.1f} s |")
    print(f"| Importing `sure_ir` and loading a cached kernel | {printed(_SECOND_LOAD, _REPEATS):.0f} ms |")
    print(f"| A call with next to no work | {printed(_CALL):.1f} µs |")
    print(f"| dtw f32 65536^2, the whole process at its peak, kernel cached | {printed(_DTW):.0f} MiB |")
    for title, stem, params, bits in (
        ("matmul f32 1024^3", "matmul", "M=1024, N=1024, K=1024", 32),
        ("conv3d f32, 64 to 64, 16x28x28", "conv3d", "C=64, F=64, D=16, H=28, W=28", 32),
        ("Jacobi f64 1300^2, 10 sweeps", "jacobi2d", "N=1300, T=10", 64),
        ("Jacobi f64 1300^2, 1000 sweeps", "jacobi2d", "N=1300, T=1000", 64),
    ):
        growth = printed(_GROWTH.format(stem=stem, params=params, bits=bits))
        print(f"| {title}, memory taken by a call | {growth:.0f} MiB |")
    print(f"| 2,000 kernels compiled and dropped, after the first 100 | {printed(_DROPPED, 1):.0f} MiB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SURE_IR_CACHE"] = cache
        main()
