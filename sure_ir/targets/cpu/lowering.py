"""A staged program on a CPU: its buffers, the loops of its groups, and the method of each stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from xdsl.ir import Block, SSAValue

from sure_ir.analysis.dependences import effort
from sure_ir.analysis.stages.forming import polyhedra_of
from sure_ir.analysis.stages.fusion import FusionModel
from sure_ir.analysis.stages.methods import Decision, Method, choose, follow
from sure_ir.analysis.stages.tiles import GroupTile, Step, lifetimes
from sure_ir.analysis.stages.workload import typical_sizes
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import memref_type
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.methods import independent, recurrent
from sure_ir.targets.cpu.methods.arrays import padded
from sure_ir.targets.cpu.methods.loop_plans import LoopPlan
from sure_ir.targets.cpu.methods.machine import Array, Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.loops.builder import INDEX

CpuDecision = Decision[Machine, Any]
Work = Definition | System
Action = Callable[[int, Machine, Work], None]
"""Takes the position of a stage, the machine at its place in the code, and what it must compute there."""


def fusion_model(target: CpuTarget) -> FusionModel:
    lanes = target.vector_bytes // 4
    return FusionModel(
        bytes_per_cycle=target.bytes_per_cycle,
        operations_per_cycle=lanes * target.arithmetic_ports,
        cache_bytes=target.l2_bytes,
        tile_bytes=target.group_bytes,
        rows=target.group_vectors * lanes,
        run_bytes=target.run_bytes,
        repacking_cycles=target.repacking_cycles,
        stage_cycles=target.stage_cycles,
        task_cycles=target.task_cycles,
        enough_tiles=target.enough_tiles,
    )


def decide(program: StagedProgram, target: CpuTarget) -> list[CpuDecision | None]:
    """For each stage the method that it names, checked, or else the best. None if it has no points."""
    stages = list(program.stages)
    decisions: list[CpuDecision | None] = [None] * len(stages)

    def pick(position: int, machine: Machine, work: Work) -> None:
        stage = stages[position]
        methods = _methods_for(stage)
        if stage.choice:
            decisions[position] = follow(methods, machine, work, stage.choice, stage.location)
        else:
            decisions[position] = choose(methods, machine, work)

    rehearse(program, target, pick)
    return decisions


def _methods_for(stage: Stage) -> Sequence[type[Method[Machine, Any]]]:
    """Only the general plan follows a given order, and keeps an initial value until it has been read."""
    if stage.is_independent:
        return independent.METHODS
    is_in_place = not set(stage.reads).isdisjoint(stage.writes)
    is_bound = (
        is_in_place or stage.system.is_planned or stage.system.is_scheduled or not stage.system.variables
    )
    return (LoopPlan,) if is_bound else recurrent.METHODS


def rehearse(program: StagedProgram, target: CpuTarget, action: Action) -> None:
    """Go through the program as for emitting it, on a block that is thrown away."""
    tensors = program.inputs + program.outputs
    block = Block(
        arg_types=[*(memref_type(t.element, t.extents) for t in tensors), *[INDEX] * len(program.symbols)]
    )
    sizes = dict(zip(program.symbols, block.args[len(tensors) :], strict=True))
    memrefs = dict(zip((tensor.name for tensor in tensors), block.args, strict=False))
    _Walk(Machine(block, sizes, target, program.fast_math), program, memrefs, action).run()


def emit(
    machine: Machine,
    program: StagedProgram,
    memrefs: Mapping[str, SSAValue],
    decisions: Sequence[CpuDecision | None],
) -> None:
    def build(position: int, machine: Machine, work: Work) -> None:
        if decision := decisions[position]:
            decision.method.emit(machine, work)

    _Walk(machine, program, memrefs, build).run()


class _Walk:
    def __init__(
        self, machine: Machine, program: StagedProgram, memrefs: Mapping[str, SSAValue], action: Action
    ) -> None:
        self._machine, self._program, self._action = machine, program, action
        self._position = 0
        machine.typical = typical_sizes(program)
        machine.assume(polyhedra_of(program).assumptions)
        results = {t.name for t in program.outputs}.difference(*(stage.reads for stage in program.stages))
        for t in program.inputs + program.outputs:
            machine.arrays[t.name] = Array(memrefs[t.name], t.element, t.extents, is_result=t.name in results)

    def run(self) -> None:
        for step in self._with_buffers(self._program.steps, self._program.buffers):
            if isinstance(step, Group):
                self._group(step)
            else:
                self._stage(step, step.definition if step.is_independent else step.system)

    def _with_buffers(self, steps: Sequence[Step], buffers: Sequence[Tensor]) -> Iterator[Step]:
        """Each step, while its buffers exist. The runtime hands a freed block to the next that needs one."""
        machine, live = self._machine, {}
        for born, step, dead in lifetimes(steps, buffers):
            for tensor in born:
                extents = tensor.extents
                if len(extents) > 1:
                    extents = (*extents[:-1], padded(extents[-1], tensor.element))
                live[tensor.name] = ExitStack()
                array = live[tensor.name].enter_context(machine.scratch(tensor.name, tensor.element, extents))
                machine.arrays[tensor.name] = machine.arrays[array]
            yield step
            for tensor in dead:
                del machine.arrays[tensor.name]
                live.pop(tensor.name).close()

    def _group(self, group: Group) -> None:
        machine = self._machine
        machine.location = group.location
        loops = [Range(axis.name, (Affine(),), (axis.count,)) for axis in group.axes]
        with ExitStack() as stack:
            shared = [span for span in loops if group.parallel and span.stops != (Affine.of(1),)]
            numbers = stack.enter_context(tasks(machine, [(span, 1) for span in shared]))
            for span in (span for span in loops if span.name not in numbers):
                numbers[span.name] = stack.enter_context(machine.each(span.name, span.starts, span.stops))
            tile = GroupTile(group, tuple(a.start + numbers[a.name] * a.size for a in group.axes))
            machine.assume(tile.within_axes())
            for stage in self._with_buffers(group.stages, tile.buffers):
                self._stage(stage, tile.definition(stage))

    def _stage(self, stage: Stage, work: Work) -> None:
        machine, position = self._machine, self._position
        self._position += 1
        machine.location = stage.location
        with effort("generate code for", stage.system):
            if isinstance(work, System):
                self._action(position, machine, work)
            else:
                has_points = Region(machine, work.indices, work.domain).shadow([])
                machine.when(has_points, partial(self._action, position, machine, independent.prepared(work)))
