"""Copies between arrays that run in different directions, over triangles as well as boxes."""

from __future__ import annotations

from itertools import permutations

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.shapes import Shape
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.cpu.methods.tile_loops import TileLoops
from sure_ir.targets.cpu.methods.transfers import stride_of
from sure_ir.targets.cpu.methods.vectors import Lanes

_BAND_BLOCKS = 4
"""The blocks that are taken side by side, so that each page that is read gives several cache lines."""
_BLOCKS_AHEAD = 4
"""How far ahead those lines are prefetched."""


def build_copy(machine: Machine, assignment: Definition) -> None:
    """A transposing copy goes in square blocks, turned in registers. Any other is built as usual."""
    if (found := _directions(machine, assignment)) is None:
        build_independent(machine, assignment)
        return
    (row, lane), width = found, machine.lanes_for(assignment.body)
    machine.location, region = assignment.location, Region(machine, found, assignment.domain)
    sides = [side for c in assignment.domain.constraints() for side in c.inequalities()]

    ahead = [
        read.substitute({lane: Affine.of(lane) + _BLOCKS_AHEAD * width + n})
        for read in ex.reads(assignment.body)
        for n in range(width if stride_of(read.indices, lane) is None else 0)
    ]

    def within(corner: dict[str, Affine], size: int) -> Region:
        box = Domain.box(
            (Affine.of(name) - first for name, first in corner.items()), [Affine.of(size)] * len(corner)
        )
        return Region(machine, found, assignment.domain & box)

    def blocks(span: Range) -> Range:
        return Range(span.name, (machine.greatest(span.starts) // width * width,), span.stops)

    def block(corner: dict[str, Affine]) -> None:
        def whole() -> None:
            loops = TileLoops(
                machine, assignment, Shape(lane, 1, row, width), width, prefetched_each_tile=ahead
            )
            loops.tile(corner, width, 1, Lanes(width))

        def ragged() -> None:
            ranges = (part := within(corner, width)).ranges(found)
            TileLoops(machine, assignment, Shape(), width).build(ranges, part.guard(ranges))

        least = (side + sum(min(0, side.coefficient(name)) * (width - 1) for name in found) for side in sides)
        machine.when(Domain.where(*map(Constraint, least)).substitute(corner), whole, ragged)

    def build() -> None:
        size = _BAND_BLOCKS * width
        with tasks(machine, [(blocks(region.bounds(row)), size)]) as band:
            lanes, rows = blocks(within(band, size).bounds(lane)), region.bounds(row)
            with (
                machine.each(lane, lanes.starts, lanes.stops, width) as left,
                machine.each(row, [band[row]], [band[row] + size, *rows.stops], width) as top,
            ):
                block({row: top, lane: left})

    machine.when(region.shadow([]), build)


def _directions(machine: Machine, assignment: Definition) -> tuple[str, str] | None:
    """The index along which it reads, and that along which it stores."""
    body, domain = assignment.body, assignment.domain
    if not (
        len(assignment.indices) == 2
        and len(domain.pieces) == 1
        and all(c.value.is_linear and not c.is_equality for c in domain.constraints())
        and all(isinstance(node, ex.Apply | ex.Read | ex.Const) for node in ex.walk(body))
    ):
        return None
    region, width = Region(machine, assignment.indices, domain), machine.lanes_for(body)
    if region.is_empty or any((region.span(name) or width) < width for name in assignment.indices):
        return None
    for row, lane in permutations(assignment.indices):
        crossing = [read for read in ex.reads(body) if stride_of(read.indices, lane) is None]
        is_turned = crossing and all(stride_of(read.indices, row) == 1 for read in crossing)
        if is_turned and stride_of(assignment.subscripts, lane) == 1:
            return row, lane
    return None
