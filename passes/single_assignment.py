"""Give each new state of a tensor a name of its own, for back ends that cannot update one in place."""

from __future__ import annotations

from dataclasses import replace

from sure_ir.analysis.checks.tensors import writes_all
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, Function, System, Tensor
from sure_ir.dialects.signature_attribute import signature_for


def single_assignment(function: Function) -> Function:
    """For lean systems. Afterwards one system writes each tensor, and reads nothing that it writes.

    The initial contents of each updated output become a further input, after the others.
    """
    taken = set(function.tensors)

    def new_name(wanted: str) -> str:
        taken.add(name := fresh_name(wanted, taken))
        return name

    initial = {name: new_name(f"{name}_initial") for name in signature_for(function, writes_all).updated}
    last_writer = {tensor.name: system for system in function.systems for tensor in system.outputs}
    current, systems = dict(initial), []
    for system in function.systems:
        written = {
            t.name: t.name if last_writer[t.name] is system else new_name(t.name) for t in system.outputs
        }
        is_affected = not current.keys().isdisjoint(system.tensors) or written.keys() != set(written.values())
        systems.append(_between(system, current, written) if is_affected else system)
        current |= written
    return replace(function, systems=tuple(systems), inputs=(*function.inputs, *initial.values()))


def _between(system: System, before: dict[str, str], after: dict[str, str]) -> System:
    """`system`, reading its tensors under the names `before` and writing them under the names `after`."""

    def rename(node: ex.Expr) -> ex.Expr:
        return (
            replace(node, source=before.get(node.source, node.source)) if isinstance(node, ex.Read) else node
        )

    kept = [copy for tensor in system.outputs if tensor.name in before for copy in _keeping(system, tensor)]
    definitions = [
        replace(d, target=after[d.target] if d.is_output else d.target, body=ex.rewrite(d.body, rename))
        for d in (*system.definitions, *kept)
    ]
    read = {access.source for definition in definitions for access in ex.reads(definition.body)}
    inputs = [*system.inputs, *(tensor for tensor in system.outputs if before.get(tensor.name) in read)]
    return replace(
        system.with_definitions(definitions),
        inputs=tuple(replace(tensor, name=before.get(tensor.name, tensor.name)) for tensor in inputs),
        outputs=tuple(replace(tensor, name=after[tensor.name]) for tensor in system.outputs),
    )


def _keeping(system: System, tensor: Tensor) -> list[Definition]:
    """An output that copies the elements which the system leaves alone, if there are any."""
    polyhedra = Polyhedra.of(system)
    indices = tuple(fresh_name(f"i{axis}", system.symbols) for axis in range(len(tensor.extents)))
    point = variables(indices)
    with bounded("lower", system.location):
        alone = polyhedra.set(indices, Domain.box(point, tensor.extents))
        for output in system.of_kind("output"):
            if output.target == tensor.name:
                alone = alone.subtract(
                    polyhedra.map(output.indices, output.subscripts, output.domain).range()
                )
        if polyhedra.is_empty(alone):
            return []
        domain = polyhedra.domain(alone, indices)
    body = ex.Read(tensor.name, point, system.location, type=tensor.element)
    return [Definition("output", tensor.name, indices, domain, body, point, location=system.location)]
