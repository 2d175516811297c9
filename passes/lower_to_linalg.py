"""`--lower-to-linalg`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.checks.tensors import writes_all
from sure_ir.analysis.stages.forming import form_stages, polyhedra_of
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.model import System
from sure_ir.dialects.signature_attribute import signature_for
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.sure import SystemOp, read_function, read_system
from sure_ir.passes.lean import make_lean
from sure_ir.passes.staging import placement_of, read_staged, unlowered
from sure_ir.targets.linalg.buffers import MemRefs, Tensors
from sure_ir.targets.linalg.functions import on_tensors
from sure_ir.targets.linalg.generics import build_generic
from sure_ir.targets.linalg.planning import Padding, plan_generics
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.placement import check_allocations


@dataclass(frozen=True)
class LowerToLinalg(ModulePass):
    """Replace maps, reductions and contractions over boxes by `linalg` ops.

    Each system is cut into stages first. The ops work on memrefs or on tensors, as the system does. Nested
    sums merge into one `linalg.generic`, so the order of summation may change. Schedules, loop plans, groups
    and methods are ignored. A system or a `stage.program` with any other stage stays, with a remark.

    With `tensors=true` each function of systems takes its inputs as tensors, then any outputs that it
    updates, then any sizes that no shape shows. It returns its outputs.
    """

    name = "lower-to-linalg"

    tensors: bool = False

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        if self.tensors:
            for function in dict.fromkeys(each.parent_op() for each in unlowered(op)):
                if isinstance(function, func.FuncOp):
                    _make_values(function)
        for each in unlowered(op):
            _lower(each)


def _make_values(op: func.FuncOp) -> None:
    if any(isinstance(argument.type, builtin.MemRefType) for argument in op.body.block.args):
        function = read_function(op)
        Rewriter.replace_op(op, on_tensors(function, signature_for(function, writes_all).updated))


def _lower(op: SystemOp | ProgramOp) -> None:
    placement, program = placement_of(op), _checked(op)
    kinds = {isinstance(value.type, builtin.TensorType) for value in placement.tensors.values()}
    try:
        if len(kinds) > 1:
            raise SureError("it has both tensors and memrefs as operands", program.location)
        if isinstance(program, System):
            unordered = program.with_definitions(replace(d, time=None) for d in program.definitions)
            program = form_stages([make_lean(unordered)])
        plan = plan_generics(program)
    except SureError as error:
        reason, what = error.diagnostic, "system" if isinstance(op, SystemOp) else "program"
        remark(f"this {what} is not lowered to linalg: {reason.message}", reason.location, reason.hint)
        return
    check_allocations(placement, program)
    builder = Builder(block := Block(), placement.sizes)
    builder.location = program.location
    buffers = (Tensors if True in kinds else MemRefs)(
        builder, polyhedra_of(program), plan.buffers, placement.tensors
    )
    for step in plan.steps:
        if isinstance(step, Padding):
            buffers.pad(step)
        else:
            build_generic(buffers, step)
    placement.replace(block, buffers.finish([tensor.name for tensor in program.outputs]))


def _checked(op: SystemOp | ProgramOp) -> System | StagedProgram:
    if isinstance(op, ProgramOp):
        return read_staged(op).program
    check_system(system := read_system(op))
    return system
