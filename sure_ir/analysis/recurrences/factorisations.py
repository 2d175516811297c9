"""Recurrences in which each step reduces over all the earlier ones: factorisations and triangular solves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import cast

import islpy as isl

from sure_ir.analysis.accesses import Site, sites
from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.dependences import Dataflow, Dependence
from sure_ir.analysis.graphs import components
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import PARAM
from sure_ir.analysis.stages.structure import may_regroup
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import System

_MOST_DEFINITIONS = 8
"""The search for their times is exponential."""


@dataclass(frozen=True)
class Factorisation:
    system: System
    before: Sequence[int]
    times: Mapping[int, Affine]
    """Each an index or its negative, in the order in which the definitions run in one step."""
    after: Sequence[int]
    """Like `before` and the keys of `times`, positions among the definitions."""
    splits: Mapping[int, Sequence[tuple[ex.Reduce, Affine]]]
    """Reductions, each with the latest time that a step reads. Only one in any order may count down."""
    temporaries: frozenset[str]
    """The variables that are read only in the step that makes them."""

    def time_position(self, position: int) -> int | None:
        """Which index of a definition is its time. None for one that is not stepped, or lies on a plane."""
        own = self.system.definitions[position]
        if position not in self.times or any(c.is_equality for c in own.domain.constraints()):
            return None
        return next(n for n, name in enumerate(own.indices) if name in self.times[position].names)


@dataclass(frozen=True)
class Cycle:
    """The positions of the definitions around the one cycle of variables in a system."""

    variables: Sequence[str]
    before: Sequence[int]
    stepped: Sequence[int]
    """Those of the cycle that tap it."""
    after: Sequence[int]


def reducing_cycle(flow: Dataflow) -> Cycle | None:
    """The system's cycle, if it has just one, which is small and holds a reduction."""
    sources, definitions = variable_sources(flow.system), flow.definitions
    groups = components(sources)
    cycles = [group for group in groups if len(group) > 1 or group[0] in sources[group[0]]]
    if len(cycles) != 1:
        return None
    cycle, position = cycles[0], groups.index(cycles[0])
    members = [n for name in cycle for n in flow.equations[name]]
    stepped = [n for n in members if any(tap.source in cycle for tap in ex.taps(definitions[n].body))]
    if len(stepped) > _MOST_DEFINITIONS or not any(plain_reductions(definitions[n].body) for n in stepped):
        return None
    before, after = (
        [n for (name,) in part for n in flow.equations[name]]
        for part in (groups[:position], groups[position + 1 :])
    )
    outputs = [n for own in flow.outputs.values() for n in own]
    return Cycle(cycle, before + [n for n in members if n not in stepped], stepped, after + outputs)


def cut(node: ex.Reduce, form: Affine, limit: Affine) -> tuple[ex.Reduce, ex.Reduce]:
    """The steps at which `form`, a shift of the axis or of its negative, is below `limit`, and the others."""
    is_rising = form.coefficient(node.axis) > 0
    place = limit - form.constant if is_rising else -limit + form.constant + 1
    low, high = replace(node, stops=(*node.stops, place)), replace(node, starts=(*node.starts, place))
    return (low, high) if is_rising else (high, low)


def plain_reductions(body: ex.Expr) -> list[ex.Reduce]:
    """Those under nothing but arithmetic."""
    found, stack, seen = [], [body], {body}
    while stack:
        node = stack.pop()
        found += [node] if isinstance(node, ex.Reduce) else []
        fresh = [
            part for part in dict.fromkeys(node.children) if isinstance(node, ex.Apply) and part not in seen
        ]
        seen.update(fresh)
        stack += fresh
    return found


def find_factorisation(system: System, fast_math: bool) -> Factorisation | None:
    flow = Dataflow(system)
    if any(len(d.indices) > 2 for d in system.definitions) or not (cycle := reducing_cycle(flow)):
        return None
    stepped = cycle.stepped
    times = next(_timings(flow, stepped, {}), None)
    splits = {n: list(_splits(flow, n, times, fast_math)) for n in stepped} if times else {}
    if not times or not any(splits.values()):
        return None
    temporaries = frozenset(v for v in cycle.variables if _is_temporary(flow, flow.equations[v], times))
    return Factorisation(system, cycle.before, times, cycle.after, splits, temporaries)


def with_one_direction(found: Factorisation) -> Factorisation:
    """A variable that grows by rows in one part and by columns in another becomes two, as LU's factors do."""
    system, flow = found.system, Dataflow(found.system)
    sources: dict[tuple[int, ex.Access], set[int]] = {}
    for edge in flow.flows:
        sources.setdefault((edge.sink, edge.access), set()).add(edge.source)

    def grows_by_columns(position: int) -> bool:
        """A border goes with what the steps read along with it."""
        company = (
            n for (sink, _), own in sources.items() if sink in found.times and position in own for n in own
        )
        return next((p for n in (position, *company) if (p := found.time_position(n)) is not None), 0) == 1

    names: dict[str, str] = {}
    moved: set[int] = set()
    for variable, own in flow.equations.items():
        if {0, 1} <= set(map(found.time_position, own)):
            names[variable] = fresh_name(variable, [*system.variables, *system.tensors, *names.values()])
            moved.update(filter(grows_by_columns, own))

    def tapping(position: int, node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Tap) or not (own := sources.get((position, node), set())) & moved:
            return node
        other, writers = (
            replace(node, source=names[node.source]),
            (flow.definitions[n] for n in sorted(own & moved)),
        )
        pieces = (piece for d in writers for piece in d.domain.substitute(d.at(node.indices)).pieces)
        return other if own <= moved else ex.choose(Domain(tuple(pieces)), other, node)

    def rewritten(position: int, node: ex.Expr) -> ex.Expr:
        return ex.rewrite(node, partial(tapping, position))

    definitions = (
        replace(d, target=names[d.target] if n in moved else d.target, body=rewritten(n, d.body))
        for n, d in enumerate(system.definitions)
    )
    splits = {
        n: [(cast("ex.Reduce", rewritten(n, node)), latest) for node, latest in own]
        for n, own in found.splits.items()
    }
    return replace(found, system=system.with_definitions(definitions), splits=splits)


def delays_of(flow: Dataflow, edge: Dependence, times: Mapping[int, Affine]) -> isl.Set:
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
            least = minimum(delays_of(flow, edge, chosen))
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


def _splits(
    flow: Dataflow, position: int, times: Mapping[int, Affine], fast_math: bool
) -> Iterator[tuple[ex.Reduce, Affine]]:
    definition, polyhedra = flow.definitions[position], flow.polyhedra

    def times_read(body: ex.Expr) -> Iterator[tuple[Site, isl.Map]]:
        for site in sites(polyhedra, replace(definition, body=body), flow.points[position]):
            writers = flow.equations[site.access.source] if isinstance(site.access, ex.Tap) else []
            for writer in (n for n in writers if n in times):
                made = site.touched.apply_range(flow.image(writer, (times[writer],)))
                yield from () if made.is_empty() else [(site, made)]

    for node in plain_reductions(definition.body):
        # What the seed reads is not on the axis, and would have to wait for its own step.
        if any(times_read(node.seed)):
            continue
        for sign in (1, -1) if may_regroup(node, fast_math) else (1,):
            leads = []
            for site, made in times_read(node):
                axis = Affine.of(site.indices[site.rank]) * sign
                ahead = made.apply_domain(polyhedra.map(site.indices, [axis])).deltas()
                most = maximum(ahead.project_out(PARAM, 0, ahead.dim(PARAM)))
                leads.append(most.to_python() if most.is_int() else None)
            known = [lead for lead in leads if lead is not None]
            if leads and known == leads and abs(max(known)) <= 1:
                yield node, Affine.of(node.axis) * sign + max(known)
                break


def _is_temporary(flow: Dataflow, own: Sequence[int], times: Mapping[int, Affine]) -> bool:
    if not all(n in times for n in own):
        return False
    # Definitions that run along different indices, or in opposite directions, would meet in one cell.
    if len({tuple(map(times[n].coefficient, flow.definitions[n].indices)) for n in own}) > 1:
        return False
    edges = (edge for edge in flow.flows if edge.source in own)
    return all(edge.sink in times and maximum(delays_of(flow, edge, times)).is_zero() for edge in edges)
