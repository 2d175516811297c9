"""A schedule, with what is known about it, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from sure_ir.diagnostics import Diagnostic
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System

Timing = Literal["step", "cell", "broadcast"]
"""Under `step` every tap takes a step. Under `cell` a tap that reads its own point takes none.
Under `broadcast`, nor need a tap of a variable that is only a copy: in an array that is a wire."""
TIMINGS: tuple[Timing, ...] = get_args(Timing)
Times = tuple[tuple[Affine, ...] | None, ...]
"""For each definition of a system, when its points fire; None unless it is an equation."""


@dataclass(frozen=True)
class Schedule:
    times: Times
    tau: tuple[int, ...] | None = None
    """None if time has several dimensions, which are compared lexicographically."""
    offsets: Mapping[str, Affine] = field(default_factory=dict)
    """What each variable adds to `tau.p`: a number, or a form in the symbolic sizes. Zeros are left out."""
    timing: Timing = "step"
    verdict: Literal["legal", "flux", "dependence"] = "legal"
    fault: Diagnostic | None = None
    """Why it is illegal, with a legal alternative as the hint."""
    min_slack: int | None = None
    """The fewest steps from a value to one that reads it; None without such a pair, a `tau` or a bound."""
    latency: int | None = None
    """Last time minus first time plus 1. None with symbolic sizes, or without a `tau`."""
    against_flux: tuple[Definition, ...] = ()
    """The faces that `tau` does not cross in the direction of their data, whether or not that was asked."""

    @property
    def kind(self) -> Literal["linear", "multidimensional"]:
        return "multidimensional" if self.tau is None else "linear"

    def applied_to(self, system: System) -> System:
        """The system with these times on its equations, and with `tau` if a file could state it."""
        timed = (replace(d, time=time) for d, time in zip(system.definitions, self.times, strict=True))
        is_plain = not self.offsets and not self.against_flux and self.timing == "step"
        return replace(system.with_definitions(timed), tau=self.tau if is_plain else None)
