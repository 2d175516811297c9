"""Strongly connected components and cycles, without recursion."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def components(needs: Mapping[Node, Iterable[Node]]) -> list[list[Node]]:
    """Each component after all that it needs, and its members in the order of the mapping (Tarjan)."""
    position = {node: n for n, node in enumerate(needs)}
    number: dict[Node, int] = {}
    lowest: dict[Node, int] = {}
    open_nodes: list[Node] = []
    found: list[list[Node]] = []
    for root in needs:
        path = [] if root in number else [(root, iter(needs[root]))]
        while path:
            node, remaining = path[-1]
            if node not in number:
                number[node] = lowest[node] = len(number)
                open_nodes.append(node)
            for other in remaining:
                if other not in number:
                    path.append((other, iter(needs[other])))
                    break
                if other in lowest:
                    lowest[node] = min(lowest[node], lowest[other])
            else:
                path.pop()
                if lowest[node] < number[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                members = []
                while node in lowest:
                    members.append(open_nodes.pop())
                    del lowest[members[-1]]
                found.append(sorted(members, key=position.__getitem__))
    return found


def component_numbers(edges: Iterable[tuple[Node, Node]]) -> dict[Node, int]:
    """The position of each node's component, so that no edge leads to a higher number."""
    return {node: n for n, members in enumerate(components(_successors(edges))) for node in members}


def find_cycle(edges: list[tuple[Node, Node]]) -> list[Node] | None:
    """The shortest cycle through the first node that lies on any."""
    component = component_numbers(edges)
    start = next((tail for tail, head in edges if component[tail] == component[head]), None)
    if start is None:
        return None
    successors = _successors(edges)
    before: dict[Node, Node] = {}
    queue = deque([start])
    while start not in before:
        node = queue.popleft()
        fresh = [successor for successor in successors[node] if successor not in before]
        before.update(dict.fromkeys(fresh, node))
        queue.extend(fresh)
    cycle = [before[start]]
    while cycle[-1] != start:
        cycle.append(before[cycle[-1]])
    return cycle[::-1]


def _successors(edges: Iterable[tuple[Node, Node]]) -> dict[Node, list[Node]]:
    successors: dict[Node, list[Node]] = {}
    for tail, head in edges:
        successors.setdefault(tail, []).append(head)
        successors.setdefault(head, [])
    return successors
