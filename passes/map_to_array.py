"""`--map-to-array`."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from sure_ir.analysis.arrays import ArrayRequest, check_mappable, describe, fixed_array, map_to_array
from sure_ir.analysis.arrays.exploration import best_projection
from sure_ir.analysis.arrays.latencies import parse_latencies
from sure_ir.analysis.arrays.obstacles import dependences_in_the_way, describe_conflict
from sure_ir.analysis.arrays.request import INPUT_BUFFERS
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.uniformity import classify_taps, uniformity
from sure_ir.diagnostics import SureError, UsageError, handling, remark
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.array.translation import build_design, design_ops
from sure_ir.dialects.builtin import identifier, integers
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import SystemOp, read_system, replace_system
from sure_ir.passes.assign_schedule import forget_array, legal, record_schedule, timing_named
from sure_ir.passes.base import system_ops
from sure_ir.passes.uniformize import uniformize, uniformize_short_forms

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


def mappable(system: System, request: ArrayRequest, is_fixed: bool) -> System:
    """A uniform system. Only a fixed array may have pipes that the user did not write."""
    if not system.is_lean and uniformity(system) != "uniform":
        piped = _piped(system, is_fixed)
        system = piped if is_fixed else system
    check_mappable(system, request.projection)
    return system


def _piped(system: System, must_succeed: bool) -> System:
    """Refuses a system whose pipes would leave it without a linear schedule."""
    far = [each for each in classify_taps(system) if each.kind != "uniform"]
    try:
        with handling(lambda remark: None):
            piped = uniformize(system)
    except SureError:
        if must_succeed:
            raise
        return system
    if conflict := dependences_in_the_way(piped):
        places = [dependence.tap.location for dependence in conflict]
        culprit = next((each for each in far if each.tap.location in places), far[0])
        raise SureError(
            f"no array exists for this system as it is written: the tap {culprit.tap} in "
            f"'{culprit.equation.target}' is in the way, since its value must travel against another flow",
            culprit.tap.location or culprit.equation.location,
            f"in what --uniformize -t sure prints, {describe_conflict(conflict)}; "
            "index the points anew, so that values travel one way along each line",
        )
    if must_succeed:
        remark(
            f"the array has pipes for {', '.join(str(each.tap) for each in far)}, as from --uniformize",
            system.location,
        )
    return piped


def with_projection(system: System, request: ArrayRequest) -> ArrayRequest:
    """With a size, the projection that is fastest at that size, if none is given."""
    if request.projection is not None or request.size is None:
        return request
    return replace(request, projection=best_projection(system.specialized(), request))


@dataclass(frozen=True)
class MapToArray(ModulePass):
    """Project a uniform system onto an array of processors, one for each line along `projection=0,0,1`.

    Without a `projection` it takes the axis, diagonal or dependence vector that needs the fewest processors.
    The schedule must be linear, with `tau.projection` not 0. It is the option `tau`, else the one from
    `--assign-schedule`, else the file's `tau`, else the best that suits the projection. `search`, `timing`
    and `flux` are as for that pass.

    Records `array` on the system: the `allocation` of points to `processors`, the `links` with their delays,
    the `registers` of a processor, the `stationary` and `moving` variables, where and when the `inputs` enter
    and the `outputs` leave, and the `utilisation`. The equations do not change.

    `size=16,16` folds the processors onto so many cells, proves the result, and adds it to the module as an
    `array.design`. The record then has its `cycles`, `buffers`, `ports` and `traffic`. The system is first
    made uniform, and the default projection is the fastest. `latency="add:4,mul:2"` gives the cycles of
    operators, and `interleave=false` lets cells wait for them. Inputs that later tiles need wait in buffers
    of at most `input-buffers` words in all, and beyond that are read again.
    """

    name = "map-to-array"

    projection: tuple[int, ...] | None = None
    size: tuple[int, ...] | None = None
    tau: tuple[int, ...] | None = None
    search: bool = False
    timing: str = "step"
    flux: bool = True
    latency: str = ""
    interleave: bool = True
    input_buffers: int = INPUT_BUFFERS

    @property
    def request(self) -> ArrayRequest:
        if self.search and self.tau is not None:
            raise UsageError("give either tau or search=true, not both")
        if self.input_buffers < 0:
            raise UsageError(f"input-buffers is a number of words, so it cannot be {self.input_buffers}")
        rules = self.search, timing_named(self.timing), self.flux
        cells = parse_latencies(self.latency), self.interleave, self.input_buffers
        return ArrayRequest(self.projection, self.size, self.tau, *rules, *cells)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.size is None and (self.latency or not self.interleave or self.input_buffers != INPUT_BUFFERS):
            message = "latency, interleave and input-buffers are for an array of fixed size"
            raise UsageError(message, hint="add size=4,4")
        uniformize_short_forms(op)
        for system_op, request in self.requests(op):
            map_system(op, system_op, request, self.size is not None)

    def requests(self, module: ModuleOp) -> list[tuple[SystemOp, ArrayRequest]]:
        ops = system_ops(module)
        return list(zip(ops, self.request.for_each([read_system(op) for op in ops]), strict=True))


def map_system(module: ModuleOp, op: SystemOp, request: ArrayRequest, is_fixed: bool) -> None:
    written = read_system(op)
    check_system(written)
    forget_array(op)
    if (system := mappable(written, request, is_fixed)) is not written:
        op = replace_system(op, system)
    request = with_projection(system, request)
    if not request.keeps_times(system):
        schedule = legal(request.schedule(system))
        op = record_schedule(op, system, schedule)
        system = schedule.applied_to(system)
    if not is_fixed:
        op.attributes["array"] = _attribute(describe(map_to_array(system, request.projection)))
        return
    array = fixed_array(_design_name(module, op, system), system, request)
    module.body.block.add_op(design := build_design(array.design))
    op.attributes["array"] = _attribute(describe(array) | {"design": design.sym_name.data})


def _design_name(module: ModuleOp, op: SystemOp, system: System) -> str:
    """After the function, and after the system too if there are several."""
    function = op.parent_op()
    name = function.sym_name.data if isinstance(function, FuncOp) else "system"
    if function is not None and len(siblings := system_ops(function)) > 1:
        name += f"_{system.name or siblings.index(op)}"
    return fresh_name(
        identifier(name), (other.sym_name.data.removesuffix("_array") for other in design_ops(module))
    )
