"""No value depends on itself.

That is undecidable in general. So a system is refused only with a value that provably lies on a cycle;
where there is neither such a value nor a schedule, the back ends have the last word.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.geometry import Dependence, Geometry, Point, least_point, spell, when
from sure_ir.analysis.graphs import component_numbers, find_cycle
from sure_ir.analysis.sets import IN, OUT, EffortError, bounded, is_shift
from sure_ir.diagnostics import SureError
from sure_ir.dialects.expressions import Access

Value = tuple[str, Point]

_EFFORT = 200_000
"""isl operations for each way of looking for a cycle."""
_WALKED_VALUES = 2000
_COMPOSED_STEPS = 6
_CLOSED_STEPS = 24
_SHOWN_STEPS = 6
_TARGETS = 4
"""How many are followed of the values that one tap reads inside a reduction."""


@dataclass(frozen=True)
class Wording:
    """How one form of the language speaks of a value, and of an access to one."""

    value: Callable[[str, Point], str]
    access: Callable[[Access], str]
    noun: str
    way_out: str


_SYSTEM_WORDS = Wording(
    value=lambda name, point: name + spell(point),
    access=str,
    noun="tap",
    way_out="make a tap read an earlier point, or restrict an equation and feed the gap from an input face",
)


def check_acyclic(geometry: Geometry, words: Wording = _SYSTEM_WORDS) -> bool:
    """Whether it is proved that there is no cycle."""
    for dependence in geometry.dependences:
        if dependence.reader == dependence.source:
            with bounded("check", dependence.equation.location):
                relation = dependence.relation
                fixed = relation.intersect(isl.Map.identity(relation.get_space()))
                if not fixed.is_empty():
                    point, _, sizes = geometry.sample_pair(fixed)
                    raise _cycle_error([((dependence.reader, point), dependence)], sizes, words)
    proved = [_Hunt(geometry, knot, words).run() for knot in knots(geometry)]
    return all(proved)


def knots(geometry: Geometry) -> Iterator[list[Dependence]]:
    """Groups of dependences, cut down to where they might lie on a cycle.

    A cycle comes back to where it began, so if no step of it goes up along some index, none goes down.
    """
    pending = _recurrent(geometry.dependences)
    while pending:
        group = pending.pop()
        level = _levelled(geometry, group)
        if level is None:
            yield group
        else:
            pending += _recurrent(level)


def _recurrent(dependences: list[Dependence]) -> list[list[Dependence]]:
    component = component_numbers((d.reader, d.source) for d in dependences)
    groups: dict[int, list[Dependence]] = {}
    for dependence in dependences:
        if component[dependence.reader] == component[dependence.source]:
            groups.setdefault(component[dependence.reader], []).append(dependence)
    return list(groups.values())[::-1]


def _levelled(geometry: Geometry, group: list[Dependence]) -> list[Dependence] | None:
    """The steps that keep an index constant, if there is one along which all others go the same way."""
    for index in geometry.indices_of(group[0].reader):
        if not all(index in geometry.indices_of(dependence.reader) for dependence in group):
            continue
        directions, level = set(), []
        for dependence in group:
            here, there = (
                geometry.indices_of(v).index(index) for v in (dependence.reader, dependence.source)
            )
            with bounded("check", dependence.equation.location):
                relation = dependence.relation
                for direction in (isl.Map.order_lt, isl.Map.order_gt):
                    if not direction(relation, IN, here, OUT, there).is_empty():
                        directions.add(direction)
                if not (still := relation.equate(IN, here, OUT, there)).is_empty():
                    level.append(replace(dependence, relation=still))
        if len(directions) == 1:
            return level
    return None


class _Hunt:
    """Looks for a cycle among some dependences, in ways of rising cost. Any one may give up."""

    def __init__(self, geometry: Geometry, knot: list[Dependence], words: Wording) -> None:
        self._words = words
        self._geometry = geometry
        self._knot = knot
        self._by_reader: dict[str, list[Dependence]] = {}
        for dependence in knot:
            self._by_reader.setdefault(dependence.reader, []).append(dependence)
        self._labels = {variable: f"S{n}" for n, variable in enumerate(self._by_reader)}

    def run(self) -> bool:
        for attempt in (self._walk_nearby, self._schedule, self._compose, self._close, self._walk_everywhere):
            with suppress(EffortError):
                if attempt():
                    return True
        return False

    def _walk_nearby(self) -> bool:
        first = self._knot[0]
        point, _, sizes = self._geometry.sample_pair(first.relation)
        self._walk([(first.reader, point)], sizes, 2 * len(self._by_reader) + 16)
        return False

    def _schedule(self) -> bool:
        """Whether the values can be put in order. isl overlooks a value that reads itself; we have not."""
        try:
            with bounded("check", operations=_EFFORT):
                steps = self._steps(self._knot)
                constraints = isl.ScheduleConstraints.on_domain(steps.domain().union(steps.range()))
                constraints.set_validity(steps.reverse()).compute_schedule()
        except isl.Error:
            return False
        return True

    def _compose(self) -> bool:
        with bounded("check", operations=_EFFORT):
            paths = steps = self._steps(self._knot)
            for _ in range(_COMPOSED_STEPS):
                paths = paths.apply_range(steps).coalesce()
                if returning := self._returning(paths):
                    break
        for value, sizes in returning:
            self._walk([value], sizes, _WALKED_VALUES)
        return False

    def _close(self) -> bool:
        """Whether the transitive closure, which may hold too much, leads from no value back to it.

        Only steps of a constant distance go in. With others it is seldom exact, and no limit on effort holds.
        """
        with bounded("check", operations=_EFFORT):
            parts = [
                replace(d, relation=part.to_map()) for d in self._knot for part in d.relation.get_basic_maps()
            ]
            shifts = [part for part in parts if is_shift(part.relation)]
            if not 0 < len(shifts) <= _CLOSED_STEPS:
                return False
            paths, exact = self._steps(shifts).transitive_closure()
            returning = self._returning(paths)
        for value, sizes in returning:
            self._walk([value], sizes, _WALKED_VALUES)
            if exact:
                start = self._geometry.singleton(value[1], sizes)
                first = next(d for d in self._by_reader[value[0]] if start.is_subset(d.relation.domain()))
                taps = list(dict.fromkeys(self._words.access(shift.tap) for shift in shifts))[:_SHOWN_STEPS]
                raise SureError(
                    f"{self._words.value(*value)} depends on itself, round a long cycle among the "
                    f"{self._words.noun}s {', '.join(taps)}{when(sizes)}",
                    first.equation.location,
                    self._words.way_out,
                )
        return not returning and len(shifts) == len(parts)

    def _walk_everywhere(self) -> bool:
        _, _, sizes = self._geometry.sample_pair(self._knot[0].relation)
        share = _WALKED_VALUES // len(self._knot) + 1
        starts: list[Value] = []
        with bounded("check"):
            for dependence in self._knot:
                readers = dependence.relation.domain().intersect_params(self._geometry.at(sizes))
                starts += [(dependence.reader, point) for point in self._first_points(readers, sizes, share)]
        self._walk(starts, sizes, 2 * _WALKED_VALUES)
        return False

    def _first_points(self, points: isl.Set, sizes: dict[str, int], count: int) -> Iterator[Point]:
        for _ in range(count):
            if points.is_empty():
                return
            yield (first := least_point(points))
            points = points.lex_gt_set(self._geometry.singleton(first, sizes)).domain().coalesce()

    def _steps(self, dependences: list[Dependence]) -> isl.UnionMap:
        named = (
            d.relation.set_tuple_name(IN, self._labels[d.reader]).set_tuple_name(OUT, self._labels[d.source])
            for d in dependences
        )
        return reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, named)).coalesce()

    def _returning(self, paths: isl.UnionMap) -> list[tuple[Value, dict[str, int]]]:
        """A value that `paths` leads back to, if there is one."""
        for variable, label in self._labels.items():
            space = self._by_reader[variable][0].relation.domain().set_tuple_name(label).get_space()
            fixed = paths.extract_map(space.map_from_set()).intersect(isl.Map.identity(space.map_from_set()))
            if not fixed.is_empty():
                point, sizes = self._geometry.polyhedra.sample(fixed.domain())
                return [((variable, point), sizes)]
        return []

    def _walk(self, starts: Iterable[Value], sizes: dict[str, int], budget: int) -> None:
        """Follow taps from value to value, and raise an error if they go round."""
        taps: dict[tuple[Value, Value], Dependence] = {}
        queue = deque(dict.fromkeys(starts))
        seen = set(queue)
        with bounded("check"):
            while queue and (budget := budget - 1):
                variable, point = value = queue.popleft()
                here = self._geometry.singleton(point, sizes)
                for dependence in self._by_reader[variable]:
                    for target in self._first_points(here.apply(dependence.relation), sizes, _TARGETS):
                        taps.setdefault((value, read := (dependence.source, target)), dependence)
                        if read not in seen:
                            seen.add(read)
                            queue.append(read)
        if cycle := find_cycle(list(taps)):
            steps = zip(cycle, cycle[1:] + cycle[:1], strict=True)
            raise _cycle_error([(value, taps[value, read]) for value, read in steps], sizes, self._words)


def _cycle_error(cycle: list[tuple[Value, Dependence]], sizes: dict[str, int], words: Wording) -> SureError:
    start, dependence = words.value(*cycle[0][0]), cycle[0][1]
    if len(cycle) == 1:
        how = f"the {words.noun} {words.access(dependence.tap)} reads the point that it defines"
    else:
        shown = [words.value(*value) for value, _ in cycle[:_SHOWN_STEPS]]
        if len(cycle) > _SHOWN_STEPS:
            shown.append(f"... ({len(cycle) - _SHOWN_STEPS} more)")
        how = f"its {words.noun}s go round the cycle {' -> '.join([*shown, start])}"
    location = dependence.tap.location or dependence.equation.location
    return SureError(f"{start} depends on itself: {how}{when(sizes)}", location, words.way_out)
