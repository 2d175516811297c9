"""The minimum and maximum that propagate NaN and order -0 below +0.

x86 has no instruction for them. LLVM's expansion is as good as any on AVX2, but with AVX-512 `vrange` orders
the zeros and `vfixupimm` lets NaN through, which is more than twice as fast.
"""

from __future__ import annotations

from collections.abc import Collection

from sure_ir.targets.cpu.host import has_feature
from sure_ir.targets.cpu.llvm.writer import I32, Function, Type, Value, constant

_RANGE_MODES = {"minimum": 0b0100, "maximum": 0b0101}
"""Which operand `vrange` selects, and that it keeps its sign."""
_REPLACE_IF_NAN = 0x22
"""A table for `vfixupimm`: give the second operand if it is a NaN of either kind, else the first."""
_CURRENT_ROUNDING = 4


def extremum(function: Function, kind: str, left: Value, right: Value, flags: Collection[str]) -> Value:
    """`kind` is "minimum" or "maximum"."""
    target, type_ = function.module.target, left.type
    is_easy = left.is_constant or right.is_constant or ("nnan" in flags and "nsz" in flags)
    has_range = has_feature(target, "avx512dq") and has_feature(target, "avx512vl")
    if is_easy or not has_range or type_.byte_count not in (16, 32, 64):
        return function.intrinsic(kind, left, right, flags=" ".join(flags))
    result = _avx512(function, "range", left, right, constant(I32, _RANGE_MODES[kind]), left)
    table = constant(type_.of(f"i{type_.element_bits}"), _REPLACE_IF_NAN)
    for operand in () if "nnan" in flags else (right, left):
        result = _avx512(function, "fixupimm", result, operand, table, constant(I32, 0))
    return result


def _avx512(function: Function, instruction: str, *operands: Value) -> Value:
    type_ = operands[0].type
    packed = "ps" if type_.element == "float" else "pd"
    name = f"llvm.x86.avx512.mask.{instruction}.{packed}.{8 * type_.byte_count}"
    every_lane = constant(Type("i16" if type_.lanes == 16 else "i8"), -1)
    rounding = [constant(I32, _CURRENT_ROUNDING)] if type_.byte_count == 64 else []
    return function.call(type_, name, *operands, every_lane, *rounding)
