"""The elements that a part must read and write at each turn of the sweeps around it, as isl's maps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from sure_ir.analysis.sets import DIM, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.guards import where, within
from sure_ir.targets.trainium.nodes import Fold, Scan, bound_by
from sure_ir.targets.trainium.parts import Part


def _points(part: Part) -> isl.Set:
    return Polyhedra().set(tuple(part.ranges), within(part.ranges) & where(part.guards))


def _by_turn(part: Part, indices: Sequence[str], forms: Sequence[Affine], points: isl.Set) -> isl.Map:
    """A counter with one value has no loop, and so no dimension."""
    turns = [Affine.of(indices[n]) for n, values in enumerate(part.counters.values()) if len(values) > 1]
    polyhedra = Polyhedra()
    touched = polyhedra.map(indices, forms or [Affine()]).intersect_domain(points)
    return touched.apply_domain(polyhedra.map(indices, turns)).coalesce()


def written_by(part: Part) -> isl.Map:
    return _by_turn(part, tuple(part.ranges), part.subscripts, _points(part))


def read_by(part: Part) -> Iterator[tuple[str, isl.Map]]:
    """Each with its buffer. What only a term that counts for nothing would read is left out."""
    polyhedra = Polyhedra()

    def visit(root: ex.Expr, indices: tuple[str, ...], points: isl.Set) -> Iterator[tuple[str, isl.Map]]:
        seen, pending = set[ex.Expr](), [root]
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, ex.Read):
                yield node.source, _by_turn(part, indices, node.indices, points)
            elif isinstance(node, ex.If):
                condition = polyhedra.set(indices, node.condition)
                yield from visit(node.then, indices, points.intersect(condition))
                yield from visit(node.otherwise, indices, points.subtract(condition))
            elif isinstance(node, Scan):
                outer = tuple(f"{name} {len(indices)}" if name == node.axis else name for name in indices)
                now = node.position.substitute({node.axis: Affine.of(f"{node.axis} {len(indices)}")})
                inner = (*outer, node.axis)
                so_far = polyhedra.set(inner, where([node.position, now - node.position]))
                for operand in (node.first, node.second):
                    yield from visit(operand, inner, points.add_dims(DIM, 1).intersect(so_far))
                pending.append(node.initial)
            elif isinstance(node, Fold | ex.Reduce):
                axes = bound_by(node)
                inner = (*(f"{name} {len(indices)}" if name in axes else name for name in indices), *axes)
                counted = within(axes) & where(node.guards if isinstance(node, Fold) else ())
                terms = points.add_dims(DIM, len(axes)).intersect(polyhedra.set(inner, counted))
                yield from visit(node.term if isinstance(node, Fold) else node.step, inner, terms)
                pending += [node.seed] if isinstance(node, ex.Reduce) else []
            else:
                pending += node.children

    return visit(part.body, tuple(part.ranges), _points(part))
