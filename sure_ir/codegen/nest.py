"""The loops of a planned system, as a plain tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby, product

import islpy as isl

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.planning.memory import Memory
from sure_ir.analysis.sets import IN, Forms, bounded
from sure_ir.codegen.ast_expressions import Cases, Expressions, operands
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Definition, System


@dataclass(frozen=True)
class Loop:
    """Runs `body` for `name` from max(starts) up to min(stops), excluded. No enclosing loop has that name."""

    name: str
    starts: Forms
    stops: Forms
    step: int
    parallel: bool
    body: tuple[Node, ...]


@dataclass(frozen=True)
class Guard:
    condition: Domain
    then: tuple[Node, ...]
    otherwise: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Statement:
    """Computes one point of a definition, given in terms of the loops around it."""

    definition: Definition
    point: Forms


Node = Loop | Guard | Statement
Nest = tuple[Node, ...]


def loop_nest(system: System) -> Nest:
    """Loops that run each point in its order. Definitions that copy a cell onto itself are left out."""
    with bounded("generate loops for", system.location):
        return _Generator(system).nest()


def statements(nest: Nest) -> Iterator[Statement]:
    for node in nest:
        if isinstance(node, Statement):
            yield node
        else:
            yield from statements(node.body if isinstance(node, Loop) else node.then + node.otherwise)


class _Generator:
    def __init__(self, system: System) -> None:
        self._system = system
        self._flow = Dataflow(system)
        self._length = max((len(definition.order or ()) for definition in system.definitions), default=0)
        self._bands: list[list[int]] = [[] for _ in system.definitions]
        """For each definition, the position in its order of the loop at each depth."""

    def nest(self) -> Nest:
        flow, memory = self._flow, Memory(self._system)
        members = [
            position
            for position, definition in enumerate(flow.definitions)
            if not flow.points[position].is_empty() and not memory.is_idle(flow.polyhedra, definition)
        ]
        if not members:
            return ()
        tree = isl.AstBuild.from_context(flow.polyhedra.context).node_from_schedule(
            self._schedule(members, 0)
        )
        return self._convert(tree, {f"p{n}": Affine.of(name) for n, name in enumerate(self._system.symbols)})

    def _row(self, member: int, position: int) -> Affine:
        order = self._system.definitions[member].order or ()
        return order[position] if position < len(order) else Affine()

    def _schedule(self, members: Sequence[int], position: int) -> isl.Schedule:
        if position == self._length:
            sets = (self._flow.points[member].set_tuple_name(f"S{member}") for member in members)
            return _in_sequence([isl.Schedule.from_domain(isl.UnionSet.from_set(points)) for points in sets])
        rows = {member: self._row(member, position) for member in members}
        if all(row.is_constant for row in rows.values()):
            groups = groupby(sorted(members, key=lambda member: rows[member].constant), rows.__getitem__)
            return _in_sequence([self._schedule(list(group), position + 1) for _, group in groups])
        for member in members:
            self._bands[member].append(position)
        maps = (self._flow.map(m, (row,)).set_tuple_name(IN, f"S{m}") for m, row in rows.items())
        band = isl.MultiUnionPwAff.from_union_map(
            reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, maps))
        )
        return self._schedule(members, position + 1).insert_partial_schedule(band)

    def _convert(self, node: isl.AstNode, names: Mapping[str, Affine]) -> Nest:
        """`names` gives the value of each of isl's iterators and parameters."""
        kind, expressions = node.get_type(), Expressions(names)
        if kind == isl.ast_node_type.for_:
            return self._loop(node, names)
        if kind == isl.ast_node_type.user:
            definition = self._system.definitions[_member(node)]
            point = map(expressions.cases, operands(node.user_get_expr())[1:])
            return _by_cases(list(point), lambda forms: (Statement(definition, forms),))
        parts = [self._convert(child, names) for child in _children(node)]
        if kind == isl.ast_node_type.if_:
            return (Guard(expressions.condition(node.if_get_cond()), *parts),)
        return tuple(converted for part in parts for converted in part)

    def _loop(self, node: isl.AstNode, names: Mapping[str, Affine]) -> Nest:
        iterator = node.for_get_iterator().get_id().get_name()
        members = list(_members(node))
        position = self._bands[members[0]][int(iterator[1:])]
        definitions = [self._system.definitions[member] for member in members]
        rows = [
            (definition, self._row(m, position)) for definition, m in zip(definitions, members, strict=True)
        ]
        wanted, is_reversed = _label(rows)
        name = fresh_name(wanted, frozenset().union(*(value.names for value in names.values())))
        step = node.for_get_inc().get_val().to_python()
        is_parallel = all(position in definition.parallel for definition in definitions)
        starts, stops = Expressions(names).bounds(node)

        def build(bounds: Forms) -> Nest:
            # A backward loop counts up from 0, where isl has it count up to 0.
            origin = bounds[0] if is_reversed and len(starts) == 1 else Affine()
            shifted = tuple(bound - origin for bound in bounds)
            body = self._convert(node.for_get_body(), {**names, iterator: Affine.of(name) + origin})
            return (Loop(name, shifted[: len(starts)], shifted[len(starts) :], step, is_parallel, body),)

        return _by_cases(starts + stops, build)


def _in_sequence(parts: Sequence[isl.Schedule]) -> isl.Schedule:
    middle = len(parts) // 2
    return _in_sequence(parts[:middle]).sequence(_in_sequence(parts[middle:])) if middle else parts[0]


def _by_cases(values: Sequence[Cases], build: Callable[[Forms], Nest]) -> Nest:
    """What `build` makes of the forms of `values`, under a guard for each case if there are several."""
    nest: Nest = ()
    for cases in product(*values):
        condition = reduce(Domain.__and__, (condition for condition, _ in cases), Domain())
        built = build(tuple(form for _, form in cases))
        nest += built if condition.is_universe else (Guard(condition, built),)
    return nest


def _label(rows: Sequence[tuple[Definition, Affine]]) -> tuple[str, bool]:
    """A name for the loop of these rows, and whether it runs an index backward."""
    moving = [(definition, row) for definition, row in rows if not row.names.isdisjoint(definition.indices)]
    if not moving:
        return "phase", False
    equalities = {id(d): sum(c.is_equality for c in d.domain.constraints()) for d, _ in moving}
    definition, row = max(moving, key=lambda pair: len(pair[0].indices) - equalities[id(pair[0])])
    terms = [(atom, c) for atom, c in row.terms if not isinstance(atom, str) or atom in definition.indices]
    atom, factor = terms[0]
    if len(terms) > 1:
        return "time" if definition.time and row in definition.time else "wave", False
    if isinstance(atom, str):
        return (f"{atom}_back", True) if factor < 0 else (atom, False)
    inner, _ = _label([(definition, Affine(atom.numerator.terms[:1]))])
    return f"{inner}_{'part' if atom.remainder else 'tile'}", False


def _children(node: isl.AstNode) -> list[isl.AstNode]:
    kind = node.get_type()
    if kind == isl.ast_node_type.for_:
        return [node.for_get_body()]
    if kind == isl.ast_node_type.if_:
        return [node.if_get_then_node(), *([node.if_get_else_node()] if node.if_has_else_node() else [])]
    children = node.block_get_children()
    return [children.get_at(n) for n in range(len(children))]


def _member(call: isl.AstNode) -> int:
    return int(call.user_get_expr().get_op_arg(0).get_id().get_name()[1:])


def _members(node: isl.AstNode) -> Iterator[int]:
    if node.get_type() == isl.ast_node_type.user:
        yield _member(node)
    else:
        for child in _children(node):
            yield from _members(child)
