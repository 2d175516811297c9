"""A scan over a strip of independent rows, one to a lane. Each row keeps its order, so the bits are exact."""

from __future__ import annotations

from functools import partial

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods.ranges import Range
from sure_ir.targets.cpu.methods.scans.registers import Steps
from sure_ir.targets.cpu.methods.scans.scope import STEP
from sure_ir.targets.cpu.methods.scans.windows import Windows
from sure_ir.targets.loops.builder import Values


def build_across(steps: Steps, chunk: int, sign: int = 1, values: Values | None = None) -> Values:
    """`chunk` steps at a time, in the direction `sign`. Takes and gives the values of `steps.history`."""
    machine, span, first, size = steps.machine, steps.span, steps.first or Affine(), steps.size
    width = min(size, machine.lanes_for(*(statement.assignment.body for statement in steps.statements)))
    chunk = -(-chunk // width) * width
    steady = steps.steady()
    windows, name = Windows(machine, first, size, width, chunk), machine.fresh("chunk")
    start = Affine.of(name)
    with windows.serving(steps.statements, start) as statements:
        usual = steps.within(statements, steady)
        sources = {read.source for read in ex.reads(*(s.assignment.body for s in usual))}

        def take(here: Range, values: Values) -> Values:
            low, high = middle = steps.split(here, steady)
            has_others = Domain(
                ((Constraint(low - 1 - here.starts[0]),), (Constraint(here.stops[0] - 1 - high),))
            )
            for window in windows.inputs:
                machine.when(
                    Domain() if window.copy in sources else has_others,
                    partial(windows.move, window, start, here),
                )
            values = steps.around(statements, here, middle, values, partial(steps.loop, usual))
            for window in windows.outputs:
                windows.move(window, start, here)
            return values

        if not windows.inputs and not windows.outputs:
            return take(span, values or steps.initial())
        # Chunks start where the subscript is a multiple of their size, whichever way it runs.
        opening = (machine.greatest(span.starts) - (sign < 0)) // chunk * chunk + (sign < 0)
        with machine.loop(name, [opening], span.stops, chunk, values or steps.initial()) as carried:
            low, high = machine.greatest([start, *span.starts]), machine.least([start + chunk, *span.stops])
            carried.values = take(Range(STEP, (low,), (high,)), carried.values)
    return carried.values
