"""The method `strips`: a table in strips of rows, each swept diagonal by diagonal within the registers.

A lane holds one row, so a tap of the row above is a shift by one lane. What leaves a strip at each step
goes through an array to the next strip, and nothing else of the table is stored.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from math import log2
from typing import ClassVar, Self

from sure_ir.analysis.recurrences.wavefronts import Wavefronts
from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import System
from sure_ir.targets.cpu.methods import transfers
from sure_ir.targets.cpu.methods.arrays import enclosing, layout_of
from sure_ir.targets.cpu.methods.edges import copied_edges
from sure_ir.targets.cpu.methods.estimates import latency, operations, stream_penalty
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.scans.across import build_across
from sure_ir.targets.cpu.methods.scans.registers import State, Statement, Steps, earlier, register
from sure_ir.targets.cpu.methods.scans.scope import ROW, STEP, Middles
from sure_ir.targets.cpu.methods.scans.windows import crosses_rows
from sure_ir.targets.cpu.methods.structure import branches_little, steers_linearly
from sure_ir.targets.cpu.methods.suitability import analysing
from sure_ir.targets.cpu.methods.tasks import tasks
from sure_ir.targets.cpu.methods.vectors import LANE, Lanes, lane_of, shuffle, spread
from sure_ir.targets.cpu.methods.wavefront_method import (
    Rebased,
    WavefrontMethod,
    enter,
    rebasings,
    shared_problems,
)

_MOST_VECTORS = 8
_LARGEST = 2**30
_SHIFT_CYCLES = 9
_EDGE_FACTOR = 3
"""How much longer a step takes where some lanes lie on a border or beyond it."""


@dataclass(frozen=True)
class Strips(WavefrontMethod):
    """Strips of `strip` rows. Tasks run in waves, each taking `strips` through `steps` diagonals."""

    name: ClassVar[str] = "strips"

    strip: int
    strips: int
    steps: int
    chunk: int
    """The diagonals for which a tensor that they cross is transposed at once."""

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            options = [
                table for table in islice(rebasings(context, work, rank=2), 4) if not _obstacle(table.plan)
            ]
            tables = [
                t
                for t in options
                if t.plan.basis.slope == options[0].plan.basis.slope and t.has_long_diagonals
            ]
            if not tables or not any(link.offset[-1] for link in tables[0].plan.links):
                raise UnsuitableError("it is no large table whose taps all reach to one side")
            found = []
            for table in tables[:2]:
                for size in (table.width * n for n in (1, 2, 4, _MOST_VECTORS)):
                    cycles, target = _cycles(table, size), context.target
                    is_shared = cycles > target.enough_tasks * target.task_cycles and not table.plan.free
                    side = int(target.sweep_tile_points**0.5)
                    tile = (
                        (max(1, side // size), max(1, side // target.scan_chunk) * target.scan_chunk)
                        if is_shared
                        else (_LARGEST, _LARGEST)
                    )
                    found.append((cls(*table.numbers(cycles), size, *tile, target.scan_chunk), cycles))
            return found

    def check(self, context: Machine, work: System) -> float:
        with analysing(work):
            return _cycles(self._table(context, work), self.strip)

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            table = self._table(context, work)
        with copied_edges(context, table.edges, table.plan.definitions) as definitions:
            plan = replace(table.plan, definitions=definitions)
            with shared_problems(context, plan, self.tasks) as problems:
                _Table(context, plan, self, work.symbols).build(problems)

    def traversal(self, context: Machine, work: System) -> System:
        """Registers are no cells, so this gives the order, with a cell for every value."""
        with analysing(work):
            table = self._table(context, work)
            plan, ordered = table.plan, []
            layout = _Table(context, plan, self, work.symbols)
            *free, time, space = variables(plan.indices)
            number = layout.count - 1 - (space * layout.sign - layout.bottom) // self.strip
            band, block = number // self.strips, (time - layout.dawn) // self.steps
            for position, own in enumerate(plan.definitions):
                order = (*free, band + block, band, number, time, Affine.of(position), space)
                ordered.append(
                    replace(own, order=order, parallel=(*range(plan.free), plan.free + 1, len(order) - 1))
                )
            kept = replace(work, definitions=tuple(plan.definitions)).variables.values()
            return table.as_planned(ordered, (layout_of(context, own).storage for own in kept))

    def _table(self, machine: Machine, system: System) -> Rebased:
        table = self.rebased(machine, system, rank=2)
        if obstacle := _obstacle(table.plan):
            raise UnsuitableError(obstacle)
        reach = max(abs(link.offset[-1]) for link in table.plan.links)
        if self.strip.bit_count() != 1 or not max(2, reach) <= self.strip <= _MOST_VECTORS * table.width:
            raise UnsuitableError(
                f"a strip must be a power of 2 from {max(2, reach)} to {_MOST_VECTORS * table.width}"
            )
        if not all(1 <= size <= _LARGEST for size in (self.strips, self.steps)):
            raise UnsuitableError(f"the sizes of a task must be from 1 to {_LARGEST}")
        if not 1 <= self.chunk <= 2**16:
            raise UnsuitableError("a chunk has from 1 to 65536 steps")
        return table


def _obstacle(plan: Wavefronts) -> str | None:
    lane, moves = plan.indices[-1], [link.offset[-2:] for link in plan.links if link.offset[-1]]
    if len({shift > 0 for _, shift in moves}) > 1 or any(abs(shift) > 2 or not lag for lag, shift in moves):
        return "its taps do not all reach back in time, and at most two rows to one side"
    for own in plan.definitions:
        is_linear = all(c.value.is_linear for c in own.domain.constraints())
        if not (is_linear and steers_linearly(own.body, lane) and branches_little(own.body, lane)):
            return f"the conditions of '{own.target}' cut up the lanes"
    return None


def _cycles(table: Rebased, size: int) -> float:
    machine, plan, (time, lane) = table.machine, table.plan, table.plan.indices[-2:]
    target, (steady, points) = machine.target, table.steady
    nodes = list(ex.walk(*(own.body for own in steady)))
    shifts = len(
        {
            (link.source, link.offset[-1])
            for link in plan.links
            if link.offset[-1] and plan.definitions[link.source] in steady
        }
    )
    work = (sum(map(operations, nodes)) + 2 * shifts) / target.arithmetic_ports
    cells = [node.indices for node in nodes if isinstance(node, ex.Read)] + [
        own.subscripts for own in steady if own.is_output
    ]
    crossing = [cell for cell in cells if transfers.stride_of(cell, lane) is None]
    work += len(cells) + sum(
        3 * log2(table.width) if crosses_rows(cell, lane, time) else 1.5 * table.width for cell in crossing
    )
    chain: dict[ex.Expr, float] = {}
    for node in nodes:
        chain[node] = max((chain[child] for child in node.children), default=0) + latency(machine, node)
    vectors = max(1, size // table.width)
    registers = vectors * (len(steady) + shifts + len(cells)) + 4
    waiting, working = (
        _SHIFT_CYCLES + max(chain.values()),
        vectors * work * max(1, registers / target.vector_registers),
    )
    step = max(waiting, working) + min(waiting, working) / 4
    rows = table.extents[-1]
    length = table.lengths[plan.basis.order[-1 if plan.basis.slope else 0]]
    share = min(1, 2 * size / rows + (2 * size * max(1, plan.basis.slope)) / length)
    steps = points / size * (1 + size / rows) * (1 + size / length) * (1 + (_EDGE_FACTOR - 1) * share)
    # A strip takes a short run from each of many rows, which memory delivers at half its rate.
    is_slow = bool(crossing) and table.load.tensor_bytes > target.l3_bytes
    return steps * step * stream_penalty(len(crossing), size) + table.load.tensor_cycles * (1 + is_slow)


@dataclass(frozen=True)
class _Shift:
    """`target` is `source` moved down a lane. The array `passage` brings the top one from the last strip."""

    source: ex.Accumulator
    target: ex.Accumulator
    passage: str


@dataclass(frozen=True)
class _StripSteps(Steps):
    shifts: Sequence[_Shift] = field(kw_only=True)
    dawn: Affine = field(kw_only=True)

    def _is_settled_in_steady_steps(self, side: Affine) -> bool:
        return True

    def _finish(self, state: State, step: Affine) -> None:
        machine, cell = self.machine, (step - self.dawn,)
        for shift in self.shifts:
            passage, value = machine.arrays[shift.passage], state[shift.source]
            entering = spread(machine, transfers.load(machine, passage, cell, None), self.size)
            transfers.store(machine, lane_of(machine, value, 0), passage, cell, None)
            state[shift.target] = shuffle(machine, value, entering, range(1, self.size + 1))


class _Table:
    """Rows are numbered against the taps, so that each strip follows the one above it.

    An operand that is the same all along a column then lies in the lanes in the order of memory.
    """

    def __init__(self, machine: Machine, plan: Wavefronts, method: Strips, sizes: Sequence[str]) -> None:
        self._machine, self._plan, self._method = machine, plan, method
        self.sign = 1 if all(link.offset[-1] >= 0 for link in plan.links) else -1
        self._depths: dict[ex.Accumulator, int] = {}
        self._moves: dict[ex.Accumulator, ex.Accumulator] = {}
        """The register that each shifted one comes from."""
        self._statements = self._in_registers()
        self._lead = max(self._depths.values())
        self._points = Domain(tuple(piece for s in self._statements for piece in s.assignment.domain.pieces))
        region = Region(machine, (*plan.indices[: plan.free], STEP, ROW), self._points)
        (self.bottom, top), (start, self._dusk) = (enclosing(region.bounds(name)) for name in (ROW, STEP))
        self.dawn, self.count = (
            (start - self._lead) // method.chunk * method.chunk,
            (top - self.bottom + method.strip - 1) // method.strip,
        )
        self._middles = Middles(sizes).within(ROW, Range(ROW, (self.bottom,), (top,)))

    def _in_registers(self) -> list[Statement]:
        *_, time, space = self._plan.indices

        def from_register(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap):
                return node
            lag, shift = -node.indices[-2].constant, node.indices[-1].constant * self.sign
            if lag < 0 or shift < 0:
                # No link has these offsets, so the tap is never evaluated.
                return ex.constant(0, node.type)
            now = register(node.source, 0, node.type)
            for count in range(1, shift + 1):
                self._depths.setdefault(now, 0)
                self._moves[moved := register(f"{node.source} moved {count}", 0, node.type)] = now
                now = moved
            self._depths[now] = max(self._depths.get(now, 0), lag)
            return earlier(now, lag)

        statements = []
        for own in self._plan.definitions:
            now = None if own.is_output else register(own.target, 0, own.body.type)
            self._depths |= {now: self._depths.get(now, 0)} if now else {}
            own = replace(own, body=ex.rewrite(own.body, from_register), indices=(ROW,))
            placed = own.substitute({time: Affine.of(STEP), space: Affine.of(ROW) * self.sign})
            statements.append(Statement(placed, now, own.is_output))
        return statements

    def build(self, problems: Sequence[Range]) -> None:
        machine, method = self._machine, self._method
        with ExitStack() as stack:

            def array(name: str, element: str, *extents: Affine) -> str:
                return stack.enter_context(machine.scratch(name, element, extents))

            shifts = [
                _Shift(source, moved, array("passage", moved.type, self._dusk - self.dawn))
                for moved, source in self._moves.items()
            ]
            lags = ((now, lag + 1) for now, depth in self._depths.items() for lag in range(depth))
            saved = [array("saved", now.type, self.count, Affine.of(method.strip)) for now, _ in lags]
            problem = enter(machine, stack, problems, {})
            bands = (self.count + method.strips - 1) // method.strips
            blocks = (self._dusk - self.dawn + method.steps - 1) // method.steps
            wave = stack.enter_context(machine.each("wave", [Affine()], [bands + blocks - 1]))
            span = Range("band", (Affine(), wave - blocks + 1), (bands, wave + 1))
            is_alone = _LARGEST in (method.strips, method.steps)
            band = (
                stack.enter_context(machine.each("band", span.starts, span.stops))
                if is_alone
                else stack.enter_context(tasks(machine, [(span, 1)]))["band"]
            )
            number = stack.enter_context(
                machine.each("strip", [band * method.strips], [(band + 1) * method.strips, self.count])
            )
            self._strip(problem, number, self.dawn + (wave - band) * method.steps, shifts, saved)

    def _strip(
        self,
        problem: Mapping[str, Affine],
        number: Affine,
        opening: Affine,
        shifts: Sequence[_Shift],
        saved: Sequence[str],
    ) -> None:
        """Take one strip through the block of steps from `opening`."""
        machine, size = self._machine, self._method.strip
        bottom = self.bottom + (self.count - 1 - number) * size
        first = machine.named_index("first", machine.index(bottom), [bottom])
        rows = Domain.box([Affine.of(ROW) - first], [Affine.of(size)])
        own = Region(machine, (STEP, ROW), self._points.substitute(problem) & rows).bounds(STEP)
        middles = replace(
            self._middles, values={**self._middles.values, str(first): self._middles.values[ROW]}
        )
        # The first steps of a strip read what the one above made before they began.
        whole = Range(STEP, tuple(start - self._lead for start in own.starts), own.stops)
        starts, stops = (*whole.starts, opening), (*whole.stops, opening + self._method.steps, self._dusk)
        statements = [
            replace(
                s, assignment=replace(placed := s.assignment.substitute(problem), domain=placed.domain & rows)
            )
            for s in self._statements
        ]
        steps = _StripSteps(
            machine,
            statements,
            self._depths,
            Range(STEP, starts, stops),
            middles.within(STEP, whole),
            first,
            size,
            shifts=shifts,
            dawn=self.dawn,
        )
        cell, lanes = (number, Affine.of(LANE)), Lanes(size)
        values = [transfers.load(machine, machine.arrays[name], cell, lanes) for name in saved]
        for name, value in zip(saved, build_across(steps, self._method.chunk, values=values), strict=True):
            transfers.store(machine, value, machine.arrays[name], cell, lanes)
