"""Parameters, and the index expressions that are built from them.

An integer parameter stays a name in the IR wherever the expressions around it remain affine. One that
multiplies or divides another name, or stands in a function, is frozen: its value takes its place.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from sure_ir import limits
from sure_ir.diagnostics import SureError, UsageError, suggest
from sure_ir.dialects.affine import Affine
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import COMPARISONS
from sure_ir.lang.functions import FUNCTIONS, check_arguments, constant_call, constant_operation

_KEPT_DIVISIONS = 2


class Parameters:
    def __init__(
        self, declared: Mapping[str, syntax.Node], overrides: Mapping[str, float], symbolic: Sequence[str]
    ) -> None:
        for name in (*overrides, *symbolic):
            if name not in declared:
                known = f"the parameters are {', '.join(declared)}" if declared else "it has no parameters"
                raise UsageError(
                    f"the program has no parameter '{name}'", hint=suggest(name, declared) or known
                )
        for name, value in overrides.items():
            if isinstance(value, int) and abs(value) > sys.float_info.max:
                raise UsageError(f"the value given for '{name}' is too large for any element type")
        self._declared = {
            name: syntax.Number(node.location, overrides[name]) if name in overrides else node
            for name, node in declared.items()
        }
        self._symbolic = symbolic
        self._literal = {name for name, node in self._declared.items() if not syntax.names_in(node)}
        self._numbers: dict[str, int | float] = {}
        self._forms: dict[str, Affine] = {}
        self.frozen: set[str] = set()
        _check_definitions(self._declared)
        for name, node in self._declared.items():
            value = self.number(syntax.Name(node.location, name))
            if name in symbolic and not isinstance(value, int):
                raise SureError(f"'{name}' is not an integer, so it cannot be symbolic", node.location)

    def __contains__(self, name: str) -> bool:
        return name in self._declared

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def is_integer(self, name: str) -> bool:
        return isinstance(self._numbers[name], int)

    def live(self) -> dict[str, int | None]:
        """The parameters that stay names, with their values; None for a symbolic one."""
        return {
            name: None if name in self._symbolic else int(self._numbers[name])
            for name in self._declared
            if self._is_root(name) and name not in self.frozen
        }

    def typical(self) -> dict[str, int]:
        """The value that each symbolic size is declared with."""
        return {name: min(max(1, int(self._numbers[name])), limits.MAGNITUDE) for name in self._symbolic}

    def _is_root(self, name: str) -> bool:
        return name in self._symbolic or (self.is_integer(name) and name in self._literal)

    def _unknown(self, node: syntax.Name, indices: Collection[str] = ()) -> SureError:
        what = "an index or a parameter" if indices else "a parameter"
        return SureError(f"'{node.text}' is not {what}", node.location, suggest(node.text, [*self, *indices]))

    def number(self, node: syntax.Node) -> int | float:
        """The value of a constant expression at the given sizes."""
        if isinstance(node, syntax.Number):
            return node.value
        if isinstance(node, syntax.Name):
            if node.text not in self._declared:
                if node.text == "inf":
                    return math.inf
                raise self._unknown(node)
            if node.text not in self._numbers:
                self._numbers[node.text] = self.number(self._declared[node.text])
            return self._numbers[node.text]
        if isinstance(node, syntax.Negation):
            return -self.number(node.operand)
        if isinstance(node, syntax.Call) and node.name in FUNCTIONS:
            check_arguments(node)
            return constant_call(node.name, [self.number(argument) for argument in node.arguments])
        if isinstance(node, syntax.Binary):
            return constant_operation(node, self.number(node.left), self.number(node.right))
        hint = suggest(node.name, FUNCTIONS) if isinstance(node, syntax.Call) else None
        raise SureError(
            "only numbers, parameters, operators and functions can stand here", node.location, hint
        )

    def is_symbolic(self, node: syntax.Node) -> bool:
        """Whether an expression depends on a symbolic size."""
        return not self._roots(node).isdisjoint(self._symbolic)

    def freeze_fixed(self, node: syntax.Node) -> None:
        self._freeze([name for name, value in self.live().items() if value is not None], node, "")

    def fixed_number(self, node: syntax.Node, use: str) -> int | float:
        """The value of a constant expression, which therefore no longer follows its parameters."""
        value = self.number(node)
        self._freeze(self._roots(node), node, use)
        return value

    def _roots(self, node: syntax.Node) -> set[str]:
        seen, pending = set(), list(syntax.names_in(node))
        while pending:
            name = pending.pop()
            if name in self._declared and name not in seen:
                seen.add(name)
                pending.extend(() if self._is_root(name) else syntax.names_in(self._declared[name]))
        return {name for name in seen if self._is_root(name)}

    def _freeze(self, names: Collection[str], node: syntax.Node, use: str) -> None:
        for name in sorted(names):
            if name in self._symbolic:
                raise SureError(
                    f"'{name}' cannot be symbolic: it {use}", node.location, f"fix it with -D {name}=..."
                )
        if not self.frozen.issuperset(names):
            self.frozen.update(names)
            self._forms.clear()

    def _frozen_value(self, form: Affine, node: syntax.Node, use: str) -> int:
        self._freeze(form.names, node, use)
        return int(form.evaluate(self._numbers))

    def affine(self, node: syntax.Node, indices: Collection[str] = ()) -> Affine:
        return self._checked(self._affine(node, indices), node)

    def combined(self, node: syntax.Binary, left: Affine, right: Affine, indices: Collection[str]) -> Affine:
        """The operator of `node` on two forms."""
        return self._checked(self._binary(node, left, right, indices), node)

    def _checked(self, form: Affine, node: syntax.Node) -> Affine:
        if abs(form.constant) > limits.MAGNITUDE or any(abs(c) > limits.COEFFICIENT for _, c in form.terms):
            raise SureError(
                "an offset may be at most 2^40, and the factor of an index at most 2^31", node.location
            )
        check_divisions([form], node)
        return form

    def _affine(self, node: syntax.Node, indices: Collection[str]) -> Affine:
        if isinstance(node, syntax.Name):
            return Affine.of(node.text) if node.text in indices else self._parameter(node, indices)
        if isinstance(node, syntax.Negation):
            return -self.affine(node.operand, indices)
        if isinstance(node, syntax.Binary) and node.operator not in COMPARISONS:
            return self._binary(
                node, self.affine(node.left, indices), self.affine(node.right, indices), indices
            )
        if isinstance(node, syntax.Subscripted) and not node.subscripts:
            raise SureError(
                f"'{node.name}' is a tensor, and cannot stand for a size or an index here",
                node.location,
                f"make it a parameter, {node.name} = 4; with --symbolic {node.name} each call may set it",
            )
        if isinstance(node, syntax.Subscripted) or not syntax.names_in(node).isdisjoint(indices):
            raise SureError(
                "an index must be affine: a sum of indices and parameters with constant factors",
                node.location,
            )
        return _whole(self.fixed_number(node, "stands in a function or a comparison"), node)

    def _parameter(self, node: syntax.Name, indices: Collection[str]) -> Affine:
        name = node.text
        if name not in self._declared:
            raise self._unknown(node, indices)
        if abs(self._numbers[name]) > limits.MAGNITUDE:
            raise SureError(
                f"'{name}' is {self._numbers[name]}, but a size may be at most 2^40", node.location
            )
        if not self.is_integer(name):
            return _whole(self.fixed_number(node, "is part of a real constant"), node)
        if self._is_root(name):
            return Affine.of(int(self._numbers[name]) if name in self.frozen else name)
        if name not in self._forms:
            form = self.affine(self._declared[name])
            # The sizes of a deep network nest one division for each layer. Fixed ones need not stay formulas.
            if len(form.divisions) > _KEPT_DIVISIONS and form.names.isdisjoint(self._symbolic):
                form = Affine.of(self._frozen_value(form, node, "is divided many times"))
            self._forms[name] = form
        return self._forms[name]

    def _binary(self, node: syntax.Binary, left: Affine, right: Affine, indices: Collection[str]) -> Affine:
        if node.operator in COMPARISONS:
            raise SureError("an index must be affine, and a comparison is not", node.location)
        if node.operator in ("+", "-"):
            return left + right if node.operator == "+" else left - right
        if node.operator == "*":
            # Freeze the side that costs least: a constant, else fixed parameters, else whichever is no index.
            left, right = sorted(
                (left, right),
                key=lambda side: (
                    side.names.isdisjoint(indices),
                    side.names.isdisjoint(self._symbolic),
                    side.is_constant,
                ),
            )
        if not right.names.isdisjoint(indices):
            verb = "multiplied" if node.operator == "*" else "divided"
            raise SureError(
                f"not affine: this is {verb} by an index",
                node.location,
                "an input can be looked up by any integer, as in X[i32(i * j)]",
            )
        factor = self._frozen_value(right, node, "multiplies or divides an index or a size")
        if node.operator == "*":
            return left * factor
        if factor == 0 or abs(factor) > limits.COEFFICIENT or (factor < 0 and node.operator != "/"):
            raise SureError(f"cannot divide by {factor}: a divisor lies between 1 and 2^31", node.location)
        if node.operator != "/":
            return left // factor if node.operator == "div" else left % factor
        if left.names.isdisjoint(indices) and left % abs(factor) != Affine():
            left = Affine.of(self._frozen_value(left, node, "is divided with '/'; use div"))
        if left % abs(factor) != Affine():
            raise SureError(
                f"fractional index: {left} is not a multiple of {factor}",
                node.location,
                "to round down, use div",
            )
        return left // factor if factor > 0 else -left // -factor


def _check_definitions(declared: Mapping[str, syntax.Node]) -> None:
    """Parameters may be declared in any order. Written out, each must be of finite, modest depth."""
    pending: list[str] = []
    reach: dict[str, tuple[int, int]] = {}

    def measure(node: syntax.Node, above: int) -> tuple[int, int]:
        """How many parameters, and how many operations, lie on the longest paths below `node`."""
        links = depth = 0
        if isinstance(node, syntax.Name) and node.text in declared:
            if node.text in pending:
                raise SureError(f"the parameter '{node.text}' is defined by itself", node.location)
            if node.text not in reach and len(pending) <= limits.NESTING:
                pending.append(node.text)
                reach[node.text] = measure(declared[node.text], above)
                pending.pop()
            links, depth = reach.get(node.text, (0, 0))
            links += 1
            if len(pending) + links > limits.NESTING + 1:
                raise SureError(
                    f"parameters are defined by one another more than {limits.NESTING} deep", node.location
                )
        if above + depth > limits.EXPRESSION_DEPTH:
            raise SureError(
                f"with its parameters put in, this is more than {limits.EXPRESSION_DEPTH} operations deep",
                node.location,
            )
        for operand in syntax.operands(node):
            below = measure(operand, above + 1)
            links, depth = max(links, below[0]), max(depth, below[1] + 1)
        return links, depth

    for name, node in declared.items():
        measure(syntax.Name(node.location, name), 0)


def check_divisions(forms: Iterable[Affine], node: syntax.Node) -> None:
    """The solver's time grows steeply with them, and its budget does not see that."""
    if len({division for form in forms for division in form.divisions}) > limits.DIVISIONS:
        raise SureError(f"at most {limits.DIVISIONS} different div and mod can stand together", node.location)


def _whole(value: int | float, node: syntax.Node) -> Affine:
    if isinstance(value, float) and not value.is_integer():
        raise SureError(f"fractional index: {value} is not an integer", node.location)
    return Affine.of(int(value))
