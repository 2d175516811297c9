"""The lowering to Trainium."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.analysis.checks.tensors import writes_all
from sure_ir.analysis.stages.forming import form_stages
from sure_ir.diagnostics import SureError
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.signature import Signature
from sure_ir.dialects.signature_attribute import signature_for, signature_of
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.stage.program_op import ProgramOp
from sure_ir.dialects.sure import read_function
from sure_ir.machines.trainium import TRAINIUM_TARGETS, TRN2, trainium_target
from sure_ir.passes.lean import make_lean
from sure_ir.passes.staging import read_staged, unlowered
from sure_ir.passes.to_lean import to_lean
from sure_ir.targets.trainium.kernel import Kernel, build_kernel
from sure_ir.targets.trainium.selection import with_likely_groups


@dataclass(frozen=True)
class LowerToTiles(ModulePass):
    """Turn each function of systems, or of one staged program, into a Trainium kernel in the `tile` dialect.

    It follows the groups and the methods that the stages have, and chooses the rest as `--select-methods`
    would. The kernel takes the inputs and returns the outputs, on one core or on two. Sums are taken in any
    order, so a schedule or a loop plan is ignored. `target` is trn2 or trn3: by default the one that the
    stages name, or else trn2. In a program with a bf16 result, `fast-math=true` rounds computed operands of
    matrix products to bf16.
    """

    name = "lower-to-tiles"

    target: str | None = None
    fast_math: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        trainium_target(self.target or TRN2.name)
        for source in [child for child in op.walk() if isinstance(child, func.FuncOp) and unlowered(child)]:
            Rewriter.replace_op(source, kernel_for(source, self.target, self.fast_math).function)


def kernel_for(source: func.FuncOp, machine: str | None, fast_math: bool) -> Kernel:
    """`source` is left as it is."""
    is_staged = any(isinstance(each, ProgramOp) for each in unlowered(source))
    program, signature = _staged(source) if is_staged else _formed(source)
    named = program.target if program.target in [each.name for each in TRAINIUM_TARGETS] else None
    target = trainium_target(machine or named or TRN2.name)
    program = replace(program, fast_math=fast_math or program.fast_math)
    return build_kernel(program if is_staged else with_likely_groups(program, target), signature, target)


def _formed(source: func.FuncOp) -> tuple[StagedProgram, Signature]:
    function = read_function(source)
    untimed = (s.with_definitions(replace(d, time=None) for d in s.definitions) for s in function.systems)
    function = replace(function, systems=tuple(make_lean(to_lean(s, has_f64=False)) for s in untimed))
    internal = function.tensors.keys() - {*function.inputs, *function.outputs}
    return form_stages(function.systems, internal), signature_for(function, writes_all)


def _staged(source: func.FuncOp) -> tuple[StagedProgram, Signature]:
    first, *others = unlowered(source)
    if others or not isinstance(first, ProgramOp) or first.parent_op() is not source:
        hint = "lower its systems without --form-stages"
        raise SureError("a Trainium kernel is one staged program and nothing else", location_of(source), hint)
    staged, signature = read_staged(first), signature_of(source)
    names = {value: name for name, value in staged.placement.tensors.items()}
    pairs = zip(signature.tensors, source.args, strict=False)
    own = {tensor.name: names.get(value, tensor.name) for tensor, value in pairs}
    inputs, outputs = (
        tuple(replace(tensor, name=own[tensor.name]) for tensor in tensors)
        for tensors in (signature.inputs, signature.outputs)
    )
    updated = tuple(own[name] for name in signature.updated)
    return staged.program, replace(signature, inputs=inputs, outputs=outputs, updated=updated)
