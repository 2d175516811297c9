"""The method `sweep`: stencils step by step, and tables diagonal by diagonal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isqrt, prod
from typing import ClassVar, Self

from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import enclosing
from sure_ir.targets.cpu.methods.edges import copied_edges
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, operations
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.mirroring import mirrored_reads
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
from sure_ir.targets.cpu.methods.wavefront_method import Rebased, WavefrontMethod, rebasings

_LARGEST = 2**20
_SPLIT_LOADS = 1.5
"""Loads of neighbours straddle cache lines."""
_GATHERED_CYCLES = 4
"""For an element of a tensor that the lanes cross diagonally."""


@dataclass(frozen=True)
class Sweeps(WavefrontMethod):
    """Whole time steps, or with `steps`, `slab` and `slabs` the tiles of a `Tiling`."""

    name: ClassVar[str] = "sweep"

    steps: int | None = None
    slab: tuple[int, ...] | None = None
    slabs: int | None = None

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            sweeps = map(_Sweep, rebasings(context, work))
            if (sweep := next((sweep for sweep in sweeps if sweep.is_promising), None)) is None:
                raise UnsuitableError("no order or diagonal gives it long vectors that run along memory")
            found = []
            for number, tiling in enumerate(sweep.tilings()):
                cycles, tile = (
                    sweep.cycles(tiling),
                    (tiling.steps, tiling.sizes, tiling.slabs) if tiling else (),
                )
                found.append((cls(*sweep.rebased.numbers(cycles), *tile), cycles * (1 + number / 20)))
            return found

    def check(self, context: Machine, work: System) -> float:
        with analysing(work):
            sweep = _Sweep(self.rebased(context, work))
            return sweep.cycles(self._tiling(sweep))

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            sweep = _Sweep(self.rebased(context, work))
            periods = sweep.periods
        with (
            copied_edges(context, sweep.rebased.edges, sweep.plan.definitions) as copying,
            mirrored_reads(context, copying, sweep.plan.indices[-1]) as definitions,
        ):
            plan = replace(sweep.plan, definitions=definitions)
            build_sweeps(context, plan, periods, self._tiling(sweep), self.tasks)

    def traversal(self, context: Machine, work: System) -> System:
        with analysing(work):
            sweep = _Sweep(self.rebased(context, work))
            # A plan has no way to say a modulus that is a symbolic size.
            periods = {position: period for position, period in sweep.periods.items() if period.is_constant}
            storage = tuple(layout.storage for layout in layouts_of(context, sweep.plan, periods))
            return sweep.rebased.as_planned(ordered(sweep.plan, self._tiling(sweep)), storage)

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


class _Sweep:
    def __init__(self, rebased: Rebased) -> None:
        self.rebased, self.machine, self.plan = rebased, rebased.machine, rebased.plan
        types = {own.target: own.body.type for own in self.plan.definitions if not own.is_output}
        self._point_bytes = sum(n * ex.ELEMENT_BYTES[types[name]] for name, n in depths_of(self.plan).items())

    @property
    def periods(self) -> dict[int, Affine]:
        """Within sweeps, only as many diagonals are kept as cross one row."""
        if self.plan.basis.timed == 1:
            return {}
        start, stop = enclosing(self.rebased.before.bounds(self.plan.basis.order[-1]))
        return {self.plan.free + 1: stop - start}

    @property
    def is_promising(self) -> bool:
        plan, lane = self.plan, self.plan.indices[-1]
        if not plan.basis.slope:
            reads = ex.reads(*(d.body for d in plan.definitions if ex.taps(d.body) and not d.is_output))
            return all(stride_of(read.indices, lane) is not None for read in reads)
        if not self.rebased.has_long_diagonals:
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
            # A thick slab of long rows is slower, however many steps it takes.
            has_rows = len(self.rebased.extents) > 2 and self.plan.basis.timed == 1
            thick = min(2 * first, max(first, self.machine.target.slab_rows)) if has_rows else 2 * first
            yield replace(usual, steps=2 * usual.steps, sizes=(thick, *others))
            yield replace(usual, steps=max(2, usual.steps // 2), sizes=(max(2, first // 2), *others))

    def _usual_tiling(self) -> Tiling | None:
        """None if everything stays in the cache as it is."""
        plan, target = self.plan, self.machine.target
        _, rows, *inner = self.rebased.extents
        budget = (target.l2_bytes // 2 if inner else target.l1_bytes * 3 // 4) // self._point_bytes
        if rows * prod(inner) <= max(budget, target.l1_bytes // self._point_bytes):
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
        """The definitions of a step share their loads, and hand on their values in registers."""
        load, target, lane = self.rebased.load, self.machine.target, self.plan.indices[-1]
        (steady, points), (_, *space), width = self.rebased.steady, self.rebased.extents, self.rebased.width
        length = min(space[-1], tiling.sizes[0]) if tiling and len(space) == 1 else space[-1]
        uses = {node: times for own in steady for node, times, _ in load.uses(own)}
        accesses = {
            node: times for node, times in uses.items() if isinstance(node, ex.Access) and lane in node.names
        }
        loads = sum(times for node, times in accesses.items() if node.indices != variables(self.plan.indices))
        cells = [*(own.subscripts for own in steady), *(node.indices for node in accesses)]
        arithmetic = sum(times * operations(node) for node, times in uses.items()) / target.arithmetic_ports
        stores = len(steady) / target.store_ports
        vector = max(arithmetic, _SPLIT_LOADS * loads / target.load_ports, stores) + stores / 4
        diagonal = sum(stride_of(cell, lane) is None for cell in cells)
        total = points * (
            vector / min(width, length) + _GATHERED_CYCLES * diagonal + (STEP_CYCLES + vector) / length
        )
        footprint = prod(self.rebased.extents[1:]) * self._point_bytes
        reuse = tiling.steps if tiling else 1
        return total + load.traffic(points * self._point_bytes / reuse, footprint) + load.tensor_cycles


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
