"""A processor array, as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from sure_ir.analysis.geometry import Point
from sure_ir.analysis.sets import Forms
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.dialects.expressions import Access
from sure_ir.dialects.model import Definition

Span = tuple[int, int]
"""A first and a last cycle."""


@dataclass(frozen=True)
class Link:
    """What processor `q` computes for `variable` is read by `q + direction`, `delay` cycles later."""

    variable: str
    direction: Point
    delay: int


@dataclass(frozen=True)
class Port:
    """For each of some points of a face, where and when a value enters the array or leaves it."""

    face: Definition
    points: Conjunction
    variable: str
    processor: Forms | None
    cycle: Affine | None
    """None, like `processor`, where an output reads an input face: that value passes the array by."""
    span: Span | None = None
    vector: Point | None = None
    """For an input, the dependence vector of the tap that reads it."""
    tap: Access | None = None
    """For an output, which of its taps this is."""


@dataclass(frozen=True)
class ProcessorArray:
    """With symbolic sizes the spans and `busy` are None, and `processors` is a formula if there is one."""

    projection: Point
    allocation: Forms
    """The processor of each point."""
    period: int
    """The cycles from one point of a processor to its next."""
    processors: int | str | None
    variables: tuple[str, ...]
    links: tuple[Link, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    span: Span | None
    busy: int | None
    """The pairs of a processor and a cycle in which it computes something."""

    @property
    def moving(self) -> list[str]:
        travelling = {link.variable for link in self.links if any(link.direction)}
        return [variable for variable in self.variables if variable in travelling]

    @property
    def stationary(self) -> list[str]:
        moving = set(self.moving)
        return [variable for variable in self.variables if variable not in moving]

    @property
    def registers(self) -> dict[str, int]:
        """In each processor. The links of one variable and direction are taps on one shift register."""
        by_delay = sorted(self.links, key=lambda link: link.delay)
        lengths = {(link.variable, link.direction): link.delay for link in by_delay}
        counts: Counter[str] = Counter()
        for (variable, _), length in lengths.items():
            counts[variable] += length
        return {variable: counts[variable] for variable in self.variables if counts[variable]}

    @property
    def cycles(self) -> int | None:
        if self.busy is None:
            return None
        return self.span[1] - self.span[0] + 1 if self.span else 0

    @property
    def utilisation(self) -> float | None:
        if not (self.busy and self.cycles and isinstance(self.processors, int)):
            return None
        return self.busy / (self.processors * self.cycles)
