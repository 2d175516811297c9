"""The work of one tile of a group, and when each buffer is live."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from sure_ir.analysis.sets import Forms
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain
from sure_ir.dialects.model import Definition, Tensor
from sure_ir.dialects.stage.model import Group, Stage, stages_of

Step = TypeVar("Step", Stage, Stage | Group)


def lifetimes(
    steps: Sequence[Step], buffers: Sequence[Tensor]
) -> Iterator[tuple[list[Tensor], Step, list[Tensor]]]:
    """Each step, with the buffers that it is the first to use, and those that it is the last to use."""
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in (name for stage in stages_of(step) for name in stage.reads + stage.writes):
            first.setdefault(name, position)
            last[name] = position
    born: list[list[Tensor]] = [[] for _ in steps]
    dead: list[list[Tensor]] = [[] for _ in steps]
    for tensor in (tensor for tensor in buffers if tensor.name in first):
        born[first[tensor.name]].append(tensor)
        dead[last[tensor.name]].append(tensor)
    return zip(born, steps, dead, strict=True)


@dataclass(frozen=True)
class GroupTile:
    """The tile of `group` that starts at `corner`, which has a form for each axis."""

    group: Group
    corner: Forms

    def holds(self, name: str, subscripts: Forms) -> Domain:
        """Where an element of a written buffer lies in this tile's slice."""
        windows = self.group.slices[name]
        places = (
            subscripts[w.dimension] * w.block - first + w.before
            for w, first in zip(windows, self.corner, strict=True)
        )
        sizes = (Affine.of(axis.size + w.overlap) for w, axis in zip(windows, self.group.axes, strict=True))
        constraints = list(Domain.box(places, sizes).constraints())
        if not all(c.holds({}) for c in constraints if c.value.is_constant):
            return Domain(())
        return Domain.where(*(c for c in constraints if not c.value.is_constant))

    @property
    def buffers(self) -> tuple[Tensor, ...]:
        return tile_buffers(self.group)

    def _cell(self, name: str, subscripts: Forms) -> Forms:
        if all(tensor.name != name for tensor in self.group.buffers):
            return subscripts
        pairs = zip(self.group.slices[name], self.corner, strict=True)
        origin = {window.dimension: first - window.before for window, first in pairs}
        return tuple(form - origin.get(n, 0) for n, form in enumerate(subscripts))

    def definition(self, stage: Stage) -> Definition:
        """The points of a stage in this tile, on tile-sized buffers."""
        whole = stage.definition
        part = replace(whole, domain=whole.domain & self.holds(whole.target, whole.subscripts))

        def rebased(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Read):
                return node
            return replace(node, indices=self._cell(node.source, node.indices))

        return replace(
            part, body=ex.rewrite(part.body, rebased), subscripts=self._cell(part.target, part.subscripts)
        )

    def within_axes(self) -> list[Constraint]:
        pairs = zip(self.corner, self.group.axes, strict=True)
        return [Constraint(side) for first, a in pairs for side in (first - a.start, a.stop - 1 - first)]


def tile_count(group: Group, sizes: Mapping[str, int]) -> int:
    return prod(max(0, axis.count.evaluate(sizes)) for axis in group.axes)


def tile_buffers(group: Group) -> tuple[Tensor, ...]:
    """The group's own buffers, at the size of one tile."""

    def extents(tensor: Tensor) -> Forms:
        pairs = zip(group.slices[tensor.name], group.axes, strict=True)
        cut = {window.dimension: Affine.of(axis.size + window.overlap) for window, axis in pairs}
        return tuple(cut.get(n, extent) for n, extent in enumerate(tensor.extents))

    return tuple(replace(tensor, extents=extents(tensor)) for tensor in group.buffers)


def shared_storage(group: Group) -> list[list[Tensor]]:
    """The tile-sized buffers, in sets of one shape of which no two are live at once."""
    sets: dict[str, list[Tensor]] = {}
    free: list[list[Tensor]] = []
    for born, _, dead in lifetimes(group.stages, tile_buffers(group)):
        for tensor in born:
            fitting = (own for own in free if replace(own[0], name=tensor.name) == tensor)
            sets[tensor.name] = next(fitting, [])
            free = [own for own in free if own is not sets[tensor.name]]
            sets[tensor.name].append(tensor)
        free += [sets[tensor.name] for tensor in dead]
    return [own for name, own in sets.items() if own[0].name == name]
