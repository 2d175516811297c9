"""How much of SBUF the evaluation of an expression takes."""

from __future__ import annotations

from collections.abc import Mapping

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.tile.base import FLOATS
from sure_ir.machines.trainium import TUNING
from sure_ir.targets.trainium.nodes import Scan, real
from sure_ir.targets.trainium.transfers import Memory


def bytes_per_point(root: ex.Expr) -> int:
    """No less than the SBUF that evaluating `root` takes for each point of a partition."""

    def tiles(node: ex.Expr) -> int:
        if isinstance(node, ex.Read):
            strided = any(abs(factor) > 1 for index in node.indices[-1:] for _, factor in index.terms)
            return 2 + TUNING.dense_stride * strided
        if isinstance(node, Scan):
            return 6 if node.is_backward else 1
        return 3 if isinstance(node, ex.If) else 1 if isinstance(node, ex.Const) else 2

    return 4 * sum(map(tiles, ex.walk(root)))


def narrowest(node: ex.Expr, memories: Mapping[str, Memory]) -> str:
    """The element type that holds `node` exactly: 16 bits if it only picks among such values."""
    if node.type == "i32":
        return "i32"
    if isinstance(node, ex.Read):
        element = memories[node.source].element
        return element if element in FLOATS else "f32"
    if isinstance(node, ex.If):
        elements = {narrowest(branch, memories) for branch in node.children if branch != real(0)}
        return elements.pop() if len(elements) == 1 else "f32"
    return "ui8" if node.type == "i1" else node.type
