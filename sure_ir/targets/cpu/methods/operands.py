"""A reduction seen as a product: what varies with the columns of a register tile, and what with its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import storage_order
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import Sum, grouped
from sure_ir.targets.cpu.methods.structure import outermost_reductions, steers_linearly, work_of


@dataclass(frozen=True)
class Operand:
    """A part of a step that varies with the columns but not with the rows, or the other way round."""

    value: ex.Expr
    around: tuple[ex.Reduce, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(level.axis for level in self.around)

    def indices(self, definition: Definition) -> list[str]:
        """What it varies with, outermost first."""
        return [name for name in (*definition.indices, *self.axes) if name in self.value.names]

    def domain(self, definition: Definition) -> Domain:
        """Over the indices and the axes."""
        domain = definition.domain
        for level in self.around:
            domain &= level.range
        return domain

    def substitute(self, values: Mapping[str, Affine]) -> Operand:
        """The values may not mention an axis."""

        def bounded(level: ex.Reduce) -> ex.Reduce:
            starts, stops = (
                tuple(b.substitute(values) for b in ends) for ends in (level.starts, level.stops)
            )
            return replace(level, starts=starts, stops=stops)

        return Operand(ex.substitute(self.value, values), tuple(map(bounded, self.around)))

    def region(self, machine: Machine, definition: Definition) -> Region:
        return Region(machine, (*definition.indices, *self.axes), self.domain(definition))


@dataclass(frozen=True)
class Product:
    definition: Definition
    column: str
    row: str
    written: ex.Reduce
    """As it stands in the body."""
    reduction: ex.Reduce
    """The same, with its factors grouped and its levels sorted as far as that is allowed."""
    columns: Sequence[Operand]

    @staticmethod
    def of(definition: Definition, column: str, row: str, fast_math: bool) -> Product:
        written = heaviest_reduction(definition)
        reduction = _regrouped(written, definition, column, row, fast_math)
        if any(column in node.bound_names for node in ex.walk(reduction) if isinstance(node, ex.Reduce)):
            raise UnsuitableError(f"the range of its reduction depends on '{column}'")
        columns = _operands(reduction, column, row)
        if not columns or row not in reduction.step.names or not steers_linearly(reduction, row):
            raise UnsuitableError(f"its terms are no product of what varies with '{row}' and with '{column}'")
        return Product(definition, column, row, written, reduction, columns)

    @cached_property
    def rows(self) -> Sequence[Operand]:
        """The operands on the side of the rows that change from step to step."""
        found = _operands(self.reduction, self.row, self.column)
        return [o for o in found if ex.reads(o.value) and not o.value.names.isdisjoint(o.axes)]

    @cached_property
    def batch(self) -> list[str]:
        """The other indices that the packed operands vary with."""
        others = (name for name in storage_order(self.definition) if name not in (self.column, self.row))
        return [name for name in others if any(name in operand.value.names for operand in self.columns)]

    @cached_property
    def sharing(self) -> list[str]:
        """The indices whose points share the packed operands, with the row last."""
        taken = (self.column, self.row, *self.batch)
        return [*(name for name in storage_order(self.definition) if name not in taken), self.row]

    def with_convex_rows(self, machine: Machine) -> Product:
        """Every row that a tile takes must be one of the definition's, or its reads could lie outside."""
        definition = self.definition
        forms = [constraint.value for constraint in definition.domain.constraints()]
        if all(form.is_linear for form in forms):
            region = Region(machine, definition.indices, definition.domain)
            rows = region.shadow([name for name in definition.indices if name != self.column])
            if len(rows.pieces) == 1 and all(c.value.is_linear for c in rows.constraints()):
                return replace(self, definition=replace(definition, domain=definition.domain & rows))
        raise UnsuitableError("its points have gaps between them")


def heaviest_reduction(definition: Definition) -> ex.Reduce:
    reductions = outermost_reductions(definition.body)
    if not reductions:
        raise UnsuitableError("it has no reduction that every point takes")
    return max(reductions, key=work_of)


def with_reads(root: ex.Expr, operands: Sequence[Operand], reads: Sequence[ex.Read]) -> ex.Expr:
    """`root` with each operand, the largest first, replaced by its read."""
    done: dict[ex.Expr, ex.Expr] = {
        operand.value: read for operand, read in zip(operands, reads, strict=True)
    }
    for node in ex.walk(root):
        if node not in done:
            done[node] = node.with_children(tuple(done[child] for child in node.children))
    return done[root]


def _operands(node: ex.Reduce, own: str, other: str) -> list[Operand]:
    """Nothing unless `own` enters the steps through these alone, which are always evaluated."""
    found: dict[Operand, None] = {}
    seen: set[tuple[ex.Expr, int]] = set()

    def visit(part: ex.Expr, around: tuple[ex.Reduce, ...]) -> bool:
        if own not in part.names or (part, id(around)) in seen:
            return True
        seen.add((part, id(around)))
        if other not in part.names and not any(name.startswith("@") for name in part.names):
            found[Operand(part, around)] = None
            return part.type != "i1"
        if isinstance(part, ex.Reduce):
            is_distinct = all(level.axis != part.axis for level in around)
            return is_distinct and visit(part.seed, around) and visit(part.step, (*around, part))
        return isinstance(part, ex.Apply) and all(visit(operand, around) for operand in part.operands)

    is_separable = visit(node.step, (node,))
    is_unique = len({operand.value for operand in found}) == len(found)
    return list(found) if is_separable and is_unique else []


def _regrouped(node: ex.Reduce, definition: Definition, column: str, row: str, fast_math: bool) -> ex.Reduce:
    """One accumulator, and with fast math a term that is a row's factor times a column's."""
    nest = Sum.of(node, fast_math)
    if nest is None or not nest.is_free(fast_math):
        return node
    packed_with = {
        name
        for read in ex.reads(nest.term)
        if column in read.names and row not in read.names
        for name in read.names
    }
    term = grouped(nest.term, (set(definition.indices) - packed_with) | {row}) if fast_math else nest.term
    return replace(nest, term=term).following([read for read in ex.reads(term) if row in read.names]).built()
