"""What a design must satisfy to be built, since its text may have been edited."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from sure_ir.dialects.array import design as array
from sure_ir.dialects.array.design import MOST_CELLS, Design, Node, is_integer, source_of
from sure_ir.dialects.expressions import COMPARISONS, INTEGER_DIVISIONS, SHIFTS

_ARITIES = {
    **dict.fromkeys(("neg", "abs", "convert"), 1),
    **dict.fromkeys(("add", "sub", "mul", "min", "max", "copysign", "and", "or", "xor"), 2),
    **dict.fromkeys((*COMPARISONS, *INTEGER_DIVISIONS, *SHIFTS), 2),
    "select": 3,
}
"""Of the operators that have a unit. Any other may be planned, but is refused when the design is built."""


def design_fault(design: Design) -> str | None:
    return next(_faults(design), None)


def _faults(design: Design) -> Iterator[str]:
    if min(design.period, design.lead, design.cycles, *design.axes.values(), *design.counters.values()) < 1:
        yield "its extents, period, lead and cycles must be at least 1"
    if prod(design.axes.values()) > MOST_CELLS:
        yield f"it has more than {MOST_CELLS:,} cells"
    transfers = [end.transfer for end in design.ends]
    for cells in (*(t.cells for t in transfers), *(v.cells for v in design.variables.values())):
        if not cells.names <= design.axes.keys():
            yield "a set of cells depends on a counter"
    for transfer in transfers:
        if transfer.conveyor.chains < 1 or transfer.conveyor.axis not in (None, *range(len(design.axes))):
            yield f"the words of '{transfer.tensor}' need at least one chain, along an axis of the array"
    for node in design.nodes:
        yield from _node_faults(design, node)
    for cell, contents in design.contents.items():
        for node in contents:
            if isinstance(node, array.Link):
                source = source_of(node, cell)
                if source not in design.contents or node.variable not in design.roots_in(source):
                    yield f"cell {cell} has a link from {source}, which does not compute '{node.variable}'"
            elif isinstance(node, array.Input) and not node.transfer.cells.contains(design.coordinates(cell)):
                yield f"cell {cell} needs '{node.transfer.tensor}', which no stream brings it"
    for stream in design.streams:
        for cell, distance in stream.distances.items() if stream.is_input else ():
            if design.lead + design.lag.evaluate(design.coordinates(cell)) + stream.end.at < distance + 2:
                yield f"its lead is too short for '{stream.end.transfer.tensor}' to reach cell {cell}"


def _node_faults(design: Design, node: Node) -> Iterator[str]:
    latency = node.latency if isinstance(node, array.Operator) else 0
    if min(node.at, latency) < 0 or any(operand.at > node.at - latency for operand in node.operands):
        yield f"the value at {node.at} is used before its slot begins, or before its operands are there"
    if isinstance(node, array.Operator):
        if len(node.operands) != _ARITIES.get(node.op, len(node.operands) or 1):
            yield f"'{node.op}' cannot take {len(node.operands)} operands"
        elif node.op != "convert" and not _are_alike(node, node.op == "select", node.op not in COMPARISONS):
            yield f"'{node.op}' takes integers, or floats of one type, and only 'convert' changes that"
    elif isinstance(node, array.Choice | array.Check) and not _are_alike(node, isinstance(node, array.Check)):
        yield "a choice or a check takes integers, or floats of one type, and gives the same"
    if isinstance(node, array.Link):
        if node.variable not in design.variables or design.variables[node.variable].value.type != node.type:
            yield f"a link reads '{node.variable}', which is no variable of type {node.type}"
        if node.delay < 0 or len(node.direction) != len(design.axes):
            yield f"a link of '{node.variable}' needs a delay of 0 or more, and a direction along each axis"


def _are_alike(node: Node, has_condition: bool, with_result: bool = True) -> bool:
    types = {operand.type for operand in node.operands[has_condition:]} | (
        {node.type} if with_result else set()
    )
    is_condition_a_bit = not has_condition or node.operands[0].type == "ui1"
    return is_condition_a_bit and (len(types) == 1 or all(map(is_integer, types)))
