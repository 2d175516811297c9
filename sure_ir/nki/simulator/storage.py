"""The memory behind tensors: its bytes, and what is known about each element."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np

from sure_ir.nki.simulator.dtypes import Array, DType
from sure_ir.nki.simulator.enums import PSUM, SBUF, MemoryRegion, region_name
from sure_ir.nki.simulator.layout import Layout, Shape, row_major


@dataclass(slots=True)
class Lifetime:
    """The first and last instruction that use an allocation, counted from 1."""

    line: int
    bytes: int  # of one partition
    first: int = 0
    last: int = 0
    has_ended: bool = False  # made in a pass of a device loop that is over


class Marks:
    """One byte of bookkeeping for each element of a storage."""

    __slots__ = ("flat", "grain")

    def __init__(self, count: int, itemsize: int, value: int) -> None:
        self.flat: Array = np.full(count, value, np.uint8) if value else np.zeros(count, np.uint8)
        self.grain = itemsize  # the bytes that one mark stands for

    def at(self, offset: int, layout: Layout, itemsize: int) -> Array:
        """The marks of a view. Where an element has several, they lie along an extra first axis."""
        if itemsize < self.grain:
            self.flat = np.repeat(self.flat, self.grain // itemsize)
            self.grain = itemsize
        each = itemsize // self.grain
        if each == 1:
            return np.ndarray(layout.shape, np.uint8, self.flat, offset, layout.strides)
        strides = (1, *(stride * each for stride in layout.strides))
        return np.ndarray((each, *layout.shape), np.uint8, self.flat, offset * each, strides)

    def rectangle(self, partitions: int, rows: slice, first_byte: int, end_byte: int) -> Array:
        """The marks of a range of bytes in some partitions."""
        columns = slice(max(first_byte, 0) // self.grain, -(-end_byte // self.grain))
        return self.flat.reshape(partitions, -1)[rows, columns]


class Storage:
    """One allocation. It has no `data` when only shapes matter."""

    __slots__ = (
        *("__weakref__", "accesses", "address", "data", "dtype", "is_input", "layout", "lifetime", "name"),
        *("neighbours", "on_chip", "origin", "poison", "region", "row_bytes", "writers"),
    )

    def __init__(self, shape: Shape, dtype: DType, region: MemoryRegion, name: str, line: int) -> None:
        self.layout = row_major(shape)
        self.dtype = dtype
        self.region = region
        self.name = name
        self.on_chip = region is SBUF or region is PSUM
        self.row_bytes = self.layout.width * dtype.itemsize
        self.lifetime = Lifetime(line, self.row_bytes)
        self.is_input = False
        self.address: tuple[int, int] | None = None  # partition and byte, when placed by hand
        self.neighbours: WeakSet[Storage] | None = None  # other tiles placed over the same bytes
        self.data: Array | None = None
        self.origin = 0  # the poison that a hand-placed tile gets when a neighbour overwrites it
        self.poison: Marks | None = None  # where each undefined element came from; None if there are none
        self.writers: Marks | None = None  # in PSUM: what kind of instruction wrote each element
        self.accesses: Marks | None = None  # in shared HBM: what each core did since the last barrier

    def __str__(self) -> str:
        kind = f"{region_name(self.region)} {'tile' if self.on_chip else 'tensor'}"
        if self.name:
            return f"the {kind} '{self.name}'"
        return f"the {kind} of line {self.lifetime.line}"

    def new_marks(self, value: int) -> Marks:
        return Marks(self.layout.size, self.dtype.itemsize, value)

    def elements(self, offset: int, layout: Layout, host: np.dtype[Any]) -> Array:
        size = host.itemsize
        return np.ndarray(layout.shape, host, self.data, offset * size, [s * size for s in layout.strides])
