"""A processor array as lines of the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sure_ir.analysis.arrays import ProcessorArray, describe
from sure_ir.analysis.geometry import spell


def array_lines(array: ProcessorArray) -> Iterator[str]:
    share = "none" if array.utilisation is None else f"{array.utilisation:.1%}"
    yield f"Array: projection {spell(array.projection)}, each point on processor {spell(array.allocation)}"
    size = f"processors={array.processors}  cycles={array.cycles}"
    yield f"  {size}  period={array.period}  utilisation={share}"
    yield f"  stays: {' '.join(array.stationary) or '(none)'}"
    yield f"  moves: {' '.join(array.moving) or '(none)'}"
    for link in array.links:
        yield f"  link {link.variable}  direction {spell(link.direction)}  delay {link.delay}"
    each = " ".join(f"{variable}={count}" for variable, count in array.registers.items())
    yield f"  registers per processor: {sum(array.registers.values())}{f'  ({each})' if each else ''}"
    described = describe(array)
    yield from (_port(port, "enters as") for port in described["inputs"])
    yield from (_port(port, "leaves as") for port in described["outputs"])


def _port(port: Mapping[str, Any], verb: str) -> str:
    elements = ",".join(port["elements"]) or "(const)"
    if port["processor"] is None:
        return f"  {elements} takes {port['tap']} from an input, outside the array, for {port['points']}"
    first, last = port["span"]
    return (
        f"  {elements} {verb} {port['tap'] or port['variable']} at processor {spell(port['processor'])} "
        f"in cycle {port['cycle']}{f' ({first} to {last})' if first < last else ''}, for {port['points']}"
    )
