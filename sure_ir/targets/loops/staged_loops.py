"""Scalar loops for a staged program: its buffers, the tile loops of its groups, and a plan for each stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from xdsl.dialects import memref
from xdsl.ir import SSAValue

from sure_ir.analysis.planning.memory import Buffer
from sure_ir.analysis.stages.tiles import GroupTile, Step, lifetimes
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import memref_type, named
from sure_ir.dialects.model import System, Tensor
from sure_ir.dialects.stage.model import Buffers, Group, StagedProgram
from sure_ir.targets.loops.allocations import check_storage
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.loops import ScalarLoops, allocated
from sure_ir.targets.loops.nest import loop_nest


def build_loops(
    builder: Builder,
    program: StagedProgram,
    memrefs: Mapping[str, SSAValue],
    plan: Callable[[System], System],
    on_stack: bool,
) -> None:
    """`plan` orders and folds a stage. Scalars may go `on_stack`."""
    live = dict(memrefs)

    def with_buffers(steps: Sequence[Step], buffers: Sequence[Tensor]) -> Iterator[Step]:
        for born, step, dead in lifetimes(steps, buffers):
            builder.location = step.location
            for tensor in born:
                sizes = [builder.index(extent) for extent in tensor.extents if not extent.is_constant]
                allocation = memref.AllocOp(sizes, [], memref_type(tensor.element, tensor.extents))
                live[tensor.name] = named(builder.value(allocation), tensor.name)
            yield step
            for tensor in dead:
                builder.add(memref.DeallocOp.get(live.pop(tensor.name)))

    def build(system: System, on_stack: bool) -> None:
        check_storage(planned := plan(system))
        tensors = {Buffer(name, is_tensor=True): value for name, value in live.items()}
        with allocated(builder, planned, on_stack) as variables:
            ScalarLoops(builder, planned, tensors | variables).build(loop_nest(planned))

    def build_group(group: Group) -> None:
        # To the planner the number of a tile is one more size, so it counts from 1.
        taken = {name for stage in group.stages for name in stage.definition.indices}
        numbers, corner = [], []
        with ExitStack() as loops:
            for axis in group.axes:
                numbers.append(builder.fresh(fresh_name(f"{axis.name}_tile", taken)))
                loops.enter_context(builder.loop(numbers[-1], [Affine.of(1)], [axis.count + 1]))
                corner.append(axis.start + (Affine.of(numbers[-1]) - 1) * axis.size)
            tile = GroupTile(group, tuple(corner))
            buffers = Buffers((*program.symbols, *numbers), (*program.tensors.values(), *tile.buffers))
            for stage in with_buffers(group.stages, tile.buffers):
                build(buffers.around(replace(stage.system, definitions=(tile.definition(stage),))), False)

    for step in with_buffers(program.steps, program.buffers):
        if isinstance(step, Group):
            build_group(step)
        else:
            build(step.system, on_stack)
