"""Between a design and its ops."""

from __future__ import annotations

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, Signedness, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from sure_ir.diagnostics import SureError
from sure_ir.dialects.array import design as array
from sure_ir.dialects.array import ops
from sure_ir.dialects.array.design import Design, Node, bits_of, is_integer
from sure_ir.dialects.array.rules import design_fault
from sure_ir.dialects.builtin import TYPES, Scope, element_of, integers, location_attr, location_of, strings

Properties = dict[str, Attribute]


def _type(scalar: str) -> Attribute:
    if not is_integer(scalar):
        return TYPES[scalar]
    return IntegerType(bits_of(scalar), Signedness.SIGNED if scalar[0] == "s" else Signedness.UNSIGNED)


def _scalar(kind: Attribute) -> str:
    if not isinstance(kind, IntegerType):
        return element_of(kind)
    if kind.signedness.data == Signedness.SIGNLESS or not 0 < kind.bitwidth <= 64:
        raise VerifyException(f"an integer in a cell is signed or unsigned, of 1 to 64 bits, unlike {kind}")
    return str(kind)


def _numbers(**numbers: int | None) -> Properties:
    return {name: IntegerAttr(number, i64) for name, number in numbers.items() if number is not None}


def _flags(**flags: bool) -> Properties:
    return {name: UnitAttr() for name, is_set in flags.items() if is_set}


def build_design(design: Design) -> ops.DesignOp:
    scope, block = Scope([*design.axes, *design.counters]), Block()
    values: dict[Node, SSAValue] = {}
    for node in design.nodes:
        kind, properties = _spelt(node, scope)
        op = kind.create(
            operands=[values[operand] for operand in node.operands],
            result_types=[_type(node.type)],
            properties=properties | _numbers(at=node.at),
        )
        if isinstance(node, array.Operator):
            op.location = location_attr(node.location)
        block.add_op(op)
        values[node] = op.result
    for name, variable in design.variables.items():
        properties = {"variable": StringAttr(name), "cells": scope.to_sets(variable.cells)}
        block.add_op(ops.VariableOp.create(operands=[values[variable.value]], properties=properties))
    for output in design.outputs:
        properties = _transfer_properties(output.transfer, scope) | {"word": _type(output.type)}
        block.add_op(ops.OutputOp.create(operands=[values[output.value]], properties=properties))
    properties = {
        "sym_name": StringAttr(f"{design.name}_array"),
        "axes": strings(design.axes),
        "shape": integers(design.axes.values()),
        "skew": integers(design.skew),
        "counters": strings(design.counters),
        "extents": integers(design.counters.values()),
        "point": scope.to_map(design.point),
        **_numbers(period=design.period, lead=design.lead, cycles=design.cycles),
    }
    whole = ops.DesignOp.create(properties=properties, regions=[Region(block)])
    whole.location = location_attr(design.location)
    return whole


def _spelt(node: Node, scope: Scope) -> tuple[type[ops.SignalOp], Properties]:
    match node:
        case array.Constant():
            kind = _type(node.type)
            number = (
                IntegerAttr(int(node.value), kind)
                if isinstance(kind, IntegerType)
                else FloatAttr(node.value, bits_of(node.type))
            )
            return ops.ConstantOp, {"value": number}
        case array.Index():
            return ops.IndexOp, {"form": scope.to_map([node.form])}
        case array.Link():
            route = {"variable": StringAttr(node.variable), "direction": integers(node.direction)}
            return ops.LinkOp, {
                **route,
                **_numbers(delay=node.delay),
                **_flags(crosses_tiles=node.crosses_tiles),
            }
        case array.Input():
            return ops.InputOp, _transfer_properties(node.transfer, scope)
        case array.Operator():
            return ops.OperatorOp, {"op": StringAttr(node.op), **_numbers(latency=node.latency)}
        case array.Choice():
            return ops.ChoiceOp, {"condition": scope.to_sets(node.condition)}
        case array.Entry():
            return ops.EntryOp, {"table": StringAttr(node.table), **_numbers(size=node.size)}
    assert isinstance(node, array.Check)
    return ops.CheckOp, {"where": scope.to_sets(node.where)}


def _transfer_properties(transfer: array.Transfer, scope: Scope) -> Properties:
    conveyor = transfer.conveyor
    return {
        "tensor": StringAttr(transfer.tensor),
        "element": scope.to_map(transfer.element),
        "where": scope.to_sets(transfer.where),
        "cells": scope.to_sets(transfer.cells),
        **_numbers(axis=conveyor.axis, chains=conveyor.chains, words=transfer.words),
        **_flags(from_last=conveyor.from_last),
    }


def read_design(op: ops.DesignOp) -> Design:
    """It is checked to be whole and buildable. Only `--map-to-array` proves that it computes a system."""
    try:
        design = _read(op)
    except VerifyException as error:
        raise SureError(f"'array.design' is invalid: {error}", location_of(op)) from None
    if fault := design_fault(design):
        raise SureError(f"'array.design' is invalid: {fault}", location_of(op))
    return design


def _read(op: ops.DesignOp) -> Design:
    axes, counters = ([name.data for name in names] for names in (op.axes, op.counters))
    shape, skew, extents = (numbers.get_values() for numbers in (op.shape, op.skew, op.extents))
    if not (len(axes) == len(shape) == len(skew) and len(counters) == len(extents)) or len(
        {*axes, *counters}
    ) < len(axes + counters):
        raise VerifyException(
            "each axis needs a name of its own, an extent and a skew, and each counter a name and an extent"
        )
    scope = Scope(axes + counters)
    nodes: dict[SSAValue, Node] = {}
    variables, outputs = {}, []
    for inner in op.body.ops:
        if isinstance(inner, ops.SignalOp):
            nodes[inner.result] = _node(inner, tuple(nodes[operand] for operand in inner.operands), scope)
        elif isinstance(inner, ops.VariableOp):
            variables[inner.variable.data] = array.Variable(nodes[inner.value], scope.from_sets(inner.cells))
        elif isinstance(inner, ops.OutputOp):
            outputs.append(array.Output(nodes[inner.value], _transfer(inner, scope), _scalar(inner.word)))
        else:
            raise VerifyException(f"a cell cannot hold '{inner.name}'")
    return Design(
        op.sym_name.data.removesuffix("_array"),
        dict(zip(axes, shape, strict=True)),
        skew,
        dict(zip(counters, extents, strict=True)),
        op.period.value.data,
        scope.from_map(op.point),
        op.lead.value.data,
        op.cycles.value.data,
        tuple(nodes.values()),
        variables,
        tuple(outputs),
        location_of(op),
    )


def _node(op: ops.SignalOp, operands: tuple[Node, ...], scope: Scope) -> Node:
    common = _scalar(op.result.type), op.at.value.data, operands
    match op:
        case ops.ConstantOp():
            return array.Constant(*common, op.value.value.data)
        case ops.IndexOp():
            if len(forms := scope.from_map(op.form)) != 1:
                raise VerifyException("the map of an index has one result")
            return array.Index(*common, forms[0])
        case ops.LinkOp():
            route = op.variable.data, op.direction.get_values(), op.delay.value.data
            return array.Link(*common, *route, op.crosses_tiles is not None)
        case ops.InputOp():
            return array.Input(*common, _transfer(op, scope))
        case ops.OperatorOp():
            return array.Operator(*common, op.op.data, op.latency.value.data, location_of(op))
        case ops.ChoiceOp():
            return array.Choice(*common, scope.from_sets(op.condition))
        case ops.EntryOp():
            return array.Entry(*common, op.table.data, op.size.value.data)
    assert isinstance(op, ops.CheckOp)
    return array.Check(*common, scope.from_sets(op.where))


def _transfer(op: ops.TransferOp, scope: Scope) -> array.Transfer:
    axis = None if op.axis is None else op.axis.value.data
    return array.Transfer(
        op.tensor.data,
        scope.from_map(op.element),
        scope.from_sets(op.where),
        scope.from_sets(op.cells),
        array.Conveyor(axis, op.from_last is not None, op.chains.value.data),
        op.words.value.data,
    )


def design_ops(root: Operation) -> list[ops.DesignOp]:
    return [op for op in root.walk() if isinstance(op, ops.DesignOp)]
