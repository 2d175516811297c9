"""`--lower-to-scf`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.dialects.sure import SystemOp, read_system
from sure_ir.passes.plan_loops import plan, systems_with_tiles
from sure_ir.passes.verify_lowering import verifies_own_plans, verify_plan
from sure_ir.targets.loops.allocations import check_storage
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.loops import ScalarLoops, allocated
from sure_ir.targets.loops.nest import loop_nest
from sure_ir.targets.loops.operands import replacing, stands_in_function


@dataclass(frozen=True)
class LowerToScf(ModulePass):
    """Replace each system by `scf` loops over memrefs, with `arith` and `math` ops inside.

    A system is planned as by `--plan-loops`, which also explains `tile=`. One that has a plan already
    keeps it, once it is proved right, unless `tile=` is given. A system on tensors keeps its operands and
    results, through `bufferization.to_buffer` and `to_tensor`.
    """

    name = "lower-to-scf"

    tile: tuple[int, ...] = ()

    def builder_type(self, op: SystemOp) -> type[Builder]:
        return Builder

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for system_op, tile in systems_with_tiles(op, self.tile):
            self._lower(system_op, tile)

    def _lower(self, op: SystemOp, tile: Sequence[int]) -> None:
        system = read_system(op)
        is_given = system.is_planned and not tile
        system = system.specialized() if is_given else plan(system, tile)
        if is_given or verifies_own_plans():
            verify_plan(system)
        check_storage(system)
        # A stack slot inside someone else's loop would be taken again in each iteration.
        on_stack = stands_in_function(op)
        with (
            replacing(op, system, self.builder_type(op)) as (builder, tensors),
            allocated(builder, system, on_stack) as buffers,
        ):
            ScalarLoops(builder, system, tensors | buffers).build(loop_nest(system))
