"""Chooses the forward values that the gradient keeps, and makes a variable of each.

The result of a reduction is kept, since computing it again would repeat its loop, and so is a costly value
that many points share. Everything else is computed again, which is quicker than a trip to memory.
Afterwards each reduction is a whole body, and a sum as far as the gradient is concerned.
"""

from __future__ import annotations

import math
from dataclasses import replace

from sure_ir.analysis.bodies import Place
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.differentiate.derivatives import logistic_term
from sure_ir.passes.lifting import Lifter, is_closed

_COSTLY = ("sqrt", "rsqrt", *ex.TRANSCENDENTALS)


class Kept(Lifter):
    def __init__(self, system: System) -> None:
        self.as_sums: dict[Definition, ex.Expr] = {}
        """For each maximum or minimum, a sum of the one term that wins, to differentiate in its place."""
        super().__init__(system)

    def _add(self, definition: Definition) -> None:
        originals: dict[ex.Expr, ex.Expr] = {}
        first = len(self.definitions)

        def keep(node: ex.Expr, place: Place) -> ex.Expr:
            is_costly = isinstance(node, ex.Apply) and node.op in _COSTLY
            if (term := logistic_term(node)) in originals:
                # A sigmoid has a rule of its own, so it is kept whole.
                node, is_costly = (
                    ex.rewrite(node, lambda part: originals[part] if part == term else part),
                    True,
                )
            if is_costly and is_closed(node) and node.names and set(place.indices) - node.names:
                originals[tap := self._variable(definition, "kept", node, place)] = node
                return tap
            if not isinstance(node, ex.Reduce) or not is_closed(node) or not ex.is_float(node.type):
                return node
            if _adds_to(node.step, node.accumulator):
                return self._variable(definition, "sum", node, place)
            if (split := node.split_step()) and split[0] in ("max", "min"):
                return self._extremum(definition, node, *split, place)
            return self._chain(definition, node, place)

        body = Place.of(self._polyhedra, definition).rewrite(ex.rewrite(definition.body, _unnested), keep)
        self.definitions.append(replace(definition, body=body))
        tapped = {
            n.source for d in self.definitions[first:] for n in ex.walk(d.body) if isinstance(n, ex.Tap)
        }
        unused = {tap.source for tap in originals if isinstance(tap, ex.Tap)} - tapped
        self.definitions[first:] = [d for d in self.definitions[first:] if d.target not in unused]

    def _extremum(self, owner: Definition, node: ex.Reduce, op: str, term: ex.Expr, place: Place) -> ex.Tap:
        """Keeps the result, and the step that gave it."""
        keeps_first = node.step.children[0] == node.accumulator
        if not _is_repeatable(term):
            _, steps = place.steps(node)
            term = self._variable(owner, "term", term, steps)
        if not _is_repeatable(node.seed):
            node = replace(node, seed=self._variable(owner, "seed", node.seed, place))
        node = replace(node, step=ex.apply(op, node.accumulator, term))
        best = self._variable(owner, op, node, place)
        definition = self.definitions[-1]

        is_narrow = not self._polyhedra.symbols and all(
            abs(c.value.constant) < 2**24 for c in (owner.domain & node.range).constraints()
        )
        element = "i32" if is_narrow else "i64"
        before, after = (ex.constant(sign * 2 ** (30 if is_narrow else 62), element) for sign in (-1, 1))
        step, nobody = ex.IndexValue(Affine.of(node.axis), type=element), after if keeps_first else before

        def unless_beaten(value: ex.Expr, position: ex.Expr) -> ex.Expr:
            return ex.apply("select", ex.apply("lt" if op == "max" else "gt", value, best), nobody, position)

        so_far = ex.Accumulator(node.axis, type=element)
        search = ex.apply("min" if keeps_first else "max", so_far, unless_beaten(term, step))
        first = unless_beaten(node.seed, before)
        winner = self._variable(
            owner, f"arg{op}", replace(node, seed=first, step=search, type=element), place
        )

        def if_winner(position: ex.Expr, value: ex.Expr) -> ex.Expr:
            return ex.apply("select", ex.apply("eq", winner, position), value, ex.constant(0, node.type))

        picking = ex.apply("add", node.accumulator, if_winner(step, term))
        self.as_sums[definition] = replace(node, seed=if_winner(before, node.seed), step=picking)
        return best


def _adds_to(step: ex.Expr, accumulator: ex.Accumulator) -> bool:
    """Whether `step` is the accumulator plus terms that do not depend on it."""

    def is_free(*parts: ex.Expr) -> bool:
        return all(accumulator.free_name not in part.names for part in parts)

    match step:
        case ex.Apply(op="add" | "sub", operands=(left, right)) if is_free(right):
            return _adds_to(left, accumulator)
        case ex.Apply(op="add", operands=(left, right)) if is_free(left):
            return _adds_to(right, accumulator)
        case ex.If():
            return all(_adds_to(branch, accumulator) for branch in step.children)
        case ex.Reduce() if is_free(step.step):
            return _adds_to(step.seed, accumulator) and _adds_to(step.step, step.accumulator)
    return step == accumulator


def _unnested(node: ex.Expr) -> ex.Expr:
    """An inner maximum that carries on the outer one gives the same on its own, and can then be kept."""
    if not isinstance(node, ex.Reduce) or is_closed(node.seed) or not ex.is_float(node.type):
        return node
    op, _ = node.split_step() or ("", None)
    if op not in ("max", "min"):
        return node
    alone = replace(node, seed=ex.constant(-math.inf if op == "max" else math.inf, node.type))
    keeps_first = node.step.children[0] == node.accumulator
    return ex.apply(op, node.seed, alone) if keeps_first else ex.apply(op, alone, node.seed)


def _is_repeatable(value: ex.Expr) -> bool:
    """Whether computing it twice gives the same bits even under fast math, which the search relies on."""
    operations = [node.op for node in ex.walk(value) if isinstance(node, ex.Apply) and node.op != "convert"]
    return len(operations) <= 1 and set(operations) <= {"add", "sub", "mul", "neg", "abs"}
