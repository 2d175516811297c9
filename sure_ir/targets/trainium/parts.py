"""A part writes one expression over a box of points to HBM. This makes them from lean definitions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import islpy as isl

from sure_ir.analysis.intervals import Ranges, hull
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import Polyhedra
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition
from sure_ir.targets.trainium.folds import with_folds
from sure_ir.targets.trainium.guards import inequalities, undecided
from sure_ir.targets.trainium.nodes import UnmappableError, operands_of
from sure_ir.targets.trainium.simplify import simplified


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
    index_names: tuple[str, ...] = ()
    """What the user calls each subscript of a variable."""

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


def _written_points(definition: Definition) -> isl.Map:
    subscripts = definition.subscripts if definition.is_output else variables(definition.indices)
    return Polyhedra().map(definition.indices, subscripts, definition.domain)


def parts_for(target: str, definitions: Sequence[Definition], may_merge: bool) -> list[Part]:
    """The parts for all the definitions of one variable or output. Call it within `sets.bounded`.

    DMA writes boxes. So if it `may_merge`, definitions that are not boxes become the cases of one that is.
    """
    definitions = [d for d in definitions if not _written_points(d).is_empty()]
    coordinates = _coordinates(definitions[0]) if definitions else ()
    by_element = [_by_element(definition, coordinates) for definition in definitions]
    pieces = [
        piece for new, old in zip(by_element, definitions, strict=True) for piece in _pieces(new or old)
    ]
    if may_merge and all(by_element) and not all(piece.domain.is_universe for piece, _ in pieces):
        box = {name: hull(ranges[name] for _, ranges in pieces) for name in coordinates}
        *cases, last = sorted(filter(None, by_element), key=lambda case: isinstance(case.body, ex.Const))
        body = last.body
        for case in reversed(cases):
            body = ex.choose(case.domain, case.body, body)
        pieces = [(replace((cases or [last])[0], domain=Domain(), body=body), box)]
    return [_part(target, piece, ranges) for piece, ranges in pieces]


def _coordinates(definition: Definition) -> tuple[str, ...]:
    """A name for each subscript of what `definition` writes, taken from its indices."""
    if not definition.is_output:
        return definition.indices
    names: list[str] = []
    for subscript in definition.subscripts:
        names.append(fresh_name(min(subscript.names - set(names), default="e"), names))
    return tuple(names)


def _by_element(definition: Definition, coordinates: tuple[str, ...]) -> Definition | None:
    """`definition` with the subscripts that it writes as its indices, unless that takes a division."""
    polyhedra, writes = Polyhedra(), _written_points(definition)
    point = variables(coordinates)
    if definition.is_output:
        (_, point), *others = polyhedra.pieces(writes.reverse(), coordinates)
        if others or not all(form.is_linear for form in point):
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
    return replace(part, index_names=definition.indices)


def for_the_engines(part: Part) -> Part:
    """In the operations that they have, and with folds for its reductions."""
    with part.refusing():
        body = simplified(with_folds(simplified(part.body), part.axes))
    # The tile that is stored has the target's type, so writing it rounds.
    (body,) = operands_of("convert", body) or (body,)
    return replace(part, body=body)
