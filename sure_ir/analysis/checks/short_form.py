"""The checks of the short form, whose messages speak of tensors and their elements."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import islpy as isl

from sure_ir.analysis.accesses import Site
from sure_ir.analysis.checks import cycles, tensors
from sure_ir.analysis.checks.coverage import mention
from sure_ir.analysis.covers import Cover
from sure_ir.analysis.geometry import Geometry, spell_at, when
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.short_form.reductions import extreme_of, with_reduce_nodes
from sure_ir.analysis.short_form.variables import with_variables
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain, variables
from sure_ir.dialects.model import Definition, System, Tensor

_CYCLE_WORDS = cycles.Wording(
    value=lambda name, point: _element(name, point),
    access=lambda tap: str(ex.Read(tap.source, tap.indices, type=tap.type)),
    noun="read",
    way_out="read only earlier elements, and give the first ones a definition of their own",
)


def check_short_form(system: System) -> bool:
    """Whether it is proved that there is no cycle. Raises a `SureError` for the first fault."""
    assert system.short is not None
    # To the checks on extents a local is a tensor like any other.
    everything = replace(system, outputs=system.outputs + system.short.locals, definitions=(), short=None)
    tensors.check_extents(Geometry(everything))
    geometry = Geometry(system, Polyhedra.of(everything))
    inputs = {tensor.name for tensor in system.inputs}
    written: dict[str, list[Definition]] = {name: [] for name in system.declared if name not in inputs}
    for definition in system.definitions:
        written[definition.target].append(definition)
    defined = {}
    for name, definitions in written.items():
        with bounded("check", definitions[0].location if definitions else system.location):
            defined[name] = _defined(geometry, system.declared[name], definitions)
    for tensor in system.outputs:
        _check_complete(geometry, tensor, written[tensor.name], defined[tensor.name])
    lean = Geometry(as_written(system), geometry.polyhedra)
    for piece in lean.pieces:
        with bounded("check", piece.definition.location):
            for site in piece.sites:
                _check_read(geometry, site, defined.get(site.access.source))
    return cycles.check_acyclic(lean, _CYCLE_WORDS)


def as_written(system: System) -> System:
    """The lean form of a system that reads what this one does, under the same names."""

    def rule(reduction: ex.Expr) -> ex.Expr:
        if not isinstance(reduction, ex.Reduction):
            return reduction
        own = Polyhedra(sorted(reduction.range.names - set(reduction.axes))).set(
            reduction.axes, reduction.range
        )
        if not own.is_bounded():
            raise SureError(
                f"the indices of this {reduction.operator} are unbounded",
                reduction.location,
                f"bound each on both sides, as in 0 <= {reduction.axes[0]} < N",
            )
        return ex.convert(extreme_of(reduction), reduction.type)

    system = with_variables(system)
    definitions = (replace(d, body=ex.rewrite(d.body, rule)) for d in system.definitions)
    return with_reduce_nodes(system.with_definitions(definitions))


def _defined(geometry: Geometry, tensor: Tensor, definitions: list[Definition]) -> isl.Set:
    """The elements of `tensor` that have a definition. None may have two."""
    whole, defaults = _elements(geometry, tensor), [d for d in definitions if d.otherwise]
    if len(defaults) > 1:
        raise SureError(
            f"'{tensor.name}' has two definitions with 'otherwise': this one and {mention(defaults[0])}",
            defaults[1].location,
            "give one of them a 'where' in its place",
        )
    sets = {definition: _written(geometry, tensor, definition) for definition in definitions}
    plain = [definition for definition in definitions if not definition.otherwise]
    defined = sets[defaults[0]] if defaults else isl.Set.empty(whole.get_space())
    if not plain:
        return defined
    cover = Cover.of([sets[definition] for definition in plain])
    if cover.repeated.is_empty():
        return defined.union(cover.points)
    element, sizes = geometry.polyhedra.sample(cover.repeated)
    first, second, *_ = (d for d in plain if geometry.singleton(element, sizes).is_subset(sets[d]))
    widest = first if sets[second].is_strict_subset(sets[first]) else second
    may_yield = not defaults and widest.domain.is_universe and widest.indices
    which = "this one" if widest is second else mention(first)
    raise SureError(
        f"the definitions of '{tensor.name}' overlap: this one and {mention(first)} "
        f"both define {_element(tensor.name, element)}{when(sizes)}",
        second.location,
        f"end {which} with 'otherwise', or narrow it with 'where'"
        if may_yield
        else "narrow one of them with 'where', so that no element satisfies both",
    )


def _written(geometry: Geometry, tensor: Tensor, definition: Definition) -> isl.Set:
    place = geometry.map(definition.indices, definition.subscripts)
    # At a size too small for a constant subscript there is nothing to define, but some size must have room.
    for subscript, extent in zip(definition.subscripts, tensor.extents, strict=True):
        if (
            subscript.name not in definition.indices
            and geometry.set((), Domain.box([subscript], [extent])).is_empty()
        ):
            extents = [extent.substitute(geometry.values) for extent in tensor.extents]
            raise SureError(
                f"subscript out of range: this defines "
                f"{_element(tensor.name, [s.substitute(geometry.values) for s in definition.subscripts])}, "
                f"but the extents are {_element(tensor.name, extents)}",
                definition.location,
                "subscripts start at 0: correct this one, or enlarge the extents",
            )
    return geometry.points(definition).apply(place)


def _check_complete(
    geometry: Geometry, tensor: Tensor, definitions: list[Definition], defined: isl.Set
) -> None:
    location = definitions[-1].location if definitions else tensor.location or geometry.system.location
    with bounded("check", location):
        missing = _elements(geometry, tensor).subtract(defined)
        if missing.is_empty():
            return
        element, sizes = geometry.polyhedra.sample(missing)
    raise SureError(
        f"no definition gives {_element(tensor.name, element)}{when(sizes)}, "
        "and every element of an output needs one",
        location,
        _how_to_define(geometry.system, tensor),
    )


def _check_read(geometry: Geometry, site: Site, defined: isl.Set | None) -> None:
    """`defined` is None for an input. The fills of other tensors are guards by now."""
    tensor = geometry.system.declared[site.access.source]
    if defined is None and tensor.fill is not None:
        return
    outside = site.touched.subtract_range(_elements(geometry, tensor))
    wrong = site.touched.subtract_range(defined) if defined is not None and outside.is_empty() else outside
    if wrong.is_empty():
        return
    point, element, sizes = geometry.sample_pair(wrong)
    read = ex.Read(tensor.name, site.access.indices, type="")
    what = f"{read} is {_element(tensor.name, element)}"
    what = f"at {spell_at(site.indices, point)}, {what}" if site.indices else what
    if wrong is not outside:
        message = f"{what}, which no definition gives{when(sizes)}"
        raise SureError(message, site.access.location, _how_to_define(geometry.system, tensor))
    extents = [extent.substitute(geometry.values).evaluate(sizes) for extent in tensor.extents]
    raise SureError(
        f"subscript out of range: {what}, but the extents are {_element(tensor.name, extents)}{when(sizes)}",
        site.access.location,
        f"narrow the points that read it, or declare a value for reads outside: "
        f"{_element(tensor.name, tensor.extents)} fill 0",
    )


def _how_to_define(system: System, tensor: Tensor) -> str:
    own = [d for d in system.definitions if d.target == tensor.name]
    if default := next((d for d in own if d.otherwise), None):
        return f"put an index in place of each constant subscript of the 'otherwise', {mention(default)}"
    free = [name for name in "ijklmnpqrstuvwxyz" if name not in {*system.parameters, *system.declared}]
    names = next(
        (d.indices for d in own if len(d.indices) == len(tensor.extents)), free[: len(tensor.extents)]
    )
    return f"add a definition, such as {_element(tensor.name, names)} = 0{' otherwise' if own else ''};"


def _elements(geometry: Geometry, tensor: Tensor) -> isl.Set:
    axes = tuple(f"#{position}" for position in range(len(tensor.extents)))
    return geometry.set(axes, Domain.box(variables(axes), tensor.extents))


def _element(name: str, subscripts: Iterable[object]) -> str:
    return name + "".join(f"[{subscript}]" for subscript in subscripts)
