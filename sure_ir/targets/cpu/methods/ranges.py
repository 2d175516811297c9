"""Loop bounds for the points of a domain, in a chosen order of its indices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import islpy as isl

from sure_ir.analysis.optima import maximum
from sure_ir.analysis.sets import DIM, PARAM, Forms
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods.machine import Machine

USUAL_EXTENT = 1024
"""What a size that is not known yet is taken to be, when choosing tiles and tasks."""


@dataclass(frozen=True)
class Range:
    """`name` runs from max(starts) up to min(stops), excluded."""

    name: str
    starts: Forms
    stops: Forms
    condition: Domain = field(default_factory=Domain)
    """On the enclosing loops and the sizes. Where it fails there are no points, whatever the bounds say."""

    def at(self, values: Mapping[str, Affine]) -> Range:
        starts, stops = (
            tuple(form.substitute(values) for form in forms) for forms in (self.starts, self.stops)
        )
        return Range(self.name, starts, stops, self.condition.substitute(values))

    def within(self, first: Affine, size: int) -> Range:
        """Cut to one block, which the bounds from a `Region` may overstep."""
        starts, stops = (*self.starts, first), (*self.stops, first + size)
        return replace(self, starts=tuple(dict.fromkeys(starts)), stops=tuple(dict.fromkeys(stops)))

    @property
    def constraints(self) -> list[Constraint]:
        index = Affine.of(self.name)
        return [
            Constraint(side)
            for side in [index - s for s in self.starts] + [s - 1 - index for s in self.stops]
        ]


class Region:
    """A domain at some place in the code, where the sizes and the enclosing loops are parameters."""

    def __init__(self, machine: Machine, indices: Sequence[str], domain: Domain) -> None:
        self.indices, self._domain = tuple(indices), domain
        self._location = machine.location
        self._polyhedra = machine.polyhedra(domain.names - set(indices))
        self._points = self._polyhedra.set(indices, domain).intersect_params(self._polyhedra.context)

    @property
    def is_empty(self) -> bool:
        return self._points.is_empty()

    def convex_parts(self) -> Iterator[Domain]:
        if len(self._domain.pieces) == 1:
            yield from () if self.is_empty else (self._domain,)
            return
        for part in self._points.coalesce().make_disjoint().get_basic_sets():
            if not part.is_empty():
                yield self._polyhedra.domain(part.to_set(), self.indices)

    def shadow(self, kept: Sequence[str]) -> Domain:
        """The values that some of the indices take."""
        return self._polyhedra.domain(self._onto(kept), kept)

    def span(self, name: str) -> int | None:
        """The most values that an index ranges over, if the sizes do not decide that."""
        line = self._onto([name]).remove_divs()
        steps = isl.Map.from_domain_and_range(line, line).deltas()
        longest = maximum(steps.project_out(PARAM, 0, steps.dim(PARAM)))
        return longest.to_python() + 1 if longest.is_int() else None

    def extents(self) -> dict[str, int]:
        return {name: self.span(name) or USUAL_EXTENT for name in self.indices}

    def bounds(self, name: str) -> Range:
        """The range of one index over all the points."""
        return self.ranges([name])[0]

    def ranges(self, order: Sequence[str]) -> list[Range]:
        """Loops around the points, outermost first. They may hold more: see `guard`.

        Under the last one's condition they keep each linear constraint of a convex domain on these indices.
        """
        ranges: list[Range] = []
        for depth, name in enumerate(order):
            names = order[: depth + 1]
            hull = self._hull(names)
            outer = self._polyhedra.set(names, Domain.where(*(c for r in ranges for c in r.constraints)))
            sides = [
                s for c in self._polyhedra.domain(hull, names, outer).constraints() for s in c.inequalities()
            ]
            rests = [(side.coefficient(name), side.substitute({name: Affine()})) for side in sides]
            starts = tuple((-rest + factor - 1) // factor for factor, rest in rests if factor > 0)
            stops = tuple(rest // -factor + 1 for factor, rest in rests if factor < 0)
            condition = Domain.where(*(Constraint(rest) for factor, rest in rests if not factor))
            ranges.append(
                Range(name, starts, stops, condition) if sides else Range(name, (Affine(),), (Affine(),))
            )
        return ranges

    def guard(self, ranges: Sequence[Range]) -> Domain:
        """What else must hold of a point within the loops over all the indices."""
        visited = self._polyhedra.set(self.indices, Domain.where(*(c for r in ranges for c in r.constraints)))
        if self._polyhedra.is_subset(visited, self._points):
            return Domain()
        return self._polyhedra.domain(self._points, self.indices, visited)

    def _hull(self, kept: Sequence[str]) -> isl.Set:
        shadow = self._onto(kept).remove_divs()
        # The simple hull takes its bounds from the pieces, and none that ends at N or at M holds for both.
        for around in (shadow.simple_hull, shadow.polyhedral_hull):
            if (hull := around().to_set()).is_bounded():
                return hull
        raise SureError(f"no one loop over '{kept[-1]}' holds these points at all sizes", self._location)

    def _onto(self, kept: Sequence[str]) -> isl.Set:
        if tuple(kept) == self.indices[: len(kept)]:
            return self._points.project_out(DIM, len(kept), len(self.indices) - len(kept))
        return self._points.apply(self._polyhedra.map(self.indices, map(Affine.of, kept)))
