"""From the short form to uniform systems."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.geometry import spell, spell_at, when
from sure_ir.analysis.pipelining import Family, NoRoute, Style
from sure_ir.analysis.sets import bounded
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System
from sure_ir.passes.uniformize.pipes import has_linear_schedule, legal_under, with_pipes
from sure_ir.passes.uniformize.short_form.assembly import Assembly
from sure_ir.passes.uniformize.short_form.faces import with_tidy_faces
from sure_ir.passes.uniformize.short_form.flows import with_flows
from sure_ir.passes.uniformize.short_form.merging import with_merged_pipes, without_junctions
from sure_ir.passes.uniformize.short_form.partition import Partition


class _NotUniformError(SureError):
    pass


def uniform_systems(system: System) -> list[System]:
    """Systems that give the same outputs when run in order. Some locals pass between them as tensors."""
    check_system(system)
    with bounded("make uniform", system.location):
        try:
            systems = [_uniform(system, *part) for part in Partition(system).parts()]
        except _NotUniformError:
            if not (partition := Partition(system)).peel():
                raise
            systems = [_uniform(system, *part) for part in partition.parts()]
        for each in systems:
            check_system(each)
        return systems if system.tau is None else [_with_tau(systems, system, system.tau)]


def _uniform(original: System, frame: System, assemblies: Iterator[Assembly]) -> System:
    """The first, unless only another has a linear schedule."""
    first = _assembled(original, frame, next(assemblies))
    for number, assembly in enumerate(assemblies):
        if not number and has_linear_schedule(first):
            break
        with suppress(_NotUniformError):
            if has_linear_schedule(other := _assembled(original, frame, assembly)):
                return other
    return first


def _assembled(original: System, frame: System, assembly: Assembly) -> System:
    failure, frame = None, replace(frame, indices=assembly.indices)
    polyhedra = assembly.layout.polyhedra
    for domain in assembly.domains():
        try:
            piped = _piped(Family(assembly.system(replace(frame, domain=domain)), polyhedra))
        except NoRoute as error:
            failure = failure or error
            continue
        assembly.reserve(piped.variables)
        return with_tidy_faces(Family(with_flows(Family(piped, polyhedra), assembly.name_for), polyhedra))
    assert failure is not None
    raise _in_the_way(failure, original, assembly)


def _piped(family: Family) -> System:
    """The simplest that has a linear schedule, or else the simplest."""
    candidates = []
    for starts_beside in (False, True):
        piped = with_pipes(family, Style(starts_beside=starts_beside))
        if not (pipes := piped.variables.keys() - family.system.variables.keys()):
            return piped
        merged = with_merged_pipes(Family(piped, family.polyhedra), pipes)
        for candidate in (merged, without_junctions(Family(merged, family.polyhedra), pipes), piped):
            if candidate not in candidates and has_linear_schedule(candidate):
                return candidate
            candidates.append(candidate)
    return candidates[0]


def _in_the_way(failure: NoRoute, original: System, assembly: Assembly) -> SureError:
    origin = assembly.origins.get(failure.tap)
    written = {read.location: read.source for read in ex.reads(*(d.body for d in original.definitions))}
    if origin is None or origin.read.location not in written:
        what, example = "the result of a reduction here", ""
    else:
        values = dict(zip(assembly.indices, failure.point, strict=True))
        point = {index: values[name] for index, name in origin.indices.items()}
        element = [form.evaluate(failure.sizes | point) for form in origin.read.indices]
        source = written[origin.read.location]
        what = f"the read {replace(origin.read, source=source)}"
        example = f"; at {spell_at(list(point), tuple(point.values()))} it is {source}"
        example += "".join(f"[{subscript}]" for subscript in element) + when(failure.sizes)
    return _NotUniformError(
        f"found no uniform system, because of {what}: {failure.reason}{example}",
        origin.read.location if origin else failure.diagnostic.location,
        "every back end takes the short form as it is; only schedules and arrays need a uniform system",
    )


def _with_tau(systems: list[System], original: System, tau: tuple[int, ...]) -> System:
    system = systems[0]
    if len(systems) > 1:
        raise SureError(
            f"a tau is for one system, but this file becomes {len(systems)}",
            original.location,
            "leave it out, and let --assign-schedule or --schedule auto find one for each",
        )
    if len(tau) != len(system.indices):
        raise SureError(
            f"tau needs {len(system.indices)} entries, for {spell(system.indices)}, not {len(tau)}",
            original.location,
        )
    copies = {name for name, own in system.variables.items() if all(isinstance(d.body, ex.Tap) for d in own)}
    return replace(legal_under(system, copies, tau) or system, tau=tau)
