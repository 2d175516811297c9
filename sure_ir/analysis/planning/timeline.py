"""What the loop orders of a planned system promise about which point runs first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

import islpy as isl

from sure_ir.analysis.atlas import FEW, Atlas
from sure_ir.analysis.covers import Cover
from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.planning.rows import span
from sure_ir.analysis.sets import IN, OUT, Forms
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain, variables
from sure_ir.dialects.model import System

_Order = tuple[tuple[str, ...], Forms]
"""Indices, and an order in terms of them."""


class Timeline:
    """The orders of `ordered`, whose definitions are otherwise those of `flow`.

    No two points of one definition may have the same order. A shorter order ends in zeros.
    """

    def __init__(self, flow: Dataflow, ordered: System) -> None:
        self.flow = flow
        self.system = ordered
        self._not_before: dict[tuple[int, int], isl.Map] = {}

    def not_before(self, first: int, second: int) -> isl.Map:
        """The pairs of distinct points of two definitions of which the first may run after the second."""
        if (first, second) not in self._not_before:
            self._not_before[first, second] = self._compare(first, second)
        return self._not_before[first, second]

    def _compare(self, first: int, second: int) -> isl.Map:
        one, other = self.system.definitions[first], self.system.definitions[second]
        pairs = self._may_follow(
            (one.indices, one.order or ()),
            (other.indices, other.order or ()),
            one.parallel + other.parallel,
            ties=first != second,
        )
        return pairs.intersect_domain(self.flow.points[first]).intersect_range(self.flow.points[second])

    def _may_follow(self, first: _Order, second: _Order, parallel: Sequence[int], ties: bool) -> isl.Map:
        primed = {name: Affine.of(f"{name}'") for name in second[0]}
        pieces: list[Conjunction] = []
        tied: Conjunction = ()
        for position, (a, b) in enumerate(zip_longest(first[1], second[1], fillvalue=Affine())):
            lead = a - b.substitute(primed)
            leads = [lead, -lead] if position in parallel else [lead]
            pieces += [(*tied, Constraint(lead - 1)) for lead in leads]
            if lead.is_constant and lead.constant:
                break
            tied += (Constraint(lead, is_equality=True),)
        else:
            pieces += [tied] if ties else []
        names = (*first[0], *(f"{name}'" for name in second[0]))
        pairs = isl.Map.from_range(self.flow.polyhedra.set(names, Domain(tuple(pieces))))
        return pairs.move_dims(IN, 0, OUT, 0, len(first[0]))

    def rivals(self, writer: int, others: Sequence[int]) -> list[int]:
        """Of `others`, at least those that may run between a point of `writer` and one that reads it."""
        readers = [use.sink for use in self.flow.uses[writer]]
        return [
            other
            for other in (others if len(others) <= FEW else self._meanwhile(writer, others))
            if not self._stands_before(other, writer)
            and not all(self._stands_before(r, other) for r in readers)
        ]

    def _meanwhile(self, writer: int, others: Sequence[int]) -> list[int]:
        near = {n for use in self.flow.uses[writer] for n in self._atlas.near(self._lives(use).range())}
        return sorted(near.intersection(others))

    def written_while_needed(self, writers: Sequence[int]) -> Iterator[isl.Map]:
        """From the values of a variable to at least those that are written before they are read.

        It takes the `writers` as a whole, so it suits a variable that has too many to take in pairs.
        """
        written = Cover.of([self._times(writer).reverse().wrap() for writer in writers])
        anywhere = isl.Set.universe(self.flow.points[writers[0]].get_space())
        own = set(writers)
        for use in (use for writer in writers for use in self.flow.uses[writer]):
            lives = self._lives(use)
            nearby = written.near(isl.Map.from_domain_and_range(lives.range(), anywhere).wrap())
            pairs = lives.apply_range(nearby.unwrap())
            yield (
                pairs.subtract(use.relation) if use.sink in own and use.relation.is_single_valued() else pairs
            )

    def _lives(self, use: Dependence) -> isl.Map:
        """From each value to the times that may lie between its own and its reader's."""
        ends = self._times(use.source).range_product(use.relation.apply_range(self._times(use.sink)))
        return ends.apply_range(self._between)

    @cached_property
    def _atlas(self) -> Atlas:
        return Atlas([self._times(position).range() for position in range(len(self.system.definitions))])

    def _times(self, position: int) -> isl.Map:
        """From the points of a definition to their orders, which here all have one length."""
        order = self.system.definitions[position].order or ()
        return self.flow.image(position, order + (Affine(),) * (self._length - len(order)))

    @cached_property
    def _length(self) -> int:
        return max(len(definition.order or ()) for definition in self.system.definitions)

    @cached_property
    def _between(self) -> isl.Map:
        """From [a time -> another] to the times that may come after the first and before the second."""
        names = tuple(f"time {n}" for n in range(self._length))
        parallel = [position for d in self.system.definitions for position in d.parallel]
        follows = self._may_follow((names, variables(names)), (names, variables(names)), parallel, ties=True)
        return follows.reverse().domain_product(follows)

    def _stands_before(self, first: int, second: int) -> bool:
        parallel = self.system.definitions[first].parallel + self.system.definitions[second].parallel
        for position, (one, other) in enumerate(zip(self._spans[first], self._spans[second], strict=False)):
            if not one[0] == one[1] == other[0] == other[1]:
                return one[1] < other[0] and position not in parallel
        return False

    @cached_property
    def _spans(self) -> list[list[tuple[float, float]]]:
        """For each definition, the least and the greatest value of each part of its order."""
        return [
            [
                (row.constant, row.constant) if row.is_constant else span(self.flow.image(n, (row,)).range())
                for row in definition.order or ()
            ]
            for n, definition in enumerate(self.system.definitions)
        ]

    def written_later(self, writer: int, other: int) -> isl.Map:
        """From each point of `writer` to the points of `other` that may run after it."""
        return self.not_before(other, writer).reverse()

    def while_needed(self, use: Dependence, other: int, later: isl.Map) -> isl.Map:
        """Of the `later` points of `other`, those that may run before the reader in `use`.

        Maps each value to [its reader -> such a point].
        """
        return use.relation.range_product(later).intersect_range(self.not_before(use.sink, other).wrap())
