"""A contraction whose summed axes run along the rows of both operands, as in the gradient of a filter.

Each operand is loaded with its own axis along the partitions, and transposed on the tensor engine. So several
short summed axes fill the array together, and a window that slides along them is loaded once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import transfers, transposes
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.guards import ceil_div, even_size, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    UnmappableError,
    combined,
    guarded,
    guarded_factors,
    outermost_folds,
    real,
    shared_nodes,
)
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.regions import (
    Place,
    Span,
    Tile,
    allocate,
    best_shared,
    busier_share,
    cut,
    cuts,
    offsets,
    view,
)
from sure_ir.targets.trainium.site import Site
from sure_ir.targets.trainium.transposes import SLOT, WITHIN

_FLAT = "summed.flat"


@dataclass(frozen=True)
class Transposing:
    fold: Fold
    lanes: str
    columns: str
    left: ex.Expr
    right: ex.Expr
    taps: tuple[str, ...]
    """The other axes of the result that only `right` uses."""
    summed: tuple[str, ...]
    """The axes of the fold, with the one along the rows last."""


def ways_to_transpose(part: Part) -> list[Transposing]:
    folds, found = outermost_folds(part.body), list[Transposing]()
    if len(folds) != 1 or (fold := folds[0]).op != "add" or len(fold.axes) < 2 or part.stepwise:
        return found
    guards, factors = guarded_factors(fold.term)
    for lanes in part.axes:
        left, right = (
            combined("mul", [f for f in factors if (lanes in f.names) == s]) for s in (True, False)
        )
        own = [axis for axis in part.axes if axis in right.names - left.names]
        if not own or lanes not in left.names or not left.names & right.names >= fold.extents.keys():
            continue
        columns = max(own, key=lambda axis: len(part.axes[axis]))
        taps, (read, *_) = tuple(axis for axis in own if axis != columns), ex.reads(left) or [None]
        if (
            read is None
            or len(taps) >= FREE_AXES + 1
            or any({lanes} & g.names and g.names & {*own} for g in guards)
        ):
            continue
        order = {name: position for position, index in enumerate(read.indices) for name in index.names}
        summed = tuple(sorted(fold.extents, key=lambda axis: order.get(axis, -1)))
        if len(read.indices) - 1 in (order.get(summed[-1]), order.get(lanes)):
            left = ex.choose(where(g for g in guards if g.names.isdisjoint(own)), left, real(0))
            right = ex.choose(where(g for g in guards if lanes not in g.names), right, real(0))
            found.append(Transposing(fold, lanes, columns, left, right, taps, summed))
    return sorted(found, key=lambda way: -len(way.taps))[:1]


def build_transposing(site: Site, part: Part, way: Transposing, points: int) -> None:
    """`points` is how many terms of the sum are loaded at once."""
    builder, side, extents = site.builder, site.target.partitions, way.fold.extents
    *_, rows, inner = way.summed
    steps = dict.fromkeys(way.summed, 1) | {inner: even_size(extents[inner], points)}
    steps[rows] = even_size(extents[rows], points // steps[inner]) if steps[inner] == extents[inner] else 1
    if prod(ceil_div(extents[axis], size) for axis, size in steps.items()) > TUNING.matmul_chain:
        raise UnmappableError("its sum is too long to stay accurate in one accumulator")
    ranges = {**part.axes, **{axis: range(extent) for axis, extent in extents.items()}}
    whole = site.around.with_spans({axis: Span.over(values) for axis, values in ranges.items()})
    sizes = {axis: 1 for axis in part.axes if axis not in way.taps} | {way.lanes: side, way.columns: side}
    loops = [(axis, len(part.axes[axis]), size) for axis, size in sizes.items()]
    is_halved = site.is_shared and min(busier_share(extent, size) for _, extent, size in loops) == 1
    with cuts(builder, whole, sizes, None if is_halved else site.shared(best_shared(loops))) as tile:
        if is_halved:
            span = tile.spans[way.columns]
            first, second = ceil_div(span.size, 2), span.size // 2
            stop = span.stop - (builder.cores - 1 - builder.core) * second
            tile = tile.with_spans({way.columns: Span(span.start + builder.core * first, stop, span.size)})
        free = [axis for axis in part.axes if axis == way.columns or axis in way.taps]
        result = tile.along(way.lanes, *free)
        totals = allocate(builder, result, "totals")
        transfers.fill(builder, totals, result, 0)
        with cuts(builder, tile, steps) as piece:
            _Piece(site, way, piece).add_to(totals)
        memory = site.memories[part.target]
        evaluator = Evaluator(
            builder, site.memories, result, result.free_size, shared=shared_nodes(part.body)
        )
        evaluator.known[way.fold] = totals
        values = evaluator.result(part.body, f"{part.target}_tile", memory.element)
        transfers.transfer(builder, memory.place(part.subscripts), values, result, part.guards)


@dataclass(frozen=True)
class _Piece:
    site: Site
    way: Transposing
    tile: Tile

    def add_to(self, totals: Place) -> None:
        builder, way = self.site.builder, self.way
        left, window = self._in_slots(way.left, self.tile, way.lanes, None), self._window()
        with cuts(builder, self.tile, dict.fromkeys(way.taps, 1)) as tap:
            right, tile = (
                self._in_slots(way.right, tap, way.columns, window),
                replace(tap, axes=(way.lanes, way.columns)),
            )
            shape = [tile.spans[axis].size for axis in tile.axes]
            sums = view(
                builder, Place(builder.alloc("sums", "psum", shape, "f32"), offsets(tile, tile.axes)), tile
            )
            with cut(builder, _FLAT, self._flat, builder.target.partitions, "term") as span:
                step = tile.with_spans({WITHIN: Span(Affine(), span.count, span.size)})
                slot = {SLOT: span.start // builder.target.partitions}
                pairs = (left, way.lanes), (right, way.columns)
                operands = [
                    view(builder, place.substitute(slot), step.along(WITHIN, axis)) for place, axis in pairs
                ]
                builder.op(
                    isa.MatmulOp, sums, *operands, builder.truth(Domain.where(Constraint(span.start - 1)))
                )
            total = view(builder, totals, tile)
            builder.op(isa.BinaryOp, total, total, sums, op="add")

    @property
    def _flat(self) -> Span:
        rows, inner = (self.tile.spans[axis] for axis in self.way.summed[-2:])
        return Span(
            Affine(), inner.count if rows.size == 1 else rows.count * inner.size, rows.size * inner.size
        )

    def _in_slots(self, operand: ex.Expr, tile: Tile, axis: str, window: Place | None) -> Place:
        builder, (rows, inner) = self.site.builder, self.way.summed[-2:]
        tile = tile.with_spans({_FLAT: self._flat}).along(axis, rows, inner)
        evaluator = Evaluator(builder, self.site.memories, tile, tile.free_size, shared=shared_nodes(operand))
        element = evaluator.element_of(self.way.left, self.way.right)
        flat = allocate(builder, replace(tile, axes=(axis, _FLAT)), "terms", element)
        row, column = offsets(tile, (rows, inner))
        terms = flat.substitute({_FLAT: row * tile.spans[inner].size + column})
        if window:
            builder.op(isa.CopyOp, view(builder, terms, tile), view(builder, window, tile), engine="scalar")
        else:
            evaluator.compute(operand, terms)
        slots = transposes.allocate_slots(builder, tile, _FLAT, axis, "transposed", element)
        with cut(builder, _FLAT, self._flat, builder.target.partitions, "term") as span:
            position = {SLOT: span.start // builder.target.partitions, WITHIN: Affine.of(_FLAT) - span.start}
            piece = replace(tile.with_spans({_FLAT: span}), axes=(axis, _FLAT))
            transposes.by_matmul(builder, slots.substitute(position), flat, piece)
        return slots

    def _window(self) -> Place | None:
        """The box around what all the taps read, if the right operand is a read that is padded with zeros."""
        builder, way, tile = self.site.builder, self.way, self.tile
        guards, read = guarded(way.right)
        if not way.taps or not isinstance(read, ex.Read):
            return None
        memory = self.site.memories[read.source]
        limits = {Constraint(limit).tightened() for limit in memory.limits(read.indices)}
        moving = {
            n: index for n, index in enumerate(read.indices) if index.names & {*way.taps, *way.summed[-2:]}
        }
        if (
            any(Constraint(guard).tightened() not in limits for guard in guards)
            or len(moving) > FREE_AXES
            or any(way.columns in index.names or not index.is_linear for index in moving.values())
            or any(index.coefficient(axis) < 0 for index in moving.values() for axis in way.summed[-2:])
        ):
            return None
        names, spans = [f"window.{n}" for n in moving], {}
        for name, index in zip(names, moving.values(), strict=True):
            reach = sum(abs(index.coefficient(axis)) * (span.size - 1) for axis, span in tile.spans.items())
            spans[name] = Span(tile.lowest(index), tile.highest(index) + 1, reach + 1)
        box, positions = tile.with_spans(spans), dict(zip(moving, variables(names), strict=True))
        indices = [positions.get(n, index) for n, index in enumerate(read.indices)]
        shape = [box.spans[axis].size for axis in (way.columns, *names)]
        place = Place(
            builder.alloc(f"{read.source}_window", "sbuf", shape, memory.element),
            offsets(box, (way.columns, *names)),
        )
        transfers.load(
            builder, place, memory.place(indices), box.along(way.columns, *names), memory.limits(indices), 0
        )
        return place.substitute(dict(zip(names, moving.values(), strict=True)))
