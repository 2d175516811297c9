"""`--lower-for-cpu`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from sure_ir.analysis.stages.forming import form_stages
from sure_ir.dialects.model import System
from sure_ir.dialects.signature_attribute import record_signature
from sure_ir.dialects.sure import SystemOp, read_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.passes.plan_loops import plan
from sure_ir.passes.staging import placement_of
from sure_ir.passes.verify_lowering import verifies_own_plans, verify_plan
from sure_ir.targets.cpu.host import cpu_target
from sure_ir.targets.cpu.methods.machine import Array, Machine
from sure_ir.targets.cpu.methods.parallel import with_parallel_loops
from sure_ir.targets.cpu.methods.stages import build_system
from sure_ir.targets.loops.placement import replacing


@dataclass(frozen=True)
class LowerForCpu(ModulePass):
    """Replace each system by `scf` loops with explicit vectors, register tiles and `scf.parallel` tasks.

    The results have the same bits as the equations. `fast-math=true` gives that up: it allows fused
    multiply-adds, regrouped sums and products, reciprocals, polynomials for `exp` and its like, and
    leaving out the products with zero padding. `cpu=` is `host`, `avx512`, `avx2` or `neon`. A system that
    has a schedule or a loop plan keeps it.
    """

    name = "lower-for-cpu"

    fast_math: bool = False
    cpu: str = "host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu_target(self.cpu)
        for function in op.walk():
            if isinstance(function, func.FuncOp) and system_ops(function):
                record_signature(function)
                if self.cpu != "host":
                    function.attributes["sure.cpu"] = StringAttr(self.cpu)
        for system_op in system_ops(op):
            self._lower(system_op)

    def _lower(self, op: SystemOp) -> None:
        system = make_lean(read_system(op))
        new_machine = partial(Machine, target=cpu_target(self.cpu), fast_math=self.fast_math)
        with replacing(placement_of(op), form_stages([system], whole=True), new_machine) as (
            machine,
            buffers,
        ):
            for name, buffer in buffers.items():
                tensor = system.tensors[name]
                is_result = tensor in system.outputs
                machine.arrays[name] = Array(buffer, tensor.element, tensor.extents, is_result=is_result)
            build_system(machine, system, _checked_plan)


def _checked_plan(system: System) -> System:
    planned = system if system.is_planned else with_parallel_loops(plan(system))
    if system.is_planned or verifies_own_plans():
        verify_plan(planned)
    return planned
