"""Any system, by its general loop plan. Parallel loops become vectors and threads where they can."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from sure_ir.codegen.cpu.arrays import Homes
from sure_ir.codegen.cpu.independent import build_independent
from sure_ir.codegen.cpu.machine import Machine
from sure_ir.codegen.cpu.ranges import USUAL_EXTENT, Range, Region
from sure_ir.codegen.cpu.shapes import Costs, Shape
from sure_ir.codegen.cpu.tasks import task_sizes, tasks
from sure_ir.codegen.nest import Guard, Loop, Nest, Node, Statement, loop_nest
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Definition, System

_Values = Mapping[str, Affine]


def build_planned(machine: Machine, system: System) -> None:
    with ExitStack() as arrays:
        homes = {}
        for storage in system.storage:
            element = system.variables[storage.variable][0].body.type
            name = storage.tensor or arrays.enter_context(
                machine.scratch(storage.variable, element, storage.extents)
            )
            machine.arrays[name] = replace(machine.arrays[name], is_result=False)
            homes[storage.variable] = replace(storage, tensor=name)
        _Nests(machine, Homes(homes)).build(loop_nest(system), {})


class _Nests:
    """`values` gives the form that stands for each enclosing loop of the nest."""

    def __init__(self, machine: Machine, homes: Homes) -> None:
        self._machine, self._homes = machine, homes

    def build(self, nest: Nest, values: _Values) -> None:
        for node in nest:
            if (assignments := self._assignments(node, values, (), Domain())) is not None:
                for assignment in assignments:
                    build_independent(self._machine, assignment)
            elif isinstance(node, Guard):
                self._guard(node, values)
            else:
                assert isinstance(node, Loop)
                self._loop(node, values)

    def _guard(self, guard: Guard, values: _Values) -> None:
        otherwise = (lambda: self.build(guard.otherwise, values)) if guard.otherwise else None
        self._machine.when(
            guard.condition.substitute(values), lambda: self.build(guard.then, values), otherwise
        )

    def _loop(self, loop: Loop, values: _Values) -> None:
        machine, span = self._machine, Range(loop.name, loop.starts, loop.stops).at(values)
        sizes = {}
        if loop.parallel and not machine.is_threaded:
            extent = (
                Region(machine, [""], Domain.where(*replace(span, name="").constraints)).span("")
                or USUAL_EXTENT
            )
            sizes = task_sizes(
                [loop.name], {loop.name: extent}, {loop.name: loop.step}, self._cycles((loop,))
            )
        with tasks(machine, [(span, size) for size in sizes.values()]) as corner:
            if corner:
                first = corner[loop.name]
                span = Range(loop.name, (first,), (*span.stops, first + sizes[loop.name]))
            with machine.each(span.name, span.starts, span.stops, loop.step) as index:
                self.build(loop.body, {**values, loop.name: index})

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

    def _assignments(
        self, node: Node, values: _Values, indices: tuple[str, ...], domain: Domain
    ) -> list[Definition] | None:
        """The statements under `node`, if only parallel loops lead to them.

        Iterations of a parallel loop share nothing that they write, so it may run each statement in turn.
        """
        if isinstance(node, Statement):
            assignment = self._homes.assignment(node.definition)
            point = assignment.at(form.substitute(values) for form in node.point)
            return [replace(assignment.substitute(point), indices=indices, domain=domain)]
        if isinstance(node, Guard):
            if node.otherwise or not indices:
                return None
            inner, domain = node.then, domain & node.condition.substitute(values)
        elif node.parallel and node.step == 1:
            name = fresh_name(node.name, [*indices, *(n for form in values.values() for n in form.names)])
            span = replace(Range(node.name, node.starts, node.stops).at(values), name=name)
            inner, values = node.body, {**values, node.name: Affine.of(name)}
            indices, domain = (*indices, name), domain & Domain.where(*span.constraints)
        else:
            return None
        found: list[Definition] = []
        for child in inner:
            if (more := self._assignments(child, values, indices, domain)) is None:
                return None
            found += more
        return found
