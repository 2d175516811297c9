"""Proof that generated loops run each point that needs code, and run it once."""

from __future__ import annotations

from collections.abc import Iterator

import islpy as isl

from sure_ir.analysis.accesses import with_axis
from sure_ir.analysis.dependences import Dataflow, without_identity
from sure_ir.analysis.planning.memory import Memory
from sure_ir.analysis.sets import Polyhedra
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.loops.nest import Guard, Loop, Nest, Statement


def coverage_faults(system: System, nest: Nest) -> Iterator[SureError]:
    flow, memory = Dataflow(system), Memory(system)
    everywhere = flow.polyhedra.set((), Domain()).intersect_params(flow.polyhedra.context)
    visits: dict[int, list[isl.Map]] = {}
    for definition, visit in _visits(flow.polyhedra, nest, (), everywhere):
        visits.setdefault(id(definition), []).append(visit)
    for position, definition in enumerate(system.definitions):
        if memory.is_idle(flow.polyhedra, definition):
            continue
        for words, points in _mismatches(flow.points[position], visits.get(id(definition), [])):
            if not points.is_empty():
                (point,), sizes = flow.witness((position,), points)
                yield SureError(f"the loops {words.format(point)}{sizes}", definition.location)


def _mismatches(needed: isl.Set, visits: list[isl.Map]) -> Iterator[tuple[str, isl.Set]]:
    left = needed
    for visit in visits:
        points = visit.range()
        yield "compute {}, which is not defined", points.subtract(needed)
        yield "compute {} twice", points.subtract(left)
        yield "compute {} twice", without_identity(visit.apply_range(visit.reverse())).domain().apply(visit)
        left = left.subtract(points)
    yield "never compute {}", left


def _visits(
    polyhedra: Polyhedra, nest: Nest, names: tuple[str, ...], iterations: isl.Set
) -> Iterator[tuple[Definition, isl.Map]]:
    """For each statement, from the iterations that reach it to the points that it computes."""
    for node in nest:
        if isinstance(node, Statement):
            yield node.definition, polyhedra.map(names, node.point).intersect_domain(iterations)
        elif isinstance(node, Guard):
            condition = polyhedra.set(names, node.condition)
            # Nested guards multiply the pieces, and the proof compares those in pairs.
            yield from _visits(polyhedra, node.then, names, iterations.intersect(condition).coalesce())
            if node.otherwise:
                yield from _visits(
                    polyhedra, node.otherwise, names, iterations.subtract(condition).coalesce()
                )
        else:
            inner = (*names, node.name)
            yield from _visits(
                polyhedra, node.body, inner, with_axis(polyhedra, iterations, inner, _range(node))
            )


def _range(loop: Loop) -> Domain:
    index = Affine.of(loop.name)
    sides = [index - start for start in loop.starts] + [stop - 1 - index for stop in loop.stops]
    inside = Domain.where(*map(Constraint, sides))
    if loop.step == 1:
        return inside
    in_step = (
        (
            Constraint((index - start) % loop.step, is_equality=True),
            *(Constraint(start - s) for s in loop.starts),
        )
        for start in loop.starts
    )
    return inside & Domain(tuple(in_step))
