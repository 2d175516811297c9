"""Sums of a buffer and of its squares, taken from the moments that its producer gathers as it writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.targets.trainium.nodes import Fold, call, flattened, operands_of, real


@dataclass(frozen=True)
class Statistic:
    """The sum of `(source - centre) ** power` along every dimension but one."""

    source: str
    dimension: int
    channel: Affine
    centre: ex.Expr
    power: int


def statistic(node: ex.Expr, source: str, shape: Sequence[int]) -> Statistic | None:
    if not isinstance(node, Fold) or node.op != "add":
        return None
    factors = operands_of("mul", node.term) or flattened("mul", node.term)
    if len(set(factors)) > 1:
        return None
    read, centre = operands_of("sub", factors[0]) or (factors[0], real(0))
    if not isinstance(read, ex.Read) or read.source != source or not centre.names.isdisjoint(node.extents):
        return None
    extents, kept = dict(node.extents), []
    for dimension, (index, extent) in enumerate(zip(read.indices, shape, strict=True)):
        if extent > 1 and extents.pop(index.name or "", None) != extent:
            kept.append(dimension)
    if extents or len(kept) != 1 or not read.indices[kept[0]].names.isdisjoint(node.extents):
        return None
    return Statistic(source, kept[0], read.indices[kept[0]], centre, len(factors))


def from_moments(wanted: Statistic, buffer: str, length: int) -> ex.Expr:
    """Each row of `buffer` holds triples of a count, a mean and a sum of squared deviations."""
    axis = fresh_name("triple", wanted.centre.names | wanted.channel.names)
    count, mean, spread = (
        ex.Read(buffer, (wanted.channel, Affine.of(axis) * 3 + n), type="f32") for n in range(3)
    )
    offset = mean if wanted.centre == real(0) else call("sub", mean, wanted.centre)
    term = call("mul", count, offset)
    term = term if wanted.power == 1 else call("add", call("mul", term, offset), spread)
    return Fold("add", ((axis, length // 3),), term, type="f32")
