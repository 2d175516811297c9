"""Which indices are still to be tiled, and the rows by which they may be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.planning.fallback import outer_rows, uniform_rows
from sure_ir.analysis.planning.freedom import Freedom
from sure_ir.analysis.planning.rows import Rows, backward_pairs, distances, span
from sure_ir.analysis.sets import EffortError, bounded
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import System
from sure_ir.limits import COEFFICIENT

_SCHEDULER_EFFORT = 500_000
"""isl's rows are only one of the candidates, so a search that drags on is given up."""


def tile_sizes(system: System, tile: Sequence[int]) -> dict[str, int]:
    """The size for each of the user's indices, by name."""
    if not tile:
        return {}
    names = ", ".join(system.indices)
    if len(tile) != len(system.indices):
        raise UsageError(
            f"tile needs {len(system.indices)} sizes, one for each of ({names}), but has {len(tile)}",
            system.location,
            "a size that covers the whole range of an index leaves it untiled",
        )
    for name, size in zip(system.indices, tile, strict=True):
        if not 1 <= size <= COEFFICIENT:
            message = f"the tile size for '{name}' must be from 1 to {COEFFICIENT}, not {size}"
            raise UsageError(message, system.location)
    return dict(zip(system.indices, tile, strict=True))


@dataclass(frozen=True)
class Axis:
    """A loop over `form`, such as `i` or `-i`, plus multiples of the rows tiled before it."""

    form: Affine
    skew: tuple[int, ...] = ()


def both_ways(names: Iterable[str]) -> Iterator[tuple[str, Axis]]:
    return ((name, Axis(Affine.of(name) * sign)) for name in names for sign in (1, -1))


class Tiling:
    """The band of tile loops around each definition, as it grows.

    A tile loop carries no dependence, so each row of the band must keep all of them by itself.
    """

    def __init__(self, flow: Dataflow, sizes: dict[str, int], freedoms: Sequence[Freedom]) -> None:
        self._flow = flow
        self.sizes = sizes
        self._untiled = list(freedoms)
        self._band: list[list[Affine]] = [[] for _ in freedoms]

    def natural(self, member: int, axis: Axis) -> Affine | None:
        """The row of a definition for `axis`, if it has the indices for it."""
        if not axis.form.names.issubset(self._flow.definitions[member].indices + self._flow.system.symbols):
            return None
        skew = (row * factor for row, factor in zip(self._band[member], axis.skew, strict=False))
        return sum(skew, axis.form)

    def untiled(self, member: int) -> list[str]:
        freedom = self._untiled[member]
        return [name for name in self.sizes if name in freedom.indices and freedom.moves(Affine.of(name))]

    def pending(self, member: int) -> list[str]:
        """The indices of a definition that still span more than one tile."""
        return [name for name in self.untiled(member) if not self.fits_one_tile(member, name)]

    def fits_one_tile(self, member: int, name: str) -> bool:
        position = self._flow.definitions[member].indices.index(name)
        least, greatest = span(self._flow.points[member], position)
        return greatest - least < self.sizes[name]

    def record(self, rows: Rows, in_band: bool) -> None:
        for member, row in rows.items():
            self._untiled[member] = self._untiled[member].fixing([row])
            if in_band:
                self._band[member].append(row)

    def axes(
        self, leader: int, cycle: Sequence[int], edges: Sequence[Dependence]
    ) -> Iterator[tuple[str, Axis]]:
        """The candidates for the next tile loop of a cycle, each with the index whose size it takes:
        plain ones, those skewed by the loops around them, isl's, and last those slanted by another index."""
        yield from both_ways(self.untiled(leader))
        depth = len(self._band[leader])
        choices = [tuple(int(m == n) for m in range(depth)) for n in range(depth)]
        choices += [(1,) * depth] if depth > 1 else []
        for name, axis in both_ways(self.pending(leader)):
            for factor in self._skew_factors(axis.form, edges):
                for choice in choices:
                    yield name, Axis(axis.form, tuple(factor * used for used in choice))
        for schedule in (uniform_rows, outer_rows):
            scheduled = None
            with suppress(EffortError), bounded("tile", operations=_SCHEDULER_EFFORT):
                scheduled = schedule(self._flow, cycle, edges)
            for row in (scheduled or {}).get(leader, ()):
                if row.is_linear and self._untiled[leader].moves(row):
                    yield self.pending(leader)[0], Axis(row)
        for name, axis in both_ways(self.pending(leader)):
            for other, factor in product(self._flow.definitions[leader].indices, (1, -1, 2, -2)):
                if other != name and self._untiled[leader].moves(
                    row := axis.form + Affine.of(other) * factor
                ):
                    yield from ((name, Axis(row, (skew,) * depth)) for skew in ((0, 1, 3) if depth else (0,)))

    def _skew_factors(self, row: Affine, edges: Sequence[Dependence]) -> list[int]:
        """Small ones, and those that would undo a tap at a constant distance ahead."""
        spans = (distances(self._flow, edge, rows) for edge, rows in self._along(row, edges))
        return sorted({1, 2, 3} | {int(-least) for least, greatest in spans if least == greatest < 0})

    def _along(self, row: Affine, edges: Sequence[Dependence]) -> Iterator[tuple[Dependence, Rows]]:
        """The edges whose ends both have the index in `row`, each with that row for them."""
        for edge in edges:
            ends = edge.source, edge.sink
            if all(row.names.issubset(self._flow.definitions[end].indices) for end in ends):
                yield edge, dict.fromkeys(ends, row)

    def refusal(self, leader: int, edges: Sequence[Dependence]) -> SureError:
        flow, name = self._flow, self.pending(leader)[0]
        tiles = self._along(Affine.of(name) // self.sizes[name], edges)
        culprits = [(edge, backward_pairs(flow, edge, rows)) for edge, rows in tiles]
        # Failing a step back, blame a value that has no such index, and so belongs to no one tile.
        by_reader = sorted(edges, key=lambda edge: name in flow.definitions[edge.sink].indices)
        culprits += [(edge, edge.relation) for edge in by_reader]
        edge, pairs = next(culprit for culprit in culprits if not culprit[1].is_empty())
        hint = f"give '{name}' a size that covers its whole range"
        outer = frozenset().union(*(row.names for row in self._band[leader]))
        if tiled := [f"'{index}'" for index in self.sizes if index in outer]:
            hint += f", or give {' and '.join(tiled)} the size 1"
        return SureError(
            f"cannot tile '{name}' by {self.sizes[name]}: {flow.explain(edge, pairs)}, "
            "and no reversal or skew was found that lets one tile finish before the next",
            edge.access.location or flow.definitions[edge.sink].location,
            hint,
        )
