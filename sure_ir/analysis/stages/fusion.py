"""Groups producers with their consumers under shared tile loops, where a cost model says that it pays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

from sure_ir.analysis.stages.copies import elide_copies
from sure_ir.analysis.stages.hoisting import hoist_invariants
from sure_ir.analysis.stages.inlining import inline_producers
from sure_ir.analysis.stages.partial_reductions import Split, possible_splits, with_splits
from sure_ir.analysis.stages.slicing import Run, Runs, Slicing, best_partition
from sure_ir.analysis.stages.structure import may_regroup, reductions_in
from sure_ir.analysis.stages.tiles import lifetimes
from sure_ir.analysis.stages.workload import Workload, size_in_bytes
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.stage.model import Group, Stage, StagedProgram

_BUFFERS_IN_FLIGHT = 3
_ROWS_FOR_A_HALO = 4
_MEMORY_WEIGHT = 4
_LEAST_GAIN = 0.15
"""What a group that saves no buffer must save of the time, since the model is rough."""
_LONGEST_GROUP = 16
"""Each stage is tried in at most so many groups, which keeps the search linear."""


@dataclass(frozen=True, kw_only=True)
class FusionModel:
    """What fusion needs to know of a machine. Times are in its cycles."""

    bytes_per_cycle: Callable[[float], float]
    """The rate of streaming again and again through so many bytes."""
    operations_per_cycle: float
    """On 4-byte elements."""
    cache_bytes: int
    """Work that fits in this gains nothing from smaller tiles."""
    tile_bytes: int
    """The most that a group's own buffers may hold, unless a tile has only `rows` rows."""
    large_bytes: int
    """An intermediate of more bytes is charged for its page faults, which a tile of it would not have."""
    fresh_bytes_per_cycle: float
    rows: int
    """A reduction takes as long for fewer rows."""
    least_block: int
    """A reduction down columns is split into blocks of at least so many rows."""
    latency: float
    """From one step of a reduction to the next."""
    run_bytes: int
    """Starting on another contiguous run of a large buffer costs as much as this many more bytes."""
    repacking_cycles: float
    """For each element of an operand that a contraction takes again in another tile."""
    stage_cycles: float
    """For starting a stage in a tile."""
    task_cycles: float
    """The least work that repays handing it to another thread."""
    most_tasks: int
    prefetch_bytes: int
    """So much of the next tile arrives from memory while this one is computed."""
    enough_tiles: int
    """With fewer, the stages of a large tile make better use of the threads than the tiles do."""


def fuse_stages(program: StagedProgram, model: FusionModel) -> StagedProgram:
    """A program that has groups already is left as it is."""
    if any(isinstance(step, Group) for step in program.steps):
        return program
    program = elide_copies(inline_producers(hoist_invariants(program)))
    splits = list(possible_splits(program, model.cache_bytes, model.least_block))
    while True:
        fused = _grouped(program, splits, model)
        groups = (step for step in fused.steps if isinstance(step, Group))
        joined = {name for group in groups for name, (first, *_) in group.slices.items() if first.block > 1}
        if len(joined) == len(splits):
            return fused
        # A split pays only if it leads to a group.
        splits = [split for split in splits if split.buffer in joined]


def _grouped(program: StagedProgram, splits: Sequence[Split], model: FusionModel) -> StagedProgram:
    blocked = {split.buffer: split.axis for split in splits}
    runs = Runs(with_splits(program, splits) if splits else program, blocked)
    return best_partition(runs, _LONGEST_GROUP, lambda run: _Tilings(run, runs, model).best())


class _Tilings:
    """The ways to tile one run of stages: one axis in blocks, and those outside it a value at a time."""

    def __init__(self, run: Run, runs: Runs, model: FusionModel) -> None:
        self._run, self._model, self._members, self._axes = run, model, run.members, run.axes
        self._fast_math = runs.program.fast_math
        self._local = [tensor.name for tensor in run.local]
        tensors = {name: t for stage, _ in run.members for name, t in stage.system.tensors.items()}
        self._shapes = {n: [max(1, e.evaluate(runs.sizes)) for e in t.extents] for n, t in tensors.items()}
        self._element = {name: ex.ELEMENT_BYTES[tensor.element] for name, tensor in tensors.items()}
        self._bytes = {name: prod(shape) * self._element[name] for name, shape in self._shapes.items()}
        self._operand_bytes = sum(
            size_in_bytes(tensor, runs.sizes) for tensor in runs.program.inputs + runs.program.outputs
        )
        self._passes = [self._passes_of(stage, workload) for stage, workload in run.members]

    def _passes_of(self, stage: Stage, workload: Workload) -> dict[str, float]:
        """How much of each buffer a stage goes through. A store also fetches its line."""
        times = dict.fromkeys(stage.reads, 0.0)
        for use in workload.uses:
            times[use.read.source] += use.times
        shapes, target = self._shapes, stage.writes[0]
        passes = {name: min(1, count / prod(shapes[name])) for name, count in times.items()}
        return passes | {target: 2 * min(1, workload.points / prod(shapes[target]))}

    def best(self) -> tuple[float, Group] | None:
        model, total = self._model, sum(self._bytes.values())
        work = sum(self._work(stage, workload) for stage, workload in self._members)
        shares = (item for passes in self._passes for item in passes.items())
        apart = work + sum(self._bytes[name] * share / self._far_rate(name) for name, share in shares)
        apart += sum(map(self._cost_of_keeping, self._local))
        if total <= model.cache_bytes:
            # Such a group costs nothing, and pays if a symbolic size turns out larger. Longer ones win ties.
            is_free = self._local and all(self._block(slicing) == 1 for slicing, _ in self._axes)
            return (len(self._local) ** 2 / 1000, self._group(self._one_tile(), apart)) if is_free else None
        cycles, sizes = min(((self._cycles(sizes), sizes) for sizes in self._sizes()), default=(apart, []))
        pays = cycles < apart * (1 if self._local else 1 - _LEAST_GAIN)
        return (apart - cycles, self._group(sizes, cycles)) if pays else None

    def _cost_of_keeping(self, name: str) -> float:
        """The page faults of a large intermediate, and more if it would set the memory that a call needs."""
        size = self._bytes[name]
        weight = _MEMORY_WEIGHT if size > self._operand_bytes else 1
        return weight * size / self._model.fresh_bytes_per_cycle if size > self._model.large_bytes else 0

    def _held_bytes(self, sizes: Sequence[int]) -> int:
        """The most that the tiles of the group's own buffers hold at one time."""
        held = most = 0
        for born, _, dead in lifetimes([stage for stage, _ in self._members], self._run.local):
            held += sum(self._tile_bytes(tensor.name, sizes)[0] for tensor in born)
            most = max(most, held)
            held -= sum(self._tile_bytes(tensor.name, sizes)[0] for tensor in dead)
        return most

    @staticmethod
    def _block(slicing: Slicing) -> int:
        return max(window.block for window in slicing.written.values())

    def _one_tile(self) -> list[int]:
        """Sizes for all axes but that along a row."""
        target = self._members[-1][0].writes[0]
        last, rows = len(self._shapes[target]) - 1, self._model.rows
        axes = [axis for slicing, axis in self._axes if slicing.written[target].dimension != last]
        return [
            axis.size if axis.stop.is_constant else ceil(axis.size / rows) * rows
            for axis in axes or [self._axes[0][1]]
        ]

    def _sizes(self) -> Iterator[list[int]]:
        """An outer axis with a halo is taken in blocks too, or most of the work would be done again."""
        outer: list[int] = []
        for slicing, whole in self._axes:
            for size in (2**n for n in range((whole.size - 1).bit_length())):
                held = self._held_bytes([*outer, size])
                is_least = len(outer) == len(self._axes) - 1 and size <= self._model.rows
                if (held <= self._model.tile_bytes or is_least) and self._block(slicing) in (1, size):
                    yield [*outer, size]
            overlap = max(window.overlap for window in slicing.written.values())
            outer.append(min(whole.size, max(self._block(slicing), _ROWS_FOR_A_HALO * overlap)))

    def _far_rate(self, name: str) -> float:
        """Between two passes over a whole buffer, a stage goes through a few others of its size."""
        return self._model.bytes_per_cycle(_BUFFERS_IN_FLIGHT * self._bytes[name])

    def _work(self, stage: Stage, workload: Workload) -> float:
        width = max(4, self._element[stage.writes[0]]) / 4
        # A contraction keeps its operands in registers.
        loads = 0 if stage.structure.kind == "contraction" else sum(use.times for use in workload.uses)
        return (workload.operations + loads + 2 * workload.points) * width / self._model.operations_per_cycle

    def _tile_bytes(self, name: str, sizes: Sequence[int]) -> tuple[int, int]:
        """What one tile has of a buffer, and in how many contiguous runs."""
        shape, runs = list(self._shapes[name]), 1
        cut: dict[int, int] = {}
        for (slicing, _), size in zip(self._axes, sizes, strict=False):
            if window := slicing.window(name):
                length = ceil((size + window.overlap) / window.block)
                cut[window.dimension] = shape[window.dimension] = min(shape[window.dimension], length)
        if cut:
            runs = prod(shape[: max(cut)])
        return prod(shape) * self._element[name], runs

    def _count(self, sizes: Sequence[int]) -> int:
        return prod(ceil(whole.size / size) for (_, whole), size in zip(self._axes, sizes, strict=False))

    def _cycles(self, sizes: Sequence[int]) -> float:
        model, count = self._model, self._count(sizes)
        tiles = {name: self._tile_bytes(name, sizes) for name in self._bytes}
        outer = {name: size for name, size in self._bytes.items() if name not in self._local}
        near = model.bytes_per_cycle(sum(size for size, _ in tiles.values()))
        rows = sizes[-1] * prod(whole.size for _, whole in self._axes[len(sizes) :])
        cycles, waiting, fetched = count * len(self._members) * model.stage_cycles, 0.0, set()
        for (stage, workload), passes in zip(self._members, self._passes, strict=True):
            target = stage.writes[0]
            repeats = max(1, count * tiles[target][0] / self._bytes[target])
            cycles += self._tiled_work(stage, workload, rows) * repeats
            for name, share in passes.items():
                moved = count * tiles[name][0] * share
                if name in outer and name not in fetched:
                    fetched.add(name)
                    first = min(moved, outer[name] * share)
                    jumps = count * (tiles[name][1] - 1) * model.run_bytes * share
                    waiting += (first + jumps) / self._far_rate(name)
                    moved -= first
                    if stage.structure.kind == "contraction":
                        cycles += moved / self._element[name] * model.repacking_cycles
                cycles += moved / max(near, self._far_rate(name))
        if all(stage.structure.kind == "map" for stage, _ in self._members):
            return cycles + waiting
        # Memory stands idle while a reduction goes over a tile again, unless the next is being prefetched.
        streamed = sum(size for name, (size, _) in tiles.items() if name in outer and size < outer[name])
        return cycles + waiting - min(cycles, waiting) * min(1, model.prefetch_bytes / max(1, streamed))

    def _tiled_work(self, stage: Stage, workload: Workload, rows: int) -> float:
        """Lanes run across the rows of a tile, unless the steps of each reduction may be the lanes."""
        model, work = self._model, self._work(stage, workload)
        if stage.structure.kind == "contraction":
            return work * max(1, model.rows / rows)
        if all(may_regroup(node, self._fast_math) for node in reductions_in(stage.definition.body)):
            return work
        steps = max((use.times for use in workload.uses), default=0)
        return work + steps * model.latency * max(0, 1 / rows - 1 / model.rows)

    def _group(self, sizes: Sequence[int], cycles: float) -> Group:
        model, count = self._model, self._count(sizes)
        is_open = not all(axis.stop.is_constant for _, axis in self._axes[: len(sizes)])
        is_shared = count >= model.enough_tiles or cycles / count < model.enough_tiles * model.task_cycles
        is_worth = is_open or (count > 1 and cycles >= 2 * model.task_cycles)
        if not (is_shared and is_worth):
            return self._run.group(sizes)
        along = ceil(self._axes[len(sizes) - 1][1].size / sizes[-1])
        task = max(count // model.most_tasks, int(model.task_cycles * count / cycles), 1)
        return replace(self._run.group(sizes, parallel=True), task=task if is_open else min(task, along))
