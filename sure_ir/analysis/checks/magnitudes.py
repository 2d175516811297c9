"""No index expression outgrows the integers in which a machine computes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from sure_ir import limits
from sure_ir.analysis.geometry import Geometry
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import DIM, PARAM
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition

_USUAL_REACH = 2**20


def check_magnitudes(geometry: Geometry) -> None:
    if oversized := _first_oversized(geometry):
        definition, form = oversized
        symbols = geometry.system.symbols
        raise SureError(
            f"the index expression {form} can pass 2^{limits.INDEX_VALUE.bit_length() - 1}, "
            "and indices are computed in 64 bits",
            definition.location,
            "use smaller factors or bounds"
            + (f", or fix a size with -D {symbols[0]}=..." if symbols else ""),
        )


def _first_oversized(geometry: Geometry) -> tuple[Definition, Affine] | None:
    """A form whose terms can add up to more than the limit.

    A form may be computed outside its own definition, as in a guard, so all points of the system count.
    """
    system = geometry.system
    forms = {
        form.substitute(geometry.values): definition
        for definition in reversed(system.definitions)
        for form in _forms(definition, system.domain_of(definition))
    }

    def oversized(reach: Mapping[str, int]) -> tuple[Definition, Affine] | None:
        # Sizes, and the axes of lookups, are no larger than this.
        reach = {name: limits.MAGNITUDE for form in forms for name in form.names} | dict(reach)
        return next(
            ((forms[form], form) for form in reversed(forms) if form.peak(reach) > limits.INDEX_VALUE), None
        )

    # One question settles most systems, where the exact reach takes two integer programs for each index.
    domains = dict.fromkeys(map(system.domain_of, system.definitions))
    sides = (
        Constraint(sign + _USUAL_REACH) for index in variables(system.indices) for sign in (index, -index)
    )
    usual = geometry.set(system.indices, Domain.where(*sides))
    if not oversized(dict.fromkeys(system.indices, _USUAL_REACH)) and all(
        geometry.set(system.indices, domain).is_subset(usual) for domain in domains
    ):
        return None
    reach = dict.fromkeys(system.indices, 0)
    for domain in domains:
        for index, farthest in zip(system.indices, _reach(geometry, domain), strict=False):
            reach[index] = max(reach[index], farthest)
    return oversized(reach)


def _reach(geometry: Geometry, domain: Domain) -> Iterator[int]:
    """The greatest magnitude of each index at any size. Nothing if there is no point."""
    system = geometry.system
    sizes = Domain.where(*(Constraint(-size + limits.MAGNITUDE) for size in variables(system.symbols)))
    points = geometry.set(system.indices, domain & sizes)
    points = points.project_out(PARAM, 0, points.dim(PARAM))
    if not points.is_empty():
        for n in range(points.dim(DIM)):
            yield max(-minimum(points, n).to_python(), maximum(points, n).to_python())


def _forms(definition: Definition, domain: Domain) -> Iterator[Affine]:
    yield from definition.subscripts
    yield from (constraint.value for constraint in domain.constraints())
    for node in ex.walk(definition.body):
        if isinstance(node, ex.Access):
            yield from node.indices
        elif isinstance(node, ex.IndexValue):
            yield node.index
        elif isinstance(node, ex.If):
            yield from (constraint.value for constraint in node.condition.constraints())
