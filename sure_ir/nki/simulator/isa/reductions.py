"""Reductions, scans and batch statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.dtypes import WIDE_INTEGERS, Array
from sure_ir.nki.simulator.enums import VECTOR, ReduceCommand, check_member
from sure_ir.nki.simulator.isa import accumulators
from sure_ir.nki.simulator.isa.elementwise import chain, check_bitwise
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import (
    IN_SBUF,
    check_extent,
    check_not_both_in_psum,
    check_together,
    like,
    refuse_dtype,
    scalar,
    tile,
)
from sure_ir.nki.simulator.operators import (
    ARITHMETIC,
    BITWISE,
    IDENTITIES,
    REDUCTIONS,
    Operator,
    alu_name,
    binary,
    operator_name,
)
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, integer
from sure_ir.nki.simulator.tensor import Tensor

Axes = int | Sequence[int]


def tensor_reduce(
    dst: Tensor,
    op: Operator,
    data: Tensor,
    axis: Axes,
    negate: bool = False,
    keepdims: bool = False,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    operator = operator_name(op, "op", REDUCTIONS)
    dst, data = tile(core, dst, "dst"), tile(core, data, "data", free_axes=4)
    length = math.prod(data.shape[first_reduced_axis(data, axis) :])
    check_extent(dst, "dst", data.layout.partitions, data.layout.width // length)
    check_together(dst, data)
    if operator in BITWISE:
        check_bitwise(dst, data)
        if negate:
            raise SureError(f"negate does not apply to nl.{operator}")
    core.tally.charge_reduction(dst, data, operator)
    if core.computes:
        _reduce(core, dst, data, operator, (-1, length), 1, -1 if negate else 1)
    return HANDLE


def first_reduced_axis(data: Tensor, axis: Axes) -> int:
    given = [integer(each, "axis") for each in (axis if isinstance(axis, Sequence) else [axis])]
    axes = sorted(each + data.ndim if each < 0 else each for each in given)
    if not axes or axes[0] < 1 or axes != list(range(axes[0], data.ndim)):
        raise SureError(
            f"axis {axis} is not a trailing run of the free axes of the shape {data.shape}",
            hint="permute the view; across partitions, use nisa.tensor_partition_reduce or a matmul",
        )
    return axes[0]


def tensor_partition_reduce(
    dst: Tensor, op: Operator, data: Tensor, name: str | None = None
) -> NkiInstruction:
    core = issue()
    operator = operator_name(op, "op", ("add", "average", "maximum", "bitwise_or", "bitwise_and"))
    dst, data = tile(core, dst, "dst", IN_SBUF), tile(core, data, "data", IN_SBUF)
    check_extent(dst, "dst", 1, data.layout.width)
    check_together(dst, data)
    if operator in BITWISE:
        check_bitwise(dst, data)
    core.tally.charge_across_partitions(data)
    if core.computes:
        operator, divisor = ("add", data.layout.partitions) if operator == "average" else (operator, 1)
        _reduce(core, dst, data, operator, (-1, data.layout.width), 0, divisor)
    return HANDLE


def _reduce(
    core: Core, dst: Tensor, data: Tensor, operator: str, shape: tuple[int, int], axis: int, divisor: int
) -> None:
    is_bitwise = operator in BITWISE
    values = memory.read_bits(core, data) if is_bitwise else memory.read(core, data)
    lines = memory.rearranged(values, lambda x: x.reshape(shape))
    result = memory.reduced(lines, lambda x: REDUCTIONS[operator].reduce(x, axis, keepdims=True), axis)
    if is_bitwise:
        memory.write_bits(core, dst, result)
    else:
        memory.write(core, dst, memory.elementwise(lambda x: x.astype(np.float32) / divisor, result))


def tensor_tensor_scan(
    dst: Tensor,
    data0: Tensor,
    data1: Tensor,
    initial: Operand,
    op0: Operator,
    op1: Operator,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    inner = binary(alu_name(op0, "op0", ARITHMETIC, core.target), reverse0)
    outer = binary(alu_name(op1, "op1", ARITHMETIC, core.target), reverse1)
    dst = tile(core, dst, "dst")
    data0, data1 = like(core, data0, "data0", dst), like(core, data1, "data1", dst)
    initial = scalar(core, initial, "initial", dst)
    check_not_both_in_psum(data0, data1, "data0 and data1")
    check_together(dst, data0, data1, initial)
    core.tally.charge(VECTOR, 2 * dst.layout.width)
    if core.computes:
        operands = (memory.read(core, operand) for operand in (initial, data0, data1))
        memory.write(core, dst, _scan(lambda state, x, y: outer(inner(x, state), y), *operands))
    return HANDLE


def tensor_scalar_cumulative(
    dst: Tensor,
    src: Tensor,
    op0: Operator,
    op1: Operator,
    imm0: Operand,
    imm1: Operand | None = None,
    reduce_cmd: ReduceCommand = ReduceCommand.reset_reduce,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    first, fold = alu_name(op0, "op0", ARITHMETIC, core.target), operator_name(op1, "op1", IDENTITIES)
    check_member(reduce_cmd, "reduce_cmd", accumulators.ALWAYS_REDUCING)
    dst = tile(core, dst, "dst")
    src = like(core, src, "src", dst)
    refuse_dtype(dst, "dst", WIDE_INTEGERS)
    refuse_dtype(src, "src", WIDE_INTEGERS)
    imm0 = scalar(core, imm0, "imm0", dst)
    initial = scalar(core, imm1, "imm1", dst) if reduce_cmd is ReduceCommand.load_reduce else 0.0
    check_together(dst, src, imm0, initial)
    core.tally.charge(VECTOR, dst.layout.width)
    if core.computes:
        lanes = accumulators.lanes_of(core, VECTOR, src)
        accumulators.prepare(core, lanes, fold, reduce_cmd, initial)
        values = _scan(binary(fold, reverse=True), lanes, chain(core, src, [(first, imm0, False)]))
        accumulators.assign(lanes, memory.rearranged(values, lambda x: x[:, -1:]))
        memory.write(core, dst, values)
    return HANDLE


def _scan(step: Callable[..., Array], initial: Values, *inputs: Values) -> Values:
    """Every state of `state = step(state, *inputs[j])` along each partition, carried in fp32."""

    def states(start: Array, *tiles: Array) -> Array:
        state, found = start[:, 0], np.empty(tiles[0].shape[::-1], np.float32)
        for position, columns in enumerate(zip(*(each.T.copy() for each in tiles), strict=True)):
            found[position] = state = step(state, *columns)
        return found.T

    values = memory.elementwise(states, initial, *inputs)
    if values.poison is not None:
        values.poison = np.maximum.accumulate(values.poison, axis=1)
    return values


def bn_stats(dst: Tensor, data: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    dst, data = _summary_operands(core, dst, data, 6)
    if data.layout.width > (limit := core.target.bn_stats_max):
        raise SureError(
            f"data has {data.layout.width} elements in each partition; the limit is {limit}",
            hint="take statistics of pieces and merge them with nisa.bn_aggr",
        )
    core.tally.charge(VECTOR, data.layout.width)
    if core.computes:
        memory.write(core, dst, memory.reduced(memory.read(core, data), _even_and_odd_moments))
    return HANDLE


def bn_aggr(dst: Tensor, data: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    dst, data = _summary_operands(core, dst, data, 2)
    if data.layout.width % 3:
        raise SureError(f"data must hold triples, but it has {data.layout.width} elements in each partition")
    core.tally.charge(VECTOR, 13 * data.layout.width / 3)
    if core.computes:
        memory.write(core, dst, memory.reduced(memory.read(core, data), _mean_and_variance))
    return HANDLE


def _summary_operands(core: Core, dst: Tensor, data: Tensor, width: int) -> tuple[Tensor, Tensor]:
    dst, data = tile(core, dst, "dst"), tile(core, data, "data")
    check_extent(dst, "dst", data.layout.partitions, width)
    check_together(dst, data)
    return dst, data


def _even_and_odd_moments(values: Array) -> Array:
    return np.hstack([_moments(values[:, 0::2]), _moments(values[:, 1::2])])


def _moments(values: Array) -> Array:
    """Count, mean, and count times variance; all zero for no values."""
    count = values.shape[1]
    mean = values.sum(axis=1, keepdims=True) / max(count, 1)
    return np.hstack([np.full_like(mean, count), mean, np.square(values - mean).sum(axis=1, keepdims=True)])


def _mean_and_variance(triples: Array) -> Array:
    counts, means, spreads = (triples[:, field::3] for field in range(3))
    total = counts.sum(axis=1, keepdims=True)
    mean = (counts * means).sum(axis=1, keepdims=True) / total
    variance = (spreads + counts * np.square(means - mean)).sum(axis=1, keepdims=True) / total
    return np.hstack([mean, variance])
