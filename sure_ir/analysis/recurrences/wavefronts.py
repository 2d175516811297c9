"""New indices for a uniform recurrence, in which time comes first and the rest can be vectors.

A stencil has such indices already. A table, or a sweep that works in place, gets them by taking its
anti-diagonals as time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, permutations, product

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.recurrences.axes import constant_on
from sure_ir.analysis.recurrences.scans import in_order
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, System

Offset = tuple[int, ...]
_STEEPEST = 4
_MOST_ORDERS = 24
_WIDEST_WINDOW = 125


@dataclass(frozen=True)
class Link:
    """A tap of the definition at `reader` that lands on the one at `source`, this far from the reader."""

    source: int
    reader: int
    offset: Offset


@dataclass(frozen=True)
class Uniform:
    """A system in which every definition has the same indices, and every tap is a shift."""

    definitions: Sequence[Definition]
    indices: tuple[str, ...]
    links: Sequence[Link]
    free: int
    """How many leading indices no tap moves along."""


@dataclass(frozen=True)
class Basis:
    """An order of the indices that are not free, and the direction of those that run in order.

    With a `slope`, the diagonals `slope * down * i + right * j` of the last two indices become time, and
    `signs` is (down, right), followed by the direction of the sweeps if there are more indices.
    """

    order: tuple[str, ...]
    signs: tuple[int, ...]
    slope: int = 0

    @property
    def timed(self) -> int:
        """How many of the new indices must run in order: 1, or 2 for the diagonals within each sweep."""
        return 2 if self.slope and len(self.order) > 2 else 1


@dataclass(frozen=True)
class Wavefronts(Uniform):
    """In a new basis, whose indices reuse the old names. Definitions stand as they run at one time."""

    basis: Basis
    positions: Sequence[int]
    """Where each definition stood in the system."""


def uniform_form(system: System) -> Uniform | None:
    definitions = _over_common_indices(system)
    if definitions is None:
        return None
    indices = definitions[0].indices
    flows = Dataflow(system.with_definitions(definitions)).flows
    links = [Link(flow.source, flow.sink, _offset(flow.access, indices)) for flow in flows]
    free = next((n for n in range(len(indices)) if any(link.offset[n] for link in links)), len(indices))
    return Uniform(definitions, indices, links, free)


def bases(uniform: Uniform) -> Iterator[Basis]:
    """Simplest first. Not all are legal."""
    orders = list(islice(permutations(uniform.indices[uniform.free :]), _MOST_ORDERS))
    yield from (Basis(order, (sign,)) for order, sign in product(orders, (1, -1)))
    signs = product((1, -1), repeat=min(len(orders[0]), 3))
    yield from (
        Basis(order, own, slope) for slope, own, order in product(range(1, _STEEPEST + 1), signs, orders)
    )


def wavefronts(uniform: Uniform, basis: Basis) -> Wavefronts | None:
    """None if a tap would read the future, or the definitions at one time would read each other."""
    indices, free = uniform.indices, uniform.free
    forms, inverse = _change(uniform, basis)
    moved = [replace(link, offset=_image(forms, indices, link.offset)) for link in uniform.links]
    times = [link.offset[free : free + basis.timed] for link in moved]
    if any(time > (0,) * basis.timed for time in times):
        return None
    at_once = ((link.source, link.reader) for link, time in zip(moved, times, strict=True) if not any(time))
    if (order := in_order(uniform.definitions, range(len(uniform.definitions)), at_once)) is None:
        return None
    changed = [_in_basis(uniform.definitions[n], forms, inverse) for n in order]
    placed = [Link(order.index(link.source), order.index(link.reader), link.offset) for link in moved]
    return Wavefronts(changed, indices, placed, free, basis, order)


def _image(forms: Forms, indices: tuple[str, ...], offset: Offset) -> Offset:
    return tuple(form.evaluate(dict(zip(indices, offset, strict=True))) for form in forms)


def _over_common_indices(system: System) -> list[Definition] | None:
    """Every definition over the same indices, with uniform taps only; or None."""
    indices = next(d.indices for d in reversed(system.definitions) if not d.is_output)
    result = []
    for written in system.definitions:
        definition: Definition | None = replace(written, body=ex.rewrite(written.body, _without_windows))
        if definition and definition.is_output:
            definition = _at_its_tap(definition, indices)
        if definition is None or len(definition.indices) != len(indices):
            return None
        definition = replace(definition.substitute(definition.at(variables(indices))), indices=indices)
        definition = replace(definition, body=ex.rewrite(definition.body, partial(_as_shift, definition)))
        for node in ex.walk(definition.body):
            if isinstance(node, ex.Reduce) and ex.taps(node):
                return None
            if isinstance(node, ex.Tap) and not _is_shift(node.indices, variables(indices)):
                return None
        result.append(definition)
    return result


def _as_shift(definition: Definition, node: ex.Expr) -> ex.Expr:
    """On the plane j = 0, the subscript 0 is j."""
    if not isinstance(node, ex.Tap) or len(node.indices) != len(definition.indices):
        return node
    pairs = zip(variables(definition.indices), node.indices, strict=True)
    forms = (
        form if (gap := constant_on(definition, form - own)) is None else own + gap for own, form in pairs
    )
    return replace(node, indices=tuple(forms))


def _without_windows(node: ex.Expr) -> ex.Expr:
    """A stencil that is written as a sum over its window has a tap for each place in it."""
    if isinstance(node, ex.Reduce) and 0 < (node.trip_count or 0) * len(ex.taps(node.step)) <= _WIDEST_WINDOW:
        return ex.unrolled(node)
    return node


def _at_its_tap(output: Definition, indices: tuple[str, ...]) -> Definition | None:
    """The output over the points of the last value that it reads, if each is read for one element."""
    taps = ex.taps(output.body)
    if (
        not taps
        or len(taps[0].indices) != len(indices)
        or not all(_is_shift(t.indices, taps[0].indices) for t in taps)
    ):
        return None
    if any(isinstance(node, ex.Reduce) for node in ex.walk(output.body)):
        return None
    anchor = max((tap.indices for tap in taps), key=lambda forms: [form.constant for form in forms])
    new = variables(name + "%" for name in indices)
    solved: dict[str, Affine] = {}
    pinned = []
    for index, form in zip(new, anchor, strict=True):
        form = form.substitute(solved)
        match [name for name in output.indices if name in form.names]:
            case []:
                pinned.append(Constraint(index - form, is_equality=True))
            case [name] if form.is_linear and abs(sign := form.coefficient(name)) == 1:
                solved[name] = Affine.of(name) + (index - form) * sign
            case _:
                return None
    if len(solved) < len(output.indices):
        return None

    def shifted(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Tap):
            return node
        return replace(
            node,
            indices=tuple(x + (form - own) for x, form, own in zip(new, node.indices, anchor, strict=True)),
        )

    moved = replace(output, body=ex.rewrite(output.body, shifted)).substitute(solved)
    return replace(
        moved, indices=tuple(name + "%" for name in indices), domain=moved.domain & Domain.where(*pinned)
    )


def _is_shift(forms: Forms, others: Forms) -> bool:
    return len(forms) == len(others) and all((a - b).is_constant for a, b in zip(forms, others, strict=True))


def _offset(tap: ex.Access, indices: tuple[str, ...]) -> Offset:
    return tuple((form - Affine.of(name)).constant for form, name in zip(tap.indices, indices, strict=True))


def _change(uniform: Uniform, basis: Basis) -> tuple[Forms, Forms]:
    """The new indices by the old, and the old by the new."""
    free, names = uniform.free, (*uniform.indices[: uniform.free], *basis.order)
    x, y = variables(uniform.indices), variables(names)
    if basis.slope:
        down, right, *forward = basis.signs
        at, steep = free + basis.timed - 1, basis.slope * down
        sweep, undone = (tuple(z[free] * sign for sign in forward) for z in (y, x))
        forms = (*y[:free], *sweep, y[-2] * steep + y[-1] * right, *y[at:-1])
        inverse = (*x[:free], *undone, *x[at + 1 :], (x[at] - x[-1] * steep) * right)
    else:
        forms, inverse = ((*z[:free], z[free] * basis.signs[0], *z[free + 1 :]) for z in (y, x))
    return forms, tuple(inverse[names.index(name)] for name in uniform.indices)


def _in_basis(definition: Definition, forms: Forms, inverse: Forms) -> Definition:
    def move(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Tap):
            return node
        return replace(node, indices=tuple(form.substitute(definition.at(node.indices)) for form in forms))

    return replace(definition, body=ex.rewrite(definition.body, move)).substitute(definition.at(inverse))
