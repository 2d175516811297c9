"""What fast math makes of a division or a power, given where an operand comes from.

LLVM gets no leave to do the like. Its estimates of reciprocals and roots give NaN at 0, at subnormals and at
infinity, and the reciprocal of a subnormal divisor is infinite.
"""

from __future__ import annotations

from xdsl.dialects import arith, builtin, scf, vector
from xdsl.ir import Operation, SSAValue

from sure_ir.targets.cpu.llvm.writer import Function, Value, constant
from sure_ir.targets.cpu.translate.types import fastmath_flags

UNSAFE_FLAGS = ("arcp", "afn")
_GREATEST_EXPONENT = {"float": 127, "double": 1023}
_SMALL_POWERS = (2, 3, 4)


def shortcut(function: Function, op: Operation, left: Value, right: Value) -> Value | None:
    """The result of `op`, if it has a cheaper form that its flags allow."""
    flags, source = fastmath_flags(op), _scalar_source(op.operands[1])
    number = _number(source)
    is_exact = number == 2 and left.type.element == "float"
    if op.name == "math.powf" and (is_exact or ("afn" in flags and number in _SMALL_POWERS)):
        square = function.binary("fmul", left, left)
        return square if number == 2 else function.binary("fmul", square, left if number == 3 else square)
    if op.name != "arith.divf" or "arcp" not in flags:
        return None
    if number is not None and 1 <= abs(number) <= 2.0**100:
        return function.binary("fmul contract", left, 1 / number)
    if isinstance(source.type, builtin.VectorType) or not _is_invariant(source, op):
        return None
    lanes = right.type.lanes
    first, second = _reciprocal_factors(function, function.extract(right, 0) if lanes else right)
    for factor in (first, second):
        left = function.binary("fmul contract", left, function.splat(factor, lanes) if lanes else factor)
    return left


def _reciprocal_factors(function: Function, divisor: Value) -> tuple[Value, Value]:
    """Two normal numbers whose product is 1 / divisor. The second is a power of two.

    A reciprocal above 1 is rounded toward zero, so that no product overflows where the quotient does not.
    """
    magnitude, edge = function.intrinsic("fabs", divisor), _GREATEST_EXPONENT[divisor.type.element] - 2
    scale = constant(divisor.type, 1)
    for beyond, bound, factor in (("olt", 2.0**-edge, 2.0**60), ("ogt", 2.0**edge, 2.0**-60)):
        scale = function.select(
            function.compare(beyond, magnitude, bound), constant(scale.type, factor), scale
        )
    scaled = function.binary("fmul", divisor, scale)
    reciprocal = function.binary("fdiv", constant(scale.type, 1), scaled)
    is_over = function.compare("ogt", function.intrinsic("fma", reciprocal, scaled, -1.0), 0.0)
    lowers = function.binary("and", is_over, function.compare("olt", magnitude, 1.0))
    bits = function.bits(reciprocal)
    lowered = function.binary("sub", bits, function.cast("zext", lowers, bits.type.element))
    return function.cast("bitcast", lowered, divisor.type.element), scale


def _scalar_source(value: SSAValue) -> SSAValue:
    return value.owner.source if isinstance(value.owner, vector.BroadcastOp) else value


def _number(value: SSAValue) -> float | None:
    if isinstance(value.owner, arith.ConstantOp) and isinstance(value.owner.value, builtin.FloatAttr):
        return value.owner.value.value.data
    return None


def _is_invariant(value: SSAValue, user: Operation) -> bool:
    """Whether the innermost loop around `user` gives `value` the same each time, so that LLVM hoists it."""
    loop = user.parent_op()
    while loop is not None and not isinstance(loop, scf.ForOp):
        loop = loop.parent_op()
    if loop is None:
        return False
    pending, seen = [value], set()
    while pending:
        owner = pending.pop().owner
        if owner not in seen and loop.is_ancestor(owner):
            seen.add(owner)
            if not isinstance(owner, Operation) or owner.regions:
                return False
            pending += owner.operands
    stored = {op.operands[1 if op.name.endswith(".store") else 0] for op in loop.walk() if "store" in op.name}
    return not any(isinstance(op, Operation) and stored.intersection(op.operands) for op in seen)
