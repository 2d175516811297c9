"""The long run: `make fuzz`, or `make fuzz ARGS="--first 5000 --count 200"`."""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from random import Random

import pytest

from fuzz.breakages import BREAKAGES, assert_refused
from fuzz.near_misses import near_miss
from fuzz.systems import random_case
from fuzz.thin import thin_case
from fuzz.tight import tight_case
from fuzz.trial import ROADS, Trial, roads_for
from fuzz.verdicts import verdict

_BATCH = 50
_GENERATORS = (near_miss, *[random_case] * 3, tight_case, near_miss, *[random_case] * 3, thin_case)
_SLOW_SECONDS = 2
_PATIENCE_SECONDS = 20
"""Of processor time. A deadlock uses none, so it gets ten times as long by the clock."""
_ON_EVERY_PROGRAM = ("lean", "native")
FAILS = "FAILS"


def _attempt(seed, road, action, options, pipe):
    """The road is announced first, so that the parent can tell which one crashed or hung."""
    pipe.send((seed, road, None))
    signal.setitimer(signal.ITIMER_PROF, _PATIENCE_SECONDS)
    signal.alarm(10 * _PATIENCE_SECONDS)
    start = time.process_time()
    try:
        return action()
    except (Exception, pytest.fail.Exception) as error:
        brief = f"{type(error).__name__}: {str(error).strip()[:300]}"
        print(f"seed {seed}, {road}: {traceback.format_exc() if options.show else brief}", flush=True)
        pipe.send((seed, road, FAILS))
        return None
    finally:
        if (seconds := time.process_time() - start) > _SLOW_SECONDS:
            print(f"seed {seed}, {road}: slow, {seconds:.0f} s", flush=True)


def _try_seed(seed, options, pipe):
    random, attempt = Random(seed), partial(_attempt, seed, options=options, pipe=pipe)
    generate = _GENERATORS[seed % len(_GENERATORS)]
    case = generate(random)
    if options.show:
        print(f"// seed {seed}, symbolic {case.sizes}\n{case.text}", flush=True)
    if not (trial := attempt("reference", partial(Trial, case.text, case.sizes, case.is_smooth, seed))):
        return
    pipe.send((seed, "reference", "runs"))
    for road in roads_for(trial):
        is_drawn = random.random() < options.share or road in _ON_EVERY_PROGRAM
        if road in options.road if options.road else is_drawn:
            pipe.send((seed, road, attempt(road, partial(verdict, trial, road))))
    for method in trial.methods:
        pipe.send((seed, "native code uses", method))
    is_broken = random.random() < options.share and generate is random_case
    if is_broken and attempt("broken", partial(assert_refused, case, random.choice(BREAKAGES))):
        pipe.send((seed, "broken", "gets its error"))


def _try_seeds(seeds, options, pipe):
    for seed in seeds:
        _try_seed(seed, options, pipe)


def _run_batch(seeds, options, counts):
    """In a process of its own. Gives the first seed that is left to try."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=_try_seeds, args=(seeds, options, sender))
    worker.start()
    sender.close()
    seed, road = seeds.start, "reference"
    try:
        while True:
            seed, road, outcome = receiver.recv()
            counts[road, outcome] += outcome is not None
    except EOFError:
        worker.join()
    if worker.exitcode:
        print(f"seed {seed}, {road}: {signal.strsignal(abs(worker.exitcode))}", flush=True)
        counts[road, FAILS] += 1
    return seed + 1


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description="Compare all roads on random programs.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many programs")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--share", type=float, default=0.05, help="of the programs, for each dearer road")
    parser.add_argument("--road", action="append", choices=ROADS, help="take only these, on every program")
    parser.add_argument("--show", action="store_true", help="print programs and tracebacks")
    options = parser.parse_args()
    cache = tempfile.TemporaryDirectory(prefix="sure-ir-cache-")
    os.environ.update(SURE_IR_CACHE=cache.name, SURE_IR_VERIFY="1")
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    gc.freeze()
    gc.set_threshold(50_000)
    counts, seed, stop = Counter(), options.first, options.first + options.count
    deadline = time.monotonic() + 60 * options.minutes
    while seed < stop and time.monotonic() < deadline:
        seed = _run_batch(range(seed, min(stop, seed + _BATCH)), options, counts)
    print(f"seeds {options.first} to {seed - 1}")
    for (road, outcome), count in sorted((+counts).items()):
        print(f"{count:8}  {road}: {outcome}")
    return any(outcome == FAILS for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
