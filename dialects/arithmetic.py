"""The `arith` and `math` ops that bodies may hold, by the names that expressions use."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, VectorType, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.builtin import TYPES, element_of
from sure_ir.dialects.expressions import (
    COMPARISONS,
    ELEMENT_BYTES,
    Const,
    Expr,
    apply,
    computed_as,
    convert,
    is_float,
)

_FLOAT_OPS: dict[str, type[Operation]] = {
    "add": arith.AddfOp,
    "sub": arith.SubfOp,
    "mul": arith.MulfOp,
    "div": arith.DivfOp,
    "neg": arith.NegfOp,
    "min": arith.MinimumfOp,
    "max": arith.MaximumfOp,
    "abs": math.AbsFOp,
    "sqrt": math.SqrtOp,
    "rsqrt": math.RsqrtOp,
    "exp": math.ExpOp,
    "log": math.LogOp,
    "tanh": math.TanhOp,
    "erf": math.ErfOp,
    "pow": math.PowFOp,
}
_INTEGER_OPS: dict[str, type[Operation]] = {
    "add": arith.AddiOp,
    "sub": arith.SubiOp,
    "mul": arith.MuliOp,
    "min": arith.MinSIOp,
    "max": arith.MaxSIOp,
    "abs": math.AbsIOp,
}
_NAMES = {op_type: name for table in (_FLOAT_OPS, _INTEGER_OPS) for name, op_type in table.items()}
_FLOAT_PREDICATES = {"eq": 1, "gt": 2, "ge": 3, "lt": 4, "le": 5, "ne": 13}
_INTEGER_PREDICATES = {"eq": 0, "ne": 1, "lt": 2, "le": 3, "gt": 4, "ge": 5}
_CONVERSIONS = (arith.ExtFOp, arith.TruncFOp, arith.SIToFPOp, arith.FPToSIOp)


def constant_op(value: Const) -> arith.ConstantOp:
    value_type = TYPES[value.type]
    if isinstance(value_type, IntegerType):
        return arith.ConstantOp(IntegerAttr(int(value.value), value_type))
    return arith.ConstantOp(FloatAttr(value.value, value_type))


def integer_comparison(name: str, left: SSAValue, right: SSAValue) -> Operation:
    return arithmetic_op(name, (left, right), "i32", "i1")


def arithmetic_op(
    name: str,
    operands: Sequence[SSAValue],
    source: str,
    result: str,
    flags: arith.FastMathFlagsAttr | None = None,
) -> Operation:
    """The op for `name` on scalars or vectors whose elements are `source`, giving `result`."""
    shaped = operands[-1].type
    result_type: Attribute = i1 if result == "i1" else TYPES[result]
    if isinstance(shaped, VectorType):
        result_type = VectorType(result_type, shaped.shape)
    properties: dict[str, Attribute] = {}
    op_type: type[Operation]
    if name == "select":
        op_type = arith.SelectOp
    elif name == "convert":
        op_type = _conversion(source, result)
    elif name in COMPARISONS:
        op_type = arith.CmpfOp if is_float(source) else arith.CmpiOp
        predicates = _FLOAT_PREDICATES if is_float(source) else _INTEGER_PREDICATES
        properties["predicate"] = IntegerAttr(predicates[name], i64)
    else:
        op_type = (_FLOAT_OPS if is_float(source) else _INTEGER_OPS)[name]
        if flags is not None and is_float(source):
            properties["fastmath"] = flags
    return op_type.create(operands=operands, result_types=[result_type], properties=properties)


def _conversion(source: str, result: str) -> type[Operation]:
    if not is_float(source):
        return arith.SIToFPOp
    if not is_float(result):
        return arith.FPToSIOp
    return arith.ExtFOp if ELEMENT_BYTES[result] > ELEMENT_BYTES[source] else arith.TruncFOp


def read_arithmetic(op: Operation, operands: Sequence[Expr]) -> Expr:
    """The expression for an `arith` or `math` op. Raises VerifyException for one that bodies may not hold."""
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr | IntegerAttr):
        element = element_of(op.result.type)
        if element != "i1":
            return convert(Const(op.value.value.data, type=computed_as(element)), element)
    elif isinstance(op, _CONVERSIONS) and "i1" not in (operands[0].type, element_of(op.result.type)):
        return convert(operands[0], element_of(op.result.type))
    elif isinstance(op, arith.ExtUIOp | arith.UIToFPOp) and operands[0].type == "i1":
        # This is what MLIR's canonicaliser makes of a choice between 1 and 0.
        element = element_of(op.result.type)
        one, zero = (Const(value, type=computed_as(element)) for value in (1, 0))
        return convert(apply("select", operands[0], one, zero), element)
    elif name := _operation_name(op):
        values = operands[1:] if name == "select" else operands
        if values[0].type == computed_as(values[0].type) != "i1":
            return apply(name, *operands)
        raise VerifyException(f"'{op.name}' cannot work on {values[0].type} here; extend its operands to f32")
    raise VerifyException(f"this '{op.name}' is not supported in the body of an equation")


def _operation_name(op: Operation) -> str | None:
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        predicates = _FLOAT_PREDICATES if isinstance(op, arith.CmpfOp) else _INTEGER_PREDICATES
        return next((name for name, code in predicates.items() if code == op.predicate.value.data), None)
    return "select" if isinstance(op, arith.SelectOp) else _NAMES.get(type(op))
