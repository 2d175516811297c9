"""What the page's script is told about a processor array: its cells, and each value's journeys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sure_ir.analysis.arrays import FixedArray, ProcessorArray
from sure_ir.analysis.geometry import Point, spell
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.array.design import Cell, Design, Stream
from sure_ir.dialects.expressions import taps
from sure_ir.dialects.model import System
from sure_ir.reference.figures import Timeline

Places = dict[str, dict[Point, tuple[Cell, int]]]
"""For each variable and point, its cell and its cycle."""


class Journey(NamedTuple):
    name: str
    """Of a variable, or of a tensor."""
    kind: str
    """`link`, `input` or `output`."""
    label: str
    source: Sequence[float]
    target: Sequence[float]
    departs: int
    arrives: int


def array_json(system: System, timeline: Timeline, array: ProcessorArray | FixedArray) -> dict[str, Any]:
    points = {name: list(map(tuple, timeline.points_of(name))) for name in timeline.variables}
    if isinstance(array, FixedArray):
        design = array.design
        places, cells, span = _folded(design, points), design.cells, (0, design.cycles - 1)
        journeys = [journey for stream in design.streams for journey in _streamed(design, stream)]
        tiles = dict.fromkeys(array.folding.reread, array.folding.tile(system.indices))
    else:
        places, span, journeys = _projected(system, array, points), array.span or (0, 0), []
        tiles = {}
        cells = sorted({cell for placed in places.values() for cell, _ in placed.values()})
    return {
        "figures": {
            "cells": len(cells),
            "cycles": span[1] - span[0] + 1,
            "busy": f"{array.utilisation or 0:.1%}",
        },
        "cells": cells,
        "span": span,
        "firings": [
            (name, spell(point), cell, cycle)
            for name, placed in places.items()
            for point, (cell, cycle) in placed.items()
        ],
        "journeys": [*_once_each(_linked(system, places, tiles)), *journeys],
    }


def _at(forms: Sequence[Affine], values: dict[str, int]) -> Point:
    return tuple(form.evaluate(values) for form in forms)


def _projected(system: System, array: ProcessorArray, points: dict[str, list[Point]]) -> Places:
    times = {equation.target: equation.time or () for equation in system.of_kind("equation")}

    def place(name: str, point: Point) -> tuple[Cell, int]:
        values = dict(zip(system.indices, point, strict=True))
        return _at(array.allocation, values), _at(times[name], values)[0]

    return {name: {point: place(name, point) for point in own} for name, own in points.items()}


def _slots(design: Design, cell: Cell) -> dict[str, Any]:
    """The coordinates and counters of all of a cell's slots, in order."""
    counters = np.indices(tuple(design.counters.values())).reshape(len(design.counters), -1)
    coordinates = {axis: np.full(design.slots, c) for axis, c in design.coordinates(cell).items()}
    return dict(zip(design.counters, counters, strict=True)) | coordinates


def _rows(forms: Sequence[Affine], values: dict[str, Any]) -> Iterator[Point]:
    columns = np.broadcast_arrays(*(form.evaluate(values) for form in forms), *values.values())
    return zip(*(column.tolist() for column in columns[: len(forms)]), strict=True)


def _folded(design: Design, points: dict[str, list[Point]]) -> Places:
    wanted = {point for own in points.values() for point in own}
    slots: dict[Point, tuple[Cell, int]] = {}
    for cell in design.contents:
        for row in _rows([design.cycle, *design.point], _slots(design, cell)):
            if row[1:] in wanted:
                # Idle slots repeat the point before them.
                slots.setdefault(row[1:], (cell, row[0]))
    return {
        name: {point: (slots[point][0], slots[point][1] + variable.value.at) for point in points[name]}
        for name, variable in design.variables.items()
    }


def _linked(system: System, places: Places, tiles: Mapping[str, Sequence[Affine]]) -> Iterator[Journey]:
    """The variables in `tiles` never leave their tile."""
    for equation in system.of_kind("equation"):
        domain, read = system.domain_of(equation), taps(equation.body)
        for point, (cell, cycle) in places.get(equation.target, {}).items():
            if not domain.contains(values := dict(zip(equation.indices, point, strict=True))):
                continue
            for tap in read:
                origin, tile = _at(tap.indices, values), tiles.get(tap.source, ())
                is_linked = _at(tile, values) == _at(tile, dict(zip(equation.indices, origin, strict=True)))
                if is_linked and (sent := places.get(tap.source, {}).get(origin)):
                    yield Journey(
                        tap.source, "link", f"{tap.source}{spell(origin)}", sent[0], cell, sent[1], cycle
                    )


def _once_each(journeys: Iterator[Journey]) -> list[Journey]:
    """A value reaches another cell for its first reader there, and stays in its own until the last."""
    ordered = sorted(journeys, key=lambda j: j.arrives if j.source == j.target else -j.arrives)
    return list({(journey.label, tuple(journey.target)): journey for journey in ordered}.values())


def _streamed(design: Design, stream: Stream) -> Iterator[Journey]:
    transfer = stream.end.transfer
    for cell, distance in stream.distances.items():
        axis, outward = transfer.conveyor.axis, 1 if transfer.conveyor.from_last else -1
        # A cell with a stream of its own is served from across the line of cells.
        edge = (
            [*cell, -1]
            if axis is None
            else [c + outward * (distance + 1) * (n == axis) for n, c in enumerate(cell)]
        )
        slots = _slots(design, cell)
        chosen = np.broadcast_to(transfer.where.contains(slots), design.slots)
        forms = design.crossing(stream.end), design.cycle + stream.end.at, *transfer.element
        for crosses, used, *element in _rows(forms, {name: column[chosen] for name, column in slots.items()}):
            label = transfer.tensor + "".join(f"[{subscript}]" for subscript in element)
            if stream.is_input:
                yield Journey(transfer.tensor, "input", label, edge, cell, crosses, used)
            else:
                yield Journey(transfer.tensor, "output", label, cell, edge, used, crosses + 1)
