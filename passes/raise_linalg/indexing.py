"""Turns arithmetic on indices into affine forms, and simplifies those by the ranges of the loops.

torch-mlir computes subscripts and masks with ordinary integer and even float operations. As forms and
conditions they can be proved in range, and a back end sees plain accesses in place of gathers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from sure_ir import limits
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Division, Domain
from sure_ir.dialects.integers import signs
from sure_ir.passes.raise_linalg.tables import Piece, constant_of, pieces_of, table_of

Extents = Mapping[str, Affine]
"""Each loop index runs from 0 up to its extent."""
_DIFFERENCES = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}
"""A comparison holds where `sign * (left - right) + offset >= 0`."""
_MOST_ALTERNATIVES = 4


def bounds(form: Affine, extents: Extents) -> tuple[Affine, Affine]:
    """At most the least value, and at least the greatest, in terms of sizes."""
    least = greatest = Affine.of(form.constant)
    for atom, factor in form.terms:
        if isinstance(atom, str):
            ends = (Affine(), extents[atom] - 1) if atom in extents else (Affine.of(atom),) * 2
        elif atom.numerator.names.isdisjoint(extents):
            ends = (Affine(((atom, 1),)),) * 2
        elif atom.remainder:
            ends = Affine(), Affine.of(atom.divisor - 1)
        else:
            low, high = bounds(atom.numerator, extents)
            ends = low // atom.divisor, high // atom.divisor
        least, greatest = least + ends[factor < 0] * factor, greatest + ends[factor > 0] * factor
    return least, greatest


def is_nonnegative(form: Affine, extents: Extents) -> bool:
    return -1 not in signs(bounds(form, extents)[0])


def reduced(form: Affine, extents: Extents) -> Affine:
    """Without the divisions that have one quotient at all points."""
    if form.is_linear:
        return form
    total = Affine.of(form.constant)
    for atom, factor in form.terms:
        total += (Affine.of(atom) if isinstance(atom, str) else _division(atom, extents)) * factor
    return total


def _division(atom: Division, extents: Extents) -> Affine:
    numerator, divisor = reduced(atom.numerator, extents), atom.divisor
    rest = Affine(tuple(term for term in numerator.terms if term[1] % divisor), numerator.constant)
    least, greatest = (end // divisor for end in bounds(rest, extents))
    if least != greatest:
        return numerator % divisor if atom.remainder else numerator // divisor
    return rest - least * divisor if atom.remainder else (numerator - rest) // divisor + least


def _narrowed(condition: Domain, extents: Extents) -> Domain:
    """Without the constraints that hold at all points, and the pieces that hold at none."""
    pieces = []
    for piece in condition.pieces:
        constraints = [replace(c, value=reduced(c.value, extents)) for c in piece]
        if not any(is_nonnegative(-side - 1, extents) for c in constraints for side in c.inequalities()):
            holds = [all(is_nonnegative(side, extents) for side in c.inequalities()) for c in constraints]
            pieces.append(tuple(c for c, always in zip(constraints, holds, strict=True) if not always))
    return Domain(tuple(pieces))


def form_of(value: ex.Expr) -> Affine | None:
    if value.type != "i64":
        return None
    if isinstance(value, ex.Const) and abs(value.value) <= limits.MAGNITUDE:
        return Affine.of(int(value.value))
    return value.index if isinstance(value, ex.IndexValue) else None


def condition_of(test: ex.Expr) -> Domain | None:
    """The points at which an i1 is true, if it only compares indices."""
    if isinstance(test, ex.Const):
        return Domain() if test.value else Domain(())
    if not isinstance(test, ex.Apply):
        return None
    if test.op in ex.COMPARISONS:
        left, right = map(form_of, test.operands)
        if left is None or right is None:
            return None
        if test.op in _DIFFERENCES:
            sign, offset = _DIFFERENCES[test.op]
            return Domain.where(Constraint((left - right) * sign + offset))
        equal = Domain.where(Constraint(left - right, is_equality=True))
        return equal if test.op == "eq" else equal.complement()
    first, second = map(condition_of, test.operands) if test.op in ("and", "or", "xor") else (None, None)
    if first is None or second is None or (test.op == "xor" and not second.is_universe):
        return None
    joined = {"and": first & second, "or": Domain(first.pieces + second.pieces)}.get(test.op)
    joined = first.complement() if joined is None else joined
    return joined if len(joined.pieces) <= _MOST_ALTERNATIVES else None


def simplified(root: ex.Expr, extents: Extents) -> ex.Expr:
    done: dict[ex.Expr, ex.Expr] = {}

    def visit(node: ex.Expr) -> ex.Expr:
        if node not in done:
            done[node] = build(node)
        return done[node]

    def build(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Access):
            return replace(node, indices=tuple(reduced(index, extents) for index in node.indices))
        if isinstance(node, ex.IndexValue):
            return _value(reduced(node.index, extents), node.type)
        if isinstance(node, ex.If):
            return ex.choose(_narrowed(node.condition, extents), visit(node.then), visit(node.otherwise))
        if isinstance(node, ex.Reduce):
            step = simplified(node.step, {**extents, node.axis: node.stops[0]})
            return replace(node, seed=visit(node.seed), step=step)
        if isinstance(node, ex.Lookup):
            return _lookup(node, visit(node.key), extents)
        if isinstance(node, ex.Apply):
            return _applied(ex.Apply(node.op, tuple(map(visit, node.operands)), type=node.type), extents)
        return node

    return visit(root)


def _value(form: Affine, element: str) -> ex.Expr:
    return ex.constant(form.constant, element) if form.is_constant else ex.IndexValue(form, type=element)


def _applied(node: ex.Apply, extents: Extents) -> ex.Expr:
    if (known := constant_of(node)) is not None:
        return known
    first, *others = node.operands
    if node.type == "i1" and node.op != "select":
        condition = condition_of(node)
        condition = None if condition is None else _narrowed(condition, extents)
        if condition is not None and (condition.is_universe or not condition.pieces):
            return ex.constant(condition.is_universe, "i1")
        if node.op in ("and", "or") and isinstance(others[0], ex.Const):
            return first if bool(others[0].value) == (node.op == "and") else others[0]
        if node.op in ("and", "or") and isinstance(first, ex.Const):
            return others[0] if bool(first.value) == (node.op == "and") else first
    if node.op == "select" and (condition := condition_of(first)) is not None:
        return ex.choose(_narrowed(condition, extents), *others)
    if (node.op, node.type) == ("convert", "i64") and ex.is_float(first.type):
        # Interpolation rounds its positions so. Neither Trainium nor AVX2 converts vectors to 64 bits.
        table = table_of(first, extents)
        if table is not None and (abs(table) < 2**31).all():
            return ex.convert(ex.convert(first, "i32"), "i64")
    forms = [form for form in map(form_of, node.operands) if form is not None]
    if len(forms) < len(node.operands):
        return node
    if node.op == "convert":
        return ex.convert(_value(forms[0], ex.computed_as(node.type)), node.type)
    form = _affine(node.op, forms[0], forms[-1], extents)
    return _value(reduced(form, extents), "i64") if form is not None and is_modest(form) else node


def is_modest(form: Affine) -> bool:
    """Whether it is within the limits of the language, and so far from wrapping."""
    factors = [factor for each in (form, *(d.numerator for d in form.divisions)) for _, factor in each.terms]
    return abs(form.constant) <= limits.MAGNITUDE and all(
        abs(factor) <= limits.COEFFICIENT for factor in factors
    )


def _affine(op: str, left: Affine, right: Affine, extents: Extents) -> Affine | None:
    if op in ("add", "sub"):
        return left + right if op == "add" else left - right
    if op == "mul" and (left.is_constant or right.is_constant):
        return right * left.constant if left.is_constant else left * right.constant
    if op in ex.INTEGER_DIVISIONS and right.is_constant and 0 < right.constant <= limits.COEFFICIENT:
        if op in ("floordiv", "mod") or is_nonnegative(left, extents):
            return left % right.constant if op in ("mod", "rem") else left // right.constant
    elif op in ("min", "max", "abs"):
        for low, high in ((left, right), (right, left)) if op != "abs" else ((-left, left), (left, -left)):
            if is_nonnegative(high - low, extents):
                return low if op == "min" else high
    return None


def _lookup(node: ex.Lookup, key: ex.Expr, extents: Extents) -> ex.Expr:
    """A subscript that depends on no data becomes a plain one, or a choice among a few."""
    form = form_of(key)
    pieces = [Piece(form, Domain())] if form is not None else pieces_of(key, extents, node.extent)
    if form is not None and not all(is_nonnegative(side, extents) for side in (form, node.extent - 1 - form)):
        pieces = None
    if pieces is None:
        node = node.apart_from(list(extents))
        return replace(node, key=key, body=simplified(node.body, {**extents, node.axis: node.extent}))
    *earlier, last = (simplified(ex.substitute(node.body, {node.axis: p.form}), extents) for p in pieces)
    cases = reversed(list(zip(pieces, earlier, strict=False)))
    return reduce(lambda rest, case: ex.choose(case[0].where, case[1], rest), cases, last)
