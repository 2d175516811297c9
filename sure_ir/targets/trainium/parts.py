"""A part writes one expression over a box of points to HBM. The definitions of a stage are cut into these."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

import islpy as isl

from sure_ir.analysis.intervals import Ranges, hull
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import Polyhedra
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition
from sure_ir.dialects.tile.base import ELEMENT_BYTES
from sure_ir.targets.trainium.folds import with_folds
from sure_ir.targets.trainium.guards import inequalities, undecided, within
from sure_ir.targets.trainium.nodes import UnmappableError, divided, forms_in, operands_of
from sure_ir.targets.trainium.simplify import simplified


@dataclass(frozen=True)
class Buffer:
    element: str
    ranges: tuple[range, ...]
    """The subscripts that are kept."""
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return prod(self.shape) * ELEMENT_BYTES[self.element]


@dataclass(frozen=True)
class Part:
    """Variables are in HBM as tensors are, so `body` reads both with `Read`."""

    target: str
    subscripts: tuple[Affine, ...]
    axes: Ranges
    """In the order of the subscripts. None has fewer than two values."""
    body: ex.Expr
    location: Location | None
    guards: tuple[Affine, ...] = ()
    """Only the points at which none of these is negative are written."""
    counters: Ranges = field(default_factory=dict)
    """The counters of the sweeps around the part."""
    definition: int = 0
    """The position of what it was made from, among the definitions that were cut into parts together."""
    origin: int | None = None
    """The position of the stage whose method it takes. None for a part that only helps another."""
    is_integer: bool = False
    overwrites: bool = False
    """Whether an earlier part may have written the same elements."""
    rows: Mapping[str, int] = field(default_factory=dict)
    """In a group: the axes that its stages share, each with the size of a tile."""
    beside: tuple[Part, ...] = ()
    """In a group: the other results. They have the same `rows`."""
    moments: tuple[str, str] | None = None
    """Later parts want the mean and variance along all axes but this one, from the buffer so named."""

    @property
    def stepwise(self) -> frozenset[str]:
        return divided([*forms_in(self.body), *self.subscripts, *self.guards])

    @property
    def ranges(self) -> Ranges:
        return {**self.counters, **self.axes}

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except UnmappableError as error:
            raise refusal(self.target, self.location, error.reason, error.hint) from None

    def changed(self, values: Mapping[str, Affine], axes: Ranges, guards: Sequence[Affine] = ()) -> Part:
        """The part over other `axes`, with `values` in place of the present ones."""
        single = {name: Affine.of(only.start) for name, only in axes.items() if len(only) == 1}
        values = single | {name: form.substitute(single) for name, form in values.items()}
        return replace(
            self,
            subscripts=tuple(form.substitute(values) for form in self.subscripts),
            axes={name: several for name, several in axes.items() if name not in single},
            body=ex.substitute(self.body, values),
            guards=(*(g.substitute(values) for g in self.guards), *(g.substitute(single) for g in guards)),
        )


def refusal(target: str, location: Location | None, reason: str, hint: str) -> SureError:
    return SureError(f"the equation for '{target}' cannot be mapped to Trainium: {reason}", location, hint)


def written_points(definition: Definition) -> isl.Map:
    subscripts = definition.subscripts if definition.is_output else variables(definition.indices)
    return Polyhedra().map(definition.indices, subscripts, definition.domain)


def parts_for(target: str, definitions: Mapping[int, Definition], has_spare: bool | None) -> list[Part]:
    """The parts for disjoint definitions of one buffer, by position. Call it within `sets.bounded`.

    DMA writes boxes, so definitions that are not boxes become the cases of one that is. They must fill it,
    unless the buffer `has_spare` elements that anything may be written to. With None they stay apart.
    """
    definitions = {n: d for n, d in definitions.items() if not written_points(d).is_empty()}
    coordinates = next(map(coordinates_of, definitions.values()), ())
    boxed = {n: new for n, d in definitions.items() if (new := by_element(d, coordinates))}
    pieces = [(n, *piece) for n, d in definitions.items() for piece in _pieces(boxed.get(n, d))]
    is_slanted = not all(piece.domain.is_universe for _, piece, _ in pieces)
    if has_spare is not None and len(boxed) == len(definitions) and is_slanted:
        box = {name: hull(ranges[name] for _, _, ranges in pieces) for name in coordinates}
        if has_spare or _fill(list(definitions.values()), box):
            *cases, last = order = sorted(boxed, key=lambda n: isinstance(boxed[n].body, ex.Const))
            body = boxed[last].body
            for case in reversed(cases):
                body = ex.choose(boxed[case].domain, boxed[case].body, body)
            pieces = [(order[0], replace(boxed[order[0]], domain=Domain(), body=body), box)]
    return [replace(_part(target, piece, ranges), definition=n) for n, piece, ranges in pieces]


def _fill(definitions: Sequence[Definition], box: Ranges) -> bool:
    rest = Polyhedra().set(tuple(box), within(box))
    for definition in definitions:
        rest = rest.subtract(written_points(definition).range())
    return rest.is_empty()


def coordinates_of(definition: Definition) -> tuple[str, ...]:
    """A name for each subscript of what `definition` writes, taken from its indices."""
    if not definition.is_output:
        return definition.indices
    names: list[str] = []
    for subscript in definition.subscripts:
        names.append(fresh_name(min(subscript.names - set(names), default="e"), names))
    return tuple(names)


def by_element(
    definition: Definition, coordinates: tuple[str, ...], may_divide: bool = False
) -> Definition | None:
    """`definition` with the subscripts that it writes as its indices, unless that takes a division."""
    polyhedra, writes = Polyhedra(), written_points(definition)
    point = variables(coordinates)
    if definition.is_output:
        (_, point), *others = polyhedra.pieces(writes.reverse(), coordinates)
        if others or not (may_divide or all(form.is_linear for form in point)):
            return None
    domain = polyhedra.domain(writes.range(), coordinates)
    if definition.is_output and not all(constraint.value.is_linear for constraint in domain.constraints()):
        return None
    body = ex.substitute(definition.body, definition.at(point))
    return replace(
        definition, indices=coordinates, domain=domain, body=body, subscripts=variables(coordinates)
    )


def _pieces(definition: Definition) -> Iterator[tuple[Definition, Ranges]]:
    """Disjoint convex parts, each with the box around it and only the constraints that the box lacks."""
    polyhedra, indices = Polyhedra(), definition.indices
    for basic in (
        polyhedra.set(indices, definition.domain).coalesce().compute_divs().make_disjoint().get_basic_sets()
    ):
        points = basic.to_set()
        if not points.is_empty():
            ends = [(minimum(points, n), maximum(points, n)) for n in range(len(indices))]
            box = {
                name: range(a.to_python(), b.to_python() + 1)
                for name, (a, b) in zip(indices, ends, strict=True)
            }
            yield replace(definition, domain=undecided(polyhedra.domain(points, indices), box)), box


def _part(target: str, definition: Definition, box: Ranges) -> Part:
    subscripts = definition.subscripts

    def position(name: str) -> tuple[int, int]:
        return max(
            ((n, -abs(s.coefficient(name))) for n, s in enumerate(subscripts) if name in s.names),
            default=(0, 0),
        )

    whole = Part(
        target,
        subscripts,
        box,
        definition.body,
        definition.location,
        tuple(inequalities(definition.domain.pieces[0])),
    )
    part = whole.changed({}, {name: box[name] for name in sorted(box, key=position)})
    return replace(part, is_integer=not ex.is_float(definition.body.type))


def for_the_engines(part: Part) -> Part:
    """In the operations that they have, and with folds for its reductions."""
    with part.refusing():
        body = simplified(with_folds(simplified(part.body), part.axes))
    # The tile that is stored has the target's type, so writing it rounds.
    (body,) = operands_of("convert", body) or (body,)
    return replace(part, body=body)
