"""The module for one kind of cell."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping
from dataclasses import replace

from sure_ir.analysis.arrays.latencies import FLOAT_UNITS, INTEGER_UNITS, no_unit
from sure_ir.dialects.array import design as array
from sure_ir.dialects.array.design import Cell, Design, Node, bits_of, is_integer
from sure_ir.targets.hardware.delays import Delays
from sure_ir.targets.hardware.floats import float_operator
from sure_ir.targets.hardware.integers import Number, integer_operator
from sure_ir.targets.hardware.netlist import Circuit, Wire

_PACKING = {"f64": "<d", "f32": "<f"}


def kind_of(design: Design, cell: Cell) -> Hashable:
    return tuple(design.contents[cell].items()), tuple(design.roots_in(cell))


def sent_depth(design: Design, variable: str) -> int | None:
    """The registers that a variable passes before it leaves its cell. None if it never does."""
    links = (
        n for n in design.nodes if isinstance(n, array.Link) and n.variable == variable and any(n.direction)
    )
    return min(map(design.depth, links), default=None)


class CellModule:
    """The links that stay in a cell are inside it. So are the registers that all the others begin with."""

    def __init__(self, name: str, design: Design, cell: Cell) -> None:
        self._design = design
        self.circuit = circuit = Circuit(name)
        self._advance = circuit.input("advance", 1)
        self._delay = Delays(circuit, self._advance)
        self.sources: dict[str, Node] = {}
        """For each input port, the link, input, index or choice that the array must supply."""
        self.ticks: dict[str, int] = {}
        """The input ports that are 1 so many cycles into each slot."""
        self.loaders: dict[str, tuple[str, str, str]] = {}
        """For each table, the ports for the position, the word and the strobe that fill it."""
        self.results: dict[str | array.Output | Node, str] = {}
        """The output port of each variable that is sent, each output and each check."""
        roots = design.roots_in(cell)
        self._labels = _labels(design)
        self._names = {
            node: f"{label}_{getattr(node, 'op', 'operand')}" for node, label in self._labels.items()
        }
        self._names |= {variable.value: f"{name}_value" for name, variable in design.variables.items()}
        self._wires: dict[Node, Wire] = {}
        self._values = {
            name: circuit.feedback(bits_of(node.type)).named(f"{name}_value")
            for name, node in roots.items()
            if isinstance(name, str)
        }
        self._tap_links_in_order(design.contents[cell])
        for node, operands in design.contents[cell].items():
            self._wires[node] = self._wire(node, operands).named(self._names[node])
        for root, node in roots.items():
            if not isinstance(root, str):
                self.results[root] = circuit.output(f"{root.transfer.tensor}_result", self._wires[node])
                continue
            circuit.drive(self._values[root], self._wires[node])
            if (depth := sent_depth(design, root)) is not None:
                self.results[root] = circuit.output(f"{root}_out", self._held(root, depth))

    def _tap_links_in_order(self, nodes: Mapping[Node, object]) -> None:
        """The shortest first, so that they share one delay line."""
        depths = [(sent_depth(self._design, name) or 0, name) for name in self._values]
        local = (node for node in nodes if isinstance(node, array.Link) and not any(node.direction))
        for depth, name in sorted(depths + [(self._design.depth(link), link.variable) for link in local]):
            self._held(name, depth)

    def _held(self, variable: str, depth: int) -> Wire:
        tick = None
        if self._design.period > 1:
            at = self._design.variables[variable].value.at
            if at not in self.ticks.values():
                self.ticks[str(self.circuit.input(f"tick{at}", 1).name)] = at
            tick = next(self.circuit.inputs[port] for port, time in self.ticks.items() if time == at)
        return self._delay(self._values[variable], depth, tick)

    def _supplied(self, node: Node, name: str, width: int) -> Wire:
        wire = self.circuit.input(name, width)
        self.sources[str(wire.name)] = node
        return wire

    def _taken(self, operand: Node, at: int) -> Number:
        return Number(self._delay(self._wires[operand], at - operand.at), operand.type)

    def _wire(self, node: Node, operands: tuple[Node, ...]) -> Wire:
        width = bits_of(node.type)
        match node:
            case array.Constant():
                return self.circuit.constant(_bits(node), width)
            case array.Link() if any(node.direction):
                return self._supplied(
                    node, f"{node.variable}_{'wrap' if node.crosses_tiles else 'in'}", width
                )
            case array.Link():
                return self._held(node.variable, self._design.depth(node))
            case array.Input():
                return self._supplied(node, f"{node.transfer.tensor}_word", width)
            case array.Index():
                return self._supplied(node, "index", width)
            case array.Operator():
                return self._operator(node)
        taken = [self._taken(operand, node.at) for operand in operands]
        if isinstance(node, array.Entry):
            return self._entry(node, taken[0])
        if isinstance(node, array.Check):
            self.results[node] = self.circuit.output("in_range", taken[0].wire)
        elif len(taken) == 2:
            picks = self._supplied(node, f"take_{self._labels[operands[0]]}", 1)
            return picks.choose(taken[0].at(width), taken[1].at(width))
        return taken[-1].at(width)

    def _entry(self, node: array.Entry, position: Number) -> Wire:
        width = address_width(node.size)
        if node.table not in self.loaders:
            shapes = ("position", width), ("word", bits_of(node.type)), ("load", 1)
            place, word, load = (
                str(self.circuit.input(f"{node.table}_table_{role}", n).name) for role, n in shapes
            )
            self.loaders[node.table] = place, word, load
        ports = (self.circuit.inputs[port] for port in self.loaders[node.table])
        return self.circuit.memory(max(2, node.size), position.at(width), *ports).named(f"{node.table}_table")

    def _operator(self, node: array.Operator) -> Wire:
        operands = [self._taken(operand, node.at - node.latency) for operand in node.operands]
        width = bits_of(node.type)
        if node.op == "select":
            return self._delay(
                operands[0].wire.choose(operands[1].at(width), operands[2].at(width)), node.latency
            )
        is_whole = is_integer(node.type) and is_integer(operands[0].type)
        if node.op not in (INTEGER_UNITS if is_whole else FLOAT_UNITS):
            raise no_unit(node.op, node.type, node.location or self._design.location)
        if not is_whole:
            return float_operator(node.op, operands, node.type, node.latency, self._delay)
        # A multiplier block is fastest between two registers.
        before = int(node.op == "mul" and node.latency > 1)
        operands = [replace(operand, wire=self._delay(operand.wire, before)) for operand in operands]
        return self._delay(integer_operator(node.op, operands, width), node.latency - before)


def address_width(words: int) -> int:
    return max(1, (words - 1).bit_length())


def _bits(constant: array.Constant) -> int:
    if is_integer(constant.type):
        return int(constant.value)
    return int.from_bytes(struct.pack(_PACKING[constant.type], constant.value), "little")


def _labels(design: Design) -> dict[Node, str]:
    """A word for each node, after the nearest variable or tensor that feeds it."""
    labels: dict[Node, str] = {}
    for node in design.nodes:
        if isinstance(node, array.Link):
            labels[node] = node.variable
        elif isinstance(node, array.Input):
            labels[node] = node.transfer.tensor
        else:
            labels[node] = labels[node.operands[0]] if node.operands else "constant"
    return labels
