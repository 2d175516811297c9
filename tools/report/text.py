"""The report as lines of text. Scripts written for dfactl look for these lines, so their form is fixed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from sure_ir import limits
from sure_ir.arguments.arrays import Array
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition
from sure_ir.driver.assessment import Assessment
from sure_ir.tools.report.arrays import array_lines
from sure_ir.tools.report.findings import Comparison, Findings, Times, counts, left_out, spell_numbers

_LINES_AT_ONCE = 4096
_ORIGINS = {"file": "'{}'", "random": "--random", "data": "the program's data", "zeros": "zeros"}


def report_lines(findings: Findings, quiet: bool) -> Iterator[str]:
    several = len(findings.assessments) > 1
    if findings.sizes:
        yield "Symbolic sizes: " + "  ".join(f"{name}={value}" for name, value in findings.sizes.items())
    # The stages of one function have no names, and so would each give the same line.
    for lines, run in itertools.groupby(findings.assessments, lambda a: list(_system(a, findings.name))):
        for number, assessment in enumerate(run):
            yield from () if number and assessment.system.is_lean else lines
            yield from _schedule(assessment) if several else ()
    if any(origin.path for origin in findings.origins.values()):
        yield "Inputs:"
        for name, origin in findings.origins.items():
            yield f"  {name} from {_ORIGINS[origin.source].format(origin.path)}"
    if findings.outputs and not quiet:
        yield "Outputs:"
        for name, values in findings.outputs.items():
            yield from _values(name, values)
    if not several:
        yield from _schedule(findings.assessments[0])
    if findings.comparison:
        yield _comparison(findings.comparison)
    if findings.times:
        yield _times(findings.times)
    if findings.estimate:
        yield str(findings.estimate)
    yield "OK" if findings.succeeded else "FAILED"


def describe_schedule(assessment: Assessment) -> str:
    schedule = assessment.schedule
    if schedule is None or schedule.tau is None:
        return assessment.kind
    parts = [f"linear, tau = [{','.join(map(str, schedule.tau))}]"]
    if schedule.offsets:
        parts.append("offsets " + " ".join(f"{name}={offset}" for name, offset in schedule.offsets.items()))
    return ", ".join(parts + [f"{schedule.timing} timing"] * (schedule.timing != "step"))


def _system(assessment: Assessment, function: str) -> Iterator[str]:
    system = assessment.system
    if system.is_short:
        yield f"System {system.name or function}: short form; --schedule auto reports on its uniform system"
        return
    if system.is_lean:
        yield f"System {system.name or function}: lean form, which has no faces and no figures"
        return
    yield f"System {system.name or function} ({','.join(system.indices)}): {assessment.uniformity}"
    for face, normal in assessment.normals:
        if normal is not None:
            yield f"  {_flow(face)}  normal ({','.join(map(str, normal))})"
        else:
            yield f"  {_flow(face)}  {'normal undetermined' if face.plane else 'region'}"


def _flow(face: Definition) -> str:
    accesses = ex.taps(face.body) if face.is_output else ex.reads(face.body)
    sources = ",".join(dict.fromkeys(access.source for access in accesses)) or "(const)"
    return f"output {face.target} <- {sources}" if face.is_output else f"input  {sources} -> {face.target}"


def _values(name: str, values: Array) -> Iterator[str]:
    """Many lines at a time, so that a large tensor is neither slow nor held whole as text."""
    flat = values.reshape(-1)
    subscripts = itertools.product(*map(range, values.shape))
    line = f"  {name.replace('%', '%%')}{'[%d]' * values.ndim} = %s"
    for start in range(0, flat.size, _LINES_AT_ONCE):
        numbers = spell_numbers(flat[start : start + _LINES_AT_ONCE])
        yield "\n".join(
            line % (*element, number) for number, element in zip(numbers, subscripts, strict=False)
        )


def _schedule(assessment: Assessment) -> Iterator[str]:
    if assessment.system.domain is None:
        return
    yield f"Schedule: {describe_schedule(assessment)}"
    yield from (f"  time of {variable}: ({', '.join(time)})" for variable, time in assessment.time_vectors)
    if assessment.schedule and (fault := assessment.schedule.fault):
        yield f"Schedule legality: ILLEGAL  ({assessment.verdict}) {fault.message}"
        if fault.location:
            yield f"  at {fault.location}"
        if fault.hint:
            yield f"  hint: {fault.hint}"
        return
    figures = counts(assessment)

    def fields(*labels: str) -> str:
        values = ((label, figures[name]) for label in labels if (name := label.partition("(")[0]) in figures)
        return "  ".join(f"{label}={'none' if value is None else value}" for label, value in values)

    yield f"Schedule legality: LEGAL  {fields('edges', 'minSlack(tau.theta)')}".rstrip()
    if cardinality := fields("peakLiveValues", "latency", "work"):
        yield f"Memory cardinality: {cardinality}"
    if peaks := figures.get("peakLiveByVariable"):
        yield "  per-variable peak live: " + " ".join(f"{name}={peak}" for name, peak in peaks.items())
    yield from (f"  {name} = {formula}" for name, formula in assessment.formulas.items())
    if missing := left_out(assessment):
        yield f"Figures left out (the limit is {limits.FIGURE_VALUES:,} values): {', '.join(missing)}"
    if assessment.array:
        yield from array_lines(assessment.array, assessment.simulated_cycles)


def _comparison(comparison: Comparison) -> str:
    start = f"Check against the {comparison.against} back end:"
    if comparison.mismatch:
        return f"{start} MISMATCH  {comparison.mismatch}"
    if not comparison.tolerance:
        return f"{start} the same bits"
    return f"{start} relative error {comparison.error:.2g}, within {comparison.tolerance:.2g}"


def _times(times: Times) -> str:
    compiling, running = (
        f"{seconds * 1e3:,.3f} ms" for seconds in (times.compile_seconds, times.run_seconds)
    )
    return f"Time ({times.backend}): compile {compiling}  run {running} (best of {times.runs})"
