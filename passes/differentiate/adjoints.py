"""The adjoint of each variable and input: the sum of what its uses are owed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import islpy as isl

from sure_ir.analysis.bodies import Case, Place, simplified
from sure_ir.analysis.sets import Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.passes.differentiate.gathering import Use, gathered, guarded
from sure_ir.passes.differentiate.keeping import Kept
from sure_ir.passes.differentiate.sweep import Adjoint, uses, varying

_MOST_EQUATIONS = 4
"""A variable's border gets equations of its own, as a person would write them, up to this many."""


def adjoint_system(forward: System, results: Mapping[str, str], wrt: Sequence[str]) -> System:
    """`forward` is flat, and `results` has the variable of each of its outputs."""
    return _Reversal(forward, wrt).system(results)


class _Reversal:
    def __init__(self, forward: System, wrt: Sequence[str]) -> None:
        self._kept = Kept(forward)
        self._forward = forward.with_definitions(self._kept.definitions)
        self._polyhedra = Polyhedra.of(forward)
        self._wrt = wrt
        self._active = set(wrt)
        """Tensors and variables have different names here."""
        while found := {
            d.target for d in self._forward.definitions if d.target not in self._active and self._varies(d)
        }:
            self._active |= found
        self._taken = {*(tensor.name for tensor in forward.inputs), *forward.symbols}
        self._uses: dict[str, list[Use]] = defaultdict(list)

    def system(self, results: Mapping[str, str]) -> System:
        forward = self._forward
        given = {t.name: self._tensor_for(t) for t in forward.outputs if ex.is_float(t.element)}
        wanted = {name: self._tensor_for(forward.tensors[name]) for name in self._wrt}
        self._taken |= forward.variables.keys()
        names = {name: self._name_for(name) for name in forward.variables if name in self._active}
        for name, tensor in given.items():
            self._seed(results[name], tensor)
        active = [definition for definition in reversed(forward.definitions) if self._varies(definition)]
        for definition in active:
            self._sweep(definition, names[definition.target])
        definitions = list(forward.definitions)
        for name in reversed(names):
            definitions += self._equations([d for d in active if d.target == name], names[name])
        for name, tensor in wanted.items():
            definitions += self._outputs(name, tensor)
        system = replace(forward, inputs=(*forward.inputs, *given.values()), outputs=tuple(wanted.values()))
        return system.with_definitions(simplified(self._polyhedra, d) for d in definitions)

    def _is_active(self, access: ex.Access) -> bool:
        return access.source in self._active

    def _varies(self, definition: Definition) -> bool:
        return definition.body in varying(definition.body, self._is_active)

    def _name_for(self, name: str) -> str:
        self._taken.add(adjoint := fresh_name(f"d{name}", self._taken))
        return adjoint

    def _tensor_for(self, tensor: Tensor) -> Tensor:
        return Tensor(self._name_for(tensor.name), tensor.element, tensor.extents)

    def _box(self, tensor: Tensor, wanted: Sequence[str | None]) -> Place:
        indices: list[str] = []
        for name in wanted:
            indices.append(fresh_name(name or "e", [*indices, *self._polyhedra.symbols]))
        points = self._polyhedra.set(indices, Domain.box(variables(indices), tensor.extents))
        return Place(self._polyhedra, tuple(indices), points)

    def _seed(self, variable: str, given: Tensor) -> None:
        place, element = self._box(given, [None] * len(given.extents)), ex.computed_as(given.element)
        point = variables(place.indices)
        adjoint = ex.convert(ex.Read(given.name, point, type=given.element), element)
        self._uses[variable].append(Use(ex.Tap(variable, point, type=element), place, adjoint))

    def _sweep(self, definition: Definition, name: str) -> None:
        body, place = definition.body, Place.of(self._polyhedra, definition)
        value = ex.Tap(definition.target, variables(definition.indices), definition.location, type=body.type)
        adjoint = Adjoint(replace(value, source=name))
        root = self._kept.as_sums.get(definition, body)
        for use in uses(root, adjoint, place, self._is_active, {body: value}):
            self._uses[use.access.source].append(use)

    def _equations(self, definitions: Sequence[Definition], name: str) -> Iterator[Definition]:
        first = definitions[-1]
        points = reduce(isl.Set.union, (Place.of(self._polyhedra, d).points for d in definitions))
        place = Place(self._polyhedra, first.indices, points.coalesce())
        for domain, body in self._sums(first.target, place, first.body.type):
            yield replace(first, target=name, domain=domain, body=body)

    def _outputs(self, name: str, tensor: Tensor) -> Iterator[Definition]:
        use = next(iter(self._uses[name]), None)
        place = self._box(tensor, _outermost(use) if use else [None] * len(tensor.extents))
        location = (use and use.access.location) or self._forward.location
        for domain, body in self._sums(name, place, ex.computed_as(tensor.element)):
            value, subscripts = ex.convert(body, tensor.element), variables(place.indices)
            yield Definition(
                "output", tensor.name, place.indices, domain, value, subscripts, location=location
            )

    def _sums(self, source: str, place: Place, element: str) -> Iterator[tuple[Domain, ex.Expr]]:
        terms = [term for use in self._uses[source] if (term := gathered(use, place, self._forward.typical))]
        for part in _parts(place, terms):
            present = [term for term in terms if not part.within(term[0]).is_empty]
            values = [guarded(part, [term], element) for term in present] or [ex.constant(0, element)]
            yield self._polyhedra.domain(part.points, part.indices), reduce(partial(ex.apply, "add"), values)


def _outermost(use: Use) -> list[str | None]:
    """For each subscript, the first of the reader's indices in it."""
    return [next((i for i in use.place.indices if i in form.names), None) for form in use.access.indices]


def _parts(place: Place, terms: Sequence[Case]) -> list[Place]:
    """Boxes or other convex parts in each of which the same terms apply, if a few will do."""
    parts = [place]
    for points, _ in terms:
        halves = (half for p in parts for half in (p.within(points), replace(p, points=p.points - points)))
        parts = [replace(half, points=half.points.coalesce()) for half in halves if not half.is_empty]
        if len(parts) > _MOST_EQUATIONS:
            return [place]
    return parts if all(part.points.n_basic_set() == 1 for part in parts) else [place]
