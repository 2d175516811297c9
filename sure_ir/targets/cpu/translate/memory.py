"""The ops that allocate, read and write memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from math import prod

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.dialects.memref import CollapseShapeOp
from xdsl.ir import Operation, SSAValue

from sure_ir.targets.cpu.host import has_feature, is_x86
from sure_ir.targets.cpu.llvm.writer import (
    I1,
    I32,
    I64,
    VOID,
    Function,
    Type,
    Value,
    constant,
    poison,
)
from sure_ir.targets.cpu.translate.addresses import address_of
from sure_ir.targets.cpu.translate.frame import PAGE_BYTES, Frame
from sure_ir.targets.cpu.translate.types import (
    integer_attribute,
    llvm_element,
    llvm_type,
    memref_type,
    unsupported,
)

_AVX2_BYTES = 32
_CACHE_LINE_BYTES = 64
_EVERY_CACHE = 3
"""The highest locality of a prefetch."""


def allocate(frame: Frame, op: Operation) -> Value:
    """An alloc or alloca. Either goes on the stack if it is small and of a fixed size."""
    function, result = frame.function, op.results[0]
    shape, element_bytes = memref_type(result).get_shape(), llvm_element(result).byte_count
    alignment = max(integer_attribute(op, "alignment"), _CACHE_LINE_BYTES)
    if PAGE_BYTES % alignment:
        raise unsupported(op, f"an alignment of {alignment} bytes")
    dynamic = (function.intrinsic("smax", size, 0) for size in frame.values_of(op.operands))
    frame.extents[result] = [next(dynamic) if n == DYNAMIC_INDEX else constant(I64, n) for n in shape]
    if DYNAMIC_INDEX not in shape and (buffer := frame.on_stack(prod(shape) * element_bytes, alignment)):
        return buffer
    return frame.acquire(result, _byte_count(frame, result), alignment)


def _byte_count(frame: Frame, memref: SSAValue) -> Value:
    """Saturates, so that an absurd size fails to be allocated and does not wrap round to a small one."""
    total = constant(I64, llvm_element(memref).byte_count)
    for extent in frame.extents[memref]:
        total = frame.function.intrinsic("umul.fix.sat", total, extent, constant(I32, 0))
    return total


def _deallocate(frame: Frame, op: Operation) -> None:
    frame.release(op.operands[0])


def _dimension(frame: Frame, op: Operation) -> Value:
    function, axis = frame.function, frame.values[op.operands[1]]
    result = constant(I64, 0)
    for position, extent in enumerate(frame.extents[op.operands[0]]):
        result = function.select(function.compare("eq", axis, position), extent, result)
    return result


def _collapse(frame: Frame, op: Operation) -> Value:
    assert isinstance(op, CollapseShapeOp)
    extents, multiply = frame.extents[op.src], partial(frame.function.binary, "mul")
    frame.extents[op.result] = [
        reduce(multiply, (extents[n.value.data] for n in group)) for group in op.reassociation
    ]
    return frame.values[op.src]


def _pointer_as_index(frame: Frame, op: Operation) -> Value:
    return frame.function.cast("ptrtoint", frame.values[op.operands[0]], "i64")


def _copy(frame: Frame, op: Operation) -> None:
    source, destination = frame.values_of(op.operands)
    byte_count = _byte_count(frame, op.operands[0])
    frame.function.call(VOID, "llvm.memmove.p0.p0.i64", destination, source, byte_count, constant(I1, 0))


def _alignment(op: Operation, memref: SSAValue) -> int:
    """An input may start at any byte, as the weights in a mapped file do."""
    is_load = bool(op.results)
    return integer_attribute(op, "alignment") or (1 if is_load else llvm_element(memref).byte_count)


def _in_memory(type_: Type) -> Type:
    """An i1 takes a byte, in a vector too."""
    return type_.of("i8") if type_.element == "i1" else type_


def _to_memory(function: Function, value: Value) -> Value:
    return function.cast("zext", value, _in_memory(value.type).element)


def _from_memory(function: Function, value: Value, type_: Type) -> Value:
    return value if value.type == type_ else function.compare("ne", value, 0)


def _load(frame: Frame, op: Operation) -> Value:
    function, type_, address = frame.function, llvm_type(op.results[0]), address_of(frame, op.operands)
    if distance := integer_attribute(op, "prefetch"):
        _fetch(function, function.offset(address, distance * type_.scalar.byte_count), _EVERY_CACHE)
    loaded = function.load(_in_memory(type_), address, _alignment(op, op.operands[0]))
    return _from_memory(function, loaded, type_)


def _prefetch(frame: Frame, op: Operation) -> None:
    locality = integer_attribute(op, "localityHint")
    if not 0 <= locality <= _EVERY_CACHE:
        raise unsupported(op, f"a prefetch of locality {locality}")
    _fetch(frame.function, address_of(frame, op.operands), locality)


def _fetch(function: Function, address: Value, locality: int) -> None:
    for_reading, of_data = constant(I32, 0), constant(I32, 1)
    function.call(VOID, "llvm.prefetch.p0", address, for_reading, constant(I32, locality), of_data)


def _store(frame: Frame, op: Operation) -> None:
    function, value = frame.function, _to_memory(frame.function, frame.values[op.operands[0]])
    address, alignment = address_of(frame, op.operands[1:]), _alignment(op, op.operands[1])
    # The instructions that bypass the cache work only on whole, aligned registers.
    needed = min(value.type.byte_count & -value.type.byte_count, function.module.target.vector_bytes)

    def plain() -> list[Value]:
        function.store(value, address, alignment)
        return []

    def streamed() -> list[Value]:
        frame.has_streamed = True
        function.do(
            f"store {value}, {address}, align {needed}, !nontemporal {function.module.metadata('i32 1')}"
        )
        return []

    if not integer_attribute(op, "nontemporal"):
        plain()
    elif alignment >= needed:
        streamed()
    else:
        excess = function.binary("and", function.cast("ptrtoint", address, "i64"), needed - 1)
        function.choose(function.compare("eq", excess, 0), streamed, plain)


def _masked_parts(frame: Frame, op: Operation) -> Iterator[tuple[range, Value, Value, Value, Value]]:
    """The lanes of each access that is made, with its vector, address, alignment and mask.

    Where LLVM 22 splits a vector for AVX2, it may load the whole of a half that it knows to be masked off.
    So it gets one register at a time.
    """
    function, (mask, vector) = frame.function, frame.values_of(op.operands[-2:])
    vector, address = _to_memory(function, vector), address_of(frame, op.operands[:-2])
    target, lanes, size = function.module.target, vector.type.lanes or 1, vector.type.scalar.byte_count
    step = _AVX2_BYTES // size if is_x86(target) and not has_feature(target, "avx512f") else lanes
    alignment = _alignment(op, op.operands[0])
    if lanes <= step:
        yield range(lanes), vector, address, constant(I32, alignment), mask
        return
    for first in range(0, lanes, step):
        part = range(first, min(first + step, lanes))
        own, own_mask = (function.shuffle(whole, whole, part) for whole in (vector, mask))
        start = function.offset(address, first * size)
        yield part, own, start, constant(I32, min(alignment, _AVX2_BYTES)), own_mask


def _masked_load(frame: Frame, op: Operation) -> Value:
    function, type_ = frame.function, llvm_type(op.results[0])
    result, lanes = poison(_in_memory(type_)), range(type_.lanes or 1)
    for part, rest, address, alignment, mask in _masked_parts(frame, op):
        name = f"llvm.masked.load.{rest.type.suffix}.p0"
        loaded = function.call(rest.type, name, address, alignment, mask, rest)
        if part == lanes:
            return _from_memory(function, loaded, type_)
        placed = function.shuffle(loaded, loaded, [n - part.start if n in part else -1 for n in lanes])
        result = function.shuffle(result, placed, [n + len(lanes) * (n in part) for n in lanes])
    return _from_memory(function, result, type_)


def _masked_store(frame: Frame, op: Operation) -> None:
    for part, vector, address, alignment, mask in _masked_parts(frame, op):
        may_truncate = not vector.type.is_float and vector.type.element_bits < 64 and len(part) < 64
        if may_truncate and has_feature(frame.function.module.target, "avx512f"):
            mask = _opaque(frame.function, mask)
        name = f"llvm.masked.store.{vector.type.suffix}.p0"
        frame.function.call(VOID, name, vector, address, alignment, mask)


def _opaque(function: Function, mask: Value) -> Value:
    """The same mask, hidden from the optimiser.

    When LLVM 22 knows that one lane alone is stored, it forgets a truncation that it has folded into the
    store, and writes the wide value over the next elements.
    """
    packed = Type(f"i{mask.type.lanes}")
    bits = function.cast("zext", function.emit(packed, f"bitcast {mask} to {packed}"), "i64")
    hidden = function.cast("trunc", function.emit(I64, f'call i64 asm "", "=r,0"({bits})'), packed.element)
    return function.emit(mask.type, f"bitcast {hidden} to {mask.type}")


MEMORY_OPS: dict[str, Callable[[Frame, Operation], Value | None]] = {
    "memref.alloc": allocate,
    "memref.alloca": allocate,
    "memref.dealloc": _deallocate,
    "memref.collapse_shape": _collapse,
    "memref.dim": _dimension,
    "memref.extract_aligned_pointer_as_index": _pointer_as_index,
    "memref.copy": _copy,
    "memref.load": _load,
    "memref.prefetch": _prefetch,
    "memref.store": _store,
    "vector.load": _load,
    "vector.store": _store,
    "vector.maskedload": _masked_load,
    "vector.maskedstore": _masked_store,
}
