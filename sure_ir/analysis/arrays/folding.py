"""Folding the processors of a projection onto a fixed number of cells, and timing the result.

Along each axis a processor's coordinate has three digits: its tile, its cell, and its place in the block that
the cell serves in turn. Tiles run one after another, so values may only flow forward across them; an axis
with flows both ways is one tile of large blocks. Blocks also interleave chains that wait for an operator.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from math import prod

from sure_ir.analysis.arrays.cell_program import CellProgram, Root, RootKey
from sure_ir.analysis.arrays.coordinates import Axis, Coordinates, Route
from sure_ir.analysis.arrays.latencies import operator_latencies
from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.arrays.request import ArrayRequest
from sure_ir.analysis.geometry import Point, least_point
from sure_ir.analysis.sets import Forms, Polyhedra
from sure_ir.analysis.vectors import dot
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain

_MOST_ORDERED = 4
"""With more tiled axes than this, their orders are not compared."""
_MOST_FACTORS = 8


@dataclass(frozen=True)
class Demand:
    """`reader` is ready no sooner than `cycles` after the value that it taps."""

    reader: Root
    source: Root
    vector: Point
    cycles: int


@dataclass(frozen=True)
class Folding:
    """A cell counts through the tiles, in each through the steps, and in each step through its block."""

    axes: tuple[Axis, ...]
    along: Axis
    """The coordinate that counts a processor's points."""
    period: int = 1
    stride: int = 1
    """A point's step is `stride` times its coordinate `along`, plus `slants` times its inner digits."""
    slants: Point = ()
    skew: Point = ()
    offsets: Mapping[RootKey, int] | None = None
    order: tuple[int, ...] = ()
    """The axes that have several tiles, outermost first."""
    steps: int = 0
    """In a tile, with those that only wait for values from an earlier tile."""
    reread: tuple[str, ...] = ()
    """The copies of inputs that enter again in each tile, and so need no buffer."""

    @property
    def block(self) -> int:
        return prod(axis.block for axis in self.axes)

    @property
    def first_step(self) -> int:
        return sum(min(0, slant * (a.block - 1)) for slant, a in zip(self.slants, self.axes, strict=True))

    @property
    def busy_steps(self) -> int:
        slanted = sum(abs(slant) * (a.block - 1) for slant, a in zip(self.slants, self.axes, strict=True))
        return self.stride * (self.along.extent - 1) + 1 + slanted

    def tile(self, indices: Sequence[str]) -> Forms:
        """Of the point with these indices."""
        tiled = (self.axes[n] for n in self.order)
        return tuple(
            Affine.sum(zip(indices, a.row, strict=True), -a.origin) // (a.cells * a.block) for a in tiled
        )

    def routes(self, vector: Point) -> Iterator[Route]:
        return product(*(axis.steps(vector) for axis in self.axes))

    def tiles_crossed(self, route: Route) -> int:
        crossed = 0
        for axis in self.order:
            crossed = crossed * self.axes[axis].tiles + route[axis].tile
        return crossed

    def delay(self, vector: Point, route: Route) -> int:
        """From the slot of a value to the slot of its reader."""
        steps = self.steps * self.tiles_crossed(route) + dot(self.slants, [step.inner for step in route])
        lag = dot(self.skew, [step.cell for step in route])
        return self.period * self.block * steps + self.plain_delay(vector, route) + lag

    def plain_delay(self, vector: Point, route: Route) -> int:
        """The part that owes nothing to tiles, slants or skew."""
        slots = self.stride * dot(self.along.row, vector)
        for axis, step in zip(self.axes, route, strict=True):
            slots = slots * axis.block + step.inner
        return slots * self.period

    @property
    def rough_cycles(self) -> int:
        steps = (prod(axis.tiles for axis in self.axes) - 1) * self.steps + self.busy_steps
        fill = sum(abs(skew) * (axis.cells - 1) for skew, axis in zip(self.skew, self.axes, strict=True))
        return steps * self.block * self.period + fill


class Folder:
    """Finds foldings of one program under one projection and schedule."""

    def __init__(self, program: CellProgram, placement: Placement, request: ArrayRequest) -> None:
        self._program, self._placement, self._request = program, placement, request
        latencies = operator_latencies(program, request.latencies)
        self._demands = [demand for root in program.roots for demand in self._demands_of(root, latencies)]
        self._longest = sum(latencies.values()) + 1
        self.coordinates = coordinates = Coordinates(program, placement)
        self._axes, self._along = coordinates.axes, coordinates.along
        self._tau = [
            sum(t * form.coefficient(name) for t, form in zip(placement.tau, self.point(), strict=True))
            for name in self.names
        ]

    @property
    def names(self) -> list[str]:
        return [f"axis {n}" for n in range(len(self._axes) + 1)]

    def point(self) -> Forms:
        """The point of the system at the coordinates `names`: the axes, then along the projection."""
        indices, geometry = self._program.indices, self._program.geometry
        forms = (Affine.sum(zip(indices, a.row, strict=True), -a.origin) for a in (*self._axes, self._along))
        return geometry.polyhedra.pieces(geometry.map(indices, forms).reverse(), self.names)[0][1]

    def fold(self, sizes: Sequence[int]) -> Folding:
        """The fastest folding onto so many cells along each axis."""
        axes = [replace(axis, size=size) for axis, size in zip(self._axes, sizes, strict=True)]
        best = self._timed(
            [replace(a, block=a.tiles) if self.coordinates.flows_back(a.row) else a for a in axes]
        )
        while self._request.interleave:
            faster = min(self._interleaved(best), key=lambda folding: folding.rough_cycles, default=best)
            if faster.rough_cycles >= best.rough_cycles:
                break
            best = faster
        return best

    def _interleaved(self, folding: Folding) -> Iterator[Folding]:
        """With blocks along one more axis, to fill the cycles in which a cell waits."""
        axes = folding.axes
        for n, axis in enumerate(axes):
            if axis.block > 1 or (most := min(folding.period * folding.stride, axis.tiles)) < 2:
                continue
            # A longer block than is needed may leave less of the last tile empty.
            fitting = min(range(most, 2 * most + 1), key=lambda factor: -axis.tiles % factor)
            for factor in sorted({*range(2 if most <= _MOST_FACTORS else most, most + 1), fitting}):
                yield self._timed([*axes[:n], replace(axis, block=factor), *axes[n + 1 :]])

    def _demands_of(self, root: Root, latencies: Mapping[ex.Expr, int]) -> Iterator[Demand]:
        behind = {root.body: 0}
        for node in reversed(list(ex.walk(root.body))):
            for child in node.children:
                behind[child] = max(behind.get(child, 0), behind[node] + latencies.get(node, 0))
        offsets = self._placement.offsets
        for tap in ex.taps(root.body):
            vector = self._program.vectors[tap]
            # What takes no time under the schedule needs no register here either.
            planned = dot(self._placement.tau, vector) + offsets.get(root.name, 0) - offsets[tap.source]
            least = min(1, planned) if root.element is None else int(any(vector))
            yield Demand(root, self._program.variables[tap.source], vector, max(least, behind[tap]))

    def _timed(self, axes: Sequence[Axis]) -> Folding:
        """With the shortest period that the operators allow, and no faster than the schedule.

        A stride of the schedule's own period always works: the schedule, slowed, with the block in the gaps.
        """
        # A system of faces alone has no tau, and so no period.
        draft, planned = Folding(tuple(axes), self._along), max(1, self._placement.period)
        options = [
            (period, stride)
            for stride in {1, planned if draft.block > 1 else 1}
            for least in [-(-planned // (stride * draft.block))]
            for period in range(least, least + self._longest)
        ]
        for period, stride in sorted(options, key=lambda option: (prod(option), option[1])):
            if timed := self._solved(replace(draft, period=period, stride=stride)):
                tiled = [n for n, axis in enumerate(axes) if axis.tiles > 1]
                orders = permutations(tiled) if len(tiled) <= _MOST_ORDERED else [tuple(tiled)]
                ordered = (self._within_budget(replace(timed, order=order)) for order in orders)
                return min(ordered, key=self._cost_of_order)
        raise SureError(
            "no timing of the cells suits this schedule and these latencies",
            self._program.system.location,
            "use step timing, under which every tap takes a cycle",
        )

    def _solved(self, draft: Folding) -> Folding | None:
        """The skew, slants and offsets, by integer programming: the schedule's own skew if it will do."""
        count, roots = len(draft.axes), self._program.roots
        skews, slants = ([Affine.of(f"{kind} {n}") for n in range(count)] for kind in ("skew", "slant"))
        offsets = {root: Affine.of(f"offset {n}") for n, root in enumerate(roots)}
        per_step = draft.period * draft.block
        bounds = list(offsets.values())
        for demand in self._demands:
            for route in (route for route in draft.routes(demand.vector) if not any(s.tile for s in route)):
                delay = (
                    offsets[demand.reader] - offsets[demand.source] + draft.plain_delay(demand.vector, route)
                )
                for step, skew, slant in zip(route, skews, slants, strict=True):
                    delay += skew * step.cell + slant * (step.inner * per_step)
                bounds.append(delay - demand.cycles)
        tiles = prod(axis.tiles for axis in draft.axes)
        weights = [a.cells - 1 for a in draft.axes] + [(a.block - 1) * per_step * tiles for a in draft.axes]
        sizes = [Affine.of(f"size {n}") for n in range(2 * count)]
        bounds += [size + x * sign for size, x in zip(sizes, skews + slants, strict=True) for sign in (1, -1)]
        bounds.append(Affine.of("cost") - sum((s * w for s, w in zip(sizes, weights, strict=True)), Affine()))
        names = ["cost", *map(str, [*offsets.values(), *sizes, *skews, *slants])]
        free = Domain.where(*map(Constraint, bounds))
        planned = (
            Constraint(x - t, True)
            for x, t, a in zip(skews, self._tau, draft.axes, strict=False)
            if a.cells > 1
        )
        is_as_planned = draft.block == 1 and draft.period == self._placement.period
        for domain in [free & Domain.where(*planned), free][not is_as_planned :]:
            if not (solutions := Polyhedra().set(names, domain)).is_empty():
                values = dict(zip(names, least_point(solutions), strict=True))
                return replace(
                    draft,
                    skew=tuple(skew.evaluate(values) for skew in skews),
                    slants=tuple(slant.evaluate(values) for slant in slants),
                    offsets={root.key: offset.evaluate(values) for root, offset in offsets.items()},
                )
        return None

    def _crossings(self, folding: Folding) -> Iterator[tuple[Demand, Route]]:
        linked = (demand for demand in self._demands if demand.source.name not in folding.reread)
        routes = ((demand, route) for demand in linked for route in folding.routes(demand.vector))
        return ((demand, route) for demand, route in routes if any(step.tile for step in route))

    def _padded(self, folding: Folding) -> Folding:
        """With tiles long enough for each value to reach the tile that reads it."""
        assert folding.offsets is not None
        steps = folding.busy_steps
        for demand, route in self._crossings(folding):
            lead = folding.offsets[demand.reader.key] - folding.offsets[demand.source.key]
            missing = demand.cycles - lead - folding.delay(demand.vector, route)
            steps = max(steps, -(-missing // (folding.period * folding.block * folding.tiles_crossed(route))))
        return replace(folding, steps=steps)

    def _buffered(self, folding: Folding) -> Counter[str]:
        """Roughly the words of each variable that wait between tiles."""
        words: Counter[str] = Counter()
        for name, vector, route in {(d.source.name, d.vector, r) for d, r in self._crossings(folding)}:
            lines = prod(a.cells - abs(s.cell) for a, s in zip(folding.axes, route, strict=True))
            words[name] += folding.delay(vector, route) // folding.period * lines
        return words

    def _within_budget(self, folding: Folding) -> Folding:
        """Padded, and with the inputs that would need the largest buffers read again."""
        padded = self._padded(folding)
        words, copies = self._buffered(padded), self._program.input_copies
        if sum(words[name] for name in copies) <= self._request.input_buffers:
            return padded
        return self._within_budget(
            replace(folding, reread=(*folding.reread, max(copies, key=words.__getitem__)))
        )

    def _cost_of_order(self, folding: Folding) -> tuple[int, ...]:
        words = self._buffered(folding).total()
        return folding.steps, max(words, self._request.input_buffers), self._rereads(folding), words

    def _rereads(self, folding: Folding) -> int:
        """Roughly the words that enter again, for each step of a tile."""
        crossings = self._crossings(replace(folding, reread=()))
        routes = {(d.source.name, route) for d, route in crossings if d.source.name in folding.reread}
        return sum(
            prod(
                (a.tiles - abs(s.tile)) * (a.cells - abs(s.cell)) * (a.block - abs(s.inner))
                for a, s in zip(folding.axes, route, strict=True)
            )
            for _, route in routes
        )
