"""Buffers, views of them, and the ops that structure a kernel."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil

from xdsl.dialects import arith
from xdsl.dialects.builtin import I64, DenseArrayBase, IndexType, IntegerAttr, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoTerminator, Pure

from sure_ir.dialects.tile.base import ON_CHIP, RefType, TileOp, ref, require
from sure_ir.machines.trainium import TrainiumTarget


def known_integer(value: SSAValue) -> int | None:
    owner = value.owner
    if isinstance(owner, arith.ConstantOp) and isinstance(owner.value, IntegerAttr):
        return int(owner.value.value.data)
    return None


def _in_scope(last: Operation) -> Iterator[Operation]:
    """`last` and the ops before it, in its own block and in those around it."""
    op: Operation | None = last
    while op is not None:
        yield op
        op = op.prev_op or op.parent_op()


@irdl_op_definition
class AllocOp(TileOp):
    """Uninitialised storage. On chip it lasts to the end of its block, and all that is in scope must fit.

    Both cores share a buffer in HBM.

        %a = tile.alloc <{label = "a"}> : !tile.ref<sbuf, 128x512xbf16>
    """

    name = "tile.alloc"

    label = prop_def(StringAttr)
    result = result_def(RefType)

    def check(self, target: TrainiumTarget) -> None:
        buffer = ref(self.result)
        if buffer.space == "hbm":
            parent = self.parent_op()
            require(parent and parent.name == "func.func", "HBM is allocated at the top level of the kernel")
            return
        require(
            buffer.partitions <= target.partitions,
            f"{target.name} has {target.partitions} partitions, but this buffer has {buffer.partitions}",
        )
        others = (ref(op.result) for op in _in_scope(self) if isinstance(op, AllocOp))
        sizes = [other.free_bytes for other in others if other.space == buffer.space]
        if buffer.space == "sbuf":
            used, limit, unit = sum(sizes), target.sbuf_usable_bytes, "bytes of SBUF in each partition"
        else:
            used = sum(ceil(size / target.psum_bank_bytes) for size in sizes)
            limit, unit = target.psum_banks, "banks of PSUM"
        require(used <= limit, f"the buffers in scope take {used} {unit}, but {target.name} has {limit}")


@irdl_op_definition
class SliceOp(TileOp):
    """A box of a buffer: a start for each axis, then a count for each axis whose step is not 0.

    A step of 0 picks one position and drops the axis.

        %row = tile.slice %A, %i, %k0, %count <{steps = array<i64: 0, 1>}> : !tile.ref<hbm, 512xf32>
    """

    name = "tile.slice"

    buffer = operand_def(RefType)
    bounds = var_operand_def(IndexType)
    steps = prop_def(DenseArrayBase[I64])
    result = result_def(RefType)

    traits = traits_def(Pure())

    def axes(self) -> Iterator[tuple[SSAValue, SSAValue | None, int]]:
        """The start, count and step on each axis of the buffer."""
        steps = self.steps.get_values()
        counts = iter(self.bounds[len(steps) :])
        for start, step in zip(self.bounds, steps, strict=False):
            yield start, next(counts) if step else None, step

    def check(self, target: TrainiumTarget) -> None:
        buffer, view, steps = ref(self.buffer), ref(self.result), self.steps.get_values()
        _check_view(buffer, view)
        require(
            len(steps) == len(buffer.shape), f"expected {len(buffer.shape)} steps, but found {len(steps)}"
        )
        require(min(steps) >= 0, "steps cannot be negative")
        require(buffer.space == "hbm" or steps[0] == 1, "the partitions of a view are consecutive")
        require(
            len(steps) - steps.count(0) == len(view.shape) == len(self.bounds) - len(steps),
            "each axis needs a start, and each that is kept needs a count and an extent in the result",
        )
        sizes = iter(view.shape)
        for extent, (start, count, step) in zip(buffer.shape, self.axes(), strict=True):
            size = next(sizes) if count else 1
            first, taken = known_integer(start), known_integer(count) if count else 1
            require(taken in (None, size), f"a count of {taken} differs from the result's extent, {size}")
            if first is not None and taken is not None:
                last = first + (taken - 1) * step
                require(
                    first >= 0 and last < extent, f"positions {first} to {last} leave an axis of {extent}"
                )


@irdl_op_definition
class PatternOp(TileOp):
    """A view by strides into the flattened buffer, with one count for each. A stride of 0 broadcasts.

    %rows = tile.pattern %x, %offset, %p, %n <{strides = array<i64: 0, 1>}> : !tile.ref<hbm, 128x64xf32>
    """

    name = "tile.pattern"

    buffer = operand_def(RefType)
    offset = operand_def(IndexType)
    counts = var_operand_def(IndexType)
    strides = prop_def(DenseArrayBase[I64])
    result = result_def(RefType)

    traits = traits_def(Pure())

    def check(self, target: TrainiumTarget) -> None:
        buffer, view, strides = ref(self.buffer), ref(self.result), self.strides.get_values()
        _check_view(buffer, view)
        require(not isinstance(self.buffer.owner, SliceOp | PatternOp), "it applies to a whole buffer only")
        require(len(strides) == len(self.counts) == len(view.shape), "each axis needs a stride and a count")
        require(min(strides) >= 0, "strides cannot be negative")
        if buffer.space in ON_CHIP:
            require(strides[0] == buffer.free_size, f"the partition stride must be {buffer.free_size}")
            require(
                max(strides[1:]) <= target.axis_stride_max, f"a stride is at most {target.axis_stride_max}"
            )


def _check_view(buffer: RefType, view: RefType) -> None:
    require(
        (buffer.space, buffer.element) == (view.space, view.element),
        "a view has the memory space and element type of its buffer",
    )


@irdl_op_definition
class StageOp(TileOp):
    """Runs its body once. It says what the body computes, and ends the life of the buffers made there.

    tile.stage <{summary = "C(i, j), on the tensor engine"}> { ... }
    """

    name = "tile.stage"

    summary = prop_def(StringAttr)
    body = region_def("single_block")

    traits = traits_def(NoTerminator())


@irdl_op_definition
class CoreOp(TileOp):
    """The number of the core that runs this, 0 or 1.

    %core = tile.core : index
    """

    name = "tile.core"

    result = result_def(IndexType)


@irdl_op_definition
class CoresOp(TileOp):
    """How many cores the kernel was launched on, 1 or 2.

    %cores = tile.cores : index
    """

    name = "tile.cores"

    result = result_def(IndexType)


@irdl_op_definition
class BarrierOp(TileOp):
    """On two cores, waits until each can see what the other wrote to a buffer in HBM.

    tile.barrier %partial
    """

    name = "tile.barrier"

    data = operand_def(RefType)

    def check(self, target: TrainiumTarget) -> None:
        require(ref(self.data).space == "hbm", "the cores share only HBM")


OPS = (AllocOp, SliceOp, PatternOp, StageOp, CoreOp, CoresOp, BarrierOp)
