"""`NkiTensor`: a view of a storage, with the API's ways of deriving further views."""

from __future__ import annotations

import builtins
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator.dtypes import DType, dtype_of
from sure_ir.nki.simulator.enums import MemoryRegion
from sure_ir.nki.simulator.layout import Layout, Shape, layout_of, patterns_meet, strides_for
from sure_ir.nki.simulator.scalars import NKIObject, Register, integer, shape_of
from sure_ir.nki.simulator.storage import Storage
from sure_ir.nki.simulator.subscripts import AxisNames, rearrangement, subscript


@dataclass(frozen=True)
class Indirection:
    """A part of a view's offset that is known only at run time: `index` times `stride`."""

    index: Tensor | Register
    stride: int
    per_partition: bool


class Tensor(NKIObject):
    __slots__ = ("dtype", "indirection", "layout", "offset", "storage")

    def __init__(
        self, storage: Storage, offset: int, layout: Layout, dtype: DType, indirection: Indirection | None
    ) -> None:
        self.storage = storage
        self.offset = offset
        self.layout = layout
        self.dtype = dtype
        self.indirection = indirection

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def buffer(self) -> MemoryRegion:
        return self.storage.region

    @property
    def name(self) -> str:
        return self.storage.name

    def get_pattern(self) -> list[list[int]]:
        return [[stride, count] for stride, count in zip(self.strides, self.shape, strict=True)]

    def is_contiguous(self) -> bool:
        return self.layout.run == self.layout.size

    def is_indirect(self) -> bool:
        return self.indirection is not None

    def __repr__(self) -> str:
        return f"a {self.dtype} view of shape {self.shape} into {self.storage}"

    def __getitem__(self, key: Any) -> Tensor:
        moved, layout = subscript(self.layout, key, self.storage.on_chip)
        if self.indirection is not None:
            self._keep_gathered_axis(layout)
        return Tensor(self.storage, self.offset + moved, layout, self.dtype, self.indirection)

    def slice(self, dim: int, start: int, end: int, step: int = 1) -> Tensor:
        if min(integer(start, "start"), integer(end, "end")) < 0:
            raise SureError(f"the slice {start}:{end} has a negative bound")
        return self._along(dim, builtins.slice(start, end, step))

    def select(self, dim: int, index: int | Tensor | Register) -> Tensor:
        if isinstance(index, Tensor | Register):
            stride = self.strides[self._free_axis(dim, "indexed at run time")]
            return self._along(dim, 0)._offset_by(Indirection(index, stride, per_partition=False))
        return self._along(dim, index)

    def vector_select(self, dim: int, vector_offset: Tensor) -> Tensor:
        if dim != 0:
            raise SureError(f"only axis 0 can be gathered, not axis {dim}")
        rows = self._with((vector_offset.shape[0], *self.shape[1:]), (0, *self.strides[1:]))
        return rows._offset_by(Indirection(vector_offset, self.strides[0], per_partition=True))

    def indirect(self, index: Tensor, num_elem: int | None = None) -> Tensor:
        raise SureError("gathering on-chip columns is not simulated", hint="use nisa.nc_n_gather")

    def reshape(self, shape: Sequence[int]) -> Tensor:
        new = shape_of(shape)
        if math.prod(new) != self.size:
            raise SureError(f"{self.shape} has {self.size} elements, but {new} has {math.prod(new)}")
        if not self.storage.on_chip:
            strides = strides_for(new, self.layout.pattern)
        elif new[0] != self.shape[0]:
            raise SureError(f"reshaping {self.shape} to {new} would change the partition axis")
        else:
            free = strides_for(new[1:], self.layout.free)
            strides = None if free is None else (self.strides[0], *free)
        if strides is None:
            raise SureError(
                f"no strides give the shape {new} to a view of shape {self.shape} and strides {self.strides}",
                hint="copy it into a new tile first",
            )
        return self._with(new, strides)

    def reshape_dim(self, dim: int, shape: Sequence[int]) -> Tensor:
        axis = self._free_axis(dim, "split")
        rest = self.shape[axis] // max(1, math.prod(count for count in shape if count != -1))
        parts = list(shape)
        if -1 in parts:
            parts[parts.index(-1)] = rest
        return self.reshape((*self.shape[:axis], *parts, *self.shape[axis + 1 :]))

    def flatten_dims(self, start_dim: int, end_dim: int) -> Tensor:
        first, end = self._free_axis(start_dim, "merged"), self._axis(end_dim) + 1
        if first >= end:
            raise SureError(f"start_dim {start_dim} comes after end_dim {end_dim}")
        return self.reshape((*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]))

    def permute(self, dims: Sequence[int]) -> Tensor:
        if sorted(dims) != list(range(self.ndim)):
            raise SureError(f"{tuple(dims)} is not a permutation of the {self.ndim} axes")
        if dims[0] != 0:
            self._free_axis(0, "moved")
        return self._with(tuple(self.shape[d] for d in dims), tuple(self.strides[d] for d in dims))

    def broadcast(self, dim: int, size: int) -> Tensor:
        return self._replace_unit_axis(self._free_axis(dim, "broadcast"), shape_of((size,)), (0,))

    def squeeze_dim(self, dim: int) -> Tensor:
        return self._replace_unit_axis(self._free_axis(dim, "removed"), (), ())

    def expand_dim(self, dim: int) -> Tensor:
        axis = dim if dim == self.ndim else self._free_axis(dim, "moved")
        shape, strides = self.shape, self.strides
        stride = strides[axis] * shape[axis] if axis < self.ndim else 1
        return self._with((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], stride, *strides[axis:]))

    def rearrange(
        self, src_pattern: AxisNames, dst_pattern: AxisNames, fixed_sizes: Mapping[str, int] | None = None
    ) -> Tensor:
        split, order, merged = rearrangement(self.shape, src_pattern, dst_pattern, fixed_sizes or {})
        return self.reshape(split).permute(order).reshape(merged)

    def view(self, dtype: DType) -> Tensor:
        new = dtype_of(dtype)
        if new.itemsize == self.dtype.itemsize:
            return Tensor(self.storage, self.offset, self.layout, new, self.indirection)
        if self.indirection is not None or (self.strides[-1] != 1 and self.shape[-1] != 1):
            raise SureError(f"viewing {self.dtype} as {new} needs a direct view with a contiguous last axis")
        offset, last, *outer = (
            self._rescaled(n, new) for n in (self.offset, self.shape[-1], *self.strides[:-1])
        )
        return Tensor(self.storage, offset, layout_of((*self.shape[:-1], last), (*outer, 1)), new, None)

    reinterpret_cast = view

    def ap(
        self,
        pattern: Sequence[Sequence[int]],
        offset: int | None = None,
        scalar_offset: Tensor | Register | None = None,
        vector_offset: Tensor | None = None,
        indirect_dim: int = 0,
        dtype: DType | None = None,
    ) -> Tensor:
        new = self.dtype if dtype is None else dtype_of(dtype)
        if offset is not None and self.offset:
            raise SureError(
                "an explicit offset on a view that has one already is ambiguous",
                hint="call .ap on the whole tensor",
            )
        start = self._rescaled(self.offset, new) if offset is None else integer(offset, "offset")
        strides = tuple([integer(stride, "a stride") for stride, _ in pattern])
        shape = shape_of([count for _, count in pattern])
        if min(strides) < 0:
            raise SureError(f"the pattern {pattern} has a negative stride")
        if self.storage.on_chip and strides[0] * new.itemsize != self.storage.row_bytes:
            raise SureError(
                f"the partition stride is {strides[0]}, but a partition of {self.storage} holds "
                f"{self.storage.row_bytes // new.itemsize} elements"
            )
        base = Tensor(self.storage, start, self.layout, new, self.indirection)
        index = vector_offset if scalar_offset is None else scalar_offset
        if index is None:
            return check_in_range(base._with(shape, strides))
        if scalar_offset is not None and vector_offset is not None:
            raise SureError("scalar_offset and vector_offset cannot both be given")
        if vector_offset is not None:
            strides = (0, *strides[1:])
        stride = self._rescaled(self.strides[self._axis(indirect_dim)], new)
        return base._with(shape, strides)._offset_by(Indirection(index, stride, vector_offset is not None))

    def _with(self, shape: Shape, strides: Shape) -> Tensor:
        if len(shape) < 1 + self.storage.on_chip:
            shape, strides = (*shape, 1), (*strides, 1)
        layout = layout_of(shape, strides)
        self._keep_gathered_axis(layout)
        return Tensor(self.storage, self.offset, layout, self.dtype, self.indirection)

    def _along(self, dim: int, index: object) -> Tensor:
        return self[(*[builtins.slice(None)] * self._axis(dim), index)]

    def _replace_unit_axis(self, axis: int, count: Shape, stride: Shape) -> Tensor:
        shape, strides = self.shape, self.strides
        if shape[axis] != 1:
            raise SureError(f"axis {axis} of {shape} has size {shape[axis]}, not 1")
        return self._with(
            shape[:axis] + count + shape[axis + 1 :], strides[:axis] + stride + strides[axis + 1 :]
        )

    def _axis(self, dim: int) -> int:
        if not -self.ndim <= integer(dim, "an axis") < self.ndim:
            raise SureError(f"the shape {self.shape} has no axis {dim}")
        return dim % self.ndim

    def _free_axis(self, dim: int, action: str) -> int:
        axis = self._axis(dim)
        if axis == 0 and self.storage.on_chip:
            raise SureError(f"the partition axis of a tile cannot be {action}")
        return axis

    def _rescaled(self, count: int, dtype: DType) -> int:
        scaled, rest = divmod(count * self.dtype.itemsize, dtype.itemsize)
        if rest:
            raise SureError(f"{count} elements of {self.dtype} are not a whole number of {dtype}")
        return scaled

    def _offset_by(self, indirection: Indirection) -> Tensor:
        if self.indirection is not None:
            raise SureError("a view can have only one run-time index")
        if indirection.per_partition and self.storage.on_chip:
            raise SureError(f"only rows of HBM can be gathered, and this is {self.storage}")
        return Tensor(self.storage, self.offset, self.layout, self.dtype, indirection)

    def _keep_gathered_axis(self, layout: Layout) -> None:
        gathers = self.indirection is not None and self.indirection.per_partition
        if gathers and layout.partitions != self.layout.partitions:
            raise SureError("the gathered axis of a view cannot be sliced or reshaped")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise SureError("a tensor cannot be assigned to", hint="use nisa.tensor_copy or nisa.dma_copy")

    def __bool__(self) -> NoReturn:
        raise SureError(
            "a tensor's contents are not known when the kernel is compiled, so no test can depend on them",
            hint="use nisa.tensor_copy_predicated or nisa.select_reduce",
        )

    def _refuse_operator(self, *operands: object) -> NoReturn:
        raise SureError(
            "Python's operators do not apply to tensors", hint="use nisa.tensor_tensor or nisa.tensor_scalar"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse_operator
    __neg__ = __matmul__ = __lt__ = __le__ = __gt__ = __ge__ = __iter__ = _refuse_operator


def whole(storage: Storage) -> Tensor:
    return Tensor(storage, 0, storage.layout, storage.dtype, None)


def locate(view: Tensor) -> tuple[int, int]:
    """The row of its storage where a view starts, and the element within that row."""
    return divmod(view.offset, view.storage.row_bytes // view.dtype.itemsize)


def start_partition(view: Tensor) -> int:
    storage = view.storage
    row = view.offset * view.dtype.itemsize // storage.row_bytes
    return row if storage.address is None else row + storage.address[0]


def partitions_of(view: Tensor) -> range:
    start = start_partition(view)
    step = view.layout.strides[0] * view.dtype.itemsize // view.storage.row_bytes
    return range(start, start + step * view.layout.partitions, step)


def range_fault(view: Tensor) -> str | None:
    """How a view leaves its storage, if it does."""
    storage = view.storage
    width = storage.row_bytes // view.dtype.itemsize
    last, size = view.offset + view.layout.reach, width * storage.layout.partitions
    if view.offset < 0 or last >= size:
        return f"it spans elements {view.offset} to {last}, but {storage} has {size}"
    last = view.offset % width + view.layout.free_reach
    if storage.on_chip and last >= width:
        return f"it reaches element {last} of a partition, but those of {storage} have {width}"
    return None


def check_in_range(view: Tensor) -> Tensor:
    if fault := range_fault(view):
        raise SureError(f"the view is out of range: {fault}")
    return view


def overlap_partly(first: Tensor, second: Tensor) -> bool:
    """Whether two views of one storage share bytes without being the very same view."""
    sizes = first.dtype.itemsize, second.dtype.itemsize
    if (first.offset, first.layout.pattern, sizes[0]) == (second.offset, second.layout.pattern, sizes[1]):
        return False
    distance = second.offset * sizes[1] - first.offset * sizes[0]
    patterns = first.layout.pattern, second.layout.pattern
    if first.storage.on_chip:
        if set(partitions_of(first)).isdisjoint(partitions_of(second)):
            return False
        distance = locate(second)[1] * sizes[1] - locate(first)[1] * sizes[0]
        patterns = first.layout.free, second.layout.free
    unit = min(sizes)
    first_units, second_units = (
        (*((stride * size // unit, count) for stride, count in pattern), (1, size // unit))
        for pattern, size in zip(patterns, sizes, strict=True)
    )
    return patterns_meet(first_units, second_units, distance // unit)


def element_name(view: Tensor, position: int) -> str:
    """The subscript, in its storage, of the element that is `position`-th in a view."""
    index = np.unravel_index(position, view.shape)
    offset = view.offset + sum(int(i) * stride for i, stride in zip(index, view.strides, strict=True))
    offset = offset * view.dtype.itemsize // view.storage.dtype.itemsize
    return str([int(i) for i in np.unravel_index(offset, view.storage.layout.shape)])
