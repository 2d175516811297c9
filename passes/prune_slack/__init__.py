"""Only the points that reach an output are kept, and only the indices that tell them apart."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.dialects.model import System
from sure_ir.passes.base import SystemPass
from sure_ir.passes.prune_slack.needed import needed_points
from sure_ir.passes.prune_slack.ranks import least_ranks
from sure_ir.passes.to_lean import to_lean


@dataclass(frozen=True)
class PruneSlack(SystemPass):
    """Drop the points that reach no output, and give the lean form.

    Each domain shrinks to a convex set around the points that are needed. A variable then loses any index
    that its other indices determine or that its value does not depend on, unless the system is scheduled.
    """

    name = "prune-slack"

    def transform(self, system: System) -> System:
        return prune_slack(system)


def prune_slack(system: System) -> System:
    pruned = needed_points(to_lean(system))
    return pruned if pruned.is_scheduled else least_ranks(pruned)
