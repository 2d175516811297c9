"""When each value is computed: checking a given `tau`, and finding the best schedule.

These functions take a system that has passed `check_system`. With symbolic sizes, legal means legal at all.
"""

from sure_ir.analysis.schedule.choice import check_tau, find_schedule, remark_on_flux
from sure_ir.analysis.schedule.formulas import latency_formula, work_formula
from sure_ir.analysis.schedule.result import TIMINGS, Schedule, Timing

__all__ = [
    "TIMINGS",
    "Schedule",
    "Timing",
    "check_tau",
    "find_schedule",
    "latency_formula",
    "remark_on_flux",
    "work_formula",
]
