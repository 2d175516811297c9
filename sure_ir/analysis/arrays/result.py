"""A processor array, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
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
    """With symbolic sizes the spans, `busy` and `senders` are None, and `processors` may be a formula."""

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
    senders: Mapping[Link, int] | None
    """How many processors have the registers of each link."""

    @property
    def moving(self) -> list[str]:
        travelling = {link.variable for link in self.links if any(link.direction)}
        return [variable for variable in self.variables if variable in travelling]

    @property
    def stationary(self) -> list[str]:
        moving = set(self.moving)
        return [variable for variable in self.variables if variable not in moving]

    def depth(self, link: Link) -> int:
        """A processor sends one value in each period, and a register holds it for that long."""
        return -(-link.delay // max(1, self.period))

    def _added_registers(self) -> Iterator[tuple[Link, int]]:
        """The links of one variable and direction are taps on one shift register, each past the last."""
        reached: dict[tuple[str, Point], int] = {}
        for link in sorted(self.links, key=lambda link: link.delay):
            yield link, self.depth(link) - reached.get((link.variable, link.direction), 0)
            reached[link.variable, link.direction] = self.depth(link)

    def is_common(self, link: Link) -> bool:
        """Whether it is part of the pattern, unlike a way back from the last processor to the first."""
        if self.senders is None or not isinstance(self.processors, int):
            return True
        return max(map(abs, link.direction), default=0) <= 1 or 2 * self.senders[link] >= self.processors

    @property
    def registers(self) -> dict[str, int]:
        """In each processor, for the common links."""
        counts: Counter[str] = Counter()
        for link, added in self._added_registers():
            counts[link.variable] += added * self.is_common(link)
        return {variable: counts[variable] for variable in self.variables if counts[variable]}

    @property
    def total_registers(self) -> int | None:
        """In the whole array, with each link only where a value takes it."""
        if self.senders is None:
            return None
        return sum(added * self.senders[link] for link, added in self._added_registers())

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
