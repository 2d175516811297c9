"""The types of the variables of an integer program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sure_ir.dialects import expressions as ex
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import COMPARISONS
from sure_ir.lang.functions import CASTS, REAL_FUNCTIONS
from sure_ir.lang.subscripts import EXTREMA
from sure_ir.lang.values import Values


def variable_types(values: Values, assigned: Iterable[tuple[str, syntax.Node]]) -> dict[str, str]:
    """The variables that are given a type wider than `working`, directly or through one another."""
    readers: dict[str | tuple[str], list[str]] = {}
    for variable, value in assigned:
        for source in _type_sources(values, value):
            readers.setdefault(source, []).append(variable)
    types: dict[str, str] = {}
    for element in (values.real, "i64"):
        pending = readers.pop((element,), [])
        while pending:
            types.setdefault(variable := pending.pop(), element)
            pending += readers.pop(variable, [])
    return types


def _type_sources(values: Values, node: syntax.Node) -> Iterator[str | tuple[str]]:
    """The variables whose types `node` takes on, and in tuples the types that it has in any case."""
    operands = syntax.operands(node)
    if isinstance(node, syntax.Name) and node.text in values.parameters:
        node = syntax.Number(node.location, values.parameters.number(node))
    if isinstance(node, syntax.Negation) and isinstance(node.operand, syntax.Number):
        node, operands = syntax.Number(node.location, -node.operand.value), ()
    if isinstance(node, syntax.Number):
        yield (values.of(node, "output").type,)
    elif isinstance(node, syntax.Name) and node.text not in values.indices:
        yield (values.real,)
    elif isinstance(node, syntax.Subscripted):
        element = values.tensors.get(node.name, "i32")
        yield (values.real if ex.is_float(element) else element,)
    elif isinstance(node, syntax.Binary) and node.operator in COMPARISONS:
        return
    elif isinstance(node, syntax.Call):
        if node.name in values.variables:
            yield node.name
        elif node.name in (*REAL_FUNCTIONS, *CASTS, "bf16", "f16"):
            yield (node.name if node.name in CASTS else values.real,)
        if node.name in values.variables or node.name not in (*EXTREMA, "select"):
            return
        operands = operands[node.name == "select" :]
    for operand in operands:
        yield from _type_sources(values, operand)
