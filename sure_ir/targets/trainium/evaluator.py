"""Computes any expression for one tile, on the vector and scalar engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile import instructions as isa
from sure_ir.targets.trainium import arithmetic, reductions, transfers
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.footprint import narrowest
from sure_ir.targets.trainium.guards import inequalities, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    contains,
)
from sure_ir.targets.trainium.regions import Place, Tile, allocate, view
from sure_ir.targets.trainium.transfers import Memory

_LABELS = {"add": "total", "sub": "difference", "mul": "product", "min": "least", "max": "greatest"}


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
                if node.names <= self.tile.spans.keys() and not contains(node, Fold, ex.Reduce):
                    self.value(node)
                else:
                    pending.extend(reversed(node.children))

    def value(self, node: ex.Expr) -> Place:
        """Where `node` is on chip. It is kept only along the axes that it varies with."""
        if node not in self.known:
            tile = self.tile.using(node.names)
            element = (
                narrowest(node, self.memories) if tile.free or not isinstance(node, ex.Read) else node.type
            )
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
        elif node.type == "i32" != dst.type.element:
            self._copy(dst, self.value(node), tile)
        elif isinstance(node, ex.Const):
            transfers.fill(builder, dst, tile, node.value)
        elif isinstance(node, ex.Read):
            self._load(node, dst, tile)
        elif isinstance(node, ex.IndexValue):
            position, steps = self._position(node.index, tile)
            builder.op(isa.IotaOp, view(builder, dst, tile), *position, steps=steps)
        elif isinstance(node, ex.If):
            self._piecewise(node, dst, tile)
        elif isinstance(node, ex.Apply) and node.op == "convert" and node.type == dst.type.element != "i32":
            self.compute(node.operands[0], dst)
        elif isinstance(node, ex.Apply) and node.op == "convert":
            self._copy(dst, self.value(node.operands[0] if node.type == dst.type.element else node), tile)
        elif isinstance(node, ex.Apply):
            arithmetic.apply(self, node, dst, tile)
        elif dst.type.element != node.type:
            self._copy(dst, self.value(node), tile)
        elif isinstance(node, Fold):
            reductions.fold(self, node, dst, tile)
        else:
            assert isinstance(node, ex.Reduce)
            reductions.in_order(self, node, dst, tile)

    def operand(self, node: ex.Expr, tile: Tile, in_sbuf: bool = False) -> SSAValue:
        place = self.value(node)
        if in_sbuf and place.type.space == "psum":
            place = self.known[node] = self.converted(node, "f32")
        return view(self.builder, place, tile)

    def scalar(self, node: ex.Expr) -> SSAValue:
        """A constant, or a column of f32."""
        if isinstance(node, ex.Const):
            return self.builder.real(node.value)
        return view(self.builder, self.converted(node, "f32"), self.tile.using(frozenset()))

    def converted(self, node: ex.Expr, element: str) -> Place:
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
        for value in (tile.lowest(form), tile.highest(form), *map(Affine.of, steps)):
            self.builder.check_fits(value)
        return [self.builder.index(value) for value in (tile.first(form), *counts)], steps

    def _mask(self, dst: Place, tile: Tile, guards: Sequence[Affine], rest: float) -> None:
        builder = self.builder
        for guard in guards:
            with builder.unless(tile.inside(where([guard]))):
                (position, steps), values = self._position(guard, tile), view(builder, dst, tile)
                operands = values, values, builder.real(rest), *position
                builder.op(isa.MaskOp, *operands, steps=steps, cmp_op="greater_equal")

    def _piecewise(self, node: ex.If, dst: Place, tile: Tile) -> None:
        builder, condition, touched = self.builder, node.condition, tile.touches(node.condition)
        guards = inequalities(condition.pieces[0])
        is_masked = len(condition.pieces) == 1 and isinstance(node.otherwise, ex.Const)
        rest = node.otherwise.value if isinstance(node.otherwise, ex.Const) else 0
        if is_masked and isinstance(node.then, ex.Read) and all(len(tile.moving(g)) < 2 for g in guards):
            self._load(node.then, dst, tile, guards, rest)
        elif (is_masked and node.type != "i32") or not any(
            tile.moving(c.value) for c in condition.constraints()
        ):
            with builder.when(touched):
                self.within().compute(node.then, dst)
                self._mask(dst, tile, [guard for guard in guards if tile.moving(guard)], rest)
            with builder.unless(touched):
                self.within().compute(node.otherwise, dst)
        else:
            with builder.unless(tile.inside(condition)):
                self.within().compute(node.otherwise, dst)
            with builder.when(touched):
                chosen = view(builder, self.within().converted(node.then, dst.type.element), tile)
                predicate = allocate(builder, tile, "inside", "ui8")
                for piece in condition.pieces:
                    transfers.fill(builder, predicate, tile, 1)
                    self._mask(predicate, tile, inequalities(piece), 0)
                    builder.op(
                        isa.CopyWhereOp, view(builder, dst, tile), chosen, view(builder, predicate, tile)
                    )


def _label(node: ex.Expr) -> str:
    if isinstance(node, ex.Read):
        return f"{node.source}_tile"
    if isinstance(node, ex.Apply | Fold):
        return _LABELS.get(node.op, f"{node.op}_tile")
    if isinstance(node, ex.If):
        return _label(node.then)
    return "position" if isinstance(node, ex.IndexValue) else "values"
