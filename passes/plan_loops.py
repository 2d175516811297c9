"""`--plan-loops`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sure_ir.analysis.planning.planner import plan_lean
from sure_ir.analysis.planning.tiling import tile_sizes
from sure_ir.codegen.loops import check_allocations
from sure_ir.dialects.model import System
from sure_ir.passes.base import SystemPass
from sure_ir.passes.lean import make_lean


def plan(system: System, tile: Sequence[int] = ()) -> System:
    """The lean form of any system, with a new loop order and storage."""
    sizes = tile_sizes(system, tile)
    planned = plan_lean(make_lean(system.with_definitions(system.definitions)), sizes)
    check_allocations(planned)
    return planned


@dataclass(frozen=True)
class PlanLoops(SystemPass):
    """Choose the order of the loops, and where each variable is kept.

    Each definition gets an `order`: all points run in the lexicographic order of these. The loops follow
    the schedule if `--assign-schedule` has run, and else your own index order as far as the dependences
    allow. Each variable gets a `sure.storage`: a scalar, a place in an output, or a buffer folded modulo
    the distance at which its values are last read.

    `tile=32,32,32` gives one tile size for each index. Tiles are skewed where they must be; a tiling that
    no skew makes legal is refused, with the dependence at fault.
    """

    name = "plan-loops"

    tile: tuple[int, ...] = ()

    def transform(self, system: System) -> System:
        return plan(system, self.tile)
