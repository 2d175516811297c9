"""Projecting a uniform system, under a linear schedule, onto an array of processors."""

from sure_ir.analysis.arrays.description import describe
from sure_ir.analysis.arrays.mapping import check_mappable, map_to_array, schedule_for_array
from sure_ir.analysis.arrays.result import Link, Port, ProcessorArray

__all__ = [
    "Link",
    "Port",
    "ProcessorArray",
    "check_mappable",
    "describe",
    "map_to_array",
    "schedule_for_array",
]
