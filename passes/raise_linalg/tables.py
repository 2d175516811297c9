"""Evaluates what depends on no data, and finds affine forms that give the same table of values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.reference.numerics import converted, operation

_LONGEST_TABLE = 2**16
_MOST_PIECES = 3
"""Enough for a reflected or clamped border on both sides."""
_LONGEST_PERIOD = 16


@dataclass(frozen=True)
class Piece:
    form: Affine
    where: Domain
    """Of the points that no earlier piece takes."""


def constant_of(node: ex.Apply) -> ex.Const | None:
    """The value of an operation on constants, unless it would depend on the back end or on NaN's bits."""
    is_exact = node.op not in ex.TRANSCENDENTALS and node.type in (*ex.COMPUTED, "i1")
    if not is_exact or not all(isinstance(operand, ex.Const) for operand in node.operands):
        return None
    value = np.asarray(_evaluate(node, {})).item()
    return ex.constant(value, node.type) if value == value else None


def table_of(value: ex.Expr, extents: Mapping[str, Affine]) -> NDArray[Any] | None:
    """Each value of an expression that depends on one loop index and on no data."""
    if len(value.names) != 1 or not all(
        isinstance(n, ex.Apply | ex.Const | ex.IndexValue | ex.If) for n in ex.walk(value)
    ):
        return None
    (index,) = value.names
    count = extents[index].constant if index in extents and extents[index].is_constant else 0
    if not 0 < count <= _LONGEST_TABLE:
        return None
    return np.broadcast_to(_evaluate(value, {index: np.arange(count)}), count)


def pieces_of(key: ex.Expr, extents: Mapping[str, Affine], limit: Affine) -> list[Piece] | None:
    """For a subscript that depends on one loop index and lies below `limit`."""
    table = table_of(key, extents) if limit.is_constant else None
    if table is None or table.min() < 0 or table.max() >= limit.constant:
        return None
    (index,), count, table = key.names, len(table), table.astype(np.int64)
    pieces, start = list[Piece](), 0
    while start < count and len(pieces) < _MOST_PIECES:
        periods = range(1, max(2, min(_LONGEST_PERIOD + 1, count - start)))
        lines = (_line(table[start:], period, Affine.of(index) - start) for period in periods)
        length, form = max(lines, key=lambda line: line[0] - (not line[1].is_linear))
        start += length
        pieces.append(Piece(form, Domain.where(Constraint(Affine.of(start - 1) - Affine.of(index)))))
    return pieces if start == count else None


def _line(table: NDArray[np.int64], period: int, position: Affine) -> tuple[int, Affine]:
    """The longest start of `table` that is `(slope * position + offset) div period`, and that form."""
    slope = int(table[period] - table[0]) if period < len(table) else 0
    least_offsets = period * table - slope * np.arange(len(table))
    highest, lowest = np.maximum.accumulate(least_offsets), np.minimum.accumulate(least_offsets)
    length = int(np.count_nonzero(highest - lowest < period))
    return length, (position * slope + int(highest[length - 1])) // period


def _evaluate(root: ex.Expr, indices: Mapping[str, Any]) -> Any:
    values: dict[ex.Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in ex.walk(root):
            operands = [values[child] for child in node.children]
            if isinstance(node, ex.Apply):
                values[node] = operation(node)(*operands)
            elif isinstance(node, ex.If):
                values[node] = np.where(node.condition.contains(indices), *operands)
            else:
                assert isinstance(node, ex.Const | ex.IndexValue)
                number = node.value if isinstance(node, ex.Const) else node.index.evaluate(indices)
                values[node] = converted(number, node.type)
    return values[root]
