"""How words travel between the edge of an array and the cells that take or give them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, product

import islpy as isl

from sure_ir.analysis.arrays.slots import Slots
from sure_ir.analysis.sets import DIM
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.array.design import Conveyor


def choose_conveyor(slots: Slots, where: isl.Set, cells: Domain, is_input: bool) -> Conveyor:
    """The one with the fewest streams, and then the fewest registers."""

    def cost(conveyor: Conveyor) -> tuple[int, int]:
        lines = slots.outline.lines(cells, conveyor)
        return len(lines), sum(max(line.values()) for line in lines)

    return min(_candidates(slots, where, is_input), key=cost)


def _candidates(slots: Slots, where: isl.Set, is_input: bool) -> Iterator[Conveyor]:
    design = slots.outline
    if len(design.axes) < 2:
        yield Conveyor(None)
    for (axis, name), from_last in product(enumerate(design.axes), (False, True)):
        distance = design.distance(Conveyor(axis, from_last))
        line = [Affine.of(other) for other in design.axes if other != name]
        at_edge = slots.map([*line, design.cycle + (-distance if is_input else distance)]).intersect_domain(
            where
        )
        moves = at_edge.apply_range(at_edge.reverse()).deltas()
        yield Conveyor(axis, from_last, _chains(slots, moves, axis))


def _chains(slots: Slots, moves: isl.Set, axis: int) -> int:
    """Two slots whose words would meet at the edge, which are one of `moves` apart, need different chains.

    Listing the gaps would take a projection, which can cost isl minutes. So each count is tried in turn.
    """
    gap, gaps = Affine.of(slots.names[axis]), set[int]()
    while True:
        chains = next(n for n in count(1) if all(known % n for known in gaps))
        shared = moves.intersect(slots.set(Domain.where(Constraint(gap - 1), Constraint(gap % chains, True))))
        if shared.is_empty():
            return chains
        gaps.add(shared.sample_point().get_coordinate_val(DIM, axis).to_python())
