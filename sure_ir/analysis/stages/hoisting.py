"""Gives a stage of its own to work that is better done ahead.

That is costly work that is the same along a row, such as the `rsqrt` of a norm, and a product of inputs
that stands beside another, or inside a recurrence, like the projection that feeds a recurrent layer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

from sure_ir.analysis.accesses import unconditional
from sure_ir.analysis.dependences import effort
from sure_ir.analysis.stages.bounds import bounding_box
from sure_ir.analysis.stages.forming import independent_stage, polyhedra_of, stays_whole, with_steps
from sure_ir.analysis.stages.structure import contraction_roles, independent_structure
from sure_ir.analysis.stages.workload import Workload, slots, typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name, variables
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram

_COSTLY_SLOTS = 8
_LEAST_REPEATS = 8
_MOST_GROWTH = 4
_LEAST_PRODUCT = 2**14
"""Operations. A smaller one does not repay packing."""


def hoist_invariants(program: StagedProgram) -> StagedProgram:
    """For a program without groups. Inlining may then make a new stage the epilogue of a reduction."""
    hoister = _Hoister(program)
    stages = [part for stage in program.stages for part in hoister.split(stage)]
    added = (tensor for name, tensor in hoister.buffers.items() if name not in program.tensors)
    return with_steps(replace(program, buffers=(*program.buffers, *added)), stages)


class _Hoister:
    def __init__(self, program: StagedProgram) -> None:
        self.buffers = Buffers(program.symbols, program.tensors.values())
        self._polyhedra, self._sizes = polyhedra_of(program), typical_sizes(program)

    def split(self, stage: Stage) -> list[Stage]:
        """The hoisted parts, and then what is left."""
        if stage.choice or (not stage.is_independent and stays_whole(stage.system)):
            return [stage]
        parts: list[Definition] = []
        with effort("fuse", stage.system):
            rest = [self._without_parts(stage, own, parts) for own in stage.system.definitions]
        if not parts:
            return [stage]
        if stage.is_independent:
            last = independent_stage(self.buffers, *rest)
        else:
            last = replace(stage, system=self.buffers.around(stage.system.with_definitions(rest)))
        return [*(independent_stage(self.buffers, part) for part in parts), last]

    def _without_parts(self, stage: Stage, definition: Definition, parts: list[Definition]) -> Definition:
        for candidates in (_invariants, _products):
            definition = self._without(stage, definition, candidates(definition, stage), parts)
        return definition

    def _without(
        self, stage: Stage, definition: Definition, nodes: Iterable[ex.Expr], parts: list[Definition]
    ) -> Definition:
        done: dict[ex.Expr, ex.Expr] = {}
        for node in nodes:
            if (found := self._part(definition, node)) and self._pays(stage, definition, *found):
                part, self.buffers[found[0].target] = found
                done[node] = ex.Read(part.target, part.subscripts, type=node.type)
                parts.append(part)
        return replace(definition, body=ex.rewrite(definition.body, lambda node: done.get(node, node)))

    def _part(self, owner: Definition, node: ex.Expr) -> tuple[Definition, Tensor] | None:
        """`node` at just the points at which `owner` evaluates it, if those are convex, and its buffer."""
        polyhedra, indices = self._polyhedra, tuple(name for name in owner.indices if name in node.names)
        points = polyhedra.map(owner.indices, variables(indices), owner.domain).range()
        if len((domain := polyhedra.domain(points, indices)).pieces) != 1:
            return None
        box, name = bounding_box(polyhedra, points), fresh_name(f"{owner.target}_part", self.buffers)
        cell = tuple(index - start for index, (start, _) in zip(variables(indices), box, strict=True))
        part = Definition("output", name, indices, domain, node, cell, location=owner.location)
        return part, Tensor(name, node.type, tuple(stop - start for start, stop in box))

    def _pays(self, stage: Stage, owner: Definition, part: Definition, buffer: Tensor) -> bool:
        """A recurrence that keeps little, as over a table of distances, must not get a far larger buffer."""
        workload = Workload(part, self._sizes)
        points = workload.points
        if Workload(owner, self._sizes).points >= _LEAST_REPEATS * points:
            return True
        if independent_structure(part).kind != "contraction" or workload.operations < _LEAST_PRODUCT:
            return False
        tensors = stage.system.tensors.values()
        elements = sum(prod(extent.evaluate(self._sizes) for extent in t.extents) for t in tensors)
        return points <= _MOST_GROWTH * elements and _open_extents(buffer) <= max(map(_open_extents, tensors))


def _open_extents(tensor: Tensor) -> int:
    return sum(not extent.is_constant for extent in tensor.extents)


def _products(definition: Definition, stage: Stage) -> list[ex.Expr]:
    """The reductions that every point evaluates and that tap nothing, but for the one that is the stage."""
    nodes = [
        node for node in unconditional(definition.body) if isinstance(node, ex.Reduce) and not ex.taps(node)
    ]
    if stage.is_independent:
        nodes = [node for node in nodes if contraction_roles(definition, node)][:-1]
    return [node for node in nodes if all(read.source not in stage.writes for read in ex.reads(node))]


def _invariants(definition: Definition, stage: Stage) -> Iterator[ex.Expr]:
    """The largest parts that every point evaluates, that are the same along a row, and that cost enough.

    A recurrence has no one row, so there they are those without a tap that lack an index of the body.
    """
    indices = definition.body.names.intersection(definition.indices)
    row = definition.subscripts[-1].names.intersection(definition.indices) if definition.subscripts else None

    def varies(node: ex.Expr) -> bool:
        if stage.is_independent:
            return not row or not row.isdisjoint(node.names)
        return node.names >= indices or bool(ex.taps(node))

    pending, seen = [definition.body], set()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if varies(node) or node.type == "i1":
            pending += node.operands if isinstance(node, ex.Apply) else ()
        elif node is not definition.body and not node.names.isdisjoint(indices):
            cost = sum(
                _COSTLY_SLOTS if isinstance(part, ex.Reduce) else slots(part) for part in ex.walk(node)
            )
            if cost >= _COSTLY_SLOTS and all(read.source not in stage.writes for read in ex.reads(node)):
                yield node
