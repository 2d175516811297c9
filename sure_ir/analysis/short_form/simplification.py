"""From the short form to the lean form, with reductions that share terms turned into recurrences."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

import islpy as isl

from sure_ir.analysis.bodies import Place, variable_sources
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.graphs import components
from sure_ir.analysis.schedule.formulas import count_formula
from sure_ir.analysis.sets import DIM, bounded
from sure_ir.analysis.short_form.extraction import Extraction, shadow, terms_of
from sure_ir.analysis.short_form.reductions import STEPS, identity, with_reduce_nodes
from sure_ir.analysis.short_form.reuse import find_reuse
from sure_ir.analysis.short_form.variables import with_direct_outputs, with_variables
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import System

_DEEPEST = 4
"""How many recurrences one reduction may become, one inside another."""


@dataclass(frozen=True)
class Saving:
    """How many terms a reduction has as written, and how many are computed: numbers, or formulas in sizes."""

    tensor: str
    operator: str
    location: Location | None
    before: str
    after: str

    def __str__(self) -> str:
        place = f"line {self.location.line}: " if self.location else ""
        costs = f"{self.before} terms as written, {self.after} after simplification"
        return f"{place}the {self.operator} in {self.tensor} costs {costs}"


def expanded(system: System, has_f64: bool = True, has_inverse: bool = True) -> System:
    """A checked short-form system in the lean form, but for the fills of its inputs.

    A running sum or product of f32 is kept in f64, where the target has that, to stay accurate however long.
    Without `has_inverse`, a sum over a window stays one.
    """
    return with_direct_outputs(_simplified(system, has_f64, has_inverse)[0])


def savings(system: System) -> list[Saving]:
    """One for each reduction of a short-form system that `expanded` computes in fewer terms."""
    if not system.is_short:
        return []
    lean, simplifier = _simplified(system, True, True)
    with bounded("count", system.location):
        return [
            Saving(
                tensor, reduction.operator, reduction.location, _count(lean, [before]), _count(lean, after)
            )
            for tensor, reduction, before, after in simplifier.records
        ]


def _simplified(system: System, has_f64: bool, has_inverse: bool) -> tuple[System, _Simplifier]:
    plain = with_variables(system.specialized())
    simplifier = _Simplifier(plain, has_f64, has_inverse, is_cautious=False)
    lean = with_reduce_nodes(simplifier.rewritten(simplifier.rule))
    if simplifier.may_have_cycle and not _is_acyclic(lean):
        simplifier = _Simplifier(plain, has_f64, has_inverse, is_cautious=True)
        lean = with_reduce_nodes(simplifier.rewritten(simplifier.rule))
    return lean, simplifier


def _is_acyclic(system: System) -> bool:
    try:
        return check_system(system)
    except SureError:
        return False


class _Simplifier(Extraction):
    def __init__(self, system: System, has_f64: bool, has_inverse: bool, is_cautious: bool) -> None:
        """A result that takes terms off depends on terms that are not its own, which can close a cycle."""
        super().__init__(system)
        self._has_f64, self._has_inverse, self._is_cautious = has_f64, has_inverse, is_cautious
        sources = variable_sources(system)
        groups = components({name: needs & sources.keys() for name, needs in sources.items()})
        self._recursive = {name for group in groups for name in group if not sources[name].isdisjoint(group)}
        self.may_have_cycle = False
        self.records: list[tuple[str, ex.Reduction, isl.Set, list[isl.Set]]] = []
        self._computed: list[isl.Set] = []

    def rule(self, reduction: ex.Reduction, place: Place) -> ex.Expr:
        if reduction.operator.startswith("arg"):
            return self.without_arg(reduction, place)
        self._computed = []
        value = self._reused(reduction, place, _DEEPEST)
        if value is not reduction and self._computed:
            self.records.append(
                (self.owner.target, reduction, terms_of(reduction, place).points, self._computed)
            )
        return value

    def _reused(self, reduction: ex.Reduction, place: Place, depth: int) -> ex.Expr:
        own = shadow(place, reduction.names)
        if known := self.known(reduction, own):
            return ex.convert(known, reduction.type)
        is_risky = self.owner.target in self._recursive and bool(ex.taps(reduction.term))
        # Only integers can be taken off again exactly.
        is_exact = self._has_inverse and reduction.operator == "sum" and not ex.is_float(reduction.type)
        reuse = (
            find_reuse(reduction, own, is_exact and not (is_risky and self._is_cautious)) if depth else None
        )
        if reuse is None:
            self._computed.append(terms_of(reduction, own).points)
            return self.hoisted(reduction, place)
        self.may_have_cycle |= is_risky and bool(reuse.removed)
        is_widened = self._has_f64 and reduction.type == "f32" and reduction.operator in ("sum", "prod")
        result = self.declare(reduction.operator, own, "f64" if is_widened else reduction.type)
        before = replace(result, indices=reuse.back(own.indices))
        followers = own.within(own.points.apply(own.map(before.indices).reverse()))
        leaders = replace(own, points=own.points.subtract(followers.points).coalesce())
        added, removed = (
            [ex.convert(self._slab(slab, followers, depth - 1), result.type) for slab in slabs]
            for slabs in (reuse.added, reuse.removed)
        )
        # The slabs are combined first, so that one operation leads from each result to the next.
        step = partial(ex.apply, STEPS[reduction.operator])
        change = reduce(step, added) if added else ex.constant(0, result.type)
        value = step(before, reduce(partial(ex.apply, "sub"), removed, change))
        self.define(result, leaders, ex.convert(self._reused(reduction, leaders, depth - 1), result.type))
        self.define(result, followers, value)
        self.remember(reduction, own, result)
        return ex.convert(result, reduction.type)

    def _slab(self, slab: ex.Reduction, place: Place, depth: int) -> ex.Expr:
        """Its value, without the axis that an equality fixes."""
        planes = (constraint.value for constraint in slab.range.constraints() if constraint.is_equality)
        for plane, axis in ((plane, axis) for plane in planes for axis in slab.axes):
            if abs(factor := plane.coefficient(axis)) == 1 and not plane.divides(axis):
                values = {axis: Affine.of(axis) - plane * factor}
                axes = tuple(other for other in slab.axes if other != axis)
                slab = replace(
                    slab,
                    axes=axes,
                    range=slab.range.substitute(values),
                    term=ex.substitute(slab.term, values),
                )
                return self._slab(slab, place, depth)
        if slab.axes:
            return self._reused(slab, place, depth)
        inside = place.split(slab.range)[0]
        self._computed.append(inside.points)
        condition: Domain = self.polyhedra.domain(inside.points, place.indices, given=place.points)
        return ex.choose(condition, slab.term, identity(slab.operator, slab.type))


def _count(system: System, sets: list[isl.Set]) -> str:
    """How many points the sets have in all. If no polynomial says so, the order of that."""
    rank = max(points.dim(DIM) for points in sets) + 1
    tagged = []
    for tag, points in enumerate(sets):
        for position in range(points.dim(DIM), rank):
            points = points.add_dims(DIM, 1).fix_val(DIM, position, isl.Val(tag))
        tagged.append(points)
    formula = count_formula(system, reduce(isl.Set.union, tagged))
    if formula is None:
        degree = max(map(_dimension, sets))
        return "O(n)" if degree == 1 else f"O(n^{degree})"
    return f"{int(formula):,}" if formula.isdigit() else formula


def _dimension(points: isl.Set) -> int:
    planes = (c for c in points.affine_hull().remove_divs().get_constraints() if c.is_equality())
    return int(points.dim(DIM)) - sum(plane.involves_dims(DIM, 0, points.dim(DIM)) for plane in planes)
