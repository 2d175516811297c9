"""The modelled cycles of a nest of scans."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from math import log2, prod

from sure_ir.analysis.graphs import components
from sure_ir.analysis.recurrences.first_order import first_order, selection
from sure_ir.analysis.recurrences.scans import Batch, Scan
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload, latency, stream_penalty
from sure_ir.targets.cpu.methods.scans.plan import Loops, ScanPlan, axes_around, index_along, main_definition
from sure_ir.targets.cpu.methods.transfers import stride_of

_SIMULATED_STEPS = 4
_LINE_CYCLES = 6
_CHANGES = 8
"""How many vectors of a row are taken to change a running extreme."""
_STREAM_BYTES = 2048
"""Rows that are cut shorter than this come from memory at a lower rate."""


def nest_cycles(plan: ScanPlan, load: Workload) -> float:
    loose = _Costs(plan, load, None).independent([part for part in plan.nest.parts if isinstance(part, int)])
    kept = sum(
        prod(load.box(name)) * _bytes(load, name) for name, life in plan.lifetimes.items() if not life.batch
    )
    batches = sum(batch_cycles(plan, load, batch) for batch in plan.nest.batches)
    return loose + batches + load.traffic(2 * kept, kept) + load.tensor_cycles


def batch_cycles(plan: ScanPlan, load: Workload, batch: Batch) -> float:
    """Without the batches inside it."""
    costs = _Costs(plan, load, batch)
    loose = costs.independent([part for part in batch.parts if isinstance(part, int)])
    return loose + costs.batch(batch, plan.of(batch))


def _bytes(load: Workload, variable: str) -> int:
    return ex.ELEMENT_BYTES[load.system.variables[variable][0].body.type]


class _Costs:
    def __init__(self, plan: ScanPlan, load: Workload, batch: Batch | None) -> None:
        self._plan, self._load, self._target = plan, load, plan.machine.target
        self._definitions, self._batch = plan.nest.flow.definitions, batch
        self._fixed = (
            [*axes_around(plan.nest, batch), *(r for r in batch.rows if r is not plan.of(batch).row)]
            if batch
            else []
        )

    def _stride(self, access: ex.Access, name: str) -> int | None:
        if isinstance(access, ex.Read):
            return stride_of(access.indices, name)
        life = self._plan.lifetimes[access.source]
        last = next(
            (
                loops.last[access.source]
                for loops in self._plan.loops
                if access.source in (loops.last or ()) and loops.last
            ),
            None,
        )
        if life.batch and (row := self._plan.of(life.batch).row):
            last = row.positions[access.source]
        folded = {
            axis.positions[access.source] for axis in (*life.around, *([life.scan.axis] if life.scan else []))
        }
        order = sorted(range(len(access.indices)), key=lambda n: (n == last, n not in folded))
        return stride_of(tuple(access.indices[n] for n in order), name)

    def _stride_unless(self, windows: Collection[ex.Access], access: ex.Access, name: str) -> int | None:
        return 1 if access in windows else self._stride(access, name)

    def _held(self, scan: Scan) -> list[str]:
        return self._plan.in_registers(self._batch, scan) if self._batch else []

    def independent(self, members: list[int], scan: Scan | None = None) -> float:
        total = 0.0
        for position in members:
            definition = self._definitions[position]
            fixed = {
                n
                for axis in (*self._fixed, *([scan.axis] if scan else []))
                for n in axis.coordinates[position].names
            }
            free = [name for name in definition.indices if name not in fixed]
            total += self._load.independent_cycles(definition, free, self._stride)
            if scan and free:
                crossing = min(self._lines(definition, name, ()) for name in free)
                total += self._load.points(definition) * crossing * _LINE_CYCLES
        return total

    def batch(self, batch: Batch, loops: Loops) -> float:
        nest, load = self._plan.nest, self._load
        extents = load.extents(self._definitions[main_definition(nest, batch)])
        rows = extents[index_along(nest, batch, loops.row)] if loops.row else 1
        strips = -(-rows // loops.strip) if loops.row else 1
        repeats = prod(extents[index_along(nest, batch, axis)] for axis in self._fixed)
        total = 0.0
        for scan in batch.scans:
            length = max(
                load.extents(self._definitions[n]).get(name, 1)
                for n in scan.members
                for name in [*scan.axis.coordinates[n].names, ""]
            )
            steps = repeats * strips * length
            if loops.style == "points":
                own = [part for part in scan.step if isinstance(part, int)]
                total += self.independent(own, scan) + steps * (STEP_CYCLES + self._latency(scan, own))
            elif loops.style == "across":
                total += steps * self._across(scan, loops, repeats * rows * length)
            else:
                # One row streams from memory while its steps wait for each other.
                cycles = steps * self._along(scan, loops.strip, length, steps)
                total += cycles - min(cycles, load.tensor_cycles) / 2
            total += repeats * strips * STEP_CYCLES * min(loops.strip, 8)
        return total + self._state_traffic(batch, loops, min(rows, loops.strip))

    def _state_traffic(self, batch: Batch, loops: Loops, rows: int) -> float:
        """Of the arrays that the batch keeps, and of tensors that it walks down in narrow strips."""
        load, footprint, moved = self._load, 0.0, 0.0
        for name, life in self._plan.lifetimes.items():
            if life.batch is batch and not (life.scan and name in self._plan.in_registers(batch, life.scan)):
                box, folded = load.box(name), {axis.positions[name]: 1 for axis in life.around}
                folded |= {life.scan.axis.positions[name]: life.depth} if life.scan else {}
                footprint += (
                    prod(folded.get(n, extent) for n, extent in enumerate(box)) * rows * _bytes(load, name)
                )
                moved += 2 * prod(box) * _bytes(load, name)
        main = self._definitions[main_definition(self._plan.nest, batch)]
        lane = index_along(self._plan.nest, batch, loops.row) if loops.row else ""
        piece = rows * ex.ELEMENT_BYTES[main.body.type]
        is_cut = (
            lane
            and rows < load.extents(main)[lane]
            and all(stride_of(r.indices, lane) is not None for r in ex.reads(main.body))
        )
        return load.traffic(moved, footprint) + (
            load.tensor_cycles * (_STREAM_BYTES / piece) ** 0.5 / 2 if is_cut else 0
        )

    def _steady(self, scan: Scan, points: float) -> list[tuple[int, Definition, float]]:
        """The definitions that run at most steps, each with its points for one row and step."""
        shares = (
            (n, self._definitions[n], self._load.points(self._definitions[n]) / points) for n in scan.members
        )
        return [(n, definition, share) for n, definition, share in shares if share > 0.2]

    def _moves(self, definition: Definition) -> list[ex.Access]:
        """Its loads and its store."""
        nodes = [node for node in ex.walk(definition.body) if isinstance(node, ex.Access)]
        return (
            nodes
            + [ex.Read(definition.target, definition.subscripts, type=definition.body.type)]
            * definition.is_output
        )

    def _lines(self, definition: Definition, index: str, held: Collection[str]) -> int:
        """How many loads and stores of a point move to another cache line at each value of `index`."""
        summed = {node.axis for node in ex.walk(definition.body) if isinstance(node, ex.Reduce)}
        return sum(
            self._stride(move, index) is None and move.source not in held and move.names.isdisjoint(summed)
            for move in self._moves(definition)
        )

    def _across(self, scan: Scan, loops: Loops, points: float) -> float:
        assert loops.row is not None
        target, steady = self._target, self._steady(scan, points)
        width = min(
            loops.strip, self._plan.machine.lanes_for(*(self._definitions[n].body for n in scan.members))
        )
        work, crossing = 0.0, set()
        for position, definition, share in steady:
            lane, step = (
                min(axis.coordinates[position].names, default="") for axis in (loops.row, scan.axis)
            )
            windows = {
                a
                for a in self._moves(definition)
                if self._stride(a, lane) is None and self._stride(a, step) is not None
            }
            crossing |= {(a.source, a.indices[:-1]) for a in windows if step in a.names}
            stride = partial(self._stride_unless, windows)
            work += max(1, share) * self._load.vector_cycles(
                definition, lane, width, stride, self._held(scan)
            )
        turning = len(crossing) * (log2(width) / target.shuffle_ports + 1 / target.store_ports)
        vectors = loops.strip // width
        streams = stream_penalty(len(crossing), loops.strip)
        cycles = (max(self._latency(scan, scan.members), vectors * work) + vectors * turning) * streams
        is_far = self._load.tensor_bytes > target.l3_bytes
        if is_far and len(crossing) * loops.strip > target.memory_streams:
            cycles += self._load.tensor_cycles * loops.strip / points
        return cycles

    def _along(self, scan: Scan, width: int, length: int, points: float) -> float:
        steady, machine = self._steady(scan, points), self._plan.machine
        held = self._held(scan)
        if any(not d.is_output and d.target not in held for _, d, _ in steady):
            width = 1
        work = 0.0
        for position, definition, share in steady:
            step = min(scan.axis.coordinates[position].names, default="")
            scatter = _LINE_CYCLES * width * self._lines(definition, step, held)
            work += (
                max(1, share)
                * (self._load.vector_cycles(definition, step, width, self._stride, held) + scatter)
                / width
            )
        serial = max(self._latency(scan, scan.members), 1)
        if width == 1:
            return max(work, serial) + 0.25
        needs = {d.target: [t.source for t in ex.taps(d.body)] for _, d, _ in steady if not d.is_output}
        needs = {name: [source for source in sources if source in needs] for name, sources in needs.items()}
        cycles = [group for group in components(needs) if len(group) > 1 or group[0] in needs[group[0]]]
        waiting, prefixes, selections = [], 0, 0
        for position, definition, _ in steady:
            if group := next(
                (g for g in cycles if definition.target in g and not definition.is_output), None
            ):
                own = [tap for tap in ex.taps(definition.body) if tap.source in group]
                is_simple = (
                    len(group) == len(own) == 1 and scan.axis.lag(self._definitions, position, own[0]) == 1
                )
                selections += is_simple and selection(definition.body, own[0]) is not None
                form = first_order(definition.body, own[0]) if is_simple else None
                if form and (form.is_exact or machine.fast_math):
                    prefixes += 1
                else:
                    waiting.append(position)
        vector = work + prefixes * 2 * log2(width) / width + 1.5 * len(waiting)
        cycles_each = max(vector, self._latency(scan, waiting))
        if selections == len(cycles) and not any(d.is_output for _, d, _ in steady):
            cycles_each = work + cycles_each * min(1, _CHANGES * width / length)
        return cycles_each + serial * min(1, width / length)

    def _latency(self, scan: Scan, members: list[int]) -> float:
        """The cycles from one step to the next along the longest loop of dependences."""
        paths = [(self._definitions[n], self._paths(scan, n)) for n in members]
        ready: dict[tuple[str, int], float] = {}
        latest = [0.0]
        for step in range(2 * _SIMULATED_STEPS):
            for definition, own in paths:
                if not definition.is_output:
                    ends = (ready.get((name, step - lag), 0) + cycles for (name, lag), cycles in own.items())
                    ready[definition.target, step] = max(ready.get((definition.target, step), 0), *ends)
            latest.append(max(ready.values(), default=0))
        return (latest[-1] - latest[_SIMULATED_STEPS]) / _SIMULATED_STEPS

    def _paths(self, scan: Scan, position: int) -> dict[tuple[str, int], float]:
        """The most cycles to a definition's value, from each variable at each lag. "" is for all else."""
        body = self._definitions[position].body
        after: dict[ex.Expr, float] = {body: 0}
        paths: dict[tuple[str, int], float] = {}
        for node in reversed(list(ex.walk(body))):
            cycles = after[node] + latency(self._plan.machine, node)
            after |= {child: max(after.get(child, 0), cycles) for child in node.children}
            source = "", 0
            if isinstance(node, ex.Tap) and node.source in scan.axis.positions:
                lag = scan.axis.lag(self._definitions, position, node)
                source = source if lag is None else (node.source, lag)
            paths[source] = max(paths.get(source, 0), cycles)
        return paths
