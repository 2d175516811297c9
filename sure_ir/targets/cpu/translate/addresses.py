"""The address of an element, as a part that neighbouring elements share and a distance from it.

The rows of a register tile then need one address register between them, and no arithmetic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from sure_ir.targets.cpu.llvm.writer import I64, POINTER, Function, Value, constant
from sure_ir.targets.cpu.translate.frame import Frame
from sure_ir.targets.cpu.translate.types import llvm_element

_Terms = Counter[SSAValue | None]
"""The factor of each value in a sum. That of None is the constant."""
_DEEPEST = 8
_LINEAR = (arith.AddiOp, arith.SubiOp, arith.MuliOp)


def address_of(frame: Frame, operands: Sequence[SSAValue]) -> Value:
    """The address of `memref[subscripts]`, given in that order.

    It is never `inbounds`. A masked access may start outside. And from that word LLVM 22 infers that an
    offset under a guard is not negative, believes so of the steps that the guard skips, and loses the base.
    """
    function, (memref, *subscripts) = frame.function, operands
    shared, distances, stride = [], [], constant(I64, 1)
    for subscript, extent in zip(subscripts[::-1], frame.extents[memref][::-1], strict=True):
        for value, factor in reversed(_terms(frame, subscript, _DEEPEST).items()):
            scale = _product(function, stride, constant(I64, factor))
            if value is None:
                distances.append(scale)
            else:
                shared.append(_product(function, frame.values[value], scale))
        stride = _product(function, stride, extent)
    result = frame.values[memref]
    for parts in filter(None, (shared, distances)):
        offset = reduce(partial(function.binary, "add"), reversed(parts))
        result = function.emit(POINTER, f"getelementptr {llvm_element(memref)}, {result}, {offset}")
    return result


def _terms(frame: Frame, value: SSAValue, depth: int) -> _Terms:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return Counter({None: op.value.value.data})
    # The body of a parallel loop has only those values from outside that it uses itself.
    if not (isinstance(op, _LINEAR) and depth and op.lhs in frame.values and op.rhs in frame.values):
        return Counter({value: 1})
    left, right = (_terms(frame, operand, depth - 1) for operand in op.operands)
    if isinstance(op, arith.MuliOp):
        if right.keys() != {None}:
            return Counter({value: 1})
        return Counter({term: factor * right[None] for term, factor in left.items()})
    (left.update if isinstance(op, arith.AddiOp) else left.subtract)(right)
    return left


def _product(function: Function, one: Value, other: Value) -> Value:
    """It wraps, as the arithmetic that it replaces does."""
    if one.is_constant and other.is_constant:
        return constant(I64, (int(one.name) * int(other.name) + 2**63) % 2**64 - 2**63)
    return one if other.name == "1" else function.binary("mul", one, other)
