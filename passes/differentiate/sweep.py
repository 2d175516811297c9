"""The reverse sweep through one body: from the adjoint of its value to those of its taps and reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from sure_ir.analysis.accesses import unconditional
from sure_ir.analysis.bodies import Place
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.passes.differentiate.derivatives import STEPWISE, choice_of, operand_adjoints
from sure_ir.passes.differentiate.gathering import Use


@dataclass(frozen=True)
class Adjoint:
    """`value` where each condition has its outcome, else 0.

    The conditions are applied last, so that the derivative of a branch that was not taken, such as that of
    `sqrt` below 0, cannot turn their 0 into NaN.
    """

    value: ex.Expr
    conditions: tuple[tuple[ex.Expr, bool], ...] = ()

    def only_if(self, condition: ex.Expr, outcome: bool = True) -> Adjoint:
        return replace(self, conditions=(*self.conditions, (condition, outcome)))

    def applied(self, first: int = 0) -> ex.Expr:
        value, zero = self.value, ex.constant(0, self.value.type)
        for condition, outcome in reversed(self.conditions[first:]):
            value = ex.apply("select", condition, *((value, zero) if outcome else (zero, value)))
        return value

    def __add__(self, other: Adjoint) -> Adjoint:
        pairs = zip(self.conditions, other.conditions, strict=False)
        shared = next((n for n, (a, b) in enumerate(pairs) if a != b), None)
        shared = min(len(self.conditions), len(other.conditions)) if shared is None else shared
        return Adjoint(ex.apply("add", self.applied(shared), other.applied(shared)), self.conditions[:shared])


def varying(body: ex.Expr, is_active: Callable[[ex.Access], bool]) -> set[ex.Expr]:
    """The nodes whose value moves with an active tap or read."""
    found: set[ex.Expr] = set()
    for node in ex.walk(body):
        if not ex.is_float(node.type) or (isinstance(node, ex.Apply) and node.op in STEPWISE):
            continue
        if is_active(node) if isinstance(node, ex.Access) else not found.isdisjoint(node.children):
            found.add(node)
    return found


def uses(
    root: ex.Expr,
    adjoint: Adjoint,
    place: Place,
    is_active: Callable[[ex.Access], bool],
    kept: Mapping[ex.Expr, ex.Expr],
) -> Iterator[Use]:
    """Every reduction that varies must be a sum. `kept` has a tap for each node that need not be computed."""
    if place.is_empty:
        return
    active, here = varying(root, is_active), set(unconditional(root))
    owed: dict[ex.Expr, list[Adjoint]] = {root: [adjoint]}
    for node in reversed([node for node in ex.walk(root) if node in active and node in here]):
        if node not in owed:
            continue
        total = reduce(Adjoint.__add__, owed.pop(node))
        shares: list[tuple[ex.Expr, Adjoint]] = []
        if isinstance(node, ex.Access):
            yield Use(node, place, total.applied())
        elif isinstance(node, ex.If):
            for branch, part in zip(node.children, place.split(node.condition), strict=True):
                yield from uses(branch, total, part, is_active, kept)
        elif isinstance(node, ex.Reduce):
            shares = [(node.seed, total)]
            node, steps = place.steps(node)
            yield from uses(node.step, total, steps, is_active, kept)
        elif isinstance(node, ex.Lookup):
            node, keys = place.keys(node)
            is_key = ex.apply("eq", node.key, ex.IndexValue(Affine.of(node.axis), type=node.key.type))
            yield from uses(node.body, total.only_if(is_key), keys, is_active, kept)
        elif isinstance(node, ex.Apply) and (choice := choice_of(node)):
            condition, then, otherwise = choice
            shares = [(then, total.only_if(condition)), (otherwise, total.only_if(condition, False))]
        elif isinstance(node, ex.Apply):
            parts = operand_adjoints(node, total.value, kept.get(node, node), active)
            shares = [(operand, replace(total, value=value)) for operand, value in parts]
        for operand, share in shares:
            owed.setdefault(operand, []).append(share)
