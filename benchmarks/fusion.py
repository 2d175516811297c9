"""Time and memory with and without fusion, in exact mode: `python -m benchmarks.fusion`."""

import hashlib
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np

import sure_ir
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.text import new_context, print_mlir
from sure_ir.passes.form_stages import FormStages

_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_ATTENTION = """type f32; T = 8192; D = 64;
system scores ((i,j,d) | 0 <= j <= i < T, 0 <= d < D) { s(i,j,d) = s(i,j,d-1) + q(i,j,d) * k(i,j,d); }
input Q[T][D] region ((i,j,d) | 0 <= j <= i < T, 0 <= d < D) : q(i,j,d) = Q[i][d];
input K[T][D] region ((i,j,d) | 0 <= j <= i < T, 0 <= d < D) : k(i,j,d) = K[j][d];
input ((i,j,d) | 0 <= j <= i < T, d = -1) : s(i,j,d) = 0;
output internal S[T][T] ((i,j,d) | 0 <= j <= i < T, d = D-1) : S[i][j] = s(i,j,d) * rsqrt(D);
system softmax ((i,j) | 0 <= j <= i < T) {
    m(i,j) = max(m(i,j-1), s(i,j));
    e(i,j) = exp(s(i,j) - m(i,i));
    l(i,j) = l(i,j-1) + e(i,j);
}
input region ((i,j) | 0 <= j <= i < T) : s(i,j) = S[i][j];
input ((i,j) | 0 <= i < T, j = -1) : m(i,j) = -inf;
input ((i,j) | 0 <= i < T, j = -1) : l(i,j) = 0;
output internal P[T][T] region ((i,j) | 0 <= j <= i < T) : P[i][j] = e(i,j) / l(i,i);
system mix ((i,d,j) | 0 <= j <= i < T, 0 <= d < D) { o(i,d,j) = o(i,d,j-1) + p(i,d,j) * v(i,d,j); }
input region ((i,d,j) | 0 <= j <= i < T, 0 <= d < D) : p(i,d,j) = P[i][j];
input V[T][D] region ((i,d,j) | 0 <= j <= i < T, 0 <= d < D) : v(i,d,j) = V[j][d];
input ((i,d,j) | 0 <= i < T, 0 <= d < D, j = -1) : o(i,d,j) = 0;
output O[T][D] ((i,d,j) | 0 <= i < T, 0 <= d < D, j = i) : O[i][d] = o(i,d,j);"""
_FILTER = """type f32; M = 3000; N = 4000;
input X[M][N]; local Blur[M-2][N-2], Edge[M-4][N-4]; output Y[M-6][N-6];
Blur[i][j] = (X[i][j+1] + X[i+1][j] + X[i+1][j+1] + X[i+1][j+2] + X[i+2][j+1]) / 5;
Edge[i][j] = abs(Blur[i][j+1] - Blur[i+2][j+1]) + abs(Blur[i+1][j] - Blur[i+1][j+2]);
Y[i][j] = max(Edge[i][j], Edge[i+1][j+1], Edge[i+2][j+2], Edge[i][j+2], Edge[i+2][j]);"""
_PROGRAMS = {
    "Causal attention, 8192 x 64": lambda: sure_ir.parse(_ATTENTION),
    "Three filters, 3000 x 4000": lambda: sure_ir.parse(_FILTER),
    "Softmax, 4096 x 1024": lambda: sure_ir.load(
        _EXAMPLES / "softmax.sure", params={"M": 4096, "N": 1024}, dtype="f32"
    ),
}


def _unfused(program: sure_ir.Program) -> sure_ir.Program:
    """Stages that are given as IR keep the groups that they have, which here is none."""
    module, context = build_module(program.function), new_context()
    FormStages().apply(context, module)
    return sure_ir.parse(print_mlir(module, context), format="mlir")


def _measure(title: str, is_fused: bool) -> tuple[float, float, str]:
    """In a process of its own: milliseconds, the MiB beyond the arguments, and a digest of the results."""
    program, random = _PROGRAMS[title](), np.random.default_rng(0)
    kernel = (program if is_fused else _unfused(program)).compile(threads=1)
    shapes = {tensor.name: [e.constant for e in tensor.extents] for tensor in program.signature.tensors}
    inputs = {tensor.name: random.random(shapes[tensor.name], "f4") for tensor in program.signature.inputs}
    outputs = {tensor.name: np.ones(shapes[tensor.name], "f4") for tensor in program.signature.outputs}
    # The peak is compared with what is resident now, so an earlier peak can only make the figure larger.
    resident, times = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(), []
    for _ in range(3):
        start = perf_counter()
        kernel(**inputs, out=outputs)
        times.append(perf_counter() - start)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - resident
    digest = hashlib.sha256(b"".join(array.tobytes() for array in outputs.values())).hexdigest()
    return 1e3 * min(times), max(0, growth) / 2**20, digest


def main() -> None:
    print("| Program | Unfused, ms | Fused, ms | Unfused, MiB | Fused, MiB |\n|---|--:|--:|--:|--:|")
    for title in _PROGRAMS:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as child:
            apart, fused = (child.submit(_measure, title, is_fused).result() for is_fused in (False, True))
        if apart[2] != fused[2]:
            raise SystemExit(f"{title}: fusion changed the results")
        print(f"| {title} | {apart[0]:.1f} | {fused[0]:.1f} | {apart[1]:.1f} | {fused[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
