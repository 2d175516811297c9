"""One index space for the statements of a system, and the place of each statement in it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.fills import fill_value
from sure_ir.analysis.sets import Forms, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Tensor
from sure_ir.passes.uniformize.short_form.statements import Chain, Statement

Axis = tuple[str, int]
"""A variable, and the position of one of its indices."""


@dataclass(frozen=True)
class Placed:
    statement: Statement
    position: Forms
    """Its point in the system's index space, in terms of its own indices."""

    def position_of(self, point: Sequence[Affine]) -> Forms:
        values = dict(zip(self.statement.indices, point, strict=True))
        return tuple(form.substitute(values) for form in self.position)


class Layout:
    """A statement that lacks an index of the system lies on a plane: where its reduction ends, if it has one.

    In a recurrence whose reduction stops at another index, as `k < i` does, that plane is `k = i`.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        chains: Mapping[str, Chain],
        tensors: Mapping[str, Tensor],
        polyhedra: Polyhedra,
        reserved: Collection[str],
    ) -> None:
        """`tensors` are those that the statements define. No index takes a `reserved` name."""
        self.polyhedra, self.chains, self.tensors = polyhedra, chains, tensors
        self._statements = [*statements, *self._fills(statements)]
        self.tapped = {access.source for s in statements for access in self.accesses(s)}
        self._dimensions = self._aligned()
        self.indices = self._index_names(reserved)
        self.placed: dict[str, list[Placed]] = {s.variable: [] for s in self._statements}
        # A statement with no chain of its own follows the other statements of its variable.
        for statement in sorted(self._statements, key=self._turn):
            self.placed[statement.variable] += self._placements(statement)

    def accesses(self, statement: Statement) -> list[ex.Access]:
        """Its taps, and its reads of the tensors of this system."""
        nodes = (node for node in ex.walk(statement.body) if isinstance(node, ex.Access))
        return [node for node in nodes if isinstance(node, ex.Tap) or node.source in self.tensors]

    def _fills(self, statements: Sequence[Statement]) -> Iterator[Statement]:
        """The points outside a tensor that are read."""
        for tensor in (tensor for tensor in self.tensors.values() if tensor.fill is not None):
            reads = [(s, read) for s in statements for read in self.accesses(s) if read.source == tensor.name]
            if not reads:
                continue
            indices = tuple(f"#{axis}" for axis in range(len(tensor.extents)))
            inside = self.polyhedra.set(indices, Domain.box(variables(indices), tensor.extents))
            touched = reduce(isl.Set.union, (s.place.map(read.indices).range() for s, read in reads))
            place = Place(self.polyhedra, indices, touched.subtract(inside).coalesce())
            if not place.is_empty:
                yield Statement(tensor.name, place, fill_value(tensor), tensor.location, is_seed=True)

    def _axes(self, variable: str, rank: int) -> list[Axis]:
        if variable not in self.chains:
            return [(variable, position) for position in range(rank)]
        chain = self.chains[variable]
        return [*self._axes(chain.parent, rank - 1), ((chain.beside or chain).name, rank - 1)]

    def _aligned(self) -> dict[Axis, int]:
        """Axes share a dimension where a read moves them together, as long as no statement has both."""
        deepest_first = sorted(self._statements, key=lambda statement: -len(statement.indices))
        owners = list(dict.fromkeys(tuple(self._axes(s.variable, len(s.indices))) for s in deepest_first))
        classes = {axis: frozenset([axis]) for axes in owners for axis in axes}

        def join(one: Axis, other: Axis) -> None:
            both = classes[one] | classes[other]
            if all(len(both.intersection(axes)) < 2 for axes in owners):
                classes.update(dict.fromkeys(both, both))

        links = []
        for statement in self._statements:
            own = dict(
                zip(statement.indices, self._axes(statement.variable, len(statement.indices)), strict=True)
            )
            for read in (read for read in self.accesses(statement) if isinstance(read, ex.Read)):
                for position, form in enumerate(read.indices):
                    moving = [name for name in own if form.coefficient(name) > 0]
                    if moving and (read.source, position) in classes:
                        links.append((own[moving[0]], (read.source, position)))
        for one, other in sorted(links, key=lambda link: link[0][0] in self.chains):
            join(one, other)
        for n, axis in enumerate(listed := list(classes)):
            for other in dict.fromkeys(listed[:n]):
                if classes[axis] != classes[other]:
                    join(axis, other)
        order = list(dict.fromkeys(classes.values()))
        return {axis: order.index(members) for axis, members in classes.items()}

    def dimensions(self, statement: Statement) -> list[int]:
        """The dimension of the system along which each of its indices runs."""
        return [self._dimensions[axis] for axis in self._axes(statement.variable, len(statement.indices))]

    def _index_names(self, reserved: Collection[str]) -> tuple[str, ...]:
        wanted: dict[int, str] = {}
        for statement in sorted(self._statements, key=lambda s: (s.is_seed, -len(s.indices))):
            for dimension, index in zip(self.dimensions(statement), statement.indices, strict=True):
                wanted.setdefault(dimension, index)
        names: list[str] = []
        for dimension in range(max(len(wanted), 1)):
            names.append(fresh_name(wanted.get(dimension, "i"), [*names, *self.polyhedra.symbols, *reserved]))
        return tuple(names)

    def _turn(self, statement: Statement) -> int:
        if statement.is_seed:
            return 3
        if len(statement.indices) == len(self.indices):
            return 0
        return 1 if statement.ends or statement.variable in self.chains else 2

    def _placements(self, statement: Statement) -> Iterator[Placed]:
        here, peers = variables(statement.indices), self.placed[statement.variable]
        if statement.is_seed and statement.variable in self.chains:
            # Each seed lies just before the first step of its own chain.
            first = (*here[:-1], here[-1] + self.chains[statement.variable].step)
            for step in (peer for peer in peers[1:] if peer.position != peers[0].position):
                leads = step.statement.place.points.apply(statement.place.map(first).reverse())
                if not self.polyhedra.is_empty(leads):
                    yield Placed(statement.within(leads), step.position_of(here))
                    statement = statement.within(statement.place.points.subtract(leads))
        if not statement.place.is_empty:
            position = list(self._beside(statement, peers))
            for dimension, index in zip(self.dimensions(statement), here, strict=True):
                position[dimension] = index
            yield Placed(statement, tuple(position))

    def _beside(self, statement: Statement, peers: list[Placed]) -> Forms:
        """A position that suits it in the dimensions for which it has no index."""
        if peers and not statement.ends:
            return peers[0].position_of(variables(statement.indices))
        # The deepest chain decides, or else a read.
        for access in sorted(statement.ends, key=self._depth, reverse=True) or self.accesses(statement):
            if sources := self._landings(statement, access):
                position = list(sources[0][1])
                is_recurrence = statement.variable in self.tensors and statement.variable in self.tapped
                if (
                    access in statement.ends
                    and is_recurrence
                    and access.indices[-1].names & {*statement.indices}
                ):
                    along = self._dimensions[self._axes(access.source, len(access.indices))[-1]]
                    position[along] += self.chains[access.source].step
                return tuple(position)
        return (Affine(),) * len(self.indices)

    def _depth(self, end: ex.Tap) -> int:
        return max(name.count(".") for name in self.chains if name.startswith(end.source))

    def _landings(self, statement: Statement, access: ex.Access) -> list[tuple[isl.Set, Forms]]:
        """The positions that `access` reads, each with the points of `statement` from which it does."""
        sources = self.placed.get(access.source, [])
        positions = [source.position_of(access.indices) for source in sources]
        if len(set(positions)) == 1:
            return [(statement.place.points, positions[0])]
        landings: dict[Forms, isl.Set] = {}
        readers = statement.place.map(access.indices).reverse()
        for source, position in zip(sources, positions, strict=True):
            points = source.statement.place.points.apply(readers)
            if not self.polyhedra.is_empty(points):
                # Two formulas may well agree where this one is read.
                read = statement.place.within(points).map(position).intersect_params(self.polyhedra.context)
                position = next((p for p in landings if read.is_subset(statement.place.map(p))), position)
                landings[position] = points.union(landings.get(position, points)).coalesce()
        return [(points, position) for position, points in landings.items()]

    def runs_one_way(self) -> bool:
        """Whether one direction of time suits each variable's reads of its own neighbours."""
        slacks = []
        for placed in (each for own in self.placed.values() for each in own):
            for access in self.accesses(placed.statement):
                if access.source == placed.statement.variable:
                    gaps = [
                        a - b
                        for a, b in zip(placed.position, placed.position_of(access.indices), strict=True)
                    ]
                    if all(gap.is_constant for gap in gaps):
                        slacks.append(
                            Affine.sum(zip(self.indices, (gap.constant for gap in gaps), strict=True))
                        )
        times = Domain.where(*(Constraint(slack - 1) for slack in slacks if slack.terms))
        return not self.polyhedra.set(self.indices, times).is_empty()

    def resolved(self, placed: Placed) -> list[tuple[Placed, dict[ex.Access, Forms]]]:
        """The parts of a statement, each with the one position that each of its accesses reads."""
        parts: list[tuple[Statement, dict[ex.Access, Forms]]] = [(placed.statement, {})]
        for access in self.accesses(placed.statement):
            parts = [
                (part.within(points), targets | {access: position})
                for part, targets in parts
                for points, position in self._landings(part, access)
            ]
        return [(replace(placed, statement=part), targets) for part, targets in parts]
