"""What a design must satisfy to be built, since its text may have been edited."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from sure_ir.dialects.array import design as array
from sure_ir.dialects.array.design import MOST_CELLS, Design, Node, source_of

_ARITIES = {"select": 3, "neg": 1, "abs": 1, "convert": 1}


def design_fault(design: Design) -> str | None:
    return next(_faults(design), None)


def _faults(design: Design) -> Iterator[str]:
    if min(design.period, design.lead, design.cycles, *design.axes.values(), *design.counters.values()) < 1:
        yield "its extents, period, lead and cycles must be at least 1"
    if prod(design.axes.values()) > MOST_CELLS:
        yield f"it has more than {MOST_CELLS:,} cells"
    transfers = [end.transfer for end in design.ends]
    for cells in (item.cells for item in (*transfers, *design.variables.values())):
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
    if isinstance(node, array.Operator) and not 0 < len(node.operands) <= _ARITIES.get(node.op, 2):
        yield f"'{node.op}' cannot take {len(node.operands)} operands"
    if isinstance(node, array.Link):
        if node.variable not in design.variables or design.variables[node.variable].value.type != node.type:
            yield f"a link reads '{node.variable}', which is no variable of type {node.type}"
        if node.delay < 0 or len(node.direction) != len(design.axes):
            yield f"a link of '{node.variable}' needs a delay of 0 or more, and a direction along each axis"
