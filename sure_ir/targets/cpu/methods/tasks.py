"""Sharing a box of independent points among threads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from math import prod

from xdsl.dialects import arith

from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Range, Region

_ONE_TASK_PENALTY = 0.1


def block_sizes(
    machine: Machine,
    order: Sequence[str],
    extents: Mapping[str, int],
    units: Mapping[str, int],
    cycles: float,
) -> dict[str, int]:
    """How many values of each outer index one task takes, a multiple of its unit. Nothing for small work."""
    target = machine.target
    wanted = 1 if machine.is_threaded else min(target.enough_tasks, int(cycles / target.task_cycles))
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


def imbalance(machine: Machine, extents: Mapping[str, int], sizes: Mapping[str, int], cycles: float) -> float:
    """A factor on the cycles of one thread, by which few tasks for much work count as a little slower."""
    if machine.is_threaded or cycles < 4 * machine.target.task_cycles:
        return 1
    return 1 + _ONE_TASK_PENALTY / prod(max(1, extents[name] / size) for name, size in sizes.items())


@contextmanager
def tasks(machine: Machine, parts: Sequence[tuple[Range, int]]) -> Iterator[dict[str, Affine]]:
    """Run the enclosed ops for each block of the given size along each range. Gives the block's corner."""
    firsts = [machine.greatest(span.starts) for span, _ in parts]
    lengths = [machine.least(span.stops) - first for (span, _), first in zip(parts, firsts, strict=True)]
    counts = [(length + size - 1) // size for length, (_, size) in zip(lengths, parts, strict=True)]
    is_serial = machine.is_threaded or all(count == Affine.of(1) for count in counts)
    with (_in_turn if is_serial else _shared)(machine, [span.name for span, _ in parts], counts) as numbers:
        corner = {}
        for (span, size), first, number in zip(parts, firsts, numbers, strict=True):
            corner[span.name] = first + number * size
            machine.assume_between(corner[span.name], [first], span.stops if number != Affine() else ())
        yield corner


@contextmanager
def _in_turn(machine: Machine, names: Sequence[str], counts: Sequence[Affine]) -> Iterator[list[Affine]]:
    with ExitStack() as loops:
        pairs = zip(names, counts, strict=True)
        yield [loops.enter_context(machine.each(name, [Affine()], [count])) for name, count in pairs]


@contextmanager
def _shared(machine: Machine, names: Sequence[str], counts: Sequence[Affine]) -> Iterator[list[Affine]]:
    factors = [machine.maximum([count, Affine()]) for count in counts]
    total = machine.constant(prod(max(0, count.constant) for count in counts if count.is_constant))
    for count, factor in zip(counts, factors, strict=True):
        total = total if count.is_constant else machine.value(arith.MuliOp(total, factor))
    with machine.threads(total) as number:
        numbers = [Affine()] * len(names)
        for n in (n for n in reversed(range(len(names))) if counts[n] != Affine.of(1)):
            numbers[n] = machine.named_index(
                names[n], machine.value(arith.RemUIOp(number, factors[n])), [counts[n]]
            )
            number = machine.value(arith.DivUIOp(number, factors[n]))
        yield numbers


def block_numbers(region: Region, sizes: Mapping[str, int]) -> tuple[Affine, ...]:
    """The block of each point, as `tasks` numbers them."""
    return tuple(number_along(region.bounds(name), size) for name, size in sizes.items())


def number_along(span: Range, size: int) -> Affine:
    """Where a range has several starts, counting from any one of them gives blocks of the same shape."""
    return (Affine.of(span.name) - span.starts[0]) // size
