"""An index that the subscripts of a reduction divide becomes two: its quotient and its phase.

In a transposed convolution, neighbouring outputs use different weights. Those of one phase use the same, and
so are the rows of a contraction. Points keep their order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.structure import outermost_reductions

_MOST_PHASES = 16


def in_phases(definition: Definition) -> Definition:
    """`definition` must be convex."""
    for name in definition.indices:
        divisors = {
            division.divisor
            for read in ex.reads(*outermost_reductions(definition.body))
            for form in read.indices
            for division in form.divisions
            if name in division.numerator.names
        }
        is_plain = not any(c.value.divides(name) for c in definition.domain.constraints())
        if len(divisors) == 1 and max(divisors) <= _MOST_PHASES and is_plain:
            definition = _split(definition, name, max(divisors))
    return definition


def _split(definition: Definition, name: str, count: int) -> Definition:
    axes = (node.axis for node in ex.walk(definition.body) if isinstance(node, ex.Reduce))
    taken = {*definition.indices, *definition.domain.names, *definition.body.names, *axes}
    phase = fresh_name(f"{name}_phase", taken)
    value, position = Affine.of(name) * count + Affine.of(phase), definition.indices.index(name) + 1

    def constraints() -> Iterator[Constraint]:
        for constraint in definition.domain.constraints():
            sign, rest = constraint.value.coefficient(name), constraint.value.substitute({name: Affine()})
            rest -= (count - 1) * (sign < 0)
            # A bound on a multiple of the count is one on the quotient alone.
            if abs(sign) == 1 and rest % count == Affine() and not constraint.is_equality:
                yield Constraint(Affine.of(name) * sign + rest // count)
            else:
                yield constraint.substitute({name: value})

    return replace(
        definition.substitute({name: value}),
        indices=(*definition.indices[:position], phase, *definition.indices[position:]),
        domain=Domain.where(*constraints()) & Domain.box([Affine.of(phase)], [Affine.of(count)]),
    )
