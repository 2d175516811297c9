"""From the syntax of a file to its systems."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sure_ir import limits
from sure_ir.diagnostics import Source, SureError, UsageError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Constraint, Domain
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.lang import syntax
from sure_ir.lang.declarations import Declarations, check_rank, named_twice
from sure_ir.lang.integers import keep_integers
from sure_ir.lang.lexer import ELEMENTS
from sure_ir.lang.parameters import Parameters
from sure_ir.lang.parser import parse_file
from sure_ir.lang.short.elaborate import short_function
from sure_ir.lang.values import Values, cast
from sure_ir.lang.variable_types import variable_types


def elaborate(
    source: Source,
    name: str,
    params: Mapping[str, float] | None = None,
    dtype: str | None = None,
    symbolic: Sequence[str] = (),
) -> Function:
    """Parse `source` and resolve its names. The checks on sets are in `sure_ir.analysis.checks`."""
    if dtype is not None and dtype not in ELEMENTS:
        raise UsageError(f"unknown element type {dtype!r}", hint="use one of " + ", ".join(ELEMENTS))
    limits.allow_deep_expressions()
    file = parse_file(source)
    _check_size(file)
    symbolic = tuple(dict.fromkeys(symbolic))
    parameters = Parameters(file.parameters, params or {}, symbolic)
    while True:
        # A parameter is frozen everywhere or nowhere, so start again whenever another one is.
        frozen = len(parameters.frozen)
        declarations = Declarations(file, parameters, dtype or file.element or "f64")
        if file.short is None:
            function = _Elaborator(file, declarations).function(name, symbolic)
        else:
            function = short_function(file, declarations, name, symbolic)
        if len(parameters.frozen) == frozen:
            return replace(
                function, systems=tuple(map(_unwrapped, function.systems)), keeps_parameters=not frozen
            )


def _unwrapped(system: System) -> System:
    if not any(ex.wraps(definition.body) for definition in system.definitions):
        return system
    from sure_ir.analysis.remainders import with_affine_remainders

    return with_affine_remainders(system)


def _check_size(file: syntax.File) -> None:
    count = 0
    for block in file.systems:
        count += len(block.equations) + len(block.members)
        if count > limits.DEFINITIONS:
            raise SureError(
                f"a file may hold at most {limits.DEFINITIONS} equations and faces", block.location
            )


@dataclass(frozen=True)
class _Declared:
    tensor: Tensor
    header: syntax.TensorHeader
    writer: syntax.SystemBlock | None
    """None for an input."""


class _Elaborator:
    def __init__(self, file: syntax.File, declarations: Declarations) -> None:
        self._file = file
        self._declarations = declarations
        self._parameters = declarations.parameters
        self._working, self._real = declarations.working, declarations.real
        self._tensors: dict[str, _Declared] = {}

    def function(self, name: str, symbolic: tuple[str, ...]) -> Function:
        seen: set[str | None] = set()
        for block in self._file.systems:
            if block.name in seen or (block.name is None and len(self._file.systems) > 1):
                raise SureError(
                    f"the system '{block.name}' is declared twice"
                    if block.name
                    else "a file with several systems must name each",
                    block.location,
                    "write system NAME ((i,j) | ...) { ... }",
                )
            seen.add(block.name)
        systems = [self._system(block) for block in self._file.systems]
        inputs = tuple(n for n, declared in self._tensors.items() if declared.writer is None)
        outputs = tuple(
            n for n, d in self._tensors.items() if d.writer is not None and not d.header.is_internal
        )
        tensors = [self._tensors[name].tensor for name in inputs]
        for tensor in self._file.data:
            values = self._declarations.data(tensor, tensors)
            position = next(p for p, system in enumerate(systems) if tensor in system.tensors)
            systems[position] = replace(systems[position], data={**systems[position].data, tensor: values})
        return Function(name, tuple(systems), inputs, outputs, symbolic)

    def _system(self, block: syntax.SystemBlock) -> System:
        indices = tuple(index.text for index in block.points.indices)
        for position, index in enumerate(block.points.indices):
            if index.text in self._parameters or index.text in indices[:position]:
                raise SureError(f"the name '{index.text}' is declared twice", index.location)
        faces = [member for member in block.members if isinstance(member, syntax.Face)]
        variables = {equation.variable: self._working for equation in block.equations}
        used = set()
        for member in block.members:
            face = member if isinstance(member, syntax.Face) else None
            if face and face.is_input and isinstance(face.target, syntax.Call):
                variables[face.target.name] = self._working
            if isinstance(header := face.header if face else member, syntax.TensorHeader):
                self._declare(header, block if face and not face.is_input else None)
                used.add(header.name)
        for header in (each.header for each in self._tensors.values()):
            if not header.extents and header.name in indices:
                raise named_twice(header)

        def tensor(node: syntax.Subscripted, is_in_face: bool = True) -> Tensor:
            used.add(node.name)
            return self._readable(node, block, is_in_face)

        elements = {name: declared.tensor.element for name, declared in self._tensors.items()}
        values = Values(self._parameters, indices, variables, elements, tensor, self._working, self._real)
        assigned = [(equation.variable, equation.value) for equation in block.equations]
        assigned += [
            (f.target.name, f.value) for f in faces if f.is_input and isinstance(f.target, syntax.Call)
        ]
        if not ex.is_float(self._working):
            variables.update(variable_types(values, assigned))
        domain = Domain.where(*self._declarations.constraints(block.points.constraints, indices))
        in_equations = replace(values, tensor=partial(tensor, is_in_face=False))
        definitions = [self._equation(equation, in_equations, domain) for equation in block.equations]
        definitions += [self._face(face, block, values) for face in faces]
        declared = [d for name, d in self._tensors.items() if name in used]
        system = System(
            indices,
            self._parameters.live(),
            domain,
            inputs=tuple(d.tensor for d in declared if d.writer is not block),
            outputs=tuple(replace(d.tensor, zeroed=True) for d in declared if d.writer is block),
            definitions=tuple(
                sorted(definitions, key=lambda d: ("input", "equation", "output").index(d.kind))
            ),
            name=block.name,
            typical=self._parameters.typical(),
            tau=self._declarations.tau([m for m in block.members if isinstance(m, syntax.Tau)], len(indices)),
            location=block.location,
        )
        return keep_integers(system, self._real) if ex.is_float(self._working) else system

    def _declare(self, header: syntax.TensorHeader, writer: syntax.SystemBlock | None) -> None:
        if header.name in self._tensors:
            raise SureError(
                f"the tensor '{header.name}' is declared twice",
                header.location,
                "a further face of the same tensor leaves out the name and the extents",
            )
        self._tensors[header.name] = _Declared(self._declarations.tensor(header), header, writer)

    def _declared(self, node: syntax.Subscripted, is_in_face: bool = True) -> _Declared:
        declared = self._tensors.get(node.name)
        if declared is None:
            raise SureError(
                f"no tensor '{node.name}' is declared", node.location, suggest(node.name, self._tensors)
            )
        here, there = node.location, declared.header.location
        if is_in_face and (here.line, here.column) < (there.line, there.column):
            raise SureError(f"'{node.name}' is used before its declaration on line {there.line}", here)
        check_rank(declared.tensor, len(node.subscripts), here)
        return declared

    def _readable(self, node: syntax.Subscripted, block: syntax.SystemBlock, is_in_face: bool) -> Tensor:
        declared = self._declared(node, is_in_face)
        if declared.writer is block:
            raise SureError(
                f"'{node.name}' is an output of this system, so only a later one can read it", node.location
            )
        return declared.tensor

    def _check_index_list(
        self, written: Sequence[syntax.Node], indices: tuple[str, ...], what: str, at: syntax.Node
    ) -> None:
        if [node.text if isinstance(node, syntax.Name) else None for node in written] != list(indices):
            raise SureError(f"{what} must be the system's own index list, ({','.join(indices)})", at.location)

    def _equation(self, equation: syntax.Equation, values: Values, domain: Domain) -> Definition:
        self._check_index_list(equation.indices, values.indices, "the left side", equation)
        restriction = Domain.where(
            *self._declarations.constraints(equation.restriction, values.indices, domain)
        )
        body = cast(values.of(equation.value, "equation"), values.variables[equation.variable])
        return Definition(
            "equation", equation.variable, values.indices, restriction, body, location=equation.location
        )

    def _face(self, face: syntax.Face, block: syntax.SystemBlock, values: Values) -> Definition:
        indices, target = values.indices, face.target
        self._check_index_list(face.points.indices, indices, "the indices of a face", face.points)
        constraints = self._declarations.constraints(face.points.constraints, indices)
        plane = None if face.is_region else self._plane(face, constraints, indices)
        domain = Domain.where(*(c for c in constraints if c is not plane))
        if face.is_input:
            if not isinstance(target, syntax.Call):
                raise SureError(
                    f"an input sets a variable, as in x({','.join(indices)}) = ...", target.location
                )
            self._check_index_list(target.arguments, indices, "the left side", target)
            body = cast(values.of(face.value, "input"), values.variables[target.name])
            return Definition(
                "input", target.name, indices, domain, body, plane=plane, location=face.location
            )
        if not isinstance(target, syntax.Subscripted):
            raise SureError("an output sets an element of a tensor, as in Y[i] = ...", target.location)
        if face.header and face.header.name != target.name:
            raise SureError(
                f"this output declares '{face.header.name}' but writes '{target.name}'", target.location
            )
        declared = self._declared(target)
        if declared.writer is not block:
            raise SureError(f"'{target.name}' is not an output of this system", target.location)
        subscripts = tuple(self._parameters.affine(subscript, indices) for subscript in target.subscripts)
        body = cast(values.of(face.value, "output"), declared.tensor.element)
        return Definition(
            "output", target.name, indices, domain, body, subscripts, plane, location=face.location
        )

    def _plane(
        self, face: syntax.Face, constraints: list[Constraint], indices: tuple[str, ...]
    ) -> Constraint:
        equalities = [written for written in face.points.constraints if written.operator in ("=", "==")]
        planes = list(zip((c for c in constraints if c.is_equality), equalities, strict=True))
        if not planes:
            raise SureError(
                "this face has no equality, so it lies in no plane",
                face.points.location,
                f"pin one index, as in {indices[-1]} = -1, or write 'region' before the points",
            )
        if len(planes) > 1:
            raise SureError(
                f"a face has exactly one equality, but this one has {len(planes)}",
                planes[1][1].location,
                "write the others as bounds, as in 0 <= k < 1",
            )
        plane, written = planes[0]
        if plane.value.names.isdisjoint(indices) or any(map(plane.value.divides, indices)):
            raise SureError(
                "the equality of a face must be a plane: linear, and in at least one index", written.location
            )
        return plane
