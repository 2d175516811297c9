"""The findings of one run, which the text and JSON forms both print."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sure_ir.arguments.arrays import Array
from sure_ir.driver.assessment import Assessment

if TYPE_CHECKING:
    from sure_ir.nki import Estimate


@dataclass(frozen=True)
class Comparison:
    against: str
    tolerance: float
    """A fraction of each output's largest magnitude. Zero asks for the same bits."""
    error: float
    """The largest difference, as such a fraction."""
    mismatch: str | None


@dataclass(frozen=True)
class Times:
    backend: str
    compile_seconds: float
    run_seconds: float
    """The least of `runs` measurements."""
    runs: int


@dataclass(frozen=True)
class Origin:
    """Where an input came from."""

    source: Literal["file", "random", "data", "zeros"]
    path: str | None = None


@dataclass
class Findings:
    name: str
    assessments: list[Assessment]
    sizes: Mapping[str, int]
    origins: Mapping[str, Origin] = field(default_factory=dict)
    outputs: Mapping[str, Array] = field(default_factory=dict)
    comparison: Comparison | None = None
    times: Times | None = None
    estimate: Estimate | None = None

    @property
    def succeeded(self) -> bool:
        is_legal = all(assessment.verdict == "legal" for assessment in self.assessments)
        return is_legal and not (self.comparison and self.comparison.mismatch)


def counts(assessment: Assessment) -> dict[str, Any]:
    """The figures of a legal schedule under their public names. Those that were not counted are absent."""
    schedule = assessment.schedule
    if figures := assessment.figures:
        return {
            "edges": figures.edges,
            "minSlack": figures.least_slack,
            "peakLiveValues": figures.peak_live,
            "latency": figures.latency,
            "work": figures.work,
            "peakLiveByVariable": figures.peak_live_by_variable,
        }
    from_sets = {"minSlack": schedule.min_slack, "latency": schedule.latency} if schedule else {}
    return {name: value for name, value in from_sets.items() if value is not None}


def left_out(assessment: Assessment) -> list[str]:
    names = ("edges", "minSlack", "peakLiveValues", "latency", "work", "peakLiveByVariable")
    return [name for name in names if name not in counts(assessment)]


def element_name(tensor: str, shape: tuple[int, ...], place: int) -> str:
    return tensor + "".join(f"[{subscript}]" for subscript in np.unravel_index(place, shape))


def spell_numbers(values: Array) -> list[str]:
    """The shortest text that reads back as each value, without a final `.0`."""
    exact = values if values.dtype.itemsize > 2 else values.astype(np.float32)
    return [text.removesuffix(".0") for text in exact.astype(str).ravel().tolist()]
