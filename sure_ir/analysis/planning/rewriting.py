"""Changes to a lean system that leave the planner more room, and keep every value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sure_ir.analysis.accesses import with_axis
from sure_ir.analysis.bodies import Place
from sure_ir.analysis.sets import Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System


def with_snapshots(system: System) -> System:
    """Copy each output whose initial value is read into a variable, and read that instead."""
    read = {node.source for node in ex.reads(*(definition.body for definition in system.definitions))}
    copies: dict[str, Definition] = {}
    for tensor in (tensor for tensor in system.outputs if tensor.name in read):
        name = fresh_name(f"{tensor.name}_initial", [*system.variables, *system.tensors])
        indices = tuple(fresh_name(f"e{n}", system.symbols) for n in range(len(tensor.extents)))
        element = ex.Read(tensor.name, variables(indices), type=tensor.element)
        body = ex.convert(element, ex.computed_as(tensor.element))
        domain = Domain.box(element.indices, tensor.extents)
        copies[tensor.name] = Definition("equation", name, indices, domain, body, location=system.location)

    def redirect(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Read) or node.source not in copies:
            return node
        copy = copies[node.source]
        return ex.convert(ex.Tap(copy.target, node.indices, node.location, type=copy.body.type), node.type)

    redirected = (replace(d, body=ex.rewrite(d.body, redirect)) for d in system.definitions)
    return system.with_definitions([*copies.values(), *redirected])


Wanted = Callable[[ex.Reduce, Definition], bool]


def with_chains(system: System, wanted: Wanted) -> System:
    """Turn each `wanted` reduction, and those around it, back into a variable with a value for each step."""
    chains = _Chains(system, wanted)
    for definition in system.definitions:
        if chains.applies_within(definition.body, definition):
            body = chains.expand(definition.body, Place.of(chains.polyhedra, definition), definition, {})
            definition = replace(definition, body=body)
        chains.definitions.append(definition)
    unchanged = len(chains.definitions) == len(system.definitions)
    return system if unchanged else system.with_definitions(chains.definitions)


class _Chains:
    def __init__(self, system: System, wanted: Wanted) -> None:
        self.polyhedra = Polyhedra.of(system)
        self.definitions: list[Definition] = []
        self._wanted = wanted
        self._taken = {*system.variables, *system.tensors}

    def applies_within(self, root: ex.Expr, owner: Definition) -> bool:
        return any(isinstance(node, ex.Reduce) and self._wanted(node, owner) for node in ex.walk(root))

    def expand(self, node: ex.Expr, place: Place, owner: Definition, done: dict[ex.Expr, ex.Expr]) -> ex.Expr:
        """`node` with taps of chains for its reductions. `done` holds what is known at this place."""
        if node in done or not self.applies_within(node, owner):
            return done.get(node, node)
        if isinstance(node, ex.If):
            sides = zip(node.children, place.split(node.condition), strict=True)
            done[node] = node.with_children(tuple(self.expand(c, p, owner, dict(done)) for c, p in sides))
        elif not isinstance(node, ex.Reduce):
            done[node] = node.with_children(tuple(self.expand(c, place, owner, done) for c in node.children))
        elif self._wanted(node, owner) or self.applies_within(node.step, owner):
            done[node] = self._chain(node, self.expand(node.seed, place, owner, done), place, owner)
        else:
            done[node] = replace(node, seed=self.expand(node.seed, place, owner, done))
        return done[node]

    def _chain(self, node: ex.Reduce, seed: ex.Expr, place: Place, owner: Definition) -> ex.Expr:
        """Define the chain, whose seed stands just before its first step, and give its last value."""
        node, steps = place.steps(node)
        name = fresh_name(f"{owner.target}_over_{node.axis}", self._taken)
        self._taken.add(name)
        axis = Affine.of(node.axis)

        def value_at(position: Affine) -> ex.Expr:
            return ex.Tap(name, (*variables(place.indices), position), owner.location, type=node.type)

        def define(where: Place, body: ex.Expr) -> None:
            if not where.is_empty:
                domain = self.polyhedra.domain(where.points, where.indices)
                equation = Definition("equation", name, where.indices, domain, body, location=owner.location)
                self.definitions.append(equation)

        ends = []
        for start, starting in _greatest(node.starts, place):
            first = Domain.where(Constraint(axis - start + 1, is_equality=True))
            define(_with_axis(starting, node.axis, first), seed)
            running = starting
            for stop in node.stops:
                running, empty = running.split(Domain.where(Constraint(stop - start)))
                ends.append((empty, start - 1))
            ends += [(where, -stop - 1) for stop, where in _greatest([-stop for stop in node.stops], running)]
        define(steps, self.expand(node.step_at(axis, value_at(axis - 1)), steps, owner, {}))
        cases = [(where.points, value_at(end)) for where, end in ends if not where.is_empty]
        return place.choice(place.merged(cases)) if cases else seed


def _with_axis(place: Place, axis: str, extent: Domain) -> Place:
    indices = (*place.indices, axis)
    return Place(place.polyhedra, indices, with_axis(place.polyhedra, place.points, indices, extent))


def _greatest(forms: Sequence[Affine], place: Place) -> Iterator[tuple[Affine, Place]]:
    """Each form, with the part of `place` where it is the first of the greatest."""
    for form in forms:
        part, place = place.split(Domain.where(*(Constraint(form - other) for other in forms)))
        yield form, part
