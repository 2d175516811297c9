"""What the `stage` ops say, as plain immutable data.

A program means its stages, run whole and in order. Groups and choices only say how that is done.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System, Tensor

Kind = Literal["map", "reduction", "contraction", "scan", "sweep", "blocked", "plan"]
INDEPENDENT: tuple[Kind, ...] = ("map", "reduction", "contraction")
"""The kinds whose points may run in any order."""
Option = bool | int | str | tuple[int | str, ...]


@dataclass(frozen=True)
class Structure:
    """What kind of work a stage is, on any target. `roles` names what plays each part:

    reduction    over, combiner (add, mul, min, max or other), order (fixed or any)
    contraction  batch, rows, columns, and those of a reduction
    scan         along, free
    sweep        along, free
    """

    kind: Kind
    roles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """A method of some target, and its numbers. The dialect knows neither."""

    method: str
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True)
class Window:
    """In the tile that starts at `first`, a stage takes `first + low <= index < first + size + high`.

    Where `high > low`, neighbouring tiles compute some points again.
    """

    index: str
    low: int = 0
    high: int = 0


@dataclass(frozen=True)
class Stage:
    """A lean system whose tensors are the buffers that it reads and writes.

    An independent stage is one output definition on a convex domain, without taps. It may read the element
    that it is about to write, but no other of that buffer. Several stages may each write part of a buffer.
    """

    structure: Structure
    system: System
    choice: Choice | None = None
    windows: tuple[Window, ...] = ()
    """One for each axis of the group around the stage."""

    @property
    def is_independent(self) -> bool:
        return self.structure.kind in INDEPENDENT

    @property
    def definition(self) -> Definition:
        """The one definition of an independent stage."""
        (definition,) = self.system.definitions
        return definition

    @property
    def location(self) -> Location | None:
        return self.system.location


@dataclass(frozen=True)
class Axis:
    """A loop over tiles, which start at `start`, `start + size` and so on below `stop`."""

    name: str
    start: Affine
    stop: Affine
    size: int


@dataclass(frozen=True)
class Group:
    """Stages that run a tile at a time, inside shared loops. No tile depends on another."""

    axes: tuple[Axis, ...]
    stages: tuple[Stage, ...]
    buffers: tuple[Tensor, ...] = ()
    """Those that nothing outside uses, with their whole extents. Only one tile of each is kept."""
    parallel: bool = False
    """Whether the tiles are shared among threads or cores."""
    location: Location | None = field(default=None, compare=False)


@dataclass(frozen=True)
class StagedProgram:
    symbols: tuple[str, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """These may be read as well, and elements that no stage writes keep their value."""
    buffers: tuple[Tensor, ...]
    """Intermediates, which live from their first use to their last."""
    steps: tuple[Stage | Group, ...]
    typical: Mapping[str, int] = field(default_factory=dict)
    """The value at which each symbolic size is costed."""
    target: str | None = None
    """The machine for which the methods were selected."""
    fast_math: bool = False
    location: Location | None = field(default=None, compare=False)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Every buffer by its name, those of the groups too."""
        local = (tensor for step in self.steps if isinstance(step, Group) for tensor in step.buffers)
        return {tensor.name: tensor for tensor in (*self.inputs, *self.outputs, *self.buffers, *local)}

    @property
    def stages(self) -> Iterator[Stage]:
        for step in self.steps:
            yield from step.stages if isinstance(step, Group) else (step,)

    def with_stages(self, change: Callable[[Stage], Stage]) -> StagedProgram:
        """`change` meets the stages in their order."""
        steps = (
            replace(step, stages=tuple(map(change, step.stages))) if isinstance(step, Group) else change(step)
            for step in self.steps
        )
        return replace(self, steps=tuple(steps))
