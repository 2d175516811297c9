"""`--assign-schedule`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from sure_ir.analysis.schedule import (
    TIMINGS,
    Schedule,
    Timing,
    check_tau,
    find_schedule,
    latency_formula,
    remark_on_flux,
    work_formula,
)
from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.builtin import integers
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import SystemOp, read_system, replace_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.uniformize import uniformize_short_forms


def choose_schedule(
    system: System, tau: tuple[int, ...] | None = None, timing: Timing = "step", flux: bool = True
) -> Schedule:
    """`tau` if it is legal, an error if it is not, and the best schedule without one."""
    if tau is None:
        schedule = find_schedule(system, timing, flux)
        remark_on_flux(system, schedule, flux)
        return schedule
    return legal(check_tau(system, tau, timing, flux))


def timing_named(name: str) -> Timing:
    timing = next((known for known in TIMINGS if known == name), None)
    if timing is None:
        raise UsageError(f"timing is step or cell, not '{name}'", hint="for an array it may be broadcast")
    return timing


def legal(schedule: Schedule) -> Schedule:
    if fault := schedule.fault:
        raise SureError(fault.message, fault.location, fault.hint)
    return schedule


def record_schedule(op: SystemOp, system: System, schedule: Schedule) -> SystemOp:
    """In place, so that what other passes have recorded stays."""
    scheduled = schedule.applied_to(system)
    if system.is_planned or system.storage:
        op = replace_system(op, scheduled)
    op.tau = None if scheduled.tau is None else integers(scheduled.tau)
    for child, time in zip(op.definitions, schedule.times, strict=True):
        child.time = None if time is None else child.scope.to_map(time)
    op.attributes["schedule"] = _summary(system, schedule)
    forget_array(op)
    return op


def design_of(op: SystemOp) -> Operation | None:
    """The `array.design` that `--map-to-array` made for a system."""
    report = op.attributes.get("array")
    symbol = report.data.get("design") if isinstance(report, DictionaryAttr) else None
    designs = (other for other in op.get_toplevel_object().walk() if other.name == "array.design")
    return (
        next((design for design in designs if design.properties["sym_name"] == symbol), None)
        if symbol
        else None
    )


def forget_array(op: SystemOp) -> None:
    """An array belongs to the schedule that it was made for."""
    if design := design_of(op):
        Rewriter.erase_op(design)
    op.attributes.pop("array", None)


def _summary(system: System, schedule: Schedule) -> DictionaryAttr:
    entries: dict[str, Attribute] = {"kind": StringAttr(schedule.kind)}
    if schedule.tau is not None:
        entries["tau"] = integers(schedule.tau)
    if schedule.offsets:
        entries["offsets"] = DictionaryAttr(
            {v: _figure(str(offset)) for v, offset in schedule.offsets.items()}
        )
    if schedule.timing != "step":
        entries["timing"] = StringAttr(schedule.timing)
    latency = latency_formula(system, schedule) if schedule.latency is None else str(schedule.latency)
    figures = {"latency": latency, "work": work_formula(system)}
    return DictionaryAttr(
        entries | {name: _figure(text) for name, text in figures.items() if text is not None}
    )


def _figure(text: str) -> Attribute:
    """A number where it is one that fits, else the formula."""
    return IntegerAttr(int(text), i64) if text.isdecimal() and int(text) < 2**63 else StringAttr(text)


@dataclass(frozen=True)
class AssignSchedule(ModulePass):
    """Give each equation its `time`. The loop lowerings then follow it, time outermost.

    `tau=1,1,1`, or else the file's `tau`, is checked: first flux, then the dependences. Without either, or
    with `search=true`, the best `tau` is found, with an offset for each variable; where there is none, an
    affine time for each equation, of several dimensions if need be.

    `timing=cell` lets a tap read its own point in no time, and `timing=broadcast` a tap of a copy too.
    `flux=false` ignores the direction of the faces.

    Records `schedule` on the system: its `kind`, `tau`, `offsets`, `latency` and `work`. With symbolic sizes
    the last two are formulas, and are left out where they are not polynomials.
    """

    name = "assign-schedule"

    tau: tuple[int, ...] | None = None
    search: bool = False
    timing: str = "step"
    flux: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        timing = timing_named(self.timing)
        if self.search and self.tau is not None:
            raise UsageError("give either tau or search=true, not both")
        uniformize_short_forms(op)
        for system_op in system_ops(op):
            system = read_system(system_op)
            tau = self.tau or (None if self.search else system.tau)
            record_schedule(system_op, system, choose_schedule(system, tau, timing, self.flux))
