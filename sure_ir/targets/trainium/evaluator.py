"""Computes any expression for one tile, on the vector and scalar engines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.base import FLOATS
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import arithmetic, products, reductions, scanning, transfers
from sure_ir.targets.trainium.evaluation import Evaluation, label_of
from sure_ir.targets.trainium.guards import inequalities, where
from sure_ir.targets.trainium.nodes import Fold, Scan
from sure_ir.targets.trainium.regions import LANE, Place, Span, Tile, allocate, cut, offsets, view


class Evaluator(Evaluation):
    def _at_hand(self, node: ex.Expr) -> Place | None:
        """Where `node` is, if it is on chip or has a place of its own in PSUM."""
        if (place := self.found(node)) is None and (
            product := products.product_of(node, self.tile.axes[0], self.kept)
        ):
            place = products.evaluate(self, product)
            self.known |= {node: place} if place else {}
        return place

    def value(self, node: ex.Expr) -> Place:
        if not self._at_hand(node):
            tile = self.tile.using(node.names)
            element = self.element_of(node) if tile.free or not isinstance(node, ex.Read) else node.type
            if isinstance(node, ex.Read):
                # In the order of its source, since engines mind strides far less than DMA does.
                source = self.memories[node.source].place(node.indices)
                tile = tile.along(
                    tile.axes[0], *sorted(tile.free, key=lambda axis: -abs(source.stride(axis)))
                )
            place = allocate(self.builder, tile, label_of(node), element)
            self.compute(node, place)
            self.known[node] = place
        return self.known[node]

    def compute(self, node: ex.Expr, dst: Place) -> None:
        builder, tile = self.builder, self.tile.using(dst.names)
        if self._at_hand(node):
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
            reductions.take_folds(self, {node: dst}, tile)
        elif isinstance(node, Scan):
            scanning.compute(self, node, dst, tile)
        else:
            assert isinstance(node, ex.Reduce)
            reductions.in_order(self, node, dst, tile)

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
        src, guards = memory.place(read.indices), [*guards, *memory.limits(read.indices)]
        is_row = len(tile.free) == 1 and not any(
            tile.axes[0] in form.names for form in (*read.indices, *guards)
        )
        is_long = tile.free_size >= TUNING.broadcast_points and tile.spans[tile.axes[0]].size > 1
        if self.kept and is_row and is_long and memory.element in FLOATS and dst.type.element in FLOATS:
            line = tile.with_spans({LANE: Span.over(range(1))}).along(LANE, *tile.free)
            row = allocate(self.builder, line, f"{read.source}_row", memory.element)
            transfers.load(self.builder, row, src, line, guards, rest)
            self._broadcast(dst, row, line, tile)
        else:
            transfers.load(self.builder, dst, src, tile, guards, rest)

    def _broadcast(self, dst: Place, row: Place, line: Tile, tile: Tile) -> None:
        """As a column of ones times the row, which spares DMA a copy for each partition."""
        builder, (lanes, axis) = self.builder, tile.axes
        across = replace(line, axes=(LANE, lanes))
        ones = allocate(builder, across, "ones", row.type.element)
        transfers.fill(builder, ones, across, 1)
        with cut(builder, axis, tile.spans[axis], builder.target.moving_max, f"{axis}1") as span:
            piece = tile.with_spans({axis: span})
            spread = Place(
                builder.alloc("spread", "psum", (tile.spans[lanes].size, span.size), "f32"),
                offsets(piece, tile.axes),
            )
            operands = view(builder, ones, across), view(builder, row, line.with_spans({axis: span}))
            builder.op(isa.MatmulOp, view(builder, spread, piece), *operands, builder.truth(Domain(())))
            self._copy(dst, spread, piece)

    def _position(self, form: Affine, tile: Tile) -> tuple[list[SSAValue], list[int]]:
        """The operands and steps with which an iota or a mask finds `form`."""
        tile.check_strides(form)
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
        is_upright = all(len(tile.moving(guard)) < 2 for guard in guards)
        if is_masked and is_upright and isinstance(node.then, ex.Read) and not self.found(node.then):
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
