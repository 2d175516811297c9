"""Finding the loops of a plan whose iterations are independent."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.planning.folding import cell_count
from sure_ir.analysis.planning.storage import fold_storage, footprint
from sure_ir.analysis.sets import DIM, EffortError, bounded
from sure_ir.dialects.model import System

_SPARE_CELLS = 2**18
_MOST_DEFINITIONS = 50
"""Folding is quadratic in them, and this would fold twice more."""


def with_parallel_loops(planned: System) -> System:
    """Mark the loops that carry no dependence, if giving their iterations cells of their own costs little."""
    if len(planned.definitions) > _MOST_DEFINITIONS:
        return planned
    allowed = 2 * footprint(planned) + sum(cell_count(t.extents) for t in planned.outputs) + _SPARE_CELLS
    with suppress(EffortError), bounded("find parallel loops in", planned.location):
        flow = Dataflow(planned)
        free = _free_positions(flow)
        for marks in dict.fromkeys((free, tuple(positions[-1:] for positions in free))):
            if any(marks):
                pairs = zip(planned.definitions, marks, strict=True)
                marked = replace(planned, definitions=tuple(replace(d, parallel=own) for d, own in pairs))
                if footprint(folded := fold_storage(marked, flow)) <= allowed:
                    return folded
    return planned


def _free_positions(flow: Dataflow) -> tuple[tuple[int, ...], ...]:
    orders = [definition.order or () for definition in flow.definitions]
    carried: list[set[int]] = [set() for _ in orders]
    for edge in flow.dependences:
        earlier, later = (flow.map(n, orders[n]) for n in (edge.source, edge.sink))
        distances = edge.relation.apply_domain(earlier).apply_range(later).deltas()
        for position in range(distances.dim(DIM)):
            tied = distances.fix_val(DIM, position, 0)
            if not distances.is_subset(tied):
                carried[edge.source].add(position)
                carried[edge.sink].add(position)
            distances = tied
    return tuple(
        tuple(n for n, form in enumerate(order) if n not in own and not form.is_constant)
        for order, own in zip(orders, carried, strict=True)
    )
