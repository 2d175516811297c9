"""Two indices, or two axes of a sum, that every access walks through together become one long one.

A short last dimension then no longer decides how full the vectors are. Arrays are seen through views with
those two dimensions collapsed. Points and steps keep their order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine


@dataclass(frozen=True)
class _Pair:
    """`inner` runs from `first` over `length` values. It comes to stand for both names."""

    outer: str
    inner: str
    first: int
    length: int

    def position(self, machine: Machine, read: ex.Read) -> int | None:
        """That of the outer subscript, if the read walks through two whole dimensions."""
        array = machine.arrays[read.source]
        places = [
            n for n, form in enumerate(read.indices) if not form.names.isdisjoint((self.outer, self.inner))
        ]
        if len(places) != 2 or places[1] != places[0] + 1 or array.wrapped:
            return None
        outer, inner = read.indices[places[0] : places[0] + 2]
        is_whole = inner == Affine.of(self.inner) - self.first and array.extents[places[1]] == Affine.of(
            self.length
        )
        is_plain = (outer - Affine.of(self.outer)).names.isdisjoint((self.outer, self.inner))
        return places[0] if is_whole and is_plain else None

    def fits(self, machine: Machine, *roots: ex.Expr) -> bool:
        """Whether the names enter only through such reads."""
        names = {self.outer, self.inner}
        for node in (node for node in ex.walk(*roots) if not node.names.isdisjoint(names)):
            if isinstance(node, ex.Read):
                fits = self.position(machine, node) is not None
            elif isinstance(node, ex.Reduce):
                fits = names.isdisjoint((node.axis, *node.bound_names))
            elif isinstance(node, ex.If):
                fits = names.isdisjoint(node.condition.names)
            else:
                fits = isinstance(node, ex.Apply)
            if not fits:
                return False
        return not any(isinstance(node, ex.Reduce) and node.axis in names for node in ex.walk(*roots))

    def merged(self, machine: Machine, root: ex.Expr) -> ex.Expr:
        def viewed(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Read) or (n := self.position(machine, node)) is None:
                return node
            flat = (node.indices[n] - Affine.of(self.outer)) * self.length + Affine.of(self.inner)
            indices = (*node.indices[:n], flat, *node.indices[n + 2 :])
            return replace(node, source=machine.collapsed(node.source, n), indices=indices)

        return ex.rewrite(root, viewed)


def with_merged_indices(machine: Machine, definition: Definition) -> Definition:
    """`definition` must be convex. Its views are valid until the end of the current block."""
    body = ex.rewrite(definition.body, lambda node: _with_merged_axes(machine, node, definition.indices))
    definition = replace(definition, body=body)
    while True:
        written = ex.Read(definition.target, definition.subscripts, type=body.type)
        pairs = (p for p in _pairs(machine, definition) if p.position(machine, written) is not None)
        if (pair := next((p for p in pairs if p.fits(machine, definition.body)), None)) is None:
            return definition
        target = pair.merged(machine, written)
        assert isinstance(target, ex.Read)
        definition = replace(
            definition,
            target=target.source,
            subscripts=target.indices,
            indices=tuple(name for name in definition.indices if name != pair.outer),
            domain=Domain.where(*_merged_constraints(definition.domain, pair)),
            body=pair.merged(machine, definition.body),
        )


def _pairs(machine: Machine, definition: Definition) -> Iterator[_Pair]:
    """Those whose ranges depend on no other index."""
    sides = [side for constraint in definition.domain.constraints() for side in constraint.inequalities()]
    own = {name: [side for side in sides if name in side.names] for name in definition.indices}
    free = [
        name
        for name, bounds in own.items()
        if all(
            abs(s.coefficient(name)) == 1 and not s.divides(name) and s.names & own.keys() == {name}
            for s in bounds
        )
    ]
    for outer, inner in permutations(free, 2):
        if all(side.names == {inner} for side in own[inner]):
            first = max(-side.constant for side in own[inner] if side.coefficient(inner) > 0)
            last = min(side.constant for side in own[inner] if side.coefficient(inner) < 0)
            if 0 <= last - first < machine.target.short_extent:
                yield _Pair(outer, inner, first, last + 1 - first)


def _merged_constraints(domain: Domain, pair: _Pair) -> Iterator[Constraint]:
    for constraint in domain.constraints():
        if constraint.value.names.isdisjoint((pair.outer, pair.inner)):
            yield constraint
        for side in constraint.inequalities() if pair.outer in constraint.value.names else ():
            sign, rest = side.coefficient(pair.outer), side.substitute({pair.outer: Affine()})
            yield Constraint(
                Affine.of(pair.inner) * sign + rest * pair.length + (pair.length - 1) * (sign < 0)
            )


def _with_merged_axes(machine: Machine, node: ex.Expr, indices: tuple[str, ...]) -> ex.Expr:
    if not isinstance(node, ex.Reduce) or not isinstance(inner := node.step, ex.Reduce):
        return node
    is_shared = inner.seed == node.accumulator and node.accumulator.free_name not in inner.step.names
    if not is_shared or inner.bound_names or not node.bound_names.isdisjoint(indices) or not inner.trip_count:
        return node
    pair = _Pair(node.axis, inner.axis, max(start.constant for start in inner.starts), inner.trip_count)
    is_distinct = node.axis != inner.axis and inner.axis not in node.names
    if pair.length >= machine.target.short_extent or not is_distinct or not pair.fits(machine, inner.step):
        return node
    starts, stops = (tuple(bound * pair.length for bound in ends) for ends in (node.starts, node.stops))
    step, ordered = pair.merged(machine, inner.step), node.ordered or inner.ordered
    merged = replace(inner, starts=starts, stops=stops, seed=node.seed, step=step, ordered=ordered)
    return _with_merged_axes(machine, merged, indices)
