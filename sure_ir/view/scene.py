"""What the page's script is told about one scheduled system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sure_ir.analysis.arrays import FixedArray, ProcessorArray
from sure_ir.dialects.expressions import reads
from sure_ir.dialects.model import Definition, System
from sure_ir.reference.figures import Timeline
from sure_ir.view.array_scene import array_json


@dataclass(frozen=True)
class Scene:
    system: System
    """With its parameters put in, as the timeline's graph was built from it."""
    timeline: Timeline
    schedule: str
    """The schedule, in words."""
    normals: Sequence[tuple[int, ...] | None]
    """One for each input face and then for each output face."""
    array: ProcessorArray | FixedArray | None = None

    def as_json(self) -> dict[str, Any]:
        figures = self.timeline.figures()
        numbering = self.timeline.graph.numbering
        faces = numbering.of_kind("input") + numbering.of_kind("output")
        return {
            "name": self.system.name,
            "indices": self.system.indices,
            "schedule": self.schedule,
            "figures": {
                "latency": figures.latency,
                "work": figures.work,
                "peak live values": figures.peak_live,
            },
            "times": self.timeline.steps.tolist(),
            "variables": [self._variable(name, span) for name, span in self.timeline.variables.items()],
            "array": self.array and array_json(self.system, self.timeline, self.array),
            "faces": [
                {
                    "kind": face.definition.kind,
                    "label": _label(face.definition),
                    "normal": normal,
                    "points": face.points.rows(),
                }
                for face, normal in zip(faces, self.normals, strict=True)
            ],
        }

    def _variable(self, name: str, span: slice) -> dict[str, Any]:
        timeline = self.timeline
        return {
            "name": name,
            "points": timeline.points_of(name),
            "fired": timeline.fired[span].tolist(),
            "lastRead": timeline.last_read[span].tolist(),
            "firing": np.bincount(timeline.fired[span], minlength=len(timeline.steps)).tolist(),
            "live": timeline.live(span).tolist(),
        }


def _label(face: Definition) -> str:
    if face.is_output:
        return face.target
    tensors = ", ".join(dict.fromkeys(read.source for read in reads(face.body)))
    return f"{tensors or 'const'} \N{RIGHTWARDS ARROW} {face.target}"
