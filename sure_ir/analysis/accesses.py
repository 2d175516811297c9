"""Where the taps and reads of a definition are evaluated, and what they touch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import islpy as isl

from sure_ir.analysis.sets import DIM, IN, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name
from sure_ir.dialects.model import Definition


@dataclass(frozen=True)
class Site:
    """One tap or read, in its place within the body of a definition."""

    access: ex.Access
    indices: tuple[str, ...]
    """The definition's indices, then the axes of the reductions and lookups around the access."""
    points: isl.Set
    """The values of `indices` at which it is evaluated."""
    rank: int
    """How many of `indices` are the definition's own."""
    touched: isl.Map
    """From `points` to the point of the variable, or the element of the tensor."""

    @property
    def relation(self) -> isl.Map:
        """From each point of the definition to all that it touches here."""
        return self.touched.project_out(IN, self.rank, len(self.indices) - self.rank)


def sites(polyhedra: Polyhedra, definition: Definition, points: isl.Set | None = None) -> list[Site]:
    """The accesses of a definition at `points`, by default its own domain. No set or map is named."""
    rank = len(definition.indices)
    if points is None:
        points = polyhedra.set(definition.indices, definition.domain)

    def visit(root: ex.Expr, indices: tuple[str, ...], where: isl.Set) -> Iterator[Site]:
        for node in unconditional(root):
            if isinstance(node, ex.Access):
                touched = polyhedra.map(indices, node.indices).intersect_domain(where)
                yield Site(node, indices, where, rank, touched)
            elif isinstance(node, ex.If):
                condition = polyhedra.set(indices, node.condition)
                yield from visit(node.then, indices, where.intersect(condition))
                yield from visit(node.otherwise, indices, where.subtract(condition))
            elif isinstance(node, ex.Reduce):
                if node.axis in (taken := (*indices, *polyhedra.symbols)):
                    node = node.renamed(fresh_name(node.axis, taken))
                inner = (*indices, node.axis)
                yield from visit(node.step, inner, with_axis(polyhedra, where, inner, node.range))
            elif isinstance(node, ex.Lookup):
                node = node.apart_from((*indices, *polyhedra.symbols))
                inner = (*indices, node.axis)
                yield from visit(node.body, inner, with_axis(polyhedra, where, inner, node.range))

    return list(visit(definition.body, definition.indices, points))


def with_axis(polyhedra: Polyhedra, points: isl.Set, indices: tuple[str, ...], extent: Domain) -> isl.Set:
    """`points` with one more dimension, the last of `indices`, which `extent` bounds."""
    return points.add_dims(DIM, 1).intersect(polyhedra.set(indices, extent))


def unconditional(root: ex.Expr) -> Iterator[ex.Expr]:
    """The nodes that are evaluated just once whenever `root` is, from left to right."""
    seen: set[ex.Expr] = set()
    stack = [root]
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, ex.Reduce):
                stack.append(node.seed)
            elif isinstance(node, ex.Lookup):
                stack.extend(reversed(node.unconditional))
            elif not isinstance(node, ex.If):
                stack.extend(reversed(node.children))
