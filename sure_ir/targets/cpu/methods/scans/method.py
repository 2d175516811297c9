"""The method `scan`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, Self

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.recurrences.rewording import (
    with_borders,
    with_cases_apart,
    with_distinct_axes,
    with_running_totals,
)
from sure_ir.analysis.recurrences.scans import Batch, ScanNest, find_scans
from sure_ir.analysis.stages.methods import Method, UnsuitableError
from sure_ir.dialects.model import System
from sure_ir.targets.cpu.methods.estimates import Workload
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.scans.costs import batch_cycles, nest_cycles
from sure_ir.targets.cpu.methods.scans.emission import build_scans
from sure_ir.targets.cpu.methods.scans.plan import (
    ScanPlan,
    axes_around,
    index_along,
    loops_for,
    main_definition,
)
from sure_ir.targets.cpu.methods.suitability import analysing

_Lanes = tuple[str, int]
"""An index and a strip."""


@dataclass(frozen=True)
class Scans(Method[Machine, System]):
    """Loops along one axis each, in the order of the equations, keeping only the steps that are still read.

    Scans over the same independent rows make a batch, and each list has one entry for each batch, outermost
    first. `lanes` is the index along which vectors lie, and `strip` how many of its values go together.
    """

    name: ClassVar[str] = "scan"

    lanes: tuple[str, ...]
    strip: tuple[int, ...]
    tasks: tuple[int, ...]
    """Into how many parts the rows are cut for the threads."""
    chunk: int
    """The steps for which rows are transposed at once."""
    nested: bool
    """Whether scans along different axes go inside each other, though they could run in turn."""

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            shallow = _nest(work, deep=False)
            load, deep = Workload(context, shallow.system), find_scans(shallow.flow, deep=True)
            nests = [shallow, *([deep] if deep and deep.parts != shallow.parts else [])]
            return [found for nest in nests for found in cls._candidates(load, nest, nest is not shallow)]

    @classmethod
    def _candidates(cls, load: Workload, nest: ScanNest, nested: bool) -> Iterator[tuple[Self, float]]:
        """The best lanes for every batch, and then each other choice for one batch."""
        machine, batches = load.machine, nest.batches
        options = [list(_options(load, nest, batch)) for batch in batches]
        best = [own[0] for own in options]
        plan = _plan(machine, nest, best)

        def changed(number: int, option: _Lanes) -> ScanPlan:
            loops = loops_for(machine, nest, batches[number], *option)
            return replace(plan, loops=[*plan.loops[:number], loops, *plan.loops[number + 1 :]])

        cycles: list[dict[_Lanes, float]] = []
        for number, own in enumerate(options):
            cycles.append(
                {option: batch_cycles(changed(number, option), load, batches[number]) for option in own}
            )
            best[number] = min(own, key=cycles[number].__getitem__)
            plan = changed(number, best[number])
        total, least = (
            nest_cycles(plan, load),
            [own[option] for own, option in zip(cycles, best, strict=True)],
        )
        tasks = tuple(_tasks(load, nest, batch, least) for batch in batches)
        variants = {tuple(best): total}
        for number, own_cycles in enumerate(cycles):
            for option, count in own_cycles.items():
                variants.setdefault(
                    (*best[:number], option, *best[number + 1 :]), total + count - least[number]
                )
        for variant, count in variants.items():
            lanes, strips = zip(*variant, strict=True)
            yield cls(lanes, strips, tasks, machine.target.scan_chunk, nested), count

    def check(self, context: Machine, work: System) -> float:
        with analysing(work):
            plan = self._plan(context, work)
            return nest_cycles(plan, Workload(context, plan.nest.system))

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            plan = self._plan(context, work)
        build_scans(plan, self.tasks, self.chunk)

    def traversal(self, context: Machine, work: System) -> System:
        with analysing(work):
            return self._plan(context, work).as_planned()

    def _plan(self, machine: Machine, system: System) -> ScanPlan:
        nest = _nest(system, self.nested)
        if {len(self.lanes), len(self.strip), len(self.tasks)} != {count := len(nest.batches)}:
            raise UnsuitableError(
                f"lanes, strip and tasks each need {count} entries, one for each batch of rows"
            )
        if not 1 <= self.chunk <= 2**16 or min(self.tasks) < 1:
            raise UnsuitableError("a chunk has from 1 to 65536 steps, and a batch at least 1 task")
        return _plan(machine, nest, list(zip(self.lanes, self.strip, strict=True)))


def _nest(system: System, deep: bool) -> ScanNest:
    system = with_borders(with_running_totals(with_distinct_axes(system)))
    nest = find_scans(Dataflow(system), deep) or find_scans(Dataflow(with_cases_apart(system)), deep)
    if nest is None:
        raise UnsuitableError("its taps do not move by constant steps, all one way, along any index")
    return nest


def _plan(machine: Machine, nest: ScanNest, choices: Sequence[_Lanes]) -> ScanPlan:
    pairs = zip(nest.batches, choices, strict=True)
    return ScanPlan(machine, nest, [loops_for(machine, nest, batch, *choice) for batch, choice in pairs])


def _options(load: Workload, nest: ScanNest, batch: Batch) -> Iterator[_Lanes]:
    machine, definitions = load.machine, nest.flow.definitions
    main = definitions[main_definition(nest, batch)]
    along = index_along(nest, batch, batch.scans[0].axis)
    if not all(scan.is_flat for scan in batch.scans):
        yield along, 1
        return
    width = machine.lanes_for(*(definitions[n].body for n in batch.members))
    rows = [index_along(nest, batch, axis) for axis in batch.rows]
    inner = [name for name in reversed(main.indices) if name not in (along, *rows)]
    options = [(along, 1), (along, width), *((name, 1) for name in inner)]
    sizes = [width * quarters // 4 for quarters in (1, 2, 4, 8, 16, 64, 256, 1024)]
    options += [(name, size) for name in rows for size in sizes if 1 < size < 2 * load.extents(main)[name]]
    for option in dict.fromkeys(options):
        with suppress(UnsuitableError):
            loops_for(machine, nest, batch, *option)
            yield option


def _tasks(load: Workload, nest: ScanNest, batch: Batch, cycles: Sequence[float]) -> int:
    """`cycles` are those of each batch, over all the times that it runs."""
    target, inside = load.machine.target, set(batch.members)
    total = sum(
        count for other, count in zip(nest.batches, cycles, strict=True) if set(other.members) <= inside
    )
    extents = load.extents(nest.flow.definitions[main_definition(nest, batch)])
    runs = prod(extents[index_along(nest, batch, axis)] for axis in axes_around(nest, batch))
    wanted = int(total / runs / target.task_cycles) if batch.rows and not load.machine.is_threaded else 1
    return max(1, min(wanted, target.enough_tasks))
