"""The minimum and maximum that propagate NaN and order -0 below +0, for which x86 has no instruction."""

from __future__ import annotations

from collections.abc import Collection

from sure_ir.cpu.builder import I32, Function, Type, Value, constant
from sure_ir.cpu.host import has_feature, is_x86

_RANGE_MODES = {"minimum": 0b0100, "maximum": 0b0101}
"""For AVX-512's `vrange`: which operand to select, and that it keeps its sign."""
_CURRENT_ROUNDING = 4


def extremum(function: Function, kind: str, left: Value, right: Value, flags: Collection[str]) -> Value:
    """`kind` is "minimum" or "maximum"."""
    is_easy = left.is_constant or right.is_constant or ("nnan" in flags and "nsz" in flags)
    if is_easy or left.type.lanes is None or not is_x86(function.module.target):
        return function.intrinsic(kind, left, right, flags=" ".join(flags))
    result = _of_numbers(function, kind, left, right)
    if "nnan" in flags:
        return result
    return function.select(function.compare("ord", left, right), result, function.binary("fadd", left, right))


def _of_numbers(function: Function, kind: str, left: Value, right: Value) -> Value:
    """Right unless an operand is NaN."""
    target, type_ = function.module.target, left.type
    if (
        has_feature(target, "avx512dq")
        and has_feature(target, "avx512vl")
        and type_.byte_count in (16, 32, 64)
    ):
        name = (
            f"llvm.x86.avx512.mask.range.p{'s' if type_.element == 'float' else 'd'}.{8 * type_.byte_count}"
        )
        every_lane = constant(Type("i16" if type_.lanes == 16 else "i8"), -1)
        rounding = [constant(I32, _CURRENT_ROUNDING)] if type_.byte_count == 64 else []
        return function.call(
            type_, name, left, right, constant(I32, _RANGE_MODES[kind]), left, every_lane, *rounding
        )
    # The two orders of a plain comparison differ only on +0 and -0, where the sign bits settle it.
    predicate, merge = ("olt", "or") if kind == "minimum" else ("ogt", "and")
    one, other = (
        function.bits(function.select(function.compare(predicate, a, b), a, b))
        for a, b in ((left, right), (right, left))
    )
    return function.cast("bitcast", function.binary(merge, one, other), type_.element)
