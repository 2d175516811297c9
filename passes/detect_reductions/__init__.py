"""A chain of which only the end is read becomes a reduction, in the place where it is read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.base import SystemPass
from sure_ir.passes.detect_reductions.chains import fold_chains
from sure_ir.passes.detect_reductions.inlining import inline_single_uses
from sure_ir.passes.prune_slack import prune_slack

_UNROLLED_STEPS = 2
"""A chain this short whose steps differ is a plain expression: a value enters and is then passed on."""


@dataclass(frozen=True)
class DetectReductions(SystemPass):
    """Turn each accumulator chain of which only the end is read into a `sure.reduce`, keeping its order.

    It prunes first. A variable whose values are each read once is then computed where it is read, so nested
    chains become nested reductions. A scan stays a recurrence, since its every value is read. So does a
    chain that runs along a stencil or a table, which would otherwise have to be kept whole. A scheduled
    system is only pruned.
    """

    name = "detect-reductions"

    def transform(self, system: System) -> System:
        return detect_reductions(system)


def detect_reductions(system: System) -> System:
    system = prune_slack(system)
    # Each round removes a variable or a recursion, or it is the last.
    while not system.is_scheduled:
        folded = fold_chains(inline_single_uses(_tidied(system)))
        if folded.definitions == system.definitions:
            break
        system = prune_slack(folded)
    if system.ordered or system.is_scheduled:
        return system
    return system.with_definitions(replace(d, body=ex.rewrite(d.body, _freed)) for d in system.definitions)


def _freed(node: ex.Expr) -> ex.Expr:
    """A sum without its order. The inner sums that carry on its accumulator have been freed already."""
    if not isinstance(node, ex.Reduce) or not ex.is_float(node.type):
        return node
    inner, (operation, _) = node.step, node.split_step() or ("", None)
    is_nest = (
        isinstance(inner, ex.Reduce)
        and not inner.ordered
        and inner.seed == node.accumulator
        and node.accumulator.free_name not in inner.step.names
    )
    return replace(node, ordered=False) if operation == "add" or is_nest else node


def _tidied(system: System) -> System:
    """Write out the shortest reductions, and give each axis the name of its index once that is free."""

    def tidy(node: ex.Expr, taken: frozenset[str]) -> ex.Expr:
        if not isinstance(node, ex.Reduce):
            return node
        parts = list(ex.walk(node.step))
        varies = any(isinstance(part, ex.If) and node.axis in part.condition.names for part in parts)
        longest = _UNROLLED_STEPS if varies and not _sums_products(node) else 1
        if node.trip_count is not None and node.trip_count <= longest:
            return ex.unrolled(node)
        index = node.axis.rpartition("_")[0]
        return node.renamed(index) if index in system.indices and index not in taken else node

    def tidied(definition: Definition) -> Definition:
        axes = (node.axis for node in ex.walk(definition.body) if isinstance(node, ex.Reduce))
        nested = {axis.rpartition("_")[0] for axis in _nested_axes(definition.body)}
        taken = frozenset([*definition.indices, *axes, *nested])
        return replace(definition, body=ex.rewrite(definition.body, lambda node: tidy(node, taken)))

    return system.with_definitions(map(tidied, system.definitions))


def _sums_products(fold: ex.Reduce) -> bool:
    """Whether this is a contraction, as a padded window of two taps is, which back ends want whole."""
    while isinstance(fold.step, ex.Reduce):
        fold = fold.step
    operation, term = fold.split_step() or ("", fold.step)
    if operation == "add" and isinstance(term, ex.Reduce):
        return _sums_products(term)
    return operation == "add" and isinstance(term, ex.Apply) and term.op == "mul"


def _nested_axes(body: ex.Expr) -> Iterator[str]:
    """The axes that have, inside their step, another axis named after the same index."""
    for outer in ex.walk(body):
        if isinstance(outer, ex.Reduce):
            inner = {
                node.axis.rpartition("_")[0] for node in ex.walk(outer.step) if isinstance(node, ex.Reduce)
            }
            if outer.axis.rpartition("_")[0] in inner:
                yield outer.axis
