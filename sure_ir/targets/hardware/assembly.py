"""The top module of an array: its cells, the links and buffers between them, and the streams at its edge.

The whole array stands still while a stream that is due cannot move, so stalls change no timing inside it.
"""

from __future__ import annotations

from collections.abc import Hashable

from sure_ir.dialects.array import design as array
from sure_ir.dialects.array.design import Cell, Design, Node, Stream, bits_of, source_of
from sure_ir.dialects.builtin import identifier
from sure_ir.targets.hardware.cells import CellModule, address_width, kind_of, sent_depth
from sure_ir.targets.hardware.control import Control
from sure_ir.targets.hardware.delays import Delays
from sure_ir.targets.hardware.integers import Number
from sure_ir.targets.hardware.netlist import Circuit, Wire


def top_name(design: Design) -> str:
    return identifier(f"{design.name}_array")


class Assembly:
    def __init__(self, design: Design) -> None:
        self._design = design
        self.top = top = Circuit(top_name(design))
        self._advance = top.feedback(1).named("advance")
        self._delay = Delays(top, self._advance)
        self._control = Control(design, top, self._advance, self._delay)
        self._may_advance = [~self._control.done]
        self._modules: dict[Hashable, CellModule] = {}
        self._words: dict[tuple[Node, Cell], Wire] = {}
        self._loaders = {table: self._load(entry) for table, entry in design.tables.items()}
        for stream in design.streams:
            if isinstance(stream.end, array.Input):
                self._feed(stream, stream.end)
        self._results = {cell: self._promised_results(cell) for cell in design.contents}
        self._links = self._wire_links()
        for cell in design.contents:
            self._instantiate(cell)
        for stream in design.streams:
            if isinstance(stream.end, array.Output):
                self._drain(stream, stream.end)
        top.drive(self._advance, top.all(self._may_advance).named("advance"))
        top.output("done", self._control.done)
        self._report_faults()

    @property
    def circuits(self) -> list[Circuit]:
        return [*(module.circuit for module in self._modules.values()), self.top]

    def _module(self, cell: Cell) -> CellModule:
        kind = kind_of(self._design, cell)
        if kind not in self._modules:
            self._modules[kind] = CellModule(
                f"{self._design.name}_cell{len(self._modules)}", self._design, cell
            )
        return self._modules[kind]

    def _promised_results(self, cell: Cell) -> dict[str | array.Output | Node, Wire]:
        module = self._module(cell)
        return {
            root: self.top.feedback(module.circuit.outputs[port].width)
            for root, port in module.results.items()
        }

    def _accept(self, name: str, width: int, is_due: Wire) -> tuple[Wire, Wire]:
        """The word of an input stream, and whether it is taken in this cycle."""
        word, is_valid = self.top.input(f"{name}_data", width), self.top.input(f"{name}_valid", 1)
        self._may_advance.append(~is_due | is_valid)
        self.top.output(f"{name}_ready", is_taken := is_due & self._advance)
        return word, is_taken

    def _load(self, entry: array.Entry) -> tuple[Wire, Wire, Wire]:
        is_due = ~self._control.from_cycle(f"{entry.table}_loaded", entry.size)
        word, is_taken = self._accept(entry.stream, bits_of(entry.type), is_due)
        return self._control.cycle.resized(address_width(entry.size)), word, is_taken

    def _feed(self, stream: Stream, node: array.Input) -> None:
        ahead = ((cell, node.at - 1 - distance) for cell, distance in stream.distances.items())
        is_due = self._control.request(node.transfer.where, ahead).named(f"{stream.name}_due")
        word, _ = self._accept(stream.name, bits_of(node.type), is_due)
        for cell, distance in sorted(stream.distances.items(), key=lambda item: item[1]):
            self._words[node, cell] = self._delay(word, distance + 1)

    def _drain(self, stream: Stream, output: array.Output) -> None:
        top, cells = self.top, {distance: cell for cell, distance in stream.distances.items()}
        word, is_full = top.constant(0, bits_of(output.value.type)), top.constant(0, 1)
        for distance in range(max(cells), -1, -1):
            if (cell := cells.get(distance)) is not None:
                gives = self._control.event(
                    output.transfer.where, cell, output.value.at, f"give_{output.transfer.tensor}"
                )
                result = self._results[cell][output]
                word, is_full = (
                    gives.choose(result, word) if distance < max(cells) else result,
                    is_full | gives,
                )
            word = top.register(word, self._advance).named(f"{stream.name}_word{distance}")
            is_full = top.register(is_full, self._advance, 0).named(f"{stream.name}_full{distance}")
        is_ready = top.input(f"{stream.name}_ready", 1)
        # A word may leave while another stream stalls the array, and must not be offered again.
        has_left = top.state(
            f"{stream.name}_left",
            1,
            top.constant(1, 1),
            lambda left: ~self._advance & (left | (is_full & is_ready)),
        )
        is_offered = is_full & ~has_left
        self._may_advance.append(~is_offered | is_ready)
        top.output(f"{stream.name}_data", Number(word, output.value.type).at(bits_of(output.type)))
        top.output(f"{stream.name}_valid", is_offered)

    def _wire_links(self) -> dict[tuple[Node, Cell], Wire]:
        """The shortest first, so that the links from one cell share their delay line."""
        design = self._design
        links: dict[tuple[Node, Cell], Wire] = {}
        moving = [node for node in design.nodes if isinstance(node, array.Link) and any(node.direction)]
        for link in sorted(moving, key=design.depth):
            rest = design.depth(link) - (sent_depth(design, link.variable) or 0)
            at = design.variables[link.variable].value.at
            for cell in (cell for cell, contents in design.contents.items() if link in contents):
                source = source_of(link, cell)
                value = self._results[source][link.variable].named(f"{link.variable}_{_spell(source)}")
                links[link, cell] = self._delay(value, rest, self._control.tick(source, at))
        return links

    def _instantiate(self, cell: Cell) -> None:
        module, inputs = self._module(cell), {"advance": self._advance}
        for port, node in module.sources.items():
            if isinstance(node, array.Choice):
                inputs[port] = self._control.choice(node.condition, cell, node.at, port)
            elif isinstance(node, array.Index):
                inputs[port] = self._control.index(node.form, node.type, cell, node.at)
            else:
                inputs[port] = (self._words if isinstance(node, array.Input) else self._links)[node, cell]
        for port, at in module.ticks.items():
            inputs[port] = self._control.tick(cell, at) or self._advance
        for table, ports in module.loaders.items():
            inputs.update(zip(ports, self._loaders[table], strict=True))
        results = self.top.instantiate(f"cell_{_spell(cell)}", module.circuit, inputs)
        for root, port in module.results.items():
            self.top.drive(self._results[cell][root], results[port])

    def _report_faults(self) -> None:
        faults = [
            self._control.event(check.where, cell, check.at, "checks") & ~in_range
            for cell, results in self._results.items()
            for check, in_range in results.items()
            if isinstance(check, array.Check)
        ]
        if faults:
            self.top.output(
                "fault", self.top.state("failed", 1, self._advance, lambda f: self.top.any([f, *faults]))
            )


def _spell(cell: Cell) -> str:
    return "_".join(map(str, cell)) or "0"
