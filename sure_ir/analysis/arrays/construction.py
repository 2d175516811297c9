"""From a folding to the design of its cells: links, choices, transfers and their times."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.arrays.cell_program import CellProgram, Root, TableEntry
from sure_ir.analysis.arrays.conveyors import choose_conveyor
from sure_ir.analysis.arrays.folding import Folding
from sure_ir.analysis.arrays.proof import Reading, prove
from sure_ir.analysis.arrays.slots import Slots
from sure_ir.analysis.arrays.widths import scalar_types
from sure_ir.analysis.optima import maximum
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.array import design as array
from sure_ir.dialects.array.design import Design, Node


class Construction:
    def __init__(
        self,
        program: CellProgram,
        folding: Folding,
        slots: Slots,
        latencies: Mapping[ex.Expr, int],
        count: Callable[[isl.Set], int],
    ) -> None:
        self._program, self._folding, self._slots = program, folding, slots
        self._latencies, self._count = latencies, count
        self._point = dict(zip(program.indices, slots.outline.point, strict=True))
        self._types = scalar_types(program)
        self._times = self._latest_times()
        self._built: dict[ex.Expr, Node] = {}
        self._nodes: list[Node] = []
        self._readings: list[Reading] = []

    def design(self) -> Design:
        """Proved."""
        program, slots = self._program, self._slots
        for expr in reversed(program.needs):
            self._built[expr] = self._node(expr)
        variables = {
            root.name: array.Variable(self._built[root.body], slots.cells(slots.of(root.points)))
            for root in program.roots
            if root.element is None
        }
        outputs = tuple(
            self._output(root, root.element) for root in program.roots if root.element is not None
        )
        design = replace(slots.outline, nodes=tuple(self._nodes), variables=variables, outputs=outputs)
        design = self._timed(replace(design, location=program.system.location))
        prove(design, slots.used, program, self._readings)
        return design

    def _latest_times(self) -> dict[ex.Expr, int]:
        """Each node as late as its users allow, so that no register holds it for nothing."""
        assert self._folding.offsets is not None
        times: dict[ex.Expr, int] = {}
        for root in self._program.roots:
            offset = self._folding.offsets[root.key]
            times[root.body] = min(offset, times.get(root.body, offset))
        for node in self._program.needs:
            taken = times[node] - self._latencies.get(node, 0)
            for child in node.children:
                times[child] = min(taken, times.get(child, taken))
        first = min(times.values())
        return {node: time - first for node, time in times.items()}

    def _added(self, node: Node) -> Node:
        self._nodes.append(node)
        return node

    def _node(self, expr: ex.Expr) -> Node:
        scalar, at, need = self._types[expr], self._times[expr], self._program.needs[expr]
        operands = tuple(self._built[child] for child in expr.children)
        node: Node
        match expr:
            case ex.Tap():
                return self._links(expr)
            case ex.Const():
                node = array.Constant(scalar, at, (), expr.value)
            case ex.IndexValue():
                node = array.Index(scalar, at, (), expr.index.substitute(self._point))
            case ex.Read():
                node = array.Input(scalar, at, (), self._transfer(expr.source, expr.indices, need, True))
            case ex.If():
                wanted = self._slots.set(expr.condition.substitute(self._point))
                node = array.Choice(scalar, at, operands, self._slots.condition(wanted, self._slots.of(need)))
            case TableEntry():
                node = array.Entry(scalar, at, operands, expr.table, expr.size)
            case ex.Apply(op="check"):
                node = array.Check(scalar, at, operands, self._slots.domain(self._slots.of(need)))
            case _:
                assert isinstance(expr, ex.Apply)
                node = array.Operator(
                    scalar, at, operands, expr.op, self._latencies[expr], self._program.locations.get(expr)
                )
        return self._added(node)

    def _links(self, tap: ex.Tap) -> Node:
        """A link for each route that the tap takes, and the choice among them."""
        slots, vector = self._slots, self._program.vectors[tap]
        scalar, at = self._types[tap], self._times[tap]
        ready = self._times[self._program.variables[tap.source].body]
        need = slots.of(self._program.needs[tap])
        served: tuple[Node, isl.Set] | None = None
        for route in self._folding.routes(vector):
            if (share := need.intersect(reached := slots.reached_by(route))).is_empty():
                continue
            delay = self._folding.delay(vector, route) + at - ready
            crosses = any(step.tile for step in route)
            link = array.Link(scalar, at, (), tap.source, slots.direction(route), delay, crosses)
            self._readings.append(Reading(link, vector, share))
            node = self._added(link)
            if served:
                share = share.union(served[1]).coalesce()
                node = self._added(
                    array.Choice(scalar, at, (link, served[0]), slots.condition(reached, share))
                )
            served = node, share
        assert served
        return served[0]

    def _transfer(self, tensor: str, element: Forms, points: isl.Set, is_input: bool) -> array.Transfer:
        where = self._slots.of(points)
        cells = self._slots.cells(where)
        return array.Transfer(
            tensor,
            tuple(form.substitute(self._point) for form in element),
            self._slots.domain(where),
            cells,
            choose_conveyor(self._slots, where, cells, is_input),
            # The first points of tiles have strides, but their slots have none.
            self._count(where if any(p.dim(isl.dim_type.div) for p in points.get_basic_sets()) else points),
        )

    def _output(self, root: Root, element: Forms) -> array.Output:
        scalar = array.scalar_of(self._program.system.tensors[root.name].element)
        return array.Output(
            self._built[root.body], self._transfer(root.name, element, root.points, False), scalar
        )

    def _timed(self, design: Design) -> Design:
        """The counters must be a cycle ahead of all that they control, a word on its way in included."""
        slots, lead = self._slots, 1

        def latest(form: Affine, where: isl.Set) -> int:
            return int(maximum(where.apply(slots.map([form]))).to_python())

        for end in design.ends:
            early = design.cycle - design.lag - design.crossing(end)
            lead = max(lead, latest(early + 1, slots.box.intersect(slots.set(end.transfer.cells))))
        design = replace(design, lead=lead)
        events = [(design.crossing(end), end.transfer.where) for end in design.ends]
        events += [(design.cycle + n.at, n.where) for n in design.nodes if isinstance(n, array.Check)]
        last = max(latest(cycle, slots.box.intersect(slots.set(where))) for cycle, where in events)
        return replace(design, cycles=last + 1)
