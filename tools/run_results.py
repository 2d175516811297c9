"""Running a program for `sure-run`: its outputs, how long they took, and whether they are right."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np

from sure_ir.arguments.arrays import Array
from sure_ir.diagnostics import warn
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Function
from sure_ir.tools.report.findings import Comparison, element_name, spell_numbers

_TOLERANCES = {"f64": 1e-9, "f32": 1e-4, "f16": 2**-9, "bf16": 2**-6}
_TIMING_SECONDS = 0.5
_TIMING_RUNS = 1000


def best_time(run: Callable[[], object]) -> tuple[float, int]:
    """The least time that `run` takes, and of how many tries."""
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS and len(times) < _TIMING_RUNS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times), len(times)


def fixes_every_order(function: Function) -> bool:
    """Whether no float sum or product leaves its order to the back end."""

    def is_free(node: ex.Expr) -> bool:
        if isinstance(node, ex.Reduction):
            return node.operator in ("sum", "prod") and ex.is_float(node.type)
        return isinstance(node, ex.Reduce) and not node.ordered

    bodies = (definition.body for system in function.systems for definition in system.definitions)
    return all(system.ordered for system in function.systems) and not any(map(is_free, ex.walk(*bodies)))


def tolerance_for(function: Function) -> float:
    """What another order of summation may change, judged by the narrowest float that the program uses."""
    bodies = (definition.body for system in function.systems for definition in system.definitions)
    return max((_TOLERANCES.get(node.type, 0.0) for node in ex.walk(*bodies)), default=0.0)


def compare(
    actual: Mapping[str, Array], wanted: Mapping[str, Array], against: str, tolerance: float
) -> Comparison:
    error, mismatch = 0.0, None
    for name in wanted:
        got, want = (outputs[name].astype(np.float64).ravel() for outputs in (actual, wanted))
        finite = np.isfinite(got) & np.isfinite(want)
        scale = np.abs(want[finite]).max(initial=0) or 1.0
        errors = np.zeros(len(want))
        errors[finite] = np.abs(got[finite] / scale - want[finite] / scale)
        error = max(error, float(np.minimum(errors, np.finfo(float).max).max(initial=0)))
        agree = ((got == want) & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))
        if tolerance:
            agree |= finite & (errors <= tolerance)
        if mismatch is None and not agree.all():
            place = int(np.argmin(agree))
            ours, theirs = (spell_numbers(o[name].ravel()[place : place + 1])[0] for o in (actual, wanted))
            mismatch = f"{element_name(name, wanted[name].shape, place)} is {ours}, not {theirs}"
            mismatch += f" ({np.count_nonzero(~agree)} of {len(agree)} elements differ)"
    return Comparison(against, tolerance, error, mismatch)


def warn_of_non_finite(outputs: Mapping[str, Array], function: Function) -> None:
    faces = {face.target: face for system in function.systems for face in reversed(system.of_kind("output"))}
    for name, values in outputs.items():
        with np.errstate(invalid="ignore"):
            finite = np.isfinite(values).ravel()
        if finite.all():
            continue
        place, others = int(np.argmin(finite)), np.count_nonzero(~finite) - 1
        (value,) = spell_numbers(values.ravel()[place : place + 1])
        message = (
            f"inf or NaN reaches the output '{name}': {element_name(name, values.shape, place)} is {value}"
        )
        warn(message + f", and {others} more" * bool(others), faces[name].location if name in faces else None)
