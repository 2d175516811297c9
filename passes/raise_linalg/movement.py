"""The ops that only move elements: what each element of the result is."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.ir import Operation, SSAValue

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.named_linalg import integers_of
from sure_ir.passes.raise_linalg.operands import Forms, Operands
from sure_ir.passes.raise_linalg.scalars import Scalars
from sure_ir.passes.raise_linalg.sizes import fixed
from sure_ir.passes.raise_linalg.structured import (
    CASTS,
    COLLAPSES,
    EXPANSIONS,
    SLICES,
    VIEWS,
    groups_of,
    yielded,
)

_ONE = Affine.of(1)


def element_of_result(op: Operation, indices: Sequence[str], operands: Operands) -> ex.Expr:
    point = variables(indices)
    if op.name in VIEWS:
        return operands.read(op.operands[0], _viewed(op, point, operands), op)
    if op.name == "tensor.splat":
        return Scalars(None, {}, (), operands).value(op.operands[0])
    if op.name == "tensor.concat":
        return _concatenated(op, point, operands)
    if op.name == "tensor.insert_slice":
        return _inserted(op, point, operands)
    body = op.regions[0].block
    positions: dict[SSAValue, ex.Expr] = {
        argument: ex.IndexValue(at, type="i64") for argument, at in zip(body.args, point, strict=True)
    }
    generated = Scalars(body, positions, (), operands).value(yielded(body))
    if op.name != "tensor.pad":
        return generated
    inner = [at - low for at, (low, _) in zip(point, operands.sizes.padding(op), strict=True)]
    inside = Domain.box(inner, operands.sizes.extents(op.operands[0]))
    return ex.choose(inside, operands.read(op.operands[0], inner, op), generated)


def _viewed(op: Operation, point: Forms, operands: Operands) -> list[Affine]:
    """The subscripts in the operand."""
    source, result = (operands.sizes.extents(value) for value in (op.operands[0], op.results[0]))
    if op.name in CASTS:
        if source != result:
            raise SureError("it fixes an extent that was dynamic")
        return list(point)
    if op.name in SLICES:
        part = operands.sizes.slice(op)
        steps = dict(zip(part.kept, point, strict=True))
        return [at + steps.get(axis, Affine()) * part.strides[axis] for axis, at in enumerate(part.offsets)]
    if op.name in EXPANSIONS:
        merged = [_merged([point[n] for n in group], [result[n] for n in group]) for group in groups_of(op)]
        return merged if source else []
    if op.name in COLLAPSES and result:
        groups = zip(point, groups_of(op), strict=True)
        return [part for at, group in groups for part in _split(at, [source[n] for n in group])]
    for extent in (*source, *result):
        fixed(extent, "its extents")
    return _split(_merged(point, result), source)


def _strides(extents: Sequence[Affine]) -> list[int]:
    """Leading extents of 1 do not count as the outermost."""
    outermost = next((axis for axis, extent in enumerate(extents) if extent != _ONE), len(extents))
    inner = [
        fixed(extent, "the inner extents that it merges or splits") for extent in extents[outermost + 1 :]
    ]
    return [max(1, prod(inner[max(0, axis - outermost) :])) for axis in range(len(extents))]


def _merged(point: Sequence[Affine], extents: Sequence[Affine]) -> Affine:
    terms = zip(point, _strides(extents), extents, strict=True)
    return sum((at * stride for at, stride, extent in terms if extent != _ONE), Affine())


def _split(position: Affine, extents: Sequence[Affine]) -> list[Affine]:
    parts, is_outermost = [], True
    for stride, extent in zip(_strides(extents), extents, strict=True):
        parts.append(
            position // stride
            if is_outermost and extent != _ONE
            else position // stride % max(1, extent.constant)
        )
        is_outermost &= extent == _ONE
    return parts


def _concatenated(op: Operation, point: Forms, operands: Operands) -> ex.Expr:
    (axis,) = integers_of(op, "dim")
    extents, start = list(operands.sizes.extents(op.results[0])), Affine()
    parts: list[tuple[Affine, ex.Read]] = []
    for operand in op.operands:
        extents[axis] = operands.sizes.extent(operand, axis)
        subscripts = (*point[:axis], point[axis] - start, *point[axis + 1 :])
        start += extents[axis]
        if extents[axis] != Affine() or not parts:
            part = operands.input(operand, tuple(extents))
            parts.append((start, ex.Read(part.name, subscripts, type=part.element)))
    value: ex.Expr = parts[-1][1]
    for stop, read in reversed(parts[:-1]):
        value = ex.choose(Domain.where(Constraint(stop - 1 - point[axis])), read, value)
    return value


def _inserted(op: Operation, point: Forms, operands: Operands) -> ex.Expr:
    part, constraints, inner = operands.sizes.slice(op), [], []
    for at, offset, size, stride in zip(point, part.offsets, part.sizes, part.strides, strict=True):
        if stride < 1:
            raise SureError("its strides must be positive")
        constraints += [Constraint(at - offset), Constraint((size - 1) * stride + offset - at)]
        constraints += [Constraint((at - offset) % stride, is_equality=True)] if stride > 1 else []
        inner.append((at - offset) // stride)
    inserted = operands.read(op.operands[0], [inner[axis] for axis in part.kept], op)
    return ex.choose(Domain.where(*constraints), inserted, operands.read(op.operands[1], point, op))
