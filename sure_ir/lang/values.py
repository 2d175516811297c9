"""The right sides of equations and faces: names resolved, and types given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from sure_ir.diagnostics import SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Kind, Tensor
from sure_ir.lang import syntax
from sure_ir.lang.parameters import Parameters

OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
REAL_FUNCTIONS = {**dict.fromkeys(("sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sigmoid"), 1), "pow": 2}
FUNCTIONS = {**REAL_FUNCTIONS, **dict.fromkeys((*ex.COMPARISONS, "min", "max"), 2), "abs": 1, "select": 3}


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
    """The type of the program's arithmetic."""
    real: str
    """The type of its fractions: the same, unless that is i32."""

    def float_variables(self, assigned: Iterable[tuple[str, syntax.Node]]) -> set[str]:
        """The variables of an i32 program that are given a float, directly or through one another."""
        if ex.is_float(self.working):
            return set()
        readers: dict[str | None, list[str]] = {}
        for variable, value in assigned:
            for source in self._float_sources(value):
                readers.setdefault(source, []).append(variable)
        floats, pending = set(), readers.pop(None, [])
        while pending:
            floats.add(variable := pending.pop())
            pending += readers.pop(variable, [])
        return floats

    def _float_sources(self, node: syntax.Node) -> Iterator[str | None]:
        """Each variable that makes `node` a float if it is one, and None for what is a float in any case."""
        operands = syntax.operands(node)
        is_float = isinstance(node, syntax.Number) and isinstance(node.value, float)
        if isinstance(node, syntax.Name):
            is_integer = node.text in self.parameters and self.parameters.is_integer(node.text)
            is_float = not is_integer and node.text not in self.indices
        elif isinstance(node, syntax.Subscripted):
            is_float = ex.is_float(self.tensors.get(node.name, "i32"))
        elif isinstance(node, syntax.Binary) and node.operator not in OPERATORS:
            return
        elif isinstance(node, syntax.Call) and node.name in self.variables:
            yield node.name
            return
        elif isinstance(node, syntax.Call):
            is_float = node.name in REAL_FUNCTIONS
            operands = (
                () if node.name in ex.COMPARISONS else operands[1:] if node.name == "select" else operands
            )
        if is_float:
            yield None
        for operand in operands:
            yield from self._float_sources(operand)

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
        if node.operator not in OPERATORS:
            return self._floor_division(node)
        left, right = self._alike(self.of(node.left, kind), self.of(node.right, kind))
        if node.operator == "/" and not ex.is_float(left.type):
            raise SureError(
                "i32 values cannot be divided", node.location, "multiply one side by 1.0 to convert it"
            )
        return ex.apply(OPERATORS[node.operator], left, right)

    def _floor_division(self, node: syntax.Binary) -> ex.Expr:
        for part in syntax.walk(node):
            if isinstance(part, syntax.Subscripted) or (
                isinstance(part, syntax.Call) and part.name in self.variables
            ):
                raise SureError(f"'{node.operator}' takes indices and parameters, not values", part.location)
        return ex.IndexValue(self.parameters.affine(node, self.indices), type=self.working)

    def _refuse_tensor(self, name: str, node: syntax.Node) -> None:
        if name in self.tensors:
            raise SureError(f"'{name}' is a tensor", node.location, "give its subscripts in square brackets")

    def _number(self, value: int | float, node: syntax.Node) -> ex.Expr:
        if isinstance(value, float) or ex.is_float(self.working):
            return ex.constant(value, self.real)
        if not -(2**31) <= value < 2**31:
            raise SureError(f"{value} does not fit in i32", node.location)
        return ex.constant(value, "i32")

    def _negation(self, node: syntax.Negation, kind: Kind) -> ex.Expr:
        if isinstance(node.operand, syntax.Number) and node.operand.value:
            return self._number(-node.operand.value, node)
        operand = self.of(node.operand, kind)
        if isinstance(operand, ex.Const):
            return ex.constant(-operand.value, operand.type)
        return (
            ex.apply("neg", operand)
            if ex.is_float(operand.type)
            else ex.apply("sub", ex.constant(0, "i32"), operand)
        )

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
        if kind == "equation":
            raise SureError(
                f"an equation cannot read the tensor '{node.name}'",
                node.location,
                "bring it in through an input face, and tap the variable that carries it",
            )
        tensor = self.tensor(node)
        subscripts = tuple(self.parameters.affine(subscript, self.indices) for subscript in node.subscripts)
        read = ex.Read(node.name, subscripts, node.location, type=tensor.element)
        return ex.convert(read, self.real) if ex.is_float(tensor.element) else read

    def _tap(self, node: syntax.Call, kind: Kind) -> ex.Expr:
        if kind == "input":
            raise SureError(
                f"an input cannot tap the variable '{node.name}'", node.location, "use an equation for that"
            )
        if len(node.arguments) != len(self.indices):
            raise SureError(
                f"'{node.name}' takes {len(self.indices)} indices, not {len(node.arguments)}", node.location
            )
        indices = tuple(self.parameters.affine(argument, self.indices) for argument in node.arguments)
        return ex.Tap(node.name, indices, node.location, type=self.variables[node.name])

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
        count = len(node.arguments)
        if count != FUNCTIONS[name] and not (name in ("min", "max") and count > 2):
            raise SureError(f"'{name}' takes {FUNCTIONS[name]} argument(s), not {count}", node.location)
        operands = [self.of(argument, kind) for argument in node.arguments]
        if name == "select":
            return ex.apply("select", self._condition(operands[0]), *self._alike(*operands[1:]))
        operands = (
            [cast(o, self.real) for o in operands] if name in REAL_FUNCTIONS else self._alike(*operands)
        )
        if name == "sigmoid":
            one = ex.constant(1, self.real)
            return ex.apply("div", one, ex.apply("add", one, ex.apply("exp", ex.apply("neg", *operands))))
        if name in ex.COMPARISONS:
            return ex.apply("select", ex.apply(name, *operands), *self._truth_values())
        while len(operands) > 2:
            operands[:2] = [ex.apply(name, *operands[:2])]
        return ex.apply(name, *operands)

    def _truth_values(self) -> tuple[ex.Expr, ...]:
        return ex.constant(1, self.working), ex.constant(0, self.working)

    def _condition(self, value: ex.Expr) -> ex.Expr:
        if (
            isinstance(value, ex.Apply)
            and value.op == "select"
            and value.operands[1:] == self._truth_values()
        ):
            return value.operands[0]
        return ex.apply("ne", value, ex.constant(0, value.type))

    def _alike(self, *operands: ex.Expr) -> list[ex.Expr]:
        common = self.real if any(ex.is_float(operand.type) for operand in operands) else "i32"
        return [cast(operand, common) for operand in operands]


def cast(value: ex.Expr, element: str) -> ex.Expr:
    if isinstance(value, ex.Const) and value.type == "i32" and element in ("f32", "f64"):
        return ex.constant(value.value, element)
    return ex.convert(value, element)
