"""Rows for one loop. A definition's row says in which iteration each of its points runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.planning.freedom import Freedom
from sure_ir.analysis.sets import IN, OUT, Forms
from sure_ir.dialects.affine import Affine

Rows = dict[int, Affine]
"""A row for each of some definitions, by position."""


def span(values: isl.Set, position: int = 0) -> tuple[float, float]:
    """The least and the greatest coordinate at any size, which may be infinite."""
    least, greatest = minimum(values, position), maximum(values, position)
    return (
        least.to_python() if least.is_int() else -math.inf,
        greatest.to_python() if greatest.is_int() else math.inf,
    )


def distances(flow: Dataflow, edge: Dependence, rows: Mapping[int, Affine]) -> tuple[float, float]:
    """By how many iterations the sink follows the source, at least and at most."""
    source, sink = (flow.map(end, (rows[end],)) for end in (edge.source, edge.sink))
    return span(edge.relation.apply_domain(source).apply_range(sink).deltas())


def backward_pairs(flow: Dataflow, edge: Dependence, rows: Mapping[int, Affine]) -> isl.Map:
    """The pairs of `edge` whose sink would run in an earlier iteration than their source."""
    source, sink = (flow.map(end, (rows[end],)) for end in (edge.source, edge.sink))
    return edge.relation.intersect(source.lex_gt_map(sink))


def runs_forward(flow: Dataflow, edges: Iterable[Dependence], rows: Mapping[int, Affine]) -> bool:
    return all(backward_pairs(flow, edge, rows).is_empty() for edge in edges)


def uncarried(flow: Dataflow, edges: Iterable[Dependence], rows: Rows) -> list[Dependence]:
    """What is left of `edges` within one iteration."""
    left = []
    for edge in edges:
        source, sink = (flow.map(end, (rows[end],)) for end in (edge.source, edge.sink))
        relation = edge.relation.intersect(source.apply_range(sink.reverse()))
        if not relation.is_empty():
            left.append(replace(edge, relation=relation))
    return left


def never_later(flow: Dataflow, first: tuple[int, Forms], second: tuple[int, Forms]) -> bool:
    """Of two definitions with their rows: whether, where all other rows agree, the last row of the
    first never exceeds that of the second."""
    pairs = isl.Map.from_domain_and_range(flow.image(*first).range(), flow.image(*second).range())
    last = len(first[1]) - 1
    for position in range(last):
        pairs = pairs.equate(IN, position, OUT, position)
    return pairs.order_gt(IN, last, OUT, last).is_empty()


def fit(
    flow: Dataflow,
    member: int,
    edges: Sequence[Dependence],
    rows: Mapping[int, Affine],
    natural: Affine | None,
    freedom: Freedom,
) -> Affine | None:
    """A row for `member` that keeps its `edges` with itself and with the definitions that have `rows`.

    `natural` is the row that follows the loop's index. Failing that, each point runs as soon as its
    operands are there, or just before it is needed.
    """
    edges = [edge for edge in edges if all(end == member or end in rows for end in (edge.source, edge.sink))]
    ends = {end: rows[end] for edge in edges for end in (edge.source, edge.sink) if end != member}
    crossing = [edge for edge in edges if edge.source != edge.sink]

    def candidates() -> Iterator[Affine]:
        if natural is not None and freedom.moves(natural):
            yield natural + _shift(flow, member, crossing, ends | {member: natural})
        yield from sorted(_tight_rows(flow, member, crossing, ends), key=lambda row: not freedom.moves(row))
        if natural is not None:
            yield natural

    return next((row for row in candidates() if runs_forward(flow, edges, ends | {member: row})), None)


def _shift(flow: Dataflow, member: int, edges: Iterable[Dependence], rows: Rows) -> int:
    """What to add to the row of `member` so that no dependence of constant distance runs backward."""
    shifts = [0]
    for edge in edges:
        least, greatest = distances(flow, edge, rows)
        if least == greatest < 0:
            shifts.append(int(least if edge.source == member else -least))
    return max(shifts, key=abs)


def _tight_rows(flow: Dataflow, member: int, edges: Sequence[Dependence], rows: Rows) -> list[Affine]:
    """The pieces of the iteration of each point's last operand, and of its first use."""
    operands = [
        edge.relation.reverse().apply_range(flow.map(edge.source, (rows[edge.source],)))
        for edge in edges
        if edge.sink == member
    ]
    uses = [
        edge.relation.apply_range(flow.map(edge.sink, (rows[edge.sink],)))
        for edge in edges
        if edge.source == member
    ]
    extremes = [reduce(isl.Map.union, operands).coalesce().lexmax()] if operands else []
    extremes += [reduce(isl.Map.union, uses).coalesce().lexmin()] if uses else []
    indices = flow.definitions[member].indices
    pieces = (piece for extreme in extremes for piece in flow.polyhedra.pieces(extreme, indices))
    return list(dict.fromkeys(row for _, (row,) in pieces))
