"""The values of one tile that are on chip, and the ways to take them as operands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from xdsl.ir import SSAValue

from sure_ir.analysis.intervals import Ranges
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.builder import Builder
from sure_ir.targets.trainium.footprint import narrowest
from sure_ir.targets.trainium.nodes import Fold, Scan, bound_by, forms_in, operands, shared_nodes
from sure_ir.targets.trainium.regions import Place, Tile, allocate, offsets, view
from sure_ir.targets.trainium.transfers import Memory

ANY_LANE = "any.lane"
"""Stands for the partition in a place that holds the same values in all of them."""
_LABELS = {"add": "total", "sub": "difference", "mul": "product", "min": "least", "max": "greatest"}


@dataclass(frozen=True)
class Kept:
    """Values that stay in SBUF over the whole of some indices, whatever each user calls those."""

    rows: frozenset[str]
    """The indices of the loops around, which keep their names."""
    places: dict[object, Place] = field(default_factory=dict)
    kinds: set[type[ex.Expr]] = field(default_factory=set)
    """Those of the values, so that no other node need be looked for."""

    def inner(self, node: ex.Expr) -> list[str]:
        """The other indices of `node`, in an order that does not depend on their names."""
        wanted = node.names - self.rows
        met = (
            name for form in forms_in(node) for atom, _ in form.terms for name in Affine(((atom, 1),)).names
        )
        return [name for name in dict.fromkeys(met) if name in wanted]

    def key(self, node: ex.Expr, ranges: Ranges, role: object = None) -> object:
        names = self.inner(node)
        return role, ex.substitute(node, _numbered(names)), tuple(ranges.get(name) for name in names)

    def add(self, node: ex.Expr, ranges: Ranges, place: Place, role: object = None) -> None:
        self.kinds.add(type(node))
        self.places[self.key(node, ranges, role)] = place.substitute(_numbered(self.inner(node)))

    def find(self, node: ex.Expr, ranges: Ranges, role: object = None) -> Place | None:
        place = self.places.get(self.key(node, ranges, role))
        return place and place.substitute(
            {f"#{n}": Affine.of(name) for n, name in enumerate(self.inner(node))}
        )


def _numbered(names: Iterable[str]) -> dict[str, Affine]:
    return {name: Affine.of(f"#{n}") for n, name in enumerate(names)}


@dataclass
class Evaluation(ABC):
    builder: Builder
    memories: Mapping[str, Memory]
    tile: Tile
    room: int
    """The most points that a partition may hold, once folds have added their axes to the tile."""
    ranges: Ranges = field(default_factory=dict)
    """All the values of the indices that loops cut into tiles."""
    kept: Kept | None = None
    """Only where whole rows are evaluated."""
    shared: frozenset[ex.Expr] = frozenset()
    known: dict[ex.Expr, Place] = field(default_factory=dict)
    carries: Mapping[Scan, tuple[Place, Place]] = field(default_factory=dict)
    """Where a scan finds the last value of the tile before, and where it leaves its own."""

    @abstractmethod
    def compute(self, node: ex.Expr, dst: Place) -> None:
        """Write `node` to `dst`, which is in SBUF and has every axis that `node` varies with."""

    @abstractmethod
    def value(self, node: ex.Expr) -> Place:
        """Where `node` is on chip. It is kept only along the axes that it varies with."""

    def within(self, tile: Tile | None = None, *roots: ex.Expr) -> Self:
        """For a nested block, whose values end with it, and in which `roots` will be computed."""
        shared = self.shared | shared_nodes(*roots)
        return replace(self, tile=tile or self.tile, known=dict(self.known), shared=shared)

    def binding(self, ranges: Ranges) -> Self:
        """For the inside of a reduction, whose axes may hide indices of the same names."""
        known = {node: place for node, place in self.known.items() if node.names.isdisjoint(ranges)}
        return replace(self, ranges={**self.ranges, **ranges}, known=known)

    def afresh(self, tile: Tile, root: ex.Expr) -> Self:
        """For a tile with another index along the partitions."""
        return type(self)(self.builder, self.memories, tile, tile.free_size, shared=shared_nodes(root))

    def found(self, node: ex.Expr) -> Place | None:
        if node not in self.known and self.kept and type(node) in self.kept.kinds:
            if (place := self.kept.find(node, self.ranges)) is None:
                return None
            self.known[node] = place.substitute({ANY_LANE: offsets(self.tile, self.tile.axes[:1])[0]})
        return self.known.get(node)

    def hoist(self, root: ex.Expr, skipped: Iterable[ex.Expr] = ()) -> None:
        """Compute now the parts of `root` that use only the indices of this tile, and need no loop."""
        has_loop: dict[ex.Expr, bool] = {}
        for node in ex.walk(root):
            is_loop = isinstance(node, Fold | Scan | ex.Reduce)
            has_loop[node] = node not in self.known and (is_loop or any(map(has_loop.get, node.children)))
        seen, pending = set(skipped), [(root, frozenset(self.tile.spans))]
        while pending:
            node, names = pending.pop()
            if node not in seen and node not in self.known and not isinstance(node, ex.Const):
                seen.add(node)
                if node is not root and node.names <= names and not has_loop[node]:
                    self.value(node)
                else:
                    pending += [(each, names - bound_by(node).keys()) for each in reversed(operands(node))]

    def result(self, node: ex.Expr, label: str, element: str) -> Place:
        """`node` in a form that DMA can take: in SBUF, of that type, and with every axis of the tile."""
        place = self.found(node)
        if (
            place is None
            or (place.type.space, place.type.element) != ("sbuf", element)
            or not place.names.issuperset(self.tile.free)
        ):
            place = allocate(self.builder, self.tile, label, element)
            self.compute(node, place)
        return place

    def operand(self, node: ex.Expr, tile: Tile, in_sbuf: bool = False) -> SSAValue:
        place = self.value(node)
        if in_sbuf and place.type.space == "psum":
            place = self.known[node] = self.converted(node, "f32")
        return view(self.builder, place, tile)

    def scalar(self, node: ex.Expr) -> SSAValue:
        """A constant, or a column of f32."""
        if isinstance(node, ex.Const):
            return self.builder.real(node.value)
        return view(self.builder, self.converted(node, "f32"), self.tile.using(frozenset()))

    def converted(self, node: ex.Expr, element: str) -> Place:
        """`node` in SBUF, with that element type."""
        place = self.value(node)
        if (place.type.space, place.type.element) != ("sbuf", element):
            place = allocate(self.builder, self.tile.using(node.names), label_of(node), element)
            self.compute(node, place)
        return place

    def element_of(self, *nodes: ex.Expr) -> str:
        """The narrowest type that holds them all exactly."""
        elements = {narrowest(node, self.memories) for node in nodes}
        return elements.pop() if len(elements) == 1 else "f32"


def label_of(node: ex.Expr) -> str:
    if isinstance(node, ex.Read):
        return f"{node.source}_tile"
    if isinstance(node, ex.Apply | Fold):
        return _LABELS.get(node.op, f"{node.op}_tile")
    if isinstance(node, ex.If):
        return label_of(node.then)
    return (
        "position" if isinstance(node, ex.IndexValue) else "scanned" if isinstance(node, Scan) else "values"
    )
