"""Builds a whole kernel: its buffers in HBM, and its parts with barriers between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Region

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.builtin import location_attr, named, strings
from sure_ir.dialects.model import Function
from sure_ir.dialects.tile import INPUTS, TARGET, RefType, memory
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.targets.trainium.builder import Builder, remove_unused
from sure_ir.targets.trainium.contractions import Contraction
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.matmul import build_matmul_stage
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.program import Buffer, tile_program
from sure_ir.targets.trainium.recurrences import Step, Sweep, parts_in
from sure_ir.targets.trainium.regions import Span, Tile, cut
from sure_ir.targets.trainium.splitting import contraction_in
from sure_ir.targets.trainium.transfers import Memory
from sure_ir.targets.trainium.vector import build_vector_stage


def build_kernel(function: Function, target: TrainiumTarget) -> func.FuncOp:
    """`function` must be lean, and write each tensor once. The kernel returns its outputs."""
    steps, buffers = tile_program(function, target)
    block = Block(arg_types=[_type(buffers[name]) for name in function.inputs])
    builder, memories = Builder(block, target), {}
    builder.location = function.systems[0].location
    arguments = {name: named(value, name) for name, value in zip(function.inputs, block.args, strict=True)}
    for name, buffer in buffers.items():
        value = arguments.get(name) or builder.alloc(name, "hbm", _type(buffer).shape, buffer.element)
        memories[name] = Memory(value, buffer.ranges, buffer.shape)
    _Steps(builder, memories).build(steps, Tile({}))
    builder.add(func.ReturnOp(*(memories[name].buffer for name in function.outputs)))
    remove_unused(block)
    results = [_type(buffers[name]) for name in function.outputs]
    kernel = func.FuncOp(function.name, (block.arg_types, results), Region(block))
    kernel.attributes |= {TARGET: builtin.StringAttr(target.name), INPUTS: strings(function.inputs)}
    kernel.location = location_attr(function.systems[0].location)
    return kernel


def _type(buffer: Buffer) -> RefType:
    return RefType.of("hbm", buffer.shape or (1,), buffer.element)


@dataclass
class _Steps:
    builder: Builder
    memories: dict[str, Memory]
    unshared: set[str] = field(default_factory=set)
    """What has been written since its last barrier."""

    def build(self, steps: Sequence[Step], around: Tile) -> None:
        for step in steps:
            parts = list(parts_in([step]))
            self._share([read.source for part in parts for read in ex.reads(part.body)])
            if isinstance(step, Sweep):
                with cut(self.builder, step.counter, Span.over(step.values), 1) as turn:
                    self.build(step.steps, around.with_spans({step.counter: turn}))
                    # The next turn also overwrites what the other core may still be reading.
                    self.unshared.update(part.target for part in parts)
                    self._share([part.target for part in parts])
            else:
                self._part(step, around)
                self.unshared.add(step.target)

    def _share(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self.unshared:
                self.unshared.remove(name)
                self.builder.op(memory.BarrierOp, self.memories[name].buffer)

    def _part(self, part: Part, around: Tile) -> None:
        builder, contraction, body = self.builder, contraction_in(part), Block()
        builder.location = part.location
        turns = [guard for guard in part.guards if guard.names <= part.counters.keys()]
        part = replace(part, guards=tuple(guard for guard in part.guards if guard not in turns))
        with builder.inside(body), builder.when(around.inside(where(turns))):
            if contraction:
                build_matmul_stage(builder, self.memories, part, contraction, around)
            else:
                build_vector_stage(builder, self.memories, part, around)
        summary = builtin.StringAttr(_summary(part, contraction))
        builder.add(memory.StageOp.create(properties={"summary": summary}, regions=[Region(body)]))


def _summary(part: Part, contraction: Contraction | None) -> str:
    def spell(name: str) -> str:
        return name.replace(".", "_")

    text = f"{part.target}[{', '.join(subscript.format(spell) for subscript in part.subscripts)}]"
    if part.axes:
        text += " for " + ", ".join(f"{v.start} <= {spell(axis)} < {v.stop}" for axis, v in part.axes.items())
    if contraction:
        return f"{text}: a sum over {', '.join(map(spell, contraction.fold.extents))} on the tensor engine"
    return text
