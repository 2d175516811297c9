"""How large a definition is likely to be. Only costs depend on these figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.structure import trips, work_of


@dataclass(frozen=True)
class Estimate:
    extents: Mapping[str, int]
    """Of each index."""
    open_ended: frozenset[str]
    """The indices whose extents depend on a symbolic size, and so may be any."""
    values: Mapping[str, int]
    """A middling value for the sizes, and for the indices in the bounds of reductions."""

    def trips(self, node: ex.Reduce) -> int:
        return trips(node, self.values)

    def work(self, body: ex.Expr) -> int:
        return work_of(body, self.values)

    @property
    def points(self) -> int:
        return prod(self.extents.values())


def estimate(machine: Machine, definition: Definition) -> Estimate:
    """At the declared sizes. Where those make the work trivial they are samples, and tell nothing."""
    target, region = machine.target, Region(machine, definition.indices, definition.domain)
    spans = {name: region.span(name) for name in definition.indices}
    found = _at_sizes(machine, definition, spans, machine.typical)
    if machine.typical and found.points * found.work(definition.body) < target.trivial_work:
        usual = {name: max(size, target.usual_extent) for name, size in machine.typical.items()}
        return _at_sizes(machine, definition, spans, usual)
    return found


def _at_sizes(
    machine: Machine, definition: Definition, spans: Mapping[str, int | None], sizes: Mapping[str, int]
) -> Estimate:
    open_ended = frozenset(name for name, span in spans.items() if not span)
    fixed = (Constraint(Affine.of(name) - size, is_equality=True) for name, size in sizes.items())
    domain, extents = definition.domain & Domain.where(*fixed), dict(spans)
    if sizes and open_ended:
        region = Region(machine, definition.indices, domain)
        extents |= {name: region.span(name) for name in open_ended}
    reductions = (node for node in ex.walk(definition.body) if isinstance(node, ex.Reduce))
    wanted = {name for node in reductions if node.trip_count is None for name in node.bound_names}
    values = {**_middles(machine, domain, wanted - sizes.keys()), **sizes}
    usual = machine.target.usual_extent
    return Estimate({name: extent or usual for name, extent in extents.items()}, open_ended, values)


def _middles(machine: Machine, domain: Domain, wanted: set[str]) -> dict[str, int]:
    if not wanted:
        return {}
    known = domain & Domain.where(*machine.polyhedra(()).assumptions)
    names = sorted(known.names)
    points = Polyhedra().set(names, known)
    ends = {name: (minimum(points, n), maximum(points, n)) for n, name in enumerate(names) if name in wanted}
    return {
        name: (low.to_python() + high.to_python()) // 2
        for name, (low, high) in ends.items()
        if low.is_int() and high.is_int()
    }
