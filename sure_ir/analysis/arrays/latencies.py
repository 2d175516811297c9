"""Which operators a cell can hold, and how many cycles each takes."""

from __future__ import annotations

from collections.abc import Mapping

from sure_ir.analysis.arrays.cell_program import CellProgram
from sure_ir.diagnostics import Location, SureError, UsageError, suggest
from sure_ir.dialects import expressions as ex

_EITHER = dict.fromkeys(
    ("add", "sub", "mul", "neg", "abs", "min", "max", "select", "convert", *ex.COMPARISONS), 0
)
INTEGER_UNITS = (
    _EITHER | dict.fromkeys(("and", "or", "xor", *ex.SHIFTS, *ex.INTEGER_DIVISIONS), 0) | {"mul": 2}
)
FLOAT_UNITS = (
    _EITHER
    | dict.fromkeys(("min", "max", *ex.COMPARISONS), 1)
    | {"add": 4, "sub": 4, "mul": 3, "convert": 2, "copysign": 0}
)
_UNTIMED = 1
"""For a float operator that has no unit, so that its array can still be planned."""
_LONGEST = 64
_FAMILIES = {"add": ("add", "sub"), "compare": ex.COMPARISONS}


def parse_latencies(text: str) -> dict[str, int]:
    """From `add:4,mul:2`."""
    latencies = {}
    for entry in filter(None, text.replace("=", ":").replace(" ", "").split(",")):
        op, _, cycles = entry.partition(":")
        if not (cycles.isascii() and cycles.isdecimal()):
            raise UsageError(f"a latency is an operator and its cycles, as in add:4,mul:2, not '{entry}'")
        latencies[op] = int(cycles)
    return latencies


def operator_latencies(program: CellProgram, given: Mapping[str, int]) -> dict[ex.Expr, int]:
    """For each operator of the program. `add` stands for `sub` too, and `compare` for all six."""
    known = {*INTEGER_UNITS, *FLOAT_UNITS, *_FAMILIES, *ex.TRANSCENDENTALS, "div", "sqrt", "rsqrt"}
    for op, cycles in given.items():
        if op not in known:
            hint = suggest(op, known) or "the usual ones are add, mul, compare, min and max"
            raise UsageError(f"there is no operator '{op}' to give a latency", hint=hint)
        if not 0 <= cycles <= _LONGEST:
            raise UsageError(f"the latency of '{op}' must lie between 0 and {_LONGEST}, unlike {cycles}")
    chosen = {
        op: given[family] for family in _FAMILIES if family in given for op in _FAMILIES[family]
    } | dict(given)
    operators = (node for node in program.needs if isinstance(node, ex.Apply))
    return {node: chosen.get(node.op, _usual_latency(node)) for node in operators}


def _usual_latency(node: ex.Apply) -> int:
    source = node.operands[-1].type
    if node.op == "check" or (node.op, source, node.type) == ("convert", "bf16", "f32"):
        return 0
    if ex.is_float(node.type) or ex.is_float(source):
        return FLOAT_UNITS.get(node.op, _UNTIMED)
    # A product with a constant is a few shifts and sums.
    return 0 if any(isinstance(operand, ex.Const) for operand in node.operands) else INTEGER_UNITS[node.op]


def no_unit(op: str, element: str, location: Location | None) -> SureError:
    name = "division" if op == "div" else f"'{op}'"
    return SureError(
        f"there is no hardware unit for {name} of {element}",
        location,
        "floats have + - *, abs, min, max, select, comparisons and conversions; "
        "compute the rest before or after the array",
    )
