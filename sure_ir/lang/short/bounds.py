"""The bounds of a reduction's indices that its constraints leave to the extents of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Tensor
from sure_ir.lang import syntax

LOWER, UPPER = 1, -1
"""The sign that an index has in a constraint that bounds it on that side."""


def with_inferred_bounds(
    reduction: syntax.Reduction,
    given: list[Constraint],
    tensors: Mapping[str, Tensor],
    at_sizes: Callable[[Affine], Affine],
) -> Domain:
    """`at_sizes` puts in the values of the fixed parameters."""
    axes = [index.text for index in reduction.indices]
    constraints = list(given)

    def infer(index: syntax.Name, side: int) -> None:
        extent, axis = _extent(reduction, index, side, tensors, at_sizes), Affine.of(index.text)
        constraints.append(Constraint(axis if side == LOWER else extent - 1 - axis))

    sides = [(index, side) for index in reduction.indices for side in (LOWER, UPPER)]
    for index, side in sides:
        if not any(side in sides_bounded(constraint, index.text) for constraint in given):
            infer(index, side)
    # Constraints such as i + j = n mention both sides of both indices, and yet bound neither.
    if any(len(constraint.value.names.intersection(axes)) > 1 for constraint in given):
        missing = [(index, side) for index, side in sides if _is_open(axes, given, index.text, side)]
        for index, side in missing:
            with suppress(SureError):
                infer(index, side)
        # An index that no extent bounds may be bounded through the others by now.
        for index, side in missing:
            if _is_open(axes, constraints, index.text, side):
                infer(index, side)
    return Domain.where(*in_reading_order(constraints, axes))


def inferable_box(
    reduction: syntax.Reduction, tensors: Mapping[str, Tensor], at_sizes: Callable[[Affine], Affine]
) -> Domain:
    """The bounds that the indices could be given, were there no constraints."""
    box = Domain()
    for index in reduction.indices:
        with suppress(SureError):
            box &= Domain.box([Affine.of(index.text)], [_extent(reduction, index, UPPER, tensors, at_sizes)])
    return box


def in_reading_order(constraints: list[Constraint], axes: list[str]) -> list[Constraint]:
    """Index by index, each lower bound before the upper ones, so that the two print as a chain."""

    def place(constraint: Constraint) -> tuple[int, bool]:
        last = max((n for n, axis in enumerate(axes) if axis in constraint.value.names), default=-1)
        return last, LOWER not in sides_bounded(constraint, axes[last])

    return sorted(dict.fromkeys(constraints), key=place)


def sides_bounded(constraint: Constraint, axis: str) -> set[int]:
    slopes = (_slope(form, axis) for form in constraint.inequalities())
    return {LOWER if slope > 0 else UPPER for slope in slopes if slope}


def _slope(form: Affine, axis: str) -> float:
    """How fast `form` grows with `axis` in the long run. A remainder does not."""
    return sum(
        coefficient * (atom == axis if isinstance(atom, str) else _slope(atom.numerator, axis) / atom.divisor)
        for atom, coefficient in form.terms
        if isinstance(atom, str) or not atom.remainder
    )


def _is_open(axes: list[str], constraints: list[Constraint], axis: str, side: int) -> bool:
    from sure_ir.analysis.sets import DIM, Polyhedra, bounded

    domain = Domain.where(*constraints)
    with bounded("check"):
        points = Polyhedra(sorted(domain.names - set(axes))).set(axes, domain)
        position = axes.index(axis)
        shadow = points.eliminate(DIM, 0, position).eliminate(DIM, position + 1, len(axes) - position - 1)
        shadow = shadow.remove_divs()
        has_bound = shadow.dim_has_lower_bound if side == LOWER else shadow.dim_has_upper_bound
        return not points.is_empty() and not has_bound(DIM, position)


def _extent(
    reduction: syntax.Reduction,
    index: syntax.Name,
    side: int,
    tensors: Mapping[str, Tensor],
    at_sizes: Callable[[Affine], Affine],
) -> Affine:
    axis = index.text
    found = [
        (read.name, extent)
        for read in _reads(reduction.term)
        for subscript, extent in zip(read.subscripts, tensors[read.name].extents, strict=True)
        if isinstance(subscript, syntax.Name) and subscript.text == axis
    ]
    problem = f"cannot infer the {'lower' if side == LOWER else 'upper'} bound of '{axis}'"
    head = f"{reduction.operator}({', '.join(index.text for index in reduction.indices)} | "

    def way_out(extent: object) -> str:
        if reduction.constraints:
            return f"add a constraint such as {f'{axis} >= 0' if side == LOWER else f'{axis} < {extent}'}"
        return f"give its bounds, as in {head}0 <= {axis} < {extent} : ...)"

    if not found:
        raise SureError(f"{problem}: it stands alone as a subscript of no tensor", index.location, way_out(3))
    first, extent = found[0]
    for name, other in found if side == UPPER else ():
        if at_sizes(other) != at_sizes(extent):
            here, there = (e if at_sizes(e) == e else f"{e} = {at_sizes(e)}" for e in (extent, other))
            is_shorter = (gap := at_sizes(other - extent)).is_constant and gap.constant < 0
            raise SureError(
                f"{problem}: it runs over {here} in '{first}', but over {there} in '{name}'",
                index.location,
                way_out(other if is_shorter else extent),
            )
    return extent


def _reads(term: syntax.Node) -> Iterator[syntax.Subscripted]:
    """Those in the subscripts of others too."""
    for node in syntax.walk(term):
        if isinstance(node, syntax.Subscripted):
            yield node
            for subscript in node.subscripts:
                yield from _reads(subscript)
