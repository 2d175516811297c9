"""`--lower-to-linalg`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.sets import Polyhedra
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.sure import SystemOp, read_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.lean import make_lean
from sure_ir.targets.linalg.buffers import MemRefs, Tensors
from sure_ir.targets.linalg.generics import build_stage
from sure_ir.targets.linalg.stages import Padding, plan_stages
from sure_ir.targets.loops.allocations import check_internal_tensors
from sure_ir.targets.loops.builder import Builder


@dataclass(frozen=True)
class LowerToLinalg(ModulePass):
    """Replace each system that is elementwise, a reduction or a contraction over boxes by `linalg` ops.

    The ops work on memrefs or on tensors, as the system does. Nested sums merge into one `linalg.generic`,
    so the order of summation may change, and a schedule or a loop plan is ignored. Any other system stays,
    with a remark.
    """

    name = "lower-to-linalg"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for system_op in system_ops(op):
            _lower(system_op)


def _lower(op: SystemOp) -> None:
    system = read_system(op)
    check_system(system)
    kinds = {isinstance(value.type, builtin.TensorType) for value in op.tensor_operands.values()}
    try:
        if len(kinds) > 1:
            raise SureError("it has both tensors and memrefs as operands", system.location)
        lean = make_lean(system.with_definitions(replace(d, time=None) for d in system.definitions))
        plan = plan_stages(lean)
    except SureError as error:
        reason = error.diagnostic
        remark(f"this system is not lowered to linalg: {reason.message}", reason.location, reason.hint)
        return
    check_internal_tensors(op, system)
    builder = Builder(block := Block(), op.size_operands)
    builder.location = system.location
    buffers = (Tensors if True in kinds else MemRefs)(
        builder, Polyhedra.of(lean), plan.buffers, op.tensor_operands
    )
    for step in plan.steps:
        if isinstance(step, Padding):
            buffers.pad(step)
        else:
            build_stage(buffers, step)
    results = buffers.finish([tensor.name for tensor in system.outputs])
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], results)
