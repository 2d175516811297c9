"""A system's far taps, served by pipes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from sure_ir.analysis.graphs import component_numbers
from sure_ir.analysis.pipelining import Family, Style, supply
from sure_ir.analysis.schedule.linear import Space, judge
from sure_ir.analysis.schedule.search import best_linear
from sure_ir.analysis.sets import EffortError, bounded
from sure_ir.analysis.uniformity import classify_taps
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.uniformize.bypass import bypassed
from sure_ir.passes.uniformize.plumbing import Plumbing


def with_pipes(family: Family, style: Style) -> System:
    """Pipes between neighbours. If those leave no linear schedule, pipes that wrap round may."""
    piped = _piped(family, style)
    if piped.variables.keys() <= family.system.variables.keys() or has_linear_schedule(piped):
        return piped
    try:
        wrapped = _piped(family, replace(style, wraps=True))
    except SureError:
        return piped
    return wrapped if wrapped != piped and has_linear_schedule(wrapped) else piped


def has_linear_schedule(system: System) -> bool:
    try:
        with bounded("schedule", system.location):
            return best_linear(Space(system), "step", flux=False) is not None
    except EffortError:
        return False


def _piped(family: Family, style: Style) -> System:
    system, plumbing = family.system, Plumbing(family)
    component = component_numbers(
        (e.target, tap.source) for e in system.of_kind("equation") for tap in ex.taps(e.body)
    )
    far = {(each.equation, each.tap) for each in classify_taps(system) if each.kind != "uniform"}

    def rewired(equation: Definition) -> Definition:
        def rule(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap) or (equation, node) not in far:
                return node
            with bounded(f"make the tap {node} uniform", node.location or equation.location):
                # A link across the whole domain is worth its length only inside a recurrence.
                own = replace(
                    style, wraps=style.wraps and component[equation.target] == component[node.source]
                )
                return plumbing.connect(node, supply(family, equation, node, own))

        return replace(equation, body=ex.rewrite(equation.body, rule))

    equations = [rewired(e) for e in system.of_kind("equation") if not family.is_empty(family.points(e))]
    readers = [*equations, *plumbing.equations(), *system.of_kind("output")]
    read = {tap.source for tap in ex.taps(*(reader.body for reader in readers))}
    inputs: list[Definition] = []
    for face in system.of_kind("input"):
        inlets = list(plumbing.faces_from(face))
        inputs += inlets if inlets and face.target not in read else [face, *inlets]
    return system.with_definitions(inputs + readers)


def legal_under(system: System, pipes: Collection[str], tau: tuple[int, ...]) -> System | None:
    """The system if `tau` is legal for it, or becomes so once no pipe is read at the reader's own point."""
    legal = [each for each in (system, bypassed(system, pipes)) if each and _is_legal(each, tau)]
    # Small sizes can hide a fault that another -D would bring out.
    free = dict.fromkeys(system.parameters)
    return next(
        (each for each in legal if _is_legal(replace(each, parameters=free), tau)), next(iter(legal), None)
    )


def _is_legal(system: System, tau: tuple[int, ...]) -> bool:
    with bounded("schedule", system.location):
        return judge(Space(system), tau, "step", flux=True).fault is None
