"""The builder for the affine dialect."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from xdsl.dialects import affine, arith
from xdsl.ir import Block, Operation, Region, SSAValue

from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.builtin import Scope
from sure_ir.targets.loops.builder import Builder, Carried, Values


class AffineBuilder(Builder):
    """Builds affine ops, and an scf.if where the condition is a union, which affine.if cannot say.

    The names given at the start must be valid affine symbols.
    """

    def _operands(self, forms: Iterable[Affine], with_symbols: bool = True) -> tuple[Scope, list[SSAValue]]:
        used: set[str] = set()
        for form in forms:
            self._check_fits(form)
            used |= form.names
        names = [name for name in self._indices if name in used]
        symbols = [name for name in names if with_symbols and name in self._indices.maps[-1]]
        dims = [name for name in names if name not in symbols]
        return Scope(dims, symbols), [self._indices[name] for name in dims + symbols]

    def _depends_on_data(self, forms: Iterable[Affine]) -> bool:
        """The key of a lookup is no valid operand of an affine op."""
        return any(
            isinstance(self._indices[n].owner, arith.IndexCastOp) for form in forms for n in form.names
        )

    def _compute(self, form: Affine) -> SSAValue:
        if self._depends_on_data([form]):
            return super()._compute(form)
        scope, operands = self._operands([form])
        return self.value(affine.ApplyOp(operands, scope.to_map([form])))

    @contextmanager
    def loop(
        self,
        name: str,
        starts: Sequence[Affine],
        stops: Sequence[Affine],
        step: int = 1,
        carried: Values = (),
    ) -> Iterator[Carried]:
        # MLIR 22 takes `i mod 2` to be least where `i` is, and folds loop bounds by that. It finds a
        # remainder however it is spelled, so the loop is moved until no such bound can be one.
        periodic = [bound for bound in (*starts, *stops) if _is_periodic(bound)]
        shift = max([0, *(bound.evaluate(dict.fromkeys(bound.names, 0)) + 1 for bound in periodic)])
        counter = self.fresh(f"{name}_moved") if shift else name
        starts, stops = ([bound - shift for bound in bounds] for bounds in (starts, stops))
        with super().loop(counter, starts, stops, step, carried) as state:
            if shift:
                moved_back = Affine.of(counter) + shift
                self.bind(name, self.index(moved_back), [moved_back])
            yield state

    def _loop_op(
        self, starts: Sequence[Affine], stops: Sequence[Affine], step: int, carried: Values, body: Block
    ) -> Operation:
        if self._depends_on_data([*starts, *stops]):
            return super()._loop_op(starts, stops, step, carried, body)
        (lower, lower_operands), (upper, upper_operands) = self._operands(starts), self._operands(stops)
        types = [value.type for value in carried]
        bounds = lower.to_map(starts), upper.to_map(stops)
        return affine.ForOp.from_region(
            lower_operands, upper_operands, carried, types, *bounds, Region(body), step
        )

    def _yield_op(self, parent: Operation, values: Values) -> Operation:
        if isinstance(parent, affine.ForOp | affine.IfOp):
            return affine.YieldOp.get(*values)
        return super()._yield_op(parent, values)

    def _branch_op(self, condition: Domain | SSAValue, like: Values, regions: Sequence[Region]) -> Operation:
        if (
            not isinstance(condition, Domain)
            or len(condition.pieces) != 1
            or self._depends_on_data(c.value for c in condition.constraints())
        ):
            return super()._branch_op(condition, like, regions)
        scope, operands = self._operands(constraint.value for constraint in condition.constraints())
        return affine.IfOp.build(
            operands=[operands],
            result_types=[[value.type for value in like]],
            properties={"condition": scope.to_set(condition.pieces[0])},
            regions=regions,
        )

    # xDSL prints the symbols of an access map wrongly, so these two pass sizes as dimensions.
    def load(self, buffer: SSAValue, subscripts: Sequence[Affine]) -> SSAValue:
        if self._depends_on_data(subscripts):
            return super().load(buffer, subscripts)
        scope, operands = self._operands(subscripts, with_symbols=False)
        return self.value(affine.LoadOp(buffer, operands, scope.to_map(subscripts)))

    def store(self, value: SSAValue, buffer: SSAValue, subscripts: Sequence[Affine]) -> None:
        scope, operands = self._operands(subscripts, with_symbols=False)
        self.add(affine.StoreOp(value, buffer, operands, scope.to_map(subscripts)))


def _is_periodic(form: Affine) -> bool:
    period, origin = prod(division.divisor for division in form.divisions), dict.fromkeys(form.names, 0)
    return not form.is_linear and all(
        form.evaluate(origin | {name: period}) == form.evaluate(origin) for name in form.names
    )
