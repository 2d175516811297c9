"""`--map-to-array`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from sure_ir.analysis.arrays import check_mappable, describe, map_to_array, schedule_for_array
from sure_ir.analysis.checks import check_system
from sure_ir.dialects.builtin import integers
from sure_ir.dialects.sure import read_system
from sure_ir.passes.assign_schedule import choose_schedule, record_schedule
from sure_ir.passes.base import system_ops

_INT64 = range(-(2**63), 2**63)


def _attribute(value: object) -> Attribute:
    """Integers that do not fit in 64 bits go as text."""
    if isinstance(value, dict):
        return DictionaryAttr({key: _attribute(entry) for key, entry in value.items() if entry is not None})
    if isinstance(value, tuple) and all(entry in _INT64 for entry in value):
        return integers(value)
    if isinstance(value, list | tuple):
        return ArrayAttr(map(_attribute, value))
    if isinstance(value, float):
        return FloatAttr(value, f64)
    return IntegerAttr(value, i64) if isinstance(value, int) and value in _INT64 else StringAttr(str(value))


@dataclass(frozen=True)
class MapToArray(ModulePass):
    """Project a uniform system onto an array of processors, one for each line along `projection=0,0,1`.

    Without a `projection` it takes the axis, diagonal or dependence vector that needs the fewest processors.
    The schedule must be linear, with `tau.projection` not 0. It is the one from `--assign-schedule`, else the
    file's `tau`, else the best that suits the projection.

    Records `array` on the system: the `allocation` of points to `processors`, the `links` with their delays,
    the `registers` of a processor, the `stationary` and `moving` variables, where and when the `inputs` enter
    and the `outputs` leave, and the `utilisation`. The equations do not change.
    """

    name = "map-to-array"

    projection: tuple[int, ...] | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for system_op in system_ops(op):
            system = read_system(system_op)
            check_system(system)
            check_mappable(system, self.projection)
            if not system.is_scheduled:
                schedule = (
                    choose_schedule(system, system.tau)
                    if system.tau
                    else schedule_for_array(system, self.projection)
                )
                system_op = record_schedule(system_op, system, schedule)
                system = schedule.applied_to(system)
            system_op.attributes["array"] = _attribute(describe(map_to_array(system, self.projection)))
