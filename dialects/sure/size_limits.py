"""Holds a system that was written as MLIR to the limits of the language. The lean form is our own work."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, ArrayAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.builtin import Scope, location_of
from sure_ir.dialects.sure.system_op import SystemOp


def check_limits(system: SystemOp) -> None:
    """For a system that verifies."""
    if system.domain is None and system.short is None:
        return
    ranks = (len(system.indices), *(len(op.indices) for op in system.definitions))
    if max(ranks) > limits.RANK or len(system.definitions) > limits.DEFINITIONS:
        raise SureError(
            f"a system may have at most {limits.RANK} indices and {limits.DEFINITIONS} equations and faces",
            location_of(system),
        )
    values = system.values.data.items()
    huge = {name for name, v in values if isinstance(v, IntegerAttr) and abs(v.value.data) > limits.MAGNITUDE}
    depths: dict[object, int] = {}
    for op in system.walk():
        depths[op] = 1 + max((depths.get(operand.owner, 0) for operand in op.operands), default=0)
        # A comparison of the language takes two ops, and a face may add conversions.
        if depths[op] > 2 * limits.EXPRESSION_DEPTH + 8:
            raise SureError("this value is computed in too many steps", location_of(op), "split the equation")
        for forms in _groups_of_forms(op, system.scope):
            if any(_is_too_large(form) or form.names & huge for form in forms):
                raise SureError(
                    "a size or an offset may be at most 2^40, and the factor of an index at most 2^31",
                    location_of(op),
                )
            if len({division for form in forms for division in form.divisions}) > limits.DIVISIONS:
                raise SureError(
                    f"at most {limits.DIVISIONS} different floordiv and mod can stand together",
                    location_of(op),
                )


def _groups_of_forms(op: Operation, scope: Scope) -> Iterator[list[Affine]]:
    """Each result of a map alone, and the constraints of each set together."""
    # A schedule's offsets may be products of sizes and factors.
    pending: list[Attribute] = [value for name, value in op.properties.items() if name != "time"]
    while pending:
        attribute = pending.pop()
        if isinstance(attribute, ArrayAttr):
            pending += attribute
        elif isinstance(attribute, AffineMapAttr):
            yield from ([form] for form in _with_dims(scope, attribute).from_map(attribute))
        elif isinstance(attribute, AffineSetAttr):
            yield [constraint.value for constraint in _with_dims(scope, attribute).from_set(attribute)]


def _with_dims(scope: Scope, attribute: AffineMapAttr | AffineSetAttr) -> Scope:
    """The names of the indices do not matter here, only their number."""
    return scope.with_dims(f"#{position}" for position in range(attribute.data.num_dims))


def _is_too_large(form: Affine) -> bool:
    """A constraint holds the difference of two sides, so it may reach twice the limits."""
    sums = [form, *(division.numerator for division in form.divisions)]
    factors = [factor for each in sums for _, factor in each.terms] + [d.divisor for d in form.divisions]
    return any(abs(each.constant) > 2 * limits.MAGNITUDE + 1 for each in sums) or any(
        abs(factor) > 2 * limits.COEFFICIENT for factor in factors
    )
