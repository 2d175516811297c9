"""Every tap reads exactly one definition."""

from __future__ import annotations

from collections.abc import Iterable

import islpy as isl

from sure_ir.analysis.accesses import Site, unconditional
from sure_ir.analysis.geometry import Geometry, Piece, spell, spell_at, when
from sure_ir.analysis.sets import DIM, bounded
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System


def check_disjoint(geometry: Geometry) -> None:
    if geometry.system.is_lean and (faces := geometry.system.of_kind("input")):
        raise SureError(
            "the lean form has no input faces, since no definition may hide another",
            faces[0].location,
            "write a sure.equation that reads the tensor, on points that no other defines",
        )
    for variable, equations in geometry.equations.items():
        if equations.repeated.is_empty():
            continue
        point, sizes = geometry.polyhedra.sample(equations.repeated)
        first, second = _holding(geometry.by_target("equation")[variable], geometry.singleton(point, sizes))
        raise SureError(
            f"the equations of '{variable}' overlap: this one and {mention(first)} "
            f"both define {variable}{spell(point)}{when(sizes)}",
            second.location,
            "restrict them so that no point satisfies both",
        )


def check_symbolic_offsets(system: System) -> None:
    """A dependence vector is a list of numbers. The lean form has no use for them."""
    if system.is_lean or not system.symbols:
        return
    for equation in system.of_kind("equation"):
        # A tap under a condition, such as the wrapped case of `(i + 1) mod N`, has no vector anyway.
        for tap in (node for node in unconditional(equation.body) if isinstance(node, ex.Tap)):
            for index, form in zip(equation.indices, tap.indices, strict=True):
                offset = (form - Affine.of(index)).names
                symbolic = [name for name in system.symbols if name in offset]
                if symbolic and offset <= system.parameters.keys():
                    raise SureError(
                        f"'{symbolic[0]}' cannot be symbolic: it offsets the tap {tap}",
                        tap.location or equation.location,
                        f"fix it with -D {symbolic[0]}=...",
                    )


def check_taps(geometry: Geometry) -> None:
    for piece in geometry.pieces:
        with bounded("check", piece.definition.location):
            for site in piece.sites:
                if isinstance(site.access, ex.Tap):
                    _check_tap(geometry, piece.definition, site)


def mention(definition: Definition) -> str:
    """How a message refers to a definition other than the one that it points at."""
    return f"the one on line {definition.location.line}" if definition.location else "another"


def _check_tap(geometry: Geometry, reader: Definition, site: Site) -> None:
    variable = site.access.source
    outside = site.touched.range()
    if equations := geometry.equations.get(variable):
        outside = outside.subtract(equations.near(outside))
    faces = geometry.faces.get(variable)
    missing = outside.subtract(faces.near(outside)) if faces else outside
    wrong = outside.intersect(faces.repeated) if faces and missing.is_empty() else missing
    if wrong.is_empty():
        return
    point, target, sizes = geometry.sample_pair(site.touched.intersect_range(wrong))
    reads = f"at {spell_at(site.indices, point)}, the tap {site.access} reads {variable}{spell(target)}"
    location = site.access.location or reader.location
    if wrong is missing:
        definitions = "equation" if geometry.system.is_lean else "equation or input face"
        raise SureError(
            f"{reads}, which no {definitions} covers{when(sizes)}",
            location,
            _how_to_cover(geometry, reader, variable, missing),
        )
    first, second = _holding(geometry.by_target("input")[variable], geometry.singleton(target, sizes))
    raise SureError(
        f"{reads}, which two input faces cover: {mention(first)} and {mention(second)}{when(sizes)}",
        location,
        "shrink one of them, so that they share no point that is read",
    )


def _how_to_cover(geometry: Geometry, reader: Definition, variable: str, missing: isl.Set) -> str:
    otherwise = "restrict this equation" if reader.kind == "equation" else "shrink this output"
    if geometry.system.is_lean:
        return f"define '{variable}' there, or {otherwise}"
    if not missing.intersect(
        geometry.set(reader.indices, geometry.system.domain or reader.domain)
    ).is_empty():
        return f"give '{variable}' an equation there, or {otherwise}"
    values = (missing.detect_equalities().plain_get_val_if_fixed(DIM, n) for n in range(len(reader.indices)))
    planes = [
        f" on {index} = {value}"
        for index, value in zip(reader.indices, values, strict=True)
        if value.is_int()
    ]
    return (
        f"add or widen an input face of '{variable}'{planes[0] if len(planes) == 1 else ''}, or {otherwise}"
    )


def _holding(pieces: Iterable[Piece], point: isl.Set) -> list[Definition]:
    return [piece.definition for piece in pieces if point.is_subset(piece.points)][:2]
