"""Loads and stores whose subscripts may vary from lane to lane."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, builtin, memref, vector
from xdsl.ir import SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint
from sure_ir.dialects.builtin import TYPES, vector_type
from sure_ir.targets.cpu.methods.machine import Array, Machine
from sure_ir.targets.cpu.methods.vectors import (
    LANE,
    Lanes,
    assembled,
    lane_of,
    settled,
    shuffle,
    spread,
    transposed,
)

_PREFETCH = builtin.UnregisteredOp.with_name("memref.prefetch")


def stride_of(subscripts: Forms, name: str) -> int | None:
    """The elements from one value of `name` to the next, if that is a step within the last subscript."""
    if any(name in form.names for form in subscripts[:-1]) or (subscripts and subscripts[-1].divides(name)):
        return None
    return subscripts[-1].coefficient(name) if subscripts else 0


def load(machine: Machine, array: Array, subscripts: Forms, lanes: Lanes | None) -> SSAValue:
    stride = stride_of(subscripts, LANE)
    if stride == 0:
        return machine.value(memref.LoadOp.get(array.memref, _address(machine, array, subscripts)))
    assert lanes is not None
    width = lanes.width
    if stride == 1:
        return _load_run(machine, array, _at(subscripts, 0), lanes)
    if stride == -1:
        backwards = _load_run(machine, array, _at(subscripts, width - 1), lanes.mirrored())
        return shuffle(machine, backwards, backwards, range(width - 1, -1, -1))
    if stride == 2 and lanes.is_full:
        # The second run ends on the last element wanted, which may be the last there is.
        *row, first = _at(subscripts, 0)
        low, high = [_load_run(machine, array, (*row, first + start), lanes) for start in (0, width - 1)]
        return shuffle(machine, low, high, [2 * lane + (2 * lane >= width) for lane in range(width)])
    elements = [load(machine, array, _at(subscripts, lanes.nearest(machine, n)), None) for n in range(width)]
    return assembled(machine, elements)


def load_transposed(machine: Machine, array: Array, subscripts: Forms, lanes: Lanes) -> list[SSAValue]:
    """The vector at `subscripts`, and those at the next `width - 1` values of the last subscript."""
    starts = (_at(subscripts, lanes.nearest(machine, lane)) for lane in range(lanes.width))
    return transposed(machine, [_load_run(machine, array, start, Lanes(lanes.width)) for start in starts])


def store(
    machine: Machine,
    value: SSAValue,
    array: Array,
    subscripts: Forms,
    lanes: Lanes | None,
    streams: bool = False,
) -> None:
    """`streams` promises an aligned address, and asks to bypass the cache."""
    if lanes is None:
        machine.add(memref.StoreOp.get(value, array.memref, _address(machine, array, subscripts)))
        return
    width, stride = lanes.width, stride_of(subscripts, LANE)
    value = spread(machine, value, width)
    if stride == 1:
        address = _address(machine, array, _at(subscripts, 0))
        if lanes.is_full:
            machine.add(
                vector.StoreOp(
                    value, array.memref, address, builtin.BoolAttr.from_bool(True) if streams else None
                )
            )
        else:
            machine.add(vector.MaskedStoreOp(array.memref, address, lanes.mask(machine), value))
    elif stride == -1:
        backwards = shuffle(machine, value, value, range(width - 1, -1, -1))
        store(machine, backwards, array, _at(subscripts, -Affine.of(LANE) + width - 1), lanes.mirrored())
    else:
        for lane in range(width):
            sides = [-start + lane for start in lanes.starts] + [stop - 1 - lane for stop in lanes.stops]

            def one(lane: int = lane) -> None:
                store(machine, lane_of(machine, value, lane), array, _at(subscripts, lane), None)

            machine.when(settled(map(Constraint, sides)), one)


def prefetch(machine: Machine, array: Array, subscripts: Forms) -> None:
    """Into the second cache. The element need not exist."""
    hints = {
        "isWrite": builtin.BoolAttr.from_bool(False),
        "localityHint": builtin.IntegerAttr(2, builtin.i32),
        "isDataCache": builtin.BoolAttr.from_bool(True),
    }
    machine.add(
        _PREFETCH.create(operands=[array.memref, *_address(machine, array, subscripts)], properties=hints)
    )


def elements_to_boundary(machine: Machine, array: Array, subscripts: Forms, width: int) -> Affine:
    """How many elements lie from this one to the next that starts an aligned vector."""
    size = machine.constant(ex.ELEMENT_BYTES[array.element])
    position = machine.constant(0)
    for subscript, extent in zip(_address(machine, array, subscripts), array.extents, strict=True):
        position = machine.value(
            arith.AddiOp(machine.value(arith.MuliOp(position, machine.index(extent))), subscript)
        )
    pointer = machine.value(memref.ExtractAlignedPointerAsIndexOp.get(array.memref))
    position = machine.value(arith.AddiOp(position, machine.value(arith.DivUIOp(pointer, size))))
    return -machine.named_index("position", position) % width


def _load_run(machine: Machine, array: Array, subscripts: Forms, lanes: Lanes) -> SSAValue:
    address, loaded = (
        _address(machine, array, subscripts),
        vector_type(TYPES[array.element], lanes.width),
    )
    if lanes.is_full or array.is_packed:
        op = machine.add(vector.LoadOp(array.memref, address, loaded))
        if array.is_huge:
            ahead = machine.target.prefetch_bytes // ex.ELEMENT_BYTES[array.element]
            op.attributes["prefetch"] = builtin.IntegerAttr(ahead, builtin.i64)
        return op.result
    zero = machine.constant(ex.Const(0, type=array.element))
    rest = spread(machine, zero, lanes.width)
    return machine.value(vector.MaskedLoadOp(array.memref, address, lanes.mask(machine), rest, loaded))


def _at(subscripts: Forms, lane: Affine | int) -> Forms:
    return tuple(form.substitute({LANE: Affine.of(lane)}) for form in subscripts)


def _address(machine: Machine, array: Array, subscripts: Forms) -> Sequence[SSAValue]:
    def wrap(form: Affine, extent: Affine) -> SSAValue:
        return machine.once(
            (form, extent), lambda: machine.value(arith.RemUIOp(machine.index(form), machine.index(extent)))
        )

    pairs = enumerate(zip(subscripts, array.extents, strict=True))
    return [wrap(form, extent) if n in array.wrapped else machine.index(form) for n, (form, extent) in pairs]
