"""The tiles that touch no padding, and so need none of its tests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.targets.cpu.methods.vectors import settled


def without_padding(body: ex.Expr, spans: Mapping[str, tuple[Affine, Affine]]) -> tuple[Domain, ex.Expr]:
    """A simpler body, and where it is right for each index from the first to the last value of its span.

    Padding is a test that otherwise gives a constant, or leaves an accumulator as it is.
    """
    needed: list[Constraint] = []

    def visit(root: ex.Expr, around: Sequence[ex.Reduce]) -> ex.Expr:
        done: dict[ex.Expr, ex.Expr] = {}

        def once(node: ex.Expr) -> ex.Expr:
            if node not in done:
                done[node] = build(node)
            return done[node]

        def build(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.Reduce):
                return node.with_children((once(node.seed), visit(node.step, [*around, node])))
            if isinstance(node, ex.If) and _is_padding(node, around):
                needed.extend(
                    Constraint(_least(c.value, around, spans)) for c in node.condition.constraints()
                )
                return once(node.then)
            return node.with_children(tuple(map(once, node.children)))

        return once(root)

    if not any(isinstance(node, ex.If) for node in ex.walk(body)):
        return Domain(()), body
    plain = visit(body, [])
    return settled(needed) if needed else Domain(()), plain


def _is_padding(node: ex.If, around: Sequence[ex.Reduce]) -> bool:
    return (
        isinstance(node.otherwise, ex.Const | ex.Accumulator)
        and len(node.condition.pieces) == 1
        and all(c.value.is_linear and not c.is_equality for c in node.condition.constraints())
        and all(bound.is_linear for reduce in around for bound in (reduce.starts[0], reduce.stops[0]))
    )


def _least(form: Affine, around: Sequence[ex.Reduce], spans: Mapping[str, tuple[Affine, Affine]]) -> Affine:
    """A value that `form` never falls below."""
    for reduce in reversed(around):
        end = reduce.starts[0] if form.coefficient(reduce.axis) > 0 else reduce.stops[0] - 1
        form = form.substitute({reduce.axis: end})
    return form.substitute({name: ends[form.coefficient(name) < 0] for name, ends in spans.items()})
