"""Splits a reduction down the columns of a large matrix into one for each block of rows, and one of those.

The first half can then share a group with a neighbour that goes along the same rows, so that `(A x) A`
fetches `A` from memory once. The blocks are fixed, so no result depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from math import prod

from sure_ir.analysis.accesses import unconditional
from sure_ir.analysis.stages.forming import independent_stage, with_steps
from sure_ir.analysis.stages.structure import combiner, identity, may_regroup, reductions_in
from sure_ir.analysis.stages.workload import typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Tensor
from sure_ir.dialects.stage.model import Axis, Buffers, Stage, StagedProgram


@dataclass(frozen=True)
class Split:
    position: int
    """Of the stage."""
    node: ex.Reduce
    rows: int
    """In a block."""
    buffer: str
    """The name for the results of the blocks."""
    follows_next: bool
    """Whether the neighbour is the next stage, which must then run first."""

    @property
    def axis(self) -> Axis:
        return Axis(self.node.axis, Affine(), self.node.stops[0], self.rows)


def possible_splits(program: StagedProgram, cache_bytes: int, least_rows: int) -> Iterator[Split]:
    """A block takes about half of the cache. With fewer than `least_rows` its results would cost too much."""
    stages, sizes, taken = list(program.stages), typical_sizes(program), set(program.tensors)
    overtaking = None
    for position, stage in enumerate(stages):
        if position == overtaking or not (node := _divisible(stage, program.fast_math)):
            continue
        for read in (read for read in ex.reads(node.step) if len(read.indices) > 1):
            matrix = program.tensors[read.source]
            if read.indices[0].name != node.axis or matrix.extents[0] != node.stops[0]:
                continue
            count, *row = (max(1, extent.evaluate(sizes)) for extent in matrix.extents)
            fitting = 2 * cache_bytes // (3 * prod(row) * ex.ELEMENT_BYTES[matrix.element])
            before, after = stages[:position][-1:], stages[position + 1 : position + 2]
            follows_last = any(_goes_along_rows(other, matrix.name) for other in before)
            follows_next = any(_goes_along_rows(o, matrix.name) and _commute(stage, o) for o in after)
            if least_rows <= fitting < count / 2 and (follows_last or follows_next):
                taken.add(buffer := fresh_name(f"{stage.writes[0]}_blocks", taken))
                yield Split(position, node, 1 << fitting.bit_length() - 1, buffer, not follows_last)
                overtaking = None if follows_last else position + 1
                break


def with_splits(program: StagedProgram, splits: Collection[Split]) -> StagedProgram:
    stages = list(program.stages)
    places = {position: [stage] for position, stage in enumerate(stages)}
    buffers, added = Buffers(program.symbols, program.tensors.values()), []
    for split in splits:
        stage = stages[split.position]
        extents = (split.axis.count, *buffers[stage.writes[0]].extents)
        added.append(buffers.setdefault(split.buffer, Tensor(split.buffer, split.node.type, extents)))
        places[split.position] = _halves(buffers, stage, split)
    for split in (split for split in splits if split.follows_next):
        places[split.position + 1] += places.pop(split.position)
    ordered = (stage for own in places.values() for stage in own)
    return with_steps(replace(program, buffers=(*program.buffers, *added)), ordered)


def _divisible(stage: Stage, fast_math: bool) -> ex.Reduce | None:
    """The one reduction of a stage, if its order is free and every point takes the same steps from 0."""
    if stage.structure.kind != "reduction" or stage.choice:
        return None
    own = stage.definition
    node, *others = reductions_in(own.body)
    is_plain = (
        node.starts == (Affine(),) and len(node.stops) == 1 and node.bound_names.isdisjoint(own.indices)
    )
    is_alone = not others and node in unconditional(own.body) and node.axis not in own.indices
    return node if is_plain and is_alone and may_regroup(node, fast_math) else None


def _goes_along_rows(stage: Stage, matrix: str) -> bool:
    """Whether each point of a stage keeps to one row of `matrix`."""
    if not stage.is_independent or stage.choice:
        return False
    own = stage.definition
    rows = [read.indices[0] for read in ex.reads(own.body) if read.source == matrix]
    rows += own.subscripts[:1] if own.target == matrix else ()
    return bool(rows) and all(row.name in own.indices for row in rows)


def _commute(one: Stage, other: Stage) -> bool:
    return all({*a.writes}.isdisjoint(b.reads + b.writes) for a, b in ((one, other), (other, one)))


def _halves(buffers: Buffers, stage: Stage, split: Split) -> list[Stage]:
    whole, node, op = stage.definition, split.node, combiner(split.node) or ""
    name = fresh_name(f"{node.axis}_block", {*whole.indices, *whole.body.names, *buffers.parameters})
    first, (stop,), count = Affine.of(name) * split.rows, node.stops, split.axis.count
    is_even = stop.is_constant and stop.constant % split.rows == 0
    stops = (first + split.rows,) if is_even else (first + split.rows, stop)
    blocks = replace(
        whole,
        target=split.buffer,
        indices=(name, *whole.indices),
        subscripts=(Affine.of(name), *whole.subscripts),
        domain=Domain.box([Affine.of(name)], [count]) & whole.domain,
        body=replace(
            node, starts=(first,), stops=stops, seed=ex.constant(identity(op, node.type), node.type)
        ),
    )
    term = ex.Read(split.buffer, (Affine.of(node.axis), *whole.subscripts), type=node.type)
    total = replace(node, stops=(count,), step=ex.apply(op, node.accumulator, term))
    rest = replace(whole, body=ex.rewrite(whole.body, lambda part: total if part == node else part))
    return [independent_stage(buffers, blocks), independent_stage(buffers, rest)]
