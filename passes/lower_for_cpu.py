"""`--lower-for-cpu`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from sure_ir.analysis.stages.legality import check_groups
from sure_ir.diagnostics import SureError
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.passes.machines import for_machine, is_cpu
from sure_ir.passes.staging import record_signatures, staged_programs
from sure_ir.passes.verify_lowering import verifies_own_plans, verify_given_plans
from sure_ir.targets.cpu.host import cpu_target
from sure_ir.targets.cpu.lowering import CpuDecision, decide, emit
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.proofs import prove_methods
from sure_ir.targets.loops.placement import Placement, check_allocations, replacing


@dataclass(frozen=True)
class LowerForCpu(ModulePass):
    """Replace stages by `scf` loops with explicit vectors, register tiles and `scf.parallel` tasks.

    Runs `--select-methods` first, and follows what the stages then say. The results have the same bits as
    the equations. `fast-math=true` gives that up: it allows fused multiply-adds, regrouped sums and
    products, reciprocals, polynomials for `exp` and its like, and leaving out the products with zero
    padding. `cpu=` is `host`, `avx512`, `avx2` or `neon`; by default the one that the stages were selected
    for, or else `host`. A system that has a schedule or a loop plan keeps it.
    """

    name = "lower-for-cpu"

    fast_math: bool = False
    cpu: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu_target(self.cpu or "host")
        record_signatures(op)
        for staged in staged_programs(op):
            if not is_cpu(own := staged.program.target or "host"):
                hint = "use --lower-to-tiles, or select the methods for a CPU"
                raise SureError(f"these stages are for {own}", staged.program.location, hint)
            lower(for_machine(staged, self.cpu, self.fast_math), staged.placement)


def lower(program: StagedProgram, placement: Placement) -> list[CpuDecision | None]:
    """Gives the method that each stage took."""
    name, function = program.target or "host", placement.ops[-1].parent_op()
    while function and not isinstance(function, func.FuncOp):
        function = function.parent_op()
    if function and name != "host":
        function.attributes["sure.cpu"] = StringAttr(name)
    check_allocations(placement, program)
    verify_given_plans(program)
    target = cpu_target(name)
    decisions = decide(program, target)
    if verifies_own_plans():
        check_groups(program)
        prove_methods(program, target, decisions)
    new_machine = partial(Machine, target=target, fast_math=program.fast_math)
    with replacing(placement, program, new_machine) as (machine, memrefs):
        emit(machine, program, memrefs, decisions)
    return decisions
