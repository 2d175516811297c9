"""Judging the user's `tau`, and choosing a schedule for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sure_ir import limits
from sure_ir.analysis.checks.cycles import knots
from sure_ir.analysis.geometry import Point, spell, when
from sure_ir.analysis.normals import describe_face
from sure_ir.analysis.schedule.linear import Space, judge
from sure_ir.analysis.schedule.multidimensional import affine_times
from sure_ir.analysis.schedule.result import Schedule, Timing
from sure_ir.analysis.schedule.search import best_linear
from sure_ir.analysis.sets import EffortError, bounded
from sure_ir.diagnostics import SureError, UsageError, remark
from sure_ir.dialects.model import System

_WITHOUT_FLUX = "with flux off (flux=false, or --no-flux)"
_WITH_CELLS = "under cell timing (timing=cell, or --timing cell)"
_WITH_WIRES = "where copies are wires (timing=broadcast, or --timing broadcast)"
_SEARCH = "the search (search=true, or --schedule auto)"
_REFERENCE = "the reference back end needs no schedule: use sure-run --backend reference"


def check_tau(system: System, tau: Sequence[int], timing: Timing = "step", flux: bool = True) -> Schedule:
    """Hold `tau` to flux, then to the dependences. An illegal one comes back with its `fault`."""
    if len(tau) != len(system.indices):
        raise UsageError(
            f"tau needs {len(system.indices)} entries, for {spell(system.indices)}, not {len(tau)}",
            system.location,
        )
    if any(abs(entry) > limits.COEFFICIENT for entry in tau):
        raise UsageError("the entries of tau may be at most 2^31", system.location)
    with bounded("schedule", system.location):
        space = Space(system)
        schedule = judge(space, tuple(tau), timing, flux)
        if schedule.fault is None:
            return schedule
        try:
            hint = _alternative(space, timing, flux) + _excuse(space, tuple(tau), timing, flux)
        except EffortError:
            hint = f"try {_SEARCH}"
    return replace(schedule, fault=replace(schedule.fault, hint=hint))


def find_schedule(
    system: System, timing: Timing = "step", flux: bool = True, across: Point | None = None
) -> Schedule:
    """The best `tau` with offsets, else times of several dimensions. Faces against flux get a remark.

    With `across`, the direction of a projection, `tau.across` is not 0.
    """
    with bounded("schedule", system.location):
        space = Space(system)
        schedule = _best(space, timing, flux, across)
        if schedule is None:
            raise _no_schedule(space)
    for face in schedule.against_flux if flux else ():
        remark(
            f"tau = {list(schedule.tau or ())} goes against the flux of {describe_face(face)}; "
            f"no legal tau {'that suits the projection ' if across else ''}agrees with more of the faces",
            face.location,
        )
    return schedule


def remark_on_flux(system: System, schedule: Schedule, flux: bool, across: Point | None = None) -> None:
    """Say what `schedule`, from the search, loses by following the faces."""
    if not flux or schedule.latency is None:
        return
    with bounded("schedule", system.location):
        free = best_linear(Space(system), schedule.timing, flux=False, across=across)
    if free and free.latency is not None and free.latency < schedule.latency:
        face = next(face for face in free.against_flux if face not in schedule.against_flux)
        remark(
            f"following the flux of {describe_face(face)} costs {schedule.latency - free.latency} of the "
            f"{schedule.latency} steps of tau = {list(schedule.tau or ())}",
            face.location,
            f"tau = {list(free.tau or ())} takes {free.latency}, {_WITHOUT_FLUX}",
        )


def _best(space: Space, timing: Timing, flux: bool, across: Point | None = None) -> Schedule | None:
    try:
        linear = best_linear(space, timing, flux, across=across)
    except EffortError:
        linear = None
        remark(
            "the search for the best tau gave up, so this schedule may not be the fastest",
            space.system.location,
        )
    if linear and all(abs(entry) <= limits.COEFFICIENT for entry in linear.tau or ()):
        return linear
    times = affine_times(space)
    return None if times is None else Schedule(times)


def _alternative(space: Space, timing: Timing, flux: bool) -> str:
    """A schedule that is legal, as close as can be to the rules that were asked for."""
    plain = best_linear(space, timing, flux, offsets=False)
    if plain:
        return f"tau = {list(plain.tau or ())} is legal" + f" {_WITHOUT_FLUX}" * (
            flux and bool(plain.against_flux)
        )
    found = _best(space, timing, flux)
    if found is None:
        return f"no affine schedule is legal, but {_REFERENCE}"
    if found.tau is None:
        return f"no tau is legal, but {_SEARCH} finds an affine time for each equation"
    offsets = ", ".join(f"{offset} for {variable}" for variable, offset in list(found.offsets.items())[:8])
    offsets += ", ..." * (len(found.offsets) > 8)
    return f"no plain tau is legal, but {_SEARCH} finds tau = {list(found.tau)} with offsets of {offsets}"


def _excuse(space: Space, tau: Point, timing: Timing, flux: bool) -> str:
    """The looser rules, if any, under which the user's own `tau` would pass."""
    looser: list[tuple[Timing, bool, str]] = [
        (timing, False, _WITHOUT_FLUX),
        ("cell", flux, _WITH_CELLS),
        ("cell", False, f"{_WITH_CELLS} {_WITHOUT_FLUX}"),
        ("broadcast", flux, _WITH_WIRES),
        ("broadcast", False, f"{_WITH_WIRES} {_WITHOUT_FLUX}"),
    ]
    passing = (rules for timing, flux, rules in looser if judge(space, tau, timing, flux).fault is None)
    return next((f"; yours is legal {rules}" for rules in passing), "")


def _no_schedule(space: Space) -> SureError:
    suspects = [dependence for knot in knots(space) for dependence in knot] or space.dependences
    suspect = next(
        (d for d in suspects if not space.flat(space.between(d).deltas()).is_singleton()), suspects[0]
    )
    point, target, sizes = space.sample_pair(suspect.relation)
    return SureError(
        f"this system has no affine schedule: no affine times put in order the values that "
        f"the tap {suspect.tap} links, "
        f"such as {suspect.reader}{spell(point)} and {suspect.source}{spell(target)}{when(sizes)}",
        suspect.tap.location or suspect.equation.location,
        f"it may still be computable, and {_REFERENCE}",
    )
