"""Reads the forward values that a caller still has, in place of computing them again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sure_ir.analysis.bodies import Place
from sure_ir.analysis.sets import Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor


def reading_outputs(gradient: System, forward: System, results: Mapping[str, str]) -> System:
    """`gradient` with a further input for each float output of the flat `forward`.

    `results` has the variable of each output. What was rounded to 16 bits is taken, but not read.
    """
    polyhedra, definitions, inputs = Polyhedra.of(forward), list(gradient.definitions), list(gradient.inputs)
    for output in (tensor for tensor in forward.outputs if ex.is_float(tensor.element)):
        taken = {
            *gradient.tensors,
            *gradient.variables,
            *gradient.symbols,
            *(tensor.name for tensor in inputs),
        }
        inputs.append(given := Tensor(fresh_name(output.name, taken), output.element, output.extents))
        if output.element not in ex.COMPUTED:
            continue
        for stored in forward.variables.get(results[output.name], ()):
            # The variables that keep a maximum are not in `forward`. The search for it needs their own bits.
            holders, points = {stored.target, _copied(stored)}, Place.of(polyhedra, stored).points
            for position, each in enumerate(definitions):
                is_holder = each.target in holders and not each.is_output
                if is_holder and Place.of(polyhedra, each).points.is_subset(points):
                    read = ex.Read(given.name, variables(each.indices), each.location, type=given.element)
                    definitions[position] = replace(each, body=read)
    return replace(gradient, inputs=tuple(inputs)).with_definitions(definitions)


def _copied(definition: Definition) -> str | None:
    """The variable that it copies point for point."""
    body = definition.body
    return body.source if isinstance(body, ex.Tap) and body.indices == variables(definition.indices) else None
