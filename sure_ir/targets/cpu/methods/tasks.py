"""Sharing a box of independent points among threads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

from xdsl.dialects import arith

from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range

TASK_CYCLES = 20_000
"""The least work that repays handing a task to another thread."""
ENOUGH_TASKS = 64


def task_sizes(
    order: Sequence[str], extents: Mapping[str, int], units: Mapping[str, int], cycles: float
) -> dict[str, int]:
    """How many values of each outer index one task takes, a multiple of its unit. Nothing for small work."""
    wanted = min(ENOUGH_TASKS, int(cycles / TASK_CYCLES))
    sizes: dict[str, int] = {}
    for name in order:
        if wanted < 2:
            break
        unit = units.get(name, 1)
        count = -(-extents[name] // unit)
        if count > 1:
            sizes[name] = unit * -(-count // min(count, wanted))
            wanted //= count
    return sizes


@contextmanager
def tasks(machine: Machine, parts: Sequence[tuple[Range, int]]) -> Iterator[dict[str, Affine]]:
    """Run the enclosed ops for each block of the given size along each range. Gives the block's corner."""
    if not parts:
        yield {}
        return
    firsts = [machine.greatest(span.starts) for span, _ in parts]
    lengths = [machine.least(span.stops) - first for (span, _), first in zip(parts, firsts, strict=True)]
    counts = [(length + size - 1) // size for length, (_, size) in zip(lengths, parts, strict=True)]
    factors = [machine.maximum([count, Affine()]) for count in counts]
    total = machine.constant(prod(max(0, count.constant) for count in counts if count.is_constant))
    for count, factor in zip(counts, factors, strict=True):
        total = total if count.is_constant else machine.value(arith.MuliOp(total, factor))
    with machine.threads(total) as number:
        corner = {}
        blocks = list(zip(parts, firsts, counts, factors, strict=True))
        for (span, size), first, count, factor in reversed(blocks):
            block = machine.named_index(span.name, machine.value(arith.RemUIOp(number, factor)), [count])
            number = machine.value(arith.DivUIOp(number, factor))
            corner[span.name] = first + block * size
            machine.assume_between(corner[span.name], [first], span.stops)
        yield corner
