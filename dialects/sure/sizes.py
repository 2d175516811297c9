"""The symbolic sizes of a function, found from the sizes that its systems are given."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.dialects import arith, builtin
from xdsl.ir import Operation, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import location_of
from sure_ir.dialects.integers import affine_of, dimension_of, integer_of, producer

_SIGNS_ALLOWED = ((0,), (-1, 1), (-1,), (-1, 0), (1,), (0, 1))
"""For `arith.cmpi`'s eq, ne, slt, sle, sgt and sge, the signs of left minus right at which it holds."""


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

    def __contains__(self, argument: SSAValue) -> bool:
        return argument in self._given

    @property
    def symbols(self) -> tuple[str, ...]:
        given = (self._given[argument] for argument in self._arguments if argument in self._given)
        return (*given, *(name for name in self._found if name not in self._solved))

    def resolved(self, form: Affine) -> Affine:
        return form.substitute(self._solved)

    def size(self, value: SSAValue, wanted: str) -> Affine | None:
        """A new symbol is named after `wanted`."""

        def leaf(value: SSAValue) -> Affine | None:
            if dimension := dimension_of(value):
                return self.extent(*dimension, wanted)
            if value in self._arguments and value not in self._given and value.type == builtin.IndexType():
                self._given[value] = self._fresh(wanted)
            return Affine.of(self._given[value]) if value in self._given else None

        return affine_of(value, leaf)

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

    def require(self, assertion: Operation) -> None:
        """A kernel cannot stop half way. But it does check that extents agree, before it starts."""
        condition = assertion.operands[0]
        if integer_of(condition):
            return
        if isinstance(test := condition.owner, arith.CmpiOp) and test.predicate.value.data < len(
            _SIGNS_ALLOWED
        ):
            allowed = _SIGNS_ALLOWED[test.predicate.value.data]
            left, right = (self._compared(operand) for operand in test.operands)
            if left is not None and right is not None:
                if allowed == (0,) and self._equate(left, right):
                    return
                if _signs(self.resolved(left - right)) <= set(allowed):
                    return
        raise SureError(
            "this 'cf.assert' cannot be checked in a kernel",
            location_of(assertion),
            "a program may assert only that extents are equal, or what is known to hold",
        )

    def _compared(self, value: SSAValue) -> Affine | None:
        constant = integer_of(value)
        return self.size(value, "N") if constant is None else Affine.of(constant)

    def _equate(self, one: Affine, other: Affine) -> bool:
        difference = self.resolved(one - other)
        for name in reversed(self._found):
            if abs(factor := difference.coefficient(name)) == 1 and not difference.divides(name):
                solution = {name: Affine.of(name) - difference * factor}
                self._solved = {n: form.substitute(solution) for n, form in self._solved.items()} | solution
                return True
        return difference == Affine()

    def _fresh(self, wanted: str) -> str:
        self._taken.append(fresh_name(wanted, self._taken))
        return self._taken[-1]


def _signs(form: Affine) -> set[int]:
    """The signs that `form` may have at sizes of at least 1."""
    at_ones = form.evaluate(dict.fromkeys(form.names, 1))
    if not form.is_linear:
        return {-1, 0, 1}
    sign = (at_ones > 0) - (at_ones < 0)
    least = -1 if any(factor < 0 for _, factor in form.terms) else sign
    greatest = 1 if any(factor > 0 for _, factor in form.terms) else sign
    return set(range(least, greatest + 1))
