"""Short rows go to and from HBM in batches, since a transfer takes as long to start as a few KiB to move."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.tile.operands import FREE_AXES
from sure_ir.machines.trainium import TUNING, TrainiumTarget
from sure_ir.targets.trainium.guards import ceil_div, even_size
from sure_ir.targets.trainium.nodes import Scan, bound_by, contains
from sure_ir.targets.trainium.parts import Part
from sure_ir.targets.trainium.regions import LANE


def greatest_batch(part: Part, lanes: str) -> int:
    """As many rows as make one tile, or 1 if a row is not a plain box in what it reads and writes."""
    longest = 1
    for root in (*part.beside, part):
        if lanes == LANE or root.stepwise or contains(root.body, Scan):
            return 1
        extents = {axis: len(values) for axis, values in root.axes.items() if axis not in part.rows}
        shapes = [list(extents.values())]
        for node in ex.walk(root.body):
            extents |= {
                axis: max(len(values), extents.get(axis, 1)) for axis, values in bound_by(node).items()
            }
        shapes += [[extents[name] for name in read.names & extents.keys()] for read in ex.reads(root.body)]
        if max(map(len, shapes)) >= FREE_AXES:
            return 1
        longest = max(longest, *map(prod, shapes))
    return max(1, TUNING.tile_points // longest)


def likely_batch(part: Part, lanes: str, target: TrainiumTarget) -> int:
    """It leaves each of two cores full tiles."""
    if (most := greatest_batch(part, lanes)) < TUNING.least_batch:
        return 1
    if other := _other_axis(part, lanes):
        return even_size(len(part.axes[other]), most)
    return even_size(ceil_div(len(part.axes[lanes]), 2 * target.partitions), most)


def in_batches(part: Part, lanes: str, batch: int) -> tuple[Part, dict[str, int]]:
    """With the axis that a batch runs along. If there is no other, a partition takes neighbouring rows."""
    if other := _other_axis(part, lanes):
        return part, {other: min(batch, len(part.axes[other]))}
    values, within = part.axes[lanes], f"{lanes}.within"
    position = Affine.of(lanes) * batch + Affine.of(within) + values.start
    split = {lanes: range(max(2, ceil_div(len(values), batch))), within: range(batch)}

    def changed(root: Part) -> Part:
        axes = {
            a: v
            for axis, own in root.axes.items()
            for a, v in (split if axis == lanes else {axis: own}).items()
        }
        return root.changed({lanes: position}, axes, [-position + values[-1]])

    rows = {**part.rows, within: 1}
    return replace(changed(part), rows=rows, beside=tuple(map(changed, part.beside))), {within: batch}


def _other_axis(part: Part, lanes: str) -> str | None:
    """The last axis of the rows, other than `lanes`. One that lies further apart serves only short lanes."""
    axes = [axis for axis in part.axes if axis in part.rows]
    others = [axis for axis in axes if axis != lanes]
    is_long = len(part.axes[lanes]) >= TUNING.long_axis
    return others[-1] if others and (axes[-1] != lanes or not is_long) else None
