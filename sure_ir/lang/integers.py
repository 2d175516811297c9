"""Keeps the integers of a system whose type is a float out of floats that would round them.

Such a system is first built wholly in floats. This then moves to an integer type each value that is whole by
construction, where it reaches an integer or where the float might not hold it. A value that could outgrow
64 bits never wraps on its way to a float: it stays one.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sure_ir import limits
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.lang.values import Literal, fractional_division, fractional_subscript
from sure_ir.lang.whole_numbers import ARITHMETIC, EXACT_UP_TO, Wholes, exact_operands, operation_of


def keep_integers(system: System, real: str, untyped: Collection[str] = ()) -> System:
    """`real` is the type of every variable so far, and of the `untyped` locals of the short form."""
    locals_ = system.short.locals if system.short else ()

    def is_variable(node: ex.Expr) -> bool:
        return isinstance(node, ex.Tap) or (isinstance(node, ex.Read) and node.source in untyped)

    def is_kept(definition: Definition) -> bool:
        return not definition.is_output or definition.target in untyped

    bodies: dict[str, list[ex.Expr]] = {t.name: _fill_of(t) for t in locals_ if t.name in untyped}
    for definition in filter(is_kept, system.definitions):
        bodies.setdefault(definition.target, []).append(definition.body)
    wholes = Wholes(system, bodies, is_variable)
    for definition in system.definitions:
        _check_integer_operands(definition, wholes)
    retyper = _Retyper(wholes, real)
    types = retyper.infer(bodies, [d.body for d in system.definitions if not is_kept(d)])
    definitions = tuple(
        replace(d, body=retyper.value(d.body, types[d.target] if is_kept(d) else d.body.type))
        for d in system.definitions
    )
    retyped = tuple(replace(tensor, element=types.get(tensor.name, tensor.element)) for tensor in locals_)
    return replace(
        system, definitions=definitions, short=system.short and replace(system.short, locals=retyped)
    )


def _fill_of(tensor: Tensor) -> list[ex.Expr]:
    if tensor.fill is None:
        return []
    is_integer = ex.holds_integer("i64", tensor.fill)
    return [
        Literal(int(tensor.fill), type=tensor.element)
        if is_integer
        else ex.Const(tensor.fill, type=tensor.element)
    ]


def _check_integer_operands(definition: Definition, wholes: Wholes) -> None:
    def is_fractional(integer: ex.Expr) -> bool:
        is_converted = isinstance(integer, ex.Apply) and integer.op == "convert"
        return is_converted and wholes.of(integer.children[0]) is None

    for node in ex.walk(definition.body):
        if isinstance(node, ex.Lookup) and is_fractional(node.key):
            read = node.reads[0]
            raise fractional_subscript(read.source, read.location)
        if (
            isinstance(node, ex.Apply)
            and node.op in ex.INTEGER_DIVISIONS
            and any(map(is_fractional, node.operands))
        ):
            raise fractional_division(definition.location)


class _Retyper:
    """Asking for a value as an i32 asks only for its low 32 bits."""

    def __init__(self, wholes: Wholes, real: str) -> None:
        self._wholes, self._real = wholes, real
        self._types: dict[str, str] = {}
        self._asked: dict[str, set[str]] = {}
        self._pending: list[str] = []
        self._built: dict[tuple[ex.Expr, str], ex.Expr] = {}

    def infer(self, bodies: Mapping[str, list[ex.Expr]], outputs: Sequence[ex.Expr]) -> dict[str, str]:
        """The type of each variable, from the types in which it is asked for, starting at the outputs."""
        for body in outputs:
            self.value(body, body.type)
        unused = iter(bodies)
        while self._pending or (name := next(unused, None)):
            if self._pending:
                name = self._pending.pop()
            elif name in self._types:
                continue
            assert name is not None
            for body in bodies[name]:
                self.value(body, self._types.setdefault(name, self._real))
        self._built.clear()
        return self._types

    def _ask(self, name: str, wanted: str) -> str:
        asked, whole = self._asked.setdefault(name, set()), self._wholes.variables[name]
        asked.add(wanted)
        if whole is None or asked == {self._real}:
            element = self._real
        elif whole.has_float:
            element = "f64" if whole.varies else self._real
        elif all(map(ex.is_float, asked)):
            element = "f64"
        elif asked == {"i32"} or whole.holder == "i32":
            element = "i32"
        else:
            element = whole.holder if any(map(ex.is_float, asked)) else "i64"
        if self._types.get(name) != element:
            self._types[name] = element
            self._pending.append(name)
        return element

    def value(self, node: ex.Expr, wanted: str) -> ex.Expr:
        if (node, wanted) not in self._built:
            self._built[node, wanted] = _converted(self._build(node, wanted), wanted)
        return self._built[node, wanted]

    def _factor(self, node: ex.Expr, real: str) -> ex.Expr:
        """A product is all integers or all floats. A mixture could give a zero the sign that neither does."""
        if isinstance(node, ex.Apply) and node.op == "mul" and self._wholes.of(node):
            return ex.apply("mul", *(self._factor(operand, real) for operand in node.operands))
        return self.value(node, real)

    def _build(self, node: ex.Expr, wanted: str) -> ex.Expr:
        if isinstance(node, ex.Access) and self._wholes.is_variable(node):
            return replace(node, type=self._ask(node.source, wanted))
        if isinstance(node, ex.Apply) and node.op == "convert":
            return self._conversion(node)
        if isinstance(node, ex.Apply) and node.op in ex.COMPARISONS:
            return self._comparison(node)
        element = self._computed_in(node, wanted)
        if isinstance(node, ex.Const):
            return ex.constant(node.value, element)
        if isinstance(node, ex.IndexValue):
            return replace(node, type=element)
        if isinstance(node, ex.Reduction) and node.operator.startswith("arg"):
            return replace(node, term=self.value(node.term, self._compared_in(node.term, node.term)))
        if operation_of(node) == "mul" and ex.is_float(element) and self._wholes.of(node):
            return self._factor(node, element)
        arms = exact_operands(node)
        others = node.children[: len(node.children) - len(arms)]
        children = (*(self.value(c, c.type) for c in others), *(self.value(arm, element) for arm in arms))
        if isinstance(node, ex.Apply):
            return _applied(node.op, children)
        rebuilt = replace(node, type=element).with_children(children) if children else node
        if isinstance(node, ex.Reduction) and (element, wanted) == ("i64", "i32"):
            # An empty reduction gives the extreme i64, whose low bits are not those of the extreme i32.
            wide, narrow = (
                ex.constant(ex.integer_range(e)[node.operator == "min"], element) for e in (element, wanted)
            )
            return ex.apply("select", ex.apply("eq", rebuilt, wide), narrow, rebuilt)
        return rebuilt

    def _computed_in(self, node: ex.Expr, wanted: str) -> str:
        whole = self._wholes.of(node)
        if whole is None or not ex.is_float(node.type):
            return node.type
        op = operation_of(node)
        if whole.has_float:
            return "f64" if wanted != self._real and (whole.varies or wanted == "f64") else self._real
        if not ex.is_float(wanted):
            # The low bits of an extremum depend on the high bits of its operands.
            return whole.holder if op in ("min", "max", "abs") else wanted
        # Rounding commutes with a choice, so only arithmetic can lose more than it must.
        # One operation on numbers that the float holds rounds only its result.
        parts = node.operands if isinstance(node, ex.Apply) else (node,)
        bound = max((self._wholes.of(part) or whole).bound for part in parts)
        is_rounded = op in ARITHMETIC and whole.varies and bound > EXACT_UP_TO[wanted]
        return whole.holder if is_rounded and whole.holder != "f64" else wanted

    def _conversion(self, node: ex.Apply) -> ex.Expr:
        (operand,) = node.operands
        element, whole = operand.type, self._wholes.of(operand)
        if not ex.is_float(element) and node.type == self._real:
            return self.value(operand, element)
        if ex.is_float(element) and not ex.is_float(node.type) and whole:
            element = ex.computed_as(node.type) if not whole.has_float else "f64" if whole.varies else element
        elif node.type == "f64" and whole and whole.varies:
            element = "f64"
        return ex.convert(self.value(operand, element), node.type)

    def _comparison(self, node: ex.Apply) -> ex.Expr:
        element = self._compared_in(*node.operands)
        left, right = (self.value(operand, element) for operand in node.operands)
        if not ex.is_float(element) and (difference := _affine("sub", left, right)) is not None:
            left, right = ex.IndexValue(difference, type=self._real), ex.constant(0, self._real)
        return ex.apply(node.op, left, right)

    def _compared_in(self, left: ex.Expr, right: ex.Expr) -> str:
        """A number that the float holds compares alike with another and with that one's rounding."""
        first, second = self._wholes.of(left), self._wholes.of(right)
        if (
            not (first and second and ex.is_float(left.type))
            or min(first.bound, second.bound) < EXACT_UP_TO[left.type]
        ):
            return left.type
        both = first | second
        return both.holder if both.varies and (both.holder != "f64" or both.has_float) else left.type


def _converted(value: ex.Expr, element: str) -> ex.Expr:
    if isinstance(value, ex.IndexValue) and not ex.is_float(value.type) and element in ex.COMPUTED:
        return replace(value, type=element)
    return ex.convert(value, element)


def _applied(op: str, operands: tuple[ex.Expr, ...]) -> ex.Expr:
    element = operands[-1].type
    if op == "neg" and isinstance(number := operands[0], ex.Const):
        return ex.constant(-number.value, element)
    if ex.is_float(element):
        return ex.apply(op, *operands)
    if op == "neg":
        op, operands = "sub", (ex.constant(0, element), *operands)
    form = _affine(op, *operands) if op in ARITHMETIC else None
    return ex.apply(op, *operands) if form is None else ex.IndexValue(form, type=element)


def _affine(op: str, *operands: ex.Expr) -> Affine | None:
    """Arithmetic on indices as one index expression, which back ends without integers can compute too."""
    forms = [
        o.index if isinstance(o, ex.IndexValue) else Affine.of(int(o.value))
        for o in operands
        if isinstance(o, ex.IndexValue | ex.Const)
    ]
    if len(forms) < 2 or all(form.is_constant for form in forms):
        return None
    left, right = forms
    if op == "mul" and not (left.is_constant or right.is_constant):
        return None
    product = left * right.constant if right.is_constant else right * left.constant
    form = left + right if op == "add" else left - right if op == "sub" else product
    return form if form.peak(dict.fromkeys(form.names, limits.MAGNITUDE)) <= limits.INDEX_VALUE else None
