"""The method `sweep`: stencils step by step, and tables diagonal by diagonal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import ClassVar, Self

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
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.targets.cpu.methods.arrays import enclosing, union_of
from sure_ir.targets.cpu.methods.diagonals import crosses_diagonally
from sure_ir.targets.cpu.methods.edges import Edges, copied_edges, split_off_edges
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.narrowing import NARROW, narrowed
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.suitability import analysing
from sure_ir.targets.cpu.methods.time_tiles import (
    Tiling,
    build_sweeps,
    depths_of,
    lags_along,
    layouts_of,
    ordered,
)
from sure_ir.targets.cpu.methods.transfers import stride_of

_TABLE_TILING = Tiling(steps=64, sizes=(128,), slabs=4)
"""Small enough for the tile's copies of the tensors to stay near."""
_LARGEST = 2**20
_STEEPEST = 64


@dataclass(frozen=True)
class Sweeps(Method[Machine, System]):
    """`order`, `signs` and `slope` are a `Basis`. `steps`, `slab` and `slabs` are a `Tiling`, if given."""

    name: ClassVar[str] = "sweep"

    order: tuple[str, ...]
    signs: tuple[int, ...]
    slope: int
    tasks: int
    """Into how many parts the independent problems of a batch are cut for the threads."""
    narrow: bool
    """Whether the variables, which must be proved to fit, take 16 bits."""
    steps: int | None = None
    slab: tuple[int, ...] | None = None
    slabs: int | None = None

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            edges, uniform = _uniform(context, work, narrow=None)
            legal = (plan for basis in bases(uniform) if (plan := wavefronts(uniform, basis)))
            sweeps = (_Sweep(context, edges, uniform, plan) for plan in legal)
            if (sweep := next((sweep for sweep in sweeps if sweep.is_promising), None)) is None:
                raise UnsuitableError("no order or diagonal gives it long vectors that run along memory")
            basis, found = sweep.plan.basis, []
            for number, tiling in enumerate(sweep.tilings()):
                cycles = sweep.cycles(tiling)
                count = (
                    max(1, min(context.target.enough_tasks, int(cycles / context.target.task_cycles)))
                    if uniform.free
                    else 1
                )
                numbers = (tiling.steps, tiling.sizes, tiling.slabs) if tiling else ()
                found.append(
                    (cls(basis.order, basis.signs, basis.slope, count, sweep.is_narrow, *numbers), cycles * (1 + number / 20))
                )
            return found

    def check(self, context: Machine, work: System) -> float:
        with analysing(work):
            sweep = self._sweep(context, work)
            return sweep.cycles(self._tiling(sweep))

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            sweep = self._sweep(context, work)
            periods = sweep.periods
        with copied_edges(context, sweep.edges, sweep.plan.definitions) as definitions:
            plan = replace(sweep.plan, definitions=definitions)
            build_sweeps(context, plan, periods, self._tiling(sweep), self.tasks)

    def traversal(self, context: Machine, work: System) -> System:
        with analysing(work):
            sweep = self._sweep(context, work)
            # A plan has no way to say a modulus that is a symbolic size.
            periods = {position: period for position, period in sweep.periods.items() if period.is_constant}
            storage = tuple(layout.storage for layout in layouts_of(context, sweep.plan, periods))
            # Only the order of the copies of edges matters, so their extents are left at 1.
            copies = tuple(
                Tensor(c.target, c.body.type, (Affine.of(1),) * len(c.subscripts)) for c in sweep.edges.copies
            )
            definitions = tuple(ordered(sweep.plan, self._tiling(sweep)))
            return replace(work, outputs=work.outputs + copies, definitions=definitions, storage=storage)

    def _sweep(self, machine: Machine, system: System) -> _Sweep:
        edges, uniform = _uniform(machine, system, self.narrow)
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
        return _Sweep(machine, edges, uniform, plan)

    def _tiling(self, sweep: _Sweep) -> Tiling | None:
        if self.steps is None and self.slab is None and self.slabs is None:
            return None
        if self.steps is None or self.slab is None or self.slabs is None:
            raise UnsuitableError("a tile needs all of steps, slab and slabs")
        most = 1 if sweep.plan.basis.timed == 2 else min(2, len(self.order) - 1)
        if not 1 <= len(self.slab) <= most:
            raise UnsuitableError(f"a slab has one size here{', or two' * (most - 1)}")
        if not all(1 <= size <= _LARGEST for size in (self.steps, *self.slab, self.slabs)):
            raise UnsuitableError(f"the sizes of a tile must be from 1 to {_LARGEST}")
        return Tiling(self.steps, self.slab, self.slabs)


def _uniform(machine: Machine, system: System, narrow: bool | None) -> tuple[Edges, Uniform]:
    """If `narrow` is None, the variables are as narrow as they can be."""
    system = with_borders(with_row_extremes(with_distinct_axes(system)))
    smaller = None if narrow is False else narrowed(system)
    if narrow and not smaller:
        raise UnsuitableError("its variables are not all proved to be integers that fit 16 bits")
    edges = split_off_edges(machine, smaller or system)
    if (uniform := uniform_form(edges.system)) is None:
        raise UnsuitableError("not all its taps are shifts over the same indices")
    if len(uniform.indices) - uniform.free < 2:
        raise UnsuitableError("its taps move along its last index only")
    return edges, uniform


@dataclass(frozen=True)
class _Sweep:
    machine: Machine
    edges: Edges
    uniform: Uniform
    plan: Wavefronts

    @cached_property
    def _before(self) -> Region:
        return Region(self.machine, self.uniform.indices, union_of(self.uniform.definitions))

    @cached_property
    def _extents(self) -> list[int]:
        """Of time and space, in the new basis."""
        extents = Region(self.machine, self.plan.indices, union_of(self.plan.definitions)).extents()
        return [extents[name] for name in self.plan.indices[self.plan.free :]]

    @cached_property
    def _load(self) -> Workload:
        return Workload(self.machine, self.edges.system)

    @cached_property
    def _point_bytes(self) -> int:
        variables = self.edges.system.variables
        return sum(
            depth * ex.ELEMENT_BYTES[variables[name][0].body.type]
            for name, depth in depths_of(self.plan).items()
        )

    @property
    def is_narrow(self) -> bool:
        return any(own[0].body.type == NARROW for own in self.edges.system.variables.values())

    @property
    def periods(self) -> dict[int, Affine]:
        """Within sweeps, only as many diagonals are kept as cross one row."""
        if self.plan.basis.timed == 1:
            return {}
        start, stop = enclosing(self._before.bounds(self.plan.basis.order[-1]))
        return {self.plan.free + 1: stop - start}

    @property
    def is_promising(self) -> bool:
        plan, lane, shortest = self.plan, self.plan.indices[-1], self.machine.target.shortest_diagonal
        if not plan.basis.slope:
            reads = ex.reads(*(d.body for d in plan.definitions if ex.taps(d.body) and not d.is_output))
            return all(stride_of(read.indices, lane) is not None for read in reads)
        if any((self._before.span(name) or shortest) < shortest for name in plan.basis.order[-2:]):
            return False
        return plan.basis.timed == 1 or not any(
            _shares_one_set(self.machine, d, lane) for d in plan.definitions
        )

    def tilings(self) -> Iterator[Tiling | None]:
        """The likeliest first."""
        usual = self._usual_tiling()
        yield usual
        if usual:
            first, *others = usual.sizes
            yield replace(usual, steps=2 * usual.steps, sizes=(2 * first, *others))
            yield replace(usual, steps=max(2, usual.steps // 2), sizes=(max(2, first // 2), *others))

    def _usual_tiling(self) -> Tiling | None:
        """None if everything stays in the cache as it is."""
        plan, target = self.plan, self.machine.target
        _, rows, *inner = self._extents
        lines = (replace(d, indices=d.indices[plan.free :]) for d in plan.definitions)
        if not inner and any(map(crosses_diagonally, lines)):
            return _TABLE_TILING
        budget = (target.l2_bytes // 2 if inner else target.l1_bytes * 3 // 4) // self._point_bytes
        if rows * prod(inner) <= budget:
            return None
        lag, window, thin = max(1, lags_along(plan, 0)[1]), budget // prod(inner), target.slab_rows
        if not inner:
            sizes: tuple[int, ...] = (max(256, window // 256 * 256),)
            steps = sizes[0] // 4 // lag
        elif window >= thin + 4 * lag or plan.basis.timed == 2:
            sizes = (max(thin, window // 4 // thin * thin),)
            steps = (window - sizes[0]) // lag
        else:
            # The rows themselves are too long.
            count = max(1, 3 * budget // 2 // prod(inner[1:]))
            steps = max(2, min(2 * thin, isqrt(count) // 2) // lag)
            strip = max(thin, count // (thin // 2 + steps * lag) - steps * lags_along(plan, 1)[1])
            sizes = (max(1, thin // 2), max(4, strip // 4 * 4))
        steps = max(2, steps)
        slabs = target.sweep_tile_points // (steps * sizes[0] * prod(inner))
        return Tiling(steps, sizes, max(slabs, 1 if len(sizes) == 1 else thin))

    def cycles(self, tiling: Tiling | None) -> float:
        load, lane, total = self._load, self.plan.indices[-1], 0.0
        length = tiling.sizes[0] if tiling and len(self._extents) == 2 else self._extents[-1]
        length = min(length, self._extents[-1])
        longest = 0.0
        for position, definition in zip(self.plan.positions, self.plan.definitions, strict=True):
            points, width = (
                load.points(load.system.definitions[position]),
                self.machine.lanes_for(definition.body),
            )
            each = load.vector_cycles(
                definition, lane, width, lambda access, name: stride_of(access.indices, name)
            )
            cells = [definition.subscripts, *(read.indices for read in ex.reads(definition.body))]
            diagonal = sum(stride_of(cell, lane) is None for cell in cells)
            total += points * (each / min(width, length) + 4 * diagonal + STEP_CYCLES / length)
            longest = max(longest, points)
        footprint = prod(self._extents[1:]) * self._point_bytes
        reuse = tiling.steps if tiling else 1
        return total + load.traffic(longest * self._point_bytes / reuse, footprint) + load.tensor_cycles


def _shares_one_set(machine: Machine, definition: Definition, name: str) -> bool:
    """Whether the elements along a diagonal of some tensor would all compete for one place in the cache.

    That is so for a grid of 2048 columns inside a border. A steeper diagonal has no such trouble.
    """
    cells = [(read.source, read.indices) for read in ex.reads(definition.body)]
    cells += [(definition.target, definition.subscripts)] if definition.is_output else []
    for source, subscripts in cells:
        array, stride = machine.arrays.get(source), 0
        if array and all(extent.is_constant for extent in array.extents):
            for form, extent in zip(subscripts, array.extents, strict=True):
                stride = stride * extent.constant + form.coefficient(name)
            is_diagonal = sum(name in form.names for form in subscripts) > 1
            if (
                is_diagonal
                and stride
                and stride * ex.ELEMENT_BYTES[array.element] % machine.target.l1_set_bytes == 0
            ):
                return True
    return False
