"""`--verify-lowering`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.planning.planner import plan_lean
from sure_ir.analysis.planning.verification import plan_faults
from sure_ir.analysis.stages.legality import check_groups
from sure_ir.dialects.model import System
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.sure import read_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.passes.machines import check_machine, for_machine, is_cpu, prove_for_cpu
from sure_ir.passes.staging import staged_programs, unlowered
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

    For Trainium, whose sizes are fixed, it builds the kernel that `--lower-to-tiles` would, and proves its
    loads, stores, tiles and barriers on one core and on two.
    """

    name = "verify-lowering"

    target: str | None = None
    fast_math: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_machine(self.target or "host")
        for system in map(read_system, system_ops(op)):
            if system.is_planned or not self.target:
                verify_plan(system if system.is_planned else plan_lean(make_lean(system), {}))
        if is_cpu(self.target or "host"):
            _verify_cpu_stages(op, self.target, self.fast_math)
        for function in (each for each in op.walk() if isinstance(each, func.FuncOp) and unlowered(each)):
            if _is_for_trainium(function, self.target):
                _verify_kernel(function, self.target, self.fast_math)


def _verify_cpu_stages(module: ModuleOp, machine: str | None, fast_math: bool) -> None:
    for staged in staged_programs(module):
        if is_cpu(machine or staged.program.target or "host"):
            program = for_machine(staged, machine, fast_math)
            if not staged.is_new:
                verify_given_plans(program)
            prove_for_cpu(program)


def _is_for_trainium(function: func.FuncOp, machine: str | None) -> bool:
    if machine:
        return not is_cpu(machine)
    programs = (op for op in function.walk() if isinstance(op, ProgramOp))
    return any(program.target and not is_cpu(program.target.data) for program in programs)


def _verify_kernel(function: func.FuncOp, machine: str | None, fast_math: bool) -> None:
    from sure_ir.passes.lower_to_tiles import kernel_for
    from sure_ir.targets.trainium.proofs import prove_kernel

    kernel = kernel_for(function, machine, fast_math)
    check_groups(kernel.program)
    prove_kernel(kernel)
