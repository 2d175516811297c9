"""Keeps the memory of a process flat, however many programs it compiles.

islpy never frees 32 bytes for each argument that isl consumes, which comes to 0.3 MB for a small kernel.
Only the end of a process gives them back. So once a process has done a few dozen checks and compilations,
it does each further one in a child.
"""

from __future__ import annotations

import gc
import itertools
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn, TypeVar, cast

from sure_ir.diagnostics import Diagnostic, SureError, handling, pass_on, unforeseen
from sure_ir.locks import allowing_forks

T = TypeVar("T")

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
"""Python's threshold for searching for cycles, while we compile."""
TASKS_IN_PROCESS = 64
_started = itertools.count()


def isolated(task: Callable[[], T]) -> T:
    """Only the result, the diagnostics and the error of `task` are sure to reach this process."""
    with _collecting_seldom():
        return task() if next(_started) < TASKS_IN_PROCESS else in_child(task)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """At Python's default, a tenth of a compilation goes to searching its IR for cycles."""
    usual = gc.get_threshold()
    # It may be another thread's to restore, or 0, which turns collection off.
    if not 0 < usual[0] < ALLOCATIONS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def in_child(task: Callable[[], T], crash: SureError | None = None) -> T:
    """As `isolated`, but always in a child where there can be one. `crash` is raised if that dies."""
    if not hasattr(os, "fork"):
        return task()
    reading, writing = os.pipe()
    with open(reading, "rb") as answers, open(writing, "wb") as childs_end:
        try:
            with allowing_forks():
                child = os.fork()
                if not child:
                    _answer(task, childs_end)
        except OSError:
            return task()
        childs_end.close()
        try:
            outcome: T | SureError
            outcome, diagnostics = pickle.load(answers)
        except EOFError:
            died = SureError("the compiler's process died", hint="it may have run out of memory")
            raise crash or died from None
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            raise
        finally:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
    for diagnostic in diagnostics:
        pass_on(diagnostic)
    if isinstance(outcome, SureError):
        raise outcome
    return cast("T", outcome)


def _answer(task: Callable[[], object], pipe: BinaryIO) -> NoReturn:
    try:
        # A collection would copy every page of the parent, and finalise objects that are the parent's.
        gc.freeze()
        diagnostics: list[Diagnostic] = []
        try:
            with handling(diagnostics.append):
                outcome = task()
        except Exception as error:
            outcome = error if isinstance(error, SureError) else unforeseen(error)
        pickle.dump((outcome, diagnostics), pipe)
        pipe.flush()
    finally:
        os._exit(0)
