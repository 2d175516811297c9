"""The lowering to Trainium."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.analysis.checks import check_system
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import read_function
from sure_ir.machines.trainium import trainium_target
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.passes.single_assignment import single_assignment
from sure_ir.targets.trainium.kernel import build_kernel


@dataclass(frozen=True)
class LowerToTiles(ModulePass):
    """Turn each function of systems into a Trainium kernel in the `tile` dialect.

    Sums of products go to the tensor engine, and all else to the vector and scalar engines. The kernel
    takes the inputs and returns the outputs, on one core or on two. It chooses its own order, for sums too,
    so a schedule or a loop plan is ignored. `target` is trn2 or trn3.
    """

    name = "lower-to-tiles"

    target: str = "trn2"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = trainium_target(self.target)
        for source in [child for child in op.walk() if isinstance(child, func.FuncOp) and system_ops(child)]:
            function = read_function(source)
            lean = replace(function, systems=tuple(map(_lean, function.systems)))
            Rewriter.replace_op(source, build_kernel(single_assignment(lean), target))


def _lean(system: System) -> System:
    check_system(system)
    return make_lean(system.with_definitions(replace(d, time=None) for d in system.definitions))
