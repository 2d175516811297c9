"""What the passes over systems share."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from sure_ir import limits
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import SystemOp, read_system, replace_system


def system_ops(root: Operation) -> list[SystemOp]:
    limits.allow_deep_expressions()
    return [op for op in root.walk() if isinstance(op, SystemOp)]


@dataclass(frozen=True)
class SystemPass(ModulePass):
    """A pass that rewrites each `sure.system` on its own, as plain data."""

    def transform(self, system: System) -> System:
        """Return `system` itself to leave its op alone."""
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for system_op in system_ops(op):
            system = read_system(system_op)
            if (transformed := self.transform(system)) is not system:
                replace_system(system_op, transformed)
