"""Transfers by the DMA engines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, issue
from sure_ir.nki.simulator.enums import (
    ANY_ENGINE,
    PRIVATE_HBM,
    SBUF,
    SCALAR,
    SHARED_HBM,
    DgeMode,
    Engine,
    OobMode,
    check_member,
)
from sure_ir.nki.simulator.layout import layout_of
from sure_ir.nki.simulator.operands import (
    IN_SBUF,
    Regions,
    check_destination,
    check_dtype,
    check_extent,
    check_free_axes,
    displaced,
    index_values,
    scalar_index,
    tensor,
)
from sure_ir.nki.simulator.operators import Operator, operator_name
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction
from sure_ir.nki.simulator.tensor import Tensor, locate, range_fault

DMA_REACH = (SBUF, SHARED_HBM, PRIVATE_HBM)
_OOB_MODES = tuple(OobMode)
_DGE_MODES = tuple(DgeMode)
_HWDGE = DgeMode.hwdge
_TRANSPOSITIONS = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}


def dma_copy(
    dst: Tensor,
    src: Tensor,
    priority: int | None = None,
    oob_mode: OobMode = OobMode.error,
    dge_mode: DgeMode = DgeMode.unknown,
    engine: Engine = ANY_ENGINE,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst, src = endpoint(core, dst, "dst"), endpoint(core, src, "src")
    _check_options(core, priority, oob_mode)
    check_member(dge_mode, "dge_mode", _DGE_MODES)
    if engine is not ANY_ENGINE:
        check_member(engine, "engine", (Engine.sync, SCALAR))
        check_member(dge_mode, "with an engine, dge_mode", (_HWDGE,))
    if dge_mode is _HWDGE:
        check_dtype(src, "with hwdge, src", (dst.dtype,))
    if _gathers(dst) or _gathers(src):
        check_member(dge_mode, "with a vector_offset, dge_mode", (DgeMode.swdge, DgeMode.unknown))
    _check_same_size(dst, src)
    core.tally.charge_transfer(dst, src)
    for to, source in _direct_parts(core, dst, src, oob_mode):
        check_destination(to, source)
        if core.computes:
            memory.copy(core, to, source)
    return HANDLE


def dma_transpose(
    dst: Tensor,
    src: Tensor,
    axes: Sequence[int] | None = None,
    priority: int | None = None,
    dge_mode: DgeMode = DgeMode.unknown,
    oob_mode: OobMode = OobMode.error,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst, src = endpoint(core, dst, "dst", IN_SBUF), endpoint(core, src, "src")
    _check_options(core, priority, oob_mode)
    check_member(dge_mode, "dge_mode", (DgeMode.unknown, _HWDGE))
    check_dtype(dst, "dst", (src.dtype,))
    if src.dtype.itemsize not in (2, 4):
        raise SureError(f"elements must be 2 or 4 bytes wide, and {src.dtype} is not")
    order = _TRANSPOSITIONS.get(src.ndim)
    if order is None:
        raise SureError(f"src must have 2, 3 or 4 axes, but its shape is {src.shape}")
    if axes is not None and tuple(axes) != order:
        raise SureError(f"with {src.ndim} axes the permutation is {order}, not {tuple(axes)}")
    shape = tuple([src.shape[axis] for axis in order])
    if dst.shape != shape:
        raise SureError(f"the transpose of {src.shape} has shape {shape}, but dst has {dst.shape}")
    if dge_mode is _HWDGE:
        _check_hardware_transpose(src)
    if _gathers(src):
        raise SureError("transposing gathered rows is not simulated", hint="gather with nisa.dma_copy first")
    core.tally.charge_transfer(dst, src)
    for to, source in _direct_parts(core, dst, src, oob_mode):
        check_destination(to, source)
        _check_transpose_alignment(core, to)
        if core.computes:
            values = memory.read_bits(core, source)
            memory.write_bits(
                core, to, memory.rearranged(values, lambda x: x.reshape(src.shape).transpose(order))
            )
    return HANDLE


def dma_compute(
    dst: Tensor,
    srcs: Sequence[Tensor],
    reduce_op: Operator,
    scales: Sequence[float] | None = None,
    unique_indices: bool = True,
    oob_mode: OobMode = OobMode.error,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst = endpoint(core, dst, "dst")
    sources = [endpoint(core, src, "each of srcs") for src in srcs]
    operator_name(reduce_op, "reduce_op", ("add",))
    _check_options(core, None, oob_mode)
    if any(scale != 1 for scale in scales or ()):
        raise SureError(f"every scale must be 1.0, but they are {scales}")
    if any(view.is_indirect() for view in (dst, *sources)):
        raise SureError("summing through run-time indices is not simulated")
    check_destination(dst, *sources)
    for src in sources:
        _check_same_size(dst, src)
        core.tally.charge_transfer(dst, src)
    if core.computes:
        terms = [memory.rearranged(memory.read(core, src), np.ravel) for src in sources]
        memory.write(core, dst, memory.elementwise(lambda *each: reduce(np.add, each), *terms))
    return HANDLE


def endpoint(core: Core, value: object, role: str, regions: Regions = DMA_REACH) -> Tensor:
    view = tensor(core, value, role, regions)
    if view.storage.on_chip:
        check_free_axes(view, role, 3)
    return view


def _check_options(core: Core, priority: int | None, oob_mode: OobMode) -> None:
    check_member(oob_mode, "oob_mode", _OOB_MODES)
    if priority is not None:
        core.need_trn3("priority")
        if priority not in range(4):
            raise SureError(f"priority must be 0, 1, 2 or 3, not {priority!r}")


def _check_same_size(dst: Tensor, src: Tensor) -> None:
    if dst.layout.size != src.layout.size:
        raise SureError(f"dst {dst.shape} has {dst.size} elements, but src {src.shape} has {src.size}")


def _check_transpose_alignment(core: Core, dst: Tensor) -> None:
    """The compiler is taken to align a tile that it places itself."""
    alignment = core.target.transpose_alignment_bytes
    byte = locate(dst)[1] * dst.dtype.itemsize + (dst.storage.address or (0, 0))[1]
    if byte % alignment:
        raise SureError(
            f"dst starts at byte {byte} of its partitions, but must be aligned to {alignment} bytes, "
            "or the kernel fails to load on the chip",
            hint=f"pad the rows of the tile to a multiple of {alignment} bytes",
        )


def _check_hardware_transpose(src: Tensor) -> None:
    shape = src.shape
    rows_fit = shape[0] == 16 if src.ndim == 2 else 16 % shape[0] == 0 and shape[0] * shape[-2] % 16 == 0
    if src.dtype.itemsize != 2 or shape[-1] > 128 or not rows_fit:
        raise SureError(
            f"hwdge cannot transpose {src.dtype} of shape {shape}: it takes 2-byte elements, "
            "a last axis of at most 128, and rows in sixteens",
            hint="leave dge_mode out",
        )


def _gathers(view: Tensor) -> bool:
    return view.indirection is not None and view.indirection.per_partition


def _direct_parts(core: Core, dst: Tensor, src: Tensor, mode: OobMode) -> list[tuple[Tensor, Tensor]]:
    """A transfer as pairs of direct views, less those that are out of range and to be skipped."""
    if dst.indirection is None and src.indirection is None:
        return [(dst, src)]
    by_row = _gathers(dst) or _gathers(src)
    if by_row and dst.shape[0] != src.shape[0]:
        raise SureError(f"a gather pairs rows, but dst has {dst.shape[0]} and src {src.shape[0]}")
    parts = []
    for pair in zip(_resolved(core, dst, by_row), _resolved(core, src, by_row), strict=True):
        fault = range_fault(pair[0]) or range_fault(pair[1])
        if fault is None:
            parts.append(pair)
        elif mode is OobMode.error and core.computes:
            raise SureError(f"a run-time index takes the view out of range: {fault}")
    return parts


def _resolved(core: Core, view: Tensor, by_row: bool) -> Iterator[Tensor]:
    """The whole view, or each of its rows, with the run-time index applied."""
    rows = view.shape[0]
    if view.indirection is not None and not view.indirection.per_partition:
        view = displaced(view, scalar_index(core, view.indirection.index) or 0)
    if not by_row:
        yield view
        return
    steps = [row * view.strides[0] for row in range(rows)]
    if view.indirection is not None:
        index = tensor(core, view.indirection.index, "vector_offset", IN_SBUF)
        check_extent(index, "vector_offset", rows, 1)
        if (values := index_values(core, index, "vector_offset")) is not None:
            steps = [value * view.indirection.stride for value in values.ravel().tolist()]
    layout = layout_of((1, *view.shape[1:]), view.strides)
    for step in steps:
        yield Tensor(view.storage, view.offset + step, layout, view.dtype, None)
