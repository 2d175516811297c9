"""Swaps the partitions with a free axis, on chip. A long axis then lies in slots of 128 partitions each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile import instructions as isa
from sure_ir.dialects.tile.base import ELEMENT_BYTES
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.guards import ceil_div, where
from sure_ir.targets.trainium.regions import Place, Span, Tile, offsets, view

SLOT, WITHIN = "slot.number", "slot.partition"


def padded(target: TrainiumTarget, length: int, element: str) -> int:
    """The length of rows that each start where a transposing DMA may write."""
    unit = target.transpose_alignment_bytes // ELEMENT_BYTES[element]
    return ceil_div(length, unit) * unit


def allocate_slots(builder: Builder, tile: Tile, long: str, free: str, label: str, element: str) -> Place:
    """Room for the axis `long` along the partitions."""
    target, size = builder.target, tile.spans[long].size
    row = padded(target, tile.spans[free].size, element)
    shape = min(size, target.partitions), ceil_div(size, target.partitions), row
    subscripts = Affine.of(WITHIN), Affine.of(SLOT), *offsets(tile, [free])
    return Place(builder.alloc(label, "sbuf", shape, element), subscripts)


def slots(builder: Builder, tile: Tile, span: Span, free: str) -> Iterator[tuple[Tile, Affine]]:
    """The full slots of `span` as one tile, then the part of one that is left. Each has its position."""
    depth = builder.target.partitions
    if span.size <= depth:
        cases = [(Span.at(Affine()), Span(Affine(), span.count, span.size))]
    else:
        full = builder.let("slots", span.count // depth)
        cases = [(Span(Affine(), full, span.size // depth), Span.over(range(depth)))]
        if builder.factor(span.count) % depth:
            rest = span.count - full * depth
            cases.append((Span.at(full), Span(Affine(), rest, rest.constant if rest.is_constant else depth)))
    for numbers, partitions in cases:
        if numbers.count.is_constant and numbers.count.constant:
            numbers = replace(numbers, size=numbers.count.constant)
        with builder.when(where([numbers.count - 1, partitions.count - 1])):
            piece = tile.with_spans({SLOT: numbers, WITHIN: partitions}).along(WITHIN, SLOT, free)
            yield piece, span.start + Affine.of(SLOT) * depth + Affine.of(WITHIN)


def by_dma(builder: Builder, dst: Place, src: Place, tile: Tile, long: str) -> None:
    """From rows along `long` to slots."""
    lanes = tile.axes[0]
    for piece, position in slots(builder, tile, tile.spans[long], lanes):
        axes = (WITHIN, SLOT, lanes) if SLOT in piece.axes else (WITHIN, lanes)
        rows = view(builder, src.substitute({long: position}), replace(piece, axes=axes[::-1]))
        builder.op(isa.DmaTransposeOp, view(builder, dst, replace(piece, axes=axes)), rows)


def by_matmul(builder: Builder, dst: Place, src: Place, tile: Tile) -> None:
    """The same on the tensor engine, for a tile of two axes that fits the array."""
    turned = replace(tile, axes=tile.axes[::-1])
    shape = [tile.spans[axis].size for axis in turned.axes]
    landing = Place(builder.alloc("transposed", "psum", shape, src.type.element), offsets(tile, turned.axes))
    builder.op(isa.TransposeOp, view(builder, landing, turned), view(builder, src, tile))
    builder.op(isa.CopyOp, view(builder, dst, turned), view(builder, landing, turned))
