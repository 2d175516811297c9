"""A reduction down the columns of a large array, which a register tile would read with a long stride.

A few steps at a time are taken along whole rows instead, with the sums so far in the first cache.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import block_of, build_pointwise
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.structure import outermost_reductions, trips
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.cpu.methods.transfers import stride_of

_ROWS_AT_ONCE = 8
_SHORTEST_ROW_BYTES = 2**11
_STRIP_BYTES = 2**13
_MOST_OTHER_POINTS = 16


@dataclass(frozen=True)
class Stream:
    definition: Definition
    reduction: ex.Reduce
    column: str


def find_stream(machine: Machine, definition: Definition) -> Stream | None:
    reductions = outermost_reductions(definition.body)
    if len(reductions) != 1 or not definition.indices or outermost_reductions(reductions[0].step):
        return None
    (node,), region = reductions, Region(machine, definition.indices, definition.domain)
    extents = region.extents()
    column = max(extents, key=extents.__getitem__)
    moving = [read for read in ex.reads(node.step) if {column, node.axis} <= read.names]
    row_bytes = extents[column] * ex.ELEMENT_BYTES[node.type]
    is_worth = (
        row_bytes >= _SHORTEST_ROW_BYTES
        and trips(node) > 2 * _ROWS_AT_ONCE
        and row_bytes * trips(node) > machine.target.l2_bytes
        and prod(extents.values()) <= _MOST_OTHER_POINTS * extents[column]
        and all(region.span(name) for name in definition.indices if name != column)
    )
    runs_down = all(
        stride_of(r.indices, column) == 1 and stride_of(r.indices, node.axis) is None for r in moving
    )
    return Stream(definition, node, column) if is_worth and moving and runs_down else None


def build_stream(machine: Machine, stream: Stream) -> None:
    definition, node, column = stream.definition, stream.reduction, stream.column
    region = Region(machine, definition.indices, definition.domain)
    sizes = {name: region.span(name) or 1 for name in definition.indices if name != column}
    corner = {name: machine.greatest(region.bounds(name).starts) for name in sizes}
    sizes[column], columns = _STRIP_BYTES // ex.ELEMENT_BYTES[node.type], region.bounds(column)
    with ExitStack() as strips:
        if machine.is_threaded:
            corner[column] = strips.enter_context(
                machine.each(column, columns.starts, columns.stops, sizes[column])
            )
        else:
            corner |= strips.enter_context(tasks(machine, [(columns, sizes[column])]))
        array = strips.enter_context(
            machine.scratch("sums", node.type, tuple(map(Affine.of, sizes.values())))
        )
        so_far = ex.Read(
            array, tuple(Affine.of(name) - first for name, first in corner.items()), type=node.type
        )
        strip = replace(definition, domain=definition.domain & block_of(corner, sizes))
        sums = replace(strip, target=array, subscripts=so_far.indices)
        build_pointwise(machine, replace(sums, body=node.seed))
        steps = Region(machine, (*strip.indices, node.axis), strip.domain & node.range).bounds(node.axis)
        with machine.each(node.axis, steps.starts, steps.stops, _ROWS_AT_ONCE) as first:
            part = replace(
                node, starts=(*node.starts, first), stops=(*node.stops, first + _ROWS_AT_ONCE), seed=so_far
            )
            build_pointwise(machine, replace(sums, body=part))
        build_pointwise(machine, replace(strip, body=replaced(definition.body, node, so_far)))
