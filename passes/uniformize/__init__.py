"""`--uniformize`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import affine, memref
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.pipelining import Family, Style, narrowed
from sure_ir.analysis.sets import bounded
from sure_ir.analysis.uniformity import uniformity
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.builtin import Scope, memref_type, named
from sure_ir.dialects.model import Function, System
from sure_ir.dialects.sure import SystemOp, build_system, read_system
from sure_ir.dialects.sure.renaming import with_tensor_names
from sure_ir.passes.base import SystemPass, system_ops
from sure_ir.passes.uniformize.pipes import legal_under, with_pipes
from sure_ir.passes.uniformize.short_form import uniform_systems


def uniformize(system: System) -> System:
    """The same outputs, at all values of the parameters, from uniform taps alone."""
    if system.is_lean:
        raise SureError(
            "the lean form cannot be made uniform, as each of its variables has its own indices",
            system.location,
            "run --uniformize before the passes that make a system lean",
        )
    check_system(system)
    if uniformity(system) == "uniform":
        return system
    untimed = system.with_definitions(replace(d, time=None) for d in system.definitions)
    with bounded("make uniform", system.location):
        piped = with_pipes(Family(narrowed(untimed)), Style())
        if system.tau is None:
            return piped
        if legal := legal_under(piped, piped.variables.keys() - system.variables.keys(), system.tau):
            return legal
    remark(
        f"tau = {list(system.tau)} is not legal for the uniform system, so it is dropped",
        system.location,
        "--assign-schedule finds another",
    )
    return replace(piped, tau=None)


def uniform_function(function: Function) -> Function:
    """With uniform systems in the place of each that is in the short form. Any other stays as it is."""
    systems: list[System] = []
    taken = set(function.tensors)
    for system in function.systems:
        if not system.is_short:
            systems.append(system)
            continue
        parts = uniform_systems(system)
        passed = dict.fromkeys(name for part in parts for name in part.tensors if name not in system.tensors)
        names = {name: name for name in system.tensors}
        for name in passed:
            names[name] = fresh_name(name, taken)
            taken.add(names[name])
        systems += [with_tensor_names(part, names, system.location) for part in parts]
    return replace(function, systems=tuple(systems))


def uniformize_short_forms(module: Operation) -> None:
    """The same for the ops in `module`. A pass that needs a uniform system starts with this."""
    for op in system_ops(module):
        if op.short is not None:
            _replace(op, uniform_systems(read_system(op)))


def _replace(op: SystemOp, systems: list[System]) -> None:
    values, sizes = op.tensor_operands, op.size_operands
    results = [name for name in list(values)[len(op.ins) :] if isinstance(values[name].type, TensorType)]
    ops: list[Operation] = []
    buffers: list[SSAValue] = []
    for system in systems:
        for tensor in (
            t for t in replace(system, definitions=()).specialized().outputs if t.name not in values
        ):
            dynamic = [extent for extent in tensor.extents if not extent.is_constant]
            extents = [affine.ApplyOp([*sizes.values()], Scope([*sizes]).to_map([e])) for e in dynamic]
            allocation = memref.AllocOp(
                [e.result for e in extents], [], memref_type(tensor.element, tensor.extents)
            )
            ops += [*extents, allocation]
            values[tensor.name] = named(allocation.memref, tensor.name)
            buffers.append(allocation.memref)
        ops.append(built := build_system(system, values, sizes))
        values |= zip((t.name for t in system.outputs if t.name in results), built.results, strict=True)
    Rewriter.replace_op(op, [*ops, *map(memref.DeallocOp.get, buffers)], [values[name] for name in results])


@dataclass(frozen=True)
class Uniformize(SystemPass):
    """Derive uniform systems from the short form, and turn far taps into pipelines between neighbours.

    In the short form each reduction becomes a chain in ascending order, each input flows along a line of
    the points that read it, and the rest enters and leaves by faces. Definitions share a system if they
    depend on one another, or if one reads the other only next door and their recurrences run the same way.
    A chain of integers descends if only that leaves a linear schedule. The result keeps the parameters.

    In a system, each variable is first restricted to the plane on which it is used, which settles many
    hand-offs. Each tap that is still not uniform then reads a new variable, which carries the value from
    its source along a line. The result gives the same bits at all values of the parameters. The system's
    `tau` stays if it can be kept legal; any other schedule is dropped.

    A uniform system is left alone. A tap or a read that no pipeline can serve, such as a transposition that
    fills the domain, is refused with the reason.
    """

    name = "uniformize"

    def transform(self, system: System) -> System:
        return uniformize(system)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        uniformize_short_forms(op)
        super().apply(ctx, op)
