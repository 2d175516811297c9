"""A recurrence in which each step reduces over all the earlier ones: a factorisation, or a triangular solve.

Steps are taken in blocks. What a block needs from earlier blocks is the first part of each of its
reductions, and for all its points at once that is a contraction. The order of every sum is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product

import islpy as isl

from sure_ir.analysis.accesses import Site, sites
from sure_ir.analysis.bodies import simplified, variable_sources
from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.graphs import components
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import PARAM
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import Homes, box_for, enclosing
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced
from sure_ir.targets.cpu.methods.structure import outermost_reductions

_MOST_DEFINITIONS = 8
_BLOCK_VECTORS = 4
_TIME = "step%"


@dataclass(frozen=True)
class Steps:
    system: System
    before: Sequence[int]
    times: Mapping[int, Affine]
    """Each an index or its negative, in the order in which the definitions run in one step."""
    after: Sequence[int]
    """Like `before` and the keys of `times`, positions among the definitions."""
    splits: Mapping[int, Sequence[tuple[ex.Reduce, int]]]
    """The reductions whose step `k` reads nothing later than time `k + lead`, each with that lead."""
    fleeting: frozenset[str]
    """The variables that are read only in the step that makes them."""


def find_steps(system: System) -> Steps | None:
    sources, flow = variable_sources(system), Dataflow(system)
    groups = components(sources)
    cycles = [group for group in groups if len(group) > 1 or group[0] in sources[group[0]]]
    if len(cycles) != 1 or any(len(d.indices) > 2 for d in system.definitions):
        return None
    definitions, cycle = system.definitions, cycles[0]
    members = [n for name in cycle for n in flow.equations[name]]
    stepped = [n for n in members if any(tap.source in cycle for tap in ex.taps(definitions[n].body))]
    if len(stepped) > _MOST_DEFINITIONS or not any(
        outermost_reductions(definitions[n].body) for n in stepped
    ):
        return None
    times = next(_timings(flow, stepped, {}), None)
    splits = {n: list(_splits(flow, n, times)) for n in stepped} if times else {}
    if not times or not any(splits.values()):
        return None
    position = groups.index(cycle)
    before, after = (
        [n for (name,) in part for n in flow.equations[name]]
        for part in (groups[:position], groups[position + 1 :])
    )
    fleeting = frozenset(name for name in cycle if _is_fleeting(flow, flow.equations[name], times))
    outputs = [n for own in flow.outputs.values() for n in own]
    return Steps(
        system, before + [n for n in members if n not in stepped], times, after + outputs, splits, fleeting
    )


def _delays(flow: Dataflow, edge: Dependence, times: Mapping[int, Affine]) -> isl.Set:
    source, sink = (flow.map(n, (times[n],)) for n in (edge.source, edge.sink))
    delays = edge.relation.apply_domain(source).apply_range(sink).deltas()
    return delays.project_out(PARAM, 0, delays.dim(PARAM))


def _timings(
    flow: Dataflow, stepped: Sequence[int], chosen: dict[int, Affine]
) -> Iterator[dict[int, Affine]]:
    """Times that continue `chosen`, under which no definition reads the future, or itself in one step."""
    needs: dict[int, list[int]] = {n: [] for n in chosen}
    for edge in flow.flows:
        if edge.source in chosen and edge.sink in chosen:
            least = minimum(_delays(flow, edge, chosen))
            if least.is_neg():
                return
            needs[edge.sink] += [edge.source] if least.is_zero() else []
    order = components(needs)
    if any(len(group) > 1 or group[0] in needs[group[0]] for group in order):
        return
    if len(chosen) == len(stepped):
        yield {n: chosen[n] for (n,) in order}
        return
    position = stepped[len(chosen)]
    for sign, name in product((1, -1), reversed(flow.definitions[position].indices)):
        yield from _timings(flow, stepped, {**chosen, position: Affine.of(name) * sign})


def _splits(flow: Dataflow, position: int, times: Mapping[int, Affine]) -> Iterator[tuple[ex.Reduce, int]]:
    definition, polyhedra = flow.definitions[position], flow.polyhedra

    def times_read(body: ex.Expr) -> Iterator[tuple[Site, isl.Map]]:
        for site in sites(polyhedra, replace(definition, body=body), flow.points[position]):
            writers = flow.equations[site.access.source] if isinstance(site.access, ex.Tap) else []
            for writer in (n for n in writers if n in times):
                made = site.touched.apply_range(flow.image(writer, (times[writer],)))
                yield from () if made.is_empty() else [(site, made)]

    for node in outermost_reductions(definition.body):
        # What the seed reads is not on the axis, and would have to wait for its own step.
        if any(times_read(node.seed)):
            continue
        leads = []
        for site, made in times_read(node):
            axis = Affine.of(site.indices[site.rank])
            ahead = made.apply_domain(polyhedra.map(site.indices, [axis])).deltas()
            most = maximum(ahead.project_out(PARAM, 0, ahead.dim(PARAM)))
            leads.append(most.to_python() if most.is_int() else None)
        known = [lead for lead in leads if lead is not None]
        if leads and known == leads and abs(max(known)) <= 1:
            yield node, max(known)


def _is_fleeting(flow: Dataflow, own: Sequence[int], times: Mapping[int, Affine]) -> bool:
    if not all(n in times for n in own):
        return False
    # Definitions that run along different indices, or in opposite directions, would meet in one cell.
    if len({tuple(map(times[n].coefficient, flow.definitions[n].indices)) for n in own}) > 1:
        return False
    edges = (edge for edge in flow.flows if edge.source in own)
    return all(edge.sink in times and maximum(_delays(flow, edge, times)).is_zero() for edge in edges)


def _time_position(definition: Definition, time: Affine) -> int:
    return next(n for n, name in enumerate(definition.indices) if name in time.names)


def build_in_blocks(machine: Machine, steps: Steps) -> None:
    definitions = steps.system.definitions
    with ExitStack() as arrays:
        storage = {}
        for name, own in steps.system.variables.items():
            time = steps.times.get(definitions.index(own[0]))
            periods = {_time_position(own[0], time): Affine.of(1)} if time and name in steps.fleeting else {}
            storage[name] = arrays.enter_context(box_for(machine, own, periods))
        homes = Homes(storage)
        for position in steps.before:
            build_independent(machine, homes.assignment(definitions[position]))
        _build_steps(machine, steps, homes)
        for position in steps.after:
            build_independent(machine, homes.assignment(definitions[position]))


def _build_steps(machine: Machine, steps: Steps, homes: Homes) -> None:
    definitions, now = steps.system.definitions, Affine.of(_TIME)
    size = _BLOCK_VECTORS * machine.lanes_for(*(definitions[n].body for n in steps.times))
    timed = {
        n: definitions[n].domain & Domain.where(Constraint(now - t, is_equality=True))
        for n, t in steps.times.items()
    }
    shadows = (
        Region(machine, (_TIME, *definitions[n].indices), domain).shadow([_TIME])
        for n, domain in timed.items()
    )
    span = Region(
        machine, [_TIME], Domain(tuple(piece for shadow in shadows for piece in shadow.pieces))
    ).bounds(_TIME)
    # Blocks start on multiples of their size, so that their vectors are aligned.
    start = machine.greatest(span.starts)
    with machine.each("block", [start // size * size], span.stops, size) as first, ExitStack() as arrays:
        rests = {}
        for position, time in steps.times.items():
            rest = replace(
                definitions[position],
                domain=definitions[position].domain & Domain.box([time - first], [Affine.of(size)]),
            )
            for node, lead in steps.splits[position]:
                early = replace(rest, body=replace(node, stops=(*node.stops, first - lead)))
                so_far = arrays.enter_context(_computed(machine, homes, early, time - first, size))
                rest = replace(
                    rest,
                    body=replaced(
                        rest.body, node, replace(node, starts=(*node.starts, first - lead), seed=so_far)
                    ),
                )
            rests[position] = homes.assignment(_simplified(machine, rest))
        # A step is too short to share, and its panel stays in one core's cache.
        with machine.each("step", [first, start], [*span.stops, first + size]) as step, machine.alone():
            for position, time in steps.times.items():
                (name,), rest = time.names, rests[position]
                others = tuple(index for index in rest.indices if index != name)
                build_independent(
                    machine, replace(rest.substitute({name: step * time.coefficient(name)}), indices=others)
                )


def _simplified(machine: Machine, definition: Definition) -> Definition:
    return simplified(
        machine.polyhedra((definition.domain.names | definition.body.names) - set(definition.indices)),
        definition,
    )


@contextmanager
def _computed(
    machine: Machine, homes: Homes, early: Definition, place: Affine, size: int
) -> Iterator[ex.Read]:
    """Compute the early part of a reduction for a block, where a point is at `place`. Gives its `Read`."""
    region = Region(machine, early.indices, early.domain)
    cell, extents = [], []
    for name in early.indices:
        start, stop = enclosing(region.bounds(name))
        cell.append(place if name in place.names else Affine.of(name) - start)
        extents.append(Affine.of(size) if name in place.names else stop - start)
    with machine.scratch("early", early.body.type, tuple(extents)) as array:
        part = replace(_simplified(machine, early), kind="output", target=array, subscripts=tuple(cell))
        build_independent(machine, homes.assignment(part))
        yield ex.Read(array, tuple(cell), type=early.body.type)
