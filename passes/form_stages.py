"""`--form-stages`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from sure_ir.passes.staging import record_signatures, staged_programs


@dataclass(frozen=True)
class FormStages(ModulePass):
    """Replace the systems of each function by one `stage.program`, the same for every target.

    The systems are made lean first. A variable without a recurrence gets a buffer, and each convex part of
    it or of an output becomes a map, a reduction or a contraction. Recurrences become scans, sweeps or
    blocked stages, and anything else a plan. What no later stage reads is dropped. Other ops between two
    systems end a program, and a system on tensors or on views makes one of its own.
    """

    name = "form-stages"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        record_signatures(op)
        for staged in staged_programs(op):
            if staged.is_new:
                staged.write(staged.program)
