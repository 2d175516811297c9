"""From a system as written to the lean form, which says the same with nothing left implicit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import islpy as isl

from sure_ir.analysis.atlas import Atlas
from sure_ir.analysis.checks import check_system
from sure_ir.analysis.dependences import Dataflow, effort
from sure_ir.analysis.fills import as_stored, guarded_read
from sure_ir.analysis.planning.ordering import order_loops
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.short_form.simplification import expanded
from sure_ir.analysis.writers import last_writers
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, fresh_name, variables
from sure_ir.dialects.model import Definition, System, Tensor


def to_lean(system: System, has_f64: bool = True, has_inverse: bool = True) -> System:
    """Check `system`, and give it in the lean form. The options are those of `expanded`."""
    is_acyclic = check_system(system)
    if system.is_short:
        system = _with_own_names(expanded(system, has_f64, has_inverse))
        system = system.with_definitions(
            replace(d, body=ex.rewrite(d.body, _number)) for d in system.definitions
        )
    lean = _lean(system)
    if not is_acyclic and not lean.is_planned:
        # Loops for every value rule a cycle out. Later, pruning might hide one.
        with effort("plan loops for", lean):
            order_loops(Dataflow(lean))
    return lean


def _with_own_names(system: System) -> System:
    """No variable shares its name with a tensor, so that a back end may keep a buffer under either."""
    taken, names = {*system.tensors, *system.variables, *system.parameters}, {}
    for name in (name for name in system.variables if name in system.tensors):
        names[name] = fresh_name(name.lower(), taken)
        taken.add(names[name])

    def rename(node: ex.Expr) -> ex.Expr:
        return replace(node, source=names.get(node.source, node.source)) if isinstance(node, ex.Tap) else node

    return system.with_definitions(
        replace(
            d,
            target=d.target if d.is_output else names.get(d.target, d.target),
            body=ex.rewrite(d.body, rename),
        )
        for d in system.definitions
    )


def _lean(system: System) -> System:
    has_values = len(system.symbols) < len(system.parameters)
    if (
        system.is_lean
        and not has_values
        and all(t.fill is None and not t.zeroed for t in system.tensors.values())
    ):
        return system
    system = system.specialized()
    polyhedra = Polyhedra.of(system)
    definitions: list[Definition] = []
    for name in system.variables:
        with bounded("separate its faces", system.location):
            definitions += _disjoint(system, polyhedra, system.variables[name])
    for tensor in system.outputs:
        with bounded(f"find what writes '{tensor.name}'", system.location):
            definitions += _single_writers(system, polyhedra, tensor)
    # Faces first, then equations as written: the order in which a reader expects the loops.
    definitions.sort(key=lambda definition: ("input", "equation", "output").index(definition.kind))
    lean = replace(
        system,
        domain=None,
        tau=None,
        inputs=tuple(replace(tensor, fill=None) for tensor in system.inputs),
        outputs=tuple(replace(tensor, fill=None, zeroed=False) for tensor in system.outputs),
    )
    return lean.with_definitions(
        replace(d, kind="output" if d.is_output else "equation", plane=None, body=_explicit(system, d.body))
        for d in definitions
    )


def _on(polyhedra: Polyhedra, definition: Definition, points: isl.Set) -> Iterator[Definition]:
    if not polyhedra.is_empty(points):
        yield replace(definition, domain=polyhedra.domain(points, definition.indices))


def _disjoint(system: System, polyhedra: Polyhedra, definitions: list[Definition]) -> Iterator[Definition]:
    """An equation hides a face. No tap reads where two faces overlap, so either may keep those points."""
    ordered = sorted(definitions, key=lambda d: d.kind != "equation")
    sets = [polyhedra.set(definition.indices, system.domain_of(definition)) for definition in ordered]
    atlas = Atlas(sets)
    for position, (definition, points) in enumerate(zip(ordered, sets, strict=True)):
        with bounded("separate its faces", definition.location):
            if definition.kind == "input" and (
                earlier := [sets[n] for n in atlas.near(points) if n < position]
            ):
                points = points.subtract(reduce(isl.Set.union, earlier).coalesce())
            kept = list(_on(polyhedra, definition, points))
        yield from kept


def _single_writers(system: System, polyhedra: Polyhedra, tensor: Tensor) -> Iterator[Definition]:
    faces = [face for face in system.of_kind("output") if face.target == tensor.name]
    writes = [polyhedra.map(face.indices, face.subscripts, system.domain_of(face)) for face in faces]
    winners = [write.domain() for write in writes] if system.is_lean else last_writers(writes)
    for face, points in zip(faces, winners, strict=True):
        yield from _on(polyhedra, face, points)
    if not tensor.zeroed:
        return
    names: list[str] = []
    for position in range(len(tensor.extents)):
        own = faces[0].subscripts[position].name if faces else None
        names.append(fresh_name(own or "e", [*names, *system.parameters]))
    unwritten = polyhedra.set(names, Domain.box(variables(names), tensor.extents))
    for write in writes:
        unwritten = unwritten.subtract(write.range())
    zero = ex.convert(ex.constant(0, ex.computed_as(tensor.element)), tensor.element)
    location = faces[0].location if faces else system.location
    zeroing = Definition(
        "output", tensor.name, tuple(names), Domain(), zero, variables(names), location=location
    )
    yield from _on(polyhedra, zeroing, unwritten)


def _number(node: ex.Expr) -> ex.Expr:
    """A parameter that has been given its value is a constant, which the analyses know more about."""
    if isinstance(node, ex.IndexValue) and node.index.is_constant:
        return ex.constant(node.index.constant, node.type)
    return node


def _explicit(system: System, body: ex.Expr) -> ex.Expr:
    def guard(node: ex.Expr) -> ex.Expr:
        if isinstance(node, ex.Read):
            return guarded_read(system.tensors[node.source], node, node)
        return _converted_branches(_number(node))

    return ex.rewrite(body, guard)


def _converted_branches(node: ex.Expr) -> ex.Expr:
    """Move a widening inside the guard of a read, so that back ends see a plain constant for the fill."""
    if not (
        isinstance(node, ex.Apply) and node.op == "convert" and isinstance(guard := node.operands[0], ex.If)
    ):
        return node
    fill = guard.otherwise
    if isinstance(fill, ex.Apply) and fill.op == "convert" and guard.type != ex.computed_as(guard.type):
        fill = fill.operands[0]
    widens = node.type == "f64" or (node.type == "f32" and guard.type != "f64")
    if not (isinstance(fill, ex.Const) and isinstance(guard.then, ex.Read | ex.Apply) and widens):
        return node
    value = ex.constant(as_stored(fill.value, guard.type), node.type)
    return ex.choose(guard.condition, ex.convert(guard.then, node.type), value)
