"""The reads of tensors in equations, as variables that enter at a face and travel through the domain."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.geometry import Point
from sure_ir.analysis.pipelining import Family
from sure_ir.analysis.pipelining.inlets import one_tau_serves, planes_beyond
from sure_ir.analysis.pipelining.pipes import lines
from sure_ir.analysis.sets import Forms
from sure_ir.analysis.short_form.extraction import is_affine_at
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.model import Definition, Kind, System
from sure_ir.passes.uniformize.short_form.faces import faces_at

_LINES_TRIED = 12


@dataclass
class _Operand:
    """An element of a tensor, in the type in which equations use it, and the points that do."""

    value: ex.Expr
    points: isl.Set

    @property
    def read(self) -> ex.Read:
        return ex.reads(self.value)[0]


def with_flows(family: Family, name_for: Callable[[str], str]) -> System:
    """An element travels along a line of points that would all read it. Any other enters where it is read."""
    system, flows = family.system, _Flows(family, name_for)
    equations = system.of_kind("equation")
    operands: list[_Operand] = []
    uses: dict[tuple[Definition, ex.Expr], _Operand] = {}
    for equation in sorted(equations, key=lambda e: len(family.equalities(family.points(e)))):
        place = Place(family.polyhedra, family.indices, family.points(equation))
        for value in dict.fromkeys(_operands(equation.body, place)):
            carried = ex.convert(value, ex.computed_as(value.type))
            operand = next((known for known in operands if place.agree(known.value, carried)), None)
            if operand is None:
                operands.append(operand := _Operand(carried, place.points))
            operand.points = operand.points.union(place.points).coalesce()
            uses[equation, value] = operand
    order = list(system.tensors)
    operands.sort(key=lambda operand: order.index(operand.read.source))
    taps = {operand.value: flows.tap_for(operand, operands) for operand in operands}

    def rewired(equation: Definition) -> Definition:
        done: dict[ex.Expr, ex.Expr] = {}

        def visit(node: ex.Expr) -> ex.Expr:
            if node not in done:
                operand = uses.get((equation, node))
                done[node] = (
                    ex.convert(taps[operand.value], node.type)
                    if operand
                    else node.with_children(tuple(map(visit, node.children)))
                )
            return done[node]

        return replace(equation, body=visit(equation.body))

    def first_read(face: Definition) -> int:
        return max((order.index(read.source) for read in ex.reads(face.body)), default=len(order))

    faces = sorted([*flows.faces(), *system.of_kind("input")], key=first_read)
    return system.with_definitions(
        [*faces, *flows.copies, *map(rewired, equations), *system.of_kind("output")]
    )


def is_operand(node: ex.Expr) -> bool:
    """Whether it is a read, perhaps converted, or one whose subscripts wrap round a symbolic size."""
    if isinstance(node, ex.Lookup):
        return not any(isinstance(part, ex.Access) for part in ex.walk(node.key)) and is_operand(node.body)
    if isinstance(node, ex.If):
        return all(map(is_operand, node.children))
    if isinstance(node, ex.Apply) and node.op == "select" and isinstance(node.operands[0], ex.Read):
        return node == ex.convert(node.operands[0], node.type)
    is_conversion = isinstance(node, ex.Apply) and node.op == "convert"
    return isinstance(node, ex.Read) or (is_conversion and is_operand(node.children[0]))


def _operands(body: ex.Expr, place: Place) -> Iterator[ex.Expr]:
    """The table of a lookup stays where it is read: only the key travels."""
    seen, pending = set(), [body]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        can_travel = is_operand(node) and is_affine_at(node.names, place)
        if can_travel and (node.type in ex.COMPUTED or isinstance(node, ex.Read | ex.Lookup)):
            yield node
        else:
            pending += reversed(node.children)


class _Flows:
    def __init__(self, family: Family, name_for: Callable[[str], str]) -> None:
        self._family = family
        self._name_for = name_for
        self.copies: list[Definition] = []
        self._inlets: list[Definition] = []
        self._regions: dict[ex.Expr, tuple[str, isl.Set]] = {}
        bodies = (equation.body for equation in family.system.of_kind("equation"))
        self._targets = [tap.indices for tap in ex.taps(*bodies)]
        if not one_tau_serves(family, self._targets):
            # An offset can make up for a tap of another variable, but not for a recurrence.
            equations = family.system.of_kind("equation")
            self._targets = [
                tap.indices for e in equations for tap in ex.taps(e.body) if tap.source == e.target
            ]

    def faces(self) -> Iterator[Definition]:
        yield from self._inlets
        for value, (name, points) in self._regions.items():
            yield from faces_at(self._family, self._definition("input", name, value), points, [])

    def tap_for(self, operand: _Operand, others: list[_Operand]) -> ex.Tap:
        family = self._family
        for back in self._ways_back(operand):
            inside = family.swept(operand.points, back).intersect(family.domain).coalesce()
            outside = inside.apply(family.function(family.moved(back))).subtract(inside)
            if not self._is_in_range(operand.read, outside):
                continue
            name = self._name_for(operand.read.source)
            tap = ex.Tap(name, family.moved(back), operand.read.location, type=operand.value.type)
            self._targets.append(tap.indices)
            copy = self._definition("equation", name, tap)
            self.copies += [replace(copy, domain=part) for part in family.convex_parts(inside, family.domain)]
            face = self._definition("input", name, operand.value)
            self._inlets += faces_at(family, face, outside, list(planes_beyond(family, back)))
            return tap
        # The reads of a stencil share one region.
        value, target = self._centred(operand)
        if sum(self._centred(other)[0] == value for other in others) < 2:
            value, target = operand.value, family.here
        points = operand.points.apply(family.function(target))
        name, known = self._regions.get(value) or (self._name_for(operand.read.source), points)
        self._regions[value] = name, known.union(points).coalesce()
        return ex.Tap(name, target, operand.read.location, type=value.type)

    def _definition(self, kind: Kind, name: str, body: ex.Expr) -> Definition:
        location = next(node.location for node in ex.walk(body) if isinstance(node, ex.Access))
        return Definition(kind, name, self._family.indices, Domain(), body, location=location)

    def _ways_back(self, operand: _Operand) -> list[Point]:
        """Steps against the flow. Those along which points share the element come first."""
        family, subscripts = self._family, operand.read.indices
        if any(isinstance(node, ex.Lookup) for node in ex.walk(operand.value)):
            return []
        found = lines(family, operand.points, subscripts, range(len(family.indices)))

        def is_shared(line: Point) -> bool:
            neighbours = operand.points.apply(family.function(family.moved(line)))
            return not family.is_empty(neighbours.intersect(operand.points))

        steady = [
            line for line, carried in found if family.composed(subscripts, family.moved(line)) == subscripts
        ]
        steady = sorted(steady[:_LINES_TRIED], key=lambda line: not is_shared(line))
        ways = [way for line in steady for way in (tuple(-entry for entry in line), line)]
        best = next(
            (way for way in ways if one_tau_serves(family, [*self._targets, family.moved(way)])), None
        )
        return [best, *ways] if best else ways

    def _is_in_range(self, read: ex.Read, points: isl.Set) -> bool:
        tensor = self._family.system.tensors[read.source]
        inside = self._family.set(self._family.indices, Domain.box(read.indices, tensor.extents))
        return tensor.fill is not None or self._family.is_subset(points, inside)

    def _centred(self, operand: _Operand) -> tuple[ex.Expr, Forms]:
        """The value without its constant offsets, and the point at which that is the operand."""
        offsets = {
            name: form.constant
            for form in operand.read.indices
            if (name := (form - form.constant).name) in self._family.indices
        }
        here = dict(zip(self._family.indices, self._family.here, strict=True))
        back = {name: index - offsets.get(name, 0) for name, index in here.items()}
        target: list[Affine] = [index + offsets.get(name, 0) for name, index in here.items()]
        return ex.substitute(operand.value, back), tuple(target)
