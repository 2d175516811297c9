"""Makes variables of parts of the bodies of a lean system."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.sets import DIM, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System


class Lifter(ABC):
    def __init__(self, system: System) -> None:
        self.definitions: list[Definition] = []
        """Those of the system, each after the new ones that it taps."""
        self._polyhedra = Polyhedra.of(system)
        self._taken = {*system.variables, *system.tensors, *system.symbols}
        for definition in system.definitions:
            self._add(definition)

    @abstractmethod
    def _add(self, definition: Definition) -> None:
        """Append it to `definitions`, with taps in the place of what is lifted."""

    def _declare(self, owner: Definition, role: str, place: Place, names: frozenset[str]) -> Definition:
        """A new variable over those indices of `place` that are among `names`. It has no body yet."""
        self._taken.add(target := fresh_name(f"{owner.target}_{role}", self._taken))
        points = place.points
        for position in reversed(range(len(place.indices))):
            if place.indices[position] not in names:
                points = points.project_out(DIM, position, 1)
        indices = tuple(index for index in place.indices if index in names)
        domain = self._polyhedra.domain(points, indices)
        return replace(owner, kind="equation", target=target, indices=indices, domain=domain, subscripts=())

    def _variable(self, owner: Definition, role: str, value: ex.Expr, place: Place) -> ex.Tap:
        self.definitions.append(replace(self._declare(owner, role, place, value.names), body=value))
        return _tap(self.definitions[-1], value.type)

    def _chain(self, owner: Definition, node: ex.Reduce, place: Place) -> ex.Expr:
        """The reduction as a recurrence that keeps its every step."""
        node, steps = place.steps(node)
        chain = self._declare(owner, "chain", steps, node.names | {node.axis})
        axis, here = Affine.of(node.axis), _tap(chain, node.type)

        def after(last: Affine) -> ex.Expr:
            has_begun = Domain.where(*(Constraint(last - start) for start in node.starts))
            return ex.choose(has_begun, ex.substitute(here, {node.axis: last}), node.seed)

        self._add(replace(chain, body=node.step_at(axis, after(axis - 1))))
        result = after(node.stops[-1] - 1)
        for position in reversed(range(len(node.stops) - 1)):
            stop, later = node.stops[position], node.stops[position + 1 :]
            is_least = Domain.where(*(Constraint(other - stop) for other in later))
            result = ex.choose(is_least, after(stop - 1), result)
        return result


def _tap(definition: Definition, element: str) -> ex.Tap:
    return ex.Tap(definition.target, variables(definition.indices), definition.location, type=element)


def is_closed(node: ex.Expr) -> bool:
    """Whether it needs no accumulator of a reduction around it, and so can be lifted."""
    return not any(name.startswith("@") for name in node.names)


def by_element(polyhedra: Polyhedra, output: Definition) -> Iterator[Definition]:
    """Equations whose indices are the subscripts of what `output` writes."""
    indices: list[str] = []
    for subscript in output.subscripts:
        indices.append(fresh_name(subscript.name or "e", [*indices, *polyhedra.symbols]))
    body = ex.convert(output.body, ex.computed_as(output.body.type))
    writers = polyhedra.map(output.indices, output.subscripts, output.domain).reverse()
    for points, writer in polyhedra.pieces(writers.intersect_params(polyhedra.context), indices):
        yield Definition(
            "equation",
            output.target,
            tuple(indices),
            polyhedra.domain(points, indices),
            ex.substitute(body, output.at(writer)),
            location=output.location,
        )


def bounds_of(place: Place, index: str) -> tuple[list[Affine], list[Affine]]:
    """Forms that `index` is at least, and forms that it is less than, from the convex hull of the points."""
    starts, stops = [], []
    for constraint in place.points.remove_divs().polyhedral_hull().remove_divs().get_constraints():
        value = place.polyhedra.affine(constraint.get_aff(), place.indices)
        for side in Constraint(value, constraint.is_equality()).inequalities():
            factor = side.coefficient(index)
            rest = side - Affine.of(index) * factor
            if factor > 0:
                starts.append((-rest + factor - 1) // factor)
            elif factor < 0:
                stops.append(rest // -factor + 1)
    return starts, stops
