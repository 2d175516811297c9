"""What `tensor[...]` and `tensor.rearrange(...)` select."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator.layout import Layout, Shape, layout_of
from sure_ir.nki.simulator.scalars import integer

AxisNames = Sequence[str | Sequence[str]]


def subscript(layout: Layout, key: Any, on_chip: bool) -> tuple[int, Layout]:
    """How far `[key]` moves a view's start, and its new layout. Most of a kernel's time is spent here."""
    shape, strides = layout.shape, layout.strides
    items = key if type(key) is tuple else (key,)
    if len(items) > len(shape):
        items = _without_ellipsis(items, shape)
    moved = axis = 0
    new_shape: Shape = ()
    new_strides: Shape = ()
    for item in items:
        size, stride = shape[axis], strides[axis]
        if type(item) is slice:
            start, stop, step = item.start, item.stop, item.step
            if start is None:
                start = 0
            if stop is None:
                stop = size
            if type(start) is int and type(stop) is int and step is None and 0 <= start < stop <= size:
                new_shape += (stop - start,)
                new_strides += (stride,)
            else:
                start, count, step = _general_slice(start, stop, step, axis, shape)
                new_shape += (count,)
                new_strides += (stride * step if count > 1 else stride,)
            moved += start * stride
        elif item is Ellipsis:
            return subscript(layout, _without_ellipsis(items, shape), on_chip)
        else:
            index = item if type(item) is int else integer(item, "an index")
            if not -size <= index < size:
                raise SureError(f"index {index} is out of range for axis {axis} of the shape {shape}")
            moved += index % size * stride
            if on_chip and axis == 0:
                new_shape, new_strides = (1,), (stride,)
        axis += 1
    new_shape += shape[axis:]
    new_strides += strides[axis:]
    if len(new_shape) <= on_chip:
        new_shape += (1,)
        new_strides += (1,)
    return moved, layout_of(new_shape, new_strides)


def _without_ellipsis(items: tuple[object, ...], shape: Shape) -> tuple[object, ...]:
    places = [place for place, item in enumerate(items) if item is Ellipsis]
    missing = len(shape) - len(items) + len(places)
    if missing < 0 or len(places) != 1:
        raise SureError(f"too many subscripts for the shape {shape}")
    return (*items[: places[0]], *[slice(None)] * missing, *items[places[0] + 1 :])


def _general_slice(
    start: object, stop: object, step: object, axis: int, shape: Shape
) -> tuple[int, int, int]:
    size = shape[axis]
    first, end = (integer(bound, "a slice bound") for bound in (start, stop))
    stride = 1 if step is None else integer(step, "a slice step")
    if stride < 1:
        raise SureError(f"a slice step must be at least 1, not {stride}")
    first, end = (bound + size if bound < 0 else bound for bound in (first, end))
    if not 0 <= first < end <= size:
        raise SureError(
            f"the slice {start}:{stop} is {'empty' if first >= end else 'out of range'} "
            f"for axis {axis} of the shape {shape}",
            hint="slices are never clamped; bound the end with min(), and skip empty ones",
        )
    return first, len(range(first, end, stride)), stride


def rearrangement(
    shape: Shape, source: AxisNames, result: AxisNames, fixed: Mapping[str, int]
) -> tuple[Shape, Shape, Shape]:
    """The shape to split into, the permutation, and the shape to merge into."""
    before, after = ([(g,) if isinstance(g, str) else tuple(g) for g in side] for side in (source, result))
    names, new_names = ([name for group in side for name in group] for side in (before, after))
    if len(before) != len(shape) or sorted(set(names)) != sorted(new_names) or len(names) != len(new_names):
        raise SureError(f"{source} and {result} must each name the axes of {shape} once")
    sizes = dict(fixed)
    for group, size in zip(before, shape, strict=True):
        unknown = [name for name in group if name not in fixed]
        if len(unknown) == 1:
            sizes[unknown[0]] = size // math.prod(fixed.get(name, 1) for name in group)
        if len(unknown) > 1 or math.prod(sizes[name] for name in group) != size:
            raise SureError(f"fixed_sizes does not split an axis of size {size} into {group}")
    return (
        tuple(sizes[name] for name in names),
        tuple(names.index(name) for name in new_names),
        tuple(math.prod(sizes[name] for name in group) for group in after),
    )
