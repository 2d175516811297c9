"""Integer arithmetic in ops, as affine forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import Scope

DIMS = ("memref.dim", "tensor.dim")
_WIDE = (builtin.IndexType(), builtin.i64)
"""The types in which no size or subscript wraps."""
_BINARY = ("arith.addi", "arith.subi", "arith.muli", "arith.floordivsi", "arith.ceildivsi")
EXTREMA = ("arith.maxsi", "arith.maxui", "arith.minsi", "arith.minui")
MARGIN = "margin"
"""The name of a size that counts, from 1, by how much an inequality between other sizes holds."""
_SIGNS_ALLOWED = ({0}, {-1, 1}, {-1}, {-1, 0}, {1}, {0, 1})
"""For `arith.cmpi`'s eq, ne, slt, sle, sgt and sge, the signs of left minus right at which it holds."""
Leaf = Callable[[SSAValue], Affine | None]


def producer(value: SSAValue, *names: str) -> Operation | None:
    """The op that gives `value`, if it has one of these names."""
    return value.owner if isinstance(value.owner, Operation) and value.owner.name in names else None


def integer_of(value: SSAValue) -> int | None:
    op = producer(value, "arith.constant")
    attribute = op.properties.get("value") if op else None
    return attribute.value.data if isinstance(attribute, builtin.IntegerAttr) else None


def dimension_of(value: SSAValue) -> tuple[SSAValue, int] | None:
    """The tensor or memref and the axis, if `value` is the extent of one."""
    op = producer(value, *DIMS)
    if op is None or not isinstance(shaped := op.operands[0].type, builtin.ShapedType):
        return None
    axis = integer_of(op.operands[1])
    return (op.operands[0], axis) if axis is not None and 0 <= axis < shaped.get_num_dims() else None


def affine_of(value: SSAValue, leaf: Leaf) -> Affine | None:
    """An `index` or `i64` in terms of what `leaf` makes of the values that are not arithmetic."""
    known: dict[SSAValue, Affine | None] = {}

    def visit(value: SSAValue) -> Affine | None:
        if value not in known:
            known[value] = build(value) if value.type in _WIDE else None
        return known[value]

    def build(value: SSAValue) -> Affine | None:
        if (constant := integer_of(value)) is not None:
            return Affine.of(constant)
        if (op := producer(value, "arith.index_cast", "affine.apply", *_BINARY)) is None:
            return leaf(value)
        operands = [form for form in map(visit, op.operands) if form is not None]
        if len(operands) < len(op.operands):
            return None
        if op.name in _BINARY:
            return _binary(op.name, *operands)
        return _applied(op, operands) if op.name == "affine.apply" else operands[0]

    return visit(value)


def decided(value: SSAValue, leaf: Leaf) -> Affine | None:
    """A choice, an extremum or a quotient of sizes that is one affine form at all sizes of at least 1."""
    if op := producer(value, "arith.select"):
        holds = truth_of(op.operands[0], leaf)
        return None if holds is None else affine_of(op.operands[1 if holds else 2], leaf)
    op = producer(value, *EXTREMA, "arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
    left, right = (affine_of(operand, leaf) for operand in op.operands) if op else (None, None)
    if op is None or left is None or right is None:
        return None
    if (op.name.endswith("ui") or op.name not in EXTREMA) and -1 in signs(left) | signs(right):
        return None
    if op.name not in EXTREMA:
        if not right.is_constant or right.constant < 1:
            return None
        return left // right.constant if "div" in op.name else left % right.constant
    for low, high in ((left, right), (right, left)):
        if -1 not in signs(high - low):
            return high if "max" in op.name else low
    return None


def comparison_of(condition: SSAValue, leaf: Leaf) -> tuple[Affine, set[int]] | None:
    """The difference of the sizes that `condition` compares, and its signs at which that holds."""
    op = producer(condition, "arith.cmpi")
    if op is None or not isinstance(predicate := op.properties["predicate"], builtin.IntegerAttr):
        return None
    left, right = (
        affine_of(v, leaf) if integer_of(v) is None else Affine.of(integer_of(v) or 0) for v in op.operands
    )
    if left is None or right is None or predicate.value.data >= len(_SIGNS_ALLOWED):
        return None
    return left - right, _SIGNS_ALLOWED[predicate.value.data]


def truth_of(condition: SSAValue, leaf: Leaf) -> bool | None:
    """None unless it is the same at all sizes."""
    if (constant := integer_of(condition)) is not None:
        return bool(constant)
    if op := producer(condition, "arith.ori", "arith.andi"):
        parts, decisive = {truth_of(operand, leaf) for operand in op.operands}, op.name == "arith.ori"
        return decisive if decisive in parts else None if None in parts else not decisive
    if (comparison := comparison_of(condition, leaf)) is None:
        return None
    possible, allowed = signs(comparison[0]), comparison[1]
    return True if possible <= allowed else False if possible.isdisjoint(allowed) else None


def signs(form: Affine) -> set[int]:
    """The signs that `form` may have at sizes of at least 1."""

    def slopes(form: Affine) -> set[bool]:
        found: set[bool] = set()
        for atom, factor in form.terms:
            inner = (
                {True}
                if isinstance(atom, str)
                else {True, False}
                if atom.remainder
                else slopes(atom.numerator)
            )
            found |= {rises == (factor > 0) for rises in inner}
        return found

    at_ones = form.evaluate(dict.fromkeys(form.names, 1))
    sign, directions = (at_ones > 0) - (at_ones < 0), slopes(form)
    return set(range(-1 if False in directions else sign, (1 if True in directions else sign) + 1))


def solved_for_margin(form: Affine, sizes: Sequence[str], margin: str) -> dict[str, Affine] | None:
    """One of `sizes` in terms of the others and of `margin`, such that `form` is `margin - 1`."""
    solutions = [
        {name: Affine.of(name) - (form + 1 - Affine.of(margin)) * form.coefficient(name)}
        for name in sizes
        if abs(form.coefficient(name)) == 1 and not form.divides(name)
    ]
    # Best is a size that is still sure to be at least 1.
    return min(
        solutions, key=lambda found: -1 in signs(*(value - 1 for value in found.values())), default=None
    )


def _binary(name: str, left: Affine, right: Affine) -> Affine | None:
    if name in ("arith.addi", "arith.subi"):
        return left + right if name == "arith.addi" else left - right
    if name == "arith.muli" and (left.is_constant or right.is_constant):
        return right * left.constant if left.is_constant else left * right.constant
    if name == "arith.muli" or not right.is_constant or right.constant < 1:
        return None
    return (left + (right.constant - 1 if name == "arith.ceildivsi" else 0)) // right.constant


def _applied(op: Operation, operands: list[Affine]) -> Affine | None:
    applied = op.properties["map"]
    assert isinstance(applied, builtin.AffineMapAttr)
    names, dims = [f"%{n}" for n in range(len(operands))], applied.data.num_dims
    try:
        (form,) = Scope(names[:dims], names[dims:]).from_map(applied)
    except VerifyException:
        return None
    return form.substitute(dict(zip(names, operands, strict=True)))
