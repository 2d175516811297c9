"""A reduction down the columns of a large array, which a register tile would read with a long stride.

A few steps at a time are taken along whole rows instead, with the sums so far in the first cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.partial_sums import PartialSums, step_blocks, steps_of
from sure_ir.targets.cpu.methods.pointwise import (
    block_of,
    build_pointwise,
    check_block,
    check_steps,
    storage_order,
)
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.shapes import Costs, Shape
from sure_ir.targets.cpu.methods.sizes import Estimate, estimate
from sure_ir.targets.cpu.methods.structure import outermost_reductions
from sure_ir.targets.cpu.methods.tasks import block_numbers, imbalance, number_along, tasks
from sure_ir.targets.cpu.methods.traffic import Loop, Traffic, overlapped
from sure_ir.targets.cpu.methods.transfers import stride_of

_MOST_SHARING = 16
"""The points that share one pass over the array. More are a contraction."""


@dataclass(frozen=True)
class Streamed(Method[Machine, Definition]):
    name = "streamed"

    block: tuple[int, ...]
    """How many values of each index a task takes."""
    steps: int
    """In one pass over the block."""

    @classmethod
    def candidates(cls, context: Machine, work: Definition) -> Iterator[tuple[Self, float]]:
        node, column = _down_columns(work)
        sizes, target = estimate(context, work), context.target
        if sizes.trips(node) <= 2 * target.streamed_rows:
            raise UnsuitableError(f"the reduction over '{node.axis}' is short")
        width, element_bytes = context.lanes_for(node.step), ex.ELEMENT_BYTES[node.type]
        streamed = {name for read in _moving(node, column) for name in read.names}
        block = {name: 1 if name in streamed else min(n, _MOST_SHARING) for name, n in sizes.extents.items()}
        for row_bytes in (target.streamed_row_bytes, target.streamed_row_bytes // 4):
            pieces = -(-sizes.extents[column] * element_bytes // row_bytes)
            block[column] = -(-sizes.extents[column] // (pieces * width)) * width
            method = cls(tuple(block.values()), target.streamed_rows)
            yield method, method._cycles(context, work, sizes)

    def check(self, context: Machine, work: Definition) -> float:
        check_block(work, self.block, least=1)
        check_steps(self.steps, least=1)
        return self._cycles(context, work, estimate(context, work))

    def emit(self, context: Machine, work: Definition) -> None:
        machine, (node, column) = context, _down_columns(work)
        machine.location = work.location
        region, sizes = Region(machine, work.indices, work.domain), self._sizes(work, column)
        most_steps = steps_of(machine, work, node).span(node.axis)
        sums = PartialSums.of(machine, node, self.steps, most_steps)
        with (
            tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner,
            machine.scratch("sums", sums.element, tuple(map(Affine.of, sizes.values()))) as array,
            machine.alone(),
        ):
            cell = tuple(Affine.of(name) - first for name, first in corner.items())
            so_far = ex.Read(array, cell, type=sums.element)
            strip = replace(work, domain=work.domain & block_of(corner, sizes))
            summing = replace(strip, target=array, subscripts=cell)
            if sums.needs_seeding:
                build_pointwise(machine, replace(summing, body=node.seed))
            with step_blocks(machine, steps_of(machine, strip, node).bounds(node.axis), self.steps) as block:
                build_pointwise(machine, replace(summing, body=sums.advanced(block, so_far)))
            build_pointwise(machine, replace(strip, body=replaced(work.body, node, sums.result(so_far))))

    def traversal(self, context: Machine, work: Definition) -> Traversal:
        node, column = _down_columns(work)
        sizes = self._sizes(work, column)
        blocks = block_numbers(Region(context, work.indices, work.domain), sizes)
        passes = number_along(steps_of(context, work, node).bounds(node.axis), self.steps)
        point, zero, count = variables(sizes), Affine(), len(blocks)
        parallel = (*range(count), *range(count + 2, count + 2 + len(point)))
        summing = Visit(0, (*blocks, zero, passes, *point, Affine.of(node.axis)), parallel, reduction=node)
        return Traversal([summing, Visit(0, (*blocks, zero + 1, zero, *point, zero), parallel)])

    def _sizes(self, work: Definition, column: str) -> dict[str, int]:
        order = sorted(storage_order(work), key=lambda name: name == column)
        return {name: self.block[work.indices.index(name)] for name in order}

    def _cycles(self, machine: Machine, work: Definition, likely: Estimate) -> float:
        node, column = _down_columns(work)
        extents, steps = likely.extents, max(1, likely.trips(node))
        sizes = {name: min(size, extents[name]) for name, size in self._sizes(work, column).items()}
        cell = variables([column])
        one_pass = replace(
            node, starts=(Affine(),), stops=(Affine.of(self.steps),), seed=ex.Read("", cell, type=node.type)
        )
        costs = Costs(machine, replace(work, body=one_pass, subscripts=cell), extents)
        sharing = max(sizes.keys() - {column} or [""], key=lambda name: (sizes.get(name, 0), name))
        shapes = (Shape(column, 4), Shape(column, 2, sharing or None, min(4, sizes.get(sharing, 1))))
        computing = min(map(costs.cycles, shapes)) * (steps / self.steps + 1)
        loops = [Loop(name, extents[name], size) for name, size in sizes.items()]
        loops += [Loop(node.axis, steps, self.steps), *(Loop(name, size) for name, size in sizes.items())]
        waiting = Traffic(machine, ex.reads(work.body)).cycles([*loops, Loop(node.axis, self.steps)])
        spilling = prod(sizes.values()) * ex.ELEMENT_BYTES[node.type] > machine.target.l1_bytes
        cycles = overlapped(computing * (1.2 if spilling else 1), waiting)
        return cycles * imbalance(machine, extents, sizes, cycles)


def _down_columns(work: Definition) -> tuple[ex.Reduce, str]:
    """The reduction, and the index along which the rows that it reads lie."""
    reductions = outermost_reductions(work.body)
    if len(reductions) != 1 or outermost_reductions(reductions[0].step):
        raise UnsuitableError("it does not reduce along one axis")
    (node,) = reductions
    for column in work.indices:
        moving = _moving(node, column)
        if moving and all(
            stride_of(r.indices, column) == 1 and stride_of(r.indices, node.axis) is None for r in moving
        ):
            return node, column
    raise UnsuitableError(f"'{node.axis}' does not run down the columns of an array")


def _moving(node: ex.Reduce, column: str) -> list[ex.Read]:
    return [read for read in ex.reads(node.step) if {column, node.axis} <= read.names]
