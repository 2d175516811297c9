"""A contraction whose summed axes run along the rows of both operands, as in the gradient of a filter.

Each operand is loaded with its own axis along the partitions, and transposed on the tensor engine. Images,
rows and chunks of rows then fill the partitions together, and each place within a chunk takes a matmul. A tap
that moves along the rows is only an offset there, so its values share their transposes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium import transfers
from sure_ir.targets.trainium.contractions import Window, window_of
from sure_ir.targets.trainium.evaluator import Evaluator
from sure_ir.targets.trainium.guards import ceil_div, even_size, where
from sure_ir.targets.trainium.nodes import (
    Fold,
    combined,
    guarded,
    guarded_factors,
    outermost_folds,
    real,
    shared_nodes,
    slides,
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

_DEPTH, _CHUNK, _PLACE = "summed.depth", "summed.chunk", "summed.place"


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

    @property
    def tiled(self) -> tuple[str, ...]:
        """Those of which a piece takes several values."""
        return self.summed[-FREE_AXES:]

    @property
    def shift(self) -> Window | None:
        """The tap that moves along the rows, if its values share most of their terms."""
        windows = (window_of(self.right, self.summed[-1], tap) for tap in reversed(self.taps))
        return next((window for window in windows if window and window.stride <= TUNING.shared_stride), None)


@dataclass(frozen=True)
class Pieces:
    """A piece has `sizes` of the tiled axes. Each of its rows lies on the partitions in `chunks` parts."""

    sizes: tuple[int, ...]
    chunks: int

    @property
    def length(self) -> int:
        return self.sizes[-1] // self.chunks

    @property
    def depth(self) -> int:
        return prod(self.sizes[:-1]) * self.chunks


def ways_to_transpose(part: Part) -> list[Transposing]:
    folds, found = outermost_folds(part.body), list[Transposing]()
    if len(folds) != 1 or (fold := folds[0]).op != "add" or part.stepwise:
        return found
    guards, factors = guarded_factors(fold.term)
    for lanes in part.axes:
        left, right = (
            combined("mul", [f for f in factors if (lanes in f.names) == s]) for s in (True, False)
        )
        own = [axis for axis in part.axes if axis in right.names - left.names]
        if not own or lanes not in left.names or not left.names & right.names >= fold.extents.keys():
            continue
        columns = max(own, key=lambda axis: (not slides(right, axis, fold.extents), len(part.axes[axis])))
        taps, read = tuple(axis for axis in own if axis != columns), next(iter(ex.reads(left)), None)
        if (
            read is None
            or len(taps) > FREE_AXES
            or (len(fold.axes) < 2 and not slides(right, next(iter(fold.extents)), taps))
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


def likely_pieces(way: Transposing, longest: int, target: TrainiumTarget) -> Pieces:
    """Those that take the fewest cycles of the tensor engine, with chunks no longer than `longest`."""
    *outer, row = (way.fold.extents[axis] for axis in way.tiled)

    def options() -> Iterator[Pieces]:
        for chunks in range(1, min(row, target.partitions) + 1):
            sizes, room = [even_size(ceil_div(row, chunks), longest) * chunks], target.partitions // chunks
            for extent in reversed(outer):
                sizes.insert(0, even_size(extent, room))
                room //= sizes[0]
            yield Pieces(tuple(sizes), chunks)

    def cost(pieces: Pieces) -> float:
        count = prod(map(ceil_div, (*outer, row), pieces.sizes))
        # Whole rows are contiguous in HBM, and DMA moves short runs slowly.
        run = min(row, pieces.sizes[-1]) * (prod(pieces.sizes[-2:-1]) if pieces.sizes[-1] >= row else 1)
        return count * (pieces.length + 1) * (1 + TUNING.exposed * target.dma_overhead_bytes / run)

    return min(options(), key=cost)


def build_transposing(site: Site, part: Part, way: Transposing, pieces: Pieces) -> None:
    builder, side = site.builder, site.target.partitions
    steps = dict.fromkeys(way.summed, 1) | dict(zip(way.tiled, pieces.sizes, strict=True))
    # All pieces are alike. The terms that this adds are 0.
    padded = {axis: range(ceil_div(way.fold.extents[axis], size) * size) for axis, size in steps.items()}
    whole = site.around.with_spans({axis: Span.over(v) for axis, v in {**part.axes, **padded}.items()})
    sizes = {axis: 1 for axis in part.axes if axis not in way.taps} | {way.lanes: side, way.columns: side}
    loops = [(axis, len(part.axes[axis]), size) for axis, size in sizes.items()]
    is_halved = site.is_shared and min(busier_share(extent, size) for _, extent, size in loops) == 1
    with cuts(builder, whole, sizes, None if is_halved else site.shared(best_shared(loops))) as tile:
        if is_halved:
            span = tile.spans[way.columns]
            first, second = ceil_div(span.size, 2), span.size // 2
            stop = span.stop - (builder.cores - 1 - builder.core) * second
            tile = tile.with_spans({way.columns: Span(span.start + builder.core * first, stop, span.size)})
        result = tile.along(way.lanes, *(a for a in part.axes if a == way.columns or a in way.taps))
        memory, totals = site.memories[part.target], _summed(site, way, pieces, result, steps)
        values = allocate(builder, result, f"{part.target}_tile", memory.element)
        with _slabs(site, way, result) as slab:
            evaluator = Evaluator(
                builder, site.memories, slab, slab.free_size, shared=shared_nodes(part.body)
            )
            evaluator.known[way.fold] = totals
            evaluator.compute(part.body, values)
        transfers.transfer(builder, memory.place(part.subscripts), values, result, part.guards)


@contextmanager
def _slabs(site: Site, way: Transposing, tile: Tile) -> Iterator[Tile]:
    """Loop over the taps for which an instruction has no axis left."""
    with cuts(site.builder, tile, dict.fromkeys(way.taps[: 1 - FREE_AXES], 1)) as slab:
        yield slab.along(*tile.axes)


def _summed(site: Site, way: Transposing, pieces: Pieces, tile: Tile, steps: Mapping[str, int]) -> Place:
    """Too many pieces to stay accurate in one accumulator are added up in blocks."""
    builder, totals = site.builder, allocate(site.builder, tile, "totals")
    counts = {axis: tile.spans[axis].size // size for axis, size in steps.items()}
    if prod(counts.values()) <= TUNING.matmul_chain:
        with cuts(builder, tile, steps) as piece:
            is_first = where(tile.spans[axis].start - piece.spans[axis].start for axis in steps)
            _Piece(site, way, pieces, piece).add_to(totals, is_first)
        return totals
    axis = max(counts, key=counts.__getitem__)
    with _slabs(site, way, tile) as slab:
        transfers.fill(builder, totals, slab, 0)
    size = max(1, counts[axis] * TUNING.matmul_chain // prod(counts.values())) * steps[axis]
    with cuts(builder, tile, {axis: size}) as block:
        subtotals = _summed(site, way, pieces, block, steps)
        with _slabs(site, way, tile) as slab:
            total = view(builder, totals, slab)
            builder.op(isa.BinaryOp, total, total, view(builder, subtotals, slab), op="add")
    return totals


@dataclass(frozen=True)
class _Piece:
    site: Site
    way: Transposing
    pieces: Pieces
    tile: Tile

    def add_to(self, totals: Place, is_first: Domain) -> None:
        builder, way, inner = self.site.builder, self.way, self.way.summed[-1]
        tile = self._whole(self.tile)
        start = tile.spans[inner].start + Affine.of(_CHUNK) * self.pieces.length
        plain, places = {inner: start + Affine.of(_PLACE)}, Span.over(range(self.pieces.length))
        left = self._transposed(
            self._terms(way.left, tile, way.lanes).substitute(plain), tile, way.lanes, places
        )
        window = self._window(tile)
        shift = way.shift if window else None
        with cuts(builder, tile, {tap: 1 for tap in way.taps if not shift or tap != shift.tap}) as step:
            terms = window or self._terms(way.right, step, way.columns)
            if shift:
                position = shift.position.substitute({inner: Affine.of(_PLACE)})
                reach = step.with_spans({_PLACE: places})
                least, greatest = reach.lowest(position).constant, reach.highest(position).constant
                along = {
                    name: form.substitute({shift.name: Affine.of(_PLACE)})
                    for name, form in shift.point.items()
                }
                terms = terms.substitute({**along, inner: start + along[inner]})
                right = self._transposed(terms, step, way.columns, Span.over(range(least, greatest + 1)))
                right = right.substitute({_PLACE: position})
            else:
                right = self._transposed(terms.substitute(plain), step, way.columns, places)
            most = builder.target.moving_max // step.spans[way.columns].size
            together = {shift.tap: most if shift.dilation > 0 else 1} if shift else {}
            with cuts(builder, step, together) as bank:
                self._multiply(left, right, bank.along(way.lanes, *together, way.columns), totals, is_first)

    def _whole(self, tile: Tile) -> Tile:
        sizes = dict(zip(self.way.tiled, self.pieces.sizes, strict=True))
        spans = {a: Span(tile.spans[a].start, tile.spans[a].start + size, size) for a, size in sizes.items()}
        own = {_CHUNK: self.pieces.chunks, _DEPTH: self.pieces.depth}
        return tile.with_spans(spans | {axis: Span.over(range(size)) for axis, size in own.items()})

    def _multiply(self, left: Place, right: Place, tile: Tile, totals: Place, is_first: Domain) -> None:
        builder, shape = self.site.builder, [tile.spans[axis].size for axis in tile.axes]
        sums = view(
            builder, Place(builder.alloc("sums", "psum", shape, "f32"), offsets(tile, tile.axes)), tile
        )
        with cut(builder, _PLACE, Span.over(range(self.pieces.length)), 1, "place") as place:
            step = tile.with_spans({_PLACE: place})
            stationary = view(builder, left, step.along(_DEPTH, self.way.lanes))
            moving = view(builder, right, step.along(_DEPTH, *tile.free))
            builder.op(isa.MatmulOp, sums, stationary, moving, builder.truth(where([place.start - 1])))
        total = view(builder, totals, tile)
        with builder.when(is_first):
            builder.op(isa.CopyOp, total, sums, engine="scalar")
        with builder.unless(is_first):
            builder.op(isa.BinaryOp, total, total, sums, op="add")

    def _terms(self, operand: ex.Expr, tile: Tile, axis: str) -> Place:
        """The values of an operand for this piece, with `axis` along the partitions."""
        way, tile = self.way, tile.along(axis, *self.way.tiled)
        guards, value = guarded(operand)
        guards += [-Affine.of(name) + (way.fold.extents[name] - 1) for name in way.tiled]
        value = ex.choose(where(guards), value, real(0))
        evaluator = Evaluator(
            self.site.builder, self.site.memories, tile, tile.free_size, shared=shared_nodes(value)
        )
        terms = allocate(self.site.builder, tile, "terms", evaluator.element_of(way.left, way.right))
        evaluator.compute(value, terms)
        return terms

    def _transposed(self, terms: Place, tile: Tile, axis: str, places: Span) -> Place:
        builder, element = self.site.builder, terms.type.element
        shape = self.pieces.depth, places.size, tile.spans[axis].size
        slots = Place(
            builder.alloc("transposed", "sbuf", shape, element),
            offsets(tile.with_spans({_PLACE: places}), (_DEPTH, _PLACE, axis)),
        )
        with cut(builder, _PLACE, places, 1, "place") as place:
            one = tile.with_spans({_PLACE: place})
            turned = replace(one, axes=(_DEPTH, axis))
            landing = Place(builder.alloc("turned", "psum", shape[::2], element), offsets(one, turned.axes))
            rows = view(builder, terms, one.along(axis, *self.way.tiled[:-1], _CHUNK))
            builder.op(isa.TransposeOp, view(builder, landing, turned), rows)
            transfers.copy(builder, slots, landing, turned)
        return slots

    def _window(self, tile: Tile) -> Place | None:
        """The box around what all the taps read, if the right operand is a read that is padded with zeros."""
        builder, way = self.site.builder, self.way
        guards, read = guarded(way.right)
        if not way.taps or not isinstance(read, ex.Read):
            return None
        memory = self.site.memories[read.source]
        limits = {Constraint(limit).tightened() for limit in memory.limits(read.indices)}
        moving = {n: index for n, index in enumerate(read.indices) if index.names & {*way.taps, *way.tiled}}
        if (
            any(Constraint(guard).tightened() not in limits for guard in guards)
            or len(moving) > FREE_AXES
            or any(way.columns in index.names or not index.is_linear for index in moving.values())
            or any(index.coefficient(axis) < 0 for index in moving.values() for axis in way.tiled)
        ):
            return None
        names, spans = [f"window.{n}" for n in moving], {}
        for name, index in zip(names, moving.values(), strict=True):
            reach = sum(abs(index.coefficient(axis)) * (span.size - 1) for axis, span in tile.spans.items())
            spans[name] = Span(tile.lowest(index), tile.highest(index) + 1, reach + 1)
        box, positions = tile.with_spans(spans), dict(zip(moving, variables(names), strict=True))
        indices = [positions.get(n, index) for n, index in enumerate(read.indices)]
        shape = [box.spans[axis].size for axis in (way.columns, *names)]
        element = Evaluator(builder, self.site.memories, tile, 1).element_of(way.left, way.right)
        place = Place(
            builder.alloc(f"{read.source}_window", "sbuf", shape, element),
            offsets(box, (way.columns, *names)),
        )
        transfers.load(
            builder, place, memory.place(indices), box.along(way.columns, *names), memory.limits(indices), 0
        )
        return place.substitute(dict(zip(names, moving.values(), strict=True)))
