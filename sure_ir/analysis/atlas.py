"""Which of many sets lie near some points, found without visiting them all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import islpy as isl

from sure_ir.analysis.covers import whereabouts
from sure_ir.analysis.sets import bounded

FEW = 8
"""So many sets are cheaper to visit than to search."""


class _Region(NamedTuple):
    hull: isl.Set
    """Contains the set at `position`, or those of all `parts`."""
    position: int = -1
    parts: Sequence[_Region] = ()


class Atlas:
    """Sets of one space, in a tree of ever larger hulls."""

    def __init__(self, sets: Sequence[isl.Set]) -> None:
        self._sets = sets

    def near(self, points: isl.Set) -> Sequence[int]:
        """In order, the positions of all the sets that share a point with `points`, and perhaps of more."""
        if len(self._sets) <= FEW:
            return range(len(self._sets))
        found, pending = [], [self._root]
        while pending:
            region = pending.pop()
            if not region.hull.is_disjoint(points):
                pending += region.parts
                found += [] if region.parts else [region.position]
        return sorted(found)

    @cached_property
    def _root(self) -> _Region:
        level = [_Region(points, position) for position, points in enumerate(self._sets)]
        level.sort(key=lambda region: whereabouts(region.hull))
        while len(level) > 1:
            joined = [_joined(*pair) for pair in zip(level[::2], level[1::2], strict=False)]
            level = joined + level[2 * len(joined) :]
        return level[0]


def _joined(left: _Region, right: _Region) -> _Region:
    with bounded("compare its definitions"):
        return _Region(left.hull.union(right.hull).remove_divs().simple_hull().to_set(), parts=(left, right))
