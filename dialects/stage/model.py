"""What the `stage` ops say, as plain immutable data.

A program means its stages, run whole and in order. Groups and choices only say how that is done.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import lcm
from typing import Literal

from sure_ir.diagnostics import Location
from sure_ir.dialects import expressions as ex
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
class Stage:
    """A lean system whose tensors are the buffers that it reads and writes.

    An independent stage is one output definition on a convex domain, without taps. It may read the element
    that it is about to write, but no other of that buffer. Several stages may each write part of a buffer.
    """

    structure: Structure
    system: System
    choice: Choice | None = None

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

    @cached_property
    def reads(self) -> tuple[str, ...]:
        bodies = (definition.body for definition in self.system.definitions)
        return tuple(dict.fromkeys(read.source for read in ex.reads(*bodies)))

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.system.outputs)


@dataclass(frozen=True)
class Axis:
    """A loop over tiles, which start at `start`, `start + size` and so on below `stop`."""

    name: str
    start: Affine
    stop: Affine
    size: int

    @property
    def count(self) -> Affine:
        return (self.stop - self.start + self.size - 1) // self.size


@dataclass(frozen=True)
class Window:
    """The tile that starts at `first` has the subscripts from `first - before` below `first + size + after`.

    Where `before + after > 0`, neighbouring tiles compute some elements again. With a `block`, subscript
    `n` stands for the position `n * block` on the axis, as for the partial sums of blocks of rows.
    """

    dimension: int
    before: int = 0
    after: int = 0
    block: int = 1

    @property
    def overlap(self) -> int:
        return self.before + self.after


@dataclass(frozen=True)
class Group:
    """Stages that run a tile at a time, inside shared loops. No tile depends on another."""

    axes: tuple[Axis, ...]
    stages: tuple[Stage, ...]
    slices: Mapping[str, tuple[Window, ...]]
    """A window for each axis, on each buffer that the stages write. A tile touches nothing else of it."""
    buffers: tuple[Tensor, ...] = ()
    """Those that nothing outside uses, with their whole extents. Only one tile of each is kept."""
    parallel: bool = False
    """Whether the tiles are shared among threads or cores."""
    location: Location | None = field(default=None, compare=False)
    task: int = 1
    """How many tiles along the last axis a thread takes at once."""

    @property
    def blocks(self) -> tuple[int, ...]:
        """For each axis, the size of which a tile must be a multiple if it is to hold whole blocks."""
        return tuple(lcm(*(own[n].block for own in self.slices.values())) for n in range(len(self.axes)))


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
        return (stage for step in self.steps for stage in stages_of(step))

    def with_stages(self, change: Callable[[Stage], Stage]) -> StagedProgram:
        """`change` meets the stages in their order."""
        steps = (
            replace(step, stages=tuple(map(change, step.stages))) if isinstance(step, Group) else change(step)
            for step in self.steps
        )
        return replace(self, steps=tuple(steps))


def stages_of(step: Stage | Group) -> tuple[Stage, ...]:
    return step.stages if isinstance(step, Group) else (step,)


def may_be_negative(extent: Affine) -> bool:
    """Whether an extent says more of the sizes than that each is at least 1."""
    grows = extent.is_linear and all(factor > 0 for _, factor in extent.terms)
    return not grows or extent.evaluate(dict.fromkeys(extent.names, 1)) < 0


class Buffers(dict[str, Tensor]):
    """The buffers of a program by name, over its symbolic sizes."""

    def __init__(self, symbols: Iterable[str], tensors: Iterable[Tensor]) -> None:
        super().__init__((tensor.name, tensor) for tensor in tensors)
        self.parameters: dict[str, int | None] = dict.fromkeys(symbols)
        self._constraining = [name for name, t in self.items() if any(map(may_be_negative, t.extents))]

    def around(self, system: System) -> System:
        """A stage's system: the definitions of `system`, with just the tensors that they need.

        These include any whose extents rule out some sizes, as the definitions may rely on that.
        """
        written = dict.fromkeys(d.target for d in system.definitions if d.is_output)
        read = (node.source for node in ex.reads(*(d.body for d in system.definitions)))
        inputs = (self[name] for name in dict.fromkeys((*read, *self._constraining)) if name not in written)
        return System(
            system.indices,
            self.parameters,
            None,
            tuple(inputs),
            tuple(self[name] for name in written),
            system.definitions,
            storage=system.storage,
            location=system.location,
        )
