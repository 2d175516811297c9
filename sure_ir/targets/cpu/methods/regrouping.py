"""What may be done to a sum whose order is free."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sure_ir.analysis.stages.structure import identity
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint
from sure_ir.targets.cpu.methods.structure import is_associative, outermost_reductions


@dataclass(frozen=True)
class Sum:
    """Nested reductions with one operation and one accumulator. Of each level only the range counts."""

    levels: tuple[ex.Reduce, ...]
    op: str
    term: ex.Expr

    @staticmethod
    def of(node: ex.Reduce, fast_math: bool) -> Sum | None:
        if isinstance(node.step, ex.Reduce) and node.step.seed == node.accumulator:
            is_private = node.accumulator.free_name not in node.step.step.names
            inner = Sum.of(node.step, fast_math) if is_private else None
            return inner and replace(inner, levels=(node, *inner.levels))
        if not is_associative(node, fast_math) or (split := node.split_step()) is None:
            return None
        op, term = split
        inner = Sum.of(term, fast_math) if isinstance(term, ex.Reduce) else None
        if (
            inner
            and inner.op == ("add" if op == "sub" else op)
            and _is_neutral(inner.levels[0].seed, inner.op)
            and all(level.axis != node.axis for level in inner.levels)
        ):
            return Sum((node, *inner.levels), op, inner.term)
        return Sum((node,), op, term)

    def following(self, reads: Sequence[ex.Read]) -> Sum:
        """The levels in the order of these subscripts, unless the range of one depends on another."""

        def key(axis: str) -> float:
            places = (
                n - len(r.indices) for r in reads for n, form in enumerate(r.indices) if axis in form.names
            )
            return max(places, default=float("-inf"))

        axes = {level.axis for level in self.levels}
        if any(level.bound_names & axes for level in self.levels):
            return self
        first, *rest = sorted(self.levels, key=lambda level: key(level.axis))
        return replace(self, levels=(replace(first, seed=self.levels[0].seed), *rest))

    def is_free(self, fast_math: bool) -> bool:
        """Whether the terms of all the levels may come in any order."""
        step = ex.apply(self.op, self.levels[-1].accumulator, self.term)
        innermost = replace(self.levels[-1], step=step, ordered=any(level.ordered for level in self.levels))
        return is_associative(innermost, fast_math)

    def built(self) -> ex.Reduce:
        levels = self.levels
        step: ex.Expr = ex.apply(self.op, levels[-1].accumulator, self.term)
        for depth in range(len(levels) - 1, 0, -1):
            step = replace(levels[depth], seed=levels[depth - 1].accumulator, step=step)
        return replace(levels[0], step=step)


def skipping_zeros(node: ex.Reduce, like: Sum, varying: Collection[str], unrolled: int) -> ex.Reduce:
    """Narrow the ranges of a nest to leave out the terms that are zero padding in `like`, which has the same
    levels, as far as no index of `varying` has a say.

    An innermost level of at most `unrolled` steps stays whole, since it is then written out.
    """
    nest = Sum.of(node, fast_math=True)
    assert nest is not None
    levels = list(nest.levels)
    short = [level.axis for level in levels[1:][-1:] if 0 < (level.trip_count or 0) <= unrolled]
    for constraint in _nonzero(like.term) if like.op in ("add", "sub") else ():
        if constraint.value.names.isdisjoint((*varying, *short)):
            _narrow(levels, constraint)
    return replace(nest, levels=tuple(levels)).built()


def with_sums_merged(body: ex.Expr, fast_math: bool) -> ex.Expr:
    """One accumulator for each nest, which saves an addition for every inner sum.

    A nest whose order is free follows memory.
    """
    for node in outermost_reductions(body):
        if (nest := Sum.of(node, fast_math)) and len(nest.levels) > 1:
            axes = {level.axis for level in nest.levels}
            walking = [read for read in ex.reads(nest.term) if axes <= read.names]
            nest = nest.following(walking[:1]) if nest.is_free(fast_math) else nest
            body = replaced(body, node, nest.built())
    return body


def replaced(body: ex.Expr, old: ex.Expr, new: ex.Expr) -> ex.Expr:
    """With `new` wherever `old` is an operand of arithmetic that is always evaluated."""
    done: dict[ex.Expr, ex.Expr] = {old: new}
    for node in ex.walk(body):
        if node not in done:
            is_arithmetic = isinstance(node, ex.Apply)
            done[node] = node.with_children(tuple(done[c] for c in node.children)) if is_arithmetic else node
    return done[body]


def grouped(term: ex.Expr, names: Collection[str]) -> ex.Expr:
    """A product as two: the factors that vary with one of `names`, times all the others."""
    if isinstance(term, ex.Apply) and term.op in ("add", "sub"):
        return term.with_children(tuple(grouped(operand, names) for operand in term.operands))
    factors = _factors(term)
    varying = [factor for factor in factors if not factor[0].names.isdisjoint(names)]
    others = [factor for factor in factors if factor not in varying]
    return ex.apply("mul", _product(varying), _product(others)) if varying and others else term


def _factors(term: ex.Expr, divides: bool = False) -> list[tuple[ex.Expr, bool]]:
    """Each with whether it divides."""
    if (
        not isinstance(term, ex.Apply)
        or term.op not in ("mul", "div")
        or term.operands[0] == term.operands[1]
    ):
        return [(term, divides)]
    return _factors(term.operands[0], divides) + _factors(term.operands[1], divides != (term.op == "div"))


def _product(factors: Sequence[tuple[ex.Expr, bool]]) -> ex.Expr:
    first, *rest = sorted(factors, key=lambda factor: factor[1])
    start = ex.apply("div", ex.constant(1, first[0].type), first[0]) if first[1] else first[0]
    return reduce(
        lambda so_far, factor: ex.apply("div" if factor[1] else "mul", so_far, factor[0]), rest, start
    )


def _nonzero(term: ex.Expr) -> list[Constraint]:
    """Where no factor is zero padding."""
    if isinstance(term, ex.If) and len(term.condition.pieces) == 1 and _is_neutral(term.otherwise, "add"):
        return list(term.condition.pieces[0])
    if isinstance(term, ex.Apply) and term.op in ("mul", "convert"):
        return [constraint for operand in term.operands for constraint in _nonzero(operand)]
    return []


def _narrow(levels: list[ex.Reduce], constraint: Constraint) -> None:
    """Make the constraint a bound of the innermost level that it concerns, if it can be one."""
    side = constraint.value
    depth = max((n for n, level in enumerate(levels) if level.axis in side.names), default=None)
    if depth is None or constraint.is_equality or not side.is_linear:
        return
    level = levels[depth]
    factor, rest = side.coefficient(level.axis), side.substitute({level.axis: Affine()})
    if factor > 0:
        levels[depth] = replace(level, starts=(*level.starts, (-rest + factor - 1) // factor))
    else:
        levels[depth] = replace(level, stops=(*level.stops, rest // -factor + 1))


def _is_neutral(value: ex.Expr, op: str) -> bool:
    return isinstance(value, ex.Const) and op != "sub" and value.value == identity(op, value.type)
