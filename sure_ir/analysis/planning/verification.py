"""Proofs that a loop plan computes what the equations say. Each fault comes with concrete points."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import reduce

import islpy as isl

from sure_ir.analysis.atlas import Atlas
from sure_ir.analysis.dependences import Dataflow, without_identity
from sure_ir.analysis.planning.memory import Buffer, Memory
from sure_ir.analysis.planning.timeline import Timeline
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.model import System

_PLAN_AGAIN = "remove the orders and the storage, and let --plan-loops choose them"


def plan_faults(system: System) -> Iterator[SureError]:
    """What is wrong with the plan of a checked system. Later faults may follow from the first."""
    flow = Dataflow(system)
    timeline, memory = Timeline(flow, system), Memory(system)
    yield from _omissions(system)
    yield from _shared_places(flow)
    yield from _broken_dependences(timeline)
    for buffer in dict.fromkeys(memory.of_target(definition).buffer for definition in system.definitions):
        yield from buffer_faults(timeline, memory, buffer)


def _omissions(system: System) -> Iterator[SureError]:
    for tensor in system.tensors.values():
        if tensor.zeroed or tensor.fill is not None:
            what = "zeroed" if tensor.zeroed else "fill"
            yield SureError(
                f"the plan has no place for the '{what}' of '{tensor.name}'", system.location, _PLAN_AGAIN
            )
    stored = Counter(storage.variable for storage in system.storage)
    for definition in system.definitions:
        name, location = definition.target, definition.location
        if definition.order is None:
            yield SureError(f"this definition of '{name}' has no place in the loops", location, _PLAN_AGAIN)
        elif not all(0 <= position < len(definition.order) for position in definition.parallel):
            yield SureError(f"a parallel position lies outside the order of '{name}'", location, _PLAN_AGAIN)
        if not definition.is_output and (count := stored[name]) != 1:
            yield SureError(f"'{name}' needs one sure.storage, but has {count}", location, _PLAN_AGAIN)


def _shared_places(flow: Dataflow) -> Iterator[SureError]:
    for position, definition in enumerate(flow.definitions):
        places = flow.image(position, definition.order or ())
        if not (pairs := without_identity(places.apply_range(places.reverse()))).is_empty():
            (one, other), sizes = flow.witness((position, position), pairs.wrap())
            message = f"{one} and {other} have the same place in the loops{sizes}"
            yield SureError(message, definition.location, _PLAN_AGAIN)


def _broken_dependences(timeline: Timeline) -> Iterator[SureError]:
    flow = timeline.flow
    for edge in flow.flows:
        if not (pairs := edge.relation.intersect(timeline.not_before(edge.source, edge.sink))).is_empty():
            message = f"{flow.explain(edge, pairs)}, but the loops may run it first"
            yield SureError(
                message, edge.access.location or flow.definitions[edge.sink].location, _PLAN_AGAIN
            )


def buffer_faults(timeline: Timeline, memory: Memory, buffer: Buffer) -> Iterator[SureError]:
    """The faults of one buffer or output tensor."""
    check = _BufferCheck(timeline, memory, buffer)
    yield from check.strays()
    yield from check.lost_values()
    if buffer.is_tensor:
        yield from check.lost_initial_values()
        yield from check.lost_results()


class _BufferCheck:
    def __init__(self, timeline: Timeline, memory: Memory, buffer: Buffer) -> None:
        self._timeline, self._memory, self._buffer = timeline, memory, buffer
        self._flow = flow = timeline.flow
        self._results = flow.outputs[buffer.name] if buffer.is_tensor else []
        self._values = [position for name in memory.residents(buffer) for position in flow.equations[name]]
        self._cells = {
            position: flow.image(position, memory.of_target(flow.definitions[position]).subscripts)
            for position in self._values + self._results
        }
        """For each definition that is kept here, from its points to their cells."""
        self._stores = [p for p in self._cells if not memory.is_idle(flow.polyhedra, flow.definitions[p])]
        self._atlas = Atlas([self._cells[position].range() for position in self._stores])

    def _fault(self, words: str, positions: tuple[int, ...], points: isl.Set) -> Iterator[SureError]:
        if not points.is_empty():
            described, sizes = self._flow.witness(positions, points)
            location = self._flow.definitions[positions[-1]].location
            yield SureError(words.format(*described) + sizes, location, _PLAN_AGAIN)

    def _sharing(self, position: int) -> list[int]:
        """At least the definitions that store into a cell of this one."""
        return [self._stores[n] for n in self._atlas.near(self._cells[position].range())]

    def _later_in_same_cell(self, writer: int, other: int) -> isl.Map:
        same = self._cells[writer].apply_range(self._cells[other].reverse())
        return same.intersect(self._timeline.written_later(writer, other))

    def strays(self) -> Iterator[SureError]:
        """Values kept outside the buffer, or in an element that an output must leave as it is."""
        name = self._buffer.name
        if self._buffer.is_tensor:
            results = [self._cells[position].range() for position in self._results]
            words = f"{{}} is kept outside the elements of '{name}' that the system writes"
        else:
            extents = self._memory.storage[name].extents
            indices = [f"cell {n}" for n in range(len(extents))]
            results = [self._flow.polyhedra.set(indices, Domain.box(variables(indices), extents))]
            words = f"{{}} is kept outside its buffer of extents [{', '.join(map(str, extents))}]"
        for position in self._values:
            outside = reduce(isl.Map.subtract_range, results, self._cells[position])
            yield from self._fault(words, (position,), outside.domain())

    def lost_values(self) -> Iterator[SureError]:
        for writer in self._values:
            for other in self._timeline.rivals(writer, self._sharing(writer)):
                if (later := self._later_in_same_cell(writer, other)).is_empty():
                    continue
                for use in self._flow.uses[writer]:
                    triples = self._timeline.while_needed(use, other, later)
                    words = "{2} may overwrite {0} before {1} reads it"
                    yield from self._fault(words, (writer, use.sink, other), triples.wrap())

    def lost_initial_values(self) -> Iterator[SureError]:
        for reader, site in self._flow.initial_reads:
            for other in self._stores if site.access.source == self._buffer.name else ():
                same = site.relation.apply_range(self._cells[other].reverse())
                pairs = same.intersect(self._timeline.not_before(reader, other))
                words = f"{{1}} may overwrite the initial {site.access} before {{0}} reads it"
                yield from self._fault(words, (reader, other), pairs.wrap())

    def lost_results(self) -> Iterator[SureError]:
        for result in self._results:
            for other in (position for position in self._sharing(result) if position not in self._results):
                pairs = self._later_in_same_cell(result, other)
                yield from self._fault("{1} may overwrite the result {0}", (result, other), pairs.wrap())
