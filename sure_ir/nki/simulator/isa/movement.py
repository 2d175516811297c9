"""Copies, fills and shuffles on the chip."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Values, issue
from sure_ir.nki.simulator.dtypes import HALF_FLOATS, Array, named
from sure_ir.nki.simulator.enums import ANY_ENGINE, GPSIMD, SCALAR, VECTOR, Engine, check_member
from sure_ir.nki.simulator.layout import offsets
from sure_ir.nki.simulator.operands import (
    IN_SBUF,
    check_dtype,
    check_extent,
    check_start,
    check_together,
    constant,
    index_values,
    like,
    reach_of,
    tile,
)
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, integer
from sure_ir.nki.simulator.tensor import Tensor, start_partition

_KEEP_PARTITION = 255


def tensor_copy(
    dst: Tensor, src: Tensor, engine: Engine = ANY_ENGINE, name: str | None = None
) -> NkiInstruction:
    core = issue()
    check_member(engine, "engine", (ANY_ENGINE, VECTOR, SCALAR, GPSIMD))
    reach = reach_of(engine)
    dst = tile(core, dst, "dst", reach)
    src = like(core, src, "src", dst, reach)
    check_together(dst, src)
    core.tally.charge_one_input(VECTOR if engine is ANY_ENGINE else engine, dst, src)
    if core.computes:
        memory.copy(core, dst, src)
    return HANDLE


def memset(dst: Tensor, value: float, engine: Engine = ANY_ENGINE, name: str | None = None) -> NkiInstruction:
    core = issue()
    check_member(engine, "engine", (ANY_ENGINE, VECTOR, GPSIMD))
    dst = tile(core, dst, "dst", reach_of(engine))
    value = constant(value, "value")
    check_together(dst)
    is_exact = dst.dtype.kind != "float"
    if is_exact and not (isinstance(value, int) and _holds(dst, value)):
        raise SureError(f"a tile of {dst.dtype} cannot hold {value!r}")
    is_fast = value == 0 and dst.dtype in HALF_FLOATS and engine is not GPSIMD
    core.tally.charge(VECTOR if engine is ANY_ENGINE else engine, dst.layout.width / (2 if is_fast else 1))
    if core.computes and is_exact:
        memory.write_bits(core, dst, Values(np.array(value, dst.dtype.host)))
    elif core.computes:
        memory.write(core, dst, memory.read(core, value))
    return HANDLE


def _holds(dst: Tensor, value: int) -> bool:
    return abs(value) < 2**32 and bool(np.array(value).astype(dst.dtype.host) == value)


def iota(
    dst: Tensor,
    pattern: Sequence[Sequence[int]],
    offset: int = 0,
    channel_multiplier: int = 0,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst = tile(core, dst, "dst", IN_SBUF, 4)
    check_together(dst)
    check_ramp(dst, pattern, offset, channel_multiplier)
    core.tally.charge_gpsimd(dst.layout.width)
    if core.computes:
        values = ramp(dst, pattern, offset, channel_multiplier)
        if dst.dtype.kind == "integer":
            memory.write_bits(core, dst, Values(values.astype(dst.dtype.host)))
        else:
            memory.write(core, dst, Values(values.astype(np.float32)))
    return HANDLE


def check_ramp(dst: Tensor, pattern: Sequence[Sequence[int]], offset: int, channel_multiplier: int) -> None:
    for number in (offset, channel_multiplier, *(number for pair in pattern for number in pair)):
        if not -(2**31) <= integer(number, "each term of the pattern") < 2**31:
            raise SureError(f"{number} does not fit in 32 bits")
    if len(pattern) > 4 or math.prod(count for _, count in pattern) != dst.layout.width:
        raise SureError(
            f"the pattern {pattern} must be at most 4 [step, count] pairs whose counts multiply to "
            f"{dst.layout.width}, the elements in a partition of dst"
        )


def ramp(dst: Tensor, pattern: Sequence[Sequence[int]], offset: int, channel_multiplier: int) -> Array:
    axes = [(channel_multiplier, dst.layout.partitions), *((step, count) for step, count in pattern)]
    return (offsets(axes) + offset).astype(np.int32).reshape(dst.layout.partitions, -1)


def nc_stream_shuffle(
    dst: Tensor, src: Tensor, shuffle_mask: Sequence[int], name: str | None = None
) -> NkiInstruction:
    core = issue()
    block = core.target.quadrant
    dst, src = tile(core, dst, "dst"), tile(core, src, "src")
    check_dtype(dst, "dst", (src.dtype,))
    check_extent(dst, "dst", dst.layout.partitions, src.layout.width)
    if len(shuffle_mask) != block or any(
        i != _KEEP_PARTITION and i not in range(block) for i in shuffle_mask
    ):
        raise SureError(
            f"shuffle_mask must list {block} partitions below {block}, or {_KEEP_PARTITION} for none"
        )
    for role, view in (("dst", dst), ("src", src)):
        check_start(core, start_partition(view), max(dst.layout.partitions, src.layout.partitions), role)
    check_together(dst)  # a block is read before it is written, so src may be a part of dst
    core.tally.charge(VECTOR, dst.layout.width)
    if core.computes:
        rows = np.arange(dst.layout.partitions)
        mask = np.array(shuffle_mask)[rows % block]
        sources = rows // block * block + mask
        taken = memory.rearranged(memory.read_bits(core, src), lambda x: x.take(sources, axis=0, mode="clip"))
        if (outside := sources >= src.layout.partitions).any():
            mark = core.device.poison_for(core.device.current_line(), "a partition that src does not have")
            beyond = Values(taken.data, np.full((1, 1), mark, np.uint8))
            taken = memory.chosen(Values(outside[:, None]), beyond, taken)
        moves = Values((mask != _KEEP_PARTITION)[:, None])
        memory.write_bits(core, dst, memory.chosen(moves, taken, memory.read_bits(core, dst)))
    return HANDLE


def nc_n_gather(dst: Tensor, data: Tensor, indices: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    dst, data = tile(core, dst, "dst", IN_SBUF), tile(core, data, "data", IN_SBUF)
    indices = like(core, indices, "indices", dst, IN_SBUF)
    check_dtype(dst, "dst", (data.dtype,))
    check_dtype(indices, "indices", named("uint32"))
    check_extent(data, "data", dst.layout.partitions, data.layout.width)
    check_together(dst, data, indices)
    core.tally.charge_gpsimd(dst.layout.width)
    if (positions := index_values(core, indices, "indices")) is not None:
        if positions.max() >= data.layout.width:
            raise SureError(f"index {positions.max()} is out of range for {data.layout.width} elements")
        values = memory.read_bits(core, data)
        memory.write_bits(core, dst, memory.rearranged(values, lambda x: np.take_along_axis(x, positions, 1)))
    return HANDLE
