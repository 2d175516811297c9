"""The verifier of `sure.system`."""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.traits import OpTrait

from sure_ir.dialects.sure.reader import read_system
from sure_ir.dialects.sure.system_op import SystemOp


class Readable(OpTrait):
    """A system is well formed if it can be read as plain data."""

    def verify(self, op: Operation) -> None:
        assert isinstance(op, SystemOp)
        read_system(op)
