"""The choice of method for an assignment whose points are independent."""

from __future__ import annotations

from sure_ir.analysis.sets import bounded
from sure_ir.codegen.cpu.machine import Machine
from sure_ir.codegen.cpu.pointwise import build_pointwise
from sure_ir.dialects.model import Definition


def build_independent(machine: Machine, assignment: Definition) -> None:
    with bounded("generate code for", assignment.location):
        build_pointwise(machine, assignment)
