"""Merges a scan with the stages that feed it and read it. The buffers between them become its variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

from sure_ir.analysis.sets import bounded
from sure_ir.analysis.stages.canonical import canonical
from sure_ir.analysis.stages.forming import with_steps
from sure_ir.analysis.stages.structure import recurrence_structure
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.model import Definition
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram
from sure_ir.targets.trainium.parts import written_points
from sure_ir.targets.trainium.program import TASK

Wanted = Callable[[str, Sequence[Stage], Stage], bool]
"""Whether to merge over a buffer, given its writers and its one reader."""


def around_scans(program: StagedProgram) -> StagedProgram:
    """For a program without groups."""

    def size(name: str) -> int:
        return prod(extent.constant for extent in program.tensors[name].extents)

    def pays(name: str, writers: Sequence[Stage], reader: Stage) -> bool:
        kinds = {stage.structure.kind for stage in writers}
        if reader.structure.kind == "scan":
            # A small operand would be computed again in every partition.
            return kinds == {"map"} and 2 * size(name) >= max(map(size, reader.reads))
        roles = reader.structure.roles
        is_matmul = bool(roles.get("rows") and roles.get("columns"))
        return "scan" in kinds and len(writers) == 1 and reader.is_independent and not is_matmul

    if not any(stage.structure.kind == "scan" for stage in program.stages):
        return program
    return absorbed(program, pays)


def absorbed(program: StagedProgram, is_wanted: Wanted) -> StagedProgram:
    """A merged stage stands where the reader stood. Only one of those that are merged may have variables."""
    stages, position = list(program.stages), 0
    internal, buffers = {t.name for t in program.buffers}, Buffers(program.symbols, program.tensors.values())
    while position < len(stages):
        reader = stages[position]
        for name in (name for name in reader.reads if name in internal):
            writers = [n for n, stage in enumerate(stages) if name in stage.writes]
            if is_wanted(name, [stages[n] for n in writers], reader) and _may_merge(
                stages, name, writers, position
            ):
                stages[position] = _merged(name, [stages[n] for n in writers], reader, buffers)
                stages = [stage for n, stage in enumerate(stages) if n not in writers]
                position -= len(writers)
                break
        else:
            position += 1
    return with_steps(program, stages)


def _may_merge(stages: Sequence[Stage], name: str, writers: Sequence[int], reader: int) -> bool:
    members = [stages[n] for n in (*writers, reader)]
    faces = [d for stage in members for d in stage.system.of_kind("output") if d.target == name]
    if (
        max(writers, default=reader) >= reader
        or sum(name in stage.reads for stage in stages) > 1
        or any(
            stage.choice or stage.system.storage or set(stage.reads) & set(stage.writes) for stage in members
        )
        or not all(map(_names_its_element, faces))
    ):
        return False
    for position in writers:
        reads, others = set(stages[position].reads), set(stages[position].writes) - {name}
        for later in stages[position + 1 : reader + 1]:
            if (reads | others).intersection(later.writes) or others.intersection(later.reads):
                return False
    with bounded(TASK, members[-1].location):
        return all(a.is_disjoint(b) for a, b in combinations([written_points(d).range() for d in faces], 2))


def _names_its_element(face: Definition) -> bool:
    """Whether each subscript is an index of its own, or a constant."""
    names = [subscript.name for subscript in face.subscripts if not subscript.is_constant]
    return None not in names and sorted(map(str, names)) == sorted(face.indices)


def _merged(name: str, writers: Sequence[Stage], reader: Stage, buffers: Buffers) -> Stage:
    definitions = [d for stage in (*writers, reader) for d in stage.system.definitions]
    variable = fresh_name(name, (d.target for d in definitions if not d.is_output))

    def tapped(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Read) and node.source == name:
            return ex.Tap(variable, node.indices, node.location, type=node.type)
        return node

    definitions = [
        _as_equation(d, variable)
        if d.is_output and d.target == name
        else replace(d, body=ex.rewrite(d.body, tapped))
        for d in definitions
    ]
    scan = next(stage for stage in (*writers, reader) if not stage.is_independent)
    system = canonical(buffers.around(scan.system.with_definitions(definitions)))
    return Stage(recurrence_structure(system), system)


def _as_equation(face: Definition, variable: str) -> Definition:
    indices, fixed = list[str](), []
    for subscript in face.subscripts:
        indices.append(subscript.name or fresh_name("at", [*face.indices, *indices]))
        fixed += [] if subscript.name else [Constraint(Affine.of(indices[-1]) - subscript, is_equality=True)]
    domain = face.domain & Domain.where(*fixed)
    return replace(
        face, kind="equation", target=variable, indices=tuple(indices), domain=domain, subscripts=()
    )
