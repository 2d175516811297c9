"""A system in the short form back to `.sure` text."""

from __future__ import annotations

from collections.abc import Iterator

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import Definition, System, Tensor
from sure_ir.lang import spelling
from sure_ir.lang.short.bounds import LOWER, UPPER, sides_bounded


def short_paragraphs(system: System, typing: spelling.Typing) -> Iterator[str]:
    """The declarations, the definitions and the `tau`."""
    assert system.short is not None
    element = typing.element
    roles = (
        ("input ", system.inputs, element),
        ("local ", system.short.locals, ex.computed_as(element)),
        ("output", system.outputs, element),
    )
    yield "\n".join(
        f"{role} {', '.join(_declaration(system, tensor, usual) for tensor in tensors)};"
        for role, tensors, usual in roles
        if tensors
    )
    yield "\n".join(_definition(system, definition, typing) for definition in system.definitions)
    yield "" if system.tau is None else f"tau = {list(system.tau)};"


def _element(name: str, subscripts: tuple[Affine, ...]) -> str:
    return name + spelling.brackets(subscripts)


def _declaration(system: System, tensor: Tensor, usual: str) -> str:
    words = [] if tensor.element == usual else [spelling.word(tensor.element)]
    words.append(_element(tensor.name, tensor.extents))
    words += [] if tensor.fill is None else ["fill", spelling.number(tensor.fill, system)]
    return " ".join(words)


def _conjunction(domain: Domain) -> Conjunction:
    return domain.pieces[0] if domain.pieces else (Constraint(Affine.of(-1)),)


def _definition(system: System, definition: Definition, typing: spelling.Typing) -> str:
    where = spelling.constraints(_conjunction(definition.domain), definition.indices)
    ending = " otherwise" if definition.otherwise else f" where {where}" if where else ""
    value = _ShortSpeller(definition, system, typing).body()
    return f"{_element(definition.target, definition.subscripts)} = {value}{ending};"


class _ShortSpeller(spelling.Speller):
    def _node(self, node: ex.Expr) -> spelling.Text:
        if isinstance(node, ex.Read):
            return spelling.Text(_element(node.source, node.indices))
        if not isinstance(node, ex.Reduction):
            return super()._node(node)
        constraints = spelling.constraints(self._not_inferred(node), node.axes)
        head = ", ".join(node.axes) + (f" | {constraints}" if constraints else "")
        return spelling.Text(f"{node.operator}({head} : {self._typed(node.term).text})")

    def _not_inferred(self, reduction: ex.Reduction) -> Conjunction:
        """The constraints, without the bounds that reading the text back will supply."""
        constraints, nodes = list(_conjunction(reduction.range)), list(ex.walk(reduction.term))
        is_coupled = any(len(c.value.names.intersection(reduction.axes)) > 1 for c in constraints)
        # Under a choice, a subscript that is just the index here is spelt with min or max.
        if is_coupled or any(isinstance(node, ex.If) for node in nodes):
            return tuple(constraints)
        for axis in map(Affine.of, reduction.axes):
            extents = {
                extent
                for read in ex.reads(reduction.term)
                for subscript, extent in zip(
                    read.indices, self._system.declared[read.source].extents, strict=True
                )
                if subscript == axis
            }
            inferred = [(LOWER, axis)] * bool(extents) + [
                (UPPER, n - 1 - axis) for n in extents if len(extents) == 1
            ]
            for side, bound in inferred:
                if [c for c in constraints if side in sides_bounded(c, str(axis))] == [Constraint(bound)]:
                    constraints.remove(Constraint(bound))
        return tuple(constraints)
