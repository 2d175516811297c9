"""Which stages can share tile loops. Each dimension of a result is followed back through its producers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sure_ir.analysis.intervals import interval
from sure_ir.analysis.stages.workload import Use, Workload, typical_sizes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import Axis, Group, Stage, StagedProgram, Window

_WIDEST_HALO = 64


@dataclass(frozen=True)
class Slicing:
    """One axis of a group that grows backwards from its last stage."""

    name: str
    written: Mapping[str, Window] = field(default_factory=dict)
    read: Mapping[str, Window | None] = field(default_factory=dict)
    """What a tile reads of each buffer. None if that is not confined to a window."""

    def window(self, buffer: str) -> Window | None:
        return self.written.get(buffer) or self.read.get(buffer)

    def with_producer(self, definition: Definition, uses: Sequence[Use]) -> Slicing | None:
        """With one more stage in front, unless some tile would then depend on another."""
        if definition.target in self.written or definition.target in self.read:
            window = self.window(definition.target)
            return self.with_stage(definition, uses, window) if window else None
        # A stage that feeds none of the others can still share their reads.
        for dimension in range(len(definition.subscripts)):
            grown = self.with_stage(definition, uses, Window(dimension))
            if grown and any(self.window(use.read.source) and grown.window(use.read.source) for use in uses):
                return grown
        return None

    def with_stage(self, definition: Definition, uses: Sequence[Use], window: Window) -> Slicing | None:
        written, read = {definition.target: window, **self.written}, dict(self.read)
        position = definition.subscripts[window.dimension] * window.block
        for use in uses:
            source = use.read.source
            known = written.get(source) or read.get(source)
            dimensions = [known.dimension] if known else range(len(use.read.indices))
            reached = next(filter(None, (_reach(use, n, position, window) for n in dimensions)), None)
            read[source] = _union(read[source], reached) if source in read else reached
            if source in written and _union(written[source], reached) != written[source]:
                return None
        return Slicing(self.name, written, read)


@dataclass(frozen=True)
class Run:
    """Consecutive stages that can be a group over any of `axes`, each of which is one tile so far."""

    start: int
    members: Sequence[tuple[Stage, Workload]]
    axes: Sequence[tuple[Slicing, Axis]]
    local: Sequence[Tensor]

    def group(self, sizes: Sequence[int], parallel: bool = False) -> Group:
        """Over the first axes, as many as there are sizes."""
        chosen, stages = self.axes[: len(sizes)], tuple(stage for stage, _ in self.members)
        axes = tuple(replace(whole, size=size) for (_, whole), size in zip(chosen, sizes, strict=True))
        written = dict.fromkeys(stage.writes[0] for stage in stages)
        slices = {name: tuple(slicing.written[name] for slicing, _ in chosen) for name in written}
        return Group(axes, stages, slices, tuple(self.local), parallel, stages[0].location)


class Runs:
    """The legal groups of a program that has none yet. A stage whose method is chosen joins none.

    Each row of a buffer in `blocked` holds the results for one tile of that axis.
    """

    def __init__(self, program: StagedProgram, blocked: Mapping[str, Axis] | None = None) -> None:
        self._blocked = blocked or {}
        self.program, self.sizes, self.stages = program, typical_sizes(program), list(program.stages)
        self._workloads: dict[int, Workload] = {}
        self._users: dict[str, list[int]] = {tensor.name: [] for tensor in program.buffers}
        for position, stage in enumerate(self.stages):
            for name in self._users.keys() & {*stage.reads, *stage.writes}:
                self._users[name].append(position)

    def until(self, stop: int, longest: int) -> Iterator[Run]:
        """Those of several stages that end just before position `stop`, shortest first."""
        slicings: list[Slicing] = []
        members: list[tuple[Stage, Workload]] = []
        for start in reversed(range(max(0, stop - longest), stop)):
            stage = self.stages[start]
            if not stage.is_independent or stage.choice or stop == 1:
                return
            if start not in self._workloads:
                self._workloads[start] = Workload(stage.definition, self.sizes)
            definition, uses = stage.definition, self._workloads[start].uses
            if members:
                grown = [slicing.with_producer(definition, uses) for slicing in slicings]
            elif rows := self._blocked.get(definition.target):
                grown = [Slicing(rows.name).with_stage(definition, uses, Window(0, block=rows.size))]
            else:
                names = enumerate(_axis_names(definition, self.program.symbols))
                grown = [Slicing(name).with_stage(definition, uses, Window(n)) for n, name in names]
            if not (slicings := list(filter(None, grown))):
                return
            members = [(stage, self._workloads[start]), *members]
            users = ((name, self._users.get(name)) for name in slicings[0].written)
            local = [name for name, own in users if own and start <= own[0] and own[-1] < stop]
            if len(members) > 1 and (axes := self._axes(slicings, local)):
                yield Run(start, members, axes, [self.program.tensors[name] for name in local])

    def _axes(self, slicings: Sequence[Slicing], local: Sequence[str]) -> list[tuple[Slicing, Axis]]:
        axes: list[tuple[Slicing, Axis]] = []
        for slicing in slicings:
            windows = slicing.written.items()
            is_apart = all(w.dimension != other.written[n].dimension for other, _ in axes for n, w in windows)
            if is_apart and (
                axis := self._around(slicing.name, {n: w for n, w in windows if n not in local})
            ):
                axes.append((slicing, axis))
        return axes

    def _around(self, name: str, results: Mapping[str, Window]) -> Axis | None:
        """One tile around all the results, if their slices do not overlap and one extent is the longest."""
        stops = [
            self._blocked[n].stop if w.block > 1 else self.program.tensors[n].extents[w.dimension] + w.before
            for n, w in results.items()
        ]
        is_comparable = stops and all((stop - stops[0]).is_constant for stop in stops)
        if not is_comparable or any(window.overlap for window in results.values()):
            return None
        start = Affine.of(min(window.before for window in results.values()))
        if any(start.constant % window.block for window in results.values()):
            return None
        stop = max(stops, key=lambda form: form.constant)
        return Axis(name, start, stop, max(1, (stop - start).evaluate(self.sizes)))


def _axis_names(definition: Definition, taken: Sequence[str]) -> list[str]:
    names: list[str] = []
    for form in definition.subscripts:
        wanted = min(form.names.intersection(definition.indices), default="axis")
        names.append(fresh_name(wanted, [*taken, *names]))
    return names


def _reach(use: Use, dimension: int, position: Affine, window: Window) -> Window | None:
    """The window of a read, made by the points whose `position` lies in `window`."""
    offset, steps = use.read.indices[dimension] - position, dict[str, range]()
    for node in reversed(use.around):
        if isinstance(node, ex.Reduce) and node.axis in offset.names and (span := _span(node)):
            step = f"step {len(steps)}"
            offset, steps[step] = offset.substitute({node.axis: span[0] + Affine.of(step)}), range(span[1])
    if not offset.names <= steps.keys():
        return None
    offsets = interval(offset, steps)
    # The last position in a tile lies a block before its end.
    reached = Window(dimension, window.before - offsets.start, window.after + offsets.stop - window.block)
    return reached if 0 <= reached.overlap <= _WIDEST_HALO else None


def _span(node: ex.Reduce) -> tuple[Affine, int] | None:
    """A start, and a constant number of steps from it that holds all those of the reduction."""
    lengths = ((start, stop - start) for start in node.starts for stop in node.stops)
    spans = [(start, length.constant) for start, length in lengths if length.is_constant]
    return min((span for span in spans if span[1] > 0), key=lambda span: span[1], default=None)


def _union(one: Window | None, other: Window | None) -> Window | None:
    if one is None or other is None or (one.dimension, one.block) != (other.dimension, other.block):
        return None
    both = Window(one.dimension, max(one.before, other.before), max(one.after, other.after), one.block)
    return both if both.overlap <= _WIDEST_HALO else None


def best_partition(
    runs: Runs, longest: int, gain: Callable[[Run], tuple[float, Group] | None]
) -> StagedProgram:
    """The program with the groups whose gains add up to the most, in time linear in its stages."""
    # For each prefix of the stages: the best total, and its last step with where that starts.
    totals: list[float] = [0]
    lasts: list[tuple[int, Stage | Group]] = []
    for stop, stage in enumerate(runs.stages, 1):
        options: list[tuple[float, int, Stage | Group]] = [(totals[-1], stop - 1, stage)]
        for run in runs.until(stop, longest):
            if found := gain(run):
                options.append((totals[run.start] + found[0], run.start, found[1]))
        total, start, step = max(options, key=lambda option: option[0])
        totals.append(total)
        lasts.append((start, step))
    steps, stop = [], len(lasts)
    while stop:
        stop, step = lasts[stop - 1]
        steps.append(step)
    local = {tensor.name for step in steps if isinstance(step, Group) for tensor in step.buffers}
    buffers = tuple(tensor for tensor in runs.program.buffers if tensor.name not in local)
    return replace(runs.program, steps=tuple(reversed(steps)), buffers=buffers)
