"""The classes of taps: uniform, hand-off and affine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from sure_ir.analysis.graphs import component_numbers
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System

TapClass = Literal["uniform", "hand-off", "affine"]


@dataclass(frozen=True)
class ClassifiedTap:
    equation: Definition
    tap: ex.Tap
    kind: TapClass
    vector: tuple[int, ...] | None = None
    """The dependence vector of a uniform tap: reader minus target."""
    reason: str = ""
    """Why it is in no stricter class."""


def classify_taps(system: System) -> list[ClassifiedTap]:
    """The distinct taps of each equation, in order. Taps in outputs have no class."""
    taps = [(equation, tap) for equation in system.of_kind("equation") for tap in ex.taps(equation.body)]
    component = component_numbers((equation.target, tap.source) for equation, tap in taps)
    values = {name: Affine.of(value) for name, value in system.parameters.items() if value is not None}
    return [
        _classify(system, equation, tap, values, component[equation.target] == component[tap.source])
        for equation, tap in taps
    ]


def uniformity(system: System) -> TapClass:
    """The class of the loosest tap."""
    kinds: list[TapClass] = ["uniform", *(tap.kind for tap in classify_taps(system))]
    return max(kinds, key=get_args(TapClass).index)


def _classify(
    system: System, equation: Definition, tap: ex.Tap, values: dict[str, Affine], feeds_back: bool
) -> ClassifiedTap:
    if len(tap.indices) != len(equation.indices):
        return ClassifiedTap(equation, tap, "affine", reason=f"'{tap.source}' has another number of indices")
    vector, pinned = [], []
    for index, written in zip(equation.indices, tap.indices, strict=True):
        form = written.substitute(values)
        if (distance := Affine.of(index) - form).is_constant:
            vector.append(distance.constant)
        elif form.names <= system.parameters.keys():
            pinned.append(f"{index} to {written}")
        else:
            reason = f"its {index} is {written}, which is neither {index} plus a constant nor a constant"
            return ClassifiedTap(equation, tap, "affine", reason=reason)
    if not pinned:
        return ClassifiedTap(equation, tap, "uniform", tuple(vector))
    reason = f"it pins {' and '.join(pinned)}"
    if feeds_back:
        on = "itself" if tap.source == equation.target else f"'{equation.target}'"
        return ClassifiedTap(equation, tap, "affine", reason=f"{reason}, and '{tap.source}' depends on {on}")
    return ClassifiedTap(equation, tap, "hand-off", reason=reason)
