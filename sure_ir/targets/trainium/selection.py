"""Fusion and the choice of methods for Trainium, as the passes over stages ask for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from sure_ir.analysis.stages.inlining import inline_producers
from sure_ir.analysis.stages.methods import Decision
from sure_ir.analysis.stages.slicing import Run, Runs, best_partition
from sure_ir.analysis.stages.structure import reductions_in
from sure_ir.analysis.stages.tiles import tile_count
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Tensor
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram, stages_of
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium.absorbing import around_scans
from sure_ir.targets.trainium.methods import Rows
from sure_ir.targets.trainium.planner import Planner
from sure_ir.targets.trainium.program import check_mappable
from sure_ir.targets.trainium.rescaling import without_rescaling


def fuse(program: StagedProgram, target: TrainiumTarget) -> StagedProgram:
    """With the groups that are quicker on chip than through HBM."""
    program = with_likely_groups(program, target)
    decisions, steps, buffers = iter(decide(program, target)), list[Stage | Group](), list(program.buffers)
    for step in program.steps:
        last = [next(decisions) for _ in stages_of(step)][-1]
        if isinstance(step, Group) and not (last and isinstance(last.method, Rows)):
            steps += step.stages
            buffers += step.buffers
        else:
            steps.append(step)
    return replace(program, steps=tuple(steps), buffers=tuple(buffers))


def decide(program: StagedProgram, target: TrainiumTarget) -> list[Decision[Any, Any] | None]:
    """One for each stage. Within a group its time is that of one tile."""
    planner, decisions = Planner(program, target), list[Decision[Any, Any] | None]()
    for step in program.steps:
        tiles = tile_count(step, {}) if isinstance(step, Group) else 1
        for _ in stages_of(step):
            whole = planner.decisions.get(len(decisions))
            compared = (whole.candidates or [(whole.method, whole.cycles)]) if whole else []
            each = [(method, cycles / tiles) for method, cycles in compared]
            decisions.append(whole and replace(whole, cycles=whole.cycles / tiles, candidates=each))
    return decisions


def with_likely_groups(program: StagedProgram, target: TrainiumTarget) -> StagedProgram:
    """Those that save the most HBM traffic."""
    check_mappable(program)
    if any(isinstance(step, Group) for step in program.steps):
        return program
    program = around_scans(inline_producers(without_rescaling(program), _pays_to_inline))
    return best_partition(Runs(program), TUNING.fused_stages, lambda run: _gain(run, program, target))


def _pays_to_inline(producer: Stage, consumers: Sequence[Stage], on_a_cpu: bool) -> bool:
    """DMA pads and transposes an operand of a matmul for nothing, but computing it again is dear."""
    if producer.structure.kind != "map":
        is_gated = [stage.structure.kind for stage in (producer, *consumers)] == ["contraction"] * 2
        return on_a_cpu or (is_gated and _is_twin(producer, consumers[0]))
    is_copy = all(
        isinstance(node, ex.Read | ex.Const | ex.If) or _converts(node)
        for node in ex.walk(producer.definition.body)
    )
    return on_a_cpu and (is_copy or all(stage.structure.kind == "map" for stage in consumers))


def _converts(node: ex.Expr) -> bool:
    return isinstance(node, ex.Apply) and node.op == "convert"


def _is_twin(producer: Stage, consumer: Stage) -> bool:
    """Whether the epilogue of `consumer` takes the result of `producer` at its own element."""
    definition = consumer.definition
    reads = [read for read in ex.reads(definition.body) if read.source == producer.definition.target]
    summed = ex.reads(*(node.step for node in reductions_in(definition.body)))
    return len(reads) == 1 and reads[0].indices == definition.subscripts and reads[0] not in summed


def _bytes(tensor: Tensor) -> int:
    return prod(extent.constant for extent in tensor.extents) * ex.ELEMENT_BYTES[tensor.element]


def _is_window(index: Affine) -> bool:
    """As a convolution has, and unlike the subscript of heads that lie side by side in a row."""
    steps = sorted(abs(index.coefficient(name)) for name in index.names)
    return len(steps) > 1 and steps[-1] <= TUNING.dense_stride * max(1, steps[0])


def _gain(run: Run, program: StagedProgram, target: TrainiumTarget) -> tuple[float, Group] | None:
    stages = [stage for stage, _ in run.members]
    axes = [
        (slicing, axis)
        for slicing, axis in run.axes
        if not any(w.before or w.after for w in slicing.written.values())
    ]
    if not axes or all(stage.structure.kind == "map" for stage in stages):
        return None
    lanes, along = max(reversed(axes), key=lambda pair: min(pair[1].size, target.partitions))
    common = 0
    for stage in (stage for stage in stages if stage.structure.kind == "contraction"):
        reads = ex.reads(stage.definition.body)
        if len(stage.structure.roles["over"]) > 1 or any(
            _is_window(i) for read in reads for i in read.indices
        ):
            return None
        for name in (name for name in stage.reads if not lanes.window(name)):
            tensor = program.tensors[name]
            windows = [window for slicing, _ in axes if (window := slicing.window(name))]
            common += _bytes(tensor) // max(1, prod(tensor.extents[w.dimension].constant for w in windows))
    uses = [name for stage in stages for name in (*stage.reads, *stage.writes)]
    local = {tensor.name for tensor in run.local}
    saved = sum(
        _bytes(program.tensors[name]) * (uses.count(name) - (name not in local)) for name in set(uses)
    )
    # What SBUF cannot keep is loaded again by every tile of rows, for each of its passes.
    excess = max(0, common - target.partitions * target.sbuf_usable_bytes // 2)
    saved -= 2 * excess * prod(axis.size for _, axis in axes) // min(along.size, target.partitions)
    sizes = [min(axis.size, target.partitions) if axis is along else 1 for _, axis in axes]
    return (saved, replace(run, axes=axes).group(sizes, parallel=True)) if saved > 0 else None
