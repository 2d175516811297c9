"""The loops of a planned nest of scans."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby

from sure_ir.analysis.recurrences.axes import Axis
from sure_ir.analysis.recurrences.scans import Batch, Scan
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.scans.across import build_across
from sure_ir.targets.cpu.methods.scans.along import build_along
from sure_ir.targets.cpu.methods.scans.plan import ScanPlan
from sure_ir.targets.cpu.methods.scans.registers import steps_of
from sure_ir.targets.cpu.methods.scans.scope import STEP, Middles, Scope
from sure_ir.targets.cpu.methods.shared_loops import build_step
from sure_ir.targets.cpu.methods.tasks import block_sizes, tasks

_FEWEST_LANES = 5
"""A strip pays if more than one lane in so many has a row."""


def build_scans(plan: ScanPlan, task_counts: Sequence[int], chunk: int) -> None:
    with ExitStack() as arrays:
        _Emitter(plan, task_counts, chunk).parts(
            _with_arrays(
                plan, Scope(plan.machine, plan.nest, Middles(plan.nest.system.symbols)), None, arrays
            ),
            plan.nest.parts,
        )


def _with_arrays(plan: ScanPlan, scope: Scope, batch: Batch | None, arrays: ExitStack) -> Scope:
    homes = (arrays.enter_context(layout.allocated(plan.machine)) for layout in plan.layouts(batch))
    return replace(scope, homes={**scope.homes, **{home.variable: home for home in homes}})


class _Emitter:
    def __init__(self, plan: ScanPlan, task_counts: Sequence[int], chunk: int) -> None:
        self._plan, self._machine, self._chunk = plan, plan.machine, chunk
        self._task_counts = task_counts

    def parts(self, scope: Scope, parts: Sequence[int | Batch | Scan], batch: Batch | None = None) -> None:
        for _, alike in groupby(parts, key=type):
            listed = list(alike)
            build_step(self._machine, [scope.assignment(part) for part in listed if isinstance(part, int)])
            for part in listed:
                if isinstance(part, Batch):
                    self._batch(scope, part)
                elif isinstance(part, Scan) and batch:
                    self._scan(scope, batch, part)

    def _batch(self, scope: Scope, batch: Batch) -> None:
        machine, loops = self._machine, self._plan.of(batch)
        rows = sorted(batch.rows, key=lambda axis: axis is loops.row)
        names = [f"row {number}%" for number in range(len(rows))]
        region = scope.region(batch.members, rows, names)
        units = {names[-1]: loops.strip} if loops.row else {}
        cycles = self._task_counts[self._plan.nest.batches.index(batch)] * machine.target.task_cycles
        sizes = block_sizes(machine, names, region.extents(), units, cycles)
        with ExitStack() as stack:
            corner = stack.enter_context(
                tasks(machine, [(region.bounds(name), n) for name, n in sizes.items()])
            )
            scope = _with_arrays(self._plan, scope, batch, stack)
            values: dict[str, Affine] = {}
            for axis, span in zip(rows, region.ranges(names), strict=True):
                whole = span.at(values)
                span = whole.within(corner[span.name], sizes[span.name]) if span.name in corner else whole
                if axis is not loops.row:
                    values[span.name] = stack.enter_context(machine.each("row", span.starts, span.stops))
                    scope = scope.at(axis, values[span.name], whole)
                    continue
                # A task starts where a strip does, whatever the other rows are, so no strip crosses its end.
                first = corner.get(span.name) or machine.greatest(region.bounds(span.name).starts)
                count = (machine.least(span.stops) - first + loops.strip - 1) // loops.strip
                number = stack.enter_context(machine.each("strip", [Affine()], [count]))
                self._strip(scope, batch, axis, whole, first + number * loops.strip)
            if loops.row is None:
                self.parts(scope, batch.parts, batch)

    def _strip(self, scope: Scope, batch: Batch, axis: Axis, rows: Range, first: Affine) -> None:
        """A strip takes as long for one row as for all, so a last few go one by one."""
        machine, loops = self._machine, self._plan.of(batch)
        scope = scope.with_strip_at(first)

        def together() -> None:
            self.parts(scope.in_strip(axis, rows, first, loops.strip), batch.parts, batch)

        def singly() -> None:
            with machine.each("row", [first, *rows.starts], [first + loops.strip, *rows.stops]) as row:
                self.parts(scope.at(axis, row, rows), batch.parts, batch)

        left = [stop - first for stop in rows.stops]
        is_short = Domain(tuple((Constraint(-count + loops.strip // _FEWEST_LANES),) for count in left))
        if loops.style == "across" and not Region(machine, (), is_short).is_empty:
            machine.when(is_short, singly, together)
        else:
            together()

    def _scan(self, scope: Scope, batch: Batch, scan: Scan) -> None:
        loops, held = self._plan.of(batch), self._plan.in_registers(batch, scan)
        if loops.style != "points" and not scope.strip:
            build_along(steps_of(scope, scan, held), loops.strip if loops.style == "along" else 1)
        elif loops.style == "across":
            in_strip = [name for name in held if self._plan.lifetimes[name].batch is batch]
            steps = steps_of(scope, scan, held, in_strip)
            build_across(steps, self._chunk, scan.axis.sign)
        else:
            span = scope.region(scan.members, [scan.axis], [STEP]).bounds(STEP)
            with self._machine.each("step", span.starts, span.stops) as now:
                self.parts(scope.at(scan.axis, now, span), scan.step)
