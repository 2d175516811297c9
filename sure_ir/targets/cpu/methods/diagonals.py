"""Tensors that a table's wavefront crosses diagonally, with each lane in another row.

Rows a power of two long would all compete for one place in the cache. So a tile's part of the tensor is
copied row by row through a small array, whose rows do not.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.arrays import padded
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.structure import always_evaluated
from sure_ir.targets.cpu.methods.transfers import stride_of


def crosses_diagonally(assignment: Definition) -> bool:
    """For an assignment over time and one index of space."""
    return bool(_diagonal_reads(assignment)) or _is_diagonal(assignment.subscripts, assignment)


def _diagonal_reads(assignment: Definition) -> list[ex.Read]:
    reads = (node for node in always_evaluated(assignment.body) if isinstance(node, ex.Read))
    return [read for read in reads if _is_diagonal(read.indices, assignment)]


def _is_diagonal(subscripts: Forms, assignment: Definition) -> bool:
    time, row = assignment.indices
    is_thin = any(constraint.is_equality for constraint in assignment.domain.constraints())
    return not is_thin and stride_of(subscripts, row) is None and stride_of(subscripts, time) in (1, -1)


@contextmanager
def through_copies(
    machine: Machine,
    assignments: Sequence[Definition],
    tiles: Sequence[Domain],
    box: Mapping[str, tuple[Affine, int]],
) -> Iterator[list[Definition]]:
    """Gives the assignments as the enclosed ops should run them, each on its part of one tile.

    `box` holds the first value and the extent of the row and of time, in that order, around the tile.
    """
    cell = tuple(Affine.of(name) - first for name, (first, _) in box.items())
    rows, steps = (Affine.of(extent) for _, extent in box.values())
    with ExitStack() as arrays:

        def new_copy(element: str) -> ex.Read:
            array = arrays.enter_context(
                machine.scratch("diagonals", element, (rows, padded(steps, element)))
            )
            return ex.Read(array, cell, type=element)

        changed, afterwards = [], []
        for assignment, tile in zip(assignments, tiles, strict=True):
            part = replace(assignment, domain=assignment.domain & tile)
            for read in _diagonal_reads(assignment):
                copy = new_copy(read.type)
                build_pointwise(machine, replace(part, target=copy.source, subscripts=cell, body=read))
                assignment = replace(assignment, body=replaced(assignment.body, read, copy))
            if _is_diagonal(assignment.subscripts, assignment):
                afterwards.append(replace(part, body=(copy := new_copy(assignment.body.type))))
                assignment = replace(assignment, target=copy.source, subscripts=cell)
            changed.append(assignment)
        yield changed
        for store in afterwards:
            build_pointwise(machine, store)
