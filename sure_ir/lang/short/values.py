"""The right sides of the short form, which may hold reductions and read any tensor."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from sure_ir import limits
from sure_ir.diagnostics import SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, variables
from sure_ir.dialects.model import Kind, Tensor
from sure_ir.lang import syntax
from sure_ir.lang.declarations import Declarations, check_rank
from sure_ir.lang.functions import FUNCTIONS
from sure_ir.lang.short.bounds import inferable_box, with_inferred_bounds
from sure_ir.lang.values import Values


def refuse_data_in(constraints: Iterable[syntax.Comparison]) -> None:
    for side in (side for comparison in constraints for side in (comparison.left, comparison.right)):
        for part in syntax.walk(side):
            if isinstance(part, syntax.Subscripted | syntax.Reduction):
                raise SureError(
                    "a constraint compares indices and parameters, and cannot depend on data",
                    part.location,
                    "choose between values instead, as in select(X[k] > 0, X[k], 0)",
                )


@dataclass(frozen=True)
class ShortValues(Values):
    declarations: Declarations
    declared: Mapping[str, Tensor]
    inputs: Collection[str]

    @staticmethod
    def at(
        declarations: Declarations,
        indices: tuple[str, ...],
        declared: Mapping[str, Tensor],
        inputs: Collection[str],
    ) -> ShortValues:
        def tensor(node: syntax.Subscripted) -> Tensor:
            if node.name not in declared:
                raise SureError(
                    f"no tensor '{node.name}' is declared", node.location, suggest(node.name, declared)
                )
            check_rank(declared[node.name], len(node.subscripts), node.location)
            return declared[node.name]

        elements = {name: each.element for name, each in declared.items()}
        types = declarations.working, declarations.real
        return ShortValues(
            declarations.parameters, indices, {}, elements, tensor, *types, declarations, declared, inputs
        )

    def of(self, node: syntax.Node, kind: Kind) -> ex.Expr:
        if isinstance(node, syntax.Reduction):
            return self._reduction(node, kind)
        if isinstance(node, syntax.Subscripted):
            if self.tensor(node).name not in self.inputs:
                self._refuse_lookup(node)
            self._refuse_free_indices(node)
        if isinstance(node, syntax.Call) and node.name not in FUNCTIONS and node.name not in self.declared:
            raise SureError(
                f"there is no function '{node.name}'",
                node.location,
                f"a reduction names its indices first, as in {node.name}(k : A[k])"
                if node.name in ex.REDUCTIONS
                else suggest(node.name, [*FUNCTIONS, *ex.REDUCTIONS]),
            )
        return super().of(node, kind)

    def _refuse_free_indices(self, read: syntax.Subscripted) -> None:
        known = [*self.indices, *self.parameters, *self.declared]
        for part in (part for subscript in read.subscripts for part in syntax.walk(subscript)):
            if isinstance(part, syntax.Name) and part.text not in known:
                raise SureError(
                    f"'{part.text}' is not an index or a parameter",
                    part.location,
                    suggest(part.text, self.parameters)
                    if len(part.text) > 1 or part.text.isupper()
                    else f"name it on the left, or reduce over it, as in sum({part.text} : ...)",
                )

    def _refuse_lookup(self, read: syntax.Subscripted) -> None:
        for part in (part for subscript in read.subscripts for part in syntax.walk(subscript)):
            if isinstance(part, syntax.Subscripted | syntax.Reduction):
                raise SureError(
                    f"only an input can take a subscript that comes from data, and '{read.name}' is computed",
                    part.location,
                    f"pick the element with a reduction, as in sum(n : select(n == ..., {read.name}[n], 0))",
                )

    def _reduction(self, node: syntax.Reduction, kind: Kind) -> ex.Expr:
        indices = self.indices
        for index in node.indices:
            is_scalar = index.text in self.declared and not self.declared[index.text].extents
            if index.text in indices or index.text in self.parameters or is_scalar:
                raise SureError(
                    f"the name '{index.text}' is declared twice", index.location, "give this index a new name"
                )
            indices += (index.text,)
        if len(indices) > limits.RANK:
            raise SureError(f"at most {limits.RANK} indices can be in use at once", node.indices[-1].location)
        is_arg = node.operator.startswith("arg")
        if is_arg and len(node.indices) > 1:
            raise SureError(
                f"{node.operator} takes one index",
                node.indices[1].location,
                f"reduce the others inside: {node.operator}(i : {node.operator[3:]}(j : A[i][j]))",
            )
        term = replace(self, indices=indices).of(node.term, kind)
        term = ex.convert(term, ex.computed_as(term.type))
        points = self._range(node, indices)
        element = self._position_type() if is_arg else term.type
        axes = indices[len(self.indices) :]
        return self._promoted(ex.Reduction(node.operator, axes, points, term, node.location, type=element))

    def _range(self, node: syntax.Reduction, indices: tuple[str, ...]) -> Domain:
        def at_sizes(form: Affine) -> Affine:
            live = self.parameters.live()
            return form.substitute({name: Affine.of(n) for name, n in live.items() if n is not None})

        # Inferred bounds can make `a <= p, q < b` as good a pair of constraints as it is a list.
        outer = Domain.box(variables(self.indices), [Affine.of(limits.MAGNITUDE)] * len(self.indices))
        within = outer & inferable_box(node, self.declared, at_sizes)
        refuse_data_in(node.constraints)
        given = self.declarations.constraints(node.constraints, indices, within)
        return with_inferred_bounds(node, given, self.declared, at_sizes)

    def _position_type(self) -> str:
        return "i64" if any(tensor.element == "i64" for tensor in self.declared.values()) else "i32"
