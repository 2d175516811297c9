"""Projecting a uniform system, under a linear schedule, onto an array of processors."""

from sure_ir.analysis.arrays.description import describe
from sure_ir.analysis.arrays.fixed import FixedArray, fixed_array
from sure_ir.analysis.arrays.mapping import check_mappable, map_to_array, schedule_for_array
from sure_ir.analysis.arrays.request import ArrayRequest
from sure_ir.analysis.arrays.result import Link, Port, ProcessorArray

__all__ = [
    "ArrayRequest",
    "FixedArray",
    "Link",
    "Port",
    "ProcessorArray",
    "check_mappable",
    "describe",
    "fixed_array",
    "map_to_array",
    "schedule_for_array",
]
