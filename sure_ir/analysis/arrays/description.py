"""An array as numbers, strings, lists and dictionaries, which the IR and the reports both show."""

from __future__ import annotations

from typing import Any

from sure_ir.analysis.arrays.result import Port, ProcessorArray
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.constraints import comparisons, spell


def describe(array: ProcessorArray) -> dict[str, Any]:
    """A figure that is not known is None."""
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
        "links": [
            {"variable": link.variable, "direction": link.direction, "delay": link.delay}
            for link in array.links
        ],
        "inputs": _ports(array.inputs),
        "outputs": _ports(array.outputs),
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
            "points": ", ".join(spell(c, str, "=") for c in comparisons(port.points, port.face.indices)),
        }
        for port in ports
    ]


def _elements(port: Port) -> list[str]:
    face = port.face
    if face.is_output:
        return [face.target + "".join(f"[{form}]" for form in face.subscripts)]
    return [str(read) for read in ex.reads(face.body)]
