"""A nest of scans with its lanes chosen: which loop each becomes, and where each variable is kept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sure_ir.analysis.recurrences.axes import Axis
from sure_ir.analysis.recurrences.scans import Batch, Lifetime, Scan, ScanNest, lifetime
from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition, Storage, System
from sure_ir.targets.cpu.methods.arrays import Layout, layout_of
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.scans.scope import FIRST_ROW
from sure_ir.targets.cpu.methods.structure import branches_little, steers_linearly

Style = Literal["across", "along", "points"]
"""The lanes are independent rows, or consecutive steps, or the points within a step."""
MOST_VECTORS = 4
"""A strip of more vectors than this keeps its state in an array."""


@dataclass(frozen=True)
class Loops:
    """How one batch runs."""

    style: Style
    strip: int
    """How many values of the lanes' index are taken at once."""
    row: Axis | None = None
    """The rows that go in strips."""
    last: Mapping[str, int] | None = None
    """For some variables, the subscript that runs along memory."""


def main_definition(nest: ScanNest, batch: Batch) -> int:
    """The definition whose index names stand for the axes of a batch."""
    definitions = nest.flow.definitions
    equations = [n for n in batch.scans[0].members if not definitions[n].is_output]
    return max(equations, key=lambda n: (len(definitions[n].indices), len(ex.taps(definitions[n].body))))


def index_along(nest: ScanNest, batch: Batch, axis: Axis) -> str:
    (name,) = axis.coordinates[main_definition(nest, batch)].names
    return name


def axes_around(nest: ScanNest, batch: Batch) -> list[Axis]:
    """Those of the loops outside a batch."""
    return [
        axis
        for outer in nest.batches
        for scan in outer.scans
        if outer is not batch
        and set(batch.members) <= set(scan.members)
        and outer not in ScanNest(nest.flow, (batch,)).batches
        for axis in (*outer.rows, scan.axis)
    ]


def narrow_variables(nest: ScanNest, batch: Batch, scan: Scan) -> list[str]:
    """Those with one value for each row and step."""
    rank = len(axes_around(nest, batch)) + len(batch.rows) + 1
    definitions = (nest.flow.definitions[n] for n in scan.members)
    return list(dict.fromkeys(d.target for d in definitions if not d.is_output and len(d.indices) == rank))


def loops_for(machine: Machine, nest: ScanNest, batch: Batch, lanes: str, strip: int) -> Loops:
    """Raises `UnsuitableError` unless the batch can take `strip` values of the index `lanes` at once."""
    definitions = nest.flow.definitions
    main = definitions[main_definition(nest, batch)]
    taken = {index_along(nest, batch, axis) for axis in axes_around(nest, batch)}
    if lanes not in main.indices or lanes in taken:
        names = ", ".join(name for name in main.indices if name not in taken)
        raise UnsuitableError(f"the lanes of '{main.target}' must be one of {names}, not '{lanes}'")
    if strip < 1 or strip.bit_count() != 1:
        raise UnsuitableError(f"a strip must be a power of 2, not {strip}")
    is_flat = all(scan.is_flat for scan in batch.scans)
    width = machine.lanes_for(*(definitions[n].body for n in batch.members))
    if row := next((axis for axis in batch.rows if index_along(nest, batch, axis) == lanes), None):
        if not is_flat or strip == 1:
            raise UnsuitableError(f"a strip of '{lanes}' needs 2 rows or more, and no scan inside a scan")
        if strip > MOST_VECTORS * width:
            return Loops("points", strip, row)
        for position in batch.members:
            _check_lanes(definitions[position], row.coordinates[position])
        return Loops("across", strip, row)
    if lanes != index_along(nest, batch, batch.scans[0].axis):
        return Loops("points", strip, last=_lined_up(nest, batch, main, lanes))
    if not is_flat:
        return Loops("points", strip)
    if strip > width:
        raise UnsuitableError(f"a vector holds {width} steps of '{lanes}', not {strip}")
    return Loops("along", strip)


def _check_lanes(definition: Definition, coordinate: Affine) -> None:
    forms = [coordinate, *(constraint.value for constraint in definition.domain.constraints())]
    for name in coordinate.names & set(definition.indices):
        is_linear = all(form.is_linear for form in forms if name in form.names)
        if not (
            is_linear and steers_linearly(definition.body, name) and branches_little(definition.body, name)
        ):
            raise UnsuitableError(f"the conditions of '{definition.target}' cut up the lanes along '{name}'")


def _lined_up(nest: ScanNest, batch: Batch, main: Definition, index: str) -> dict[str, int]:
    """The subscript of each variable that moves with `index`, as far as the taps tell."""
    found = {main.target: main.indices.index(index)}
    equations = [d for n in batch.members if not (d := nest.flow.definitions[n]).is_output]
    for definition in equations * 2:
        for tap in ex.taps(definition.body) if definition.target in found else ():
            moved = [
                n
                for n, form in enumerate(tap.indices)
                if definition.indices[found[definition.target]] in form.names
            ]
            if moved:
                found.setdefault(tap.source, moved[-1])
    return found


@dataclass(frozen=True)
class ScanPlan:
    machine: Machine
    nest: ScanNest
    loops: Sequence[Loops]
    """One for each of `nest.batches`."""

    def of(self, batch: Batch) -> Loops:
        return self.loops[self.nest.batches.index(batch)]

    @cached_property
    def lifetimes(self) -> dict[str, Lifetime]:
        return {name: lifetime(self.nest, name) for name in self.nest.system.variables}

    def in_registers(self, batch: Batch, scan: Scan) -> list[str]:
        return [] if self.of(batch).style == "points" else narrow_variables(self.nest, batch, scan)

    def layouts(self, batch: Batch | None) -> Iterator[Layout]:
        """The arrays that live as long as one row or strip of the batch, or else as the whole nest."""
        for name, life in self.lifetimes.items():
            if life.batch is not batch or (
                batch and life.scan and name in self.in_registers(batch, life.scan)
            ):
                continue
            layout = self._layout(name, {axis.positions[name]: Affine.of(1) for axis in life.around})
            if batch and (row := self.of(batch).row):
                place = Affine.of(layout.definition.indices[row.positions[name]]) - Affine.of(FIRST_ROW)
                layout = replace(
                    layout,
                    cell=(*layout.cell, place),
                    extents=(*layout.extents, Affine.of(self.of(batch).strip)),
                )
            yield layout

    def _layout(self, name: str, periods: dict[int, Affine]) -> Layout:
        life = self.lifetimes[name]
        if life.scan:
            periods = periods | {life.scan.axis.positions[name]: Affine.of(life.depth)}
        last = next((loops.last[name] for loops in self.loops if loops.last and name in loops.last), None)
        return layout_of(self.machine, self.nest.system.variables[name], periods, last)

    def as_planned(self) -> System:
        """The same order and storage as a loop plan. Each independent row has cells of its own."""
        definitions = list(self.nest.flow.definitions)

        def place(parts: Sequence[int | Scan | Batch], axes: Sequence[tuple[int, Axis | None, bool]]) -> None:
            for number, part in enumerate(parts):
                if isinstance(part, Batch):
                    place(
                        part.parts, [*axes, (number, None, False), *((0, axis, True) for axis in part.rows)]
                    )
                elif isinstance(part, Scan):
                    place(part.step, [*axes, (number, None, False), (0, part.axis, False)])
                else:
                    own = definitions[part]
                    outer = [axis.coordinates[part] if axis else Affine.of(n) for n, axis, _ in axes]
                    order = (*outer, Affine.of(number), *variables(own.indices))
                    parallel = [n for n, (_, _, is_free) in enumerate(axes) if is_free]
                    definitions[part] = replace(
                        own, order=order, parallel=(*parallel, *range(len(outer) + 1, len(order)))
                    )

        place(self.nest.parts, [])
        return replace(
            self.nest.system,
            definitions=tuple(definitions),
            storage=tuple(map(self._storage, self.lifetimes)),
        )

    def _storage(self, name: str) -> Storage:
        rows = [axis for batch in self.nest.batches for axis in batch.rows]
        steps = (axis for axis in self.lifetimes[name].around if not any(axis is row for row in rows))
        return self._layout(name, {axis.positions[name]: Affine.of(1) for axis in steps}).storage
