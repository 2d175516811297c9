"""Stops isl once it has had its share of the processor.

isl counts its operations, but with large numbers or many divisions one of them can take a thousand times
as long as another. It keeps the interpreter's lock while it works, so no Python code can stop it. A POSIX
timer can: it calls `isl_ctx_abort` from a thread of its own. Only Linux has those timers.
"""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import islpy as isl

_SIGEV_THREAD = 2
_Times = ctypes.c_long * 4
"""A `struct itimerspec`: the seconds and nanoseconds of the period, then those of the first wait."""


class _Event(ctypes.Structure):
    """A `struct sigevent`."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("kind", ctypes.c_int),
        ("function", ctypes.c_void_p),
        ("rest", ctypes.c_char * 40),
    )


@cache
def _timers() -> ctypes.PyDLL:
    return ctypes.PyDLL("librt.so.1")


@cache
def _abort_event() -> _Event:
    # islpy does not give the address of its `isl_ctx`. In a nanobind object, the word after Python's
    # header is the distance to the wrapped value, which here is that address.
    wrapper = id(isl.DEFAULT_CONTEXT)
    distance = ctypes.c_int32.from_address(wrapper + object.__basicsize__).value
    context = ctypes.c_void_p.from_address(wrapper + distance)
    abort = ctypes.CDLL(sys.modules[isl.Context.__module__].__file__).isl_ctx_abort
    return _Event(argument=context, kind=_SIGEV_THREAD, function=ctypes.cast(abort, ctypes.c_void_p))


class Alarm:
    """Rings after some seconds of the calling thread's CPU time. From then on every isl call fails."""

    def __init__(self) -> None:
        self._timer: ctypes.c_void_p | None = None
        self._seconds = 0

    @contextmanager
    def after(self, seconds: int) -> Iterator[None]:
        """An enclosing block gets its full time again when this one ends."""
        outer = self._seconds
        try:
            self._set(seconds)
            yield
        finally:
            self._set(outer)

    def _set(self, seconds: int) -> None:
        """0 takes the timer away, since the next block may be another thread's."""
        self._seconds = seconds
        if sys.platform != "linux":
            return
        if self._timer is None:
            timer, event = ctypes.c_void_p(), ctypes.byref(_abort_event())
            if _timers().timer_create(time.CLOCK_THREAD_CPUTIME_ID, event, ctypes.byref(timer)):
                return
            self._timer = timer
        if seconds:
            _timers().timer_settime(self._timer, 0, _Times(0, 0, seconds, 0), None)
        else:
            _timers().timer_delete(self._timer)
            self._timer = None
        isl.DEFAULT_CONTEXT.resume()
