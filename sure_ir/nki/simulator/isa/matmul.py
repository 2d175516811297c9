"""The Tensor engine: matrix products, their accumulation in PSUM, and transposes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.costs import WHOLE_ARRAY
from sure_ir.nki.simulator.dtypes import BFLOAT16, BYTE_FLOATS, FLOAT32, HALF_FLOATS, TFLOAT32, DType, named
from sure_ir.nki.simulator.enums import ANY_ENGINE, PSUM, SBUF, TENSOR, VECTOR, Engine, PerfMode, check_member
from sure_ir.nki.simulator.memory import CLOSED_SUM, NOT_A_SUM, OPEN_SUM, UNWRITTEN
from sure_ir.nki.simulator.operands import (
    IN_PSUM,
    IN_SBUF,
    check_dtype,
    check_extent,
    check_together,
    tile,
)
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction
from sure_ir.nki.simulator.tensor import Tensor, element_name, locate, start_partition

_PLAIN = PerfMode.none
_WIDE_FLOATS = (FLOAT32, TFLOAT32)
_E4M3, _E4M3FN = named("float8_e4m3", "float8_e4m3fn")
_ARRAY_TILE_SIDES = (32, 64, 128)
_UNDEFINED_SUMS = {
    UNWRITTEN: ("no matmul has written", "pass accumulate=False to the first matmul of a sum"),
    NOT_A_SUM: (
        "something other than a matmul wrote",
        "start the sum with accumulate=False and add the rest later",
    ),
    CLOSED_SUM: (
        "belongs to a sum that was interrupted by another in the same bank and partitions",
        "finish one sum before starting the next, or give each its own tile",
    ),
}


def nc_matmul(
    dst: Tensor,
    stationary: Tensor,
    moving: Tensor,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    accumulate: bool | None = None,
    tile_position: Sequence[int] = (),
    tile_size: Sequence[int] = (),
    perf_mode: PerfMode = _PLAIN,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    pairs = 1 if perf_mode is _PLAIN else 2  # rows of the contraction in each partition
    dst = tile(core, dst, "dst", IN_PSUM, 2)
    stationary = tile(core, stationary, "stationary", IN_SBUF, pairs)
    moving = tile(core, moving, "moving", IN_SBUF, pairs + 1)
    if pairs == 2:
        check_member(perf_mode, "perf_mode", tuple(PerfMode))
        _check_double_row(stationary, moving, is_transpose, tile_size)
    if accumulate not in (None, True, False):
        raise SureError(f"accumulate must be True, False or None, not {accumulate!r}")
    rows, columns = stationary.layout.width // pairs, moving.layout.width // pairs
    _check_types(dst.dtype, stationary.dtype, moving.dtype, is_transpose, core.target.generation)
    _check_sizes(core, dst, stationary, moving, rows, columns)
    check_together(dst, stationary, moving)
    cells = WHOLE_ARRAY
    if tile_position or tile_size:
        cells = _array_cells(
            tuple(tile_position),
            tuple(tile_size),
            (start_partition(stationary), start_partition(dst)),
            (stationary.layout.partitions, rows),
        )
    core.tally.charge_matmul(stationary, rows, columns, is_stationary_onezero or is_moving_onezero, cells)
    if core.computes:
        left = _factor(core, stationary, "stationary", rows, is_stationary_onezero)
        right = _factor(core, moving, "moving", columns, is_moving_onezero)
        if is_transpose:
            _start_sum(core, dst, _transposed(left, right))
        elif accumulate is None or accumulate:
            _add_to_sum(core, dst, _product(left, right), may_start=accumulate is None)
        else:
            _start_sum(core, dst, _product(left, right))
    return HANDLE


def nc_transpose(
    dst: Tensor, data: Tensor, engine: Engine = ANY_ENGINE, name: str | None = None
) -> NkiInstruction:
    core = issue()
    target = core.target
    check_member(engine, "engine", (ANY_ENGINE, TENSOR, VECTOR))
    dst, data = tile(core, dst, "dst"), tile(core, data, "data")
    if engine is ANY_ENGINE:
        engine = TENSOR if dst.buffer is PSUM and data.buffer is SBUF else VECTOR
    rows, columns = data.layout.partitions, data.layout.width
    side = target.partitions if engine is TENSOR else target.quadrant
    if max(rows, columns) > side:
        raise SureError(
            f"the {engine.name} engine transposes at most {side} x {side}, not {rows} x {columns}",
            hint=f"the tensor engine takes {target.partitions} x {target.partitions}, from SBUF to PSUM",
        )
    check_extent(dst, "dst", columns, rows)
    check_dtype(dst, "dst", (data.dtype,))
    check_together(dst, data)
    if engine is TENSOR:
        tile(core, dst, "on the tensor engine, dst", IN_PSUM)
        tile(core, data, "on the tensor engine, data", IN_SBUF)
        _check_banks(core, dst)
        if data.dtype.itemsize == 1 and any(stride % 2 for stride, _ in dst.layout.free):
            raise SureError("8-bit elements leave the tensor engine in 16-bit slots, so dst must step by 2")
        core.tally.charge_array(max(rows, min(target.min_interval_cycles, columns)))
    else:
        core.tally.charge(VECTOR, columns)
    if core.computes:
        if engine is TENSOR:
            _close_sums_beside(core, dst)
        memory.write_bits(core, dst, memory.rearranged(memory.read_bits(core, data), np.transpose))
    return HANDLE


@lru_cache
def _check_types(dst: DType, stationary: DType, moving: DType, is_transpose: bool, generation: int) -> None:
    inputs = [d for d in (*_WIDE_FLOATS, *HALF_FLOATS, *BYTE_FLOATS) if d is not _E4M3FN or generation >= 4]
    for role, dtype in (("stationary", stationary), ("moving", moving)):
        if dtype not in inputs:
            raise SureError(f"{role} cannot be {dtype}", hint="use one of " + ", ".join(map(str, inputs)))
    if (stationary in _WIDE_FLOATS) != (moving in _WIDE_FLOATS) or {stationary, moving} == {_E4M3, _E4M3FN}:
        raise SureError(f"stationary is {stationary} and moving is {moving}, and these types do not mix")
    results = [stationary] if is_transpose else [FLOAT32, BFLOAT16] if generation >= 4 else [FLOAT32]
    if dst not in results:
        raise SureError(f"dst must be {' or '.join(map(str, results))}, not {dst}")


def _check_sizes(
    core: Core, dst: Tensor, stationary: Tensor, moving: Tensor, rows: int, columns: int
) -> None:
    if stationary.layout.partitions != moving.layout.partitions:
        raise SureError(
            f"stationary has {stationary.shape[0]} partitions and moving {moving.shape[0]}, "
            "but that is the axis they contract"
        )
    if rows > core.target.stationary_max:
        raise SureError(
            f"stationary has {rows} elements in each partition; the limit is {core.target.stationary_max}"
        )
    check_extent(dst, "dst", rows, columns)
    _check_banks(core, dst)


def _check_banks(core: Core, dst: Tensor) -> None:
    target = core.target
    if (
        dst.storage.row_bytes > target.psum_bank_bytes
        and len(banks := _banks(core, dst)) > target.matmul_banks
    ):
        raise SureError(
            f"dst spans {len(banks)} PSUM banks, but the limit on {target.name} is {target.matmul_banks}",
            hint=f"a bank holds {target.moving_max} fp32 elements of each partition",
        )


def _banks(core: Core, dst: Tensor) -> range:
    start = locate(dst)[1]
    per_bank = core.target.psum_bank_bytes // dst.dtype.itemsize
    return range(start // per_bank, (start + dst.layout.free_reach) // per_bank + 1)


def _check_double_row(stationary: Tensor, moving: Tensor, is_transpose: bool, size: Sequence[int]) -> None:
    for role, view in (("stationary", stationary), ("moving", moving)):
        check_dtype(view, f"with double_row, {role}", BYTE_FLOATS)
        if view.ndim < 3 or view.shape[1] != 2:
            raise SureError(f"with double_row, {role} must have shape (K, 2, ...), not {view.shape}")
    if is_transpose or (size and size[-1] != _ARRAY_TILE_SIDES[-1]):
        raise SureError("double_row excludes is_transpose and column tiling")


@lru_cache(maxsize=1024)
def _array_cells(
    position: tuple[int, ...], size: tuple[int, ...], starts: tuple[int, int], extents: tuple[int, int]
) -> int:
    """The cells of the systolic array that a tiled matmul occupies, as a bit set."""
    if len(position) != 2 or len(size) != 2:
        raise SureError("tile_position and tile_size go together, each as (rows, columns)")
    cell, whole = _ARRAY_TILE_SIDES[0], _ARRAY_TILE_SIDES[-1]
    for role, first, side, start, extent in zip(
        ("stationary", "dst"), position, size, starts, extents, strict=True
    ):
        if side not in _ARRAY_TILE_SIDES or first not in range(0, whole, side):
            raise SureError(
                f"there is no array tile of size {size} at {position}",
                hint="each side is 32, 64 or 128, and each position a multiple of its side below 128",
            )
        if extent > side:
            raise SureError(f"{role} has {extent} partitions, too many for tile_size {size}")
        if start != first:
            raise SureError(
                f"at tile_position {position}, {role} must start at partition {first}, not {start}"
            )
    rows, columns = (
        range(first // cell, (first + side) // cell) for first, side in zip(position, size, strict=True)
    )
    return sum(1 << (row * (whole // cell) + column) for row in rows for column in columns)


def _factor(core: Core, view: Tensor, role: str, width: int, is_onezero: bool) -> Values:
    values = memory.rearranged(memory.read(core, view), lambda x: x.reshape(-1, width))
    if is_onezero and values.poison is None and ((values.data != 0) & (values.data != 1)).any():
        raise SureError(f"is_{role}_onezero is set, but {role} holds values other than 0 and 1")
    return values


def _product(left: Values, right: Values) -> Values:
    data = left.data.T @ right.data
    if left.poison is None and right.poison is None:
        return Values(data)
    poison = np.zeros(data.shape, np.uint8)
    if left.poison is not None:
        poison[:] = left.poison.max(axis=0)[:, None]
    if right.poison is not None:
        poison = np.maximum(poison, right.poison.max(axis=0))
    return Values(data, poison)


def _transposed(left: Values, selector: Values) -> Values:
    """In transpose mode each column of `moving` picks a row, so infinities and NaNs do not spread."""
    if selector.poison is not None or (np.count_nonzero(selector.data, axis=0) != 1).any():
        raise SureError("with is_transpose, moving must be an identity or permutation matrix")
    return memory.rearranged(left, lambda x: x[np.argmax(selector.data != 0, axis=0)].T)


def _start_sum(core: Core, dst: Tensor, values: Values) -> None:
    _close_sums_beside(core, dst)
    memory.write(core, dst, values, OPEN_SUM)


def _close_sums_beside(core: Core, dst: Tensor) -> None:
    storage, bank_bytes = dst.storage, core.target.psum_bank_bytes
    assert storage.writers is not None
    row, banks = locate(dst)[0], _banks(core, dst)
    rows = slice(row, row + dst.layout.partitions)
    marks = storage.writers.rectangle(
        storage.layout.partitions, rows, banks.start * bank_bytes, banks.stop * bank_bytes
    )
    marks[marks == OPEN_SUM] = CLOSED_SUM


def _add_to_sum(core: Core, dst: Tensor, product: Values, may_start: bool) -> None:
    assert dst.storage.writers is not None
    writers = memory.marks_at(dst.storage.writers, dst).reshape(-1, *product.data.shape).max(axis=0)
    is_open = writers == OPEN_SUM
    so_far = memory.read(core, dst)
    if not is_open.all():
        undefined = writers > OPEN_SUM if may_start else ~is_open
        if undefined.any():
            position = int(np.argmax(undefined))
            reason, hint = _UNDEFINED_SUMS[writers.flat[position]]
            raise SureError(
                f"undefined accumulation onto element {element_name(dst, position)} of {dst.storage}, "
                f"which {reason}",
                hint=hint,
            )
        so_far = memory.chosen(Values(is_open), so_far, memory.read(core, -0.0))
    memory.write(core, dst, memory.elementwise(np.add, so_far, product), OPEN_SUM)
