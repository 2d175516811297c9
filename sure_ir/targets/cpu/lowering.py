"""A staged program on a CPU: its buffers, the loops of its groups, and the method of each stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from xdsl.ir import Block, SSAValue

from sure_ir.analysis.dependences import effort
from sure_ir.analysis.stages.forming import polyhedra_of
from sure_ir.analysis.stages.fusion import FusionModel
from sure_ir.analysis.stages.methods import Decision, Method, choose, follow
from sure_ir.analysis.stages.tiles import GroupTile, lifetimes, shared_storage
from sure_ir.analysis.stages.workload import typical_sizes
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import memref_type
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.methods import independent
from sure_ir.targets.cpu.methods.arrays import padded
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
        large_bytes=target.l3_bytes,
        fresh_bytes_per_cycle=target.fresh_bytes_per_cycle,
        rows=target.group_vectors * lanes,
        least_block=target.streamed_rows,
        latency=target.fma_latency,
        run_bytes=target.run_bytes,
        repacking_cycles=target.repacking_cycles,
        stage_cycles=target.stage_cycles,
        task_cycles=target.task_cycles,
        most_tasks=4 * target.enough_tasks,
        prefetch_bytes=4 * target.prefetch_bytes,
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

    dry_run(program, target, pick)
    return decisions


def _methods_for(stage: Stage) -> Sequence[type[Method[Machine, Any]]]:
    """Only the general plan follows a given order, and keeps an initial value until it has been read."""
    if stage.is_independent:
        return independent.METHODS
    # Most programs need none of these, which take a tenth of a compilation to import.
    from sure_ir.targets.cpu.methods import loop_plans, recurrent

    is_in_place = not set(stage.reads).isdisjoint(stage.writes)
    is_bound = (
        is_in_place or stage.system.is_planned or stage.system.is_scheduled or not stage.system.variables
    )
    return (loop_plans.LoopPlan,) if is_bound else recurrent.METHODS


def dry_run(program: StagedProgram, target: CpuTarget, action: Action) -> None:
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
        """The runtime hands a block that has been freed to the next buffer that needs one."""
        live: dict[str, ExitStack] = {}
        for born, step, dead in lifetimes(self._program.steps, self._program.buffers):
            for tensor in born:
                live[tensor.name] = ExitStack()
                live[tensor.name].enter_context(self._allocated(tensor))
            if isinstance(step, Group):
                self._group(step)
            else:
                self._stage(step, step.definition if step.is_independent else step.system)
            for tensor in dead:
                live.pop(tensor.name).close()

    @contextmanager
    def _allocated(self, tensor: Tensor) -> Iterator[None]:
        machine, extents = self._machine, tensor.extents
        if len(extents) > 1:
            extents = (*extents[:-1], padded(extents[-1], tensor.element))
        with machine.scratch(tensor.name, tensor.element, extents) as array:
            machine.arrays[tensor.name] = machine.arrays[array]
            yield
            del machine.arrays[tensor.name]

    def _group(self, group: Group) -> None:
        machine = self._machine
        machine.location = group.location
        loops = [Range(axis.name, (Affine(),), (axis.count,)) for axis in group.axes]
        sizes = {span.name: 1 for span in loops if group.parallel and span.stops != (Affine.of(1),)}
        sizes |= {loops[-1].name: group.task} if loops[-1].name in sizes else {}
        with ExitStack() as stack:
            firsts = stack.enter_context(
                tasks(machine, [(s, sizes[s.name]) for s in loops if s.name in sizes])
            )
            for tensor, *others in shared_storage(group):
                stack.enter_context(self._allocated(tensor))
                machine.arrays |= {other.name: machine.arrays[tensor.name] for other in others}
            corner = []
            for axis, span in zip(group.axes, loops, strict=True):
                if (first := firsts.get(span.name)) is not None:
                    size = sizes[span.name]
                    span = Range(span.name, (first,), (first + size, *span.stops[: size > 1]))
                number = stack.enter_context(machine.each(span.name, span.starts, span.stops))
                corner.append(axis.start + number * axis.size)
            tile = GroupTile(group, tuple(corner))
            machine.assume(tile.within_axes())
            for stage in group.stages:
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
                machine.when(
                    has_points, lambda: self._action(position, machine, independent.normalised(machine, work))
                )
