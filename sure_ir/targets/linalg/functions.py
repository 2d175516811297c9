"""A function of systems, restated on tensors."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import builtin, func, tensor
from xdsl.ir import Block, Region, SSAValue

from sure_ir.dialects.builtin import location_attr, memref_type, named
from sure_ir.dialects.model import Function, Tensor
from sure_ir.dialects.sure import build_system
from sure_ir.targets.loops.builder import INDEX, Builder


def on_tensors(function: Function, updated: Sequence[str]) -> func.FuncOp:
    """It takes the inputs, the `updated` outputs and the sizes that no shape shows. It returns outputs."""
    declared, given = function.tensors, (*function.inputs, *updated)
    shown = {
        extent.name: (name, axis)
        for name in reversed(given)
        for axis, extent in enumerate(declared[name].extents)
    }
    hidden = [symbol for symbol in function.symbols if symbol not in shown]
    block = Block(arg_types=[*(_type(declared[name]) for name in given), *[INDEX] * len(hidden)])
    values = {name: named(value, name) for name, value in zip(given, block.args, strict=False)}
    sizes = {name: named(value, name) for name, value in zip(hidden, block.args[len(given) :], strict=True)}
    builder = Builder(block, sizes)
    builder.location = function.systems[0].location
    for symbol in (symbol for symbol in function.symbols if symbol in shown):
        source, axis = shown[symbol]
        sizes[symbol] = named(builder.value(tensor.DimOp(values[source], builder.constant(axis))), symbol)
        builder.bind(symbol, sizes[symbol])
    for system in function.systems:
        for name in (name for name in system.tensors if name not in values):
            values[name] = _empty(builder, declared[name])
        block.add_op(op := build_system(system, values, sizes))
        values |= {output.name: result for output, result in zip(system.outputs, op.results, strict=True)}
    results = [values[name] for name in function.outputs]
    block.add_op(func.ReturnOp(*results))
    whole = func.FuncOp(function.name, (block.arg_types, [result.type for result in results]), Region(block))
    whole.location = location_attr(builder.location)
    return whole


def _type(declared: Tensor) -> builtin.TensorType:
    like = memref_type(declared.element, declared.extents)
    return builtin.TensorType(like.element_type, like.get_shape())


def _empty(builder: Builder, declared: Tensor) -> SSAValue:
    sizes = [builder.index(extent) for extent in declared.extents if not extent.is_constant]
    return named(builder.value(tensor.EmptyOp(sizes, _type(declared))), declared.name)
