"""Times the candidates that `--select-methods` compared, and keeps the fastest."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sure_ir.analysis.stages.methods import Decision
from sure_ir.analysis.stages.tiles import tile_count
from sure_ir.analysis.stages.workload import typical_sizes
from sure_ir.arguments import Binder, numpy_dtype
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Function
from sure_ir.dialects.stage.model import Choice, Group, Stage, StagedProgram, stages_of
from sure_ir.dialects.stage.spelling import format_options
from sure_ir.driver.emitting import loadable_code
from sure_ir.driver.isolation import isolated
from sure_ir.driver.staged import StagedFunction, module_of
from sure_ir.passes.machines import decisions_for, for_machine
from sure_ir.passes.staging import staged_programs
from sure_ir.targets.cpu.jit import NativeFunction

_CANDIDATES = 8
"""For one stage."""
_LEAST_GAIN = 0.03
"""A smaller one may be noise."""
_LEAST_SHARE = 0.02
"""Of the modelled time. Lighter stages are not worth a compilation."""
_TIMING_SECONDS = 0.05
_Step = Stage | Group


def tuned(
    function: Function, fast_math: bool, threads: int, seconds: float, report: Callable[[str], None]
) -> Function:
    """The function with the fastest choices that were found. No candidate is started after `seconds`.

    Each stage or group is timed alone, on random data, the heaviest first. A method that the IR names stays.
    """
    deadline = time.monotonic() + seconds
    (staged,) = staged_programs(module_of(function))
    program = for_machine(staged, "host", fast_math)
    program = replace(
        program,
        inputs=tuple(program.tensors[name] for name in function.inputs),
        outputs=tuple(program.tensors[name] for name in function.outputs),
        symbols=function.symbols,
    )
    steps = list(program.steps)
    cycles = [_modelled(_alone(program, step)) for step in steps]
    heavy = [
        n
        for n in sorted(range(len(steps)), key=lambda n: -cycles[n])
        if cycles[n] > _LEAST_SHARE * sum(cycles)
    ]
    for done, position in enumerate(heavy):
        share = cycles[position] / sum(cycles[n] for n in heavy[done:])
        until = time.monotonic() + (deadline - time.monotonic()) * share
        label = f"tuning {', '.join(stages_of(steps[position])[-1].writes)} ({done + 1} of {len(heavy)})"
        contest = _Contest(program, threads, until, partial(_labelled, report, label))
        steps[position] = contest.winner(steps[position])
    return StagedFunction.of(function.name, replace(program, steps=tuple(steps))) if steps else function


def _labelled(report: Callable[[str], None], label: str, line: str) -> None:
    report(f"{label}: {line}")


def _alone(program: StagedProgram, step: _Step) -> StagedProgram:
    """A program of one step, with the buffers around it as operands."""
    stages, local = stages_of(step), step.buffers if isinstance(step, Group) else ()
    tensors = {name: t for stage in stages for name, t in stage.system.tensors.items() if t not in local}
    written = {name for stage in stages for name in stage.writes}
    inputs = tuple(tensor for name, tensor in tensors.items() if name not in written)
    outputs = tuple(tensor for name, tensor in tensors.items() if name in written)
    return replace(program, inputs=inputs, outputs=outputs, buffers=(), steps=(step,))


def _modelled(alone: StagedProgram) -> float:
    (step,) = alone.steps
    tiles = tile_count(step, typical_sizes(alone)) if isinstance(step, Group) else 1
    return tiles * sum(decision.cycles for decision in decisions_for(alone) if decision)


def _rivals(decision: Decision[Any, Any]) -> list[Choice]:
    """The best of each other method comes before the runners-up of any."""
    others = [method for method, _ in decision.candidates if method != decision.method]
    leaders = {method.name: method for method in reversed(others)}
    return [method.choice for method in dict.fromkeys([*reversed(leaders.values()), *others])][:_CANDIDATES]


class _Contest:
    def __init__(
        self, program: StagedProgram, threads: int, until: float, report: Callable[[str], None]
    ) -> None:
        self._program, self._threads, self._until, self._report = program, threads, until, report
        self._arrays: dict[str, NDArray[Any]] = {}
        self._wanted: list[bytes] | None = None
        self._fastest = inf

    def winner(self, step: _Step) -> _Step:
        if time.monotonic() >= self._until:
            self._report("no time is left, so it stays as modelled")
            return step
        if not self._wins(step, "as modelled"):
            return step
        if isinstance(step, Group) and not any(stage.choice for stage in step.stages):
            step = self._best(step, _resized(step))
        decisions = decisions_for(_alone(self._program, step))
        total = sum(decision.cycles for decision in decisions if decision)
        open_ones = [(n, d) for n, d in enumerate(decisions) if d and d.cycles > _LEAST_SHARE * total]
        for position, decision in sorted(open_ones, key=lambda pair: -pair[1].cycles):
            step = self._best(step, _with_rivals(step, position, _rivals(decision)))
        return step

    def _best(self, step: _Step, rivals: Iterator[tuple[_Step, str]]) -> _Step:
        for rival, description in rivals:
            if time.monotonic() < self._until and self._wins(rival, description):
                step = rival
        return step

    def _wins(self, step: _Step, description: str) -> bool:
        """A candidate that changes a bit of an exact result never does."""
        alone = _alone(self._program, step)
        try:
            results, seconds = self._time(alone)
        except SureError as error:
            self._report(f"{description}: cannot be timed: {error.diagnostic.message}")
            return False
        self._wanted = self._wanted or results
        is_right = alone.fast_math or results == self._wanted
        wins = is_right and seconds < (1 - _LEAST_GAIN) * self._fastest
        self._fastest = seconds if wins else self._fastest
        verdict = ", the best so far" if wins else "" if is_right else ", but it rounds differently"
        self._report(f"{description}: {seconds * 1e3:.3g} ms{verdict}")
        return wins

    def _time(self, alone: StagedProgram) -> tuple[list[bytes], float]:
        code, signature = isolated(
            partial(loadable_code, StagedFunction.of("candidate", alone), alone.fast_math)
        )
        kernel, sizes, random = (
            NativeFunction(code, signature),
            typical_sizes(alone),
            np.random.default_rng(0),
        )
        for tensor in (tensor for tensor in signature.tensors if tensor.name not in self._arrays):
            # Integers may be subscripts, and 0 is always one.
            shape = [extent.evaluate(sizes) for extent in tensor.extents]
            values = random.uniform(0.5, 1, shape) if ex.is_float(tensor.element) else np.zeros(shape)
            self._arrays[tensor.name] = np.asarray(values).astype(numpy_dtype(tensor.element))
        inputs = {tensor.name: self._arrays[tensor.name] for tensor in signature.inputs}
        outputs = {tensor.name: self._arrays[tensor.name].copy() for tensor in signature.outputs}
        call = Binder(signature).bind(inputs, outputs, sizes)
        kernel(call, self._threads)
        results, times = [array.tobytes() for array in outputs.values()], [inf]
        stop = time.perf_counter() + _TIMING_SECONDS
        while len(times) < 3 or time.perf_counter() < stop:
            start = time.perf_counter()
            kernel(call, self._threads)
            times.append(time.perf_counter() - start)
        return results, min(times)


def _resized(group: Group) -> Iterator[tuple[_Step, str]]:
    *outer, axis = group.axes
    length = axis.stop - axis.start
    for size in dict.fromkeys((axis.size * 2, axis.size // 2, axis.size * 4, axis.size // 4)):
        if (
            size >= 1
            and size % group.blocks[-1] == 0
            and (not length.is_constant or size < 2 * length.constant)
        ):
            yield replace(group, axes=(*outer, replace(axis, size=size))), f"{axis.name} by {size}"


def _with_rivals(step: _Step, position: int, choices: Sequence[Choice]) -> Iterator[tuple[_Step, str]]:
    stages = stages_of(step)
    for choice in choices:
        changed = replace(stages[position], choice=choice)
        description = f"{', '.join(changed.writes)} by {choice.method}{format_options(choice.options)}"
        if isinstance(step, Group):
            yield replace(step, stages=(*stages[:position], changed, *stages[position + 1 :])), description
        else:
            yield changed, description
