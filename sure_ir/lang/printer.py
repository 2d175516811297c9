"""Systems back to `.sure` text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.lang import spelling
from sure_ir.lang.program_type import in_fitting_type
from sure_ir.lang.short.printer import short_paragraphs


def print_function(function: Function) -> str:
    """A file that parses back to the same systems. A symbolic size is given its typical value, or 1."""
    for system in function.systems:
        if system.is_lean:
            raise SureError(
                "the lean form of several systems cannot be printed as a .sure file",
                system.location,
                "print before --forward-flows, --prune-slack and --detect-reductions, or use -t mlir",
            )
        if system.is_short and not _stands_alone(system, function):
            raise SureError(
                "a .sure file in the short form holds one system, whose tensors are the function's arguments",
                system.location,
                "use -t mlir",
            )

    def text_in(typing: spelling.Typing) -> str:
        return "\n\n".join(filter(None, _Printer(function, typing).paragraphs())) + "\n"

    return in_fitting_type(function, text_in)


def _stands_alone(system: System, function: Function) -> bool:
    names = [tuple(tensor.name for tensor in tensors) for tensors in (system.inputs, system.outputs)]
    return len(function.systems) == 1 and names == [function.inputs, function.outputs]


def _conjunction(domain: Domain) -> Conjunction:
    return domain.pieces[0] if domain.pieces else (Constraint(Affine.of(-1)),)


class _Printer:
    def __init__(self, function: Function, typing: spelling.Typing) -> None:
        self._function = function
        self._order: list[str] = []
        self._typing = typing

    def paragraphs(self) -> Iterator[str]:
        function = self._function
        yield "" if self._typing.element == "f64" else f"type {spelling.word(self._typing.element)};"
        parameters: dict[str, int | None] = {}
        for system in function.systems:
            for name, value in system.parameters.items():
                if parameters.setdefault(name, value) != value:
                    raise SureError(
                        f"the systems give '{name}' different values, which a .sure file cannot",
                        system.location,
                    )
        typical = {name: size for system in function.systems for name, size in system.typical.items()}
        yield " ".join(f"{n} = {typical.get(n, 1) if v is None else v};" for n, v in parameters.items())
        yield from (
            short_paragraphs(function.systems[0], self._typing)
            if function.systems[0].is_short
            else self._systems()
        )
        yield "\n".join(self._data(name, values) for name, values in function.data.items())

    def _systems(self) -> Iterator[str]:
        function = self._function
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

    def _number(self, value: float) -> str:
        return spelling.number(value, *self._function.systems)

    def _data(self, name: str, values: tuple[float, ...]) -> str:
        if len(values) == 1:
            return f"data {name} = {self._number(values[0])};"
        start = f"data {name} = {{ "
        listed = ", ".join(map(self._number, values)) + " };"
        return textwrap.fill(
            listed, 100, initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False
        )

    def _system(self, system: System, name: str | None) -> Iterator[str]:
        assert system.domain is not None
        indices = ",".join(system.indices)
        lines = [f"system {name + ' ' if name else ''}{self._points(system, _conjunction(system.domain))} {{"]
        for equation in system.of_kind("equation"):
            restriction = spelling.constraints(_conjunction(equation.domain), system.indices)
            left = f"{equation.target}({indices}{' | ' + restriction if restriction else ''})"
            lines.append(f"    {left} = {spelling.value(equation, system, self._typing)};")
        yield "\n".join([*lines, "}"])
        yield "\n".join(self._inputs(system))
        yield "\n".join(self._outputs(system))
        yield "" if system.tau is None else f"tau = {list(system.tau)};"

    def _points(self, system: System, constraints: Conjunction) -> str:
        spelt = spelling.constraints(constraints, system.indices) or "0 <= 0"
        return f"(({','.join(system.indices)}) | {spelt})"

    def _inputs(self, system: System) -> Iterator[str]:
        """Each face declares the next input that it needs. Any before that are declared alone."""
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
        header = self._header(system.tensors[name])
        return f"input {header.rstrip()};"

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
                yield self._face(system, face, header, tensor.name + spelling.brackets(face.subscripts))

    def _header(self, tensor: Tensor) -> str:
        self._order.append(tensor.name)
        words = [] if tensor.name in self._function.inputs + self._function.outputs else ["internal"]
        words += [] if tensor.element == self._typing.element else [spelling.word(tensor.element)]
        words.append(tensor.name + spelling.brackets(tensor.extents))
        words += [] if tensor.fill is None else ["fill", self._number(tensor.fill)]
        return " ".join(words) + " "

    def _face(self, system: System, face: Definition, header: str, left: str) -> str:
        constraints = _conjunction(face.domain)
        if face.plane:
            # A face has one equality as written, so any other goes as two bounds.
            constraints = (*(Constraint(side) for c in constraints for side in c.inequalities()), face.plane)
        start = f"{face.kind} {header}{'' if face.plane else 'region '}{self._points(system, constraints)}"
        end = f": {left} = {spelling.value(face, system, self._typing)};"
        return start + (" " if len(start) + len(end) < 110 else "\n    ") + end
