"""The geometry of strided views. A kernel uses few distinct ones, so each is worked out once."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from sure_ir.nki.simulator.dtypes import Array

Shape = tuple[int, ...]
Pattern = tuple[tuple[int, int], ...]  # (stride, count), outermost first


class Layout:
    """A shape with strides, in elements. "Free" axes are all but the first."""

    __slots__ = (
        *("distinct", "free", "free_reach", "free_run", "longest_axis", "longest_stride", "partitions"),
        *("pattern", "reach", "run", "shape", "size", "strides", "width"),
    )

    def __init__(self, shape: Shape, strides: Shape) -> None:
        self.shape = shape
        self.strides = strides
        self.size = math.prod(shape)
        self.partitions = shape[0]
        self.width = self.size // shape[0]
        self.pattern = _merged(zip(strides, shape, strict=True))
        self.free = _merged(zip(strides[1:], shape[1:], strict=True))
        self.reach = _reach(self.pattern)
        self.free_reach = _reach(self.free)
        self.run = _run(self.pattern)
        self.free_run = _run(self.free)
        self.longest_axis = max(shape)
        self.longest_stride = max((stride for stride, _ in self.free), default=0)
        self.distinct = _is_distinct(self.pattern)  # no element is named twice


layout_of = lru_cache(maxsize=1 << 14)(Layout)


@lru_cache(maxsize=1 << 12)
def row_major(shape: Shape) -> Layout:
    return layout_of(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def _merged(axes: Iterable[tuple[int, int]]) -> Pattern:
    """The fewest axes that visit the same elements in the same order."""
    merged: list[tuple[int, int]] = []
    for stride, count in axes:
        if count == 1:
            continue
        if merged and merged[-1][0] == stride * count:
            count *= merged.pop()[1]
        merged.append((stride, count))
    return tuple(merged)


def _reach(pattern: Iterable[tuple[int, int]]) -> int:
    """How far the last element lies from the first."""
    return sum(stride * (count - 1) for stride, count in pattern)


def _run(pattern: Pattern) -> int:
    """How many elements in a row are neighbours in memory."""
    return pattern[-1][1] if pattern and pattern[-1][0] == 1 else 1


def offsets(pattern: Iterable[tuple[int, int]]) -> Array:
    """The offset of each element, in order."""
    found: Array = np.zeros(1, np.int64)
    for stride, count in pattern:
        found = np.add.outer(found, stride * np.arange(count)).ravel()
    return found


def _is_distinct(pattern: Pattern) -> bool:
    axes = sorted(pattern)
    # Outer axes that step over everything inside them cannot collide; the rest has to be enumerated.
    while axes and axes[-1][0] > _reach(axes[:-1]):
        axes.pop()
    count = math.prod(count for _, count in axes)
    return not axes or (count <= _reach(axes) + 1 and np.unique(offsets(axes)).size == count)


@lru_cache(maxsize=1 << 12)
def patterns_meet(first: Pattern, second: Pattern, distance: int) -> bool:
    """Whether two patterns share an element when the second starts `distance` after the first."""
    if distance > _reach(first) or -distance > _reach(second):
        return False
    return bool(np.isin(offsets(first), offsets(second) + distance).any())


def strides_for(shape: Shape, pattern: Pattern) -> Shape | None:
    """Strides that lay `shape` over the merged `pattern` of as many elements, if there are any."""
    remaining = list(pattern)
    strides: list[int] = []
    stride, left = 1, 1
    for count in reversed(shape):
        if left == 1 and count > 1:
            stride, left = remaining.pop()
        if left % count:
            return None
        strides.append(stride)
        stride, left = stride * count, left // count
    return tuple(reversed(strides))
