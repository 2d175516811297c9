"""Index expressions that are affine piece by piece: `min`, `max`, `abs`, and `mod` by a symbolic size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.constraints import compare
from sure_ir.lang import syntax
from sure_ir.lang.functions import check_arguments
from sure_ir.lang.parameters import Parameters, check_divisions

EXTREMA = ("min", "max", "abs")
_Use = Callable[[Affine], ex.Expr]


@dataclass(frozen=True)
class Subscripts:
    parameters: Parameters
    indices: tuple[str, ...]

    def cases(self, nodes: Sequence[syntax.Node], use: Callable[[tuple[Affine, ...]], ex.Expr]) -> ex.Expr:
        """`use` of the affine forms of `nodes`, under the conditions where they have those forms."""
        count = 0

        def rest(forms: tuple[Affine, ...]) -> ex.Expr:
            nonlocal count
            if len(forms) < len(nodes):
                return self._cases(nodes[len(forms)], lambda form: rest((*forms, form)))
            if (count := count + 1) > limits.SUBSCRIPT_CASES:
                raise SureError(
                    f"min, max and abs cut these subscripts into more than {limits.SUBSCRIPT_CASES} cases",
                    nodes[0].location,
                    "take the axes one at a time, each in a definition of its own",
                )
            return use(forms)

        return rest(())

    def _cases(self, node: syntax.Node, use: _Use) -> ex.Expr:
        if not any(self._is_extremum(part) or self._wraps(part) for part in syntax.walk(node)):
            return use(self.parameters.affine(node, self.indices))
        if isinstance(node, syntax.Negation):
            return self._cases(node.operand, lambda form: use(-form))
        if isinstance(node, syntax.Binary):
            return self._binary(node, use)
        if not (isinstance(node, syntax.Call) and node.name in EXTREMA):
            return use(self.parameters.affine(node, self.indices))
        check_arguments(node)
        first, *others = node.arguments
        if node.name == "abs":
            return self._cases(first, lambda form: _either(form, use, form, -form))
        second = others[0] if len(others) == 1 else replace(node, arguments=tuple(others))
        sign = 1 if node.name == "max" else -1
        return self._cases(first, lambda a: self._cases(second, lambda b: _either((a - b) * sign, use, a, b)))

    def _binary(self, node: syntax.Binary, use: _Use) -> ex.Expr:
        def combined(left: Affine, right: Affine) -> ex.Expr:
            if not self._wraps(node):
                return use(self.parameters.combined(node, left, right, self.indices))
            # `analysis.remainders` turns this into cases, which depend on the values of the other sizes.
            self.parameters.freeze_fixed(node)
            place = f"wrapped_{node.location.line}_{node.location.column}"
            body = use(Affine.of(axis := fresh_name(place, (*self.indices, *self.parameters))))
            key = ex.apply("mod", *(ex.IndexValue(form, type="i64") for form in (left, right)))
            return ex.Lookup(axis, key, right, body, type=body.type)

        return self._cases(
            node.left, lambda left: self._cases(node.right, lambda right: combined(left, right))
        )

    def _is_extremum(self, node: syntax.Node) -> bool:
        return isinstance(node, syntax.Call) and node.name in EXTREMA and self._varies(node)

    def _wraps(self, node: syntax.Node) -> bool:
        return (
            isinstance(node, syntax.Binary)
            and node.operator == "mod"
            and syntax.names_in(node.right).isdisjoint(self.indices)
            and self.parameters.is_symbolic(node.right)
        )

    def _varies(self, node: syntax.Node) -> bool:
        return not syntax.names_in(node).isdisjoint(self.indices) or self.parameters.is_symbolic(node)

    def constraints(self, written: syntax.Comparison) -> list[Constraint]:
        """One comparison. `i < min(a, b)` and `abs(i) < a` are two constraints each."""
        left, operator, right = written.left, written.operator, written.right
        side = {"<": 1, ">": -1}.get(operator[0], 0)
        return [compare(a, operator, b) for a in self._terms(left, side) for b in self._terms(right, -side)]

    def _terms(self, node: syntax.Node, side: int) -> list[Affine]:
        """Forms of which `node` is the greatest, or with a `side` of -1 the least."""
        if not any(map(self._is_extremum, syntax.walk(node))):
            return [self.parameters.affine(node, self.indices)]
        if isinstance(node, syntax.Negation):
            return [-form for form in self._terms(node.operand, -side)]
        if isinstance(node, syntax.Binary):
            pairs = [
                (a, b) for a in self._side(node, node.left, side) for b in self._side(node, node.right, side)
            ]
            forms = [self.parameters.combined(node, a, b, self.indices) for a, b in pairs]
        elif (
            isinstance(node, syntax.Call)
            and node.name in EXTREMA
            and side == (-1 if node.name == "min" else 1)
        ):
            check_arguments(node)
            forms = [form for argument in node.arguments for form in self._terms(argument, side)]
            forms += [-form for form in self._terms(node.arguments[0], -side)] if node.name == "abs" else []
        else:
            raise SureError(
                "this leaves a choice between constraints, but all of them must hold",
                node.location,
                "write each alternative on its own; i < min(a, b), i > max(a, b) and abs(i) < a leave none",
            )
        if len(forms) > limits.SUBSCRIPT_CASES:
            raise SureError(
                f"this multiplies out to more than {limits.SUBSCRIPT_CASES} constraints", node.location
            )
        check_divisions(forms, node)
        return forms

    def _side(self, node: syntax.Binary, operand: syntax.Node, side: int) -> list[Affine]:
        """The terms of one operand, which a negative factor turns round. A remainder keeps no order."""
        other = node.right if operand is node.left else node.left
        if node.operator in ("+", "-"):
            return self._terms(operand, -side if node.operator == "-" and operand is node.right else side)
        if node.operator == "mod" or self._varies(other):
            return self._terms(operand, 0)
        return self._terms(operand, -side if self.parameters.number(other) < 0 else side)


def _either(test: Affine, use: _Use, chosen: Affine, otherwise: Affine) -> ex.Expr:
    """`chosen` is used where `test` is not negative."""
    if test.is_constant:
        return use(chosen if test.constant >= 0 else otherwise)
    return ex.choose(Domain.where(Constraint(test)), use(chosen), use(otherwise))
