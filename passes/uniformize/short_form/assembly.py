"""Placed statements as a system. Its taps may yet be affine, and its equations still read tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.pipelining import Family
from sure_ir.analysis.sets import DIM, Forms
from sure_ir.analysis.short_form.reductions import bounding_loop
from sure_ir.analysis.short_form.variables import with_reads_replaced
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Kind, System
from sure_ir.lang.functions import FUNCTIONS
from sure_ir.passes.uniformize.short_form.faces import faces_at
from sure_ir.passes.uniformize.short_form.flows import is_operand
from sure_ir.passes.uniformize.short_form.layout import Layout, Placed
from sure_ir.passes.uniformize.short_form.statements import Statement


@dataclass(frozen=True)
class Origin:
    """The read of the short form that a tap stands for."""

    read: ex.Read
    indices: dict[str, str]
    """The system's name for each index of the reader."""


class Assembly:
    def __init__(self, layout: Layout, exported: Collection[str]) -> None:
        """`exported` names the tensors that leave the system."""
        self.layout, self.indices = layout, layout.indices
        self._taken = {*layout.indices, *layout.polyhedra.symbols, *FUNCTIONS}
        self._names: dict[str, str] = {}
        self._points: dict[Definition, isl.Set] = {}
        """Each definition, still without a domain, and its points."""
        self.origins: dict[ex.Access, Origin] = {}
        placed = [each for own in layout.placed.values() for each in own]
        self._kinds = {each: self._kind(each.statement) for each in placed}
        self._variables = {each.statement.variable for each in placed if self._kinds[each] != "output"}
        for each in placed:
            for part, targets in layout.resolved(each):
                self._add(part, self._kinds[each], targets, exported)

    def _kind(self, statement: Statement) -> Kind:
        layout, body = self.layout, statement.body
        is_trivial = is_operand(body) or not any(isinstance(node, ex.Access) for node in ex.walk(body))
        if statement.variable in layout.tensors and statement.variable not in layout.tapped:
            return "output" if statement.ends or is_trivial else "equation"
        if statement.is_seed:
            return "input"
        if layout.accesses(statement):
            return "equation"
        hull = statement.place.points.intersect_params(layout.polyhedra.context).affine_hull()
        is_flat = any(
            c.is_equality() and c.involves_dims(DIM, 0, hull.dim(DIM)) for c in hull.get_constraints()
        )
        return "input" if is_trivial or is_flat else "equation"

    def name_for(self, tensor: str) -> str:
        """A new variable's name, after the tensor whose elements it holds."""
        stem = tensor.lower()
        name = fresh_name(f"{stem}_flow" if stem in self.indices else stem, self._taken)
        self._taken.add(name)
        return name

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def _name(self, variable: str) -> str:
        if variable not in self._names:
            self._names[variable] = self.name_for(self._stem(variable))
        return self._names[variable]

    def _stem(self, variable: str) -> str:
        chain = self.layout.chains.get(variable)
        if chain is None:
            return variable
        # A reduction that goes straight to an output takes the name of that.
        is_sole = chain.parent not in self._variables and not any(
            other.parent == chain.parent and other is not chain for other in self.layout.chains.values()
        )
        return chain.parent if is_sole else f"{self._root(chain.parent)}_{chain.role}"

    def _root(self, variable: str) -> str:
        return self._root(self.layout.chains[variable].parent) if variable in self.layout.chains else variable

    def _add(
        self, placed: Placed, kind: Kind, targets: dict[ex.Access, Forms], exported: Collection[str]
    ) -> None:
        statement, here = placed.statement, variables(self.indices)
        own = dict(
            zip(statement.indices, (self.indices[d] for d in self.layout.dimensions(statement)), strict=True)
        )
        renaming = {old: Affine.of(new) for old, new in own.items()}

        def tap(access: ex.Access) -> ex.Tap:
            # Where the reader lies on a plane, a target at a fixed distance from that is its neighbour.
            forms = tuple(
                index + gap.constant if (gap := form - base).is_constant else form.substitute(renaming)
                for index, form, base in zip(here, targets[access], placed.position, strict=True)
            )
            # The accesses are put in before the renaming, which must then leave them alone.
            hidden = {name: Affine.of("#" + name) for name in self.indices}
            result = ex.Tap(
                self._name(access.source), forms, access.location, type=ex.computed_as(access.type)
            )
            if isinstance(access, ex.Read):
                self.origins[result] = Origin(access, own)
            return replace(result, indices=tuple(form.substitute(hidden) for form in forms))

        body = ex.rewrite(statement.body, lambda node: tap(node) if isinstance(node, ex.Tap) else node)
        body = with_reads_replaced(body, lambda read: tap(read) if read in targets else None)
        body = ex.substitute(body, renaming | {"#" + name: Affine.of(name) for name in self.indices})
        points, name = statement.place.map(placed.position).range(), statement.variable
        if kind != "output":
            value = ex.convert(body, ex.computed_as(body.type))
            if name not in self.layout.tapped and isinstance(body, ex.Apply) and body.op == "convert":
                value = body.operands[0] if body.operands[0].type in ex.COMPUTED else value
            self._note(Definition(kind, self._name(name), self.indices, Domain(), value), points, statement)
            if kind == "equation" or not isinstance(value, ex.Const):
                body = ex.convert(
                    ex.Tap(self._name(name), here, statement.location, type=value.type), body.type
                )
        if name in exported and not statement.is_seed and not _is_zero(body):
            subscripts = variables(own.values())
            self._note(
                Definition("output", name, self.indices, Domain(), body, subscripts), points, statement
            )

    def _note(self, definition: Definition, points: isl.Set, statement: Statement) -> None:
        definition = replace(definition, location=statement.location)
        self._points[definition] = points.union(self._points.get(definition, points)).coalesce()

    def domains(self) -> Iterator[Domain]:
        """The least convex domain, then the box around it, in which pipelines have more room."""
        polyhedra = self.layout.polyhedra
        computed = [points for d, points in self._points.items() if d.kind == "equation"]
        sets = computed or list(self._points.values())
        if not sets:
            yield Domain.box(variables(self.indices), [Affine.of(1)] * len(self.indices))
            return
        points = reduce(isl.Set.union, sets).intersect_params(polyhedra.context).remove_divs().coalesce()
        hull = points.simple_hull().to_set()
        tight = polyhedra.domain(
            hull if hull.is_bounded() else points.polyhedral_hull().to_set(), self.indices
        )
        tight = Domain.where(*(c for c in tight.constraints() if not c.value.names.isdisjoint(self.indices)))
        yield tight
        box = Domain()
        for index in self.indices:
            box &= bounding_loop(index, self.indices, tight).range
        if set(box.constraints()) != set(tight.constraints()):
            yield box

    def system(self, frame: System) -> System:
        """`frame` has the domain and the tensors. The inputs are regions, which pipes find simpler."""
        family = Family(frame, self.layout.polyhedra)
        definitions: list[Definition] = []
        for definition, points in self._points.items():
            if definition.kind == "equation":
                parts = family.convex_parts(points, family.domain)
                definitions += [replace(definition, domain=part) for part in parts]
            else:
                definitions += faces_at(family, definition, points, None if definition.is_output else [])
        written = {definition.target for definition in definitions if definition.is_output}
        definitions += [self._zeros(frame, name) for t in frame.outputs if (name := t.name) not in written]
        return frame.with_definitions(definitions)

    def _zeros(self, frame: System, name: str) -> Definition:
        """What no face writes is 0, but an output needs one face to declare it."""
        tensor, nowhere = frame.tensors[name], Domain.where(Constraint(Affine.of(-1)))
        zero = ex.convert(ex.constant(0, ex.computed_as(tensor.element)), tensor.element)
        subscripts = (Affine(),) * len(tensor.extents)
        return Definition("output", name, self.indices, nowhere, zero, subscripts, location=tensor.location)


def _is_zero(body: ex.Expr) -> bool:
    while isinstance(body, ex.Apply) and body.op == "convert":
        body = body.operands[0]
    return body == ex.constant(0, body.type)
