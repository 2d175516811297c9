"""Which names an op inside a `sure.system` may use."""

from __future__ import annotations

from abc import ABC

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Operation
from xdsl.irdl import (
    IRDLOperation,
)
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.builtin import Scope

_HOLDERS = ("sure.system", "stage.program")
"""The ops that declare parameters and hold definitions."""


class ScopedOp(IRDLOperation, ABC):
    """An op that declares indices."""

    @property
    def scope(self) -> Scope:
        """The names in reach inside it."""
        raise NotImplementedError


def scope_around(op: Operation) -> Scope:
    """The indices, reduction axes and parameters that the maps of `op` may use."""
    parent = op.parent_op()
    if parent is None:
        return Scope()
    if isinstance(parent, ScopedOp):
        return parent.scope
    names = parent.properties.get("parameters") if parent.name in _HOLDERS else None
    return Scope((), [name.data for name in names]) if isinstance(names, ArrayAttr) else scope_around(parent)


class InSystem(OpTrait):
    """The op stands somewhere inside a `sure.system`, which checks all else about it."""

    def verify(self, op: Operation) -> None:
        self.system_of(op)

    @staticmethod
    def system_of(op: Operation) -> Operation:
        parent = op.parent_op()
        while parent is not None and parent.name not in _HOLDERS:
            parent = parent.parent_op()
        if parent is None:
            raise VerifyException("this op belongs inside a sure.system")
        return parent
