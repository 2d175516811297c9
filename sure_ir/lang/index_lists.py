"""`a <= i, j < b` may bound both indices on both sides, or be two constraints. Which is meant?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.lang import syntax
from sure_ir.lang.parameters import Parameters

if TYPE_CHECKING:
    import islpy as isl

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_List = tuple[syntax.Comparison, ...]
"""The parser's comparisons for a list of two: the opening and closing ones of `i`, then those of `j`."""


def check_index_lists(
    written: Sequence[syntax.Comparison],
    constraints_of: Callable[[syntax.Comparison], list[Constraint]],
    indices: tuple[str, ...],
    within: Domain,
    parameters: Parameters,
) -> None:
    """The list reading stands if the other gives the same points of `within`, or infinitely many.

    So it does if the spaces say so, as in `0 <= i,j < N`, unless no point would be left.
    """
    if not (lists := list(_lists_of_two(written))):
        return
    from sure_ir.analysis.sets import Polyhedra, bounded

    live = parameters.live()
    values = {name: Affine.of(value) for name, value in live.items() if value is not None}
    symbols = [name for name in live if name not in values]
    polyhedra = Polyhedra(symbols, [Constraint(Affine.of(name) - 1) for name in symbols])

    def points(*left_out: syntax.Comparison) -> isl.Set:
        kept = (c for comparison in written if comparison not in left_out for c in constraints_of(comparison))
        domain = (Domain.where(*kept) & within).substitute(values)
        return polyhedra.set(indices, domain).intersect_params(polyhedra.context)

    with bounded("check", written[0].location):
        as_list = points()
        for comparisons in lists:
            if _is_spaced_as_list(comparisons) and not as_list.is_empty():
                continue
            apart = points(*comparisons[1:3])
            if apart.is_bounded() and not apart.is_subset(as_list):
                raise _ambiguous(comparisons)


def _lists_of_two(written: Sequence[syntax.Comparison]) -> Iterator[_List]:
    """The comparisons of a list share the places of its two operators."""
    by_place: dict[object, list[syntax.Comparison]] = {}
    for comparison in written:
        by_place.setdefault(comparison.location, []).append(comparison)
    for opening, closing in pairwise(by_place.values()):
        if len(opening) == len(closing) == 2 and opening[0].right == closing[0].left:
            yield opening[0], closing[0], opening[1], closing[1]


def _is_spaced_as_list(comparisons: _List) -> bool:
    """No space follows the comma, though one follows the operator."""
    opening, first, second = comparisons[0], comparisons[0].right, comparisons[2].right
    assert isinstance(first, syntax.Name)
    start = first.location.column
    is_tight = (second.location.line, second.location.column) == (
        first.location.line,
        start + len(first.text) + 1,
    )
    return is_tight and start != opening.location.column + len(opening.operator)


def _ambiguous(comparisons: _List) -> SureError:
    opening, closing = comparisons[0], comparisons[3]
    low, first, second, high = map(_spelt, (opening.left, opening.right, closing.left, closing.right))
    start, end = f"{low} {opening.operator}", f"{closing.operator} {high}"
    return SureError(
        f"'{start} {first}, {second} {end}' has two readings, which give different points here",
        opening.right.location,
        f"for two constraints, write '{first} {_MIRRORED[opening.operator]} {low}, {second} {end}'; "
        f"for both bounds on each index, '{start} {first} {end}, {start} {second} {end}'",
    )


def _spelt(node: syntax.Node, is_operand: bool = False) -> str:
    if isinstance(node, syntax.Binary):
        text = f"{_spelt(node.left, True)} {node.operator} {_spelt(node.right, True)}"
        return f"({text})" if is_operand else text
    if isinstance(node, syntax.Call):
        return f"{node.name}({', '.join(map(_spelt, node.arguments))})"
    if isinstance(node, syntax.Negation):
        return "-" + _spelt(node.operand, True)
    assert isinstance(node, syntax.Name | syntax.Number)
    return node.text if isinstance(node, syntax.Name) else str(node.value)
