"""A recurrence in which each step reduces over all the earlier ones: a factorisation, or a triangular solve.

Steps are taken in blocks. What a block needs from earlier blocks is the first part of each of its
reductions, and for all its points at once that is a contraction. The order of every sum is kept.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from sure_ir.analysis.bodies import simplified
from sure_ir.analysis.recurrences.factorisations import Factorisation, cut, find_factorisation
from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import Homes, Layout, enclosing, layout_of
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.suitability import analysing

_TIME = "step%"


@dataclass(frozen=True)
class Blocks(Method[Machine, System]):
    """`steps` steps at a time, whose sums over the earlier blocks are contractions."""

    name: ClassVar[str] = "blocks"

    steps: int

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        with analysing(work):
            found, load = _found(context, work), Workload(context, work)
            size = context.target.block_vectors * context.lanes_for(
                *(work.definitions[n].body for n in found.times)
            )
            # Others are for tuning: the model does not know how a contraction's rate grows with its size.
            cycles = _cycles(load, found, size)
            return [
                (cls(size), cycles),
                (cls(2 * size), 1.05 * cycles),
                (cls(max(1, size // 2)), 1.1 * cycles),
            ]

    def check(self, context: Machine, work: System) -> float:
        if not 1 <= self.steps <= 2**16:
            raise UnsuitableError(f"a block has from 1 to 65536 steps, not {self.steps}")
        with analysing(work):
            return _cycles(Workload(context, work), _found(context, work), self.steps)

    def emit(self, context: Machine, work: System) -> None:
        with analysing(work):
            found = _found(context, work)
        with ExitStack() as arrays:
            homes = Homes(
                {
                    name: arrays.enter_context(own.allocated(context))
                    for name, own in _layouts(context, found).items()
                }
            )
            for position in found.before:
                build_independent(context, homes.assignment(work.definitions[position]))
            _build_steps(context, found, homes, self.steps)
            for position in found.after:
                build_independent(context, homes.assignment(work.definitions[position]))

    def traversal(self, context: Machine, work: System) -> Traversal:
        with analysing(work):
            found = _found(context, work)

        def visit(position: int, *outer: Affine | int) -> Visit:
            order = (*map(Affine.of, outer), *variables(work.definitions[position].indices))
            return Visit(position, order, tuple(range(len(outer), len(order))))

        visits = [
            visit(n, part, number)
            for part, own in ((0, found.before), (2, found.after))
            for number, n in enumerate(own)
        ]
        for number, (position, time) in enumerate(found.times.items()):
            block = time // self.steps
            point = visit(position, 1, block, 1, time, number)
            visits.append(replace(point, order=(*point.order, Affine.of(1))))
            for node, latest in found.splits[position]:
                axis, early = Affine.of(node.axis), visit(position, 1, block, 0, number)
                is_late = Domain.where(Constraint(latest - block * self.steps))
                visits += [
                    replace(early, order=(*early.order, axis), where=is_late.complement(), reduction=node),
                    replace(point, order=(*point.order, Affine(), axis), where=is_late, reduction=node),
                ]
        return Traversal(visits, [layout.storage for layout in _layouts(context, found).values()])


def _found(machine: Machine, system: System) -> Factorisation:
    if (found := find_factorisation(system, machine.fast_math)) is None:
        raise UnsuitableError("its steps do not each reduce over the earlier ones, in their order")
    return found


def _cycles(load: Workload, found: Factorisation, size: int) -> float:
    target, total = load.machine.target, load.tensor_cycles
    for position, definition in enumerate(found.system.definitions):
        points, width = load.points(definition), load.machine.lanes_for(definition.body)
        total += points * STEP_CYCLES / width
        for node, _ in found.splits.get(position, ()):
            steps = load.trips(definition, node)
            within = min(steps, size / 2)
            rate = width * target.fma_ports / (1 if load.machine.fast_math else 2)
            total += points * ((steps - within) / rate + within * 4 / width)
    return total


def _layouts(machine: Machine, found: Factorisation) -> dict[str, Layout]:
    layouts = {}
    for name, own in found.system.variables.items():
        time = found.times.get(found.system.definitions.index(own[0]))
        periods = {_time_position(own[0], time): Affine.of(1)} if time and name in found.temporaries else {}
        layouts[name] = layout_of(machine, own, periods)
    return layouts


def _time_position(definition: Definition, time: Affine) -> int:
    return next(n for n, name in enumerate(definition.indices) if name in time.names)


def _build_steps(machine: Machine, steps: Factorisation, homes: Homes, size: int) -> None:
    definitions, now = steps.system.definitions, Affine.of(_TIME)
    timed = {
        n: definitions[n].domain & Domain.where(Constraint(now - t, is_equality=True))
        for n, t in steps.times.items()
    }
    shadows = (
        Region(machine, (_TIME, *definitions[n].indices), domain).shadow([_TIME])
        for n, domain in timed.items()
    )
    span = Region(
        machine, [_TIME], Domain(tuple(piece for shadow in shadows for piece in shadow.pieces))
    ).bounds(_TIME)
    # Blocks start on multiples of their size, so that their vectors are aligned.
    start = machine.greatest(span.starts)
    with machine.each("block", [start // size * size], span.stops, size) as first, ExitStack() as arrays:
        rests = {}
        for position, time in steps.times.items():
            rest = replace(
                definitions[position],
                domain=definitions[position].domain & Domain.box([time - first], [Affine.of(size)]),
            )
            for node, latest in steps.splits[position]:
                early, late = cut(node, latest, first)
                so_far = arrays.enter_context(
                    _computed(
                        machine, homes, definitions[position], replace(rest, body=early), time - first, size
                    )
                )
                rest = replace(rest, body=replaced(rest.body, node, replace(late, seed=so_far)))
            rests[position] = homes.assignment(simplified_here(machine, rest))
        # A step is too short to share, and its panel stays in one core's cache.
        with machine.each("step", [first, start], [*span.stops, first + size]) as step, machine.alone():
            for position, time in steps.times.items():
                (name,), rest = time.names, rests[position]
                others = tuple(index for index in rest.indices if index != name)
                build_independent(
                    machine, replace(rest.substitute({name: step * time.coefficient(name)}), indices=others)
                )


def simplified_here(machine: Machine, definition: Definition) -> Definition:
    return simplified(
        machine.polyhedra((definition.domain.names | definition.body.names) - set(definition.indices)),
        definition,
    )


@contextmanager
def _computed(
    machine: Machine, homes: Homes, whole: Definition, early: Definition, place: Affine, size: int
) -> Iterator[ex.Read]:
    """Compute the early part of a reduction for a block, where a point is at `place`. Gives its `Read`."""
    everywhere, here = (Region(machine, own.indices, own.domain) for own in (whole, early))
    cell, extents = [], []
    for name in early.indices:
        # An extent that is the same for every block lets the array be allocated once.
        if name in place.names:
            form, extent = place, Affine.of(size)
        elif len(early.domain.pieces) == 1 and (span := here.span(name)):
            form, extent = Affine.of(name) - machine.greatest(here.bounds(name).starts), Affine.of(span)
        else:
            start, stop = enclosing(everywhere.bounds(name))
            form, extent = Affine.of(name) - start, stop - start
        cell.append(form)
        extents.append(extent)
    with machine.scratch("early", early.body.type, tuple(extents)) as array:
        part = replace(simplified_here(machine, early), kind="output", target=array, subscripts=tuple(cell))
        build_independent(machine, homes.assignment(part))
        yield ex.Read(array, tuple(cell), type=early.body.type)
