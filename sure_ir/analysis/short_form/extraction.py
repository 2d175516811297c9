"""Moving reductions out of a body, into variables of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.pipelining.family import at_all_sizes
from sure_ir.analysis.sets import DIM, Polyhedra, bounded
from sure_ir.analysis.short_form.reductions import extreme_of, identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System

Rule = Callable[[ex.Reduction, Place], ex.Expr]


def is_affine_at(names: frozenset[str], place: Place) -> bool:
    """Whether these are all indices and parameters, and none stands for the key of a lookup."""
    return names <= {*place.indices, *place.polyhedra.symbols}


def terms_of(reduction: ex.Reduction, place: Place) -> Place:
    """Where the term is evaluated."""
    indices = place.indices + reduction.axes
    points = place.points.add_dims(DIM, len(reduction.axes))
    return Place(place.polyhedra, indices, points.intersect(place.polyhedra.set(indices, reduction.range)))


def shadow(place: Place, kept: Iterable[str]) -> Place:
    """The points without the indices that are not among `kept`."""
    kept, points = set(kept), place.points
    for position in reversed(range(len(place.indices))):
        if place.indices[position] not in kept:
            points = points.project_out(DIM, position, 1)
    return Place(place.polyhedra, tuple(index for index in place.indices if index in kept), points.coalesce())


class Extraction:
    """A system whose reductions are being rewritten, and the variables that this adds."""

    def __init__(self, system: System, polyhedra: Polyhedra | None = None) -> None:
        self.system = system
        self.polyhedra = polyhedra or at_all_sizes(system)
        self.owner: Definition
        """The definition that is being rewritten."""
        self._taken = {*system.declared, *system.variables, *system.parameters}
        self._definitions: list[Definition] = []
        self._known: dict[tuple[ex.Expr, tuple[str, ...]], list[tuple[isl.Set, ex.Tap]]] = {}

    def rewritten(self, rule: Rule) -> System:
        """The system after `rule` has had each reduction, the inner ones first."""
        for definition in self.system.definitions:
            self.owner = definition
            if any(isinstance(node, ex.Reduction) for node in ex.walk(definition.body)):
                with bounded("simplify its reductions", definition.location):
                    body = self._visit(definition.body, Place.of(self.polyhedra, definition), rule, {})
                definition = replace(definition, body=body)
            self._definitions.append(definition)
        return self.system.with_definitions(sorted(self._definitions, key=lambda d: d.is_output))

    def _visit(self, node: ex.Expr, place: Place, rule: Rule, done: dict[ex.Expr, ex.Expr]) -> ex.Expr:
        if node not in done:
            if isinstance(node, ex.Reduction):
                term = self._visit(node.term, terms_of(node, place), rule, {})
                done[node] = rule(replace(node, term=term), place)
            elif isinstance(node, ex.If) and is_affine_at(node.condition.names, place):
                branches = zip(node.children, place.split(node.condition), strict=True)
                done[node] = node.with_children(tuple(self._visit(b, at, rule, {}) for b, at in branches))
            else:
                done[node] = node.with_children(
                    tuple(self._visit(c, place, rule, done) for c in node.children)
                )
        return done[node]

    def known(self, value: ex.Expr, place: Place) -> ex.Tap | None:
        """A variable with the indices of `place` that holds `value` all over it already."""
        declared = self._known.get((value, place.indices), ())
        return next((tap for points, tap in declared if self.polyhedra.is_subset(place.points, points)), None)

    def declare(self, role: str, place: Place, element: str) -> ex.Tap:
        """A new variable, named after its owner, at the point of `place` itself."""
        name = fresh_name(f"{self.owner.target}_{role}", self._taken)
        self._taken.add(name)
        return ex.Tap(name, variables(place.indices), self.owner.location, type=element)

    def remember(self, value: ex.Expr, place: Place, variable: ex.Tap) -> None:
        self._known.setdefault((value, place.indices), []).append((place.points, variable))

    def define(self, variable: ex.Tap, place: Place, body: ex.Expr) -> None:
        for part in place.points.coalesce().compute_divs().make_disjoint().get_basic_sets():
            if not self.polyhedra.is_empty(part.to_set()):
                domain = self.polyhedra.domain(part.to_set(), place.indices)
                self._definitions.append(
                    Definition(
                        "equation", variable.source, place.indices, domain, body, location=variable.location
                    )
                )

    def stored(self, role: str, value: ex.Expr, place: Place) -> ex.Expr:
        """A tap that gives `value` at `place`, from a variable with only the indices that it depends on."""
        place = shadow(place, value.names)
        if (tap := self.known(value, place)) is None:
            tap = self.declare(role, place, value.type)
            self.define(tap, place, value)
            self.remember(value, place, tap)
        return ex.convert(tap, value.type)

    def hoisted(self, reduction: ex.Reduction, place: Place) -> ex.Expr:
        """A reduction that several points of `place` share is computed once."""
        used = [index for index in place.indices if index in reduction.names]
        if (
            place.is_empty
            or place.map(variables(used)).intersect_params(self.polyhedra.context).is_injective()
        ):
            return reduction
        return self.stored(reduction.operator, reduction, place)

    def without_arg(self, reduction: ex.Reduction, place: Place) -> ex.Expr:
        """An `argmax` is the least index at which the term is the maximum, or is NaN."""
        terms, none = terms_of(reduction, place), ex.constant(-1, reduction.type)
        if terms.is_empty:
            return none
        term = reduction.term
        # Two evaluations of an unordered sum might differ, and then no term would equal the maximum.
        if any(not _is_exact(node) for node in ex.walk(term)):
            term = self.stored("term", term, terms)
        extreme = extreme_of(replace(reduction, term=term))
        best = self.stored(extreme.operator, extreme, shadow(terms, place.indices))
        index, never = (
            ex.IndexValue(Affine.of(reduction.axes[0]), type=reduction.type),
            identity("min", reduction.type),
        )
        if ex.is_float(term.type):
            never_but_nan: ex.Expr = ex.apply("select", ex.apply("ne", term, term), index, never)
        else:
            never_but_nan = never
        position = ex.apply("select", ex.apply("eq", term, best), index, never_but_nan)
        first = self.hoisted(replace(reduction, operator="min", term=position), place)
        has_terms: Domain = self.polyhedra.domain(
            shadow(terms, place.indices).points, place.indices, place.points
        )
        return ex.choose(has_terms, first, none)


def _is_exact(node: ex.Expr) -> bool:
    """Whether every lowering gives the same bits, whatever freedom it has."""
    if isinstance(node, ex.Apply):
        return not ex.is_float(node.type) or node.op in ("convert", "neg", "abs", "min", "max", "select")
    return not isinstance(node, ex.Reduction)
