"""Fusion and the selection of methods, for a machine of any target by its name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sure_ir.analysis.stages.canonical import canonical
from sure_ir.analysis.stages.fusion import fuse_stages
from sure_ir.analysis.stages.legality import check_groups
from sure_ir.analysis.stages.methods import Decision
from sure_ir.diagnostics import Location, UsageError
from sure_ir.dialects.stage.model import Stage, StagedProgram
from sure_ir.machines.cpu import CPUS
from sure_ir.machines.trainium import TRAINIUM_TARGETS
from sure_ir.passes.staging import Staged
from sure_ir.targets.cpu.host import cpu_target

_TRAINIUM = {target.name: target for target in TRAINIUM_TARGETS}
Decisions = Sequence[Decision[Any, Any] | None]
"""One for each stage, or None where it has no points."""


def check_machine(name: str, location: Location | None = None) -> None:
    if name not in (known := ("host", *CPUS, *_TRAINIUM)):
        raise UsageError(f"unknown target '{name}'", location, f"use one of {', '.join(known)}")


def is_cpu(name: str) -> bool:
    return name not in _TRAINIUM


def fused(program: StagedProgram, machine: str) -> StagedProgram:
    if not is_cpu(machine):
        from sure_ir.targets.trainium.selection import fuse

        return fuse(program, _TRAINIUM[machine])
    from sure_ir.targets.cpu.lowering import fusion_model

    return fuse_stages(program, fusion_model(cpu_target(machine)))


def for_machine(staged: Staged, machine: str | None, fast_math: bool) -> StagedProgram:
    """Systems are fused too. Stages that are IR already keep their groups, and by default their machine."""
    program = staged.program
    check_machine(program.target or "host", program.location)
    program = replace(
        program, target=machine or program.target or "host", fast_math=fast_math or program.fast_math
    )
    program = fused(program, program.target or "host") if staged.is_new else program
    return program.with_stages(lambda stage: replace(stage, system=canonical(stage.system)))


def decisions_for(program: StagedProgram) -> Decisions:
    if program.target in _TRAINIUM:
        from sure_ir.targets.trainium import selection

        return selection.decide(program, _TRAINIUM[program.target])
    from sure_ir.targets.cpu.lowering import decide

    return decide(program, cpu_target(program.target or "host"))


def prove_for_cpu(program: StagedProgram) -> None:
    """Raise a `SureError` unless the groups, and the methods that would be taken, are right."""
    from sure_ir.targets.cpu.proofs import prove_methods

    check_groups(program)
    prove_methods(program, cpu_target(program.target or "host"), decisions_for(program))


def cycles_per_second(machine: str) -> float:
    """The engines of Trainium have clocks of their own, so its decisions count nanoseconds."""
    return cpu_target(machine).cycles_per_second if is_cpu(machine) else 1e9


def with_choices(program: StagedProgram, decisions: Decisions) -> StagedProgram:
    remaining = iter(decisions)

    def chosen(stage: Stage) -> Stage:
        decision = next(remaining)
        return replace(stage, choice=decision.method.choice) if decision else stage

    return program.with_stages(chosen)
