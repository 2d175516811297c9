"""Axes that run through several variables, found by following their taps.

An axis takes one subscript of each variable, such that every tap moves along it by a constant. If no tap
moves, its rows are independent. If all move one way, it can serve as time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from sure_ir.analysis.dependences import Dependence
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition

_MOST_AXES = 24
"""Variables that do not tap each other can be lined up in very many ways."""


@dataclass(frozen=True)
class Axis:
    positions: Mapping[str, int]
    """The subscript of each variable."""
    coordinates: Mapping[int, Affine]
    """Where the points of each definition lie along it. An output lies where its latest tap does."""
    sign: int = 1
    """-1 if the coordinate grows as the subscripts fall."""

    def of_tap(self, tap: ex.Access) -> Affine:
        return tap.indices[self.positions[tap.source]] * self.sign

    def lag(self, definitions: Sequence[Definition], reader: int, tap: ex.Access) -> int | None:
        """How far behind its reader the tap lands, if that is the same at all points."""
        return constant_on(definitions[reader], self.coordinates[reader] - self.of_tap(tap))

    def lags(self, definitions: Sequence[Definition], edges: Sequence[Dependence]) -> list[int]:
        """For the edges along which the axis was found."""
        return [self.lag(definitions, edge.sink, edge.access) or 0 for edge in edges]

    def crosses(self, other: Axis) -> bool:
        """Whether the two take different subscripts of every variable."""
        return all(other.positions.get(name) != position for name, position in self.positions.items())


def time_axes(
    definitions: Sequence[Definition], members: Sequence[int], edges: Sequence[Dependence]
) -> Iterator[Axis]:
    """Those along which some edge leads forward and none back. `members` are positions in `definitions`."""
    for positions in _alignments(definitions, members, edges):
        for sign in (1, -1):
            if axis := _axis(definitions, members, edges, positions, sign):
                lags = axis.lags(definitions, edges)
                if any(lags) and min(lags) >= 0:
                    yield axis


def row_axes(
    definitions: Sequence[Definition],
    members: Sequence[int],
    edges: Sequence[Dependence],
    taken: Sequence[Axis] = (),
) -> tuple[Axis, ...]:
    """Those along which no edge moves. They cross each other and the `taken` ones."""
    found: list[Axis] = []
    for positions in _alignments(definitions, members, edges):
        axis = _axis(definitions, members, edges, positions, 1)
        if axis and not any(axis.lags(definitions, edges)) and all(map(axis.crosses, [*taken, *found])):
            found.append(axis)
    return tuple(found)


def _alignments(
    definitions: Sequence[Definition], members: Sequence[int], edges: Sequence[Dependence]
) -> Iterator[dict[str, int]]:
    """A subscript of each variable, such that the taps between variables are shifts of it."""
    ranks = {d.target: len(d.indices) for n in members if not (d := definitions[n]).is_output}
    taps = dict.fromkeys((edge.sink, edge.access) for edge in edges)
    links = [(definitions[n], tap) for n, tap in taps if not definitions[n].is_output]

    def extend(chosen: dict[str, int]) -> Iterator[dict[str, int]]:
        if len(chosen) == len(ranks):
            yield chosen
            return
        touching = (
            name
            for d, tap in links
            if {d.target, tap.source} & chosen.keys()
            for name in (d.target, tap.source)
        )
        name = next(name for name in (*touching, *ranks) if name not in chosen)
        for position in range(ranks[name]):
            trial = {**chosen, name: position}
            if all(
                constant_on(d, tap.indices[trial[tap.source]] - Affine.of(d.indices[trial[d.target]]))
                is not None
                for d, tap in links
                if name in (d.target, tap.source) and {d.target, tap.source} <= trial.keys()
            ):
                yield from extend(trial)

    return islice(extend({}), _MOST_AXES if ranks else 0)


def _axis(
    definitions: Sequence[Definition],
    members: Sequence[int],
    edges: Sequence[Dependence],
    positions: Mapping[str, int],
    sign: int,
) -> Axis | None:
    """None if the taps of some output do not keep a constant distance from each other."""
    coordinates = {}
    for position in members:
        definition = definitions[position]
        if not definition.is_output:
            coordinates[position] = Affine.of(definition.indices[positions[definition.target]]) * sign
            continue
        forms = [e.access.indices[positions[e.access.source]] * sign for e in edges if e.sink == position]
        summed = {node.axis for node in ex.walk(definition.body) if isinstance(node, ex.Reduce)}
        if not forms or any(form.names & summed or not (form - forms[0]).is_constant for form in forms):
            return None
        coordinates[position] = max(forms, key=lambda form: form.constant)
    return Axis(positions, coordinates, sign)


def constant_on(definition: Definition, form: Affine) -> int | None:
    """The value of `form`, if the equalities of the definition's domain fix it."""
    if not form.is_constant and len(definition.domain.pieces) == 1:
        for plane in (c.value for c in definition.domain.constraints() if c.is_equality):
            for moved in (form - plane, form + plane):
                if moved.is_constant:
                    return moved.constant
    return form.constant if form.is_constant else None
