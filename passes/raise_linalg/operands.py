"""The tensors that loop nests read and write, and the SSA values that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import TYPES, location_of
from sure_ir.dialects.model import Tensor
from sure_ir.passes.raise_linalg.sizes import Sizes

Forms = tuple[Affine, ...]


def element_name(value_type: Attribute) -> str:
    """The element type of a number, or of a tensor or memref. A scalar `index` is an i64."""
    if value_type == builtin.IndexType():
        return "i64"
    if isinstance(value_type, builtin.TensorType | builtin.MemRefType):
        value_type = value_type.element_type
    for name, known in TYPES.items():
        if known == value_type:
            return name
    raise SureError(f"it works on {value_type}", hint=f"a system holds {', '.join(map(str, TYPES.values()))}")


class Operands:
    """Names here are unique in the module, so that one nest can be put inside another."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self.tensors: dict[str, Tensor] = {}
        self.values: dict[str, SSAValue] = {}
        """For an output this is the result of its op, or else the memref."""
        self._inputs: dict[tuple[SSAValue, Forms, str], Tensor] = {}

    def input(self, value: SSAValue, extents: Forms | None = None, fill: float | None = None) -> Tensor:
        """An op may say that `value` has other `extents` than those it was made with. They must be equal."""
        extents = self.sizes.extents(value) if extents is None else extents
        if (key := (value, extents, repr(fill))) not in self._inputs:
            self._inputs[key] = self._declare(value, extents, fill, False)
        return self._inputs[key]

    def output(self, value: SSAValue, extents: Forms, is_whole: bool) -> Tensor:
        return self._declare(value, extents, None, is_whole)

    def read(self, value: SSAValue, subscripts: Sequence[Affine | ex.Expr], user: Operation) -> ex.Expr:
        return element_at(self.input(value), subscripts, location_of(user))

    def _declare(self, value: SSAValue, extents: Forms, fill: float | None, zeroed: bool) -> Tensor:
        name = f"%{len(self.tensors)}"
        self.tensors[name] = Tensor(name, element_name(value.type), extents, fill, zeroed)
        self.values[name] = value
        return self.tensors[name]


def element_at(tensor: Tensor, subscripts: Sequence[Affine | ex.Expr], location: Location | None) -> ex.Expr:
    if len(subscripts) != len(tensor.extents):
        raise SureError(f"it takes {len(subscripts)} subscripts of a tensor of rank {len(tensor.extents)}")
    return ex.lookup(tensor.name, subscripts, tensor.extents, None, tensor.element, location)
