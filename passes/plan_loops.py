"""`--plan-loops`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.analysis.planning.planner import plan_lean
from sure_ir.analysis.planning.tiling import tile_sizes
from sure_ir.diagnostics import remark
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import SystemOp, read_system, replace_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.passes.uniformize import uniformize_short_forms
from sure_ir.targets.loops.allocations import check_storage


def plan(system: System, tile: Sequence[int] = ()) -> System:
    """The lean form of any system, with a new loop order and storage."""
    sizes = tile_sizes(system, tile)
    planned = plan_lean(make_lean(system.with_definitions(system.definitions)), sizes)
    check_storage(planned)
    return planned


def systems_with_tiles(module: ModuleOp, tile: Sequence[int]) -> Iterator[tuple[SystemOp, Sequence[int]]]:
    """Each system with its tile sizes. If they suit some systems, those of other ranks get none."""
    if tile:
        # The sizes are for the indices of a system, which the short form has yet to get.
        uniformize_short_forms(module)
    ops = system_ops(module)
    suits_some = any(len(op.indices) == len(tile) for op in ops)
    for op in ops:
        if tile and suits_some and len(op.indices) != len(tile):
            remark(
                f"this system is not tiled: its rank is {len(op.indices)}, and tile has {len(tile)} sizes",
                location_of(op),
            )
            yield op, ()
        else:
            yield op, tile


@dataclass(frozen=True)
class PlanLoops(ModulePass):
    """Choose the order of the loops, and where each variable is kept.

    Each definition gets an `order`: all points run in the lexicographic order of these. The loops follow
    the schedule if `--assign-schedule` has run, and else your own index order as far as the dependences
    allow. Each variable gets a `sure.storage`: a scalar, a place in an output, or a buffer folded modulo
    the distance at which its values are last read.

    `tile=32,32,32` gives one tile size for each index. Tiles are skewed where they must be; a tiling that
    no skew makes legal is refused, with the dependence at fault. Of several systems, those with as many
    indices as there are sizes are tiled. The short form is tiled as `--uniformize` leaves it.
    """

    name = "plan-loops"

    tile: tuple[int, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for system_op, tile in systems_with_tiles(op, self.tile):
            replace_system(system_op, plan(read_system(system_op), tile))
