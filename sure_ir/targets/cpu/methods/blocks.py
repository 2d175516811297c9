"""A recurrence in which each step reduces over all the earlier ones: a factorisation, or a triangular solve.

Steps are taken in blocks. What a block needs from earlier blocks is the first part of each of its
reductions, and for all its points at once that is a contraction. The order of every sum is kept.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, Self, cast

from sure_ir.analysis.bodies import simplified
from sure_ir.analysis.recurrences.factorisations import (
    Factorisation,
    cut,
    find_factorisation,
    with_one_direction,
)
from sure_ir.analysis.recurrences.rewording import with_cases_apart
from sure_ir.analysis.stages.methods import Method, Traversal, UnsuitableError, Visit
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import Homes, Layout, layout_of
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.panels import FIRST, AnyEarly, Early, build_late, growing_product
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.structure import plain_reads
from sure_ir.targets.cpu.methods.suitability import analysing
from sure_ir.targets.cpu.methods.transposing import build_copy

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
            found, load = _found(context, work), Workload(context, work)
            blocks = max(load.points(work.definitions[n]) for n in found.times) ** 0.5 / self.steps
            is_shared = _cycles(load, found, self.steps) > 4 * blocks * context.target.task_cycles
            found = with_one_direction(found)
            system = found.system
            after = with_cases_apart(system.with_definitions(system.definitions[n] for n in found.after))
        with ExitStack() as arrays:
            homes = Homes(
                {
                    name: arrays.enter_context(own.allocated(context))
                    for name, own in _layouts(context, found).items()
                }
            )
            for position in found.before:
                build_copy(context, homes.assignment(system.definitions[position]))
            _build_steps(context, found, homes, self.steps, is_shared)
            for definition in after.definitions:
                build_copy(context, homes.assignment(definition))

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
    """What one step makes of a variable runs along memory."""
    layouts = {}
    for name, own in found.system.variables.items():
        time = found.times.get(found.system.definitions.index(own[0]))
        periods = {_time_position(own[0], time): Affine.of(1)} if time and name in found.temporaries else {}
        positions = {found.time_position(found.system.definitions.index(d)) for d in own} - {None}
        layouts[name] = layout_of(machine, own, periods, last=0 if positions == {1} else None)
    return layouts


def _time_position(definition: Definition, time: Affine) -> int:
    return next(n for n, name in enumerate(definition.indices) if name in time.names)


def _build_steps(machine: Machine, steps: Factorisation, homes: Homes, size: int, is_shared: bool) -> None:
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
    inputs = {tensor.name for tensor in steps.system.inputs}
    dawn, rests, earlies = start // size * size, {}, []
    with ExitStack() as arrays:
        for position, time in steps.times.items():
            plane = _plane(definitions[position], time)
            whole = homes.assignment(definitions[position]).substitute(plane)
            whole = replace(whole, indices=tuple(name for name in whole.indices if name not in plane))
            rest = replace(
                whole, domain=whole.domain & Domain.box([time - Affine.of(FIRST)], [Affine.of(size)])
            )
            for written, latest in steps.splits[position]:
                node = cast("ex.Reduce", ex.substitute(homes.reading(written), plane))
                before, late = cut(node, latest, Affine.of(FIRST))
                part = simplified_here(machine, replace(rest, body=before))
                operands = [read for read in plain_reads(rest.body) if read.source in inputs]
                early = Early(replace(whole, body=node), part, time, latest, size, is_shared, operands)
                earlies.append(
                    growing_product(machine, early, dawn, arrays) or AnyEarly(machine, early, arrays)
                )
                body = replaced(rest.body, node, replace(late, seed=earlies[-1].result))
                for read, copy in earlies[-1].copies.items():
                    body = replaced(body, read, copy)
                rest = replace(rest, body=body)
            rests[position] = simplified_here(machine, rest)
        first = arrays.enter_context(machine.each("block", [dawn], span.stops, size))
        for each in earlies:
            each.build(first)
        # A step is too short to share, and its panel stays in one core's cache.
        with machine.each("step", [first, start], [*span.stops, first + size]) as step, machine.alone():
            for position, time in steps.times.items():
                (name,), rest = time.names, rests[position].substitute({FIRST: first})
                others = tuple(index for index in rest.indices if index != name)
                build_late(
                    machine, replace(rest.substitute({name: step * time.coefficient(name)}), indices=others)
                )


def _plane(definition: Definition, time: Affine) -> dict[str, Affine]:
    """The other index by the time, for a diagonal or a border. Its early sums then lie along the block."""
    planes = (c.value for c in definition.domain.constraints() if c.is_equality and c.value.is_linear)
    for plane, name in product(planes, set(definition.indices) - time.names):
        if len(definition.domain.pieces) == 1 and abs(plane.coefficient(name)) == 1:
            return {name: Affine.of(name) - plane * plane.coefficient(name)}
    return {}


def simplified_here(machine: Machine, definition: Definition) -> Definition:
    return simplified(
        machine.polyhedra((definition.domain.names | definition.body.names) - set(definition.indices)),
        definition,
    )
