"""The array of a scheduled system, along a given direction or the best one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from sure_ir import limits
from sure_ir.analysis.arrays.obstacles import dependences_in_the_way, describe_conflict
from sure_ir.analysis.arrays.placement import Placement
from sure_ir.analysis.arrays.ports import input_ports, output_ports
from sure_ir.analysis.arrays.result import ProcessorArray
from sure_ir.analysis.geometry import Geometry, Point, spell, when
from sure_ir.analysis.schedule import Schedule, Timing, find_schedule, remark_on_flux
from sure_ir.analysis.schedule.linear import Space, copied_variables, linear_schedule
from sure_ir.analysis.schedule.search import best_linear
from sure_ir.analysis.sets import bounded
from sure_ir.analysis.uniformity import classify_taps
from sure_ir.analysis.vectors import dot, primitive
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System

_NOMINAL_SIZE = 32
"""Directions are compared with each symbolic size at this value."""
_ALL_DIAGONALS_RANK = 4
"""Above it there are too many diagonals to try: 3^rank / 2."""


def check_mappable(system: System, projection: Sequence[int] | None) -> None:
    """Refuse what no schedule could make into an array."""
    if system.is_lean:
        raise SureError(
            "the lean form has no array, as each of its variables has its own indices",
            system.location,
            "map the system before the passes that make it lean",
        )
    if projection is not None:
        _check_projection(system, projection)
    for each in classify_taps(system):
        if each.kind != "uniform":
            raise SureError(
                f"an array needs a uniform system, but the tap {each.tap} in '{each.equation.target}' "
                f"is not uniform: {each.reason}",
                each.tap.location or each.equation.location,
                "sure-opt --uniformize turns such taps into pipelines, and -t sure prints the result",
            )


def _check_projection(system: System, projection: Sequence[int]) -> None:
    rank = len(system.indices)
    example = f"{'0,' * (rank - 1)}1 gives each line along {system.indices[-1]} one processor"
    if len(projection) != rank:
        message = f"the projection needs {rank} entries, for {spell(system.indices)}, not {len(projection)}"
        raise UsageError(message, system.location, example)
    if not any(projection):
        raise UsageError("the projection is a direction, so it cannot be all zeros", system.location, example)
    if any(abs(entry) > limits.COEFFICIENT for entry in projection):
        raise UsageError("the entries of the projection may be at most 2^31", system.location)


def schedule_for_array(
    system: System, projection: Point | None, timing: Timing = "step", flux: bool = True
) -> Schedule:
    """The best schedule that suits `projection`, or some projection. A `tau` of zeros suits none."""
    schedule = find_schedule(system, timing, flux, projection)
    if schedule.tau is not None and not any(schedule.tau):
        projection = next(directions(system))
        schedule = find_schedule(system, timing, flux, projection)
    remark_on_flux(system, schedule, flux, projection)
    return schedule


def place(system: System, projection: Sequence[int] | None = None) -> Placement:
    """`system` has its times. Without a `projection`, take the one that needs the fewest processors."""
    check_mappable(system, projection)
    with bounded("map to an array", system.location):
        geometry = Geometry(system)
        tau, offsets = _clock(geometry)
        direction = _best(system, tau, offsets) if projection is None else primitive(projection)
        placement = Placement(geometry, tau, offsets, direction)
        _check_delays(placement)
        if placement.period == 0 and geometry.equations:
            raise _collision(placement)
        return placement


def map_to_array(system: System, projection: Sequence[int] | None = None) -> ProcessorArray:
    """With a processor for each line of points."""
    return processor_array(place(system, projection))


def processor_array(placement: Placement) -> ProcessorArray:
    geometry = placement.geometry
    with bounded("map to an array", geometry.system.location):
        spans = [
            span
            for variable, cover in geometry.equations.items()
            if (span := placement.span(placement.cycle(variable, placement.here), cover.points))
        ]
        return ProcessorArray(
            placement.projection,
            placement.processor(placement.here),
            placement.period,
            placement.processors(),
            tuple(geometry.equations),
            placement.links(),
            tuple(input_ports(placement)),
            tuple(output_ports(placement)),
            span=(min(first for first, _ in spans), max(last for _, last in spans)) if spans else None,
            busy=None if geometry.system.symbols else placement.busy(),
            senders=None if geometry.system.symbols else placement.senders(),
        )


def _clock(geometry: Geometry) -> tuple[Point, dict[str, int]]:
    """The `tau` and the offsets that the times of the equations spell out."""
    system = geometry.system
    taus: list[Point] = []
    offsets: dict[str, int] = {}
    for equation in system.of_kind("equation"):
        time = [form.substitute(geometry.values) for form in equation.time or ()]
        if len(time) == 1:
            taus.append(tuple(map(time[0].coefficient, system.indices)))
            offset = offsets.setdefault(equation.target, time[0].constant)
            if time[0] == Affine.sum(zip(system.indices, taus[0], strict=True), offset):
                continue
        raise _not_linear(system, equation, time)
    return taus[0] if taus else (0,) * len(system.indices), offsets


def times_of(system: System) -> Schedule:
    """The schedule that the equations already have, which must be linear."""
    with bounded("map to an array", system.location):
        space = Space(system)
        tau, offsets = _clock(space)
        return linear_schedule(space, tau, {name: Affine.of(n) for name, n in offsets.items()}, "step")


def _not_linear(system: System, equation: Definition, time: Sequence[Affine]) -> SureError:
    has = f"has the time {spell(time)}" if time else "has no time"
    message = "an array needs a linear schedule, one tau with an offset for each variable, but "
    if conflict := dependences_in_the_way(system):
        last = conflict[-1]
        return SureError(
            f"{message}the tap {last.tap} in '{last.reader}' is in the way",
            last.tap.location or last.equation.location,
            f"there is none: {describe_conflict(conflict)}",
        )
    stepped = best_linear(Space(system), "step", flux=False)
    found = stepped or best_linear(Space(system), "cell", flux=False)
    rules = "" if stepped else " under cell timing (timing=cell, or --timing cell)"
    hint = f"the search{rules} finds one, such as tau = {list((found and found.tau) or ())}"
    return SureError(f"{message}'{equation.target}' {has}", equation.location, hint)


def _check_delays(placement: Placement) -> None:
    """Times in IR may have been written by hand."""
    copies = copied_variables(placement.geometry.system)
    for dependence in placement.geometry.dependences:
        delay = placement.link(dependence.reader, dependence.tap).delay
        if delay < (any(placement.vector(dependence.tap)) and dependence.source not in copies):
            raise SureError(
                f"the times are not legal: the tap {dependence.tap} would need a link of delay {delay}",
                dependence.tap.location or dependence.equation.location,
                "--assign-schedule gives legal ones",
            )


def _collision(placement: Placement) -> SureError:
    geometry, tau, direction = placement.geometry, placement.tau, placement.projection
    system = geometry.system
    message = (
        f"cannot project along {spell(direction)} under tau = {list(tau)}: tau.u = 0, "
        "so a processor would compute all its points in one cycle"
    )
    step = geometry.map(system.indices, (i + u for i, u in zip(placement.here, direction, strict=True)))
    for variable, cover in geometry.equations.items():
        if not (pairs := step.intersect_domain(cover.points).intersect_range(cover.points)).is_empty():
            one, other, sizes = geometry.sample_pair(pairs)
            cycle = dot(tau, one) + placement.offsets[variable]
            message += f", such as {variable}{spell(one)} and {variable}{spell(other)} in cycle {cycle}"
            message += when(sizes)
            break
    hint = "give another tau, or leave it to the search"
    if any(tau):
        best = _best(system, tau, placement.offsets)
        hint = f"{spell(best)} suits this tau; with no tau given, the search finds one for {spell(direction)}"
    return SureError(message, system.location, hint)


def _best(system: System, tau: Point, offsets: Mapping[str, int]) -> Point:
    """The fewest processors, then the shortest period, the shortest links and the fewest that move."""
    geometry = Geometry(system.specialized(dict.fromkeys(system.symbols, _NOMINAL_SIZE)))
    candidates = list(dict.fromkeys(directions(system)))

    def cost(direction: Point) -> tuple[int, ...]:
        placement = Placement(geometry, tau, offsets, direction)
        with bounded("map to an array", system.location):
            lengths = [max(map(abs, link.direction), default=0) for link in placement.links()]
            processors = int(placement.processors() or 0)
        return processors, placement.period, max(lengths, default=0), sum(map(bool, lengths))

    return min((u for u in candidates if dot(tau, u)), key=cost, default=candidates[0])


def directions(system: System) -> Iterator[Point]:
    """The axes, the last first; the diagonals; and the dependence vectors."""
    rank = len(system.indices)
    for count in range(1, (rank if rank <= _ALL_DIAGONALS_RANK else 2) + 1):
        for axes, signs in product(
            combinations(reversed(range(rank)), count), product((1, -1), repeat=count - 1)
        ):
            entries = dict(zip(axes, (*signs, 1), strict=True))
            yield tuple(entries.get(axis, 0) for axis in range(rank))
    yield from (primitive(each.vector) for each in classify_taps(system) if each.vector and any(each.vector))
