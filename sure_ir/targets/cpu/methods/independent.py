"""The methods for an assignment whose points are independent."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from sure_ir.analysis.sets import bounded
from sure_ir.analysis.stages.methods import Method, choose
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.contraction import Packed
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.merging import with_merged_indices
from sure_ir.targets.cpu.methods.parts import InParts
from sure_ir.targets.cpu.methods.phases import in_phases
from sure_ir.targets.cpu.methods.pointwise import Pointwise
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import with_sums_merged
from sure_ir.targets.cpu.methods.scatter import Scatter
from sure_ir.targets.cpu.methods.streaming import Streamed

METHODS: tuple[type[Method[Machine, Definition]], ...] = (Pointwise, Packed, Streamed, InParts, Scatter)


def normalised(machine: Machine, assignment: Definition) -> Definition:
    """The same convex assignment, in the form that the methods take. It is valid in the current block."""
    body = ex.rewrite(assignment.body, lambda node: _from_zero(_apart_from(assignment.indices, node)))
    body = with_sums_merged(body, machine.fast_math)
    return with_merged_indices(machine, in_phases(replace(assignment, body=body)))


def build_independent(machine: Machine, assignment: Definition) -> None:
    """Choose a method for each convex part of an assignment that is no stage of its own, and build it."""

    def build(part: Definition) -> None:
        work = normalised(machine, part)
        choose(METHODS, machine, work).method.emit(machine, work)

    with bounded("generate code for", assignment.location):
        for part in Region(machine, assignment.indices, assignment.domain).convex_parts():
            has_points = Region(machine, assignment.indices, part).shadow([])
            machine.when(has_points, partial(build, replace(assignment, domain=part)))


def _apart_from(indices: tuple[str, ...], node: ex.Expr) -> ex.Expr:
    """Indices get new names on their way here, and sets and tiles tell an axis from an index by its name."""
    if isinstance(node, ex.Reduce) and node.axis in indices:
        return node.renamed(fresh_name(node.axis, {*indices, *(name.lstrip("@") for name in node.names)}))
    return node


def _from_zero(node: ex.Expr) -> ex.Expr:
    """A window that slides with the point counts from 0, so that neighbouring points take the same steps."""
    if not isinstance(node, ex.Reduce) or len(node.starts) > 1 or node.starts[0].is_constant:
        return node
    stops = tuple(stop - node.starts[0] for stop in node.stops)
    if not all(stop.is_constant for stop in stops):
        return node
    step = ex.substitute(node.step, {node.axis: Affine.of(node.axis) + node.starts[0]})
    return replace(node, starts=(Affine(),), stops=stops, step=step)
