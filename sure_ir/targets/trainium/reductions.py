"""Folds and ordered reductions of one tile. Folds over the same points share a loop, and so their terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import arithmetic, products, transfers
from sure_ir.targets.trainium.arithmetic import OPERATORS
from sure_ir.targets.trainium.evaluation import Evaluation
from sure_ir.targets.trainium.guards import ceil_div, even_size
from sure_ir.targets.trainium.nodes import (
    IDENTITIES,
    Fold,
    Held,
    call,
    divided,
    forms_in,
    operands_of,
    scan_axes,
    slides,
    streams,
)
from sure_ir.targets.trainium.regions import Place, Span, Tile, allocate, cuts, inner_span, live_span, view
from sure_ir.targets.trainium.scanning import advance, scanning
from sure_ir.targets.trainium.scans import scan_of

_PIECE = "piece.number"


def take_folds(evaluation: Evaluation, results: Mapping[Fold, Place], tile: Tile) -> None:
    """The folds have the same axes and the same guards. A result in PSUM is that of a product."""
    first = next(iter(results))
    for fold in results:
        evaluation.hoist(fold)
        arithmetic.hoist_biases(evaluation, fold)
    ranges = {axis: range(extent) for axis, extent in first.axes}
    whole = tile.with_spans({axis: Span.over(values) for axis, values in ranges.items()})
    _Pass(evaluation.binding(ranges), _sizes(evaluation, list(results), tile)).over(whole, results)


def _sizes(evaluation: Evaluation, folds: Sequence[Fold], tile: Tile) -> dict[str, int]:
    """How much of each axis is taken at once, outermost first."""
    terms, extents = [fold.term for fold in folds], folds[0].extents
    room, scanned = evaluation.room // tile.free_size, scan_axes(*terms)
    stepwise = divided(forms_in(*terms)) | (extents.keys() - scanned if scanned else set())
    axes = sorted(extents, key=lambda axis: (axis in scanned, streams(terms[0], axis)))
    sizes, spare = dict.fromkeys(axes, 1), FREE_AXES - len(tile.free)
    for axis in reversed(axes):
        fits = spare and room >= min(TUNING.free_axis_points, extents[axis])
        if fits and axis not in stepwise and not slides(terms[0], axis, tile.free):
            # The operands of products lie in slots, so their pieces begin where slots do.
            sizes[axis] = min(extents[axis], room) if evaluation.kept else even_size(extents[axis], room)
            room, spare = room // sizes[axis], spare - 1
    return sizes


@dataclass(frozen=True)
class _Pass:
    evaluation: Evaluation
    sizes: dict[str, int]

    def over(self, tile: Tile, results: Mapping[Fold, Place]) -> None:
        builder, terms = self.evaluation.builder, [fold.term for fold in results]
        steps = prod(ceil_div(tile.spans[axis].size, size) for axis, size in self.sizes.items())
        reduced = {fold: place for fold, place in results.items() if place.type.space == "sbuf"}
        if (
            len(self.sizes) == 1
            and steps <= TUNING.vector_chain
            and max(self.sizes.values()) > 1
            and not tile.free
        ):
            self._along_rows(tile, results, steps)
            return
        for fold, place in reduced.items():
            transfers.fill(builder, place, tile, IDENTITIES[fold.op])
        is_sum = any(fold.op == "add" for fold in results) and len(reduced) == len(results)
        if steps > TUNING.vector_chain and is_sum and not scan_axes(*terms):
            with cuts(builder, tile, self._blocks(tile, steps)) as block:
                subtotals = {fold: allocate(builder, tile, "subtotal") for fold in results}
                self.over(block, subtotals)
                self._combine(tile, results, subtotals)
            return
        with scanning(self.evaluation, tile, self.sizes, terms) as inner:
            if inner.tile.axes == tile.axes:
                for fold, place in results.items():
                    so_far = Held(f"{fold.op} so far", variables(tile.axes), type="f32")
                    inner.known[so_far] = place
                    inner.compute(call(fold.op, fold.term, so_far), place)
            else:
                parts = {fold: allocate(builder, tile, "part") for fold in reduced}
                self._step(inner, tile, {**results, **parts}, Affine(), is_masked=True)
                self._combine(tile, results, parts)

    def _blocks(self, tile: Tile, steps: int) -> dict[str, int]:
        """Those of a sum with too many steps to stay accurate in one accumulator."""
        blocks, room = {}, max(TUNING.vector_chain, steps // TUNING.vector_chain)
        for axis, size in reversed(self.sizes.items()):
            taken = min(ceil_div(tile.spans[axis].size, size), room)
            blocks[axis], room = taken * size, room // taken
        return {axis: blocks[axis] for axis in self.sizes}

    def _combine(self, tile: Tile, results: Mapping[Fold, Place], parts: Mapping[Fold, Place]) -> None:
        builder = self.evaluation.builder
        for fold, part in parts.items():
            total = view(builder, results[fold], tile)
            builder.op(isa.BinaryOp, total, total, view(builder, part, tile), op=OPERATORS[fold.op])

    def _along_rows(self, tile: Tile, results: Mapping[Fold, Place], steps: int) -> None:
        """Each piece leaves a column, and one instruction combines them. Only a row's edges are masked."""
        builder, ((axis, size),), terms = (
            self.evaluation.builder,
            self.sizes.items(),
            [f.term for f in results],
        )
        stretches = self._stretches(tile, axis, next(iter(results)), bool(scan_axes(*terms)))
        row = tile.with_spans({_PIECE: Span.over(range(steps * len(stretches)))}).along(tile.axes[0], _PIECE)
        parts = {}
        for fold in (fold for fold, place in results.items() if row.free and place.type.space == "sbuf"):
            parts[fold] = allocate(builder, row, "parts")
            if (
                len(stretches) > 1
                or not stretches[0][0].count.is_constant
                or stretches[0][0].count != tile.spans[axis].count
            ):
                transfers.fill(builder, parts[fold], row, IDENTITIES[fold.op])
        for number, (span, is_masked) in enumerate(stretches):
            with scanning(self.evaluation, tile.with_spans({axis: span}), {axis: size}, terms) as inner:
                piece = (inner.tile.spans[axis].start - span.start) // size + number * steps
                own = {fold: place.substitute({_PIECE: piece}) for fold, place in parts.items()}
                self._step(inner, tile, {**results, **own}, stretches[0][0].start, is_masked)
        for fold, place in parts.items():
            operands = view(builder, results[fold], tile), view(builder, place, row)
            builder.op(isa.ReduceOp, *operands, op=OPERATORS[fold.op], axis=[1])

    def _stretches(self, tile: Tile, axis: str, fold: Fold, is_scanned: bool) -> list[tuple[Span, bool]]:
        """The parts of a row in which some term counts, in order, each with whether some other does not."""
        builder, span = self.evaluation.builder, tile.spans[axis]
        # A guard on the columns of a product is its moving operand's alone.
        guards = transfers.open_guards(
            builder, tile, (g for g in fold.guards if g.names <= tile.spans.keys())
        )
        if not guards or is_scanned or divided(guards) or span.start != Affine():
            return [(span, True)]
        step = builder.target.partitions if self.evaluation.kept else 1
        live = live_span(builder, tile, axis, guards, step)
        if not self.evaluation.kept or not all(axis in guard.names for guard in guards):
            return [(live, True)]
        inner = inner_span(builder, tile.with_spans({axis: live}), axis, guards, step)
        each = (
            (live.start, inner.start, True),
            (inner.start, inner.stop, False),
            (inner.stop, live.stop, True),
        )
        return [(Span(start, stop, span.size), is_masked) for start, stop, is_masked in each if start != stop]

    def _step(
        self, inner: Evaluation, tile: Tile, results: Mapping[Fold, Place], first: Affine, is_masked: bool
    ) -> None:
        """Reduce the piece that `inner` holds. Products add it to their sums, which began at `first`."""
        builder, lanes = inner.builder, tile.axes[0]
        terms = {fold: fold.term if is_masked else fold.bare_term for fold in results}
        found = {
            f: products.product_of(f, lanes, inner.kept) for f, p in results.items() if p.type.space == "psum"
        }
        stationary = {
            product: product.stationary if is_masked else product.bare_stationary
            for product in found.values()
            if product
        }
        plain = [term for fold, term in terms.items() if fold not in found]
        inner = inner.within(inner.tile, *plain, *stationary.values())
        for fold in (fold for fold in results if fold not in found):
            term = terms[fold]
            # A product that takes the same terms in 16 bits finds them so, while their sum is not rounded.
            rounded = next(
                (each for each in stationary.values() if operands_of("convert", each) == (term,)), term
            )
            is_summed = fold.op == "add" and not tile.free
            if not (is_summed and arithmetic.activate_and_sum(inner, term, rounded, results[fold])):
                operands = view(builder, results[fold], tile), inner.operand(term, inner.tile)
                axes = range(len(tile.axes), len(inner.tile.axes))
                builder.op(isa.ReduceOp, *operands, op=OPERATORS[fold.op], axis=axes)
        for product, operand in stationary.items():
            products.add_step(inner, product, operand, results[product.fold], first)


def in_order(evaluation: Evaluation, node: ex.Reduce, dst: Place, tile: Tile) -> None:
    """As the end of a scan if it is one, or else step by step. `with_folds` has made the bounds constant."""
    builder, values = evaluation.builder, range(node.starts[0].constant, node.stops[0].constant)
    so_far = Held(node.axis, variables(tile.axes), type=node.type)
    step = node.step_at(Affine.of(node.axis), so_far)
    size = 1 if tile.free else even_size(len(values), evaluation.room)
    scan = scan_of(step, so_far, Affine.of(node.axis) - values.start, node.seed) if size > 1 else None
    evaluation.compute(node.seed, dst)
    whole, sizes = tile.with_spans({node.axis: Span.over(values)}), {node.axis: size if scan else 1}
    with cuts(builder, whole, sizes) as piece:
        inner = evaluation.binding({node.axis: values}).within(piece.along(*tile.axes, node.axis), step)
        if scan:
            advance(inner, scan, allocate(builder, inner.tile, "scanned"), dst, dst)
        else:
            inner.known[so_far] = dst
            transfers.copy(builder, dst, inner.value(step), tile)
