"""Gives costly work that is the same along a row, such as the `rsqrt` of a norm, a stage of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.stages.bounds import bounding_box
from sure_ir.analysis.stages.forming import independent_stage, polyhedra_of, with_steps
from sure_ir.analysis.stages.workload import Workload, slots, typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name, variables
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram

_COSTLY_SLOTS = 8
_LEAST_REPEATS = 8


def hoist_invariants(program: StagedProgram) -> StagedProgram:
    """For a program without groups. Inlining may then make the new stage the epilogue of a reduction."""
    buffers, polyhedra = Buffers(program.symbols, program.tensors.values()), polyhedra_of(program)
    stages: list[Stage] = []
    for stage in program.stages:
        if stage.is_independent and not stage.choice:
            with bounded("fuse", stage.location):
                parts = list(_split(stage.definition, buffers, polyhedra, typical_sizes(program)))
            stages += [independent_stage(buffers, part) for part in parts] if len(parts) > 1 else [stage]
        else:
            stages.append(stage)
    added = (tensor for name, tensor in buffers.items() if name not in program.tensors)
    return with_steps(replace(program, buffers=(*program.buffers, *added)), stages)


def _split(
    definition: Definition, buffers: Buffers, polyhedra: Polyhedra, sizes: Mapping[str, int]
) -> Iterator[Definition]:
    """The hoisted parts, each with a new entry in `buffers`, and then what is left."""
    done: dict[ex.Expr, ex.Expr] = {}
    for node in _invariants(definition):
        indices = tuple(name for name in definition.indices if name in node.names)
        points = polyhedra.map(definition.indices, variables(indices), definition.domain).range()
        if len((domain := polyhedra.domain(points, indices)).pieces) != 1:
            continue
        box, name = bounding_box(polyhedra, points), fresh_name(f"{definition.target}_row", buffers)
        cell = tuple(index - start for index, (start, _) in zip(variables(indices), box, strict=True))
        part = Definition("output", name, indices, domain, node, cell, location=definition.location)
        if Workload(definition, sizes).points >= _LEAST_REPEATS * Workload(part, sizes).points:
            buffers[name] = Tensor(name, node.type, tuple(stop - start for start, stop in box))
            done[node] = ex.Read(name, cell, type=node.type)
            yield part
    yield replace(definition, body=ex.rewrite(definition.body, lambda node: done.get(node, node)))


def _invariants(definition: Definition) -> Iterator[ex.Expr]:
    """The largest parts that every point evaluates, that read something, and that cost enough."""
    row = definition.subscripts[-1].names.intersection(definition.indices) if definition.subscripts else None
    pending, seen = [definition.body] if row else [], set()
    while row and pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if not row.isdisjoint(node.names) or node.type == "i1":
            pending += node.operands if isinstance(node, ex.Apply) else ()
        elif node is not definition.body and not node.names.isdisjoint(definition.indices):
            sources = {read.source for read in ex.reads(node)}
            cost = sum(
                _COSTLY_SLOTS if isinstance(part, ex.Reduce) else slots(part) for part in ex.walk(node)
            )
            if sources and definition.target not in sources and cost >= _COSTLY_SLOTS:
                yield node
