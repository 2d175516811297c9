"""Calls of the AVX-512 instructions for which LLVM has no portable name."""

from __future__ import annotations

from sure_ir.targets.cpu.host import has_feature
from sure_ir.targets.cpu.llvm.writer import I32, Function, Type, Value, constant

_CURRENT_ROUNDING = 4


def has_avx512_form(function: Function, type_: Type) -> bool:
    """Whether the type fills a register of a processor that has them."""
    target = function.module.target
    is_there = has_feature(target, "avx512dq") and has_feature(target, "avx512vl")
    return is_there and type_.byte_count in (16, 32, 64)


def masked_call(function: Function, instruction: str, *operands: Value) -> Value:
    """`operands` are all that the intrinsic takes before its mask."""
    type_ = operands[0].type
    packed = "ps" if type_.element == "float" else "pd"
    name = f"llvm.x86.avx512.mask.{instruction}.{packed}.{8 * type_.byte_count}"
    every_lane = constant(Type("i16" if type_.lanes == 16 else "i8"), -1)
    rounding = [constant(I32, _CURRENT_ROUNDING)] if type_.byte_count == 64 else []
    return function.call(type_, name, *operands, every_lane, *rounding)
