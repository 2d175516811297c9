"""`--lower-to-scf`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.analysis.stages.forming import form_stages
from sure_ir.diagnostics import SureError
from sure_ir.dialects.model import System
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.sure import read_system
from sure_ir.passes.plan_loops import plan, systems_with_tiles
from sure_ir.passes.staging import placement_of, read_staged, unlowered
from sure_ir.passes.verify_lowering import verifies_own_plans, verify_given_plans, verify_plan
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.placement import Placement, replacing
from sure_ir.targets.loops.staged_loops import build_loops


@dataclass(frozen=True)
class LowerToScf(ModulePass):
    """Replace each system by `scf` loops over memrefs, with `arith` and `math` ops inside.

    A system is planned as by `--plan-loops`, which also explains `tile=`. One that has a plan already
    keeps it, once it is proved right, unless `tile=` is given. A system on tensors keeps its operands and
    results, through `bufferization.to_buffer` and `to_tensor`. A `stage.program` keeps its buffers and the
    tile loops of its groups; each stage is planned on its own, whatever method it names.
    """

    name = "lower-to-scf"

    tile: tuple[int, ...] = ()

    def builder_type(self, placement: Placement) -> type[Builder]:
        return Builder

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program_op in (each for each in unlowered(op) if isinstance(each, ProgramOp)):
            staged = read_staged(program_op)
            if self.tile:
                hint = "leave out tile=, and give the sizes in a stage.group"
                raise SureError("tile= is for systems, and these are stages", staged.program.location, hint)
            verify_given_plans(staged.program)
            self._lower(staged.program, staged.placement)
        # The planner fuses the variables of a system by itself, so each system is one stage.
        for system_op, tile in systems_with_tiles(op, self.tile):
            system = read_system(system_op)
            is_given = system.is_planned and not tile
            system = system.specialized() if is_given else plan(system, tile)
            if is_given or verifies_own_plans():
                verify_plan(system)
            self._lower(form_stages([system], whole=True), placement_of(system_op))

    def _lower(self, program: StagedProgram, placement: Placement) -> None:
        with replacing(placement, program, self.builder_type(placement)) as (builder, memrefs):
            # A stack slot inside someone else's loop would be taken again in each iteration.
            build_loops(builder, program, memrefs, _planned, on_stack=placement.runs_once)


def _planned(system: System) -> System:
    if not system.is_planned:
        system = plan(system)
        if verifies_own_plans():
            verify_plan(system)
    return system
