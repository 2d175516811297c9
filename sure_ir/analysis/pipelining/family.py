"""A system at all values of its parameters at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import islpy as isl

from sure_ir.analysis.covers import Cover
from sure_ir.analysis.geometry import Geometry, Point
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import DIM, PARAM, Forms, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.constraints import upright
from sure_ir.dialects.model import System


def at_all_sizes(system: System, positive: Iterable[Affine] = ()) -> Polyhedra:
    """Every parameter is a symbol. No extent is negative, and symbolic or `positive` ones are at least 1."""
    extents = [extent for tensor in system.declared.values() for extent in tensor.extents]
    floors = [size - 1 for size in (*variables(system.symbols), *positive)]
    return Polyhedra(tuple(system.parameters), map(Constraint, dict.fromkeys(floors + extents)))


class Family(Geometry):
    """Questions are asked only about the sizes at which the system is well formed."""

    def __init__(self, system: System, polyhedra: Polyhedra | None = None) -> None:
        super().__init__(system, polyhedra or at_all_sizes(system))
        self.indices = system.indices
        self.here = variables(system.indices)
        self.domain = self.set(system.indices, system.domain or Domain())

    @cached_property
    def _well_formed(self) -> isl.Set:
        """The sizes at which every tap finds its value, and every read its element."""
        sizes = self.polyhedra.context
        for piece in self.pieces:
            for site in piece.sites:
                if isinstance(site.access, ex.Tap):
                    missing = site.touched.range().subtract(self.defined(site.access.source))
                elif (tensor := self.system.tensors[site.access.source]).fill is None:
                    missing = site.points.subtract(
                        self.set(site.indices, Domain.box(site.access.indices, tensor.extents))
                    )
                else:
                    continue
                sizes = sizes.subtract(missing.params())
        return sizes.coalesce()

    def computed(self, variable: str) -> isl.Set:
        return self._points_of(self.equations, variable)

    def defined(self, variable: str) -> isl.Set:
        """The points that a tap may read: those of an equation, or else of just one input face."""
        given = self._points_of(self.faces, variable)
        if variable in self.faces:
            given = given.subtract(self.faces[variable].repeated)
        return self.computed(variable).union(given)

    def _points_of(self, covers: Mapping[str, Cover], variable: str) -> isl.Set:
        return covers[variable].points if variable in covers else self.set(self.indices, Domain(()))

    def where(self, *constraints: Constraint) -> isl.Set:
        return self.set(self.indices, Domain.where(*constraints))

    def function(self, forms: Iterable[Affine]) -> isl.Map:
        return self.map(self.indices, forms)

    def moved(self, direction: Point, steps: Affine | int = 1) -> Forms:
        """The point that lies `steps` along `direction` from here."""
        return tuple(i + Affine.of(steps) * entry for i, entry in zip(self.here, direction, strict=True))

    def composed(self, forms: Forms, point: Forms) -> Forms:
        values = dict(zip(self.indices, point, strict=True))
        return tuple(form.substitute(values) for form in forms)

    def swept(self, points: isl.Set, direction: Point) -> isl.Set:
        """The rays from `points` along `direction`. Strides are filled in, as the base language has none."""
        steps = "#steps"
        ray = Domain.where(Constraint(Affine.of(steps)))
        along = self.polyhedra.map((*self.indices, steps), self.moved(direction, Affine.of(steps)), ray)
        return points.add_dims(DIM, 1).apply(along).remove_divs()

    def is_empty(self, points: isl.Set) -> bool:
        return points.intersect_params(self._well_formed).is_empty()

    def is_subset(self, inner: isl.Set, outer: isl.Set) -> bool:
        return inner.intersect_params(self._well_formed).is_subset(outer)

    def bounds(self, form: Affine, points: isl.Set) -> tuple[int | None, int | None]:
        """The least and the greatest value of `form` over `points` and all sizes, if there are such."""
        values = points.intersect_params(self._well_formed).apply(self.function([form]))
        values = values.project_out(PARAM, 0, values.dim(PARAM))
        least, greatest = minimum(values), maximum(values)
        return (
            least.to_python() if least.is_int() else None,
            greatest.to_python() if greatest.is_int() else None,
        )

    def equalities(self, points: isl.Set) -> list[Affine]:
        """Forms that are 0 all over `points`."""
        hull = points.intersect_params(self._well_formed).affine_hull().remove_divs()
        planes = (constraint for constraint in hull.get_constraints() if constraint.is_equality())
        return [self.polyhedra.affine(plane.get_aff(), self.indices) for plane in planes]

    def convex_parts(self, points: isl.Set, given: isl.Set) -> Iterator[Domain]:
        """`points` as disjoint conjunctions, each without the constraints that `given` implies."""
        for part in points.coalesce().compute_divs().make_disjoint().get_basic_sets():
            if not self.is_empty(part.to_set()):
                domain = self.polyhedra.domain(part.to_set(), self.indices, given)
                yield Domain.where(*(upright(constraint, self.indices) for constraint in domain.pieces[0]))

    def witness(self, relation: isl.Map) -> tuple[Point, Point, dict[str, int]]:
        """A pair of points, at the sizes of the system itself if it occurs there."""
        relation = relation.intersect_params(self._well_formed)
        given = [(Affine.of(name), value) for name, value in self.system.parameters.items()]
        for exactly in (True, False):
            near = (Constraint(size - value, exactly) for size, value in given if value is not None)
            if not (pairs := relation.intersect_domain(self.where(*near))).is_empty():
                return self.sample_pair(pairs)
        return self.sample_pair(relation)
