"""New indices for a uniform recurrence, in which time comes first and the rest can be vectors.

A stencil has such indices already. A table, or a sweep that works in place, gets them by taking its
anti-diagonals as time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations, product
from typing import NamedTuple

from sure_ir.analysis.dependences import Dataflow
from sure_ir.analysis.graphs import components
from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.targets.cpu.methods.arrays import enclosing, union_of
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.ranges import Region
from sure_ir.targets.cpu.methods.structure import trips
from sure_ir.targets.cpu.methods.transfers import stride_of

Offset = tuple[int, ...]
_STEEPEST = 4
_SET_BYTES = 4096
_MOST_ORDERS = 24
_SHORTEST_DIAGONAL = 32
_WIDEST_WINDOW = 125


@dataclass(frozen=True)
class Link:
    """A tap of the definition at `reader` that lands on the one at `source`, this far from the reader."""

    source: int
    reader: int
    offset: Offset


@dataclass(frozen=True)
class Wavefronts:
    definitions: Sequence[Definition]
    """Outputs too, all over `indices`, in the order in which they run at one time."""
    indices: tuple[str, ...]
    links: Sequence[Link]
    free: int
    """How many leading indices no tap moves along."""
    timed: int
    """How many indices after those must run in order: 1, or 2 for the diagonals within each sweep."""
    diagonals: Affine | None
    """With two of them, the most diagonals that cross one row."""


class _Basis(NamedTuple):
    """A change of indices. The new ones reuse the names of the old."""

    forms: Forms
    """The new by the old."""
    inverse: Forms
    timed: int
    plane: tuple[str, ...]
    """The two old indices whose diagonals become time, if any do."""


def find_wavefronts(machine: Machine, system: System) -> Wavefronts | None:
    definitions = _over_common_indices(system)
    if definitions is None:
        return None
    indices = definitions[0].indices
    flows = Dataflow(system.with_definitions(definitions)).flows
    links = [Link(flow.source, flow.sink, _offset(flow.access, indices)) for flow in flows]
    free = next((n for n in range(len(indices)) if any(link.offset[n] for link in links)), len(indices))
    if len(indices) - free < 2:
        return None
    region = Region(machine, indices, union_of(definitions))
    long = {name for name in indices if (region.span(name) or _SHORTEST_DIAGONAL) >= _SHORTEST_DIAGONAL}
    for forms, inverse, timed, plane in _bases(indices, free):
        moved = [replace(link, offset=_image(forms, indices, link.offset)) for link in links]
        order = _order_at_one_time(moved, len(definitions), slice(free, free + timed))
        if order is None or not long.issuperset(plane):
            continue
        changed = [_in_basis(definitions[n], forms, inverse) for n in order]
        if not plane and not all(
            _runs_along(d, indices[-1]) for d in changed if ex.taps(d.body) and not d.is_output
        ):
            continue
        if timed == 2 and any(_shares_one_set(machine, d, indices[-1]) for d in changed):
            continue
        placed = [Link(order.index(link.source), order.index(link.reader), link.offset) for link in moved]
        if timed == 1:
            return Wavefronts(changed, indices, placed, free, timed, None)
        start, stop = enclosing(region.bounds(plane[-1]))
        return Wavefronts(changed, indices, placed, free, timed, stop - start)
    return None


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
        for node in ex.walk(definition.body):
            if isinstance(node, ex.Reduce) and ex.taps(node):
                return None
            if isinstance(node, ex.Tap) and not _is_shift(node.indices, variables(indices)):
                return None
        result.append(definition)
    return result


def _without_windows(node: ex.Expr) -> ex.Expr:
    """A stencil that is written as a sum over its window has a tap for each place in it."""
    is_window = isinstance(node, ex.Reduce) and node.trip_count is not None and bool(ex.taps(node.step))
    if isinstance(node, ex.Reduce) and is_window and trips(node) * len(ex.taps(node.step)) <= _WIDEST_WINDOW:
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


def _bases(indices: tuple[str, ...], free: int) -> Iterator[_Basis]:
    """Simplest first."""
    x, rank = variables(indices), len(indices)
    orders = [(*range(free), *rest) for rest in islice(permutations(range(free, rank)), _MOST_ORDERS)]

    def unpermuted(order: tuple[int, ...], forms: Forms) -> Forms:
        return tuple(forms[order.index(n)] for n in range(rank))

    for order, sign in product(orders, (1, -1)):
        y = tuple(x[n] for n in order)
        forms, inverse = ((*z[:free], z[free] * sign, *z[free + 1 :]) for z in (y, x))
        yield _Basis(forms, unpermuted(order, inverse), 1, ())
    timed = 1 if rank - free == 2 else 2
    at = free + timed - 1
    signs = product((1, -1), (1, -1), (1, -1)[:timed])
    for slope, (down, right, forward), order in product(range(1, _STEEPEST + 1), signs, orders):
        y = tuple(x[n] for n in order)
        sweep, undone = ((z[free] * forward,) * (timed - 1) for z in (y, x))
        forms = (*y[:free], *sweep, y[-2] * (slope * down) + y[-1] * right, *y[at:-1])
        inverse = (*x[:free], *undone, *x[at + 1 :], (x[at] - x[-1] * (slope * down)) * right)
        yield _Basis(forms, unpermuted(order, inverse), timed, tuple(indices[n] for n in order[-2:]))


def _order_at_one_time(links: Sequence[Link], count: int, time: slice) -> list[int] | None:
    """None if a tap reads the future, or the definitions at one time read each other."""
    needs: dict[int, list[int]] = {n: [] for n in range(count)}
    for link in links:
        when = link.offset[time]
        if when > (0,) * len(when):
            return None
        if not any(when):
            needs[link.reader].append(link.source)
    groups = components(needs)
    return (
        None
        if any(len(group) > 1 or group[0] in needs[group[0]] for group in groups)
        else [n for (n,) in groups]
    )


def _in_basis(definition: Definition, forms: Forms, inverse: Forms) -> Definition:
    def move(node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Tap):
            return node
        return replace(node, indices=tuple(form.substitute(definition.at(node.indices)) for form in forms))

    return replace(definition, body=ex.rewrite(definition.body, move)).substitute(definition.at(inverse))


def _runs_along(definition: Definition, name: str) -> bool:
    return all(stride_of(read.indices, name) is not None for read in ex.reads(definition.body))


def _shares_one_set(machine: Machine, definition: Definition, name: str) -> bool:
    """Whether the elements along a diagonal of some tensor would all compete for one place in the cache.

    That is so for a grid of 2048 columns inside a border. A steeper diagonal has no such trouble.
    """
    cells = [(read.source, read.indices) for read in ex.reads(definition.body)]
    cells += [(definition.target, definition.subscripts)] if definition.is_output else []
    for source, subscripts in cells:
        array, stride = machine.arrays.get(source), 0
        if array and all(extent.is_constant for extent in array.extents):
            for form, extent in zip(subscripts, array.extents, strict=True):
                stride = stride * extent.constant + form.coefficient(name)
            is_diagonal = sum(name in form.names for form in subscripts) > 1
            if is_diagonal and stride and stride * ex.ELEMENT_BYTES[array.element] % _SET_BYTES == 0:
                return True
    return False
