"""Where and when each input enters the array, and each output leaves it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.arrays.result import Port
from sure_ir.analysis.geometry import Piece, Point
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.dialects.constraints import upright


def input_ports(placement: Placement) -> Iterator[Port]:
    """A value enters the processor that reads it, in the cycle in which it does."""
    geometry = placement.geometry
    wanted: dict[str, dict[tuple[Point, Affine], isl.Set]] = {}
    for piece in (piece for piece in geometry.pieces if piece.definition.kind == "equation"):
        for site in (site for site in piece.sites if isinstance(site.access, ex.Tap)):
            source, vector = site.access.source, placement.vector(site.access)
            read = site.touched.range()
            if source in geometry.equations:
                read = read.subtract(geometry.equations[source].near(read))
            key = vector, placement.cycle(piece.definition.target, _reader(placement, vector))
            uses = wanted.setdefault(source, {})
            uses[key] = read.union(uses.get(key, read))
    for face in (piece for piece in geometry.pieces if piece.definition.kind == "input"):
        for (vector, cycle), read in wanted.get(face.definition.target, {}).items():
            processor = placement.processor(_reader(placement, vector))
            port = Port(face.definition, (), face.definition.target, processor, cycle, vector=vector)
            yield from _at(placement, port, face.points.intersect(read))


def output_ports(placement: Placement) -> Iterator[Port]:
    """A value leaves the processor that computes it, in the cycle in which it does."""
    for face in placement.geometry.pieces:
        if face.definition.is_output:
            yield from _taps_of(placement, face)


def _taps_of(placement: Placement, face: Piece) -> Iterator[Port]:
    for site in (site for site in face.sites if isinstance(site.access, ex.Tap)):
        source, target = site.access.source, placement.target(site.access)
        port, passing = Port(face.definition, (), source, None, None, tap=site.access), face.points
        if cover := placement.geometry.equations.get(source):
            computed = site.relation.intersect_range(cover.points).domain()
            leaving = replace(
                port, processor=placement.processor(target), cycle=placement.cycle(source, target)
            )
            yield from _at(placement, leaving, computed)
            passing = passing.subtract(computed)
        yield from _at(placement, port, passing)


def _reader(placement: Placement, vector: Point) -> list[Affine]:
    return [index + entry for index, entry in zip(placement.here, vector, strict=True)]


def _at(placement: Placement, port: Port, points: isl.Set) -> Iterator[Port]:
    """`port` on each convex part of `points`, in as few indices as will do."""
    geometry, face = placement.geometry, port.face
    named = [*face.subscripts, *(form for read in ex.reads(face.body) for form in read.indices)]
    # The indices of the tensor's element are the last to go.
    kept = [index for index in face.indices if any(index in form.names for form in named)]
    order = [index for index in face.indices if index not in kept] + kept[::-1]
    for part in points.coalesce().compute_divs().make_disjoint().get_basic_sets():
        for piece in geometry.polyhedra.domain(part.to_set().detect_equalities(), face.indices).pieces:
            conjunction = tuple(upright(constraint, face.indices) for constraint in piece)
            if port.processor is None or port.cycle is None:
                yield replace(port, points=conjunction)
                continue
            values = _solved(conjunction, order)
            yield replace(
                port,
                points=conjunction,
                processor=tuple(form.substitute(values) for form in port.processor),
                cycle=port.cycle.substitute(values),
                span=placement.span(port.cycle, part.to_set()),
            )


def _solved(conjunction: Conjunction, order: list[str]) -> dict[str, Affine]:
    """For each equality, the first index in `order` that it can be solved for."""
    values: dict[str, Affine] = {}
    for zero in (c.value for c in conjunction if c.is_equality and c.value.is_linear):
        rest = zero.substitute(values)
        if index := next((name for name in order if abs(rest.coefficient(name)) == 1), None):
            value = {index: Affine.of(index) - rest * rest.coefficient(index)}
            values = {name: form.substitute(value) for name, form in values.items()} | value
    return values
