"""Computes any expression for one tile, on the vector and scalar engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from sure_ir.codegen.tiles import transfers
from sure_ir.codegen.tiles.builder import Builder
from sure_ir.codegen.tiles.intervals import even_size, inequalities, where
from sure_ir.codegen.tiles.nodes import (
    IDENTITIES,
    Fold,
    Held,
    call,
    divided,
    forms_in,
    real,
    shared_nodes,
    slides,
    streams,
)
from sure_ir.codegen.tiles.regions import Place, Span, Tile, allocate, cuts, view
from sure_ir.codegen.tiles.transfers import Memory
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.tile import instructions as isa

OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "min": "minimum", "max": "maximum"},
    **{
        "gt": "greater",
        "ge": "greater_equal",
        "lt": "less",
        "le": "less_equal",
        "eq": "equal",
        "ne": "not_equal",
    },
}
_LABELS = {"add": "total", "sub": "difference", "mul": "product", "min": "least", "max": "greatest"}
_FOLD_LEAST = 4


def bytes_per_point(root: ex.Expr) -> int:
    """No less than the SBUF that evaluating `root` takes for each point of a partition."""

    def tiles(node: ex.Expr) -> int:
        if isinstance(node, ex.Read):
            strided = any(abs(factor) > 1 for index in node.indices[-1:] for _, factor in index.terms)
            return 2 + transfers.DENSE_STRIDE * strided
        return 3 if isinstance(node, ex.If) else 1 if isinstance(node, ex.Const) else 2

    return 4 * sum(map(tiles, ex.walk(root)))


def narrowest(node: ex.Expr, memories: Mapping[str, Memory]) -> str:
    """The element type that holds `node` exactly: 16 bits if it only picks among such values."""
    if isinstance(node, ex.Read):
        element = memories[node.source].element
        return "f32" if element == "i32" else element
    if isinstance(node, ex.If):
        elements = {narrowest(branch, memories) for branch in node.children if branch != real(0)}
        return elements.pop() if len(elements) == 1 else "f32"
    return "ui8" if node.type == "i1" else node.type


class _Step(NamedTuple):
    """`data op scalar`, or `scalar op data` if `reverse`."""

    data: ex.Expr
    op: str
    scalar: ex.Expr
    reverse: bool


@dataclass
class Evaluator:
    builder: Builder
    memories: Mapping[str, Memory]
    tile: Tile
    room: int
    """The most points that a partition may hold, once folds have added their axes to the tile."""
    shared: frozenset[ex.Expr] = frozenset()
    known: dict[ex.Expr, Place] = field(default_factory=dict)

    def within(self, tile: Tile | None = None) -> Evaluator:
        """For a nested block, whose values end with it."""
        return replace(self, tile=tile or self.tile, known=dict(self.known))

    def hoist(self, root: ex.Expr, skipped: ex.Expr | None = None) -> None:
        """Compute now the parts of `root` that use only the indices of this tile."""
        seen, pending = {skipped}, [] if root == skipped else [*reversed(root.children)]
        while pending:
            node = pending.pop()
            if node not in seen and not isinstance(node, ex.Const):
                seen.add(node)
                if node.names <= self.tile.spans.keys() and not any(
                    isinstance(n, Fold) for n in ex.walk(node)
                ):
                    self.value(node)
                else:
                    pending.extend(reversed(node.children))

    def value(self, node: ex.Expr) -> Place:
        """Where `node` is on chip. It is kept only along the axes that it varies with."""
        if node not in self.known:
            tile = self.tile.using(node.names)
            element = narrowest(node, self.memories) if tile.free or not isinstance(node, ex.Read) else "f32"
            if isinstance(node, ex.Read):
                # In the order of its source, since engines mind strides far less than DMA does.
                source = self.memories[node.source].place(node.indices)
                tile = tile.along(
                    tile.axes[0], *sorted(tile.free, key=lambda axis: -abs(source.stride(axis)))
                )
            place = allocate(self.builder, tile, _label(node), element)
            self.compute(node, place)
            self.known[node] = place
        return self.known[node]

    def result(self, node: ex.Expr, label: str, element: str) -> Place:
        """`node` in a form that DMA can take: in SBUF, of that type, and with every axis of the tile."""
        place = self.known.get(node)
        if (
            place is None
            or (place.type.space, place.type.element) != ("sbuf", element)
            or not place.names.issuperset(self.tile.free)
        ):
            place = allocate(self.builder, self.tile, label, element)
            self.compute(node, place)
        return place

    def compute(self, node: ex.Expr, dst: Place) -> None:
        """Write `node` to `dst`, which is in SBUF and has every axis that `node` varies with."""
        builder, tile = self.builder, self.tile.using(dst.names)
        if node in self.known:
            self._copy(dst, self.known[node], tile)
        elif isinstance(node, ex.Const):
            transfers.fill(builder, dst, tile, node.value)
        elif isinstance(node, ex.Read):
            self._load(node, dst, tile)
        elif isinstance(node, ex.IndexValue):
            position, steps = self._position(node.index, tile)
            builder.op(isa.IotaOp, view(builder, dst, tile), *position, steps=steps)
        elif isinstance(node, ex.If):
            self._piecewise(node, dst, tile)
        elif isinstance(node, ex.Apply):
            self._apply(node, dst, tile)
        elif dst.type.element != "f32":
            self._copy(dst, self.value(node), tile)
        elif isinstance(node, Fold):
            self._fold(node, dst, tile)
        else:
            assert isinstance(node, ex.Reduce)
            self._in_order(node, dst, tile)

    def operand(self, node: ex.Expr, tile: Tile, in_sbuf: bool = False) -> SSAValue:
        place = self.value(node)
        if in_sbuf and place.type.space == "psum":
            place = self.known[node] = self._as(node, "f32")
        return view(self.builder, place, tile)

    def scalar(self, node: ex.Expr) -> SSAValue:
        """A constant, or a column of f32."""
        if isinstance(node, ex.Const):
            return self.builder.real(node.value)
        return view(self.builder, self._as(node, "f32"), self.tile.using(frozenset()))

    def _as(self, node: ex.Expr, element: str) -> Place:
        """`node` in SBUF, with that element type."""
        place = self.value(node)
        if (place.type.space, place.type.element) != ("sbuf", element):
            place = allocate(self.builder, self.tile.using(node.names), _label(node), element)
            self.compute(node, place)
        return place

    def _copy(self, dst: Place, src: Place, tile: Tile) -> None:
        builder = self.builder
        if src.type.space == "psum":
            # The scalar engine has the least else to do.
            views = view(builder, dst, tile), view(builder, src, tile)
            builder.op(isa.ActivationOp, *views, builder.real(1), op="copy")
        else:
            transfers.copy(builder, dst, src, tile)

    def _load(
        self, read: ex.Read, dst: Place, tile: Tile, guards: Sequence[Affine] = (), rest: float = 0
    ) -> None:
        memory = self.memories[read.source]
        transfers.load(
            self.builder, dst, memory.place(read.indices), tile, [*guards, *memory.limits(read.indices)], rest
        )

    def _position(self, form: Affine, tile: Tile) -> tuple[list[SSAValue], list[int]]:
        """The operands and steps with which an iota or a mask finds `form`."""
        counts = [tile.spans[axis].count for axis in tile.free] or [Affine.of(1)]
        steps = [form.coefficient(axis) for axis in tile.axes] + [0] * (not tile.free)
        return [self.builder.index(value) for value in (tile.first(form), *counts)], steps

    def _mask(self, dst: Place, tile: Tile, guards: Sequence[Affine], rest: float) -> None:
        builder = self.builder
        for guard in guards:
            with builder.unless(tile.inside(where([guard]))):
                (position, steps), values = self._position(guard, tile), view(builder, dst, tile)
                builder.op(
                    isa.MaskOp,
                    values,
                    values,
                    builder.real(rest),
                    *position,
                    steps=steps,
                    cmp_op="greater_equal",
                )

    def _piecewise(self, node: ex.If, dst: Place, tile: Tile) -> None:
        builder, condition, touched = self.builder, node.condition, tile.touches(node.condition)
        guards = inequalities(condition.pieces[0])
        is_masked = len(condition.pieces) == 1 and isinstance(node.otherwise, ex.Const)
        rest = node.otherwise.value if isinstance(node.otherwise, ex.Const) else 0
        if is_masked and isinstance(node.then, ex.Read) and all(len(tile.moving(g)) < 2 for g in guards):
            self._load(node.then, dst, tile, guards, rest)
        elif is_masked or not any(tile.moving(c.value) for c in condition.constraints()):
            with builder.when(touched):
                self.within().compute(node.then, dst)
                self._mask(dst, tile, [guard for guard in guards if tile.moving(guard)], rest)
            with builder.unless(touched):
                self.within().compute(node.otherwise, dst)
        else:
            with builder.unless(tile.inside(condition)):
                self.within().compute(node.otherwise, dst)
            with builder.when(touched):
                chosen = view(builder, self.within()._as(node.then, dst.type.element), tile)
                predicate = allocate(builder, tile, "inside", "ui8")
                for piece in condition.pieces:
                    transfers.fill(builder, predicate, tile, 1)
                    self._mask(predicate, tile, inequalities(piece), 0)
                    builder.op(
                        isa.CopyWhereOp, view(builder, dst, tile), chosen, view(builder, predicate, tile)
                    )

    def _apply(self, node: ex.Apply, dst: Place, tile: Tile) -> None:
        builder, first = self.builder, node.operands[0]
        if node.op == "convert" and node.type == dst.type.element:
            self.compute(first, dst)
        elif node.op == "convert":
            self._copy(dst, self.value(node), tile)
        elif node.op == "select":
            self.compute(node.operands[2], dst)
            chosen = view(builder, self._as(node.operands[1], dst.type.element), tile)
            builder.op(isa.CopyWhereOp, view(builder, dst, tile), chosen, self.operand(first, tile))
        elif node.op == "reciprocal":
            builder.op(isa.ReciprocalOp, view(builder, dst, tile), self.operand(first, tile))
        elif node.op == "pow":
            operands = [self.operand(operand, tile, in_sbuf=True) for operand in node.operands]
            builder.op(isa.BinaryOp, view(builder, dst, tile), *operands, op="power")
        elif node.op in OPERATORS:
            self._binary(node, dst, tile)
        else:
            self._activate(node.op, first, dst, tile)

    def _step(self, node: ex.Expr, fused: bool = True) -> _Step | None:
        """`node` as a tile and a scalar. A step that is `fused` into the next is not kept for other uses."""
        if not isinstance(node, ex.Apply) or node.op not in OPERATORS:
            return None
        if fused and (node in self.known or node in self.shared):
            return None
        free = self.tile.using(node.names).free
        for reverse in (False, True):
            data, scalar = node.operands[::-1] if reverse else node.operands
            if isinstance(scalar, ex.Const) or (free and scalar.names.isdisjoint(free)):
                return _Step(data, OPERATORS[node.op], scalar, reverse and node.op not in IDENTITIES)
        return None

    def _activate(self, op: str, data: ex.Expr, dst: Place, tile: Tile) -> None:
        scale: ex.Expr = real(1)
        bias = None
        if (step := self._step(data)) and step.op in ("add", "subtract") and not step.reverse:
            data, bias = step.data, step.scalar if step.op == "add" else _negated(step.scalar)
        if (step := self._step(data)) and step.op == "multiply":
            data, scale = step.data, step.scalar
        operands = self.operand(data, tile), self.scalar(scale), bias and self.scalar(bias)
        self.builder.op(isa.ActivationOp, view(self.builder, dst, tile), *operands, op=op)

    def _binary(self, node: ex.Apply, dst: Place, tile: Tile) -> None:
        builder, op = self.builder, OPERATORS[node.op]
        left, right = node.operands
        if last := self._step(node, fused=False):
            steps = [step, last] if (step := self._step(last.data)) else [last]
            operands = [self.operand(steps[0].data, tile), *(self.scalar(step.scalar) for step in steps)]
            ops = {f"op{n}": step.op for n, step in enumerate(steps)}
            flags = {f"reverse{n}": step.reverse for n, step in enumerate(steps)}
            builder.op(isa.ScalarOp, view(builder, dst, tile), *operands, result=None, **ops, **flags)
        elif step := self._step(left) or self._step(right):
            swapped = self._step(left) is None
            data, other = self._pair(step.data, left if swapped else right, tile)
            operands = [view(builder, dst, tile), data, self.scalar(step.scalar), other]
            reverse = swapped and node.op not in IDENTITIES
            builder.op(
                isa.ScalarBinaryOp, *operands, op0=step.op, reverse0=step.reverse, op1=op, reverse1=reverse
            )
        else:
            builder.op(isa.BinaryOp, view(builder, dst, tile), *self._pair(left, right, tile), op=op)

    def _pair(self, left: ex.Expr, right: ex.Expr, tile: Tile) -> tuple[SSAValue, SSAValue]:
        """The two inputs of an instruction, of which only one may be in PSUM."""
        in_psum = self.value(left).type.space == "psum"
        return self.operand(left, tile), self.operand(right, tile, in_sbuf=in_psum)

    def _fold(self, fold: Fold, dst: Place, tile: Tile) -> None:
        builder, op = self.builder, OPERATORS[fold.op]
        sizes = _fold_sizes(fold, tile, self.room // tile.free_size)
        whole = tile.with_spans({axis: Span.over(range(extent)) for axis, extent in fold.axes})
        transfers.fill(builder, dst, tile, IDENTITIES[fold.op])
        with cuts(builder, whole, sizes) as piece:
            inner = self.within(piece.along(*tile.axes, *sizes))
            if inner.tile.axes == tile.axes:
                so_far = Held("so far", variables(tile.axes), type="f32")
                inner.known[so_far] = dst
                inner.compute(call(fold.op, fold.term, so_far), dst)
                return
            terms, part = inner.operand(fold.term, inner.tile), allocate(builder, tile, "part")
            axes = range(len(tile.axes), len(inner.tile.axes))
            builder.op(isa.ReduceOp, view(builder, part, tile), terms, op=op, axis=axes)
            total = view(builder, dst, tile)
            builder.op(isa.BinaryOp, total, total, view(builder, part, tile), op=op)

    def _in_order(self, node: ex.Reduce, dst: Place, tile: Tile) -> None:
        """One step after another. The bounds are constant, and the step leaves out what they add."""
        self.compute(node.seed, dst)
        so_far = Held(node.axis, variables(tile.axes), type="f32")
        step = node.step_at(Affine.of(node.axis), so_far)
        whole = tile.with_spans(
            {node.axis: Span.over(range(node.starts[0].constant, node.stops[0].constant))}
        )
        with cuts(self.builder, whole, {node.axis: 1}) as piece:
            inner = replace(self.within(piece), shared=self.shared | shared_nodes(step))
            inner.known[so_far] = dst
            transfers.copy(self.builder, dst, inner.value(step), tile)


def _fold_sizes(fold: Fold, tile: Tile, room: int) -> dict[str, int]:
    """How much of each axis of a fold is taken at once, outermost first."""
    stepwise = divided(forms_in(fold.term))
    axes = sorted(fold.extents, key=lambda axis: streams(fold.term, axis))
    sizes, spare = dict.fromkeys(axes, 1), isa.FREE_AXES - len(tile.free)
    for axis in reversed(axes):
        fits = spare and room >= min(_FOLD_LEAST, fold.extents[axis])
        if fits and axis not in stepwise and not slides(fold.term, axis, tile.free):
            sizes[axis] = even_size(fold.extents[axis], room)
            room, spare = room // sizes[axis], spare - 1
    return sizes


def _negated(node: ex.Expr) -> ex.Expr:
    return real(-node.value) if isinstance(node, ex.Const) else call("mul", node, real(-1))


def _label(node: ex.Expr) -> str:
    if isinstance(node, ex.Read):
        return f"{node.source}_tile"
    if isinstance(node, ex.Apply | Fold):
        return _LABELS.get(node.op, f"{node.op}_tile")
    if isinstance(node, ex.If):
        return _label(node.then)
    return "position" if isinstance(node, ex.IndexValue) else "values"
