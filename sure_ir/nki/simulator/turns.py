"""Two cores as two threads that take turns, so that every run interleaves them in the same way."""

from __future__ import annotations

from collections import deque
from threading import Semaphore
from typing import Any

from sure_ir.diagnostics import SureError


class Turns:
    """Core 0 runs first. A core keeps its turn until it ends or has to wait for the other."""

    def __init__(self) -> None:
        self._turn = (Semaphore(1), Semaphore(0))
        self._inbox: tuple[deque[tuple[str, Any]], ...] = (deque(), deque())
        self._one_has_ended = False

    def begin(self, rank: int) -> None:
        self._turn[rank].acquire()

    def end(self, rank: int) -> None:
        self._one_has_ended = True
        self._turn[1 - rank].release()

    def is_awaited(self, rank: int) -> bool:
        """Whether the other core already waits for this one."""
        return bool(self._inbox[rank])

    def meet(self, rank: int, occasion: str, gift: object) -> Any:
        """Wait until the other core reaches the same `occasion`, and swap gifts with it."""
        self._inbox[1 - rank].append((occasion, gift))
        if not self._inbox[rank] and not self._one_has_ended:
            self._turn[1 - rank].release()
            self._turn[rank].acquire()
        if not self._inbox[rank]:
            raise SureError(f"deadlock: core {rank} waits at {occasion}, which core {1 - rank} never reaches")
        other, received = self._inbox[rank].popleft()
        if other != occasion:
            raise SureError(f"deadlock: core {rank} waits at {occasion}, and core {1 - rank} at {other}")
        return received
