"""A place within the loops of a nest of scans, and the definitions as they look from there."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sure_ir.analysis.recurrences.axes import Axis
from sure_ir.analysis.recurrences.scans import ScanNest
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import Definition, Storage
from sure_ir.targets.cpu.methods.arrays import Homes
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region

ROW, STEP, FIRST_ROW = "row%", "step%", "first row%"
"""The coordinates along the lanes and along a scan, and where a strip of rows starts."""
_LARGE = 2**20
"""Stands for a symbolic size when telling the start of a range from its end."""


@dataclass(frozen=True)
class Middles:
    """A point in the middle of the enclosing loops, at large sizes. It tells the usual case."""

    sizes: Collection[str]
    values: Mapping[str, int] = field(default_factory=dict)

    def of(self, form: Affine) -> int:
        return int(
            form.evaluate({name: self.values.get(name, _LARGE * (name in self.sizes)) for name in form.names})
        )

    def within(self, name: str, span: Range) -> Middles:
        middle = (max(map(self.of, span.starts)) + min(map(self.of, span.stops))) // 2
        return replace(self, values={**self.values, name: middle})


@dataclass(frozen=True)
class Scope:
    machine: Machine
    nest: ScanNest
    middles: Middles
    homes: Mapping[str, Storage] = field(default_factory=dict)
    values: tuple[tuple[Axis, Affine], ...] = ()
    """The coordinate along each enclosing axis."""
    strip: Range | None = None
    """The values of `ROW`, where rows go through the scans together. The first is `strip.starts[0]`."""

    def at(self, axis: Axis, value: Affine, span: Range | None = None) -> Scope:
        """`span` is the range of a loop whose index is `value`."""
        middles = self.middles.within(value.name, span) if span and value.name else self.middles
        return replace(self, values=(*self.values, (axis, value)), middles=middles)

    def with_strip_at(self, first: Affine) -> Scope:
        homes = {
            name: replace(home, cell=tuple(form.substitute({FIRST_ROW: first}) for form in home.cell))
            for name, home in self.homes.items()
        }
        return replace(self, homes=homes)

    def in_strip(self, axis: Axis, span: Range, first: Affine, size: int) -> Scope:
        strip = Range(ROW, (first,), (first + size,))
        return replace(self.at(axis, Affine.of(ROW), span), strip=strip)

    def assignment(self, position: int, definition: Definition | None = None) -> Definition:
        """The points here of the definition at `position`, or of a changed copy of it, as an assignment."""
        return self.placed(
            position, Homes(self.homes).assignment(definition or self.nest.flow.definitions[position])
        )

    def placed(self, position: int, definition: Definition) -> Definition:
        """Its indices are those that no axis has taken, and last `ROW` if there is a strip."""
        forms = [axis.coordinates[position] for axis, _ in self.values]
        for number, (_, value) in enumerate(self.values):
            form = forms[number]
            solvable = (
                n for n in definition.indices if abs(form.coefficient(n)) == 1 and not form.divides(n)
            )
            if (name := next(solvable, None)) is None:
                pinned = Domain.where(Constraint(form - value, is_equality=True))
                definition = replace(definition, domain=definition.domain & pinned)
                continue
            solved = {name: Affine.of(name) + (value - form) * form.coefficient(name)}
            others = tuple(index for index in definition.indices if index != name)
            definition = replace(definition.substitute(solved), indices=others)
            forms = [each.substitute(solved) for each in forms]
        if self.strip is None:
            return definition
        domain = definition.domain & Domain.where(*self.strip.constraints)
        return replace(definition, indices=(*definition.indices, ROW), domain=domain)

    def region(self, members: Iterable[int], axes: Sequence[Axis], names: Sequence[str]) -> Region:
        """The coordinates along `axes`, under `names`, at which some of the definitions have points here."""
        scope = replace(self, values=(*self.values, *zip(axes, map(Affine.of, names), strict=True)))
        pieces: list[Conjunction] = []
        for position in members:
            placed = scope.placed(position, self.nest.flow.definitions[position])
            pieces += Region(self.machine, (*names, *placed.indices), placed.domain).shadow(names).pieces
        return Region(self.machine, names, Domain(tuple(dict.fromkeys(pieces))))
