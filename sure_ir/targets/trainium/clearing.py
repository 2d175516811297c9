"""Zeroes the buffers that a matrix product may load where nothing has been written yet.

A guard often masks only one operand, and 0 times what HBM happens to hold can be NaN.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sure_ir.analysis.stages.methods import Decision
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import variables
from sure_ir.targets.trainium.methods import Vector
from sure_ir.targets.trainium.nodes import Fold, real
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.planner import Loop, Planner, Task, tasks_in
from sure_ir.targets.trainium.site import Site


def clearing_tasks(planner: Planner) -> Iterator[Task]:
    """Their subscripts count from the start of each buffer, whatever its ranges are."""
    incomplete = set(_incomplete(planner.schedule))
    for name in dict.fromkeys(_multiplied_under_guards(planner.schedule)):
        if name in incomplete:
            buffer = planner.storage.buffers[name]
            axes = {f"axis.{n}": range(extent) for n, extent in enumerate(buffer.shape)}
            part = Part(name, variables(axes), axes, real(0), planner.program.location).changed({}, axes)
            site = Site.for_trials(part, {name: replace(buffer, ranges=tuple(axes.values()))}, planner.target)
            yield Task(part, Decision(*min(Vector.candidates(site, part), key=lambda each: each[1])))


def _incomplete(schedule: Sequence[Task | Loop]) -> Iterator[str]:
    """Buffers that are not written in whole boxes, or that a sweep reads at distances that vary."""
    for step in schedule:
        if isinstance(step, Loop):
            yield from _incomplete(step.body)
            yield from () if step.sweep.is_shared else step.sweep.positions
        elif any(not guard.names.isdisjoint(step.part.axes) for guard in step.part.guards):
            yield step.part.target


def _multiplied_under_guards(schedule: Sequence[Task | Loop]) -> Iterator[str]:
    for part in (task.part for task in tasks_in(schedule) if not isinstance(task.decision.method, Vector)):
        for node in ex.walk(*(root.body for root in (*part.beside, part))):
            if isinstance(node, Fold) and node.op == "add" and node.guards:
                yield from (read.source for read in ex.reads(node))
