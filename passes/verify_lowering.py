"""`--verify-lowering`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.planning.planner import plan_lean
from sure_ir.analysis.planning.verification import plan_faults
from sure_ir.dialects.model import System
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.sure import read_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.passes.machines import check_machine, for_machine, prove
from sure_ir.passes.staging import staged_programs
from sure_ir.targets.loops.coverage import coverage_faults
from sure_ir.targets.loops.nest import loop_nest


def verify_plan(system: System) -> None:
    """Raise a `SureError` unless the loops of a planned system compute what its equations say."""
    check_system(system)
    system = system.specialized()
    with effort("verify the loops of", system):
        for fault in plan_faults(system):
            raise fault
        for fault in coverage_faults(system, loop_nest(system)):
            raise fault


def verify_given_plans(program: StagedProgram) -> None:
    for stage in program.stages:
        if stage.system.is_planned:
            verify_plan(stage.system)


def verifies_own_plans() -> bool:
    """Whether the lowerings are asked to prove the plans and the methods that they choose themselves."""
    return bool(os.environ.get("SURE_IR_VERIFY"))


@dataclass(frozen=True)
class VerifyLowering(ModulePass):
    """Prove that what the lowerings would do is right, for every symbolic size. The IR is left as it is.

    Each point, and each step of a reduction, must be computed once, and after all that it reads, however
    threads and lanes run. Every value must lie inside its buffer, and nothing may be overwritten while it is
    still to be read. A tile of a group may touch only its own slices. A fault is reported with points.

    This is proved of the groups and the methods that the stages name, and of those that
    `--select-methods` would choose with the same `target=` and `fast-math=`. Without `target=` it is also
    proved of each system's loop plan: the one that it has, or else the one that `--plan-loops` would make.
    """

    name = "verify-lowering"

    target: str | None = None
    fast_math: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_machine(self.target or "host")
        for system in map(read_system, system_ops(op)):
            if system.is_planned or not self.target:
                verify_plan(system if system.is_planned else plan_lean(make_lean(system), {}))
        for staged in staged_programs(op):
            program = for_machine(staged, self.target, self.fast_math)
            if not staged.is_new:
                verify_given_plans(program)
            prove(program)
