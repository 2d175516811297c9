"""Integers that are proved to fit 16 bits are kept and computed in 16, so a vector holds twice as many."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sure_ir.analysis.value_ranges import Interval, ValueRanges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System

NARROW = "i16"
_NARROW_OPS = ("add", "sub", "mul", "min", "max", "abs", "select", *ex.COMPARISONS)


def narrowed(system: System) -> System | None:
    """The same results from variables of 16 bits. None unless every variable fits."""
    if any(own[0].body.type != "i32" for own in system.variables.values()):
        return None
    ranges = ValueRanges(system)
    if not all(map(_fits, ranges.variables.values())):
        return None
    return system.with_definitions(
        replace(d, body=_forms(d.body, ranges.within(d))[not d.is_output]) for d in system.definitions
    )


def _fits(interval: Interval) -> bool:
    return all(ex.holds_integer(NARROW, end) for end in interval)


def _forms(root: ex.Expr, ranges: Mapping[ex.Expr, Interval]) -> tuple[ex.Expr, ex.Expr]:
    """The value in its own type, and its low 16 bits."""
    wide: dict[ex.Expr, ex.Expr] = {}
    narrow: dict[ex.Expr, ex.Expr] = {}
    """Only of the nodes that can be computed in 16 bits from the start."""

    def low_bits(node: ex.Expr) -> ex.Expr:
        return narrow.get(node) or ex.convert(wide[node], NARROW)

    for node in ex.walk(root):
        numbers = [child for child in node.children if child.type != "i1"]
        all_fit = all(
            part.type == "i32" and _fits(ranges[part]) for part in (*numbers, *[node] * (node.type != "i1"))
        )
        wide[node] = node.with_children(tuple(wide[child] for child in node.children))
        if isinstance(node, ex.Tap):
            narrow[node] = replace(node, type=NARROW)
        elif isinstance(node, ex.Const) and all_fit and node.type == "i32":
            narrow[node] = ex.constant(node.value, NARROW)
        elif isinstance(node, ex.If) and all_fit and node.type == "i32":
            narrow[node] = ex.choose(node.condition, *map(low_bits, node.children))
        elif isinstance(node, ex.Apply) and all_fit and numbers and node.op in _NARROW_OPS:
            result = ex.apply(
                node.op, *(low_bits(child) if child in numbers else wide[child] for child in node.operands)
            )
            (wide if node.type == "i1" else narrow)[node] = result
        if node in narrow and not isinstance(node, ex.Const):
            wide[node] = ex.convert(narrow[node], node.type)
    return wide[root], low_bits(root)
