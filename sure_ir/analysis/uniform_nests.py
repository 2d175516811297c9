"""From a perfect loop nest over a box to a strictly uniform system that computes the same bits.

An operand that several points read travels between them through a pipeline of copies. An element that
several points update travels between them along a chain, in the order of the loops.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from string import ascii_lowercase

import numpy as np

from sure_ir.analysis.vectors import level_step
from sure_ir.arguments import numpy_dtype
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Kind, System, Tensor

Step = Mapping[str, int]
"""A vector, by the indices along which it is not 0."""
Bounds = Mapping[str, tuple[Affine | int, Affine | int]]
"""The first and the last value of some indices."""


@dataclass(frozen=True)
class Update:
    """Each point stores `value` in an element of `tensor`. Points that differ in an index of the subscripts
    store in different elements."""

    tensor: Tensor
    subscripts: tuple[Affine, ...]
    value: ex.Expr
    """If it is an f32 and the tensor is narrower, it is rounded only after the last update."""
    initial: ex.Expr
    """What the element holds before its first update."""
    is_stored: bool = True
    """If not, the tensor is no output, and only the other updates see its elements."""

    @property
    def element(self) -> ex.Read:
        """In any `value` of the nest, this stands for what the element holds so far."""
        return ex.Read(self.tensor.name, self.subscripts, type=self.tensor.element)


@dataclass(frozen=True)
class LoopNest:
    extents: Mapping[str, Affine]
    """Each index, the outermost first, runs from 0 up to its extent."""
    inputs: tuple[Tensor, ...]
    updates: tuple[Update, ...]
    symbols: tuple[str, ...] = ()
    location: Location | None = None
    requirements: tuple[Affine, ...] = ()
    """Forms in the sizes. The reads stay inside their tensors if none is negative."""

    @property
    def roots(self) -> list[ex.Expr]:
        return [part for update in self.updates for part in (update.value, update.initial)]

    def with_roots(self, change: Callable[[ex.Expr], ex.Expr]) -> LoopNest:
        updates = (replace(u, value=change(u.value), initial=change(u.initial)) for u in self.updates)
        return replace(self, updates=tuple(updates))


def uniform_system(nest: LoopNest) -> System:
    return _Construction(nest).system()


class _Construction:
    def __init__(self, nest: LoopNest) -> None:
        self._nest = nest
        self._outputs = tuple(update.tensor for update in nest.updates if update.is_stored)
        tensors = (*nest.inputs, *(update.tensor for update in nest.updates))
        self._taken = {*nest.extents, *nest.symbols, *(tensor.name for tensor in tensors)}
        self._extents = dict(nest.extents) or {self._fresh("i"): Affine.of(1)}
        self._indices = tuple(self._extents)
        self._definitions: list[Definition] = []
        self._delivered: dict[ex.Expr, ex.Expr] = {}

    def system(self) -> System:
        nest = self._nest
        used = set(ex.reads(*(update.value for update in nest.updates)))
        chained = [u for u in nest.updates if u.element in used and self._reduced(u)]
        initial = {u.element: u.initial for u in nest.updates if u not in chained}
        values = [_replaced(update.value, initial) for update in nest.updates]
        running = {update.element for update in chained}
        for operand in dict.fromkeys(each for value in values for each in _operands(value, running, set())):
            self._delivered[operand] = self._deliver(operand)
        results = [self._variable_for(update.tensor.name) for update in nest.updates]
        for update, result in zip(nest.updates, results, strict=True):
            if update in chained:
                self._delivered[update.element] = self._chain(update, result)
        for update, result, value in zip(nest.updates, results, values, strict=True):
            body = self._in_taps(widened(value))
            self._define("equation", result, {}, body)
            if update.is_stored:
                self._collect(update, self._tap(result, {}, body.type))
        kinds = ("equation", "input", "output")
        return System(
            self._indices,
            dict.fromkeys(nest.symbols),
            Domain.box(variables(self._indices), self._extents.values()),
            nest.inputs,
            self._outputs,
            tuple(sorted(self._definitions, key=lambda definition: kinds.index(definition.kind))),
            location=nest.location,
        )

    def _in_taps(self, value: ex.Expr) -> ex.Expr:
        """A variable holds a narrow element already widened."""
        done = {operand: ex.convert(tap, operand.type) for operand, tap in self._delivered.items()}
        done |= {widened(operand): tap for operand, tap in self._delivered.items()}

        def visit(node: ex.Expr) -> ex.Expr:
            if node not in done:
                done[node] = node.with_children(tuple(map(visit, node.children)))
            return done[node]

        return visit(value)

    def _deliver(self, operand: ex.Expr) -> ex.Tap:
        """Bring the value of `operand` to every point."""
        name, body = self._variable_for(ex.reads(operand)[-1].source), widened(operand)
        subscripts = operand.indices if isinstance(operand, ex.Read) else variables(operand.names)
        step = next(self._reuse(subscripts), {})
        tap = self._tap(name, {index: -distance for index, distance in step.items()}, body.type)
        if not step:
            self._define("input", name, {}, body)
            return tap
        self._define("equation", name, {}, tap)
        # The points one step before the domain, as a slab outside each side that the pipeline enters by.
        rest = {index: (Affine.of(-d), self._last(index) - d) for index, d in step.items()}
        for index, distance in step.items():
            last = self._last(index)
            slab = (Affine.of(-distance), Affine.of(-1)) if distance > 0 else (last + 1, last - distance)
            self._define("input", name, {**rest, index: slab}, body, index if abs(distance) == 1 else None)
            # Where a loop is empty, the slab would read what no point needs.
            running = (Constraint(self._last(each)) for each in step if not _is_positive(self._extents[each]))
            face = self._definitions.pop()
            self._definitions.append(replace(face, domain=face.domain & Domain.where(*running)))
            rest[index] = (Affine(), last - distance) if distance > 0 else (Affine.of(-distance), last)
        return tap

    def _reuse(self, subscripts: Sequence[Affine]) -> Iterator[Step]:
        """Steps that lead to the same element: along an index, or along a sliding window's diagonal."""
        used = {name for subscript in subscripts for name in subscript.names}
        reduced = {index for update in self._nest.updates for index in self._reduced(update)}
        unused = (index for index in reversed(self._indices) if index not in used and self._fits(index, 1))
        yield from ({index: 1} for index in sorted(unused, key=lambda index: index in reduced))
        linear = [i for i in self._indices if i in used and not any(s.divides(i) for s in subscripts)]
        for outer, inner in combinations(linear, 2):
            pairs = [(s.coefficient(outer), s.coefficient(inner)) for s in subscripts]
            a, b = next(pair for pair in pairs if any(pair))
            forward, across = level_step(a, b)
            is_reuse = a and b and all(x * forward + y * across == 0 for x, y in pairs)
            if is_reuse and self._fits(outer, forward) and self._fits(inner, across):
                yield {outer: forward, inner: across}

    def _fits(self, index: str, distance: int) -> bool:
        extent = self._extents[index]
        return abs(distance) < extent.constant if extent.is_constant else abs(distance) == 1

    def _reduced(self, update: Update) -> list[str]:
        return [index for index in self._indices if index not in update.element.names]

    def _chain(self, update: Update, result: str) -> ex.Tap:
        """The tap that gives what the element holds so far."""
        reduced, element = self._reduced(update), ex.computed_as(update.tensor.element)
        axes = [index for index in reduced if self._fits(index, 1)] or reduced[-1:]
        seed = widened(update.initial)
        if len(axes) == 1:
            self._define("input", result, {axes[0]: (-1, -1)}, seed, axes[0])
            return self._tap(result, {axes[0]: -1}, element)
        # Like an odometer: where the inner axes are at 0, the value comes from the end of the previous row.
        so_far, source = self._fresh(f"{result}_so_far"), result
        to_end: dict[str, int] = {}
        inner: dict[str, tuple[int, int]] = {}
        for axis in reversed(axes):
            last = self._last(axis)
            previous = self._tap(source, {**to_end, axis: -1}, element)
            self._define("equation", so_far, {**inner, axis: (1, last)}, previous)
            if last.is_constant:
                to_end[axis] = last.constant
            elif axis != axes[0]:
                # A tap cannot jump by a symbolic distance, so the end of the row travels back to its start.
                back = self._fresh(f"{result}_end_{axis}")
                end, following = self._tap(source, to_end, element), self._tap(back, {axis: 1}, element)
                self._define("equation", back, {**inner, axis: (last, last)}, end)
                self._define("equation", back, {**inner, axis: (0, last - 1)}, following)
                source, to_end = back, {}
            inner[axis] = (0, 0)
        self._define("equation", so_far, inner, self._tap(so_far, {axes[0]: -1}, element))
        self._define("input", so_far, {**inner, axes[0]: (-1, -1)}, seed, axes[0])
        return self._tap(so_far, {}, element)

    def _collect(self, update: Update, result: ex.Tap) -> None:
        ends = {index: (self._last(index), self._last(index)) for index in self._reduced(update)}
        plane = next((index for index in ends if self._fits(index, 1)), next(reversed(ends), None))
        body = ex.convert(result, update.tensor.element)
        self._define("output", update.tensor.name, ends, body, plane, update.subscripts)
        # A loop that is empty at some sizes leaves the initial values.
        face = self._definitions.pop()
        for index in (index for index in ends if not _is_positive(self._extents[index])):
            is_empty = Domain.where(Constraint(-self._extents[index]))
            points = face.domain & is_empty & Domain.where(*([face.plane] if face.plane else []))
            initial = ex.convert(update.initial, update.tensor.element)
            self._definitions.append(replace(face, domain=points, plane=None, body=initial))
            face = replace(face, domain=face.domain & Domain.where(Constraint(self._last(index))))
        self._definitions.append(face)

    def _define(
        self,
        kind: Kind,
        target: str,
        bounds: Bounds,
        body: ex.Expr,
        plane: str | None = None,
        subscripts: tuple[Affine, ...] = (),
    ) -> None:
        """Indices without `bounds` cover the domain. A face lies where `plane` has its one value."""
        constraints, equality = [], None
        for name in self._indices:
            index, whole = Affine.of(name), (Affine(), self._last(name))
            first, last = map(Affine.of, bounds.get(name, whole))
            sides = [Constraint(index - first), Constraint(last - index)]
            if name == plane:
                equality = Constraint(index - first, is_equality=True)
            elif kind != "equation":
                constraints += sides
            elif name in bounds and first == last:
                constraints.append(Constraint(index - first, is_equality=True))
            else:
                constraints += [
                    s for s, own, old in zip(sides, (first, last), whole, strict=True) if own != old
                ]
        domain, location = Domain.where(*constraints), self._nest.location
        self._definitions.append(
            Definition(kind, target, self._indices, domain, body, subscripts, equality, location=location)
        )

    def _tap(self, variable: str, offset: Step, element: str) -> ex.Tap:
        point = tuple(Affine.of(index) + offset.get(index, 0) for index in self._indices)
        return ex.Tap(variable, point, self._nest.location, type=element)

    def _last(self, index: str) -> Affine:
        return self._extents[index] - 1

    def _variable_for(self, tensor: str) -> str:
        names = (tensor.lower(), *ascii_lowercase)
        return self._fresh(next((name for name in names if name not in self._taken), "v"))

    def _fresh(self, wanted: str) -> str:
        self._taken.add(name := fresh_name(wanted, self._taken))
        return name


def _operands(node: ex.Expr, running: set[ex.Read], seen: set[ex.Expr]) -> Iterator[ex.Expr]:
    """What enters by a face. A read that is guarded, or is part of a lookup, enters with all of that."""
    if node in seen or node in running:
        return
    seen.add(node)
    if isinstance(node, ex.Read | ex.If | ex.Lookup) and running.isdisjoint(reads := ex.reads(node)):
        yield from [node] if reads else []
    elif isinstance(node, ex.Lookup):
        raise SureError("a subscript depends on the result so far")
    else:
        for child in node.children:
            yield from _operands(child, running, seen)


def _is_positive(extent: Affine) -> bool:
    """Whether it is plain that `extent` is at least 1 at all sizes."""

    def grows(form: Affine) -> bool:
        return all(
            factor > 0 and (isinstance(atom, str) or (not atom.remainder and grows(atom.numerator)))
            for atom, factor in form.terms
        )

    return grows(extent) and bool(extent.evaluate(dict.fromkeys(extent.names, 1)) >= 1)


def _replaced(root: ex.Expr, values: Mapping[ex.Read, ex.Expr]) -> ex.Expr:
    return ex.rewrite(root, lambda node: values.get(node, node) if isinstance(node, ex.Read) else node)


def widened(value: ex.Expr) -> ex.Expr:
    """`value` in the type that arithmetic on it has."""
    if isinstance(value, ex.Apply) and value.op == "convert" and isinstance(value.operands[0], ex.Const):
        number = value.operands[0].value
        if value.type != ex.computed_as(value.type) and holds_exactly(value.type, number):
            return value.operands[0]
    return ex.convert(value, ex.computed_as(value.type))


def holds_exactly(element: str, number: float) -> bool:
    if not ex.is_float(element):
        return ex.holds_integer(element, number)
    with np.errstate(over="ignore"):
        return float(numpy_dtype(element).type(number)) == number
