"""A scan over a strip of independent rows, one to a lane. Each row keeps its order, so the bits are exact."""

from __future__ import annotations

from collections.abc import Sequence

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods.ranges import Range
from sure_ir.targets.cpu.methods.scans.registers import Statement, Steps
from sure_ir.targets.cpu.methods.scans.scope import STEP
from sure_ir.targets.cpu.methods.scans.windows import Window, Windows
from sure_ir.targets.loops.builder import Values


def build_across(steps: Steps, chunk: int, sign: int = 1, values: Values | None = None) -> Values:
    """`chunk` steps at a time, in the direction `sign`. Takes and gives the values of `steps.history`."""
    machine, span, first, size = steps.machine, steps.span, steps.first or Affine(), steps.size
    width = min(size, machine.lanes_for(*(statement.assignment.body for statement in steps.statements)))
    chunk = -(-chunk // width) * width
    steady = steps.steady()
    # Chunks start where the subscript is a multiple of their size, whichever way it runs.
    offset = int(sign < 0)
    opening = (machine.greatest(span.starts) - offset) // chunk * chunk + offset
    windows, name = Windows(machine, first, size, width, chunk), machine.fresh("chunk")
    start = Affine.of(name)
    with windows.serving(steps.statements, start) as statements:
        usual = steps.within(statements, steady)
        with machine.loop(name, [opening], span.stops, chunk, values or steps.initial()) as carried:
            low, high = machine.greatest([start, *span.starts]), machine.least([start + chunk, *span.stops])
            here = Range(STEP, (low,), (high,))

            def run(statements: Sequence[Statement], inputs: Sequence[Window]) -> Values:
                for window in inputs:
                    windows.move(window, start, here)
                return steps.loop(statements, here, carried.values)

            sources = {read.source for read in ex.reads(*(s.assignment.body for s in usual))}
            for window in windows.inputs:
                if window.copy in sources:
                    windows.move(window, start, here)
            others = [window for window in windows.inputs if window.copy not in sources]
            sides = [*(low - form for form in steady.starts), *(form - high for form in steady.stops)]
            is_steady = Domain.where(*map(Constraint, sides)) & steady.condition
            carried.values = machine.branch(
                is_steady, lambda: run(usual, ()), lambda: run(statements, others)
            )
            for window in windows.outputs:
                windows.move(window, start, here)
    return carried.values
