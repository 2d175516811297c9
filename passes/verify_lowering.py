"""`--verify-lowering`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.planning.verification import plan_faults
from sure_ir.dialects.model import System
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.passes.base import SystemPass
from sure_ir.passes.plan_loops import plan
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
class VerifyLowering(SystemPass):
    """Prove that the loop plan is right, for every symbolic size. A system without a plan gets one first.

    The loops must compute each point once, and after all that it reads, however the parallel positions
    run. Every value must lie inside its buffer, and nothing may be overwritten while it is still to be
    read. A fault is reported with concrete points.
    """

    name = "verify-lowering"

    def transform(self, system: System) -> System:
        planned = system if system.is_planned else plan(system)
        verify_plan(planned)
        return planned
