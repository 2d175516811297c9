"""Builds a whole kernel: its buffers in HBM, and its parts with barriers between them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, Region

from sure_ir.analysis.intervals import interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.builtin import location_attr, named, strings
from sure_ir.dialects.signature import Signature
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.dialects.tile import INPUTS, TARGET, RefType, memory
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.targets.trainium.builder import Builder, remove_unused
from sure_ir.targets.trainium.clearing import clearing_tasks
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.methods import spelled
from sure_ir.targets.trainium.parts import Buffer, Part
from sure_ir.targets.trainium.planner import Loop, Planner, Task, tasks_in
from sure_ir.targets.trainium.program import tile_element
from sure_ir.targets.trainium.regions import Span, cut
from sure_ir.targets.trainium.site import Site
from sure_ir.targets.trainium.transfers import Memory


@dataclass(frozen=True)
class Kernel:
    """The IR of a kernel, and what it was built from."""

    function: func.FuncOp
    program: StagedProgram
    memories: Mapping[str, Memory]
    tasks: Mapping[Operation, Task]
    """That of each `tile.stage`, but for those that only clear a buffer."""


def build_kernel(program: StagedProgram, signature: Signature, target: TrainiumTarget) -> Kernel:
    """The kernel takes the inputs, then what the updated outputs start from, and returns the outputs."""
    planner = Planner(program, target)
    storage = planner.storage
    for tensor in signature.tensors:
        shape = tuple(extent.constant for extent in tensor.extents)
        storage.buffers.setdefault(
            tensor.name, Buffer(tile_element(tensor.element), tuple(map(range, shape)), shape)
        )
    initial = [
        storage.initial.get(name) or storage.copy_of(name, f"{name}_initial") for name in signature.updated
    ]
    inputs, outputs = [*(t.name for t in signature.inputs), *initial], [t.name for t in signature.outputs]
    used = [name for task in tasks_in(planner.schedule) for name in (*_reads(task.part), *_writes(task.part))]
    block = Block(arg_types=[_type(storage.checked(name)) for name in inputs])
    builder, memories = Builder(block, target), {}
    builder.location = program.location
    arguments = {name: named(value, name) for name, value in zip(inputs, block.args, strict=True)}
    for name in dict.fromkeys([*inputs, *outputs, *used]):
        buffer = storage.checked(name)
        value = arguments.get(name) or builder.alloc(name, "hbm", _type(buffer).shape, buffer.element)
        memories[name] = Memory(value, buffer.ranges, buffer.shape)
    order, from_zero = (
        _Order(builder, memories),
        {n: replace(m, ranges=tuple(map(range, m.shape))) for n, m in memories.items()},
    )
    order.build(list(clearing_tasks(planner)), Site(builder, from_zero))
    order.barriers(sorted(order.written))
    order.tasks.clear()
    order.build(planner.schedule, Site(builder, memories))
    builder.add(func.ReturnOp(*(memories[name].buffer for name in outputs)))
    remove_unused(block)
    results = [_type(storage.buffers[name]) for name in outputs]
    kernel = func.FuncOp(signature.name, (block.arg_types, results), Region(block))
    kernel.attributes |= {TARGET: builtin.StringAttr(target.name), INPUTS: strings(inputs)}
    kernel.location = location_attr(program.location)
    return Kernel(kernel, program, memories, order.tasks)


def _type(buffer: Buffer) -> RefType:
    return RefType.of("hbm", buffer.shape or (1,), buffer.element)


def _reads(part: Part) -> list[str]:
    return [read.source for read in ex.reads(*(root.body for root in (*part.beside, part)))]


def _writes(part: Part) -> list[str]:
    return [*(root.target for root in (*part.beside, part)), *(part.moments or ())[1:]]


def _loads_near_its_stores(part: Part) -> bool:
    """Tiles load whole boxes, so one core might then load a cell while the other stores it."""
    roots = (*part.beside, part)

    def are_apart(loaded: Affine, stored: Affine) -> bool:
        others = {axis: Affine.of(f"{axis}'") for axis in part.axes}
        ranges = {**part.ranges, **{f"{axis}'": values for axis, values in part.axes.items()}}
        distance = loaded.substitute(others) - stored
        return distance.names <= ranges.keys() and 0 not in interval(distance, ranges)

    def is_own_cell(read: ex.Read, root: Part) -> bool:
        is_dense = all(sum(abs(form.coefficient(axis)) for axis in root.axes) <= 1 for form in read.indices)
        return is_dense and read.indices == root.subscripts

    return any(
        not is_own_cell(read, root) and not any(map(are_apart, read.indices, root.subscripts))
        for read in ex.reads(*(root.body for root in roots))
        for root in roots
        if read.source == root.target
    )


@dataclass
class _Order:
    builder: Builder
    memories: Mapping[str, Memory]
    written: set[str] = field(default_factory=set)
    """Since the last barrier on it."""
    read: set[str] = field(default_factory=set)
    tasks: dict[Operation, Task] = field(default_factory=dict)

    def build(self, schedule: Sequence[Task | Loop], site: Site) -> None:
        builder = self.builder
        for step in schedule:
            parts = [task.part for task in tasks_in([step])]
            reads, writes = ([name for part in parts for name in names(part)] for names in (_reads, _writes))
            if site.is_shared:
                self.barriers(name for name in reads if name in self.written)
                # A tile may have loaded more than its points read, such as cells that are only stored now.
                self.barriers(
                    part.target
                    for part in parts
                    if part.target in self.read or (part.overwrites and part.target in self.written)
                )
            if isinstance(step, Task):
                self._task(step, site)
            else:
                is_alone = site.is_shared and not step.sweep.is_shared
                with (
                    builder.when(self._on_cores(is_alone)),
                    cut(builder, step.sweep.counter, Span.over(step.sweep.values), 1) as turn,
                ):
                    inner = replace(site, around=site.around.with_spans({step.sweep.counter: turn}))
                    self.build(step.body, replace(inner, is_shared=False) if is_alone else inner)
                    if site.is_shared and not is_alone:
                        # The next turn also overwrites what the other core may still be reading.
                        self.barriers(writes)
                        continue
            self.written.update(writes)
            self.read.update(reads)

    def _on_cores(self, is_alone: bool) -> Domain:
        return Domain.where(Constraint(self.builder.core, is_equality=True)) if is_alone else Domain()

    def barriers(self, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            self.written.discard(name)
            self.read.discard(name)
            self.builder.op(memory.BarrierOp, self.memories[name].buffer)

    def _task(self, task: Task, site: Site) -> None:
        builder, part, body = self.builder, task.part, Block()
        builder.location = part.location
        turns = [guard for guard in part.guards if guard.names <= part.counters.keys()]
        part = replace(part, guards=tuple(guard for guard in part.guards if guard not in turns))
        is_alone = site.is_shared and _loads_near_its_stores(part)
        with builder.inside(body), builder.when(site.around.inside(where(turns)) & self._on_cores(is_alone)):
            task.decision.method.emit(replace(site, is_shared=False) if is_alone else site, part)
        summary = (
            f"{'; '.join(map(_summary, (*part.beside, part)))}, by the method '{task.decision.method.name}'"
        )
        op = memory.StageOp.create(
            properties={"summary": builtin.StringAttr(summary)}, regions=[Region(body)]
        )
        self.tasks[builder.add(op)] = task


def _summary(part: Part) -> str:
    text = f"{part.target}[{', '.join(subscript.format(spelled) for subscript in part.subscripts)}]"
    bounds = ", ".join(
        f"{values.start} <= {spelled(axis)} < {values.stop}" for axis, values in part.axes.items()
    )
    return f"{text} for {bounds}" if bounds else text
