"""Chooses the loops, from the outermost inwards, in the manner of Allen and Kennedy.

At each depth the definitions fall into cycles. The largest takes a loop over the first of the user's
indices that its dependences allow. Its producers and consumers join that loop where they can, so that
values are used soon after they are made; the others run before or after it. The dependences that the
loop carries are then gone, and the same is done inside it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.planning import fallback
from sure_ir.analysis.planning.freedom import Freedom
from sure_ir.analysis.planning.fusion import Component, Graph
from sure_ir.analysis.planning.rows import Rows, backward_pairs, fit, never_later, runs_forward, uncarried
from sure_ir.analysis.planning.tiling import Axis, Tiling, both_ways
from sure_ir.analysis.sets import Forms
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import System


def order_loops(
    flow: Dataflow, tile: dict[str, int] | None = None, extra: Sequence[Dependence] = ()
) -> System:
    """The system with an `order` on each definition that keeps its dependences and the `extra` ones."""
    planner = _Planner(flow, tile or {})
    planner.arrange(Graph(range(len(flow.definitions)), [*flow.dependences, *extra]))
    length = max(map(len, planner.orders), default=0)
    orders = [order + [Affine()] * (length - len(order)) for order in planner.orders]
    used = [n for n in range(length) if any(order[n] != Affine() for order in orders)] or [0]
    definitions = (
        replace(definition, order=tuple(order[n] for n in used), parallel=())
        for definition, order in zip(flow.definitions, orders, strict=True)
    )
    return replace(flow.system, definitions=tuple(definitions), storage=())


class _Planner:
    def __init__(self, flow: Dataflow, tile: dict[str, int]) -> None:
        self._flow = flow
        self.orders: list[list[Affine]] = [[] for _ in flow.definitions]
        self._outer: list[list[Affine]] = [[] for _ in flow.definitions]
        """The rows of the loops around each definition, without those over tiles."""
        self._free = [Freedom.of(d.indices, p) for d, p in zip(flow.definitions, flow.points, strict=True)]
        self._dictated = [list(definition.time or ()) for definition in flow.definitions]
        """Rows that must come next: the schedule's, or those that isl found for a cycle."""
        self._tiling = Tiling(flow, tile, self._free)

    def arrange(self, graph: Graph) -> None:
        """Put the definitions of `graph` one after another, in loops or alone."""
        count = 0
        stack = [graph]
        decided: dict[Graph, tuple[Rows, int]] = {}
        while stack:
            graph = stack.pop()
            if graph in decided:
                for member in graph.touching:
                    self.orders[member].append(Affine.of(count))
                count += 1
                self._enter(graph, *decided[graph])
            elif len(islands := self._islands(graph)) != 1:
                stack += reversed(islands)
            else:
                rows, size = self._choose(graph)
                before = graph.reached(rows, before=True)
                decided[loop := graph.part(sorted(rows))] = rows, size
                after = graph.part([member for member in graph.touching if member not in before])
                stack += [after, loop, graph.part(sorted(before - rows.keys()))]

    def _islands(self, graph: Graph) -> list[Graph]:
        if any(self._dictated[member] for member in graph.touching):
            return [graph]
        # Boundaries last, when the cells that they take are no longer read.
        return sorted(graph.islands(), key=lambda island: -self._free[self._leader(island.touching)].rank)

    def _enter(self, graph: Graph, rows: Rows, size: int) -> None:
        """Go into the loop of `rows`, which steps over tiles of `size`: 0 for a single tile."""
        if not graph.edges and not any(self._free[m].rank or self._dictated[m] for m in rows):
            return
        self._tiling.record(rows, in_band=size != 1)
        for member, row in rows.items():
            self.orders[member].append(row // size * size if size else Affine())
            if size == 1:
                self._outer[member].append(row)
                self._free[member] = self._free[member].fixing([row])
                del self._dictated[member][:1]
        self.arrange(Graph(rows, uncarried(self._flow, graph.edges, rows)) if size == 1 else graph)

    def _leader(self, members: Iterable[int]) -> int:
        return max(members, key=lambda member: (bool(self._tiling.pending(member)), self._free[member].rank))

    def _choose(self, graph: Graph) -> tuple[Rows, int]:
        """The definitions of the next loop with their rows, and the size of its tiles."""
        if any(self._dictated[member] for member in graph.touching):
            return self._follow_dictated(graph), 1
        cycles_first = sorted(graph.components, key=lambda component: not graph.within(component))
        leader = self._leader(member for component in cycles_first for member in component)
        cycle = next(component for component in graph.components if leader in component)
        edges = graph.within(cycle)
        if self._tiling.pending(leader):
            for name, axis in self._tiling.axes(leader, cycle, edges):
                if rows := self._loop(graph, cycle, leader, axis):
                    return rows, 0 if self._tiling.fits_one_tile(leader, name) else self._tiling.sizes[name]
            raise self._tiling.refusal(leader, edges)
        if not edges and not self._free[leader].rank:
            return {leader: Affine()}, 1
        first = None
        for _, axis in both_ways(self._moving_indices(leader)):
            rows = self._loop(graph, cycle, leader, axis)
            if rows and not self._stores_all(graph, rows, leader):
                return rows, 1
            first = first or rows
        if first:
            return first, 1
        self._dictate(cycle, edges)
        return self._follow_dictated(graph), 1

    def _moving_indices(self, member: int) -> list[str]:
        """Those that still vary, in the user's order."""
        freedom = self._free[member]
        names = dict.fromkeys(self._flow.system.indices + freedom.indices)
        return [name for name in names if name in freedom.indices and freedom.moves(Affine.of(name))]

    def _loop(self, graph: Graph, cycle: Component, leader: int, axis: Axis) -> Rows | None:
        """The rows of all that share the loop of `cycle` over `axis`, if its dependences allow one."""
        naturals = ((member, self._tiling.natural(member, axis)) for member in cycle)
        rows = {member: row for member, row in naturals if row is not None}
        if len(rows) < len(cycle) or not runs_forward(self._flow, graph.within(cycle), rows):
            rows = {leader: rows[leader]}
            suits_leader = runs_forward(self._flow, graph.within([leader]), rows)
            if not suits_leader or not self._place(graph, cycle, rows, axis):
                return None
        self._fuse(graph, rows, leader, axis)
        return rows

    def _place(self, graph: Graph, members: Sequence[int], rows: Rows, axis: Axis) -> bool:
        """Add rows for `members`, each next to one that has a row, or else add none."""
        waiting = [member for member in members if member not in rows]
        placed = list(waiting)
        while waiting:
            member = next(
                m for m in waiting if any(e.source in rows or e.sink in rows for e in graph.touching[m])
            )
            natural = self._tiling.natural(member, axis)
            row = fit(self._flow, member, graph.touching[member], rows, natural, self._free[member])
            if row is None:
                _forget(rows, placed)
                return False
            rows[member] = row
            waiting.remove(member)
        return True

    def _fuse(self, graph: Graph, rows: Rows, leader: int, axis: Axis) -> None:
        def with_outer(member: int) -> tuple[int, Forms]:
            return member, (*self._outer[member], rows[member])

        def is_at_edge(member: int, is_producer: bool) -> bool:
            """Whether it would run in just the first iteration, or the last, and so can be peeled."""
            first, second = (member, leader) if is_producer else (leader, member)
            is_pinned = not self._free[member].moves(rows[member])
            return is_pinned and never_later(self._flow, with_outer(first), with_outer(second))

        def admit(component: Component, is_producer: bool) -> bool:
            if not self._place(graph, component, rows, axis):
                return False
            if all(is_at_edge(member, is_producer) for member in component):
                _forget(rows, component)
            return component[0] in rows

        graph.grow(rows, admit)

    def _stores_all(self, graph: Graph, rows: Rows, leader: int) -> bool:
        """Whether about as many values enter or leave the loop as it computes."""
        for edge in graph.edges:
            if edge.is_flow and (edge.source in rows) != (edge.sink in rows):
                values = Freedom.of(self._flow.definitions[edge.source].indices, edge.relation.domain())
                if values.fixing(self._outer[edge.source]).rank >= self._free[leader].rank:
                    return True
        return False

    def _dictate(self, cycle: Component, edges: Sequence[Dependence]) -> None:
        found = fallback.uniform_rows(self._flow, cycle, edges) or fallback.outer_rows(
            self._flow, cycle, edges
        )
        if found is None:
            raise self._no_order(cycle, edges)
        left = list(edges)
        for depth in range(len(found[cycle[0]])):
            left = uncarried(self._flow, left, {member: found[member][depth] for member in cycle})
        # isl overlooks a point that depends on itself. Without progress we would ask it for ever.
        if left and len(Graph(cycle, left).components) == 1:
            raise self._no_order(cycle, left)
        for member in cycle:
            self._dictated[member] = found[member]

    def _no_order(self, cycle: Component, edges: Sequence[Dependence]) -> SureError:
        definitions = self._flow.definitions
        names = ", ".join(dict.fromkeys(f"'{definitions[member].target}'" for member in cycle))
        return SureError(
            f"found no affine schedule for {names}, so there are no loops that compute it",
            edges[0].access.location or definitions[cycle[0]].location,
            "the reference back end needs no loops: use sure-run --backend reference",
        )

    def _follow_dictated(self, graph: Graph) -> Rows:
        rows = {member: self._dictated[member][0] for member in graph.touching if self._dictated[member]}
        leader = self._leader(rows)
        for edge in graph.within(rows):
            if not (pairs := backward_pairs(self._flow, edge, rows)).is_empty():
                raise SureError(
                    f"loops cannot follow the schedule: {self._flow.explain(edge, pairs)}, but fires first",
                    edge.access.location or self._flow.definitions[edge.sink].location,
                    "run --assign-schedule again",
                )
        axis = Axis(rows[leader])
        between = sorted(graph.reached(rows, before=True) & graph.reached(rows, before=False))
        if not self._place(graph, between, rows, axis):
            raise self._no_order(tuple(between), graph.within(between))
        self._fuse(graph, rows, leader, axis)
        return rows


def _forget(rows: Rows, members: Iterable[int]) -> None:
    for member in members:
        rows.pop(member, None)
