"""`--uniformize`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.pipelining import Family, narrowed, supply
from sure_ir.analysis.schedule.linear import Space, judge
from sure_ir.analysis.sets import bounded
from sure_ir.analysis.uniformity import classify_taps, uniformity
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.base import SystemPass
from sure_ir.passes.uniformize.bypass import bypassed
from sure_ir.passes.uniformize.plumbing import Plumbing


def uniformize(system: System) -> System:
    """The same outputs, at all values of the parameters, from uniform taps alone."""
    if system.is_lean:
        raise SureError(
            "the lean form cannot be made uniform, as each of its variables has its own indices",
            system.location,
            "run --uniformize before the passes that make a system lean",
        )
    check_system(system)
    if uniformity(system) == "uniform":
        return system
    untimed = system.with_definitions(replace(d, time=None) for d in system.definitions)
    with bounded("make uniform", system.location):
        piped = _with_pipes(narrowed(untimed))
        return piped if system.tau is None else _under_tau(piped, system, system.tau)


def _with_pipes(system: System) -> System:
    family = Family(system)
    plumbing = Plumbing(family)
    far = {(each.equation, each.tap) for each in classify_taps(system) if each.kind != "uniform"}

    def rewired(equation: Definition) -> Definition:
        def rule(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap) or (equation, node) not in far:
                return node
            with bounded(f"make the tap {node} uniform", node.location or equation.location):
                return plumbing.connect(node, supply(family, equation, node))

        return replace(equation, body=ex.rewrite(equation.body, rule))

    equations = [rewired(e) for e in system.of_kind("equation") if not family.is_empty(family.points(e))]
    readers = [*equations, *plumbing.equations(), *system.of_kind("output")]
    read = {tap.source for tap in ex.taps(*(reader.body for reader in readers))}
    inputs: list[Definition] = []
    for face in system.of_kind("input"):
        inlets = list(plumbing.faces_from(face))
        inputs += inlets if inlets and face.target not in read else [face, *inlets]
    return system.with_definitions(inputs + readers)


def _under_tau(piped: System, original: System, tau: tuple[int, ...]) -> System:
    """Keep `tau` if it is still legal, or becomes so once no pipe is read at the reader's own point."""
    candidates = filter(None, (piped, bypassed(piped, piped.variables.keys() - original.variables.keys())))
    if legal := [candidate for candidate in candidates if _is_legal(candidate, tau)]:
        # Small sizes can hide a fault that another -D would bring out.
        free = dict.fromkeys(original.parameters)
        return next((each for each in legal if _is_legal(replace(each, parameters=free), tau)), legal[0])
    remark(
        f"tau = {list(tau)} is not legal for the uniform system, so it is dropped",
        original.location,
        "--assign-schedule finds another",
    )
    return replace(piped, tau=None)


def _is_legal(system: System, tau: tuple[int, ...]) -> bool:
    with bounded("schedule", system.location):
        return judge(Space(system), tau, "step", flux=True).fault is None


@dataclass(frozen=True)
class Uniformize(SystemPass):
    """Turn hand-offs and affine taps into pipelines of copies between neighbours.

    First each variable is restricted to the plane on which it is used, which settles many hand-offs. Each
    tap that is still not uniform then reads a new variable, which carries the value from its source along
    a line, with an equation for each direction. The result keeps the parameters, and gives the same bits at
    all their values. The system's `tau` stays if it can be kept legal; any other schedule is dropped.

    A uniform system is left alone. A tap that no pipeline can serve, such as a transposition that fills
    the domain, is refused with the reason.
    """

    name = "uniformize"

    def transform(self, system: System) -> System:
        return uniformize(system)
