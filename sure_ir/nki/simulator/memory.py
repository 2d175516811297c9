"""Reading and writing views, while following undefined values and watching for races."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator.core import Core, Values
from sure_ir.nki.simulator.dtypes import Array
from sure_ir.nki.simulator.storage import Marks, Storage
from sure_ir.nki.simulator.tensor import Tensor, element_name

# What wrote an element of PSUM. A sum is OPEN until another starts in the same bank and partitions.
UNWRITTEN, OPEN_SUM, CLOSED_SUM, NOT_A_SUM = range(4)

# Bits of `Storage.accesses` for core 0; those of core 1 are the next ones up.
_READ, _WRITTEN = 1, 4

Operand = Tensor | float


def marks_at(marks: Marks, view: Tensor) -> Array:
    return marks.at(view.offset, view.layout, view.dtype.itemsize)


def read_bits(core: Core, view: Tensor) -> Values:
    """A view's elements in its own type, as (partitions, elements of a partition)."""
    storage, layout = view.storage, view.layout
    if storage.accesses is not None:
        _record_access(core, view, storage.accesses, _READ)
    shape = layout.partitions, layout.width
    data = storage.elements(view.offset, layout, view.dtype.host).reshape(shape)
    if storage.poison is not None:
        poison = marks_at(storage.poison, view)
        if poison.max():
            return Values(data, poison.reshape(-1, *shape).max(axis=0))
    return Values(data)


def read(core: Core, operand: Operand) -> Values:
    """A view or a constant in fp32."""
    if not isinstance(operand, Tensor):
        return Values(np.full((1, 1), operand, np.float32))
    values = read_bits(core, operand)
    values.data = operand.dtype.widen(values.data)
    return values


def write_bits(core: Core, view: Tensor, values: Values, writer: int = NOT_A_SUM) -> None:
    """Store as many elements as the view has, or a single one into all of it."""
    storage, layout = view.storage, view.layout
    if storage.accesses is not None:
        _record_access(core, view, storage.accesses, _WRITTEN)
    host = view.dtype.host
    storage.elements(view.offset, layout, host)[...] = _fitted(values.data, view).view(host)
    if values.poison is not None:
        storage.poison = storage.poison or storage.new_marks(0)
        marks_at(storage.poison, view)[...] = _fitted(values.poison, view)
    elif layout.size * view.dtype.itemsize == storage.row_bytes * storage.layout.partitions:
        storage.poison = None
    elif storage.poison is not None:
        marks_at(storage.poison, view)[...] = 0
    if storage.writers is not None:
        marks_at(storage.writers, view)[...] = writer
    for neighbour in storage.neighbours or ():
        _overwrite(neighbour, storage)


def write(core: Core, view: Tensor, values: Values, writer: int = NOT_A_SUM) -> None:
    """Round fp32 values to the view's type and store them."""
    write_bits(core, view, Values(view.dtype.round(values.data), values.poison), writer)


def copy(core: Core, dst: Tensor, src: Tensor) -> None:
    if dst.dtype is src.dtype:
        write_bits(core, dst, read_bits(core, src))
    else:
        write(core, dst, read(core, src))


def _fitted(array: Array, view: Tensor) -> Array:
    return array.reshape(view.layout.shape if array.size > 1 else ())


def elementwise(function: Callable[..., Array], *operands: Values) -> Values:
    """Apply a broadcasting function; a result is undefined where any operand is."""
    data = function(*[operand.data for operand in operands])
    poisons = [operand.poison for operand in operands if operand.poison is not None]
    return Values(data, np.broadcast_to(reduce(np.maximum, poisons), data.shape) if poisons else None)


def rearranged(values: Values, function: Callable[[Array], Array]) -> Values:
    """Move elements about; the undefined ones move along."""
    return Values(function(values.data), None if values.poison is None else function(values.poison))


def reduced(values: Values, function: Callable[[Array], Array], axis: int = -1) -> Values:
    """Apply a function whose results each depend on a whole line along `axis`."""
    data = function(values.data)
    if values.poison is None:
        return Values(data)
    return Values(data, np.broadcast_to(values.poison.max(axis=axis, keepdims=True), data.shape))


def chosen(condition: Values, if_true: Values, if_false: Values) -> Values:
    """Select; what is not chosen may be undefined."""
    keep = condition.data != 0
    data = np.where(keep, if_true.data, if_false.data)
    if condition.poison is None and if_true.poison is None and if_false.poison is None:
        return Values(data)
    test, first, second = (
        np.uint8(0) if v.poison is None else v.poison for v in (condition, if_true, if_false)
    )
    return Values(data, np.broadcast_to(np.maximum(test, np.where(keep, first, second)), data.shape))


def _record_access(core: Core, view: Tensor, accesses: Marks, kind: int) -> None:
    marks = marks_at(accesses, view)
    other = 1 - core.rank
    clashes = marks & ((_WRITTEN if kind == _READ else _READ | _WRITTEN) << other)
    if clashes.max():
        position = int(np.argmax(clashes))
        theirs = "wrote" if clashes.flat[position] & _WRITTEN << other else "read"
        raise SureError(
            f"race: core {core.rank} {'reads' if kind == _READ else 'writes'} element "
            f"{element_name(view, position % view.size)} of {view.storage}, which core {other} {theirs}",
            hint="split the work by nl.program_id(0), or order the two by a core_barrier on this tensor",
        )
    marks |= kind << core.rank


def _overwrite(victim: Storage, writer: Storage) -> None:
    """Make undefined the part of a hand-placed tile that another one lies over."""
    assert victim.address is not None and writer.address is not None
    row, byte = (mine - theirs for mine, theirs in zip(writer.address, victim.address, strict=True))
    rows = slice(max(row, 0), row + writer.layout.partitions)
    victim.poison = victim.poison or victim.new_marks(0)
    victim.poison.rectangle(victim.layout.partitions, rows, byte, byte + writer.row_bytes)[...] = (
        victim.origin
    )
