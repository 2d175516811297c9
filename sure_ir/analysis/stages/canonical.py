"""One spelling for each stage, so that its text, once parsed, leads to the very same code."""

from __future__ import annotations

from dataclasses import replace

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.model import Definition, System


def canonical(system: System) -> System:
    """Printing moves terms across comparisons, and renames an axis that hides an index."""
    return replace(system, definitions=tuple(_definition(own, system.symbols) for own in system.definitions))


def _definition(definition: Definition, symbols: tuple[str, ...]) -> Definition:
    body = _body(definition.body, (*definition.indices, *symbols), {})
    return replace(
        definition, domain=_domain(definition.domain), subscripts=_forms(definition.subscripts), body=body
    )


def _body(root: ex.Expr, taken: tuple[str, ...], done: dict[ex.Expr, ex.Expr]) -> ex.Expr:
    if root not in done:
        node = root
        if isinstance(node, ex.Reduce | ex.Lookup) and node.axis in taken:
            node = node.renamed(fresh_name(node.axis, taken))
        if isinstance(node, ex.Reduce):
            seed, step = _body(node.seed, taken, done), _body(node.step, (*taken, node.axis), {})
            node = replace(node, starts=_forms(node.starts), stops=_forms(node.stops), seed=seed, step=step)
        elif isinstance(node, ex.Lookup):
            outer = tuple(_body(child, taken, done) for child in node.unconditional)
            node = node.with_children((*outer, _body(node.body, (*taken, node.axis), {})))
        elif isinstance(node, ex.Access):
            node = replace(node, indices=_forms(node.indices))
        elif isinstance(node, ex.IndexValue):
            node = replace(node, index=_form(node.index))
        elif isinstance(node, ex.If):
            node = ex.choose(_domain(node.condition), *(_body(child, taken, done) for child in node.children))
        else:
            node = node.with_children(tuple(_body(child, taken, done) for child in node.children))
        done[root] = node
    return done[root]


def _domain(domain: Domain) -> Domain:
    pieces = (
        tuple(
            Constraint(_form(c.value), c.is_equality)
            for c in piece
            if not (c.value.is_constant and c.holds({}))
        )
        for piece in domain.pieces
    )
    return Domain(tuple(pieces))


def _forms(forms: Forms) -> Forms:
    return tuple(map(_form, forms))


def _form(form: Affine) -> Affine:
    """Terms that are added come first."""
    terms = (
        (a if isinstance(a, str) else replace(a, numerator=_form(a.numerator)), c) for a, c in form.terms
    )
    return Affine(tuple(sorted(terms, key=lambda term: (term[1] < 0, str(term[0])))), form.constant)
