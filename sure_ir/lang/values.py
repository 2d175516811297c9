"""The right sides of equations and faces: names resolved, and types given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sure_ir.diagnostics import Location, SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain
from sure_ir.dialects.constraints import compare
from sure_ir.dialects.model import Kind, Tensor
from sure_ir.lang import syntax
from sure_ir.lang.expression_parser import COMPARISONS
from sure_ir.lang.functions import CASTS, FUNCTIONS, NARROWINGS, REAL_FUNCTIONS, check_arguments
from sure_ir.lang.parameters import Parameters
from sure_ir.lang.subscripts import EXTREMA, Subscripts

OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
DIVISIONS = {"div": "floordiv", "mod": "mod"}


class Literal(ex.Const):
    """An integer in a system of floats, not rounded until `keep_integers` has given it its type."""

    def _key(self) -> Any:
        return self.value


@dataclass(frozen=True)
class Values:
    """Turns syntax into expressions, inside one system."""

    parameters: Parameters
    indices: tuple[str, ...]
    variables: Mapping[str, str]
    """The type of each variable."""
    tensors: Mapping[str, str]
    """The element type of each tensor declared so far."""
    tensor: Callable[[syntax.Subscripted], Tensor]
    working: str
    """The type of literals, indices and parameters. If it is a float, every integer is converted to it."""
    real: str
    """The type of fractions."""

    def of(self, node: syntax.Node, kind: Kind) -> ex.Expr:
        if isinstance(node, syntax.Number):
            return self._number(node.value, node)
        if isinstance(node, syntax.Name):
            return self._name(node)
        if isinstance(node, syntax.Subscripted):
            return self._read(node, kind)
        if isinstance(node, syntax.Call):
            return self._tap(node, kind) if node.name in self.variables else self._function(node, kind)
        if isinstance(node, syntax.Negation):
            return self._negation(node, kind)
        assert isinstance(node, syntax.Binary)
        if node.operator in DIVISIONS:
            return self._floor_division(node, kind)
        left, right = self._alike(self.of(node.left, kind), self.of(node.right, kind))
        if node.operator in COMPARISONS:
            return self._truth(ex.apply(COMPARISONS[node.operator], left, right))
        if node.operator == "/" and not ex.is_float(left.type):
            hint = "multiply one side by 1.0 to convert it, or round down with div"
            raise SureError(f"{left.type} values cannot be divided", node.location, hint)
        return ex.apply(OPERATORS[node.operator], left, right)

    def _is_index(self, node: syntax.Node) -> bool:
        """Whether `node` is made of indices and constants, with the operations of an index expression."""
        for part in syntax.walk(node):
            is_comparison = isinstance(part, syntax.Binary) and part.operator in COMPARISONS
            is_function = is_comparison or (isinstance(part, syntax.Call) and part.name not in EXTREMA)
            if self._is_data(part) or (is_function and not self._is_constant(part)):
                return False
        return True

    def _is_constant(self, node: syntax.Node) -> bool:
        return syntax.names_in(node).isdisjoint(self.indices)

    def _is_data(self, node: syntax.Node) -> bool:
        is_tap = isinstance(node, syntax.Call) and node.name in self.variables
        return is_tap or isinstance(node, syntax.Subscripted | syntax.Reduction)

    def _is_linear(self, node: syntax.Node) -> bool:
        """Whether `node` is an index expression whose factors and divisors are numbers."""
        if isinstance(node, syntax.Name):
            name = node.text
            return name in self.indices or (name in self.parameters and self.parameters.is_integer(name))
        if isinstance(node, syntax.Binary) and node.operator not in ("+", "-"):
            factors = {"*": (node.left, node.right), **dict.fromkeys(DIVISIONS, (node.right,))}
            if not any(isinstance(factor, syntax.Number) for factor in factors.get(node.operator, ())):
                return False
        if isinstance(node, syntax.Number):
            return isinstance(node.value, int)
        return isinstance(node, syntax.Binary | syntax.Negation) and all(
            map(self._is_linear, syntax.operands(node))
        )

    def _floor_division(self, node: syntax.Binary, kind: Kind) -> ex.Expr:
        if self._is_index(node):
            with suppress(SureError):
                return ex.IndexValue(self.parameters.affine(node, self.indices), type=self.working)
        if (
            self._is_index(node.right)
            and self._is_constant(node.right)
            and self.parameters.number(node.right) <= 0
        ):
            divisor = self.parameters.number(node.right)
            raise SureError(f"cannot divide by {divisor}: a divisor lies between 1 and 2^31", node.location)
        operands = [self.of(operand, kind) for operand in (node.left, node.right)]
        if not ex.is_float(self.working) and any(ex.is_float(operand.type) for operand in operands):
            raise fractional_division(node.location)
        integers = [self._integer(operand) for operand in self._alike(*operands)]
        return self._promoted(ex.apply(DIVISIONS[node.operator], *integers))

    def _integer(self, value: ex.Expr) -> ex.Expr:
        """In a system of floats, `keep_integers` sees to it that the value is whole."""
        return ex.convert(value, "i64") if ex.is_float(value.type) else value

    def _promoted(self, value: ex.Expr) -> ex.Expr:
        """An element or an integer, in the type in which it is computed with."""
        if ex.is_float(value.type) or ex.is_float(self.working):
            return self._truth(value) if value.type == "i1" else ex.convert(value, self.real)
        return ex.convert(value, "i64" if "i64" in (value.type, self.working) else "i32")

    def _refuse_tensor(self, name: str, node: syntax.Node) -> None:
        if name in self.tensors:
            raise SureError(f"'{name}' is a tensor", node.location, "give its subscripts in square brackets")

    def _number(self, value: int | float, node: syntax.Node) -> ex.Expr:
        if isinstance(value, float):
            return ex.constant(value, self.real)
        if not ex.holds_integer("i64", value):
            if not ex.is_float(self.working):
                raise SureError(f"{value} does not fit in i64", node.location)
            return ex.constant(float(value), self.real)
        if ex.is_float(self.working):
            return Literal(value, type=self.real)
        return ex.constant(value, self.working if ex.holds_integer(self.working, value) else "i64")

    def _negation(self, node: syntax.Negation, kind: Kind) -> ex.Expr:
        if isinstance(node.operand, syntax.Number) and node.operand.value:
            return self._number(-node.operand.value, node)
        operand = self.of(node.operand, kind)
        if isinstance(operand, ex.Const) and not isinstance(operand, Literal):
            return ex.constant(-operand.value, operand.type)
        if ex.is_float(operand.type):
            return ex.apply("neg", operand)
        return ex.apply("sub", ex.constant(0, operand.type), operand)

    def _name(self, node: syntax.Name) -> ex.Expr:
        name = node.text
        if name in self.indices or (name in self.parameters and self.parameters.is_integer(name)):
            form = (
                self.parameters.affine(node, self.indices) if name in self.indices else self._parameter(node)
            )
            return (
                self._number(form.constant, node)
                if form.is_constant
                else ex.IndexValue(form, type=self.working)
            )
        if name in self.variables and name not in self.parameters:
            raise SureError(
                f"'{name}' needs its indices", node.location, f"write {name}({','.join(self.indices)})"
            )
        if name not in self.parameters and name != "inf":
            self._refuse_tensor(name, node)
            known = [*self.parameters, *self.indices, *self.variables]
            raise SureError(f"'{name}' is not an index or a parameter", node.location, suggest(name, known))
        return ex.constant(self.parameters.fixed_number(node, "is part of a real constant"), self.real)

    def _parameter(self, node: syntax.Name) -> Affine:
        if abs(self.parameters.number(node)) >= 2**31:
            return Affine.of(int(self.parameters.fixed_number(node, "is too large")))
        return self.parameters.affine(node)

    def _read(self, node: syntax.Subscripted, kind: Kind) -> ex.Expr:
        if node.name in self.variables and (kind == "equation" or node.name not in self.tensors):
            raise SureError(
                f"'{node.name}' is a variable", node.location, f"write {node.name}({','.join(self.indices)})"
            )
        affine = [subscript for subscript in node.subscripts if self._is_index(subscript)]
        if kind == "equation" and len(affine) == len(node.subscripts):
            raise SureError(
                f"an equation cannot read the tensor '{node.name}'",
                node.location,
                "bring it in through an input face, and tap the variable that carries it",
            )
        tensor = self.tensor(node)
        keys = {s: self._key(node, s, kind) for s in node.subscripts if s not in affine}

        def element(forms: tuple[Affine, ...]) -> ex.Expr:
            remaining = iter(forms)
            subscripts = [keys[s] if s in keys else next(remaining) for s in node.subscripts]
            fill = tensor.fill if keys else None
            return self._promoted(
                ex.lookup(node.name, subscripts, tensor.extents, fill, tensor.element, node.location)
            )

        return Subscripts(self.parameters, self.indices).cases(affine, element)

    def _key(self, read: syntax.Subscripted, subscript: syntax.Node, kind: Kind) -> ex.Expr:
        value = self.of(subscript, kind)
        if ex.is_float(value.type) and not ex.is_float(self.working):
            raise fractional_subscript(read.name, subscript.location)
        return self._integer(value)

    def _tap(self, node: syntax.Call, kind: Kind) -> ex.Expr:
        if kind == "input":
            raise SureError(
                f"an input cannot tap the variable '{node.name}'", node.location, "use an equation for that"
            )
        if len(node.arguments) != len(self.indices):
            raise SureError(
                f"'{node.name}' takes {len(self.indices)} indices, not {len(node.arguments)}", node.location
            )
        if data := next((p for a in node.arguments for p in syntax.walk(a) if self._is_data(p)), None):
            raise SureError(
                f"an index of '{node.name}' must be affine, and cannot come from data",
                data.location,
                "only a tensor can be looked up: write the variable to one, and read that in a later system",
            )
        return Subscripts(self.parameters, self.indices).cases(
            node.arguments,
            lambda forms: ex.Tap(node.name, forms, node.location, type=self.variables[node.name]),
        )

    def _function(self, node: syntax.Call, kind: Kind) -> ex.Expr:
        name = node.name
        if name not in FUNCTIONS:
            self._refuse_tensor(name, node)
            raise SureError(
                f"'{name}' is neither a variable of this system nor a function",
                node.location,
                suggest(name, self.variables)
                or suggest(name, FUNCTIONS)
                or "give it an equation or an input face",
            )
        check_arguments(node)
        operands = [self.of(argument, kind) for argument in node.arguments]
        if name == "select":
            if (points := self._points(node.arguments[0])) is not None:
                return ex.choose(points, *self._alike(*operands[1:]))
            return ex.apply("select", self._condition(operands[0]), *self._alike(*operands[1:]))
        if name in NARROWINGS:
            return self._promoted(cast(operands[0], name))
        if name in CASTS:
            integer = cast(operands[0], name)
            return self._promoted(integer) if ex.is_float(self.working) or self.working == "i64" else integer
        operands = (
            [cast(o, self.real) for o in operands] if name in REAL_FUNCTIONS else self._alike(*operands)
        )
        if name == "sigmoid":
            one = ex.constant(1, self.real)
            return ex.apply("div", one, ex.apply("add", one, ex.apply("exp", ex.apply("neg", *operands))))
        if name in ex.COMPARISONS:
            return self._truth(ex.apply(name, *operands))
        while len(operands) > 2:
            operands[:2] = [ex.apply(name, *operands[:2])]
        return ex.apply(name, *operands)

    def _points(self, node: syntax.Node) -> Domain | None:
        """Where a comparison of index expressions holds. None for any other condition."""
        if not (isinstance(node, syntax.Binary) and node.operator in COMPARISONS):
            return None
        if not (self._is_linear(node.left) and self._is_linear(node.right)):
            return None
        try:
            left, right = (self.parameters.affine(side, self.indices) for side in (node.left, node.right))
        except SureError:  # Too large for an index, or made of symbolic sizes by more than adding.
            return None
        constraints = [
            compare(left, o, right) for o in (("<", ">") if node.operator == "!=" else (node.operator,))
        ]
        if (left - right).is_constant:
            return Domain(((),) if any(constraint.holds({}) for constraint in constraints) else ())
        return Domain(tuple((constraint,) for constraint in constraints))

    def _truth(self, condition: ex.Expr) -> ex.Expr:
        return ex.apply("select", condition, *self._truth_values())

    def _truth_values(self) -> tuple[ex.Expr, ...]:
        number = Literal if ex.is_float(self.working) else ex.Const
        return number(1, type=self.working), number(0, type=self.working)

    def _condition(self, value: ex.Expr) -> ex.Expr:
        if (
            isinstance(value, ex.Apply)
            and value.op == "select"
            and value.operands[1:] == self._truth_values()
        ):
            return value.operands[0]
        return ex.apply("ne", value, ex.constant(0, value.type))

    def _alike(self, *operands: ex.Expr) -> list[ex.Expr]:
        types = {operand.type for operand in operands}
        common = self.real if any(map(ex.is_float, types)) else "i64" if "i64" in types else "i32"
        return [cast(operand, common) for operand in operands]


def cast(value: ex.Expr, element: str) -> ex.Expr:
    """As `convert`, but an integer constant or an index, which has not wrapped yet, takes the wider type."""
    if value.type in CASTS and element in ("f32", "f64", "i64"):
        if isinstance(value, ex.Const):
            return ex.constant(value.value, element)
        if isinstance(value, ex.IndexValue):
            return ex.IndexValue(value.index, type=element)
    return ex.convert(value, element)


def fractional_subscript(tensor: str, location: Location | None) -> SureError:
    hint = "give its source an integer type, or convert it with i32(...), which rounds toward zero"
    return SureError(f"a subscript of '{tensor}' must be an integer, but this one is a float", location, hint)


def fractional_division(location: Location | None) -> SureError:
    return SureError("'div' and 'mod' take integers, not floats", location, "for floats, write floor(x / y)")
