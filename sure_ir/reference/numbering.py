"""A number for every value that a system defines, and the way from a tap to the number it reads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.dialects.expressions import Tap
from sure_ir.dialects.model import Definition, System
from sure_ir.reference.points import Array, Names, Points, list_points

_UNDEFINED, _AMBIGUOUS = -1, -2
_SPARSEST_TABLE = 8


@dataclass(frozen=True, eq=False)
class Block:
    """The points of one definition. Their values are numbered from `first`."""

    definition: Definition
    points: Points
    first: int

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.points.count)


def spell(variable: str, point: Sequence[int]) -> str:
    return f"{variable}({','.join(map(str, point))})"


class Numbering:
    """Equations come first, grouped by variable; then input faces; then outputs, which nothing reads."""

    def __init__(self, system: System, most_values: int, most_face_points: int) -> None:
        rank = {variable: position for position, variable in enumerate(system.variables)}
        equations = sorted(system.of_kind("equation"), key=lambda equation: rank[equation.target])
        self.blocks = list(_blocks(system, equations, 0, most_values))
        self.computed = sum(block.points.count for block in self.blocks)
        """How many values the equations define."""
        faces = system.of_kind("input") + system.of_kind("output")
        self.blocks += _blocks(system, faces, self.computed, most_face_points)
        self.count = self.computed + sum(block.points.count for block in self.of_kind("input"))
        self._firsts = np.array([block.first for block in self.blocks])
        by_variable: dict[str, list[Block]] = {}
        for block in self.of_kind("input") + self.of_kind("equation"):
            if block.points.count:
                by_variable.setdefault(block.definition.target, []).append(block)
        self._tables = {variable: _Table(blocks) for variable, blocks in by_variable.items()}

    def of_kind(self, kind: str) -> list[Block]:
        return [block for block in self.blocks if block.definition.kind == kind]

    def owners(self, numbers: Any) -> Any:
        """The position in `blocks` of the block that holds each number."""
        return np.searchsorted(self._firsts, numbers, side="right") - 1

    def describe(self, number: int) -> str:
        block = self.blocks[self.owners(number)]
        return spell(block.definition.target, block.points.point(number - block.first))

    def read_by(self, tap: Tap, count: int, names: Names) -> Array:
        """The number of the value that `tap` reads at each of `count` points."""
        target = [np.broadcast_to(index.evaluate(names), count) for index in tap.indices]
        table = self._tables.get(tap.source)
        numbers = table.find(target, count) if table else np.full(count, _UNDEFINED)
        if numbers.min() < 0:
            at = int(np.argmax(numbers < 0))
            fault = "no equation or input defines" if numbers[at] == _UNDEFINED else "two inputs define"
            value = spell(tap.source, [column[at] for column in target])
            raise SureError(f"{tap} reads {value}, which {fault}", tap.location)
        return numbers


def _blocks(system: System, definitions: list[Definition], first: int, limit: int) -> Iterator[Block]:
    regions = [(definition.indices, system.domain_of(definition)) for definition in definitions]
    uses = Counter(regions)
    listed: dict[object, Points] = {}
    for definition, region in zip(definitions, regions, strict=True):
        if region not in listed:
            listed[region] = list_points(*region, limit // uses[region], definition.location)
            limit -= listed[region].count * uses[region]
        yield Block(definition, listed[region], first)
        first += listed[region].count


class _Table:
    """The number at each point of one variable, by the point's row-major place in the box around them all."""

    def __init__(self, blocks: list[Block]) -> None:
        """Input faces come first among `blocks`, so that an equation covers them."""
        axes = list(zip(*(block.points.columns for block in blocks), strict=True))
        self._lows = [min(int(column.min()) for column in axis) for axis in axes]
        highs = [max(int(column.max()) for column in axis) for axis in axes]
        self._extents = [high - low + 1 for low, high in zip(self._lows, highs, strict=True)]
        volume = math.prod(self._extents)
        if volume >= 2**63:
            definition = blocks[0].definition
            raise SureError(
                f"the points of '{definition.target}' lie too far apart to list", definition.location
            )
        self._occupied: Array | None = None
        if volume > _SPARSEST_TABLE * sum(block.points.count for block in blocks):
            places = [self._places(list(b.points.at(slice(None)).values()), b.points.count) for b in blocks]
            self._occupied = np.sort(np.concatenate(places))
            volume = len(self._occupied)
        # The slot past the end stays undefined, and stands for every point outside.
        self._numbers = np.full(volume + 1, _UNDEFINED, np.int32)
        for block in blocks:
            self._enter(block)

    def find(self, target: Sequence[Array], count: int) -> Array:
        numbers: Array = self._numbers[self._slots(target, count)]
        return numbers

    def _enter(self, block: Block) -> None:
        definition = block.definition
        for span, names in block.points.batches():
            slots = self._slots(list(names.values()), span.stop - span.start)
            numbers = np.arange(block.first + span.start, block.first + span.stop)
            present = self._numbers[slots]
            if definition.kind == "input":
                numbers[present != _UNDEFINED] = _AMBIGUOUS
            elif (taken := (present >= 0) & (present < block.first)).any():
                value = spell(definition.target, block.points.point(span.start + int(np.argmax(taken))))
                raise SureError(f"two equations define {value}", definition.location)
            self._numbers[slots] = numbers

    def _places(self, target: Sequence[Array], count: int) -> Array:
        places = np.zeros(count, np.int64)
        outside = np.zeros(count, np.bool_)
        for column, low, extent in zip(target, self._lows, self._extents, strict=True):
            offset = column - low
            outside |= offset.view(np.uint64) >= extent
            places *= extent
            places += offset
        places[outside] = -1
        return places

    def _slots(self, target: Sequence[Array], count: int) -> Array:
        places = self._places(target, count)
        if self._occupied is None:
            return places
        slots = np.minimum(np.searchsorted(self._occupied, places), len(self._occupied) - 1)
        return np.where(self._occupied[slots] == places, slots, -1)
