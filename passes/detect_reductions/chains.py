"""Finding the chains that are reductions, and writing them as such."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.accesses import Site, sites, unconditional
from sure_ir.analysis.bodies import Case, Place, is_cheap, simplified, variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.forward_flows import offset_of, seeds_of

_MOST_STEPS = 32
"""A chain of more equations stays a recurrence: as one reduction it would test for each at every step."""


def fold_chains(system: System) -> System:
    chains = _Chains(system)
    needs = variable_sources(system)
    for group in components(needs):
        for name in group:
            if name in needs[name]:
                with bounded("find its reductions", system.variables[name][0].location):
                    chains.fold(name)
    # A variable's definitions take the place of its last one, which is an equation rather than a face.
    last = {d.target: d for d in system.definitions if not d.is_output}
    definitions: list[Definition] = []
    for definition in system.definitions:
        if definition.is_output or chains.variables[definition.target] is system.variables[definition.target]:
            definitions.append(definition)
        elif definition is last[definition.target]:
            definitions += chains.variables[definition.target]
    return system.with_definitions(definitions)


class _Chains:
    def __init__(self, system: System) -> None:
        self._polyhedra = Polyhedra.of(system)
        self.variables = dict(system.variables)
        self._readers: dict[str, list[Definition]] = defaultdict(list)
        for definition in system.definitions:
            for source in dict.fromkeys(tap.source for tap in ex.taps(definition.body)):
                self._readers[source].append(definition)

    def fold(self, name: str) -> None:
        definitions = self.variables[name]
        links = dict.fromkeys(offset_of(tap, d) for d in definitions for tap in ex.taps(d.body))
        # The shortest link first: a longer one may lead from the end of one row to the start of the next.
        for offset in sorted(filter(None, links), key=lambda offset: sum(map(abs, offset))):
            if any(offset) and (folded := self._along(definitions, offset)):
                self.variables[name] = folded
                return

    def _along(self, definitions: list[Definition], offset: tuple[int, ...]) -> list[Definition] | None:
        """The variable's definitions, with its chain of taps at `offset` as a reduction."""
        polyhedra = self._polyhedra
        steps = [d for d in definitions if any(offset_of(tap, d) == offset for tap in ex.taps(d.body))]
        chain = self._joined(steps) if len(steps) <= _MOST_STEPS else None
        if chain is None:
            return None
        others = [d for d in definitions if d not in steps]
        place = Place.of(polyhedra, chain)
        link = next(tap for tap in ex.taps(chain.body) if offset_of(tap, chain) == offset)
        passed_on = place.map(link.indices).range().intersect(place.points)
        own = sites(polyhedra, chain)
        outside = [d for d in self._readers[chain.target] if d not in steps]
        uses = [s for s in own if s.access != link] + [s for d in outside for s in sites(polyhedra, d)]
        reads = [
            s.touched.range()
            for s in uses
            if isinstance(s.access, ex.Tap) and s.access.source == chain.target
        ]
        if not all(polyhedra.is_empty(read.intersect(passed_on)) for read in reads):
            return None
        if any(self._runs_along_a_table(site, chain, offset) for site in own):
            return None
        ends = replace(place, points=place.points.subtract(passed_on))
        if (entry := _entry(chain, link, own, place)) is None:
            return None
        body = self._reduction(chain, entry, offset, ends)
        # Where a seed is read directly, it is the reduction of no steps.
        for seed in list(others):
            read = reduce(isl.Set.union, reads).intersect(Place.of(polyhedra, seed).points)
            if not polyhedra.is_empty(read) and _is_seed_of(body, seed, chain, replace(place, points=read)):
                ends = replace(ends, points=ends.points.union(read))
                others.remove(seed)
        domain = polyhedra.domain(ends.points, chain.indices)
        return [*others, simplified(polyhedra, replace(chain, domain=domain, body=body))]

    def _joined(self, steps: Sequence[Definition]) -> Definition | None:
        """One definition for the steps, if each line through them is unbroken."""
        first = steps[0]
        renamed = [
            replace(d.substitute(d.at(variables(first.indices))), indices=first.indices) for d in steps
        ]
        cases = [(Place.of(self._polyhedra, step).points, step.body) for step in renamed]
        points = reduce(isl.Set.union, (at for at, _ in cases))
        domain = self._polyhedra.domain(points, first.indices)
        if len(domain.pieces) != 1 or not all(c.value.is_linear for c in domain.constraints()):
            return None
        return replace(first, domain=domain, body=Place(self._polyhedra, first.indices, points).choice(cases))

    def _runs_along_a_table(self, site: Site, chain: Definition, offset: tuple[int, ...]) -> bool:
        """Whether the chain reads each value of a recurrence once, in a direction in which that recurs.

        As a chain it keeps pace with the recurrence. As a reduction it would wait for all of it, which
        costs little only if it reads just an edge.
        """
        tap = site.access
        if not isinstance(tap, ex.Tap) or tap.source == chain.target:
            return False
        if any(index.names.isdisjoint(chain.indices) for index in tap.indices):
            return False
        moving = {name for name, delta in zip(chain.indices, offset, strict=True) if delta}
        positions = [n for n, index in enumerate(tap.indices) if index.names & moving]
        offsets = (offset_of(own, d) for d in self.variables[tap.source] for own in ex.taps(d.body))
        recurs = any(other and other[n] for other in offsets for n in positions)
        return recurs and site.touched.intersect_params(self._polyhedra.context).is_injective()

    def _reduction(self, chain: Definition, link: ex.Expr, offset: tuple[int, ...], ends: Place) -> ex.Reduce:
        """`link` is the part of the chain's body that gives the value so far."""
        point = variables(chain.indices)
        lead = min((n for n, delta in enumerate(offset) if delta), key=lambda n: (abs(offset[n]), -n))
        # The axis is the leading index itself where that moves by 1, and otherwise counts up to 0.
        last = point[lead] * -offset[lead] if abs(offset[lead]) == 1 else Affine()
        axis = fresh_name(chain.indices[lead], [*chain.indices, *self._polyhedra.symbols, *_axes(chain.body)])

        def at(position: Affine) -> tuple[Affine, ...]:
            return tuple(
                index + (last - position) * delta for index, delta in zip(point, offset, strict=True)
            )

        on_axis = chain.at(at(Affine.of(axis)))
        sides = (side for c in chain.domain.substitute(on_axis).constraints() for side in c.inequalities())
        lower = (side for side in sides if side.coefficient(axis) > 0)
        starts = tuple(dict.fromkeys(_least(axis, side) for side in lower))
        accumulator = ex.Accumulator(axis, type=link.type)
        step = ex.rewrite(chain.body, lambda node: accumulator if node == link else node)
        seeds: list[Case] = []
        remaining = ends
        for start in starts:
            here, remaining = remaining.split(Domain.where(*(Constraint(start - other) for other in starts)))
            if here.is_empty:
                continue
            first = ex.substitute(link, chain.at(at(start)))
            seeds += (
                seeds_of(first, here, self.variables[first.source])
                if isinstance(first, ex.Tap)
                else [(here.points, first)]
            )
        seed = ends.choice(ends.merged(seeds))
        return ex.Reduce(axis, starts, (last + 1,), seed, ex.substitute(step, on_axis), type=link.type)


def _entry(chain: Definition, link: ex.Tap, own: Sequence[Site], place: Place) -> ex.Expr | None:
    """The link, or the choice between it and what the first step of each line takes in its place."""
    taken = reduce(isl.Set.union, (site.relation.domain() for site in own if site.access == link))
    if place.polyhedra.is_subset(place.points, taken):
        return link
    follows = place.split_off(chain.domain.substitute(chain.at(link.indices)))
    if not (place.polyhedra.is_subset(taken, follows) and place.polyhedra.is_subset(follows, taken)):
        return None
    choices: list[ex.Expr] = [link]
    for node in ex.walk(chain.body):
        if (
            isinstance(node, ex.If)
            and choices[-1] in node.children
            and node.names <= link.names.union(place.polyhedra.symbols)
        ):
            choices.append(node)
    entry = choices[-1]
    # It becomes the seed, which is evaluated whether or not the first step would have.
    if entry not in unconditional(chain.body):
        return None
    rest = ex.rewrite(chain.body, lambda node: ex.constant(0, "f32") if node == entry else node)
    return entry if link not in ex.taps(rest) and place.within(follows).agree(entry, link) else None


def _least(axis: str, side: Affine) -> Affine:
    """The least value of `axis` for which `side >= 0`."""
    factor = side.coefficient(axis)
    return (Affine.of(axis) * factor - side + (factor - 1)) // factor


def _axes(body: ex.Expr) -> list[str]:
    return [node.axis for node in ex.walk(body) if isinstance(node, ex.Reduce)]


def _is_seed_of(reduction: ex.Reduce, seed: Definition, chain: Definition, place: Place) -> bool:
    """Whether `reduction` takes no step at `place`, and gives there what `seed` does."""
    if not is_cheap(seed.body) or ex.taps(reduction.seed) or not place.steps(reduction)[1].is_empty:
        return False
    return place.agree(reduction.seed, ex.substitute(seed.body, seed.at(variables(chain.indices))))
