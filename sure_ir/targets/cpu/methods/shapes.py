"""The cycles that a register tile takes: the busiest port, the latency of its sums, and what it spills."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import log2, prod

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.structure import folds_across, fused_steps, transposes_along, trips
from sure_ir.targets.cpu.methods.transfers import stride_of

Ports = dict[str, float]
"""The instructions that one loop sends to each kind of port, and the latency of its sums."""
_OPERATIONS = {"div": 12, "sqrt": 20, "rsqrt": 32, **dict.fromkeys(ex.TRANSCENDENTALS, 30)}
"""What these cost, in additions."""
_MASKED_STEP = 3
"""What a step that only some lanes take costs, in whole ones."""
_LOOP_INSTRUCTIONS = 2
_CONTENTION = 0.2
"""The share of the time for issuing instructions that the busiest port does not hide."""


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
    choices: tuple[frozenset[str], ...]
    """The names in each condition that chooses between it and other work."""


class Costs:
    """`values` are those of `Estimate`, and `evens` is for `tiles_of` the rows."""

    def __init__(
        self,
        machine: Machine,
        definition: Definition,
        extents: Mapping[str, int],
        values: Mapping[str, int] | None = None,
        evens: bool = False,
    ) -> None:
        self._machine, self._definition, self._extents = machine, definition, extents
        self._values, self._evens = values or {}, evens
        self.width = machine.lanes_for(definition.body)
        self._uses = list(self._uses_in(definition.body, 1, {}, None))
        self.reductions = [use.node for use in self._uses if isinstance(use.node, ex.Reduce)]
        self.folded = {node for node in self.reductions if folds_across(node, machine.fast_math)}
        self._tested = _tested_names(self._uses)
        self.tested_in_steps = _tested_names(use for use in self._uses if use.within)
        self._known: dict[tuple[str | None, int, str | None, int, bool], float] = {}
        self._turned: dict[tuple[ex.Reduce, str], bool] = {}

    @property
    def node_count(self) -> int:
        return len(self._uses)

    def cycles(self, shape: Shape) -> float:
        """For the whole definition, with its data in the first cache."""
        lane, row = shape.lane_index, shape.row_index
        columns = tiles_of(-(-self._extents[lane] // self.width), shape.vectors) if lane else [(1, 1)]
        rows = tiles_of(self._extents[row], shape.rows, self._evens) if row else [(1, 1)]
        total = 0.0
        for (a, vectors), (b, height) in product(columns, rows):
            if (key := (lane, vectors, row, height, shape.across)) not in self._known:
                self._known[key] = self._tile_cycles(Shape(*key))
            total += a * b * self._known[key]
        if lane and self._extents[lane] % self.width:
            total += (self._extents[row] if row else 1) * self._machine.target.masked_store_cycles
        return total * prod(extent for name, extent in self._extents.items() if name not in (lane, row))

    def registers(self, shape: Shape) -> int:
        """Those of the innermost loop: accumulators, operands that serve several, and one to spare."""
        if not self.reductions:
            return 0
        lane, row = shape.lane_index, shape.row_index
        reads = [use.names for use in self._uses if use.within and isinstance(use.node, ex.Read)]
        if len(self.reductions) == 1 and len(self._fused_steps[0]) > 1:
            reads = max(([read.names for read in ex.reads(step)] for step in self._fused_steps[0]), key=len)
        columns = sum(lane in names and row not in names for names in reads) if shape.rows > 1 else 0
        if columns and any(self.turns(node, lane) for node in self.reductions):
            columns *= self.width  # a whole transposed block waits for its steps
        is_fused = bool(self._fused) and len(reads) <= 2
        return shape.vectors * (shape.rows + columns) + (1 if is_fused else 2)

    def turns(self, node: ex.Reduce | None, lane: str | None) -> bool:
        """Whether the steps of the reduction are loaded as rows, and transposed."""
        if node is None or lane is None:
            return False
        if (node, lane) not in self._turned:
            self._turned[node, lane] = transposes_along(node, lane, self.width)
        return self._turned[node, lane]

    @cached_property
    def _fused_steps(self) -> list[list[ex.Expr]]:
        return [fused_steps(node, self._machine.fast_math) for node in self.reductions]

    @cached_property
    def _fused(self) -> set[ex.Expr]:
        """The additions that become part of a multiplication."""
        pairs = zip(self.reductions, self._fused_steps, strict=True)
        return {node.step for node, steps in pairs if len(steps) > 1} | {
            node
            for node in (use.node for use in self._uses)
            if self._machine.fast_math
            and isinstance(node, ex.Apply)
            and node.op in ("add", "sub")
            and any(isinstance(operand, ex.Apply) and operand.op == "mul" for operand in node.operands)
        }

    def _tile_cycles(self, shape: Shape) -> float:
        """Each loop takes as long as its own busiest port."""
        points = shape.vectors * shape.rows
        loops: dict[ex.Reduce | None, Ports] = {node: defaultdict(float) for node in (None, *self.reductions)}
        self._transfer(loops[None], "stores", self._definition.subscripts, shape.lane_index, points, False)
        loaded: set[tuple[str, Forms]] = set()
        for use in self._uses:
            node, lane, times, ports = use.node, shape.lane_index, use.times, loops[use.within]
            if use.within:
                steps = max(1, trips(use.within, self._values))
                if shape.across and use.within in self.folded:
                    lane, times = use.within.axis, times / steps * -(-steps // self.width)
                else:
                    times *= 1 + self._uneven_steps(use.within, shape) / steps
            # Where a condition cuts through the lanes, both of its arms are evaluated.
            times /= 2 ** sum(lane not in names for names in use.choices)
            is_vector = lane in use.names
            if lane and not is_vector and not use.within and not isinstance(node, ex.Reduce):
                # It is computed once, before the loop along the lanes.
                times *= min(1, shape.vectors * self.width / self._extents[lane])
            count = times * (shape.vectors if is_vector else 1)
            copies = shape.rows if shape.row_index in use.names else 1
            if isinstance(node, ex.Read):
                cells = {(node.source, shifted(node.indices, shape.row_index, n)) for n in range(copies)}
                turns = self.turns(use.within, lane) or (
                    shape.rows == self.width and stride_of(node.indices, shape.row_index or "") == 1
                )
                turns &= not any(shape.row_index in names for names in use.choices)
                count *= self._window_loads(node, shape)
                self._transfer(ports, "loads", node.indices, lane, count * len(cells - loaded), turns)
                if lane in self._tested and stride_of(node.indices, lane or "") == 2:
                    # The tiles at both ends are masked, and then load lane by lane.
                    ends = min(1, 2 * shape.vectors * self.width / self._extents.get(lane or "", 1))
                    _add(ports, ends * count * len(cells - loaded) * self.width, "loads", "shuffles")
                loaded |= cells
            elif isinstance(node, ex.Reduce):
                self._reduction(node, shape, times, count * copies, ports, loops[node])
            elif isinstance(node, ex.Apply | ex.If | ex.IndexValue) and node not in self._fused:
                self._operation(ports, node, count * copies, is_vector or not lane, bool(lane))
        return sum(map(self._loop_cycles, loops.values())) + 1

    def _window_loads(self, read: ex.Read, shape: Shape) -> float:
        """The vectors of a small window straddle cache lines, and the rows of a tile share them."""
        target, lane = self._machine.target, shape.lane_index
        if not any(lane in form.names and form.names & self._window.keys() for form in read.indices):
            return 1
        rows = (form for form in read.indices if form.coefficient(shape.row_index or "") == 1)
        taps = max((n for form in rows for axis, n in self._window.items() if axis in form.names), default=1)
        return (1 + target.vector_bytes / target.line_bytes) * (shape.rows + taps - 1) / (shape.rows * taps)

    @cached_property
    def _window(self) -> dict[str, int]:
        """The steps along each axis, if all the reductions are short."""
        is_small = all(map(self._is_written_out, self.reductions))
        return {node.axis: trips(node) for node in self.reductions if is_small}

    def _is_written_out(self, node: ex.Reduce) -> bool:
        return 0 < (node.trip_count or 0) <= self._machine.target.unrolled_steps

    def _loop_cycles(self, ports: Ports) -> float:
        target = self._machine.target
        instructions = sum(ports[name] for name in ("arithmetic", "loads", "stores", "shuffles", "control"))
        issue = instructions / target.issue_width
        busiest = max(
            ports["multiplications"] / target.fma_ports,
            (ports["arithmetic"] + ports["shuffles"]) / target.arithmetic_ports,
            ports["loads"] / target.load_ports,
            ports["stores"] / target.store_ports,
            ports["shuffles"] / target.shuffle_ports,
            ports["latency"],
        )
        return max(busiest, issue) + issue * _CONTENTION

    def _reduction(
        self, node: ex.Reduce, shape: Shape, times: float, count: float, outer: Ports, own: Ports
    ) -> None:
        target, steps = self._machine.target, times * trips(node, self._values)
        if shape.across and node in self.folded:
            _add(outer, count * (log2(self.width) + 3), "arithmetic", "shuffles")
            _add(outer, times * target.fma_latency * log2(self.width), "latency")
            return
        _add(own, steps * _LOOP_INSTRUCTIONS, "control")
        points, needed = shape.vectors * shape.rows, self.registers(shape)
        if node.is_innermost:
            # With no cycle to spare, each late operand stalls its sum. Short sums from zero overlap.
            overlaps = self._is_written_out(node) and isinstance(node.seed, ex.Const) and times > 1
            _add(own, steps * (target.fma_latency + 0.5) / (1 + overlaps), "latency")
            if (spilled := needed - target.vector_registers) > 0:
                _add(own, steps * spilled, "loads", "stores")
                _add(own, steps * 2 * target.fma_latency, "latency")
        elif not _hands_on(node):
            # Steps that are written out keep what the next of them reads again.
            kept = shape.rows * any(self._is_written_out(n) for n in self.reductions if n.is_innermost)
            spilled = needed + kept + points * (accumulators_of(node) - 1) - target.vector_registers
            _add(own, steps * max(0, min(points, spilled)), "loads", "stores")

    def _uneven_steps(self, node: ex.Reduce, shape: Shape) -> int:
        """The price, in steps, of those that only some points of a tile take."""
        spans = {
            shape.lane_index or "": _MASKED_STEP * shape.vectors * self.width,
            shape.row_index or "": shape.rows - 1,
        }
        return sum(
            abs(bound.coefficient(name)) * span
            for bound in node.starts + node.stops
            for name, span in spans.items()
        )

    def _operation(self, ports: Ports, node: ex.Expr, count: float, varies: bool, has_lanes: bool) -> None:
        op = node.op if isinstance(node, ex.Apply) else ""
        cost = _OPERATIONS.get(op, 1)
        if op in ex.TRANSCENDENTALS and not self._machine.fast_math:
            cost *= 2
        _add(ports, count * cost, "arithmetic")
        _add(ports, count * (op == "mul" and varies and has_lanes), "multiplications")
        # A scalar that has been computed takes a shuffle to spread. One that is loaded does not.
        _add(ports, count * (not varies), "shuffles")

    def _transfer(
        self, ports: Ports, port: str, subscripts: Forms, lane: str | None, count: float, turns: bool
    ) -> None:
        stride = stride_of(subscripts, lane) if lane else 0
        if stride is None and turns and port == "loads":
            moves, shuffles = 1.0, log2(self.width)
        elif stride in (0, 1, -1):
            moves, shuffles = 1, stride == -1
        elif stride == 2 and port == "loads":
            moves, shuffles = 2, 2
        else:
            moves = shuffles = self.width
        _add(ports, count * moves, port)
        _add(ports, count * shuffles, "shuffles")

    def _uses_in(
        self,
        root: ex.Expr,
        times: float,
        carried: dict[str, frozenset[str]],
        within: ex.Reduce | None,
        choices: tuple[frozenset[str], ...] = (),
    ) -> Iterator[_Use]:
        seen: set[ex.Expr] = set()
        stack = [(root, choices)]
        while stack:
            node, choices = stack.pop()
            if node in seen:
                continue
            seen.add(node)
            names = node.names.union(*(carried[name] for name in node.names & carried.keys()))
            yield _Use(node, times, names, within, choices)
            if isinstance(node, ex.Reduce):
                stack.append((node.seed, choices))
                inner = {**carried, node.accumulator.free_name: names | {node.axis}}
                yield from self._uses_in(node.step, times * trips(node, self._values), inner, node, choices)
                continue
            if isinstance(node, ex.If) and not isinstance(node.otherwise, ex.Const | ex.Accumulator):
                choices = (*choices, node.condition.names)
            stack += [(child, choices) for child in node.children]


def accumulators_of(node: ex.Reduce) -> int:
    """How many values so far one point holds in a nest of reductions."""
    return sum(isinstance(level, ex.Reduce) and not _hands_on(level) for level in ex.walk(node))


def _hands_on(node: ex.Reduce) -> bool:
    """Whether the reduction inside carries on in the same accumulator."""
    return isinstance(node.step, ex.Reduce) and node.step.seed == node.accumulator


def _tested_names(uses: Iterable[_Use]) -> set[str]:
    return {name for use in uses if isinstance(use.node, ex.If) for name in use.node.condition.names}


def _add(ports: Ports, count: float, *names: str) -> None:
    for name in names:
        ports[name] += count


def tiles_of(extent: int, size: int, evens: bool = False) -> list[tuple[int, int]]:
    """How many tiles there are of each size.

    A thin last tile waits for its own sums. `evens` lets it share the rows of some whole ones instead.
    """
    whole, rest = divmod(extent, size)
    if evens and 0 < 2 * rest < size:
        for taken in (n for n in (1, 2, 3) if n <= whole and (n * size + rest) % (n + 1) == 0):
            tiles = [(whole - taken, size), (taken + 1, (taken * size + rest) // (taken + 1))]
            return tiles if whole > taken else tiles[1:]
    return [(count, tile) for count, tile in ((whole, size), (1, rest)) if count and tile]


@lru_cache(maxsize=4096)
def shifted(subscripts: Forms, name: str | None, offset: int) -> Forms:
    return (
        tuple(form.substitute({name: Affine.of(name) + offset}) for form in subscripts)
        if name and offset
        else subscripts
    )
