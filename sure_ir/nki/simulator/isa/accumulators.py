"""The running reductions that the Scalar and Vector engines keep between instructions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values
from sure_ir.nki.simulator.enums import Engine, ReduceCommand
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import check_destination, check_kind, column
from sure_ir.nki.simulator.operators import IDENTITIES, REDUCTIONS
from sure_ir.nki.simulator.tensor import Tensor, start_partition

IDLE = ReduceCommand.idle
WITHOUT_LOAD = (IDLE, ReduceCommand.reset, ReduceCommand.reduce, ReduceCommand.reset_reduce)
ALWAYS_REDUCING = (ReduceCommand.reduce, ReduceCommand.reset_reduce, ReduceCommand.load_reduce)


def result_column(core: Core, value: Tensor | None, dst: Tensor) -> Tensor | None:
    if value is None:
        return None
    result = column(core, value, "reduce_res", dst.layout.partitions)
    check_kind(result, "reduce_res", "float")
    check_destination(result, dst)
    return result


def lanes_of(core: Core, engine: Engine, data: Tensor) -> Values:
    """The accumulators under the partitions of `data`, as views that can be written."""
    if engine not in core.accumulators:
        shape = core.target.partitions, 1
        cause = f"the {engine.name} engine's accumulator, uninitialised before its first reset"
        mark = core.device.poison_for(core.device.current_line(), cause)
        core.accumulators[engine] = Values(np.zeros(shape, np.float32), np.full(shape, mark, np.uint8))
    start = start_partition(data)
    return memory.rearranged(core.accumulators[engine], lambda x: x[start : start + data.layout.partitions])


def assign(lanes: Values, values: Values) -> None:
    assert lanes.poison is not None
    lanes.data[...] = values.data
    lanes.poison[...] = 0 if values.poison is None else values.poison


def prepare(core: Core, lanes: Values, op: str, command: ReduceCommand, initial: Operand) -> None:
    if command is ReduceCommand.load_reduce:
        assign(lanes, memory.read(core, initial))
    elif command in (ReduceCommand.reset, ReduceCommand.reset_reduce):
        assign(lanes, memory.read(core, IDENTITIES[op]))


@dataclass(frozen=True)
class Accumulation:
    """What an instruction does with its engine's accumulator, beside writing its results."""

    engine: Engine
    op: str
    command: ReduceCommand
    result: Tensor | None
    initial: Operand = 0.0
    negate: bool = False

    def write(self, core: Core, dst: Tensor, data: Tensor, values: Values) -> None:
        """Store `values`, and fold each partition of them, unrounded, into the accumulator under `data`."""
        memory.write(core, dst, values)
        if self.command is IDLE and self.result is None:
            return
        lanes, fold = lanes_of(core, self.engine, data), REDUCTIONS[self.op]
        prepare(core, lanes, self.op, self.command, self.initial)
        if self.command in ALWAYS_REDUCING:
            folded = memory.reduced(values, lambda x: fold.reduce(x, axis=1, keepdims=True))
            assign(lanes, memory.elementwise(fold, lanes, folded))
        if self.result is not None:
            memory.write(core, self.result, memory.elementwise(np.negative, lanes) if self.negate else lanes)
