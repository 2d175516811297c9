"""Rewriting and comparing bodies, knowing the points at which they are evaluated."""

from __future__ import annotations

from collections.abc import Callable, KeysView, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from sure_ir.analysis.accesses import with_axis
from sure_ir.analysis.sets import DIM, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.model import Definition, System

Case = tuple[isl.Set, ex.Expr]
_COSTLY = ("div", "sqrt", "rsqrt", *ex.TRANSCENDENTALS)
_CHEAP_OPERATIONS = 4


@dataclass(frozen=True)
class Place:
    """The points at which some part of a body is evaluated."""

    polyhedra: Polyhedra
    indices: tuple[str, ...]
    points: isl.Set

    @staticmethod
    def of(polyhedra: Polyhedra, definition: Definition) -> Place:
        return Place(polyhedra, definition.indices, polyhedra.set(definition.indices, definition.domain))

    @property
    def is_empty(self) -> bool:
        return self.polyhedra.is_empty(self.points)

    def within(self, points: isl.Set) -> Place:
        return replace(self, points=self.points.intersect(points))

    def split(self, condition: Domain) -> tuple[Place, Place]:
        inside = self.polyhedra.set(self.indices, condition)
        return self.within(inside), replace(self, points=self.points.subtract(inside))

    def steps(self, reduce: ex.Reduce) -> tuple[ex.Reduce, Place]:
        """Where the step is evaluated, and the reduction under an axis name that is free here."""
        if reduce.axis in (taken := (*self.indices, *self.polyhedra.symbols)):
            reduce = reduce.renamed(fresh_name(reduce.axis, taken))
        inner = (*self.indices, reduce.axis)
        return reduce, Place(
            self.polyhedra, inner, with_axis(self.polyhedra, self.points, inner, reduce.range)
        )

    def keys(self, lookup: ex.Lookup) -> tuple[ex.Lookup, Place]:
        """The same for the body of a lookup."""
        lookup = lookup.apart_from((*self.indices, *self.polyhedra.symbols))
        inner = (*self.indices, lookup.axis)
        return lookup, Place(
            self.polyhedra, inner, with_axis(self.polyhedra, self.points, inner, lookup.range)
        )

    def implies(self, *constraints: Constraint) -> bool:
        if all(constraint.value.is_constant for constraint in constraints):
            return all(constraint.holds({}) for constraint in constraints) or self.is_empty
        return self.polyhedra.is_subset(
            self.points, self.polyhedra.set(self.indices, Domain.where(*constraints))
        )

    def map(self, forms: Sequence[Affine]) -> isl.Map:
        return self.polyhedra.map(self.indices, forms).intersect_domain(self.points)

    def rewrite(self, root: ex.Expr, rule: Callable[[ex.Expr, Place], ex.Expr]) -> ex.Expr:
        """Apply `rule` to every node, operands first, dropping what is never evaluated."""
        done: dict[ex.Expr, ex.Expr] = {}

        def visit(node: ex.Expr) -> ex.Expr:
            if node not in done:
                done[node] = build(node)
            return done[node]

        def build(node: ex.Expr) -> ex.Expr:
            children: tuple[ex.Expr, ...]
            if isinstance(node, ex.If):
                inside, outside = self.split(node.condition)
                if inside.is_empty or outside.is_empty:
                    return visit(node.otherwise if inside.is_empty else node.then)
                children = inside.rewrite(node.then, rule), outside.rewrite(node.otherwise, rule)
            elif isinstance(node, ex.Reduce):
                node, steps = self.steps(node)
                if steps.is_empty:
                    return visit(node.seed)
                children = visit(node.seed), steps.rewrite(node.step, rule)
            elif isinstance(node, ex.Reduction):
                inner = (*self.indices, *node.axes)
                terms = self.points.add_dims(DIM, len(node.axes)).intersect(
                    self.polyhedra.set(inner, node.range)
                )
                children = (Place(self.polyhedra, inner, terms).rewrite(node.term, rule),)
            elif isinstance(node, ex.Lookup):
                node, keys = self.keys(node)
                children = (*map(visit, node.unconditional), keys.rewrite(node.body, rule))
            else:
                return rule(node.with_children(tuple(map(visit, node.children))), self)
            return rule(node.with_children(children), self)

        return visit(root)

    def agree(self, first: ex.Expr, second: ex.Expr) -> bool:
        """Whether the two are the same computation at all these points."""
        if first == second:
            return True
        for one, other in ((first, second), (second, first)):
            if isinstance(one, ex.If):
                branches = zip(self.split(one.condition), one.children, strict=True)
                return all(place.is_empty or place.agree(branch, other) for place, branch in branches)
        if type(first) is not type(second) or first.type != second.type:
            return False
        if isinstance(first, ex.Apply) and isinstance(second, ex.Apply):
            return first.op == second.op and all(map(self.agree, first.operands, second.operands))
        if isinstance(first, ex.Lookup) and isinstance(second, ex.Lookup):
            return first.with_children((second.key, *first.children[1:])) == second and self.agree(
                first.key, second.key
            )
        if isinstance(first, ex.IndexValue) and isinstance(second, ex.IndexValue):
            return self.implies(Constraint(first.index - second.index, is_equality=True))
        if isinstance(first, ex.Access) and isinstance(second, ex.Access) and first.source == second.source:
            pairs = zip(first.indices, second.indices, strict=True)
            return self.implies(*(Constraint(a - b, is_equality=True) for a, b in pairs))
        return False

    def merged(self, cases: Sequence[Case]) -> list[Case]:
        """Fewer cases, by letting one's expression serve where it agrees with another's."""
        result: list[Case] = []
        for points, value in cases:
            for n in reversed(range(len(result))):
                other_points, other = result[n]
                if self.within(points).agree(other, value):
                    value = other
                elif not self.within(other_points).agree(other, value):
                    continue
                points = points.union(other_points).coalesce()
                del result[n]
            result.append((points, value))
        return result

    def choice(self, cases: Sequence[Case]) -> ex.Expr:
        """One expression for disjoint cases that cover these points."""
        # The case that is hardest to describe goes last, where it needs no condition.
        ordered = sorted(cases, key=lambda case: case[0].n_basic_set())
        remaining, conditions = self.points, []
        for points, _ in ordered[:-1]:
            conditions.append(self.polyhedra.domain(points, self.indices, given=remaining))
            remaining = remaining.subtract(points)
        value = ordered[-1][1]
        for condition, (_, then) in reversed(list(zip(conditions, ordered, strict=False))):
            value = ex.choose(condition, then, value)
        return value

    def cases_of(self, tap: ex.Access, definitions: Sequence[Definition]) -> list[tuple[isl.Set, Definition]]:
        """The definitions that `tap` lands on, each with the points from which it does."""
        landed = []
        for definition in definitions:
            inside = self.split_off(definition.domain.substitute(definition.at(tap.indices)))
            if not self.polyhedra.is_empty(inside):
                landed.append((inside, definition))
        return landed

    def split_off(self, condition: Domain) -> isl.Set:
        return self.points.intersect(self.polyhedra.set(self.indices, condition))

    def expand(self, tap: ex.Access, landed: Sequence[tuple[isl.Set, Definition]]) -> list[Case]:
        """The bodies that a tap stands for."""
        return self.merged([(points, ex.substitute(d.body, d.at(tap.indices))) for points, d in landed])


def variable_sources(system: System) -> dict[str, KeysView[str]]:
    """The variables that each variable taps, in the order written."""
    return {
        name: dict.fromkeys(tap.source for tap in ex.taps(*(d.body for d in definitions))).keys()
        for name, definitions in system.variables.items()
    }


def is_cheap(body: ex.Expr) -> bool:
    """Whether a body that reads no variable is better computed again than kept."""
    nodes = list(ex.walk(body))
    operations = [node.op for node in nodes if isinstance(node, ex.Apply) and node.op != "convert"]
    return (
        not any(isinstance(node, ex.Tap | ex.Reduce | ex.Lookup) for node in nodes)
        and len(operations) <= _CHEAP_OPERATIONS
        and not any(op in _COSTLY for op in operations)
    )


def simplified(polyhedra: Polyhedra, definition: Definition) -> Definition:
    """Without the conditions and bounds that the domain settles."""
    if not any(isinstance(node, ex.If | ex.Reduce) for node in ex.walk(definition.body)):
        return definition
    return replace(definition, body=Place.of(polyhedra, definition).rewrite(definition.body, _simplify))


def _simplify(node: ex.Expr, place: Place) -> ex.Expr:
    if isinstance(node, ex.If):
        points = place.polyhedra.set(place.indices, node.condition)
        return ex.choose(place.polyhedra.domain(points, place.indices, given=place.points), *node.children)
    if isinstance(node, ex.Reduce):
        return replace(node, starts=_decisive(node.starts, 1, place), stops=_decisive(node.stops, -1, place))
    return node


def _decisive(bounds: tuple[Affine, ...], sign: int, place: Place) -> tuple[Affine, ...]:
    """The bounds that are somewhere the greatest, or with a `sign` of -1 the least."""
    kept = list(dict.fromkeys(bounds))
    for bound in list(kept):
        if any(other != bound and place.implies(Constraint((other - bound) * sign)) for other in kept):
            kept.remove(bound)
    return tuple(kept)
