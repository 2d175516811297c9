"""Schedules of the form `tau.p` plus an offset: their figures, and what is wrong with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import islpy as isl

from sure_ir.analysis.geometry import Dependence, Geometry, Point, linear_form, spell, spell_at, when
from sure_ir.analysis.normals import describe_face, face_normals
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.schedule.result import Schedule, Timing
from sure_ir.analysis.sets import DIM, PARAM, bounded
from sure_ir.analysis.vectors import dot
from sure_ir.diagnostics import Diagnostic
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.expressions import Tap
from sure_ir.dialects.model import Definition, System


class Space(Geometry):
    """A system in the space of its own indices, which is where `tau` lives.

    A variable of the lean form may lack some of them. It stands at 0 along those.
    """

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.rank = len(system.indices)
        self.copies = copied_variables(system)

    def position(self, variable: str, point: Sequence[Affine]) -> list[Affine]:
        named = dict(zip(self.indices_of(variable), point, strict=True))
        return [named.get(index, Affine()) for index in self.system.indices]

    def embedding(self, variable: str) -> isl.Map:
        indices = self.indices_of(variable)
        return self.map(indices, self.position(variable, variables(indices)))

    @cached_property
    def distances(self) -> dict[Dependence, isl.Set]:
        """For each dependence, the differences of reader and target."""
        return {dependence: self.between(dependence).deltas() for dependence in self.dependences}

    def between(self, dependence: Dependence) -> isl.Map:
        """From the position that is read to the position that reads."""
        relation = dependence.relation
        if self.system.is_lean:
            relation = relation.apply_domain(self.embedding(dependence.reader))
            relation = relation.apply_range(self.embedding(dependence.source))
        return relation.reverse()

    @cached_property
    def flows(self) -> list[tuple[Definition, Point]]:
        """Each face that has a normal, with the direction in which its data crosses it."""
        return [
            (face, normal if face.is_output else tuple(-entry for entry in normal))
            for face, normal in face_normals(self.system)
            if normal
        ]

    def origin(self) -> isl.Set:
        """The distance of a tap that reads its own point."""
        return self.set((), Domain()).apply(self.map((), [Affine()] * self.rank))

    def flat(self, points: isl.Set) -> isl.Set:
        """With the symbolic sizes as the first dimensions."""
        return points.move_dims(DIM, 0, PARAM, 0, len(self.polyhedra.symbols))


def copied_variables(system: System) -> set[str]:
    """Those whose equations compute nothing, and only pass values on."""
    equations = system.of_kind("equation")
    return {e.target for e in equations} - {e.target for e in equations if not isinstance(e.body, Tap)}


def least_steps(space: Space, timing: Timing, dependence: Dependence) -> int:
    """For the reads of another point."""
    return 0 if timing == "broadcast" and dependence.source in space.copies else 1


def linear_schedule(space: Space, tau: Point, offsets: Mapping[str, Affine], timing: Timing) -> Schedule:
    """The times and the figures. It is not judged."""

    def time(equation: Definition) -> tuple[Affine]:
        position = space.position(equation.target, variables(equation.indices))
        terms = (index * factor for index, factor in zip(position, tau, strict=True))
        return (sum(terms, Affine()) + offsets.get(equation.target, 0),)

    times = tuple(time(d) if d.kind == "equation" else None for d in space.system.definitions)
    slacks, firsts, lasts = [], [], []
    for dependence in space.dependences:
        with bounded("schedule", dependence.equation.location):
            distances = space.flat(space.distances[dependence])
            lead = offsets.get(dependence.reader, Affine()) - offsets.get(dependence.source, 0)
            factors = [*map(lead.coefficient, space.polyhedra.symbols), *tau]
            slacks.append(minimum(distances, linear_form(distances.get_space(), factors, lead.constant)))
    for piece, forms in zip(space.pieces, times, strict=True):
        if forms and not space.polyhedra.symbols and not piece.points.is_empty():
            with bounded("schedule", piece.definition.location):
                factors = list(map(forms[0].coefficient, piece.definition.indices))
                form = linear_form(piece.points.get_space(), factors, forms[0].constant)
                firsts.append(minimum(piece.points, form).to_python())
                lasts.append(maximum(piece.points, form).to_python())
    has_least = slacks and all(slack.is_int() for slack in slacks)
    return Schedule(
        times,
        tau,
        {variable: offset for variable, offset in offsets.items() if offset != Affine()},
        timing,
        min_slack=min(slack.to_python() for slack in slacks) if has_least else None,
        latency=None if space.polyhedra.symbols else max(lasts) - min(firsts) + 1 if firsts else 0,
        against_flux=tuple(face for face, flow in space.flows if dot(tau, flow) <= 0),
    )


def judge(space: Space, tau: Point, timing: Timing, flux: bool) -> Schedule:
    """A plain `tau`, held to flux and then to the dependences."""
    schedule = linear_schedule(space, tau, {}, timing)
    if flux and schedule.against_flux:
        return replace(schedule, verdict="flux", fault=_flux_fault(space, tau, schedule.against_flux[0]))
    for dependence in space.dependences:
        with bounded("schedule", dependence.equation.location):
            if fault := _dependence_fault(space, tau, timing, dependence):
                return replace(schedule, verdict="dependence", fault=fault)
    return schedule


def _flux_fault(space: Space, tau: Point, face: Definition) -> Diagnostic:
    flow = next(flow for other, flow in space.flows if other is face)
    normal = flow if face.is_output else tuple(-entry for entry in flow)
    message = (
        f"tau = {list(tau)} goes against the flux of {describe_face(face)}: its normal is {spell(normal)}, "
        f"and tau.n = {dot(tau, normal)} must be {'positive' if face.is_output else 'negative'}"
    )
    if not (points := space.points(face)).is_empty():
        point, sizes = space.polyhedra.sample(points)
        inner = tuple(p - n for p, n in zip(point, normal, strict=True))
        message += (
            f"; {spell_at(face.indices, point)} on the face, at time {dot(tau, point)}, is no "
            f"{'later' if face.is_output else 'earlier'} than {spell(inner)}, a step inwards, "
            f"at time {dot(tau, inner)}{when(sizes)}"
        )
    return Diagnostic("error", message, face.location)


def _dependence_fault(space: Space, tau: Point, timing: Timing, dependence: Dependence) -> Diagnostic | None:
    distances = space.distances[dependence]
    slack = linear_form(distances.get_space(), tau, -least_steps(space, timing, dependence))
    too_short = distances.intersect(slack.neg_basic_set().to_set())
    if timing != "step":
        too_short = too_short.subtract(space.origin())
    if too_short.is_empty():
        return None
    reader, source = dependence.reader, dependence.source
    pairs = space.embedding(source).apply_range(too_short.translation())
    pairs = pairs.apply_range(space.embedding(reader).reverse()).reverse()
    point, target, sizes = space.sample_pair(dependence.relation.intersect(pairs))

    def fires(variable: str, at: Point) -> str:
        position = space.position(variable, [Affine.of(value) for value in at])
        return f"{variable}{spell(at)} at time {dot(tau, [form.constant for form in position])}"

    message = (
        f"tau = {list(tau)} breaks the dependence of the tap {dependence.tap}: {fires(reader, point)} "
        f"reads {fires(source, target)}, which must be at least one step earlier{when(sizes)}"
    )
    return Diagnostic("error", message, dependence.tap.location or dependence.equation.location)
