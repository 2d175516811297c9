"""Which points of a lean system must run before which."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import islpy as isl

from sure_ir import limits
from sure_ir.analysis.accesses import Site, sites
from sure_ir.analysis.atlas import Atlas
from sure_ir.analysis.sets import Forms, Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System


@dataclass(frozen=True, eq=False)
class Dependence:
    """Points of the definition `source` that must run before points of `sink`. Both are positions
    in `System.definitions`."""

    source: int
    sink: int
    relation: isl.Map
    """From the earlier point to the later. Never empty."""
    access: ex.Access
    is_flow: bool = True
    """Whether the sink reads what the source computes. Otherwise it overwrites what the source needs."""


class Dataflow:
    """The points, accesses and dependences of a lean system, at the sizes it allows.

    Use it within `effort`. No set or map is named. Loop orders and storage play no part.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        self.definitions = system.definitions
        self.polyhedra = Polyhedra.of(system)
        self.points = [
            self.polyhedra.set(d.indices, d.domain).intersect_params(self.polyhedra.context).coalesce()
            for d in self.definitions
        ]
        self.equations: dict[str, list[int]] = {}
        """The definitions of each variable."""
        self.outputs: dict[str, list[int]] = {tensor.name: [] for tensor in system.outputs}
        """The definitions that write each output tensor."""
        for position, definition in enumerate(self.definitions):
            table = self.outputs if definition.is_output else self.equations
            table.setdefault(definition.target, []).append(position)
        self._maps: dict[tuple[int, Forms], isl.Map] = {}

    def map(self, position: int, forms: Forms) -> isl.Map:
        """From the indices of a definition to `forms`, at any point."""
        if (position, forms) not in self._maps:
            self._maps[position, forms] = self.polyhedra.map(self.definitions[position].indices, forms)
        return self._maps[position, forms]

    def image(self, position: int, forms: Forms) -> isl.Map:
        """From the points of a definition to `forms`."""
        return self.map(position, forms).intersect_domain(self.points[position])

    def written(self, position: int) -> isl.Map:
        """From the points of an output definition to the elements that they write."""
        return self.image(position, self.definitions[position].subscripts)

    @cached_property
    def sites(self) -> list[list[Site]]:
        pairs = zip(self.definitions, self.points, strict=True)
        return [sites(self.polyhedra, definition, points) for definition, points in pairs]

    @cached_property
    def flows(self) -> list[Dependence]:
        """From each value to the points that tap it."""
        found = []
        atlases = {name: Atlas([self.points[n] for n in own]) for name, own in self.equations.items()}
        for reader, own in enumerate(self.sites):
            for site in own:
                if not isinstance(site.access, ex.Tap):
                    continue
                tapped, writers = site.relation.reverse(), self.equations[site.access.source]
                for writer in (writers[n] for n in atlases[site.access.source].near(tapped.domain())):
                    relation = tapped.intersect_domain(self.points[writer])
                    if not relation.is_empty():
                        found.append(Dependence(writer, reader, relation.coalesce(), site.access))
        return found

    @cached_property
    def uses(self) -> list[list[Dependence]]:
        """For each definition the flows from it, those to one reader merged."""
        merged: list[dict[int, Dependence]] = [{} for _ in self.definitions]
        for edge in self.flows:
            if earlier := merged[edge.source].get(edge.sink):
                edge = replace(earlier, relation=earlier.relation.union(edge.relation).coalesce())
            merged[edge.source][edge.sink] = edge
        return [list(edges.values()) for edges in merged]

    @cached_property
    def initial_reads(self) -> list[tuple[int, Site]]:
        """The reads of what an output tensor holds at the start, each with its definition."""
        return [
            (reader, site)
            for reader, own in enumerate(self.sites)
            for site in own
            if isinstance(site.access, ex.Read) and site.access.source in self.outputs
        ]

    @cached_property
    def dependences(self) -> list[Dependence]:
        """The flows, and each read of an output's initial value before the point that overwrites it."""
        found = list(self.flows)
        for reader, site in self.initial_reads:
            found += self.before_outputs(reader, site.relation, site.access.source, site.access)
        return found

    def before_outputs(
        self, user: int, elements: isl.Map, tensor: str, access: ex.Access
    ) -> list[Dependence]:
        """Put the points of `user` before those that write the `elements` of `tensor` that they use."""
        found = []
        for writer in self.outputs[tensor]:
            relation = elements.apply_range(self.written(writer).reverse())
            if user == writer:
                relation = without_identity(relation)
            if not relation.is_empty():
                found.append(Dependence(user, writer, relation.coalesce(), access, is_flow=False))
        return found

    def describe(self, position: int, point: tuple[int, ...], sizes: dict[str, int]) -> str:
        """A point of a definition as the user would write it: `x(1,2)`, or `Y[1]` for an output."""
        definition = self.definitions[position]
        if not definition.is_output:
            return f"{definition.target}({','.join(map(str, point))})"
        values = sizes | dict(zip(definition.indices, point, strict=True))
        return definition.target + "".join(f"[{form.evaluate(values)}]" for form in definition.subscripts)

    def witness(self, positions: tuple[int, ...], points: isl.Set) -> tuple[list[str], str]:
        """One of `points`, which are points of the definitions at `positions` side by side.

        Gives each point described, and the words that say at which sizes, if any are symbolic.
        """
        values, sizes = self.polyhedra.sample(points)
        described = []
        for position in positions:
            rank = len(self.definitions[position].indices)
            described.append(self.describe(position, values[:rank], sizes))
            values = values[rank:]
        at = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        return described, f" when {at}" if at else ""

    def explain(self, dependence: Dependence, pairs: isl.Map) -> str:
        """One of the `pairs` of a dependence, in words."""
        (source, sink), sizes = self.witness((dependence.source, dependence.sink), pairs.wrap())
        if dependence.is_flow:
            return f"{sink} reads {source}{sizes}"
        return f"{sink} overwrites the {dependence.access} that {source} reads{sizes}"


def effort(task: str, system: System) -> AbstractContextManager[None]:
    """`sets.bounded`, for work that goes through all the definitions of a system."""
    operations = limits.SOLVER_OPERATIONS + limits.SOLVER_OPERATIONS_EACH * len(system.definitions)
    return bounded(task, system.location, operations)


def without_identity(relation: isl.Map) -> isl.Map:
    return relation.subtract(isl.Map.identity(relation.get_space()))
