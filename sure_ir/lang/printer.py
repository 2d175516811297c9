"""Systems back to `.sure` text."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.constraints import Comparison, comparisons, spell
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.lang.values import FUNCTIONS, OPERATORS

_SYMBOLS = {name: symbol for symbol, name in OPERATORS.items()}
_SUM, _PRODUCT, _ATOM = range(3)


def print_function(function: Function) -> str:
    """A file that parses back to the same systems. Symbolic sizes are given the value 1."""
    for system in function.systems:
        if system.is_lean:
            raise SureError(
                "the lean form cannot be printed as a .sure file",
                system.location,
                "print before --forward-flows, --prune-slack and --detect-reductions, or use -t mlir",
            )
    return "\n\n".join(filter(None, _Printer(function).paragraphs())) + "\n"


def _number(value: float) -> str:
    if math.isnan(value):
        return "(0/0)"
    return (
        str(int(value))
        if value and abs(value) < 2**31 and value == int(value)
        else repr(value)
        if value or math.copysign(1, value) < 0
        else "0"
    )


def _index(form: Affine) -> str:
    return re.sub(r" ([-+]) ", r"\1", str(form))


def _constraints(constraints: Conjunction, indices: tuple[str, ...]) -> str:
    spelt = comparisons(constraints, indices)
    for comparison, following in zip(spelt, spelt[1:], strict=False):
        if _ends_in_index(comparison, indices) and _ends_in_index(following[::-1], indices):
            # Else `j <= i, k < N` would read as one chain that bounds both i and k.
            left, right = comparison[0], comparison[2]
            assert isinstance(left, Affine) and isinstance(right, Affine)
            comparison[:] = [left - right, comparison[1], Affine()]
    return ", ".join(spell(comparison, _index, "=") for comparison in spelt)


def _ends_in_index(comparison: Comparison, indices: tuple[str, ...]) -> bool:
    last = comparison[-1]
    return len(comparison) == 3 and comparison[1] != "=" and isinstance(last, Affine) and last.name in indices


def _conjunction(domain: Domain) -> Conjunction:
    return domain.pieces[0] if domain.pieces else (Constraint(Affine.of(-1)),)


class _Printer:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._order: list[str] = []
        self._element = self._program_type()

    def _program_type(self) -> str:
        bodies = [d.body for system in self._function.systems for d in system.definitions]
        used = {n.type for n in ex.walk(*bodies) if isinstance(n, ex.Tap | ex.Const | ex.IndexValue)}
        used |= {ds[0].body.type for system in self._function.systems for ds in system.variables.values()}
        elements = [tensor.element for tensor in self._function.tensors.values()]
        if "i32" in used or (not used and set(elements) == {"i32"}):
            return "i32"
        used |= {
            node.type for node in ex.walk(*bodies) if isinstance(node, ex.Apply) and node.op != "convert"
        }
        working = "f64" if "f64" in used else "f32" if "f32" in used else None
        working = working or (
            "f64" if any(n.type == "f64" and not isinstance(n, ex.Read) for n in ex.walk(*bodies)) else None
        )
        floats = [e for e in elements if ex.is_float(e) and working in (None, ex.computed_as(e))]
        return floats[0] if floats else working or "f64"

    def paragraphs(self) -> Iterator[str]:
        function = self._function
        yield "" if self._element == "f64" else f"type {self._element};"
        parameters: dict[str, int | None] = {}
        for system in function.systems:
            for name, value in system.parameters.items():
                if parameters.setdefault(name, value) != value:
                    raise SureError(
                        f"the systems give '{name}' different values, which a .sure file cannot",
                        system.location,
                    )
        yield " ".join(f"{name} = {1 if value is None else value};" for name, value in parameters.items())
        names = [system.name for system in function.systems]
        for position, system in enumerate(function.systems):
            unique = len(names) == 1 or (None not in names and len(set(names)) == len(names))
            yield from self._system(
                system, system.name if unique else f"{system.name or 'part'}{position + 1}"
            )
        order = (
            [name for name in self._order if name in function.inputs],
            [n for n in self._order if n in function.outputs],
        )
        if order != (list(function.inputs), list(function.outputs)):
            raise SureError(
                "a .sure file cannot declare these tensors in the order of the function's arguments",
                function.systems[0].location,
            )
        yield "\n".join(self._data(name, values) for name, values in function.data.items())

    def _data(self, name: str, values: tuple[float, ...]) -> str:
        if len(values) == 1:
            return f"data {name} = {_number(values[0])};"
        start = f"data {name} = {{ "
        listed = ", ".join(map(_number, values)) + " };"
        return textwrap.fill(
            listed, 100, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False
        )

    def _system(self, system: System, name: str | None) -> Iterator[str]:
        assert system.domain is not None
        indices = ",".join(system.indices)
        lines = [f"system {name + ' ' if name else ''}{self._points(system, _conjunction(system.domain))} {{"]
        for equation in system.of_kind("equation"):
            restriction = _constraints(_conjunction(equation.domain), system.indices)
            left = f"{equation.target}({indices}{' | ' + restriction if restriction else ''})"
            lines.append(f"    {left} = {self._value(equation, system)};")
        yield "\n".join([*lines, "}"])
        yield "\n".join(self._inputs(system))
        yield "\n".join(self._outputs(system))
        yield "" if system.tau is None else f"tau = {list(system.tau)};"

    def _points(self, system: System, constraints: Conjunction) -> str:
        return f"(({','.join(system.indices)}) | {_constraints(constraints, system.indices) or '0 <= 0'})"

    def _inputs(self, system: System) -> Iterator[str]:
        """Each face declares the next input that it needs. An empty region declares any before that."""
        waiting = [n for n in self._function.inputs if n in system.tensors and n not in self._order]
        for face in system.of_kind("input"):
            needed = [
                position
                for position, name in enumerate(waiting)
                if name in {r.source for r in ex.reads(face.body)}
            ]
            declared, waiting = waiting[: max(needed, default=-1) + 1], waiting[max(needed, default=-1) + 1 :]
            yield from (self._declaration(system, name) for name in declared[:-1])
            header = self._header(system.tensors[declared[-1]]) if declared else ""
            yield self._face(system, face, header, f"{face.target}({','.join(system.indices)})")
        yield from (self._declaration(system, name) for name in waiting)

    def _declaration(self, system: System, name: str) -> str:
        variable = next(iter(system.variables), "unused")
        indices = ",".join(system.indices)
        return f"input {self._header(system.tensors[name])}region (({indices}) | 1 <= 0) : {variable}({indices}) = 0;"

    def _outputs(self, system: System) -> Iterator[str]:
        for tensor in system.outputs:
            faces = [face for face in system.of_kind("output") if face.target == tensor.name]
            read_back = any(
                read.source == tensor.name for read in ex.reads(*(d.body for d in system.definitions))
            )
            if tensor.name in self._order or not tensor.zeroed or read_back or not faces:
                raise SureError(
                    f"'{tensor.name}' is updated in place, which a .sure file cannot say",
                    system.location,
                    "use -t mlir",
                )
            for position, face in enumerate(faces):
                header = "" if position else self._header(tensor)
                yield self._face(system, face, header, tensor.name + self._brackets(face.subscripts))

    def _brackets(self, forms: tuple[Affine, ...]) -> str:
        """The language has no tensor of rank 0, so that has one element."""
        return "".join(f"[{_index(form)}]" for form in forms) or "[0]"

    def _header(self, tensor: Tensor) -> str:
        self._order.append(tensor.name)
        words = [] if tensor.name in self._function.inputs + self._function.outputs else ["internal"]
        words += [] if tensor.element == self._element else [tensor.element]
        words.append(tensor.name + self._brackets(tensor.extents or (Affine.of(1),)))
        words += [] if tensor.fill is None else ["fill", _number(tensor.fill)]
        return " ".join(words) + " "

    def _face(self, system: System, face: Definition, header: str, left: str) -> str:
        constraints = _conjunction(face.domain)
        if face.plane:
            # A face has one equality as written, so any other goes as two bounds.
            constraints = (*(Constraint(side) for c in constraints for side in c.inequalities()), face.plane)
        start = f"{face.kind} {header}{'' if face.plane else 'region '}{self._points(system, constraints)}"
        end = f": {left} = {self._value(face, system)};"
        return start + (" " if len(start) + len(end) < 110 else "\n    ") + end

    def _value(self, definition: Definition, system: System) -> str:
        spelt: dict[ex.Expr, tuple[str, int]] = {}
        for node in ex.walk(definition.body):
            if isinstance(node, ex.Apply) and node.op in FUNCTIONS and node.op in system.variables:
                raise SureError(
                    f"the variable '{node.op}' hides the function of that name", definition.location
                )
            if (
                isinstance(node, ex.Apply)
                and node.op == "convert"
                and not self._is_implicit(node, definition)
            ):
                raise SureError(
                    f"a .sure file cannot say this conversion to {node.type}",
                    definition.location,
                    "use -t mlir",
                )
            spelt[node] = self._node(node, [spelt[child] for child in node.children])
        return spelt[definition.body][0]

    def _is_implicit(self, conversion: ex.Apply, definition: Definition) -> bool:
        """The language converts on reading a tensor, on writing one, and from i32 to a float."""
        written = definition.body if definition.is_output else None
        while isinstance(written, ex.Apply) and written.op == "convert":
            if written == conversion:
                return True
            written = written.operands[0]
        source: ex.Expr = conversion
        while isinstance(source, ex.Apply) and source.op == "convert":
            source = source.operands[0]
        return (isinstance(source, ex.Read) or source.type == "i32") and conversion.type in ("f32", "f64")

    def _node(self, node: ex.Expr, operands: list[tuple[str, int]]) -> tuple[str, int]:
        def operand(position: int, least: int) -> str:
            text, binding = operands[position]
            return text if binding >= least else f"({text})"

        if isinstance(node, ex.Const):
            is_marked = self._element == "i32" and ex.is_float(node.type) and math.isfinite(node.value)
            return repr(node.value) if is_marked else _number(node.value), _ATOM
        if isinstance(node, ex.IndexValue):
            # `div 1` keeps the arithmetic in integers.
            return (node.index.name, _ATOM) if node.index.name else (f"({_index(node.index)}) div 1", _SUM)
        if isinstance(node, ex.Access):
            return (
                str(node) if isinstance(node, ex.Tap) else node.source + self._brackets(node.indices)
            ), _ATOM
        assert isinstance(node, ex.Apply)
        if node.op == "convert":
            is_widened = node.operands[0].type == "i32" and self._element == "i32"
            return (f"1.0 * {operand(0, _ATOM)}", _PRODUCT) if is_widened else operands[0]
        if node.op == "neg":
            return "-" + operand(0, _ATOM), _ATOM
        if node.op in _SYMBOLS:
            level = _SUM if node.op in ("add", "sub") else _PRODUCT
            return f"{operand(0, level)} {_SYMBOLS[node.op]} {operand(1, level + 1)}", level
        if node.op == "select" and [text for text, _ in operands[1:]] == ["1", "0"]:
            return operands[0]
        if node.op == "ne" and operands[1][0] == "0":
            # Only ever a condition, and a value is its own test.
            return f"select({operands[0][0]}, 1, 0)", _ATOM
        return f"{node.op}({', '.join(text for text, _ in operands)})", _ATOM
