"""The tensors that a short-form system computes and reads, as variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.fills import guarded_read
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor


def with_variables(system: System) -> System:
    """The lean form, except that parameters, the fills of inputs, and `Reduction` nodes remain.

    Each local becomes a variable. So does each output that is read, which is then a copy of it. Every
    variable has the name of its tensor, and one index for each extent.
    """
    assert system.short is not None
    read = {access.source for access in ex.reads(*(d.body for d in system.definitions))}
    copied = [tensor for tensor in system.outputs if tensor.name in read]
    computed = {tensor.name: tensor for tensor in (*system.short.locals, *copied)}
    written, definitions = at_full_rank(system), []
    for definition in written:
        body = _tapping(definition.body, computed)
        if definition.target in computed:
            body = ex.convert(body, ex.computed_as(body.type))
            definition = replace(definition, kind="equation", subscripts=())
        definitions.append(replace(definition, body=body))
    definitions += [_copy(system, t, [d for d in written if d.target == t.name]) for t in copied]
    outputs = tuple(replace(tensor, fill=None, zeroed=False) for tensor in system.outputs)
    return replace(system, short=None, outputs=outputs).with_definitions(
        sorted(definitions, key=lambda definition: definition.is_output)
    )


def with_direct_outputs(system: System) -> System:
    """After `with_variables`: the part of an output that no definition reads is written without a copy."""
    polyhedra = Polyhedra.of(system)
    copies = {d.target: d for d in system.of_kind("output") if d.target in system.variables}
    tapped: dict[str, list[isl.Set]] = {name: [] for name in copies}
    for reader in (d for d in system.definitions if d is not copies.get(d.target)):
        if any(tap.source in copies for tap in ex.taps(reader.body)):
            with bounded("analyse", reader.location):
                for site in sites(polyhedra, reader):
                    if isinstance(site.access, ex.Tap) and site.access.source in copies:
                        tapped[site.access.source].append(site.touched.range())
    definitions = []
    for definition in system.definitions:
        if definition.is_output or definition.target not in copies:
            definitions.append(definition)
            continue
        copy = copies[definition.target]
        with bounded("analyse", definition.location):
            points = polyhedra.set(definition.indices, definition.domain)
            # What taps stays with its variable, so that a recurrence remains in one piece.
            if ex.taps(definition.body) or not all(
                polyhedra.is_empty(points.intersect(at)) for at in tapped[copy.target]
            ):
                definitions.append(definition)
                continue
            rest = polyhedra.set(copy.indices, copy.domain).subtract(points)
            copies[copy.target] = replace(copy, domain=polyhedra.domain(rest, copy.indices))
        body, point = ex.convert(definition.body, copy.body.type), variables(definition.indices)
        definitions.append(replace(definition, kind="output", body=body, subscripts=point))
    definitions = [d for d in definitions if not (d.is_output and d.target in copies and ex.taps(d.body))]
    kept = (copy for copy in copies.values() if copy.domain.pieces)
    return system.with_definitions(sorted([*definitions, *kept], key=lambda definition: definition.is_output))


def at_full_rank(system: System) -> list[Definition]:
    """The definitions, each with an index for every extent and with all its constraints spelt out."""
    by_tensor: dict[str, list[Definition]] = {}
    for definition in system.definitions:
        by_tensor.setdefault(definition.target, []).append(definition)
    definitions = []
    for name, written in by_tensor.items():
        names = _index_names(system, system.declared[name], written)
        definitions += _disjoint(system, [_with_all_indices(system, d, names) for d in written])
    return definitions


def _bound_names(definition: Definition) -> set[str]:
    """Its indices, and those of its reductions."""
    reductions = (node for node in ex.walk(definition.body) if isinstance(node, ex.Reduction))
    return set(definition.indices).union(*(reduction.axes for reduction in reductions))


def _index_names(system: System, tensor: Tensor, definitions: list[Definition]) -> tuple[str, ...]:
    """A name for each axis of `tensor`: one that a definition gives it, if any does."""
    names: list[str] = []
    for axis in range(len(tensor.extents)):
        given = (d.subscripts[axis].name for d in definitions if d.subscripts[axis].name in d.indices)
        names.append(fresh_name(next(given, None) or "n", [*names, *system.parameters]))
    return tuple(names)


def _with_all_indices(system: System, definition: Definition, usual: tuple[str, ...]) -> Definition:
    """With an index in place of each constant subscript, and the extents among its constraints."""
    taken = _bound_names(definition) | system.parameters.keys()
    indices, pins = [], []
    for subscript, name in zip(definition.subscripts, usual, strict=True):
        if subscript.name in definition.indices:
            indices.append(str(subscript))
        else:
            indices.append(fresh_name(name, taken))
            taken.add(indices[-1])
            pins.append(Constraint(Affine.of(indices[-1]) - subscript, is_equality=True))
    box = Domain.box(variables(indices), system.declared[definition.target].extents)
    domain = box & Domain.where(*pins) & definition.domain
    return replace(definition, indices=tuple(indices), subscripts=variables(indices), domain=domain)


def _disjoint(system: System, definitions: list[Definition]) -> list[Definition]:
    """With the points of `otherwise` spelt out, as one definition for each convex part."""
    polyhedra = Polyhedra(tuple(system.parameters))
    result = []
    for definition in definitions:
        if not definition.otherwise:
            result.append(definition)
            continue
        with bounded("find what 'otherwise' leaves", definition.location):
            points = polyhedra.set(definition.indices, definition.domain)
            for other in definitions:
                if not other.otherwise:
                    points = points.subtract(polyhedra.set(other.indices, other.domain)).coalesce()
            for part in points.compute_divs().make_disjoint().get_basic_sets():
                domain = polyhedra.domain(part.to_set(), definition.indices)
                result.append(replace(definition, domain=domain, otherwise=False))
    return result


def _tapping(body: ex.Expr, computed: Mapping[str, Tensor]) -> ex.Expr:
    def tap(read: ex.Read) -> ex.Expr | None:
        if read.source not in computed:
            return None
        value = ex.Tap(read.source, read.indices, read.location, type=ex.computed_as(read.type))
        return guarded_read(computed[read.source], read, value)

    return with_reads_replaced(body, tap)


def with_reads_replaced(body: ex.Expr, replacement: Callable[[ex.Read], ex.Expr | None]) -> ex.Expr:
    """A replacement holds the element's exact value, in the type in which that is computed."""
    wide: dict[ex.Expr, ex.Expr] = {}

    def rule(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Read) and (value := replacement(node)) is not None:
            wide[narrow := ex.convert(value, node.type)] = value
            return narrow
        if isinstance(node, ex.Apply) and node.op == "convert" and node.operands[0] in wide:
            return ex.convert(wide[node.operands[0]], node.type)
        return node

    return ex.rewrite(body, rule)


def _copy(system: System, tensor: Tensor, definitions: list[Definition]) -> Definition:
    indices = _index_names(system, tensor, definitions)
    point, location = variables(indices), definitions[0].location if definitions else tensor.location
    value = ex.convert(
        ex.Tap(tensor.name, point, location, type=ex.computed_as(tensor.element)), tensor.element
    )
    box = Domain.box(point, tensor.extents)
    return Definition("output", tensor.name, indices, box, value, point, location=location)
