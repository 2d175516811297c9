"""A system as sets of points, at the values of its parameters, for the checks and the schedules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import islpy as isl

from sure_ir.analysis.accesses import Site, sites
from sure_ir.analysis.covers import Cover
from sure_ir.analysis.optima import minimum
from sure_ir.analysis.sets import DIM, Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Definition, System

Point = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Piece:
    """A definition as the user wrote it, with its points and its accesses there."""

    definition: Definition
    points: isl.Set
    sites: list[Site]


@dataclass(frozen=True, eq=False)
class Dependence:
    """A tap in an equation, at the points where it reads a value that an equation computes."""

    equation: Definition
    tap: ex.Access
    relation: isl.Map
    """From the point that reads to the point that is read."""

    @property
    def reader(self) -> str:
        return self.equation.target

    @property
    def source(self) -> str:
        return self.tap.source


class Geometry:
    """Every set holds only the sizes that are allowed. Accesses keep the names of their parameters."""

    def __init__(self, system: System, polyhedra: Polyhedra | None = None) -> None:
        """The parameters that `polyhedra` has stay symbolic; by default, those that are."""
        self.system = system
        self.polyhedra = polyhedra or Polyhedra.of(system)
        self.values = {
            name: Affine.of(value)
            for name, value in system.parameters.items()
            if value is not None and name not in self.polyhedra.symbols
        }
        self._sets: dict[tuple[tuple[str, ...], Domain], isl.Set] = {}

    def set(self, indices: tuple[str, ...], domain: Domain) -> isl.Set:
        if (indices, domain) not in self._sets:
            points = self.polyhedra.set(indices, domain.substitute(self.values))
            self._sets[indices, domain] = points.intersect_params(self.polyhedra.context)
        return self._sets[indices, domain]

    def map(self, indices: Sequence[str], forms: Iterable[Affine]) -> isl.Map:
        return self.polyhedra.map(indices, [form.substitute(self.values) for form in forms])

    def points(self, definition: Definition) -> isl.Set:
        return self.set(definition.indices, self.system.domain_of(definition))

    @cached_property
    def pieces(self) -> list[Piece]:
        return [self._piece(definition) for definition in self.system.definitions]

    def _piece(self, definition: Definition) -> Piece:
        accesses = (node for node in ex.walk(definition.body) if isinstance(node, ex.Access))
        written = {ex.substitute(access, self.values): access for access in accesses}
        with bounded("analyse", definition.location):
            points = self.points(definition)
            found = sites(self.polyhedra, definition.substitute(self.values), points)
        return Piece(definition, points, [replace(s, access=written.get(s.access, s.access)) for s in found])

    def by_target(self, kind: str) -> dict[str, list[Piece]]:
        groups: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            if piece.definition.kind == kind:
                groups.setdefault(piece.definition.target, []).append(piece)
        return groups

    @cached_property
    def equations(self) -> dict[str, Cover]:
        """For each variable that has equations, the points that they compute."""
        return {name: _cover_of(pieces) for name, pieces in self.by_target("equation").items()}

    @cached_property
    def faces(self) -> dict[str, Cover]:
        """For each variable that has input faces, their points."""
        return {name: _cover_of(pieces) for name, pieces in self.by_target("input").items()}

    @cached_property
    def dependences(self) -> list[Dependence]:
        found = []
        for piece in self.pieces:
            if piece.definition.kind != "equation":
                continue
            with bounded("analyse", piece.definition.location):
                for site in piece.sites:
                    if isinstance(site.access, ex.Tap) and site.access.source in self.equations:
                        computed = self.equations[site.access.source].near(site.touched.range())
                        relation = site.relation.intersect_range(computed)
                        if not relation.is_empty():
                            found.append(Dependence(piece.definition, site.access, relation))
        return found

    def indices_of(self, variable: str) -> tuple[str, ...]:
        return self.system.variables[variable][0].indices

    def sample_pair(self, relation: isl.Map) -> tuple[Point, Point, dict[str, int]]:
        """A point, one that it is related to, and sizes at which it is."""
        both, sizes = self.polyhedra.sample(relation.wrap())
        rank = relation.dim(isl.dim_type.in_)
        return both[:rank], both[rank:], sizes

    def singleton(self, point: Point, sizes: Mapping[str, int]) -> isl.Set:
        points = isl.Set.universe(self.polyhedra.context.get_space()).from_params().add_dims(DIM, len(point))
        for position, value in enumerate(point):
            points = points.fix_val(DIM, position, isl.Val(str(value)))
        return points.intersect_params(self.at(sizes))

    def at(self, sizes: Mapping[str, int]) -> isl.Set:
        """Just these values of the symbolic parameters."""
        allowed = self.polyhedra.context
        for position, name in enumerate(self.polyhedra.symbols):
            allowed = allowed.fix_val(isl.dim_type.param, position, isl.Val(str(sizes[name])))
        return allowed


def _cover_of(pieces: list[Piece]) -> Cover:
    with bounded("analyse", pieces[0].definition.location):
        return Cover.of([piece.points for piece in pieces])


def linear_form(space: isl.Space, factors: Sequence[int], constant: int = 0) -> isl.Aff:
    form = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(space)).set_constant_val(isl.Val(str(constant)))
    for position, factor in enumerate(factors):
        form = form.set_coefficient_val(isl.dim_type.in_, position, isl.Val(str(factor)))
    return form


def least_point(points: isl.Set) -> Point:
    """The lexicographic minimum, which must exist, with any parameters fixed.

    One dimension at a time: isl's `lexmin` crawls when factors are large, and fails on some strided sets.
    """
    least: list[int] = []
    for position in range(points.dim(DIM)):
        value = minimum(points, position)
        points = points.fix_val(DIM, position, value)
        least.append(value.to_python())
    return tuple(least)


def spell(values: Iterable[object]) -> str:
    """As the language writes a point: `(0,-1)`."""
    return f"({','.join(map(str, values))})"


def spell_at(indices: Sequence[str], point: Point) -> str:
    if len(point) < 2:
        return f"{indices[0]} = {point[0]}" if point else "its one point"
    return f"{spell(indices)} = {spell(point)}"


def when(sizes: Mapping[str, object]) -> str:
    """The end of a message about something that happens at these symbolic sizes."""
    return f", when {', '.join(f'{name} = {size}' for name, size in sizes.items())}" if sizes else ""
