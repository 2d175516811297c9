"""`--verify-uniform`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from sure_ir.analysis.uniformity import ClassifiedTap, classify_taps, uniformity
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.builtin import integers
from sure_ir.dialects.model import System
from sure_ir.dialects.sure import EquationOp, SystemOp, TapOp, read_system
from sure_ir.dialects.sure.scopes import scope_around
from sure_ir.passes.base import system_ops


def verify_uniform(system: System, strict: bool = False) -> list[ClassifiedTap]:
    """Refuse the first tap that is too loose, and remark on each hand-off."""
    if system.is_short:
        raise SureError(
            "the short form has no taps to verify, only reads and reductions",
            system.location,
            "run --uniformize first, which derives a uniform system from it",
        )
    if system.is_lean:
        raise SureError(
            "taps have no classes in the lean form, where each variable has its own indices",
            system.location,
            "run --verify-uniform before the passes that make a system lean",
        )
    taps = classify_taps(system)
    for each in taps:
        if each.kind == "affine" or (strict and each.kind == "hand-off"):
            raise SureError(
                _describe(each),
                each.tap.location or each.equation.location,
                "--uniformize turns such taps into pipelines of copies; "
                + (
                    "lowering takes them as they are"
                    if each.kind == "affine"
                    else "only strict=true refuses them"
                ),
            )
    for each in taps:
        if each.kind == "hand-off":
            remark(_describe(each), each.tap.location or each.equation.location)
    return taps


def _describe(tap: ClassifiedTap) -> str:
    kind = "a hand-off" if tap.kind == "hand-off" else tap.kind
    return f"the tap {tap.tap} in '{tap.equation.target}' is {kind}, not uniform: {tap.reason}"


def _record(op: SystemOp, system: System, taps: list[ClassifiedTap]) -> None:
    op.attributes["uniformity"] = StringAttr(uniformity(system))
    found = {(each.equation.target, each.tap.source, each.tap.indices): each for each in taps}
    for equation in op.definitions:
        for tap in equation.walk() if isinstance(equation, EquationOp) else ():
            if not isinstance(tap, TapOp) or tap.source is None:
                continue
            # A tap whose value nothing uses is no part of the equation.
            if each := found.get(
                (equation.target.data, tap.source.data, scope_around(tap).from_map(tap.map))
            ):
                tap.attributes["class"] = StringAttr(each.kind)
                if each.vector is not None:
                    tap.attributes["dependence"] = integers(each.vector)


@dataclass(frozen=True)
class VerifyUniform(ModulePass):
    """Refuse a system unless each tap in its equations is uniform or a hand-off.

    A tap is *uniform* if every index is its own index plus a constant. It is a *hand-off* if it also pins
    some indices to constants, and the variable it reads does not depend on the reader; each gets a remark.
    Any other tap is *affine*. With `strict=true` hand-offs are refused too.

    Records `uniformity` on the system, `class` on each tap, and on a uniform tap its `dependence` vector:
    the reader's point minus the target.
    """

    name = "verify-uniform"

    strict: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for system_op in system_ops(op):
            system = read_system(system_op)
            _record(system_op, system, verify_uniform(system, self.strict))
