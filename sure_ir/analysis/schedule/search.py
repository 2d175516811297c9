"""The best `tau`, with an offset for each variable, by integer programming.

It minimises, in order: the faces that go against flux, the latency and the sum of `|tau|`.
The offsets are then the least that will do.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import islpy as isl

from sure_ir.analysis.geometry import Point
from sure_ir.analysis.graphs import component_numbers
from sure_ir.analysis.schedule.linear import Space, least_steps, linear_schedule
from sure_ir.analysis.schedule.program import ForAll, Program, Solution, rays, total
from sure_ir.analysis.schedule.result import Schedule, Timing
from sure_ir.analysis.sets import DIM, PARAM, bounded
from sure_ir.analysis.vectors import dot, primitive
from sure_ir.dialects.affine import Affine


def best_linear(
    space: Space, timing: Timing, flux: bool, offsets: bool = True, across: Point | None = None
) -> Schedule | None:
    with bounded("search for a schedule", space.system.location):
        problem = _Problem(space, timing, offsets)
        flows = Counter(primitive(flow) for _, flow in space.flows if flux)
        solution = problem.solve(flows, across)
    if solution is None:
        return None
    return linear_schedule(space, problem.tau_at(solution), problem.offsets_at(solution), timing)


@dataclass(frozen=True)
class _Lag:
    """A number of steps: `constant`, plus a slope times each symbolic size less 1. All are unknown."""

    constant: Affine
    slopes: Sequence[Affine]

    def __sub__(self, other: _Lag) -> _Lag:
        return _Lag(
            self.constant - other.constant, [a - b for a, b in zip(self.slopes, other.slopes, strict=True)]
        )

    def covers(self, points: isl.Set, tau: Sequence[Affine], steps: int = 0) -> ForAll:
        """That it and `tau.p` add up to `steps` or more at all `points`, which begin with the sizes."""
        return ForAll(points, [*self.slopes, *tau], self.constant - total(self.slopes) - steps)


class _Problem:
    """With symbolic sizes the latency is bounded by an affine form, whose growth is minimised first."""

    def __init__(self, space: Space, timing: Timing, has_offsets: bool) -> None:
        self._space = space
        # The unknowns are the entries negated, so that a tie goes to the more positive vector.
        self._tau = [-Affine.of(f"tau {axis}") for axis in range(space.rank)]
        growing = self._growing() if has_offsets else set()
        self._offsets = {v: self._lag(f"offset {v if has_offsets else ''}", growing) for v in space.equations}
        early, late, span = (self._lag(name, space.polyhedra.symbols) for name in ("early", "late", "span"))
        first = _Lag(Affine.of("first"), (late - early).slopes)
        slopes = [slope for offset in self._offsets.values() for slope in offset.slopes]
        magnitudes = [Affine.of(f"magnitude {axis}") for axis in range(space.rank)]
        growth, norm, steepness = map(Affine.of, ("growth", "norm", "steepness"))
        # Offsets lose nothing by having no negative part, since all may be raised alike.
        bounds = [*slopes, span.constant, *span.slopes, *early.slopes, *late.slopes]
        bounds += [growth - total(span.slopes), norm - total(magnitudes), steepness - total(slopes)]
        bounds += [
            size + entry * sign for size, entry in zip(magnitudes, self._tau, strict=True) for sign in (1, -1)
        ]
        objectives = [growth, span.constant, norm, steepness, *self._tau]
        self._program = Program(
            _names([*objectives, *slopes, *span.slopes, *magnitudes, *early.slopes, *late.slopes]),
            _names(offset.constant for offset in self._offsets.values()),
            bounds,
            self._demands(timing, first, span),
        )

    def tau_at(self, solution: Solution) -> Point:
        return tuple(entry.evaluate(solution) for entry in self._tau)

    def offsets_at(self, solution: Solution) -> dict[str, Affine]:
        growths = [Affine.of(name) - 1 for name in self._space.polyhedra.symbols]
        return {
            variable: total(
                g * slope.evaluate(solution) for g, slope in zip(growths, offset.slopes, strict=True)
            )
            + offset.constant.evaluate(solution)
            for variable, offset in self._offsets.items()
        }

    def solve(self, flows: Counter[Point], across: Point | None) -> Solution | None:
        """Branch and bound: a direction of flow is either followed, or given up at the cost of its faces."""
        queue: list[tuple[tuple[int, ...], int, Solution, tuple[Point, ...], frozenset[Point]]] = []
        serial = count()

        def offer(solution: Solution | None, followed: tuple[Point, ...], lost: frozenset[Point]) -> None:
            if solution is None:
                return
            lost |= {_opposite(flow) for flow in followed}
            # Of two opposite directions, one will be lost.
            pending = (f for f in flows if f < _opposite(f) and lost.isdisjoint((f, _opposite(f))))
            faces = sum(flows[f] for f in lost) + sum(min(flows[f], flows[_opposite(f)]) for f in pending)
            heapq.heappush(queue, ((faces, *solution.values()), next(serial), solution, followed, lost))

        def follow(followed: tuple[Point, ...], lost: frozenset[Point]) -> None:
            bounds = [total(t * entry for t, entry in zip(self._tau, f, strict=True)) - 1 for f in followed]
            offer(self._program.solve(bounds), followed, lost)

        for start in [(across,), (_opposite(across),)] if across else [()]:
            follow(start, frozenset())
        while queue:
            _, _, solution, followed, lost = heapq.heappop(queue)
            tau = self.tau_at(solution)
            flow = next((f for f, _ in flows.most_common() if f not in lost and dot(tau, f) <= 0), None)
            if flow is None:
                return solution
            offer(solution, followed, lost | {flow})
            follow((*followed, flow), lost)
        return None

    def _lag(self, name: str, growing: Collection[str]) -> _Lag:
        symbols = self._space.polyhedra.symbols
        return _Lag(
            Affine.of(name), [Affine.of(f"{name} {size}" if size in growing else 0) for size in symbols]
        )

    def _growing(self) -> set[str]:
        """The symbolic sizes with which the reach of some tap grows. Offsets may have to grow with them."""
        space, count = self._space, len(self._space.polyhedra.symbols)
        growing: set[str] = set()
        for distances in space.distances.values():
            if distances.project_out(PARAM, 0, count).is_bounded():
                continue
            ends = rays(space.flat(distances))
            alone = set()
            for position, name in enumerate(space.polyhedra.symbols):
                along = ends
                for other in set(range(count)) - {position}:
                    along = along.fix_val(DIM, other, isl.Val(0))
                if not along.project_out(DIM, 0, count).is_bounded():
                    alone.add(name)
            # Sizes that bound one another may be unable to grow alone.
            growing.update(alone or space.polyhedra.symbols)
        return growing

    def _dependences(self, timing: Timing) -> Iterator[ForAll]:
        space = self._space
        depth = component_numbers((d.reader, d.source) for d in space.dependences)
        for dependence in sorted(space.dependences, key=lambda d: depth[d.reader]):
            lead = self._offsets[dependence.reader] - self._offsets[dependence.source]
            distances = space.distances[dependence]
            if timing != "step":
                yield lead.covers(space.flat(distances.intersect(space.origin())), self._tau)
                distances = distances.subtract(space.origin())
            yield lead.covers(space.flat(distances), self._tau, least_steps(space, timing, dependence))

    def _demands(self, timing: Timing, first: _Lag, span: _Lag) -> Iterator[ForAll]:
        """Every value fires no earlier than `first`, after what it reads, and within `span` steps."""
        space = self._space
        values = [
            (self._offsets[variable] - first, space.flat(cover.points.apply(space.embedding(variable))))
            for variable, cover in space.equations.items()
        ]
        for since_first, points in values:
            yield since_first.covers(points, self._tau)
        yield from self._dependences(timing)
        for since_first, points in values:
            yield (span - since_first).covers(points, [-entry for entry in self._tau])


def _names(forms: Iterable[Affine]) -> list[str]:
    return list(dict.fromkeys(name for form in forms for name in form.names))


def _opposite(flow: Point) -> Point:
    return tuple(-entry for entry in flow)
