"""Cuts stages into steps, each of which one `linalg.generic` can compute."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from sure_ir.analysis.bodies import Place, variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.planning.rewriting import with_snapshots
from sure_ir.analysis.sets import Forms, bounded
from sure_ir.analysis.stages.bounds import Box
from sure_ir.analysis.stages.forming import form_stages, polyhedra_of
from sure_ir.analysis.stages.structure import COMBINERS, identity
from sure_ir.analysis.uniform_nests import holds_exactly, widened
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import Stage, StagedProgram
from sure_ir.targets.linalg.boxes import box_of, overhang

_LOOPS = "--lower-to-affine takes any system"


@dataclass(frozen=True)
class Generic:
    """Each index runs from 0 up to its extent. Those that `subscripts` lack are reduced, in order."""

    target: str
    subscripts: Forms
    extents: Mapping[str, Affine]
    body: ex.Expr
    """`SO_FAR` is what the element of the target holds."""
    location: Location | None


@dataclass(frozen=True)
class Padding:
    target: str
    source: str
    amounts: tuple[tuple[int, int], ...]
    value: ex.Const


@dataclass(frozen=True)
class Plan:
    steps: tuple[Generic | Padding, ...]
    buffers: Mapping[str, Tensor]
    """The program's buffers, and the temporaries."""


SO_FAR = "so far"


def so_far(element: str) -> ex.Accumulator:
    return ex.Accumulator(SO_FAR, type=element)


def plan_generics(program: StagedProgram) -> Plan:
    """Raises a `SureError` that says why, if some stage has no such form. Groups and methods play no part."""
    planner = _Planner(program)
    for _, pieces in groupby(planner.independent(program.stages), key=lambda piece: piece.target):
        definitions = list(pieces)
        with bounded("lower to linalg", definitions[0].location):
            planner.write(definitions)
    return Plan(tuple(planner.steps), planner.buffers)


class _Planner:
    def __init__(self, program: StagedProgram) -> None:
        self._symbols = program.symbols
        self._polyhedra = polyhedra_of(program)
        self.steps: list[Generic | Padding] = []
        self.buffers = dict(program.tensors)
        self._paddings: dict[tuple[str, tuple[tuple[int, int], ...], ex.Const], str] = {}

    def independent(self, stages: Iterable[Stage]) -> Iterator[Definition]:
        """A stage that works in place reads a copy of what it overwrites."""
        for stage in stages:
            if stage.is_independent:
                yield stage.definition
                continue
            system, needs = stage.system, variable_sources(stage.system)
            for name in (n for group in components(needs) for n in group if not needs[n].isdisjoint(group)):
                problem = f"'{name}' is a recurrence, and not a reduction of which only the end is read"
                raise SureError(problem, system.variables[name][-1].location, _LOOPS)
            unordered = system.with_definitions(replace(d, time=None) for d in system.definitions)
            others = tuple(tensor for name, tensor in self.buffers.items() if name not in stage.writes)
            parts = form_stages([replace(with_snapshots(unordered), inputs=others)])
            self.buffers |= parts.tensors
            yield from (part.definition for part in parts.stages)

    def write(self, pieces: Sequence[Definition]) -> None:
        """Consecutive definitions of one buffer."""
        target, location = self.buffers[pieces[0].target], pieces[0].location
        if (background := self._background(target, pieces)) is not None:
            point = self._point(target.extents)
            self.steps.append(Generic(target.name, variables(point), point, background, location))
        for piece in pieces:
            for box in () if piece.body == background else self._boxes(piece):
                self._definition(piece, box)
        self._paddings = {key: name for key, name in self._paddings.items() if key[0] != target.name}

    def _background(self, target: Tensor, pieces: Sequence[Definition]) -> ex.Expr | None:
        """A constant to fill all of a buffer with first, so that its own elements need not form a box."""
        constant = next((d.body for d in pieces if isinstance(widened(d.body), ex.Const)), None)
        if constant is None or any(read.source == target.name for d in pieces for read in ex.reads(d.body)):
            return None
        point, polyhedra = self._point(target.extents), self._polyhedra
        unwritten = polyhedra.set(tuple(point), Domain.box(variables(point), target.extents))
        for piece in pieces:
            written = polyhedra.map(piece.indices, piece.subscripts, piece.domain).range()
            if not polyhedra.is_subset(written, unwritten):
                return None
            unwritten = unwritten.subtract(written)
        return constant if polyhedra.is_empty(unwritten) else None

    def _boxes(self, definition: Definition) -> Iterator[Box]:
        points = Place.of(self._polyhedra, definition).points
        for piece in points.make_disjoint().get_basic_sets():
            if self._polyhedra.is_empty(piece.to_set()):
                continue
            if (box := box_of(self._polyhedra, piece.to_set(), definition.indices)) is None:
                problem = f"the points at which '{definition.target}' is computed do not form a box"
                raise SureError(problem, definition.location, _LOOPS)
            yield box

    def _definition(self, definition: Definition, box: Box) -> None:
        """Count each index from 0, in the direction in which the elements of the target lie."""
        target, subscripts = definition.target, definition.subscripts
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
        body = ex.substitute(definition.body, shift)
        extents = {own[0]: extents[own[0]] for own in used if own}
        self._compute(Generic(target, subscripts, extents, body, definition.location))

    def _compute(self, generic: Generic) -> None:
        """Add the steps for a body that may hold reductions."""
        element = generic.body.type
        if isinstance(generic.body, ex.Reduce):
            seed, axes, step = self._nest(generic.body, generic)
            self._compute(replace(generic, body=seed))
            generic = replace(generic, extents={**generic.extents, **axes}, body=step)
        body = self._flat(generic.body, generic)
        own = ex.Read(generic.target, generic.subscripts, type=element)
        body = ex.rewrite(body, lambda node: so_far(element) if node == own else node)
        if body != so_far(element):
            self.steps.append(replace(generic, body=body))

    def _nest(self, fold: ex.Reduce, generic: Generic) -> tuple[ex.Expr, dict[str, Affine], ex.Expr]:
        """The seed, the axes and the step of a reduction, merged with those directly inside it."""
        axes: dict[str, Affine] = {}
        step = fold.step
        inner: ex.Reduce | None = fold
        while inner is not None:
            counts = [stop - start for start in inner.starts for stop in inner.stops]
            if len(counts) != 1 or not counts[0].names <= set(self._symbols):
                problem = f"the length of the reduction along '{inner.axis}' differs from point to point"
                raise SureError(problem, generic.location, _LOOPS)
            axis = fresh_name(inner.axis, [*generic.extents, *axes, *self._symbols])
            axes[axis] = counts[0]
            step = inner.step_at(inner.starts[0] + Affine.of(axis), so_far(fold.type))
            inner = _continued(step)
        return fold.seed, axes, step

    def _flat(self, root: ex.Expr, generic: Generic) -> ex.Expr:
        """Put each reduction in a temporary, and read padded tensors without a test."""

        @cache
        def visit(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.If):
                return self._padded(node, generic) or node
            if isinstance(node, ex.Reduce):
                return self._kept(node, generic)
            if isinstance(node, ex.Lookup):
                return node.with_children((*map(visit, node.unconditional), node.body))
            return node.with_children(tuple(map(visit, node.children)))

        return visit(root)

    def _kept(self, fold: ex.Reduce, generic: Generic) -> ex.Read:
        if so_far(fold.type).free_name in fold.names:
            raise SureError(
                "a reduction uses the running value of the one around it", generic.location, _LOOPS
            )
        extents = {index: extent for index, extent in generic.extents.items() if index in fold.names}
        name = self._temporary("partial", fold.type, tuple(extents.values()))
        self._compute(Generic(name, variables(extents), extents, fold, generic.location))
        return ex.Read(name, variables(extents), type=fold.type)

    def _padded(self, choice: ex.If, generic: Generic) -> ex.Expr | None:
        """If `choice` is an element where there is one and a constant elsewhere, a read of a padded copy."""
        points = self._polyhedra.set(
            tuple(generic.extents), Domain.box(variables(generic.extents), generic.extents.values())
        )
        place = Place(self._polyhedra, tuple(generic.extents), points)
        holds, fails = place.split(choice.condition)
        for value, constant, outside in (
            (choice.then, choice.otherwise, fails),
            (choice.otherwise, choice.then, holds),
        ):
            read = value.operands[0] if isinstance(value, ex.Apply) and value.op == "convert" else value
            if not isinstance(read, ex.Read) or not isinstance(constant, ex.Const):
                continue
            source = self.buffers[read.source]
            amounts = overhang(place, read.indices, source.extents)
            hidden, _ = outside.split(Domain.box(read.indices, source.extents))
            if amounts is None or not hidden.is_empty or not holds_exactly(source.element, constant.value):
                continue
            key = read.source, amounts, ex.Const(constant.value, type=source.element)
            if key not in self._paddings:
                extents = tuple(e + sum(sides) for e, sides in zip(source.extents, amounts, strict=True))
                self._paddings[key] = self._temporary(f"{read.source}_padded", source.element, extents)
                self.steps.append(Padding(self._paddings[key], *key))
            element = tuple(index + low for index, (low, _) in zip(read.indices, amounts, strict=True))
            return ex.convert(ex.Read(self._paddings[key], element, type=read.type), choice.type)
        return None

    def _point(self, extents: Forms) -> dict[str, Affine]:
        return {fresh_name(f"i{n}", self._symbols): extent for n, extent in enumerate(extents)}

    def _temporary(self, wanted: str, element: str, extents: Forms) -> str:
        name = fresh_name(wanted, self.buffers)
        self.buffers[name] = Tensor(name, element, extents)
        return name


def _continued(step: ex.Expr) -> ex.Reduce | None:
    """`step` as a reduction that goes on from the value so far, if need be by regrouping."""
    running = so_far(step.type)
    if isinstance(step, ex.Reduce):
        return step if step.seed == running and running.free_name not in step.step.names else None
    if not isinstance(step, ex.Apply) or running not in step.operands or step.op not in COMBINERS:
        return None
    inner = step.operands[step.operands[0] == running]
    if not isinstance(inner, ex.Reduce) or running.free_name in inner.names:
        return None
    is_neutral = isinstance(inner.seed, ex.Const) and inner.seed.value == identity(step.op, step.type)
    merged = _regrouped(inner.step, inner.accumulator, step.op)
    return replace(inner, seed=running) if is_neutral and merged else None


def _regrouped(step: ex.Expr, accumulator: ex.Accumulator, op: str) -> bool:
    """Whether all that `step` does with the accumulator is to apply `op` to it."""
    if isinstance(step, ex.Reduce):
        is_passed_on = step.seed == accumulator and accumulator.free_name not in step.step.names
        return is_passed_on and _regrouped(step.step, step.accumulator, op)
    uses = [accumulator.free_name in operand.names for operand in step.children]
    return isinstance(step, ex.Apply) and step.op == op and accumulator in step.operands and sum(uses) == 1
