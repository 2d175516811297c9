"""The passes, by the names that the command line gives them. None is imported before it is used."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

PASSES = {
    "verify-uniform": "verify_uniform:VerifyUniform",
    "derive-normals": "derive_normals:DeriveNormals",
    "assign-schedule": "assign_schedule:AssignSchedule",
    "uniformize": "uniformize:Uniformize",
    "map-to-array": "map_to_array:MapToArray",
    "lower-to-hw": "lower_to_hw:LowerToHw",
    "forward-flows": "forward_flows:ForwardFlows",
    "prune-slack": "prune_slack:PruneSlack",
    "detect-reductions": "detect_reductions:DetectReductions",
    "differentiate": "differentiate:Differentiate",
    "form-stages": "form_stages:FormStages",
    "fuse-stages": "fuse_stages:FuseStages",
    "select-methods": "select_methods:SelectMethods",
    "plan-loops": "plan_loops:PlanLoops",
    "verify-lowering": "verify_lowering:VerifyLowering",
    "lower-to-affine": "lower_to_affine:LowerToAffine",
    "lower-to-scf": "lower_to_scf:LowerToScf",
    "lower-for-cpu": "lower_for_cpu:LowerForCpu",
    "lower-to-linalg": "lower_to_linalg:LowerToLinalg",
    "raise-linalg": "raise_linalg:RaiseLinalg",
    "lower-to-tiles": "lower_to_tiles:LowerToTiles",
}
"""Each pass's module in this package, and its class."""


def load_pass(name: str) -> type[ModulePass]:
    module, class_name = PASSES[name].split(":")
    pass_type: type[ModulePass] = getattr(import_module(f"{__name__}.{module}"), class_name)
    return pass_type
