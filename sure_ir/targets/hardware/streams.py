"""The host's side of an array: which element of which tensor each word of each stream is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sure_ir.dialects.affine import Domain
from sure_ir.dialects.array.design import Design, Stream, bits_of
from sure_ir.dialects.builtin import identifier

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Traffic:
    """The words of one stream, in order, as row-major positions in a tensor."""

    name: str
    tensor: str
    is_input: bool
    width: int
    positions: Positions


def traffic(design: Design, shapes: Mapping[str, tuple[int, ...]]) -> list[Traffic]:
    extents = tuple(design.counters.values())
    grid = dict(zip(design.counters, np.indices(extents, sparse=True), strict=True))

    @cache
    def slots(where: Domain) -> dict[str, Positions]:
        return dict(zip(grid, np.nonzero(np.broadcast_to(where.contains(grid), extents)), strict=True))

    def positions(stream: Stream) -> Positions:
        transfer, crossing = stream.end.transfer, design.crossing(stream.end)
        cycles, places = [], []
        for cell in stream.distances:
            values = {**slots(design.in_cell(transfer.where, cell)), **design.coordinates(cell)}
            cycles.append(crossing.evaluate(values))
            place = np.zeros_like(cycles[-1])
            for form, extent in zip(transfer.element, shapes[transfer.tensor], strict=True):
                place = place * extent + form.evaluate(values)
            places.append(place)
        return np.concatenate(places)[np.argsort(np.concatenate(cycles))]

    tables = [
        Traffic(identifier(entry.stream), name, True, bits_of(entry.type), np.arange(entry.size))
        for name, entry in design.tables.items()
    ]
    return tables + [
        Traffic(identifier(s.name), s.end.transfer.tensor, s.is_input, bits_of(s.end.type), positions(s))
        for s in design.streams
    ]


def as_bits(tensor: NDArray[Any]) -> NDArray[np.unsignedinteger[Any]]:
    """A flat view of a contiguous tensor."""
    return tensor.reshape(-1).view(f"u{tensor.itemsize}")
