"""The table of `--explain`: what each stage is, how it will run, and why not otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sure_ir.analysis.short_form.simplification import savings
from sure_ir.analysis.stages.methods import Decision
from sure_ir.analysis.stages.tiles import shared_storage, tile_buffers, tile_count
from sure_ir.analysis.stages.workload import size_in_bytes, typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Function
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram, stages_of
from sure_ir.dialects.stage.spelling import format_options
from sure_ir.driver.staged import module_of
from sure_ir.passes.machines import check_machine, cycles_per_second, decisions_for, for_machine
from sure_ir.passes.staging import staged_programs

_HEADER = ("stage", "lines", "structure", "method", "tile", "buffers", "time")
_Row = tuple[str, ...] | str
"""The cells of a stage, or a line of its own."""


def explain(function: Function, target: str | None = None, fast_math: bool = False) -> str:
    """By default for the machine that the stages name, or else the host."""
    check_machine(target or "host")
    (staged,) = staged_programs(module_of(function))
    program = for_machine(staged, target, fast_math)
    decisions, sizes = iter(decisions_for(program)), typical_sizes(program)
    rate, total, count = cycles_per_second(program.target or "host"), 0.0, 0
    rows: list[_Row] = [_HEADER]
    for step in program.steps:
        group = step if isinstance(step, Group) else None
        if group:
            rows.append(_group_line(group, count + 1, program))
        for stage in stages_of(step):
            count, decision = count + 1, next(decisions)
            scale = (tile_count(group, sizes) if group else 1) / rate
            total += (seconds := decision.cycles * scale if decision else 0)
            method, tile = _method_cells(stage, decision)
            buffers = _buffers(stage, group)
            rows.append((str(count), _lines(stage), _structure(stage), method, tile, buffers, _time(seconds)))
            rows += [f"       {note}" for note in _notes(stage, decision, scale)]
    mode = "fast math" if program.fast_math else "exact"
    at = "".join(f", {name} = {size}" for name, size in sizes.items())
    title = f"{function.name} for {program.target} ({mode}{at}): {_time(total)} modelled on one core"
    simplified = (str(saving) for system in function.systems for saving in savings(system))
    return "\n".join([title, *_aligned(rows), *simplified]) + "\n"


def _group_line(group: Group, first: int, program: StagedProgram) -> str:
    sizes = typical_sizes(program)
    held = sum(size_in_bytes(tensor, sizes) for tensor, *_ in shared_storage(group))
    axes = ", ".join(f"{axis.name} by {axis.size}" for axis in group.axes)
    count = tile_count(group, sizes)
    tiles = f"{count} {'parallel ' if group.parallel else ''}tile{'s' * (count != 1)}"
    halo = any(window.overlap for windows in group.slices.values() for window in windows)
    holding = f", holding {_size(held)} each" if held else ""
    return (
        f"group of stages {first}-{first + len(group.stages) - 1} over {axes}: {tiles}"
        f"{' with halos' if halo else ''}{holding}"
    )


def _lines(stage: Stage) -> str:
    """Those of its definitions, and of the reads that were inlined into them."""
    definitions = stage.system.definitions
    accesses = (node for node in ex.walk(*(d.body for d in definitions)) if isinstance(node, ex.Access))
    places = (*(d.location for d in definitions), *(access.location for access in accesses))
    numbers = sorted({place.line for place in places if place})
    runs = (
        [line for _, line in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "-"


def _structure(stage: Stage) -> str:
    kind, roles = (
        stage.structure.kind,
        {role: ",".join(names) for role, names in stage.structure.roles.items()},
    )
    if kind == "contraction" and {"rows", "columns", "over"} <= roles.keys():
        return f"contraction {roles['rows']} x {roles['columns']} over {roles['over']}"
    return " ".join([kind, *(f"{role} {roles[role]}" for role in ("over", "along") if role in roles)])


def _method_cells(stage: Stage, decision: Decision[Any, Any] | None) -> tuple[str, str]:
    if decision is None:
        return "none: it has no points", "-"
    choice = decision.method.choice
    options = {
        name: value
        for name, value in choice.options.items()
        if any(value if isinstance(value, tuple) else [value])
    }
    return choice.method, format_options(options)[1:-1].replace(" = ", "=").replace(", ", " ") or "-"


def _buffers(stage: Stage, group: Group | None) -> str:
    """What it reads and writes. A buffer of the group shows the extents of one tile."""
    local = tile_buffers(group) if group else ()
    tensors = stage.system.tensors | {tensor.name: tensor for tensor in local}
    written = (
        f"{name}[{','.join(map(str, tensors[name].extents))}]".replace(" ", "") for name in stage.writes
    )
    return f"{' '.join(stage.reads)} -> {' '.join(written)}".strip()


def _notes(stage: Stage, decision: Decision[Any, Any] | None, scale: float) -> Iterator[str]:
    if stage.choice:
        yield "the method is given in the IR"
    elif decision:
        rivals = {method.name: cycles for method, cycles in reversed(decision.candidates)}
        del rivals[decision.method.name]
        reasons = [
            f"not {name}: modelled at {_time(cycles * scale)}" for name, cycles in reversed(rivals.items())
        ]
        reasons += [f"not {name}: {reason}" for name, reason in decision.refusals]
        yield from ["; ".join(reasons)] if reasons and stage.structure.kind != "map" else []


def _time(seconds: float) -> str:
    unit, scale = next(
        ((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= s), ("ns", 1e-9)
    )
    return f"{seconds / scale:.{1 if seconds / scale < 100 else 0}f} {unit}"


def _size(count: int) -> str:
    unit, scale = next(((u, s) for u, s in (("MiB", 2**20), ("KiB", 2**10)) if count >= s), ("bytes", 1))
    return f"{round(count / scale, 1):g} {unit}"


def _aligned(rows: Sequence[_Row]) -> Iterator[str]:
    widths = [max(len(row[n]) for row in rows if not isinstance(row, str)) for n in range(len(_HEADER))]
    for row in rows:
        yield row if isinstance(row, str) else "  ".join(map(str.ljust, row, widths)).rstrip()
