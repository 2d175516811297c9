"""Which of a group of definitions share a loop with a given cycle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from sure_ir.analysis.dependences import Dependence
from sure_ir.analysis.graphs import components

Component = tuple[int, ...]
"""Definitions that depend on each other round a cycle, or one that is on no cycle."""


class Graph:
    """Definitions with the dependences among them, grouped into components, producers first."""

    def __init__(self, members: Iterable[int], edges: Iterable[Dependence]) -> None:
        self.touching: dict[int, list[Dependence]] = {member: [] for member in members}
        self.edges = [edge for edge in edges if edge.source in self.touching and edge.sink in self.touching]
        for edge in self.edges:
            for end in {edge.source, edge.sink}:
                self.touching[end].append(edge)
        needs = {member: self.neighbours((member,), before=True) for member in self.touching}
        self.components: list[Component] = [tuple(sorted(part)) for part in components(needs)]

    def neighbours(self, component: Component, before: bool) -> list[int]:
        """The definitions that must come just before it, or just after."""
        if before:
            return [e.source for member in component for e in self.touching[member] if e.sink == member]
        return [e.sink for member in component for e in self.touching[member] if e.source == member]

    def within(self, members: Iterable[int]) -> list[Dependence]:
        inside = dict.fromkeys(members)
        return [
            e for member in inside for e in self.touching[member] if e.sink == member and e.source in inside
        ]

    def part(self, members: Sequence[int]) -> Graph:
        return Graph(members, self.within(members))

    def islands(self) -> list[Graph]:
        """The parts with no dependence between them."""
        linked = {m: [end for e in edges for end in (e.source, e.sink)] for m, edges in self.touching.items()}
        parts = sorted(sorted(part) for part in components(linked))
        return [self] if len(parts) == 1 else [self.part(part) for part in parts]

    def reached(self, members: Iterable[int], before: bool) -> set[int]:
        """`members` with all that must come before them, or after."""
        found = set(members)
        for component in reversed(self.components) if before else self.components:
            if not found.isdisjoint([*component, *self.neighbours(component, not before)]):
                found.update(component)
        return found

    def grow(self, seed: Iterable[int], admit: Callable[[Component, bool], bool]) -> None:
        """Offer `admit` each consumer and each producer (then its flag is true) of the growing group,
        unless a definition left outside stands between them."""
        group, refused = set(seed), set[Component]()
        size = 0
        while size != len(group):
            size = len(group)
            for is_producer in (False, True):
                outside: set[int] = set()
                for component in reversed(self.components) if is_producer else self.components:
                    nearer = self.neighbours(component, before=not is_producer)
                    if component[0] in group or (group.isdisjoint(nearer) and outside.isdisjoint(nearer)):
                        continue
                    if not outside.isdisjoint(nearer) or component in refused:
                        outside.update(component)
                    elif admit(component, is_producer):
                        group.update(component)
                    else:
                        refused.add(component)
                        outside.update(component)
