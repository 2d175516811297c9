"""Transcendental functions, in vector code wherever that can give the bits that are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.elementary import is_elementary, written_out
from sure_ir.targets.cpu.llvm.writer import Function, Type, Value, constant, poison
from sure_ir.targets.cpu.translate.polynomials import FAST, THROUGH_F64, THROUGH_F64_ERROR, Polynomials

LIBM_FUNCTIONS = {{"pow": "powf", "fmod": "remf"}.get(name, name): name for name in ex.TRANSCENDENTALS}
_FAST = ("exp", "log", "tanh", "erf")
_THROUGH_F64 = (*_FAST, "expm1", "log1p", "sin", "cos", "pow")
_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTEGER_OPCODES = {"add": "add", "sub": "sub", "shl": "shl", "shru": "lshr"}


def transcendental(function: Function, name: str, operands: Sequence[Value], approximate: bool) -> Value:
    name, type_ = LIBM_FUNCTIONS[name], operands[0].type
    if approximate and name in _FAST:
        return _helper(function, "approximate", _approximate, name, operands)
    if type_.element == "double" and is_elementary(name, "f64"):
        return _helper(function, "defined", _as_defined, name, operands)
    if type_.element == "float" and (type_.lanes or 1) > 2 and name in _THROUGH_F64:
        return _helper(function, "rounded", _rounded_from_f64, name, operands)
    return _helper(function, "lanewise", _lane_by_lane, name, operands)


def _helper(
    function: Function, method: str, build: Callable[..., Value], name: str, operands: Sequence[Value]
) -> Value:
    type_ = operands[0].type
    helper = f"{method}.{name}.{type_.suffix}"
    inlining = "noinline" if build is _lane_by_lane and type_.lanes else "alwaysinline"
    function.module.helper(helper, [operand.type for operand in operands], partial(build, name), inlining)
    return function.call(type_, helper, *operands)


def _approximate(name: str, function: Function, x: Value) -> Value:
    return Polynomials(function, FAST[x.type.element]).evaluate(name, x)


def _as_defined(name: str, function: Function, x: Value) -> Value:
    argument = ex.Accumulator("x", type="f64")
    values: dict[ex.Expr, Value] = {argument: x}
    root = written_out(name, argument)
    for node in ex.walk(root):
        if isinstance(node, ex.Const):
            values[node] = constant(x.type.of("double" if node.type == "f64" else node.type), node.value)
        elif isinstance(node, ex.Apply):
            values[node] = _operation(function, node.op, *(values[operand] for operand in node.operands))
    return values[root]


def _operation(function: Function, op: str, first: Value, *others: Value) -> Value:
    if op == "bitcast":
        return function.cast(op, first, "i64" if first.type.is_float else "double")
    if op == "select":
        return function.select(first, *others)
    if op in ex.COMPARISONS:
        return function.compare("o" + op, first, *others)
    if op in ("abs", "copysign"):
        return function.intrinsic("fabs" if op == "abs" else op, first, *others)
    return function.binary((_FLOAT_OPCODES if first.type.is_float else _INTEGER_OPCODES)[op], first, *others)


def _rounded_from_f64(name: str, function: Function, *operands: Value) -> Value:
    """The C library's double function rounded to f32, which is called only if that rounding is in doubt.

    It is not, if both ends of the interval that holds the library's result round alike. A polynomial gives
    NaN for the arguments that it does not cover.
    """
    wide = [function.cast("fpext", operand, "double") for operand in operands]
    near = Polynomials(function, FAST["double"] if name == "pow" else THROUGH_F64).evaluate(name, *wide)
    low, high = (
        function.cast("fptrunc", function.binary("fmul", near, 1 + error), "float")
        for error in (-THROUGH_F64_ERROR, THROUGH_F64_ERROR)
    )
    doubts, packed = function.compare("une", low, high), Type(f"i{low.type.lanes}")
    has_doubt = function.compare("ne", function.emit(packed, f"bitcast {doubts} to {packed}"), 0)
    (result,) = function.choose(
        function.intrinsic("expect", has_doubt, 0),
        lambda: [_helper(function, "lanewise", _lane_by_lane, name, operands)],
        lambda: [low],
    )
    return result


def _lane_by_lane(name: str, function: Function, *operands: Value) -> Value:
    type_ = operands[0].type
    if type_.lanes is None:
        wide = [function.cast("fpext", operand, "double") for operand in operands]
        # `nobuiltin` stops LLVM from turning the call into something that rounds differently.
        result = function.call(wide[0].type, name, *wide, attributes="nobuiltin willreturn memory(none)")
        return function.cast("fptrunc", result, type_.element)
    result = poison(type_)
    for lane in range(type_.lanes):
        scalars = (function.extract(operand, lane) for operand in operands)
        result = function.insert(result, _lane_by_lane(name, function, *scalars), lane)
    return result
