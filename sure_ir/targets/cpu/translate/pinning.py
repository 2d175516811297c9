"""Keeps the additions of a register tile in the order in which they were built.

Left to itself, LLVM's scheduler may move all the loads of a step ahead of its first multiplication, and then
spills the accumulators. A core that runs out of order gains nothing by that.
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import VectorType
from xdsl.ir import SSAValue

from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.host import has_feature, is_x86
from sure_ir.targets.cpu.llvm.writer import Function, Value

_FEATURES = {32: "avx", 64: "avx512f"}


def partial_sums(loop: scf.ForOp) -> set[SSAValue]:
    """The values that the accumulators take in an innermost loop, if it carries nothing but vector sums."""
    block, found = loop.body.block, set[SSAValue]()
    if any(op.regions for op in block.ops):
        return set()
    value: SSAValue
    for value in block.args[1:]:
        while isinstance(user := value.get_user_of_unique_use(), arith.AddfOp | arith.SubfOp):
            found.add(value := user.result)
        if not isinstance(user, scf.YieldOp) or not isinstance(value.type, VectorType):
            return set()
    return found


def pinned(function: Function, value: Value) -> Value:
    """The same value, from an empty instruction that no load and no other such instruction crosses."""
    if not _fills_a_register(function.module.target, value):
        return value
    return function.emit(
        value.type, f'call {value.type} asm sideeffect "", "=v,0"({value}) memory(inaccessiblemem: readwrite)'
    )


def _fills_a_register(target: CpuTarget, value: Value) -> bool:
    feature = _FEATURES.get(value.type.byte_count)
    return is_x86(target) and feature is not None and has_feature(target, feature)
