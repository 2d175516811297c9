"""All the systems of a function as one, in which each tensor that they write is a variable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sure_ir.analysis.sets import Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name
from sure_ir.dialects.model import Definition, Function, System
from sure_ir.passes.lifting import by_element


def flatten(function: Function) -> tuple[System, dict[str, str]]:
    """For lean systems in single assignment. Also gives the variable that holds each output.

    The system declares the outputs, but nothing writes them.
    """
    tensors = function.tensors
    flat = System(
        function.systems[0].indices,
        dict.fromkeys(function.symbols),
        None,
        tuple(tensors[name] for name in function.inputs),
        tuple(tensors[name] for name in function.outputs),
        (),
        data={name: values for name, values in function.data.items() if name in function.inputs},
        location=function.systems[0].location,
        typical={name: size for system in function.systems for name, size in system.typical.items()},
    )
    polyhedra, taken = Polyhedra.of(flat), {*tensors, *function.symbols}

    def new_name(wanted: str) -> str:
        taken.add(name := fresh_name(wanted, taken))
        return name

    holders: dict[str, str] = {}
    definitions: list[Definition] = []
    for system in function.systems:
        names = {name: new_name(name) for name in system.variables}
        holders |= {tensor.name: new_name(tensor.name.lower()) for tensor in system.outputs}
        for definition in system.definitions:
            body = _tapping(definition.body, names, holders)
            if definition.is_output:
                held = replace(definition, target=holders[definition.target], body=body)
                definitions += by_element(polyhedra, held)
            else:
                definitions.append(replace(definition, target=names[definition.target], body=body, time=None))
    return flat.with_definitions(definitions), {name: holders[name] for name in function.outputs}


def _tapping(body: ex.Expr, names: Mapping[str, str], holders: Mapping[str, str]) -> ex.Expr:
    def rename(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Tap):
            return replace(node, source=names[node.source])
        if isinstance(node, ex.Read) and node.source in holders:
            tap = ex.Tap(holders[node.source], node.indices, node.location, type=ex.computed_as(node.type))
            return ex.convert(tap, node.type)
        return node

    return ex.rewrite(body, rename)
