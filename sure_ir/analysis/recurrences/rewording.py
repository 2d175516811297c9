"""Changes to a recurrence that show its structure, and keep every value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.bodies import Place, simplified
from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.graphs import components
from sure_ir.analysis.planning.rewriting import with_chains
from sure_ir.analysis.sets import Polyhedra
from sure_ir.analysis.stages.structure import identity
from sure_ir.analysis.value_ranges import ValueRanges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, fresh_name, variables
from sure_ir.dialects.model import Definition, System


def with_distinct_axes(system: System) -> System:
    """No reduction runs over the name of an index, so a name in a tap means one thing."""

    def apart(definition: Definition) -> Definition:
        def rename(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Reduce) or node.axis not in definition.indices:
                return node
            used = (name.lstrip("@") for part in ex.walk(definition.body) for name in part.names)
            return node.renamed(fresh_name(node.axis, {*definition.indices, *system.symbols, *used}))

        return replace(definition, body=ex.rewrite(definition.body, rename))

    return system.with_definitions(map(apart, system.definitions))


def with_running_totals(system: System) -> System:
    """An output that reduces over the steps of a recurrence takes each value as it is made."""
    forward = {
        (tap.source, position)
        for d in system.definitions
        if not d.is_output
        for tap in ex.taps(d.body)
        for position, (form, index) in enumerate(zip(tap.indices, d.indices, strict=False))
        if tap.source == d.target
        and form.coefficient(index) == 1
        and len(form.terms) == 1
        and form.constant < 0
    }

    def runs_along(node: ex.Reduce, owner: Definition) -> bool:
        # A running total has one accumulator, which is too few for the accuracy of an unordered sum.
        if not owner.is_output or not node.ordered:
            return False
        sums = [part for part in ex.walk(owner.body) if isinstance(part, ex.Reduce)]
        return len(sums) == 1 and any(
            (tap.source, position) in forward and form.coefficient(node.axis) == 1
            for tap in ex.taps(node.step)
            for position, form in enumerate(tap.indices)
        )

    return with_chains(system, runs_along)


def with_cases_apart(system: System) -> System:
    """A definition that chooses between taps by its own indices becomes one for each case."""
    polyhedra = Polyhedra.of(system)

    def cases(definition: Definition) -> Iterator[Definition]:
        known = {*definition.indices, *system.symbols}
        tests = (n for n in ex.walk(definition.body) if isinstance(n, ex.If) and n.condition.names <= known)
        if (test := next((node for node in tests if ex.taps(node)), None)) is None:
            yield definition
            return
        points = polyhedra.set(definition.indices, definition.domain)
        inside = polyhedra.set(definition.indices, test.condition)
        for part in (points.intersect(inside), points.subtract(inside)):
            if not polyhedra.is_empty(part):
                domain = polyhedra.domain(part, definition.indices)
                yield simplified(polyhedra, replace(definition, domain=domain))

    return system.with_definitions(case for d in system.definitions for case in cases(d))


def with_borders(system: System) -> System:
    """A tap that gives a constant beyond its variable's points finds that constant there instead."""
    polyhedra, borders = Polyhedra.of(system), dict[str, tuple[ex.Const, isl.Set]]()
    taken = {
        name: reduce(isl.Set.union, (polyhedra.set(d.indices, d.domain) for d in own))
        for name, own in system.variables.items()
    }

    def unguarded(node: ex.Expr, place: Place) -> ex.Expr:
        if not (
            isinstance(node, ex.If)
            and isinstance(tap := node.then, ex.Tap)
            and isinstance(node.otherwise, ex.Const)
        ):
            return node
        beyond = place.split(node.condition)[1].map(tap.indices).range()
        value, others = borders.get(tap.source, (node.otherwise, beyond))
        if value != node.otherwise or not polyhedra.is_empty(beyond.intersect(taken[tap.source])):
            return node
        borders[tap.source] = value, others.union(beyond)
        return tap

    def without_guards(definition: Definition) -> Definition:
        if not any(
            isinstance(node, ex.If) and isinstance(node.then, ex.Tap) for node in ex.walk(definition.body)
        ):
            return definition
        return replace(definition, body=Place.of(polyhedra, definition).rewrite(definition.body, unguarded))

    definitions, added = list(map(without_guards, system.definitions)), []
    for name, (value, points) in borders.items():
        own = system.variables[name][-1]
        added.append(replace(own, domain=polyhedra.domain(points, own.indices), body=value))
    return system.with_definitions([*added, *definitions])


def with_row_extremes(system: System) -> System:
    """The extreme of a whole table becomes a running one along each row, and one over their ends."""
    for position, output in enumerate(system.definitions):
        outer = output.body
        if not (
            output.is_output and isinstance(outer, ex.Reduce) and isinstance(inner := outer.step, ex.Reduce)
        ):
            continue
        op, term = inner.split_step() or ("", inner)
        is_plain = outer.accumulator.free_name not in term.names and not any(
            isinstance(n, ex.Reduce) for n in ex.walk(term)
        )
        if op in ("min", "max") and inner.seed == outer.accumulator and is_plain and ex.taps(term):
            name = fresh_name(f"{output.target}_row", [*system.variables, *system.tensors])
            seed = identity(op, inner.type)
            if not ex.is_float(inner.type) and _has_steps(system, output, outer, inner):
                # Unlike the identity, a bound of the terms keeps the range of the values narrow.
                seed = ValueRanges(system).within(output)[term][op == "min"]
            body = replace(inner, seed=ex.constant(seed, inner.type))
            row = Definition(
                "equation",
                name,
                (*output.indices, outer.axis),
                output.domain & outer.range,
                body,
                location=output.location,
            )
            *chain, row = with_chains(system.with_definitions([row]), lambda *_: True).definitions
            step = ex.apply(op, outer.accumulator, row.body)
            if all(link.target not in system.variables for link in chain):
                others = (d for n, d in enumerate(system.definitions) if n != position)
                return with_row_extremes(
                    system.with_definitions(
                        [*others, *chain, replace(output, body=replace(outer, step=step))]
                    )
                )
    return system


def _has_steps(system: System, output: Definition, outer: ex.Reduce, inner: ex.Reduce) -> bool:
    """Whether the inner reduction is nowhere empty."""
    rows = Place.of(Polyhedra.of(system), output).steps(outer)[1]
    return rows.implies(*(Constraint(stop - start - 1) for start in inner.starts for stop in inner.stops))


def with_planes_flattened(system: System) -> System:
    """Parts of a variable that no tap reads together become variables, without the indices that the rest fix.

    A table that was written with a third index for its sums then has two.
    """
    flow = Dataflow(system)
    sources: dict[tuple[int, ex.Access], list[int]] = {}
    for edge in flow.flows:
        sources.setdefault((edge.sink, edge.access), []).append(edge.source)
    if any((n, tap) not in sources for n, d in enumerate(system.definitions) for tap in ex.taps(d.body)):
        return system
    links: dict[int, list[int]] = {n: [] for own in flow.equations.values() for n in own}
    for together in sources.values():
        for position in together:
            links[position] += together
    definitions, taken = list(system.definitions), set(system.tensors)
    homes: dict[int, tuple[str, tuple[str, ...], list[Affine]]] = {}
    for group in components(links):
        taken.add(name := fresh_name(definitions[group[0]].target, taken))
        points = reduce(isl.Set.union, (flow.points[n] for n in group))
        planes = [
            c.value
            for c in flow.polyhedra.domain(
                points.affine_hull().remove_divs().to_set(), definitions[group[0]].indices
            ).constraints()
            if c.is_equality
        ]
        homes |= dict.fromkeys(group, (name, definitions[group[0]].indices, planes))
    solutions = {position: _solved(indices, planes) for position, (_, indices, planes) in homes.items()}

    def flattened(position: int) -> Definition:
        def moved(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap):
                return node
            source = sources[position, node][0]
            name, indices, _ = homes[source]
            kept = tuple(
                form
                for form, index in zip(node.indices, indices, strict=True)
                if index not in solutions[source]
            )
            return replace(node, source=name, indices=kept)

        own = replace(definitions[position], body=ex.rewrite(definitions[position].body, moved))
        if own.is_output:
            return own
        name, indices, _ = homes[position]
        own = own.substitute(own.at(variables(indices))).substitute(solutions[position])
        return replace(
            own, target=name, indices=tuple(index for index in indices if index not in solutions[position])
        )

    return system.with_definitions(map(flattened, range(len(definitions))))


def _solved(indices: tuple[str, ...], planes: list[Affine]) -> dict[str, Affine]:
    """The last indices by the first, on the planes, as far as two indices are left."""
    solved: dict[str, Affine] = {}
    for plane in planes:
        plane = plane.substitute(solved)
        name = next((index for index in reversed(indices) if abs(plane.coefficient(index)) == 1), None)
        if name and len(indices) - len(solved) > 2:
            value = {name: Affine.of(name) - plane * plane.coefficient(name)}
            solved = {index: form.substitute(value) for index, form in solved.items()} | value
    return solved
