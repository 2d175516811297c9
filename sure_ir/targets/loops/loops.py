"""Builds the scalar loops of a planned system."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from xdsl.dialects import memref
from xdsl.ir import SSAValue

from sure_ir.analysis.planning.memory import Buffer, Cell, Memory
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.builtin import memref_type, named
from sure_ir.dialects.model import System
from sure_ir.targets.loops.body import Body, with_explicit_numerics
from sure_ir.targets.loops.builder import Builder
from sure_ir.targets.loops.nest import Guard, Loop, Nest, Statement, statements


@contextmanager
def allocated(builder: Builder, system: System, on_stack: bool) -> Iterator[dict[Buffer, SSAValue]]:
    """The variables' own buffers, for the enclosed ops. Scalars may go `on_stack`."""
    ops: dict[Buffer, memref.AllocOp | memref.AllocaOp] = {}
    for storage in (storage for storage in system.storage if storage.tensor is None):
        buffer_type = memref_type(system.variables[storage.variable][0].body.type, storage.extents)
        sizes = [builder.index(extent) for extent in storage.extents if not extent.is_constant]
        op_type = memref.AllocaOp if on_stack and not storage.extents else memref.AllocOp
        op = builder.add(op_type.build(operands=[sizes, []], result_types=[buffer_type]))
        named(op.memref, storage.variable)
        ops[Buffer(storage.variable, is_tensor=False)] = op
    yield {buffer: op.memref for buffer, op in ops.items()}
    for op in ops.values():
        users = [use.operation for use in op.memref.uses]
        if all(user.name.endswith(".store") for user in users):
            # Every reader took the value straight from the op that made it.
            for dead in (*users, op):
                dead.detach()
                dead.erase()
        elif isinstance(op, memref.AllocOp):
            builder.add(memref.DeallocOp.get(op.memref))


class ScalarLoops:
    """Builds a nest with one operation for each operation of the equations, in the order of the loops."""

    def __init__(self, builder: Builder, system: System, buffers: Mapping[Buffer, SSAValue]) -> None:
        self._builder = builder
        self._memory = Memory(system)
        self._buffers = buffers
        self._held: dict[Buffer, tuple[Cell, SSAValue]] = {}
        """The latest store to each buffer since control last forked or joined."""

    def build(self, nest: Nest) -> None:
        for node in nest:
            if isinstance(node, Statement):
                self._statement(node)
            elif isinstance(node, Guard):
                self._guard(node)
            else:
                self._loop(node)

    def _nested(self, nest: Nest) -> None:
        """Build the inside of a loop or a guard, which may run any number of times."""
        written = {self._memory.of_target(statement.definition).buffer for statement in statements(nest)}
        outer = {buffer: held for buffer, held in self._held.items() if buffer not in written}
        self._held = dict(outer)
        self.build(nest)
        self._held = outer

    def _guard(self, guard: Guard) -> None:
        otherwise = (lambda: self._nested(guard.otherwise)) if guard.otherwise else None
        self._builder.branch(guard.condition, lambda: self._nested(guard.then), otherwise)

    def _loop(self, loop: Loop) -> None:
        with self._builder.loop(loop.name, loop.starts, loop.stops, loop.step):
            self._nested(loop.body)

    def _statement(self, statement: Statement) -> None:
        definition, point = statement.definition, statement.definition.at(statement.point)
        self._builder.location = definition.location
        body = with_explicit_numerics(ex.substitute(definition.body, point))
        value = Body(self._builder, self._load).value(body)
        buffer, subscripts = self._memory.of_target(definition)
        cell = Cell(buffer, tuple(form.substitute(point) for form in subscripts))
        self._builder.store(value, self._buffers[buffer], cell.subscripts)
        self._held[buffer] = cell, value

    def _load(self, access: ex.Access) -> SSAValue:
        cell = self._memory.of_access(access)
        if (held := self._held.get(cell.buffer)) and held[0] == cell:
            return held[1]
        return self._builder.load(self._buffers[cell.buffer], cell.subscripts)
