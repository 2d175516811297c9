"""Numbers, constraints and values as a `.sure` file spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sure_ir import limits
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction
from sure_ir.dialects.constraints import Comparison, comparisons, spell
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.lang.expression_parser import COMPARISONS
from sure_ir.lang.functions import CASTS, FUNCTIONS, NARROWINGS, REAL_FUNCTIONS
from sure_ir.lang.lexer import ELEMENTS
from sure_ir.lang.values import DIVISIONS, OPERATORS

_SYMBOLS = {name: symbol for symbol, name in (OPERATORS | DIVISIONS).items()}
_SUM, _PRODUCT, _ATOM = range(3)
_MIRRORED = str.maketrans("<>", "><")
_LOGICAL = {"and": "min", "or": "max", "xor": "ne"}


def number(value: float, *systems: System) -> str:
    """`systems` are those whose names could hide the word `inf`."""
    if isinstance(value, int):
        return str(value)
    if math.isnan(value):
        return "(0.0/0)"
    if math.isinf(value) and any("inf" in (*s.parameters, *s.indices, *s.variables) for s in systems):
        return f"({math.copysign(1, value)}/0)"
    is_plain_integer = abs(value) <= 2**31 and value == int(value) and repr(value) != "-0.0"
    return str(int(value)) if is_plain_integer else repr(value)


def _index(form: Affine) -> str:
    return re.sub(r" ([-+]) ", r"\1", str(form))


def brackets(forms: tuple[Affine, ...]) -> str:
    return "".join(f"[{_index(form)}]" for form in forms)


def constraints(conjunction: Conjunction, indices: tuple[str, ...]) -> str:
    spelt = comparisons(conjunction, indices)
    for comparison, following in reversed(list(pairwise(spelt))):
        if _reads_as_list(comparison, following, indices):
            comparison[:] = [comparison[2], str(comparison[1]).translate(_MIRRORED), comparison[0]]
    return ", ".join(spell(comparison, _index, "=") for comparison in spelt)


def _reads_as_list(comparison: Comparison, following: Comparison, indices: tuple[str, ...]) -> bool:
    """Whether the two would read as one chain that bounds two indices, as `j <= i, k < N` would."""
    if not (_ends_in_index(comparison, indices) and _ends_in_index(following[::-1], indices)):
        return False
    listed = {str(comparison[2]), str(following[0])}
    ends = (end.names for end in (comparison[0], following[2]) if isinstance(end, Affine))
    return str(comparison[1])[0] == str(following[1])[0] and len(listed.difference(*ends)) == 2


def _ends_in_index(comparison: Comparison, indices: tuple[str, ...]) -> bool:
    last = comparison[-1]
    return len(comparison) == 3 and comparison[1] != "=" and isinstance(last, Affine) and last.name in indices


def _applies(node: ex.Expr, *ops: str) -> bool:
    return isinstance(node, ex.Apply) and node.op in ops


def word(element: str) -> str:
    return next(word for word, meant in ELEMENTS.items() if meant == element)


def has_integers(system: System) -> bool:
    nodes = ex.walk(*(definition.body for definition in system.definitions))
    return any(
        isinstance(n, ex.IndexValue) or not (ex.is_float(n.type) or n.type == "i1") for n in nodes
    ) or any(tensor.element == "i1" for tensor in system.tensors.values())


class Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Typing(NamedTuple):
    """How a printed file gives its values their types."""

    element: str
    casts: bool = False
    """Whether each integer result is cast. A program of floats would otherwise widen it so as not to wrap."""


def value(definition: Definition, system: System, typing: Typing) -> str:
    """The right side of `definition`."""
    return Speller(definition, system, typing).body()


class Speller:
    """In a program of floats, no type is spelt. In one of integers, each that the operands do not imply."""

    def __init__(self, definition: Definition, system: System, typing: Typing) -> None:
        self._definition = definition
        self._system = system
        self._element, self._casts = typing.element, typing.casts
        self._spelt: dict[ex.Expr, Text] = {}

    def body(self) -> str:
        body = self._definition.body
        for node in ex.walk(body):
            self._spelt[node] = self._node(node)
            if self._casts and node.type in CASTS and isinstance(node, ex.Apply) and node.op != "convert":
                self._spelt[node] = self._named(node.type, self._spelt[node].text)
            if len(self._spelt[node].text) > limits.FILE_BYTES:
                raise self._refusal("with its shared values written out, this is too long for a .sure file")
        if self._definition.is_output and self._definition.target in self._system.tensors:
            return self._spelt[_tested(body)].text
        return self._typed(body).text

    def _refusal(self, message: str) -> SureError:
        return SureError(message, self._definition.location, "use -t mlir")

    def _typed(self, node: ex.Expr) -> Text:
        """Spelt so that it has its own type even where it meets no other value."""
        text = self._spelt[node]
        if ex.is_float(self._element) or not _is_widened(node):
            return text
        return (
            Text(f"1.0 * {text.within(_ATOM)}", _PRODUCT)
            if ex.is_float(node.type)
            else Text(f"i64({text.text})")
        )

    def _alike(self, nodes: Sequence[ex.Expr]) -> list[Text]:
        last = self._typed(nodes[-1]) if all(map(_is_widened, nodes)) else self._spelt[nodes[-1]]
        return [*(self._spelt[node] for node in nodes[:-1]), last]

    def _node(self, node: ex.Expr) -> Text:
        if isinstance(node, ex.Const):
            if not ex.is_float(node.type):
                return Text(str(int(node.value)))
            is_marked = not ex.is_float(self._element) and math.isfinite(node.value)
            return Text(repr(node.value) if is_marked else number(node.value, self._system))
        if isinstance(node, ex.IndexValue):
            if node.index.name:
                return Text(node.index.name)
            # `div 1` keeps the arithmetic in integers, as a program of 32-bit floats does anyway.
            is_plain = (
                ex.computed_as(self._element) == "f32"
                and len(node.names - self._system.parameters.keys()) > 0
            )
            return Text(str(node.index) if is_plain else f"({_index(node.index)}) div 1", _SUM)
        if isinstance(node, ex.Access):
            return Text(str(node) if isinstance(node, ex.Tap) else node.source + brackets(node.indices))
        if isinstance(node, ex.If):
            return self._if(node)
        if isinstance(node, ex.Lookup):
            return self._lookup(node)
        assert isinstance(node, ex.Apply)
        if node.op == "convert":
            return self._conversion(node)
        if node.op == "neg" or (
            node.op == "sub" and _is_zero(node.operands[0]) and not ex.is_float(node.type)
        ):
            return Text("-" + self._typed(node.operands[-1]).within(_ATOM))
        if node.op in _SYMBOLS:
            left, right = self._alike(node.operands)
            level = _SUM if node.op in ("add", "sub") else _PRODUCT
            return Text(f"{left.within(level)} {_SYMBOLS[node.op]} {right.within(level + 1)}", level)
        return self._select(node) if node.op == "select" else self._call(node)

    def _if(self, node: ex.If) -> Text:
        """A `select` on a comparison of indices evaluates only the side that it takes."""
        then, otherwise = (text.text for text in self._alike(node.children))
        for piece in reversed(node.condition.pieces):
            inside = then
            for constraint in reversed(piece):
                (comparison,) = comparisons((constraint,), self._definition.indices)
                inside = self._named("select", spell(comparison, _index, "=="), inside, otherwise).text
            otherwise = inside
        return Text(otherwise)

    def _lookup(self, node: ex.Lookup) -> Text:
        key, body = self._spelt[node.key], self._spelt[node.body].text
        if (numerator := ex.wrapped_index(node.key, node.extent)) is not None:
            key = Text(f"({_index(numerator)}) mod ({_index(node.extent)})", _PRODUCT)
        else:
            if not any(isinstance(part, ex.Access) for part in ex.walk(node.key)):
                key = self._named(node.key.type, key.text)  # Else it would be read as an index expression.
            tensors = [self._system.declared[read.source] for read in node.reads]
            if not tensors or not all(_has_fill_of(node, tensor) for tensor in tensors):
                raise self._refusal("a .sure file gives a lookup the fill of its tensor, and no other")
        pattern = rf"(\[{node.axis}\])|\b{node.axis}\b(?![(\[])"
        return Text(re.sub(pattern, lambda found: f"[{key.text}]" if found[1] else key.within(_ATOM), body))

    def _select(self, node: ex.Apply) -> Text:
        condition, *arms = node.operands
        is_truth = [isinstance(arm, ex.Const) and arm.value for arm in arms] == [1, 0] and _is_zero(arms[1])
        if is_truth and (ex.is_float(self._element) or node.type == "i32"):
            return self._spelt[condition]
        return self._named(
            "select", self._spelt[_tested(condition)].text, *(t.text for t in self._alike(arms))
        )

    def _call(self, node: ex.Apply) -> Text:
        name, first = _LOGICAL.get(node.op, node.op) if node.type == "i1" else node.op, node.operands[0]
        texts = (
            [self._spelt[o] for o in node.operands] if name in REAL_FUNCTIONS else self._alike(node.operands)
        )
        if name in ex.COMPARISONS and name in self._system.variables:
            symbol = next(symbol for symbol, function in COMPARISONS.items() if function == name)
            return Text(f"({texts[0].text} {symbol} {texts[1].text})")
        arguments = [text.text for text in texts]
        if name in ("min", "max") and _applies(first, name):
            arguments[0] = arguments[0].removeprefix(name + "(").removesuffix(")")
        return self._named(name, *arguments)

    def _named(self, name: str, *arguments: str) -> Text:
        if name not in FUNCTIONS:
            raise self._refusal(f"a .sure file cannot say the operation '{name}'")
        if name in self._system.variables:
            raise self._refusal(f"the variable '{name}' hides the function of that name")
        return Text(f"{name}({', '.join(arguments)})")

    def _conversion(self, node: ex.Apply) -> Text:
        """The language converts on reading a tensor, on writing one, and from an integer to a wider type."""
        (operand,) = node.operands
        is_stored = self._definition.is_output and node == self._definition.body
        if node.type in NARROWINGS and not is_stored:
            return self._named(node.type, self._typed(operand).text)
        # A 16-bit float is reached, and left, by way of f32.
        if self._only_feeds_halves(node) or (ex.is_float(node.type) and _is_rounded_to_half(operand)):
            return self._spelt[operand]
        if self._definition.is_output and node in _conversions(self._definition.body):
            is_last = node == self._definition.body or ex.is_float(node.type)
            if is_last or _is_widened(node):
                return self._typed(operand) if ex.is_float(operand.type) else self._spelt[operand]
        source = _conversions(node)[-1].children[0]
        is_element = source.type not in ex.COMPUTED or isinstance(source, ex.Read | ex.Lookup | ex.If)
        is_literal = isinstance(source, ex.Const) and (
            ex.is_float(node.type) or not ex.is_float(operand.type)
        )
        if is_literal or _is_widened(node) or (node.type in ("f32", "f64") and is_element):
            return self._spelt[operand]
        if operand.type in NARROWINGS and node.type == ex.computed_as(operand.type):
            return self._spelt[operand]
        if node.type in CASTS + NARROWINGS:
            return self._named(node.type, self._typed(operand).text)
        # A whole number that no integer type holds, such as one that may be infinite, is an f64.
        if (
            ex.computed_as(self._element) == "f32"
            and node.type in ("f32", "f64")
            and has_integers(self._system)
        ):
            return self._spelt[operand]
        raise self._refusal(f"a .sure file cannot say this conversion to {node.type}")

    def _only_feeds_halves(self, node: ex.Apply) -> bool:
        if node.type != "f32" or node.operands[0].type != "f64":
            return False
        users = [user for user in ex.walk(self._definition.body) if node in user.children]
        return bool(users) and all(user.type in ex.HALVES for user in users)


def _has_fill_of(lookup: ex.Lookup, tensor: Tensor) -> bool:
    if lookup.fill_number is None or tensor.fill is None:
        return lookup.fill is None and tensor.fill is None
    element = ex.computed_as(tensor.element)
    return ex.constant(lookup.fill_number, element) == ex.constant(tensor.fill, element)


def _is_rounded_to_half(node: ex.Expr) -> bool:
    """Whether it is the result of `bf16` or `f16`, as it is or widened."""
    return _applies(node, "convert") and (
        node.type in ex.HALVES or (node.type == "f32" and _is_rounded_to_half(node.children[0]))
    )


def _is_zero(node: ex.Expr) -> bool:
    return isinstance(node, ex.Const) and node == ex.constant(0, node.type)


def _tested(condition: ex.Expr) -> ex.Expr:
    """A value is its own test for being other than 0."""
    return (
        condition.children[0] if _applies(condition, "ne") and _is_zero(condition.children[1]) else condition
    )


def _is_widened(node: ex.Expr) -> bool:
    """Whether the text of a float or an i64 is that of a narrower integer, in a program of type i32."""
    if node.type not in ("f64", "f32", "i64"):
        return False
    if isinstance(node, ex.Const):
        return node.type == "i64" and ex.holds_integer("i32", node.value)
    if _applies(node, "convert"):
        return not ex.is_float(node.children[0].type) or (
            ex.is_float(node.type) and _is_widened(node.children[0])
        )
    return isinstance(node, ex.IndexValue)


def _conversions(node: ex.Expr) -> list[ex.Expr]:
    """The run of conversions that ends in `node`, last first."""
    return [node, *_conversions(node.children[0])] if _applies(node, "convert") else []
