"""An array as numbers, strings, lists and dictionaries, which the IR and the reports both show."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from sure_ir.analysis.arrays.fixed import FixedArray
from sure_ir.analysis.arrays.result import Port, ProcessorArray
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.dialects.array.design import Design, Entry, Input, Link, Operator, Output, bits_of
from sure_ir.dialects.constraints import comparisons, spell, upright


def describe(array: ProcessorArray | FixedArray) -> dict[str, Any]:
    """A figure that is not known is None."""
    if isinstance(array, FixedArray):
        return _describe_fixed(array)
    return {
        "projection": array.projection,
        "allocation": [str(form) for form in array.allocation],
        "processors": array.processors,
        "period": array.period,
        "cycles": array.cycles,
        "span": array.span,
        "utilisation": array.utilisation,
        "stationary": array.stationary,
        "moving": array.moving,
        "registers": sum(array.registers.values()),
        "registersByVariable": array.registers,
        "totalRegisters": array.total_registers,
        "links": [
            {"variable": link.variable, "direction": link.direction, "delay": link.delay}
            for link in array.links
        ],
        "inputs": _ports(array.inputs),
        "outputs": _ports(array.outputs),
    }


def _describe_fixed(array: FixedArray) -> dict[str, Any]:
    design, folding, placement = array.design, array.folding, array.placement
    links = [n for n in design.nodes if isinstance(n, Link) and (n.delay or any(n.direction))]
    moving = {link.variable for link in links if any(link.direction)}
    registers = {
        name: most
        for name, cells in array.storage.items()
        if (most := max([0, *(n for n, _ in cells.values())]))
    }
    ports = [_fixed_port(design, end) for end in design.ends] + [
        _table_port(design, entry) for entry in design.tables.values()
    ]
    return {
        "projection": placement.projection,
        "allocation": [
            str(Affine.sum(zip(placement.geometry.system.indices, a.row, strict=True), -a.origin))
            for a in folding.axes
        ],
        "size": array.size,
        "processors": prod(array.size),
        "tiles": tuple(axis.tiles for axis in folding.axes),
        "blocks": tuple(axis.block for axis in folding.axes),
        "period": design.period * folding.stride,
        "skew": design.skew,
        "counters": [{"name": name, "extent": extent} for name, extent in design.counters.items()],
        "cycles": design.cycles,
        "utilisation": array.utilisation,
        "latencies": {
            n.op: n.latency for n in sorted(_operators(design), key=lambda n: n.latency) if n.latency
        },
        "stationary": [name for name in design.variables if name not in moving],
        "moving": [name for name in design.variables if name in moving],
        "registers": sum(registers.values()),
        "registersByVariable": registers,
        "totalRegisters": sum(near for cells in array.storage.values() for near, _ in cells.values()),
        "links": [
            {"variable": variable, "direction": direction, "delay": delay}
            for variable, direction, delay in dict.fromkeys(
                (n.variable, n.direction, n.delay) for n in links if not n.crosses_tiles
            )
        ],
        "buffers": [
            {
                "variable": name,
                "count": len(depths),
                "depth": max(depths),
                "words": sum(depths),
                "bits": bits_of(design.variables[name].value.type),
            }
            for name, cells in array.storage.items()
            if (depths := [far for _, far in cells.values() if far])
        ],
        "bufferWords": array.buffer_words,
        "bufferBits": array.buffer_bits,
        "ports": ports,
        "traffic": {
            "wordsRead": sum(port["words"] for port in ports if port["direction"] == "in"),
            "wordsWritten": sum(port["words"] for port in ports if port["direction"] == "out"),
            "bytes": sum(port["words"] * -(-port["bits"] // 8) for port in ports),
        },
    }


def _operators(design: Design) -> list[Operator]:
    return [node for node in design.nodes if isinstance(node, Operator)]


def _fixed_port(design: Design, end: Input | Output) -> dict[str, Any]:
    transfer, names = end.transfer, [*design.axes, *design.counters]
    streams = [stream.name for stream in design.streams if stream.end is end]
    direction = "in" if isinstance(end, Input) else "out"
    return _traffic(design, transfer.tensor, direction, streams, end.type, transfer.words) | {
        "element": transfer.tensor + "".join(f"[{form}]" for form in transfer.element),
        "cycle": str(design.crossing(end)),
        "slots": " or ".join(_spelt(piece, names) for piece in transfer.where.pieces),
    }


def _spelt(conjunction: Conjunction, names: Sequence[str]) -> str:
    constraints = tuple(upright(constraint, names) for constraint in conjunction)
    return ", ".join(spell(comparison, str, "=") for comparison in comparisons(constraints, names))


def _table_port(design: Design, entry: Entry) -> dict[str, Any]:
    return _traffic(design, entry.table, "in", [entry.stream], entry.type, entry.size)


def _traffic(
    design: Design, tensor: str, direction: str, streams: list[str], scalar: str, words: int
) -> dict[str, Any]:
    return {
        "tensor": tensor,
        "direction": direction,
        "streams": streams,
        "bits": bits_of(scalar),
        "words": words,
        "wordsPerCycle": words / design.cycles,
        "peakWordsPerCycle": len(streams),
    }


def _ports(ports: tuple[Port, ...]) -> list[dict[str, Any]]:
    return [
        {
            "elements": _elements(port),
            "variable": port.variable,
            "tap": port.tap and str(port.tap),
            "vector": port.vector,
            "processor": None if port.processor is None else [str(form) for form in port.processor],
            "cycle": None if port.cycle is None else str(port.cycle),
            "span": port.span,
            "points": _spelt(port.points, port.face.indices),
        }
        for port in ports
    ]


def _elements(port: Port) -> list[str]:
    face = port.face
    if face.is_output:
        return [face.target + "".join(f"[{form}]" for form in face.subscripts)]
    return [str(read) for read in ex.reads(face.body)]
