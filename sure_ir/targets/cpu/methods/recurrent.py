"""The methods for a stage whose points depend on each other."""

from __future__ import annotations

from sure_ir.analysis.stages.methods import Method
from sure_ir.dialects.model import System
from sure_ir.targets.cpu.methods.blocks import Blocks
from sure_ir.targets.cpu.methods.loop_plans import LoopPlan
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.scans.method import Scans
from sure_ir.targets.cpu.methods.strips import Strips
from sure_ir.targets.cpu.methods.sweeps import Sweeps
from sure_ir.targets.cpu.methods.tables import Tables

METHODS: tuple[type[Method[Machine, System]], ...] = (Sweeps, Strips, Scans, Blocks, Tables, LoopPlan)
"""The last takes any system."""
