"""Turns the stages and groups of a program into parts, each with its method."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.sets import bounded
from sure_ir.analysis.stages.methods import Decision, Method, UnsuitableError, follow
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.stage.model import Choice, Group, StagedProgram
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium import moments
from sure_ir.targets.trainium.folds import with_16_bit_products
from sure_ir.targets.trainium.inlining import fused
from sure_ir.targets.trainium.methods import (
    PartMethod,
    Phases,
    Rows,
    Tensor,
    Transposed,
    Vector,
    is_quick_enough,
    row_lanes,
)
from sure_ir.targets.trainium.nodes import Fold, Scan, contains, outermost_folds, scan_axes
from sure_ir.targets.trainium.parts import Buffer, Part, refusal
from sure_ir.targets.trainium.phases import phases_of
from sure_ir.targets.trainium.program import TASK, Job, Storage, check_mappable, jobs_of
from sure_ir.targets.trainium.site import Site
from sure_ir.targets.trainium.splitting import Splitter
from sure_ir.targets.trainium.sweeps import Ordering, Step, Sweep, parts_in

_METHODS: tuple[type[PartMethod], ...] = (Tensor, Vector, Rows, Transposed, Phases)


@dataclass(frozen=True)
class Task:
    part: Part
    decision: Decision[Site, Part]


@dataclass(frozen=True)
class Loop:
    sweep: Sweep
    body: Sequence[Task | Loop]


Schedule = list[Task | Loop]


def nanoseconds(schedule: Iterable[Task | Loop]) -> float:
    return sum(
        each.decision.cycles + TUNING.phase_ns
        if isinstance(each, Task)
        else len(each.sweep.values) * nanoseconds(each.body)
        for each in schedule
    )


def tasks_in(schedule: Iterable[Task | Loop]) -> Iterator[Task]:
    for each in schedule:
        yield from [each] if isinstance(each, Task) else tasks_in(each.body)


@dataclass
class Planner:
    program: StagedProgram
    target: TrainiumTarget
    schedule: Schedule = field(default_factory=list)
    decisions: dict[int, Decision[Any, Any]] = field(default_factory=dict)
    """By the position of the stage. The time of a group is at its last stage."""

    def __post_init__(self) -> None:
        check_mappable(self.program)
        self.storage = Storage(self.program)
        self._stages, self._jobs = list(self.program.stages), jobs_of(self.program, self.storage)
        self._splitter = Splitter(self.target.partitions, self.storage.new_name)
        self._moments: dict[str, tuple[str, int]] = {}
        """For a buffer: the buffer of its moments, and the dimension that has a row there."""
        self._recurrences: dict[tuple[int, bool], Schedule] = {}
        groups, start = dict[int, tuple[Group, int]](), 0
        for step in self.program.steps:
            stop = start + (len(step.stages) if isinstance(step, Group) else 1)
            groups |= {start: (step, stop)} if isinstance(step, Group) else {}
            start = stop
        pending = list(self._jobs)
        while pending:
            group, stop = groups.get(pending[0].stages.start, (None, 0)) if pending[0].stages else (None, 0)
            count = next(
                (n + 1 for n, job in enumerate(pending) if job.stages and job.stages.stop == stop), 0
            )
            if group and count:
                self._group(group, pending[:count])
            else:
                self._job(pending[0])
            del pending[: count or 1]

    def _choice(self, position: int | None) -> Choice | None:
        return None if position is None else self._stages[position].choice

    def _job(self, job: Job) -> None:
        if job.stages and not self._stages[job.stages.start].is_independent:
            choice, location = self._choice(job.stages.start), job.system.location
            decision = follow([Steps], self, job, choice or Choice(Steps.name, {"scans": True}), location)
            decision.method.emit(self, job)
            self.decisions[job.stages.start] = decision
        else:
            self._take([task for part in job.parts for task in self._independent(part)])
            # Stages that write one box between them are the cases of one part.
            if taken := next((self.decisions[n] for n in job.stages if n in self.decisions), None):
                self.decisions = dict.fromkeys(job.stages, Decision(taken.method, 0)) | self.decisions

    def _take(self, tasks: Sequence[Task]) -> None:
        self.schedule += tasks
        helping = 0.0
        for task in tasks:
            helping += task.decision.cycles
            if (origin := task.part.origin) is not None:
                self.decisions[origin], helping = replace(task.decision, cycles=helping), 0.0
        if helping and (origins := [task.part.origin for task in tasks if task.part.origin is not None]):
            last = self.decisions[origins[-1]]
            self.decisions[origins[-1]] = replace(last, cycles=last.cycles + helping)

    def _site(self, part: Part) -> Site:
        return Site.for_trials(part, self.storage.buffers, self.target)

    def _elements(self) -> dict[str, str]:
        return {name: buffer.element for name, buffer in self.storage.buffers.items()}

    def _prepared(self, part: Part) -> Part:
        """With statistics taken from moments, and under fast math with matrix products in 16 bits."""

        def gathered(node: ex.Expr) -> ex.Expr:
            for source, (name, dimension) in self._moments.items():
                wanted = moments.statistic(node, source, self.storage.buffers[source].shape)
                if wanted and wanted.dimension == dimension:
                    return moments.from_moments(wanted, name, self.storage.buffers[name].shape[1])
            return node

        body = ex.rewrite(part.body, gathered) if self._moments else part.body
        if self.program.fast_math and any(tensor.element == "bf16" for tensor in self.program.outputs):
            body = with_16_bit_products(
                body, self._elements(), {tensor.name for tensor in self.program.inputs}
            )
        return replace(part, body=body)

    def _independent(self, part: Part) -> list[Task]:
        """Whole, if a method can take it so and is the quickest, or else split into simpler parts."""
        part, choice = self._prepared(part), self._choice(part.origin)
        whole = replace(part, rows=_own_rows(part, self.target))
        if choice and choice.method in (Rows.name, Transposed.name, Phases.name):
            return [Task(whole, follow(_METHODS, self._site(whole), whole, choice, part.location))]
        pieces = list(self._splitter.split(part))
        for piece in pieces:
            # The results of phases are only interleaved, so they may be rounded at once.
            is_final = len(piece.subscripts) > len(part.axes) and piece.subscripts[0].is_constant
            element = self.storage.buffers[part.target].element if is_final else "f32"
            self.storage.add_for([each for each in pieces if each.target == piece.target], element)
        tasks = [self._task(piece) for piece in pieces]
        if choice or any(task.part.moments for task in tasks) or not outermost_folds(part.body):
            return tasks
        if phases_of(part):
            other = self._best(whole, (Phases,))
        elif is_quick_enough(nanoseconds(tasks), self._site(part), part):
            return tasks
        else:
            other = self._best(whole, (Rows, Transposed) if whole.rows else (Transposed,), compares_all=True)
        return (
            [Task(whole, other)]
            if isinstance(other, Decision) and other.cycles < nanoseconds(tasks)
            else tasks
        )

    def _best(
        self, part: Part, methods: Sequence[type[PartMethod]], compares_all: bool = False
    ) -> Decision[Site, Part] | str:
        """The quickest, or why the last does not apply. The search ends at one that is quick enough."""
        site, candidates, refusals = self._site(part), list[tuple[Method[Site, Part], float]](), []
        for method in methods:
            if candidates and not compares_all and is_quick_enough(candidates[0][1], site, part):
                break
            try:
                candidates = sorted([*candidates, *method.candidates(site, part)], key=lambda each: each[1])
            except UnsuitableError as reason:
                refusals.append((method.name, str(reason)))
        return Decision(*candidates[0], candidates, refusals) if candidates else refusals[-1][1]

    def _task(self, part: Part) -> Task:
        part = self._with_moments(part)
        if choice := self._choice(part.origin):
            decision: Decision[Site, Part] | str = follow(
                _METHODS, self._site(part), part, choice, part.location
            )
        else:
            decision = self._best(part, (Tensor, Vector))
        if isinstance(decision, str):
            raise refusal(part.target, part.location, decision, "split it into several systems")
        if not (isinstance(method := decision.method, Tensor) and method.moments and part.moments):
            return Task(replace(part, moments=None), decision)
        (axis, name), shape = part.moments, method.moments_shape(self._site(part), part)
        self.storage.buffers[name] = Buffer("f32", tuple(map(range, shape)), shape)
        self._moments[part.target] = name, part.subscripts.index(Affine.of(axis))
        return Task(part, decision)

    def _with_moments(self, part: Part) -> Part:
        """If `part` is all that writes its buffer, and another part sums that or its squares."""
        shape, parts = self.storage.buffers[part.target].shape, [p for job in self._jobs for p in job.parts]
        covered = [len(part.axes.get(form.name or "", range(1))) for form in part.subscripts]
        if (
            sum(p.target == part.target for p in parts) != 1
            or part.guards
            or part.counters
            or covered != [*shape]
        ):
            return part
        readers = (p.body for p in parts if any(read.source == part.target for read in ex.reads(p.body)))
        wanted = next(
            filter(None, (moments.statistic(node, part.target, shape) for node in ex.walk(*readers))), None
        )
        if wanted is None or (axis := part.subscripts[wanted.dimension].name) is None or part.is_integer:
            return part
        return replace(part, moments=(axis, self.storage.new_name(f"{part.target}_moments")))

    def _group(self, group: Group, jobs: Sequence[Job]) -> None:
        """On chip if that is chosen or quicker. Otherwise its stages run whole, which means the same."""
        positions = range(jobs[0].stages.start, jobs[-1].stages.stop)
        choices = [choice for position in positions if (choice := self._choice(position))]
        choice = next((choice for choice in reversed(choices) if choice.method == Rows.name), None)
        parts = [part for job in jobs for part in job.parts]
        part = self._as_rows(group, parts) if choice or not choices else None
        if choice and not part:
            hint = "remove the method, and --select-methods chooses a legal one"
            raise SureError(
                "the method 'rows' is illegal here: this group cannot stay on chip", group.location, hint
            )
        decision = None
        if part:
            site = self._site(part)
            decision = (
                follow(_METHODS, site, part, choice, group.location) if choice else self._best(part, (Rows,))
            )
        if not part or not isinstance(decision, Decision):
            for job in jobs:
                self._job(job)
            return
        if not choice and decision.cycles > self._least_apart(parts):
            gathered, tasks = (
                dict(self._moments),
                [task for each in parts for task in self._independent(each)],
            )
            if nanoseconds(tasks) < decision.cycles * _unshared(part):
                self._take(tasks)
                return
            self._moments = gathered
        self.schedule.append(Task(part, decision))
        self.decisions |= {
            n: decision if n == positions[-1] else Decision(decision.method, 0) for n in positions
        }

    def _least_apart(self, parts: Sequence[Part]) -> float:
        """The time that HBM alone takes, if each part reads and writes its buffers whole."""
        names = [
            name for part in parts for name in {part.target, *(read.source for read in ex.reads(part.body))}
        ]
        size = sum(self.storage.buffers[name].bytes for name in names)
        return size / self.target.dma_bytes_per_ns / self.target.dma_engines / 2

    def _as_rows(self, group: Group, parts: Sequence[Part]) -> Part | None:
        """The last result of a group, with the others beside it, and all that lies between inlined."""
        written = [part.target for part in parts]
        for position, part in enumerate(parts):
            if part.overwrites or any(read.source in written[position:] for read in ex.reads(part.body)):
                return None
        local = {tensor.name for tensor in group.buffers}
        prepared = [replace(self._prepared(part), origin=None) if self._moments else part for part in parts]
        roots, staying = fused(prepared, set(written) - local, self._elements(), recomputes=True)
        windows = [window for root in roots for window in group.slices[root.target]]
        if staying or not roots or any(window.before or window.after for window in windows):
            return None
        named = [[root.subscripts[w.dimension].name for w in group.slices[root.target]] for root in roots]
        rows = {name: axis.size for name, axis in zip(named[-1], group.axes, strict=True) if name}
        bound = {
            axis for root in roots for node in ex.walk(root.body) for axis in getattr(node, "extents", ())
        }
        aligned = []
        for root, own in zip(roots, named, strict=True):
            pairs = list(zip(own, named[-1], strict=True))
            if any(
                root.axes.get(old or "") != roots[-1].axes.get(new or "") for old, new in pairs
            ) or bound & {*rows}:
                return None
            others = {
                axis: fresh_name(axis, [*rows, *root.axes, *bound]) for axis in root.axes if axis in rows
            }
            names = others | {old: new for old, new in pairs if old and new}
            axes = {names.get(axis, axis): values for axis, values in root.axes.items()}
            aligned.append(
                self._prepared(root.changed({old: Affine.of(new) for old, new in names.items()}, axes))
            )
        return replace(aligned[-1], rows=rows, beside=tuple(aligned[:-1]))

    def recurrence(self, job: Job, scans: bool) -> Schedule:
        if (job.stages.start, scans) not in self._recurrences:
            with bounded(TASK, job.system.location):
                flow = Dataflow(job.system)
                steps = Ordering(flow, scans).steps([replace(p, origin=None) for p in job.parts], flow.flows)
            self.storage.add_for(steps)
            self._recurrences[job.stages.start, scans] = self._steps(
                steps, list(parts_in(steps)), is_outermost=True
            )
        return self._recurrences[job.stages.start, scans]

    def _steps(self, steps: Sequence[Step], every: Sequence[Part], is_outermost: bool = False) -> Schedule:
        schedule: Schedule = []
        for is_part, run in groupby(steps, lambda step: isinstance(step, Part)):
            if not is_part:
                schedule += [
                    Loop(sweep, self._steps(sweep.steps, every)) for sweep in run if isinstance(sweep, Sweep)
                ]
                continue
            parts = list(parts_in(list(run)))
            together = self._together(parts, every) if is_outermost else None
            if together is None or nanoseconds(together) > self._least_apart(parts):
                apart = [task for part in parts for task in self._independent(part)]
                together = min(together or apart, apart, key=nanoseconds)
            schedule += together
        return schedule

    def _together(self, parts: Sequence[Part], every: Sequence[Part]) -> list[Task] | None:
        """With the variables that only these parts read computed where they are read, scans included."""
        outside = [part for part in every if not any(part is own for own in parts)]
        stored = {*self.program.tensors, *(read.source for part in outside for read in ex.reads(part.body))}
        roots, _ = fused(
            parts, stored | {part.target for part in outside}, self._elements(), recomputes=False
        )
        if len(roots) == len(parts):
            return None
        tasks = []
        for root in roots:
            if not contains(root.body, Scan):
                tasks += self._independent(root)
                continue
            root = replace(self._prepared(root), rows=_own_rows(root, self.target))
            operands = {name: self.storage.buffers[name] for name in self.program.tensors}
            *copies, root = self._splitter.with_plain_rows(root, row_lanes(root)[0], operands)
            self.storage.add_for(copies)
            tasks += map(self._task, copies)
            decision = self._best(root, (Rows, Vector) if outermost_folds(root.body) else (Vector, Rows))
            if isinstance(decision, str):
                return None
            tasks.append(Task(root, decision))
        return tasks


def _own_rows(part: Part, target: TrainiumTarget) -> dict[str, int]:
    """Outside a group: the axes that no scan runs along, or else those that all the folds vary with."""
    folds, scanned = outermost_folds(part.body), scan_axes(part.body)
    rows = [
        axis for axis in part.axes if axis not in scanned and (scanned or all(axis in f.names for f in folds))
    ]
    has_passes = len(rows) < len(part.axes) or any(contains(fold.term, Fold) for fold in folds)
    return dict.fromkeys(rows if has_passes or contains(part.body, Scan) else (), target.partitions)


def _unshared(part: Part) -> float:
    """One text serves both launches, so rows that two cores cannot divide count against a group."""
    tiles = [len(part.axes[axis]) > size for axis, size in part.rows.items()]
    return 1 if any(tiles) else 4 / 3


@dataclass(frozen=True)
class Steps(Method[Planner, Job]):
    """A recurrence as sweeps along its axes, and with `scans` as one instruction along a first-order axis."""

    name = "steps"

    scans: bool

    @classmethod
    def candidates(cls, context: Planner, work: Job) -> Iterable[tuple[Self, float]]:
        return [(cls(scans=True), cls(scans=True).check(context, work))]

    def check(self, context: Planner, work: Job) -> float:
        return nanoseconds(context.recurrence(work, self.scans))

    def emit(self, context: Planner, work: Job) -> None:
        context.schedule += context.recurrence(work, self.scans)
