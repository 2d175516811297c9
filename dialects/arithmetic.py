"""The `arith` and `math` ops that bodies may hold, by the names that expressions use."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import (
    FloatAttr,
    IntegerAttr,
    IntegerType,
    UnrealizedConversionCastOp,
    UnregisteredOp,
    VectorType,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.builtin import TYPES, element_of, name_of
from sure_ir.dialects.expressions import (
    COMPARISONS,
    COMPUTED,
    ELEMENT_BYTES,
    TRANSCENDENTALS,
    Apply,
    Const,
    Expr,
    apply,
    computed_as,
    constant,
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
    "floor": math.FloorOp,
    "ceil": math.CeilOp,
    "round": math.RoundEvenOp,
    "trunc": math.TruncOp,
    "copysign": math.CopySignOp,
    "fma": math.FmaOp,
    "pow": math.PowFOp,
    **{name: op for op in math.Math.operations if (name := op.name.removeprefix("math.")) in TRANSCENDENTALS},
}
_LOGICAL_OPS: dict[str, type[Operation]] = {"and": arith.AndIOp, "or": arith.OrIOp, "xor": arith.XOrIOp}
_INTEGER_OPS: dict[str, type[Operation]] = {
    "add": arith.AddiOp,
    "sub": arith.SubiOp,
    "mul": arith.MuliOp,
    "quot": arith.DivSIOp,
    "rem": arith.RemSIOp,
    "floordiv": arith.FloorDivSIOp,
    "min": arith.MinSIOp,
    "max": arith.MaxSIOp,
    "abs": math.AbsIOp,
    "shl": arith.ShLIOp,
    "shr": arith.ShRSIOp,
    "shru": arith.ShRUIOp,
    **_LOGICAL_OPS,
}
_NAMES = {op_type.name: name for table in (_FLOAT_OPS, _INTEGER_OPS) for name, op_type in table.items()}
_UNKNOWN_TO_XDSL = {"math.erfc": "erfc", "arith.remf": "fmod"}
_NAMES |= _UNKNOWN_TO_XDSL
_FLOAT_OPS |= {name: UnregisteredOp.with_name(op_name) for op_name, name in _UNKNOWN_TO_XDSL.items()}
_FLOAT_PREDICATES = {"eq": 1, "gt": 2, "ge": 3, "lt": 4, "le": 5, "ne": 13}
_INTEGER_PREDICATES = {"eq": 0, "ne": 1, "lt": 2, "le": 3, "gt": 4, "ge": 5}
_CONVERSIONS = (arith.ExtFOp, arith.TruncFOp, arith.SIToFPOp, arith.FPToSIOp, arith.ExtSIOp, arith.TruncIOp)


def constant_ops(value: Const) -> list[Operation]:
    """The last op gives the value."""
    value_type = TYPES[value.type]
    if value.type == "u8":
        (signless,) = constant_ops(constant(value.value, "i8"))
        return [signless, *arithmetic_ops("convert", signless.results, "i8", "u8")]
    if isinstance(value_type, IntegerType):
        return [arith.ConstantOp(IntegerAttr(int(value.value), value_type))]
    return [arith.ConstantOp(FloatAttr(value.value, value_type))]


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
    properties: dict[str, Attribute] = {}
    op_type: type[Operation]
    if name == "select":
        op_type = arith.SelectOp
    elif name == "bitcast":
        op_type = arith.BitcastOp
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
    return op_type.create(
        operands=operands, result_types=[_like(operands[-1], result)], properties=properties
    )


def arithmetic_ops(
    name: str,
    operands: Sequence[SSAValue],
    source: str,
    result: str,
    flags: arith.FastMathFlagsAttr | None = None,
) -> list[Operation]:
    """As `arithmetic_op`, and for what `arith` lacks: `mod`, and u8, which converts by way of i8."""
    if name == "mod":
        quotient = arithmetic_op("floordiv", operands, source, result)
        multiple = arithmetic_op("mul", [*quotient.results, operands[1]], source, result)
        return [quotient, multiple, arithmetic_op("sub", [operands[0], *multiple.results], source, result)]
    if name != "convert" or "u8" not in (source, result):
        return [arithmetic_op(name, operands, source, result, flags)]
    (value,) = operands
    if "i8" in (source, result):
        return [UnrealizedConversionCastOp.get([value], [_like(value, result)])]
    if source == "u8":
        (signless,) = arithmetic_ops(name, operands, source, "i8")
        widening = arith.UIToFPOp if is_float(result) else arith.ExtUIOp
        return [signless, widening.create(operands=signless.results, result_types=[_like(value, result)])]
    narrowing = arith.FPToUIOp if is_float(source) else arith.TruncIOp
    signless = narrowing.create(operands=operands, result_types=[_like(value, "i8")])
    return [signless, *arithmetic_ops(name, signless.results, "i8", result)]


def _like(value: SSAValue, element: str) -> Attribute:
    shaped = value.type
    return VectorType(TYPES[element], shaped.shape) if isinstance(shaped, VectorType) else TYPES[element]


def _conversion(source: str, result: str) -> type[Operation]:
    widens = ELEMENT_BYTES[result] > ELEMENT_BYTES[source]
    if is_float(source) != is_float(result):
        return arith.FPToSIOp if is_float(source) else arith.SIToFPOp
    if is_float(source):
        return arith.ExtFOp if widens else arith.TruncFOp
    return arith.ExtSIOp if widens else arith.TruncIOp


def read_arithmetic(op: Operation, operands: Sequence[Expr]) -> Expr:
    """The expression for an `arith` or `math` op. Raises VerifyException for one that bodies may not hold."""
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr | IntegerAttr):
        element, number = element_of(op.result.type), op.value.value.data
        if is_float(element):
            return convert(Const(number, type=computed_as(element)), element)
        return constant(number, element)
    if value := _read_conversion(op, operands):
        return value
    if name := _operation_name(op):
        element = operands[-1].type
        match name, operands:
            case "sub", (a, Apply(op="mul", operands=(Apply(op="floordiv", operands=pair), b))) if pair == (
                a,
                b,
            ):
                return apply("mod", a, b)
        if element in COMPUTED or (element == "i1" and name in ("select", *_LOGICAL_OPS)):
            return apply(name, *operands)
        raise VerifyException(
            f"'{op.name}' cannot work on {element} here; extend its operands to {computed_as(element)}"
        )
    raise VerifyException(f"this '{op.name}' is not supported in the body of an equation")


def _read_conversion(op: Operation, operands: Sequence[Expr]) -> Expr | None:
    if len(operands) != 1:
        return None
    value, element = operands[0], element_of(op.results[0].type)
    if isinstance(op, UnrealizedConversionCastOp):
        return convert(value, element) if {value.type, element} == {"i8", "u8"} else None
    if isinstance(op, arith.ExtUIOp | arith.UIToFPOp):
        return _as_unsigned(value, element)
    if isinstance(op, arith.FPToUIOp):
        return convert(convert(value, "u8"), element) if element == "i8" else None
    if isinstance(op, arith.TruncIOp) and element == "i1":
        value = convert(value, computed_as(value.type))
        return convert(apply("and", value, constant(1, value.type)), element)
    if isinstance(op, arith.ExtSIOp | arith.SIToFPOp) and value.type == "i1":
        return convert(apply("select", value, *(constant(n, computed_as(element)) for n in (-1, 0))), element)
    return convert(value, element) if isinstance(op, _CONVERSIONS) and element != "i1" else None


def _as_unsigned(value: Expr, element: str) -> Expr | None:
    if value.type == "i64":
        return None
    if value.type in ("i16", "i32"):
        wide = "i32" if value.type == "i16" else "i64"
        value = apply("and", convert(value, wide), constant(2 ** int(value.type[1:]) - 1, wide))
    elif value.type == "i8":
        is_cast = isinstance(value, Apply) and value.op == "convert" and value.operands[0].type == "u8"
        value = value.children[0] if is_cast else convert(value, "u8")
    return convert(value, element)


def _operation_name(op: Operation) -> str | None:
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        predicates = _FLOAT_PREDICATES if isinstance(op, arith.CmpfOp) else _INTEGER_PREDICATES
        return next((name for name, code in predicates.items() if code == op.predicate.value.data), None)
    return "select" if isinstance(op, arith.SelectOp) else _NAMES.get(name_of(op))
