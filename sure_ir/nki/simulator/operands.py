"""The rules that the operands of all instructions obey."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Real

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator.core import Core
from sure_ir.nki.simulator.dtypes import FLOAT32, Array, DType
from sure_ir.nki.simulator.enums import GPSIMD, PSUM, SBUF, Engine, MemoryRegion, region_name
from sure_ir.nki.simulator.memory import Operand, read_bits
from sure_ir.nki.simulator.scalars import Register
from sure_ir.nki.simulator.tensor import Tensor, check_in_range, overlap_partly, start_partition

ON_CHIP = (SBUF, PSUM)
IN_SBUF = (SBUF,)
IN_PSUM = (PSUM,)
Regions = tuple[MemoryRegion, ...]


def reach_of(engine: Engine) -> Regions:
    return IN_SBUF if engine is GPSIMD else ON_CHIP


def tensor(core: Core, value: object, role: str, regions: Regions) -> Tensor:
    """A tensor in one of `regions`, which the current instruction keeps alive."""
    if type(value) is not Tensor:
        raise SureError(f"{role} must be a tensor, not {value!r}")
    storage = value.storage
    if storage.region not in regions:
        allowed = " or ".join(region_name(region) for region in regions)
        raise SureError(f"{role} must be in {allowed}, but it is in {region_name(storage.region)}")
    lifetime = storage.lifetime
    if lifetime.has_ended:
        raise SureError(f"{role} is {storage}, which was made in a device loop and does not outlive its pass")
    lifetime.last = core.clock
    if not lifetime.first:
        lifetime.first = core.clock
    return value


def tile(core: Core, value: object, role: str, regions: Regions = ON_CHIP, free_axes: int = 3) -> Tensor:
    """An operand of a compute engine, with any run-time offset applied."""
    view = tensor(core, value, role, regions)
    if view.indirection is not None:
        view = direct(core, view)
    layout, storage, target = view.layout, view.storage, core.target
    if layout.strides[0] * view.dtype.itemsize != storage.row_bytes and layout.partitions > 1:
        raise SureError(f"{role} steps over partitions; those of a compute operand must be consecutive")
    if view.offset or storage.address:
        check_start(core, start_partition(view), layout.partitions, role)
    if len(layout.free) > free_axes:
        check_free_axes(view, role, free_axes)
    if layout.longest_axis > target.axis_count_max or layout.longest_stride > target.axis_stride_max:
        raise SureError(
            f"{role} has shape {layout.shape} and strides {layout.strides}, but an axis can count to "
            f"{target.axis_count_max} and step by {target.axis_stride_max} at most"
        )
    if layout.width > target.psum_operand_max:
        limit = target.psum_operand_max if storage.region is PSUM else target.sbuf_operand_max
        # What a matmul may write is its own rule.
        if layout.width > limit and regions is not IN_PSUM:
            raise SureError(
                f"{role} has {layout.width} elements in each partition; "
                f"an operand in {region_name(storage.region)} has at most {limit}"
            )
    return view


def check_start(core: Core, start: int, count: int, role: str) -> None:
    if start and start not in (starts := core.target.start_partitions(count)):
        raise SureError(
            f"{role} starts at partition {start}, but an operand of {count} partitions must start at "
            + " or ".join(map(str, starts)),
            hint="only DMA can move data to or from any partition",
        )


def check_free_axes(view: Tensor, role: str, limit: int) -> None:
    if len(view.layout.free) > limit:
        raise SureError(
            f"{role} has {len(view.layout.free)} free axes that cannot be merged; the limit is {limit}"
        )


def like(core: Core, value: object, role: str, dst: Tensor, regions: Regions = ON_CHIP) -> Tensor:
    """An input tile that pairs with `dst` element by element."""
    view = tile(core, value, role, regions)
    if view.layout.partitions != dst.layout.partitions or view.layout.width != dst.layout.width:
        raise SureError(
            f"{role} has shape {view.shape} and dst {dst.shape}; they need as many partitions, "
            "and as many elements in each"
        )
    return view


def check_extent(view: Tensor, role: str, partitions: int, width: int) -> None:
    if view.layout.partitions != partitions or view.layout.width != width:
        raise SureError(
            f"{role} must have {partitions} partitions of {width} element{'s' * (width != 1)}, "
            f"but its shape is {view.shape}"
        )


def column(core: Core, value: object, role: str, partitions: int, regions: Regions = ON_CHIP) -> Tensor:
    view = tile(core, value, role, regions)
    check_extent(view, role, partitions, 1)
    return view


def constant(value: object, role: str) -> float:
    if isinstance(value, int | float):
        return value
    if isinstance(value, Real):
        return float(value)
    raise SureError(f"{role} must be a number, not {value!r}")


def scalar(core: Core, value: object, role: str, dst: Tensor, regions: Regions = ON_CHIP) -> Operand:
    """A constant, or a column with one value for each partition of `dst`."""
    if type(value) is Tensor:
        return column(core, value, role, dst.layout.partitions, regions)
    return constant(value, role)


def fp32_scalar(core: Core, value: object, role: str, dst: Tensor, regions: Regions = ON_CHIP) -> Operand:
    operand = scalar(core, value, role, dst, regions)
    if isinstance(operand, Tensor):
        check_dtype(operand, role, (FLOAT32,))
    return operand


def check_dtype(view: Tensor, role: str, allowed: Collection[DType]) -> None:
    if view.dtype not in allowed:
        raise SureError(f"{role} must be {' or '.join(map(str, allowed))}, not {view.dtype}")


def refuse_dtype(view: Operand, role: str, refused: Collection[DType]) -> None:
    if isinstance(view, Tensor) and view.dtype in refused:
        raise SureError(f"{role} cannot be {view.dtype}")


def check_kind(view: Tensor, role: str, kind: str) -> None:
    if view.dtype.kind != kind:
        raise SureError(
            f"{role} must have {'an' if kind == 'integer' else 'a'} {kind} type, not {view.dtype}"
        )


def check_not_both_in_psum(first: Operand, second: Operand, roles: str) -> None:
    if all(isinstance(each, Tensor) and each.storage.region is PSUM for each in (first, second)):
        raise SureError(f"{roles} cannot both be in PSUM", hint="copy one of them to SBUF first")


def check_destination(dst: Tensor, *inputs: Operand) -> None:
    if dst.storage.is_input:
        raise SureError(
            f"dst is {dst.storage}, an input, and inputs are read-only",
            hint="write to a new tensor in nl.shared_hbm and return it",
        )
    if not dst.layout.distinct:
        raise SureError(f"dst names some elements twice: its shape is {dst.shape}, its strides {dst.strides}")
    for view in inputs:
        if type(view) is Tensor and view.storage is dst.storage and overlap_partly(dst, view):
            raise SureError(
                "dst overlaps an input without being the very same view", hint="write to a new tile"
            )


def check_together(dst: Tensor, *inputs: Operand) -> None:
    """What a compute instruction asks of its operands as a group."""
    check_destination(dst, *inputs)
    common = None
    for view in inputs:
        if type(view) is Tensor and view.storage.region is SBUF:
            start = start_partition(view)
            if common is not None and start != common:
                raise SureError(
                    f"the inputs in SBUF must start at the same partition, not at {common} and {start}",
                    hint="nisa.tensor_copy can move one of them",
                )
            common = start


def direct(core: Core, view: Tensor) -> Tensor:
    """A view with its run-time index, if it has one, applied. The estimator takes an unknown index as 0."""
    if view.indirection is None:
        return view
    return check_in_range(displaced(view, scalar_index(core, view.indirection.index) or 0))


def displaced(view: Tensor, index: int) -> Tensor:
    """The direct view that an indirect one is when its index has the given value."""
    assert view.indirection is not None
    return Tensor(view.storage, view.offset + index * view.indirection.stride, view.layout, view.dtype, None)


def index_values(core: Core, view: Tensor, role: str) -> Array | None:
    """The contents of a tensor that steers addresses or control; None in the estimator."""
    check_kind(view, role, "integer")
    if not core.computes:
        return None
    values = read_bits(core, view)
    if values.poison is not None:
        raise core.device.undefined(f"{role} at line {core.device.current_line()}", int(values.poison.max()))
    return values.data


def scalar_index(core: Core, index: Tensor | Register) -> int | None:
    if isinstance(index, Register):
        if index.state is None and core.computes:
            raise SureError("the register is uninitialised")
        return index.state
    role = "the run-time index"  # a sequencer reads it, so it may lie in any partition
    check_extent(tensor(core, index, role, IN_SBUF), role, 1, 1)
    values = index_values(core, direct(core, index), role)
    return None if values is None else int(values.item())
