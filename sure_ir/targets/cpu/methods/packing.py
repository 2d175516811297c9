"""The operand of a contraction that a register tile loads as vectors, laid out in the order of its loads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import enclosing
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.ranges import Region

PANEL, COLUMN = "panel%", "column%"
_USES_WORTH_WIDENING = 4


@dataclass(frozen=True)
class Operand:
    """A part of a step that varies with the columns but not with the rows."""

    value: ex.Expr
    around: tuple[ex.Reduce, ...]

    def indices(self, definition: Definition, column: str) -> list[str]:
        """What it varies with besides the column, outermost first."""
        names = (*definition.indices, *(level.axis for level in self.around))
        return [name for name in names if name in self.value.names and name != column]

    def region(self, machine: Machine, definition: Definition) -> Region:
        domain = definition.domain
        for level in self.around:
            domain &= level.range
        return Region(machine, (*definition.indices, *(level.axis for level in self.around)), domain)


def operands_of(node: ex.Reduce, column: str, row: str) -> list[Operand] | None:
    """None unless the column enters the steps through these alone, which are always evaluated."""
    found: dict[Operand, None] = {}
    seen: set[tuple[ex.Expr, int]] = set()

    def visit(part: ex.Expr, around: tuple[ex.Reduce, ...]) -> bool:
        if column not in part.names or (part, id(around)) in seen:
            return True
        seen.add((part, id(around)))
        if row not in part.names and not any(name.startswith("@") for name in part.names):
            found[Operand(part, around)] = None
            return part.type != "i1"
        if isinstance(part, ex.Reduce):
            is_distinct = all(level.axis != part.axis for level in around)
            return (
                is_distinct
                and column not in part.bound_names
                and visit(part.seed, around)
                and visit(part.step, (*around, part))
            )
        return isinstance(part, ex.Apply) and all(visit(operand, around) for operand in part.operands)

    is_separable = column not in node.bound_names and visit(node.step, (node,))
    is_unique = len({operand.value for operand in found}) == len(found)
    return list(found) if is_separable and is_unique and found else None


def repeats_little(machine: Machine, operand: Operand, count: float) -> bool:
    """Whether `count` packed values are few more than the arrays that they come from hold.

    A window over an image would be written out once for each tap.
    """
    shapes = [machine.arrays[read.source].extents for read in ex.reads(operand.value)]
    if any(not extent.is_constant for shape in shapes for extent in shape):
        return all(len(index.names) <= 1 for read in ex.reads(operand.value) for index in read.indices)
    return count <= 2 * sum(prod(extent.constant for extent in shape) for shape in shapes)


@contextmanager
def packed(
    machine: Machine, definition: Definition, operand: Operand, column: str, columns: Forms, size: int
) -> Iterator[ex.Read]:
    """Pack the operand in panels of `size` of the `columns`, a start and a stop. Gives its `Read`."""
    region, names = operand.region(machine, definition), operand.indices(definition, column)
    boxes = [enclosing(region.bounds(name)) for name in names]
    first, stop = columns
    extents = ((stop - first + size - 1) // size, *(end - start for start, end in boxes), Affine.of(size))
    cell = (
        Affine.of(PANEL),
        *(Affine.of(n) - start for n, (start, _) in zip(names, boxes, strict=True)),
        Affine.of(COLUMN),
    )
    position = first + Affine.of(PANEL) * size + Affine.of(COLUMN)
    within = Domain.box(variables([COLUMN]), [Affine.of(size)])
    element = operand.value.type
    with machine.scratch("packed", element, extents, is_packed=True) as array:
        packing = replace(definition, target=array, indices=(PANEL, *names, COLUMN), subscripts=cell)
        # Stale values in the spare lanes could be subnormal, which some processors multiply very slowly.
        spare = Domain.box(cell, extents) & Domain.where(Constraint(position - stop))
        build_pointwise(machine, replace(packing, domain=spare, body=ex.Const(0, type=element)))
        used = replace(packing, domain=region.shadow([*names, column]), body=operand.value).substitute(
            {column: position}
        )
        build_pointwise(machine, replace(used, domain=used.domain & within))
        yield ex.Read(array, cell, type=element)


def with_reads(root: ex.Expr, operands: Sequence[Operand], reads: Sequence[ex.Read]) -> ex.Expr:
    """`root` with each operand, the largest first, replaced by its read."""
    done: dict[ex.Expr, ex.Expr] = {
        operand.value: read for operand, read in zip(operands, reads, strict=True)
    }
    for node in ex.walk(root):
        if node not in done:
            done[node] = node.with_children(tuple(done[child] for child in node.children))
    return done[root]


@contextmanager
def widened(machine: Machine, step: ex.Expr, work: int) -> Iterator[ex.Expr]:
    """`step` reading f32 copies of its 16-bit arrays, where converting each use would cost far more."""
    copies: dict[str, str] = {}
    with ExitStack() as arrays:
        for name in dict.fromkeys(read.source for read in ex.reads(step)):
            source = machine.arrays[name]
            count = prod(extent.constant if extent.is_constant else work for extent in source.extents)
            if source.element != ex.computed_as(source.element) and count * _USES_WORTH_WIDENING <= work:
                copies[name] = arrays.enter_context(machine.scratch("widened", "f32", source.extents))
                indices = tuple(f"element{n}%" for n in range(len(source.extents)))
                cell = variables(indices)
                value = ex.convert(ex.Read(name, cell, type=source.element), "f32")
                domain = Domain.box(cell, source.extents)
                build_pointwise(
                    machine,
                    Definition(
                        "output", copies[name], indices, domain, value, cell, location=machine.location
                    ),
                )

        def from_copy(node: ex.Expr) -> ex.Expr:
            read = node.operands[0] if isinstance(node, ex.Apply) and node.op == "convert" else None
            if isinstance(read, ex.Read) and read.source in copies:
                return ex.convert(replace(read, source=copies[read.source], type="f32"), node.type)
            return node

        yield ex.rewrite(step, from_copy)
