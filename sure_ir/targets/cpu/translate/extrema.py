"""The minimum and maximum that propagate NaN and order -0 below +0.

x86 has no instruction for them, and LLVM's expansion takes six. With AVX-512 `vrange` orders the zeros, so
only the lanes with a NaN need replacing.
"""

from __future__ import annotations

from collections.abc import Collection

from sure_ir.targets.cpu.host import is_x86
from sure_ir.targets.cpu.llvm.writer import I32, Function, Value, constant
from sure_ir.targets.cpu.translate.avx512 import has_avx512_form, masked_call

_RANGE_MODES = {"minimum": 0b0100, "maximum": 0b0101}
"""Which operand `vrange` selects, and that it keeps its sign."""
_REGISTER_BYTES = 64


def extremum(function: Function, kind: str, left: Value, right: Value, flags: Collection[str]) -> Value:
    """`kind` is "minimum" or "maximum"."""
    type_, lanes = left.type, left.type.lanes or 1
    is_easy = left.is_constant or right.is_constant or ("nnan" in flags and "nsz" in flags)
    if is_easy or lanes == 1 or not is_x86(function.module.target):
        return function.intrinsic(kind, left, right, flags=" ".join(flags))
    if has_avx512_form(function, type_):
        result = masked_call(function, "range", left, right, constant(I32, _RANGE_MODES[kind]), left)
        return (
            result
            if "nnan" in flags
            else function.select(function.compare("ord", left, right), result, float("nan"))
        )
    if type_.byte_count > _REGISTER_BYTES and lanes.bit_count() == 1:
        halves = (range(start, start + lanes // 2) for start in (0, lanes // 2))
        low, high = (
            extremum(
                function,
                kind,
                function.shuffle(left, left, half),
                function.shuffle(right, right, half),
                flags,
            )
            for half in halves
        )
        return function.shuffle(low, high, range(lanes))
    # The plain instruction gives its second operand on a tie or a NaN, so the two orders differ just there.
    predicate = "olt" if kind == "minimum" else "ogt"
    one, other = (
        function.bits(function.select(function.compare(predicate, a, b), a, b))
        for a, b in ((left, right), (right, left))
    )
    either = function.emit(type_, f"bitcast {function.binary('or', one, other)} to {type_}")
    if kind == "minimum":
        return either
    # That has the sign of the lesser zero, which subtracting the bits that differ turns round.
    return function.binary(
        "fsub", either, function.emit(type_, f"bitcast {function.binary('xor', one, other)} to {type_}")
    )
