"""The part of an index space that is in hand, and where its values are kept."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod

from xdsl.ir import SSAValue

from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.tile import RefType, memory
from sure_ir.dialects.tile.base import ref
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.guards import ceil_div, inequalities, solved_for, where
from sure_ir.targets.trainium.nodes import UnmappableError

# Indices with the one value 0, for a tile that has nothing to put on an axis. No user's name has a dot.
LANE, COLUMN = "one.lane", "one.column"


@dataclass(frozen=True)
class Span:
    """Some consecutive values of an index, never more than `size`. The ends are the builder's integers."""

    start: Affine
    stop: Affine
    size: int

    @staticmethod
    def at(position: Affine) -> Span:
        return Span(position, position + 1, 1)

    @staticmethod
    def over(values: range) -> Span:
        return Span(Affine.of(values.start), Affine.of(values.stop), len(values))

    @property
    def count(self) -> Affine:
        return self.stop - self.start


@dataclass(frozen=True)
class Shift:
    """Buffers with `axis` along the partitions begin at the partition `first`, which is at most `most`."""

    axis: str
    first: Affine
    most: int


@dataclass(frozen=True)
class Tile:
    """A box of points. `axes` lie along the partitions and then along the free axes."""

    spans: Mapping[str, Span]
    axes: tuple[str, ...] = ()
    shift: Shift | None = None

    def with_spans(self, spans: Mapping[str, Span]) -> Tile:
        return replace(self, spans={**self.spans, **spans})

    def along(self, *axes: str) -> Tile:
        """Free axes of one element are left out, since nothing varies along them."""
        return replace(self, axes=(axes[0], *(axis for axis in axes[1:] if self.spans[axis].size > 1)))

    def using(self, names: frozenset[str]) -> Tile:
        """Without the free axes that are not among `names`."""
        return self.along(self.axes[0], *(axis for axis in self.free if axis in names))

    @property
    def free(self) -> tuple[str, ...]:
        return self.axes[1:]

    @property
    def free_size(self) -> int:
        return prod(self.spans[axis].size for axis in self.free)

    def moving(self, form: Affine) -> list[str]:
        """The axes along which `form` changes."""
        return [axis for axis in self.axes if axis in form.names and self.spans[axis].size > 1]

    def check_strides(self, *forms: Affine) -> None:
        for axis in self.axes:
            if self.spans[axis].size > 1 and any(form.divides(axis) for form in forms):
                raise UnmappableError(f"'{axis}' is divided, so no stride follows it across a tile")

    def first(self, form: Affine) -> Affine:
        return form.substitute({name: span.start for name, span in self.spans.items()})

    def highest(self, form: Affine) -> Affine:
        spans = self.spans.items()
        return form.substitute(
            {n: s.stop - 1 if form.coefficient(n) > 0 and s.size > 1 else s.start for n, s in spans}
        )

    def lowest(self, form: Affine) -> Affine:
        return -self.highest(-form)

    def inside(self, domain: Domain) -> Domain:
        """A condition under which every point of the tile is in `domain`."""
        return Domain(tuple(where(map(self.lowest, inequalities(p))).pieces[0] for p in domain.pieces))

    def touches(self, domain: Domain) -> Domain:
        """A condition without which no point of the tile is in `domain`."""
        return Domain(tuple(where(map(self.highest, inequalities(p))).pieces[0] for p in domain.pieces))


@dataclass(frozen=True)
class Place:
    """Where the value of each point is. The subscripts mix indices with the builder's integers."""

    buffer: SSAValue
    subscripts: tuple[Affine, ...]
    overruns: bool = False
    """Whether a subscript may run on into the next row, which a slice cannot say."""

    @property
    def type(self) -> RefType:
        return ref(self.buffer)

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(subscript.names for subscript in self.subscripts))

    def substitute(self, values: Mapping[str, Affine]) -> Place:
        return replace(self, subscripts=tuple(form.substitute(values) for form in self.subscripts))

    def stride(self, axis: str) -> int:
        return self.flat.coefficient(axis)

    @property
    def flat(self) -> Affine:
        total = Affine()
        for subscript, extent in zip(self.subscripts, self.type.shape, strict=True):
            total = total * extent + subscript
        return total


def offsets(tile: Tile, axes: Iterable[str]) -> tuple[Affine, ...]:
    return tuple(Affine.of(axis) - tile.spans[axis].start for axis in axes)


def allocate(builder: Builder, tile: Tile, label: str, element: str = "f32") -> Place:
    """A buffer in SBUF with one element for each point of `tile`."""
    shape, subscripts = [tile.spans[axis].size for axis in tile.axes], offsets(tile, tile.axes)
    if not tile.free:
        shape, subscripts = [*shape, 1], (*subscripts, Affine())
    if tile.shift and tile.shift.axis == tile.axes[0]:
        shape[0], subscripts = shape[0] + tile.shift.most, (subscripts[0] + tile.shift.first, *subscripts[1:])
    return Place(builder.alloc(label, "sbuf", shape, element), subscripts)


def staggered(builder: Builder, tile: Tile, lanes: str, steps: Mapping[str, int], shared: str | None) -> Tile:
    """Each DMA engine serves its own partitions, so tiles of few lanes take turns among their starts.

    `steps` are those of the loops around the tile.
    """
    starts = builder.target.start_partitions(tile.spans[lanes].size)
    turn = Affine()
    for axis, step in steps.items():
        own = tile.spans[axis].start // (step * (2 if axis == shared else 1))
        turn += own if len(builder.interval(own)) > 1 else 0
    if len(starts) == 1 or turn.is_constant:
        return tile
    return replace(
        tile, shift=Shift(lanes, builder.let("partition", turn % len(starts) * starts.step), starts[-1])
    )


def view(builder: Builder, place: Place, tile: Tile) -> SSAValue:
    """The values of `tile`, in the order of its axes: as a slice if they are one, else by strides."""
    buffer, axes = place.type, tile.axes
    tile.check_strides(*place.subscripts)
    if buffer.space == "hbm":
        axes = tuple(axis for axis in axes if tile.spans[axis].size > 1)
    counts, shape = [tile.spans[axis].count for axis in axes], [tile.spans[axis].size for axis in axes]
    holders = [[d for d, s in enumerate(place.subscripts) if axis in s.names] for axis in axes]
    positions = [holder[0] for holder in holders if len(holder) == 1]
    steps = [0] * len(buffer.shape)
    for axis, position in zip(axes, positions, strict=False):
        steps[position] = place.subscripts[position].coefficient(axis)
    strides = [place.stride(axis) for axis in axes]
    is_slice = len(positions) == len(axes) and positions == sorted(set(positions)) and min(steps) >= 0
    if len(axes) < (1 if buffer.space == "hbm" else 2):
        counts, shape, strides, steps[-1] = [*counts, Affine.of(1)], [*shape, 1], [*strides, 1], 1
    result = RefType.of(buffer.space, shape, buffer.element)
    if place.overruns or not is_slice:
        operands = map(builder.index, [tile.first(place.flat), *counts])
        return builder.op(memory.PatternOp, place.buffer, *operands, result=result, strides=strides).result
    starts = [tile.first(subscript) for subscript in place.subscripts]
    if all(start == Affine() for start in starts) and tuple(counts) == tuple(map(Affine.of, buffer.shape)):
        return place.buffer
    operands = map(builder.index, starts + counts)
    return builder.op(memory.SliceOp, place.buffer, *operands, result=result, steps=steps).result


def bounds_on(tile: Tile, axis: str, guards: Iterable[Affine]) -> tuple[list[Affine], list[Affine]]:
    """Starts and stops, the tile's own first, outside which `axis` has no point that meets `guards`."""
    span, others = tile.spans[axis], Tile({name: s for name, s in tile.spans.items() if name != axis})
    starts, stops = [span.start], [span.stop]
    for guard in guards:
        if guard.coefficient(axis):
            is_start, bound = solved_for(others.highest(guard), axis)
            (starts if is_start else stops).append(bound)
    return starts, stops


def live_span(builder: Builder, tile: Tile, axis: str, guards: Iterable[Affine], step: int) -> Span:
    """The values of `axis` at which some point meets `guards`, from a multiple of `step`. Never empty."""
    span, (starts, stops) = tile.spans[axis], bounds_on(tile, axis, guards)
    first = builder.least([builder.greatest(starts), span.stop - 1], f"{axis}_first") // step * step
    return Span(first, builder.greatest([builder.least(stops), first + 1], f"{axis}_end"), span.size)


def inner_span(builder: Builder, tile: Tile, axis: str, guards: Iterable[Affine], step: int) -> Span:
    """Values of `axis` at which all points meet `guards`. Its ends are the tile's or multiples of `step`."""
    span, others = tile.spans[axis], Tile({name: s for name, s in tile.spans.items() if name != axis})
    starts, stops = [span.start], [span.stop]
    for guard in guards:
        is_start, bound = solved_for(others.lowest(guard), axis)
        (starts if is_start else stops).append((bound + (step - 1) * is_start) // step * step)
    start = (
        span.start
        if len(starts) == 1
        else builder.least([builder.greatest(starts), span.stop], f"{axis}_inner")
    )
    stop = span.stop if len(stops) == 1 else builder.greatest([builder.least(stops), start], f"{axis}_edge")
    return Span(start, stop, span.size)


@contextmanager
def cut(
    builder: Builder, axis: str, span: Span, size: int, label: str = "", shared: bool = False
) -> Iterator[Span]:
    """Loop over `span` in pieces of `size`. If it is `shared`, the cores take the pieces in turn."""
    label = label or (f"{axis}0" if size > 1 else axis)
    if span.size == 1:
        with builder.when(Domain.where(Constraint(builder.core, is_equality=True)) if shared else Domain()):
            yield span
        return
    size, count, values = min(size, span.size), span.count, None
    if count.is_constant:
        starts = builder.interval(span.start)
        values = range(starts.start, starts.stop + (count.constant - 1) // size * size)
    start, step = (
        (span.start + builder.core * size, builder.cores * size) if shared else (span.start, Affine.of(size))
    )
    with builder.loop(label, start, span.stop, step, values) as position:
        if size == 1 or (count.is_constant and count.constant % size == 0):
            yield Span(position, position + size, size)
        else:
            yield Span(position, builder.least([position + size, span.stop], f"{label}_end"), size)


@contextmanager
def cuts(builder: Builder, tile: Tile, sizes: Mapping[str, int], shared: str | None = None) -> Iterator[Tile]:
    """Nested loops, which cut each of the axes into pieces of its size."""
    with ExitStack() as loops:
        spans = {
            axis: loops.enter_context(cut(builder, axis, tile.spans[axis], size, shared=axis == shared))
            for axis, size in sizes.items()
        }
        yield tile.with_spans(spans)


def busier_share(extent: int, size: int) -> float:
    """The part of an axis that core 0 gets when two cores take its pieces in turn."""
    pairs, rest = divmod(extent, 2 * size)
    return (pairs * size + min(rest, size)) / extent


def best_shared(loops: Sequence[tuple[str, int, int]]) -> str:
    """Of some (axis, extent, size), the outermost that two cores share about as evenly as any."""
    return min(loops, key=lambda loop: ceil_div(int(100 * busier_share(*loop[1:])), 4))[0]
