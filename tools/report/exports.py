"""The files that show a schedule to other programs, and to people: dfactl's two exports, and the viewer."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sure_ir import limits
from sure_ir.diagnostics import UsageError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.expressions import Tap, taps
from sure_ir.dialects.model import System
from sure_ir.driver.assessment import Assessment
from sure_ir.reference.figures import Timeline
from sure_ir.reference.numbering import Numbering
from sure_ir.reference.points import TooLarge
from sure_ir.tools.report.findings import Findings
from sure_ir.tools.report.summary import Json, schedule_header
from sure_ir.tools.report.text import describe_schedule
from sure_ir.view import Scene, render_page

_ROUND_SIZES = (10**5, 10**4, 1000, 500, 200, 100, 64, 48, 32, 24, 20, 16, 12, 10, 8, 6, 5, 4, 3, 2, 1)


def schedule_file(findings: Findings) -> bytes:
    return _document(findings, _schedule)


def graph_file(findings: Findings) -> bytes:
    return _document(findings, _reduced_graph)


def view_file(findings: Findings) -> bytes:
    scenes = [
        Scene(
            a.concrete,
            _timeline(a),
            f"schedule: {describe_schedule(a)}",
            [normal for _, normal in a.normals],
            a.array,
        )
        for a in findings.assessments
    ]
    return render_page(findings.name, scenes).encode()


def require_listable(flag: str, limit: int, systems: Sequence[System], sizes: Mapping[str, int]) -> None:
    """Refuse systems of more than `limit` points, with sizes at which they would do."""
    known = {
        name: value for system in systems for name, value in system.parameters.items() if value is not None
    }
    known |= sizes

    def fits(smaller: Mapping[str, int]) -> bool:
        try:
            for system in systems:
                Numbering(replace(system, parameters={**known, **smaller}).specialized(), limit, limit)
        except TooLarge:
            return False
        return True

    if fits({}):
        return
    bounding = {name for system in systems for d in system.definitions for name in system.domain_of(d).names}
    candidates = (
        {n: cap for n, value in known.items() if n in bounding and value > cap} for cap in _ROUND_SIZES
    )
    flags = " ".join(
        f"-D {name}={value}" for name, value in next(filter(fits, filter(None, candidates)), {}).items()
    )
    raise UsageError(
        f"{flag} takes at most {limit:,} values, and as many points on faces; there are more here",
        systems[0].location,
        f"use {flags}" if flags else "make the domain smaller, with -D or in the file",
    )


def _timeline(assessment: Assessment) -> Timeline:
    if assessment.timeline is None:
        raise UsageError(
            f"this system is past the limit of {limits.FIGURE_VALUES:,} values", assessment.system.location
        )
    return assessment.timeline


def _document(findings: Findings, describe: Callable[[Assessment], Json]) -> bytes:
    parts = []
    for assessment in findings.assessments:
        system = assessment.system
        header = {"operator": system.name or findings.name, "rank": len(system.indices)}
        parts.append(header | {"indexNames": system.indices} | describe(assessment))
    document = parts[0] if len(parts) == 1 else {"operator": findings.name, "systems": parts}
    return json.dumps(document).encode() + b"\n"


def _schedule(assessment: Assessment) -> Json:
    system, timeline = assessment.concrete, _timeline(assessment)
    variables, everywhere = [], []
    for name, span in timeline.variables.items():
        points = timeline.points_of(name)
        everywhere += points
        timed = sorted(zip(points, timeline.times[span].tolist(), strict=True))
        read = [{"source": tap.source} | _map(tap, system.indices) for tap in _taps_of(system, name)]
        variables.append({"name": name, "taps": read, "points": [{"p": p, "t": t} for p, t in timed]})
    corners = np.array(everywhere or [[0] * len(system.indices)])
    return {
        "schedule": schedule_header(assessment),
        "bounds": {
            "lo": corners.min(axis=0).tolist(),
            "hi": (corners.max(axis=0) - (not everywhere)).tolist(),
        },
        "latency": timeline.latency,
        "variables": variables,
    }


def _reduced_graph(assessment: Assessment) -> Json:
    system = assessment.concrete
    variables = list(
        dict.fromkeys([*(equation.target for equation in system.of_kind("equation")), *system.variables])
    )
    arcs = [_arc(tap, reader, system.indices) for reader in variables for tap in _taps_of(system, reader)]
    kind = "SURE" if all(arc["kind"] == "uniform" for arc in arcs) else "SARE"
    return {"kind": kind, "variables": variables, "arcs": arcs}


def _arc(tap: Tap, reader: str, indices: tuple[str, ...]) -> Json:
    theta = [Affine.of(index) - target for index, target in zip(indices, tap.indices, strict=True)]
    arc: Json = {"from": tap.source, "to": reader, "kind": "affine"}
    if all(distance.is_constant for distance in theta):
        arc |= {"kind": "uniform", "theta": [distance.constant for distance in theta]}
    return arc | {"map": _map(tap, indices)}


def _taps_of(system: System, variable: str) -> list[Tap]:
    return taps(*(definition.body for definition in system.variables[variable]))


def _map(tap: Tap, indices: tuple[str, ...]) -> Json:
    if not all(form.is_linear for form in tap.indices):
        return {"A": None, "b": None, "indices": [str(form) for form in tap.indices]}
    return {
        "A": [[form.coefficient(index) for index in indices] for form in tap.indices],
        "b": [form.constant for form in tap.indices],
    }
