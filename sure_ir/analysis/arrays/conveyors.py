"""How words travel between the edge of an array and the cells that take or give them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, product

import islpy as isl

from sure_ir.analysis.arrays.slots import Slots
from sure_ir.analysis.sets import DIM, OUT
from sure_ir.dialects.affine import Affine, Domain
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
        gaps = _values(at_edge.apply_range(at_edge.reverse()).deltas_map(), axis) - {0}
        # Two cells whose words would meet at the edge must be on different chains.
        yield Conveyor(axis, from_last, next(n for n in count(1) if all(gap % n for gap in gaps)))


def _values(relation: isl.Map, position: int) -> set[int]:
    after = relation.dim(OUT) - position - 1
    values: set[int] = set()
    only = relation.project_out(OUT, position + 1, after).project_out(OUT, 0, position).range()
    only.foreach_point(lambda point: values.add(point.get_coordinate_val(DIM, 0).to_python()))
    return values
