"""The functions of `nki.language` that allocate their result and expand to instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.allocation import ndarray
from sure_ir.nki.simulator.core import Values, issue, running
from sure_ir.nki.simulator.dtypes import FLOAT32, UINT8, DType, dtype_of
from sure_ir.nki.simulator.enums import PSUM, SBUF, SCALAR, SHARED_HBM, TENSOR, MemoryRegion
from sure_ir.nki.simulator.isa.activation import activation
from sure_ir.nki.simulator.isa.dma import dma_copy, dma_transpose
from sure_ir.nki.simulator.isa.elementwise import reciprocal, tensor_scalar, tensor_tensor
from sure_ir.nki.simulator.isa.matmul import nc_matmul, nc_transpose
from sure_ir.nki.simulator.isa.movement import memset, nc_n_gather, tensor_copy
from sure_ir.nki.simulator.isa.reductions import Axes, first_reduced_axis, tensor_reduce
from sure_ir.nki.simulator.isa.selection import affine_select, tensor_copy_predicated
from sure_ir.nki.simulator.memory import Operand
from sure_ir.nki.simulator.operands import check_together, like, tile
from sure_ir.nki.simulator.operators import ACTIVATIONS, Operator
from sure_ir.nki.simulator.tensor import Tensor

# Functions with no instruction of their own; the compiler expands each to several.
EXPANDED_UNARY: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in ("cos", "tan", "ceil", "floor", "trunc", "negative", "logical_not")
}
EXPANDED_BINARY: dict[str, np.ufunc] = {"mod": np.mod, "fmod": np.fmod}


class UnaryFunction(Operator):
    def __call__(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        result = empty_like(x, dtype, SBUF)
        if self.name == "copy":
            tensor_copy(result, x)
        elif self.name == "reciprocal":
            reciprocal(result, x)
        elif self.name in ACTIVATIONS:
            activation(result, self, x)
        elif self.name in EXPANDED_UNARY:
            _expand(result, EXPANDED_UNARY[self.name], x)
        else:
            tensor_scalar(result, x, self, None)
        return result


class BinaryFunction(Operator):
    def __call__(self, x: Operand, y: Operand, dtype: DType | None = None) -> Tensor:
        is_swapped = not isinstance(x, Tensor) or (isinstance(y, Tensor) and y.size > x.size)
        large, small = (y, x) if is_swapped else (x, y)
        if not isinstance(large, Tensor):
            raise SureError(f"{self} needs a tile; use Python's operators on numbers")
        if self.name == "divide":
            inverse = UnaryFunction("reciprocal")(y, FLOAT32) if isinstance(y, Tensor) else 1 / y
            return BinaryFunction("multiply")(x, inverse, dtype or large.dtype)
        result = empty_like(large, dtype, SBUF)
        if isinstance(small, Tensor) and (small.layout.width, small.layout.partitions) != (
            large.layout.width,
            large.layout.partitions,
        ):
            small = broadcast_to(small, large.shape)
        first, second = (small, large) if is_swapped else (large, small)
        if self.name in EXPANDED_BINARY:
            _expand(result, EXPANDED_BINARY[self.name], first, second)
        elif isinstance(first, Tensor) and isinstance(second, Tensor):
            tensor_tensor(result, first, second, self)
        else:
            tensor_scalar(result, large, self, small, is_swapped)
        return result


def _expand(dst: Tensor, function: np.ufunc, *operands: Operand) -> None:
    core = issue()
    dst = tile(core, dst, "the result")
    inputs = [like(core, x, "each operand", dst) if isinstance(x, Tensor) else x for x in operands]
    check_together(dst, *inputs)
    core.tally.charge(SCALAR, dst.layout.width)
    if core.computes:
        values = memory.elementwise(
            lambda *x: np.float32(1) * function(*x), *(memory.read(core, x) for x in inputs)
        )
        memory.write(core, dst, values)


def empty_like(
    x: Tensor, dtype: DType | None = None, buffer: MemoryRegion | None = None, name: str = ""
) -> Tensor:
    return ndarray(x.shape, dtype or x.dtype, buffer or x.buffer, name)


def full(
    shape: Sequence[int], fill_value: float, dtype: DType, buffer: MemoryRegion = SBUF, name: str = ""
) -> Tensor:
    result = ndarray(shape, dtype, buffer, name)
    memset(result, fill_value)
    return result


def zeros(shape: Sequence[int], dtype: DType, buffer: MemoryRegion = SBUF, name: str = "") -> Tensor:
    return full(shape, 0, dtype, buffer, name)


def ones(shape: Sequence[int], dtype: DType, buffer: MemoryRegion = SBUF, name: str = "") -> Tensor:
    return full(shape, 1, dtype, buffer, name)


def zeros_like(
    x: Tensor, dtype: DType | None = None, buffer: MemoryRegion | None = None, name: str = ""
) -> Tensor:
    return zeros(x.shape, dtype or x.dtype, buffer or x.buffer, name)


def load(src: Tensor, dtype: DType | None = None) -> Tensor:
    result = ndarray(src.shape if src.ndim > 1 else (*src.shape, 1), dtype or src.dtype)
    dma_copy(result, src)
    return result


def load_transpose2d(src: Tensor, dtype: DType | None = None) -> Tensor:
    result = ndarray(src.shape[::-1], src.dtype)
    dma_transpose(result, src, (1, 0))
    return _converted(result, dtype)


def store(dst: Tensor, value: Tensor) -> None:
    dma_copy(dst, value)


def shared_constant(constant: object) -> Tensor:
    array = np.asarray(constant)
    result = ndarray(array.shape, dtype_of(array.dtype), SHARED_HBM)
    storage = result.storage
    if running.get().computes and not storage.is_input:
        storage.accesses = None
        memory.write_bits(running.get(), result, Values(array))
    storage.is_input = True
    return result


def shared_identity_matrix(n: int, dtype: DType = UINT8, dst: Tensor | None = None) -> Tensor:
    result = ndarray((n, n), dtype) if dst is None else dst
    memset(result, 1)
    affine_select(result, [[1, n]], -1, result, 0.0)
    return result


def expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.expand_dim(axis + x.ndim + 1 if axis < 0 else axis)


def broadcast_to(x: Tensor, shape: Sequence[int], dtype: DType | None = None) -> Tensor:
    if len(shape) != x.ndim:
        raise SureError(f"{x.shape} and {tuple(shape)} must have as many axes")
    if x.shape == tuple(shape):
        return _converted(x, dtype)
    for axis in range(1, x.ndim):
        if x.shape[axis] != shape[axis]:
            x = x.broadcast(axis, shape[axis])
    result = ndarray(shape, dtype or x.dtype)
    if x.shape[0] == 1 < shape[0]:
        for partition in range(shape[0]):
            dma_copy(result[partition], x)
    else:
        tensor_copy(result, x)
    return result


def transpose(x: Tensor, dtype: DType | None = None) -> Tensor:
    result = ndarray((x.layout.width, x.layout.partitions), x.dtype, PSUM)
    nc_transpose(result, x, TENSOR)
    return _converted(result, dtype)


def matmul(x: Tensor, y: Tensor, transpose_x: bool = False) -> Tensor:
    stationary = x if transpose_x else UnaryFunction("copy")(transpose(x))
    result = ndarray((stationary.layout.width, y.layout.width), FLOAT32, PSUM)
    nc_matmul(result, stationary, y, accumulate=False)
    return result


def gather_flattened(data: Tensor, indices: Tensor, axis: int = 0, dtype: DType | None = None) -> Tensor:
    result = ndarray(indices.shape, data.dtype)
    nc_n_gather(result, data, indices)
    return _converted(result, dtype)


def where(condition: Tensor, x: Operand, y: Operand, dtype: DType | None = None) -> Tensor:
    dtype = dtype or next((each.dtype for each in (x, y) if isinstance(each, Tensor)), FLOAT32)
    result = UnaryFunction("copy")(y, dtype) if isinstance(y, Tensor) else full(condition.shape, y, dtype)
    predicate = BinaryFunction("not_equal")(condition, 0, UINT8)
    tensor_copy_predicated(result, _converted(x, dtype) if isinstance(x, Tensor) else x, predicate)
    return result


def _converted(x: Tensor, dtype: DType | None) -> Tensor:
    return x if dtype is None or dtype_of(dtype) is x.dtype else UnaryFunction("copy")(x, dtype)


def _reduction(name: str, op: Operator) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Axes, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
        kept = x.shape[: first_reduced_axis(x, axis)]
        rank = x.ndim if keepdims else max(len(kept), 2)
        result = ndarray((*kept, *[1] * (rank - len(kept))), dtype or x.dtype)
        tensor_reduce(result, op, x, axis)
        return result

    function.__name__ = function.__qualname__ = f"nl.{name}"
    return function


REDUCTIONS = {
    name: _reduction(name, Operator(op))
    for name, op in (("sum", "add"), ("max", "maximum"), ("min", "minimum"), ("prod", "multiply"))
}


def all_of(x: Tensor, axis: Axes, dtype: DType | None = None) -> Tensor:
    return _reduction("all", Operator("logical_and"))(x, axis, dtype)


def mean(x: Tensor, axis: Axes, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    count = math.prod(x.shape[first_reduced_axis(x, axis) :])
    return BinaryFunction("divide")(REDUCTIONS["sum"](x, axis, FLOAT32, keepdims), count, dtype or x.dtype)


def var(x: Tensor, axis: Axes, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    centred = BinaryFunction("subtract")(x, mean(x, axis, FLOAT32, keepdims=True), FLOAT32)
    return mean(UnaryFunction("square")(centred), axis, dtype or x.dtype, keepdims)


def softmax(x: Tensor, axis: Axes = -1, dtype: DType | None = None) -> Tensor:
    shifted = BinaryFunction("subtract")(x, REDUCTIONS["max"](x, axis, keepdims=True), FLOAT32)
    powers = UnaryFunction("exp")(shifted)
    return BinaryFunction("divide")(powers, REDUCTIONS["sum"](powers, axis, keepdims=True), dtype or x.dtype)


def rms_norm(
    x: Tensor,
    w: Tensor,
    axis: Axes,
    n: int,
    epsilon: float = 1e-06,
    dtype: DType | None = None,
    compute_dtype: DType | None = None,
) -> Tensor:
    scale = REDUCTIONS["sum"](UnaryFunction("square")(x, compute_dtype or FLOAT32), axis, keepdims=True)
    activation(scale, Operator("rsqrt"), scale, bias=epsilon, scale=1 / n)
    multiply = BinaryFunction("multiply")
    return multiply(multiply(x, scale, scale.dtype), w, dtype or x.dtype)
