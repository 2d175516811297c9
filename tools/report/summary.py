"""The report as the one object that `--json` prints."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from sure_ir.analysis.uniformity import TapClass
from sure_ir.arguments.arrays import Array
from sure_ir.driver.assessment import Assessment
from sure_ir.tools.report.arrays import array_summary
from sure_ir.tools.report.findings import Findings, counts, left_out

Json = dict[str, Any]


def summary(findings: Findings, quiet: bool) -> Json:
    report: Json = {} if quiet else {"outputs": {name: _nested(v) for name, v in findings.outputs.items()}}
    systems = [_system(assessment) for assessment in findings.assessments]
    if len(systems) == 1:
        report |= systems[0]
    else:
        report["uniformity"] = max((s["uniformity"] for s in systems), key=[None, *get_args(TapClass)].index)
        named = zip(findings.assessments, systems, strict=True)
        report["systems"] = [{"name": assessment.system.name} | system for assessment, system in named]
    if findings.origins:
        report["inputs"] = {name: asdict(origin) for name, origin in findings.origins.items()}
    if findings.sizes:
        report["sizes"] = dict(findings.sizes)
    extras = {"check": findings.comparison, "time": findings.times, "estimate": findings.estimate}
    report |= {key: asdict(extra) for key, extra in extras.items() if extra}
    return report


def schedule_header(assessment: Assessment) -> Json:
    """Which schedule it is, without what it costs."""
    schedule = assessment.schedule
    header: Json = {"kind": assessment.kind, "tau": schedule and schedule.tau}
    if schedule and schedule.offsets:
        header["offsets"] = {v: offset.evaluate(assessment.sizes) for v, offset in schedule.offsets.items()}
    if schedule and schedule.timing != "step":
        header["timing"] = schedule.timing
    if assessment.time_vectors:
        header["times"] = [{"variable": variable, "time": time} for variable, time in assessment.time_vectors]
    return header


def _system(assessment: Assessment) -> Json:
    if assessment.system.domain is None:
        return dict.fromkeys(("uniformity", "input_normals", "output_normals", "schedule"))
    return {
        "uniformity": assessment.uniformity,
        "input_normals": [normal for face, normal in assessment.normals if not face.is_output],
        "output_normals": [normal for face, normal in assessment.normals if face.is_output],
        "schedule": schedule_header(assessment) | {"verdict": assessment.verdict} | _outcome(assessment),
    } | ({"array": array_summary(array, assessment.simulated_cycles)} if (array := assessment.array) else {})


def _outcome(assessment: Assessment) -> Json:
    if assessment.schedule and (fault := assessment.schedule.fault):
        return {
            "reason": fault.message,
            "location": fault.location and str(fault.location),
            "hint": fault.hint,
        }
    outcome = counts(assessment)
    if missing := left_out(assessment):
        outcome |= dict.fromkeys(missing) | {"omitted": missing}
    return outcome | ({"formulas": assessment.formulas} if assessment.formulas else {})


def _nested(values: Array) -> Any:
    """JSON has no number for NaN or an infinity, so these become strings that most languages convert."""
    if values.dtype.kind == "i":
        return values.tolist()
    numbers = values.astype(np.float64)
    nested = numbers.astype(object)
    for text, where in (("NaN", np.isnan), ("Infinity", np.isposinf), ("-Infinity", np.isneginf)):
        nested[where(numbers)] = text
    return nested.tolist()
