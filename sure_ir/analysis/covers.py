"""The union of many sets, kept so that a question about one place does not visit them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import islpy as isl

from sure_ir.analysis.sets import DIM, bounded

_LEAF_PIECES = 4


@dataclass(frozen=True)
class Cover:
    """A tree. At a leaf `hull` is the points themselves; above, it merely contains those of `parts`."""

    hull: isl.Set
    repeated: isl.Set
    """The points that lie in more than one of the sets."""
    parts: tuple[Cover, ...] = ()

    @staticmethod
    def of(sets: Sequence[isl.Set]) -> Cover:
        """Neighbours are merged first, so that the slices of one shape become that shape."""
        level = [Cover(points, isl.Set.empty(points.get_space())) for points in sets]
        if len(level) > 2:
            level.sort(key=lambda leaf: whereabouts(leaf.hull))
        while len(level) > 1:
            merged = [left._joined(right) for left, right in zip(level[::2], level[1::2], strict=False)]
            level = merged + level[2 * len(merged) :]
        return level[0]

    @cached_property
    def points(self) -> isl.Set:
        return self.parts[0].points.union(self.parts[1].points) if self.parts else self.hull

    def near(self, points: isl.Set) -> isl.Set:
        """A part of the union that holds all that it shares with `points`."""
        if not self.parts:
            return self.hull
        nearby = isl.Set.empty(self.hull.get_space())
        for part in self.parts:
            if not part.hull.is_disjoint(points):
                nearby = nearby.union(part.near(points))
        return nearby

    def _joined(self, other: Cover) -> Cover:
        with bounded("compare its definitions"):
            repeated = self.repeated.union(other.repeated).union(self._shared(other)).coalesce()
            both = self.hull.union(other.hull).coalesce()
            if not self.parts and not other.parts and both.n_basic_set() <= _LEAF_PIECES:
                return Cover(both, repeated)
            return Cover(both.remove_divs().simple_hull().to_set(), repeated, (self, other))

    def _shared(self, other: Cover) -> isl.Set:
        if not self.parts:
            return self.hull.intersect(other.near(self.hull))
        if self.hull.is_disjoint(other.hull):
            return isl.Set.empty(self.hull.get_space())
        return self.parts[0]._shared(other).union(self.parts[1]._shared(other))


def whereabouts(points: isl.Set) -> list[int]:
    """A key that sorts neighbouring sets together."""
    if points.is_empty():
        return []
    point = points.sample_point()
    return [point.get_coordinate_val(DIM, n).to_python() for n in range(points.dim(DIM))]
