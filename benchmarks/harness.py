"""Best-of-N timing of one kernel and its peers, which take turns so that noise reaches all alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import sure_ir

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
HEADER = (
    "| Program | Threads | Ours, ms | Best peer | Peer, ms | Ratio | Of peak | Compile, s |\n"
    "|---|--:|--:|---|--:|--:|--:|--:|"
)
_TURN_SECONDS = 0.1
_QUIET_SECONDS = 0.15
"""Thread pools spin for a while after their work, and would slow the next contender."""


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[], object]
    reset: Callable[[], object] = lambda: None
    """Not timed: restores what `run` overwrites."""


@dataclass(frozen=True)
class Case:
    program: sure_ir.Program
    fast_math: bool
    inputs: Mapping[str, np.ndarray]
    peers: Sequence[Peer]
    flops: float = 0
    tolerance: float = 0
    """Of the largest magnitude. At 0 the first output must equal each peer's result."""


@dataclass(frozen=True)
class Row:
    title: str
    threads: int
    seconds: float
    peer: str
    peer_seconds: float
    load: float
    """Operations a second on each core, an f64 one counting twice."""
    compile_seconds: float

    def spelt(self, peak: float) -> str:
        share = f"{self.load / peak:.0%}" if self.load else ""
        return (
            f"| {self.title} | {self.threads} | {self.seconds * 1e3:.2f} | {self.peer} "
            f"| {self.peer_seconds * 1e3:.2f} | {self.peer_seconds / self.seconds:.2f} | {share} "
            f"| {self.compile_seconds:.1f} |"
        )


def example(
    stem: str, dtype: str | None = None, symbolic: Sequence[str] = (), **params: int
) -> sure_ir.Program:
    return sure_ir.load(EXAMPLES / f"{stem}.sure", params=params, dtype=dtype, symbolic=symbolic)


def random(dtype: str, *shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype({"f32": "f4", "f64": "f8"}[dtype])


def current_threads() -> int:
    return torch.get_num_threads()


def measure(title: str, case: Case, thread_counts: Sequence[int], rounds: int) -> Iterator[Row]:
    start = perf_counter()
    case.program.compile(fast_math=case.fast_math)
    compile_seconds = perf_counter() - start
    for threads in thread_counts:
        kernel = case.program.compile(fast_math=case.fast_math, threads=threads)
        outputs = kernel(**case.inputs)
        result = next(iter(outputs.values()))
        torch.set_num_threads(threads)
        with threadpool_limits(threads), torch.no_grad():
            for peer in case.peers:
                _check(title, result, peer, case.tolerance)
            contenders = [Peer("ours", partial(kernel, **case.inputs, out=outputs)), *case.peers]
            turns = [[_turn(contender) for contender in contenders] for _ in range(rounds)]
        ours, *others = np.min(turns, axis=0)
        best = int(np.argmin(others))
        load = case.flops * result.itemsize / 4 / ours / threads
        yield Row(title, threads, ours, case.peers[best].name, others[best], load, compile_seconds)


def _check(title: str, ours: np.ndarray, peer: Peer, tolerance: float) -> None:
    peer.reset()
    theirs = np.asarray(peer.run()).reshape(ours.shape)
    error = np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-30)
    if not error <= tolerance:
        raise SystemExit(f"{title}: our result differs from that of {peer.name} by {error:.1e}")


def _turn(peer: Peer) -> float:
    sleep(_QUIET_SECONDS)
    times: list[float] = []
    while sum(times) < _TURN_SECONDS:
        peer.reset()
        start = perf_counter()
        peer.run()
        times.append(perf_counter() - start)
    return min(times)
