"""Transcendental functions: the C library's in double precision, or polynomials where that is allowed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sure_ir.dialects.expressions import TRANSCENDENTALS
from sure_ir.targets.cpu.llvm.writer import Function, Value, poison
from sure_ir.targets.cpu.translate.polynomials import APPROXIMATIONS

LIBM_FUNCTIONS = {"powf" if name == "pow" else name: name for name in TRANSCENDENTALS}


def transcendental(function: Function, name: str, operands: Sequence[Value], approximate: bool) -> Value:
    type_ = operands[0].type
    types = [operand.type for operand in operands]
    if approximate and name in APPROXIMATIONS:
        helper = f"approximate.{name}.{type_.suffix}"
        function.module.helper(helper, types, APPROXIMATIONS[name], "alwaysinline")
    else:
        helper = f"lanewise.{name}.{type_.suffix}"
        inlining = "alwaysinline" if type_.lanes is None else "noinline"
        function.module.helper(helper, types, partial(_lane_by_lane, LIBM_FUNCTIONS[name]), inlining)
    return function.call(type_, helper, *operands)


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
