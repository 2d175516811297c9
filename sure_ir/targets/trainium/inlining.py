"""Fuses parts by putting the expression of a producer in the place of each read of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

from sure_ir.analysis.intervals import Ranges, interval
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.folds import refolded
from sure_ir.targets.trainium.guards import undecided, where
from sure_ir.targets.trainium.nodes import IDENTITIES, Fold, Scan, bound_by, real, renamed
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.simplify import simplified


class _StaysError(Exception):
    """Some read needs this buffer."""

    def __init__(self, name: str) -> None:
        self.name = name


def _inlined(consumer: Part, producers: Sequence[Part], elements: Mapping[str, str]) -> Part:
    """`consumer`, without reads of what the producers write. `elements` has the type of each such buffer."""
    taken = {name for part in (consumer, *producers) for name in part.ranges}

    def apart(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, Fold):
            return node
        names = []
        for axis in node.extents:
            names.append(name := fresh_name(axis, taken | node.names))
            taken.add(name)
        return renamed(node, names)

    pieces: dict[str, list[Part]] = {}
    for part in producers:
        pieces.setdefault(part.target, []).append(replace(part, body=ex.rewrite(part.body, apart)))

    @cache
    def visit(node: ex.Expr, scope: tuple[tuple[str, range], ...], depth: int) -> ex.Expr:
        ranges = dict(scope)
        if isinstance(node, ex.Read) and node.source in pieces:
            if depth > len(producers):
                raise _StaysError(node.source)
            return visit(
                _computed(node, pieces[node.source], ranges, elements[node.source]), scope, depth + 1
            )
        inner = {**ranges, **bound_by(node)}
        scopes = (tuple((n, values) for n, values in inner.items() if n in c.names) for c in node.children)
        return node.with_children(
            tuple(visit(c, own, depth) for c, own in zip(node.children, scopes, strict=True))
        )

    if not (sources := [read.source for read in ex.reads(consumer.body) if read.source in pieces]):
        return consumer
    body = visit(ex.rewrite(consumer.body, apart), tuple(consumer.ranges.items()), 0)
    if len(list(ex.walk(body))) > TUNING.fused_nodes:
        raise _StaysError(sources[0])
    return replace(consumer, body=refolded(simplified(body), consumer.ranges))


def _computed(read: ex.Read, pieces: Sequence[Part], ranges: Ranges, element: str) -> ex.Expr:
    """Elements that no piece writes are never used, so the last piece needs no condition."""
    cases = []
    for piece in _with_seeded_scan(read, pieces, ranges):
        point, sides = _point_of(piece, read)
        sides += [guard.substitute(point) for guard in piece.guards]
        if (condition := undecided(where(sides), ranges)).pieces:
            cases.append((condition, ex.substitute(piece.body, point)))
    if not cases:
        raise _StaysError(read.source)
    value = cases[-1][1]
    for condition, body in reversed(cases[:-1]):
        value = ex.choose(condition, body, value)
    for scan in (node for node in ex.walk(value) if isinstance(node, Scan)):
        is_plain = len(scan.position.terms) == 1 and (
            scan.position.is_linear and abs(scan.position.terms[0][1]) == 1
        )
        if len(cases) > 1 or not is_plain or scan.axis not in ranges or interval(scan.position, ranges).start:
            raise _StaysError(read.source)
        if sum(scan.axis in index.names for index in read.indices) > 1:
            raise _StaysError(read.source)
    if element in ex.HALVES:
        return ex.Apply("convert", (value,), type=element)
    if value.type != read.type:
        return ex.Apply("convert", (value,), type=read.type)
    return value


def _with_seeded_scan(read: ex.Read, pieces: Sequence[Part], ranges: Ranges) -> Sequence[Part]:
    """If `read` runs from the seed of a scan to its end, one that begins a step early and gives both."""
    for piece in pieces:
        scan = piece.body
        if not isinstance(scan, Scan) or not isinstance(seed := scan.initial, ex.Read):
            continue
        values, point = piece.axes[scan.axis], _point_of(piece, read)[0]
        reached = interval(scan.position.substitute(point), ranges)
        if seed.source != piece.target or reached.start != -1 or len(reached) == 1:
            continue
        first, second = (
            ex.choose(where([scan.position]), operand, real(IDENTITIES[op]))
            for op, operand in zip(scan.ops, (scan.first, scan.second), strict=True)
        )
        steps = ex.IndexValue(scan.position + 1, type="f32")
        values = range(values.start - (not scan.is_backward), values.stop + scan.is_backward)
        early = replace(
            piece,
            axes={**piece.axes, scan.axis: values},
            body=scan.with_children((first, second, seed, steps)),
        )
        if not piece.guards and undecided(where(_point_of(early, read)[1]), ranges).is_universe:
            return [early]
    return pieces


def _point_of(piece: Part, read: ex.Read) -> tuple[dict[str, Affine], list[Affine]]:
    """The point of `piece` that writes what is read, and the inequalities under which there is one."""
    point, sides = dict[str, Affine](), list[Affine]()
    for own, index in zip(piece.subscripts, read.indices, strict=True):
        axis = (own - own.constant).name
        if axis and axis in piece.axes and axis not in point:
            point[axis], values = index - own.constant, piece.axes[axis]
            sides += [point[axis] - values.start, -point[axis] + values[-1]]
        elif own.is_constant:
            sides += [index - own, own - index]
        else:
            raise _StaysError(read.source)
    if len(point) != len(piece.axes):
        raise _StaysError(read.source)
    return point, sides


def fused(
    parts: Sequence[Part], stored: Collection[str], elements: Mapping[str, str], recomputes: bool
) -> tuple[list[Part], set[str]]:
    """The parts that write the `stored` buffers with the others inlined, and the buffers that are still read.

    If it `recomputes`, it inlines the stored ones as well.
    """
    staying = set() if recomputes else set(stored)
    while True:
        producers = [part for part in parts if part.target not in staying]
        try:
            roots = (part for part in parts if part.target in stored or part.target in staying)
            return [_inlined(part, producers, elements) for part in roots], staying
        except _StaysError as error:
            staying.add(error.name)
