"""Tensors have a size, are touched only within it, and hold something when they are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import islpy as isl

from sure_ir.analysis.checks.coverage import mention
from sure_ir.analysis.covers import Cover
from sure_ir.analysis.geometry import Geometry, Piece, spell_at, when
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Function, System, Tensor

ONE_WRITER = "narrow the points that write it, or add a subscript that tells them apart"


def check_extents(geometry: Geometry) -> None:
    system = geometry.system
    assumptions = [Constraint(Affine.of(name) - 1) for name in system.symbols]
    has_no_sizes = geometry.polyhedra.context.is_empty()
    for tensor in system.tensors.values():
        for written in tensor.extents:
            extent = written.substitute(geometry.values)
            assumptions.append(Constraint(extent))
            if extent.is_constant and extent.constant < 0:
                given = {name: value for name, value in geometry.values.items() if name in written.names}
                problem = f"{written} is {extent}{when(given)}" if given else str(extent)
            elif has_no_sizes and Polyhedra(system.symbols, assumptions).context.is_empty():
                problem = f"{written} is below 0 at all sizes that the other extents allow"
            else:
                continue
            raise SureError(
                f"'{tensor.name}' has a negative extent: {problem}",
                _declaration(system, tensor.name),
                "choose sizes at which every extent is 0 or more",
            )


def check_subscripts(geometry: Geometry) -> None:
    system = geometry.system
    for piece in geometry.pieces:
        definition = piece.definition
        with bounded("check", definition.location):
            for site in piece.sites:
                if isinstance(site.access, ex.Read) and system.tensors[site.access.source].fill is None:
                    way_out = "declare a fill value for reads outside them"
                    _check_range(geometry, site.access, site.indices, site.touched, way_out)
            if definition.is_output:
                write = ex.Read(definition.target, definition.subscripts, definition.location, type="")
                _check_range(
                    geometry, write, definition.indices, _written(geometry, piece), "shrink this output"
                )


def check_single_writers(geometry: Geometry) -> None:
    for message, location in rewritten_elements(geometry):
        raise SureError(f"{message}, but in the lean form an element has one writer", location, ONE_WRITER)


def rewritten_elements(geometry: Geometry) -> Iterator[tuple[str, Location | None]]:
    """For each output of which some element is written more than once, an example."""
    for name, pieces in geometry.by_target("output").items():
        with bounded("check", pieces[0].definition.location):
            example = _rewritten_element(geometry, name, pieces)
        if example:
            yield example


def check_internal(function: Function) -> None:
    """No element of an internal tensor is read before it is written."""
    internal = [t for name, t in function.tensors.items() if name not in function.inputs + function.outputs]
    if not internal:
        return
    sizes = [Affine.of(name) - 1 for name in function.symbols]
    extents = [extent for tensor in function.tensors.values() for extent in tensor.extents]
    polyhedra = Polyhedra(function.symbols, map(Constraint, dict.fromkeys(sizes + extents)))
    undefined: dict[str, isl.Set] = {}
    for system in function.systems:
        geometry = Geometry(system, polyhedra)
        with bounded("check", system.location):
            undefined = undefined or {tensor.name: _elements(geometry, tensor) for tensor in internal}
            if any(not undefined[name].is_empty() for name in undefined.keys() & system.tensors.keys()):
                _check_defined(geometry, undefined)


def writes_all(system: System, tensor: Tensor) -> bool:
    """Whether the faces of `system` write every element of its output `tensor`."""
    geometry = Geometry(system)
    with bounded("check", system.location):
        unwritten = _elements(geometry, tensor)
        for piece in geometry.by_target("output").get(tensor.name, ()):
            unwritten = unwritten.subtract(_written(geometry, piece).range())
        return geometry.polyhedra.is_empty(unwritten)


def _check_defined(geometry: Geometry, undefined: dict[str, isl.Set]) -> None:
    """See that the system reads none of the `undefined` elements, and take out those that it writes."""
    for piece in geometry.pieces:
        for site in piece.sites:
            if isinstance(site.access, ex.Read) and site.access.source in undefined:
                early = site.touched.intersect_range(undefined[site.access.source])
                if not early.is_empty():
                    point, element, sizes = geometry.sample_pair(early)
                    raise SureError(
                        f"at {spell_at(site.indices, point)}, {site.access} reads "
                        f"{_element(site.access.source, element)}, "
                        f"which no earlier system writes{when(sizes)}",
                        site.access.location or piece.definition.location,
                        "write it in an earlier system, or mark that system's output as zeroed",
                    )
    writers = geometry.by_target("output")
    for tensor in geometry.system.outputs:
        if tensor.name in undefined:
            written = [_written(geometry, piece).range() for piece in writers.get(tensor.name, ())]
            for elements in [undefined[tensor.name]] if tensor.zeroed else written:
                undefined[tensor.name] = undefined[tensor.name].subtract(elements)


def _check_range(
    geometry: Geometry, access: ex.Read, indices: Sequence[str], touched: isl.Map, way_out: str
) -> None:
    tensor = geometry.system.tensors[access.source]
    outside = touched.subtract_range(_elements(geometry, tensor))
    if outside.is_empty():
        return
    point, element, sizes = geometry.sample_pair(outside)
    extents = [extent.substitute(geometry.values).evaluate(sizes) for extent in tensor.extents]
    raise SureError(
        f"subscript out of range: at {spell_at(indices, point)}, "
        f"{access} is {_element(tensor.name, element)}, "
        f"but the extents are {_element(tensor.name, extents)}{when(sizes)}",
        access.location or geometry.system.location,
        f"correct the subscript, enlarge the extents, or {way_out}",
    )


def _rewritten_element(
    geometry: Geometry, name: str, pieces: list[Piece]
) -> tuple[str, Location | None] | None:
    writes = [_written(geometry, piece) for piece in pieces]
    for piece, write in zip(pieces, writes, strict=True):
        if not write.is_injective():
            first, second, sizes = geometry.sample_pair(
                write.apply_range(write.reverse()).intersect(piece.points.lex_lt_set(piece.points))
            )
            element, _ = geometry.polyhedra.sample(geometry.singleton(first, sizes).apply(write))
            writers = " and ".join(spell_at(piece.definition.indices, point) for point in (first, second))
            message = f"several points write {_element(name, element)}, such as {writers}{when(sizes)}"
            return message, piece.definition.location
    repeated = Cover.of([write.range() for write in writes]).repeated
    if repeated.is_empty():
        return None
    element, sizes = geometry.polyhedra.sample(repeated)
    sources = (geometry.singleton(element, sizes).apply(write.reverse()) for write in writes)
    (earlier, first), (later, second), *_ = (
        (piece.definition, geometry.polyhedra.sample(points)[0])
        for piece, points in zip(pieces, sources, strict=True)
        if not points.is_empty()
    )
    writers = f"{spell_at(later.indices, second)} of this output "
    writers += f"and {spell_at(earlier.indices, first)} of {mention(earlier)}"
    return f"several points write {_element(name, element)}, such as {writers}{when(sizes)}", later.location


def _written(geometry: Geometry, output: Piece) -> isl.Map:
    definition = output.definition
    return geometry.map(definition.indices, definition.subscripts).intersect_domain(output.points)


def _elements(geometry: Geometry, tensor: Tensor) -> isl.Set:
    axes = tuple(f"#{position}" for position in range(len(tensor.extents)))
    return geometry.set(axes, Domain.box(variables(axes), tensor.extents))


def _element(name: str, subscripts: Sequence[object]) -> str:
    return name + "".join(f"[{subscript}]" for subscript in subscripts)


def _declaration(system: System, tensor: str) -> Location | None:
    """The first face that uses a tensor."""
    for definition in system.definitions:
        written = [definition.target] if definition.is_output else []
        if tensor in written + [read.source for read in ex.reads(definition.body)]:
            return definition.location
    return system.location
