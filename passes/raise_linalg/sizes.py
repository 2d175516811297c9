"""The extents of an op's operands, in as few symbols as the ops that made them allow."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xdsl.dialects import builtin, memref, tensor
from xdsl.ir import OpResult, SSAValue

from sure_ir.dialects.affine import Affine
from sure_ir.dialects.integers import affine_of, dimension_of, integer_of, producer
from sure_ir.dialects.sure import SystemOp
from sure_ir.passes.raise_linalg.structured import destinations
from sure_ir.targets.loops.builder import Builder

SYMBOL = re.compile(r"N\d+")


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return value.type.get_shape() if isinstance(value.type, builtin.ShapedType) else ()


def padding_of(op: tensor.PadOp) -> list[tuple[int, int]] | None:
    """The amounts before and after each axis, if they are constants."""
    sides = []
    for static, dynamic in ((op.static_low, iter(op.low)), (op.static_high, iter(op.high))):
        amounts = [
            integer_of(next(dynamic)) if n == builtin.DYNAMIC_INDEX else n for n in static.get_values()
        ]
        sides.append([amount for amount in amounts if amount is not None and amount >= 0])
    is_known = all(len(side) == len(shape_of(op.result)) for side in sides)
    return list(zip(*sides, strict=True)) if is_known else None


class Sizes:
    """Each symbol is the extent of some tensor or memref, so it is never negative."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[SSAValue, int | None], str] = {}
        """By a shaped value and an axis, or by the `index` that a shaped value was made with."""

    @property
    def symbols(self) -> list[str]:
        return list(self._symbols.values())

    def extent(self, value: SSAValue, axis: int) -> Affine:
        shape, owner = shape_of(value), value.owner
        if shape[axis] != builtin.DYNAMIC_INDEX:
            return Affine.of(shape[axis])
        if op := producer(value, "tensor.empty", "memref.alloc", "memref.alloca"):
            size = op.operands[shape[:axis].count(builtin.DYNAMIC_INDEX)]
            return affine_of(size, self.leaf) or self._symbol(size, None)
        if isinstance(owner, tensor.PadOp) and (padding := padding_of(owner)):
            return self.extent(owner.source, axis) + sum(padding[axis])
        if (op := producer(value, "tensor.cast", "memref.cast")) and shape_of(op.operands[0]):
            return self.extent(op.operands[0], axis)
        if isinstance(value, OpResult):
            outs = value.op.outs if isinstance(value.op, SystemOp) else destinations(value.op)
            if len(outs) == len(value.op.results):
                return self.extent(outs[value.index], axis)
        return self._symbol(value, axis)

    def leaf(self, value: SSAValue) -> Affine | None:
        """For `affine_of`."""
        dimension = dimension_of(value)
        return self.extent(*dimension) if dimension else None

    def bind(self, builder: Builder, symbols: Iterable[str]) -> None:
        """Build the values of `symbols`."""
        wanted = set(symbols)
        for (value, axis), name in self._symbols.items():
            if name in wanted and axis is None:
                builder.bind(name, value)
            elif name in wanted and axis is not None:
                is_tensor = isinstance(value.type, builtin.TensorType)
                dim = tensor.DimOp if is_tensor else memref.DimOp
                builder.bind(name, builder.value(dim(value, builder.constant(axis))))

    def _symbol(self, value: SSAValue, axis: int | None) -> Affine:
        return Affine.of(self._symbols.setdefault((value, axis), f"N{len(self._symbols)}"))
