"""What lets threads compile beside one another, and beside a thread that forks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from threading import Condition, RLock, get_ident

isl_lock = RLock()
"""One isl context serves the process, and a context is not thread-safe."""

_entrance = RLock()
_left = Condition()
_inside: list[int] = []
_held_for_fork = ExitStack()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """A child would inherit the locks of LLVM and of half-imported modules, and never see them released."""
    thread = get_ident()
    with nullcontext() if thread in _inside else _entrance:
        _inside.append(thread)
    try:
        yield
    finally:
        with _left:
            _inside.remove(thread)
            _left.notify()


@contextmanager
def allowing_forks() -> Iterator[None]:
    """Step out of `delaying_forks` in order to fork. Two threads that stayed in would wait for each other."""
    thread = get_ident()
    with _left:
        depth = _inside.count(thread)
        for _ in range(depth):
            _inside.remove(thread)
        _left.notify()
    try:
        yield
    finally:
        with _entrance:
            _inside.extend([thread] * depth)


def _before_fork() -> None:
    _held_for_fork.enter_context(_entrance)
    _held_for_fork.enter_context(_left)
    _left.wait_for(lambda: set(_inside) <= {get_ident()})
    _held_for_fork.enter_context(isl_lock)
    # A thread that drops a kernel, or collects garbage, calls LLVM outside `delaying_forks`.
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _held_for_fork.enter_context(llvm._lock)


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
