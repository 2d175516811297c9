"""Making tensors, and checking that the tiles which are live together fit on the chip."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakSet

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.nki.simulator.core import Core, running
from sure_ir.nki.simulator.dtypes import DType, dtype_of
from sure_ir.nki.simulator.enums import PSUM, SBUF, SHARED_HBM, MemoryRegion, region_name
from sure_ir.nki.simulator.memory import UNWRITTEN
from sure_ir.nki.simulator.scalars import integer, shape_of
from sure_ir.nki.simulator.storage import Storage
from sure_ir.nki.simulator.tensor import Tensor, whole


def ndarray(
    shape: Sequence[int],
    dtype: DType,
    buffer: MemoryRegion = SBUF,
    name: str = "",
    address: tuple[int, int] | None = None,
) -> Tensor:
    core = running.get()
    if not isinstance(buffer, MemoryRegion):
        raise SureError(
            f"buffer cannot be {buffer!r}", hint="use nl.sbuf, nl.psum, nl.shared_hbm or nl.private_hbm"
        )
    if name:
        if name in core.names:
            raise SureError(f"there is a tensor named '{name}' already", hint="leave the name out")
        core.names.add(name)
    storage = Storage(shape_of(shape), dtype_of(dtype), buffer, name, core.device.current_line())
    if storage.on_chip:
        _check_tile(storage, core.target)
        if address is None:
            core.lifetimes[buffer].append(storage.lifetime)
        else:
            _place(core, storage, address)
    elif address is not None:
        raise SureError("only tiles in SBUF or PSUM have an address")
    elif buffer is SHARED_HBM:
        storage = _shared(core, storage)
    if core.computes and storage.data is None:
        _fill_with_poison(core, storage)
    return whole(storage)


def _capacity(target: TrainiumTarget, region: MemoryRegion) -> int:
    return target.sbuf_usable_bytes if region is SBUF else target.psum_banks * target.psum_bank_bytes


def _granule(target: TrainiumTarget, region: MemoryRegion) -> int:
    return target.alignment_bytes if region is SBUF else target.psum_bank_bytes


def _check_tile(storage: Storage, target: TrainiumTarget) -> None:
    shape = storage.layout.shape
    if len(shape) < 2:
        raise SureError(f"a tile needs a partition axis and a free axis, but its shape is {shape}")
    if shape[0] > target.partitions:
        raise SureError(f"a tile has at most {target.partitions} partitions, but its shape is {shape}")
    capacity = _capacity(target, storage.region)
    if storage.row_bytes > capacity:
        raise SureError(
            f"this tile takes {storage.row_bytes:,} bytes of each partition, over the capacity of "
            f"{region_name(storage.region)} on {target.name}, which is {capacity:,}"
        )


def _place(core: Core, storage: Storage, address: tuple[int, int]) -> None:
    region, target = storage.region, core.target
    row, byte = (integer(part, "an address") for part in address)
    end_row, end_byte = row + storage.layout.partitions, byte + storage.row_bytes
    if min(row, byte) < 0 or end_row > target.partitions or end_byte > _capacity(target, region):
        raise SureError(
            f"at address {address} this tile ends at partition {end_row} and byte {end_byte:,}, outside the "
            f"{target.partitions} partitions and {_capacity(target, region):,} bytes of {region_name(region)}"
        )
    alignment = storage.dtype.itemsize if region is SBUF else target.psum_bank_bytes
    if byte % alignment:
        raise SureError(f"an offset in {region_name(region)} must be a multiple of {alignment}, not {byte}")
    storage.address = row, byte
    core.placed_end[region] = max(core.placed_end[region], end_byte)
    if not core.computes:
        return
    cause = "a part of this tile that another tile, placed at an overlapping address, overwrote"
    storage.origin = core.device.poison_for(storage.lifetime.line, cause)
    storage.neighbours = WeakSet()
    for other in core.placed:
        assert other.address is not None and other.neighbours is not None
        shares_rows = row - other.layout.partitions < other.address[0] < end_row
        if other.region is region and shares_rows and byte - other.row_bytes < other.address[1] < end_byte:
            storage.neighbours.add(other)
            other.neighbours.add(storage)
    core.placed.add(storage)


def _shared(core: Core, wanted: Storage) -> Storage:
    """The n-th shared tensor of one core is the n-th of the other."""
    shared = core.device.shared
    if core.shared_count == len(shared):
        shared.append(wanted)
    storage = shared[core.shared_count]
    core.shared_count += 1
    if (storage.layout.shape, storage.dtype) != (wanted.layout.shape, wanted.dtype):
        raise SureError(
            f"core {core.rank} makes a shared {wanted.dtype} tensor of shape {wanted.layout.shape} where the "
            f"other made a {storage.dtype} one of shape {storage.layout.shape}",
            hint="both cores must make the same shared tensors in the same order",
        )
    return storage


def _fill_with_poison(core: Core, storage: Storage) -> None:
    storage.data = np.zeros(storage.layout.size * storage.dtype.itemsize, np.uint8)
    cause = f"an uninitialised element of {storage}"
    storage.poison = storage.new_marks(core.device.poison_for(storage.lifetime.line, cause))
    if storage.region is PSUM:
        storage.writers = storage.new_marks(UNWRITTEN)
    if storage.region is SHARED_HBM and core.device.core_count > 1:
        storage.accesses = storage.new_marks(0)


def peak_bytes(core: Core, region: MemoryRegion) -> int:
    """The most bytes of a partition that are live at once. Refuses more than there are."""
    used = [lifetime for lifetime in core.lifetimes[region] if lifetime.first]
    if not used:
        return core.placed_end[region]
    granule, capacity = _granule(core.target, region), _capacity(core.target, region)
    first, last, sizes = np.array([(each.first, each.last, each.bytes) for each in used]).T
    sizes = -(-sizes // granule) * granule
    changes = np.zeros(core.clock + 2, np.int64)
    np.add.at(changes, first, sizes)
    np.subtract.at(changes, last + 1, sizes)
    live = np.cumsum(changes)
    peak = int(live.max())
    if peak > capacity:
        moment = np.argmax(live > capacity)
        newest = used[int(np.argmax(first == moment))]
        amounts = f"{peak:,} bytes of each partition, and {core.target.name} has {capacity:,}"
        if region is PSUM:
            amounts = f"{peak // granule} banks, and there are {capacity // granule}"
        raise SureError(
            f"this tile takes {region_name(region)} over its capacity: live tiles need up to {amounts}",
            core.device.location(newest.line),
            hint="a tile is live from its first use to its last; use smaller tiles, or fewer at a time",
        )
    return max(peak, core.placed_end[region])
