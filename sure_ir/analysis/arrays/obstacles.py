"""Why a uniform system has no linear schedule, and so no array."""

from __future__ import annotations

from collections.abc import Sequence

from sure_ir.analysis.geometry import Dependence
from sure_ir.analysis.schedule.linear import Space
from sure_ir.analysis.schedule.search import best_linear
from sure_ir.dialects.expressions import Tap
from sure_ir.dialects.model import System


def dependences_in_the_way(system: System) -> list[Dependence]:
    """Some that no `tau` can follow, of which each is needed for that. None if there is a `tau`."""

    def is_stuck(dependences: list[Dependence]) -> bool:
        space.dependences = dependences
        return best_linear(space, "cell", flux=False) is None

    space = Space(system)
    kept = list(space.distances)
    if not is_stuck(kept):
        return []
    # A flow that only carries an input could have run another way, so it is blamed last.
    carriers = _input_carriers(system)
    by_blame = sorted(kept, key=lambda each: each.source in carriers)
    for dependence in reversed(by_blame):
        if is_stuck(fewer := [other for other in kept if other is not dependence]):
            kept = fewer
    return kept


def _input_carriers(system: System) -> set[str]:
    return {
        name
        for name, definitions in system.variables.items()
        if all(isinstance(d.body, Tap) and d.body.source == name for d in definitions if d.kind == "equation")
    }


def describe_conflict(dependences: Sequence[Dependence]) -> str:
    *others, last = (str(dependence.tap) for dependence in dependences)
    if len(others) == 1:
        return f"the taps {others[0]} and {last} look opposite ways"
    return f"no one direction of time follows all of the taps {', '.join(others)} and {last}"
