"""Cuts a staged program into parts, and names the buffers that they need in HBM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import islpy as isl

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.intervals import hull, interval
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.dialects.stage.model import Stage, StagedProgram
from sure_ir.targets.trainium.builder import INTEGER_MAX
from sure_ir.targets.trainium.integers import with_exact_integers
from sure_ir.targets.trainium.parts import Buffer, Part, for_the_engines, parts_for, refusal, written_points
from sure_ir.targets.trainium.sweeps import Step, Sweep, kept_turns, parts_in

TASK = "map to Trainium"
_USE_DTYPE = "pass --dtype f32 or --dtype bf16 (dtype= in Python), or declare `type f32;`"


@dataclass(frozen=True)
class Job:
    """A stage, and those after it that write other elements of the same buffer."""

    stages: range
    system: System
    parts: Sequence[Part]


class Storage:
    """The buffers of a kernel by name."""

    def __init__(self, program: StagedProgram) -> None:
        self._location, self.buffers = program.location, dict[str, Buffer]()
        self._taken = set(program.tensors)
        self.initial: dict[str, str] = {}
        """The input that holds what an output starts from."""
        for tensor in program.tensors.values():
            shape = tuple(extent.constant for extent in tensor.extents)
            self.buffers[tensor.name] = Buffer(tile_element(tensor.element), tuple(map(range, shape)), shape)

    def new_name(self, wanted: str) -> str:
        self._taken.add(name := fresh_name(wanted, self._taken))
        return name

    def copy_of(self, name: str, wanted: str) -> str:
        self.buffers[own := self.new_name(wanted)] = self.buffers[name]
        return own

    def add_for(self, steps: Sequence[Step], element: str = "f32") -> None:
        """The box around all that is written. Along a sweep only the turns that are still needed are kept."""
        parts = list(parts_in(steps))
        for name in dict.fromkeys(part.target for part in parts if part.target not in self.buffers):
            own = [part for part in parts if part.target == name]
            written = ([interval(form, part.ranges) for form in part.subscripts] for part in own)
            ranges = tuple(map(hull, zip(*written, strict=True)))
            shape = [len(values) for values in ranges]
            for sweep in steps:
                if isinstance(sweep, Sweep) and name in sweep.positions:
                    position = sweep.positions[name]
                    shape[position] = min(shape[position], kept_turns(sweep, name, parts) or shape[position])
            self.buffers[name] = Buffer("i32" if own[0].is_integer else element, ranges, tuple(shape))

    def checked(self, name: str) -> Buffer:
        if not 0 < (size := prod(self.buffers[name].shape)) <= INTEGER_MAX:
            message = f"'{name}' has {size} elements, but NKI takes from 1 to {INTEGER_MAX}"
            raise SureError(message, self._location, "choose other sizes with -D")
        return self.buffers[name]


def tile_element(element: str) -> str:
    return {"u8": "ui8", "i64": "i32"}.get(element, element)


def check_mappable(program: StagedProgram) -> None:
    location = program.location
    if not program.outputs:
        raise SureError("an NKI kernel must return a tensor, but there is no output", location)
    if program.symbols:
        message = f"an NKI kernel needs fixed sizes, but '{program.symbols[0]}' is symbolic"
        raise SureError(message, location, f"give it a value with -D {program.symbols[0]}=...")
    for tensor in (*program.inputs, *program.outputs):
        if tensor.element in ("f64", "i64"):
            message = f"Trainium has no {tensor.element}, which is the type of '{tensor.name}'"
            raise SureError(message, location, _USE_DTYPE if tensor.element == "f64" else "declare it as i32")
    for definition in (definition for stage in program.stages for definition in stage.system.definitions):
        if any(node.type == "f64" for node in ex.walk(definition.body)):
            raise refusal(definition.target, definition.location, "it computes in f64", _USE_DTYPE)


def jobs_of(program: StagedProgram, storage: Storage) -> list[Job]:
    stages, cutter = list(program.stages), _Cutter(program, storage)
    for tensor in (*program.inputs, *program.outputs):
        storage.checked(tensor.name)
    jobs, start = list[Job](), 0
    while start < len(stages):
        with bounded(TASK, stages[start].location):
            stop = start + 1
            while stop < len(stages) and _continues(stages[start:stop], stages[stop]):
                stop += 1
            jobs += cutter.jobs(range(start, stop), stages[start:stop])
        start = stop
    given = frozenset([*(tensor.name for tensor in program.inputs), *storage.initial.values()])
    exact = iter(with_exact_integers([part for job in jobs for part in job.parts], given))
    return [replace(job, parts=[for_the_engines(next(exact)) for _ in job.parts]) for job in jobs]


def _elements(definitions: Sequence[Definition]) -> isl.Set:
    return reduce(isl.Set.union, (written_points(definition).range() for definition in definitions))


def _continues(run: Sequence[Stage], stage: Stage) -> bool:
    if not stage.is_independent or any(name in stage.reads for earlier in run for name in earlier.writes):
        return False
    target = stage.definition.target
    before = [d for earlier in run for d in earlier.system.of_kind("output") if d.target == target]
    return bool(before) and _elements(before).is_disjoint(_elements([stage.definition]))


class _Cutter:
    def __init__(self, program: StagedProgram, storage: Storage) -> None:
        self._program, self._storage, self._written = program, storage, set[str]()
        self._outputs = {tensor.name for tensor in program.outputs}

    def _initial(self, name: str) -> str:
        if name not in self._storage.initial:
            self._storage.initial[name] = self._storage.copy_of(name, f"{name}_initial")
        return self._storage.initial[name]

    def jobs(self, positions: range, stages: Sequence[Stage]) -> Iterator[Job]:
        """Inputs are read-only in NKI, so an output that is updated starts as a copy of a further input."""
        tensors, system = self._program.tensors, stages[0].system
        writes = list(dict.fromkeys(name for stage in stages for name in stage.writes))
        reads = {name for stage in stages for name in stage.reads}
        names = {name: self._initial(name) for name in sorted(reads & self._outputs - self._written)}
        for name in (
            name for name in writes if name in reads - names.keys() and not stages[0].is_independent
        ):
            names[name] = self._storage.copy_of(name, f"{name}_before")
            snapshot = _copy(tensors[name], name, Domain(), system)
            yield Job(range(0), system.with_definitions([]), parts_for(names[name], {0: snapshot}, None))
        origins = [n for n, stage in zip(positions, stages, strict=True) for _ in stage.system.definitions]
        definitions = [definition for stage in stages for definition in stage.system.definitions]
        system = system.with_definitions(definitions)
        homes = {name: self._storage.new_name(name) for name in system.variables}

        def in_hbm(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.Tap):
                return ex.Read(homes[node.source], node.indices, type=node.type)
            return (
                replace(node, source=names[node.source])
                if isinstance(node, ex.Read) and node.source in names
                else node
            )

        own = dict(enumerate(replace(d, body=ex.rewrite(d.body, in_hbm)) for d in definitions))
        needs, parts = variable_sources(system), list[Part]()
        recursive = {
            name for members in components(needs) for name in members if set(needs[name]) & set(members)
        }
        for name, home in homes.items():
            equations = {n: d for n, d in own.items() if d.target == name and not d.is_output}
            parts += parts_for(home, equations, None if name in recursive else True)
        for name in writes:
            faces = {n: d for n, d in own.items() if d.target == name and d.is_output}
            parts += self._output(tensors[name], faces, positions, system)
        parts = [replace(p, origin=origins[p.definition] if p.definition >= 0 else None) for p in parts]
        # What is kept of an output belongs with a definition of that output.
        faces_of = {d.target: n for n, d in own.items() if d.is_output}
        yield Job(
            positions,
            system,
            [replace(p, definition=faces_of[p.target]) if p.definition < 0 else p for p in parts],
        )

    def _output(
        self, tensor: Tensor, faces: dict[int, Definition], positions: range, system: System
    ) -> list[Part]:
        name, stages = tensor.name, list(self._program.stages)
        is_first = name not in self._written
        self._written.add(name)
        later = [stage for stage in stages[positions.stop :] if name in (*stage.reads, *stage.writes)]
        if is_first and name in self._outputs:
            copy = _copy(tensor, name, Domain(), system)
            rest = _elements([copy])
            for each in (*faces.values(), *_before_any_read(name, later)):
                rest = rest.subtract(_elements([each]))
            if not rest.is_empty():
                faces[-1] = _copy(
                    tensor, self._initial(name), Polyhedra().domain(rest.coalesce(), copy.indices), system
                )
        has_spare = is_first and name not in self._outputs
        return [replace(part, overwrites=not is_first) for part in parts_for(name, faces, has_spare)]


def _before_any_read(name: str, stages: Sequence[Stage]) -> Iterator[Definition]:
    for stage in stages:
        if name in stage.reads:
            return
        yield from (definition for definition in stage.system.of_kind("output") if definition.target == name)


def _copy(tensor: Tensor, source: str, domain: Domain, system: System) -> Definition:
    indices = tuple(f"i{axis}" for axis in range(len(tensor.extents)))
    point = variables(indices)
    body = ex.Read(source, point, system.location, type=tensor.element)
    domain &= Domain.box(point, tensor.extents)
    return Definition("output", tensor.name, indices, domain, body, point, location=system.location)
