"""From loop orders to isl's schedule tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby

import islpy as isl

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.sets import DIM, IN
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition

_FEW = 8
"""The most definitions in a loop that is split wherever one of them starts or stops."""


def row_at(definition: Definition, position: int) -> Affine:
    order = definition.order or ()
    return order[position] if position < len(order) else Affine()


def has_symbolic_tiles(flow: Dataflow, member: int) -> bool:
    order = flow.definitions[member].order or ()
    return bool(flow.polyhedra.symbols) and not all(row.is_linear for row in order)


def scanned_points(flow: Dataflow, member: int) -> isl.Set:
    """The points that the loops of a definition visit: its own, or more, which a guard must then leave out.

    isl takes minutes to bound tiles over symbolic sizes around a set that has `div` or `mod` of its own.
    """
    points = flow.points[member]
    has_divisions = any(piece.dim(isl.dim_type.div) for piece in points.get_basic_sets())
    return points.remove_divs() if has_divisions and has_symbolic_tiles(flow, member) else points


def boxes_around(points: isl.Set) -> isl.Set:
    """Each piece with its equalities, and with bounds that tie no index to another."""
    rank, boxes = points.dim(DIM), isl.Set.empty(points.get_space())
    for piece in points.get_basic_sets():
        box = piece.affine_hull().remove_divs()
        for axis in range(rank):
            line = piece.eliminate(DIM, 0, axis).eliminate(DIM, axis + 1, rank - axis - 1).remove_divs()
            box = box.intersect(line.drop_constraints_not_involving_dims(DIM, axis, 1))
        boxes = boxes.union(box.to_set())
    return boxes


def schedule_tree(flow: Dataflow, scanned: Mapping[int, isl.Set], position: int = 0) -> isl.Schedule:
    """The `scanned` points of definitions, each named `S` and its number, in their orders from `position` on.

    Each loop stands under a mark, whose name is its position in the orders.
    """
    members = list(scanned)
    if all(position >= len(flow.definitions[member].order or ()) for member in members):
        sets = (isl.UnionSet.from_set(points.set_tuple_name(f"S{m}")) for m, points in scanned.items())
        return _in_sequence([isl.Schedule.from_domain(points) for points in sets])
    rows = {member: row_at(flow.definitions[member], position) for member in members}
    if all(row.is_constant for row in rows.values()):
        groups = groupby(sorted(members, key=lambda member: rows[member].constant), rows.__getitem__)
        parts = ({member: scanned[member] for member in group} for _, group in groups)
        return _in_sequence([schedule_tree(flow, part, position + 1) for part in parts])
    maps = (isl.UnionMap.from_map(flow.map(m, (row,)).set_tuple_name(IN, f"S{m}")) for m, row in rows.items())
    band = isl.MultiUnionPwAff.from_union_map(reduce(isl.UnionMap.union, maps))
    node = schedule_tree(flow, scanned, position + 1).insert_partial_schedule(band).get_root().child(0)
    node = node.band_member_set_ast_loop_type(0, _loop_type([flow.definitions[m] for m in members], position))
    return node.insert_mark(isl.Id(str(position))).get_schedule()


def _loop_type(definitions: Sequence[Definition], position: int) -> isl.ast_loop_type:
    """Splitting a loop rids it of guards, but copies its body. That pays only innermost, and not in
    tiles or wavefronts, which have many kinds of edge."""
    orders = [definition.order or () for definition in definitions]
    outer = [row for order in orders for row in order[: position + 1]]
    if not all(row.is_linear for row in outer):
        return isl.ast_loop_type.atomic
    is_innermost = all(row.is_constant for order in orders for row in order[position + 1 :])
    is_plain = len(orders) <= _FEW and all(len(row.terms) <= 1 for row in outer)
    return isl.ast_loop_type.separate if is_innermost and is_plain else isl.ast_loop_type.default


def _in_sequence(parts: Sequence[isl.Schedule]) -> isl.Schedule:
    middle = len(parts) // 2
    return _in_sequence(parts[:middle]).sequence(_in_sequence(parts[middle:])) if middle else parts[0]
