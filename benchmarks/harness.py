"""Best-of-N timing of one kernel and its peers, which take turns so that noise reaches all alike."""

import resource
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter, sleep, thread_time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import sure_ir
from benchmarks.tables import Row

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_TURN_SECONDS = 0.06
_QUIET_SECONDS = 0.12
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


def example(
    stem: str, dtype: str | None = None, symbolic: Sequence[str] = (), **params: int
) -> sure_ir.Program:
    return sure_ir.load(EXAMPLES / f"{stem}.sure", params=params, dtype=dtype, symbolic=symbolic)


def random(dtype: str, *shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype({"f32": "f4", "f64": "f8"}[dtype])


def current_threads() -> int:
    return torch.get_num_threads()


def measure(title: str, case: Case, thread_counts: Sequence[int], rounds: int) -> Iterator[Row]:
    start = _cpu_seconds()
    case.program.compile(fast_math=case.fast_math)
    compile_seconds = _cpu_seconds() - start
    for threads in thread_counts:
        kernel = case.program.compile(fast_math=case.fast_math, threads=threads)
        outputs = kernel(**case.inputs)
        result = next(iter(outputs.values()))
        torch.set_num_threads(threads)
        with threadpool_limits(threads), torch.no_grad():
            for peer in case.peers:
                _check(title, result, peer, case.tolerance)
            contenders = [Peer("ours", partial(kernel, **case.inputs, out=outputs)), *case.peers]
            ours, *others = best_times(contenders, rounds, is_threaded=threads > 1)
        best = int(np.argmin(others))
        load = case.flops * result.itemsize / 4 / ours / threads
        yield Row(title, threads, ours, case.peers[best].name, others[best], load, compile_seconds)


def _cpu_seconds() -> float:
    """Of this thread and of the children that have ended, in which a kernel may be compiled."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return thread_time() + children.ru_utime + children.ru_stime


def _check(title: str, ours: np.ndarray, peer: Peer, tolerance: float) -> None:
    peer.reset()
    theirs = np.asarray(peer.run()).reshape(ours.shape)
    error = np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-30)
    if not error <= tolerance:
        raise SystemExit(f"{title}: our result differs from that of {peer.name} by {error:.1e}")


def best_times(
    contenders: Sequence[Peer], rounds: int, turn_seconds: float = _TURN_SECONDS, is_threaded: bool = False
) -> np.ndarray:
    """One thread is timed by its own clock, which stops while another process has the core."""
    clock = perf_counter if is_threaded else thread_time

    def turn(peer: Peer) -> float:
        sleep(_QUIET_SECONDS * is_threaded)
        times: list[float] = []
        while sum(times) < turn_seconds:
            peer.reset()
            start = clock()
            peer.run()
            times.append(clock() - start)
        return min(times)

    return np.min([[turn(contender) for contender in contenders] for _ in range(rounds)], axis=0)
