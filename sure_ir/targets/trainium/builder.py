"""Builds the body of a kernel. Integers are affine forms whose names stand for SSA values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from math import gcd
from typing import TypeVar

from xdsl.dialects import affine, arith, builtin, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from sure_ir.analysis.intervals import interval
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects.affine import Affine, Atom, Constraint, Domain
from sure_ir.dialects.builtin import Scope, integers, location_attr, named
from sure_ir.dialects.tile import RefType, memory
from sure_ir.dialects.tile.base import TileOp
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.targets.trainium.guards import undecided

OpT = TypeVar("OpT", bound=Operation)
Property = str | int | bool | Sequence[int] | None
INTEGER_MAX = 2**31 - 1
_INDEX = builtin.IndexType()


def _attribute(value: str | int | Sequence[int]) -> Attribute:
    if isinstance(value, str):
        return builtin.StringAttr(value)
    if value is True:
        return builtin.UnitAttr()
    return builtin.IntegerAttr(value, builtin.i64) if isinstance(value, int) else integers(value)


def _age(name: str) -> int:
    return int(name[1:])


def _ordered(form: Affine) -> Affine:
    """Equal forms print alike, in whichever order their terms were written."""
    terms = (
        (a if isinstance(a, str) else replace(a, numerator=_ordered(a.numerator)), n) for a, n in form.terms
    )

    def key(term: tuple[Atom, int]) -> tuple[bool, list[int], str]:
        alone = Affine((term,))
        return term[1] < 0, sorted(map(_age, alone.names)), str(alone)

    return Affine(tuple(sorted(terms, key=key)), form.constant)


class Builder:
    def __init__(self, block: Block, target: TrainiumTarget) -> None:
        self.target = target
        self.location: Location | None = None
        self._block = block
        self._values: dict[str, SSAValue] = {}
        self._ranges: dict[str, range] = {}
        self._factors: dict[str, int] = {}
        self._built: dict[Affine, SSAValue] = {}
        self._last_test: tuple[Domain, scf.IfOp] | None = None
        self.core = self._define(self.op(memory.CoreOp, result=_INDEX).result, range(2), "core")
        self.cores = self._define(self.op(memory.CoresOp, result=_INDEX).result, range(1, 3), "cores")

    def add(self, op: OpT) -> OpT:
        op.location = location_attr(self.location)
        self._block.add_op(op)
        return op

    def op(
        self, kind: type[OpT], *operands: SSAValue | None, result: Attribute | None = None, **given: Property
    ) -> OpT:
        """Operands and properties that are None are left out, and so are flags that are False."""
        assert issubclass(kind, TileOp)
        return self.add(
            kind.create(
                operands=[operand for operand in operands if operand is not None],
                result_types=[result] if result else [],
                properties={k: _attribute(v) for k, v in given.items() if v is not None and v is not False},
            )
        )

    def alloc(self, label: str, space: str, shape: Sequence[int], element: str) -> SSAValue:
        return named(
            self.op(memory.AllocOp, result=RefType.of(space, shape, element), label=label).result, label
        )

    def real(self, value: float) -> SSAValue:
        return self.add(arith.ConstantOp(builtin.FloatAttr(value, builtin.f32))).result

    def integer(self, value: int) -> SSAValue:
        return self.add(arith.ConstantOp(builtin.IntegerAttr(value, _INDEX))).result

    def index(self, value: Affine | int) -> SSAValue:
        form = Affine.of(value)
        if form.name is not None:
            return self._values[form.name]
        if form not in self._built:
            self.check_fits(form)
            self._built[form] = self.integer(form.constant) if form.is_constant else self._apply(form).result
        return self._built[form]

    def check_fits(self, form: Affine) -> None:
        values = self.interval(form)
        if (farthest := max(abs(values.start), abs(values.stop - 1))) > INTEGER_MAX:
            raise SureError(
                f"this cannot be mapped to Trainium: an index reaches {farthest}, and NKI counts in 32 bits",
                self.location,
                "use smaller factors, or move the domain nearer to 0",
            )

    def _apply(self, form: Affine) -> affine.ApplyOp:
        names = sorted(form.names, key=_age)
        return self.add(
            affine.ApplyOp([self._values[n] for n in names], Scope(names).to_map([_ordered(form)]))
        )

    def _define(
        self, value: SSAValue, values: range, label: str | None, made_of: Sequence[Affine] = ()
    ) -> Affine:
        """What divides all of `made_of` divides the value."""
        name = f"%{len(self._values)}"
        self._factors[name] = gcd(*map(self.factor, made_of)) if made_of else 1
        self._values[name], self._ranges[name] = named(value, label) if label else value, values
        return Affine.of(name)

    def interval(self, form: Affine) -> range:
        return interval(form, self._ranges)

    def factor(self, form: Affine) -> int:
        """A number that divides every value of `form`."""
        terms = (n * self._factors[atom] if isinstance(atom, str) else n for atom, n in form.terms)
        return gcd(form.constant, *terms)

    def let(self, label: str, form: Affine) -> Affine:
        """`form` under a name of its own, unless it is as short as one."""
        if form.is_constant or form.name:
            return form
        self.check_fits(form)
        return self._define(self._apply(form).result, self.interval(form), label, [form])

    def least(self, forms: Sequence[Affine], label: str | None = None) -> Affine:
        return self._extremum(forms, label, -1)

    def greatest(self, forms: Sequence[Affine], label: str | None = None) -> Affine:
        return self._extremum(forms, label, 1)

    def _extremum(self, forms: Sequence[Affine], label: str | None, sign: int) -> Affine:
        kept: list[Affine] = []
        for form in forms:
            if not any(self.interval((other - form) * sign).start >= 0 for other in kept):
                kept = [other for other in kept if self.interval((form - other) * sign).start < 0] + [form]
        if len(kept) == 1:
            return kept[0]
        pick, kind = (max, arith.MaxSIOp) if sign > 0 else (min, arith.MinSIOp)
        each = [self.interval(form) for form in kept]
        values = range(pick(part.start for part in each), pick(part.stop for part in each))
        result = reduce(lambda left, right: self.add(kind(left, right)).result, map(self.index, kept))
        return self._define(result, values, label, kept)

    def truth(self, condition: Domain) -> SSAValue:
        condition = undecided(condition, self._ranges)
        if condition.is_universe or not condition.pieces:
            return self.add(arith.ConstantOp(builtin.BoolAttr.from_bool(condition.is_universe))).result

        def joined(kind: type[arith.AndIOp | arith.OrIOp], parts: list[SSAValue]) -> SSAValue:
            return reduce(lambda left, right: self.add(kind(left, right)).result, parts)

        pieces = [joined(arith.AndIOp, [self._compare(c) for c in piece]) for piece in condition.pieces]
        return joined(arith.OrIOp, pieces)

    def _compare(self, constraint: Constraint) -> SSAValue:
        value = constraint.tightened().value
        right = Affine(tuple((atom, -factor) for atom, factor in value.terms if factor < 0))
        left = value + right - value.constant
        strict = value.constant < 0 and not constraint.is_equality
        slack = value.constant + strict
        if left.is_constant:
            predicate, left, right = "slt" if strict else "sle", right, Affine.of(slack)
        else:
            predicate, right = "sgt" if strict else "sge", right - slack
        predicate = "eq" if constraint.is_equality else predicate
        return self.add(arith.CmpiOp(self.index(left), self.index(right), predicate)).result

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self._block, self._built
        self._block, self._built = block, dict(self._built)
        try:
            yield
        finally:
            self._block, self._built = outer

    @contextmanager
    def loop(
        self, label: str, start: Affine, stop: Affine, step: Affine, values: range | None = None
    ) -> Iterator[Affine]:
        """`values` holds what the counter can be, where the caller knows better than the bounds tell."""
        values = values or range(self.interval(start).start, self.interval(stop).stop - 1)
        block = Block(arg_types=[_INDEX])
        bounds = self.index(start), self.index(stop), self.index(step)
        with self.inside(block):
            yield self._define(block.args[0], values, label, [start, step])
            self.add(scf.YieldOp())
        self.add(scf.ForOp(*bounds, [], Region(block)))

    @contextmanager
    def when(self, condition: Domain) -> Iterator[None]:
        """Run what is built inside only if `condition` holds. What can never run is thrown away."""
        condition, block = undecided(condition, self._ranges), Block()
        if condition.is_universe:
            yield
            return
        with self.inside(block):
            yield
            self.add(scf.YieldOp())
        if not condition.pieces:
            block.erase(safe_erase=False)
            return
        self._last_test = condition, self.add(scf.IfOp(self.truth(condition), [], Region(block)))

    @contextmanager
    def unless(self, condition: Domain) -> Iterator[None]:
        """The opposite of `when`. Straight after one on the same condition, this is its `else`."""
        condition, last = undecided(condition, self._ranges), self._last_test
        if last is None or last[0] != condition or last[1] is not self._block.last_op:
            with self.when(condition.complement()):
                yield
            return
        self._last_test = None
        last[1].false_region.add_block(block := Block())
        with self.inside(block):
            yield
            self.add(scf.YieldOp())


def remove_unused(block: Block) -> None:
    """Drop the values that were built in case they were needed."""
    for op in list(block.walk(reverse=True)):
        if op.results and not any(result.uses for result in op.results):
            Rewriter.erase_op(op)
