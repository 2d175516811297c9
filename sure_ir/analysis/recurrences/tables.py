"""Tables whose entries reduce along their own row and column, such as RNA folding or a matrix chain."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.optima import minimum
from sure_ir.analysis.recurrences.factorisations import Cycle, plain_reductions, reducing_cycle
from sure_ir.analysis.recurrences.scans import in_order
from sure_ir.analysis.sets import DIM, PARAM, Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint
from sure_ir.dialects.model import Definition, System


@dataclass(frozen=True)
class Split:
    """A reduction whose every tap of the table runs either down a column or along a row."""

    node: ex.Reduce
    row: Affine | None
    """The latest row that a step reads down a column. It is always before the entry's own."""
    column: Affine
    """The latest column that a step reads along a row."""


@dataclass(frozen=True)
class Table:
    """No entry reads a later row or a later column, so it may be filled in tiles of any size."""

    system: System
    cycle: Cycle
    signs: tuple[int, int]
    """Whether rows and columns count up or down the two indices."""
    order: Sequence[int]
    """The stepped definitions, as they run at one entry."""
    splits: Mapping[int, Sequence[Split]]

    def place(self, point: Sequence[Affine]) -> Forms:
        """The row and the column."""
        return tuple(form * sign for form, sign in zip(point, self.signs, strict=True))


def find_table(system: System) -> Table | None:
    flow = Dataflow(system)
    cycle = reducing_cycle(flow)
    if cycle is None or any(len(flow.definitions[n].indices) != 2 for n in cycle.stepped):
        return None
    edges = [edge for edge in flow.flows if edge.source in cycle.stepped and edge.sink in cycle.stepped]
    distances = [(own := edge.relation.deltas()).project_out(PARAM, 0, own.dim(PARAM)) for edge in edges]
    at_once = [
        (edge.source, edge.sink)
        for edge, own in zip(edges, distances, strict=True)
        if not own.fix_val(DIM, 0, 0).fix_val(DIM, 1, 0).is_empty()
    ]
    if (order := in_order(flow.definitions, cycle.stepped, at_once)) is None:
        return None
    for signs in product((1, -1), (1, -1)):
        if all(
            not minimum(own if sign > 0 else own.neg(), n).is_neg()
            for own in distances
            for n, sign in enumerate(signs)
        ):
            splits = {n: list(_splits(flow, cycle, flow.definitions[n], signs)) for n in order}
            return Table(system, cycle, signs, order, splits) if any(splits.values()) else None
    return None


def _splits(flow: Dataflow, cycle: Cycle, definition: Definition, signs: tuple[int, int]) -> Iterator[Split]:
    own_row = Affine.of(definition.indices[0]) * signs[0]
    for node in plain_reductions(definition.body):
        taps = [tap for tap in ex.taps(node.step) if tap.source in cycle.variables]
        rows, columns = (
            [tap.indices[n] * signs[n] for tap in taps if node.axis in tap.indices[n].names] for n in (0, 1)
        )
        is_aligned = all(sum(node.axis in form.names for form in tap.indices) == 1 for tap in taps)
        if not (
            columns
            and node.is_innermost
            and is_aligned
            and _are_shifts(rows, node.axis)
            and _are_shifts(columns, node.axis)
        ):
            continue
        row, column = (max(forms, key=lambda form: form.constant, default=None) for forms in (rows, columns))
        steps = Place.of(flow.polyhedra, definition).steps(node)[1]
        if column is not None and (row is None or steps.implies(Constraint(own_row - row - 1))):
            yield Split(node, row, column)


def _are_shifts(forms: Sequence[Affine], axis: str) -> bool:
    """Whether all are the axis or its negative, give or take a constant."""
    return all(
        len(form.terms) == 1 and abs(form.coefficient(axis)) == 1 and form.terms == forms[0].terms
        for form in forms
    )
