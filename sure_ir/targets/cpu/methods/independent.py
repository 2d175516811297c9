"""The choice of method for an assignment whose points are independent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from sure_ir.analysis.sets import bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Definition
from sure_ir.targets.cpu.methods.contraction import build_contraction, find_contraction
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.pointwise import build_pointwise
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.regrouping import replaced, with_short_sums_merged
from sure_ir.targets.cpu.methods.streaming import build_stream, find_stream
from sure_ir.targets.cpu.methods.structure import is_associative, neutral, outermost_reductions, work_of

_STEPS_OF_A_PART = 2**16
"""Fixed, so that the result does not depend on the number of threads."""
_PART = "part%"


def build_independent(machine: Machine, assignment: Definition) -> None:
    body = ex.rewrite(assignment.body, lambda node: _from_zero(_apart_from(assignment.indices, node)))
    with bounded("generate code for", assignment.location):
        for part in Region(machine, assignment.indices, assignment.domain).convex_parts():
            has_points = Region(machine, assignment.indices, part).shadow([])
            machine.when(
                has_points, partial(_build_convex, machine, replace(assignment, domain=part, body=body))
            )


def _build_convex(machine: Machine, assignment: Definition) -> None:
    if contraction := find_contraction(machine, assignment):
        build_contraction(machine, contraction)
        return
    if stream := find_stream(machine, assignment):
        build_stream(machine, stream)
        return
    body = with_short_sums_merged(assignment.body, machine.fast_math)
    with ExitStack() as arrays:
        # A single point has only its reductions to share among threads.
        for node in () if machine.is_threaded or assignment.indices else outermost_reductions(body):
            body = replaced(body, node, arrays.enter_context(_in_parts(machine, assignment, node)))
        build_pointwise(machine, replace(assignment, body=body))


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


@contextmanager
def _in_parts(machine: Machine, assignment: Definition, node: ex.Reduce) -> Iterator[ex.Reduce]:
    """Reduce the parts of a long associative reduction as points of their own. Gives what is left to do."""
    is_long = node.trip_count is None or work_of(node) >= 4 * _STEPS_OF_A_PART
    if not is_long or not is_associative(node, machine.fast_math) or (split := node.split_step()) is None:
        yield node
        return
    op, term = split
    inner = "add" if op == "sub" else op
    steps = max(1, _STEPS_OF_A_PART // work_of(term))
    first, part = machine.greatest(node.starts), Affine.of(_PART)
    count, start = (machine.least(node.stops) - first + steps - 1) // steps, first + part * steps
    seed, step = ex.constant(neutral(inner, node.type), node.type), ex.apply(inner, node.accumulator, term)
    body = replace(node, starts=(start,), stops=(*node.stops, start + steps), seed=seed, step=step)
    with machine.scratch("parts", node.type, (count,)) as array:
        domain = Domain.box([part], [count])
        build_pointwise(
            machine,
            Definition("output", array, (_PART,), domain, body, (part,), location=assignment.location),
        )
        step = ex.apply(op, node.accumulator, ex.Read(array, (Affine.of(node.axis),), type=node.type))
        yield replace(node, starts=(Affine(),), stops=(count,), step=step)
