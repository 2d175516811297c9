"""Builds a `linalg.generic`, or the fill that stands for one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.dialects import builtin
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Region, SSAValue

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.builtin import TYPES, Scope
from sure_ir.targets.linalg.buffers import Buffers, Slice
from sure_ir.targets.linalg.planning import Generic, so_far
from sure_ir.targets.loops.body import Body, with_explicit_numerics

Window = tuple[Slice, Forms]
"""A part of a buffer, and the subscripts within it."""


def build_generic(buffers: Buffers, generic: Generic) -> None:
    builder, element = buffers.builder, generic.body.type
    builder.location = generic.location
    generic, units = _with_unit_loops(generic)
    written = _window(generic.target, generic.subscripts, generic.extents)
    assert written is not None
    output = buffers.view(written[0])
    results = [output.type] if isinstance(output.type, builtin.TensorType) else []
    if isinstance(generic.body, ex.Const):
        op = builder.add(linalg.FillOp([builder.constant(generic.body)], [output], results))
        buffers.update(written[0], op.results)
        return

    body = with_explicit_numerics(generic.body, in_f64=False)
    windows = {
        read: w
        for read in _unconditional_reads(body)
        if (w := _window(read.source, read.indices, generic.extents, units))
    }
    operands = [(buffers.view(part), subscripts) for part, subscripts in windows.values()]
    # linalg takes the extent of a loop from an operand that has it as a whole axis.
    covered = {s.name for _, subscripts in (*windows.values(), written) for s in subscripts}
    if missing := [index for index in generic.extents if index not in covered]:
        operands.append(
            (buffers.new(element, tuple(generic.extents[i] for i in missing)), variables(missing))
        )
    operands.append((output, written[1]))

    types = [read.type for read in windows] + [element] * (len(operands) - len(windows))
    block, scope = Block(arg_types=[TYPES[name] for name in types]), Scope(tuple(generic.extents))
    with builder.inside(block):
        values = Body(builder, lambda access: buffers.load(access.source, access.indices))
        for node, argument in (*zip(windows, block.args, strict=False), (so_far(element), block.args[-1])):
            values.assume(node, argument)
        counted = ex.rewrite(body, lambda node: so_far(node.type) if node in windows else node).names
        for position, index in enumerate(generic.extents):
            if index in counted:
                builder.bind(index, builder.value(linalg.IndexOp(position)))
        builder.add(linalg.YieldOp(values.value(body)))
    kept = {name for subscript in generic.subscripts for name in subscript.names}
    iterators = [
        IteratorTypeAttr.parallel() if i in kept else IteratorTypeAttr.reduction() for i in generic.extents
    ]
    inputs: list[SSAValue] = [value for value, _ in operands[:-1]]
    maps = [scope.to_map(subscripts) for _, subscripts in operands]
    built = builder.add(linalg.GenericOp(inputs, [output], Region(block), maps, iterators, results))
    buffers.update(written[0], built.results)


def _with_unit_loops(generic: Generic) -> tuple[Generic, list[str]]:
    """A loop of one turn for each fixed subscript of the target: upstream wants a loop for every axis."""
    units: list[str] = []
    subscripts, extents = [], {}
    for subscript in generic.subscripts:
        if subscript.names.isdisjoint(generic.extents):
            units.append(f"unit {len(units)}")
            subscript += Affine.of(units[-1])
            extents[units[-1]] = Affine.of(1)
        subscripts.append(subscript)
        extents |= {index: extent for index, extent in generic.extents.items() if index in subscript.names}
    return replace(generic, subscripts=tuple(subscripts), extents={**extents, **generic.extents}), units


def _unconditional_reads(body: ex.Expr) -> list[ex.Read]:
    """A read under a condition may be out of range elsewhere, so it cannot be an operand."""
    nodes, seen = [body], {body}
    for node in nodes:
        if not isinstance(node, ex.If):
            children = node.unconditional if isinstance(node, ex.Lookup) else node.children
            nodes += [child for child in dict.fromkeys(children) if child not in seen]
            seen.update(children)
    return [read for read in ex.reads(body) if read in seen]


def _window(
    buffer: str, subscripts: Forms, extents: Mapping[str, Affine], units: Sequence[str] = ()
) -> Window | None:
    """Upstream's tiling is right only for subscripts that start at 0 and grow with each index."""
    offsets, sizes, strides, inner = [], [], [], []
    spare = iter(units)
    for subscript in subscripts:
        factors = {index: subscript.coefficient(index) for index in extents if index in subscript.names}
        if any(factor < 0 or subscript.divides(index) for index, factor in factors.items()):
            return None
        if not factors and (unit := next(spare, None)):
            subscript, factors = subscript + Affine.of(unit), {unit: 1}
        moving = Affine.sum(factors.items())
        offsets.append(subscript - moving)
        strides.append(sum(factors.values()) if len(factors) == 1 else 1)
        inner.append(moving // strides[-1])
        sizes.append(inner[-1].substitute({index: extents[index] - 1 for index in factors}) + 1)
    return Slice(buffer, tuple(offsets), tuple(sizes), tuple(strides)), tuple(inner)
