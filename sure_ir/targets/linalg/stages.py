"""Cuts a lean system into stages, each of which one `linalg.generic` can compute."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sure_ir.analysis.bodies import Place, variable_sources
from sure_ir.analysis.checks.tensors import writes_all
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Forms, Polyhedra, bounded
from sure_ir.analysis.uniform_nests import holds_exactly, widened
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.targets.linalg.boxes import Box, box_of, hull, overhang

_LOOPS = "--lower-to-affine takes any system"
_NEUTRAL = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}


@dataclass(frozen=True)
class Stage:
    """Each index runs from 0 up to its extent. Those that `subscripts` lack are reduced, in order."""

    target: str
    subscripts: Forms
    extents: Mapping[str, Affine]
    body: ex.Expr
    """It reads buffers, and no variables. `SO_FAR` is what the element of the target holds."""
    location: Location | None


@dataclass(frozen=True)
class Padding:
    target: str
    source: str
    amounts: tuple[tuple[int, int], ...]
    value: ex.Const


@dataclass(frozen=True)
class Plan:
    steps: tuple[Stage | Padding, ...]
    buffers: Mapping[str, Tensor]
    """The system's tensors, and the temporaries."""


SO_FAR = "so far"


def so_far(element: str) -> ex.Accumulator:
    return ex.Accumulator(SO_FAR, type=element)


def plan_stages(system: System) -> Plan:
    """Raises a `SureError` that says why, if the system has no such form."""
    with bounded("lower to linalg", system.location):
        return _Planner(system).plan()


class _Planner:
    def __init__(self, system: System) -> None:
        self._system = system
        self._polyhedra = Polyhedra.of(system)
        self._steps: list[Stage | Padding] = []
        self._buffers = dict(system.tensors)
        self._homes: dict[str, tuple[str, Forms]] = {}
        """The buffer of each variable, and the point that its first element holds."""
        self._snapshots: dict[str, str] = {}
        self._paddings: dict[tuple[str, tuple[tuple[int, int], ...], ex.Const], str] = {}

    def plan(self) -> Plan:
        system, needs = self._system, variable_sources(self._system)
        groups = list(components(needs))
        for name in (name for group in groups for name in group if not needs[name].isdisjoint(group)):
            place = system.variables[name][-1].location
            raise SureError(
                f"'{name}' is a recurrence, and not a reduction of which only the end is read", place, _LOOPS
            )
        backgrounds = {tensor.name: self._background(tensor) for tensor in system.outputs}
        for tensor in system.outputs:
            if self._needs_snapshot(tensor, is_filled=backgrounds[tensor.name] is not None):
                self._snapshots[tensor.name] = self._temporary(tensor.name, tensor.element, tensor.extents)
                initial = ex.Read(tensor.name, variables(self._point(tensor.extents)), type=tensor.element)
                self._set_whole(self._snapshots[tensor.name], initial)
        for (name,) in groups:
            self._variable(name, system.variables[name])
        for name, background in backgrounds.items():
            if background is not None:
                self._set_whole(name, background)
        for output in system.of_kind("output"):
            for box in () if output.body == backgrounds[output.target] else self._boxes(output):
                self._definition(output, box, output.target, output.subscripts)
        return Plan(tuple(self._steps), self._buffers)

    def _background(self, tensor: Tensor) -> ex.Expr | None:
        """A constant to fill all of an output with first, so that its own elements need not form a box."""
        bodies = (d.body for d in self._system.of_kind("output") if d.target == tensor.name)
        constant = next((body for body in bodies if isinstance(widened(body), ex.Const)), None)
        return constant if constant is not None and writes_all(self._system, tensor) else None

    def _set_whole(self, name: str, body: ex.Expr) -> None:
        point = self._point(self._buffers[name].extents)
        self._steps.append(Stage(name, variables(point), point, body, self._system.location))

    def _needs_snapshot(self, tensor: Tensor, is_filled: bool) -> bool:
        """Whether an output reads an initial value of `tensor` that may have been overwritten by then."""
        for definition in self._system.of_kind("output"):
            steps = [node.step for node in ex.walk(definition.body) if isinstance(node, ex.Reduce)]
            is_own = definition.target == tensor.name and not is_filled
            for read in (read for read in ex.reads(definition.body) if read.source == tensor.name):
                if not is_own or read.indices != definition.subscripts or read in ex.reads(*steps):
                    return True
        return False

    def _variable(self, name: str, definitions: Sequence[Definition]) -> None:
        pieces = [(definition, box) for definition in definitions for box in self._boxes(definition)]
        around = hull(self._polyhedra, [box for _, box in pieces])
        if around is None:
            raise SureError(f"no one box holds '{name}' at all sizes", definitions[0].location, _LOOPS)
        origin = tuple(start for start, _ in around)
        buffer = self._temporary(
            name, definitions[0].body.type, tuple(stop - start for start, stop in around)
        )
        self._homes[name] = buffer, origin
        for definition, box in pieces:
            point = zip(variables(definition.indices), origin, strict=True)
            self._definition(definition, box, buffer, tuple(index - start for index, start in point))

    def _boxes(self, definition: Definition) -> Iterator[Box]:
        points = Place.of(self._polyhedra, definition).points
        for piece in points.make_disjoint().get_basic_sets():
            if self._polyhedra.is_empty(piece.to_set()):
                continue
            if (box := box_of(self._polyhedra, piece.to_set(), definition.indices)) is None:
                problem = f"the points at which '{definition.target}' is computed do not form a box"
                raise SureError(problem, definition.location, _LOOPS)
            yield box

    def _definition(self, definition: Definition, box: Box, target: str, subscripts: Forms) -> None:
        """Count each index from 0, in the direction in which the elements of the target lie."""
        shift, extents = {}, {}
        for index, (start, stop) in zip(definition.indices, box, strict=True):
            is_reversed = any(subscript.coefficient(index) < 0 for subscript in subscripts)
            if stop - start == Affine.of(1) and not any(s.name == index for s in subscripts):
                shift[index] = start
            else:
                shift[index] = stop - 1 - Affine.of(index) if is_reversed else start + Affine.of(index)
                extents[index] = stop - start
        subscripts = tuple(subscript.substitute(shift) for subscript in subscripts)
        used = [[index for index in extents if index in subscript.names] for subscript in subscripts]
        is_slice = sorted(index for own in used for index in own) == sorted(extents) and all(
            len(own) <= 1 and not any(map(subscript.divides, own))
            for subscript, own in zip(subscripts, used, strict=True)
        )
        if not is_slice:
            problem = f"the elements of '{target}' that are written here do not form a slice"
            raise SureError(problem, definition.location, _LOOPS)
        body = ex.rewrite(ex.substitute(definition.body, shift), self._in_buffers)
        extents = {own[0]: extents[own[0]] for own in used if own}
        self._compute(Stage(target, subscripts, extents, body, definition.location))

    def _in_buffers(self, node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Tap):
            buffer, origin = self._homes[node.source]
            element = tuple(index - start for index, start in zip(node.indices, origin, strict=True))
            return ex.Read(buffer, element, type=node.type)
        return (
            replace(node, source=self._snapshots.get(node.source, node.source))
            if isinstance(node, ex.Read)
            else node
        )

    def _compute(self, stage: Stage) -> None:
        """Add the stages for a body that may hold reductions."""
        element = stage.body.type
        if isinstance(stage.body, ex.Reduce):
            seed, axes, step = self._nest(stage.body, stage)
            self._compute(replace(stage, body=seed))
            stage = replace(stage, extents={**stage.extents, **axes}, body=step)
        body = self._flat(stage.body, stage)
        own = ex.Read(stage.target, stage.subscripts, type=element)
        body = ex.rewrite(body, lambda node: so_far(element) if node == own else node)
        if body != so_far(element):
            self._steps.append(replace(stage, body=body))

    def _nest(self, fold: ex.Reduce, stage: Stage) -> tuple[ex.Expr, dict[str, Affine], ex.Expr]:
        """The seed, the axes and the step of a reduction, merged with those directly inside it."""
        axes: dict[str, Affine] = {}
        step = fold.step
        inner: ex.Reduce | None = fold
        while inner is not None:
            counts = [stop - start for start in inner.starts for stop in inner.stops]
            if len(counts) != 1 or not counts[0].names <= set(self._system.symbols):
                problem = f"the length of the reduction along '{inner.axis}' differs from point to point"
                raise SureError(problem, stage.location, _LOOPS)
            axis = fresh_name(inner.axis, [*stage.extents, *axes, *self._system.symbols])
            axes[axis] = counts[0]
            step = inner.step_at(inner.starts[0] + Affine.of(axis), so_far(fold.type))
            inner = _continued(step)
        return fold.seed, axes, step

    def _flat(self, root: ex.Expr, stage: Stage) -> ex.Expr:
        """Put each reduction in a temporary, and read padded tensors without a test."""

        @cache
        def visit(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.If):
                return self._padded(node, stage) or node
            if isinstance(node, ex.Reduce):
                return self._kept(node, stage)
            return node.with_children(tuple(map(visit, node.children)))

        return visit(root)

    def _kept(self, fold: ex.Reduce, stage: Stage) -> ex.Read:
        if so_far(fold.type).free_name in fold.names:
            raise SureError("a reduction uses the running value of the one around it", stage.location, _LOOPS)
        extents = {index: extent for index, extent in stage.extents.items() if index in fold.names}
        name = self._temporary("partial", fold.type, tuple(extents.values()))
        self._compute(Stage(name, variables(extents), extents, fold, stage.location))
        return ex.Read(name, variables(extents), type=fold.type)

    def _padded(self, choice: ex.If, stage: Stage) -> ex.Expr | None:
        """If `choice` is an element where there is one and a constant elsewhere, a read of a padded copy."""
        points = self._polyhedra.set(
            tuple(stage.extents), Domain.box(variables(stage.extents), stage.extents.values())
        )
        place = Place(self._polyhedra, tuple(stage.extents), points)
        holds, fails = place.split(choice.condition)
        for value, constant, outside in (
            (choice.then, choice.otherwise, fails),
            (choice.otherwise, choice.then, holds),
        ):
            read = value.operands[0] if isinstance(value, ex.Apply) and value.op == "convert" else value
            if not isinstance(read, ex.Read) or not isinstance(constant, ex.Const):
                continue
            source = self._buffers[read.source]
            amounts = overhang(place, read.indices, source.extents)
            hidden, _ = outside.split(Domain.box(read.indices, source.extents))
            if amounts is None or not hidden.is_empty or not holds_exactly(source.element, constant.value):
                continue
            key = read.source, amounts, ex.Const(constant.value, type=source.element)
            if key not in self._paddings:
                extents = tuple(e + sum(sides) for e, sides in zip(source.extents, amounts, strict=True))
                self._paddings[key] = self._temporary(f"{read.source}_padded", source.element, extents)
                self._steps.append(Padding(self._paddings[key], *key))
            element = tuple(index + low for index, (low, _) in zip(read.indices, amounts, strict=True))
            return ex.convert(ex.Read(self._paddings[key], element, type=read.type), choice.type)
        return None

    def _point(self, extents: Forms) -> dict[str, Affine]:
        return {fresh_name(f"i{n}", self._system.symbols): extent for n, extent in enumerate(extents)}

    def _temporary(self, wanted: str, element: str, extents: Forms) -> str:
        name = fresh_name(wanted, self._buffers)
        self._buffers[name] = Tensor(name, element, extents)
        return name


def _continued(step: ex.Expr) -> ex.Reduce | None:
    """`step` as a reduction that goes on from the value so far, if need be by regrouping."""
    running = so_far(step.type)
    if isinstance(step, ex.Reduce):
        return step if step.seed == running and running.free_name not in step.step.names else None
    if not isinstance(step, ex.Apply) or running not in step.operands or step.op not in _NEUTRAL:
        return None
    inner = step.operands[step.operands[0] == running]
    if not isinstance(inner, ex.Reduce) or running.free_name in inner.names:
        return None
    is_neutral = isinstance(inner.seed, ex.Const) and inner.seed.value == _NEUTRAL[step.op]
    merged = _regrouped(inner.step, inner.accumulator, step.op)
    return replace(inner, seed=running) if is_neutral and merged else None


def _regrouped(step: ex.Expr, accumulator: ex.Accumulator, op: str) -> bool:
    """Whether all that `step` does with the accumulator is to apply `op` to it."""
    if isinstance(step, ex.Reduce):
        is_passed_on = step.seed == accumulator and accumulator.free_name not in step.step.names
        return is_passed_on and _regrouped(step.step, step.accumulator, op)
    uses = [accumulator.free_name in operand.names for operand in step.children]
    return isinstance(step, ex.Apply) and step.op == op and accumulator in step.operands and sum(uses) == 1
