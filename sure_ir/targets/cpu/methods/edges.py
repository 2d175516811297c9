"""Outputs that reduce over the edge of a table, such as the best of its last column.

They cannot keep pace with its wavefronts. So the edge is copied out as it is made, and they read the copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import islpy as isl

from sure_ir.analysis.dependences import Dataflow
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import Homes, box_for
from sure_ir.targets.cpu.methods.independent import build_independent
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region


@dataclass(frozen=True)
class Edges:
    system: System
    """With the copies in the place of the readers."""
    copies: Sequence[Definition]
    """Outputs, each named after the variable that it copies until it has an array."""
    readers: Sequence[Definition]


def split_off_edges(machine: Machine, system: System) -> Edges:
    flow = Dataflow(system)
    late = [n for n, d in enumerate(system.definitions) if d.is_output and _reduces_over_taps(d)]
    read: dict[str, isl.Set] = {}
    for site in (site for n in late for site in flow.sites[n] if isinstance(site.access, ex.Tap)):
        points, name = site.touched.range(), site.access.source
        read[name] = points.union(read[name]) if name in read else points
    copies = []
    for name, points in read.items():
        own = system.variables[name][-1]
        domain, point = flow.polyhedra.domain(points, own.indices), variables(own.indices)
        if all(Region(machine, own.indices, domain).span(index) != 1 for index in own.indices):
            return Edges(system, (), ())
        tap = ex.Tap(name, point, type=own.body.type)
        copies.append(
            Definition("output", f"{name}%", own.indices, domain, tap, point, location=own.location)
        )
    kept = (definition for n, definition in enumerate(system.definitions) if n not in late)
    return Edges(system.with_definitions([*kept, *copies]), copies, [system.definitions[n] for n in late])


def _reduces_over_taps(output: Definition) -> bool:
    return any(isinstance(node, ex.Reduce) and ex.taps(node) for node in ex.walk(output.body))


@contextmanager
def copied_edges(
    machine: Machine, edges: Edges, definitions: Sequence[Definition]
) -> Iterator[list[Definition]]:
    """Gives `definitions` with the copies writing to arrays. Their readers run after the enclosed ops."""
    with ExitStack() as arrays:
        homes = {copy.target: arrays.enter_context(box_for(machine, [copy])) for copy in edges.copies}
        yield [
            replace(d, target=home.tensor or "", subscripts=home.cell_at(d.subscripts))
            if (home := homes.get(d.target))
            else d
            for d in definitions
        ]
        reading = Homes({name.removesuffix("%"): home for name, home in homes.items()})
        for reader in edges.readers:
            build_independent(machine, reading.assignment(reader))
