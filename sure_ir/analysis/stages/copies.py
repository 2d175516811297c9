"""Copy elision: an intermediate that is copied whole into an output is computed there instead."""

from __future__ import annotations

from dataclasses import replace

from sure_ir.analysis.sets import bounded
from sure_ir.analysis.stages.forming import polyhedra_of, with_steps
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.dialects.stage.model import Stage, StagedProgram


def elide_copies(program: StagedProgram) -> StagedProgram:
    """For a program without groups."""
    stages, buffers = list(program.stages), {tensor.name for tensor in program.buffers}
    for position in reversed(range(len(stages))):
        copy = stages[position]
        if (source := _copied(program, copy)) not in buffers:
            continue
        others = [*stages[:position], *stages[position + 1 :]]
        writers = [n for n, stage in enumerate(stages) if source in stage.writes]
        readers = [n for n, stage in enumerate(stages) if source in stage.reads]
        if (
            max(writers, default=position) < min(readers)
            and all(stages[n].is_independent and not stages[n].choice for n in writers)
            and all(copy.writes[0] not in stage.reads + stage.writes for stage in others)
            and _is_whole(program, copy.definition)
        ):
            stages = [_renamed(stage, source, copy.writes[0]) for stage in others]
    return program if len(stages) == len(program.steps) else with_steps(program, stages)


def _copied(program: StagedProgram, stage: Stage) -> str | None:
    """The buffer whose elements a stage copies to the same places of an output of the same shape."""
    if not stage.is_independent or stage.choice or not isinstance(read := stage.definition.body, ex.Read):
        return None
    source, target = program.tensors[read.source], program.tensors[stage.definition.target]
    is_alike = (source.extents, source.element) == (target.extents, target.element)
    is_copy = is_alike and target in program.outputs and read.indices == stage.definition.subscripts
    return source.name if is_copy else None


def _is_whole(program: StagedProgram, copy: Definition) -> bool:
    """Otherwise the producer might overwrite elements that the output must keep."""
    polyhedra, extents = polyhedra_of(program), program.tensors[copy.target].extents
    indices = [f"element {n}" for n in range(len(extents))]
    with bounded("fuse", copy.location):
        elements = polyhedra.set(indices, Domain.box(variables(indices), extents))
        written = polyhedra.map(copy.indices, copy.subscripts, copy.domain).range()
        return polyhedra.is_empty(elements.subtract(written))


def _renamed(stage: Stage, old: str, new: str) -> Stage:
    """Its tensors are left for `with_steps` to bring up to date."""

    def read(node: ex.Expr) -> ex.Expr:
        return replace(node, source=new) if isinstance(node, ex.Read) and node.source == old else node

    def definition(own: Definition) -> Definition:
        target = new if own.is_output and own.target == old else own.target
        return replace(own, target=target, body=ex.rewrite(own.body, read))

    if old not in stage.reads + stage.writes:
        return stage
    outputs = tuple(replace(t, name=new) if t.name == old else t for t in stage.system.outputs)
    definitions = tuple(map(definition, stage.system.definitions))
    return replace(stage, system=replace(stage.system, outputs=outputs, definitions=definitions))
