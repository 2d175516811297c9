"""The symbolic sizes of a function, found from the sizes that its systems are given."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, fresh_name
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.integers import (
    EXTREMA,
    MARGIN,
    affine_of,
    comparison_of,
    decided,
    dimension_of,
    producer,
    signs,
    solved_for_margin,
    truth_of,
)


def uncast(value: SSAValue) -> SSAValue:
    while op := producer(value, "tensor.cast", "memref.cast"):
        value = op.operands[0]
    return value


class FunctionSizes:
    """Each `index` argument is a symbol. So is each dynamic extent, until it is found to equal others."""

    def __init__(self, arguments: Sequence[SSAValue], reserved: Collection[str]) -> None:
        self._arguments = arguments
        self._taken = list(reserved)
        self._given: dict[SSAValue, str] = {}
        self._found: list[str] = []
        self._extents: dict[tuple[SSAValue, int], Affine] = {}
        self._solved: dict[str, Affine] = {}
        self._margins: list[str] = []

    def __contains__(self, argument: SSAValue) -> bool:
        return argument in self._given

    @property
    def symbols(self) -> tuple[str, ...]:
        given = (self._given[argument] for argument in self._arguments if argument in self._given)
        return (*given, *(name for name in self._found if name not in self._solved), *self._margins)

    def resolved(self, form: Affine) -> Affine:
        return form.substitute(self._solved)

    def size(self, value: SSAValue, wanted: str) -> Affine | None:
        """A new symbol is named after `wanted`."""
        return affine_of(value, partial(self._leaf, wanted))

    def _leaf(self, wanted: str, value: SSAValue) -> Affine | None:
        if dimension := dimension_of(value):
            return self.extent(*dimension, "N" if wanted.startswith(MARGIN) else wanted)
        if value in self._arguments and value.type == builtin.IndexType():
            self._given[value] = self._given.get(value) or self._fresh(wanted)
            return Affine.of(self._given[value])
        form = decided(value, partial(self._leaf, wanted))
        if form is None and (op := producer(value, *EXTREMA)):
            # torch-mlir takes the larger of two extents that must be equal.
            left, right = (self.size(operand, wanted) for operand in op.operands)
            if left and right and left.name and right.name and self._equate(left, right):
                return self.resolved(left)
        return form

    def extent(self, shaped: SSAValue, axis: int, wanted: str = "N") -> Affine:
        key = uncast(shaped), axis
        if key not in self._extents:
            assert isinstance(key[0].type, builtin.ShapedType)
            if (static := key[0].type.get_shape()[axis]) != builtin.DYNAMIC_INDEX:
                return Affine.of(static)
            self._found.append(self._fresh(wanted))
            self._extents[key] = Affine.of(self._found[-1])
        return self.resolved(self._extents[key])

    def declare(self, shaped: SSAValue, extents: Sequence[Affine]) -> bool:
        """Record the extents of a tensor or memref. False if they cannot be what is known of it already."""
        known = (self._extents.setdefault((uncast(shaped), axis), e) for axis, e in enumerate(extents))
        return all(map(self._equate, known, extents))

    def require(self, assertions: Sequence[Operation]) -> None:
        """A kernel cannot stop half way. But it does check its sizes against the shapes, before it starts."""
        leaf = partial(self._leaf, "N")
        for assertion in assertions:
            for condition in _conjuncts(assertion.operands[0]):
                if (comparison := comparison_of(condition, leaf)) and comparison[1] == {0}:
                    self._equate(comparison[0], Affine())
        for assertion in assertions:
            for condition in _conjuncts(assertion.operands[0]):
                if not truth_of(condition, leaf) and not self._impose(comparison_of(condition, leaf)):
                    raise SureError(
                        "this 'cf.assert' cannot be checked in a kernel",
                        location_of(assertion),
                        "a program may assert only that an extent equals, or is bounded by, a sum of others",
                    )

    def _impose(self, comparison: tuple[Affine, set[int]] | None) -> bool:
        """An inequality holds if an extent is replaced by the margin by which it does."""
        if comparison is None or comparison[1] in ({0}, {-1, 1}):
            return False
        difference, allowed = comparison
        form = Constraint(
            self.resolved(difference) * (1 if 1 in allowed else -1) - (0 not in allowed)
        ).tightened()
        margin = self._fresh(MARGIN)
        unsolved = [name for name in self._found if name not in self._solved]
        solution = solved_for_margin(form.value, unsolved, margin)
        if solution is None and (solution := solved_for_margin(form.value, self._margins, margin)):
            # An earlier margin may go only if this inequality implies that one.
            ((earlier, value),) = solution.items()
            if -1 in signs(value - 1):
                return False
            self._margins.remove(earlier)
        if solution:
            self._margins.append(margin)
            self._solve(solution)
        return solution is not None

    def _equate(self, one: Affine, other: Affine) -> bool:
        difference = Constraint(self.resolved(one - other), is_equality=True).tightened().value
        for name in reversed(self._found):
            if abs(factor := difference.coefficient(name)) == 1 and not difference.divides(name):
                self._solve({name: Affine.of(name) - difference * factor})
                return True
        return difference == Affine()

    def _solve(self, solution: dict[str, Affine]) -> None:
        self._solved = {name: form.substitute(solution) for name, form in self._solved.items()} | solution

    def _fresh(self, wanted: str) -> str:
        self._taken.append(fresh_name(wanted, self._taken))
        return self._taken[-1]


def _conjuncts(condition: SSAValue) -> list[SSAValue]:
    op = producer(condition, "arith.andi")
    return [part for operand in op.operands for part in _conjuncts(operand)] if op else [condition]
