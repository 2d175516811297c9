"""The extents of tensors and memrefs, in as few symbols as the ops that made them allow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod

from xdsl.dialects import builtin, memref, tensor
from xdsl.ir import Operation, OpResult, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.integers import affine_of, decided, dimension_of, producer
from sure_ir.dialects.named_linalg import integers_of
from sure_ir.dialects.sure import SystemOp
from sure_ir.passes.raise_linalg.structured import (
    CASTS,
    COLLAPSES,
    EXPANSIONS,
    SLICES,
    destinations,
    groups_of,
    shape_of,
)
from sure_ir.targets.loops.builder import Builder

_ALLOCATIONS = ("tensor.empty", "tensor.generate", "memref.alloc", "memref.alloca")


@dataclass(frozen=True)
class Slice:
    """For each axis of the larger operand."""

    offsets: list[Affine]
    sizes: list[Affine]
    strides: list[int]
    kept: list[int]
    """The axes that the smaller one has too. The others have size 1."""


class Sizes:
    """Each symbol is the extent of some tensor or memref, so it is never negative."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[SSAValue, int | None], str] = {}
        """By a shaped value and an axis, or by the `index` that a shaped value was made with."""
        self._extents: dict[tuple[SSAValue, int], Affine] = {}

    @property
    def symbols(self) -> list[str]:
        return list(self._symbols.values())

    def extents(self, value: SSAValue) -> tuple[Affine, ...]:
        return tuple(self.extent(value, axis) for axis in range(len(shape_of(value))))

    def extent(self, value: SSAValue, axis: int) -> Affine:
        if (size := shape_of(value)[axis]) != builtin.DYNAMIC_INDEX:
            return Affine.of(size)
        if (value, axis) not in self._extents:
            try:
                derived = self._derived(value, axis)
            except SureError:
                derived = None
            self._extents[value, axis] = derived or self._symbol(value, axis)
        return self._extents[value, axis]

    def _derived(self, value: SSAValue, axis: int) -> Affine | None:
        if not isinstance(value, OpResult):
            return None
        op = value.op
        if producer(value, *_ALLOCATIONS):
            size = op.operands[shape_of(value)[:axis].count(builtin.DYNAMIC_INDEX)]
            return affine_of(size, self.leaf) or self._symbol(size, None)
        outs = op.outs if isinstance(op, SystemOp) else destinations(op)
        if len(outs) == len(op.results):
            return self.extent(outs[value.index], axis)
        if op.name == "tensor.pad":
            return self.extent(op.operands[0], axis) + sum(self.padding(op)[axis], Affine())
        if op.name in CASTS and shape_of(op.operands[0]):
            return self.extent(op.operands[0], axis)
        if op.name in SLICES:
            part = self.slice(op)
            return part.sizes[part.kept[axis]]
        if op.name == "tensor.concat":
            parts = [self.extent(operand, axis) for operand in op.operands]
            return sum(parts, Affine()) if [axis] == integers_of(op, "dim") else parts[0]
        if op.name in COLLAPSES:
            outer, *inner = (self.extent(op.operands[0], n) for n in groups_of(op)[axis])
            return outer * prod(fixed(extent, "the inner extents that it merges") for extent in inner)
        if op.name in EXPANSIONS:
            whole, group = next(pair for pair in enumerate(groups_of(op)) if axis in pair[1])
            others = [shape_of(value)[n] for n in group if n != axis]
            return self.extent(op.operands[0], whole) // prod(others) if min(others, default=1) > 0 else None
        return None

    def leaf(self, value: SSAValue) -> Affine | None:
        """For `affine_of`."""
        dimension = dimension_of(value)
        return self.extent(*dimension) if dimension else decided(value, self.leaf)

    def padding(self, pad: Operation) -> list[tuple[Affine, Affine]]:
        """The amounts before and after each axis."""
        dynamic = iter(pad.operands[1:])
        low, high = (self._mixed(pad, name, dynamic) for name in ("static_low", "static_high"))
        return list(zip(low, high, strict=True))

    def slice(self, op: Operation) -> Slice:
        inserts = op.name == "tensor.insert_slice"
        dynamic = iter(op.operands[1 + inserts :])
        offsets, sizes, strides = (
            self._mixed(op, f"static_{n}", dynamic) for n in ("offsets", "sizes", "strides")
        )
        wanted, kept = shape_of(op.operands[0] if inserts else op.results[0]), list[int]()
        for axis, size in enumerate(integers_of(op, "static_sizes")):
            if len(kept) < len(wanted) and size == wanted[len(kept)]:
                kept.append(axis)
        if len(kept) != len(wanted):
            raise SureError("its sizes do not match its types")
        return Slice(offsets, sizes, [fixed(stride, "its strides") for stride in strides], kept)

    def _mixed(self, op: Operation, name: str, dynamic: Iterator[SSAValue]) -> list[Affine]:
        """A list of integers, some of which stand for the next of the `dynamic` operands."""
        forms = []
        for number in integers_of(op, name):
            form = (
                affine_of(next(dynamic), self.leaf) if number == builtin.DYNAMIC_INDEX else Affine.of(number)
            )
            if form is None:
                raise SureError("its offsets and sizes are not affine in the extents of tensors")
            forms.append(form)
        return forms

    def bind(self, builder: Builder, names: Mapping[str, str]) -> None:
        """Build the values of some symbols, each under the name given for it."""
        for (value, axis), symbol in self._symbols.items():
            if symbol in names and axis is None:
                builder.bind(names[symbol], value)
            elif symbol in names and axis is not None:
                dim = tensor.DimOp if isinstance(value.type, builtin.TensorType) else memref.DimOp
                builder.bind(names[symbol], builder.value(dim(value, builder.constant(axis))))

    def _symbol(self, value: SSAValue, axis: int | None) -> Affine:
        return Affine.of(self._symbols.setdefault((value, axis), f"N{len(self._symbols)}"))


def fixed(form: Affine, what: str) -> int:
    if not form.is_constant:
        raise SureError(f"{what} must be fixed")
    return form.constant
