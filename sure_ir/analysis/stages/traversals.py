"""Turns what a method says of its order and storage into a loop plan, which can then be proved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.checks.coverage import check_disjoint, check_taps
from sure_ir.analysis.geometry import Geometry, spell, when
from sure_ir.analysis.planning.verification import plan_faults
from sure_ir.analysis.sets import Polyhedra
from sure_ir.analysis.stages.bounds import bounding_box
from sure_ir.analysis.stages.methods import Traversal, Visit
from sure_ir.analysis.stages.structure import may_regroup
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Storage, System, Tensor


def traversal_faults(system: System, traversal: Traversal, fast_math: bool) -> Iterator[SureError]:
    """Each point and each step must be visited once, after all that it reads, and find that still stored.

    Use it within `effort`.
    """
    plan = _Plan(system, traversal)
    for position, definition in enumerate(system.definitions):
        visits = [visit for visit in traversal.visits if visit.definition == position]
        for node in dict.fromkeys(visit.reduction for visit in visits if visit.reduction):
            steps, definition = plan.with_chain(definition, node, may_regroup(node, fast_math))
            yield from plan.visit(steps, [visit for visit in visits if visit.reduction == node])
        yield from plan.visit(definition, [visit for visit in visits if not visit.reduction])
    yield from plan_faults(replace(system, definitions=tuple(plan.definitions), storage=tuple(plan.storage)))


def omissions(system: System, planned: System) -> Iterator[SureError]:
    """For a method that rewrites the equations: `planned` must write the elements that `system` does.

    Each of its taps must also read just one definition. Use it within `effort`.
    """
    polyhedra = Polyhedra.of(system)
    for tensor in system.outputs:
        wanted, written = (_written(polyhedra, own, tensor) for own in (system, planned))
        for words, elements in (("never computes", wanted - written), ("overwrites", written - wanted)):
            if not polyhedra.is_empty(elements):
                yield _fault(f"{words} {{}}", tensor.name, system.location, polyhedra.sample(elements))
    try:
        check_disjoint(geometry := Geometry(planned))
        check_taps(geometry)
    except SureError as fault:
        yield fault


def _written(polyhedra: Polyhedra, system: System, tensor: Tensor) -> isl.Set:
    elements = polyhedra.set([f"element {n}" for n in range(len(tensor.extents))], Domain(()))
    for own in (own for own in system.of_kind("output") if own.target == tensor.name):
        elements |= polyhedra.map(own.indices, own.subscripts, own.domain).range()
    return elements


def _fault(
    words: str, name: str, location: Location | None, sample: tuple[tuple[int, ...], dict[str, int]]
) -> SureError:
    point, sizes = sample
    return SureError(f"it {words.format(name + spell(point))}{when(sizes)}", location)


class _Plan:
    def __init__(self, system: System, traversal: Traversal) -> None:
        self._polyhedra = Polyhedra.of(system)
        self._taken = {*system.variables, *system.tensors}
        self._length = max((len(visit.order) for visit in traversal.visits), default=0)
        self.definitions: list[Definition] = []
        self.storage = list(traversal.storage)

    def with_chain(self, owner: Definition, node: ex.Reduce, is_free: bool) -> tuple[Definition, Definition]:
        """A variable for the steps of a reduction, and `owner` reading that. They keep every access.

        If it `is_free` of any order, no step waits for another.
        """
        name = fresh_name(f"{owner.target}_over_{node.axis}", self._taken)
        self._taken.add(name)
        axis, indices = Affine.of(node.axis), (*owner.indices, node.axis)

        def value_at(position: Affine) -> ex.Expr:
            return ex.Tap(name, (*variables(owner.indices), position), owner.location, type=node.type)

        before = ex.choose(node.range.substitute({node.axis: axis - 1}), value_at(axis - 1), node.seed)
        zero = ex.Const(0, type=node.type)
        body, domain = node.step_at(axis, zero if is_free else before), owner.domain & node.range
        steps = Definition("equation", name, indices, domain, body, location=owner.location)
        points = self._polyhedra.set(indices, domain)
        if self._polyhedra.is_empty(points):
            return steps, owner
        box = bounding_box(self._polyhedra, points)
        cell = tuple(index - start for index, (start, _) in zip(variables(indices), box, strict=True))
        self.storage.append(Storage(name, indices, cell, tuple(stop - start for start, stop in box)))
        has_steps = Domain.where(*(Constraint(b - a - 1) for a in node.starts for b in node.stops))
        waiting = replace(node, seed=node.seed if is_free else zero, step=value_at(axis))
        result = ex.choose(has_steps, waiting, node.seed)
        return steps, replace(
            owner, body=ex.rewrite(owner.body, lambda part: result if part == node else part)
        )

    def visit(self, definition: Definition, visits: Sequence[Visit]) -> Iterator[SureError]:
        polyhedra = self._polyhedra
        whole = left = polyhedra.set(definition.indices, definition.domain)
        for visit in visits:
            points = whole.intersect(polyhedra.set(definition.indices, visit.where))
            if polyhedra.is_empty(points):
                continue
            if not polyhedra.is_empty(again := points.subtract(left)):
                yield _fault(
                    "computes {} twice", definition.target, definition.location, polyhedra.sample(again)
                )
            left = left.subtract(points)
            # Points that the order does not tell apart must be free to run in any order.
            order = (
                *visit.order,
                *[Affine()] * (self._length - len(visit.order)),
                *variables(definition.indices),
            )
            parallel = (*visit.parallel, *range(self._length, len(order)))
            self.definitions.append(
                replace(definition, domain=definition.domain & visit.where, order=order, parallel=parallel)
            )
        if not polyhedra.is_empty(left):
            yield _fault("never computes {}", definition.target, definition.location, polyhedra.sample(left))
