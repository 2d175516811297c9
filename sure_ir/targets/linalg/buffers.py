"""The buffers of a plan, as tensors or as memrefs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import builtin, memref, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Block, Region, SSAValue

from sure_ir.analysis.sets import Forms, Polyhedra, bounded
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import TYPES, integers, named
from sure_ir.dialects.model import Tensor
from sure_ir.targets.linalg.boxes import is_never_negative
from sure_ir.targets.linalg.planning import Padding
from sure_ir.targets.loops.allocations import check_size
from sure_ir.targets.loops.builder import INDEX, Builder

Mixed = list[SSAValue | int]


@dataclass(frozen=True)
class Slice:
    buffer: str
    offsets: Forms
    sizes: Forms
    strides: tuple[int, ...]


class Buffers:
    """What does not depend on the kind of buffer. A temporary is made when it is first used."""

    def __init__(
        self,
        builder: Builder,
        polyhedra: Polyhedra,
        declared: Mapping[str, Tensor],
        given: Mapping[str, SSAValue],
    ) -> None:
        self.builder = builder
        self._polyhedra = polyhedra
        self._declared = declared
        self._values = dict(given)
        self._allocated: list[SSAValue] = []

    def __getitem__(self, name: str) -> SSAValue:
        if name not in self._values:
            element, extents = self._declared[name].element, self._declared[name].extents
            check_size(name, element, extents, self.builder.location)
            self._values[name] = named(self.new(element, extents), name)
        return self._values[name]

    def view(self, part: Slice) -> SSAValue:
        if self._is_whole(part):
            return self[part.buffer]
        return self.builder.once((self[part.buffer], part), lambda: self._slice(part))

    def new(self, element: str, extents: Forms) -> SSAValue:
        raise NotImplementedError

    def load(self, name: str, subscripts: Forms) -> SSAValue:
        raise NotImplementedError

    def update(self, part: Slice, results: Sequence[SSAValue]) -> None:
        """An op with the view of `part` as its output has given `results`."""

    def pad(self, padding: Padding) -> None:
        raise NotImplementedError

    def finish(self, outputs: Sequence[str]) -> list[SSAValue]:
        """The results of the system."""
        raise NotImplementedError

    def _slice(self, part: Slice) -> SSAValue:
        raise NotImplementedError

    def _is_whole(self, part: Slice) -> bool:
        return part.sizes == self._declared[part.buffer].extents and not (
            any(offset != Affine() for offset in part.offsets) or any(stride != 1 for stride in part.strides)
        )

    def _sizes(self, extents: Forms) -> Mixed:
        """A box may be empty at some symbolic sizes, and its extent then comes out below 0."""

        def size(extent: Affine) -> SSAValue | int:
            if extent.is_constant:
                return max(0, extent.constant)
            with bounded("lower to linalg", self.builder.location):
                is_safe = is_never_negative(self._polyhedra, extent)
            return self.builder.maximum([extent] if is_safe else [extent, Affine()])

        return [size(extent) for extent in extents]

    def _triple(self, part: Slice) -> tuple[Mixed, Mixed, Mixed]:
        offsets: Mixed = [o.constant if o.is_constant else self.builder.index(o) for o in part.offsets]
        return offsets, self._sizes(part.sizes), list(part.strides)


def _dynamic(values: Mixed) -> list[SSAValue]:
    return [value for value in values if not isinstance(value, int)]


def _static(values: Mixed) -> list[int]:
    return [value if isinstance(value, int) else builtin.DYNAMIC_INDEX for value in values]


class Tensors(Buffers):
    def new(self, element: str, extents: Forms) -> SSAValue:
        sizes = self._sizes(extents)
        return self.builder.value(
            tensor.EmptyOp(_dynamic(sizes), builtin.TensorType(TYPES[element], _static(sizes)))
        )

    def load(self, name: str, subscripts: Forms) -> SSAValue:
        indices, element = [self.builder.index(form) for form in subscripts], self._declared[name].element
        return self.builder.value(tensor.ExtractOp(self[name], indices, TYPES[element]))

    def update(self, part: Slice, results: Sequence[SSAValue]) -> None:
        (value,), whole = results, self[part.buffer]
        if not self._is_whole(part):
            triple = self._triple(part)
            names = ("static_offsets", "static_sizes", "static_strides")
            insertion = tensor.InsertSliceOp.build(
                operands=[value, whole, *map(_dynamic, triple)],
                properties={
                    name: integers(_static(values)) for name, values in zip(names, triple, strict=True)
                },
                result_types=[whole.type],
            )
            value = self.builder.value(insertion)
        self._values[part.buffer] = named(value, part.buffer)

    def pad(self, padding: Padding) -> None:
        source, (low, high) = self[padding.source], zip(*padding.amounts, strict=True)
        assert isinstance(source.type, builtin.TensorType)
        sizes = zip(source.type.get_shape(), padding.amounts, strict=True)
        shape = [size if size == builtin.DYNAMIC_INDEX else size + sum(sides) for size, sides in sizes]
        body = Block([tensor.YieldOp(self.builder.constant(padding.value))], arg_types=[INDEX] * len(shape))
        op = tensor.PadOp(
            source, [], [], Region(body), low, high, builtin.TensorType(source.type.element_type, shape)
        )
        self._values[padding.target] = named(self.builder.value(op), padding.target)

    def finish(self, outputs: Sequence[str]) -> list[SSAValue]:
        return [self[name] for name in outputs]

    def _slice(self, part: Slice) -> SSAValue:
        offsets, sizes, strides = self._triple(part)
        sliced = builtin.TensorType(TYPES[self._declared[part.buffer].element], _static(sizes))
        return self.builder.value(tensor.ExtractSliceOp(self[part.buffer], offsets, sizes, strides, sliced))


class MemRefs(Buffers):
    def new(self, element: str, extents: Forms) -> SSAValue:
        sizes = self._sizes(extents)
        allocation = memref.AllocOp(_dynamic(sizes), [], builtin.MemRefType(TYPES[element], _static(sizes)))
        self._allocated.append(self.builder.value(allocation))
        return self._allocated[-1]

    def load(self, name: str, subscripts: Forms) -> SSAValue:
        return self.builder.load(self[name], subscripts)

    def pad(self, padding: Padding) -> None:
        lows, extents = (
            tuple(Affine.of(low) for low, _ in padding.amounts),
            self._declared[padding.source].extents,
        )
        self.builder.add(linalg.FillOp([self.builder.constant(padding.value)], [self[padding.target]], []))
        inside = self.view(Slice(padding.target, lows, extents, (1,) * len(lows)))
        self.builder.add(linalg.CopyOp([self[padding.source]], [inside], []))

    def finish(self, outputs: Sequence[str]) -> list[SSAValue]:
        for buffer in self._allocated:
            self.builder.add(memref.DeallocOp.get(buffer))
        return []

    def _slice(self, part: Slice) -> SSAValue:
        whole, triple = self[part.buffer], self._triple(part)
        assert isinstance(whole.type, builtin.MemRefType)
        return self.builder.value(
            memref.SubviewOp.get(whole, *triple, memref.SubviewOp.infer_result_type(whole.type, *triple))
        )
