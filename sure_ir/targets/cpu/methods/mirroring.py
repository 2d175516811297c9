"""Reversed copies of the sequences that the diagonals of a table read backwards.

Each element is read once for every row of the table, so turning it round once saves a shuffle at each read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.transfers import stride_of


@contextmanager
def mirrored_reads(
    machine: Machine, definitions: Sequence[Definition], lane: str
) -> Iterator[list[Definition]]:
    """Gives the definitions with every such read along `lane` running forwards, through a copy."""
    written, rank = {own.target for own in definitions}, len(definitions[0].indices)
    backwards = [
        read
        for read in ex.reads(*(own.body for own in definitions))
        if read.source not in written and 0 < len(read.indices) < rank and stride_of(read.indices, lane) == -1
    ]
    with ExitStack() as arrays:
        copies = {}
        for source in dict.fromkeys(read.source for read in backwards):
            array = machine.arrays[source]
            copies[source] = arrays.enter_context(machine.scratch("mirrored", array.element, array.extents))
            names = tuple(f"cell{n}%" for n in range(len(array.extents)))
            cell = variables(names)
            body = _mirrored(machine, ex.Read(source, cell, type=array.element), source)
            copy = Definition("output", copies[source], names, Domain.box(cell, array.extents), body, cell)
            build_pointwise(machine, replace(copy, location=definitions[0].location))
        reads: dict[ex.Expr, ex.Expr] = {r: _mirrored(machine, r, copies[r.source]) for r in backwards}
        yield [replace(d, body=ex.rewrite(d.body, lambda node: reads.get(node, node))) for d in definitions]


def _mirrored(machine: Machine, read: ex.Read, source: str) -> ex.Read:
    *row, last = read.indices
    return replace(read, source=source, indices=(*row, machine.arrays[source].extents[-1] - 1 - last))
