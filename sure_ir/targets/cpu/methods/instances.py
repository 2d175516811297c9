"""The points of a register tile, and what the builders of its parts know of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.methods import vectors
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes


@dataclass(frozen=True)
class Instance:
    forms: Mapping[str, Affine]
    accumulators: Mapping[str, SSAValue] = field(default_factory=dict)

    def at(self, forms: Forms) -> Forms:
        return tuple(form.substitute(self.forms) for form in forms)

    def step(self, node: ex.Reduce, position: Affine, so_far: SSAValue) -> Instance:
        return Instance(
            {**self.forms, node.axis: position}, {**self.accumulators, node.accumulator.free_name: so_far}
        )

    def seen_by(self, node: ex.Expr) -> frozenset[tuple[str, Affine | SSAValue]]:
        given: dict[str, Affine | SSAValue] = {**self.forms, **self.accumulators}
        return frozenset((name, value) for name, value in given.items() if name in node.names)

    def is_vector(self, node: ex.Expr) -> bool:
        seen = (value for _, value in self.seen_by(node))
        return any(LANE in v.names if isinstance(v, Affine) else vectors.width_of(v) for v in seen)


@dataclass(frozen=True)
class Evaluator(ABC):
    machine: Machine
    instances: Sequence[Instance]
    lanes: Lanes | None = None
    runs: Mapping[str, Affine] = field(default_factory=dict)
    """The indices that take as many consecutive values as there are lanes, each with its first."""
    across: bool = False
    """Whether the steps of associative reductions may be the lanes."""
    unrolls: bool = True
    """Whether short reductions are written out."""
    steps_at_once: int = 1
    """In each iteration of a long innermost loop."""
    prefetched_each_step: Sequence[ex.Read] = ()
    reads_ahead: bool = True
    """Whether some instance takes each step, so that what it reads of a packed array lies within that."""
    identity: object = field(default_factory=object)

    def values(self, node: ex.Expr) -> list[SSAValue]:
        return [self.value(node, instance) for instance in self.instances]

    @abstractmethod
    def value(self, node: ex.Expr, instance: Instance) -> SSAValue: ...
