"""What the methods for uniform recurrences share: a basis, the width of the integers, and batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from sure_ir.analysis.recurrences.rewording import with_borders, with_distinct_axes, with_row_extremes
from sure_ir.analysis.recurrences.wavefronts import (
    Basis,
    Uniform,
    Wavefronts,
    bases,
    uniform_form,
    wavefronts,
)
from sure_ir.analysis.stages.methods import Method, UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition, Storage, System, Tensor
from sure_ir.targets.cpu.methods.arrays import union_of
from sure_ir.targets.cpu.methods.edges import Edges, split_off_edges
from sure_ir.targets.cpu.methods.estimates import Workload
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.narrowing import NARROW, narrowed
from sure_ir.targets.cpu.methods.pointwise import block_of
from sure_ir.targets.cpu.methods.ranges import Range, Region
from sure_ir.targets.cpu.methods.tasks import block_sizes, tasks

_STEEPEST = 64


@dataclass(frozen=True)
class Rebased:
    """A stage with time as its first index after the free ones."""

    machine: Machine
    edges: Edges
    uniform: Uniform
    plan: Wavefronts

    @cached_property
    def before(self) -> Region:
        """Its points in the old basis."""
        return Region(self.machine, self.uniform.indices, union_of(self.uniform.definitions))

    @cached_property
    def lengths(self) -> dict[str, int]:
        """Along the old indices."""
        return self.load.extents_of(self.uniform.indices, union_of(self.uniform.definitions))

    @cached_property
    def extents(self) -> list[int]:
        """Of time and space."""
        extents = self.load.extents_of(self.plan.indices, union_of(self.plan.definitions))
        return [extents[name] for name in self.plan.indices[self.plan.free :]]

    @cached_property
    def load(self) -> Workload:
        return Workload(self.machine, self.edges.system)

    @cached_property
    def weighted(self) -> list[tuple[Definition, float]]:
        """Each definition with the number of its points."""
        pairs = zip(self.plan.definitions, self.plan.positions, strict=True)
        return [(own, self.load.points(self.edges.system.definitions[n])) for own, n in pairs]

    @property
    def steady(self) -> tuple[list[Definition], float]:
        """The definitions that run at most points, and the number of those."""
        points = max(count for _, count in self.weighted)
        return [own for own, count in self.weighted if 5 * count > points], points

    @property
    def is_narrow(self) -> bool:
        return any(own[0].body.type == NARROW for own in self.edges.system.variables.values())

    @property
    def width(self) -> int:
        """The lanes of a register."""
        if self.is_narrow:
            return self.machine.target.vector_bytes // ex.ELEMENT_BYTES[NARROW]
        return self.machine.lanes_for(*(definition.body for definition in self.plan.definitions))

    @property
    def has_long_diagonals(self) -> bool:
        return (
            min(self.lengths[name] for name in self.plan.basis.order[-2:])
            >= self.machine.target.shortest_diagonal
        )

    def numbers(self, cycles: float) -> tuple[tuple[str, ...], tuple[int, ...], int, int, bool]:
        """The fields of a `WavefrontMethod` that takes so long."""
        basis, target = self.plan.basis, self.machine.target
        wanted = min(target.enough_tasks, int(cycles / target.task_cycles)) if self.plan.free else 1
        return basis.order, basis.signs, basis.slope, max(1, wanted), self.is_narrow

    def as_planned(self, ordered: Iterable[Definition], storage: Iterable[Storage]) -> System:
        # Only the order of the copies of edges matters, so their extents are left at 1.
        copies = (
            Tensor(c.target, c.body.type, (Affine.of(1),) * len(c.subscripts)) for c in self.edges.copies
        )
        definitions = [
            replace(d, order=(Affine(), *(d.order or ())), parallel=tuple(n + 1 for n in d.parallel))
            for d in ordered
        ]
        for number, reader in enumerate(self.edges.readers, 1):
            # It runs after all the loops, on copies that nothing overwrites, so it waits for no tap.
            body = ex.rewrite(reader.body, lambda n: ex.constant(0, n.type) if isinstance(n, ex.Tap) else n)
            order = (Affine.of(number), *variables(reader.indices))
            definitions.append(replace(reader, body=body, order=order, parallel=(*range(1, len(order)),)))
        system = self.edges.system
        return replace(
            system, outputs=(*system.outputs, *copies), definitions=tuple(definitions), storage=tuple(storage)
        )


def rebasings(machine: Machine, system: System, rank: int | None = None) -> Iterator[Rebased]:
    """The legal ones, simplest first and as narrow as can be. `rank` counts the indices that taps move."""
    edges, uniform = _uniform(machine, system, None, rank)
    return (
        Rebased(machine, edges, uniform, plan)
        for basis in bases(uniform)
        if (plan := wavefronts(uniform, basis))
    )


def _uniform(
    machine: Machine, system: System, narrow: bool | None, rank: int | None
) -> tuple[Edges, Uniform]:
    ranks = {len(own[0].indices) for own in system.variables.values()}
    if len(ranks) > 1 or max(ranks) < 2:
        raise UnsuitableError("its variables do not all have the same two or more indices")
    system = with_borders(with_row_extremes(with_distinct_axes(system)))
    smaller = None if narrow is False else narrowed(system)
    if narrow and not smaller:
        raise UnsuitableError("its variables are not all proved to be integers that fit 16 bits")
    edges = split_off_edges(machine, smaller or system)
    if (uniform := uniform_form(edges.system)) is None:
        raise UnsuitableError("not all its taps are shifts")
    if (moved := len(uniform.indices) - uniform.free) < 2:
        raise UnsuitableError("its taps move along its last index only")
    if moved != (rank or moved):
        raise UnsuitableError(f"its taps move along {moved} indices, not {rank}")
    return edges, uniform


@dataclass(frozen=True)
class WavefrontMethod(Method[Machine, System]):
    """`order`, `signs` and `slope` are a `Basis`."""

    order: tuple[str, ...]
    signs: tuple[int, ...]
    slope: int
    tasks: int
    """Into how many parts the independent problems of a batch are cut for the threads."""
    narrow: bool
    """Whether the variables, which must be proved to fit, take 16 bits."""

    def rebased(self, machine: Machine, system: System, rank: int | None = None) -> Rebased:
        edges, uniform = _uniform(machine, system, self.narrow, rank)
        names = uniform.indices[uniform.free :]
        if sorted(self.order) != sorted(names):
            raise UnsuitableError(f"the order must name each of {', '.join(names)} once")
        count = min(len(names), 3) if self.slope else 1
        if len(self.signs) != count or not {*self.signs} <= {1, -1}:
            raise UnsuitableError(f"this slope needs {count} signs, each 1 or -1")
        if not 0 <= self.slope <= _STEEPEST or self.tasks < 1:
            raise UnsuitableError(
                f"the slope must be from 0 to {_STEEPEST}, and there must be at least 1 task"
            )
        if (plan := wavefronts(uniform, Basis(self.order, self.signs, self.slope))) is None:
            raise UnsuitableError("in this order a point would be read before it is computed")
        return Rebased(machine, edges, uniform, plan)


@contextmanager
def shared_problems(machine: Machine, plan: Wavefronts, count: int) -> Iterator[list[Range]]:
    """Run the enclosed ops as `count` tasks. Gives the loops over the free indices of one."""
    points = union_of(plan.definitions)
    region, free = Region(machine, plan.indices, points), plan.indices[: plan.free]
    sizes = (
        block_sizes(machine, free, region.extents(), {}, count * machine.target.task_cycles) if free else {}
    )
    with tasks(machine, [(region.bounds(name), size) for name, size in sizes.items()]) as corner:
        yield Region(machine, plan.indices, points & block_of(corner, sizes)).ranges(free)


def enter(
    machine: Machine, loops: ExitStack, ranges: Sequence[Range], outer: Mapping[str, Affine]
) -> dict[str, Affine]:
    """Open a loop for each range. Gives their indices, after those of `outer`."""
    values = dict(outer)
    for span in ranges:
        span = span.at(values)
        values[span.name] = loops.enter_context(machine.each(span.name, span.starts, span.stops))
    return values
