"""The method `table`: an interval recurrence in square tiles, which run in waves.

Each reduction is cut in three. The steps that read only finished tiles are a contraction for the whole
tile. Those that also read earlier rows of the tile are vectors along one row. Few are left for each entry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from sure_ir.analysis.recurrences.factorisations import cut
from sure_ir.analysis.recurrences.rewording import with_distinct_axes, with_planes_flattened
from sure_ir.analysis.recurrences.tables import Split, Table, find_table
from sure_ir.analysis.stages.methods import Method, UnsuitableError
from sure_ir.analysis.stages.structure import identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction, Domain, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import Homes, layout_of
from sure_ir.targets.cpu.methods.blocks import simplified_here
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload, latency
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.structure import is_associative
from sure_ir.targets.cpu.methods.suitability import analysing
from sure_ir.targets.cpu.methods.tasks import tasks

_WAVE, _BAND = "wave%", "band%"


@dataclass(frozen=True)
class Tables(Method[Machine, System]):
    """Tiles of `size` by `size` entries. With `parallel`, those of one wave are shared among threads."""

    name: ClassVar[str] = "table"

    size: int
    parallel: bool

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            table = _table(context, work)
            load, target = Workload(context, table.system), context.target
            width = context.lanes_for(*(table.system.definitions[n].body for n in table.order))
            cycles = {size: _cycles(load, table, size) for size in (width, 2 * width, 4 * width)}
            is_long = min(cycles.values()) > target.enough_tasks * target.task_cycles
            return [(cls(size, is_long and not context.is_threaded), count) for size, count in cycles.items()]

    def check(self, context: Machine, work: System) -> float:
        if not 1 <= self.size <= 2**12:
            raise UnsuitableError(f"a tile has from 1 to 4096 rows, not {self.size}")
        with analysing(work):
            table = _table(context, work)
            return _cycles(Workload(context, table.system), table, self.size)

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            table = _table(context, work)
        system = table.system
        with ExitStack() as arrays:
            homes = Homes(
                {
                    name: arrays.enter_context(layout_of(context, own).allocated(context))
                    for name, own in system.variables.items()
                }
            )
            for position in table.cycle.before:
                build_independent(context, homes.assignment(system.definitions[position]))
            _Tiles(context, table, homes, self.size).build(self.parallel)
            for position in table.cycle.after:
                build_independent(context, homes.assignment(system.definitions[position]))

    def traversal(self, context: Machine, work: System) -> System:
        """The early parts of a reduction are variables of their own here, computed when the code does."""
        with analysing(work):
            table = _table(context, work)
        system, definitions = table.system, []

        def add(definition: Definition, outer: Sequence[Affine | int], is_tiled: bool = False) -> None:
            order = (*map(Affine.of, outer), *variables(definition.indices))
            parallel = (*[2] * (is_tiled and self.parallel), *range(len(outer), len(order)))
            definitions.append(replace(definition, order=order, parallel=parallel))

        for part, positions in ((0, table.cycle.before), (2, table.cycle.after)):
            for number, position in enumerate(positions):
                add(system.definitions[position], [part, number])
        for number, position in enumerate(table.order):
            own = system.definitions[position]
            row, column = table.place(variables(own.indices))
            band, strip = row // self.size, column // self.size
            tile = (1, band + strip, band)
            for count, split in enumerate(table.splits[position]):
                names = (f"{own.target} {position} {count} {level}" for level in ("tile", "row"))
                whole, line = (ex.Tap(name, variables(own.indices), type=split.node.type) for name in names)
                by_tile, by_row, rest = _parts(
                    context, split, band * self.size, strip * self.size, whole, line
                )
                if by_tile:
                    add(replace(own, target=whole.source, body=by_tile), [*tile, 0, number, count], True)
                add(replace(own, target=line.source, body=by_row), [*tile, 1, row, 0, number, count], True)
                own = replace(own, body=replaced(own.body, split.node, rest))
            add(own, [*tile, 1, row, 1, column, number], True)
        planned = replace(system, definitions=tuple(definitions))
        return replace(
            planned, storage=tuple(layout_of(context, own).storage for own in planned.variables.values())
        )


def _table(machine: Machine, system: System) -> Table:
    system = with_distinct_axes(system)
    is_flat = all(len(own[0].indices) <= 2 for own in system.variables.values())
    if table := find_table(system if is_flat else with_distinct_axes(with_planes_flattened(system))):

        def can_cut(split: Split) -> bool:
            """A sum in a fixed order can only have its first steps taken early."""
            is_prefix = split.column.coefficient(split.node.axis) > 0
            return is_associative(split.node, machine.fast_math) or (
                is_prefix and not any(tap.source in table.cycle.variables for tap in ex.taps(split.node.seed))
            )

        splits = {position: list(filter(can_cut, own)) for position, own in table.splits.items()}
        if any(splits.values()):
            return replace(table, splits=splits)
    raise UnsuitableError("it is no table of two indices whose entries reduce along their row")


def _cycles(load: Workload, table: Table, size: int) -> float:
    machine, total = load.machine, load.tensor_cycles
    for position, definition in enumerate(table.system.definitions):
        points, width = load.points(definition), machine.lanes_for(definition.body)
        total += points * (STEP_CYCLES / 2 if position in table.order else 1 / width)
        for split in table.splits.get(position, ()):
            steps = load.trips(definition, split.node)
            by_tile = split.row is not None and is_associative(split.node, machine.fast_math)
            early = (
                (1 + width / size) if by_tile else machine.target.fma_latency * max(1, 4 * width / size) / 2
            )
            total += points * (
                min(steps, size / 2) * max(1.5, latency(machine, split.node.step)) + steps * early / width
            )
    return total


def _parts(
    machine: Machine, split: Split, top: Affine, left: Affine, whole: ex.Expr, line: ex.Expr
) -> tuple[ex.Reduce | None, ex.Reduce, ex.Expr]:
    """For the tile at `top` and `left`: what is done for the tile, for a row, and for an entry.

    The first two are kept in `whole` and `line`.
    """
    node = split.node
    # The last column before the tile stays with the entry, since a table's diagonal is often a special case.
    early, late = cut(node, split.column, left - 1)
    if not is_associative(node, machine.fast_math) or not (step := node.split_step()):
        return None, early, replace(late, seed=line)
    op = "add" if step[0] == "sub" else step[0]
    early = replace(early, seed=ex.constant(identity(op, node.type), node.type))
    late = replace(late, seed=ex.apply(op, node.seed, line))
    if split.row is None:
        return None, early, late
    by_tile, by_row = cut(early, split.row, top)
    return by_tile, replace(by_row, seed=whole), late


class _Tiles:
    def __init__(self, machine: Machine, table: Table, homes: Homes, size: int) -> None:
        self._machine, self._table, self._homes, self._size = machine, table, homes, size
        self._definitions = {position: table.system.definitions[position] for position in table.order}

    def build(self, parallel: bool) -> None:
        machine, (wave, band) = self._machine, variables([_WAVE, _BAND])
        pieces: list[Conjunction] = []
        for own in self._within(band * self._size, (wave - band) * self._size):
            pieces += Region(machine, (_WAVE, _BAND, *own.indices), own.domain).shadow([_WAVE, _BAND]).pieces
        waves, bands = Region(machine, (_WAVE, _BAND), Domain(tuple(pieces))).ranges((_WAVE, _BAND))
        with ExitStack() as loops:
            wave = loops.enter_context(machine.each(_WAVE, waves.starts, waves.stops))
            bands = bands.at({_WAVE: wave})
            if parallel and not machine.is_threaded:
                band = loops.enter_context(tasks(machine, [(bands, 1)]))[_BAND]
            else:
                band = loops.enter_context(machine.each(_BAND, bands.starts, bands.stops))
            with machine.alone():
                self._tile(band * self._size, (wave - band) * self._size)

    def _within(self, top: Affine, left: Affine) -> Iterator[Definition]:
        for own in self._definitions.values():
            row, column = self._table.place(variables(own.indices))
            yield replace(
                own, domain=own.domain & Domain.box([row - top, column - left], [Affine.of(self._size)] * 2)
            )

    def _tile(self, top: Affine, left: Affine) -> None:
        machine, size, signs = self._machine, self._size, self._table.signs
        rows, entries = [], []
        with ExitStack() as arrays:

            def kept(own: Definition, element: str, rank: int) -> ex.Read:
                """A place for each entry of the tile or of a row, in the order of the table's own."""
                places = zip(variables(own.indices), (top, left), signs, strict=True)
                cell = tuple(
                    index - first if sign > 0 else index + first + size - 1 for index, first, sign in places
                )
                return ex.Read(
                    arrays.enter_context(machine.scratch("early", element, (Affine.of(size),) * rank)),
                    cell[-rank:],
                    type=element,
                )

            def assigning(own: Definition, place: ex.Read, body: ex.Expr) -> Definition:
                part = replace(own, kind="output", target=place.source, subscripts=place.indices, body=body)
                return self._homes.assignment(simplified_here(machine, part))

            for position, own in zip(self._definitions, self._within(top, left), strict=True):
                for split in self._table.splits[position]:
                    whole, line = (kept(own, split.node.type, rank) for rank in (2, 1))
                    by_tile, by_row, rest = _parts(machine, split, top, left, whole, line)
                    if by_tile:
                        build_independent(machine, assigning(own, whole, by_tile))
                    rows.append(assigning(own, line, by_row))
                    own = replace(own, body=replaced(own.body, split.node, rest))
                entries.append(self._homes.assignment(simplified_here(machine, own)))
            with machine.each("row", [top], [top + size]) as row:
                for own in rows:
                    build_independent(
                        machine,
                        replace(own.substitute({own.indices[0]: row * signs[0]}), indices=own.indices[1:]),
                    )
                with machine.each("column", [left], [left + size]) as column:
                    for own in entries:
                        build_independent(
                            machine,
                            replace(own.substitute(own.at([row * signs[0], column * signs[1]])), indices=()),
                        )
