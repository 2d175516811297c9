"""Any system, by its general loop plan. Parallel loops become vectors and threads where they can."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

from sure_ir.analysis.dependences import effort
from sure_ir.analysis.planning.planner import plan_lean
from sure_ir.analysis.sets import EffortError
from sure_ir.analysis.stages.methods import Method
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import System
from sure_ir.targets.cpu.methods.arrays import Homes
from sure_ir.targets.cpu.methods.estimates import STEP_CYCLES, Workload
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.parallel import with_parallel_loops
from sure_ir.targets.cpu.methods.ranges import USUAL_EXTENT, Range, Region
from sure_ir.targets.cpu.methods.shapes import Costs, Shape
from sure_ir.targets.cpu.methods.tasks import block_sizes, tasks
from sure_ir.targets.cpu.methods.transfers import stride_of
from sure_ir.targets.loops.allocations import check_storage
from sure_ir.targets.loops.nest import Guard, Loop, Nest, Node, Statement, loop_nest


@dataclass(frozen=True)
class LoopPlan(Method[Machine, System]):
    """The loops of `--plan-loops`, or those that the system has been given. It takes any system."""

    name: ClassVar[str] = "plan"

    @classmethod
    def candidates(cls, context: Machine, work: System) -> list[tuple[Self, float]]:
        return [(cls(), cls().check(context, work))]

    def check(self, context: Machine, work: System) -> float:
        """Planning is slow, so this assumes the worst of it: no loop is a vector."""
        try:
            with effort("estimate", work):
                load = Workload(context, work)
                each = (
                    load.points(d) * (load.vector_cycles(d, None, 1, lambda *_: 1) + STEP_CYCLES)
                    for d in work.definitions
                )
                return sum(each) + load.tensor_cycles
        except EffortError:
            return 0

    def emit(self, context: Machine, work: System) -> None:
        _build_planned(context, self.traversal(context, work))

    def traversal(self, context: Machine, work: System) -> System:
        if work.is_planned:
            return work
        planned = plan_lean(work, {})
        check_storage(planned)
        return with_parallel_loops(planned)


def _build_planned(machine: Machine, system: System) -> None:
    with ExitStack() as arrays:
        homes = {}
        for storage in system.storage:
            element = system.variables[storage.variable][0].body.type
            name = storage.tensor or arrays.enter_context(
                machine.scratch(storage.variable, element, storage.extents)
            )
            machine.arrays[name] = replace(machine.arrays[name], is_result=False)
            homes[storage.variable] = replace(storage, tensor=name)
        _Nests(machine, Homes(homes)).build(loop_nest(system), _Scope())


@dataclass(frozen=True)
class _Scope:
    values: Mapping[str, Affine] = field(default_factory=dict)
    """The form that stands for each enclosing loop of the nest."""
    indices: tuple[str, ...] = ()
    """Enclosing parallel loops that are left to the statements. Their iterations share nothing that they
    write, so each statement may take all of them in turn."""
    domain: Domain = field(default_factory=Domain)


class _Nests:
    def __init__(self, machine: Machine, homes: Homes) -> None:
        self._machine, self._homes = machine, homes

    def build(self, nest: Nest, scope: _Scope) -> None:
        for node in nest:
            if isinstance(node, Statement):
                assignment = self._homes.assignment(node.definition)
                point = assignment.at(form.substitute(scope.values) for form in node.point)
                placed = replace(assignment.substitute(point), indices=scope.indices, domain=scope.domain)
                build_independent(self._machine, placed)
            elif isinstance(node, Guard):
                self._guard(node, scope)
            else:
                self._loop(node, scope)

    def _guard(self, guard: Guard, scope: _Scope) -> None:
        condition = guard.condition.substitute(scope.values)
        if not condition.names.isdisjoint(scope.indices):
            self.build(guard.then, replace(scope, domain=scope.domain & condition))
            return
        otherwise = partial(self.build, guard.otherwise, scope) if guard.otherwise else None
        self._machine.when(condition, partial(self.build, guard.then, scope), otherwise)

    def _loop(self, loop: Loop, scope: _Scope) -> None:
        machine, span = self._machine, Range(loop.name, loop.starts, loop.stops).at(scope.values)
        name = fresh_name(
            loop.name, [*scope.indices, *(n for form in scope.values.values() for n in form.names)]
        )
        inner = _Scope({**scope.values, loop.name: Affine.of(name)}, (*scope.indices, name), scope.domain)
        if _is_plain(loop):
            self.build(
                loop.body,
                replace(inner, domain=scope.domain & Domain.where(*replace(span, name=name).constraints)),
            )
            return
        is_free = loop.parallel and not scope.indices
        sinks = is_free and loop.step == 1 and self._can_sink(loop.name, loop.body)
        step, sizes = machine.target.parallel_strip if sinks else loop.step, {}
        if is_free and not machine.is_threaded:
            extent = Region(machine, [name], Domain.where(*replace(span, name=name).constraints)).extents()[
                name
            ]
            sizes = block_sizes(
                machine, [loop.name], {loop.name: extent}, {loop.name: step}, self._cycles((loop,))
            )
        with tasks(machine, [(span, size) for size in sizes.values()]) as corner:
            for first in corner.values():
                span = Range(loop.name, (first,), (*span.stops, first + sizes[loop.name]))
            with machine.each(span.name, span.starts, span.stops, step) as index:
                if sinks:
                    strip = Range(name, (index,), (*span.stops, index + step))
                    self.build(loop.body, replace(inner, domain=Domain.where(*strip.constraints)))
                else:
                    self.build(loop.body, replace(scope, values={**scope.values, loop.name: index}))

    def _can_sink(self, name: str, nest: Nest) -> bool:
        """Whether the loop over `name` can move inside those of `nest`, and would run along memory there."""
        for node in nest:
            if isinstance(node, Statement):
                placed = self._homes.assignment(node.definition).substitute(node.definition.at(node.point))
                cells = [placed.subscripts, *(read.indices for read in ex.reads(placed.body))]
                fits = all(stride_of(cell, name) is not None for cell in cells)
            elif isinstance(node, Guard):
                fits = name not in node.condition.names and self._can_sink(name, node.then + node.otherwise)
            else:
                is_steady = all(name not in form.names for form in node.starts + node.stops)
                fits = is_steady and not node.parallel and self._can_sink(name, node.body)
            if not fits:
                return False
        return True

    def _cycles(self, nest: Nest) -> float:
        total = 0.0
        for node in nest:
            if isinstance(node, Statement):
                total += Costs(
                    self._machine, replace(self._homes.assignment(node.definition), indices=()), {}
                ).cycles(Shape())
            elif isinstance(node, Guard):
                total += self._cycles(node.then + node.otherwise) / 2
            else:
                lengths = [
                    n.constant
                    for stop in node.stops
                    for start in node.starts
                    if (n := stop - start).is_constant
                ]
                limits = [stop.constant for stop in node.stops if stop.is_constant]
                total += (
                    max(1, min(lengths or limits or [USUAL_EXTENT // 4]))
                    / node.step
                    * self._cycles(node.body)
                )
        return total


def _is_plain(node: Node) -> bool:
    """Whether only parallel loops and simple guards lead to the statements under `node`."""
    if isinstance(node, Guard):
        return not node.otherwise and all(map(_is_plain, node.then))
    return isinstance(node, Statement) or (
        node.parallel and node.step == 1 and all(map(_is_plain, node.body))
    )
