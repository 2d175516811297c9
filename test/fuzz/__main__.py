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
from fuzz.factorisations import factorisation_case
from fuzz.filters import filter_case
from fuzz.layers import layer_case
from fuzz.near_misses import near_miss
from fuzz.pipelines import pipeline_case
from fuzz.products import product_case
from fuzz.short_form import short_case
from fuzz.systems import random_case
from fuzz.tables import table_case
from fuzz.thin import thin_case
from fuzz.tight import tight_case
from fuzz.trial import ROUTES, TRAINIUM_ROUTES, Trial, routes_for
from fuzz.uniform import uniform_case
from fuzz.verdicts import AGREES, verdict
from sure_ir.driver import isolation

_BATCH = 50
_GENERATORS = {
    "system": (random_case, 5),
    "pipeline": (pipeline_case, 2),
    "near-miss": (near_miss, 2),
    "short": (short_case, 3),
    "tight": (tight_case, 1),
    "thin": (thin_case, 1),
    "filter": (filter_case, 2),
    "table": (table_case, 1),
    "factorisation": (factorisation_case, 1),
    "product": (product_case, 2),
    "array": (uniform_case, 1),
    "layer": (layer_case, 1),
}
"""Each kind of program, with its generator and its weight."""
_SLOW_SECONDS = 2
_PATIENCE_SECONDS = 20
"""Of processor time. A deadlock uses none, so it gets ten times as long by the clock."""
_ON_EVERY_PROGRAM = ("lean", "native", "rtl")
_GRADIENT_SHARE = 0.05
_ENOUGH_TO_JUDGE = 50
FAILS = "FAILS"


def _attempt(seed, route, action, options, pipe):
    """The route is announced first, so that the parent can tell which one crashed or hung."""
    pipe.send((seed, route, None))
    signal.setitimer(signal.ITIMER_PROF, _PATIENCE_SECONDS)
    signal.alarm(10 * _PATIENCE_SECONDS)
    start = time.process_time()
    try:
        return action()
    except (Exception, pytest.fail.Exception) as error:
        brief = f"{type(error).__name__}: {str(error).strip()[:300]}"
        print(f"seed {seed}, {route}: {traceback.format_exc() if options.show else brief}", flush=True)
        pipe.send((seed, route, FAILS))
        return None
    finally:
        if (seconds := time.process_time() - start) > _SLOW_SECONDS:
            print(f"seed {seed}, {route}: slow, {seconds:.0f} s", flush=True)


def _generator_for(seed):
    generators = [generate for generate, weight in _GENERATORS.values() for _ in range(weight)]
    return generators[seed % len(generators)]


def _try_seed(seed, options, pipe):
    random, attempt = Random(seed), partial(_attempt, seed, options=options, pipe=pipe)
    generate = _generator_for(seed)
    case = generate(random)
    if options.show:
        print(f"// seed {seed}, symbolic {case.sizes}\n{case.text}", flush=True)
    if not (trial := attempt("reference", partial(Trial, case.text, case.sizes, case.is_smooth, seed))):
        return
    pipe.send((seed, "reference", "runs"))
    # Layers sum rounded terms in any order, so the routes that compare bits do not apply.
    is_layer = generate is layer_case
    for route in TRAINIUM_ROUTES if is_layer else routes_for(trial, fits_an_array=generate is uniform_case):
        share = min(options.share, _GRADIENT_SHARE) if route == "gradient" else options.share
        is_drawn = random.random() < share or route in _ON_EVERY_PROGRAM or is_layer
        if route in options.route if options.route else is_drawn:
            pipe.send((seed, route, attempt(route, partial(verdict, trial, route))))
    for method in trial.methods:
        pipe.send((seed, "code uses", method))
    is_broken = random.random() < options.share and generate is random_case
    if is_broken and attempt("broken", partial(assert_refused, case, random.choice(BREAKAGES))):
        pipe.send((seed, "broken", "gets its error"))


def _try_seeds(seeds, options, pipe):
    wanted = [_GENERATORS[kind][0] for kind in options.kind or _GENERATORS]
    for seed in seeds:
        if _generator_for(seed) in wanted and time.monotonic() < options.deadline:
            _try_seed(seed, options, pipe)


def _run_batch(seeds, options, counts):
    """In a process of its own. Gives the first seed that is left to try."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=_try_seeds, args=(seeds, options, sender))
    worker.start()
    sender.close()
    seed, route = seeds.start, "reference"
    try:
        while True:
            seed, route, outcome = receiver.recv()
            counts[route, outcome] += outcome is not None
    except EOFError:
        worker.join()
    if worker.exitcode:
        print(f"seed {seed}, {route}: {signal.strsignal(abs(worker.exitcode))}", flush=True)
        counts[route, FAILS] += 1
    return seeds.stop if not worker.exitcode and time.monotonic() < options.deadline else seed + 1


def _rarely_taken(counts):
    """The routes that refuse more than four in five of their programs, and so are hardly tested."""
    for route in ROUTES:
        tried = sum(count for (own, _), count in counts.items() if own == route)
        if tried >= _ENOUGH_TO_JUDGE and counts[route, AGREES] < tried / 5:
            yield f"{route}: only {counts[route, AGREES]} of {tried} programs ran"


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description="Compare all routes on random programs.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5_000, help="how many programs")
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="start no program after this long"
    )
    parser.add_argument("--share", type=float, default=0.25, help="of the programs, for each dearer route")
    parser.add_argument("--route", action="append", choices=ROUTES, help="take only these, on every program")
    parser.add_argument("--kind", action="append", choices=_GENERATORS, help="skip the seeds of other kinds")
    parser.add_argument("--show", action="store_true", help="print programs and tracebacks")
    options = parser.parse_args()
    cache = tempfile.TemporaryDirectory(prefix="sure-ir-cache-")
    os.environ.update(SURE_IR_CACHE=cache.name, SURE_IR_VERIFY="1")
    isolation.TASKS_IN_PROCESS = sys.maxsize
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    gc.freeze()
    gc.set_threshold(50_000)
    counts, seed, stop = Counter(), options.first, options.first + options.count
    options.deadline = time.monotonic() + 60 * options.minutes
    while seed < stop and time.monotonic() < options.deadline:
        seed = _run_batch(range(seed, min(stop, seed + _BATCH)), options, counts)
    print(f"seeds {options.first} to {seed - 1}")
    for (route, outcome), count in sorted((+counts).items()):
        print(f"{count:8}  {route}: {outcome}")
    for complaint in (complaints := list(_rarely_taken(counts))):
        print(complaint)
    return bool(complaints) or any(outcome == FAILS for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
