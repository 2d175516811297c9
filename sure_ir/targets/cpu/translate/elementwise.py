"""The ops of `arith` and `math`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith, builtin
from xdsl.ir import Operation

from sure_ir.arguments import numpy_dtype
from sure_ir.dialects.builtin import name_of
from sure_ir.targets.cpu.llvm.writer import I1, Function, Type, Value, constant, vector_constant
from sure_ir.targets.cpu.translate.extrema import extremum
from sure_ir.targets.cpu.translate.half import narrow, widen
from sure_ir.targets.cpu.translate.indices import ceiling_divide, floor_divide
from sure_ir.targets.cpu.translate.shortcuts import UNSAFE_FLAGS, shortcut
from sure_ir.targets.cpu.translate.transcendental import LIBM_FUNCTIONS, transcendental
from sure_ir.targets.cpu.translate.types import (
    element_type,
    fastmath_flags,
    integer_attribute,
    llvm_type,
    unsupported,
)

_WRAPPING = {"addi": "add", "subi": "sub", "muli": "mul"}
_INSTRUCTIONS = {
    **_WRAPPING,
    "addf": "fadd",
    "subf": "fsub",
    "mulf": "fmul",
    "divf": "fdiv",
    "divsi": "sdiv",
    "divui": "udiv",
    "remsi": "srem",
    "remui": "urem",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "shli": "shl",
    "shrsi": "ashr",
    "shrui": "lshr",
}
_INTRINSICS = {
    "minsi": "smin",
    "maxsi": "smax",
    "minui": "umin",
    "maxui": "umax",
    "minnumf": "minnum",
    "maxnumf": "maxnum",
    "absf": "fabs",
    **{name: name for name in ("sqrt", "fma", "copysign", "floor", "ceil", "trunc", "round", "roundeven")},
}
_CASTS = {"extsi": "sext", "extui": "zext", "trunci": "trunc", "sitofp": "sitofp", "uitofp": "uitofp"}
_CASTS |= {"extf": "fpext", "truncf": "fptrunc"}
_DIVISIONS = ("divsi", "remsi", "floordivsi")
_SHIFTS = ("shli", "shrsi", "shrui")
_PREDICATES = {"cmpi": arith.CMPI_COMPARISON_OPERATIONS, "cmpf": arith.CMPF_COMPARISON_OPERATIONS}


def translate_constant(op: arith.ConstantOp) -> Value:
    type_, element, value = llvm_type(op.result), element_type(op.result), op.value
    numbers: Sequence[float]
    if isinstance(value, builtin.DenseIntOrFPElementsAttr):
        numbers = value.get_values()
    elif isinstance(value, builtin.IntegerAttr | builtin.FloatAttr):
        numbers = [value.value.data]
    else:
        raise unsupported(op, "this constant")
    if isinstance(element, builtin.Float16Type | builtin.BFloat16Type):
        numbers = np.array(numbers, np.float32).astype(numpy_dtype(element.name)).view(np.int16).tolist()
    return constant(type_, numbers[0]) if len(numbers) == 1 else vector_constant(type_.scalar, numbers)


def translate_elementwise(function: Function, op: Operation, operands: Sequence[Value]) -> Value | None:
    """The result of `op`, or None if it is not one that we know. 16-bit floats are computed in f32."""
    dialect, _, name = name_of(op).partition(".")
    if isinstance(op, builtin.UnrealizedConversionCastOp) and len(op.inputs) == len(op.outputs) == 1:
        changes_sign_only = all(
            isinstance(element_type(v), builtin.IntegerType) for v in (*op.inputs, *op.outputs)
        )
        return operands[0] if changes_sign_only and operands[0].type == llvm_type(op.outputs[0]) else None
    if dialect not in ("arith", "math", "vector") or len(op.results) != 1:
        return None
    if name == "select":
        return function.select(*operands)
    result_element = llvm_type(op.results[0]).element
    if name == "bitcast":
        return function.cast("bitcast", operands[0], result_element)
    element = element_type(op.results[0])
    if isinstance(element, builtin.Float16Type | builtin.BFloat16Type):
        result_element = "float"
    wide = [
        widen(function, value, element_type(operand))
        for value, operand in zip(operands, op.operands, strict=True)
    ]
    if name in _PREDICATES:
        predicate = _PREDICATES[name][integer_attribute(op, "predicate")]
        return function.compare(" ".join([*fastmath_flags(op), predicate]), *wide)
    if isinstance(element, builtin.IntegerType) and name in _DIVISIONS:
        return _total_division(function, name, *wide)
    if isinstance(element, builtin.IntegerType) and name in _SHIFTS:
        wide[1] = function.binary("urem", wide[1], element.bitwidth)
    result = _conversion(function, name, wide[0], result_element) if len(wide) == 1 else None
    result = result or (shortcut(function, op, *wide) if name in ("divf", "powf") else None)
    result = result or arithmetic(function, name, wide, _flags(op, name))
    return result and narrow(function, result, element)


def _flags(op: Operation, name: str) -> list[str]:
    # Limits on sizes and coefficients keep indices far from overflow; the user's integers wrap.
    if name in _WRAPPING and isinstance(element_type(op.results[0]), builtin.IndexType):
        return ["nsw"]
    return fastmath_flags(op)


def _total_division(function: Function, name: str, numerator: Value, divisor: Value) -> Value:
    """Data, or an inactive lane, may hold a divisor on which the processor would trap: 0 or -1."""
    is_usual = function.compare("ugt", function.binary("add", divisor, 1), 1)
    usual = arithmetic(function, name, (numerator, function.select(is_usual, divisor, 1)), ())
    assert usual is not None
    if name == "remsi":
        return function.select(function.compare("eq", divisor, 0), numerator, usual)
    return function.select(is_usual, usual, function.binary("mul", numerator, divisor))


def _conversion(function: Function, name: str, value: Value, element: str) -> Value | None:
    if name in _CASTS:
        return function.cast(_CASTS[name], value, element)
    if name == "index_cast":
        return function.cast(
            "sext" if Type(element).element_bits > value.type.element_bits else "trunc", value, element
        )
    if name in ("fptosi", "fptoui"):
        return _saturate(function, name, value, element)
    return None


def _saturate(function: Function, opcode: str, value: Value, element: str) -> Value:
    """Toward zero, with NaN giving 0. LLVM's intrinsic for this goes lane by lane on x86."""
    result = function.cast(opcode, value, element)
    bits = result.type.element_bits
    least, beyond = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if opcode == "fptosi" else (0, 2**bits)
    result = function.select(function.compare("ogt", value, least), result, least)
    result = function.select(function.compare("olt", value, beyond), result, beyond - 1)
    return function.select(function.compare("ord", value, value), result, 0)


def arithmetic(
    function: Function, name: str, operands: Sequence[Value], flags: Sequence[str]
) -> Value | None:
    """The op called `name`, without its dialect, whose result has the type of its operands."""
    spelled = " ".join(flag for flag in flags if flag not in UNSAFE_FLAGS)
    if name in _INSTRUCTIONS:
        return function.binary(f"{_INSTRUCTIONS[name]} {spelled}", *operands)
    if name in _INTRINSICS:
        return function.intrinsic(_INTRINSICS[name], *operands, flags=spelled)
    if name in LIBM_FUNCTIONS:
        return transcendental(function, name, operands, approximate="afn" in flags)
    match name, operands:
        case "minimumf" | "maximumf", (left, right):
            return extremum(function, name.removesuffix("f"), left, right, flags)
        case "floordivsi", (left, right):
            return floor_divide(function, left, right)
        case "ceildivsi", (left, right):
            return ceiling_divide(function, left, right)
        case "negf", (value,):
            return function.emit(value.type, f"fneg {spelled} {value}")
        case "absi", (value,):
            return function.intrinsic("abs", value, constant(I1, 0))
        case "rsqrt", (value,):
            root = function.intrinsic("sqrt", value, flags=spelled)
            return function.binary(f"fdiv {spelled}", constant(value.type, 1), root)
    return None
