"""From the syntax of a file in the short form to its one system."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sure_ir.diagnostics import SureError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Domain, fresh_name
from sure_ir.dialects.model import Definition, Function, ShortForm, System, Tensor
from sure_ir.lang import syntax
from sure_ir.lang.declarations import Declarations, check_rank
from sure_ir.lang.expression_parser import COMPARISONS
from sure_ir.lang.integers import keep_integers
from sure_ir.lang.short.values import ShortValues, refuse_data_in
from sure_ir.lang.values import cast


def short_function(
    file: syntax.File, declarations: Declarations, name: str, symbolic: Sequence[str]
) -> Function:
    assert file.short is not None
    system = _Elaborator(file.short, declarations).system()
    inputs, outputs = (tuple(t.name for t in tensors) for tensors in (system.inputs, system.outputs))
    data = {tensor: declarations.data(tensor, system.inputs) for tensor in file.data}
    return Function(name, (replace(system, data=data),), inputs, outputs, tuple(symbolic))


class _Elaborator:
    def __init__(self, block: syntax.ShortBlock, declarations: Declarations) -> None:
        self._block = block
        self._declarations = declarations
        self._parameters = declarations.parameters
        self._inputs = frozenset(header.name for header in block.inputs)
        self._tensors = {h.name: self._tensor(h, h.element) for h in block.inputs + block.outputs}

    def _tensor(self, header: syntax.TensorHeader, element: str | None) -> Tensor:
        if element is None and header.is_internal:
            element = self._declarations.working
            if header.fill and not ex.is_float(element):
                is_whole = ex.holds_integer(element, self._declarations.real_number(header.fill))
                element = element if is_whole else self._declarations.real
        return replace(self._declarations.tensor(replace(header, element=element)), location=header.location)

    def system(self) -> System:
        block, tensors = self._block, self._tensors
        first = min(block.inputs + block.outputs + block.definitions, key=_place).location
        self._widen_locals()
        definitions = tuple(map(self._definition, block.definitions))
        if all(header.is_internal for header in block.outputs):
            raise SureError("the file has no output", first, "declare one, as in output Y[N];")
        local = tuple(tensors[header.name] for header in block.outputs if header.is_internal)
        system = System(
            (),
            self._parameters.live(),
            None,
            inputs=tuple(tensors[header.name] for header in block.inputs),
            outputs=tuple(replace(tensors[h.name], zeroed=True) for h in block.outputs if not h.is_internal),
            definitions=definitions,
            typical=self._parameters.typical(),
            tau=self._declarations.tau(block.taus),
            location=block.definitions[0].location if block.definitions else first,
            short=ShortForm(self._declarations.element, local),
        )
        if not ex.is_float(self._declarations.working):
            return system
        untyped = {header.name for header in block.outputs if header.is_internal and header.element is None}
        return keep_integers(system, self._declarations.real, untyped)

    def _widen_locals(self) -> None:
        """In an integer program, a local without an element takes the widest type that it is given."""
        untyped = {h.name: h for h in self._block.outputs if h.is_internal and h.element is None}
        has_changed = True
        while has_changed:
            has_changed = False
            for definition in self._block.definitions:
                if definition.tensor not in untyped or ex.is_float(self._tensors[definition.tensor].element):
                    continue
                # A fault may come from a type that has yet to widen. One that stays is reported later.
                with suppress(SureError):
                    given = self._values(definition).of(definition.value, "output").type
                    if given not in ("i32", self._tensors[definition.tensor].element):
                        self._tensors[definition.tensor] = self._tensor(untyped[definition.tensor], given)
                        has_changed = True

    def _values(self, definition: syntax.Definition) -> ShortValues:
        indices: list[str] = []
        for subscript in definition.subscripts:
            if isinstance(subscript, syntax.Name) and subscript.text not in self._parameters:
                if subscript.text in indices:
                    other = fresh_name("j", [*indices, *self._parameters])
                    raise SureError(
                        f"the index '{subscript.text}' stands twice on the left",
                        subscript.location,
                        f"write {other} here, and end the definition with: where {other} = {subscript.text}",
                    )
                indices.append(subscript.text)
        return ShortValues.at(self._declarations, tuple(indices), self._tensors, self._inputs)

    def _definition(self, definition: syntax.Definition) -> Definition:
        tensor, values = self._target(definition), self._values(definition)
        subscripts = tuple(self._left_subscript(node, values.indices) for node in definition.subscripts)
        refuse_data_in(definition.where)
        within = Domain.box(subscripts, tensor.extents)
        where = Domain.where(*self._declarations.constraints(definition.where, values.indices, within))
        return Definition(
            "output",
            tensor.name,
            values.indices,
            where,
            cast(values.of(self._with_limit(definition.value, tensor.element), "output"), tensor.element),
            subscripts,
            location=definition.location,
            otherwise=definition.otherwise,
        )

    def _with_limit(self, value: syntax.Node, element: str) -> syntax.Node:
        """An empty extremum is a limit of i32, whose low bits are no limit of a narrower element."""
        if not (
            isinstance(value, syntax.Reduction) and value.operator in ("max", "min") and value.constraints
        ):
            return value
        term = value.term
        held = "i1" if isinstance(term, syntax.Binary) and term.operator in COMPARISONS else None
        if isinstance(term, syntax.Subscripted) and term.name in self._tensors:
            held = self._tensors[term.name].element
        if held != element or element in ex.COMPUTED or ex.is_float(element):
            return value
        limit = syntax.Number(value.location, ex.integer_range(element)[value.operator == "min"])
        return syntax.Call(value.location, value.operator, (value, limit))

    def _target(self, definition: syntax.Definition) -> Tensor:
        name, count = definition.tensor, len(definition.subscripts)
        if name not in self._tensors:
            raise SureError(
                f"no tensor '{name}' is declared",
                definition.location,
                suggest(
                    name, self._tensors.keys() - self._inputs - {d.tensor for d in self._block.definitions}
                )
                or f"declare it{' with its extents' * bool(count)}, as in local {name}{'[N]' * count};",
            )
        if name in self._inputs:
            raise SureError(
                f"'{name}' is an input, so it has no definition",
                definition.location,
                "define an output or a local of another name",
            )
        check_rank(self._tensors[name], count, definition.location)
        return self._tensors[name]

    def _left_subscript(self, node: syntax.Node, indices: tuple[str, ...]) -> Affine:
        if isinstance(node, syntax.Name) and node.text in indices:
            return Affine.of(node.text)
        is_data = any(isinstance(part, syntax.Subscripted | syntax.Reduction) for part in syntax.walk(node))
        if is_data or not all(name in self._parameters for name in syntax.names_in(node)):
            raise SureError(
                "a subscript on the left is a new index or a constant",
                node.location,
                "let each element gather its terms, as in Y[i] = sum(n : select(K[n] == i, X[n], 0))"
                if is_data
                else "move the offset to the right side, as in Y[i] = Y[i-1] where i > 0",
            )
        return self._parameters.affine(node)


def _place(node: syntax.Node) -> tuple[int, int]:
    return node.location.line, node.location.column
