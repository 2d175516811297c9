"""Cuts the lean systems of a function into stages."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Forms, Polyhedra, bounded
from sure_ir.analysis.stages.bounds import bounding_box, convex_parts
from sure_ir.analysis.stages.canonical import canonical
from sure_ir.analysis.stages.structure import independent_structure, recurrence_structure, reductions_in
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram, Structure

_TASK = "cut into stages"


def form_stages(
    systems: Sequence[System], internal: Collection[str] = (), whole: bool = False
) -> StagedProgram:
    """The stages of lean systems that run in order, and share their names for tensors and sizes.

    Nothing else uses the `internal` tensors. With `whole`, each system stays one general plan.
    """
    tensors = {name: tensor for system in systems for name, tensor in system.tensors.items()}
    written = {tensor.name for system in systems for tensor in system.outputs}
    symbols = tuple(dict.fromkeys(name for system in systems for name in system.symbols))
    buffers, stages = Buffers(symbols, tensors.values()), []
    for system in systems:
        if whole or stays_whole(system):
            stages += [Stage(Structure("plan"), buffers.around(system))] if system.definitions else []
        else:
            with effort(_TASK, system):
                stages += _Cutter(system, buffers).stages()
    operands = [tensor for name, tensor in tensors.items() if name not in internal]
    program = StagedProgram(
        symbols,
        inputs=tuple(tensor for tensor in operands if tensor.name not in written),
        outputs=tuple(tensor for tensor in operands if tensor.name in written),
        buffers=tuple(t for name, t in buffers.items() if name in internal or name not in tensors),
        steps=tuple(stages),
        typical={name: value for system in systems for name, value in system.typical.items()},
        location=systems[0].location,
    )
    return program if whole else with_steps(program, _without_dead_stores(program))


def independent_stage(buffers: Buffers, definition: Definition) -> Stage:
    system = System((), {}, None, (), (), (definition,), location=definition.location)
    system = canonical(buffers.around(system))
    return Stage(independent_structure(*system.definitions), system)


def with_steps(program: StagedProgram, stages: Iterable[Stage]) -> StagedProgram:
    """A program without groups, with other stages and only the buffers that these use."""
    steps = tuple(stages)
    used = {name for stage in steps for name in stage.reads + stage.writes}
    buffers = tuple(tensor for tensor in program.buffers if tensor.name in used)
    table = Buffers(program.symbols, (*program.inputs, *program.outputs, *buffers))
    steps = tuple(replace(stage, system=table.around(stage.system)) for stage in steps)
    return replace(program, steps=steps, buffers=buffers)


def polyhedra_of(program: StagedProgram) -> Polyhedra:
    """With all that the buffers say of the sizes."""
    tensors = tuple(program.tensors.values())
    return Polyhedra.of(System((), dict.fromkeys(program.symbols), None, tensors, (), ()))


def stays_whole(system: System) -> bool:
    """Whether the order is given, or an output may overwrite an initial value that is still needed."""
    if system.is_planned or system.is_scheduled:
        return True
    written = {tensor.name for tensor in system.outputs}
    initial = [(d, read) for d in system.definitions for read in ex.reads(d.body) if read.source in written]
    if initial and len(_plain_variables(system)) < len(system.variables):
        return True
    return any(d.is_output and (read.source, read.indices) != (d.target, d.subscripts) for d, read in initial)


class _Cutter:
    """First the variables without a recurrence, each into a buffer, then the recurrences, then the rest."""

    def __init__(self, system: System, buffers: Buffers) -> None:
        self._system, self._buffers, self._polyhedra = system, buffers, Polyhedra.of(system)
        self._homes: dict[str, tuple[str, Forms]] = {}
        """The buffer of each variable that has one, and the point that its first element holds."""

    def stages(self) -> Iterator[Stage]:
        system = self._system
        for name in _buffered_variables(system):
            yield from self._variable(name, system.variables[name])
        rest = [self._reading(d) for d in system.definitions if d.is_output or d.target not in self._homes]
        for part in _connected([d for d in rest if not d.is_output or ex.taps(d.body)]):
            if any(definition.is_output for definition in part):
                recurrence = canonical(self._buffers.around(system.with_definitions(part)))
                yield Stage(recurrence_structure(recurrence), recurrence)
        # These go last, since a recurrence may use the rest of an output as its workspace.
        for tensor in system.outputs:
            for output in rest:
                if output.is_output and output.target == tensor.name and not ex.taps(output.body):
                    yield from self._independent(output)

    def _variable(self, name: str, definitions: Sequence[Definition]) -> Iterator[Stage]:
        points = reduce(isl.Set.union, (self._polyhedra.set(d.indices, d.domain) for d in definitions))
        is_empty = self._polyhedra.is_empty(points)
        box = bounding_box(self._polyhedra, _origin_of(points) if is_empty else points)
        buffer, origin = fresh_name(name, self._buffers), tuple(start for start, _ in box)
        extents = tuple(stop - start for start, stop in box)
        self._buffers[buffer] = Tensor(buffer, definitions[0].body.type, extents)
        self._homes[name] = buffer, origin
        for definition in definitions:
            cell = _from(origin, variables(definition.indices))
            yield from self._independent(
                replace(self._reading(definition), kind="output", target=buffer, subscripts=cell)
            )

    def _reading(self, definition: Definition) -> Definition:
        def read(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap) or node.source not in self._homes:
                return node
            buffer, origin = self._homes[node.source]
            return ex.Read(buffer, _from(origin, node.indices), node.location, type=node.type)

        return replace(definition, body=ex.rewrite(definition.body, read))

    def _independent(self, definition: Definition) -> Iterator[Stage]:
        polyhedra = self._polyhedra
        parts = convex_parts(polyhedra, polyhedra.set(definition.indices, definition.domain))
        if parts and len(definition.domain.pieces) == 1:
            yield independent_stage(self._buffers, definition)
            return
        for part in parts:
            domain = polyhedra.domain(part, definition.indices)
            yield independent_stage(self._buffers, replace(definition, domain=domain))


def _origin_of(points: isl.Set) -> isl.Set:
    return isl.Set.from_point(isl.Point.zero(points.get_space())).drop_unused_params()


def _from(origin: Forms, point: Forms) -> Forms:
    return tuple(index - start for index, start in zip(point, origin, strict=True))


def _plain_variables(system: System) -> list[str]:
    """Those that no recurrence leads to, each after its sources."""
    sources = variable_sources(system)
    plain: dict[str, None] = {}
    for name, *others in components(sources):
        if not others and all(source in plain for source in sources[name]):
            plain[name] = None
    return list(plain)


def _buffered_variables(system: System) -> list[str]:
    """The plain variables, except cheap ones that feed a recurrence. Those are made as it goes along."""
    sources, plain = variable_sources(system), _plain_variables(system)
    outputs = ({tap.source for tap in ex.taps(output.body)} for output in system.of_kind("output"))
    feeding = set().union(
        *(tapped for tapped in outputs if not tapped.issubset(plain)),
        *(sources[name] for name in sources if name not in plain),
    )
    rank = min((len(system.variables[name][0].indices) for name in sources if name not in plain), default=0)
    buffered: set[str] = set()
    for name in reversed(plain):
        reduces = any(reductions_in(definition.body) for definition in system.variables[name])
        # With fewer indices than the recurrence, it has no one place in those loops.
        is_shared = len(system.variables[name][0].indices) < rank
        if name in buffered or name not in feeding or reduces or is_shared:
            buffered |= {name, *sources[name]}
        else:
            feeding |= sources[name]
    return [name for name in plain if name in buffered]


def _connected(definitions: Sequence[Definition]) -> list[list[Definition]]:
    """Parts that share no variable and no output."""
    links: dict[tuple[bool, str], list[tuple[bool, str]]] = {(d.is_output, d.target): [] for d in definitions}
    for definition in definitions:
        for tap in ex.taps(definition.body):
            links[definition.is_output, definition.target].append((False, tap.source))
            links[False, tap.source].append((definition.is_output, definition.target))
    number = {node: n for n, part in enumerate(components(links)) for node in part}
    parts: dict[int, list[Definition]] = {}
    for definition in definitions:
        parts.setdefault(number[definition.is_output, definition.target], []).append(definition)
    return list(parts.values())


def _without_dead_stores(program: StagedProgram) -> list[Stage]:
    """Without what no later stage reads, such as the zeros above the diagonal of a triangular buffer."""
    polyhedra, kept = polyhedra_of(program), []
    readers: dict[str, list[Stage]] = {tensor.name: [] for tensor in program.buffers}
    for stage in reversed(list(program.stages)):
        if not _is_dead(polyhedra, stage, readers):
            kept.append(stage)
            for name in readers.keys() & stage.reads:
                readers[name].append(stage)
    return kept[::-1]


def _is_dead(polyhedra: Polyhedra, stage: Stage, readers: Mapping[str, Sequence[Stage]]) -> bool:
    if not all(name in readers for name in stage.writes):
        return False
    later = [reader for name in stage.writes for reader in readers[name]]
    if not later or stage.reads or not stage.is_independent:
        return not later
    definition = stage.definition
    with bounded(_TASK, stage.location):
        elements = polyhedra.map(definition.indices, definition.subscripts, definition.domain).range()
        return all(
            polyhedra.is_empty(site.touched.range().intersect(elements))
            for reader in later
            for own in reader.system.definitions
            for site in sites(polyhedra, own)
            if isinstance(site.access, ex.Read) and site.access.source == definition.target
        )
