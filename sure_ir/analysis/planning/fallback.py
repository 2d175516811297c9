"""isl's scheduler, for recurrences that no loop over one of the user's indices can run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.sets import IN, OUT, is_shift, schedule_under
from sure_ir.dialects.affine import Affine


def outer_rows(
    flow: Dataflow, members: Sequence[int], edges: Sequence[Dependence]
) -> dict[int, list[Affine]] | None:
    """Rows for the loops that a cycle of definitions must share, or None if there are none."""
    return _scheduled_rows(flow, {member: flow.points[member] for member in members}, edges)


def uniform_rows(
    flow: Dataflow, members: Sequence[int], edges: Sequence[Dependence]
) -> dict[int, list[Affine]] | None:
    """Outer rows for a cycle of shifts that would hold on any domain, or None.

    These have one slope for all members. Shown a thin domain, isl gives each member a steep slope of its
    own, and the loops that merge them have thousands of cases.
    """
    if not all(is_shift(edge.relation) for edge in edges):
        return None
    everywhere = {member: isl.Set.universe(flow.points[member].get_space()) for member in members}
    shifts = [replace(edge, relation=_shift_everywhere(edge.relation)) for edge in edges]
    return _scheduled_rows(flow, everywhere, shifts)


def _shift_everywhere(shift: isl.Map) -> isl.Map:
    distance = shift.reset_tuple_id(IN).reset_tuple_id(OUT).deltas()
    return isl.Set.from_basic_set(distance.affine_hull()).translation()


def _scheduled_rows(
    flow: Dataflow, points: Mapping[int, isl.Set], edges: Sequence[Dependence]
) -> dict[int, list[Affine]] | None:
    sets = (isl.UnionSet.from_set(own.set_tuple_name(f"S{member}")) for member, own in points.items())
    maps = (
        isl.UnionMap.from_map(e.relation.set_tuple_name(IN, f"S{e.source}").set_tuple_name(OUT, f"S{e.sink}"))
        for e in edges
    )
    constraints = isl.ScheduleConstraints.on_domain(reduce(isl.UnionSet.union, sets))
    dependences = reduce(isl.UnionMap.union, maps)
    constraints = constraints.set_context(flow.polyhedra.context).set_validity(dependences)
    if (schedule := schedule_under(constraints)) is None:
        return None
    node = schedule.get_root().child(0)
    if not _is_band(node):
        return None
    while _is_band(node):
        node = node.child(0)
    rows: dict[int, list[Affine]] = {}

    def add(function: isl.PwMultiAff) -> None:
        member = int(str(function.get_tuple_name(IN))[1:])
        forms = function.as_map().reset_tuple_id(IN)
        indices = flow.definitions[member].indices
        rows[member] = list(flow.polyhedra.pieces(forms, indices)[0][1])

    node.get_prefix_schedule_union_pw_multi_aff().foreach_pw_multi_aff(add)
    return rows


def _is_band(node: isl.ScheduleNode) -> bool:
    return isl.schedule_node_type(node.get_type()) == isl.schedule_node_type.band
