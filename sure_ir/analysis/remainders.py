"""A subscript such as `(i + 1) mod N`, with a symbolic N, as a few affine cases."""

from __future__ import annotations

from dataclasses import replace

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.dialects.model import Definition, System

_MOST_TURNS = 8
"""A subscript that may go round more often stays a lookup, which is taken to touch any element."""


def with_affine_remainders(system: System) -> System:
    """The only parameters of `system` are symbolic."""
    polyhedra = Polyhedra.of(system)

    def resolved(definition: Definition) -> Definition:
        with bounded("analyse", definition.location):
            points = polyhedra.set(definition.indices, system.domain_of(definition))
            return replace(
                definition, body=Place(polyhedra, definition.indices, points).rewrite(definition.body, _cases)
            )

    return replace(
        system, definitions=tuple(resolved(d) if ex.wraps(d.body) else d for d in system.definitions)
    )


def _cases(node: ex.Expr, place: Place) -> ex.Expr:
    if not isinstance(node, ex.Lookup) or (numerator := ex.wrapped_index(node.key, node.extent)) is None:
        return node
    size, turns = node.extent, range(_MOST_TURNS + 1)
    is_positive = place.implies(Constraint(size - 1))
    first = next((-n for n in turns if place.implies(Constraint(numerator + size * n))), None)
    last = next((n for n in turns if place.implies(Constraint(size * (n + 1) - 1 - numerator))), None)
    if not is_positive or first is None or last is None:
        return node

    def at(turn: int) -> ex.Expr:
        return ex.substitute(node.body, {node.axis: numerator - size * turn})

    value = at(first)
    for turn in range(first + 1, last + 1):
        value = ex.choose(Domain.where(Constraint(numerator - size * turn)), at(turn), value)
    return value
