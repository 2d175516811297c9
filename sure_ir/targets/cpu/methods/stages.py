"""A lean system as a sequence of stages: what has no recurrence on its own, then the recurrences."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.stages.methods import choose
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, Storage, System, Tensor
from sure_ir.targets.cpu.methods.arrays import Homes, box_for
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.loop_plans import LoopPlan
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.recurrent import METHODS


def build_system(machine: Machine, system: System, plan: Callable[[System], System]) -> None:
    """`machine.arrays` must hold the tensors. `plan` orders and folds what no special method takes."""
    machine.assume(Polyhedra.of(system).assumptions)
    written = {tensor.name for tensor in system.outputs}
    updates = any(read.source in written for d in system.definitions for read in ex.reads(d.body))
    if system.is_planned or system.is_scheduled or updates:
        LoopPlan().emit(machine, plan(system))
        return
    with ExitStack() as arrays:
        storage: dict[str, Storage] = {}
        homes = Homes(storage)
        for name in _staged_variables(system):
            with bounded("generate code for", system.variables[name][0].location):
                storage[name] = arrays.enter_context(box_for(machine, system.variables[name]))
            for definition in system.variables[name]:
                build_independent(machine, homes.assignment(definition))
        rest = [
            replace(d, body=homes.reading(d.body))
            for d in system.definitions
            if d.is_output or d.target not in storage
        ]
        staged = [
            Tensor(s.tensor, a.element, a.extents)
            for s in storage.values()
            if s.tensor
            for a in [machine.arrays[s.tensor]]
        ]
        # These go last, since a recurrence may use the rest of an output as its workspace.
        plain = [d for d in rest if d.is_output and not ex.taps(d.body)]
        for group in _connected(d for d in rest if not (d.is_output and not ex.taps(d.body))):
            part = replace(system, inputs=(*system.inputs, *staged)).with_definitions(group)
            _build_recurrence(machine, part, plan)
        for output in plain:
            build_independent(machine, output)


def _build_recurrence(machine: Machine, system: System, plan: Callable[[System], System]) -> None:
    choose(METHODS, machine, system).method.emit(machine, system)


def _staged_variables(system: System) -> list[str]:
    """The variables to compute whole before any recurrence, in order.

    A cheap one that feeds a recurrence is better made as that goes along, in little memory.
    """
    sources = variable_sources(system)
    groups = components(sources)
    plain: list[str] = []
    for name, *others in groups:
        if not others and all(source in plain for source in sources[name]):
            plain.append(name)
    tapped = {
        tap.source for d in system.of_kind("output") if _taps_beyond(d, plain) for tap in ex.taps(d.body)
    }
    feeding = tapped.union(*(sources[name] for name in sources if name not in plain))
    staged: set[str] = set()
    for name in reversed(plain):
        reduces = any(isinstance(node, ex.Reduce) for d in system.variables[name] for node in ex.walk(d.body))
        if name in staged or name not in feeding or reduces:
            staged |= {name, *sources[name]}
        else:
            feeding |= sources[name]
    return [name for name in plain if name in staged]


def _taps_beyond(definition: Definition, names: list[str]) -> bool:
    return any(tap.source not in names for tap in ex.taps(definition.body))


def _connected(definitions: Iterable[Definition]) -> list[list[Definition]]:
    """Groups that share no variable and no output."""
    listed = list(definitions)
    links: dict[tuple[bool, str], list[tuple[bool, str]]] = {(d.is_output, d.target): [] for d in listed}
    for definition in listed:
        for tap in ex.taps(definition.body):
            links[definition.is_output, definition.target].append((False, tap.source))
            links[False, tap.source].append((definition.is_output, definition.target))
    number = {node: n for n, group in enumerate(components(links)) for node in group}
    groups: dict[int, list[Definition]] = {}
    for definition in listed:
        groups.setdefault(number[definition.is_output, definition.target], []).append(definition)
    return list(groups.values())
