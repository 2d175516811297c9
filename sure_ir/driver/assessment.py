"""What there is to say about one system under one schedule: its faces, legality and figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sure_ir import limits
from sure_ir.analysis.arrays import ArrayRequest, FixedArray, ProcessorArray, fixed_array, map_to_array
from sure_ir.analysis.normals import face_normals
from sure_ir.analysis.schedule import Schedule, Timing, check_tau, find_schedule, remark_on_flux
from sure_ir.analysis.schedule.formulas import latency_formula, work_formula
from sure_ir.analysis.uniformity import uniformity
from sure_ir.diagnostics import UsageError, remark
from sure_ir.dialects.model import Definition, System
from sure_ir.reference.figures import Figures, Timeline
from sure_ir.reference.graph import Graph
from sure_ir.reference.points import TooLarge

_GIVE_A_TAU = "give one with --tau, or use --schedule auto"


@dataclass(frozen=True)
class ScheduleRequest:
    kind: Literal["free", "linear", "auto"] | None = "free"
    """None, with a projection, is the system's own `tau` if it has one, else a search."""
    tau: tuple[int, ...] | None = None
    """In place of the system's own."""
    timing: Timing = "step"
    flux: bool = True
    projection: tuple[int, ...] | Literal["auto"] | None = None
    """The direction along which to make a processor array, if one is wanted."""


@dataclass(frozen=True)
class Assessment:
    system: System
    sizes: Mapping[str, int]
    """The values of the symbolic sizes, at which the figures are counted."""
    schedule: Schedule | None
    """None for the free schedule."""
    array: ProcessorArray | FixedArray | None = None
    simulated_cycles: int | None = None

    @property
    def kind(self) -> str:
        return self.schedule.kind if self.schedule else "free"

    @property
    def verdict(self) -> str:
        return self.schedule.verdict if self.schedule else "legal"

    @cached_property
    def uniformity(self) -> str:
        return uniformity(self.system)

    @cached_property
    def normals(self) -> list[tuple[Definition, tuple[int, ...] | None]]:
        """The input faces and then the output faces, each with its outward normal if it has one."""
        return sorted(face_normals(self.system), key=lambda pair: pair[0].is_output)

    @cached_property
    def time_vectors(self) -> list[tuple[str, tuple[str, ...]]]:
        """The variable and the time of each equation, if time has several dimensions."""
        if self.schedule is None or self.schedule.tau is not None:
            return []
        timed = zip(self.system.definitions, self.schedule.times, strict=True)
        return [(equation.target, tuple(map(str, time))) for equation, time in timed if time]

    @cached_property
    def concrete(self) -> System:
        """The system with its times, and with numbers for all its parameters."""
        timed = self.schedule.applied_to(self.system) if self.schedule else self.system
        return timed.specialized(self.sizes)

    @cached_property
    def timeline(self) -> Timeline | None:
        """When each value fires, legally or not. None if there are too many values to list."""
        try:
            graph = Graph(self.concrete, limits.FIGURE_VALUES)
        except TooLarge:
            return None
        return Timeline.scheduled(graph) if self.schedule else Timeline.free(graph)

    @cached_property
    def figures(self) -> Figures | None:
        return self.timeline.figures() if self.verdict == "legal" and self.timeline else None

    @cached_property
    def formulas(self) -> dict[str, str]:
        """Latency and work in the symbolic sizes, where they are polynomials."""
        if not self.system.symbols or self.verdict != "legal":
            return {}
        latency = latency_formula(self.system, self.schedule) if self.schedule else None
        formulas = {"latency": latency, "work": work_formula(self.system)}
        return {name: formula for name, formula in formulas.items() if formula is not None}


def assess(system: System, request: ScheduleRequest, sizes: Mapping[str, int]) -> Assessment:
    if request.projection is None:
        return Assessment(system, sizes, _schedule(system, request))
    if request.kind == "linear" and not (request.tau or system.tau):
        raise UsageError(
            "a linear schedule needs a tau, and this system has none", system.location, _GIVE_A_TAU
        )
    direction = None if request.projection == "auto" else request.projection
    array = ArrayRequest(direction, None, request.tau, request.kind == "auto", request.timing, request.flux)
    return assess_array(system, array, sizes, is_fixed=False)


def assess_array(
    system: System, request: ArrayRequest, sizes: Mapping[str, int], is_fixed: bool
) -> Assessment:
    """A fixed array is one to be built, with buffers and streams."""
    from sure_ir.passes.map_to_array import mappable, with_projection

    if not is_fixed:
        system = system.with_definitions(replace(d, time=None) for d in system.definitions)
    system = mappable(system, request, is_fixed)
    if request.projection is None and not request.searches(system):
        given = Assessment(system, sizes, request.schedule(system))
        if given.verdict != "legal":
            return given
    request = with_projection(system.specialized(sizes), request)
    assessment = Assessment(system, sizes, request.schedule(system))
    if assessment.verdict != "legal":
        return assessment
    if is_fixed:
        return replace(assessment, array=fixed_array("system", assessment.concrete, request))
    return replace(assessment, array=map_to_array(assessment.concrete, request.projection))


def _schedule(system: System, request: ScheduleRequest) -> Schedule | None:
    if request.kind == "free":
        return None
    if request.kind == "auto":
        schedule = find_schedule(system, request.timing, request.flux)
        remark_on_flux(system, schedule, request.flux)
        return schedule
    tau = request.tau or system.tau
    if tau is None:
        remark("this system declares no tau, so its schedule is the free one", system.location, _GIVE_A_TAU)
        return None
    return check_tau(system, tau, request.timing, request.flux)
