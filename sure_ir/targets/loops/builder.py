"""Builds scf loops, branches and memory accesses from affine forms."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

from xdsl.dialects import arith, builtin, memref, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from sure_ir import limits
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects.affine import Affine, Atom, Constraint, Domain, fresh_name
from sure_ir.dialects.arithmetic import constant_ops, integer_comparison
from sure_ir.dialects.builtin import location_attr, named
from sure_ir.dialects.expressions import Const

INDEX = builtin.IndexType()
Values = Sequence[SSAValue]
Arm = Callable[[], Values | None]
"""Builds one side of a branch, and gives its results if it has any."""
_Op = TypeVar("_Op", bound=Operation)


@dataclass
class Carried:
    """The values that a loop carries. Its body replaces them; after the loop they are its results."""

    values: Values


class Builder:
    """Appends ops to `block`. `indices` gives the value of each name that affine forms may use."""

    def __init__(self, block: Block, indices: Mapping[str, SSAValue]) -> None:
        self.block = block
        self.location: Location | None = None
        """Given to each op that is added."""
        self._outermost = block
        self._last_constant = block.last_op
        self._constants: dict[Hashable, SSAValue] = {}
        self._indices = ChainMap(dict(indices))
        self._reaches = dict.fromkeys(indices, limits.MAGNITUDE)
        """A bound on the magnitude of each name."""
        self._reusable: dict[Hashable, SSAValue] = {}

    def add(self, op: _Op) -> _Op:
        op.location = location_attr(self.location)
        self.block.add_op(op)
        return op

    def value(self, op: Operation) -> SSAValue:
        return self.add(op).results[0]

    def once(self, key: Hashable, build: Callable[[], SSAValue]) -> SSAValue:
        """The value built for `key` in this block or one around it, else a new one."""
        if (value := self._reusable.get(key)) is None:
            value = self._reusable[key] = build()
        return value

    def fresh(self, name: str) -> str:
        """A name like `name` that no size or enclosing loop has."""
        return fresh_name(name, self._indices)

    def bind(self, name: str, value: SSAValue, between: Sequence[Affine] = ()) -> None:
        """Let affine forms use `name`, which must be fresh, until the end of this block.

        It is no farther from 0 than one of `between`, or by default than a size can be.
        """
        assert name not in self._indices, name
        self._indices[name] = value
        self._reaches[name] = max((form.reach(self._reaches) for form in between), default=limits.MAGNITUDE)

    def _check_fits(self, form: Affine) -> None:
        """The solver multiplies the factors of constraints together when it derives a bound from them."""
        if form.peak(self._reaches) > limits.INDEX_VALUE:
            message = f"the loops of this system would compute {form}, which may not fit in 64 bits"
            raise SureError(message, self.location, "use smaller factors or bounds")

    def constant(self, value: Const | int) -> SSAValue:
        """A number, or an index for a plain integer. Constants stand together before the loops."""
        if value not in self._constants:
            if isinstance(value, Const):
                ops = constant_ops(value)
            else:
                ops = [arith.ConstantOp(builtin.IntegerAttr(value, INDEX))]
                named(ops[0].results[0], f"c{value}")
            block = self._outermost
            following = self._last_constant.next_op if self._last_constant else block.first_op
            for op in ops:
                op.location = location_attr(self.location)
                if following is None:
                    block.add_op(op)
                else:
                    block.insert_op_before(op, following)
            self._last_constant, self._constants[value] = ops[-1], ops[-1].results[0]
        return self._constants[value]

    def index(self, form: Affine) -> SSAValue:
        if form in self._reusable:
            return self._reusable[form]
        if form.name:
            return self._indices[form.name]
        self._check_fits(form)
        if form.is_constant:
            return self.constant(form.constant)
        return self.once(form, lambda: self._compute(form))

    def _compute(self, form: Affine) -> SSAValue:
        terms = sorted(form.terms, key=lambda term: term[1] < 0)
        if form.constant and terms[0][1] > 0:
            rest, last = Affine(form.terms), Affine.of(form.constant)
        else:
            rest, last = Affine(tuple(terms[:-1]), form.constant), Affine((terms[-1],))
        if rest == Affine():
            atom, factor = terms[0]
            if factor == 1:
                return self._atom(atom)
            return self._binary(arith.MuliOp, self.index(Affine(((atom, 1),))), self.constant(factor))
        if (last.constant or terms[-1][1]) < 0:
            return self._binary(arith.SubiOp, self.index(rest), self.index(-last))
        return self._binary(arith.AddiOp, self.index(rest), self.index(last))

    def _atom(self, atom: Atom) -> SSAValue:
        if isinstance(atom, str):
            return self._indices[atom]
        numerator, divisor = self.index(atom.numerator), atom.divisor
        # In two's complement, masks and arithmetic shifts round down on both sides of zero.
        if divisor.bit_count() == 1:
            if atom.remainder:
                return self._binary(arith.AndIOp, numerator, self.constant(divisor - 1))
            return self._binary(arith.ShRSIOp, numerator, self.constant(divisor.bit_length() - 1))
        if not atom.remainder:
            return self._binary(arith.FloorDivSIOp, numerator, self.constant(divisor))
        signed = self._binary(arith.RemSIOp, numerator, self.constant(divisor))
        is_negative = self.value(integer_comparison("lt", signed, self.constant(0)))
        wrapped = self._binary(arith.AddiOp, signed, self.constant(divisor))
        return self.value(arith.SelectOp(is_negative, wrapped, signed))

    def maximum(self, forms: Sequence[Affine]) -> SSAValue:
        return self._combine(arith.MaxSIOp, [self.index(form) for form in forms])

    def minimum(self, forms: Sequence[Affine]) -> SSAValue:
        return self._combine(arith.MinSIOp, [self.index(form) for form in forms])

    def _combine(self, op_type: type[Operation], values: Values) -> SSAValue:
        return reduce(lambda a, b: self.once((op_type, a, b), lambda: self._binary(op_type, a, b)), values)

    def _binary(self, op_type: type[Operation], left: SSAValue, right: SSAValue) -> SSAValue:
        """`create` takes half the time of an op's own constructor."""
        return self.value(op_type.create(operands=(left, right), result_types=(left.type,)))

    def condition(self, domain: Domain) -> SSAValue:
        """An i1 that says whether the current point lies in `domain`."""
        always, never = Constraint(Affine()), Constraint(Affine.of(-1))
        pieces = [
            self._combine(arith.AndIOp, [self._holds(constraint) for constraint in piece or (always,)])
            for piece in domain.pieces or ((never,),)
        ]
        return self._combine(arith.OrIOp, pieces)

    def _holds(self, constraint: Constraint) -> SSAValue:
        left = Affine(tuple(term for term in constraint.value.terms if term[1] > 0))
        right = left - constraint.value
        predicate = "eq" if constraint.is_equality else "ge"
        if left.is_constant:
            left, right = right - right.constant, left - right.constant
            predicate = "eq" if constraint.is_equality else "le"
        return self.once(
            constraint, lambda: self.value(integer_comparison(predicate, self.index(left), self.index(right)))
        )

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Build in `block`. What is built or bound there is forgotten afterwards."""
        outer, known = (self.block, self._indices, self.location), len(self._reusable)
        self.block, self._indices = block, self._indices.new_child()
        try:
            yield
        finally:
            self.block, self._indices, self.location = outer
            while len(self._reusable) > known:
                self._reusable.popitem()

    @contextmanager
    def loop(
        self,
        name: str,
        starts: Sequence[Affine],
        stops: Sequence[Affine],
        step: int = 1,
        carried: Values = (),
    ) -> Iterator[Carried]:
        """Run the enclosed ops for the fresh `name` from max(starts) up to min(stops), excluded."""
        body = Block(arg_types=[INDEX, *(value.type for value in carried)])
        state = Carried(body.args[1:])
        op = self.add(self._loop_op(starts, stops, step, carried, body))
        with self.inside(body):
            self.bind(name, named(body.args[0], name), [*starts, *stops])
            yield state
            self.add(self._yield_op(op, state.values))
        state.values = op.results

    def _loop_op(
        self, starts: Sequence[Affine], stops: Sequence[Affine], step: int, carried: Values, body: Block
    ) -> Operation:
        return scf.ForOp(self.maximum(starts), self.minimum(stops), self.constant(step), carried, body)

    def _yield_op(self, parent: Operation, values: Values) -> Operation:
        return scf.YieldOp(*values)

    def branch(self, condition: Domain | SSAValue, then: Arm, otherwise: Arm | None = None) -> Values:
        """Run one arm or the other, and give its results."""
        blocks, results = [], []
        for arm in (then, otherwise) if otherwise else (then,):
            blocks.append(Block())
            with self.inside(blocks[-1]):
                results.append(arm() or ())
        op = self.add(self._branch_op(condition, results[0], [Region(blocks[0]), Region(blocks[1:])]))
        for block, values in zip(blocks, results, strict=True):
            with self.inside(block):
                self.add(self._yield_op(op, values))
        return op.results

    def _branch_op(self, condition: Domain | SSAValue, like: Values, regions: Sequence[Region]) -> Operation:
        test = self.condition(condition) if isinstance(condition, Domain) else condition
        return scf.IfOp(test, [value.type for value in like], regions[0], regions[1])

    def load(self, buffer: SSAValue, subscripts: Sequence[Affine]) -> SSAValue:
        return self.value(memref.LoadOp.get(buffer, [self.index(form) for form in subscripts]))

    def store(self, value: SSAValue, buffer: SSAValue, subscripts: Sequence[Affine]) -> None:
        self.add(memref.StoreOp.get(value, buffer, [self.index(form) for form in subscripts]))
