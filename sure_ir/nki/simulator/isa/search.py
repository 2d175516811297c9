"""The Vector engine's steps for finding the largest values of each partition, eight at a time."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, Values, issue
from sure_ir.nki.simulator.dtypes import Array, named
from sure_ir.nki.simulator.enums import VECTOR
from sure_ir.nki.simulator.operands import check_dtype, check_extent, check_together, constant, like, tile
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction
from sure_ir.nki.simulator.tensor import Tensor

_SLOTS = 8
_LONGEST_SEARCH = 16384
_INDEX_TYPES = named("uint16", "uint32")


def max8(dst: Tensor, src: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    src = _searched(core, src, "src")
    dst = _slots(core, dst, "dst", src)
    check_together(dst, src)
    if core.computes:
        memory.write(core, dst, memory.reduced(memory.read(core, src), lambda x: -np.sort(-x)[:, :_SLOTS]))
    return HANDLE


def nc_find_index8(dst: Tensor, data: Tensor, vals: Tensor, name: str | None = None) -> NkiInstruction:
    core = issue()
    data = _searched(core, data, "data")
    dst, vals = _slots(core, dst, "dst", data), _slots(core, vals, "vals", data)
    check_dtype(dst, "dst", _INDEX_TYPES)
    check_together(dst, data, vals)
    if core.computes:
        _write_positions(core, dst, _positions(core, data, vals, range(_SLOTS)))
    return HANDLE


def nc_match_replace8(
    dst: Tensor,
    data: Tensor,
    vals: Tensor,
    imm: float,
    dst_idx: Tensor | None = None,
    name: str | None = None,
) -> NkiInstruction:
    core = issue()
    dst = _searched(core, dst, "dst")
    data, vals = like(core, data, "data", dst), _slots(core, vals, "vals", dst)
    replacement = constant(imm, "imm")
    check_together(dst, data, vals)
    if dst_idx is not None:
        dst_idx = _slots(core, dst_idx, "dst_idx", dst)
        check_dtype(dst_idx, "dst_idx", _INDEX_TYPES)
        check_together(dst_idx, dst)
    if core.computes:
        positions = _positions(core, data, vals, reversed(range(_SLOTS)))
        columns = np.arange(data.layout.width)
        matched = memory.reduced(positions, lambda x: (x[:, :, None] == columns).any(axis=1))
        memory.write(
            core, dst, memory.chosen(matched, memory.read(core, replacement), memory.read(core, data))
        )
        if dst_idx is not None:
            _write_positions(core, dst_idx, positions)
    return HANDLE


def _searched(core: Core, value: Tensor, role: str) -> Tensor:
    """Check the long operand, and charge for one pass over it."""
    view = tile(core, value, role)
    if not _SLOTS <= view.layout.width <= _LONGEST_SEARCH:
        raise SureError(
            f"{role} must have {_SLOTS} to {_LONGEST_SEARCH} free elements, not {view.layout.width}"
        )
    core.tally.charge(VECTOR, view.layout.width)
    return view


def _slots(core: Core, value: Tensor, role: str, searched: Tensor) -> Tensor:
    view = tile(core, value, role)
    check_extent(view, role, searched.layout.partitions, _SLOTS)
    return view


def _positions(core: Core, data: Tensor, vals: Tensor, order: Iterable[int]) -> Values:
    """For each slot in `order`, the first match that no slot before it took, or -1."""
    haystack = memory.read(core, data)

    def search(needles: Array, _: Array) -> Array:
        found, rows = np.full(needles.shape, -1), np.arange(len(needles))
        is_free = np.ones(haystack.data.shape, bool)
        for slot in order:
            matches = is_free & (haystack.data == needles[:, slot, None])
            first, exists = matches.argmax(axis=1), matches.any(axis=1)
            found[exists, slot] = first[exists]
            is_free[rows[exists], first[exists]] = False
        return found

    # The second operand carries only whether a partition's data are defined.
    return memory.elementwise(search, memory.read(core, vals), memory.reduced(haystack, lambda x: x[:, :1]))


def _write_positions(core: Core, dst: Tensor, positions: Values) -> None:
    memory.write_bits(core, dst, Values(positions.data.astype(dst.dtype.host), positions.poison))
