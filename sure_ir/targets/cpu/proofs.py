"""Proves the method of each stage: its coverage, its order and its storage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from sure_ir.analysis.planning.verification import plan_faults
from sure_ir.analysis.stages.methods import Traversal
from sure_ir.analysis.stages.traversals import omissions, traversal_faults
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.dialects.stage.model import StagedProgram
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.cpu.lowering import CpuDecision, Work, dry_run
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.loops.coverage import coverage_faults
from sure_ir.targets.loops.nest import loop_nest


def prove_methods(program: StagedProgram, target: CpuTarget, decisions: Sequence[CpuDecision | None]) -> None:
    """Raises a `SureError` for the first fault."""

    def prove(position: int, machine: Machine, work: Work) -> None:
        decision = decisions[position]
        assert decision is not None
        method = decision.method
        for fault in _faults(machine, work, method.traversal(machine, work), program.symbols):
            problem = f"the method '{method.name}' is wrong here: {fault.diagnostic.message}"
            hint = "this is a fault of the compiler; name another method for this stage"
            raise SureError(problem, fault.diagnostic.location, hint)

    dry_run(program, target, prove)


def _faults(
    machine: Machine, work: Work, traversal: Traversal | System | None, symbols: Sequence[str]
) -> Iterator[SureError]:
    if traversal is None:
        yield SureError("it does not describe its loops", work.location)
    elif isinstance(traversal, System):
        assert isinstance(work, System)
        yield from omissions(work, traversal)
        yield from plan_faults(traversal)
        if work.is_planned:
            yield from coverage_faults(traversal, loop_nest(traversal))
    elif isinstance(work, System):
        yield from traversal_faults(work, traversal, machine.fast_math)
    else:
        yield from traversal_faults(*_in_any_tile(machine, work, traversal, symbols), machine.fast_math)


def _in_any_tile(
    machine: Machine, work: Definition, traversal: Traversal, symbols: Sequence[str]
) -> tuple[System, Traversal]:
    """The number of a tile becomes one more size. It counts from 0, and sizes from 1."""
    names = work.domain.names.union(work.body.names, *(form.names for form in work.subscripts))
    numbers = sorted(names.difference(work.indices, symbols))
    shift = {name: Affine.of(name) - 1 for name in numbers}
    tensors = {
        name: Tensor(name, machine.arrays[name].element, machine.arrays[name].extents)
        for name in (work.target, *(read.source for read in ex.reads(work.body)))
    }
    output = tensors.pop(work.target)
    parameters: dict[str, int | None] = dict.fromkeys((*symbols, *numbers))
    system = System((), parameters, None, (*tensors.values(),), (output,), (work.substitute(shift),))
    visits = [
        replace(
            visit,
            order=tuple(form.substitute(shift) for form in visit.order),
            where=visit.where.substitute(shift),
            reduction=visit.reduction and cast("ex.Reduce", ex.substitute(visit.reduction, shift)),
        )
        for visit in traversal.visits
    ]
    return replace(system, location=work.location), replace(traversal, visits=visits)
