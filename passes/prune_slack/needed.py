"""A simple set around the points that reach an output, found backwards from the outputs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.atlas import Atlas
from sure_ir.analysis.bodies import Place, simplified, variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System

_EXACT_ROUNDS = 2
"""How often a hull may grow before it is widened: enough to show the direction of a chain."""


def needed_points(system: System) -> System:
    demand = _Demand(system)
    for output in system.of_kind("output"):
        demand.spread(output)
    for group in reversed(components(variable_sources(system))):
        demand.settle([definition for name in group for definition in system.variables[name]])
    kept = (d for d in system.definitions if d.is_output or d in demand.hulls)
    return system.with_definitions(map(demand.restricted, kept))


class _Demand:
    def __init__(self, system: System) -> None:
        self._system = system
        self._polyhedra = Polyhedra.of(system)
        with bounded("prune", system.location):
            self._domains = {d: Place.of(self._polyhedra, d).points for d in system.definitions}
        self._atlases = {
            name: Atlas([self._domains[d] for d in own]) for name, own in system.variables.items()
        }
        self.hulls: dict[Definition, isl.BasicSet] = {}
        self._growths: Counter[Definition] = Counter()
        self._stale: set[Definition] = set()
        self._settling: set[Definition] = set()

    def settle(self, group: list[Definition]) -> None:
        """Grow the hulls of mutually recursive definitions until they hold all that they read."""
        self._settling = set(group)
        while stale := [definition for definition in reversed(group) if definition in self._stale]:
            for definition in stale:
                self._stale.remove(definition)
                self.spread(definition)

    def spread(self, reader: Definition) -> None:
        with bounded("prune", reader.location):
            points = self._points(reader).intersect_params(self._polyhedra.context)
            for site in sites(self._polyhedra, reader, points):
                if isinstance(site.access, ex.Tap):
                    read, own = site.touched.range(), self._system.variables[site.access.source]
                    for target in (own[n] for n in self._atlases[site.access.source].near(read)):
                        self._require(target, read.intersect(self._domains[target]))

    def restricted(self, definition: Definition) -> Definition:
        with bounded("prune", definition.location):
            points = self._points(definition)
            if self._polyhedra.is_subset(self._domains[definition], points):
                return simplified(self._polyhedra, definition)
            domain = self._polyhedra.domain(points, definition.indices)
            return simplified(self._polyhedra, replace(definition, domain=domain))

    def _points(self, definition: Definition) -> isl.Set:
        domain = self._domains[definition]
        return domain if definition.is_output else domain.intersect(self.hulls[definition].to_set())

    def _require(self, definition: Definition, points: isl.Set) -> None:
        old = self.hulls.get(definition)
        if points.is_empty() or (old is not None and points.is_subset(old.to_set())):
            return
        points = points.remove_divs()
        if old is None:
            hull = points.simple_hull()
        elif self._growths[definition] < _EXACT_ROUNDS:
            hull = points.union(old.to_set()).simple_hull()
            self._growths[definition] += definition in self._settling
        else:
            hull = _widened(old, points)
        self.hulls[definition] = hull
        self._stale.add(definition)


def _widened(hull: isl.BasicSet, points: isl.Set) -> isl.BasicSet:
    """The constraints of `hull` that `points` satisfy too. There are fewer each time, so this ends."""
    kept = isl.BasicSet.universe(hull.get_space())
    for constraint in hull.get_constraints():
        aff = constraint.get_aff()
        for side in (aff, aff.neg()) if constraint.is_equality() else (aff,):
            half = isl.BasicSet.from_constraint(isl.Constraint.inequality_from_aff(side))
            if points.is_subset(half.to_set()):
                kept = kept.intersect(half)
    return kept
