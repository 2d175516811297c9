"""Strongly connected components, without recursion."""

from __future__ import annotations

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
