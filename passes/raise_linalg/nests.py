"""Reads one op as a loop nest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir import limits
from sure_ir.analysis.uniform_nests import LoopNest, Update
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.builtin import Scope, location_of, name_of
from sure_ir.dialects.named_linalg import integers_of
from sure_ir.passes.raise_linalg.memory import check_apart
from sure_ir.passes.raise_linalg.movement import element_of_result
from sure_ir.passes.raise_linalg.operands import Forms, Operands, element_at
from sure_ir.passes.raise_linalg.scalars import Scalars, converted
from sure_ir.passes.raise_linalg.structured import Structured, is_movement, shape_of, structured, yielded
from sure_ir.passes.raise_linalg.windows import requirements

INDICES = "ijklmnpqrstuvwgh"


def read_nest(op: Operation, operands: Operands) -> LoopNest:
    """Its inputs are declared in `operands`. On tensors, a result that nothing needs has no update."""
    if is_movement(op):
        nest = _movement(op, operands)
    elif name_of(op) == "tm_tensor.scan":
        nest = _scan(op, operands)
    elif view := structured(op):
        nest = _StructuredReader(op, view, operands).read()
    else:
        raise SureError("it has no indexing maps")
    return replace(nest, requirements=requirements(nest, operands))


def _indices(rank: int) -> tuple[str, ...]:
    if rank > limits.RANK:
        raise SureError(f"it has {rank} loops, and a system has at most {limits.RANK} indices")
    return tuple(INDICES[:rank])


def _movement(op: Operation, operands: Operands) -> LoopNest:
    (result,) = op.results
    extents = operands.sizes.extents(result)
    indices = _indices(len(extents))
    value = element_of_result(op, indices, operands)
    update = Update(operands.output(result, extents, True), variables(indices), value, _zero(value.type))
    return LoopNest(dict(zip(indices, extents, strict=True)), (), (update,), location=location_of(op))


def _scan(op: Operation, operands: Operands) -> LoopNest:
    """A reduction that also stores each of its partial results."""
    source, place = op.operands[0], location_of(op)
    extents = operands.sizes.extents(source)
    indices, (axis,) = _indices(len(extents)), integers_of(op, "dimension")
    if len(op.results) != 2 or op.results[1].first_use or not integers_of(op, "inclusive")[0]:
        raise SureError("only an inclusive scan of a tensor, of which the total is not used, has a system")
    point, body = variables(indices), op.regions[0].block
    others = [n for n in range(len(point)) if n != axis]
    totals = operands.output(op.results[1], tuple(extents[n] for n in others), True)
    so_far = ex.Read(totals.name, tuple(point[n] for n in others), place, type=totals.element)
    sample = operands.read(source, point, op)
    step = Scalars(body, dict(zip(body.args, (so_far, sample), strict=True)), indices, operands).value(
        yielded(body)
    )
    value = ex.choose(Domain.where(Constraint(point[axis] - 1)), step, sample)
    updates = (
        Update(operands.output(op.results[0], extents, True), point, value, _zero(value.type)),
        Update(totals, so_far.indices, value, _zero(value.type), is_stored=False),
    )
    return LoopNest(dict(zip(indices, extents, strict=True)), (), updates, location=place)


class _StructuredReader:
    def __init__(self, op: Operation, view: Structured, operands: Operands) -> None:
        self._op, self._view, self._operands = op, view, operands
        self._place = location_of(op)
        self._indices = _indices(view.maps[0].data.num_dims if view.maps else 0)
        try:
            subscripts = [Scope(self._indices).from_map(each) for each in view.maps]
        except VerifyException as error:
            raise SureError(f"in its indexing maps, {error}") from None
        self._accesses = list(zip(view.inputs + view.outputs, subscripts, strict=True))
        for value, forms in self._accesses:
            if len(shape_of(value)) != len(forms):
                raise SureError(f"it takes {len(forms)} subscripts of a {value.type}")
        self._extents = {index: self._loop_extent(index) for index in self._indices}

    def read(self) -> LoopNest:
        view, count = self._view, len(self._view.inputs)
        if not view.outputs:
            raise SureError("it has no outputs")
        updates = [self._update(n, *access) for n, access in enumerate(self._accesses[count:])]
        in_place = {
            access: update.element
            for access, update in zip(self._accesses[count:], updates, strict=True)
            if isinstance(access[0].type, builtin.MemRefType)
        }
        given = [in_place.get(access) or self._operand(*access) for access in self._accesses[:count]]
        if view.body is not None:
            assert view.body.last_op is not None
            arguments = dict[SSAValue, ex.Expr](
                zip(view.body.args, (*given, *(u.element for u in updates)), strict=True)
            )
            scalars = Scalars(view.body, arguments, self._indices, self._operands)
            given = [scalars.value(value) for value in view.body.last_op.operands]
        updates = [
            replace(u, value=converted(v, u.tensor.element)) for u, v in zip(updates, given, strict=True)
        ]
        read = ex.reads(*given)
        updates = [
            u
            if u.element in read or self._extents.keys() - u.element.names
            else replace(u, initial=_zero(u.tensor.element))
            for u in updates
        ]
        sources = {each.source for each in read} - {update.tensor.name for update in updates}
        check_apart([self._operands.values[name] for name in sources], view.outputs)
        return LoopNest(self._extents, (), _needed(updates, self._op.results), location=self._place)

    def _loop_extent(self, index: str) -> Affine:
        places = [
            (value, axis)
            for value, subscripts in self._accesses
            for axis, subscript in enumerate(subscripts)
            if subscript.name == index
        ]
        if not places:
            raise SureError("no operand gives the extent of one of its loops")
        return self._operands.sizes.extent(
            *min(places, key=lambda at: shape_of(at[0])[at[1]] == builtin.DYNAMIC_INDEX)
        )

    def _declared(self, value: SSAValue, subscripts: Forms) -> Forms:
        """An axis that one loop covers has that loop's extent."""
        return tuple(
            self._extents.get(subscript.name or "", extent) if size == builtin.DYNAMIC_INDEX else extent
            for size, extent, subscript in zip(
                shape_of(value), self._operands.sizes.extents(value), subscripts, strict=True
            )
        )

    def _operand(self, value: SSAValue, subscripts: Forms) -> ex.Expr:
        if not isinstance(value.type, builtin.ShapedType):
            return Scalars(None, {}, (), self._operands).value(value)
        return element_at(
            self._operands.input(value, self._declared(value, subscripts)), subscripts, self._place
        )

    def _update(self, position: int, value: SSAValue, subscripts: Forms) -> Update:
        """The update of one output, so far without its value."""
        if not all(subscript.name or subscript.is_constant for subscript in subscripts):
            raise SureError("a subscript of its output is neither one loop index nor a constant")
        extents = self._declared(value, subscripts)
        covered = [self._extents.get(str(subscript), subscript + 1) for subscript in subscripts]
        is_whole = all(
            c == e and (s.name or e == Affine.of(1))
            for c, e, s in zip(covered, extents, subscripts, strict=True)
        )
        is_whole &= all(subscripts.count(subscript) == 1 for subscript in subscripts if subscript.name)
        output = self._operands.output(
            self._op.results[position] if self._op.results else value, extents, is_whole
        )
        current = ex.Read(output.name, subscripts, self._place, type=output.element)
        is_made_here = is_whole and self._op.results and isinstance(value.owner, Operation)
        return Update(
            output, subscripts, current, self._operand(value, subscripts) if is_made_here else current
        )


def _needed(updates: Sequence[Update], results: Sequence[SSAValue]) -> tuple[Update, ...]:
    """Softmax comes with an argmax that nothing uses."""
    needed = [u for u, result in zip(updates, results, strict=False) if result.first_use] or list(updates)
    for update in needed:
        read = ex.reads(update.value)
        needed += [other for other in updates if other.element in read and other not in needed]
    return tuple(update for update in updates if update in needed)


def _zero(element: str) -> ex.Expr:
    return ex.convert(ex.constant(0, ex.computed_as(element)), element)
