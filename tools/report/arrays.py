"""A processor array as lines of the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sure_ir.analysis.arrays import FixedArray, ProcessorArray, describe
from sure_ir.analysis.geometry import spell


def array_summary(array: ProcessorArray | FixedArray, simulated_cycles: int | None) -> dict[str, Any]:
    return describe(array) | ({} if simulated_cycles is None else {"simulatedCycles": simulated_cycles})


def array_lines(array: ProcessorArray | FixedArray, simulated_cycles: int | None = None) -> Iterator[str]:
    if isinstance(array, ProcessorArray):
        return _projected_lines(array)
    return _fixed_lines(array_summary(array, simulated_cycles))


def _projected_lines(array: ProcessorArray) -> Iterator[str]:
    share = "none" if array.utilisation is None else f"{array.utilisation:.1%}"
    yield f"Array: projection {spell(array.projection)}, each point on processor {spell(array.allocation)}"
    size = f"processors={array.processors}  cycles={array.cycles}"
    yield f"  {size}  period={array.period}  utilisation={share}"
    yield f"  stays: {' '.join(array.stationary) or '(none)'}"
    yield f"  moves: {' '.join(array.moving) or '(none)'}"
    for link in array.links:
        line = f"  link {link.variable}  direction {spell(link.direction)}  delay {link.delay}"
        if array.senders and not array.is_common(link):
            line += f"  ({array.depth(link)} registers, in only {array.senders[link]} of the processors)"
        yield line
    described = describe(array)
    yield from _register_lines(described)
    yield from (_port(port, "enters as") for port in described["inputs"])
    yield from (_port(port, "leaves as") for port in described["outputs"])


def _register_lines(report: Mapping[str, Any]) -> Iterator[str]:
    each = " ".join(f"{variable}={count}" for variable, count in report["registersByVariable"].items())
    yield f"  registers per processor: {report['registers']}{f'  ({each})' if each else ''}"
    yield f"  registers on all links: {report['totalRegisters']}"


def _times(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes)) or "1"


def _fixed_lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"Array: projection {spell(report['projection'])}, "
        f"processors {spell(report['allocation'])} folded onto {_times(report['size'])} cells"
    )
    yield f"  cycles={report['cycles']}  period={report['period']}  utilisation={report['utilisation']:.2%}"
    tiles, blocks, skew = _times(report["tiles"]), _times(report["blocks"]), spell(report["skew"])
    yield f"  tiles: {tiles}  processors taking turns in a cell: {blocks}  skew: {skew}"
    yield f"  counters: {', '.join('{name} < {extent}'.format(**each) for each in report['counters'])}"
    if report["latencies"]:
        yield f"  latencies: {' '.join(f'{op}={cycles}' for op, cycles in report['latencies'].items())}"
    yield f"  stays: {' '.join(report['stationary']) or '(none)'}"
    yield f"  moves: {' '.join(report['moving']) or '(none)'}"
    for link in report["links"]:
        yield f"  link {link['variable']}  direction {spell(link['direction'])}  delay {link['delay']}"
    yield from _register_lines(report)
    for each in report["buffers"]:
        yield "  buffer {variable}: {words} words of {bits} bits, as {count} of up to {depth}".format(**each)
    for port in report["ports"]:
        streams = port["streams"]
        names = streams[0] if len(streams) == 1 else f"{streams[0]} to {streams[-1]}"
        yield (
            f"  port {port['tensor']} {port['direction']}: {port['words']} words of {port['bits']} bits, "
            f"{port['wordsPerCycle']:.3g} a cycle and at most {port['peakWordsPerCycle']}, on {names}"
        )
        if "element" in port:
            slots = port["slots"] and f", for {port['slots']}"
            yield f"    {port['element']} in cycle {port['cycle']}{slots}"
    traffic = "{wordsRead} words read, {wordsWritten} written, {bytes} bytes".format(**report["traffic"])
    yield f"  memory traffic: {traffic}"
    if "simulatedCycles" in report:
        yield f"  simulated cycles: {report['simulatedCycles']}"


def exploration_lines(budget: int, designs: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Each row ends with the flags that give its array."""
    rows: list[tuple[str, ...]] = [
        ("cycles", "cells", "busy", "buffer bits", "streams", "bytes moved", "tau", "stays", "flags")
    ]
    for design in designs:
        flags = [f"--{key} {','.join(map(str, design[key])) or 1}" for key in ("projection", "size")]
        streams = sum(len(port["streams"]) for port in design["ports"])
        figures = (
            design["cycles"],
            design["processors"],
            f"{design['utilisation']:.2%}",
            design["bufferBits"],
            streams,
            design["traffic"]["bytes"],
        )
        stays = " ".join(design["stationary"]) or "-"
        rows.append(
            (
                *map(str, figures),
                spell(design["tau"]),
                stays,
                " ".join(flags + ["--no-flux"] * (not design["flux"])),
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield f"Arrays of at most {budget} cells, fastest first:"
    for row in rows:
        aligned = (
            text.rjust(width) if n < 6 else text.ljust(width)
            for n, (text, width) in enumerate(zip(row, widths, strict=True))
        )
        yield f"  {'  '.join(aligned)}".rstrip()


def _port(port: Mapping[str, Any], verb: str) -> str:
    elements = ",".join(port["elements"]) or "(const)"
    if port["processor"] is None:
        return f"  {elements} takes {port['tap']} from an input, outside the array, for {port['points']}"
    first, last = port["span"]
    return (
        f"  {elements} {verb} {port['tap'] or port['variable']} at processor {spell(port['processor'])} "
        f"in cycle {port['cycle']}{f' ({first} to {last})' if first < last else ''}, for {port['points']}"
    )
