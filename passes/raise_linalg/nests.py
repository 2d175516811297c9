"""Reads one structured op as a loop nest, with the pads and fills of its operands folded in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from xdsl.dialects import builtin, tensor
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir import limits
from sure_ir.analysis.uniform_nests import LoopNest, Update, widened
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import Scope, identifier, location_of
from sure_ir.dialects.integers import producer
from sure_ir.dialects.model import Tensor
from sure_ir.passes.raise_linalg.memory import check_apart, preceding_fill
from sure_ir.passes.raise_linalg.scalars import Scalars, converted, element_name
from sure_ir.passes.raise_linalg.sizes import SYMBOL, Sizes, padding_of, shape_of
from sure_ir.passes.raise_linalg.structured import Structured, destinations, filled_with, yielded

Forms = tuple[Affine, ...]
_INDICES = "ijklmnpqrstuvwgh"


class NestReader:
    def __init__(self, op: Operation, view: Structured) -> None:
        self._op, self._view = op, view
        self.sizes = Sizes()
        self.operands: dict[str, SSAValue | None] = {}
        """By the names of the tensors. None is an output that needs a new tensor as its destination."""
        self.folded_stores: list[Operation] = []
        """Fills of memrefs, which the system makes needless."""
        self._inputs: dict[tuple[SSAValue, Forms, str], Tensor] = {}
        self._in_place: dict[tuple[SSAValue, Forms], ex.Read] = {}
        rank = view.maps[0].data.num_dims if view.maps else 0
        if rank > limits.RANK:
            raise SureError(f"it has {rank} loops, and a system has at most {limits.RANK} indices")
        self._indices = tuple(_INDICES[:rank])
        try:
            self._subscripts = [Scope(self._indices).from_map(each) for each in view.maps]
        except VerifyException as error:
            raise SureError(f"in its indexing maps, {error}") from None
        self._extents = {index: self._loop_extent(index) for index in self._indices}
        operands = zip(view.inputs + view.outputs, self._subscripts, strict=True)
        pairs = zip(view.body.args if view.body else (), operands, strict=False)
        self._arguments: dict[SSAValue, Callable[[], ex.Expr]] = {
            argument: partial(self._operand, *operand) for argument, operand in pairs
        }
        self._scalars = Scalars(view.body, self._arguments, self._indices, self.sizes, self._extracted)

    def read(self) -> LoopNest:
        view, count = self._view, len(self._view.inputs)
        if not view.outputs:
            raise SureError("it has no outputs")
        updates = [self._update(n, self._subscripts[count + n]) for n in range(len(view.outputs))]
        if view.body is None:
            values = [self._operand(view.inputs[0], self._subscripts[0])]
        else:
            assert view.body.last_op is not None
            for argument, update in zip(view.body.args[count:], updates, strict=True):
                self._arguments[argument] = partial(replace, update.element)
            values = [self._scalars.value(value) for value in view.body.last_op.operands]
        updates = [
            replace(u, value=converted(v, u.tensor.element)) for u, v in zip(updates, values, strict=True)
        ]
        roots = [part for update in updates for part in (update.value, update.initial)]
        sources = {read.source for read in ex.reads(*roots)}
        check_apart([value for (value, _, _), t in self._inputs.items() if t.name in sources], view.outputs)
        # An argument that gives only a shape, as a pooling window does, stays an input of the program.
        for value, subscripts in zip(view.inputs, self._subscripts, strict=False):
            if not isinstance(value.owner, Operation):
                sources |= {read.source for read in ex.reads(self._operand(value, subscripts))}
        inputs = tuple(t for t in self._inputs.values() if t.name in sources)
        tensors = (*inputs, *(update.tensor for update in updates))
        parts: list[Affine | ex.Expr] = [
            *self._extents.values(),
            *roots,
            *(e for t in tensors for e in t.extents),
        ]
        symbols = tuple(name for name in self.sizes.symbols if any(name in part.names for part in parts))
        return LoopNest(self._extents, inputs, tuple(updates), symbols, location_of(self._op))

    def _loop_extent(self, index: str) -> Affine:
        places = [
            (value, axis)
            for value, subscripts in zip(
                self._view.inputs + self._view.outputs, self._subscripts, strict=True
            )
            for axis, subscript in enumerate(subscripts[: len(shape_of(value))])
            if subscript.name == index
        ]
        if not places:
            raise SureError("no operand gives the extent of one of its loops")
        extent = self.sizes.extent(
            *min(places, key=lambda at: shape_of(at[0])[at[1]] == builtin.DYNAMIC_INDEX)
        )
        if extent.is_constant and extent.constant < 1:
            raise SureError("one of its loops is empty")
        return extent

    def _declared(self, value: SSAValue, subscripts: Forms) -> Forms:
        """An axis that one loop covers has that loop's extent."""
        if len(shape_of(value)) != len(subscripts):
            raise SureError(f"it takes {len(subscripts)} subscripts of a {value.type}")
        return tuple(
            self._extents.get(subscript.name or "") or self.sizes.extent(value, axis)
            if size == builtin.DYNAMIC_INDEX
            else Affine.of(size)
            for axis, (size, subscript) in enumerate(zip(shape_of(value), subscripts, strict=True))
        )

    def _update(self, position: int, subscripts: Forms) -> Update:
        """The update of one output, so far without its value."""
        value = self._view.outputs[position]
        if not all(subscript.name or subscript.is_constant for subscript in subscripts):
            raise SureError("a subscript of its output is neither one loop index nor a constant")
        extents, element = self._declared(value, subscripts), element_name(value.type)
        covered = [self._extents.get(str(subscript), subscript + 1) for subscript in subscripts]
        is_whole = all(
            c == e and (s.name or e == Affine.of(1))
            for c, e, s in zip(covered, extents, subscripts, strict=True)
        )
        is_whole &= all(subscripts.count(subscript) == 1 for subscript in subscripts if subscript.name)
        hints = (value.name_hint,) if not isinstance(value.owner, Operation) or not self._op.results else ()
        name = self._name(value, *hints, *(r.name_hint for r in self._op.results[position:][:1]), "Y")
        output = Tensor(name, element, extents, zeroed=is_whole)
        current = ex.Read(name, subscripts, location_of(self._op), type=element)
        initial = self._folded_initial(name, value, element) if is_whole else None
        if isinstance(value.type, builtin.MemRefType):
            self._in_place[value, subscripts] = current
        return Update(output, subscripts, current, initial or current)

    def _folded_initial(self, name: str, value: SSAValue, element: str) -> ex.Expr | None:
        """What every element of an output holds at first, if they are all alike."""
        if isinstance(value.type, builtin.MemRefType):
            fill = preceding_fill(self._op, value)
            self.folded_stores += [fill] if fill else []
            return (
                converted(self._scalars.value(scalar), element)
                if fill and (scalar := filled_with(fill))
                else None
            )
        if producer(value, "tensor.empty"):
            return ex.convert(ex.constant(0, ex.computed_as(element)), element)
        if value.owner is self._op:
            self.operands[name] = None
        elif (initial := self._repeated(value)) is not None:
            assert isinstance(value.owner, Operation)
            self.operands[name] = next(iter(destinations(value.owner)), None)
            return initial
        return None

    def _repeated(self, value: SSAValue) -> ex.Expr | None:
        """The one number in a tensor that a fill or a splat made."""
        if not isinstance(op := value.owner, Operation) or not isinstance(value.type, builtin.TensorType):
            return None
        element = element_name(value.type)
        if scalar := (op.operands[0] if op.name == "tensor.splat" else filled_with(op)):
            return converted(self._scalars.value(scalar), element)
        dense = op.properties.get("value") if op.name == "arith.constant" else None
        if isinstance(dense, builtin.DenseIntOrFPElementsAttr) and len(dense):
            data, width = dense.data.data, ex.ELEMENT_BYTES[element]
            if data == data[:width] * len(dense):
                (number,) = dense.get_element_type().unpack(data[:width], 1)
                return ex.convert(ex.constant(number, ex.computed_as(element)), element)
        return None

    def _read(self, value: SSAValue, subscripts: Forms, extents: Forms) -> ex.Expr:
        if (known := self._in_place.get((value, subscripts)) or self._repeated(value)) is not None:
            return known
        fill = None
        if isinstance(pad := value.owner, tensor.PadOp):
            padding, fill = padding_of(pad), self._padding_value(pad)
            if padding is not None and fill is not None:
                value = pad.source
                subscripts = tuple(s - low for s, (low, _) in zip(subscripts, padding, strict=True))
                extents = tuple(
                    e - sum(sides) if size == builtin.DYNAMIC_INDEX else Affine.of(size)
                    for e, sides, size in zip(extents, padding, shape_of(value), strict=True)
                )
            elif pad is self._op:
                raise SureError("its amounts and its value are not all constants")
            else:
                fill = None
        key, element = (value, extents, repr(fill)), element_name(value.type)
        if key not in self._inputs:
            self._inputs[key] = Tensor(self._name(value, value.name_hint, "X"), element, extents, fill)
        return ex.Read(self._inputs[key].name, subscripts, location_of(self._op), type=element)

    def _operand(self, value: SSAValue, subscripts: Forms) -> ex.Expr:
        if not isinstance(value.type, builtin.ShapedType):
            return self._scalars.value(value)
        return self._read(value, subscripts, self._declared(value, subscripts))

    def _extracted(self, value: SSAValue, subscripts: Forms) -> ex.Expr:
        return self._read(
            value, subscripts, tuple(self.sizes.extent(value, n) for n in range(len(subscripts)))
        )

    def _padding_value(self, pad: tensor.PadOp) -> float | None:
        try:
            value = widened(self._scalars.value(yielded(pad.region.block)))
        except SureError:
            return None
        return value.value if isinstance(value, ex.Const) else None

    def _name(self, value: SSAValue, *hints: str | None) -> str:
        name = identifier(next(hint for hint in hints if hint))
        name = fresh_name(name + "_" if SYMBOL.fullmatch(name) else name, (*self.operands, *self._indices))
        self.operands[name] = value
        return name
