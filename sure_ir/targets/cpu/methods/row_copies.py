"""An operand on the side of the rows as an array of its own: computed, widened, padded or transposed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing, padded
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.operands import Operand
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.ranges import Region


@dataclass(frozen=True)
class RowCopy:
    operand: Operand
    value: ex.Expr
    """In terms of the keys of `cell`."""
    cell: Mapping[str, Affine]
    """Each index of the copy, and what the operand has in its place."""
    solved: Mapping[str, Affine]
    """The other way round, for the names that a window has replaced."""

    @staticmethod
    def of(machine: Machine, operand: Operand, definition: Definition, row: str) -> RowCopy | None:
        """A sliding window becomes one index, so that no element is copied twice. None if that fails."""
        own, reads = operand.indices(definition), ex.reads(operand.value)
        forms = list(dict.fromkeys(form for read in reads for form in read.indices if form.names & {*own}))
        windows = {f"window{n}%": form for n, form in enumerate(forms) if len(form.names & {*own}) > 1}
        if not windows:
            names = sorted(own, key=lambda name: (name in operand.axes, name == row))
            return RowCopy(operand, operand.value, dict(zip(names, variables(names), strict=True)), {})
        solved = {}
        for window, form in windows.items():
            pivots = [name for name in own if abs(form.coefficient(name)) == 1 and not form.divides(name)]
            if not pivots or sum(pivots[-1] in other.names for other in forms) > 1:
                return None
            rest = form.substitute({pivots[-1]: Affine()})
            solved[pivots[-1]] = (Affine.of(window) - rest) * form.coefficient(pivots[-1])
        hidden = {name for form in windows.values() for name in form.names & {*own}}
        cell = {name: Affine.of(name) for name in own if name not in hidden} | windows
        places = {
            name: n for n, form in enumerate(forms) for name in cell if cell[name].names & form.names & {*own}
        }
        cell = dict(sorted(cell.items(), key=lambda item: places.get(item[0], -1)))
        copy = RowCopy(operand, ex.substitute(operand.value, solved), cell, solved)
        value = ex.rewrite(copy.value, lambda node: copy._without(machine, definition, node, hidden))
        return replace(copy, value=value) if hidden.isdisjoint(value.names) else None

    @contextmanager
    def made(self, machine: Machine, definition: Definition) -> Iterator[ex.Read]:
        names, element, region = tuple(self.cell), self.value.type, self._region(machine, definition)
        ends = [enclosing(region.bounds(name)) for name in names]
        cell = tuple(Affine.of(name) - low for name, (low, _) in zip(names, ends, strict=True))
        *outer, length = (high - low for low, high in ends)
        with machine.scratch(
            "copy", element, (*outer, length if self.solved else padded(length, element))
        ) as array:
            copy = replace(definition, target=array, indices=names, subscripts=cell, body=self.value)
            build_pointwise(machine, replace(copy, domain=region.shadow(names)))
            yield ex.Read(array, tuple(form.substitute(self.cell) for form in cell), type=element)

    def _region(self, machine: Machine, definition: Definition, within: Domain | None = None) -> Region:
        around = dict.fromkeys((*definition.indices, *self.operand.axes, *self.cell))
        domain = self.operand.domain(definition).substitute(self.solved) & (within or Domain())
        return Region(machine, [name for name in around if name not in self.solved], domain)

    def _without(self, machine: Machine, definition: Definition, node: ex.Expr, hidden: set[str]) -> ex.Expr:
        """A condition in terms of the copy's indices, if they decide it."""
        if not isinstance(node, ex.If) or hidden.isdisjoint(node.condition.names):
            return node
        inner = node.condition.names - {*definition.indices, *self.operand.axes, *self.cell}
        if any(isinstance(part, ex.Reduce) and part.axis in inner for part in ex.walk(self.value)):
            return node
        names: Sequence[str] = tuple(self.cell)
        holds, fails = (
            self._region(machine, definition, part).shadow(names)
            for part in (node.condition, node.condition.complement())
        )
        if not Region(machine, names, holds & fails).is_empty:
            return node
        polyhedra = machine.polyhedra((holds.names | fails.names) - {*names})
        either = polyhedra.set(names, Domain(holds.pieces + fails.pieces))
        return ex.choose(polyhedra.domain(polyhedra.set(names, holds), names, either), *node.children)
