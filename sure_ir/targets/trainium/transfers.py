"""DMA between HBM and SBUF, clipped so that it never leaves a tensor or a domain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import gcd

from xdsl.ir import SSAValue

from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile import instructions
from sure_ir.dialects.tile.base import ELEMENT_BYTES, FLOATS, ref
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium import transposes
from sure_ir.targets.trainium.builder import INTEGER_MAX, Builder
from sure_ir.targets.trainium.guards import where
from sure_ir.targets.trainium.regions import Place, Span, Tile, allocate, bounds_on, cut, offsets, view


@dataclass(frozen=True)
class Memory:
    """A tensor or a variable in HBM. An axis of the buffer that is shorter than its range wraps around."""

    buffer: SSAValue
    ranges: tuple[range, ...]
    shape: tuple[int, ...]

    @property
    def element(self) -> str:
        return ref(self.buffer).element

    def place(self, indices: Sequence[Affine]) -> Place:
        subscripts = (
            index - values.start if extent == len(values) else (index - values.start) % extent
            for index, values, extent in zip(indices, self.ranges, self.shape, strict=True)
        )
        return Place(self.buffer, tuple(subscripts) or (Affine(),))

    def limits(self, indices: Sequence[Affine]) -> list[Affine]:
        pairs = zip(indices, self.ranges, strict=True)
        return [side for index, values in pairs for side in (index - values.start, values.stop - 1 + -index)]


def open_guards(builder: Builder, tile: Tile, guards: Iterable[Affine]) -> list[Affine]:
    """The inequalities that some point of the tile might fail."""
    return [guard for guard in dict.fromkeys(guards) if builder.interval(tile.lowest(guard)).start < 0]


def fill(builder: Builder, place: Place, tile: Tile, value: float) -> None:
    constant = (
        builder.real(value) if place.type.element in FLOATS else builder.integer(min(int(value), INTEGER_MAX))
    )
    builder.op(instructions.FillOp, view(builder, place, tile), constant)


def copy(builder: Builder, dst: Place, src: Place, tile: Tile) -> None:
    builder.op(instructions.CopyOp, view(builder, dst, tile), view(builder, src, tile))


def load(builder: Builder, dst: Place, src: Place, tile: Tile, guards: Sequence[Affine], rest: float) -> None:
    """Load the points that meet `guards`, and set the others to `rest`."""
    guards = open_guards(builder, tile, guards)
    with builder.unless(tile.inside(where(guards))):
        fill(builder, dst, tile, rest)
    transfer(builder, dst, src, tile, guards, may_stage=True)


def transfer(
    builder: Builder, dst: Place, src: Place, tile: Tile, guards: Sequence[Affine], may_stage: bool = False
) -> None:
    """Move the points that meet `guards`. With `may_stage` an engine may do the last step into `dst`."""
    guards = open_guards(builder, tile, guards)

    if slanted := [guard for guard in guards if len(tile.moving(guard)) > 1]:
        upright = [guard for guard in guards if guard not in slanted]
        with builder.when(tile.inside(where(slanted))):
            transfer(builder, dst, src, tile, upright, may_stage)
        with (
            builder.unless(tile.inside(where(slanted))),
            builder.when(tile.touches(where(guards))),
            _slices(builder, tile, tile.moving(slanted[0])) as one,
        ):
            transfer(builder, dst, src, one, guards)
    else:
        box = tile.with_spans({axis: _clipped(builder, tile, axis, guards) for axis in tile.axes})
        present = [tile.first(guard) for guard in guards if not tile.moving(guard)]
        present += [box.spans[a].count - 1 for a in tile.axes if box.spans[a] != tile.spans[a]]
        whole_lanes = box.spans[tile.axes[0]].start == tile.spans[tile.axes[0]].start
        with builder.when(where(present)):
            _move(builder, dst, src, box.along(*box.axes), may_stage and whole_lanes)


@contextmanager
def _slices(builder: Builder, tile: Tile, axes: Sequence[str]) -> Iterator[Tile]:
    """Loop over the positions of the shortest of `axes`."""
    axis = min(axes, key=lambda axis: tile.spans[axis].size)
    with cut(builder, axis, tile.spans[axis], 1) as span:
        yield tile.with_spans({axis: span}).along(*tile.axes)


def _clipped(builder: Builder, tile: Tile, axis: str, guards: Sequence[Affine]) -> Span:
    starts, stops = bounds_on(tile, axis, (guard for guard in guards if tile.moving(guard) == [axis]))
    if len(starts) == len(stops) == 1:
        return tile.spans[axis]
    start, stop = builder.greatest(starts, f"{axis}_from"), builder.least(stops, f"{axis}_to")
    return Span(start, stop, max(1, min(tile.spans[axis].size, builder.interval(stop - start).stop - 1)))


def _move(builder: Builder, dst: Place, src: Place, tile: Tile, may_stage: bool) -> None:
    tile = tile.along(tile.axes[0], *sorted(tile.free, key=lambda axis: -abs(dst.stride(axis))))
    inner = tile.axes[-1]
    step = src.stride(inner) if tile.free else 1
    backward = [a for a in tile.axes if tile.spans[a].size > 1 and min(dst.stride(a), src.stride(a)) < 0]
    if may_stage and (mirrored := [axis for axis in backward if _pays_to_mirror(src, tile, axis)]):
        _load_mirrored(builder, dst, src, tile, mirrored[-1])
    elif may_stage and backward == [tile.axes[0]] and _can_turn(dst, src, tile):
        _load_upside_down(builder, dst, src, tile)
    elif backward:
        with _slices(builder, tile, backward) as one:
            _move(builder, dst, src, one, may_stage=False)
    elif len(tile.free) > FREE_AXES and (merged := _with_rows_merged(dst, src, tile)):
        _move(builder, *merged, may_stage)
    elif len(tile.free) > FREE_AXES:
        with _slices(builder, tile, tile.free[:-1]) as one:
            _move(builder, dst, src, one, may_stage)
    elif _lies_across(src, tile) or _lies_across(dst, tile):
        if src.type.space != "hbm" and (merged := _with_rows_merged(dst, src, tile)):
            _move(builder, *merged, may_stage)
        elif len(tile.free) > (2 if src.type.space == "hbm" else 1):
            with _slices(builder, tile, tile.free[:-1]) as one:
                _move(builder, dst, src, one, may_stage)
        elif src.type.space == "hbm":
            _load_transposed(builder, dst, src, tile, may_stage)
        else:
            _store_transposed(builder, dst, src, tile)
    elif may_stage and _has_short_rows(dst, src, tile):
        builder.op(
            instructions.DmaOp,
            view(builder, rows := _landing(builder, src, tile), tile),
            view(builder, src, tile),
        )
        copy(builder, dst, rows, tile)
    elif may_stage and 1 < step == src.subscripts[-1].coefficient(inner) <= TUNING.dense_stride:
        copy(builder, dst, _with_gaps(builder, src, tile, step), tile)
    else:
        builder.op(instructions.DmaOp, view(builder, dst, tile), view(builder, src, tile))


def _with_rows_merged(dst: Place, src: Place, tile: Tile) -> tuple[Place, Place, Tile] | None:
    """With the last two axes as one, if whole rows follow one another on both sides."""
    if len(tile.free) < 2:
        return None
    *others, outer, inner = tile.axes
    rows, row = tile.spans[outer], tile.spans[inner]
    if row.count != Affine.of(row.size) or any(
        p.stride(outer) != row.size * p.stride(inner) for p in (dst, src)
    ):
        return None
    values = {outer: rows.start, inner: row.start + Affine.of(inner)}
    dst, src = (replace(place.substitute(values), overruns=True) for place in (dst, src))
    span = Span(Affine(), rows.count * row.size, rows.size * row.size)
    return dst, src, tile.with_spans({inner: span}).along(*others, inner)


def is_aligned(builder: Builder, dst: Place, tile: Tile) -> bool:
    """Whether a transposing DMA may write each row of the tile there."""
    within = replace(dst, subscripts=(Affine(), *dst.subscripts[1:])).flat
    start = (
        gcd(builder.factor(tile.first(within)), *map(dst.stride, tile.free[:-1]))
        * ELEMENT_BYTES[dst.type.element]
    )
    return start % builder.target.transpose_alignment_bytes == 0


def _landing(builder: Builder, src: Place, tile: Tile) -> Place:
    return allocate(builder, tile, "raw", src.type.element)


def _lies_across(place: Place, tile: Tile) -> bool:
    """Whether the rows of a tensor run along the partitions."""
    lanes, inner = tile.axes[0], tile.axes[-1]
    return (
        place.type.space == "hbm"
        and place.stride(lanes) == 1 < place.stride(inner)
        and min(tile.spans[lanes].size, tile.spans[inner].size) >= TUNING.transposed_side
        and ELEMENT_BYTES[place.type.element] > 1
    )


def _load_transposed(builder: Builder, dst: Place, src: Place, tile: Tile, may_stage: bool) -> None:
    element, landing = src.type.element, dst
    if dst.type.element != element or not is_aligned(builder, dst, tile):
        shape = [tile.spans[axis].size for axis in tile.axes]
        shape[-1] = transposes.padded(builder.target, shape[-1], element)
        landing = Place(builder.alloc("raw", "sbuf", shape, element), offsets(tile, tile.axes))
    rows = view(builder, src, replace(tile, axes=tile.axes[::-1]))
    builder.op(instructions.DmaTransposeOp, view(builder, landing, tile), rows)
    if landing is not dst:
        kind = instructions.CopyOp if may_stage else instructions.DmaOp
        builder.op(kind, view(builder, dst, tile), view(builder, landing, tile))


def _store_transposed(builder: Builder, dst: Place, src: Place, tile: Tile) -> None:
    lanes, inner = tile.axes
    turned = transposes.allocate_slots(builder, tile, inner, lanes, "transposed", src.type.element)
    transposes.by_dma(builder, turned, src, tile, inner)
    for piece, position in transposes.slots(builder, tile, tile.spans[inner], lanes):
        builder.op(
            instructions.DmaOp,
            view(builder, dst.substitute({inner: position}), piece),
            view(builder, turned, piece),
        )


def _has_short_rows(dst: Place, src: Place, tile: Tile) -> bool:
    """Whether what is contiguous in HBM lies apart in SBUF, as short padded rows and phases do."""
    if tile.free and src.stride(tile.free[-1]) == 1 < dst.stride(tile.free[-1]):
        return True
    if len(tile.free) < 2 or src.type.element != dst.type.element:
        return False
    outer, inner = tile.free[-2:]
    length = tile.spans[inner].size
    is_short = length * ELEMENT_BYTES[src.type.element] < TUNING.short_run_bytes
    return is_short and src.stride(inner) == 1 and src.stride(outer) == length < dst.stride(outer)


class Mirror:
    """Reverses a free axis of a tile, by a gather. No other instruction runs backward."""

    def __init__(self, builder: Builder, tile: Tile, axis: str) -> None:
        self._builder, self._tile = builder, tile
        self._positions = allocate(builder, tile, "backward", "ui32")
        strides = {name: self._positions.stride(name) for name in tile.free}
        steps = [0, *(-stride if name == axis else stride for name, stride in strides.items())]
        operands = (
            (tile.spans[axis].count - 1) * strides[axis],
            *(tile.spans[name].count for name in tile.free),
        )
        builder.op(
            instructions.IotaOp,
            view(builder, self._positions, tile),
            *map(builder.index, operands),
            steps=steps,
        )

    def copy(self, dst: Place, src: Place) -> None:
        builder, tile = self._builder, self._tile
        spans = {axis: tile.spans[axis] for axis in tile.free[1:]}
        whole = tile.with_spans({axis: Span(s.start, s.start + s.size, s.size) for axis, s in spans.items()})
        operands = view(builder, dst, tile), view(builder, src, whole), view(builder, self._positions, tile)
        builder.op(instructions.GatherOp, *operands)


def _pays_to_mirror(src: Place, tile: Tile, axis: str) -> bool:
    """The other way is a transfer for each position of `axis`, which suits only few or long slices."""
    if axis not in tile.free or src.stride(axis) >= 0:
        return False
    size = tile.spans[axis].size
    is_finely_cut = size >= TUNING.transposed_side and tile.free_size // size <= TUNING.mirrored_points
    return is_finely_cut or (axis == tile.axes[-1] and src.stride(axis) == -1)


def _load_mirrored(builder: Builder, dst: Place, src: Place, tile: Tile, axis: str) -> None:
    """Load forward a source that runs backward along a free axis."""
    span, rows = tile.spans[axis], allocate(builder, tile, "raw", dst.type.element)
    forward = src.substitute({axis: span.start + span.stop - 1 + -Affine.of(axis)})
    _move(builder, rows, forward, tile, may_stage=True)
    Mirror(builder, tile, axis).copy(dst, rows)


def _can_turn(dst: Place, src: Place, tile: Tile) -> bool:
    return (
        len(tile.free) == 1
        and src.stride(tile.axes[0]) < -1
        and src.stride(tile.axes[1]) == 1
        and min(tile.spans[axis].size for axis in tile.axes) >= TUNING.transposed_side
        and ELEMENT_BYTES[src.type.element] > 1
    )


def _load_upside_down(builder: Builder, dst: Place, src: Place, tile: Tile) -> None:
    """Nothing reverses the partitions, so the rows are transposed, mirrored and transposed back."""
    (lanes, inner), rows = tile.axes, _landing(builder, src, tile)
    for piece, position in transposes.slots(builder, tile, tile.spans[inner], lanes):
        turned = allocate(builder, piece, "turned", src.type.element)
        _move(builder, turned, src.substitute({inner: position}), piece, may_stage=True)
        back = view(builder, rows.substitute({inner: position}), replace(piece, axes=piece.axes[::-1]))
        builder.op(instructions.DmaTransposeOp, back, view(builder, turned, piece))
    copy(builder, dst, rows, tile)


def _with_gaps(builder: Builder, src: Place, tile: Tile, step: int) -> Place:
    """Load whole rows of a source that takes every `step`-th element of them."""
    inner = tile.axes[-1]
    span, index = tile.spans[inner], Affine.of(inner)
    dense = tile.with_spans(
        {inner: Span(span.start * step, (span.stop - 1) * step + 1, (span.size - 1) * step + 1)}
    )
    rows = _landing(builder, src, dense)
    whole = Place(src.buffer, (*src.subscripts[:-1], src.subscripts[-1] - index * (step - 1)))
    builder.op(instructions.DmaOp, view(builder, rows, dense), view(builder, whole, dense))
    return rows.substitute({inner: index * step})
