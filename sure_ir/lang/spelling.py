"""Numbers, constraints and values as a `.sure` file spells them."""

from __future__ import annotations

import math
import re
from itertools import pairwise
from typing import NamedTuple

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.dialects.constraints import Comparison, comparisons, spell
from sure_ir.dialects.model import Definition, Function, System
from sure_ir.lang.values import FUNCTIONS, OPERATORS, REAL_FUNCTIONS

_SYMBOLS = {name: symbol for symbol, name in OPERATORS.items()}
_SUM, _PRODUCT, _ATOM = range(3)
_INTEGER_ZERO = ex.constant(0, "i32")


def number(value: float, *systems: System) -> str:
    """`systems` are those whose names could hide the word `inf`."""
    if math.isnan(value):
        return "(0.0/0)"
    if math.isinf(value) and any("inf" in (*s.parameters, *s.indices, *s.variables) for s in systems):
        return f"({math.copysign(1, value)}/0)"
    is_plain_integer = abs(value) <= 2**31 and value == int(value) and repr(value) != "-0.0"
    return str(int(value)) if is_plain_integer else repr(value)


def _index(form: Affine) -> str:
    return re.sub(r" ([-+]) ", r"\1", str(form))


def brackets(forms: tuple[Affine, ...]) -> str:
    """The language has no tensor of rank 0, so that has one element."""
    return "".join(f"[{_index(form)}]" for form in forms) or "[0]"


def constraints(conjunction: Conjunction, indices: tuple[str, ...]) -> str:
    spelt = comparisons(conjunction, indices)
    for comparison, following in pairwise(spelt):
        if _ends_in_index(comparison, indices) and _ends_in_index(following[::-1], indices):
            # Else `j <= i, k < N` would read as one chain that bounds both i and k.
            left, right = comparison[0], comparison[2]
            assert isinstance(left, Affine) and isinstance(right, Affine)
            comparison[:] = [left - right, comparison[1], Affine()]
    return ", ".join(spell(comparison, _index, "=") for comparison in spelt)


def _ends_in_index(comparison: Comparison, indices: tuple[str, ...]) -> bool:
    last = comparison[-1]
    return len(comparison) == 3 and comparison[1] != "=" and isinstance(last, Affine) and last.name in indices


def _applies(node: ex.Expr, *ops: str) -> bool:
    return isinstance(node, ex.Apply) and node.op in ops


def program_type(function: Function) -> str:
    """The `type` under which the bodies, as spelt, get the types that they have."""
    bodies = [d.body for system in function.systems for d in system.definitions]
    used = {d.body.type for system in function.systems for d in system.definitions if not d.is_output}
    used |= {body.type for body in bodies if isinstance(body, ex.Const | ex.IndexValue)}
    for node in ex.walk(*bodies):
        if isinstance(node, ex.Apply):
            written = (operand for operand in node.operands if operand != _implied_zero(node))
            used |= {operand.type for operand in written if isinstance(operand, ex.Const | ex.IndexValue)}
            # A float that is computed, or that is converted for more than to be stored in 16 bits.
            if node.op != "convert" or (
                node.type in ("f64", "i32") and _applies(node.operands[0], "convert")
            ):
                used |= {operand.type for operand in node.operands} - {"i32"}
    elements = [tensor.element for tensor in function.tensors.values()]
    if "i32" in used or (not used and set(elements) == {"i32"}):
        return "i32"
    working = "f32" if "f64" not in used and ("f32" in used or "f64" not in elements) else "f64"
    return next((element for element in elements if ex.computed_as(element) == working), working)


def _implied_zero(node: ex.Apply) -> ex.Expr | None:
    """The 0 of an i32 negation or of a condition, which the text leaves out."""
    if node.op == "sub" and node.operands[0] == _INTEGER_ZERO:
        return _INTEGER_ZERO
    is_test = node.op == "ne" and node.operands[1] == ex.constant(0, node.operands[1].type)
    return node.operands[1] if is_test else None


class Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def as_float(self) -> Text:
        """An i32 converts only where it meets a float."""
        return Text(f"1.0 * {self.within(_ATOM)}", _PRODUCT)


def value(definition: Definition, system: System, element: str) -> str:
    """The right side of `definition`, in a program of type `element`."""
    return Speller(definition, system, element).body()


class Speller:
    def __init__(self, definition: Definition, system: System, element: str) -> None:
        self._definition = definition
        self._system = system
        self._element = element
        self._spelt: dict[ex.Expr, Text] = {}

    def body(self) -> str:
        for node in ex.walk(self._definition.body):
            self._spelt[node] = self._node(node)
            if len(self._spelt[node].text) > limits.FILE_BYTES:
                raise self._refusal("with its shared values written out, this is too long for a .sure file")
        spelt, others = (
            self._spelt[self._definition.body],
            self._system.variables.get(self._definition.target),
        )
        if self._element == "i32" and others and all(_is_converted_integer(d.body) for d in others):
            return spelt.as_float().text
        return spelt.text

    def _refusal(self, message: str) -> SureError:
        return SureError(message, self._definition.location, "use -t mlir")

    def _node(self, node: ex.Expr) -> Text:
        if isinstance(node, ex.Const):
            is_marked = self._element == "i32" and ex.is_float(node.type) and math.isfinite(node.value)
            return Text(repr(node.value) if is_marked else number(node.value, self._system))
        if isinstance(node, ex.IndexValue):
            # `div 1` keeps the arithmetic in integers.
            return Text(node.index.name) if node.index.name else Text(f"({_index(node.index)}) div 1", _SUM)
        if isinstance(node, ex.Access):
            return Text(str(node) if isinstance(node, ex.Tap) else node.source + brackets(node.indices))
        assert isinstance(node, ex.Apply)
        if node.op == "convert":
            return self._conversion(node)
        if node.op == "neg" or (node.op == "sub" and _implied_zero(node)):
            return Text("-" + self._operands(node)[-1].within(_ATOM))
        if node.op in _SYMBOLS:
            left, right = self._operands(node)
            level = _SUM if node.op in ("add", "sub") else _PRODUCT
            return Text(f"{left.within(level)} {_SYMBOLS[node.op]} {right.within(level + 1)}", level)
        return self._call(node)

    def _operands(self, node: ex.Apply) -> list[Text]:
        operands = [self._spelt[operand] for operand in node.operands]
        alike = node.operands[1:] if node.op == "select" else node.operands
        if node.op not in REAL_FUNCTIONS and all(map(_is_converted_integer, alike)):
            operands[-1] = operands[-1].as_float()
        return operands

    def _call(self, node: ex.Apply) -> Text:
        if _implied_zero(node):
            # A comparison is only ever the condition of a select, where a value is its own test.
            return self._spelt[node.operands[0]]
        name, arguments = node.op, [operand.text for operand in self._operands(node)]
        truth_values = tuple(ex.constant(n, ex.computed_as(self._element)) for n in (1, 0))
        first = node.operands[0]
        if name == "select" and node.operands[1:] == truth_values and isinstance(first, ex.Apply):
            if not _implied_zero(first):
                return self._spelt[first]
            if "select" in self._system.variables:
                name, arguments = "ne", [arguments[0], "0"]
        if name in ("min", "max") and _applies(first, name):
            arguments[0] = arguments[0].removeprefix(name + "(").removesuffix(")")
        if name in FUNCTIONS and name in self._system.variables:
            raise self._refusal(f"the variable '{name}' hides the function of that name")
        return Text(f"{name}({', '.join(arguments)})")

    def _conversion(self, node: ex.Apply) -> Text:
        """The language converts on reading a tensor, on writing one, and from i32 to a float."""
        is_written = self._definition.is_output and node in _conversions(self._definition.body)
        source = _conversions(node)[-1].children[0]
        if not is_written and not (
            node.type in ("f32", "f64") and (isinstance(source, ex.Read) or source.type == "i32")
        ):
            raise self._refusal(f"a .sure file cannot say this conversion to {node.type}")
        return self._spelt[node.operands[0]]


def _is_converted_integer(node: ex.Expr) -> bool:
    return _applies(node, "convert") and node.children[0].type == "i32"


def _conversions(node: ex.Expr) -> list[ex.Expr]:
    """The run of conversions that ends in `node`, last first."""
    return [node, *_conversions(node.children[0])] if _applies(node, "convert") else []
