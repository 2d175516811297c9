"""The passes that every lowering starts with."""

from __future__ import annotations

from sure_ir.dialects.model import System
from sure_ir.passes.detect_reductions import detect_reductions
from sure_ir.passes.forward_flows import forward_flows
from sure_ir.passes.to_lean import to_lean


def make_lean(system: System) -> System:
    """Forward the flows, prune the slack and detect the reductions. A loop plan is left as it is."""
    system = to_lean(system)
    return system if system.is_planned else detect_reductions(forward_flows(system))
