"""Choosing the register tile of a definition, by a rough count of cycles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.structure import (
    branches_little,
    folds_across,
    steers_linearly,
    transposes_along,
    trips,
)
from sure_ir.targets.cpu.methods.transfers import stride_of

_LATENCY = 4
"""Cycles from one step of a reduction to the next."""
_OPERATION_CYCLES = {"div": 8, "sqrt": 12, "rsqrt": 20, **dict.fromkeys(ex.TRANSCENDENTALS, 20)}
_TRANSPOSED_CYCLES = 5
_MASKED_STEP = 3
_LARGEST_TILE = 700
"""Nodes in all its instances, which is what compiling it costs."""
_LEAST_CYCLES = 100
"""Below this the points run one by one: that compiles fastest, and no one can tell the difference."""
_STENCIL_ROWS = 4


@dataclass(frozen=True)
class Shape:
    """`vectors` vectors along `lane_index`, for each of `rows` values of `row_index`."""

    lane_index: str | None = None
    vectors: int = 1
    row_index: str | None = None
    rows: int = 1
    across: bool = False
    """Whether the lanes are the steps of a reduction instead."""


@dataclass(frozen=True)
class _Use:
    """A node, how often one point evaluates it, and the indices and axes that it varies with."""

    node: ex.Expr
    times: float
    names: frozenset[str]
    within: ex.Reduce | None


class Costs:
    def __init__(self, machine: Machine, definition: Definition, extents: Mapping[str, int]) -> None:
        self._machine, self._definition, self._extents = machine, definition, extents
        self.width = machine.lanes_for(definition.body)
        self._uses = list(_uses(definition.body, 1, {}, None))
        self._reductions = [use for use in self._uses if isinstance(use.node, ex.Reduce)]

    def best(self) -> Shape:
        if self.cycles(Shape()) < _LEAST_CYCLES:
            return Shape()
        # A larger tile must earn its code.
        return min(
            self._candidates(), key=lambda shape: self.cycles(shape) * (1 + shape.rows * shape.vectors / 400)
        )

    def cycles(self, shape: Shape) -> float:
        """For the whole definition."""
        lane, row = shape.lane_index, shape.row_index
        columns = _tiles(-(-self._extents[lane] // self.width), shape.vectors) if lane else [(1, 1)]
        rows = _tiles(self._extents[row], shape.rows) if row else [(1, 1)]
        total = sum(
            a * b * self._tile_cycles(shape, vectors, height)
            for (a, vectors), (b, height) in product(columns, rows)
        )
        return total * prod(extent for name, extent in self._extents.items() if name not in (lane, row))

    def _candidates(self) -> Iterator[Shape]:
        definition = self._definition
        forms = [constraint.value for constraint in definition.domain.constraints()]
        indices = [
            name
            for name in definition.indices
            if self._extents[name] > 1
            and steers_linearly(definition.body, name)
            and all(form.is_linear for form in forms if name in form.names)
        ]
        yield Shape()
        folds = any(
            isinstance(u.node, ex.Reduce) and folds_across(u.node, self._machine.fast_math)
            for u in self._uses
        )
        for across in (False, True) if folds else (False,) if self._reductions else ():
            yield Shape(across=across)
            yield from (
                Shape(None, 1, row, rows, across)
                for row in indices
                for rows in (2, 4, 8)
                if self._fits(1, rows)
            )
        for lane in (name for name in indices if branches_little(definition.body, name)):
            # Each lane of a transposed load is a stream of its own, and prefetchers follow only so many.
            turns = any(use.within and transposes_along(use.within, lane, self.width) for use in self._uses)
            counts = (1,) if not self._reductions else (1, 2) if turns else (1, 2, 4, 8)
            yield from (Shape(lane, vectors) for vectors in counts if self._fits(vectors, 1))
            for row in indices:
                if row != lane and not any({row, lane} <= form.names for form in forms):
                    yield from (
                        Shape(lane, v, row, rows) for v, rows in self._sizes(lane, row) if self._fits(v, rows)
                    )

    def _sizes(self, lane: str, row: str) -> Iterator[tuple[int, int]]:
        """Rows pay by sharing the loop of a reduction, a transposition, or the loads of a stencil."""
        if self._reductions:
            yield from product((1, 2, 3, 4), (2, 3, 4, 6, 8, 12))
            return
        reads = ex.reads(self._definition.body)
        if any(stride_of(r.indices, lane) is None and stride_of(r.indices, row) == 1 for r in reads):
            yield from [(1, self.width)] if self._extents[row] >= self.width else []
        loaded = {(read.source, read.indices) for read in reads if {lane, row} <= read.names}
        if any((source, _shifted(indices, row, 1)) in loaded for source, indices in loaded):
            yield 1, _STENCIL_ROWS

    def _fits(self, vectors: int, rows: int) -> bool:
        outermost = sum(use.within is None for use in self._reductions)
        registers = vectors * rows * min(outermost, 1) + vectors + 2
        size = vectors * rows * len(self._uses)
        return vectors * rows == 1 or (
            registers <= self._machine.target.vector_registers and size <= _LARGEST_TILE
        )

    def _tile_cycles(self, shape: Shape, vectors: int, rows: int) -> float:
        arithmetic = latency = 0.0
        memory = vectors * rows * 2 * self._transfer(self._definition.subscripts, shape.lane_index, False)
        loaded: set[tuple[str, Forms]] = set()
        for use in self._uses:
            node, lane, times = use.node, shape.lane_index, use.times
            if shape.across and use.within and folds_across(use.within, self._machine.fast_math):
                lane, times = use.within.axis, times / trips(use.within) * -(-trips(use.within) // self.width)
            elif use.within:
                times *= 1 + self._uneven_steps(use.within, shape, vectors, rows) / max(1, trips(use.within))
            is_vector = lane in use.names
            count = times * (vectors if is_vector else 1)
            copies = rows if shape.row_index in use.names else 1
            if isinstance(node, ex.Read):
                shifted = {(node.source, _shifted(node.indices, shape.row_index, n)) for n in range(copies)}
                turns = bool(lane) and (
                    (rows == self.width and stride_of(node.indices, shape.row_index or "") == 1)
                    or (use.within is not None and transposes_along(use.within, lane or "", self.width))
                )
                memory += count * len(shifted - loaded) * self._transfer(node.indices, lane, turns)
                loaded |= shifted
            elif isinstance(node, ex.Reduce):
                if shape.across and folds_across(node, self._machine.fast_math):
                    arithmetic += count * copies * 2 * self.width
                elif not any(isinstance(part, ex.Reduce) for part in ex.walk(node.step)):
                    latency += times * trips(node) * _LATENCY
            elif isinstance(node, ex.Apply | ex.If | ex.IndexValue):
                arithmetic += count * copies * self._operation(node, is_vector)
        return max(arithmetic, memory, latency) + (arithmetic + memory) / 4 + 1

    def _uneven_steps(self, node: ex.Reduce, shape: Shape, vectors: int, rows: int) -> int:
        """The price, in steps, of those that only some points of a tile take."""
        spans = {shape.lane_index or "": _MASKED_STEP * vectors * self.width, shape.row_index or "": rows - 1}
        return sum(
            abs(bound.coefficient(name)) * span
            for bound in node.starts + node.stops
            for name, span in spans.items()
        )

    def _operation(self, node: ex.Expr, is_vector: bool) -> float:
        op = node.op if isinstance(node, ex.Apply) else ""
        if op in ex.TRANSCENDENTALS and is_vector and not self._machine.fast_math:
            return _OPERATION_CYCLES[op] * self.width
        return _OPERATION_CYCLES.get(op, 0.6) * (1 if is_vector else 0.7)

    def _transfer(self, subscripts: Forms, lane: str | None, turns: bool) -> float:
        stride = stride_of(subscripts, lane) if lane else 0
        if stride is None and turns:
            return _TRANSPOSED_CYCLES
        return (
            {0: 0.5, 1: 1, -1: 2, 2: 3}.get(stride or 0, 1.5 * self.width)
            if stride is not None
            else 1.5 * self.width
        )


def _tiles(extent: int, size: int) -> list[tuple[int, int]]:
    """How many tiles there are of each size."""
    return [(count, tile) for count, tile in ((extent // size, size), (1, extent % size)) if count and tile]


@lru_cache(maxsize=4096)
def _shifted(subscripts: Forms, name: str | None, offset: int) -> Forms:
    return (
        tuple(form.substitute({name: Affine.of(name) + offset}) for form in subscripts)
        if name and offset
        else subscripts
    )


def _uses(
    root: ex.Expr, times: float, carried: dict[str, frozenset[str]], within: ex.Reduce | None
) -> Iterator[_Use]:
    seen: set[ex.Expr] = set()
    stack = [root]
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        names = node.names.union(*(carried[name] for name in node.names & carried.keys()))
        yield _Use(node, times, names, within)
        if isinstance(node, ex.Reduce):
            stack.append(node.seed)
            inner = {**carried, node.accumulator.free_name: names | {node.axis}}
            yield from _uses(node.step, times * trips(node), inner, node)
        else:
            stack.extend(node.children)
