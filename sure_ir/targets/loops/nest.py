"""The loops of a planned system, as a plain tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import islpy as isl

from sure_ir.analysis.dependences import Dataflow, effort
from sure_ir.analysis.planning.memory import Memory
from sure_ir.analysis.sets import EffortError, Forms, bounded
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.loops.ast_expressions import Cases, Expressions, jointly, operands
from sure_ir.targets.loops.schedule_tree import (
    boxes_around,
    has_symbolic_tiles,
    row_at,
    scanned_points,
    schedule_tree,
)

_EXACT_TILE_OPERATIONS, _LEAST_DEFINITIONS = 200_000, 5
"""isl's budget for each definition, after which tiles over symbolic sizes scan boxes under guards."""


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
    with effort("generate loops for", system):
        flow, memory = Dataflow(system), Memory(system)
        scanned = {
            member: scanned_points(flow, member)
            for member, definition in enumerate(system.definitions)
            if not flow.points[member].is_empty() and not memory.is_idle(flow.polyhedra, definition)
        }
        if tiled := [member for member in scanned if has_symbolic_tiles(flow, member)]:
            # Exact bounds of tiles can have a case for each way in which the sizes compare.
            operations = _EXACT_TILE_OPERATIONS * max(len(scanned), _LEAST_DEFINITIONS)
            with suppress(EffortError), bounded("bound its tiles", operations=operations):
                return _scan(system, flow, scanned)
            scanned |= {member: boxes_around(scanned[member]) for member in tiled}
        return _scan(system, flow, scanned) if scanned else ()


def _scan(system: System, flow: Dataflow, scanned: Mapping[int, isl.Set]) -> Nest:
    tree = isl.AstBuild.from_context(flow.polyhedra.context).node_from_schedule(schedule_tree(flow, scanned))
    nest = _convert(system, tree, {f"p{n}": Affine.of(name) for n, name in enumerate(system.symbols)}, None)
    conditions = {
        id(definition): flow.polyhedra.domain(flow.points[member], definition.indices, points)
        for member, points in scanned.items()
        for definition in [system.definitions[member]]
        if points is not flow.points[member]
    }
    return tuple(_guarded(node, conditions) for node in nest)


def _guarded(node: Node, conditions: Mapping[int, Domain]) -> Node:
    """With a guard around the statements of each definition whose `id` has a condition."""

    def each(nest: Nest) -> Nest:
        return tuple(_guarded(inner, conditions) for inner in nest)

    if isinstance(node, Loop):
        return replace(node, body=each(node.body))
    if isinstance(node, Guard):
        return replace(node, then=each(node.then), otherwise=each(node.otherwise))
    condition = conditions.get(id(node.definition))
    return Guard(condition.substitute(node.definition.at(node.point)), (node,)) if condition else node


def statements(nest: Nest) -> Iterator[Statement]:
    for node in nest:
        if isinstance(node, Statement):
            yield node
        else:
            yield from statements(node.body if isinstance(node, Loop) else node.then + node.otherwise)


def _convert(system: System, node: isl.AstNode, names: Mapping[str, Affine], position: int | None) -> Nest:
    """`names` gives the value of each of isl's iterators and parameters, and `position` says which part of
    the orders the next loop runs through. It is None for a loop that isl adds of its own accord."""
    kind, expressions = _kind(node), Expressions(names, system.location)
    if kind == "for_":
        return _loop(system, node, names, position)
    if kind == "user":
        definition = system.definitions[_member(node)]
        point = map(expressions.cases, operands(node.user_get_expr())[1:])
        return _by_cases(list(point), lambda forms: (Statement(definition, forms),))
    if kind == "mark":
        position = int(node.mark_get_id().get_name())
    parts = [_convert(system, child, names, position) for child in _children(node)]
    if kind == "if_":
        return (Guard(expressions.condition(node.if_get_cond()), *parts),)
    return tuple(converted for part in parts for converted in part)


def _loop(system: System, node: isl.AstNode, names: Mapping[str, Affine], position: int | None) -> Nest:
    definitions = [system.definitions[member] for member in _members(node)]
    wanted, is_reversed = _label([] if position is None else [(d, row_at(d, position)) for d in definitions])
    name = fresh_name(wanted, frozenset().union(*(value.names for value in names.values())))
    iterator = node.for_get_iterator().get_id().get_name()
    step = node.for_get_inc().get_val().to_python()
    is_parallel = all(position in definition.parallel for definition in definitions)
    starts, stops = Expressions(names, system.location).bounds(node)

    def build(bounds: Forms) -> Nest:
        # A backward loop counts up from 0, where isl has it count up to 0.
        origin = bounds[0] if is_reversed and len(starts) == 1 else Affine()
        shifted = tuple(bound - origin for bound in bounds)
        body = _convert(system, node.for_get_body(), {**names, iterator: Affine.of(name) + origin}, None)
        return (Loop(name, shifted[: len(starts)], shifted[len(starts) :], step, is_parallel, body),)

    return _by_cases(starts + stops, build)


def _by_cases(values: Sequence[Cases], build: Callable[[Forms], Nest]) -> Nest:
    """What `build` makes of the forms of `values`, under a guard for each case if there are several."""
    nest: Nest = ()
    for cases in product(*values):
        condition = reduce(jointly, (condition for condition, _ in cases), Domain())
        if condition.pieces:
            built = build(tuple(form for _, form in cases))
            nest += built if condition.is_universe else (Guard(condition, built),)
    return nest


def _label(rows: Sequence[tuple[Definition, Affine]]) -> tuple[str, bool]:
    """A name for the loop of these rows, and whether it runs an index backward."""
    moving = [(definition, row) for definition, row in rows if not row.names.isdisjoint(definition.indices)]
    if not moving:
        return "phase", False
    definition, row = max(moving, key=lambda pair: _loop_count(pair[0]))
    terms = [(atom, c) for atom, c in row.terms if not isinstance(atom, str) or atom in definition.indices]
    atom, factor = terms[0]
    if len(terms) > 1:
        return "time" if definition.time and row in definition.time else "wave", False
    if isinstance(atom, str):
        return (f"{atom}_back", True) if factor < 0 else (atom, False)
    inner, _ = _label([(definition, Affine(atom.numerator.terms[:1]))])
    return f"{inner}_{'part' if atom.remainder else 'tile'}", False


def _loop_count(definition: Definition) -> int:
    return len(definition.indices) - sum(c.is_equality for c in definition.domain.constraints())


def _kind(node: isl.AstNode) -> str:
    return isl.ast_node_type(node.get_type()).name


def _children(node: isl.AstNode) -> list[isl.AstNode]:
    kind = _kind(node)
    if kind == "for_":
        return [node.for_get_body()]
    if kind == "if_":
        return [node.if_get_then_node(), *([node.if_get_else_node()] if node.if_has_else_node() else [])]
    if kind == "mark":
        return [node.mark_get_node()]
    children = node.block_get_children()
    return [children.get_at(n) for n in range(len(children))]


def _member(call: isl.AstNode) -> int:
    return int(call.user_get_expr().get_op_arg(0).get_id().get_name()[1:])


def _members(node: isl.AstNode) -> Iterator[int]:
    if _kind(node) == "user":
        yield _member(node)
    else:
        for child in _children(node):
            yield from _members(child)
