"""The functions of the language, and what they and the operators make of constants."""

from __future__ import annotations

import math
import operator

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import COMPARISONS

ROUNDINGS = ("floor", "ceil", "round", "trunc")
CASTS = ("i32", "i64")
NARROWINGS = ("bf16", "f16", "i16", "i8", "u8")
"""Each gives what a tensor of that element would hold."""
REAL_FUNCTIONS = {
    **dict.fromkeys(("sqrt", "rsqrt", "sigmoid", *ROUNDINGS, *ex.TRANSCENDENTALS), 1),
    **dict.fromkeys(("pow", "atan2", "fmod", "copysign"), 2),
}
FUNCTIONS = {
    **REAL_FUNCTIONS,
    **dict.fromkeys((*ex.COMPARISONS, "min", "max"), 2),
    **dict.fromkeys(("abs", *CASTS, *NARROWINGS), 1),
    "select": 3,
}
"""How many arguments each takes."""


def check_arguments(call: syntax.Call) -> None:
    wanted, count = FUNCTIONS[call.name], len(call.arguments)
    if count != wanted and not (call.name in ("min", "max") and count > 2):
        raise SureError(f"'{call.name}' takes {wanted} argument(s), not {count}", call.location)


def constant_call(name: str, values: list[int | float]) -> int | float:
    """As for values of type f64, except that a number rounded to a whole one is an integer."""
    if name in ("min", "max"):
        return _extreme(name, values)
    if name in ex.COMPARISONS:
        return int(getattr(operator, name)(*values))
    if name == "select":
        return values[1] if values[0] else values[2]
    if name == "abs":
        return abs(values[0])
    if name == "sigmoid":
        return 1 / (1 + constant_call("exp", [-values[0]]))
    if name in ROUNDINGS and isinstance(values[0], int):
        return values[0]
    import numpy as np

    from sure_ir.reference.numerics import converted, operation

    with np.errstate(all="ignore"):
        if name in NARROWINGS and ex.is_float(name):
            return float(converted(np.float32(values[0]), name))
        if name in CASTS + NARROWINGS:
            return ex.constant(
                values[0] if isinstance(values[0], int) else converted(values[0], name), name
            ).value
        call = ex.apply(name, *(ex.constant(value, "f64") for value in values))
        result = float(operation(call)(*map(np.float64, values)))
    return int(result) if name in ROUNDINGS and abs(result) < 2**63 else result


def _extreme(name: str, values: list[int | float]) -> int | float:
    """As for values: NaN spreads, and -0 is below +0."""
    if any(map(math.isnan, values)):
        return math.nan
    return (min if name == "min" else max)(values, key=lambda value: (value, math.copysign(1, value)))


def constant_operation(node: syntax.Binary, left: int | float, right: int | float) -> int | float:
    if node.operator in COMPARISONS:
        return constant_call(COMPARISONS[node.operator], [left, right])
    if node.operator in ("div", "mod"):
        if not (isinstance(left, int) and isinstance(right, int) and right > 0):
            raise SureError(
                f"'{node.operator}' needs integers and a positive divisor, not {left} and {right}",
                node.location,
            )
        return left // right if node.operator == "div" else left % right
    if node.operator == "/":
        return left / right if right else left * math.copysign(math.inf, right)
    value = left + right if node.operator == "+" else left - right if node.operator == "-" else left * right
    if isinstance(value, int) and abs(value) >= 2**127:
        raise SureError("this integer is too large", node.location)
    return value
