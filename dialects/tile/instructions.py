"""One op for each instruction of `nki.isa` that we use. Operands and properties carry NKI's own names."""

from __future__ import annotations

from abc import ABC
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    f32,
    i1,
)
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    var_operand_def,
)

from sure_ir.dialects.tile.base import ELEMENT_BYTES, FLOATS, RefType, ref, require
from sure_ir.dialects.tile.operands import (
    ComputeOp,
    InstructionOp,
    require_in,
    require_one_in_sbuf,
    require_one_of,
)
from sure_ir.machines.trainium import TrainiumTarget

REDUCTIONS = ("add", "multiply", "maximum", "minimum")
COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
ARITHMETIC = (*REDUCTIONS, "subtract", *COMPARISONS)
ACTIVATIONS = (
    *("copy", "square", "abs", "relu", "sigmoid", "silu", "tanh", "exp", "erf", "log", "sqrt", "rsqrt"),
    *("gelu", "gelu_apprx_tanh", "gelu_apprx_sigmoid"),
)


@irdl_op_definition
class DmaOp(InstructionOp):
    """Copies between HBM and SBUF in row-major order, converting the element type.

    tile.dma %dst, %src
    """

    name = "tile.dma"
    INSTRUCTION: ClassVar[str] = "dma_copy"

    dst = operand_def(RefType)
    src = operand_def(RefType)

    def check(self, target: TrainiumTarget) -> None:
        require_in(("hbm", "sbuf"), dst=self.dst, src=self.src)
        written, read = prod(self.written.shape), prod(ref(self.src).shape)
        require(written == read, f"dst has {written} elements, but src has {read}")


@irdl_op_definition
class DmaTransposeOp(InstructionOp):
    """Copies two or three axes into SBUF in reverse order. `dst` starts at a multiple of 32 bytes.

    tile.dma_transpose %dst, %src
    """

    name = "tile.dma_transpose"
    INSTRUCTION: ClassVar[str] = "dma_transpose"

    dst = operand_def(RefType)
    src = operand_def(RefType)

    def check(self, target: TrainiumTarget) -> None:
        require_in(("sbuf",), dst=self.dst)
        require_in(("hbm", "sbuf"), src=self.src)
        dst, src = self.written, ref(self.src)
        require(dst.element == src.element and ELEMENT_BYTES[dst.element] > 1, "it keeps a 2- or 4-byte type")
        require(
            len(src.shape) in (2, 3) and dst.shape == src.shape[::-1], "dst must have the transposed shape"
        )


@irdl_op_definition
class MatmulOp(ComputeOp):
    """dst[m, n] = the sum over k of stationary[k, m] * moving[k, n], added to dst if `accumulate` holds.

    With `band` it uses only that many columns of the array, from `column` on, and overlaps with matmuls
    on the other columns.

        tile.matmul %psum, %a, %b, %not_first
    """

    name = "tile.matmul"
    INSTRUCTION: ClassVar[str] = "nc_matmul"

    dst = operand_def(RefType)
    stationary = operand_def(RefType)
    moving = operand_def(RefType)
    accumulate = operand_def(i1)
    column = opt_operand_def(IndexType)
    band = opt_prop_def(IntegerAttr[I64])

    def check_operands(self, target: TrainiumTarget) -> None:
        require_in(("psum",), dst=self.dst)
        require_in(("sbuf",), stationary=self.stationary, moving=self.moving)
        dst, stationary, moving = self.written, ref(self.stationary), ref(self.moving)
        require(dst.element == "f32", "dst must be f32")
        require(
            {stationary.element, moving.element} in ({"f32"}, {"bf16"}, {"f16"}, {"bf16", "f16"}),
            f"it cannot multiply {stationary.element} by {moving.element}",
        )
        require(stationary.partitions == moving.partitions, "both inputs need the same partitions")
        require((self.band is None) == (self.column is None), "a band and its column go together")
        columns = self.band.value.data if self.band else target.stationary_max
        require(columns in (32, 64, 128), "a band has 32, 64 or 128 columns")
        require(len(stationary.shape) == 2, "stationary has one free axis")
        require(stationary.free_size <= columns, f"stationary has at most {columns} elements in a partition")
        limit = target.moving_max * target.matmul_banks
        require(
            moving.free_size <= limit,
            f"on {target.name} moving has at most {limit} elements in a partition, not {moving.free_size}",
        )
        wanted = stationary.free_size, moving.free_size
        require((dst.partitions, dst.free_size) == wanted, f"dst must have the shape {wanted}")


@irdl_op_definition
class CopyOp(ComputeOp):
    """Copies on chip, converting the element type. `engine = "scalar"` spares the vector engine.

    tile.copy %dst, %src
    """

    name = "tile.copy"
    INSTRUCTION: ClassVar[str] = "tensor_copy"

    dst = operand_def(RefType)
    src = operand_def(RefType)
    engine = opt_prop_def(StringAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.src)
        require_one_of(("scalar",), self.engine)


@irdl_op_definition
class TransposeOp(ComputeOp):
    """Swaps the partitions and the free elements, on the tensor engine.

    tile.transpose %psum, %x
    """

    name = "tile.transpose"
    INSTRUCTION: ClassVar[str] = "nc_transpose"

    dst = operand_def(RefType)
    data = operand_def(RefType)

    def check_operands(self, target: TrainiumTarget) -> None:
        require_in(("psum",), dst=self.dst)
        require_in(("sbuf",), data=self.data)
        dst, data = self.written, ref(self.data)
        require(dst.element == data.element, "it keeps the element type")
        wanted = data.free_size, data.partitions
        require((dst.partitions, dst.free_size) == wanted, f"dst must have the shape {wanted}")


@irdl_op_definition
class GatherOp(ComputeOp):
    """dst[j] = data[indices[j]] within each partition, on GpSimd.

    tile.gather %dst, %x, %positions
    """

    name = "tile.gather"
    INSTRUCTION: ClassVar[str] = "nc_n_gather"

    dst = operand_def(RefType)
    data = operand_def(RefType)
    indices = operand_def(RefType)

    def check_operands(self, target: TrainiumTarget) -> None:
        require_in(("sbuf",), dst=self.dst, data=self.data, indices=self.indices)
        self.require_like_dst(self.indices)
        require(ref(self.indices).element == "ui32", "the indices must be ui32")
        require(ref(self.data).element == self.written.element, "data must have the element type of dst")


@irdl_op_definition
class FillOp(ComputeOp):
    """Sets every element to a constant.

    tile.fill %dst, %zero
    """

    name = "tile.fill"
    INSTRUCTION: ClassVar[str] = "memset"

    dst = operand_def(RefType)
    value = operand_def()

    def check_operands(self, target: TrainiumTarget) -> None:
        wanted = f32 if self.written.element in FLOATS else IndexType()
        require(self.value.type == wanted, f"the value must be {wanted}, not {self.value.type}")


class PositionalOp(ComputeOp, ABC):
    """Works from `offset` plus each coordinate of an element times its step, the partition first."""

    steps = prop_def(DenseArrayBase[I64])

    def _check_steps(self, counts: int) -> None:
        require_in(("sbuf",), dst=self.operands[0])
        require(len(self.steps.get_values()) == 1 + counts, "each free axis needs a step and a count")


@irdl_op_definition
class IotaOp(PositionalOp):
    """Writes `offset` plus each coordinate times its step. The counts are those of the free axes.

    tile.iota %dst, %offset, %columns <{steps = array<i64: 512, 1>}>
    """

    name = "tile.iota"
    INSTRUCTION: ClassVar[str] = "iota"

    dst = operand_def(RefType)
    offset = operand_def(IndexType)
    counts = var_operand_def(IndexType)

    def check_operands(self, target: TrainiumTarget) -> None:
        self._check_steps(len(self.counts))


@irdl_op_definition
class MaskOp(PositionalOp):
    """Keeps an element where the value of `tile.iota` compares so with 0, and writes a constant elsewhere.

    tile.mask %dst, %src, %zero, %offset, %columns <{steps = array<i64: 1, -1>, cmp_op = "greater_equal"}>
    """

    name = "tile.mask"
    INSTRUCTION: ClassVar[str] = "affine_select"

    dst = operand_def(RefType)
    on_true_tile = operand_def(RefType)
    on_false_value = operand_def(f32)
    offset = operand_def(IndexType)
    counts = var_operand_def(IndexType)
    cmp_op = prop_def(StringAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self._check_steps(len(self.counts))
        require_in(("sbuf",), on_true_tile=self.on_true_tile)
        require_one_of(COMPARISONS, self.cmp_op)
        self.require_like_dst(self.on_true_tile)


@irdl_op_definition
class CopyWhereOp(ComputeOp):
    """Copies the elements whose predicate is not 0, and leaves the rest of dst as it was.

    tile.copy_where %dst, %src, %predicate
    """

    name = "tile.copy_where"
    INSTRUCTION: ClassVar[str] = "tensor_copy_predicated"

    dst = operand_def(RefType)
    src = operand_def(RefType)
    predicate = operand_def(RefType)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.src, self.predicate)
        require_one_in_sbuf(self.src, self.predicate)
        require(ref(self.predicate).element == "ui8", "the predicate must be ui8")
        require(ref(self.src).element == self.written.element, "src must have the element type of dst")


@irdl_op_definition
class BinaryOp(ComputeOp):
    """data1 op data2, element by element. It is exact if all three are i32 in SBUF.

    tile.binary %dst, %a, %b <{op = "add"}>
    """

    name = "tile.binary"
    INSTRUCTION: ClassVar[str] = "tensor_tensor"

    dst = operand_def(RefType)
    data1 = operand_def(RefType)
    data2 = operand_def(RefType)
    op = prop_def(StringAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data1, self.data2)
        require_one_in_sbuf(self.data1, self.data2)
        require_one_of((*ARITHMETIC, "power"), self.op)
        if self.op.data == "power":
            require_in(("sbuf",), dst=self.dst, data1=self.data1, data2=self.data2)


@irdl_op_definition
class ScalarOp(ComputeOp):
    """(data op0 operand0) op1 operand1, where the operands are constants or one value for each partition.

    The second step is optional. `reverse0` and `reverse1` swap the sides of a step.

        tile.scalar %dst, %x, %gamma, %beta <{op0 = "multiply", op1 = "add"}>
    """

    name = "tile.scalar"
    INSTRUCTION: ClassVar[str] = "tensor_scalar"

    dst = operand_def(RefType)
    data = operand_def(RefType)
    op0 = prop_def(StringAttr)
    operand0 = operand_def()
    reverse0 = opt_prop_def(UnitAttr)
    op1 = opt_prop_def(StringAttr)
    operand1 = opt_operand_def()
    reverse1 = opt_prop_def(UnitAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data)
        self.require_scalars(self.operand0, self.operand1)
        require_one_of(ARITHMETIC, self.op0, self.op1)
        require((self.op1 is None) == (self.operand1 is None), "op1 and its operand go together")


@irdl_op_definition
class ScalarBinaryOp(ComputeOp):
    """Like `tile.scalar`, but the second operand is a whole tile.

    tile.scalar_binary %dst, %x, %alpha, %y <{op0 = "multiply", op1 = "add"}>
    """

    name = "tile.scalar_binary"
    INSTRUCTION: ClassVar[str] = "scalar_tensor_tensor"

    dst = operand_def(RefType)
    data = operand_def(RefType)
    op0 = prop_def(StringAttr)
    operand0 = operand_def()
    reverse0 = opt_prop_def(UnitAttr)
    op1 = prop_def(StringAttr)
    operand1 = operand_def(RefType)
    reverse1 = opt_prop_def(UnitAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data, self.operand1)
        self.require_scalars(self.operand0)
        require_one_in_sbuf(self.data, self.operand1)
        require_one_of(ARITHMETIC, self.op0, self.op1)


@irdl_op_definition
class ActivationOp(ComputeOp):
    """op(data * scale + bias) on the scalar engine. Scale and bias are as the operands of `tile.scalar`.

    tile.activation %dst, %psum, %one, %bias <{op = "relu"}>
    """

    name = "tile.activation"
    INSTRUCTION: ClassVar[str] = "activation"

    dst = operand_def(RefType)
    op = prop_def(StringAttr)
    data = operand_def(RefType)
    scale = operand_def()
    bias = opt_operand_def()

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data)
        self.require_scalars(self.scale, self.bias)
        require_one_of(ACTIVATIONS, self.op)


@irdl_op_definition
class ActivationSumOp(ComputeOp):
    """Like `tile.activation`, and writes the sum of each partition's results to a column.

    tile.activation_sum %dst, %psum, %sums, %one, %bias <{op = "exp"}>
    """

    name = "tile.activation_sum"
    INSTRUCTION: ClassVar[str] = "activation_reduce"

    dst = operand_def(RefType)
    op = prop_def(StringAttr)
    data = operand_def(RefType)
    reduce_res = operand_def(RefType)
    scale = operand_def()
    bias = opt_operand_def()

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data)
        self.require_scalars(self.reduce_res, self.scale, self.bias)
        require_one_of(ACTIVATIONS, self.op)


@irdl_op_definition
class MomentsOp(ComputeOp):
    """The count, the mean and the sum of squared deviations: of the even elements, then of the odd ones.

    tile.moments %six, %x
    """

    name = "tile.moments"
    INSTRUCTION: ClassVar[str] = "bn_stats"

    dst = operand_def(RefType)
    data = operand_def(RefType)

    def check_operands(self, target: TrainiumTarget) -> None:
        dst, data = self.written, ref(self.data)
        require(
            (dst.partitions, dst.free_size) == (data.partitions, 6), "dst has 6 elements in each partition"
        )
        require(data.free_size <= target.bn_stats_max, f"data has at most {target.bn_stats_max} in each")


@irdl_op_definition
class ReciprocalOp(ComputeOp):
    """1 / data. The hardware has no division.

    tile.reciprocal %dst, %x
    """

    name = "tile.reciprocal"
    INSTRUCTION: ClassVar[str] = "reciprocal"

    dst = operand_def(RefType)
    data = operand_def(RefType)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data)


@irdl_op_definition
class ReduceOp(ComputeOp):
    """Combines the elements along the last free axes, in no fixed order.

    tile.reduce %column, %x <{op = "add", axis = array<i64: 1>}>
    """

    name = "tile.reduce"
    INSTRUCTION: ClassVar[str] = "tensor_reduce"

    dst = operand_def(RefType)
    op = prop_def(StringAttr)
    data = operand_def(RefType)
    axis = prop_def(DenseArrayBase[I64])

    def check_operands(self, target: TrainiumTarget) -> None:
        require_one_of(REDUCTIONS, self.op)
        dst, shape, axes = self.written, ref(self.data).shape, self.axis.get_values()
        kept = len(shape) - len(axes)
        require(
            axes and kept >= 1 and axes == tuple(range(kept, len(shape))), "it reduces the last free axes"
        )
        wanted = shape[0], prod(shape[1:kept])
        require((dst.partitions, dst.free_size) == wanted, f"dst must have the shape {wanted}")


@irdl_op_definition
class ScanOp(ComputeOp):
    """dst[j] = (data0[j] op0 dst[j - 1]) op1 data1[j] along each partition, starting from `initial`.

    tile.scan %dst, %a, %b, %carry <{op0 = "multiply", op1 = "add"}>
    """

    name = "tile.scan"
    INSTRUCTION: ClassVar[str] = "tensor_tensor_scan"

    dst = operand_def(RefType)
    data0 = operand_def(RefType)
    data1 = operand_def(RefType)
    initial = operand_def()
    op0 = prop_def(StringAttr)
    op1 = prop_def(StringAttr)

    def check_operands(self, target: TrainiumTarget) -> None:
        self.require_like_dst(self.data0, self.data1)
        self.require_scalars(self.initial)
        require_one_in_sbuf(self.data0, self.data1)
        require_one_of(ARITHMETIC, self.op0, self.op1)


OPS = (
    *(DmaOp, DmaTransposeOp, MatmulOp, TransposeOp, CopyOp, GatherOp, FillOp, IotaOp, MaskOp, CopyWhereOp),
    *(BinaryOp, ScalarOp, ScalarBinaryOp, ActivationOp, ActivationSumOp, ReciprocalOp),
    *(ReduceOp, MomentsOp, ScanOp),
)
