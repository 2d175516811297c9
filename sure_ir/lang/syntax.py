"""A `.sure` file as it is written, before any name is resolved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from sure_ir.diagnostics import Location


@dataclass(frozen=True)
class Node:
    location: Location


@dataclass(frozen=True)
class Number(Node):
    value: int | float


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Call(Node):
    """A tap or a function."""

    name: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Subscripted(Node):
    name: str
    subscripts: tuple[Node, ...]


@dataclass(frozen=True)
class Negation(Node):
    operand: Node


@dataclass(frozen=True)
class Binary(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True)
class Comparison(Node):
    operator: str
    left: Node
    right: Node


@dataclass(frozen=True)
class Reduction(Node):
    operator: str
    indices: tuple[Name, ...]
    constraints: tuple[Comparison, ...]
    term: Node


@dataclass(frozen=True)
class Points(Node):
    """`((i,j) | constraints)`"""

    indices: tuple[Name, ...]
    constraints: tuple[Comparison, ...]


@dataclass(frozen=True)
class Equation(Node):
    variable: str
    indices: tuple[Node, ...]
    restriction: tuple[Comparison, ...]
    value: Node


@dataclass(frozen=True)
class TensorHeader(Node):
    name: str
    extents: tuple[Node, ...]
    element: str | None
    fill: Node | None
    is_internal: bool


@dataclass(frozen=True)
class Face(Node):
    is_input: bool
    header: TensorHeader | None
    is_region: bool
    points: Points
    target: Node
    value: Node


@dataclass(frozen=True)
class Tau(Node):
    entries: tuple[Node, ...]


@dataclass(frozen=True)
class Data(Node):
    values: tuple[Node, ...]
    is_list: bool


Member = Face | Tau | TensorHeader
"""A header alone declares an input that has no face, for lookups."""


@dataclass(frozen=True)
class SystemBlock(Node):
    """A system, with the faces and the `tau` that follow it."""

    name: str | None
    points: Points
    equations: tuple[Equation, ...]
    members: list[Member] = field(default_factory=list)


@dataclass(frozen=True)
class Definition(Node):
    tensor: str
    subscripts: tuple[Node, ...]
    value: Node
    where: tuple[Comparison, ...]
    otherwise: bool


@dataclass
class ShortBlock:
    """All that a file in the short form declares and defines. A local is an internal output."""

    inputs: list[TensorHeader] = field(default_factory=list)
    outputs: list[TensorHeader] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    taus: list[Tau] = field(default_factory=list)


@dataclass
class File:
    element: str | None = None
    parameters: dict[str, Node] = field(default_factory=dict)
    systems: list[SystemBlock] = field(default_factory=list)
    data: dict[str, Data] = field(default_factory=dict)
    short: ShortBlock | None = None

    def headers(self) -> list[TensorHeader]:
        if self.short is not None:
            return self.short.inputs + self.short.outputs
        members = (member for block in self.systems for member in block.members)
        headers = (member.header if isinstance(member, Face) else member for member in members)
        return [header for header in headers if isinstance(header, TensorHeader)]


def operands(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Binary):
        return node.left, node.right
    if isinstance(node, Call):
        return node.arguments
    if isinstance(node, Reduction):
        return (node.term,)
    return (node.operand,) if isinstance(node, Negation) else ()


def walk(root: Node) -> Iterator[Node]:
    """The nodes of an expression from left to right, without the subscripts of tensors."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(operands(node)))


def names_in(node: Node) -> set[str]:
    """The bare names in an index expression."""
    return {part.text for part in walk(node) if isinstance(part, Name)}
