"""The minimum and maximum that propagate NaN and order -0 below +0.

x86 has no instruction for them. LLVM's expansion is as good as any on AVX2, but with AVX-512 `vrange` orders
the zeros and `vfixupimm` lets NaN through, which is more than twice as fast.
"""

from __future__ import annotations

from collections.abc import Collection

from sure_ir.targets.cpu.llvm.writer import I32, Function, Value, constant
from sure_ir.targets.cpu.translate.avx512 import has_avx512_form, masked_call

_RANGE_MODES = {"minimum": 0b0100, "maximum": 0b0101}
"""Which operand `vrange` selects, and that it keeps its sign."""
_REPLACE_IF_NAN = 0x22
"""A table for `vfixupimm`: give the second operand if it is a NaN of either kind, else the first."""


def extremum(function: Function, kind: str, left: Value, right: Value, flags: Collection[str]) -> Value:
    """`kind` is "minimum" or "maximum"."""
    type_ = left.type
    is_easy = left.is_constant or right.is_constant or ("nnan" in flags and "nsz" in flags)
    if is_easy or not has_avx512_form(function, type_):
        return function.intrinsic(kind, left, right, flags=" ".join(flags))
    result = masked_call(function, "range", left, right, constant(I32, _RANGE_MODES[kind]), left)
    table = constant(type_.of(f"i{type_.element_bits}"), _REPLACE_IF_NAN)
    for operand in () if "nnan" in flags else (right, left):
        result = masked_call(function, "fixupimm", result, operand, table, constant(I32, 0))
    return result
