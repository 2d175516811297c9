"""A reduction that takes its steps in blocks, and keeps its values so far in an array between them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.structure import is_free_sum, most_work
from sure_ir.targets.cpu.methods.vectors import settled


@dataclass(frozen=True)
class StepBlock:
    is_first: Domain
    is_last: Domain
    steps: tuple[Affine, Affine] | None = None
    """A start and a stop, or None for all the steps."""

    def cut(self, node: ex.Reduce) -> ex.Reduce:
        if self.steps is None:
            return node
        return replace(node, starts=(*node.starts, self.steps[0]), stops=(*node.stops, self.steps[1]))


def steps_of(machine: Machine, definition: Definition, node: ex.Reduce) -> Region:
    """The steps that all the points take of one of their outermost reductions."""
    return Region(machine, (*definition.indices, node.axis), definition.domain & node.range)


@contextmanager
def step_blocks(machine: Machine, axis: Range | None, size: int) -> Iterator[StepBlock]:
    """Run the enclosed ops for each block of the axis, and at least once. No axis makes one block of all."""
    if axis is None:
        yield StepBlock(Domain(), Domain())
        return
    start = machine.greatest(axis.starts)
    count = machine.greatest([(machine.least(axis.stops) - start + size - 1) // size, Affine.of(1)])
    with machine.each(axis.name, [Affine()], [count]) as number:
        first = start + number * size
        yield StepBlock(
            settled([Constraint(-number)]), settled([Constraint(number + 1 - count)]), (first, first + size)
        )


@dataclass(frozen=True)
class PartialSums:
    node: ex.Reduce
    element: str
    """Of the array."""
    restarts: bool
    """Whether each block starts from zero and is then added, which keeps a long sum accurate."""

    @staticmethod
    def of(machine: Machine, node: ex.Reduce, size: int, most_steps: int | None) -> PartialSums:
        """For blocks of `size` steps, or one block if that is 0."""
        target, restarts = machine.target, is_free_sum(node, machine.fast_math)
        count = (most_steps or inf) / size if size else 1
        chain = min(size * most_work(node.step) if size else inf, target.longest_chain) + count
        is_long = restarts and chain > target.longest_chain + target.most_narrow_blocks
        return PartialSums(node, "f64" if is_long else node.type, restarts)

    @property
    def needs_seeding(self) -> bool:
        """Whether the array must hold the seeds before the first block."""
        return not self.restarts and not isinstance(self.node.seed, ex.Const)

    def advanced(self, block: StepBlock, so_far: ex.Read) -> ex.Expr:
        """The next value of `so_far`."""
        part, zero = block.cut(self.node), ex.Const(-0.0, type=self.node.type)
        if self.needs_seeding:
            return replace(part, seed=so_far)
        if not self.restarts or (block.steps is None and isinstance(part.seed, ex.Const)):
            return replace(part, seed=ex.choose(block.is_first, part.seed, so_far))
        seed = part.seed if isinstance(part.seed, ex.Const) else zero
        before = ex.choose(block.is_first, ex.Const(seed.value, type=self.element), so_far)
        return ex.apply("add", ex.convert(replace(part, seed=zero), self.element), before)

    def result(self, so_far: ex.Read) -> ex.Expr:
        """The value of the reduction, after the last block."""
        total = ex.convert(so_far, self.node.type)
        is_left_out = self.restarts and not isinstance(self.node.seed, ex.Const)
        return ex.apply("add", self.node.seed, total) if is_left_out else total
