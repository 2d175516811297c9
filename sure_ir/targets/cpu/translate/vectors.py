"""The ops of `vector` that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.dialects import vector
from xdsl.ir import Operation

from sure_ir.targets.cpu.llvm.writer import I32, Function, Value, poison, vector_constant
from sure_ir.targets.cpu.translate.elementwise import arithmetic
from sure_ir.targets.cpu.translate.half import narrow, widen
from sure_ir.targets.cpu.translate.types import element_type, fastmath_flags, llvm_type


def _lanes(value: Value) -> int:
    return value.type.lanes or 1


def _result_lanes(op: Operation) -> int:
    return llvm_type(op.results[0]).lanes or 1


def _broadcast(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    (source,) = operands
    if source.type == llvm_type(op.results[0]):
        return source
    scalar = source if source.type.lanes is None else function.extract(source, 0)
    return function.splat(scalar, _result_lanes(op))


def _pick(function: Function, source: Value, lanes: Sequence[int]) -> Value:
    return function.shuffle(source, poison(source.type), lanes)


def _shuffle(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    # LLVM wants two vectors of one length.
    width, first_width = max(map(_lanes, operands)), _lanes(operands[0])
    first, second = (
        v if _lanes(v) == width else _pick(function, v, [*range(_lanes(v)), *[-1] * (width - _lanes(v))])
        for v in operands
    )
    mask = cast(vector.ShuffleOp, op).mask.get_values()
    return function.shuffle(first, second, [n if n < first_width else n - first_width + width for n in mask])


def _extract(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    source, *dynamic = operands
    position = dynamic or cast(vector.ExtractOp, op).static_position.get_values()
    return function.extract(source, position[0]) if position else source


def _insert(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    element, destination, *dynamic = operands
    position = dynamic or cast(vector.InsertOp, op).static_position.get_values()
    return function.insert(destination, element, position[0]) if position else element


def _bitcast(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    type_ = llvm_type(op.results[0])
    return function.emit(type_, f"bitcast {operands[0]} to {type_}")


def _create_mask(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    lanes = _result_lanes(op)
    count = function.intrinsic("smin", function.intrinsic("smax", operands[0], 0), lanes)
    counts = function.splat(function.cast("trunc", count, "i32"), lanes)
    return function.compare("slt", vector_constant(I32, range(lanes)), counts)


def _reduction(function: Function, op: Operation, operands: Sequence[Value]) -> Value:
    """Sums and products of floats go from the first lane to the last, unless they may be reassociated."""
    element, flags = element_type(op.results[0]), fastmath_flags(op)
    source, *seed = (widen(function, operand, element) for operand in operands)
    kind = cast(vector.ReductionOp, op).kind.data.value
    name = (
        kind + ("f" if source.type.is_float else "i") if kind in ("add", "mul", "and", "or", "xor") else kind
    )

    def combine(left: Value, right: Value) -> Value:
        result = arithmetic(function, name, (left, right), flags if source.type.is_float else ())
        assert result, "every kind of reduction is named after an op"
        return widen(function, narrow(function, result, element), element)

    while _lanes(source) % 2 == 0 and ("reassoc" in flags or name not in ("addf", "mulf")):
        half = _lanes(source) // 2
        source = combine(_pick(function, source, range(half)), _pick(function, source, range(half, 2 * half)))
    total, *rest = [*seed, *(function.extract(source, lane) for lane in range(_lanes(source)))]
    for value in rest:
        total = combine(total, value)
    return narrow(function, total, element)


VECTOR_OPS: dict[str, Callable[[Function, Operation, Sequence[Value]], Value | None]] = {
    "vector.broadcast": _broadcast,
    "vector.shuffle": _shuffle,
    "vector.extract": _extract,
    "vector.insert": _insert,
    "vector.bitcast": _bitcast,
    "vector.create_mask": _create_mask,
    "vector.reduction": _reduction,
}
