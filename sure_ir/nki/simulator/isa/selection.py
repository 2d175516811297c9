"""Instructions that choose between values."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.dtypes import FLOAT32, TFLOAT32, WIDE_INTEGERS, named
from sure_ir.nki.simulator.enums import PSUM, VECTOR, ReduceCommand, check_member
from sure_ir.nki.simulator.isa.accumulators import IDLE, WITHOUT_LOAD, Accumulation, result_column
from sure_ir.nki.simulator.isa.movement import check_ramp, ramp
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import (
    IN_SBUF,
    check_dtype,
    check_kind,
    check_not_both_in_psum,
    check_together,
    column,
    constant,
    like,
    refuse_dtype,
    scalar,
    tile,
)
from sure_ir.nki.simulator.operators import COMPARISONS, Operator, operator_name
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, integer
from sure_ir.nki.simulator.tensor import Tensor

_EQUAL, _MAXIMUM = Operator("equal"), Operator("maximum")
_RANGE_TESTS = [name for name in COMPARISONS if name != "not_equal"]
_LOWEST = float(np.finfo(np.float32).min)


def affine_select(
    dst: Tensor,
    pattern: Sequence[Sequence[int]],
    channel_multiplier: int,
    on_true_tile: Tensor,
    on_false_value: float,
    cmp_op: Operator = _EQUAL,
    offset: int = 0,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    test = COMPARISONS[operator_name(cmp_op, "cmp_op", COMPARISONS)]
    dst = tile(core, dst, "dst", IN_SBUF)
    kept = like(core, on_true_tile, "on_true_tile", dst, IN_SBUF)
    fill = constant(on_false_value, "on_false_value")
    check_ramp(dst, pattern, offset, channel_multiplier)
    check_together(dst, kept)
    core.tally.charge_gpsimd(dst.layout.width)
    if core.computes:
        holds = Values(test(ramp(dst, pattern, offset, channel_multiplier), np.zeros(1, np.int32)))
        memory.write(core, dst, memory.chosen(holds, memory.read(core, kept), memory.read(core, fill)))
    return HANDLE


def tensor_copy_predicated(
    dst: Tensor, src: Operand, predicate: Tensor, reverse_pred: bool = False, name: str | None = None
) -> NkiInstruction:
    core = issue()
    dst = tile(core, dst, "dst")
    predicate = like(core, predicate, "predicate", dst)
    check_dtype(predicate, "predicate", named("uint8", "uint16", "uint32"))
    if isinstance(src, Tensor):
        src = like(core, src, "src", dst)
        check_dtype(src, "src", (dst.dtype,))
    else:
        src = constant(src, "src")
    check_not_both_in_psum(src, predicate, "src and predicate")
    check_together(dst, src, predicate)
    is_fast = predicate.buffer is PSUM or (isinstance(src, Tensor) and src.buffer is PSUM)
    core.tally.charge(VECTOR, dst.layout.width * (1 if is_fast else 2))
    if core.computes:
        if isinstance(src, Tensor):
            new = memory.read_bits(core, src)
        else:
            new = Values(dst.dtype.round(memory.read(core, src).data))
        holds = _condition(core, predicate, reverse_pred)
        memory.write_bits(core, dst, memory.chosen(holds, new, memory.read_bits(core, dst)))
    return HANDLE


def select_reduce(
    dst: Tensor,
    predicate: Tensor,
    on_true: Tensor,
    on_false: Operand,
    reduce_res: Tensor | None = None,
    reduce_cmd: ReduceCommand = IDLE,
    reduce_op: Operator = _MAXIMUM,
    reverse_pred: bool = False,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst = tile(core, dst, "dst")
    predicate, on_true = like(core, predicate, "predicate", dst), like(core, on_true, "on_true", dst)
    on_false = scalar(core, on_false, "on_false", dst)
    check_dtype(predicate, "predicate", named("int8", "uint8", "int16", "uint16"))
    refuse_dtype(on_true, "on_true", (TFLOAT32, *WIDE_INTEGERS))
    check_not_both_in_psum(predicate, on_true, "predicate and on_true")
    check_together(dst, predicate, on_true, on_false)
    accumulation = _row_maximum(core, dst, reduce_op, reduce_cmd, reduce_res)
    core.tally.charge(VECTOR, 2 * dst.layout.width)
    if core.computes:
        holds = _condition(core, predicate, reverse_pred)
        values = memory.chosen(holds, memory.read(core, on_true), memory.read(core, on_false))
        accumulation.write(core, dst, on_true, values)
    return HANDLE


def range_select(
    dst: Tensor,
    on_true_tile: Tensor,
    comp_op0: Operator,
    comp_op1: Operator,
    bound0: Tensor,
    bound1: Tensor,
    reduce_cmd: ReduceCommand = ReduceCommand.reset_reduce,
    reduce_res: Tensor | None = None,
    reduce_op: Operator = _MAXIMUM,
    range_start: int = 0,
    on_false_value: float | EllipsisType = ...,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    lower = COMPARISONS[operator_name(comp_op0, "comp_op0", _RANGE_TESTS)]
    upper = COMPARISONS[operator_name(comp_op1, "comp_op1", _RANGE_TESTS)]
    dst = tile(core, dst, "dst")
    kept = like(core, on_true_tile, "on_true_tile", dst)
    check_kind(dst, "dst", "float")
    check_kind(kept, "on_true_tile", "float")
    bounds = [column(core, bound, "each bound", dst.layout.partitions) for bound in (bound0, bound1)]
    for bound in bounds:
        check_dtype(bound, "each bound", (FLOAT32,))
    if on_false_value is not ... and np.float32(constant(on_false_value, "on_false_value")) != _LOWEST:
        raise SureError(f"on_false_value can only be the most negative float32, not {on_false_value}")
    start = integer(range_start, "range_start")
    check_together(dst, kept, *bounds)
    accumulation = _row_maximum(core, dst, reduce_op, reduce_cmd, reduce_res)
    core.tally.charge(VECTOR, dst.layout.width)
    if core.computes:
        positions = np.arange(start, start + dst.layout.width, dtype=np.float32)
        holds = memory.elementwise(
            lambda first, second: lower(positions, first) * upper(positions, second),
            *(memory.read(core, bound) for bound in bounds),
        )
        values = memory.chosen(holds, memory.read(core, kept), memory.read(core, _LOWEST))
        accumulation.write(core, dst, kept, values)
    return HANDLE


def _condition(core: Core, predicate: Tensor, reverse: bool) -> Values:
    return memory.elementwise(lambda x: (x != 0) != bool(reverse), memory.read_bits(core, predicate))


def _row_maximum(
    core: Core, dst: Tensor, op: Operator, command: ReduceCommand, result: Tensor | None
) -> Accumulation:
    operator_name(op, "reduce_op", ("maximum",))
    check_member(command, "reduce_cmd", WITHOUT_LOAD)
    return Accumulation(VECTOR, "maximum", command, result_column(core, result, dst))
