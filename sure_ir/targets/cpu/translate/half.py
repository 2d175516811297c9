"""Conversions between f32 and the 16-bit floats that need no support library."""

from __future__ import annotations

from xdsl.dialects.builtin import BFloat16Type, Float16Type
from xdsl.ir import Attribute

from sure_ir.targets.cpu.host import has_feature, is_x86
from sure_ir.targets.cpu.llvm.writer import Function, Value, constant

_REBIAS = (127 - 15) << 23
"""The difference between the exponent fields of one number in f32 and in f16."""


def widen(function: Function, value: Value, element: Attribute) -> Value:
    """A 16-bit float as f32; any other value as it is."""
    if isinstance(element, BFloat16Type):
        return function.cast(
            "bitcast", function.binary("shl", function.cast("zext", value, "i32"), 16), "float"
        )
    if not isinstance(element, Float16Type):
        return value
    if _converts_f16(function):
        return function.cast("fpext", function.cast("bitcast", value, "half"), "float")
    return _widen_f16(function, function.cast("zext", value, "i32"))


def narrow(function: Function, value: Value, element: Attribute) -> Value:
    """An f32 rounded to nearest even, if `element` is a 16-bit float; any other value as it is."""
    if isinstance(element, BFloat16Type):
        bits = function.bits(value)
        quiet = function.binary("or", function.binary("lshr", bits, 16), 0x40)
        rounded = function.select(
            function.compare("uno", value, value), quiet, _round_off(function, bits, 16)
        )
        return function.cast("trunc", rounded, "i16")
    if not isinstance(element, Float16Type):
        return value
    if _converts_f16(function):
        return function.bits(function.cast("fptrunc", value, "half"))
    return function.cast("trunc", _narrow_f16(function, value), "i16")


def _converts_f16(function: Function) -> bool:
    return not is_x86(function.module.target) or has_feature(function.module.target, "f16c")


def _round_off(function: Function, bits: Value, count: int) -> Value:
    """Drop the low `count` bits, rounding to nearest even."""
    odd = function.binary("and", function.binary("lshr", bits, count), 1)
    biased = function.binary("add", function.binary("add", bits, 2 ** (count - 1) - 1), odd)
    return function.binary("lshr", biased, count)


def _widen_f16(function: Function, bits: Value) -> Value:
    magnitude = function.binary("and", bits, 0x7FFF)
    shifted = function.binary("shl", magnitude, 13)
    subnormal = function.binary("fmul", function.cast("sitofp", magnitude, "float"), 2.0**-24)
    result = function.binary("add", shifted, _REBIAS)
    result = function.select(function.compare("ult", magnitude, 0x400), function.bits(subnormal), result)
    not_finite = function.binary("or", shifted, 0x7F800000)
    result = function.select(function.compare("uge", magnitude, 0x7C00), not_finite, result)
    sign = function.binary("shl", function.binary("and", bits, 0x8000), 16)
    return function.cast("bitcast", function.binary("or", result, sign), "float")


def _narrow_f16(function: Function, value: Value) -> Value:
    magnitude = function.intrinsic("fabs", value)
    normal = _round_off(function, function.binary("sub", function.bits(magnitude), _REBIAS), 13)
    # Floats just above one half are spaced like f16's subnormals, so the addition does the rounding.
    subnormal = function.binary("and", function.bits(function.binary("fadd", magnitude, 0.5)), 0x7FF)
    result = function.intrinsic("umin", normal, 0x7C00)
    result = function.select(function.compare("olt", magnitude, 2.0**-14), subnormal, result)
    result = function.select(function.compare("uno", value, value), constant(result.type, 0x7E00), result)
    sign = function.binary("and", function.binary("lshr", function.bits(value), 16), 0x8000)
    return function.binary("or", result, sign)
