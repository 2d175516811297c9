"""What a cell does at one point: the equations, with the faces' arithmetic drawn into them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod

import islpy as isl

from sure_ir.analysis.geometry import Geometry, Point, least_point, spell
from sure_ir.analysis.sets import Forms
from sure_ir.analysis.writers import last_writers
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition

RootKey = tuple[str, int | None]


@dataclass(frozen=True, eq=False)
class TableEntry(ex.Expr):
    """The element of a tensor at a row-major position that comes from data."""

    table: str
    size: int
    position: ex.Expr

    def _key(self) -> object:
        return self.table

    @property
    def children(self) -> tuple[ex.Expr, ...]:
        return (self.position,)

    def with_children(self, children: tuple[ex.Expr, ...]) -> ex.Expr:
        return replace(self, position=children[0])


@dataclass(frozen=True, eq=False)
class Root:
    """A variable, or part of an output face, over the system's indices."""

    name: str
    body: ex.Expr
    points: isl.Set
    element: Forms | None = None
    """For an output, what it writes."""
    part: int | None = None
    """For an output, which it is."""

    @property
    def key(self) -> RootKey:
        return self.name, self.part


class CellProgram:
    """For a system whose sizes are all numbers. A tap here reads only computed values."""

    def __init__(self, geometry: Geometry, reread: Collection[str] = (), tile: Forms = ()) -> None:
        """The `input_copies` that are `reread` enter again in each `tile`, which is over the indices."""
        self.geometry, self.system = geometry, geometry.system
        self._reread, self._tile = reread, tile
        self.indices = self.system.indices
        self.locations: dict[ex.Expr, Location | None] = {}
        """Where each operator was written."""
        written = list(self._outputs()) or list(self._first_zeros())
        outputs = [self._pruned(replace(root, part=n)) for n, root in enumerate(written)]
        self.variables: dict[str, Root] = {}
        pending = list(outputs)
        while pending:
            for source in (tap.source for tap in ex.taps(pending.pop().body)):
                if source not in self.variables:
                    self.variables[source] = self._pruned(self._variable(source))
                    pending.append(self.variables[source])
        self.roots = [self.variables[v] for v in geometry.equations if v in self.variables] + outputs
        self.needs = self._needs(self.roots)
        """The points at which each node is evaluated, operands last."""
        self.vectors = {node: self._vector(node) for node in self.needs if isinstance(node, ex.Tap)}
        self.points = reduce(isl.Set.union, (root.points for root in self.roots), self.set(Domain(())))
        self.points = self.points.coalesce()

    def set(self, domain: Domain) -> isl.Set:
        return self.geometry.set(self.indices, domain)

    @cached_property
    def input_copies(self) -> list[str]:
        """The variables that only carry an input, along lines on which it does not change."""
        return [name for name in self.variables if self._is_input_copy(name)]

    def _is_input_copy(self, name: str) -> bool:
        here, definitions = variables(self.indices), self.system.variables[name]
        bodies = [(d.kind, ex.substitute(d.body, d.at(here))) for d in definitions]
        values = {body for kind, body in bodies if kind == "input"}
        if len(values) != 1 or ex.taps(value := values.pop()):
            return False
        return all(
            isinstance(body, ex.Tap)
            and body.source == name
            and ex.substitute(value, dict(zip(self.indices, body.indices, strict=True))) == value
            for kind, body in bodies
            if kind == "equation"
        )

    def _variable(self, name: str) -> Root:
        equations = [d for d in self.system.variables[name] if d.kind == "equation"]
        cases = [self._case(equation, variables(self.indices)) for equation in equations]
        return Root(name, _first_of(cases), self.geometry.equations[name].points)

    def _case(self, definition: Definition, point: Forms) -> tuple[Domain, ex.Expr]:
        at = definition.at(point)
        body = self._expanded(ex.substitute(definition.body, at), definition.location, {})
        return self.system.domain_of(definition).substitute(at), body

    def _outputs(self) -> Iterator[Root]:
        geometry = self.geometry
        for tensor, faces in geometry.by_target("output").items():
            writes = [
                geometry.map(face.definition.indices, face.definition.subscripts).intersect_domain(
                    face.points
                )
                for face in faces
            ]
            for face, points in zip(faces, last_writers(writes), strict=True):
                for where, point in self._homes(face.definition, points):
                    at = face.definition.at(point)
                    element = tuple(form.substitute(at) for form in face.definition.subscripts)
                    yield Root(tensor, self._case(face.definition, point)[1], where, element)

    def _first_zeros(self) -> Iterator[Root]:
        """What no face writes is 0 and is not sent, but an array needs one word with which to finish."""
        origin = self.set(Domain.where(*(Constraint(index, True) for index in variables(self.indices))))
        for tensor in self.system.outputs:
            if tensor.zeroed and all(extent.constant > 0 for extent in tensor.extents):
                zero = ex.convert(ex.constant(0, ex.computed_as(tensor.element)), tensor.element)
                yield Root(tensor.name, zero, origin, (Affine(),) * len(tensor.extents))

    def _homes(self, face: Definition, points: isl.Set) -> list[tuple[isl.Set, Forms]]:
        """An output is computed where its first tap is. Gives those points, with the face's point at each."""
        if points.is_empty():
            return []
        computed = [tap for tap in ex.taps(face.body) if tap.source in self.geometry.equations]
        for home in (*(tap.indices for tap in computed), variables(face.indices)):
            place = self.geometry.map(face.indices, home).intersect_domain(points)
            if place.is_injective():
                break
        offsets = [form - Affine.of(index) for form, index in zip(home, face.indices, strict=True)]
        if all(offset.is_constant for offset in offsets):
            return [
                (place.range(), tuple(i - d for i, d in zip(variables(self.indices), offsets, strict=True)))
            ]
        return self.geometry.polyhedra.pieces(place.reverse(), self.indices)

    def _expanded(self, root: ex.Expr, location: Location | None, keys: Mapping[str, ex.Expr]) -> ex.Expr:
        """`keys` has the values of the axes of the lookups around `root`."""
        done: dict[ex.Expr, ex.Expr] = {}

        def visit(node: ex.Expr) -> ex.Expr:
            if node not in done:
                done[node] = expand(node)
                self.locations.setdefault(done[node], location)
            return done[node]

        def expand(node: ex.Expr) -> ex.Expr:
            match node:
                case ex.Tap():
                    return self._tap(node)
                case ex.Read():
                    return self._read(node, keys)
                case ex.Lookup():
                    node = node.apart_from((*self.indices, *keys))
                    key = visit(node.key)
                    found = self._expanded(node.body, location, {**keys, node.axis: key})
                    low, high = (ex.constant(end, key.type) for end in (0, node.extent.constant))
                    inside = ex.apply("and", ex.apply("ge", key, low), ex.apply("lt", key, high))
                    if node.fill is None:
                        return ex.apply("check", inside, found)
                    return ex.apply("select", inside, found, visit(node.fill))
                case ex.Reduce() if node.trip_count is not None:
                    return visit(ex.unrolled(node))
                case ex.Reduce():
                    hint = "write it as a recurrence, with an index of its own"
                    raise SureError("a cell cannot hold a reduction whose length varies", location, hint)
            return node.with_children(tuple(map(visit, node.children))) if node.children else node

        return visit(root)

    def _tap(self, tap: ex.Tap) -> ex.Expr:
        """An equation hides a face."""
        definitions = self.system.variables[tap.source]
        faces = [self._case(d, tap.indices) for d in definitions if d.kind == "input"]
        computed = (
            self.system.domain_of(d).substitute(d.at(tap.indices)) for d in definitions if d.kind != "input"
        )
        linked = Domain(tuple(piece for domain in computed for piece in domain.pieces))
        if tap.source in self._reread:
            there = dict(zip(self.indices, tap.indices, strict=True))
            moves = (form - form.substitute(there) for form in self._tile)
            linked &= Domain.where(*(Constraint(move, True) for move in moves if move != Affine()))
        return _first_of([(linked, tap), *faces])

    def _read(self, read: ex.Read, keys: Mapping[str, ex.Expr]) -> ex.Expr:
        tensor = self.system.tensors[read.source]
        value = _entry(read, tensor.extents, keys) if read.names & keys.keys() else read
        if tensor.fill is None:
            return value
        fill = ex.convert(ex.constant(tensor.fill, ex.computed_as(read.type)), read.type)
        plain = [n for n, form in enumerate(read.indices) if form.names.isdisjoint(keys)]
        inside = Domain.box([read.indices[n] for n in plain], [tensor.extents[n] for n in plain])
        return ex.choose(inside, value, fill)

    def _needs(self, roots: Sequence[Root]) -> dict[ex.Expr, isl.Set]:
        nothing = self.set(Domain(()))
        needs = dict.fromkeys(reversed(list(ex.walk(*(root.body for root in roots)))), nothing)
        for root in roots:
            needs[root.body] = needs[root.body].union(root.points)
        for node in needs:
            need = needs[node] = needs[node].coalesce()
            shares = self.branches(node, need) if isinstance(node, ex.If) else [need] * len(node.children)
            for child, share in zip(node.children, shares, strict=True):
                needs[child] = needs[child].union(share)
        return needs

    def branches(self, node: ex.If, points: isl.Set) -> Sequence[isl.Set]:
        condition = self.set(node.condition)
        return points.intersect(condition), points.subtract(condition)

    def _pruned(self, root: Root) -> Root:
        """Without the branches that none of its points takes."""
        done: dict[ex.Expr, ex.Expr] = {}
        for node, need in reversed(self._needs([root]).items()):
            children = tuple(done[child] for child in node.children)
            if isinstance(node, ex.If):
                taken = [
                    c
                    for c, share in zip(children, self.branches(node, need), strict=True)
                    if not share.is_empty()
                ]
                children = children if len(taken) == 2 else ((taken or children)[0],) * 2
            done[node] = node.with_children(children) if children else node
            self.locations.setdefault(done[node], self.locations.get(node))
        return replace(root, body=done[root.body])

    def _vector(self, tap: ex.Tap) -> Point:
        read = self.geometry.map(self.indices, tap.indices).intersect_domain(self.needs[tap])
        distances = read.reverse().deltas()
        if not distances.is_singleton():
            near, far = least_point(distances), distances.lexmax().sample_point()
            other = [far.get_coordinate_val(isl.dim_type.set, n) for n in range(len(near))]
            raise SureError(
                f"an output of an array must find its values at fixed distances, but its tap of "
                f"'{tap.source}' reaches back by {spell(near)} at one point and by {spell(other)} at another",
                tap.location,
                "give the value a variable of its own in the system, and let --uniformize pipe the tap",
            )
        return least_point(distances)


def _first_of(cases: Sequence[tuple[Domain, ex.Expr]]) -> ex.Expr:
    """The value of the first case that holds. One of them does."""
    value = cases[-1][1]
    for condition, then in reversed(cases[:-1]):
        value = ex.choose(condition, then, value)
    return value


def _entry(read: ex.Read, extents: Forms, keys: Mapping[str, ex.Expr]) -> ex.Expr:
    place = Affine()
    for form, extent in zip(read.indices, extents, strict=True):
        place = place * extent.constant + form
    position: ex.Expr = ex.IndexValue(place.substitute(dict.fromkeys(keys, Affine())), type="i32")
    for axis, key in keys.items():
        term = ex.apply("mul", ex.convert(key, "i32"), ex.constant(place.coefficient(axis), "i32"))
        position = ex.apply("add", position, term)
    return TableEntry(read.source, prod(extent.constant for extent in extents), position, type=read.type)
