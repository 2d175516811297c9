"""What the tiles of a contraction prefetch for the next tile of rows.

Its rows are short runs far apart, which end before a hardware prefetcher has caught up with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.structure import plain_reads, trips
from sure_ir.targets.cpu.methods.transfers import stride_of

_ROWS_FOR_A_STEP = 2
"""More prefetches would compete with the loads."""


def far_rows(machine: Machine, reads: Iterable[ex.Read], row: str, along: str) -> list[ex.Read]:
    """The reads of large arrays that take one run of memory for each row."""
    return [
        read
        for read in dict.fromkeys(reads)
        if stride_of(read.indices, row) is None
        and stride_of(read.indices, along) in (1, -1)
        and not 0 < machine.arrays[read.source].known_bytes <= machine.target.l2_bytes // 4
    ]


def operands_ahead(
    machine: Machine, node: ex.Reduce, row: str, rows: int, panel: Affine, panels: int, steps: int
) -> Iterator[ex.Read]:
    """For each `steps` steps of the tile of one `panel`. Together the `panels` fetch all the next rows."""
    while isinstance(node.step, ex.Reduce):
        node = node.step
    if trips(node) < machine.target.prefetching_steps:
        return  # each short loop would fetch the same lines again
    share = min(-(-rows // panels), _ROWS_FOR_A_STEP * steps)
    for read in far_rows(machine, plain_reads(node.step), row, node.axis):
        for n in range(share):
            yield read.substitute({row: Affine.of(row) + rows + (panel * share + n) % rows})


def lines_ahead(
    machine: Machine, reads: Iterable[ex.Read], row: str, rows: int, column: str, columns: int
) -> Iterator[ex.Read]:
    """An element in each cache line that the tile below this one has of these arrays."""
    for read in far_rows(machine, reads, row, column):
        line = machine.target.line_bytes // ex.ELEMENT_BYTES[read.type]
        for n in range(rows):
            for first in range(0, columns, line):
                yield read.substitute({row: Affine.of(row) + rows + n, column: Affine.of(column) + first})
