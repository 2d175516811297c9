"""A value that only travels is read where it starts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.atlas import FEW, Atlas
from sure_ir.analysis.bodies import Case, Place, is_cheap, simplified
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import IN, OUT, EffortError, Polyhedra, bounded, is_shift
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.base import SystemPass
from sure_ir.passes.to_lean import to_lean

_MOST_CASES = 12
"""A tap with more sources than this is cheaper to follow through its copies."""
_MOST_MERGED = 64
"""Cases are compared in pairs to see whether they merge, so more than this are not tried."""
_CLOSURE_OPERATIONS = 300_000


@dataclass(frozen=True)
class ForwardFlows(SystemPass):
    """Replace each tap on a chain of copies by a direct read of the chain's source, and give the lean form.

    A chain may run in any direction, turn corners and start from several faces. Where its source is a
    tensor, the tap becomes a `sure.read`. A chain whose source isl cannot find exactly stays as it is, and
    so does the border of a stencil, which would otherwise put a test at every point.
    """

    name = "forward-flows"

    def transform(self, system: System) -> System:
        return forward_flows(system)


def forward_flows(system: System) -> System:
    system = to_lean(system)
    flows = _Flows(system)
    definitions = [flows.forwarded(definition) for definition in system.definitions]
    return without_unread(system.with_definitions(definitions))


def without_unread(system: System) -> System:
    """Drop the variables that no output depends on."""
    needed: set[str] = set()
    pending = system.of_kind("output")
    while pending:
        for source in {tap.source for tap in ex.taps(pending.pop().body)} - needed:
            needed.add(source)
            pending += system.variables[source]
    return system.with_definitions(d for d in system.definitions if d.is_output or d.target in needed)


class _Flows:
    def __init__(self, system: System) -> None:
        self._variables = system.variables
        self._polyhedra = Polyhedra.of(system)
        self._atlases: dict[str, Atlas] = {}
        self._sources: dict[Definition, list[tuple[Domain, ex.Tap]]] = {}
        """For each copy, taps on what is not a copy, or on a copy that could not be followed."""
        copies = [d for d in system.definitions if not d.is_output and isinstance(d.body, ex.Tap)]
        needs = {}
        for copy in copies:
            with bounded("follow its flows", copy.location):
                place = Place.of(self._polyhedra, copy)
                landed = place.cases_of(_tap(copy), self._near(copy.body, place))
            needs[copy] = [target for _, target in landed if isinstance(target.body, ex.Tap)]
        for group in components(needs):
            with suppress(EffortError), bounded("follow its flows", operations=_CLOSURE_OPERATIONS):
                self._follow(group, is_chain=len(group) > 1 or group[0] in needs[group[0]])
        others = [d for d in system.definitions if not d.is_output and d not in self._sources]
        self._forwardable = {d.target for d in (*self._sources, *(d for d in others if is_cheap(d.body)))}
        self._computed = {d.target for d in others if ex.taps(d.body)}

    def _near(self, tap: ex.Expr, place: Place) -> list[Definition]:
        """The definitions that `tap` may land on."""
        assert isinstance(tap, ex.Tap)
        own = self._variables[tap.source]
        if len(own) <= FEW:
            return own
        if tap.source not in self._atlases:
            self._atlases[tap.source] = Atlas([Place.of(self._polyhedra, d).points for d in own])
        return [own[n] for n in self._atlases[tap.source].near(place.map(tap.indices).range())]

    def forwarded(self, definition: Definition) -> Definition:
        with bounded("follow its flows", definition.location):
            body = Place.of(self._polyhedra, definition).rewrite(definition.body, self._forward)
            return simplified(self._polyhedra, replace(definition, body=body))

    def _follow(self, group: Sequence[Definition], is_chain: bool) -> None:
        exits = (
            self._exits(group)
            if is_chain
            else [[(Place.of(self._polyhedra, group[0]).points, group[0].body)]]
        )
        found = {}
        for copy, cases in zip(group, exits, strict=False):
            place = Place.of(self._polyhedra, copy)
            sources = place.merged(
                [case for at, tap in cases for case in self._origins(tap, place.within(at))]
            )
            if len(sources) > _MOST_CASES:
                return
            domains = (self._polyhedra.domain(at, copy.indices) for at, _ in sources)
            found[copy] = [
                (domain, tap)
                for domain, (_, tap) in zip(domains, sources, strict=True)
                if isinstance(tap, ex.Tap)
            ]
        self._sources |= found

    def _exits(self, group: Sequence[Definition]) -> list[list[Case]]:
        """For each copy of a recursive group, taps on the first points outside it. Nothing if unknown."""
        first = group[0]
        step = offset_of(_tap(first), first)
        if len(group) == 1 and step is not None:
            return [self._straight_exit(first, step)]
        polyhedra = self._polyhedra
        names = {name: f"V{n}" for n, name in enumerate(self._variables)}
        steps = [
            polyhedra.map(d.indices, _tap(d).indices, d.domain, names[d.target], names[_tap(d).source])
            for d in group
        ]
        # With other steps a closure is seldom exact, and its cost grows with the sizes.
        if not all(map(is_shift, steps)):
            return []
        union = reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, steps)).intersect_params(
            polyhedra.context
        )
        closure, exact = union.transitive_closure()
        if not exact:
            return []
        leaving = closure.subtract_range(union.domain())
        exits: list[list[Case]] = []
        for copy, own in zip(group, steps, strict=True):
            cases: list[Case] = []
            for source in dict.fromkeys(_tap(d).source for d in group):
                anywhere = polyhedra.set(self._variables[source][0].indices, Domain(), names[source])
                space = own.domain().get_space().map_from_domain_and_range(anywhere.get_space())
                ends = leaving.extract_map(space).intersect_domain(own.domain())
                for at, forms in polyhedra.pieces(ends, copy.indices):
                    cases.append((at.reset_tuple_id(), replace(_tap(copy), source=source, indices=forms)))
            exits.append(cases)
        return exits

    def _straight_exit(self, copy: Definition, step: Sequence[int]) -> list[Case]:
        """Count the steps to the first point outside the copy: always exact, unlike a closure."""
        count = Affine.of(fresh_name("steps", [*copy.indices, *self._polyhedra.symbols]))
        indices = (*copy.indices, *count.names)

        def after(steps: Affine) -> tuple[Affine, ...]:
            return tuple(
                index + steps * delta for index, delta in zip(variables(copy.indices), step, strict=True)
            )

        def points(domain: Domain) -> isl.Set:
            return self._polyhedra.set(indices, domain)

        ahead = points(copy.domain & Domain.where(Constraint(count - 1)))
        outside = ahead.subtract(points(copy.domain.substitute(copy.at(after(count)))))
        counts = isl.Map.from_domain(outside).move_dims(OUT, 0, IN, len(step), 1)
        least = counts.intersect_params(self._polyhedra.context).lexmin()
        pieces = self._polyhedra.pieces(least, copy.indices)
        return [(at, replace(_tap(copy), indices=after(steps))) for at, (steps,) in pieces]

    def _origins(self, tap: ex.Expr, place: Place) -> list[Case]:
        """Where the value of `tap` starts from, as far as that is known."""
        assert isinstance(tap, ex.Tap)
        cases: list[Case] = []
        for at, target in place.cases_of(tap, self._near(tap, place)):
            if target not in self._sources:
                cases.append((at, tap))
            values = target.at(tap.indices)
            for domain, source in self._sources.get(target, ()):
                if not self._polyhedra.is_empty(
                    inside := place.within(at).split_off(domain.substitute(values))
                ):
                    cases.append(
                        (
                            inside,
                            replace(
                                source,
                                indices=tuple(i.substitute(values) for i in source.indices),
                                location=tap.location,
                            ),
                        )
                    )
        return cases

    def _forward(self, tap: ex.Expr, place: Place) -> ex.Expr:
        if not isinstance(tap, ex.Tap) or tap.source not in self._forwardable:
            return tap
        if len(self._near(tap, place)) > _MOST_MERGED:
            return tap
        origins = self._origins(tap, place)
        values: list[Case] = []
        for at, source in origins:
            there = place.within(at)
            values += seeds_of(source, there, self._near(source, there))
        cases = place.merged(values)
        if any(isinstance(value, ex.Tap) for _, value in cases):
            # Some of the values are computed. One tap that reads seeds as well is better than a test.
            cases = min(place.merged(origins), cases, key=len)
            if tap.source in self._computed and len(cases) > 1:
                return tap
        return place.choice(cases) if 0 < len(cases) <= _MOST_CASES else tap


def seeds_of(tap: ex.Expr, place: Place, definitions: Sequence[Definition]) -> list[Case]:
    """The cheap bodies that `tap` lands on if it lands on nothing else, or else the tap."""
    assert isinstance(tap, ex.Tap)
    landed = place.cases_of(tap, definitions)
    return place.expand(tap, landed) if all(is_cheap(d.body) for _, d in landed) else [(place.points, tap)]


def offset_of(tap: ex.Access, definition: Definition) -> tuple[int, ...] | None:
    """Target minus reader, if `tap` reads the definition's own variable at a constant distance."""
    if tap.source != definition.target or definition.is_output:
        return None
    offsets = [to - Affine.of(index) for to, index in zip(tap.indices, definition.indices, strict=True)]
    return tuple(offset.constant for offset in offsets) if all(o.is_constant for o in offsets) else None


def _tap(copy: Definition) -> ex.Tap:
    assert isinstance(copy.body, ex.Tap)
    return copy.body
